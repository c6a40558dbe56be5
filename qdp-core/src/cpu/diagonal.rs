//! The diagonal `D` of the layered family: a row's phases are a quadratic form in the bits of the index.

use num_complex::Complex;
use pulp::Simd;

use super::batch::Batch;
use super::hadamard::{BLOCK, BLOCK_BITS};
use super::simd::{Aligned, Real, WIDEST_PACK, nan, vectorised};
use super::turns::{to_phasors, to_turns};
use crate::plan::{MAX_QUBITS, Phases, Plan, all_pairs};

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
struct Form {
    constant: u64,
    weights: [u64; slot(0, MAX_QUBITS)],
}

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
        let pairs = all_pairs(plan.num_qubits).enumerate().map(|(index, pair)| match phases {
            Phases::Listed => term(pair, 1),
            Phases::Parities(parities) => term(pair, parities.counts[index]),
        });
        let terms = (0..plan.num_qubits).map(|k| term((k, k), 1)).chain(pairs.filter(|term| term.count > 0)).collect();
        Self { phases, terms, num_qubits: plan.num_qubits }
    }

    /// Writes the entries for the batch's amplitudes from `first` on, which are whole rows or one block of a row.
    /// Those of a bad row are NaN. Gives the first such row.
    pub fn fill<T: Real>(&self, batch: &Batch, first: usize, entries: &mut [Complex<T>]) -> Option<usize> {
        let mut angles = Aligned::<u64, { BLOCK + WIDEST_PACK }>::zeroed();
        let mut form = Form { constant: 0, weights: [0; _] };
        let (rows, bits, mut bad) = (batch.rows_of(first, entries.len()), self.num_qubits.min(BLOCK_BITS), Vec::new());
        batch.read(rows.clone(), batch.plan.width, |first_row, run| {
            let (form, angles, bad) = (&mut form, &mut angles.0, &mut bad);
            vectorised!(batch.workers, |simd| for (row, values) in
                (first_row - rows.start..).zip(run.chunks(batch.plan.width))
            {
                if !self.set_form(values, form) {
                    bad.push(row);
                }
                form.fix_bits(bits..self.num_qubits, first);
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
    #[inline(always)]
    fn add(&mut self, slot: usize, weight: u64) {
        self.weights[slot] = self.weights[slot].wrapping_add(weight);
    }

    /// Gives the highest bits the values that they have in `index`, leaving a form in the others.
    #[inline(always)]
    fn fix_bits(&mut self, bits: std::ops::Range<usize>, index: usize) {
        for high in bits.rev().filter(|bit| index >> bit & 1 == 1) {
            self.constant = self.constant.wrapping_add(self.weights[slot(high, high)]);
            (0..high).for_each(|low| self.add(slot(low, low), self.weights[slot(low, high)]));
        }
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
