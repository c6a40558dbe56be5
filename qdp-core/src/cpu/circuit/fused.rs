//! Multiplies out the factors of fused gates, and carries sensitivities back through them. Each lane of a vector holds
//! a different row.

use num_complex::Complex;
use pulp::Simd;
use qdp_kernels::circuit::{Factor, FactorKind, Fused, NONE};

use super::gates::Matrix;
use super::lanes::{Amplitudes, Lanes, Wide};
use super::row::Row;
use super::transpose::transposed;
use crate::base::turns::to_turns;
use crate::compiler::Level;
use crate::cpu::phasors::{MOST_RADIANS, phasor, phasor_of_radians};
use crate::cpu::simd::narrow_into;
use crate::starts::rotation_entries;

/// The most float64 values that a register holds.
pub(super) const ROWS: usize = 8;
const RECENT: usize = 32;

/// Works on one register's rows. The first `live` are distinct, and the others repeat the last of those.
#[repr(C, align(64))]
pub(super) struct Fuser<'a, T, S: Simd> {
    /// A cache of phasors, keyed by an angle's slot and scale. Many circuits rotate by the same feature again and again.
    recent_phasors: [Amplitudes<f64, S>; RECENT],
    recent_angles: [(u32, f32); RECENT],
    simd: S,
    level: &'a Level,
    matrices: &'a [f64],
    rows: &'a [Row<'a, T>; ROWS],
    live: usize,
    /// The mask of the lanes that have met an angle that is not finite.
    bad: u32,
}

impl<'a, T: Wide, S: Simd> Fuser<'a, T, S> {
    const LANES: usize = Lanes::<f64, S>::LEN;

