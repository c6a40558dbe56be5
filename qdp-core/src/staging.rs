//! Recycled host memory in which rows are gathered before they are encoded.

use crate::cpu;
use crate::cuda::PinnedBuffer;
use crate::device::{Backend, Device};
use crate::error::Result;

/// Host memory that a device reads with no further copy on the host: pinned, for a GPU.
pub(crate) enum StagingBuffer {
    Plain(cpu::Buffer, usize),
    Pinned(PinnedBuffer),
}

impl StagingBuffer {
    /// `bytes` bytes with any content, aligned for any dtype.
    pub fn new(device: Device, bytes: usize) -> Result<Self> {
        Ok(match device.0 {
            Backend::Cpu => Self::Plain(cpu::Buffer::new(bytes)?, bytes),
            Backend::Cuda(gpu) => Self::Pinned(PinnedBuffer::new(gpu, bytes)?),
        })
    }

    pub fn bytes(&self) -> &[u8] {
        match self {
            // SAFETY: the buffer owns that many initialised bytes.
            Self::Plain(buffer, len) => unsafe { std::slice::from_raw_parts(buffer.as_ptr(), *len) },
            Self::Pinned(buffer) => buffer.bytes(),
        }
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        match self {
            // SAFETY: as above, and `self` is borrowed exclusively.
            Self::Plain(buffer, len) => unsafe { std::slice::from_raw_parts_mut(buffer.as_ptr(), *len) },
            Self::Pinned(buffer) => buffer.bytes_mut(),
        }
    }
}
