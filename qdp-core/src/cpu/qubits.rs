//! The one-qubit states that a product state is made of, worked out for many rows at a time.

use std::ops::Range;

use num_complex::Complex64;

use super::batch::Batch;
use super::phasors::to_phasors;
use super::simd::{nan, vectorised};
use crate::base::turns::to_turns;
use crate::starts::{Matrix, ProductGate};

/// The amplitudes of |0> and |1>.
pub(super) type Qubit = [Complex64; 2];

/// Qubits in a group: enough to fill the vectors, few enough that arithmetic and stores take turns quickly.
const GROUP: usize = 128;

/// Some rows' qubits, row after row, each in the order of the index's bits.
pub(super) struct Qubits {
    per_row: usize,
    len: usize,
    /// The cosine and sine of each gate's angle; NaN throughout a bad row.
    phasors: [Complex64; GROUP],
    states: [Qubit; GROUP],
}

impl Qubits {
    /// Calls `visit(first_row, qubits)` for groups that cover `rows`.
    pub fn for_each_group(batch: &Batch, gate: &ProductGate, rows: Range<usize>, mut visit: impl FnMut(usize, &Self)) {
        let (per_row, width) = (batch.plan.num_qubits, batch.plan.width);
        let mut group =
            Self { per_row, len: 0, phasors: [Complex64::ZERO; GROUP], states: [[Complex64::ZERO; 2]; GROUP] };
        let (most, mut angles) = (GROUP / per_row, [0; GROUP]);
        batch.read(rows, width, |first_row, run| {
            for (first_row, values) in (first_row..).step_by(most).zip(run.chunks(most * width)) {
                group.fill(batch, gate, values, &mut angles);
                visit(first_row, &group);
            }
        });
    }

    pub fn states(&self) -> &[Qubit] {
        &self.states[..self.len]
    }

    /// Counted from the group's first row.
    pub fn bad_rows(&self) -> impl Iterator<Item = usize> {
        (0..self.len / self.per_row).filter(|row| self.phasors[row * self.per_row].re.is_nan())
    }

    /// Writes the derivative, by its column's value, of each qubit from `first` on.
    pub fn derivatives(&self, gate: &ProductGate, first: usize, derivatives: &mut [Qubit]) {
        for (derivative, &phasor) in derivatives.iter_mut().zip(&self.phasors[first..]) {
            let (step, turn) = (matrix(gate, 1.0, phasor), matrix(gate, 0.0, phasor * Complex64::new(0.0, gate.scale)));
            let mut state = [step[0][0], step[1][0]];
            *derivative = [turn[0][0], turn[1][0]];
            for _ in 1..gate.repeats {
                let (carried, new) = (apply(&step, *derivative), apply(&turn, state));
                (*derivative, state) = ([carried[0] + new[0], carried[1] + new[1]], apply(&step, state));
            }
        }
    }

    /// `angles` stays zero for the qubits that rows have no column for.
    fn fill(&mut self, batch: &Batch, gate: &ProductGate, values: &[f64], angles: &mut [u64]) {
        let (plan, scale) = (batch.plan, gate.scale);
        self.len = values.len() / plan.width * self.per_row;
        for (values, angles) in values.chunks(plan.width).zip(angles.chunks_mut(self.per_row)) {
            for (qubit, value) in values.iter().enumerate() {
                angles[plan.qubit_of_bit(qubit)] = to_turns(scale * value);
            }
        }
        let (phasors, states) = (&mut self.phasors[..self.len], &mut self.states[..self.len]);
        to_phasors(batch.workers, angles, phasors);
        vectorised!(batch.workers, |_simd| {
            let finite =
                |values: &[f64]| values.iter().fold(true, |finite, value| finite & (scale * value).is_finite());
            if !finite(values) {
                let rows = values.chunks(plan.width).zip(phasors.chunks_mut(plan.num_qubits));
                rows.filter(|(values, _)| !finite(values)).for_each(|(_, phasors)| phasors.fill(nan()));
            }
            rotate(gate, phasors, states);
        })
    }
}

#[inline(always)]
fn rotate(gate: &ProductGate, phasors: &[Complex64], states: &mut [Qubit]) {
    for (state, &phasor) in states.iter_mut().zip(phasors) {
        let step = matrix(gate, 1.0, phasor);
        *state = [step[0][0], step[1][0]];
    }
    for _ in 1..gate.repeats {
        for (state, &phasor) in states.iter_mut().zip(phasors) {
            *state = apply(&matrix(gate, 1.0, phasor), *state);
        }
    }
    if gate.repeats > 16 {
        // The rounded gate is not quite unitary, and errs the same way each time, which by now would show.
        for [zero, one] in states {
            let correction = 1.5 - 0.5 * (zero.norm_sqr() + one.norm_sqr());
            (*zero, *one) = (*zero * correction, *one * correction);
        }
    }
}

#[inline(always)]
fn matrix(gate: &ProductGate, constant: f64, phasor: Complex64) -> Matrix {
    let entry = |i: usize, j: usize| {
        gate.constant[i][j] * constant + gate.cosine[i][j] * phasor.re + gate.sine[i][j] * phasor.im
    };
    [[entry(0, 0), entry(0, 1)], [entry(1, 0), entry(1, 1)]]
}

#[inline(always)]
fn apply([upper, lower]: &Matrix, [zero, one]: Qubit) -> Qubit {
    [upper[0] * zero + upper[1] * one, lower[0] * zero + lower[1] * one]
}
