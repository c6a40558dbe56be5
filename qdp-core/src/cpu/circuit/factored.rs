//! Two to four gates on different qubits, with less arithmetic than each would take by itself.
//!
//! A unitary `[[a, b], [c, d]]` is `diag(a, d) [[1, r], [-conj(r), 1]]`, with the *ratio* r = b/a. The second factor
//! takes one complex product for each amplitude, and the gates' diagonals make one table. Four gates then take five
//! products, and not eight.

use pulp::Simd;
use qdp_kernels::circuit::{Stage, WINDOW, WINDOW_BITS, WindowOp};

use super::gates::{Matrix, lane_matrix};
use super::group::Group;
use super::lanes::{Amplitudes, Lanes, Stored, Wide};
use super::windows::{Bases, Block, index_in_window};
use crate::base::random::uniform;
use crate::cpu::simd::{Aligned, signs, vectorised};

/// A large ratio loses no digits, but amplitudes grow by it until the table scales them. This keeps them within 2^40.
const LEAST_DIAGONAL: f64 = 1.0 / 1024.0;

/// Makes a matrix the identity in the lanes where it cannot be factored, and gives the mask of those. Each lane is
/// judged by itself, so that no row's bits depend on its neighbours.
#[inline(always)]
fn take_out_small_diagonals<T: Wide, S: Simd, const PARTS: usize>(matrix: &mut Matrix<T, S, PARTS>) -> u32 {
    let (a, simd) = (matrix[0], matrix[0].re.0);
    let (zero, one) = (Lanes::zero(simd), Lanes::from_fn(simd, |_| T::one()));
    let least = Lanes::from_fn(simd, |_| T::of(LEAST_DIAGONAL * LEAST_DIAGONAL));
    let small = signs::<_, T>(a.real_product(a, -least).1);
    for (entry, identity) in matrix.iter_mut().zip([one, zero, zero, one]) {
        *entry = Amplitudes::real(identity).in_lanes_or(small, *entry);
    }
    small
}

/// Sets a gate's ratio and gives its diagonal, in one half of the lanes.
///
/// A rounding error that came again in each layer of a circuit would pile up past the error bound. So this works in
/// float64, moves the ratio by a `dither` that differs from gate to gate, and fits the diagonal to the rounded ratio.
#[inline(always)]
fn factor_gate<T: Wide, S: Simd, const PARTS: usize>(
    [a, b, c, d]: &Matrix<T, S, PARTS>,
    half: usize,
    dither: f64,
    ratio: &mut Amplitudes<T, S, PARTS>,
) -> [Amplitudes<f64, S, PARTS>; 2] {
    let ([a, b, c, d], simd) = ([a.widened(half), b.widened(half), c.widened(half), d.widened(half)], a.re.0);
    let splat = |value| Lanes::<f64, S>::from_fn(simd, |_| value);
    let [of_a, of_d] = [a.real_product(a, splat(-0.0)), d.real_product(d, splat(-0.0))];
    let ratio = ratio.set_narrowed(half, b.times(a.conj()).scaled(splat(1.0 + dither) / of_a));
    let projection = splat(1.0) / ratio.real_product(ratio, splat(1.0));
    // A step of Newton's method gives each row the norm that it had before its entries were rounded.
    let upper = b.real_product(b, of_a).mul_add(splat(-0.5), splat(1.5)) * projection;
    let lower = c.real_product(c, of_d).mul_add(splat(-0.5), splat(1.5)) * projection;
    let opposite = Amplitudes { re: -ratio.re, im: -ratio.im };
    [b.mul_add(ratio.conj(), a).scaled(upper), c.mul_add(opposite, d).scaled(lower)]
}

/// Vectors have only their lanes' alignment, and would otherwise straddle cache lines.
#[repr(C, align(64))]
pub(super) struct Factored<T: Wide, S: Simd, const PARTS: usize> {
    ratios: [Amplitudes<T, S, PARTS>; WINDOW_BITS],
    /// The product of the diagonals at each index of a window.
    scales: [Amplitudes<T, S, PARTS>; WINDOW],
}

impl<T: Wide, S: Simd, const PARTS: usize> Factored<T, S, PARTS> {
    #[inline(always)]
    pub fn zero(simd: S) -> Self {
        let none = Amplitudes::real(Lanes::zero(simd));
        Self { ratios: [none; _], scales: [none; _] }
    }

