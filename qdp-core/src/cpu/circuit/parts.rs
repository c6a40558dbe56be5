//! The kernels that join a program to its parts. Each does what its namesake in qdp-kernels/cuda/parts.cu does. They
//! need valid addresses, as `addresses.rs` describes.

use std::sync::atomic::{AtomicUsize, Ordering};

use qdp_kernels::parts::{Copies, Deal, Feed, FeedKind, Gather, MEASURED_BIT, MISREAD_BIT, Mean, OUTCOME_WORD_BITS};
use qdp_kernels::readout::Draws;

use super::addresses::row_at;
use super::heads::{Either, Sources};
use super::joints;
use super::lanes::Wide;
use super::readout::key_of_row;
use super::tasks::for_each;
use crate::base::error::Result;
use crate::base::random::{hash, uniform};
use crate::compiler::{Direction, PartsKernel, Tables};

/// A thread sums this many outputs at a time over the copies.
const OUTPUT_RUN: usize = 1024;

/// Gives the index of the first bad row that the kernel met.
pub(super) unsafe fn launch<T: Wide>(tables: &Tables, kernel: &PartsKernel) -> Result<Option<usize>> {
    // SAFETY: the caller's promise is passed on. Each copy has its own seed.
    unsafe {
        match kernel {
            PartsKernel::Gather(Direction::Forward, args) => return gather(tables, args),
            PartsKernel::Gather(Direction::Backward, args) => gather_backward(tables, args),
            PartsKernel::Reseed(args) => for_each(args.draws.count as usize * args.copies as usize, 16, |_, copy| {
                let (seeds, key) = (row_at::<u64>(args.seeds, copy, 2), key_of_copy(&args.draws, args.copies, copy));
                seeds[0].set(hash(key, u64::MAX));
                seeds[1].set(args.number.into());
            }),
            PartsKernel::Mean(Direction::Forward, args) => mean(args),
            PartsKernel::Mean(Direction::Backward, args) => mean_backward(args),
            PartsKernel::Deal(args) => deal(&tables.places, args),
            PartsKernel::Multiply(args) => joints::multiply(tables.cones.as_ref().expect("only cones multiply"), args),
            PartsKernel::Kronecker(direction, args) => joints::kronecker::<T>(*direction, args),
            PartsKernel::Interleave(args) => joints::interleave(&tables.places, args),
        }
    }
    .map(|()| None)
}

/// No read-out of the row itself draws with this counter.
unsafe fn key_of_copy(draws: &Draws, copies: u32, copy: usize) -> u64 {
    // SAFETY: the caller's promise is passed on.
    hash(hash(unsafe { key_of_row(draws, copy / copies as usize) }, !1), draws.shots + (copy % copies as usize) as u64)
}

unsafe fn sources_of<'a>(tables: &Tables, args: &Gather, row: usize) -> Sources<'a> {
    // SAFETY: the caller's promise is passed on.
    unsafe { Sources::new(tables, [args.values, args.shared_values, args.uses, args.exports], row) }
}

fn found_by(args: &Gather, feed: &Feed) -> u64 {
    args.found + 8 * u64::from(feed.index) * args.capacity
}

unsafe fn gather(tables: &Tables, args: &Gather) -> Result<Option<usize>> {
    let (feeds, first_bad) =
        (&tables.feeds[args.first_feed as usize..][..args.width as usize], AtomicUsize::new(usize::MAX));
    for_each(args.draws.count as usize * args.copies as usize, 8 * feeds.len(), |_, copy| {
        let row = copy / args.copies as usize;
        // SAFETY: each copy writes its own inputs. Without inputs a row has one copy, which may write its head.
        let (sources, head, key, inputs) = unsafe {
            let inputs = row_at::<f64>(args.inputs, copy, feeds.len());
            (
                sources_of(tables, args, row),
                Either::head(&args.heads, row),
                key_of_copy(&args.draws, args.copies, copy),
                inputs,
            )
        };
        for (column, feed) in feeds.iter().enumerate() {
            let (draw, found) = (|| hash(key, feed.index.into()), found_by(args, feed));
            let value = match feed.kind {
                FeedKind::Value => sources.value(feed.source),
                FeedKind::Uniform => ((draw() >> 12) as f64 + 0.5) / (1u64 << 52) as f64,
                FeedKind::NonzeroBit => {
                    (((1 + ((u128::from(draw()) * ((1 << feed.size) - 1)) >> 64)) >> feed.item) & 1) as f64
                }
                // SAFETY: what an earlier part found is only read.
                FeedKind::OutcomeBit => (unsafe { row_at::<i64>(found, copy, 1) }[0].get() >> feed.item & 1) as f64,
                // SAFETY: as above.
                FeedKind::Found => unsafe { Either::at(found, copy, feed.size as usize, args.parts_are_single) }
                    .get(feed.item as usize),
                FeedKind::IsBackward => args.is_backward_pass.into(),
            };
            if let Some(input) = inputs.get(column) {
                input.set(value * head.get(0));
            } else if !value.is_finite() {
                head.set(0, f64::NAN);
                first_bad.fetch_min(row, Ordering::Relaxed);
            }
        }
    })?;
    Ok(Some(first_bad.into_inner()).filter(|&row| row != usize::MAX))
}

