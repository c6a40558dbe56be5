//! Launches the kernels for the overlaps of chains of tensors, and keeps a chain's table on the GPU.

use std::ops::Range;
use std::sync::Arc;

use qdp_kernels::args::SumPartials;
use qdp_kernels::chains::{CHAIN_SIDE, CHAIN_STAGED, ChainOverlaps, NARROW_BOND_BITS};

use super::Gpu;
use super::job::Job;
use super::kernels::Grid;
use super::memory::DeviceBuffer;
use crate::array::Stream;
use crate::backend::LoadedChain;
use crate::base::dtype::Precision;
use crate::base::error::Result;
use crate::compiler::Direction;
use crate::compiler::chains::Chain;

const STAGED: usize = 2 * CHAIN_SIDE * (CHAIN_STAGED + 2);
const MOST_TEAM_BITS: usize = 8;
const FEWEST_THREADS: usize = 64;
/// So many keep a large GPU busy.
const ENOUGH_THREADS: usize = 1 << 18;

pub(super) struct ChainOnGpu {
    gpu: &'static Gpu,
    slices: Arc<DeviceBuffer>,
    num_slices: usize,
    length: usize,
    bond_bits: usize,
    /// The complex numbers of all the environments that a backward pass keeps for a pair.
    kept: usize,
}

impl ChainOnGpu {
    pub fn new(gpu: &'static Gpu, chain: &Chain) -> Result<Self> {
        let (_entered, table, bond_bits) = (gpu.context.enter()?, chain.slices(), chain.bond_bits());
        let kept =
            if bond_bits <= NARROW_BOND_BITS { chain.sites.len() << (2 * bond_bits) } else { chain.environments() };
        let slices = DeviceBuffer::holding(gpu, bytemuck::cast_slice(&table))?;
        Ok(Self { gpu, slices, num_slices: table.len(), length: chain.length(), bond_bits, kept })
    }

    fn is_narrow(&self) -> bool {
        self.bond_bits <= NARROW_BOND_BITS
    }

    fn team_bits(&self) -> usize {
        (2 * self.bond_bits.saturating_sub(NARROW_BOND_BITS)).min(MOST_TEAM_BITS)
    }

    /// The complex numbers that a pair works in. A team's are padded, so that the next team's lie in other banks.
    fn scratch_len(&self, direction: Direction) -> usize {
        let of_team = if self.is_narrow() { 0 } else { (3 << (2 * self.bond_bits)) + (1 << self.bond_bits) / 4 };
        of_team + if direction == Direction::Backward { self.kept } else { 0 }
    }

    /// The block of a kernel, with the shared memory that it needs to do without a workspace.
    fn block(&self, precision: Precision) -> Grid {
        let threads =
            if self.is_narrow() { CHAIN_SIDE * CHAIN_SIDE } else { FEWEST_THREADS.max(1 << self.team_bits()) };
        let shared = if self.is_narrow() {
            STAGED
        } else {
            (threads >> self.team_bits()) * self.scratch_len(Direction::Forward)
        };
        Grid { threads, shared_bytes: shared * precision.amplitude_bytes(), ..Grid::default() }
    }

    fn partials(&self, lanes: usize) -> usize {
        if self.is_narrow() { lanes.div_ceil(CHAIN_SIDE) } else { lanes }
    }

    /// The workspace for so many lanes: the pairs' scratch, and then the partial sums of the gradient.
    fn bytes(&self, lanes: usize, count: usize, precision: Precision, direction: Direction) -> [usize; 2] {
        let lens = match direction {
            Direction::Forward if self.block(precision).shared_bytes <= self.gpu.kernels.shared_bytes => [0, 0],
            Direction::Forward => [lanes * self.scratch_len(direction), 0],
            Direction::Backward => [lanes * self.scratch_len(direction), self.partials(lanes) * self.length],
        };
        lens.map(|len| len.saturating_mul(count * precision.amplitude_bytes()))
    }

    /// The most that fit a budget and are of use, but at least one.
    fn lanes(&self, [first, second]: [usize; 2], precision: Precision, direction: Direction, budget: usize) -> usize {
        let bytes = |lanes| self.bytes(lanes, second, precision, direction).into_iter().fold(0, usize::saturating_add);
        if bytes(1) == 0 {
            return first;
        }
        let enough = (ENOUGH_THREADS >> self.team_bits()).div_ceil(second).next_power_of_two();
        let most = enough.max(if self.is_narrow() { CHAIN_SIDE } else { 1 });
        (0..=most.ilog2()).rev().map(|bits| first.min(1 << bits)).find(|&lanes| bytes(lanes) <= budget).unwrap_or(1)
    }
}

impl LoadedChain for ChainOnGpu {
    fn workspace_bytes(&self, counts: [usize; 2], precision: Precision, direction: Direction, budget: usize) -> usize {
        let lanes = self.lanes(counts, precision, direction, budget);
        self.bytes(lanes, counts[1], precision, direction).into_iter().fold(0, usize::saturating_add)
    }

    unsafe fn run(
        &self,
        args: ChainOverlaps,
        (precision, direction): (Precision, Direction),
        workspace: Range<u64>,
        stream: Stream,
    ) -> Result<()> {
        let (_entered, counts, kernels) =
            (self.gpu.context.enter()?, args.counts.map(|count| count as usize), &self.gpu.kernels);
        let lanes = self.lanes(counts, precision, direction, (workspace.end - workspace.start) as usize);
        let [scratch_bytes, _] = self.bytes(lanes, counts[1], precision, direction);
        let own = ChainOverlaps {
            slices: self.slices.address(),
            gradient: workspace.start + scratch_bytes as u64,
            scratch: if scratch_bytes > 0 { workspace.start } else { 0 },
            scratch_len: self.scratch_len(direction) as u64,
            num_slices: self.num_slices as u32,
            bond_bits: self.bond_bits as u32,
            lanes: lanes as u32,
            team_bits: self.team_bits() as u32,
            ..args
        };
        let (mut grid, families) =
            (self.block(precision), [["chain_wide", "chain_wide_backward"], ["chain_narrow", "chain_narrow_backward"]]);
        let variant = ["_1", "_2", "_4"].get(self.bond_bits).unwrap_or(&"");
        if self.is_narrow() {
            grid.blocks = self.partials(lanes) * counts[1].div_ceil(CHAIN_SIDE);
        } else {
            grid.blocks = ((lanes * counts[1]) << self.team_bits()).div_ceil(grid.threads);
            grid.shared_bytes *= usize::from(scratch_bytes == 0);
        }
        self.slices.keep_for_capture(stream)?;
        let function =
            kernels.find(families[usize::from(self.is_narrow())][direction as usize], Some(precision), variant)?;
        // SAFETY: each lane of each row gets its thread or its team, and its share of the workspace. The caller vouches
        // for the arrays, and the table is not reused before queued work has run.
        unsafe { kernels.launch(function, grid, &own, stream) }?;
        if direction == Direction::Forward {
            return Ok(());
        }
        let (partials_per_row, terms) = (self.partials(lanes) as u32, 2 * args.length);
        let (partials, sums, count) = (own.gradient, args.gradient, counts[1] as u64 * u64::from(terms));
        let sum = SumPartials { partials, sums, count, partials_per_row, terms, sums_per_row: terms, group_bits: 0 };
        Job::sum(kernels, precision, sum, stream)
    }
}
