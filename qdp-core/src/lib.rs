//! QDP turns arrays and files into batches of quantum state vectors, on a GPU or a CPU.
//!
//! There is one path: [`Rows`] views the input, [`Encoding::plan`] lowers an encoding to a [`Plan`],
//! and [`QdpEngine::encode_rows`] or [`QdpEngine::encode_into`] makes the states. The engine's other
//! methods are short entries to it.

#![warn(missing_docs)]

#[cfg(not(unix))]
compile_error!("QDP builds only on Unix systems: on Windows, build it inside WSL");

// docs/architecture.md says which of these layers may use which, and testing/test_layers.py holds them to it.
mod array;
mod backend;
mod base;
mod compat;
mod cpu;
mod cuda;
pub mod dlpack;
mod engine;
mod pipeline;
mod plan;
pub mod readers;
mod stages;

pub use array::{EncodeOptions, Place, Rows, StatesMut, Stream};
pub use base::dtype::{DType, Element, Precision};
#[doc(hidden)]
pub use base::error::{MESSAGE_MARK, mark_messages};
pub use base::error::{MahoutError, Result};
pub use compat::{
    AmplitudeEncoder, AngleEncoder, BasisEncoder, GpuStateVector, IqpEncoder, PhaseEncoder, QuantumEncoder, get_encoder,
};
pub use cuda::NoGpu;
pub use engine::{Device, QdpEngine, StateVector, estimate_memory, metrics};
pub use pipeline::{Batch, PipelineConfig, PipelineIterator, Source, compute_optimal_prefetch_depth};
pub use plan::{Encoding, Entanglement, MAX_QUBITS, Plan, Rotation, circuit};
#[doc(hidden)]
pub use {
    array::FidelityTile, array::Gradient, array::Output, array::check_room, backend::Completion,
    base::interrupt::run_while, plan::Structure,
};
