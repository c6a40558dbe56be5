//! Host memory for states. A page fault costs more than the arithmetic that fills the page, so
//! large buffers are used again.

use std::collections::VecDeque;

use memmap2::{MmapOptions, MmapRaw};
use parking_lot::Mutex;

use super::free_memory::free_bytes;
use crate::base::error::{MahoutError, Result};
use crate::base::threads::PerProcess;

/// Below this size the heap is quicker, and recycles by itself.
const SMALLEST_MAPPING: usize = 64 << 10;
/// Below this size, asking how much memory is free costs more than filling the buffer.
const SMALLEST_CHECKED: usize = 4 << 20;
const HUGE_PAGE: usize = 2 << 20;
const MOST_CACHED_BYTES: usize = 1 << 30;
const MOST_CACHED_MAPPINGS: usize = 64;
const ALIGNMENT: usize = 64;

/// Initialised bytes, zero or left by an earlier user, aligned to 64.
pub(crate) struct HostBuffer {
    start: *mut u8,
    len: usize,
    owner: Owner,
}

enum Owner {
    Heap(#[expect(dead_code, reason = "held to be dropped")] Vec<u8>),
    Mapping(MmapRaw),
}

// SAFETY: a buffer owns its bytes, and lends them by Rust's rules or as an address.
unsafe impl Send for HostBuffer {}
// SAFETY: as above.
unsafe impl Sync for HostBuffer {}

impl HostBuffer {
    pub fn new(bytes: usize) -> Result<Self> {
        if bytes >= SMALLEST_MAPPING {
            let mapping = take_cached(bytes).map_or_else(|| map(bytes), Ok)?;
            return Ok(Self { start: mapping.as_mut_ptr(), len: bytes, owner: Owner::Mapping(mapping) });
        }
        let mut heap = try_vec::<u8>(bytes + ALIGNMENT)?;
        heap.resize(bytes + ALIGNMENT, 0);
        let start = heap.as_mut_ptr().map_addr(|address| address.next_multiple_of(ALIGNMENT));
        Ok(Self { start, len: bytes, owner: Owner::Heap(heap) })
    }

    pub fn as_ptr(&self) -> *mut u8 {
        self.start
    }

    pub fn bytes(&self) -> &[u8] {
        // SAFETY: the buffer owns that many initialised bytes.
        unsafe { std::slice::from_raw_parts(self.start, self.len) }
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        // SAFETY: as above, and `self` is borrowed exclusively.
        unsafe { std::slice::from_raw_parts_mut(self.start, self.len) }
    }
}

impl Drop for HostBuffer {
    fn drop(&mut self) {
        if let Owner::Mapping(mapping) = std::mem::replace(&mut self.owner, Owner::Heap(Vec::new()))
            && mapping.len() <= MOST_CACHED_BYTES
        {
            let mut cache = cache().lock();
            cache.push_front(mapping);
            while cache.len() > MOST_CACHED_MAPPINGS
                || cache.iter().map(MmapRaw::len).sum::<usize>() > MOST_CACHED_BYTES
            {
                cache.pop_back();
            }
        }
    }
}

/// Gives the memory of dropped buffers back to the system.
pub(crate) fn empty_host_cache() {
    cache().lock().clear();
}

/// Newest first.
fn cache() -> &'static Mutex<VecDeque<MmapRaw>> {
    static CACHE: PerProcess<Mutex<VecDeque<MmapRaw>>> = PerProcess::new();
    CACHE.get_or_init(Mutex::default)
}

fn take_cached(bytes: usize) -> Option<MmapRaw> {
    let mut cache = cache().lock();
    let index = cache.iter().position(|mapping| (bytes..bytes.saturating_mul(2)).contains(&mapping.len()))?;
    cache.remove(index)
}

/// Refuses an allocation that the host has no room for. The system itself promises more memory than it has,
/// and kills the process that takes it at its word.
pub fn check_room(bytes: usize) -> Result<()> {
    let fits = || bytes < SMALLEST_CHECKED || bytes as u64 <= free_bytes();
    if fits() {
        return Ok(());
    }
    empty_host_cache();
    if fits() { Ok(()) } else { Err(out_of_memory(bytes)) }
}

/// An empty vector with room for `len` items, or an error where `Vec::with_capacity` would abort.
pub(crate) fn try_vec<T>(len: usize) -> Result<Vec<T>> {
    let (bytes, mut items) = (len.saturating_mul(size_of::<T>()), Vec::new());
    check_room(bytes)?;
    items.try_reserve_exact(len).map_err(|_| out_of_memory(bytes))?;
    Ok(items)
}

fn map(bytes: usize) -> Result<MmapRaw> {
    check_room(bytes)?;
    let attempt = || {
        let len = if bytes < HUGE_PAGE { bytes } else { bytes.checked_next_multiple_of(HUGE_PAGE)? };
        let mapping = MmapOptions::new().len(len).map_anon().ok()?;
        // Only a hint: small pages serve where it is refused.
        #[cfg(target_os = "linux")]
        let _ = mapping.advise(memmap2::Advice::HugePage);
        Some(mapping.into())
    };
    let retry = || {
        empty_host_cache();
        attempt()
    };
    attempt().or_else(retry).ok_or_else(|| out_of_memory(bytes))
}

fn out_of_memory(bytes: usize) -> MahoutError {
    let free = free_bytes();
    let limit = if bytes as u64 > free { "" } else { ", but a limit on this process refuses them" };
    MahoutError::MemoryAllocation(format!(
        "out of host memory: {bytes} bytes are needed and {free} bytes are free{limit}: use fewer rows or fewer qubits"
    ))
}

/// Copies bytes that this thread will not read again. Where it can, it spares memory the reading of the old ones.
pub(crate) fn copy_past_cache(source: &[u8], target: &mut [u8]) {
    #[cfg(target_arch = "x86_64")]
    {
        use std::arch::x86_64::{__m128i, _mm_sfence, _mm_stream_si128};
        let (head, vectors, tail) = bytemuck::pod_align_to_mut::<u8, __m128i>(target);
        let (of_head, rest) = source.split_at(head.len());
        let (of_vectors, of_tail) = rest.as_chunks::<16>();
        head.copy_from_slice(of_head);
        tail.copy_from_slice(of_tail);
        // SAFETY: each vector is aligned, and the fence comes before anything else touches them.
        unsafe {
            vectors
                .iter_mut()
                .zip(of_vectors)
                .for_each(|(vector, &bytes)| _mm_stream_si128(vector, bytemuck::cast(bytes)));
            _mm_sfence();
        }
    }
    #[cfg(not(target_arch = "x86_64"))]
    target.copy_from_slice(source);
}
