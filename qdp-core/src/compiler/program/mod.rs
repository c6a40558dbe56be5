//! What the compiler makes: tables for the kernels, and the steps that run those on either backend.

mod blocks;
mod cones;
mod matrices;
mod mixed_steps;
mod mixed_tables;
mod parts;
mod parts_steps;
mod readout;
mod steps;
mod tables;
mod workspace;

use std::ops::Range;
use std::sync::Arc;

use qdp_kernels::args::SumPartials;
use qdp_kernels::circuit::{CircuitPass, Coefficients, Export};
use qdp_kernels::gemm::{Gemm, Identity};
use qdp_kernels::readout::Marginal;

use self::blocks::BlockBuffers;
pub(crate) use self::cones::{Cones, ConesOfShape, Joint};
use self::matrices::MatrixBuffers;
pub(crate) use self::matrices::{Matrices, Matrix, MatrixKernel, MatrixStep};
use self::mixed_steps::MixedBuffers;
pub(crate) use self::mixed_steps::MixedKernel;
pub(crate) use self::mixed_tables::{MixedPassTables, MixedStep, MixedTables, plane_of};
use self::parts::PartBuffers;
pub(crate) use self::parts::{Part, Parts, Term};
pub(crate) use self::parts_steps::PartsKernel;
use self::readout::ReadoutBuffers;
pub(crate) use self::readout::ReadoutKernel;
pub(crate) use self::tables::{Level, MemoryPass, SparseMatrix, Tables};
use super::ir::{Inputs, Plan};
use crate::array::{Place, Rows};
use crate::base::dtype::Precision;
use crate::base::error::Result;
use crate::starts::Start;

/// What a backend asks of the compiler.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Target {
    pub place: Place,
    pub precision: Precision,
    /// A tile has at most 2^this amplitudes.
    pub tile_bits: usize,
    /// The same, in double precision.
    pub double_tile_bits: usize,
    /// Whether a state of several tiles takes ones of half that size, so that two backward blocks fit a multiprocessor.
    pub halves_tiles: bool,
    /// A pass over memory leaves a partial sum for every 2^this amplitudes.
    pub partial_bits: usize,
    /// A mixed state of up to this size is one tile.
    pub mixed_tile_bytes: usize,
    /// A trajectory's or a postselection's part can have no parts of its own.
    pub is_part: bool,
    /// The launches of one more program take as long as a gate on this many amplitudes.
    pub launch_cost: f64,
    /// For each amplitude, one term of a product of matrices takes as long as this many gates.
    pub term_cost: f64,
    /// And the further passes over memory that a product brings take as long as this many.
    pub memory_cost: f64,
}

impl Target {
    pub fn in_double(self) -> Self {
        Self { precision: Precision::Float64, tile_bits: self.double_tile_bits, ..self }
    }

    /// With tiles of at most this size.
    pub fn with_tile_bits(self, bits: usize) -> Self {
        let tile_bits = bits.min(self.tile_bits);
        Self { tile_bits, partial_bits: self.partial_bits.min(tile_bits), halves_tiles: false, ..self }
    }

