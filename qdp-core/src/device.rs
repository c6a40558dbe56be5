//! Where states are made: the CPU or one GPU.

use crate::cpu;
use crate::cuda::{self, Gpu, NoGpu};
use crate::error::Result;
use crate::rows::Place;

/// The CPU or one GPU.
#[derive(Clone, Copy)]
pub struct Device(pub(crate) Backend);

#[derive(Clone, Copy)]
pub(crate) enum Backend {
    Cpu,
    Cuda(&'static Gpu),
}

impl Device {
    /// The CPU, with all of its cores.
    pub const fn cpu() -> Self {
        Self(Backend::Cpu)
    }

    /// The GPU with this ordinal.
    pub fn cuda(device_id: usize) -> Result<Self> {
        Ok(Self(Backend::Cuda(Gpu::open(device_id)?)))
    }

    /// How many GPUs can be used, or why none can.
    pub fn cuda_count() -> std::result::Result<usize, NoGpu> {
        cuda::device_count()
    }

    /// The newest CUDA that the NVIDIA driver runs, such as "13.0", if one is working.
    pub fn cuda_driver_version() -> Option<String> {
        cuda::driver_version()
    }

    /// Where this device's states lie.
    pub fn place(&self) -> Place {
        match self.0 {
            Backend::Cpu => Place::Host,
            Backend::Cuda(gpu) => Place::Cuda(gpu.ordinal),
        }
    }

    /// "CPU", or the GPU's model.
    pub fn name(&self) -> Result<String> {
        match self.0 {
            Backend::Cpu => Ok("CPU".into()),
            Backend::Cuda(gpu) => gpu.name(),
        }
    }

    /// Returns the memory that is kept for reuse to the system.
    pub fn empty_cache(&self) {
        cpu::empty_cache();
        if let Backend::Cuda(gpu) = self.0 {
            gpu.empty_cache();
        }
    }
}

impl std::fmt::Debug for Device {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Device({})", self.place())
    }
}
