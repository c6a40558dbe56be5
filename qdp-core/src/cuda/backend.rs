//! How a GPU fulfils the backend's contract.

use std::sync::Arc;

use cudarc::driver::{result, sys};
use qdp_kernels::args;

use super::Gpu;
use super::chains::ChainOnGpu;
use super::circuit::CircuitOnGpu;
use super::driver::Event;
use super::kernels::Grid;
use super::loaded::OnGpu;
use super::memory::DeviceBuffer;
use super::pinned::PinnedBuffer;
use crate::array::{FidelityTile, MatrixProduct, Output, Place, Rows, Stream, empty_host_cache};
use crate::backend::{Backend, Completion, Loaded, LoadedChain, Memory, Staged, StreamPoint};
use crate::base::dtype::Precision;
use crate::base::error::{Result, invalid};
use crate::compiler::chains::Chain;
use crate::compiler::{Plan, Program, Target};

impl Backend for Gpu {
    fn place(&self) -> Place {
        Place::Cuda(self.ordinal)
    }

    fn name(&self) -> Result<String> {
        Ok(result::device::get_name(self.context.device)?)
    }

    fn allocate(&'static self, bytes: usize, stream: Stream) -> Result<Arc<dyn Memory>> {
        Ok(DeviceBuffer::new(self, bytes, stream)?)
    }

    fn allocate_staging(&'static self, bytes: usize) -> Result<Staged> {
        Ok(Box::new(PinnedBuffer::new(self, bytes)?))
    }

    fn empty_cache(&self) {
        empty_host_cache();
        if !self.context.is_inherited() {
            self.uploader.release_memory();
            self.cache.shrink_to(self, 0);
            self.pinned.shrink_to(self, 0);
        }
    }

    fn target(&self, precision: Precision) -> Target {
        super::circuit::target(self, precision)
    }

    fn load(
        &'static self,
        plan: &Plan,
        precision: Precision,
        program: Option<Arc<Program>>,
    ) -> Result<Box<dyn Loaded>> {
        let circuit = program.map(|program| CircuitOnGpu::new(self, program)).transpose()?;
        Ok(Box::new(OnGpu { gpu: self, plan: plan.clone(), precision, circuit }))
    }

    fn split_states(&self, states: &Rows, is_real: bool, factor: &Output, stream: Stream) -> Result<()> {
        self.launch_split(states, is_real, factor, stream)
    }

    fn fidelities(&self, tile: &FidelityTile, stream: Stream) -> Result<()> {
        self.launch_fidelities(tile, stream)
    }

    fn multiply(&self, product: &MatrixProduct, stream: Stream) -> Result<()> {
        self.launch_product(product, stream)
    }

    fn load_chain(&'static self, chain: &Chain) -> Result<Box<dyn LoadedChain>> {
        Ok(Box::new(ChainOnGpu::new(self, chain)?))
    }

    fn convert(&self, source: &Rows, target: Output, stream: Stream) -> Result<()> {
        let _entered = self.context.enter()?;
        let (start, count, dtype) = (source.start.addr() as u64, source.width() as u64, source.dtype().for_kernels());
        let rows = args::Rows { start, count, dtype, ..Default::default() };
        let batch = args::Batch { rows, states: target.row_address(0), ..Default::default() };
        let kernel = self.kernels.find("convert", Precision::of_amplitudes(target.dtype), "")?;
        // SAFETY: each amplitude gets a thread, and both buffers are the cache's, which outlive queued work.
        unsafe { self.kernels.launch(kernel, Grid::covering(source.width(), 256), &batch, stream) }
    }

    fn completion(&'static self, stream: Stream) -> Result<Option<Completion>> {
        let _entered = self.context.enter()?;
        if stream.capture()?.is_some() {
            return Ok(None);
        }
        let event = Event::new()?;
        event.record(stream)?;
        Ok(Some(Box::new(Recorded(self, event))))
    }

    fn check_pointer(&self, pointer: *const u8, bytes: usize) -> Result<()> {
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

struct Recorded(&'static Gpu, Event);

impl StreamPoint for Recorded {
    fn is_reached(&self) -> bool {
        self.0.context.enter().is_ok_and(|_entered| self.1.is_reached())
    }

    fn wait(&self) -> Result<()> {
        let _entered = self.0.context.enter()?;
        self.1.synchronize()
    }
}
