//! A stage's ops on a group of tiles.

use pulp::Simd;
use qdp_kernels::circuit::{NONE, Op, Parity, Stage, WINDOW_BITS};

use super::lanes::{Amplitudes, Lanes, Stored, Wide, walsh_transform};
use super::pass::Group;
use crate::cpu::phasors::phasor;
use crate::plan::circuit::{combine, is_odd};

const WINDOW: usize = 1 << WINDOW_BITS;
/// A sum runs over this many windows before it joins the total, so that rounding does not pile up.
const WINDOWS_PER_SUM: usize = 16;

type Tiles<T, S> = [Stored<T, S>];

pub(super) struct Staged<'a, T, S> {
    group: &'a Group<'a, T, S>,
    stage: &'a Stage,
    /// The step in place for each amplitude of a window.
    offsets: [usize; WINDOW],
    num_windows: usize,
}

impl<'a, T: Wide, S: Simd> Staged<'a, T, S> {
    const ALL_LANES: u32 = (1 << Lanes::<T, S>::LEN) - 1;

    #[inline(always)]
    pub fn new(group: &'a Group<'a, T, S>, stage: &'a Stage) -> Self {
        let offsets = std::array::from_fn(|index| combine(&stage.directions, index as u32) as usize);
        Self { group, stage, offsets, num_windows: (1 << group.args.tile_bits) / WINDOW }
    }

    #[inline(always)]
    pub fn forward(&self, op: &Op, state: &mut Tiles<T, S>) {
        match op.kind {
            Op::DIAGONAL => self.turn(op, [state], true),
            Op::MEASURE_EVEN | Op::MEASURE_ODD => self.collect(op, state, state),
            _ => self.gate(op, [state]),
        }
    }

    #[inline(always)]
    pub fn backward(&self, op: &Op, state: &mut Tiles<T, S>, adjoint: &mut Tiles<T, S>) {
        match op.kind {
            Op::DIAGONAL => {
                self.collect(op, adjoint, state);
                self.turn(op, [state, adjoint], false);
            }
            Op::MEASURE_EVEN | Op::MEASURE_ODD => {
                let entries = self.entries::<false>(op);
                for window in 0..self.num_windows {
                    let (base, weights) = (self.base(window), self.spread(op, &entries, window));
                    for (offset, weight) in self.offsets.iter().zip(weights) {
                        let sum = self.load(adjoint, base ^ offset);
                        adjoint[base ^ offset] =
                            self.flipped(op, state, base ^ offset).scaled_onto(weight + weight, sum).stored();
                    }
                }
            }
            _ => self.gate(op, [state, adjoint]),
        }
    }

    #[inline(always)]
    fn base(&self, window: usize) -> usize {
        (self.stage.bases[0][window % 16] ^ self.stage.bases[1][window / 16]).into()
    }

    #[inline(always)]
    fn load(&self, tiles: &Tiles<T, S>, place: usize) -> Amplitudes<T, S> {
        Amplitudes::load(self.group.simd, tiles[place])
    }

