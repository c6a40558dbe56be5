//! GPU memory, cached for reuse.
//!
//! Whoever took a state through DLPack may have queued work that reads it on any stream, and a
//! deleter is not told which. So before a dropped block is written again, the writing stream waits
//! for all the work that was queued in the context.

use std::mem::ManuallyDrop;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use cudarc::driver::{DriverError, result, sys};
use parking_lot::Mutex;

use super::Gpu;
use super::driver::Event;
use crate::array::HostBuffer;
use crate::array::Stream;
use crate::backend::Memory;
use crate::base::error::{MahoutError, Result};
use crate::base::interrupt;

/// Sizes are rounded up to this, as the driver's are.
const GRANULE: usize = 512;
const MOST_CACHED_BLOCKS: usize = 256;
/// The cache holds at most this share of the GPU's memory.
const CACHE_SHARE: usize = 8;
/// Small blocks wait in the cache until this many can share the cost of one fence.
const BLOCKS_PER_FENCE: usize = 16;
const SMALL_BLOCK: usize = 1 << 20;

struct Block {
    address: u64,
    bytes: usize,
    written: Event,
    /// Whether the cache's fence was recorded after this block was dropped.
    fenced: bool,
}

pub(super) struct Cache {
    /// Oldest first.
    blocks: Mutex<Vec<Block>>,
    fence: Event,
    most_bytes: usize,
}

impl Cache {
    pub fn new() -> Result<Self> {
        let (_, total) = result::mem_get_info()?;
        Ok(Self { blocks: Mutex::default(), fence: Event::new()?, most_bytes: total / CACHE_SHARE })
    }

    fn reuse(&self, gpu: &Gpu, bytes: usize, stream: Stream) -> Result<Option<Block>> {
        let mut blocks = self.blocks.lock();
        let Some(index) = blocks.iter().position(|block| (bytes..=bytes + bytes / 8).contains(&block.bytes)) else {
            return Ok(None);
        };
        if !blocks[index].fenced {
            if bytes <= SMALL_BLOCK && blocks.iter().filter(|block| !block.fenced).count() < BLOCKS_PER_FENCE {
                return Ok(None);
            }
            gpu.context.record_all_streams(&self.fence)?;
            blocks.iter_mut().for_each(|block| block.fenced = true);
        }
        stream.wait_for(&self.fence)?;
        Ok(Some(blocks.remove(index)))
    }

    /// Frees the oldest blocks until the rest hold at most `most_bytes`.
    pub fn shrink_to(&self, gpu: &Gpu, most_bytes: usize) {
        let surplus: Vec<_> = {
            let mut blocks = self.blocks.lock();
            let mut held = 0;
            let fits = |block: &&Block| {
                held += block.bytes;
                held <= most_bytes
            };
            let surplus = blocks.len() - blocks.iter().rev().take(MOST_CACHED_BLOCKS).take_while(fits).count();
            blocks.drain(..surplus).collect()
        };
        if !surplus.is_empty()
            && let Ok(_entered) = gpu.context.enter()
        {
            for block in surplus {
                // SAFETY: nobody holds the block. The driver unmaps memory that is not from a pool only after
                // queued work has run, which torch's allocator relies on too.
                unsafe { sys::cuMemFree_v2(block.address) };
            }
        }
    }
}

/// Memory on a GPU.
pub(super) struct DeviceBuffer {
    pub gpu: &'static Gpu,
    block: ManuallyDrop<Block>,
    /// Whether `Block::written` stands for work that fills this buffer.
    pending: AtomicBool,
    /// Whether a graph holds this buffer, and so may drop it where CUDA must not be called.
    captured: bool,
}

