//! Turns the addresses in a kernel's arguments into slices.
//!
//! Every kernel is unsafe in the same way. Its addresses must be *valid*: each is that of a buffer that nothing else is
//! using, of the size that the other arguments call for. The kernel then gives different threads different parts to
//! write.

use std::cell::Cell;

/// One row of an array with `len` values in each, or an empty slice if the address is 0. Its values are cells, so
/// that several views of one row may exist at once.
///
/// # Safety
/// The row must exist, and no other thread may write what this one uses of it.
pub(super) unsafe fn row_at<'a, T>(address: u64, row: usize, len: usize) -> &'a [Cell<T>] {
    if address == 0 {
        return &[];
    }
    // SAFETY: the caller vouches for the row.
    unsafe { std::slice::from_raw_parts((address as *const Cell<T>).add(row * len), len) }
}
