//! QDP turns arrays and files into batches of quantum state vectors, on a GPU or a CPU.
//!
//! There is one path: [`Rows`] views the input, [`Encoding::plan`] lowers an encoding to a [`Plan`],
//! and [`QdpEngine::encode_rows`] or [`QdpEngine::encode_into`] makes the states. The engine's other
//! methods are short entries to it.

#![warn(missing_docs)]

mod check;
mod cpu;
mod cuda;
mod device;
pub mod dlpack;
mod dtype;
mod encoders;
mod encodings;
mod engine;
mod entries;
mod error;
mod gradient;
pub mod metrics;
mod pipeline;
mod plan;
mod profile;
pub mod readers;
mod rows;
mod staging;
mod state;
mod threads;

pub use cuda::{NoGpu, Stream};
pub use device::Device;
pub use dtype::{DType, Element, Precision};
pub use encoders::{
    AmplitudeEncoder, AngleEncoder, BasisEncoder, IqpEncoder, PhaseEncoder, QuantumEncoder, get_encoder,
};
pub use encodings::{Encoding, Entanglement, Rotation};
pub use engine::{EncodeOptions, QdpEngine, estimate_memory};
pub use error::{MahoutError, Result};
pub use pipeline::{Batch, PipelineConfig, PipelineIterator, Source, compute_optimal_prefetch_depth};
pub use plan::{MAX_QUBITS, Plan};
pub use rows::{Place, Rows};
pub use state::{GpuStateVector, StateVector, StatesMut};
#[doc(hidden)]
pub use {cuda::Completion, gradient::Gradient, plan::Structure};