impl DeviceBuffer {
    /// Memory with any content, which work queued on `stream` may use.
    pub fn new(gpu: &'static Gpu, bytes: usize, stream: Stream) -> Result<Arc<Self>> {
        let _entered = gpu.context.enter()?;
        let capture = stream.capture()?;
        let rounded = bytes.next_multiple_of(GRANULE);
        // A fence would break a capture.
        let reused = if capture.is_none() { gpu.cache.reuse(gpu, rounded, stream)? } else { None };
        let block = match reused {
            Some(block) => block,
            None => {
                let written = Event::new()?;
                Block { address: allocate(gpu, rounded)?, bytes: rounded, written, fenced: false }
            }
        };
        let (block, captured) = (ManuallyDrop::new(block), capture.is_some());
        let buffer = Arc::new(Self { gpu, block, pending: AtomicBool::new(false), captured });
        if let Some(graph) = capture {
            // Each replay writes here, also after the caller has dropped the buffer.
            graph.keep(buffer.clone())?;
        }
        Ok(buffer)
    }

    pub fn address(&self) -> u64 {
        self.block.address
    }
}

impl Memory for DeviceBuffer {
    fn as_ptr(&self) -> *mut u8 {
        self.address() as *mut u8
    }

    fn zero(&self, bytes: usize) -> Result<()> {
        let (_entered, stream) = (self.gpu.context.enter()?, Stream::default());
        // SAFETY: the driver refuses a range that leaves the allocation.
        unsafe { result::memset_d8_async(self.address(), 0, bytes, stream.raw()) }?;
        stream.synchronize()
    }

    fn upload(&self, bytes: &[u8]) -> Result<()> {
        let (_entered, stream) = (self.gpu.context.enter()?, Stream::default());
        // SAFETY: the driver refuses a range that leaves the allocation, and has read pageable memory when it returns.
        unsafe { result::memcpy_htod_async(self.address(), bytes, stream.raw()) }?;
        stream.synchronize()
    }

    fn download(&self, bytes: std::ops::Range<usize>) -> Result<HostBuffer> {
        assert!(bytes.end <= self.block.bytes);
        // This wait can be interrupted, unlike the one for every stream.
        self.wait_until_written(None)?;
        // SAFETY: the buffer is that large.
        unsafe { self.gpu.download(self.address() + bytes.start as u64, bytes.len()) }
    }

    fn mark_written(&self, stream: Stream) -> Result<()> {
        if !self.captured {
            let _entered = self.gpu.context.enter()?;
            self.block.written.record(stream)?;
            self.pending.store(true, Ordering::Release);
        }
        Ok(())
    }

    fn wait_until_written(&self, reader: Option<Stream>) -> Result<()> {
        let _entered = self.gpu.context.enter()?;
        match reader {
            _ if !self.pending.load(Ordering::Acquire) => Ok(()),
            Some(stream) if stream.capture()?.is_none() => stream.wait_for(&self.block.written),
            // A graph cannot depend on work outside it.
            _ => self.block.written.synchronize(),
        }
    }
}

impl Drop for DeviceBuffer {
    fn drop(&mut self) {
        if self.gpu.context.is_inherited() {
            return;
        }
        // SAFETY: the field is not used again.
        let block = unsafe { ManuallyDrop::take(&mut self.block) };
        let cache = &self.gpu.cache;
        // A block that can never stay goes first, so that it does not push the others out.
        let mut blocks = cache.blocks.lock();
        let position = if block.bytes > cache.most_bytes { 0 } else { blocks.len() };
        blocks.insert(position, Block { fenced: false, ..block });
        drop(blocks);
        // Freeing waits for queued work, which an interrupted call must not do.
        if !self.captured && interrupt::check().is_ok() {
            cache.shrink_to(self.gpu, cache.most_bytes);
        }
    }
}

fn allocate(gpu: &Gpu, bytes: usize) -> Result<u64> {
    // SAFETY: the memory is only handed to kernels that write it before they read it.
    let attempt = || unsafe { result::malloc_sync(bytes) };
    attempt().or_else(|_| {
        gpu.cache.shrink_to(gpu, 0);
        attempt().map_err(|error| match (error, result::mem_get_info()) {
            (DriverError(sys::CUresult::CUDA_ERROR_OUT_OF_MEMORY), Ok((free, _))) => {
                MahoutError::MemoryAllocation(format!(
                    "out of memory on cuda:{}: {bytes} bytes are needed and {free} bytes are free; \
                     use fewer rows at a time or fewer qubits",
                    gpu.ordinal
                ))
            }
            _ => error.into(),
        })
    })
}
