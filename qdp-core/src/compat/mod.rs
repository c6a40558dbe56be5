//! The names that Apache Mahout's crate has, as short entries to the engine.

mod encoders;
mod entries;

pub use encoders::{
    AmplitudeEncoder, AngleEncoder, BasisEncoder, IqpEncoder, PhaseEncoder, QuantumEncoder, get_encoder,
};

/// Another name for [`StateVector`](crate::engine::StateVector).
pub type GpuStateVector = crate::engine::StateVector;
