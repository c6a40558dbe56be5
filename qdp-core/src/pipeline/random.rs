//! Shuffled orders and synthetic rows. Both are hashes of counters, so any thread can make any part.

use std::f32::consts::PI;

use rayon::slice::ParallelSliceMut;

use crate::array::try_vec;
use crate::base::dtype::DType;
use crate::base::error::Result;
use crate::base::interrupt::Interrupt;
use crate::base::random::hash;
use crate::base::threads;
use crate::compiler::Plan;
use crate::starts::{Product, Start};

/// The permutations of one epoch.
#[derive(Clone, Copy)]
pub(super) struct Shuffler(u64);

impl Shuffler {
    pub fn new(seed: u64, epoch: u64) -> Self {
        Self(hash(hash(seed, 0), epoch))
    }

    /// `0..len` in the epoch's order number `which`.
    pub fn permutation(self, which: usize, len: usize) -> Result<Vec<usize>> {
        let (key, mut order) = (hash(self.0, which as u64), try_vec(len)?);
        order.extend(0..len);
        // Once interrupted all keys are equal, which ends the sort within one pass.
        let (pool, interrupt) = (threads::pool()?, Interrupt::default());
        let rank = |&index: &usize| if interrupt.is_set() { 0 } else { hash(key, index as u64) };
        interrupt.watch(|| {
            pool.install(|| order.par_sort_unstable_by_key(rank));
            Ok(())
        })?;
        Ok(order)
    }
}

/// Random rows that a plan accepts, each a function of the seed and its number.
#[derive(Clone, Copy)]
pub(super) struct Synthetic {
    key: u64,
    values: Values,
}

#[derive(Clone, Copy)]
enum Values {
    Integers {
        bits: usize,
    },
    /// Between `-bound` and `bound`, and never 0.
    Reals {
        bound: f32,
        unit_norm: bool,
    },
}

impl Synthetic {
    pub fn new(seed: u64, plan: &Plan) -> Self {
        let values = match &plan.start {
            Start::Dense(dense) => Values::Reals { bound: 1.0, unit_norm: dense.requires_unit_norm },
            Start::Product(Product::Index) => Values::Integers { bits: plan.num_qubits },
            Start::Product(Product::Bits) => Values::Integers { bits: 1 },
            Start::Zero | Start::Product(Product::Rotations(_)) | Start::Layers(_) => {
                Values::Reals { bound: PI, unit_norm: false }
            }
        };
        Self { key: hash(seed, 1), values }
    }

    pub fn dtype(&self) -> DType {
        match self.values {
            Values::Integers { .. } => DType::UInt32,
            Values::Reals { .. } => DType::Float32,
        }
    }

    /// Writes a row into `packed`, which is aligned.
    pub fn fill(&self, row: usize, packed: &mut [u8]) {
        let key = hash(self.key, row as u64);
        match self.values {
            Values::Integers { bits } => {
                fill_with(key, bytemuck::cast_slice_mut(packed), move |word| word >> (32 - bits))
            }
            Values::Reals { bound, unit_norm } => {
                let (values, unit) = (bytemuck::cast_slice_mut(packed), bound / (1 << 23) as f32);
                fill_with(key, values, move |word| ((word.cast_signed() >> 8) | 1) as f32 * unit);
                if unit_norm {
                    let norm = values.iter().map(|&value| f64::from(value).powi(2)).sum::<f64>().sqrt() as f32;
                    values.iter_mut().for_each(|value| *value /= norm);
                }
            }
        }
    }
}

/// Hashes each column's number in 32 bits, which vector instructions do faster than memory takes them.
/// They are used only if the closures own what they capture, as a write might otherwise change it.
fn fill_with<T>(key: u64, values: &mut [T], convert: impl Fn(u32) -> T) {
    let (offset, stride) = (key as u32, (key >> 32) as u32 | 1);
    pulp::Arch::new().dispatch(
        #[inline(always)]
        move || {
            let mut counter = offset;
            for value in values {
                let x = (counter ^ (counter >> 16)).wrapping_mul(0x85eb_ca6b);
                let x = (x ^ (x >> 13)).wrapping_mul(0xc2b2_ae35);
                (*value, counter) = (convert(x), counter.wrapping_add(stride));
            }
        },
    );
}
