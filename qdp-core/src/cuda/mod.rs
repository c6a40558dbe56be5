//! The CUDA backend.

mod dense;
mod driver;
mod encode;
mod job;
mod kernels;
mod layers;
mod memory;
mod passes;
mod pinned;
mod product;
mod screen;
mod status;
mod upload;

use cudarc::driver::{result, sys};
use parking_lot::Mutex;

use driver::{Context, Driver, Event};
pub use driver::{NoGpu, Stream};
pub(crate) use memory::DeviceBuffer;
pub(crate) use pinned::PinnedBuffer;

use crate::cpu;
use crate::error::{Result, invalid};

/// One GPU and all that engines share on it. It is kept until the process ends, so that a deleter
/// may run at any time.
pub(crate) struct Gpu {
    pub ordinal: usize,
    context: Context,
    kernels: kernels::Kernels,
    cache: memory::Cache,
    pinned: pinned::PinnedPool,
    uploader: upload::Uploader,
    statuses: Mutex<Vec<status::Status>>,
}

/// A point in a stream's work.
pub struct Completion(&'static Gpu, Event);

impl Completion {
    /// Whether the work that was queued before this point has ended.
    pub fn is_reached(&self) -> bool {
        self.0.context.enter().is_ok_and(|_entered| self.1.is_reached())
    }

    /// Blocks until it has.
    pub fn wait(&self) -> Result<()> {
        let _entered = self.0.context.enter()?;
        self.1.synchronize()
    }
}

/// How many GPUs can be used, or why none can. This makes no context.
pub(crate) fn device_count() -> std::result::Result<usize, NoGpu> {
    let driver = Driver::get()?;
    if qdp_kernels::FATBIN.is_empty() {
        return Err(NoGpu::Unusable("this build of QDP has no CUDA kernels".into()));
    }
    Ok(driver.device_count)
}

/// The newest CUDA that the driver runs, if there is one.
pub(crate) fn driver_version() -> Option<String> {
    Driver::get().ok().map(|driver| driver::version_name(driver.version))
}

impl Gpu {
    pub fn open(ordinal: usize) -> Result<&'static Self> {
        static OPENED: Mutex<Vec<&Gpu>> = Mutex::new(Vec::new());
        let count = device_count()?;
        if ordinal >= count {
            return Err(invalid!("there is no CUDA device {ordinal}: device_id must be below {count}"));
        }
        let mut opened = OPENED.lock();
        if let Some(gpu) = opened.iter().find(|gpu| gpu.ordinal == ordinal) {
            return Ok(gpu);
        }
        let context = Context::retain(ordinal)?;
        let _entered = context.enter()?;
        let gpu = Box::leak(Box::new(Self {
            ordinal,
            kernels: kernels::Kernels::load(&context)?,
            cache: memory::Cache::new()?,
            pinned: pinned::PinnedPool::default(),
            uploader: upload::Uploader::new()?,
            statuses: Mutex::default(),
            context,
        }));
        opened.push(gpu);
        Ok(gpu)
    }

    pub fn name(&self) -> Result<String> {
        Ok(result::device::get_name(self.context.device)?)
    }

    pub fn empty_cache(&self) {
        if !self.context.is_inherited() {
            self.uploader.release_memory();
            self.cache.shrink_to(self, 0);
            self.pinned.shrink_to(self, 0);
        }
    }

    /// The point that `stream` has now come to, unless its work is being captured.
    pub fn completion(&'static self, stream: Stream) -> Result<Option<Completion>> {
        let _entered = self.context.enter()?;
        if stream.capture()?.is_some() {
            return Ok(None);
        }
        let event = Event::new()?;
        event.record(stream)?;
        Ok(Some(Completion(self, event)))
    }

    /// Copies GPU memory to the host, after all queued work: any stream may be writing it.
    ///
    /// # Safety
    /// `bytes` bytes must be readable at `address`.
    pub unsafe fn download(&self, address: u64, bytes: usize) -> Result<cpu::Buffer> {
        let (_entered, copy) = (self.context.enter()?, cpu::Buffer::new(bytes)?);
        result::ctx::synchronize()?;
        // SAFETY: the caller vouches for the source, and the target is as large.
        unsafe { sys::cuMemcpyDtoH_v2(copy.as_ptr().cast(), address, bytes) }.result()?;
        Ok(copy)
    }

    /// Sets the first `bytes` bytes of a buffer that was allocated for the default stream to zero.
    pub fn zero(&self, buffer: &DeviceBuffer, bytes: usize) -> Result<()> {
        let (_entered, stream) = (self.context.enter()?, Stream::default());
        // SAFETY: the driver refuses a range that leaves the allocation.
        unsafe { result::memset_d8_async(buffer.address(), 0, bytes, stream.raw()) }?;
        stream.synchronize()
    }

    /// Refuses a pointer unless `bytes` bytes of this GPU's memory lie there.
    pub fn check_pointer(&self, pointer: *const u8, bytes: usize) -> Result<()> {
        use sys::CUpointer_attribute::*;
        let _entered = self.context.enter()?;
        let (mut kind, mut ordinal, mut start, mut size) = (0u32, 0i32, 0u64, 0usize);
        let mut attributes = [
            CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
            CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
            CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
            CU_POINTER_ATTRIBUTE_RANGE_SIZE,
        ];
        let mut values =
            [(&raw mut kind).cast(), (&raw mut ordinal).cast(), (&raw mut start).cast(), (&raw mut size).cast()];
        let address = pointer.addr() as u64;
        // SAFETY: each value has its attribute's type. An unknown address leaves them at their defaults.
        unsafe { sys::cuPointerGetAttributes(4, attributes.as_mut_ptr(), values.as_mut_ptr(), address) }.result()?;
        if kind != sys::CUmemorytype::CU_MEMORYTYPE_DEVICE as u32 {
            return Err(invalid!("{pointer:?} is not a pointer to device memory: give host data as a slice"));
        }
        if ordinal as usize != self.ordinal {
            return Err(invalid!("{pointer:?} is on device {ordinal} but the engine is on device {}", self.ordinal));
        }
        let left = (start + size as u64).saturating_sub(address);
        if bytes as u64 > left {
            return Err(invalid!("the rows need {bytes} bytes but their allocation ends after {left}"));
        }
        Ok(())
    }
}
