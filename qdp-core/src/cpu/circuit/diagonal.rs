//! A pass that only measures a few words of Z. It needs no tiles, so each lane of a vector holds a neighbouring real
//! number of one state.

use std::cell::Cell;

use pulp::Simd;
use qdp_kernels::circuit::CircuitPass;

use super::addresses::row_at;
use super::lanes::{Lanes, Wide};
use super::tasks::for_each;
use crate::base::error::Result;
use crate::compiler::{Direction, Tables, is_odd};
use crate::cpu::simd::vectorised;
use crate::cpu::workers::TASK;

/// With more, a Walsh transform of each window is quicker.
pub(super) const MOST_WORDS: usize = 24;
/// So many sums are in registers at once.
const HELD: usize = 4;

/// # Safety
/// The addresses must be valid, as `addresses.rs` describes.
pub(super) unsafe fn run<T: Wide>(tables: &Tables, direction: Direction, args: &CircuitPass) -> Result<()> {
    let (tiles, per_task) =
        ((args.count as usize) << (args.position_bits - args.tile_bits), TASK >> args.tile_bits >> 1);
    // A real number's index has the part as its lowest bit.
    let masks =
        tables.word_keys[args.first_sum as usize..][..args.num_sums as usize].iter().map(|&key| (key as u32) << 1);
    let masks = &masks.collect::<Vec<_>>();
    for_each(tiles.div_ceil(per_task), TASK, |workers, task| {
        vectorised!(workers, |simd| {
            let (signs, len) = (Signs::<T, _>::new(simd, masks, args.tile_bits), 2 << args.tile_bits);
            let mut weights = signs.of_lanes.clone();
            for tile in task * per_task..tiles.min((task + 1) * per_task) {
                let (row, first) =
                    (tile >> (args.position_bits - args.tile_bits), (tile as u32).wrapping_mul(len as u32));
                // SAFETY: the caller vouches for the addresses, and each tile writes only its own sums or gradient.
                let (table, state, sums, adjoint) = unsafe {
                    let (table, sums) =
                        (row_at::<T>(args.table, row, args.num_entries as usize), row_at(args.sums, tile, masks.len()));
                    (table, row_at(args.states[0], tile, len), sums, row_at(args.adjoints[1], tile, len))
                };
                let factor = |word: usize| if is_odd(masks[word], first) { -table[0].get() } else { table[0].get() };
                if direction == Direction::Forward {
                    signs.measure(state, |word, sum| sums[word].set(sum * factor(word)));
                    continue;
                }
                for (word, gradient) in table[1 + args.first_sum as usize..][..masks.len()].iter().enumerate() {
                    let twice = (gradient.get() + gradient.get()) * factor(word);
                    weights[word] = signs.of_lanes[word] * Lanes::from_fn(simd, |_| twice);
                }
                signs.weigh(state, &weights, adjoint);
            }
        })
    })
}

/// The words' signs within a tile. Words of zeros pad them to a multiple of [`HELD`].
struct Signs<T: Wide, S: Simd> {
    simd: S,
    num_words: usize,
    of_lanes: Vec<Lanes<T, S>>,
    /// `[register][word]`
    of_registers: Vec<T>,
}

impl<T: Wide, S: Simd> Signs<T, S> {
    const LEN: usize = Lanes::<T, S>::LEN;

    #[inline(always)]
    fn new(simd: S, masks: &[u32], tile_bits: u32) -> Self {
        let sign = |word: usize, index: usize| {
            masks.get(word).map_or(T::zero(), |&mask| if is_odd(mask, index as u32) { -T::one() } else { T::one() })
        };
        let words = 0..masks.len().next_multiple_of(HELD);
        let of_lanes = words.clone().map(|word| Lanes::from_fn(simd, |lane| sign(word, lane))).collect();
        let firsts = (0..2 << tile_bits).step_by(Self::LEN);
        let of_registers = firsts.flat_map(|first| words.clone().map(move |word| sign(word, first))).collect();
        Self { simd, num_words: masks.len(), of_lanes, of_registers }
    }

    #[inline(always)]
    fn load(&self, values: &[Cell<T>]) -> Lanes<T, S> {
        Lanes::from_fn(self.simd, |lane| values[..Self::LEN][lane].get())
    }

    #[inline(always)]
    fn measure(&self, state: &[Cell<T>], put: impl Fn(usize, T)) {
        for first in (0..self.num_words).step_by(HELD) {
            let mut sums = [Lanes::<T, S>::zero(self.simd); HELD];
            for (values, signs) in
                state.chunks_exact(Self::LEN).zip(self.of_registers.chunks_exact(self.of_lanes.len()))
            {
                let (squares, signs) = (self.load(values) * self.load(values), &signs[first..][..HELD]);
                for own in 0..HELD {
                    sums[own] = squares.mul_add(Lanes::from_fn(self.simd, |_| signs[own]), sums[own]);
                }
            }
            for (word, sum) in (first..self.num_words).zip(sums) {
                let mut sum = sum * self.of_lanes[word];
                for half in (0..Self::LEN.ilog2()).rev() {
                    sum = sum + Lanes::from_fn(self.simd, |lane| sum.lane(lane ^ 1 << half));
                }
                put(word, sum.lane(0));
            }
        }
    }

    #[inline(always)]
    fn weigh(&self, state: &[Cell<T>], weights: &[Lanes<T, S>], adjoint: &[Cell<T>]) {
        let registers = state.chunks_exact(Self::LEN).zip(adjoint.chunks_exact(Self::LEN));
        for ((values, targets), signs) in registers.zip(self.of_registers.chunks_exact(weights.len())) {
            let mut sum = Lanes::zero(self.simd);
            for (weight, &sign) in weights.iter().zip(signs) {
                sum = weight.mul_add(Lanes::from_fn(self.simd, |_| sign), sum);
            }
            let product = sum * self.load(values);
            (0..Self::LEN).for_each(|lane| targets[lane].set(product.lane(lane)));
        }
    }
}
