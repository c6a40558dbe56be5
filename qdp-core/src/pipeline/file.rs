//! Streams a whole file into one batch of states.

use std::path::Path;

use super::decode::{MOST_BYTES_AHEAD, decode_ahead};
use crate::array::{EncodeOptions, Output, StatesMut};
use crate::base::error::{Result, invalid};
use crate::base::interrupt::run_while;
use crate::engine::{QdpEngine, StateVector};
use crate::plan::{Encoding, Plan};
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
        let shape = (file.len(), plan.num_qubits, self.precision());
        StateVector::filled_by(self.device(), shape, options.stream, |states| {
            self.run_file_into(plan, file, states, options, proceed).map(|()| false)
        })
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
        self.run_file_into(plan, file, states.0, options, proceed)
    }

    /// As [`Self::encode_file_into`], for whatever the plan reads out.
    #[doc(hidden)]
    pub fn run_file_into(
        &self,
        plan: &Plan,
        file: &FileSource,
        mut states: Output,
        options: EncodeOptions,
        proceed: &mut dyn FnMut() -> bool,
    ) -> Result<()> {
        if plan.width != file.width() {
            return Err(invalid!("this plan is for {} values per row, got {}", plan.width, file.width()));
        }
        self.check_output(plan, file.len(), &states)?;
        let check = options.check.then(|| plan.clone());
        let file = &file.for_whole();
        let blocks = file.blocks().iter().cloned();
        let mut pieces = decode_ahead(file, blocks, 0..file.len(), *self.device(), check, MOST_BYTES_AHEAD)?;
        let mut row = 0;
        run_while(proceed, || {
            while row < file.len() {
                let piece = pieces.take(row)?;
                let target = states.take_front(piece.rows.len());
                self.encode_staged(plan, piece.buffer, (file.dtype(), row), target, options.stream)?;
                row = piece.rows.end;
            }
            Ok(())
        })
    }
}
