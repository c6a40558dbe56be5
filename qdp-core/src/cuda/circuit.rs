//! Launches the kernels that run a plan's stages, and keeps their tables on the GPU.

use std::sync::{Arc, PoisonError};

use qdp_kernels::args;
use qdp_kernels::circuit::{
    CoefficientsOnGpu, Combination, Export, LevelTables, Tables, WARP_BITS, WINDOW_BITS, WithTables,
};

use super::Gpu;
use super::job::{Backward, Job, rows_argument};
use super::kernels::Grid;
use super::memory::DeviceBuffer;
use crate::array::Stream;
use crate::base::dtype::Precision;
use crate::base::error::Result;
use crate::plan::circuit::Program;
use crate::plan::{Plan, Stages};
use crate::stages::{Direction, Kernel, Run};

const THREADS: usize = 256;
/// Each warp leaves a partial sum.
const PARTIAL_BITS: usize = WINDOW_BITS + WARP_BITS;
/// Blocks of short rows are kept small, so that a small batch still reaches many multiprocessors.
const FEWEST_PASS_THREADS: usize = 64;
const TILE_BYTES: usize = 32 << 10;
const EXPORT_THREADS: usize = 1024;
const EXPORTS_PER_BLOCK: usize = 4;
/// One block would be slow to sum a long batch, so runs of this many rows are summed first.
const EXPORT_RUN: u32 = 2048;

/// A program's tables, and the memory that holds them.
struct Uploaded(Tables, Arc<DeviceBuffer>);

/// One call's stages, ready to be queued.
pub(super) struct Circuit<'a> {
    pub run: Run<'a>,
    gpu: &'a Gpu,
    tables: Arc<Uploaded>,
    stream: Stream,
}

impl Gpu {
    pub(super) fn plan_run<'a>(
        &self,
        plan: &'a Plan,
        stages: &'a Stages,
        precision: Precision,
        direction: Direction,
    ) -> Result<Run<'a>> {
        // A backward pass holds two tiles. Where those would be all the shared memory, a block gets half.
        let tile_bytes = if self.kernels.shared_bytes > 2 * TILE_BYTES { TILE_BYTES } else { TILE_BYTES / 2 };
        Run::new(
            plan,
            stages,
            precision,
            direction,
            ((tile_bytes / precision.amplitude_bytes()).ilog2() as usize, PARTIAL_BITS),
        )
    }
}

impl<'a> Circuit<'a> {
    /// The context must be current.
    pub fn new(gpu: &'static Gpu, run: Run<'a>, stream: Stream) -> Result<Self> {
        let copies = || run.program.copies.lock().unwrap_or_else(PoisonError::into_inner);
        let found = copies().iter().find(|copy| copy.0 == gpu.ordinal).and_then(|copy| copy.1.clone().downcast().ok());
        let tables: Arc<Uploaded> = match found {
            Some(tables) => tables,
            None => {
                let tables = Arc::new(upload(gpu, &run.program)?);
                copies().push((gpu.ordinal, tables.clone()));
                tables
            }
        };
        tables.1.keep_for_capture(stream)?;
        Ok(Self { run, gpu, tables, stream })
    }

