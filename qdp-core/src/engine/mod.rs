//! The one path from rows to states.

mod backward;
mod device;
mod from_host;
pub mod metrics;
mod read_out;
mod state_vector;

pub use device::Device;
pub use state_vector::StateVector;

use crate::array::{EncodeOptions, FidelityTile, Output, Place, Rows, StatesMut, Stream, state_bytes};
use crate::backend::{Completion, Staged};
use crate::base::dtype::{DType, Precision};
use crate::base::error::{MahoutError, Result, invalid};
use crate::base::profile;
use crate::plan::{Encoding, Plan};

/// Encodes rows on one device in one precision. It may be shared between threads.
///
/// ```
/// use qdp_core::{Precision, QdpEngine};
///
/// let engine = QdpEngine::new_cpu(Precision::Float64);
/// let state = engine.encode(&[0.0, -5.0], 1, "amplitude")?;
/// assert_eq!(state.to_vec_f64()?, [0.0, 0.0, -1.0, 0.0]);
/// # Ok::<(), qdp_core::MahoutError>(())
/// ```
#[derive(Debug, Clone)]
pub struct QdpEngine {
    device: Device,
    precision: Precision,
}

impl QdpEngine {
    /// An engine for complex64 states on a GPU.
    pub fn new(device_id: usize) -> Result<Self> {
        Self::new_with_precision(device_id, Precision::Float32)
    }

    /// An engine on a GPU.
    pub fn new_with_precision(device_id: usize, precision: Precision) -> Result<Self> {
        Ok(Self::on_device(Device::cuda(device_id)?, precision))
    }

    /// An engine on the CPU.
    pub fn new_cpu(precision: Precision) -> Self {
        Self::on_device(Device::cpu(), precision)
    }

    /// An engine on `device`.
    pub fn on_device(device: Device, precision: Precision) -> Self {
        Self { device, precision }
    }

    /// The precision of the states.
    pub fn precision(&self) -> Precision {
        self.precision
    }

    /// The device that makes and holds the states.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// Encodes `rows` into a new batch. On a GPU the work may still be queued: see [`StateVector::wait`].
    pub fn encode_rows(&self, plan: &Plan, rows: &Rows, options: EncodeOptions) -> Result<StateVector> {
        self.check_input(plan, rows)?;
        let shape = (rows.len(), plan.num_qubits, self.precision);
        StateVector::filled_by(&self.device, shape, options.stream, |states| {
            self.check_output(plan, rows.len(), &states)?;
            self.run(plan, rows, None, states, options)
        })
    }

    /// Encodes `rows` into a caller's buffer, whose content is unspecified after a bad row is refused.
    pub fn encode_into(&self, plan: &Plan, rows: &Rows, states: StatesMut, options: EncodeOptions) -> Result<()> {
        self.run_into(plan, rows, states.0, options)
    }

    /// As [`Self::encode_into`], for whatever the plan reads out.
    #[doc(hidden)]
    pub fn run_into(&self, plan: &Plan, rows: &Rows, states: Output, options: EncodeOptions) -> Result<()> {
        self.check_input(plan, rows)?;
        self.check_output(plan, rows.len(), &states)?;
        let (input, output) = (rows.span(), states.span());
        if rows.place() == states.place && input.start < output.end && output.start < input.end {
            return Err(invalid!("out overlaps the data in memory: give it a buffer of its own"));
        }
        self.run(plan, rows, None, states, options).map(drop)
    }

    /// Encodes the rows of `dtype` that are packed at the start of `staged`, one for each of `states`.
    /// They are not checked, so this never waits for a GPU: check them with `Plan::check_values`.
    pub(crate) fn encode_staged(
        &self,
        plan: &Plan,
        staged: Staged,
        (dtype, first_row): (DType, usize),
        states: Output,
        stream: Stream,
    ) -> Result<()> {
        let bytes = &staged.bytes()[..states.num_rows * plan.width * dtype.size()];
        // SAFETY: the shape covers `bytes`. Moving `staged` does not move them, and without a check
        // `run` does not read them on the host after it releases them.
        let rows = unsafe { Rows::from_raw(bytes.as_ptr(), Place::Host, dtype, &[states.num_rows, plan.width], None) }?
            .numbered_from(first_row);
        self.check_input(plan, &rows)?;
        self.check_output(plan, rows.len(), &states)?;
        self.run(plan, &rows, Some(staged), states, EncodeOptions::new(stream, false)).map(drop)
    }

