//! Owning types over the CUDA driver's raw calls.
//!
//! cudarc's safe layer is not used: it leaves its context bound to the thread, and it tracks the
//! use of memory with events that cannot see another library's streams.

use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use cudarc::driver::{DriverError, result, sys};
use sys::CUresult::{CUDA_ERROR_NO_DEVICE, CUDA_ERROR_NOT_INITIALIZED, CUDA_ERROR_NOT_READY, CUDA_ERROR_STUB_LIBRARY};
use sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;

use crate::array::Stream;
use crate::base::error::{MahoutError, Result};
use crate::base::estimate::Card;
use crate::base::interrupt;
use crate::base::threads::process_id;

/// The CUDA whose calls are used here. Those of 12.5 are used only where the driver has them.
const OLDEST_DRIVER_API: i32 = 12000;
const RECENT_DRIVER_API: i32 = 12050;

const FORKED: &str = "CUDA cannot be used in a forked child of a process that has used it: start workers with \
                      the 'spawn' method, or use the CPU backend in them";

impl From<DriverError> for MahoutError {
    fn from(error: DriverError) -> Self {
        let cause = error.error_string().map(|text| text.to_string_lossy()).unwrap_or_default();
        Self::Cuda(format!("CUDA failed with {:?}: {cause}", error.0))
    }
}

/// Why no GPU can be used.
#[derive(Debug, Clone)]
pub enum NoGpu {
    /// There is no driver, or no visible GPU.
    Absent(String),
    /// There is a GPU, but something that the user may mend keeps it from working.
    Unusable(String),
}

impl From<NoGpu> for MahoutError {
    fn from((NoGpu::Absent(reason) | NoGpu::Unusable(reason)): NoGpu) -> Self {
        Self::Cuda(format!("CUDA is not available: {reason}"))
    }
}

/// The started driver.
#[derive(Debug, Clone, Copy)]
pub(super) struct Driver {
    /// The newest CUDA that it runs, as 1000 * major + 10 * minor.
    pub version: i32,
    pub device_count: usize,
}

impl Driver {
    pub fn get() -> std::result::Result<Self, NoGpu> {
        static STARTED: OnceLock<(u32, std::result::Result<Driver, NoGpu>)> = OnceLock::new();
        match STARTED.get_or_init(|| (process_id(), Self::start())) {
            (process, Ok(_)) if *process != process_id() => Err(NoGpu::Unusable(FORKED.into())),
            (_, started) => started.clone(),
        }
    }

    fn start() -> std::result::Result<Self, NoGpu> {
        // SAFETY: this only tries to load the driver's library.
        if !unsafe { sys::is_culib_present() } {
            return Err(NoGpu::Absent("no NVIDIA driver was found".into()));
        }
        let device_count = match result::init().and_then(|()| result::device::get_count()) {
            Ok(0) | Err(DriverError(CUDA_ERROR_NO_DEVICE | CUDA_ERROR_STUB_LIBRARY)) => {
                return Err(NoGpu::Absent("the NVIDIA driver sees no GPU".into()));
            }
            Ok(count) => count as usize,
            // This is how the driver answers where another library started it before a fork.
            Err(DriverError(CUDA_ERROR_NOT_INITIALIZED)) => return Err(NoGpu::Unusable(FORKED.into())),
            Err(error) => return Err(NoGpu::Unusable(MahoutError::from(error).to_string())),
        };
        let mut version = 0;
        // SAFETY: the call writes one integer, and leaves it 0 on failure.
        unsafe { sys::cuDriverGetVersion(&mut version) };
        let needed = qdp_kernels::CUDA_VERSION.max(OLDEST_DRIVER_API);
        if version < needed {
            let (has, needs) = (version_name(version), version_name(needed));
            return Err(NoGpu::Unusable(format!(
                "the NVIDIA driver runs CUDA {has} but the kernels need {needs}: \
                 update the driver, or see docs/building.md for older drivers"
            )));
        }
        Ok(Self { version, device_count })
    }
}

