//! The part of `lower` for unitary gates. CNOTs gather a Pauli word onto one qubit, and a controlled rotation is two
//! half rotations between controlled NOTs. A matrix that is large or not constant multiplies the density matrix itself.

use std::f64::consts::FRAC_1_SQRT_2;

use num_complex::Complex64;
use qdp_kernels::circuit::FactorKind::{self, One, X, Y, Z};

use super::Lowering;
use crate::compiler::ir::{self, Constants, Control, DenseOp, Entries, NOT, Numbers, ScaledAngle};
use crate::compiler::mixed::ops::{Action, Factor, Op};
use crate::compiler::mixed::transfer::Transfer;
use crate::starts::{Matrix, rotation_matrix};

/// A constant matrix on up to this many qubits, its controls included, is applied as its transfer matrix.
const MOST_DENSE_QUBITS: usize = 3;

/// The reflection that exchanges the axes of two matrices whose eigenvalues are 1 and -1.
fn exchanging(a: Matrix, b: Matrix) -> Matrix {
    let norm = (a[0][0] + b[0][0]).norm().hypot((a[0][1] + b[0][1]).norm());
    [0, 1].map(|i| [0, 1].map(|j| (a[i][j] + b[i][j]) / norm))
}

fn pauli(axis: FactorKind) -> Matrix {
    rotation_matrix(axis, std::f64::consts::FRAC_PI_2).map(|row| row.map(|entry| entry * Complex64::I))
}

impl Lowering<'_> {
    pub(super) fn add_unitary(&mut self, ir::Op { action, mut controls }: ir::Op) {
        match action {
            ir::Action::Rotation { mut generator, angle } => {
                controls.extend(generator.iter().filter(|letter| letter.1 == One).map(|letter| (letter.0, true)));
                generator.retain(|letter| matches!(letter.1, X | Y | Z));
                self.add_rotation(&generator, angle, &controls);
            }
            ir::Action::Matrix { qubits, entries } => self.add_matrix(&qubits, &entries, &controls),
            ir::Action::Dense(dense) => self.add_dense(dense, &controls),
            ir::Action::Shear { .. } => unreachable!("derivatives come after this pass"),
        }
    }

    fn add_fixed(&mut self, matrix: Matrix, qubit: usize) {
        self.add_map(qubit, Factor::Fixed(Transfer::of_kraus(matrix.as_flattened(), 1)));
    }

    fn add_not(&mut self, target: usize, controls: &[Control]) {
        self.add_matrix(&[target], NOT.as_flattened(), controls);
    }

    fn add_matrix(&mut self, qubits: &[usize], entries: &[Complex64], controls: &[Control]) {
        match (entries, controls) {
            (&[a, b, c, d], []) => self.add_fixed([[a, b], [c, d]], qubits[0]),
            // A reflection is a NOT in another basis, which is found accurately unless it is near the opposite one.
            (&[a, b, c, d], &[(control, value)])
                if (a.im, a, b) == (0.0, -d, c.conj())
                    && (a.norm_sqr() + b.norm_sqr() - 1.0).abs() < 1e-15
                    && b.re > -FRAC_1_SQRT_2 =>
            {
                let change = |this: &mut Self| {
                    if [[a, b], [c, d]] != NOT {
                        this.add_fixed(exchanging(NOT, [[a, b], [c, d]]), qubits[0]);
                    }
                    if !value {
                        this.add_fixed(NOT, control);
                    }
                };
                change(self);
                self.add(Action::Pair {
                    digits: [control, qubits[0]].map(|qubit| self.digit(qubit)),
                    is_cnot: true,
                    factor: 1.0,
                });
                change(self);
            }
            _ if qubits.len() + controls.len() <= MOST_DENSE_QUBITS => {
                let (size, whole) = (1 << qubits.len(), 1 << (qubits.len() + controls.len()));
                let acting: usize =
                    controls.iter().enumerate().map(|(bit, control)| usize::from(control.1) << bit).sum();
                let entry = |at: usize| match (at / whole, at % whole) {
                    (i, j) if (i / size, j / size) == (acting, acting) => entries[i % size * size + j % size],
                    (i, j) => f64::from(i == j).into(),
                };
                let all: Vec<_> = qubits.iter().copied().chain(controls.iter().map(|control| control.0)).collect();
                self.add_kraus(&all, &(0..whole * whole).map(entry).collect::<Vec<_>>());
            }
            _ => {
                let numbers = Numbers::Constants(Constants(bytemuck::cast_slice(entries).into()));
                let entries = Entries { numbers, parts: 2, is_column: false, is_change: false }.into();
                self.add_dense(
                    DenseOp { qubits: qubits.into(), entries, is_adjoint: false, tangents: Vec::new() },
                    controls,
                );
            }
        }
    }

    /// U ρ U† is U on the lines of the density matrix, and its conjugate on the columns.
    fn add_dense(&mut self, dense: DenseOp, controls: &[Control]) {
        let all: Vec<_> = dense.qubits.iter().copied().chain(controls.iter().map(|control| control.0)).collect();
        let when = std::mem::take(&mut self.when);
        self.enter_matrix_form(&all);
        self.add(Action::Unfold(self.digits(&all)));
        for side in [1, 0] {
            let qubits = dense.qubits.iter().map(|&qubit| self.digit(qubit)[side].into()).collect();
            let controls = controls.iter().fold(when, |all, &(qubit, value)| all.and(self.digit(qubit)[side], value));
            self.form.ops.push(Op::new(
                Action::Product { dense: DenseOp { qubits, ..dense.clone() }, conjugates: side == 0 },
                controls,
            ));
        }
        self.add(Action::Fold(self.digits(&all)));
        self.leave_matrix_form(&all);
        self.when = when;
    }

    fn add_rotation(&mut self, word: &[(usize, FactorKind)], angle: ScaledAngle, controls: &[Control]) {
        match (word, controls) {
            // A global phase cancels.
            ([], []) => {}
            // A control is the projector (1 ± Z) / 2.
            ([], [others @ .., (control, value)]) => {
                self.add_rotation(&[(*control, Z)], angle.times(if *value { -0.5 } else { 0.5 }), others);
                self.add_rotation(&[], angle.times(0.5), others);
            }
            (&[(qubit, axis)], []) if angle.value.is_none() => {
                self.add_fixed(rotation_matrix(axis, angle.scale), qubit)
            }
            (&[(qubit, axis)], []) => self.add_map(qubit, Factor::Turn(axis, angle.times(2.0))),
            (&[(qubit, Y | Z)], _) => {
                for half in [0.5, -0.5] {
                    self.add_rotation(word, angle.times(half), &[]);
                    self.add_not(qubit, controls);
                }
            }
            _ => {
                let change_bases = |this: &mut Self| {
                    let others = word.iter().filter(|letter| letter.1 != Z);
                    others.for_each(|&(qubit, axis)| this.add_fixed(exchanging(pauli(axis), pauli(Z)), qubit));
                };
                change_bases(self);
                word.windows(2).for_each(|pair| self.add_not(pair[1].0, &[(pair[0].0, true)]));
                self.add_rotation(&[(word[word.len() - 1].0, Z)], angle, controls);
                word.windows(2).rev().for_each(|pair| self.add_not(pair[1].0, &[(pair[0].0, true)]));
                change_bases(self);
            }
        }
    }
}