    #[inline(always)]
    pub fn new(simd: S, level: &'a Level, matrices: &'a [f64], rows: &'a [Row<'a, T>; ROWS], live: usize) -> Self {
        let (recent_angles, recent_phasors) = ([(NONE, 0.0); _], [Amplitudes::real(Lanes::zero(simd)); _]);
        Self { simd, level, matrices, rows, live, recent_angles, recent_phasors, bad: 0 }
    }

    /// Fills each row's table from its values, and gives the mask of the rows with an angle that is not finite.
    #[inline(always)]
    pub fn forward(&mut self) -> u32 {
        for fused in &self.level.fused {
            let (factors, entry) = (self.factors(fused), fused.entry as usize);
            if fused.is_term != 0 {
                for (lane, row) in self.rows[..self.live].iter().enumerate() {
                    let angles = factors.iter().map(|factor| row.angle(factor));
                    self.bad |= u32::from(!angles.clone().all(f64::is_finite)) << lane;
                    row.table[entry].set(match fused.is_shear {
                        0 => T::from_turns(angles.map(to_turns).fold(fused.turns, u64::wrapping_add)),
                        _ => T::of(angles.sum()),
                    });
                }
                continue;
            }
            let [a, b, c, d] = self.gate(factors);
            let parts = transposed::<f64, S, true, 8>([a.re.1, a.im.1, b.re.1, b.im.1, c.re.1, c.im.1, d.re.1, d.im.1]);
            let mut rounded = [[T::zero(); 8]; ROWS];
            for (part, target) in parts.into_iter().zip(rounded.as_flattened_mut().chunks_exact_mut(Self::LANES)) {
                narrow_into(part, target);
            }
            for (row, rounded) in self.rows[..Self::LANES].iter().zip(&rounded) {
                row.table[entry..][..8].iter().zip(rounded).for_each(|(entry, &part)| entry.set(part));
            }
        }
        self.bad
    }

    /// Turns each row's sensitivities into the derivatives by its factors.
    #[inline(always)]
    pub fn backward(&mut self) {
        for fused in self.level.fused.iter().filter(|fused| fused.sensitivity != NONE) {
            let first = fused.sensitivity as usize;
            if fused.is_term != 0 {
                // A term's factors are all rotations about Z.
                for factor in self.factors(fused).iter().filter(|factor| factor.derivative != NONE) {
                    for row in &self.rows[..self.live] {
                        let sensitivity: f64 = row.sensitivities[first].get().into();
                        row.uses[factor.derivative as usize].set(f64::from(factor.scale) * sensitivity);
                    }
                }
                continue;
            }
            let mut parts = [self.splat(0.0).1; 4];
            for (row, parts) in self.rows.iter().zip(bytemuck::cast_slice_mut::<_, [f64; 4]>(&mut parts)) {
                parts.iter_mut().zip(&row.sensitivities[first..][..4]).for_each(|(part, own)| *part = own.get().into());
            }
            let ([zero, one, x, y], simd) = (transposed::<f64, S, false, 4>(parts), self.simd);
            self.carry_back(fused, [Lanes(simd, zero), Lanes(simd, one), Lanes(simd, x), Lanes(simd, y)]);
        }
    }

    /// A gate's sensitivities form a Hermitian matrix H. If its last factor is a rotation with the generator G, the
    /// derivative by that angle is `scale * tr(G H)`.
    #[inline(always)]
    fn carry_back(&mut self, fused: &Fused, mut sensitivities: [Lanes<f64, S>; 4]) {
        for (index, factor) in self.factors(fused).iter().enumerate().rev() {
            let ([zero, one, x, y], derivative) = (sensitivities, factor.derivative as usize);
            let trace = match factor.kind {
                FactorKind::X => x,
                FactorKind::Y => y,
                FactorKind::Z => zero - one,
                FactorKind::Identity => zero + one,
                FactorKind::One | FactorKind::Matrix => one,
            };
            match (factor.derivative, factor.kind) {
                (NONE, _) => {}
                (_, FactorKind::Matrix) => {
                    let parts = transposed::<f64, S, true, 4>([zero.1, one.1, x.1, y.1]);
                    for (row, parts) in self.rows.iter().zip(bytemuck::cast_slice::<_, [f64; 4]>(&parts)) {
                        row.exports[derivative..][..4].iter().zip(parts).for_each(|(export, &part)| export.set(part));
                    }
                }
                _ => {
                    let by_angle = trace * self.splat(factor.scale.into());
                    for (lane, row) in self.rows[..Self::LANES].iter().enumerate() {
                        row.uses[derivative].set(by_angle.lane(lane));
                    }
                }
            }
            if index > 0 {
                sensitivities = self.before(factor, sensitivities);
            }
        }
    }

    /// Going back past a factor M turns H into `M† H M`. A rotation turns two of its Pauli parts into each other.
    #[inline(always)]
    fn before(&mut self, factor: &Factor, [zero, one, x, y]: [Lanes<f64, S>; 4]) -> [Lanes<f64, S>; 4] {
        let half = self.splat(0.5);
        if factor.kind == FactorKind::Matrix {
            let (matrix @ [a, b, c, d], below) = (self.matrix(factor), Amplitudes { re: x, im: y }.scaled(half));
            let h = [Amplitudes::real(zero), below.conj(), below, Amplitudes::real(one)];
            let [zero, _, below, one] = product([a.conj(), c.conj(), b.conj(), d.conj()], product(h, matrix));
            return [zero.re, one.re, below.re + below.re, below.im + below.im];
        }
        let (phasor, [mean, z]) = (self.phasor(factor), [(zero + one) * half, zero - one]);
        let back = phasor.times(phasor).conj();
        let (x, y, z) = match factor.kind {
            FactorKind::X => {
                let turned = back.times(Amplitudes { re: y, im: z });
                (x, turned.re, turned.im)
            }
            FactorKind::Y => {
                let turned = back.times(Amplitudes { re: z, im: x });
                (turned.im, y, turned.re)
            }
            FactorKind::Z | FactorKind::One => {
                let turned =
                    if factor.kind == FactorKind::Z { back } else { phasor }.times(Amplitudes { re: x, im: y });
                return [zero, one, turned.re, turned.im];
            }
            FactorKind::Identity | FactorKind::Matrix => return [zero, one, x, y],
        };
        [z.mul_add(half, mean), z.mul_add(-half, mean), x, y]
    }

    #[inline(always)]
    fn factors(&self, fused: &Fused) -> &'a [Factor] {
        &self.level.factors[fused.factors[0] as usize..fused.factors[1] as usize]
    }

    #[inline(always)]
    fn gate(&mut self, factors: &[Factor]) -> Matrix<f64, S> {
        // A gate has at least one factor.
        let mut matrix = self.matrix(&factors[0]);
        for factor in &factors[1..] {
            matrix = match factor.kind {
                FactorKind::Matrix => product(self.matrix(factor), matrix),
                kind => rotated(kind, self.phasor(factor), matrix),
            };
        }
        matrix
    }

    #[inline(always)]
    fn matrix(&mut self, factor: &Factor) -> Matrix<f64, S> {
        let mut matrix = [Amplitudes::real(self.splat(0.0)); 4];
        if factor.kind == FactorKind::Matrix {
            for (entry, &[re, im]) in matrix.iter_mut().zip(self.matrices[factor.source as usize..][..8].as_chunks().0)
            {
                *entry = Amplitudes { re: self.splat(re), im: self.splat(im) };
            }
            return matrix;
        }
        let phasor = self.phasor(factor);
        let parts = [self.splat(0.0), self.splat(1.0), phasor.re, phasor.im];
        for (entry, &[re, im]) in matrix.iter_mut().zip(rotation_entries(factor.kind, parts).as_flattened()) {
            *entry = Amplitudes { re, im };
        }
        matrix
    }

    /// `exp(i angle)` for a rotation's angle.
    #[inline(always)]
    fn phasor(&mut self, factor: &Factor) -> Amplitudes<f64, S> {
        let (key, place) = ((factor.source, factor.scale), factor.source as usize % RECENT);
        if self.recent_angles[place] == key {
            return self.recent_phasors[place];
        }
        let values = Lanes::<f64, S>::from_fn(self.simd, |lane| self.rows[lane].value(factor.source));
        let (angles, [mut cosines, mut sines]) = (values * self.splat(factor.scale.into()), [[0.0; ROWS]; 2]);
        let mut are_small = true;
        for lane in 0..Self::LANES {
            Complex { re: cosines[lane], im: sines[lane] } = phasor_of_radians(angles.lane(lane));
            are_small &= angles.lane(lane).abs() <= MOST_RADIANS;
        }
        let mut phasors = Amplitudes { re: self.gather(&cosines), im: self.gather(&sines) };
        for lane in 0..if are_small { 0 } else { Self::LANES } {
            let angle = angles.lane(lane);
            let Complex { re, im } = phasor(to_turns(angle));
            let large = u32::from(angle.abs() > MOST_RADIANS) << lane;
            phasors = Amplitudes { re: self.splat(re), im: self.splat(im) }.in_lanes_or(large, phasors);
            self.bad |= u32::from(!angle.is_finite()) << lane;
        }
        (self.recent_angles[place], self.recent_phasors[place]) = (key, phasors);
        phasors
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
fn product<S: Simd>([a, b, c, d]: Matrix<f64, S>, [e, f, g, h]: Matrix<f64, S>) -> Matrix<f64, S> {
    [a.mul_add(e, b.times(g)), a.mul_add(f, b.times(h)), c.mul_add(e, d.times(g)), c.mul_add(f, d.times(h))]
}

/// A rotation times a matrix. Half of a rotation's numbers are zero, so this takes half the work of a [`product`].
#[inline(always)]
fn rotated<S: Simd>(kind: FactorKind, phasor: Amplitudes<f64, S>, matrix: Matrix<f64, S>) -> Matrix<f64, S> {
    let ([a, b, c, d], Amplitudes { re: cos, im: sin }, back) = (matrix, phasor, phasor.conj());
    match kind {
        FactorKind::X => [
            c.times_i().scaled_onto(-sin, a.scaled(cos)),
            d.times_i().scaled_onto(-sin, b.scaled(cos)),
            a.times_i().scaled_onto(-sin, c.scaled(cos)),
            b.times_i().scaled_onto(-sin, d.scaled(cos)),
        ],
        FactorKind::Y => [
            c.scaled_onto(-sin, a.scaled(cos)),
            d.scaled_onto(-sin, b.scaled(cos)),
            a.scaled_onto(sin, c.scaled(cos)),
            b.scaled_onto(sin, d.scaled(cos)),
        ],
        FactorKind::Z => [back.times(a), back.times(b), phasor.times(c), phasor.times(d)],
        FactorKind::Identity => [back.times(a), back.times(b), back.times(c), back.times(d)],
        FactorKind::One => [a, b, back.times(c), back.times(d)],
        FactorKind::Matrix => unreachable!("a matrix has no angle"),
    }
}
