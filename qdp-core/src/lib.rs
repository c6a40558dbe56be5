//! QDP turns arrays and files into batches of quantum state vectors, on a GPU or a CPU.

#![warn(missing_docs)]

mod check;
mod cpu;
mod dtype;
mod encodings;
mod error;
mod plan;
mod profile;
pub mod readers;
mod rows;
mod threads;

pub use dtype::{DType, Element, Precision};
pub use encodings::{Encoding, Entanglement, Rotation};
pub use error::{MahoutError, Result};
pub use plan::{MAX_QUBITS, Plan};
pub use rows::{Place, Rows};
