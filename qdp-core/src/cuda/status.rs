//! Where kernels report the first bad row.

use std::cell::Cell;
use std::sync::Arc;

use cudarc::driver::{result, sys};
use qdp_kernels::args;

use super::Gpu;
use super::driver::Event;
use super::memory::DeviceBuffer;
use super::pinned::PinnedBuffer;
use crate::array::Stream;
use crate::backend::Staging;
use crate::base::error::Result;

/// A flag in host memory, so that good input costs no copy, and a row number in GPU memory, where
/// atomics are fast.
pub(super) struct Status {
    failed: PinnedBuffer,
    first_bad_row: Arc<DeviceBuffer>,
    reported: Event,
    is_closed: Cell<bool>,
}

impl Status {
    pub fn new(gpu: &'static Gpu, stream: Stream) -> Result<Self> {
        if let Some(status) = gpu.statuses.lock().pop() {
            return Ok(status);
        }
        let mut failed = PinnedBuffer::new(gpu, size_of::<u32>())?;
        failed.bytes_mut().fill(0);
        let first_bad_row = DeviceBuffer::new(gpu, size_of::<u64>(), stream)?;
        // SAFETY: the buffer holds that many bytes.
        unsafe { result::memset_d8_async(first_bad_row.address(), u8::MAX, size_of::<u64>(), stream.raw()) }?;
        Ok(Self { failed, first_bad_row, reported: Event::new()?, is_closed: Cell::new(false) })
    }

    /// The kernel argument, for a launch whose rows start at `first_row` of the call's.
    pub fn argument(&self, first_row: usize) -> args::Status {
        let failed = self.failed.as_ptr().addr() as u64;
        args::Status { first_bad_row: self.first_bad_row.address(), failed, first_row: first_row as u64, copies: 0 }
    }

    /// Says that no kernel which is queued from now on reports anything, so that [`Self::wait`] need not wait for those.
    pub fn close(&self, stream: Stream) -> Result<()> {
        self.reported.record(stream).map(|()| self.is_closed.set(true))
    }

    /// Waits for the kernels on `stream`, and gives the first row that they reported.
    pub fn wait(self, stream: Stream) -> Result<Option<usize>> {
        let closed = if self.is_closed.take() { Ok(()) } else { self.reported.record(stream) };
        let waited = closed.and_then(|()| self.reported.synchronize());
        if let Err(error) = waited {
            // A kernel may yet write to the flag, so its memory must not be reused.
            std::mem::forget(self);
            return Err(error);
        }
        // SAFETY: the buffer holds one aligned u32, and the kernels that write it have ended.
        if unsafe { self.failed.as_ptr().cast::<u32>().read_volatile() } == 0 {
            self.first_bad_row.gpu.statuses.lock().push(self);
            return Ok(None);
        }
        let mut row = 0u64;
        // SAFETY: both sides hold one u64.
        unsafe { sys::cuMemcpyDtoH_v2((&raw mut row).cast(), self.first_bad_row.address(), size_of::<u64>()) }
            .result()?;
        Ok(Some(row as usize))
    }
}
