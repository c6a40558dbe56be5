//! Launches the layers family's kernels.

use qdp_kernels::args::{self, LayersPass};

use super::job::{Backward, Job};
use super::kernels::Grid;
use super::passes::Step::{self, Diagonal, Transform};
use super::passes::{has_gap, plan_passes};
use crate::base::dtype::Precision;
use crate::base::error::Result;
use crate::starts::{Layers, Phases, pair_index};

/// Beyond this, the error of the hardware's sines would add up past the promised accuracy.
const MOST_REPEATS_FOR_FAST_SINES: usize = 3;
const MOST_RUN_BITS: u32 = 3;
/// A backward pass may always take this much workspace, however small its states are.
const FREE_WORKSPACE_BYTES: usize = 1 << 20;

/// A kernel's name, and the `Tile` that encodings.cu gives it.
#[derive(Clone, Copy)]
struct Kernel {
    backward: bool,
    variant: &'static str,
    window_bits: usize,
    tile_bits: usize,
    /// Folding doubles its arithmetic with each bit; up to here that costs less than another pass.
    most_folded_bits: usize,
    /// Tiles are joined into runs only while this many blocks are left.
    fewest_blocks: usize,
}

const SMALL: Kernel = Kernel {
    backward: false,
    variant: "_small",
    window_bits: 4,
    tile_bits: 12,
    most_folded_bits: 4,
    fewest_blocks: 4096,
};
const MEDIUM: Kernel = Kernel { variant: "_medium", window_bits: 5, ..SMALL };
const LARGE: Kernel = Kernel { variant: "_large", tile_bits: 13, most_folded_bits: 5, fewest_blocks: 1024, ..MEDIUM };
/// Replaces `LARGE` where that would fold this many bits or more, and folds on tensor cores.
const WIDE: (Kernel, u32) = (Kernel { variant: "_wide", ..LARGE }, 3);
/// Only for stored states.
const HUGE: Kernel = Kernel { variant: "_huge", tile_bits: 14, ..LARGE };
const PRECISE: Kernel = Kernel { variant: "_precise", ..SMALL };
const DOUBLE: Kernel = Kernel { variant: "", tile_bits: 11, fewest_blocks: 1024, ..SMALL };

/// A backward pass works through the rows in chunks, with this in its workspace for each row.
struct Scratch {
    /// How many states: one carries the gradient between passes, and one is the state whose layers are undone.
    states: usize,
    /// How many partial sums each sensitivity has, one for each tile, before they are totalled.
    partials: usize,
    sensitivities: usize,
    bytes_per_row: usize,
    chunk_rows: usize,
}

