//! The diagonal `D` of the layered family: a row's phases are a quadratic form in the bits of the index.

use num_complex::Complex;
use pulp::Simd;

use super::batch::Batch;
use super::hadamard::{BLOCK, BLOCK_BITS};
use super::phasors::to_phasors;
use super::simd::{Aligned, Real, WIDEST_PACK, nan, vectorised};
use super::workers::Workers;
use crate::array::MAX_QUBITS;
use crate::base::turns::to_turns;
use crate::compiler::Plan;
use crate::starts::{Phases, all_pairs};

/// A phase gate on two qubits, or on one if both are the same.
struct Term {
    qubits: (usize, usize),
    bits: (usize, usize),
    count: u8,
}

pub(super) struct Diagonal<'a> {
    phases: &'a Phases,
    /// One for each qubit, then those of the pairs that are entangled.
    terms: Vec<Term>,
    num_qubits: usize,
}

/// `constant + Σ weights[slot(j, k)] b_j b_k` over the bits `j <= k`, in turns.
pub(super) struct Form {
    constant: u64,
    weights: [u64; slot(0, MAX_QUBITS)],
}

/// A block's entries are those of its state's first block, times one factor for each half of their index.
pub(super) struct Factors<T> {
    pub of_low: Aligned<Complex<T>, SIDE>,
    pub of_high: Aligned<Complex<T>, SIDE>,
}

const SIDE_BITS: usize = BLOCK_BITS / 2;
pub(super) const SIDE: usize = 1 << SIDE_BITS;
const _: () = assert!(SIDE * SIDE == BLOCK);

const fn slot(low: usize, high: usize) -> usize {
    high * (high + 1) / 2 + low
}

/// All ones in the lanes whose index has the bit.
const LANE_MASKS: [[u64; WIDEST_PACK]; 3] =
    [[0, !0, 0, !0, 0, !0, 0, !0], [0, 0, !0, !0, 0, 0, !0, !0], [0, 0, 0, 0, !0, !0, !0, !0]];

impl<'a> Diagonal<'a> {
    pub fn new(plan: &Plan, phases: &'a Phases) -> Self {
        let term = |(j, k), count| {
            let (a, b) = (plan.qubit_of_bit(j), plan.qubit_of_bit(k));
            Term { qubits: (j, k), bits: (a.min(b), a.max(b)), count }
        };
        let mut terms: Vec<_> = (0..plan.num_qubits).map(|k| term((k, k), 1)).collect();
        match phases {
            Phases::Listed => terms.extend(all_pairs(plan.num_qubits).map(|pair| term(pair, 1))),
            Phases::Parities(parities) => terms.extend(parities.pairs.iter().map(|&(pair, count)| term(pair, count))),
        }
        Self { phases, terms, num_qubits: plan.num_qubits }
    }

    /// Writes the entries for the batch's amplitudes from `first` on, which are whole rows or the first block of a
    /// row. Those of a bad row are NaN. Gives the first such row, and leaves the last row's phases in `form`.
    /// Not inlined, to keep its scratch off the caller's stack.
    #[inline(never)]
    pub fn fill<T: Real>(
        &self,
        batch: &Batch,
        first: usize,
        entries: &mut [Complex<T>],
        form: &mut Form,
    ) -> Option<usize> {
        let mut angles = Aligned::<u64, { BLOCK + WIDEST_PACK }>::zeroed();
        let (rows, bits, mut bad) = (batch.rows_of(first, entries.len()), self.num_qubits.min(BLOCK_BITS), Vec::new());
        batch.read(rows.clone(), batch.plan.width, |first_row, run| {
            let (form, angles, bad) = (&mut *form, &mut angles.0, &mut bad);
            vectorised!(batch.workers, |simd| for (row, values) in
                (first_row - rows.start..).zip(run.chunks(batch.plan.width))
            {
                if !self.set_form(values, form) {
                    bad.push(row);
                }
                form.tabulate(simd, bits, &mut angles[row << bits..]);
            })
        });
        to_phasors(batch.workers, &angles.0, entries);
        bad.iter().for_each(|row| entries[row << bits..][..1 << bits].fill(nan()));
        bad.first().map(|row| rows.start + row)
    }

