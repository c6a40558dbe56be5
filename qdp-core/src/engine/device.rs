//! Where states are made: the CPU or one GPU.

use crate::array::Place;
use crate::backend::Backend;
use crate::base::error::Result;
use crate::base::estimate::Card;
use crate::cpu::Cpu;
use crate::cuda::{self, Gpu, NoGpu};

/// The CPU or one GPU.
#[derive(Clone, Copy)]
pub struct Device(pub(crate) &'static dyn Backend);

impl Device {
    /// The CPU, with all of its cores.
    pub const fn cpu() -> Self {
        Self(&Cpu)
    }

    /// The GPU with this ordinal.
    pub fn cuda(device_id: usize) -> Result<Self> {
        Ok(Self(Gpu::open(device_id)?))
    }

    /// How many GPUs can be used, or why none can.
    pub fn cuda_count() -> std::result::Result<usize, NoGpu> {
        cuda::device_count()
    }

    /// What decides the speed of the GPU with this ordinal, if it can be used. The GPU is not opened.
    #[doc(hidden)]
    pub fn cuda_card(device_id: usize) -> Option<Card> {
        cuda::card(device_id)
    }

    /// The newest CUDA that the NVIDIA driver runs, such as "13.0", if one is working.
    pub fn cuda_driver_version() -> Option<String> {
        cuda::driver_version()
    }

    /// Where this device's states lie.
    pub fn place(&self) -> Place {
        self.0.place()
    }

    /// "CPU", or the GPU's model.
    pub fn name(&self) -> Result<String> {
        self.0.name()
    }

    /// Returns the memory that is kept for reuse to the system.
    pub fn empty_cache(&self) {
        self.0.empty_cache();
    }
}

impl std::fmt::Debug for Device {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Device({})", self.place())
    }
}