unsafe fn gather_backward(tables: &Tables, args: &Gather) -> Result<()> {
    let (feeds, copies) = (&tables.feeds[args.first_feed as usize..][..args.width as usize], args.copies as usize);
    for_each(args.draws.count as usize, copies * feeds.len(), |_, row| {
        // SAFETY: each row writes its own derivatives, and the gradient is only read.
        let (sources, gradient) = unsafe {
            (sources_of(tables, args, row), Either::at(args.inputs, row, copies * feeds.len(), args.parts_are_single))
        };
        for (column, feed) in feeds.iter().enumerate().filter(|(_, feed)| feed.kind == FeedKind::Found) {
            let size = feed.size as usize;
            // SAFETY: each row writes its own copies' numbers.
            let found = unsafe { Either::at(found_by(args, feed), row, copies * size, args.parts_are_single) };
            (0..copies).for_each(|copy| {
                found.set(copy * size + feed.item as usize, gradient.get(copy * feeds.len() + column))
            });
        }
        for (column, target) in
            feeds.iter().enumerate().filter_map(|(column, feed)| Some((column, sources.derivative(feed.source)?)))
        {
            let earlier = if args.adds != 0 { target.get() } else { 0.0 };
            target.set((0..copies).fold(earlier, |sum, copy| sum + gradient.get(copy * feeds.len() + column)));
        }
    })
}

/// One copy's results, its factor for each of them, and the values of the bits that they leave out.
unsafe fn copy_of<'a>(of: &'a Copies, copy: usize) -> (Either<'a>, impl Fn(usize) -> f64, u32) {
    // SAFETY: they are only read.
    let (results, factors) = unsafe {
        (
            Either::at(of.results, copy, of.num_results as usize, of.parts_are_single),
            row_at::<f64>(of.factors, copy, of.num_factors as usize),
        )
    };
    let bits = factors.last().filter(|_| of.bits != 0).map_or(0, |bits| bits.get() as u32);
    (results, |result: usize| factors.get(result * of.factor_step as usize).map_or(1.0, |factor| factor.get()), bits)
}

/// The places of a mask's bits, from the lowest.
fn places(mask: u32) -> impl DoubleEndedIterator<Item = u32> {
    (0..u32::BITS - mask.leading_zeros()).filter(move |place| mask >> place & 1 == 1)
}

/// The bits of an index from the gap's on, or none if there is no gap.
fn above_gap(of: &Copies, index: usize) -> usize {
    index & of.gap.wrapping_neg() as usize
}

