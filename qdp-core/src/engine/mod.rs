//! Devices, and the executables and states that live on them.

mod backward;
mod contraction;
mod copies;
mod device;
mod executable;
mod explain;
pub mod metrics;
mod state_vector;
mod timing;

use std::fmt::Write;

pub use contraction::Contraction;
pub use device::Device;
pub use executable::Executable;
pub use state_vector::StateVector;

use crate::array::{EncodeOptions, FidelityTile, MatrixProduct, Output, Rows, StatesMut, Stream, state_bytes};
use crate::backend::Completion;
use crate::base::dtype::Precision;
use crate::base::error::{MahoutError, Result};
use crate::compiler::{Batch, Encoding, Inputs, Observer, Plan};

/// Runs encodings and circuits on one device in one precision. It may be shared between threads.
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

    /// Makes a plan ready to run here. A circuit takes time in proportion to its gates, so keep the result.
    pub fn compile(&self, plan: &Plan) -> Result<Executable> {
        Executable::new(plan, self.device, self.precision, &mut |_, _| ())
    }

    /// Compiles a plan, and gives what each of the compiler's passes made of it, for people to read.
    pub fn listing(&self, plan: &Plan) -> Result<String> {
        let mut listing = String::new();
        let observer: Observer = &mut |pass, form| _ = writeln!(listing, "After {pass}:\n{form}");
        if let Some(program) = Executable::new(plan, self.device, self.precision, observer)?.for_many.program {
            Batch::of(&program, usize::MAX).map(|batch| batch.compile(&program, observer)).transpose()?;
        }
        Ok(listing.trim_end().into())
    }

    /// Compiles a plan without weights, and runs it once, as [`Executable::encode`] does.
    pub fn encode_rows(&self, plan: &Plan, rows: &Rows, options: EncodeOptions) -> Result<StateVector> {
        self.compile(plan)?.encode(&Inputs::new(rows.clone()), options)
    }

    /// As [`Self::encode_rows`], into a caller's buffer, whose content is unspecified after a bad row is refused.
    pub fn encode_into(&self, plan: &Plan, rows: &Rows, states: StatesMut, options: EncodeOptions) -> Result<()> {
        self.compile(plan)?.run_into(&Inputs::new(rows.clone()), states.0, options)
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

    /// Queues a product of two matrices, on a GPU.
    #[doc(hidden)]
    pub fn multiply(&self, product: MatrixProduct, stream: Stream) -> Result<()> {
        self.device.0.multiply(&product, stream)
    }

    /// The point that `stream` has now come to, until which GPU input and `out` must be kept.
    /// There is none on the CPU, or during a graph capture.
    #[doc(hidden)]
    pub fn completion(&self, stream: Stream) -> Result<Option<Completion>> {
        self.device.0.completion(stream)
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
    let width = encoding.full_width(num_qubits)?;
    encoding.plan(num_qubits, width)?.check_states()?;
    let row_bytes = width * precision.real_dtype().size();
    let states = state_bytes(batch_size, num_qubits, precision)?;
    batch_size.checked_mul(row_bytes).and_then(|rows| rows.checked_add(states)).ok_or_else(|| {
        MahoutError::MemoryAllocation(format!("{batch_size} rows need more bytes than any memory has free"))
    })
}
