//! A plan that is ready to run on one device and in one precision. Every interface ends in this.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use super::device::Device;
use super::state_vector::StateVector;
use crate::array::{EncodeOptions, Output, Place, Rows, Stream};
use crate::backend::{Loaded, Staged};
use crate::base::dtype::{DType, Element, Precision};
use crate::base::error::{Result, invalid};
use crate::base::profile;
use crate::compiler::{self, Batch, Direction, Inputs, Observer, Plan, Program};

/// A GPU holds this much of a read-out for the host at a time, unless one row is larger.
const PIECE_BYTES: usize = 64 << 20;

/// A [`Plan`], compiled for one device and precision by [`QdpEngine::compile`](super::QdpEngine::compile). A call
/// only checks its arrays and launches kernels. It may be shared between threads.
/// [`Circuit`](crate::compiler::ir::Circuit) has an example.
pub struct Executable {
    pub(crate) plan: Plan,
    pub(crate) device: Device,
    pub(crate) precision: Precision,
    pub(super) for_many: Way,
    /// One that is quicker for up to so many rows.
    for_few: Option<(usize, Way)>,
}

pub(super) struct Way {
    /// An encoding alone has none, as one kernel of its family does all the work.
    pub program: Option<Arc<Program>>,
    pub loaded: Box<dyn Loaded>,
    /// For each [`Batch`], any way that is quicker for some numbers of rows. It is looked for when first needed.
    special: [OnceLock<Option<WayForRows>>; 2],
}

type WayForRows = (Range<usize>, Box<Way>);

impl Way {
    fn new(plan: &Plan, device: Device, precision: Precision, program: Option<Program>) -> Result<Self> {
        let program = program.map(Arc::new);
        device.0.load(plan, precision, program.clone()).map(|loaded| Self {
            program,
            loaded,
            special: Default::default(),
        })
    }
}

impl Executable {
    pub(super) fn new(plan: &Plan, device: Device, precision: Precision, observer: Observer) -> Result<Self> {
        let way = |program| Way::new(plan, device, precision, program);
        let compile = || compiler::compile(plan, device.0.target(precision), observer);
        let (for_many, for_few) =
            plan.circuit.is_some().then(compile).transpose()?.map(|it| (it.for_many, it.for_few)).unzip();
        let for_few = for_few.flatten().map(|(rows, program)| way(Some(program)).map(|way| (rows, way))).transpose()?;
        Ok(Self { plan: plan.clone(), device, precision, for_many: way(for_many)?, for_few })
    }

    pub(super) fn way_for(&self, num_rows: usize) -> Result<&Way> {
        let usual = self.for_few.as_ref().filter(|(most, _)| num_rows <= *most).map_or(&self.for_many, |(_, way)| way);
        let Some((program, batch)) = usual.program.as_deref().and_then(|it| Some((it, Batch::of(it, num_rows)?)))
        else {
            return Ok(usual);
        };
        let special = &usual.special[batch as usize];
        if special.get().is_none() {
            let way = |program| Way::new(&self.plan, self.device, self.precision, Some(program)).map(Box::new);
            let found = batch.compile(program, &mut |_, _| ())?;
            // Another thread may have been quicker, with an equal one.
            _ = special.set(found.map(|(rows, program)| way(program).map(|way| (rows, way))).transpose()?);
        }
        let fitting = special.get().and_then(Option::as_ref).filter(|(rows, _)| rows.contains(&num_rows));
        Ok(fitting.map_or(usual, |(_, way)| way))
    }

    /// What it computes.
    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    /// The type of what is made of each row, and how many values that is.
    pub fn output_layout(&self) -> (DType, usize) {
        self.plan.output_layout(self.precision)
    }

    /// Makes a new batch of states. On a GPU the work may still be queued: see [`StateVector::wait`].
    pub fn encode(&self, inputs: &Inputs, options: EncodeOptions) -> Result<StateVector> {
        self.check_inputs(inputs)?;
        let shape = (inputs.rows.len(), self.plan.num_qubits, self.precision);
        StateVector::filled_by(&self.device, shape, options.stream, |states| {
            self.check_output(inputs.rows.len(), &states)?;
            self.run(inputs, None, states, options)
        })
    }

    /// Fills `values` with the plan's [read-out](Plan::with_readout) for each row, and waits for that. They are
    /// reals of the engine's precision, or `i64` for samples. The batch's states are never held.
    pub fn read_out<T: Element>(&self, inputs: &Inputs, values: &mut [T], options: EncodeOptions) -> Result<()> {
        self.run_into(inputs, Output::from_slice(values, inputs.rows.len(), self.output_layout().1)?, options)
    }

    /// Fills a caller's buffer, whose content is unspecified after a bad row is refused.
    #[doc(hidden)]
    pub fn run_into(&self, inputs: &Inputs, output: Output, options: EncodeOptions) -> Result<()> {
        self.check_inputs(inputs)?;
        self.check_output(inputs.rows.len(), &output)?;
        let overlaps = |array: &Rows| {
            let (read, written) = (array.span(), output.span());
            array.place() == output.place && array.width() > 0 && read.start < written.end && written.start < read.end
        };
        if overlaps(&inputs.rows) || overlaps(&inputs.weights) {
            return Err(invalid!("out overlaps the data in memory: give it a buffer of its own"));
        }
        self.run(inputs, None, output, options).map(drop)
    }

