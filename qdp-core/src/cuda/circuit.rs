//! Launches the kernels that run a circuit's program, and keeps its tables on the GPU.

use std::sync::Arc;

use qdp_kernels::args;
use qdp_kernels::circuit::{
    CoefficientsOnGpu, Combination, Export, LevelTables, TableAddresses, WARP_BITS, WINDOW_BITS,
};

use super::job::{Backward, Job, rows_argument};
use super::kernels::{Function, Grid};
use super::matrices::Matrices;
use super::memory::DeviceBuffer;
use super::mixed::{self, MixedOnGpu};
use super::parts::{self, Joints};
use super::queue::{Queue, put};
use super::readouts::Readouts;
use super::{Gpu, gemm};
use crate::array::Stream;
use crate::backend::Backend;
use crate::base::dtype::Precision;
use crate::base::error::Result;
use crate::compiler::{Direction, Kernel, Program, Run, Tables, Target};

const THREADS: usize = 256;
const LAUNCH_COST: f64 = 1e8;
/// On other cards and on Hopper, each in float32 and in float64.
const TERM_COSTS: [[f64; 2]; 2] = [[0.35, 0.5], [0.12, 0.25]];
const MEMORY_COST: f64 = 24.0;
/// Each warp leaves a partial sum.
const PARTIAL_BITS: usize = WINDOW_BITS + WARP_BITS;
/// Blocks of short rows are kept small, so that a small batch still reaches many multiprocessors.
const FEWEST_PASS_THREADS: usize = 64;
const TILE_BYTES: usize = 32 << 10;
const EXPORT_THREADS: usize = 1024;
const EXPORTS_PER_BLOCK: usize = 4;
/// One block would be slow to sum a long batch, so runs of this many rows are summed first.
const EXPORT_RUN: u32 = 2048;

pub(super) fn target(gpu: &Gpu, precision: Precision) -> Target {
    // A backward pass holds two tiles. Where those would be all the shared memory, a block gets half.
    let tile_bytes = if gpu.kernels.shared_bytes > 2 * TILE_BYTES { TILE_BYTES } else { TILE_BYTES / 2 };
    let tile_bits = |precision: Precision| (tile_bytes / precision.amplitude_bytes()).ilog2() as usize;
    Target {
        place: gpu.place(),
        precision,
        tile_bits: tile_bits(precision),
        double_tile_bits: tile_bits(Precision::Float64),
        partial_bits: PARTIAL_BITS,
        is_part: false,
        launch_cost: LAUNCH_COST,
        halves_tiles: (2 * TILE_BYTES + 1..=4 * TILE_BYTES).contains(&gpu.kernels.shared_bytes),
        term_cost: TERM_COSTS[usize::from(gpu.kernels.has_warpgroups)][usize::from(precision == Precision::Float64)],
        memory_cost: MEMORY_COST,
        mixed_tile_bytes: mixed::tile_bytes(gpu),
    }
}

/// A program whose tables are on a GPU, and the kernels that run it.
pub(super) struct CircuitOnGpu {
    gpu: &'static Gpu,
    program: Arc<Program>,
    addresses: TableAddresses,
    memory: Arc<DeviceBuffer>,
    functions: Functions,
    mixed: Option<MixedOnGpu>,
    joints: Joints,
    parts: Vec<Self>,
}

/// An innermost pair has a kernel for each direction.
struct Functions {
    /// For each level. The shared one works in float64, whatever the states' precision.
    coefficients: [[Function; 2]; 2],
    /// The row level's forward kernel that works in float64, whatever the states' precision.
    precise_coefficients: Function,
    /// For any pass, for one with shears, and for a real one.
    pass: [[Function; 2]; 3],
    uncontrolled_pass: [[Function; 2]; 3],
    diagonal_pass: [Function; 2],
    identity: Function,
    export: Function,
    matrices: Matrices,
    readouts: Readouts,
}

impl Functions {
    fn find(gpu: &Gpu, precision: Precision) -> Result<Self> {
        let one = |family: &str, precision| gpu.kernels.find(family, Some(precision), "");
        let both = |family: &str, precision| gpu.kernels.find_both(family, precision);
        let passes = |stem: &str| -> Result<_> {
            let [any, with_shears, real] =
                ["", "_shear", "_real"].map(|it| both(&format!("{stem}{it}_pass"), precision));
            Ok([any?, with_shears?, real?])
        };
        Ok(Self {
            coefficients: [both("circuit_coefficients", Precision::Float64)?, both("circuit_coefficients", precision)?],
            precise_coefficients: match precision {
                Precision::Float32 => gpu.kernels.find("circuit_coefficients", Some(precision), "_precise")?,
                Precision::Float64 => one("circuit_coefficients", precision)?,
            },
            pass: passes("circuit")?,
            uncontrolled_pass: passes("circuit_uncontrolled")?,
            diagonal_pass: both("circuit_diagonal_pass", precision)?,
            identity: one("identity", precision)?,
            export: one("circuit_export", Precision::Float64)?,
            matrices: Matrices::find(gpu, precision)?,
            readouts: Readouts::find(gpu, precision)?,
        })
    }
}