impl Job<'_> {
    pub(super) fn layers_encode(&self, layers: &Layers, batch: args::Batch) -> Result<()> {
        // The first transform is not run: it only makes every amplitude the same.
        self.run_from_ones(layers, 2 * layers.repeats - 1 + usize::from(layers.closing_hadamard), batch)
    }

    /// Runs `count` steps, starting with a diagonal.
    fn run_from_ones(&self, layers: &Layers, count: usize, batch: args::Batch) -> Result<()> {
        // Larger tiles fold fewer bits, or take fewer passes. Smaller ones are quicker in a first pass with a gap.
        let (opening, kernel) = match self.plan.num_qubits {
            _ if self.precision == Precision::Float64 => (DOUBLE, DOUBLE),
            _ if layers.repeats > MOST_REPEATS_FOR_FAST_SINES => (PRECISE, PRECISE),
            ..=4 => (SMALL, SMALL),
            5 if matches!(layers.phases, Phases::Listed) => (SMALL, SMALL),
            // Two small windows are the whole row, so a last diagonal is applied in the second.
            8 if count > 1 && count % 2 == 1 => (SMALL, SMALL),
            _ if count == 1 || !self.fits_large_tiles() => (MEDIUM, MEDIUM),
            22 => (MEDIUM, LARGE),
            23 if count == 2 => (MEDIUM, HUGE),
            24.. if count == 2 => (LARGE, HUGE),
            15..=18 | 23.. => (LARGE, LARGE),
            _ => (MEDIUM, MEDIUM),
        };
        let steps: Vec<_> = [Diagonal, Transform].into_iter().cycle().take(count).collect();
        self.run_passes(Some(opening), kernel, &steps, self.arguments(layers, batch))
    }

    /// Whether a multiprocessor has room for two large tiles, or for one huge tile.
    fn fits_large_tiles(&self) -> bool {
        self.kernels.shared_bytes >= 160 << 10
    }

    pub(super) fn layers_workspace_bytes(&self, layers: &Layers) -> usize {
        let scratch = self.scratch(layers);
        scratch.chunk_rows * scratch.bytes_per_row
    }

    pub(super) fn layers_backward(&self, layers: &Layers, backward: Backward) -> Result<()> {
        let scratch = self.scratch(layers);
        (0..self.rows.len()).step_by(scratch.chunk_rows).try_for_each(|first| {
            let rows = self.rows.slice(first..self.rows.len().min(first + scratch.chunk_rows));
            let of_states = backward.of_states + (first * self.state_bytes()) as u64;
            let of_rows = backward.of_rows + (first * rows.width() * self.real_bytes()) as u64;
            Job { rows, ..self.clone() }.chunk_backward(layers, &scratch, Backward { of_states, of_rows, ..backward })
        })
    }

    /// With ψ the state before a diagonal and μ the gradient by it, that layer adds `Im(μ conj(ψ))` to the
    /// gradient by each amplitude's phase. Both go back a layer by the same inverses.
    fn chunk_backward(&self, layers: &Layers, scratch: &Scratch, backward: Backward) -> Result<()> {
        let (kernel, rows) = (self.backward_kernel(), self.rows.len());
        let after_states = |count: usize| backward.workspace + (count * rows * self.state_bytes()) as u64;
        let (states, carried, partials) =
            (after_states(0), after_states(scratch.states / 2), after_states(scratch.states));
        let totals = partials + (rows * scratch.partials * scratch.sensitivities * self.real_bytes()) as u64;
        let pass_into = |target, source| args::Layers { source, ..self.arguments(layers, self.batch(target)) };

        if layers.repeats > 1 {
            self.run_from_ones(layers, 2 * layers.repeats - 2, self.batch(states))?;
        }
        let mut undo = args::Layers {
            partner: if layers.repeats > 1 { states } else { 0 },
            sensitivities: partials,
            ..pass_into(carried, backward.of_states)
        };
        for _ in 2..layers.repeats {
            self.run_passes(None, kernel, &[Diagonal, Transform], undo)?;
            self.run_passes(None, kernel, &[Transform, Diagonal], pass_into(states, states))?;
            (undo.source, undo.adds_to_sensitivities) = (carried, 1);
        }
        let to_first_layer: &[Step] = match (layers.repeats, layers.closing_hadamard) {
            (1, false) => &[Diagonal],
            (1, true) => &[Transform, Diagonal],
            _ => &[Diagonal, Transform, Diagonal],
        };
        self.run_passes(None, kernel, to_first_layer, args::Layers { ends_in_sensitivities: 1, ..undo })?;

        let sensitivities = if scratch.partials > 1 { totals } else { partials };
        if scratch.partials > 1 {
            self.sum_partials(partials, scratch.partials, scratch.sensitivities, totals)?;
        }
        let args = args::Layers { sensitivities, ..pass_into(backward.of_rows, 0) };
        // SAFETY: each value of the rows gets a thread.
        unsafe { self.launch("layers_chain_rule", "", Grid::covering(rows * self.rows.width(), 256), &args) }
    }

    fn backward_kernel(&self) -> Kernel {
        let forward = match (self.precision, self.plan.num_qubits) {
            (Precision::Float64, _) => DOUBLE,
            (_, ..=8) => SMALL,
            (_, 13..) if self.fits_large_tiles() => LARGE,
            _ => MEDIUM,
        };
        Kernel { backward: true, ..forward }
    }

    fn scratch(&self, layers: &Layers) -> Scratch {
        let n = self.plan.num_qubits;
        let partials = 1 << n.saturating_sub(self.backward_kernel().tile_bits);
        let states = match layers.repeats {
            1 => usize::from(layers.closing_hadamard && partials > 1),
            2 => 1,
            _ => 2,
        };
        let sensitivities = n * (n + 1) / 2 + 1;
        let bytes_per_row = states * self.state_bytes() + (partials + 1) * sensitivities * self.real_bytes();
        let allowed = FREE_WORKSPACE_BYTES.max(self.rows.len() * self.state_bytes() / 8 * 5);
        let chunks = self.rows.len().div_ceil((allowed / bytes_per_row).max(1));
        Scratch { states, partials, sensitivities, bytes_per_row, chunk_rows: self.rows.len().div_ceil(chunks.max(1)) }
    }

    fn arguments(&self, layers: &Layers, batch: args::Batch) -> args::Layers {
        let halvings = self.plan.num_qubits as f64 * if layers.closing_hadamard { 1.0 } else { 0.5 };
        let mut args = args::Layers {
            batch,
            scale: 0.0,
            shift: 0.0,
            magnitude: (-halvings).exp2(),
            source: 0,
            partner: 0,
            sensitivities: 0,
            pass: LayersPass::default(),
            run_bits: 0,
            parities: 0,
            centred: 0,
            adds_to_sensitivities: 0,
            ends_in_sensitivities: 0,
            counts: [0; _],
        };
        if let Phases::Parities(parities) = &layers.phases {
            (args.scale, args.shift, args.parities, args.centred) =
                (parities.scale, parities.shift, 1, parities.centred.into());
            for &((j, k), count) in &parities.pairs {
                args.counts[pair_index(self.plan.num_qubits, j, k)] = count;
            }
        }
        args
    }

    /// Only the first pass reads `args.source` and `args.partner`, and only the last may end in sensitivities.
    /// Without a source, `opening` is the kernel for a first pass whose tiles have a gap.
    fn run_passes(
        &self,
        opening: Option<Kernel>,
        kernel: Kernel,
        steps: &[Step],
        mut args: args::Layers,
    ) -> Result<()> {
        let from_ones = opening.map(|first| (first.tile_bits, first.most_folded_bits));
        let passes = plan_passes(self.plan.num_qubits, kernel.tile_bits, steps, from_ones);
        let ends_in_sensitivities = args.ends_in_sensitivities;
        for (index, &pass) in passes.iter().enumerate() {
            (args.pass, args.ends_in_sensitivities) =
                (pass, if index + 1 == passes.len() { ends_in_sensitivities } else { 0 });
            let kernel = opening.filter(|_| index == 0 && has_gap(&pass)).unwrap_or(kernel);
            let kernel = if kernel.variant == LARGE.variant && pass.folded_bits >= WIDE.1 { WIDE.0 } else { kernel };
            let family = match (kernel.backward, args.source, pass.folded_bits) {
                (true, ..) => "layers_backward",
                (false, 0, 0) => "layers_encode_from_ones",
                (false, 0, _) => "layers_encode_folded",
                (false, ..) => "layers_encode_from_stored",
            };
            args.run_bits = if args.source == 0 { self.run_bits(kernel) } else { 0 };
            // SAFETY: the grid has a block for each run of tiles, and the shared memory that phases.cuh lays out.
            unsafe { self.launch(family, kernel.variant, self.grid(kernel, &args), &args) }?;
            args.adds_to_sensitivities |= u32::from(args.partner != 0);
            (args.source, args.partner) = (args.batch.states, 0);
        }
        Ok(())
    }

    /// Runs are as long as leaves blocks enough to keep the GPU evenly busy to the end.
    fn run_bits(&self, kernel: Kernel) -> u32 {
        let in_a_row = self.plan.num_qubits.saturating_sub(kernel.tile_bits);
        let affordable = ((self.rows.len() << in_a_row) / kernel.fewest_blocks).max(1).ilog2();
        (in_a_row as u32).min(affordable).min(MOST_RUN_BITS)
    }

    fn grid(&self, Kernel { window_bits, tile_bits, .. }: Kernel, args: &args::Layers) -> Grid {
        let (slots, threads) = (self.plan.num_qubits.max(window_bits), 1 << (tile_bits - window_bits));
        let fold_table = if args.pass.folded_bits == 0 { 0 } else { 2 << window_bits << args.pass.folded_bits };
        let amplitudes = (1 << tile_bits) + threads + fold_table;
        let fields = (slots + 1) << args.run_bits.max(args.pass.folded_bits);
        let packs_per_row = ((slots * (slots + 1) / 2 + fields) * self.real_bytes()).div_ceil(16) | 1;
        let rows_per_tile = 1 << tile_bits.saturating_sub(slots);
        let shared_bytes = amplitudes * self.precision.amplitude_bytes() + rows_per_tile * packs_per_row * 16;
        let blocks = (self.rows.len() << slots).div_ceil(1 << tile_bits) >> args.run_bits;
        Grid { blocks, threads, shared_bytes, cluster_bits: 0 }
    }
}