    /// Says whether the row is good.
    #[inline(always)]
    fn set_form(&self, values: &[f64], form: &mut Form) -> bool {
        let mut finite = true;
        let Phases::Parities(parities) = self.phases else {
            for (term, &value) in self.terms.iter().zip(values) {
                finite &= value.is_finite();
                form.weights[slot(term.bits.0, term.bits.1)] = to_turns(value);
            }
            form.constant = 0;
            return finite;
        };
        // An angle is halved before it is reduced, as half of a reduced one could be off by half a turn.
        let mut halves = 0u64;
        let mut reduce = |angle: f64, count: u8| {
            finite &= angle.is_finite();
            let half = to_turns(0.5 * angle).wrapping_mul(count.into());
            halves = halves.wrapping_add(half);
            half << 1
        };
        let (singles, pairs) = self.terms.split_at(self.num_qubits);
        for (&Term { bits: (bit, _), .. }, value) in singles.iter().zip(values) {
            form.weights[slot(bit, bit)] = reduce(parities.scale * value, 1);
        }
        for &Term { qubits: (j, k), bits: (low, high), count } in pairs {
            let weight = reduce(parities.scale * ((values[j] - parities.shift) * (values[k] - parities.shift)), count);
            // j xor k = j + k - 2 j k
            form.add(slot(low, low), weight);
            form.add(slot(high, high), weight);
            form.weights[slot(low, high)] = (weight << 1).wrapping_neg();
        }
        form.constant = if parities.centred { halves.wrapping_neg() } else { 0 };
        finite
    }

    /// Writes a row's gradient, given `spectrum(mask)`: the sum, over amplitudes, of the gradient by each one's
    /// phase, negated where its index has an odd number of the mask's bits.
    pub fn gradient(&self, values: &[f64], spectrum: impl Fn(usize) -> f64, grads: &mut [f64]) {
        let total = spectrum(0);
        grads.fill(0.0);
        for (column, &Term { qubits: (j, k), bits: (low, high), count }) in self.terms.iter().enumerate() {
            let (low, high) = (1 << low, 1 << high);
            let Phases::Parities(parities) = self.phases else {
                grads[column] = 0.25 * (total - spectrum(low) - spectrum(high) + spectrum(low ^ high));
                continue;
            };
            let uncentred = if parities.centred { 0.0 } else { total };
            let by_angle = 0.5 * (uncentred - spectrum(low | high)) * parities.scale * f64::from(count);
            if j == k {
                grads[j] += by_angle;
            } else {
                grads[j] += by_angle * (values[k] - parities.shift);
                grads[k] += by_angle * (values[j] - parities.shift);
            }
        }
    }
}

impl Form {
    pub const ZERO: Self = Self { constant: 0, weights: [0; _] };

    /// What the bits of `index` above a block add to the constant, and to the weight of each bit within it.
    fn shifts(&self, index: usize) -> (u64, [u64; BLOCK_BITS]) {
        let set = || (BLOCK_BITS..MAX_QUBITS).filter(|bit| index >> bit & 1 == 1);
        let (mut constant, mut steps) = (0u64, [0u64; BLOCK_BITS]);
        for high in set() {
            let weights = &self.weights[slot(0, high)..=slot(high, high)];
            steps.iter_mut().zip(weights).for_each(|(step, &weight)| *step = step.wrapping_add(weight));
            constant = set().filter_map(|low| weights.get(low)).fold(constant, |sum, &weight| sum.wrapping_add(weight));
        }
        (constant, steps)
    }