    pub fn tile_bits_for(self, num_qubits: usize) -> usize {
        self.tile_bits - usize::from(self.halves_tiles && num_qubits > self.tile_bits)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Direction {
    Forward,
    Backward,
}

/// qdp-kernels/src/circuit.rs says what each does.
#[allow(clippy::large_enum_variant, reason = "each is made once and passed straight on")]
pub(crate) enum Kernel<'a> {
    /// Makes the start's states at the address.
    Start(&'a Rows<'a>, u64),
    /// The addresses are those of the gradients by the states and by the rows, and of a workspace.
    StartBackward(&'a Rows<'a>, [u64; 3]),
    /// With the rows and the weights.
    Coefficients(Direction, Coefficients, &'a Rows<'a>, &'a Rows<'a>),
    Pass(Direction, CircuitPass, &'a MemoryPass),
    Matrix(MatrixKernel<'a>),
    Gemm(Gemm),
    Identity(Identity),
    /// With the number of its first row.
    Mixed(Direction, MixedKernel<'a>, usize),
    /// With the number of its first row.
    Parts(PartsKernel, usize),
    /// A kernel of a part, whose rows are so many copies of each row from the one with this number on. Without a
    /// number, it reports no bad row.
    OfPart {
        index: usize,
        first_row: Option<usize>,
        copies: usize,
        kernel: Box<Kernel<'a>>,
    },
    Sum(SumPartials),
    Export(Export),
    Readout(ReadoutKernel),
    /// No kernel, but the point after which none finds a bad row.
    Checked,
}

/// Runs or queues a kernel, whose addresses hold all that it reads and writes. It notes any bad row.
pub(crate) type Launch<'a> = &'a dyn Fn(Kernel) -> Result<()>;

/// A circuit and its read-out, compiled for one target.
#[derive(Debug)]
pub(crate) struct Program {
    pub plan: Plan,
    pub target: Target,
    pub tables: Tables,
    /// The arguments for the probabilities of a read-out's qubits, but for the addresses.
    marginal: Marginal,
    /// The workspace that each row takes, in each direction.
    row_bytes: [usize; 2],
}

/// What runs a plan.
pub(crate) struct Programs {
    pub for_many: Program,
    /// One that is quicker for up to so many rows, if there is one.
    pub for_few: Option<(usize, Program)>,
}

impl From<Program> for Programs {
    fn from(for_many: Program) -> Self {
        Self { for_many, for_few: None }
    }
}

/// A program that goes one way.
pub(crate) struct Run<'a> {
    pub program: &'a Program,
    pub direction: Direction,
    /// If there are any, a chunk of rows is just large enough to keep these threads of the CPU busy.
    pub threads: Option<usize>,
}

/// Some of a run's rows, and where to work on them.
struct Chunk<'a> {
    run: &'a Run<'a>,
    launch: Launch<'a>,
    buffers: &'a Buffers,
    inputs: Inputs<'a>,
    /// Whether no chunk of the run came before it.
    is_first: bool,
    /// Whether anyone will read the gradient by the rows, and that by the weights.
    needs: [bool; 2],
}

/// Addresses, of which those that a run does not need are 0. A pair is for the shared level and the row level.
#[derive(Default)]
struct Buffers {
    values: [u64; 2],
    entries: [u64; 2],
    uses: [u64; 2],
    exports: u64,
    /// The start's states, and later the gradient by them.
    start: u64,
    states: u64,
    adjoints: u64,
    partials: u64,
    sums: u64,
    matrices: MatrixBuffers,
    blocks: BlockBuffers,
    mixed: MixedBuffers,
    parts: PartBuffers,
    readout: ReadoutBuffers,
    /// Where the start's own workspace begins.
    end: u64,
}

impl Program {
    pub(super) fn new(plan: &Plan, target: Target, mut tables: Tables) -> Self {
        tables.follow_real_states();
        let marginal = if tables.passes.is_empty() { Marginal::default() } else { readout::marginal(plan) };
        let program = Self { plan: plan.clone(), target, tables, marginal, row_bytes: [0; 2] };
        let row_bytes = |direction| Run { program: &program, direction, threads: None }.bytes_of_a_row();
        Self { row_bytes: [Direction::Forward, Direction::Backward].map(row_bytes), ..program }
    }

    /// A block's start is the identity matrix.
    pub fn has_start(&self) -> bool {
        self.tables.is_block || !matches!(self.plan.start, Start::Zero)
    }

    pub fn parts(&self) -> impl Iterator<Item = &Arc<Program>> {
        let of_cones = self.tables.cones.iter().flat_map(|cones| &cones.shapes).map(|shape| &shape.program);
        self.tables
            .parts
            .iter()
            .flat_map(|parts| &parts.all)
            .map(|part| &part.program)
            .chain(of_cones)
            .chain(&self.tables.blocks)
    }

    /// The bytes of one row's read-out.
    pub fn result_bytes(&self) -> usize {
        let (dtype, width) = self.plan.output_layout(self.target.precision);
        dtype.size() * width
    }

    /// That of its parts, or else its own.
    pub fn inner_precision(&self) -> Precision {
        self.parts().next().map_or(self.target.precision, |part| part.target.precision)
    }

    /// Whether a kernel that comes after the start may find a bad row.
    fn checks_to_the_end(&self) -> bool {
        self.tables.parts.is_some()
            || self.tables.cones.as_ref().is_some_and(|cones| !cones.faults.is_empty())
            || self.tables.mixed.as_ref().is_some_and(|mixed| mixed.normalizes())
    }

    /// Whether each factor of a row's gates may be rounded to float32 before they are multiplied. The error bound allows
    /// one such rounding for each of the circuit's gates, and a few beyond.
    pub fn may_round_factors(&self) -> bool {
        const SPARE_ROUNDINGS: usize = 20;
        let num_gates = self.plan.circuit.as_ref().map_or(0, |circuit| circuit.gates().len());
        5 * self.tables.levels[1].num_gate_factors <= 4 * (num_gates + SPARE_ROUNDINGS)
    }

    /// Whether a state is more than one tile.
    pub fn is_tiled(&self) -> bool {
        self.tables.position_bits > self.tables.tile_bits
    }

    fn real_bytes(&self) -> usize {
        self.target.precision.real_dtype().size()
    }

    fn partials_per_row(&self) -> usize {
        1 << self.tables.position_bits.saturating_sub(self.target.partial_bits)
    }
}

impl Run<'_> {
    /// Whether each pass leaves partial sums that are totalled at once. Otherwise only one has any, and leaves them for
    /// later.
    fn totals_each_pass(&self) -> bool {
        let sums = self.program.tables.passes.iter().map(|pass| self.sums_of(pass));
        self.program.is_tiled() || sums.filter(|own| !own.is_empty()).nth(1).is_some()
    }

    fn sums_of<'a>(&self, pass: &'a MemoryPass) -> &'a Range<u32> {
        if self.direction == Direction::Forward { &pass.words } else { &pass.sensitivities }
    }

    /// The partial sums that are left for a row after its passes, and how many sums each has.
    fn sums_shape(&self) -> (usize, usize) {
        let count = match self.direction {
            Direction::Forward => self.program.tables.word_keys.len(),
            Direction::Backward => self.program.tables.num_sensitivities as usize,
        };
        (if self.totals_each_pass() { 1 } else { self.program.partials_per_row() }, count)
    }
}