    /// Bytes of a GPU's memory that a call may be lent as its workspace, so that it allocates none.
    #[doc(hidden)]
    pub fn workspace_bytes(&self, num_rows: usize, backward: bool) -> Result<usize> {
        let direction = if backward { Direction::Backward } else { Direction::Forward };
        if self.device.place() == Place::Host {
            Ok(0)
        } else {
            self.way_for(num_rows)?.loaded.workspace_bytes(num_rows, direction)
        }
    }

    /// Runs the rows of `dtype` that are packed at the start of `staged`, one for each row of the output.
    /// They are not checked, so this never waits for a GPU: check them with `Plan::check_values`.
    pub(crate) fn run_staged(
        &self,
        staged: Staged,
        (dtype, first_row): (DType, usize),
        (weights, seed): (Rows, u64),
        output: Output,
        stream: Stream,
    ) -> Result<()> {
        let shape = [output.num_rows, self.plan.width];
        let bytes = &staged.bytes()[..shape[0] * shape[1] * dtype.size()];
        // SAFETY: the shape covers `bytes`. Moving `staged` does not move them, and without a check
        // `run` does not read them on the host after it releases them.
        let rows = unsafe { Rows::from_raw(bytes.as_ptr(), Place::Host, dtype, &shape, None) }?;
        let inputs = Inputs { rows: rows.numbered_from(first_row), weights, seed, row_seeds: None };
        self.check_inputs(&inputs)?;
        self.check_output(shape[0], &output)?;
        self.run(&inputs, Some(staged), output, EncodeOptions::new(stream, false)).map(drop)
    }

    /// Returns whether the work has ended.
    fn run(&self, inputs: &Inputs, staged: Option<Staged>, output: Output, options: EncodeOptions) -> Result<bool> {
        if output.place != self.device.place() {
            return self.run_to_host(inputs, output, options).map(|()| true);
        }
        // Shared weights are few, so a GPU reads them where they are.
        let is_copied = self.plan.has_weights_by_row && inputs.weights.place() != self.device.place();
        let copy = is_copied.then(|| self.device.copy_of(&inputs.weights)).transpose()?;
        let moved = copy.as_ref().map(|copy| inputs.clone().with_weights(copy.rows()));
        let loaded = &self.way_for(inputs.rows.len())?.loaded;
        profile::range("encode", || loaded.forward(moved.as_ref().unwrap_or(inputs), staged, output, options))
    }

    /// Runs on the device a piece at a time, and downloads each into the host's `output`.
    fn run_to_host(&self, inputs: &Inputs, mut output: Output, options: EncodeOptions) -> Result<()> {
        let most_rows = (PIECE_BYTES / output.row_bytes()).clamp(1, inputs.rows.len());
        let memory = self.device.0.allocate(most_rows * output.row_bytes(), options.stream)?;
        for first in (0..inputs.rows.len()).step_by(most_rows) {
            let target = output.take_front(most_rows.min(output.num_rows));
            let piece = Output { start: memory.as_ptr(), place: self.device.place(), workspace: 0..0, ..target };
            if !self.run(&self.plan.part_of(inputs, first..first + target.num_rows), None, piece, options)? {
                memory.mark_written(options.stream)?;
            }
            let copy = memory.download(0..target.bytes())?;
            // SAFETY: the target is host memory of that size, which the output borrows exclusively.
            unsafe { target.start.copy_from_nonoverlapping(copy.as_ptr(), target.bytes()) };
        }
        Ok(())
    }

    pub(super) fn check_inputs(&self, inputs: &Inputs) -> Result<()> {
        self.plan.check_layout(inputs)?;
        if let Some((_, place)) = inputs.row_seeds.filter(|seeds| seeds.1 != self.device.place()) {
            return Err(invalid!("the seeds are on {place} but the engine's device is {}", self.device.place()));
        }
        self.check_readable("weights are", &inputs.weights)?;
        self.check_readable("data is", &inputs.rows)
    }

    fn check_readable(&self, subject: &str, rows: &Rows) -> Result<()> {
        let (theirs, ours) = (rows.place(), self.device.place());
        if theirs == Place::Host {
            return Ok(());
        }
        if theirs != ours {
            return Err(invalid!("the {subject} on {theirs} but the engine's device is {ours}: move one to the other"));
        }
        let part = rows.dtype().size() / rows.dtype().parts();
        let strides = rows.columns.iter().chain([&rows.rows]).map(|axis| axis.stride.unsigned_abs());
        if !strides.chain([rows.start.addr()]).all(|offset| offset.is_multiple_of(part)) {
            return Err(invalid!("{} values on a GPU must be aligned to {part} bytes", rows.dtype().name()));
        }
        Ok(())
    }

    pub(crate) fn check_output(&self, num_rows: usize, output: &Output) -> Result<()> {
        let (dtype, width) = self.output_layout();
        // Only a read-out may be brought to the host.
        if output.place != self.device.place() && (output.place != Place::Host || self.plan.makes_states()) {
            return Err(invalid!("out is on {} but the engine's device is {}", output.place, self.device.place()));
        }
        if output.dtype != dtype {
            return Err(invalid!("out must have the engine's dtype {}, got {}", dtype.name(), output.dtype.name()));
        }
        let (expected, got) = ((num_rows, width), (output.num_rows, output.width));
        if expected != got {
            return Err(invalid!("out must have the shape {expected:?}, got {got:?}"));
        }
        Ok(())
    }
}

impl std::fmt::Debug for Executable {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(
            f,
            "Executable({}, {} qubits, {:?}, {:?})",
            self.plan.name, self.plan.num_qubits, self.device, self.precision
        )
    }
}
