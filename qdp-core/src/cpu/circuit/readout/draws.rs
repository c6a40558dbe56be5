//! Read-outs that are drawn at random. The unsafe functions need valid addresses, as `addresses.rs` describes.

use std::cell::Cell;

use qdp_kernels::readout::{Draws, Estimate, Sample, TREE_BITS};

use crate::base::error::Result;
use crate::base::random::{binomial, hash, uniform};
use crate::compiler::Tables;
use crate::cpu::circuit::addresses::row_at;
use crate::cpu::circuit::lanes::Wide;
use crate::cpu::circuit::summing::total;
use crate::cpu::circuit::tasks::for_each;

/// A binomial draw takes about as long as writing this many amplitudes.
pub(super) const BINOMIAL_COST: usize = 128;
/// A row gets a [`Guide`] if it has at most 2^this outcomes, and a shot for every few of them.
const MOST_GUIDED_BITS: u32 = 20;
const MOST_OUTCOMES_PER_GUIDED_SHOT: usize = 16;
const SHOTS_PER_TASK: usize = 1 << 12;
/// One task shares out the shots of up to 2^this outcomes.
const TASK_OUTCOME_BITS: u32 = 12;

pub(in crate::cpu::circuit) unsafe fn key_of_row(draws: &Draws, row: usize) -> u64 {
    // SAFETY: the seeds are only read.
    match unsafe { row_at::<u64>(draws.row_seeds, row, 2) } {
        [seed, number] => hash(hash(seed.get(), 2), number.get()),
        _ => hash(hash(draws.seed, 2), draws.first_row + row as u64),
    }
}

pub(super) unsafe fn estimate<T: Wide>(tables: &Tables, args: &Estimate) -> Result<()> {
    let (words, shots) = (args.num_words as usize, args.draws.shots as f64);
    for_each(args.draws.count as usize * words, BINOMIAL_COST, |_, index| {
        // SAFETY: each index has its own sum.
        let (sum, key) = unsafe { (&row_at::<T>(args.sums, index, 1)[0], key_of_row(&args.draws, index / words)) };
        let ups = binomial(hash(key, tables.word_keys[index % words]), shots, (1.0 + sum.get().into()) / 2.0);
        sum.set(T::of(2.0 * ups / shots - 1.0));
    })
}

/// One row's part of a level of the tree.
unsafe fn level_of<'a, T>(args: &Sample, row: usize, level: u32) -> &'a [Cell<T>] {
    // SAFETY: the tree is only read.
    unsafe { row_at(args.tree[level as usize], row, 1 << (args.outcome_bits - level * TREE_BITS)) }
}

/// Whether a row gets a [`Guide`], and what drawing its samples costs.
pub(super) fn way_to_sample(outcome_bits: u32, shots: usize) -> (bool, usize) {
    let is_guided = outcome_bits <= MOST_GUIDED_BITS && 1 << outcome_bits <= MOST_OUTCOMES_PER_GUIDED_SHOT * shots;
    (is_guided, if is_guided { 8 * ((1 << outcome_bits) + shots) } else { 32 * outcome_bits as usize * shots })
}

pub(super) unsafe fn sample<T: Wide>(args: &Sample) -> Result<()> {
    let shots = args.draws.shots as usize;
    let (is_guided, cost) = way_to_sample(args.outcome_bits, shots);
    for_each(args.draws.count as usize, cost, |workers, row| {
        // SAFETY: each row has its own outcomes, which nothing else uses.
        let (key, guide, outcomes) = unsafe {
            (
                key_of_row(&args.draws, row),
                is_guided.then(|| Guide::new(level_of::<T>(args, row, 0))),
                std::slice::from_raw_parts_mut((args.results as *mut i64).add(row * shots), shots),
            )
        };
        workers.for_each(outcomes, SHOTS_PER_TASK, |first, outcomes| {
            for (shot, outcome) in (first as u64..).zip(outcomes) {
                *outcome = match &guide {
                    Some(guide) => guide.outcome(uniform(key, shot)),
                    // SAFETY: the caller's promise is passed on.
                    None => unsafe { walk::<T>(args, row, uniform(key, shot)) },
                } as i64;
            }
        });
    })
}