    /// Queues a kernel. It reports a bad row to the status that `status` gives for the first row's number.
    pub fn launch(&self, kernel: Kernel, status: &dyn Fn(usize) -> args::Status) -> Result<()> {
        let (Run { plan, precision, .. }, program) = (&self.run, &self.run.program);
        let job = |rows| self.gpu.job(plan, rows, *precision, self.stream);
        let a_thread_each = |count: u64| Grid::covering(count as usize, THREADS);
        let named =
            |name: &str, direction| [name, if direction == Direction::Forward { "" } else { "_backward" }].concat();
        match kernel {
            Kernel::Start(rows, states) => job(rows).encode(states, status(rows.first_row)),
            Kernel::StartBackward(rows, [of_states, of_rows, workspace]) => {
                job(rows).backward(Backward { of_states, of_rows, workspace })
            }
            Kernel::Coefficients(direction, args, rows, weights) => {
                // Enough rows that the threads have work in a typical layer.
                let level = &program.levels[args.level as usize];
                let items = (level.nodes.len() + level.fused.len()).div_ceil(level.layers.len() + 1).max(1);
                let rows_per_block =
                    (THREADS / items.next_power_of_two()).max(1) * if args.count > 4096 { 4 } else { 1 };
                let grid = Grid {
                    blocks: (args.count as usize).div_ceil(rows_per_block),
                    threads: THREADS,
                    ..Grid::default()
                };
                let (status, [rows, weights]) = (status(rows.first_row), [rows, weights].map(rows_argument));
                let precision = if args.level == 0 { Precision::Float64 } else { *precision };
                let args = CoefficientsOnGpu { args, rows, weights, status, rows_per_block: rows_per_block as u32 };
                self.queue(&named("circuit_coefficients", direction), precision, grid, args)
            }
            Kernel::Pass(direction, args) => {
                let threads = FEWEST_PASS_THREADS.max(1 << (program.tile_bits - WINDOW_BITS));
                let tiles = if direction == Direction::Forward { 1 } else { 2 };
                let shared_bytes = (tiles * threads * precision.amplitude_bytes()) << WINDOW_BITS;
                let grid = Grid::covering((args.count as usize) << (program.position_bits - WINDOW_BITS), threads);
                let stages = &program.stages[args.stages[0] as usize..args.stages[1] as usize];
                let is_plain = stages.iter().all(|stage| stage.uncontrolled_gates > 0 || stage.measures != 0);
                let name = named(if is_plain { "circuit_uncontrolled_pass" } else { "circuit_pass" }, direction);
                self.queue(&name, *precision, Grid { shared_bytes, ..grid }, args)
            }
            Kernel::Sum(args) => Job::sum(&self.gpu.kernels, *precision, args, self.stream),
            Kernel::Combine(args) => {
                self.queue("circuit_combine", *precision, a_thread_each(args.count * u64::from(args.num_outputs)), args)
            }
            Kernel::Estimate(args) => self.queue(
                "circuit_estimate",
                *precision,
                a_thread_each(32 * args.draws.count * u64::from(args.num_words)),
                args,
            ),
            Kernel::Export(args) if args.count > 2 * u64::from(EXPORT_RUN) => {
                self.export(Export { uses: 0, adds: 0, run: EXPORT_RUN, ..args })?;
                self.export(Export { count: args.count.div_ceil(EXPORT_RUN.into()), row_step: EXPORT_RUN, ..args })
            }
            Kernel::Export(args) => self.export(args),
            Kernel::Marginal(direction, args) => {
                let bits = args.num_qubits - if direction == Direction::Forward { args.summed.count_ones() } else { 0 };
                self.queue(&named("circuit_marginal", direction), *precision, a_thread_each(args.count << bits), args)
            }
            Kernel::Checked => Ok(()),
            Kernel::Sample(args) => {
                self.queue("circuit_sample", *precision, a_thread_each(args.draws.count * args.draws.shots), args)
            }
        }
    }

    fn export(&self, args: Export) -> Result<()> {
        let runs = args.count.div_ceil(args.run.into()) as usize;
        let blocks = runs * (args.num_exports as usize).div_ceil(EXPORTS_PER_BLOCK);
        self.queue(
            "circuit_export",
            Precision::Float64,
            Grid { blocks, threads: EXPORT_THREADS, ..Grid::default() },
            args,
        )
    }

    fn queue<Args>(&self, name: &str, precision: Precision, grid: Grid, args: Args) -> Result<()> {
        let (name, args) = ([name, super::job::suffix(precision)].concat(), WithTables(self.tables.0, args));
        // SAFETY: `launch` gives each kernel its struct and its grid. `Run` gives it buffers of the right sizes,
        // and neither those nor the tables are reused before queued work has run.
        unsafe { self.gpu.kernels.launch(&name, grid, &args, self.stream) }
    }
}

/// The workspace that a run needs, the start's own included.
pub(super) fn workspace_bytes(gpu: &Gpu, run: &Run, num_rows: usize) -> usize {
    run.workspace_bytes(num_rows, |num_rows| gpu.start_workspace_bytes(run.plan, num_rows, run.precision).unwrap_or(0))
}

fn upload(gpu: &'static Gpu, program: &Program) -> Result<Uploaded> {
    let mut bytes = Vec::new();
    lay_out(program, 0, &mut bytes);
    let (buffer, mut same) = (DeviceBuffer::holding(gpu, &bytes)?, Vec::new());
    Ok(Uploaded(lay_out(program, buffer.address(), &mut same), buffer))
}

/// Appends the tables to `bytes`, and gives their addresses if those lie at `start`.
fn lay_out(program: &Program, start: u64, bytes: &mut Vec<u8>) -> Tables {
    fn put<T: bytemuck::NoUninit>(bytes: &mut Vec<u8>, start: u64, table: &[T]) -> u64 {
        bytes.resize(bytes.len().next_multiple_of(16), 0);
        let address = start + bytes.len() as u64;
        bytes.extend_from_slice(bytemuck::cast_slice(table));
        address
    }
    Tables {
        levels: program.levels.each_ref().map(|level| LevelTables {
            nodes: put(bytes, start, &level.nodes),
            layers: put(bytes, start, &level.layers),
            fused: put(bytes, start, &level.fused),
            factors: put(bytes, start, &level.factors),
            num_nodes: level.nodes.len() as u32,
            num_layers: level.layers.len() as u32,
            num_fused: level.fused.len() as u32,
            num_uses: level.num_uses,
        }),
        constants: put(bytes, start, &program.constants),
        export_targets: put(bytes, start, &program.export_targets),
        stages: put(bytes, start, &program.stages),
        ops: put(bytes, start, &program.ops),
        parities: put(bytes, start, &program.parities),
        combinations: program.combinations.each_ref().map(|(starts, entries)| Combination {
            starts: put(bytes, start, starts),
            entries: put(bytes, start, entries),
        }),
        word_keys: put(bytes, start, &program.word_keys),
    }
}