    fn parities(&self, op: &Op) -> &'a [Parity] {
        &self.group.program.parities[op.first as usize..][..op.count.into()]
    }

    /// The lanes in whose tiles the mask's parity is the opposite of what it is in a row's first tile.
    #[inline(always)]
    fn odd_lanes(&self, mask: u32) -> u32 {
        let lanes = self.group.lanes[..Lanes::<T, S>::LEN].iter().enumerate();
        if mask >> self.group.args.tile_bits == 0 {
            0
        } else {
            lanes.map(|(number, lane)| u32::from(is_odd(mask, lane.first_position)) << number).sum()
        }
    }

    /// Applies a gate to the state alone; or undoes it on the state and its gradient, and sums its moments.
    #[inline(always)]
    fn gate<const COUNT: usize>(&self, op: &Op, tiles: [&mut Tiles<T, S>; COUNT]) {
        let (simd, bit) = (self.group.simd, usize::from(op.kind));
        // Where a window starts with its qubit at 1, the gate's two amplitudes trade places.
        let swapped = self.odd_lanes(self.stage.selectors[bit]);
        let mut matrix = [Amplitudes::load(simd, bytemuck::Zeroable::zeroed()); 4];
        for (index, entry) in matrix.iter_mut().enumerate() {
            let at = |lane: usize| op.operand as usize + 2 * if swapped >> lane & 1 == 1 { 3 - index } else { index };
            entry.re = Lanes::from_fn(simd, |lane| self.group.lanes[lane].table[at(lane)].get());
            entry.im = Lanes::from_fn(simd, |lane| self.group.lanes[lane].table[at(lane) + 1].get());
        }
        let [a, b, c, d] = matrix;
        let [a, b, c, d] = if COUNT == 1 { matrix } else { [a.conj(), c.conj(), b.conj(), d.conj()] };
        let controls: Vec<_> =
            self.parities(op).iter().map(|control| (control, self.odd_lanes(control.mask))).collect();
        let lowers: [usize; WINDOW / 2] = std::array::from_fn(|pair| pair + (pair >> bit << bit));
        let (step, mut moments) = (self.offsets[1 << bit], [Lanes::zero(simd); 4]);

        for base in (0..self.num_windows).map(|window| self.base(window)) {
            for index in lowers {
                let mut active = Self::ALL_LANES;
                for &(control, odd) in &controls {
                    active &= if (control.pattern >> index & 1 == 1) != is_odd(control.mask, base as u32) {
                        !odd
                    } else {
                        odd
                    };
                }
                if active == 0 {
                    continue;
                }
                let lower = base ^ self.offsets[index % WINDOW];
                let (mut old, mut new) = ([[a; 2]; COUNT], [[a; 2]; COUNT]);
                for which in 0..COUNT {
                    let [p, q] = [self.load(tiles[which], lower), self.load(tiles[which], lower ^ step)];
                    (old[which], new[which]) = ([p, q], [a.mul_add(p, b.times(q)), c.mul_add(p, d.times(q))]);
                }
                if active != Self::ALL_LANES {
                    let changed =
                        Lanes::from_fn(simd, |lane| if active >> lane & 1 == 1 { T::one() } else { T::zero() });
                    let kept = Lanes::from_fn(simd, |_| T::one()) - changed;
                    for (new, old) in new.as_flattened_mut().iter_mut().zip(old.as_flattened_mut()) {
                        (*new, *old) = (new.scaled_onto(changed, old.scaled(kept)), old.scaled(changed));
                    }
                }
                for which in 0..COUNT {
                    (tiles[which][lower], tiles[which][lower ^ step]) =
                        (new[which][0].stored(), new[which][1].stored());
                }
                if let [[p, q], [l, m]] = old[..] {
                    let [zero, one, x, y] = moments;
                    let (il, im) = (l.times_i(), m.times_i());
                    let x = il.real_product(q, im.real_product(p, x));
                    moments = [
                        il.real_product(p, zero),
                        im.real_product(q, one),
                        x,
                        m.real_product(p, il.times_i().real_product(q, y)),
                    ];
                }
            }
        }
        if COUNT == 2 && op.moment != NONE {
            let [zero, one, x, y] = moments;
            for (index, choices) in (op.moment..).zip([[zero, one], [one, zero], [x, x], [y, -y]]) {
                self.group.put_sum(index, |lane| choices[(swapped >> lane & 1) as usize].lane(lane));
            }
        }
    }

    /// Each of an op's entries, with the sign that the lane's tile gives it.
    #[inline(always)]
    fn entries<const TURNS: bool>(&self, op: &Op) -> Vec<Lanes<T, S, TURNS>> {
        let signed = |parity: &Parity| {
            let odd = self.odd_lanes(parity.mask);
            Lanes::from_fn(self.group.simd, |lane| match self.group.lanes[lane].table[parity.entry as usize].get() {
                entry if odd >> lane & 1 == 0 => entry,
                entry if TURNS => T::from_turns(entry.turns().wrapping_neg()),
                entry => -entry,
            })
        };
        self.parities(op).iter().map(signed).collect()
    }

    /// For each amplitude of a window, the sum of the entries, each with the sign of its parity.
    #[inline(always)]
    fn spread<const TURNS: bool>(
        &self,
        op: &Op,
        entries: &[Lanes<T, S, TURNS>],
        window: usize,
    ) -> [Lanes<T, S, TURNS>; WINDOW] {
        let (base, mut values) = (self.base(window) as u32, [Lanes::zero(self.group.simd); WINDOW]);
        for (parity, &entry) in self.parities(op).iter().zip(entries) {
            let sum = &mut values[parity.pattern as usize % WINDOW];
            *sum = if is_odd(parity.mask, base) { *sum - entry } else { *sum + entry };
        }
        walsh_transform(&mut values);
        values
    }

    /// Turns each amplitude by the sum of the terms, or undoes that.
    #[inline(always)]
    fn turn<const COUNT: usize>(&self, op: &Op, mut tiles: [&mut Tiles<T, S>; COUNT], is_forward: bool) {
        let (simd, entries) = (self.group.simd, self.entries::<true>(op));
        let [mut angles, mut cosines, mut sines] = [[Lanes::<T, S>::zero(simd).1; WINDOW]; 3];
        for window in 0..self.num_windows {
            for (angles, sum) in angles.iter_mut().zip(self.spread(op, &entries, window)) {
                *angles = sum.1;
            }
            let parts = bytemuck::cast_slice_mut::<_, T>(&mut cosines)
                .iter_mut()
                .zip(bytemuck::cast_slice_mut::<_, T>(&mut sines));
            for ((cosine, sine), angle) in parts.zip(bytemuck::cast_slice::<_, T>(&angles)) {
                num_complex::Complex { re: *cosine, im: *sine } = phasor(angle.turns());
            }
            for (index, offset) in self.offsets.iter().enumerate() {
                let (undo, place) =
                    (Amplitudes::load(simd, [cosines[index], sines[index]]), self.base(window) ^ offset);
                for tiles in &mut tiles {
                    tiles[place] = self.load(tiles, place).times(if is_forward { undo.conj() } else { undo }).stored();
                }
            }
        }
    }

    /// What a word's X and Y make of the amplitude, but for its sign. For a term it is i times the amplitude.
    #[inline(always)]
    fn flipped(&self, op: &Op, tiles: &Tiles<T, S>, place: usize) -> Amplitudes<T, S> {
        let other = self.load(tiles, place ^ op.operand as usize);
        if op.kind == Op::MEASURE_EVEN { other } else { other.times_i() }
    }

    /// For each parity, the signed sum of `Re(conj(flipped left) right)`: a word's value, or a term's moment.
    #[inline(always)]
    fn collect(&self, op: &Op, left: &Tiles<T, S>, right: &Tiles<T, S>) {
        let (zero, parities) = (Lanes::<T, S>::zero(self.group.simd), self.parities(op));
        if parities.iter().all(|parity| parity.sum == NONE) {
            return;
        }
        let mut sums = vec![[zero; 2]; parities.len()];
        for window in 0..self.num_windows {
            let (base, mut products) = (self.base(window), [zero; WINDOW]);
            for (product, offset) in products.iter_mut().zip(self.offsets) {
                *product = self.flipped(op, left, base ^ offset).real_product(self.load(right, base ^ offset), zero);
            }
            walsh_transform(&mut products);
            for (parity, [recent, total]) in parities.iter().zip(&mut sums) {
                let product = products[parity.pattern as usize % WINDOW];
                *recent = if is_odd(parity.mask, base as u32) { *recent - product } else { *recent + product };
                if (window + 1) % WINDOWS_PER_SUM == 0 {
                    (*recent, *total) = (zero, *total + *recent);
                }
            }
        }
        for (parity, [recent, total]) in parities.iter().zip(sums) {
            let (odd, sum) = (self.odd_lanes(parity.mask), recent + total);
            self.group.put_sum(parity.sum, |lane| if odd >> lane & 1 == 0 { sum.lane(lane) } else { -sum.lane(lane) });
        }
    }
}
