//! Checks staged rows on the host, so that nobody has to wait for a GPU's verdict.

use std::ops::BitAnd;

use rayon::prelude::*;

use crate::array::{MAX_QUBITS, Place, Rows, try_vec};
use crate::base::dtype::DType;
use crate::base::error::{Result, invalid};
use crate::base::threads;
use crate::compiler::{Encoding, Inputs, Plan};
use crate::starts::{Dense, Start};

/// A plan that takes any finite row: padded with ones, not even a row of zeros lacks a norm.
pub(super) fn plan_for_finite_rows(width: usize) -> Result<Plan> {
    Encoding::AmplitudeEmbedding { pad_with: Some(1.0.into()), normalize: true }.plan(MAX_QUBITS, width)
}

/// A large piece is packed and checked this much at a time, in a core's own cache, so that it crosses to memory once.
pub(super) const SHARE_BYTES: usize = 256 << 10;

/// What other threads need to check a source's rows.
pub(super) struct RowCheck {
    pub plan: Plan,
    /// Those that all rows share, or those of each row by its number.
    weights: Vec<f64>,
}

impl RowCheck {
    pub fn without_weights(plan: Plan) -> Self {
        Self { plan, weights: Vec::new() }
    }

    pub fn new(plan: &Plan, weights: &Rows) -> Result<Self> {
        if weights.place() != Place::Host {
            return Err(invalid!("a file's rows need weights on the host, and these are on {}", weights.place()));
        }
        let mut copy = try_vec(weights.len() * weights.width())?;
        copy.resize(weights.len() * weights.width(), 0.0);
        copy.chunks_mut(weights.width().max(1)).enumerate().for_each(|(row, own)| weights.read(row, 0, own));
        Ok(Self { plan: plan.clone(), weights: copy })
    }

    /// Refuses the first bad row among `packed`. The row at `index` has the number `number(index)`, and these run on
    /// one by one if each row has its own weights.
    pub fn packed(&self, dtype: DType, packed: &[u8], number: impl Fn(usize) -> usize) -> Result<()> {
        let (plan, width) = (&self.plan, self.plan.num_weights().min(self.weights.len()));
        let rows = Rows::from_bytes(packed, dtype, packed.len() / (plan.width * dtype.size()), plan.width)?;
        let all_weights = Rows::from_slice(&self.weights, self.weights.len().checked_div(width).unwrap_or(1), width)?;
        let first = if plan.has_weights_by_row { number(0) } else { 0 };
        let inputs = Inputs::new(rows.clone()).with_weights(plan.weights_of(&all_weights, first..first + rows.len()));
        plan.check_layout(&inputs)?;
        if is_plainly_good(plan, dtype, packed) || plan.check_values(&inputs).is_ok() {
            return Ok(());
        }
        (0..rows.len()).try_for_each(|index| {
            let one = plan.part_of(&inputs, index..index + 1);
            plan.check_values(&Inputs { rows: one.rows.numbered_from(number(index)), ..one })
        })
    }

    /// As [`Self::packed`], on the worker threads if there is enough to share.
    pub fn packed_on_all_cores(
        &self,
        dtype: DType,
        packed: &[u8],
        number: impl Fn(usize) -> usize + Sync,
    ) -> Result<()> {
        let row_bytes = self.plan.width * dtype.size();
        let rows = SHARE_BYTES.div_ceil(row_bytes);
        if packed.len() <= rows * row_bytes {
            return self.packed(dtype, packed, number);
        }
        let refusal = |(share, packed)| self.packed(dtype, packed, |index| number(share * rows + index)).err();
        threads::pool()?
            .install(|| packed.par_chunks(rows * row_bytes).enumerate().find_map_first(refusal))
            .map_or(Ok(()), Err)
    }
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
    plan.circuit.is_none()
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
