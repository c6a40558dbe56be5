//! The CUDA backend.

mod backend;
mod chains;
mod circuit;
mod dense;
mod driver;
mod fidelities;
mod gemm;
mod job;
mod kernels;
mod layers;
mod loaded;
mod matrices;
mod memory;
mod mixed;
mod parts;
mod passes;
mod pinned;
mod precheck;
mod product;
mod queue;
mod readouts;
mod status;
mod upload;

use cudarc::driver::result;
use parking_lot::Mutex;

pub use driver::NoGpu;
use driver::{Context, Driver};

use crate::array::HostBuffer;
use crate::base::error::{Result, invalid};
use crate::base::estimate::Card;
use crate::base::interrupt;

/// One GPU and all that engines share on it. It is kept until the process ends, so that a deleter
/// may run at any time.
pub(crate) struct Gpu {
    ordinal: usize,
    context: Context,
    kernels: kernels::Kernels,
    cache: memory::Cache,
    pinned: pinned::PinnedPool,
    uploader: upload::Uploader,
    statuses: Mutex<Vec<status::Status>>,
}

/// How many GPUs can be used, or why none can. This makes no context.
pub(crate) fn device_count() -> std::result::Result<usize, NoGpu> {
    let driver = Driver::get()?;
    if qdp_kernels::CUDA_VERSION == 0 {
        return Err(NoGpu::Unusable("this build of QDP has no CUDA kernels".into()));
    }
    // With cards of several kinds, `Gpu::open` refuses those that are too old.
    (1..driver.device_count)
        .fold(kernels::check_card(0), |usable, ordinal| usable.or_else(|_| kernels::check_card(ordinal)))?;
    Ok(driver.device_count)
}

/// What decides a GPU's speed, if it can be used. This makes no context.
pub(crate) fn card(ordinal: usize) -> Option<Card> {
    device_count().ok().filter(|&count| ordinal < count).and_then(|_| driver::card(ordinal).ok())
}

/// The newest CUDA that the driver runs, if there is one.
pub(crate) fn driver_version() -> Option<String> {
    Driver::get().ok().map(|driver| driver::version_name(driver.version))
}

impl Gpu {
    pub fn open(ordinal: usize) -> Result<&'static Self> {
        static OPENED: Mutex<Vec<&Gpu>> = Mutex::new(Vec::new());
        // A forked child is refused here, before it can wait for a lock that its parent held.
        Driver::get()?;
        let mut opened = OPENED.lock();
        if let Some(gpu) = opened.iter().find(|gpu| gpu.ordinal == ordinal) {
            return Ok(gpu);
        }
        let count = device_count()?;
        if ordinal >= count {
            return Err(invalid!("there is no CUDA device {ordinal}: device_id must be below {count}"));
        }
        kernels::check_card(ordinal)?;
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

    /// Copies GPU memory to the host, after all queued work: any stream may be writing it.
    ///
    /// # Safety
    /// `bytes` bytes must be readable at `address`.
    unsafe fn download(&self, address: u64, bytes: usize) -> Result<HostBuffer> {
        const BYTES_PER_POLL: usize = 128 << 20;
        let (_entered, mut copy) = (self.context.enter()?, HostBuffer::new(bytes)?);
        result::ctx::synchronize()?;
        for (source, target) in (address..).step_by(BYTES_PER_POLL).zip(copy.bytes_mut().chunks_mut(BYTES_PER_POLL)) {
            interrupt::check()?;
            // SAFETY: the caller vouches for the source, and the target is as large.
            unsafe { result::memcpy_dtoh_sync(target, source) }?;
        }
        Ok(copy)
    }
}
