//! Queues the kernels of a program, which are all given its tables.

use qdp_kernels::circuit::{TableAddresses, WithTables};

use super::Gpu;
use super::kernels::{Function, Grid};
use crate::array::Stream;
use crate::base::error::Result;

#[derive(Clone, Copy)]
pub(super) struct Queue<'a> {
    pub gpu: &'static Gpu,
    pub addresses: &'a TableAddresses,
    pub stream: Stream,
}

impl Queue<'_> {
    pub fn add<Args>(self, function: Function, grid: Grid, args: Args) -> Result<()> {
        // SAFETY: the `launch` functions give each kernel its struct and its grid. `Run` gives it buffers of the right
        // sizes, and neither those nor the tables are reused before queued work has run.
        unsafe { self.gpu.kernels.launch(function, grid, &WithTables(*self.addresses, args), self.stream) }
    }

    /// For a kernel that has a thread for each of so many items.
    pub fn add_for_each<Args>(self, function: Function, count: u64, args: Args) -> Result<()> {
        self.add(function, Grid::covering(count as usize, 256), args)
    }
}

/// Appends a table to `bytes`, and gives its address if those lie at `start`.
pub(super) fn put<T: bytemuck::NoUninit>(bytes: &mut Vec<u8>, start: u64, table: &[T]) -> u64 {
    bytes.resize(bytes.len().next_multiple_of(16), 0);
    let address = start + bytes.len() as u64;
    bytes.extend_from_slice(bytemuck::cast_slice(table));
    address
}
