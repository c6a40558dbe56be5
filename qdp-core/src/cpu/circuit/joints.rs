//! The kernels that multiply light cones' results together. Each does what its namesake in qdp-kernels/cuda/parts.cu
//! does. They need valid addresses, as `addresses.rs` describes.

use std::cell::Cell;

use num_complex::Complex64;
use qdp_kernels::parts::{Interleave, Kronecker, Multiply, OUTCOME_WORD_BITS, Spot, SpotArray};

use super::addresses::row_at;
use super::heads::Either;
use super::lanes::Wide;
use super::summing::subsets;
use super::tasks::for_each;
use crate::base::error::Result;
use crate::compiler::{Cones, Direction};

/// A thread takes this many sums, or shots, at a time.
const RUN: usize = 1024;

pub(super) unsafe fn multiply<T: Wide>(cones: &Cones, args: &Multiply) -> Result<()> {
    let sums = &cones.sums[args.first_sum as usize..][..args.num_sums as usize];
    let runs = sums.len().div_ceil(RUN);
    for_each(args.count as usize * runs, 16 * sums.len().min(RUN), |_, run| {
        let row = run / runs;
        let at = |Spot { array, start, stride, item }| -> Option<&Cell<T>> {
            let stride = if array == SpotArray::Outputs { args.output_stride } else { stride };
            let block = args.arrays[array as usize] + 8 * u64::from(start) * args.capacity;
            // SAFETY: each sum of each row has its own target, which no sum of this launch reads.
            unsafe { row_at(block, row * stride as usize + item as usize, 1) }.first()
        };
        let read = |spot| at(spot).map_or(1.0, |value| value.get().into());
        // SAFETY: the head's first entry is only read.
        let validity = unsafe { Either::head(&args.heads, row) }.get(0);
        for sum in sums[run % runs * RUN..].iter().take(RUN) {
            let terms = cones.terms[sum.terms[0] as usize..sum.terms[1] as usize].iter();
            let total =
                terms.fold(0.0, |total, term| total + f64::from(term.coefficient) * read(term.left) * read(term.right));
            at(sum.target).inspect(|target| target.set(T::of(total * validity)));
        }
    })
}

pub(super) unsafe fn kronecker<T: Wide>(direction: Direction, args: &Kronecker) -> Result<()> {
    let ([of_left, of_right], parts) = (args.masks, 1 + args.is_complex as usize);
    let (left_bits, units): (_, Vec<_>) =
        (of_left.count_ones(), (0..u32::BITS).map(|bit| of_left & 1 << bit).filter(|&unit| unit != 0).collect());
    for_each((args.count as usize) << left_bits, 4 << of_right.count_ones(), |_, index| {
        let (row, own) = (index >> left_bits, index % (1 << left_bits));
        // SAFETY: each index writes its own entries of the product or, backward, of the left factor. It reads the rest.
        let ([left, right, product], validity) = unsafe {
            let bits = [of_left, of_right, of_left | of_right].map(u32::count_ones);
            let array = |k: usize| {
                let offset = (row * args.strides[k] as usize * size_of::<T>()) as u64;
                row_at::<T>(args.arrays[k] + offset, 0, parts << bits[k])
            };
            ([0, 1, 2].map(array), Either::head(&args.heads, row).get(0))
        };
        let read = |array: &[Cell<T>], index: usize| match array.get(parts * index) {
            Some(real) if parts == 2 => Complex64::new(real.get().into(), array[2 * index + 1].get().into()),
            real => real.map_or(1.0, |real| real.get().into()).into(),
        };
        let write = |array: &[Cell<T>], index: usize, value: Complex64| {
            let value = value * validity + if args.adds != 0 { read(array, index) } else { Complex64::ZERO };
            array[parts * index..][..parts]
                .iter()
                .zip([value.re, value.im])
                .for_each(|(part, new)| part.set(T::of(new)));
        };
        let first = crate::compiler::combine(&units, own as u32) as usize;
        let entries =
            subsets(of_right as usize).enumerate().map(|(other, offset)| (first | offset, read(right, other)));
        match direction {
            Direction::Forward => entries.for_each(|(at, factor)| write(product, at, read(left, own) * factor)),
            Direction::Backward => {
                write(left, own, entries.map(|(at, factor)| read(product, at) * factor.conj()).sum())
            }
        }
    })
}

pub(super) unsafe fn interleave(places: &[u32], args: &Interleave) -> Result<()> {
    let [shots, num_words, num_cones, num_bits] =
        [args.shots as usize, args.num_words as usize, args.num_cones as usize, args.num_bits as usize];
    let (places, runs) = (&places[args.first_place as usize..][..num_cones * num_bits], shots.div_ceil(RUN));
    let own_words = num_bits.div_ceil(OUTCOME_WORD_BITS);
    for_each(args.count as usize * runs, places.len() * shots.min(RUN), |_, run| {
        let (row, first) = (run / runs, run % runs * RUN);
        // SAFETY: each run writes its own shots, and the samples are only read.
        let (samples, outcomes) = unsafe {
            (
                row_at::<i64>(args.samples, row, num_cones * shots * own_words),
                row_at::<i64>(args.outcomes, row, shots * num_words),
            )
        };
        let outcomes = &outcomes[first * num_words..shots.min(first + RUN) * num_words];
        outcomes.iter().filter(|_| args.first_place == 0).for_each(|word| word.set(0));
        for (samples, places) in samples.chunks(shots * own_words).zip(places.chunks(num_bits)) {
            for (bit, &place) in places.iter().enumerate() {
                let (word, shift) = (place as usize / OUTCOME_WORD_BITS, place as usize % OUTCOME_WORD_BITS);
                let own = samples[first * own_words + bit / OUTCOME_WORD_BITS..].iter().step_by(own_words);
                for (outcome, sample) in outcomes[word..].iter().step_by(num_words).zip(own) {
                    outcome.set(outcome.get() | (sample.get() >> (bit % OUTCOME_WORD_BITS) & 1) << shift);
                }
            }
        }
    })
}
