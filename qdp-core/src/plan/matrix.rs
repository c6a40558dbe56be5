//! The matrices of one-qubit gates.

use num_complex::Complex64;
use qdp_kernels::circuit::FactorKind;

pub(crate) type Matrix = [[Complex64; 2]; 2];

pub(crate) const IDENTITY: Matrix = [[Complex64::ONE, Complex64::ZERO], [Complex64::ZERO, Complex64::ONE]];

pub(crate) fn adjoint(&[[a, b], [c, d]]: &Matrix) -> Matrix {
    [[a.conj(), c.conj()], [b.conj(), d.conj()]]
}

pub(crate) fn product(left: &Matrix, &[[a, b], [c, d]]: &Matrix) -> Matrix {
    left.map(|[first, second]| [first * a + second * c, first * b + second * d])
}

/// `exp(-i angle G)`, for the generator that `kind` names.
pub(crate) fn rotation_matrix(kind: FactorKind, angle: f64) -> Matrix {
    let (sin, cos) = angle.sin_cos();
    let (real, phase, zero) = (Complex64::from(cos), Complex64::new(cos, -sin), Complex64::ZERO);
    match kind {
        FactorKind::X => [[real, Complex64::new(0.0, -sin)], [Complex64::new(0.0, -sin), real]],
        FactorKind::Y => [[real, (-sin).into()], [sin.into(), real]],
        FactorKind::Z => [[phase, zero], [zero, phase.conj()]],
        FactorKind::Identity => [[phase, zero], [zero, phase]],
        FactorKind::One => [[Complex64::ONE, zero], [zero, phase]],
        FactorKind::Matrix => unreachable!("a matrix has no angle"),
    }
}