/// The outcome at which the running sum of probabilities passes a share of their total.
unsafe fn walk<T: Wide>(args: &Sample, row: usize, share: f64) -> usize {
    let (top, mut left, mut outcome) = ((args.outcome_bits - 1) / TREE_BITS, share, 0);
    for level in (0..=top).rev() {
        // SAFETY: the caller's promise is passed on.
        let sums = unsafe { level_of::<T>(args, row, level) };
        let sums = &sums[outcome << TREE_BITS..][..sums.len().min(1 << TREE_BITS)];
        if level == top {
            left *= total(sums.iter());
        }
        // If rounding puts the draw past the total, the last branch with a nonzero probability is taken.
        let (mut chosen, mut before, mut sum) = (0, 0.0, 0.0);
        for (branch, chance) in sums.iter().map(|chance| chance.get().into()).enumerate() {
            if sum > left {
                break;
            }
            if chance > 0.0 {
                (chosen, before) = (branch, sum);
            }
            sum += chance;
        }
        (outcome, left) = (outcome << TREE_BITS | chosen, left - before);
    }
    outcome
}

/// Finds what [`walk`] does, in a step or two.
struct Guide {
    /// The running sums. The last outcome that can occur has an infinite one.
    sums: Vec<f64>,
    total: f64,
    /// The first outcome in each of so many equal parts of the total.
    starts: Vec<u32>,
}

impl Guide {
    fn new<T: Wide>(probabilities: &[Cell<T>]) -> Self {
        let (chances, mut total) = (probabilities.iter().map(|chance| f64::max(chance.get().into(), 0.0)), 0.0);
        let mut sums: Vec<f64> = Vec::with_capacity(probabilities.len());
        for chance in chances.clone() {
            total += chance;
            sums.push(total);
        }
        sums[chances.clone().rposition(|chance| chance > 0.0).unwrap_or(0)] = f64::INFINITY;
        let (parts, mut outcome) = (2 * sums.len(), 0);
        let start = |part: usize| {
            outcome = Self::first_past(&sums, outcome, part as f64 / parts as f64 * total);
            outcome as u32
        };
        Self { starts: (0..parts).map(start).collect(), sums, total }
    }

    fn first_past(sums: &[f64], mut outcome: usize, target: f64) -> usize {
        // The first step is too hard to predict for a branch.
        outcome += usize::from(sums[outcome] <= target);
        while sums[outcome] <= target {
            outcome += 1;
        }
        outcome
    }

    fn outcome(&self, share: f64) -> usize {
        let start = self.starts[(share * self.starts.len() as f64) as u32 as usize];
        Self::first_past(&self.sums, start as usize, (share * self.total).min(f64::MAX))
    }
}

/// Splits the shots at each node of a binary tree of the outcomes, by a binomial draw.
pub(super) unsafe fn frequencies<T: Wide>(args: &Sample) -> Result<()> {
    let low_bits = args.outcome_bits.min(TASK_OUTCOME_BITS);
    let (high_bits, all) = (args.outcome_bits - low_bits, args.draws.shots as f64);
    for_each((args.draws.count as usize) << high_bits, BINOMIAL_COST << low_bits, |_, task| {
        let (row, high) = (task >> high_bits, task % (1 << high_bits));
        // SAFETY: each task has its own outcomes.
        let (key, shares) = unsafe { (key_of_row(&args.draws, row), row_at::<T>(args.results, task, 1 << low_bits)) };
        // Of the shots whose outcomes begin with `node`, those in which the next bit is 1.
        let ones = |bit: u32, node: usize, shots: f64| {
            let within = bit % TREE_BITS;
            // SAFETY: the caller's promise is passed on.
            let sums = &unsafe { level_of::<T>(args, row, bit / TREE_BITS) }[node << (within + 1)..];
            let [low, high] = [0, 1].map(|half| total(sums[half << within..][..1 << within].iter()));
            binomial(hash(key, 1 << (args.outcome_bits - bit - 1) | node as u64), shots, high / (low + high))
        };
        let shots = (0..high_bits).rev().fold(all, |shots, bit| {
            let ones = if shots > 0.0 { ones(low_bits + bit, high >> bit >> 1, shots) } else { shots };
            if high >> bit & 1 == 1 { ones } else { shots - ones }
        });
        share_out(shares, high, [shots, all], &ones);
    })
}

fn share_out<T: Wide>(shares: &[Cell<T>], node: usize, [shots, all]: [f64; 2], ones: &impl Fn(u32, usize, f64) -> f64) {
    if shares.len() == 1 || shots == 0.0 || shots.is_nan() {
        return shares.iter().for_each(|share| share.set(T::of(shots / all)));
    }
    let (low, high) = shares.split_at(shares.len() / 2);
    let count = ones(low.len().ilog2(), node, shots);
    share_out(low, 2 * node, [shots - count, all], ones);
    share_out(high, 2 * node + 1, [count, all], ones);
}
