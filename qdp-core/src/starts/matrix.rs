//! The matrices of one-qubit gates.

use std::ops::Neg;

use num_complex::Complex64;
use qdp_kernels::circuit::FactorKind;

pub(crate) type Matrix = [[Complex64; 2]; 2];

pub(crate) const IDENTITY: Matrix = [[Complex64::ONE, Complex64::ZERO], [Complex64::ZERO, Complex64::ONE]];

pub(crate) fn adjoint(&[[a, b], [c, d]]: &Matrix) -> Matrix {
    [[a.conj(), c.conj()], [b.conj(), d.conj()]]
}

/// `exp(-i angle G)`, for the generator that `kind` names.
pub(crate) fn rotation_matrix(kind: FactorKind, angle: f64) -> Matrix {
    let (sin, cos) = angle.sin_cos();
    rotation_entries(kind, [0.0, 1.0, cos, sin]).map(|row| row.map(|[re, im]| Complex64::new(re, im)))
}

/// The real and imaginary parts of the same, in any type of number.
#[inline(always)]
pub(crate) fn rotation_entries<R: Copy + Neg<Output = R>>(
    kind: FactorKind,
    [o, one, cos, sin]: [R; 4],
) -> [[[R; 2]; 2]; 2] {
    let (real, phase, zero) = ([cos, o], [cos, -sin], [o, o]);
    match kind {
        FactorKind::X => [[real, [o, -sin]], [[o, -sin], real]],
        FactorKind::Y => [[real, [-sin, o]], [[sin, o], real]],
        FactorKind::Z => [[phase, zero], [zero, [cos, sin]]],
        FactorKind::Identity => [[phase, zero], [zero, phase]],
        FactorKind::One => [[[one, o], zero], [zero, phase]],
        FactorKind::Matrix => unreachable!("a matrix has no angle"),
    }
}
