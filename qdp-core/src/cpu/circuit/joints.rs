//! The kernels that multiply light cones' results together. Each does what its namesake in qdp-kernels/cuda/joints.cuh
//! does. They need valid addresses, as `addresses.rs` describes.

use std::cell::Cell;

use qdp_kernels::parts::{Interleave, Kronecker, Multiply, OUTCOME_WORD_BITS, Spot, SpotArray};

use super::addresses::row_at;
use super::heads::Either;
use super::lanes::Wide;
use super::tasks::for_each;
use crate::base::error::Result;
use crate::compiler::subsets;
use crate::compiler::{Cones, Direction, combine};

/// A thread takes this many sums, entries or shots at a time.
const RUN: usize = 1024;

pub(super) unsafe fn multiply(cones: &Cones, args: &Multiply) -> Result<()> {
    let sums = &cones.sums[args.first_sum as usize..][..args.num_sums as usize];
    let runs = sums.len().div_ceil(RUN);
    for_each(args.count as usize * runs, 16 * sums.len().min(RUN), |_, run| {
        let row = run / runs;
        let at = |Spot { array, start, stride, item }| {
            let (stride, is_single) = match array {
                SpotArray::Outputs => (args.output_stride, args.heads.is_single),
                _ => (stride, args.cones_are_single),
            };
            let block = args.arrays[array as usize] + 8 * u64::from(start) * args.capacity;
            // SAFETY: each sum of each row has its own target, which no sum of this launch reads.
            unsafe { Either::at(block, row * stride as usize + item as usize, 1, is_single) }
        };
        let read = |spot: Spot| if spot.array == SpotArray::One { 1.0 } else { at(spot).get(0) };
        // SAFETY: the head's first entry is only read.
        let validity = unsafe { Either::head(&args.heads, row) }.get(0);
        for sum in sums[run % runs * RUN..].iter().take(RUN) {
            let terms = cones.terms[sum.terms[0] as usize..sum.terms[1] as usize].iter();
            let total =
                terms.fold(0.0, |total, term| total + f64::from(term.coefficient) * read(term.left) * read(term.right));
            at(sum.target).set(0, total * validity);
        }
    })
}

pub(super) unsafe fn kronecker<T: Wide>(direction: Direction, args: &Kronecker) -> Result<()> {
    // SAFETY: the caller's promise is passed on.
    unsafe {
        if args.is_complex == 0 { kronecker_of::<T, 1>(direction, args) } else { kronecker_of::<T, 2>(direction, args) }
    }
}

/// An entry has so many `PARTS`.
unsafe fn kronecker_of<T: Wide, const PARTS: usize>(direction: Direction, args: &Kronecker) -> Result<()> {
    let [of_left, of_right] = args.masks.map(|mask| mask as usize);
    let bits = [of_left, of_right, of_left | of_right].map(usize::count_ones);
    let units: Vec<_> = (0..u32::BITS).map(|bit| args.masks[0] & 1 << bit).filter(|&unit| unit != 0).collect();
    // A task takes a run of the first factor's entries.
    let run_bits = RUN.ilog2().saturating_sub(bits[1]).min(bits[0]);
    for_each((args.count as usize) << (bits[0] - run_bits), PARTS << (run_bits + bits[1]), |_, task| {
        let (row, first) = (task >> (bits[0] - run_bits), (task << run_bits) % (1 << bits[0]));
        // SAFETY: each task writes its own entries of the product or, backward, of the first factor. It reads the rest.
        let ([left, right, product], validity) = unsafe {
            let start = |k: usize| args.arrays[k] + (row * args.strides[k] as usize * size_of::<T>()) as u64;
            ([0, 1, 2].map(|k| row_at::<[T; PARTS]>(start(k), 0, 1 << bits[k])), Either::head(&args.heads, row).get(0))
        };
        let one = [Cell::new(std::array::from_fn(|part| T::of(f64::from(part == 0))))];
        let right = if right.is_empty() { &one } else { right };
        let read = |entry: &Cell<[T; PARTS]>| entry.get().map(Into::<f64>::into);
        let write = |entry: &Cell<[T; PARTS]>, value: [f64; PARTS]| {
            let old = if args.adds != 0 { read(entry) } else { [0.0; PARTS] };
            entry.set(std::array::from_fn(|part| T::of(old[part] + value[part] * validity)));
        };
        let mut start = combine(&units, first as u32) as usize;
        for own in &left[first..][..1 << run_bits] {
            let pairs = subsets(of_right).zip(right).map(|(offset, other)| (&product[start | offset], read(other)));
            if direction == Direction::Forward {
                let factor = read(own);
                pairs.for_each(|(entry, other)| write(entry, times(factor, other, 1.0)));
            } else {
                let terms = pairs.map(|(entry, other)| times(read(entry), other, -1.0));
                write(own, terms.fold([0.0; PARTS], |sum, term| std::array::from_fn(|part| sum[part] + term[part])));
            }
            start = start.wrapping_sub(of_left) & of_left;
        }
    })
}

/// The product of two real or complex numbers. With a `sign` of -1, the second is conjugated.
#[inline(always)]
fn times<const PARTS: usize>(a: [f64; PARTS], b: [f64; PARTS], sign: f64) -> [f64; PARTS] {
    let parts = match (&a[..], &b[..]) {
        (&[a_re, a_im], &[b_re, b_im]) => [a_re * b_re - sign * a_im * b_im, a_im * b_re + sign * a_re * b_im],
        _ => [a[0] * b[0], 0.0],
    };
    std::array::from_fn(|part| parts[part])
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
