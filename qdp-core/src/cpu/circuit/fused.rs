//! Multiplies out the factors of fused gates, and carries sensitivities back through them. Each lane of a vector holds
//! a different row.

use pulp::Simd;
use qdp_kernels::circuit::{Factor, FactorKind, Fused, NONE};

use super::lanes::{Amplitudes, Lanes, Wide};
use super::row::Row;
use crate::base::turns::to_turns;
use crate::compiler::Level;
use crate::cpu::phasors::phasor;
use crate::starts::rotation_entries;

/// The most float64 values that a register holds.
pub(super) const ROWS: usize = 8;

/// A 2 x 2 matrix, row by row.
type Matrix<S> = [Amplitudes<f64, S>; 4];

/// A cache of cosines and sines, keyed by an angle's slot and scale. Many circuits rotate by the same feature again and
/// again.
type Recent<S> = [Option<((u32, f32), [Lanes<f64, S>; 2])>; 32];

pub(super) struct Fuser<'a, S> {
    pub simd: S,
    pub level: &'a Level,
    pub matrices: &'a [f64],
}

impl<S: Simd> Fuser<'_, S> {
    const LANES: usize = Lanes::<f64, S>::LEN;

    /// Fills each row's table from its values.
    #[inline(always)]
    pub fn forward<T: Wide>(&self, rows: &[Row<T>]) {
        for rows in rows.chunks(Self::LANES) {
            let recent = &mut [None; _];
            for fused in &self.level.fused {
                let (factors, entry) = (self.factors(fused), fused.entry as usize);
                if fused.is_shear != 0 {
                    for row in rows {
                        row.table[entry].set(T::of(factors.iter().map(|factor| row.angle(factor)).sum()));
                    }
                    continue;
                }
                if fused.is_term != 0 {
                    for row in rows {
                        let add = |sum: u64, factor| sum.wrapping_add(to_turns(row.angle(factor)));
                        row.table[entry].set(T::from_turns(factors.iter().fold(fused.turns, add)));
                    }
                    continue;
                }
                let matrix = self.gate(factors, rows, recent);
                for (lane, row) in rows.iter().enumerate() {
                    for ([re, im], value) in row.table[entry..][..8].as_chunks().0.iter().zip(&matrix) {
                        re.set(T::of(value.re.lane(lane)));
                        im.set(T::of(value.im.lane(lane)));
                    }
                }
            }
        }
    }

    /// Turns each row's sensitivities into the derivatives by its factors.
    #[inline(always)]
    pub fn backward<T: Wide>(&self, rows: &[Row<T>]) {
        for rows in rows.chunks(Self::LANES) {
            let recent = &mut [None; _];
            for fused in self.level.fused.iter().filter(|fused| fused.sensitivity != NONE) {
                let mut sensitivities = [[0.0; ROWS]; 4];
                for (lane, row) in rows.iter().enumerate() {
                    let count = if fused.is_term == 0 { 4 } else { 1 };
                    let own = &row.sensitivities[fused.sensitivity as usize..][..count];
                    sensitivities.iter_mut().zip(own).for_each(|(all, own)| all[lane] = own.get().into());
                }
                let [zero, one, x, y] = &sensitivities;
                let sensitivities = [self.gather(zero), self.gather(one), self.gather(x), self.gather(y)];
                self.carry_back(fused, sensitivities, rows, recent);
            }
        }
    }

    /// A gate's sensitivities form a Hermitian matrix H. If its last factor is a rotation with the generator G, the
    /// derivative by that angle is `scale * tr(G H)`. Going back past a factor M turns H into `M† H M`.
    #[inline(always)]
    fn carry_back<T: Wide>(
        &self,
        fused: &Fused,
        mut sensitivities: [Lanes<f64, S>; 4],
        rows: &[Row<T>],
        recent: &mut Recent<S>,
    ) {
        let (none, half) = (self.splat(0.0), self.splat(0.5));
        for (index, factor) in self.factors(fused).iter().enumerate().rev() {
            let ([zero, one, x, y], derivative) = (sensitivities, factor.derivative as usize);
            let trace = match factor.kind {
                FactorKind::X => x,
                FactorKind::Y => y,
                FactorKind::Z => zero - one,
                FactorKind::Identity => zero + one,
                FactorKind::One | FactorKind::Matrix => one,
            };
            for (lane, row) in rows.iter().enumerate().take_while(|_| factor.derivative != NONE) {
                if factor.kind == FactorKind::Matrix {
                    let exports = row.exports[derivative..][..4].iter();
                    exports.zip(&sensitivities).for_each(|(export, sensitivity)| export.set(sensitivity.lane(lane)));
                } else {
                    row.uses[derivative].set(f64::from(factor.scale) * trace.lane(lane));
                }
            }
            if index > 0 && fused.is_term == 0 {
                let (matrix @ [a, b, c, d], below) =
                    (self.matrix(factor, rows, recent), Amplitudes { re: x, im: y }.scaled(half));
                let h = [Amplitudes { re: zero, im: none }, below.conj(), below, Amplitudes { re: one, im: none }];
                let [zero, _, below, one] = product([a.conj(), c.conj(), b.conj(), d.conj()], product(h, matrix));
                sensitivities = [zero.re, one.re, below.re + below.re, below.im + below.im];
            }
        }
    }

    fn factors(&self, fused: &Fused) -> &[Factor] {
        &self.level.factors[fused.factors[0] as usize..fused.factors[1] as usize]
    }

    #[inline(always)]
    fn gate<T: Wide>(&self, factors: &[Factor], rows: &[Row<T>], recent: &mut Recent<S>) -> Matrix<S> {
        // A gate has at least one factor.
        let mut matrix = self.matrix(&factors[0], rows, recent);
        for factor in &factors[1..] {
            matrix = product(self.matrix(factor, rows, recent), matrix);
        }
        matrix
    }

    #[inline(always)]
    fn matrix<T: Wide>(&self, factor: &Factor, rows: &[Row<T>], recent: &mut Recent<S>) -> Matrix<S> {
        let mut matrix = [Amplitudes { re: self.splat(0.0), im: self.splat(0.0) }; 4];
        if factor.kind == FactorKind::Matrix {
            for (entry, &[re, im]) in matrix.iter_mut().zip(self.matrices[factor.source as usize..][..8].as_chunks().0)
            {
                *entry = Amplitudes { re: self.splat(re), im: self.splat(im) };
            }
            return matrix;
        }
        let [cosines, sines] = self.cosines_and_sines(factor, rows, recent);
        let parts = [self.splat(0.0), self.splat(1.0), cosines, sines];
        for (entry, &[re, im]) in matrix.iter_mut().zip(rotation_entries(factor.kind, parts).as_flattened()) {
            *entry = Amplitudes { re, im };
        }
        matrix
    }

    #[inline(always)]
    fn cosines_and_sines<T: Wide>(
        &self,
        factor: &Factor,
        rows: &[Row<T>],
        recent: &mut Recent<S>,
    ) -> [Lanes<f64, S>; 2] {
        let (angle, place) = ((factor.source, factor.scale), factor.source as usize % recent.len());
        if let Some((known, parts)) = recent[place]
            && known == angle
        {
            return parts;
        }
        let (mut turns, [mut cosines, mut sines]) = ([0; ROWS], [[0.0; ROWS]; 2]);
        turns.iter_mut().zip(rows).for_each(|(turns, row)| *turns = to_turns(row.angle(factor)));
        for lane in 0..Self::LANES {
            num_complex::Complex { re: cosines[lane], im: sines[lane] } = phasor::<f64>(turns[lane]);
        }
        recent[place].insert((angle, [self.gather(&cosines), self.gather(&sines)])).1
    }

    #[inline(always)]
    fn splat(&self, value: f64) -> Lanes<f64, S> {
        Lanes::from_fn(self.simd, |_| value)
    }

    #[inline(always)]
    fn gather(&self, values: &[f64; ROWS]) -> Lanes<f64, S> {
        Lanes::from_fn(self.simd, |lane| values[lane])
    }
}

#[inline(always)]
fn product<S: Simd>([a, b, c, d]: Matrix<S>, [e, f, g, h]: Matrix<S>) -> Matrix<S> {
    [a.mul_add(e, b.times(g)), a.mul_add(f, b.times(h)), c.mul_add(e, d.times(g)), c.mul_add(f, d.times(h))]
}
