//! Launches the product of two large matrices.

use qdp_kernels::args::SumPartials;
use qdp_kernels::gemm::{GEMM_PARTIAL_ENTRIES, Gemm, GemmOnGpu};

use super::job::Job;
use super::kernels::{Grid, Kernels};
use crate::array::Stream;
use crate::base::dtype::Precision;
use crate::base::error::Result;

/// Each float32 kernel's name, and the side of a block's square. A smaller square reads more for each entry.
const LARGER: [(&str, usize); 2] = [("_large", 128), ("_medium", 64)];
const SMALL: (&str, usize) = ("_small", 32);
/// The terms of a step.
const STEP: usize = 16;
/// About this many threads keep a large card busy.
const THREADS: usize = 1 << 15;
const FEWEST_SLAB_STEPS: usize = 4;

/// # Safety
/// The matrices and any partials must be as large as `args` says, and stay valid until the work has run.
pub(super) unsafe fn launch(kernels: &Kernels, precision: Precision, args: Gemm, stream: Stream) -> Result<()> {
    let ([down, across], amplitude) = (args.result.axes.map(|axis| axis.len as usize), precision.amplitude_bytes());
    let steps = (args.left.axes[1].len as usize).div_ceil(STEP);
    // A slab's partial sums lie as the result does, with any padding of its lines.
    let entries = down * across.next_power_of_two();
    let room = if args.partials == 0 { 1 } else { GEMM_PARTIAL_ENTRIES / entries };
    let most_slabs = room.min(steps / FEWEST_SLAB_STEPS).max(1);
    let squares = |side: usize| down.div_ceil(side) * across.div_ceil(side);
    // Two buffers of a padded step for each factor, or else the square, and a few small tables.
    let shared_bytes = |side: usize| side * amplitude * (4 * (STEP + 2)).max(side + 4);
    let suits = |&(_, side): &(&str, usize)| {
        precision == Precision::Float32
            && down.min(across) > side / 2
            && squares(side) * most_slabs * 2 * side >= THREADS / 2
            && shared_bytes(side) + 16 * side <= kernels.shared_bytes
    };
    let (variant, side) = LARGER.into_iter().find(suits).unwrap_or(SMALL);
    let slabs = (THREADS / (2 * side) / squares(side)).clamp(1, most_slabs);
    let has_pairs = [args.left, args.right].map(|it| u32::from(it.has_runs(1, 1) && it.start.is_multiple_of(16)));
    let grid =
        Grid { blocks: squares(side) * slabs, threads: 2 * side, shared_bytes: shared_bytes(side), cluster_bits: 0 };
    let call = GemmOnGpu { args: Gemm { slabs: slabs as u32, ..args }, has_pairs };
    // SAFETY: each square of each slab gets a block, and the caller vouches for the arrays.
    unsafe { kernels.launch(kernels.find("gemm", Some(precision), variant)?, grid, &call, stream) }?;
    if slabs == 1 {
        return Ok(());
    }
    let (terms, partials_per_row) = ((2 * entries) as u32, slabs as u32);
    let (partials, sums, count) = (args.partials, args.result.start, terms.into());
    let sum = SumPartials { partials, sums, count, partials_per_row, terms, sums_per_row: terms, group_bits: 0 };
    Job::sum(kernels, precision, sum, stream)
}
