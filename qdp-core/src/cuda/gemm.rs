//! Launches the product of two large matrices.

use qdp_kernels::args::SumPartials;
use qdp_kernels::gemm::{GEMM_PARTIAL_ENTRIES, Gemm, GemmOnGpu};

use super::job::Job;
use super::kernels::{Grid, Kernels};
use crate::array::Stream;
use crate::base::dtype::Precision;
use crate::base::error::Result;

/// A kernel's name, and the lines and columns of the result that each warp, or each block, makes.
#[derive(Clone, Copy, PartialEq)]
struct Variant(&'static str, [usize; 2]);

const NARROW: Variant = Variant("_narrow", [32, 16]);
const WIDE: Variant = Variant("_wide", [32, 32]);
const LARGE: Variant = Variant("_large", [128, 128]);
/// The large kernel has two buffers of a step for each factor, its scales, and room to align them.
const LARGE_SHARED_BYTES: usize = 66 << 10;
/// The terms of a step.
const STEP: usize = 16;
/// So many warps, or large blocks, keep a large card busy.
const ENOUGH_WARPS: usize = 2048;
const ENOUGH_BLOCKS: usize = 128;
const FEWEST_SLAB_STEPS: usize = 4;

/// # Safety
/// The matrices and any partials must be as large as `args` says, and stay valid until the work has run.
pub(super) unsafe fn launch(kernels: &Kernels, precision: Precision, args: Gemm, stream: Stream) -> Result<()> {
    let [down, across] = args.result.axes.map(|axis| axis.len as usize);
    // A slab's partial sums lie as the result does, with any padding of its lines.
    let entries = down * across.next_power_of_two();
    let room = if args.partials == 0 { 1 } else { GEMM_PARTIAL_ENTRIES / entries };
    let most_slabs = room.min((args.left.axes[1].len as usize).div_ceil(STEP) / FEWEST_SLAB_STEPS).max(1);
    let shares = |Variant(_, sides)| down.div_ceil(sides[0]) * across.div_ceil(sides[1]);
    let variant = match (precision, down.min(across) >= LARGE.1[0]) {
        (Precision::Float32, true) if kernels.has_warpgroups && shares(LARGE) * most_slabs >= ENOUGH_BLOCKS / 2 => {
            LARGE
        }
        (Precision::Float32, true) => WIDE,
        _ => NARROW,
    };
    let enough = if variant == LARGE { ENOUGH_BLOCKS } else { ENOUGH_WARPS };
    let slabs = (enough / shares(variant)).clamp(1, most_slabs);
    let grid = match variant {
        LARGE => {
            Grid { blocks: shares(LARGE) * slabs, threads: 256, shared_bytes: LARGE_SHARED_BYTES, cluster_bits: 0 }
        }
        _ => Grid::covering(32 * shares(variant) * slabs, 128),
    };
    let has_pairs =
        [args.left, args.right, args.result].map(|it| u32::from(it.has_runs(1, 1) && it.start.is_multiple_of(16)));
    let call = GemmOnGpu { args: Gemm { slabs: slabs as u32, ..args }, has_pairs };
    // SAFETY: each share of each slab gets a warp or a block, and the caller vouches for the arrays.
    unsafe { kernels.launch(kernels.find("gemm", Some(precision), variant.0)?, grid, &call, stream) }?;
    if slabs == 1 {
        return Ok(());
    }
    let (terms, partials_per_row) = ((2 * entries) as u32, slabs as u32);
    let (partials, sums, count) = (args.partials, args.result.start, terms.into());
    let sum = SumPartials { partials, sums, count, partials_per_row, terms, sums_per_row: terms, group_bits: 0 };
    Job::sum(kernels, precision, sum, stream)
}
