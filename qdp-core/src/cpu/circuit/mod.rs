//! The kernels that run a circuit's program. Each does what its namesake in qdp-kernels/cuda/circuit does.

mod addresses;
pub(super) mod chains;
mod coefficients;
mod cost;
mod diagonal;
mod entries;
mod factored;
mod fused;
mod gates;
mod gemm;
mod group;
mod heads;
mod joints;
mod lanes;
mod mixed;
mod ops;
mod parities;
mod parts;
mod pass;
mod products;
mod reached;
mod readout;
mod row;
mod sensitivities;
mod shears;
mod stage;
mod summing;
mod tasks;
mod transfer;
mod transpose;
mod windows;

use std::cell::Cell;
use std::sync::Arc;

use self::lanes::Wide;
use self::reached::Reached;
use super::workers::Workers;
use crate::array::{Gradient, HostBuffer, Output};
use crate::base::dtype::Precision;
use crate::base::error::Result;
use crate::base::interrupt;
use crate::base::threads::pool;
use crate::compiler::{Direction, Inputs, Kernel, MatrixKernel, Program, Run};

/// A tile for each lane of a vector fits the second-level cache. Each tile leaves one partial sum.
pub(super) const TILE_BITS: usize = 12;
pub(super) const LAUNCH_COST: f64 = 3e5;
pub(super) const TERM_COST: f64 = 0.35;
pub(super) const MEMORY_COST: f64 = 10.0;

pub(super) struct CircuitOnCpu {
    program: Arc<Program>,
    reached: Reached,
    parts: Vec<Self>,
}

impl CircuitOnCpu {
    pub fn new(program: Arc<Program>) -> Self {
        let reached = if program.has_start() || program.tables.passes.is_empty() {
            Reached::default()
        } else {
            Reached::new(&program.tables)
        };
        let parts = program.parts().map(|part| Self::new(part.clone())).collect();
        Self { program, reached, parts }
    }

    pub fn run(&self, direction: Direction) -> Result<Run<'_>> {
        Ok(Run { program: &self.program, direction, threads: Some(pool()?.current_num_threads()) })
    }

    /// Writes each row's read-out, or NaN for a bad row, and gives the first bad row's index.
    pub fn forward(&self, inputs: &Inputs, output: &Output) -> Result<Option<usize>> {
        let (run, rows) = (self.run(Direction::Forward)?, &inputs.rows);
        let (workspace, output) = (HostBuffer::new(run.workspace_bytes(rows.len(), |_| 0))?, output.row_address(0));
        Workers::run_many(self.cost(run.direction, rows.len()), || {
            let first_bad = Cell::new(None);
            let launch = |kernel: Kernel| {
                let found = self.launch(kernel)?.map(|number| number - rows.first_row);
                first_bad.set(first_bad.get().into_iter().chain(found).min());
                Ok(())
            };
            run.forward(&launch, inputs, output, workspace.as_ptr() as u64)?;
            Ok(first_bad.get())
        })
    }

    /// # Safety
    /// The gradients by the rows and the weights must be writable, and not otherwise in use.
    pub unsafe fn backward(&self, inputs: &Inputs, gradient: &Gradient) -> Result<()> {
        let (run, num_rows) = (self.run(Direction::Backward)?, inputs.rows.len());
        let workspace = HostBuffer::new(run.workspace_bytes(num_rows, |_| 0))?;
        let launch = |kernel: Kernel| self.launch(kernel).map(drop);
        Workers::run_many(self.cost(run.direction, num_rows), || {
            run.backward(&launch, inputs, gradient, workspace.as_ptr() as u64)
        })
    }

    /// Gives the number of the first bad row that the kernel met.
    fn launch(&self, kernel: Kernel) -> Result<Option<usize>> {
        interrupt::check()?;
        // The shared level works in float64, whatever the states' precision.
        let is_shared = matches!(kernel, Kernel::Coefficients(_, args, ..) if args.level == 0);
        // SAFETY: `Run` gives a kernel the addresses of buffers that hold all that it reads and writes.
        unsafe {
            match self.program.target.precision {
                Precision::Float32 if !is_shared => self.launch_in::<f32>(kernel),
                _ => self.launch_in::<f64>(kernel),
            }
        }
    }

    /// # Safety
    /// The kernel's addresses must be valid, as `addresses.rs` describes.
    unsafe fn launch_in<T: Wide>(&self, kernel: Kernel) -> Result<Option<usize>> {
        let Program { plan, tables, .. } = &*self.program;
        // SAFETY: the caller's promise is passed on.
        unsafe {
            match kernel {
                Kernel::Start(rows, states) => {
                    let states = std::slice::from_raw_parts_mut(states as *mut _, rows.len() << plan.num_qubits);
                    return Ok(super::encode::<T>(plan, rows, states)?.map(|row| rows.first_row + row));
                }
                Kernel::StartBackward(rows, [of_states, of_rows, _]) => {
                    super::backward_at::<T>(plan, rows, of_states, of_rows)
                }
                Kernel::Coefficients(direction, args, rows, weights) => {
                    let bad_row = coefficients::run::<T>(tables, direction, &args, rows, weights)?;
                    return Ok(bad_row.map(|row| rows.first_row + row));
                }
                Kernel::Pass(direction, args, own) => match tables.as_diagonal(direction, args, own) {
                    Some(args) if own.words.len() <= diagonal::MOST_WORDS => {
                        diagonal::run::<T>(tables, direction, &args)
                    }
                    _ => pass::run::<T>(tables, direction, &args, &self.reached),
                },
                Kernel::Matrix(MatrixKernel::Entries { direction, args, inputs, first_row }) => {
                    return Ok(entries::run::<T>(tables, direction, &args, inputs)?.map(|row| first_row + row));
                }
                Kernel::Matrix(MatrixKernel::Product(args)) => products::product::<T>(&args),
                Kernel::Matrix(MatrixKernel::Gradient(args)) => products::gradient::<T>(&args),
                Kernel::Gemm(args) => gemm::run::<T>(&args),
                Kernel::Identity(args) => gemm::identity::<T>(&args),
                Kernel::Mixed(direction, kernel, first_row) => {
                    return Ok(mixed::launch(tables, direction, &kernel)?.map(|row| first_row + row));
                }
                Kernel::Parts(kernel, first_row) => {
                    return Ok(parts::launch::<T>(tables, &kernel)?.map(|row| first_row + row));
                }
                Kernel::OfPart { index, first_row, copies, kernel } => {
                    let bad_copy = self.parts[index].launch(*kernel)?;
                    return Ok(first_row.zip(bad_copy).map(|(first_row, copy)| first_row + copy / copies));
                }
                Kernel::Sum(args) => readout::sum::<T>(&args),
                Kernel::Export(args) => coefficients::export(tables, &args),
                Kernel::Readout(kernel) => readout::launch::<T>(tables, &kernel),
                Kernel::Checked => Ok(()),
            }
        }
        .map(|()| None)
    }
}
