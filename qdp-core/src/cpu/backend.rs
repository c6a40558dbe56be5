//! How the CPU fulfils the backend's contract.

use std::sync::Arc;

use num_complex::{Complex, Complex64};

use super::circuit::chains::ChainOnCpu;
use super::circuit::{CircuitOnCpu, LAUNCH_COST, MEMORY_COST, TERM_COST, TILE_BITS};
use super::simd::{Real, narrow};
use super::workers::Workers;
use crate::array::{EncodeOptions, Gradient, HostBuffer, Output, Place, Rows, Stream, empty_host_cache};
use crate::backend::{Backend, Completion, Loaded, LoadedChain, Memory, Staged, Staging, Work};
use crate::base::dtype::{DType, Precision};
use crate::base::error::{Result, invalid};
use crate::compiler::chains::Chain;
use crate::compiler::{Direction, Inputs, Plan, Program, Target};

pub(crate) struct Cpu;

impl Backend for Cpu {
    fn place(&self) -> Place {
        Place::Host
    }

    fn name(&self) -> Result<String> {
        Ok("CPU".into())
    }

    fn allocate(&self, bytes: usize, _: Stream) -> Result<Arc<dyn Memory>> {
        Ok(Arc::new(HostBuffer::new(bytes)?))
    }

    fn allocate_staging(&self, bytes: usize) -> Result<Staged> {
        Ok(Box::new(HostBuffer::new(bytes)?))
    }

    fn empty_cache(&self) {
        empty_host_cache();
    }

    fn target(&self, precision: Precision) -> Target {
        Target {
            place: Place::Host,
            precision,
            tile_bits: TILE_BITS,
            double_tile_bits: TILE_BITS,
            partial_bits: TILE_BITS,
            halves_tiles: false,
            is_part: false,
            launch_cost: LAUNCH_COST,
            term_cost: TERM_COST,
            memory_cost: MEMORY_COST,
            mixed_tile_bytes: precision.real_dtype().size() << TILE_BITS,
        }
    }

    fn load(&self, plan: &Plan, precision: Precision, program: Option<Arc<Program>>) -> Result<Box<dyn Loaded>> {
        Ok(Box::new(OnCpu { plan: plan.clone(), precision, circuit: program.map(CircuitOnCpu::new) }))
    }

    fn load_chain(&self, chain: &Chain) -> Result<Box<dyn LoadedChain>> {
        Ok(Box::new(ChainOnCpu::new(chain)))
    }

    fn convert(&self, source: &Rows, mut target: Output, _: Stream) -> Result<()> {
        match target.dtype {
            DType::Complex64 => convert::<f32>(source, target.host_amplitudes()),
            _ => convert::<f64>(source, target.host_amplitudes()),
        }
    }

    fn completion(&self, _: Stream) -> Result<Option<Completion>> {
        Ok(None)
    }

    fn check_pointer(&self, _: *const u8, _: usize) -> Result<()> {
        Err(invalid!("a CPU engine cannot read a device pointer"))
    }
}

struct OnCpu {
    plan: Plan,
    precision: Precision,
    circuit: Option<CircuitOnCpu>,
}

impl Loaded for OnCpu {
    fn forward(
        &self,
        inputs: &Inputs,
        _held: Option<Staged>,
        mut output: Output,
        options: EncodeOptions,
    ) -> Result<bool> {
        let (plan, rows) = (&self.plan, &inputs.rows);
        let bad_row = match (&self.circuit, self.precision) {
            (Some(circuit), _) => circuit.forward(inputs, &output),
            (None, Precision::Float32) => super::encode::<f32>(plan, rows, output.host_amplitudes()),
            (None, Precision::Float64) => super::encode::<f64>(plan, rows, output.host_amplitudes()),
        };
        match bad_row? {
            Some(row) if options.check => Err(plan.refusal_of(&plan.part_of(inputs, row..row + 1))),
            _ => Ok(true),
        }
    }

    fn workspace_bytes(&self, num_rows: usize, direction: Direction) -> Result<usize> {
        self.circuit.as_ref().map_or(Ok(0), |circuit| Ok(circuit.run(direction)?.workspace_bytes(num_rows, |_| 0)))
    }

    fn work(&self, num_rows: usize, direction: Direction) -> Option<Work> {
        let mut work = Work { launches: 1.0, ..Work::default() };
        match &self.circuit {
            Some(circuit) => work = circuit.work(direction, num_rows as f64),
            None => {
                work.states[self.precision as usize] = num_rows as f64 * super::row_cost(&self.plan, direction) as f64
            }
        }
        Some(work)
    }

    unsafe fn backward(&self, inputs: &Inputs, gradient: &Gradient, _: Stream) -> Result<()> {
        let (plan, rows) = (&self.plan, &inputs.rows);
        let [of_states, of_rows] = [&gradient.of_output, &gradient.of_rows].map(|array| array.row_address(0));
        // SAFETY: the engine has checked the arrays, and the caller vouches that the gradients may be written.
        unsafe {
            match (&self.circuit, self.precision) {
                (Some(circuit), _) => circuit.backward(inputs, gradient),
                (None, Precision::Float32) => super::backward_at::<f32>(plan, rows, of_states, of_rows),
                (None, Precision::Float64) => super::backward_at::<f64>(plan, rows, of_states, of_rows),
            }
        }
    }
}

fn convert<T: Real>(source: &Rows, target: &mut [Complex<T>]) -> Result<()> {
    const BLOCK: usize = 256;
    Workers::run(target.len(), false, |workers| {
        workers.for_each(target, BLOCK, |first, amplitudes| {
            let exact = &mut [Complex64::ZERO; BLOCK][..amplitudes.len()];
            source.read(0, first, bytemuck::cast_slice_mut(exact));
            amplitudes.iter_mut().zip(exact).for_each(|(amplitude, exact)| *amplitude = narrow(*exact));
        })
    })
}

impl Memory for HostBuffer {
    fn as_ptr(&self) -> *mut u8 {
        self.as_ptr()
    }

    fn zero(&self, bytes: usize) -> Result<()> {
        assert!(bytes <= self.bytes().len());
        // SAFETY: the buffer is that large, and not yet shared.
        unsafe { self.as_ptr().write_bytes(0, bytes) };
        Ok(())
    }

    fn upload(&self, bytes: &[u8]) -> Result<()> {
        assert!(bytes.len() <= self.bytes().len());
        // SAFETY: the buffer is that large, and not yet shared.
        unsafe { self.as_ptr().copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
        Ok(())
    }

    fn download(&self, bytes: std::ops::Range<usize>) -> Result<HostBuffer> {
        let copy = HostBuffer::new(bytes.len())?;
        copy.upload(&self.bytes()[bytes]).map(|()| copy)
    }

    fn mark_written(&self, _: Stream) -> Result<()> {
        Ok(())
    }

    fn wait_until_written(&self, _: Option<Stream>) -> Result<()> {
        Ok(())
    }
}

impl Staging for HostBuffer {
    fn bytes(&self) -> &[u8] {
        self.bytes()
    }

    fn bytes_mut(&mut self) -> &mut [u8] {
        self.bytes_mut()
    }

    fn release_after(self: Box<Self>, _: Stream) -> Result<()> {
        Ok(())
    }
}
