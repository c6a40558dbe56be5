//! QDP runs one quantum circuit over many rows of data, on a GPU or a CPU.
//!
//! There is one path. An [`Encoding`], which may be a [`Circuit`](circuit::Circuit), gives a [`Plan`] for rows of one
//! width. [`QdpEngine::compile`] makes that an [`Executable`], which turns [`Inputs`] into states, read-outs and
//! gradients. The engine's other methods, such as [`QdpEngine::encode_rows`], are short entries to it.

#![warn(missing_docs)]

#[cfg(not(unix))]
compile_error!("QDP builds only on Unix systems: on Windows, build it inside WSL");

// docs/architecture.md says which of these layers may use which, and testing/test_layers.py holds them to it.
mod array;
mod backend;
mod base;
mod compat;
mod compiler;
mod cpu;
mod cuda;
pub mod dlpack;
mod engine;
mod pipeline;
pub mod readers;
mod starts;

pub use array::{EncodeOptions, MAX_QUBITS, Place, Rows, StatesMut, Stream};
pub use base::dtype::{DType, Element, Precision};
#[doc(hidden)]
pub use base::error::{MESSAGE_MARK, mark_messages};
pub use base::error::{MahoutError, Result};
pub use compat::{
    AmplitudeEncoder, AngleEncoder, BasisEncoder, GpuStateVector, IqpEncoder, PhaseEncoder, QuantumEncoder, get_encoder,
};
pub use compiler::{Encoding, Entanglement, Inputs, Plan, Rotation};
pub use cuda::NoGpu;
pub use engine::{Device, Executable, QdpEngine, StateVector, estimate_memory, metrics};
pub use pipeline::{Batch, PipelineConfig, PipelineIterator, Source, compute_optimal_prefetch_depth};
#[doc(hidden)]
pub use {
    array::FidelityTile, array::Gradient, array::MatrixProduct, array::Output, array::check_room, backend::Completion,
    base::estimate::Card, base::estimate::Estimate, base::interrupt::run_while, compiler::chains, engine::Contraction,
};

/// Users' own circuits, and what is read out of them.
pub mod circuit {
    pub use crate::compiler::ir::{
        Angle, Block, Checkpoint, Circuit, Derivative, Function, Gate, MAX_CIRCUIT_QUBITS, Observable, Readout, Value,
    };
    #[doc(hidden)]
    pub use crate::compiler::ir::{check_unitary, formula, gate_table};
}
