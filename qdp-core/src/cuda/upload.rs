//! Brings host rows to the GPU in chunks, so that copying, uploading and encoding overlap.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use cudarc::driver::sys;
use parking_lot::Mutex;
use rayon::prelude::*;

use super::Gpu;
use super::driver::Event;
use super::memory::DeviceBuffer;
use crate::array::Stream;
use crate::array::{Place, Rows};
use crate::backend::{Backend, Staged};
use crate::base::error::Result;
use crate::base::{profile, threads};

const CHUNK_BYTES: usize = 8 << 20;
/// What one thread copies at a time.
const PIECE_BYTES: usize = 128 << 10;
const SLOTS: usize = 4;

/// GPU memory where a chunk lands.
struct Slot {
    buffer: Arc<DeviceBuffer>,
    filled: Event,
    read: Event,
}

pub(super) struct Uploader {
    pub stream: Stream,
    slots: [Mutex<Option<Slot>>; SLOTS],
    turn: AtomicUsize,
}

impl Uploader {
    pub fn new() -> Result<Self> {
        Ok(Self { stream: Stream::create()?, slots: Default::default(), turn: AtomicUsize::new(0) })
    }

    pub fn release_memory(&self) {
        self.slots.iter().for_each(|slot| *slot.lock() = None);
    }

    fn new_slot(&self, gpu: &'static Gpu, bytes: usize) -> Result<Slot> {
        Ok(Slot { buffer: DeviceBuffer::new(gpu, bytes, self.stream)?, filled: Event::new()?, read: Event::new()? })
    }

    /// Calls `launch` with each chunk of `rows` on the GPU, ready for work on `stream`.
    /// `pinned` is the buffer that the rows are packed in, if they are.
    pub fn upload(
        &self,
        gpu: &'static Gpu,
        rows: &Rows,
        pinned: Option<Staged>,
        stream: Stream,
        mut launch: impl FnMut(&Rows) -> Result<()>,
    ) -> Result<()> {
        let mut send = |chunk: &Rows, slot: &Slot| {
            self.stream.wait_for(&slot.read)?;
            profile::range("upload", || self.copy(gpu, chunk, pinned.is_some(), slot.buffer.address()))?;
            slot.filled.record(self.stream)?;
            stream.wait_for(&slot.filled)?;
            let launched = launch(&packed_at(gpu, slot.buffer.address() as *const u8, chunk)?);
            slot.read.record(stream).and(launched)
        };
        let chunk_rows = (CHUNK_BYTES / rows.row_bytes()).max(1);
        let sent = (0..rows.len()).step_by(chunk_rows).try_for_each(|first| {
            let chunk = rows.slice(first..rows.len().min(first + chunk_rows));
            if chunk.row_bytes() > CHUNK_BYTES {
                return send(&chunk, &self.new_slot(gpu, chunk.row_bytes())?);
            }
            match &mut *self.slots[self.turn.fetch_add(1, Ordering::Relaxed) % SLOTS].lock() {
                Some(slot) => send(&chunk, slot),
                empty => send(&chunk, empty.insert(self.new_slot(gpu, CHUNK_BYTES)?)),
            }
        });
        pinned.map_or(Ok(()), |buffer| buffer.release_after(self.stream)).and(sent)
    }

    fn copy(&self, gpu: &'static Gpu, chunk: &Rows, is_pinned: bool, target: u64) -> Result<()> {
        let queue_copy = |source: *const u8, offset: usize, bytes: usize| {
            // SAFETY: the target holds the whole chunk, and the source is pinned memory that is not
            // reused until this stream has read it.
            unsafe { sys::cuMemcpyHtoDAsync_v2(target + offset as u64, source.cast(), bytes, self.stream.raw()) }
                .result()
        };
        let bytes = chunk.len() * chunk.row_bytes();
        if is_pinned {
            return Ok(queue_copy(chunk.start, 0, bytes)?);
        }
        (0..bytes).step_by(CHUNK_BYTES).try_for_each(|offset| {
            let staged = pin(gpu, chunk, offset, CHUNK_BYTES.min(bytes - offset))?;
            queue_copy(staged.bytes().as_ptr(), offset, staged.bytes().len())?;
            staged.release_after(self.stream)
        })
    }
}

/// Calls `launch` with `rows` in pinned memory, which its kernels read directly. For a few rows
/// that is quicker than a copy.
pub(super) fn map(
    gpu: &'static Gpu,
    rows: &Rows,
    pinned: Option<Staged>,
    stream: Stream,
    launch: impl FnOnce(&Rows) -> Result<()>,
) -> Result<()> {
    let pinned = pinned.map_or_else(|| pin(gpu, rows, 0, rows.len() * rows.row_bytes()), Ok)?;
    let launched = launch(&packed_at(gpu, pinned.bytes().as_ptr(), rows)?);
    pinned.release_after(stream).and(launched)
}

/// Copies `bytes` of the packed form of `rows`, from `offset` on, into pinned memory.
fn pin(gpu: &'static Gpu, rows: &Rows, offset: usize, bytes: usize) -> Result<Staged> {
    let mut pinned = gpu.allocate_staging(bytes)?;
    let fill = |(index, piece)| rows.pack_into((offset + index * PIECE_BYTES) / rows.dtype().size(), piece);
    if bytes <= 2 * PIECE_BYTES {
        fill((0, pinned.bytes_mut()));
    } else {
        let pieces = pinned.bytes_mut().par_chunks_mut(PIECE_BYTES);
        threads::pool()?.install(|| pieces.enumerate().for_each(fill));
    }
    Ok(pinned)
}

/// A view of the packed copy of `rows` at `start`, for kernels to read.
fn packed_at<'a>(gpu: &Gpu, start: *const u8, rows: &Rows) -> Result<Rows<'a>> {
    // SAFETY: both callers keep the copy until the work queued on it has run.
    let copy =
        unsafe { Rows::from_raw(start, Place::Cuda(gpu.ordinal), rows.dtype(), &[rows.len(), rows.width()], None) };
    Ok(copy?.numbered_from(rows.first_row))
}