impl CircuitOnGpu {
    pub fn new(gpu: &'static Gpu, program: Arc<Program>) -> Result<Self> {
        let (_entered, mut bytes) = (gpu.context.enter()?, Vec::new());
        let lay_out_all = |start, bytes: &mut Vec<u8>| {
            let tables = &program.tables;
            (
                lay_out(tables, start, bytes),
                parts::lay_out(tables, start, bytes),
                tables.mixed.as_ref().map(|it| (it.precision, mixed::lay_out(it, start, bytes))),
            )
        };
        lay_out_all(0, &mut bytes);
        let memory = DeviceBuffer::holding(gpu, &bytes)?;
        bytes.clear();
        let (addresses, feeds, mixed) = lay_out_all(memory.address(), &mut bytes);
        let mixed = mixed.map(|(precision, addresses)| MixedOnGpu::new(gpu, precision, addresses)).transpose()?;
        let parts = program.parts().map(|part| Self::new(gpu, part.clone())).collect::<Result<_>>()?;
        let (functions, joints) = (Functions::find(gpu, program.target.precision)?, Joints::new(gpu, feeds)?);
        Ok(Self { gpu, functions, program, addresses, memory, mixed, joints, parts })
    }

    pub fn run(&self, direction: Direction) -> Run<'_> {
        Run { program: &self.program, direction, threads: None }
    }

    /// The workspace that a run needs, the start's own included.
    pub fn workspace_bytes(&self, num_rows: usize, direction: Direction) -> usize {
        let (plan, precision) = (&self.program.plan, self.program.inner_precision());
        let of_start = |num_rows| self.gpu.start_workspace_bytes(plan, num_rows, precision).unwrap_or(0);
        self.run(direction).workspace_bytes(num_rows, of_start)
    }

    /// Must come before a run's first launch, so that a graph which captures them keeps the tables.
    pub fn begin(&self, stream: Stream) -> Result<()> {
        self.parts.iter().try_for_each(|part| part.begin(stream))?;
        self.memory.keep_for_capture(stream)
    }

    /// Queues a kernel. It reports a bad row to the status that `status` gives for the first row's number.
    pub fn launch(&self, kernel: Kernel, status: &dyn Fn(usize) -> args::Status, stream: Stream) -> Result<()> {
        let (Program { plan, tables, target, .. }, functions) = (&*self.program, &self.functions);
        let job = |rows| self.gpu.job(plan, rows, target.precision, stream);
        match kernel {
            Kernel::Start(rows, states) => job(rows).encode(states, status(rows.first_row)),
            Kernel::StartBackward(rows, [of_states, of_rows, workspace]) => {
                job(rows).backward(Backward { of_states, of_rows, workspace })
            }
            Kernel::Coefficients(direction, args, rows, weights) => {
                // Enough rows that the threads have work in a typical layer.
                let level = &tables.levels[args.level as usize];
                let items = (level.nodes.len() + level.fused.len()).div_ceil(level.layers.len() + 1).max(1);
                let rows_per_block =
                    (THREADS / items.next_power_of_two()).max(1) * if args.count > 4096 { 4 } else { 1 };
                let grid = Grid {
                    blocks: (args.count as usize).div_ceil(rows_per_block),
                    threads: THREADS,
                    ..Grid::default()
                };
                let (status, [rows, weights]) = (status(rows.first_row), [rows, weights].map(rows_argument));
                let function = match (args.level, direction) {
                    (1, Direction::Forward) if !self.program.may_round_factors() => functions.precise_coefficients,
                    (level, _) => functions.coefficients[level as usize][direction as usize],
                };
                let args = CoefficientsOnGpu { args, rows, weights, status, rows_per_block: rows_per_block as u32 };
                self.queue(function, grid, args, stream)
            }
            Kernel::Pass(direction, args, pass) => {
                if let Some(args) = tables.as_diagonal(direction, args, pass) {
                    let windows = args.count << (tables.position_bits - WINDOW_BITS);
                    return self.queue_on(stream).add_for_each(
                        functions.diagonal_pass[direction as usize],
                        windows,
                        args,
                    );
                }
                let threads = FEWEST_PASS_THREADS.max(1 << (tables.tile_bits - WINDOW_BITS));
                let tiles = if direction == Direction::Forward { 1 } else { 2 };
                let shared_bytes = (tiles * threads * target.precision.amplitude_bytes()) << WINDOW_BITS;
                let grid = Grid::covering((args.count as usize) << (tables.position_bits - WINDOW_BITS), threads);
                let variants = if pass.is_uncontrolled { functions.uncontrolled_pass } else { functions.pass };
                let both = variants[if args.is_real != 0 { 2 } else { usize::from(!plan.tangents.is_empty()) }];
                self.queue(both[direction as usize], Grid { shared_bytes, ..grid }, args, stream)
            }
            Kernel::Matrix(kernel) => functions.matrices.launch(self.queue_on(stream), kernel, status),
            // SAFETY: `Run` gives buffers of the right sizes, which are not reused before queued work has run.
            Kernel::Gemm(args) => unsafe { gemm::launch(&self.gpu.kernels, target.precision, args, stream) },
            Kernel::Identity(args) => {
                let grid = Grid::covering(1 << (2 * args.bits), THREADS);
                // SAFETY: each entry gets a thread, and the buffer is as above.
                unsafe { self.gpu.kernels.launch(functions.identity, grid, &args, stream) }
            }
            Kernel::Mixed(direction, kernel, first_row) => {
                let mixed = self.mixed.as_ref().expect("only a mixed state has such kernels");
                mixed.launch(direction, kernel, status(first_row), stream)
            }
            Kernel::Parts(kernel, first_row) => self.joints.launch(kernel, status(first_row), stream),
            Kernel::OfPart { index, first_row, copies, kernel } => self.parts[index].launch(
                *kernel,
                &|_| args::Status { copies: copies as u64, ..first_row.map(status).unwrap_or_default() },
                stream,
            ),
            Kernel::Sum(args) => Job::sum(&self.gpu.kernels, target.precision, args, stream),
            Kernel::Export(args) if args.count > 2 * u64::from(EXPORT_RUN) => {
                self.export(Export { uses: 0, adds: 0, run: EXPORT_RUN, ..args }, stream)?;
                self.export(
                    Export { count: args.count.div_ceil(EXPORT_RUN.into()), row_step: EXPORT_RUN, ..args },
                    stream,
                )
            }
            Kernel::Export(args) => self.export(args, stream),
            Kernel::Readout(kernel) => functions.readouts.launch(self.queue_on(stream), kernel),
            Kernel::Checked => Ok(()),
        }
    }

    fn export(&self, args: Export, stream: Stream) -> Result<()> {
        let runs = args.count.div_ceil(args.run.into()) as usize;
        let blocks = runs * (args.num_exports as usize).div_ceil(EXPORTS_PER_BLOCK);
        self.queue(self.functions.export, Grid { blocks, threads: EXPORT_THREADS, ..Grid::default() }, args, stream)
    }

    fn queue<Args>(&self, function: Function, grid: Grid, args: Args, stream: Stream) -> Result<()> {
        self.queue_on(stream).add(function, grid, args)
    }

    fn queue_on(&self, stream: Stream) -> Queue<'_> {
        Queue { gpu: self.gpu, addresses: &self.addresses, stream }
    }
}

/// Appends the tables to `bytes`, and gives their addresses if those lie at `start`.
fn lay_out(tables: &Tables, start: u64, bytes: &mut Vec<u8>) -> TableAddresses {
    TableAddresses {
        levels: tables.levels.each_ref().map(|level| LevelTables {
            nodes: put(bytes, start, &level.nodes),
            layers: put(bytes, start, &level.layers),
            fused: put(bytes, start, &level.fused),
            factors: put(bytes, start, &level.factors),
            num_nodes: level.nodes.len() as u32,
            num_layers: level.layers.len() as u32,
            num_fused: level.fused.len() as u32,
            num_uses: level.num_uses,
            num_entries: level.num_entries,
        }),
        constants: put(bytes, start, &tables.constants),
        export_targets: put(bytes, start, &tables.export_targets),
        entry_slots: put(bytes, start, &tables.entry_slots),
        stages: put(bytes, start, &tables.stages),
        ops: put(bytes, start, &tables.ops),
        parities: put(bytes, start, &tables.parities),
        combinations: tables.combinations.each_ref().map(|(starts, entries)| Combination {
            starts: put(bytes, start, starts),
            entries: put(bytes, start, entries),
        }),
        word_keys: put(bytes, start, &tables.word_keys),
    }
}
