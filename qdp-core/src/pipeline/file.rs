//! Streams a whole file into one batch of states, or of what is read out of them.

use std::path::Path;

use super::check::RowCheck;
use super::decode::{MOST_BYTES_AHEAD, decode_ahead};
use crate::array::{EncodeOptions, Output, Rows, StatesMut};
use crate::base::dtype::Element;
use crate::base::error::{Result, invalid};
use crate::base::interrupt::run_while;
use crate::compiler::{Encoding, Plan};
use crate::engine::{Executable, QdpEngine, StateVector};
use crate::readers::{FileSource, ReadOptions, open};

impl QdpEngine {
    /// Encodes every row of a Parquet file or folder, which is never held whole, and waits for the result.
    pub fn encode_from_parquet(&self, path: impl AsRef<Path>, num_qubits: usize, method: &str) -> Result<StateVector> {
        let (encoding, file) = (method.parse::<Encoding>()?, open(path, &ReadOptions::default())?);
        let file = file.as_samples(encoding.takes_column());
        let plan = encoding.plan(num_qubits, file.width())?;
        let states = self.encode_file(&plan, &file, EncodeOptions::default(), &mut || true)?;
        states.wait(None)?;
        Ok(states)
    }

    /// As [`Self::encode_rows`], for the rows of a file, which all cores decode a few MiB at a time.
    /// `proceed` is called often, and the work stops with an error if it returns `false`.
    pub fn encode_file(
        &self,
        plan: &Plan,
        file: &FileSource,
        options: EncodeOptions,
        proceed: &mut dyn FnMut() -> bool,
    ) -> Result<StateVector> {
        self.compile(plan)?.encode_file(file, &Rows::without_values(1), options, proceed)
    }

    /// As [`Self::encode_file`], into a caller's buffer, whose content is unspecified after an error.
    pub fn encode_file_into(
        &self,
        plan: &Plan,
        file: &FileSource,
        states: StatesMut,
        options: EncodeOptions,
        proceed: &mut dyn FnMut() -> bool,
    ) -> Result<()> {
        self.compile(plan)?.run_file_into(file, (&Rows::without_values(1), 0), states.0, options, proceed)
    }
}

impl Executable {
    /// As [`Self::encode`], for the rows of a file and `weights` on the host. `proceed` is as for
    /// [`QdpEngine::encode_file`].
    pub fn encode_file(
        &self,
        file: &FileSource,
        weights: &Rows,
        options: EncodeOptions,
        proceed: &mut dyn FnMut() -> bool,
    ) -> Result<StateVector> {
        StateVector::filled_by(
            &self.device,
            (file.len(), self.plan.num_qubits, self.precision),
            options.stream,
            |states| self.run_file_into(file, (weights, 0), states, options, proceed).map(|()| false),
        )
    }

    /// As [`Self::read_out`], for the rows of a file, with weights on the host and the seed of any draws.
    pub fn read_out_file<T: Element>(
        &self,
        file: &FileSource,
        weights_and_seed: (&Rows, u64),
        values: &mut [T],
        options: EncodeOptions,
        proceed: &mut dyn FnMut() -> bool,
    ) -> Result<()> {
        let output = Output::from_slice(values, file.len(), self.output_layout().1)?;
        self.run_file_into(file, weights_and_seed, output, options, proceed)
    }

    /// As [`Self::run_into`], for the rows of a file.
    #[doc(hidden)]
    pub fn run_file_into(
        &self,
        file: &FileSource,
        (weights, seed): (&Rows, u64),
        mut output: Output,
        options: EncodeOptions,
        proceed: &mut dyn FnMut() -> bool,
    ) -> Result<()> {
        let plan = &self.plan;
        if plan.width != file.width() {
            return Err(invalid!("this plan is for {} values per row, got {}", plan.width, file.width()));
        }
        plan.check_weights(weights, file.len())?;
        self.check_output(file.len(), &output)?;
        let check = options.check.then(|| RowCheck::new(plan, weights)).transpose()?;
        let file = &file.for_whole();
        let blocks = file.blocks().iter().cloned();
        let mut pieces = decode_ahead(file, blocks, 0..file.len(), self.device, check, MOST_BYTES_AHEAD)?;
        let mut row = 0;
        run_while(proceed, || {
            while row < file.len() {
                let piece = pieces.take(row)?;
                let (target, weights) =
                    (output.take_front(piece.rows.len()), plan.weights_of(weights, piece.rows.clone()));
                self.run_staged(piece.buffer, (file.dtype(), row), (weights, seed), target, options.stream)?;
                row = piece.rows.end;
            }
            Ok(())
        })
    }
}