unsafe fn mean(args: &Mean) -> Result<()> {
    let (of, width) = (&args.copies, args.num_outputs as usize);
    let runs = width.div_ceil(OUTPUT_RUN);
    for_each(of.count as usize * runs, 4 * width.min(OUTPUT_RUN) * of.copies as usize, |_, run| {
        let (row, first) = (run / runs, run % runs * OUTPUT_RUN);
        // SAFETY: each run writes its own sums and outputs. The last row's outputs may end where its own do.
        let (sums, outputs, validity) = unsafe {
            let outputs = args.outputs + ((row * args.stride as usize) << (3 - of.heads.is_single)) as u64;
            (
                row_at::<f64>(args.sums, row, width),
                Either::at(outputs, 0, width, of.heads.is_single),
                Either::head(&of.heads, row).get(0),
            )
        };
        let own = || (first..).zip(&sums[first..width.min(first + OUTPUT_RUN)]);
        own().filter(|_| args.adds == 0).for_each(|(_, sum)| sum.set(0.0));
        for copy in (0..of.copies as usize).map(|copy| row * of.copies as usize + copy) {
            // SAFETY: the caller's promise is passed on.
            let (results, factor, bits) = unsafe { copy_of(of, copy) };
            for (output, sum) in own() {
                let result = places(of.bits).rev().fold(output + above_gap(of, output), |rest, place| {
                    (rest >> 1 >> place << place) | (rest % (1 << place))
                });
                sum.update(|old| {
                    old + results.get(result) * factor(result) * f64::from(bits == output as u32 & of.bits)
                });
            }
        }
        own().for_each(|(output, sum)| outputs.set(output, sum.get() * args.scale * validity));
    })
}

unsafe fn mean_backward(args: &Mean) -> Result<()> {
    let (of, width) = (&args.copies, args.copies.num_results as usize);
    for_each(of.count as usize * of.copies as usize, 4 * width, |_, copy| {
        // SAFETY: each copy writes its own gradients, and the rest is only read.
        let ((results, factor, _), [of_outputs, of_results, of_factors]) = unsafe {
            let of_outputs =
                args.outputs + ((copy / of.copies as usize * args.stride as usize) << (3 - of.heads.is_single)) as u64;
            let arrays = [
                (of_outputs, 0, args.num_outputs, of.heads.is_single),
                (args.of_results, copy, of.num_results, of.parts_are_single),
                (args.of_factors, copy, of.num_factors, of.parts_are_single),
            ];
            (
                copy_of(of, copy),
                arrays.map(|(address, row, len, is_single)| Either::at(address, row, len as usize, is_single)),
            )
        };
        let gradient = |result: usize| {
            let output = result - above_gap(of, result) / 2;
            let counts = result & of.gap as usize == 0 && output < args.num_outputs as usize;
            if counts { args.scale * of_outputs.get(output) } else { 0.0 }
        };
        (0..width).for_each(|result| of_results.set(result, gradient(result) * factor(result)));
        for own in (0..of.num_factors as usize).filter(|_| args.of_factors != 0) {
            let scaled = own..if of.factor_step != 0 { own + 1 } else { width };
            of_factors.set(own, scaled.map(|result| gradient(result) * results.get(result)).sum());
        }
    })
}

unsafe fn deal(sources: &[u32], args: &Deal) -> Result<()> {
    let (of, width, num_words) =
        (&args.copies, args.copies.num_results as usize, sources.len().div_ceil(OUTCOME_WORD_BITS));
    for_each(of.count as usize * of.copies as usize, 2 * width * sources.len(), |_, copy| {
        let (row, first) = (copy / of.copies as usize, args.first_copy as usize + copy % of.copies as usize);
        // SAFETY: each copy writes its own shots, and the rest is only read.
        let (drawn, factors, key, outcomes) = unsafe {
            (
                row_at::<i64>(if args.has_outcomes != 0 { of.results } else { 0 }, copy, width),
                row_at::<f64>(of.factors, copy, of.num_factors as usize),
                hash(key_of_row(&args.draws, row), !2),
                row_at::<i64>(args.outcomes, row, args.shots as usize * num_words),
            )
        };
        for (index, shot) in (first..args.shots as usize).step_by(args.all_copies as usize).enumerate() {
            let (mut drawn, key, mut next) =
                (drawn.get(index).map_or(0, |drawn| drawn.get()), hash(key, shot as u64), 1);
            let mut bit_of = |(place, &source): (u64, &u32)| {
                if source == MEASURED_BIT {
                    next += 1;
                    return i64::from(factors[next - 1].get() > 0.5);
                }
                let mut bit = drawn & 1;
                drawn >>= 1;
                if source == MISREAD_BIT {
                    bit ^= i64::from(uniform(key, place) < factors[next + bit as usize].get());
                    next += 2;
                }
                bit
            };
            let mut bits = (0..).zip(sources).map(&mut bit_of);
            for word in &outcomes[shot * num_words..][..num_words] {
                word.set((0..OUTCOME_WORD_BITS).zip(&mut bits).map(|(shift, bit)| bit << shift).sum());
            }
        }
    })
}