    /// The entries of the block that starts at `index`. Not inlined, to keep its scratch off the caller's stack.
    #[inline(never)]
    pub fn entries<T: Real>(&self, workers: Workers, index: usize) -> Box<Aligned<Complex<T>, BLOCK>> {
        let (constant, steps) = self.shifts(index);
        let mut form = Self { constant: self.constant.wrapping_add(constant), weights: self.weights };
        steps.into_iter().enumerate().for_each(|(bit, step)| form.add(slot(bit, bit), step));
        let (mut angles, mut entries) = (Aligned::<u64, BLOCK>::zeroed(), Aligned::boxed());
        let (form, table) = (&form, &mut angles.0);
        vectorised!(workers, |simd| form.tabulate(simd, BLOCK_BITS, table));
        to_phasors(workers, &angles.0, &mut entries.0);
        entries
    }

    /// The factors of the block that starts at `index`, which take far fewer sines than its entries.
    pub fn factors<T: Real>(&self, workers: Workers, index: usize) -> Factors<T> {
        let ((constant, steps), mut angles) = (self.shifts(index), [[0u64; SIDE]; 2]);
        angles[1][0] = constant;
        let mut factors = Factors { of_low: Aligned::zeroed(), of_high: Aligned::zeroed() };
        let halves = angles.iter_mut().zip(steps.chunks(SIDE_BITS)).zip([&mut factors.of_low, &mut factors.of_high]);
        for ((angles, steps), factors) in halves {
            for (bit, &step) in steps.iter().enumerate() {
                let (without, with) = angles.split_at_mut(1 << bit);
                with.iter_mut().zip(without).for_each(|(with, without)| *with = without.wrapping_add(step));
            }
            to_phasors(workers, angles, &mut factors.0);
        }
        factors
    }

    #[inline(always)]
    fn add(&mut self, slot: usize, weight: u64) {
        self.weights[slot] = self.weights[slot].wrapping_add(weight);
    }

    /// Writes the form's value for each index of `bits` bits, and at least a whole vector of them.
    #[inline(always)]
    fn tabulate<S: Simd>(&self, simd: S, bits: usize, angles: &mut [u64]) {
        let (angles, lane_bits) = (S::as_mut_simd_u64s(angles).0, S::U64_LANES.ilog2() as usize);
        angles[0] = simd.splat_u64s(self.constant);
        for high in 0..lane_bits {
            angles[0] = simd.add_u64s(angles[0], where_set(simd, high, self.step(simd, high, high)));
        }
        for high in lane_bits..bits {
            let (without, with) = angles.split_at_mut(1 << (high - lane_bits));
            with[0] = simd.add_u64s(without[0], self.step(simd, high, lane_bits));
            // The second difference along two bits is their weight, wherever it is taken.
            for low in lane_bits..high {
                let (len, weight) = (1 << (low - lane_bits), simd.splat_u64s(self.weights[slot(low, high)]));
                let ((neither, only_low), (only_high, both)) = (without.split_at(len), with.split_at_mut(len));
                for (((both, &only_high), &only_low), &neither) in
                    both.iter_mut().zip(&*only_high).zip(only_low).zip(neither)
                {
                    *both = simd.add_u64s(simd.add_u64s(simd.sub_u64s(only_low, neither), weight), only_high);
                }
            }
        }
    }

    /// What setting the bit `high` adds in each lane, counting its pairs with the lowest `lane_bits` bits.
    #[inline(always)]
    fn step<S: Simd>(&self, simd: S, high: usize, lane_bits: usize) -> S::u64s {
        let mut step = simd.splat_u64s(self.weights[slot(high, high)]);
        for low in 0..lane_bits {
            step = simd.add_u64s(step, where_set(simd, low, simd.splat_u64s(self.weights[slot(low, high)])));
        }
        step
    }
}

#[inline(always)]
fn where_set<S: Simd>(simd: S, bit: usize, values: S::u64s) -> S::u64s {
    simd.and_u64s(values, S::as_simd_u64s(&LANE_MASKS[bit]).0[0])
}
