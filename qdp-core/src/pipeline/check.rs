//! Checks staged rows on the host, so that nobody has to wait for a GPU's verdict.

use std::ops::BitAnd;

use rayon::prelude::*;

use crate::array::Rows;
use crate::base::dtype::DType;
use crate::base::error::Result;
use crate::base::threads;
use crate::plan::{Dense, Encoding, MAX_QUBITS, Plan, Start};

/// A plan that takes any finite row: padded with ones, not even a row of zeros lacks a norm.
pub(super) fn plan_for_finite_rows(width: usize) -> Result<Plan> {
    Encoding::AmplitudeEmbedding { pad_with: Some(1.0.into()), normalize: true }.plan(MAX_QUBITS, width)
}

/// Refuses the first bad row among `packed`. A message calls the row at `index` by `number(index)`.
pub(super) fn check_packed(plan: &Plan, dtype: DType, packed: &[u8], number: impl Fn(usize) -> usize) -> Result<()> {
    let rows = Rows::from_bytes(packed, dtype, packed.len() / (plan.width * dtype.size()), plan.width)?;
    plan.check_layout(&rows)?;
    if is_plainly_good(plan, dtype, packed) || plan.check_values(&rows).is_ok() {
        return Ok(());
    }
    (0..rows.len()).try_for_each(|index| plan.check_values(&rows.slice(index..index + 1).numbered_from(number(index))))
}

/// A large piece is packed and checked this much at a time, in a core's own cache, so that it crosses to memory once.
pub(super) const SHARE_BYTES: usize = 256 << 10;

/// As [`check_packed`], on the worker threads if there is enough to share.
pub(super) fn check_packed_on_all_cores(
    plan: &Plan,
    dtype: DType,
    packed: &[u8],
    number: impl Fn(usize) -> usize + Sync,
) -> Result<()> {
    let row_bytes = plan.width * dtype.size();
    let rows = SHARE_BYTES.div_ceil(row_bytes);
    if packed.len() <= rows * row_bytes {
        return check_packed(plan, dtype, packed, number);
    }
    let refusal = |(share, packed)| check_packed(plan, dtype, packed, |index| number(share * rows + index)).err();
    threads::pool()?
        .install(|| packed.par_chunks(rows * row_bytes).enumerate().find_map_first(refusal))
        .map_or(Ok(()), Err)
}

/// Only amplitude rows are so long that the full check would hold the pipeline up. This one passes
/// rows of floats that are finite and not all zero, at the speed of memory.
fn is_plainly_good(plan: &Plan, dtype: DType, packed: &[u8]) -> bool {
    /// Without their signs, floats are in the same order as their bits, and NaNs follow infinity.
    #[inline(always)]
    fn all_good<T: bytemuck::Pod + Ord + BitAnd<Output = T>>(
        packed: &[u8],
        width: usize,
        most: T,
        infinity: T,
    ) -> bool {
        for row in bytemuck::cast_slice::<u8, T>(packed).chunks(width) {
            // `fold` is not inlined, and so would not get the wide instructions.
            let mut largest = T::zeroed();
            for &bits in row {
                largest = largest.max(bits & most);
            }
            if largest == T::zeroed() || largest >= infinity {
                return false;
            }
        }
        true
    }
    plan.stages.is_none()
        && matches!(plan.start, Start::Dense(Dense { requires_unit_norm: false, .. }))
        && pulp::Arch::new().dispatch(
            #[inline(always)]
            || match dtype {
                DType::Float32 => all_good(packed, plan.width, i32::MAX, f32::INFINITY.to_bits().cast_signed()),
                DType::Float64 => all_good(packed, plan.width, i64::MAX, f64::INFINITY.to_bits().cast_signed()),
                _ => false,
            },
        )
}