    /// Becomes these gates, or their adjoints. Gives for each the mask of the lanes in which it is left out.
    pub fn factor(
        &mut self,
        group: &Group<T, S>,
        stage: &Stage,
        ops: &[WindowOp],
        is_adjoint: bool,
    ) -> [u32; WINDOW_BITS] {
        vectorised!(@apart group.simd, {
            let (halves, one) = (Lanes::<T, S>::LEN / Lanes::<f64, S>::LEN, Lanes::from_fn(group.simd, |_| 1.0));
            let diagonals = &mut Aligned([[[Amplitudes::<f64, S, PARTS>::real(one); 2]; WINDOW_BITS]; 2]).0;
            let mut left_out = [0; WINDOW_BITS];
            for (gate, op) in ops.iter().enumerate() {
                let mut matrix = lane_matrix(group, stage, op, is_adjoint);
                left_out[gate] = take_out_small_diagonals(&mut matrix);
                let dither = T::epsilon().into() * (uniform(0, op.operand.into()) - 0.5);
                for (half, diagonals) in diagonals[..halves].iter_mut().enumerate() {
                    diagonals[gate] = factor_gate(&matrix, half, dither, &mut self.ratios[gate]);
                }
            }
            for (half, [a, b, c, d]) in diagonals[..halves].iter().enumerate() {
                let low = [a[0].times(b[0]), a[1].times(b[0]), a[0].times(b[1]), a[1].times(b[1])];
                for (index, scales) in self.scales.as_chunks_mut::<4>().0.iter_mut().enumerate() {
                    let high = c[index % 2].times(d[index / 2]);
                    for (scale, low) in scales.iter_mut().zip(&low) {
                        scale.set_narrowed(half, low.times(high));
                    }
                }
            }
            left_out
        })
    }

    /// Applies the gates to a block, and prefetches the next.
    #[inline(always)]
    pub fn apply(&self, num_gates: usize, block: &Block<Stored<T, S, PARTS>>, next: &Bases) {
        match num_gates {
            3 => self.apply_gates::<2, 2>(block, next),
            4 => self.apply_gates::<2, 4>(block, next),
            _ => {}
        }
        self.apply_gates::<0, 4>(block, next);
    }

    /// The gates 0 and 1 come last, and with them the scales.
    #[inline(always)]
    fn apply_gates<const FIRST: usize, const LEN: usize>(&self, block: &Block<Stored<T, S, PARTS>>, next: &Bases) {
        let (simd, ratios) = (self.scales[0].re.0, [self.ratios[FIRST], self.ratios[FIRST + 1]]);
        for (window, &next) in block.iter().zip(next) {
            for set in 0..WINDOW / LEN {
                let (mut values, mut places) = ([ratios[0]; LEN], [window.place(0); LEN]);
                for member in 0..LEN {
                    let index = index_in_window::<LEN>(FIRST, set, member);
                    places[member] = window.place(index);
                    values[member] = Amplitudes::load(simd, places[member].get());
                    if FIRST == 0 {
                        window.prefetch(next, index);
                    }
                }
                for (bit, &ratio) in ratios[..LEN.ilog2() as usize].iter().enumerate() {
                    let (old, of_rows) = (values, [ratio, Amplitudes { re: -ratio.re, ..ratio }]);
                    for (member, value) in values.iter_mut().enumerate() {
                        *value = of_rows[member >> bit & 1].mul_add(old[member ^ 1 << bit], *value);
                    }
                }
                for (member, value) in values.into_iter().enumerate() {
                    let scale = &self.scales[index_in_window::<LEN>(FIRST, set, member)];
                    places[member].set(if FIRST == 0 { scale.times(value) } else { value }.stored());
                }
            }
        }
    }
}

impl<T: Wide, S: Simd, const PARTS: usize> Amplitudes<T, S, PARTS> {
    /// As many lanes as a register holds in float64: all of them, or one half.
    #[inline(always)]
    fn widened(&self, half: usize) -> Amplitudes<f64, S, PARTS> {
        Amplitudes { re: self.re.widened(half), im: self.im.widened(half) }
    }

    /// Sets those lanes, and gives the values as they were rounded.
    #[inline(always)]
    fn set_narrowed(&mut self, half: usize, exact: Amplitudes<f64, S, PARTS>) -> Amplitudes<f64, S, PARTS> {
        self.re.set_narrowed(half, exact.re);
        if !Self::IS_REAL {
            self.im.set_narrowed(half, exact.im);
        }
        self.widened(half)
    }
}
