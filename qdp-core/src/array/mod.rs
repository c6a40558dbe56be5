//! Arrays as plain data: views of rows and states, where they lie, and host memory to hold them.

mod free_memory;
mod host_memory;
mod options;
mod output;
mod rows;
mod states;

pub use host_memory::check_room;
pub(crate) use host_memory::{HostBuffer, copy_past_cache, empty_host_cache, try_vec};
pub use options::{EncodeOptions, Stream};
pub use output::{FidelityTile, MatrixProduct, Output};
pub(crate) use rows::Axis;
pub use rows::{Place, Rows};
pub use states::{Gradient, MAX_QUBITS, StatesMut};
pub(crate) use states::{check_num_qubits, state_bytes};
