//! Runs of phase terms and of Pauli words. Their signs are parities, so a window's Walsh transform serves a whole run.

use std::cell::Cell;

use pulp::Simd;
use qdp_kernels::circuit::{NONE, Parity, WINDOW, WindowOp};

use super::lanes::{Amplitudes, Lanes, Stored, Tiles, Wide, walsh_transform};
use super::stage::Staged;
use super::windows::{Window, Windows, as_cells};
use crate::compiler::is_odd;
use crate::cpu::phasors::phasor;
use crate::cpu::simd::Aligned;

/// A sum runs over this many windows before it joins the total, so that rounding does not pile up.
const WINDOWS_PER_SUM: usize = 16;

impl<T: Wide, S: Simd, const PARTS: usize> Staged<'_, T, S, PARTS> {
    /// Applies terms, or measures words.
    #[inline(always)]
    pub fn forward(&self, op: &WindowOp, state: &mut Tiles<T, S, PARTS>) {
        if op.kind == WindowOp::DIAGONAL {
            self.turn(op, [state], true)
        } else {
            self.collect(op, [as_cells(state); 2])
        }
    }

    /// Undoes terms and sums their sensitivities, or adds the gradient through words to that of the state.
    #[inline(always)]
    pub fn backward(&self, op: &WindowOp, state: &mut Tiles<T, S, PARTS>, adjoint: &mut Tiles<T, S, PARTS>) {
        if op.kind == WindowOp::DIAGONAL {
            self.collect(op, [as_cells(adjoint), as_cells(state)]);
            return self.turn(op, [state, adjoint], false);
        }
        let (simd, entries, windows) = (self.group.simd, self.entries::<false>(op), Windows::new(self.stage, &[]));
        for window in 0..self.num_windows {
            let (base, weights) = (self.base(window), self.spread(op, &entries, window));
            let (state, adjoint) =
                (windows.at(as_cells(state), base ^ op.operand as usize), windows.at(as_cells(adjoint), base));
            for (index, &weight) in weights.0.iter().enumerate() {
                let (flipped, sum) = (Amplitudes::load(simd, state.place(index).get()), adjoint.place(index));
                let flipped = if op.kind == WindowOp::MEASURE_EVEN { flipped } else { flipped.times_i() };
                sum.set(flipped.scaled_onto(weight + weight, Amplitudes::load(simd, sum.get())).stored());
            }
        }
    }

    #[inline(always)]
    fn load(&self, tiles: &Tiles<T, S, PARTS>, place: usize) -> Amplitudes<T, S, PARTS> {
        Amplitudes::load(self.group.simd, tiles[place])
    }

    /// Each of an op's entries, with the sign that the lane's tile gives it, and then with the opposite one.
    #[inline(always)]
    fn entries<const TURNS: bool>(&self, op: &WindowOp) -> Vec<Aligned<Lanes<T, S, TURNS>, 2>> {
        let signed = |parity: &Parity| {
            let odd = self.group.odd_lanes(parity.mask);
            Lanes::from_fn(self.group.simd, |lane| match self.group.lanes[lane].table[parity.entry as usize].get() {
                entry if odd >> lane & 1 == 0 => entry,
                entry if TURNS => T::from_turns(entry.turns().wrapping_neg()),
                entry => -entry,
            })
        };
        let (parities, zero) = (self.group.parities(op), Lanes::zero(self.group.simd));
        let mut entries = Vec::with_capacity(parities.len());
        for entry in parities.iter().map(signed) {
            entries.push(Aligned([entry, zero - entry]));
        }
        entries
    }

    /// For each amplitude of a window, the sum of the entries, each with the sign of its parity.
    #[inline(always)]
    fn spread<const TURNS: bool>(
        &self,
        op: &WindowOp,
        entries: &[Aligned<Lanes<T, S, TURNS>, 2>],
        window: usize,
    ) -> Aligned<Lanes<T, S, TURNS>, WINDOW> {
        let (base, mut values) = (self.base(window) as u32, Aligned([Lanes::zero(self.group.simd); WINDOW]));
        for (parity, Aligned(signed)) in self.group.parities(op).iter().zip(entries) {
            let sum = &mut values.0[parity.pattern() as usize % WINDOW];
            *sum = *sum + signed[usize::from(is_odd(parity.mask, base))];
        }
        walsh_transform(&mut values.0);
        values
    }

    /// Shifts each amplitude's phase by the sum of the terms, or undoes that.
    #[inline(always)]
    fn turn<const COUNT: usize>(&self, op: &WindowOp, mut tiles: [&mut Tiles<T, S, PARTS>; COUNT], is_forward: bool) {
        let (simd, entries) = (self.group.simd, self.entries::<true>(op));
        let Aligned([angles, cosines, sines]) = &mut Aligned([[Lanes::<T, S>::zero(simd).1; WINDOW]; 3]);
        for window in 0..self.num_windows {
            for (angles, sum) in angles.iter_mut().zip(&self.spread(op, &entries, window).0) {
                *angles = sum.1;
            }
            let parts =
                bytemuck::cast_slice_mut::<_, T>(cosines).iter_mut().zip(bytemuck::cast_slice_mut::<_, T>(sines));
            for ((cosine, sine), angle) in parts.zip(bytemuck::cast_slice::<_, T>(angles)) {
                num_complex::Complex { re: *cosine, im: *sine } = phasor(angle.turns());
            }
            for (index, offset) in self.offsets.iter().enumerate() {
                let undo = Amplitudes { re: Lanes(simd, cosines[index]), im: Lanes(simd, sines[index]) };
                let place = self.base(window) ^ offset;
                for tiles in &mut tiles {
                    tiles[place] = self.load(tiles, place).times(if is_forward { undo.conj() } else { undo }).stored();
                }
            }
        }
    }

    /// For each parity, the signed sum of `Re(conj(flipped left) right)`: a word's value, or a term's sensitivity. To
    /// flip is to apply a word's X and Y, without their signs; or for a term, to multiply by i.
    #[inline(always)]
    fn collect(&self, op: &WindowOp, [left, right]: [&[Cell<Stored<T, S, PARTS>>]; 2]) {
        let (zero, parities) = (Lanes::<T, S>::zero(self.group.simd), self.group.parities(op));
        if parities.iter().all(|parity| parity.sum == NONE) {
            return;
        }
        let one = Lanes::from_fn(self.group.simd, |_| T::one());
        let (mut sums, signs) = (vec![Aligned([zero; 2]); parities.len()], &Aligned([one, -one]).0);
        let (simd, windows) = (self.group.simd, Windows::new(self.stage, &[]));
        for window in 0..self.num_windows {
            let (base, next, products) = (self.base(window), self.base(window + 1), &mut Aligned([zero; WINDOW]).0);
            let (left, right) = (windows.at(left, base ^ op.operand as usize), windows.at(right, base));
            let at = |window: &Window<_>, index| Amplitudes::load(simd, window.place(index).get());
            if op.kind == WindowOp::MEASURE_EVEN {
                for (index, product) in products.iter_mut().enumerate() {
                    *product = at(&left, index).real_product(at(&right, index), -zero);
                    right.prefetch(next, index);
                }
            } else {
                for (index, product) in products.iter_mut().enumerate() {
                    *product = at(&left, index).times_i().real_product(at(&right, index), -zero);
                }
            }
            walsh_transform(products);
            for (parity, Aligned([recent, _])) in parities.iter().zip(&mut sums) {
                let product = products[parity.pattern() as usize % WINDOW];
                *recent = product.mul_add(signs[usize::from(is_odd(parity.mask, base as u32))], *recent);
            }
            if (window + 1) % WINDOWS_PER_SUM == 0 {
                for Aligned([recent, total]) in &mut sums {
                    (*recent, *total) = (zero, *total + *recent);
                }
            }
        }
        for (parity, Aligned([recent, total])) in parities.iter().zip(sums) {
            let (odd, sum) = (self.group.odd_lanes(parity.mask), recent + total);
            let sum = (-sum).in_lanes_or(odd, sum);
            self.group.put_sum(parity.sum, |lane| sum.lane(lane));
        }
    }
}