/// Describes a GPU of the started driver. This makes no context.
pub(super) fn card(ordinal: usize) -> Result<Card> {
    use sys::CUdevice_attribute::*;
    let device = result::device::get(ordinal as i32)?;
    // SAFETY: the driver just gave out `device`.
    let count = |attribute| unsafe { result::device::get_attribute(device, attribute) }.map(|it| it.max(1) as usize);
    Ok(Card {
        multiprocessors: count(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?,
        double_ratio: count(CU_DEVICE_ATTRIBUTE_SINGLE_TO_DOUBLE_PRECISION_PERF_RATIO)?,
    })
}

/// Whether the switch is set that lets a new card and driver test what the oldest ones run.
pub(super) fn acts_as_oldest() -> bool {
    std::env::var_os("QDP_PORTABLE_KERNELS").is_some_and(|value| value == "1")
}

pub(super) fn version_name(version: i32) -> String {
    format!("{}.{}", version / 1000, version % 1000 / 10)
}

/// A GPU's primary context, which torch, CuPy and JAX use too. It is kept until the process ends.
pub(super) struct Context {
    raw: sys::CUcontext,
    pub device: sys::CUdevice,
    /// Whether the calls of CUDA 12.5 may be used.
    pub has_recent_driver: bool,
    process: u32,
}

// SAFETY: the driver allows a context to be current on many threads at once.
unsafe impl Send for Context {}
// SAFETY: as above.
unsafe impl Sync for Context {}

impl Context {
    pub fn retain(ordinal: usize) -> Result<Self> {
        let device = result::device::get(ordinal as i32)?;
        // SAFETY: the driver just gave out `device`.
        let raw = unsafe { result::primary_ctx::retain(device) }?;
        let has_recent_driver = Driver::get()?.version >= RECENT_DRIVER_API && !acts_as_oldest();
        Ok(Self { raw, device, has_recent_driver, process: process_id() })
    }

    /// Whether this process is a forked child, in which every inherited handle must be left alone.
    pub fn is_inherited(&self) -> bool {
        self.process != process_id()
    }

    /// Makes the context current until the guard drops. Every other call here needs that.
    pub fn enter(&self) -> Result<Entered> {
        if self.is_inherited() {
            return Err(MahoutError::Cuda(FORKED.into()));
        }
        // Our allocations and event queries never concern a graph, so a capture need not forbid them.
        let mut capture_mode = CU_STREAM_CAPTURE_MODE_RELAXED;
        // SAFETY: the context is never released, and the guard undoes both changes.
        unsafe {
            sys::cuCtxPushCurrent_v2(self.raw).result()?;
            sys::cuThreadExchangeStreamCaptureMode(&mut capture_mode);
        }
        Ok(Entered { capture_mode, this_thread: std::marker::PhantomData })
    }

    /// Makes `event` stand for the work now queued on every stream, whoever owns it.
    /// An older driver cannot, so there this waits for that work instead.
    pub fn record_all_streams(&self, event: &Event) -> Result<()> {
        if !self.has_recent_driver {
            return Ok(result::ctx::synchronize()?);
        }
        // SAFETY: both handles are alive.
        Ok(unsafe { sys::cuCtxRecordEvent(self.raw, event.raw) }.result()?)
    }

    pub fn attribute(&self, attribute: sys::CUdevice_attribute) -> Result<usize> {
        // SAFETY: the driver gave out `device`.
        Ok(unsafe { result::device::get_attribute(self.device, attribute) }? as usize)
    }
}

pub(super) struct Entered {
    capture_mode: sys::CUstreamCaptureMode,
    this_thread: std::marker::PhantomData<*const ()>,
}

impl Drop for Entered {
    fn drop(&mut self) {
        // SAFETY: this undoes `Context::enter` on the same thread. It fails only at shutdown.
        unsafe {
            sys::cuThreadExchangeStreamCaptureMode(&mut self.capture_mode);
            sys::cuCtxPopCurrent_v2(&mut null_mut());
        }
    }
}

impl Stream {
    /// A stream of our own, kept until the process ends, that does not wait for the default one.
    pub(super) fn create() -> Result<Self> {
        Ok(Self(result::stream::create(result::stream::StreamKind::NonBlocking)?.expose_provenance()))
    }

    pub(super) fn raw(self) -> sys::CUstream {
        std::ptr::with_exposed_provenance_mut(self.0)
    }

    pub(super) fn wait_for(self, event: &Event) -> Result<()> {
        // SAFETY: both handles are alive.
        Ok(unsafe { sys::cuStreamWaitEvent(self.raw(), event.raw, 0) }.result()?)
    }

    /// Waits for the work that is queued now. The stream itself may never be idle, as other threads use it too.
    pub(super) fn synchronize(self) -> Result<()> {
        let event = Event::new()?;
        event.record(self).and_then(|()| event.synchronize())
    }

    /// The graph into which this stream's work is being captured, if it is.
    pub(super) fn capture(self) -> Result<Option<Capture>> {
        let mut status = sys::CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE;
        let mut graph = null_mut();
        // SAFETY: the handle is alive, and the null outputs are optional.
        unsafe {
            sys::cuStreamGetCaptureInfo_v2(self.raw(), &mut status, null_mut(), &mut graph, null_mut(), null_mut())
        }
        .result()?;
        Ok((status == sys::CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_ACTIVE).then_some(Capture(graph)))
    }
}

/// A graph that is being captured.
pub(super) struct Capture(sys::CUgraph);

impl Capture {
    /// Keeps `value` until the graph and its executables are gone. Its drop must not call CUDA.
    pub fn keep<T: Send + 'static>(&self, value: T) -> Result<()> {
        unsafe extern "C" fn release<T>(value: *mut c_void) {
            // SAFETY: the driver calls this once, with the box made below.
            drop(unsafe { Box::from_raw(value.cast::<T>()) });
        }
        let (value, mut object) = (Box::into_raw(Box::new(value)).cast(), null_mut());
        let unordered = sys::CUuserObject_flags::CU_USER_OBJECT_NO_DESTRUCTOR_SYNC as u32;
        let moved = sys::CUuserObjectRetain_flags::CU_GRAPH_USER_OBJECT_MOVE as u32;
        // SAFETY: the graph is alive while it is captured, and takes over the object's one reference.
        unsafe {
            sys::cuUserObjectCreate(&mut object, value, Some(release::<T>), 1, unordered).result()?;
            Ok(sys::cuGraphRetainUserObject(self.0, object, 1, moved).result()?)
        }
    }
}