    /// Queues the splitting of complex64 states on a GPU into float16: 64 for every 16 amplitudes, or every 32 real ones.
    #[doc(hidden)]
    pub fn split_states(&self, states: &Rows, is_real: bool, factor: Output, stream: Stream) -> Result<()> {
        self.device.0.split_states(states, is_real, &factor, stream)
    }

    /// Queues the work that fills a tile of a matrix of fidelities, on a GPU.
    #[doc(hidden)]
    pub fn write_fidelities(&self, tile: FidelityTile, stream: Stream) -> Result<()> {
        self.device.0.fidelities(&tile, stream)
    }

    /// The point that `stream` has now come to, until which GPU input and `out` must be kept.
    /// There is none on the CPU, or during a graph capture.
    #[doc(hidden)]
    pub fn completion(&self, stream: Stream) -> Result<Option<Completion>> {
        self.device.0.completion(stream)
    }

    /// Returns whether the work has ended.
    fn run(
        &self,
        plan: &Plan,
        rows: &Rows,
        staged: Option<Staged>,
        states: Output,
        options: EncodeOptions,
    ) -> Result<bool> {
        let has_weights_by_row = plan.stages.as_ref().is_some_and(|stages| stages.has_weights_by_row());
        if has_weights_by_row && plan.weights_place().is_some_and(|place| place != self.device.place()) {
            let (plan, _weights) = self.with_weights_on_device(plan)?;
            return self.run(&plan, rows, staged, states, options);
        }
        if states.place != self.device.place() {
            return self.run_to_host(plan, rows, states, options).map(|()| true);
        }
        profile::range("encode", || self.device.0.encode(plan, rows, staged, self.precision, states, options))
    }

    pub(crate) fn check_input(&self, plan: &Plan, rows: &Rows) -> Result<()> {
        plan.check_layout(rows)?;
        if let Some(stages) = &plan.stages {
            self.check_readable("weights", stages.weights())?;
        }
        self.check_readable("data", rows)
    }

    fn check_readable(&self, name: &str, rows: &Rows) -> Result<()> {
        let (theirs, ours) = (rows.place(), self.device.place());
        if theirs != Place::Host && theirs != ours {
            let verb = if name == "data" { "is" } else { "are" };
            return Err(invalid!(
                "the {name} {verb} on {theirs} but the engine's device is {ours}: move one to the other"
            ));
        }
        let part = rows.dtype().size() / rows.dtype().parts();
        let strides = rows.columns.iter().chain([&rows.rows]).map(|axis| axis.stride.unsigned_abs());
        if theirs != Place::Host && !strides.chain([rows.start.addr()]).all(|offset| offset.is_multiple_of(part)) {
            return Err(invalid!("{} values on a GPU must be aligned to {part} bytes", rows.dtype().name()));
        }
        Ok(())
    }

    pub(crate) fn check_output(&self, plan: &Plan, num_rows: usize, states: &Output) -> Result<()> {
        let (dtype, width) = plan.output_layout(self.precision);
        // Only a read-out may be brought to the host.
        if states.place != self.device.place() && (states.place != Place::Host || dtype.parts() == 2) {
            return Err(invalid!("out is on {} but the engine's device is {}", states.place, self.device.place()));
        }
        if states.dtype != dtype {
            return Err(invalid!("out must have the engine's dtype {}, got {}", dtype.name(), states.dtype.name()));
        }
        let (expected, got) = ((num_rows, width), (states.num_rows, states.width));
        if expected != got {
            return Err(invalid!("out must have the shape {expected:?}, got {got:?}"));
        }
        Ok(())
    }
}

/// Bytes that a batch takes on its device: the states, and rows of the greatest width that the
/// encoding accepts, as reals of the same precision.
pub fn estimate_memory(
    encoding: &Encoding,
    num_qubits: usize,
    batch_size: usize,
    precision: Precision,
) -> Result<usize> {
    let row_bytes = encoding.full_width(num_qubits)? * precision.real_dtype().size();
    let states = state_bytes(batch_size, num_qubits, precision)?;
    batch_size.checked_mul(row_bytes).and_then(|rows| rows.checked_add(states)).ok_or_else(|| {
        MahoutError::MemoryAllocation(format!("{batch_size} rows need more bytes than any memory has free"))
    })
}
