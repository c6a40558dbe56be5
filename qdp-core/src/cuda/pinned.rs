//! Pinned host memory, which the GPU can read while the host goes on. Pinning is slow, so it is recycled.

use std::mem::ManuallyDrop;
use std::sync::atomic::{AtomicBool, Ordering};

use cudarc::driver::{result, sys};
use parking_lot::Mutex;

use super::Gpu;
use super::driver::Event;
use crate::array::Stream;
use crate::backend::Staging;
use crate::base::error::{MahoutError, Result};

const SMALLEST: usize = 4096;
/// Sizes are powers of two up to this, and its multiples beyond.
const GRANULE: usize = 1 << 20;
const MOST_IDLE_BYTES: usize = 512 << 20;
/// How far the host may run ahead of the GPU in buffers of one size before it waits.
const MOST_BUSY_BYTES: usize = 64 << 20;
const MOST_BUSY_BLOCKS: usize = 64;

struct Block {
    start: *mut u8,
    bytes: usize,
    last_use: Event,
    /// Whether `last_use` may not have been reached.
    busy: AtomicBool,
}

// SAFETY: the block owns its memory, which `PinnedBuffer` lends by Rust's rules.
unsafe impl Send for Block {}
// SAFETY: as above.
unsafe impl Sync for Block {}

/// Returned blocks, oldest first.
#[derive(Default)]
pub(super) struct PinnedPool(Mutex<Vec<Block>>);

impl PinnedPool {
    fn reuse(&self, bytes: usize) -> Option<Block> {
        let mut blocks = self.0.lock();
        let alike = || blocks.iter().enumerate().filter(|(_, block)| block.bytes == bytes);
        let unused = alike().find(|(_, block)| !block.busy.load(Ordering::Relaxed));
        let (index, block) = unused.or_else(|| alike().next())?;
        let enough = || alike().count() >= (MOST_BUSY_BYTES / bytes).clamp(2, MOST_BUSY_BLOCKS);
        (unused.is_some() || enough() || block.last_use.is_reached()).then(|| blocks.remove(index))
    }

    /// Frees the oldest blocks until the rest hold at most `most_bytes`.
    pub fn shrink_to(&self, gpu: &Gpu, most_bytes: usize) {
        loop {
            let mut blocks = self.0.lock();
            if blocks.iter().map(|block| block.bytes).sum::<usize>() <= most_bytes {
                return;
            }
            let block = blocks.remove(0);
            drop(blocks);
            let Ok(_entered) = gpu.context.enter().and_then(|entered| block.last_use.synchronize().map(|()| entered))
            else {
                // The wait may have been interrupted, and a later call then frees the block.
                return self.0.lock().insert(0, block);
            };
            // SAFETY: nobody holds the block, and the GPU has finished with it.
            unsafe { sys::cuMemFreeHost(block.start.cast()) };
        }
    }
}

/// Pinned memory, which the GPU sees at the same address.
pub(super) struct PinnedBuffer {
    gpu: &'static Gpu,
    block: ManuallyDrop<Block>,
    len: usize,
}

impl PinnedBuffer {
    /// `len` bytes with any content, which no queued work uses.
    pub fn new(gpu: &'static Gpu, len: usize) -> Result<Self> {
        let _entered = gpu.context.enter()?;
        let bytes = if len < GRANULE { len.max(SMALLEST).next_power_of_two() } else { len.next_multiple_of(GRANULE) };
        let block = match gpu.pinned.reuse(bytes) {
            Some(block) => block,
            None => {
                let last_use = Event::new()?;
                // SAFETY: the memory is initialised below.
                let start = unsafe { result::malloc_host(bytes, sys::CU_MEMHOSTALLOC_DEVICEMAP) }.map_err(|error| {
                    let cause = MahoutError::from(error);
                    MahoutError::MemoryAllocation(format!("cannot pin {bytes} bytes of host memory: {cause}"))
                })?;
                // SAFETY: that many bytes were just allocated.
                unsafe { start.cast::<u8>().write_bytes(0, bytes) };
                Block { start: start.cast(), bytes, last_use, busy: AtomicBool::new(false) }
            }
        };
        let buffer = Self { gpu, block: ManuallyDrop::new(block), len };
        if buffer.block.busy.load(Ordering::Relaxed) {
            buffer.block.last_use.synchronize()?;
            buffer.block.busy.store(false, Ordering::Relaxed);
        }
        Ok(buffer)
    }

    pub fn as_ptr(&self) -> *mut u8 {
        self.block.start
    }
}

impl Staging for PinnedBuffer {
    fn bytes(&self) -> &[u8] {
        // SAFETY: the block holds at least `len` initialised bytes.
        unsafe { std::slice::from_raw_parts(self.block.start, self.len) }
    }

    fn bytes_mut(&mut self) -> &mut [u8] {
        // SAFETY: as above; and work is only queued on a buffer that is then released.
        unsafe { std::slice::from_raw_parts_mut(self.block.start, self.len) }
    }

    fn release_after(self: Box<Self>, stream: Stream) -> Result<()> {
        self.block.busy.store(true, Ordering::Relaxed);
        self.block.last_use.record(stream)
    }
}

impl Drop for PinnedBuffer {
    fn drop(&mut self) {
        if !self.gpu.context.is_inherited() {
            // SAFETY: the field is not used again.
            self.gpu.pinned.0.lock().push(unsafe { ManuallyDrop::take(&mut self.block) });
            self.gpu.pinned.shrink_to(self.gpu, MOST_IDLE_BYTES);
        }
    }
}