/// A point in the GPU's work. One that was never recorded counts as reached.
pub(super) struct Event {
    raw: sys::CUevent,
    process: u32,
}

// SAFETY: the driver's event calls are thread-safe.
unsafe impl Send for Event {}
// SAFETY: as above.
unsafe impl Sync for Event {}

impl Event {
    pub(super) fn new() -> Result<Self> {
        Ok(Self { raw: result::event::create(sys::CUevent_flags::CU_EVENT_DISABLE_TIMING)?, process: process_id() })
    }

    pub(super) fn record(&self, stream: Stream) -> Result<()> {
        // SAFETY: both handles are alive.
        Ok(unsafe { result::event::record(self.raw, stream.raw()) }?)
    }

    /// Whether the work before this point has ended, well or badly.
    pub(super) fn is_reached(&self) -> bool {
        // SAFETY: the handle is alive.
        unsafe { sys::cuEventQuery(self.raw) != CUDA_ERROR_NOT_READY }
    }

    /// The driver's own wait spins too, but cannot be interrupted.
    pub(super) fn synchronize(&self) -> Result<()> {
        let start = Instant::now();
        loop {
            // SAFETY: the handle is alive.
            match unsafe { sys::cuEventQuery(self.raw) } {
                CUDA_ERROR_NOT_READY if start.elapsed() < Duration::from_millis(50) => std::hint::spin_loop(),
                CUDA_ERROR_NOT_READY => interrupt::check().map(|()| std::thread::sleep(Duration::from_micros(100)))?,
                outcome => return Ok(outcome.result()?),
            }
        }
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        if self.process == process_id() {
            // SAFETY: we own the handle, and the driver defers this while the event is pending.
            unsafe { sys::cuEventDestroy_v2(self.raw) };
        }
    }
}
