//! A stage's ops on a group of tiles.

use pulp::Simd;
use qdp_kernels::circuit::{NONE, Parity, Stage, WINDOW, WINDOW_BITS, WindowOp};

use super::gates::LaneMatrices;
use super::group::Group;
use super::lanes::{Amplitudes, Lanes, Tiles, Wide, walsh_transform};
use super::shears;
use crate::compiler::{combine, is_odd};
use crate::cpu::phasors::phasor;

/// A sum runs over this many windows before it joins the total, so that rounding does not pile up.
const WINDOWS_PER_SUM: usize = 16;
/// A run of gates takes this many windows at a time, which stay in the first-level cache meanwhile.
const WINDOWS_PER_BLOCK: usize = 4;
const GATES_PER_RUN: usize = 8;

pub(super) struct Staged<'a, T, S> {
    group: &'a Group<'a, T, S>,
    stage: &'a Stage,
    /// The step in place for each amplitude of a window.
    offsets: [usize; WINDOW],
    /// For each bit of a window, the offsets at which that bit is 0.
    lowers: [[u32; WINDOW / 2]; WINDOW_BITS],
    num_windows: usize,
}

impl<'a, T: Wide, S: Simd> Staged<'a, T, S> {
    #[inline(always)]
    pub fn new(group: &'a Group<'a, T, S>, stage: &'a Stage) -> Self {
        let offsets: [_; WINDOW] = std::array::from_fn(|index| combine(&stage.directions, index as u32) as usize);
        let lowers = std::array::from_fn(|bit| std::array::from_fn(|pair| offsets[pair + (pair >> bit << bit)] as u32));
        Self { group, stage, offsets, lowers, num_windows: stage.live_windows as usize }
    }

    /// With one set of tiles, applies the stage to the state. With two, undoes it on the state and its gradient, and
    /// sums its sensitivities.
    #[inline(always)]
    pub fn run<const COUNT: usize>(&self, mut tiles: [&mut Tiles<T, S>; COUNT]) {
        let (group, [mut first, mut end]) = (self.group, self.stage.ops.map(|index| index as usize));
        let mut gates = Vec::with_capacity(GATES_PER_RUN);
        while first < end && !group.is_stopped() {
            let index = if COUNT == 1 { first } else { end - 1 };
            (first, end) = if COUNT == 1 { (first + 1, end) } else { (first, end - 1) };
            let (op, pairs) = (&group.tables.ops[index], group.reached.pairs(index));
            let joins_run = op.is_gate() && pairs.is_none();
            if joins_run {
                gates.push(LaneMatrices::new(group, self.stage, op));
            }
            if !joins_run || gates.len() == GATES_PER_RUN || first == end {
                self.run_gates(&mut gates, &mut tiles);
            }
            match (pairs, &mut tiles[..]) {
                (Some(pairs), _) => {
                    let mut gate = LaneMatrices::new(group, self.stage, op);
                    gate.apply(&mut tiles, &[0], pairs);
                    gate.finish(group);
                }
                _ if joins_run => {}
                _ if self.stage.shears != 0 => {
                    let bases = (0..self.num_windows).map(|window| self.base(window) as u32);
                    shears::run(group, op, bases, &self.offsets, &mut tiles)
                }
                (_, [state]) => self.forward(op, state),
                (_, [state, adjoint]) => self.backward(op, state, adjoint),
                _ => unreachable!("there are one or two sets of tiles"),
            }
        }
    }

    /// Applies all the gates to one block of windows before the next, and empties the list.
    #[inline(always)]
    fn run_gates<const COUNT: usize>(
        &self,
        gates: &mut Vec<LaneMatrices<T, S, COUNT>>,
        tiles: &mut [&mut Tiles<T, S>; COUNT],
    ) {
        let block = WINDOWS_PER_BLOCK.min(self.num_windows);
        for first in (0..if gates.is_empty() { 0 } else { self.num_windows }).step_by(block) {
            let bases: [u32; WINDOWS_PER_BLOCK] =
                std::array::from_fn(|window| self.base(first + window % block) as u32);
            for gate in gates.iter_mut() {
                gate.apply(tiles, &bases[..block], &self.lowers[gate.op.bit()]);
            }
        }
        for gate in gates.drain(..) {
            gate.finish(self.group);
        }
    }

    #[inline(always)]
    fn forward(&self, op: &WindowOp, state: &mut Tiles<T, S>) {
        if op.kind == WindowOp::DIAGONAL { self.turn(op, [state], true) } else { self.collect(op, state, state) }
    }

    #[inline(always)]
    fn backward(&self, op: &WindowOp, state: &mut Tiles<T, S>, adjoint: &mut Tiles<T, S>) {
        if op.kind == WindowOp::DIAGONAL {
            self.collect(op, adjoint, state);
            return self.turn(op, [state, adjoint], false);
        }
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

    #[inline(always)]
    fn base(&self, window: usize) -> usize {
        (self.stage.bases[0][window % 16] ^ self.stage.bases[1][window / 16]).into()
    }

    #[inline(always)]
    fn load(&self, tiles: &Tiles<T, S>, place: usize) -> Amplitudes<T, S> {
        Amplitudes::load(self.group.simd, tiles[place])
    }

    /// Each of an op's entries, with the sign that the lane's tile gives it.
    #[inline(always)]
    fn entries<const TURNS: bool>(&self, op: &WindowOp) -> Vec<Lanes<T, S, TURNS>> {
        let signed = |parity: &Parity| {
            let odd = self.group.odd_lanes(parity.mask);
            Lanes::from_fn(self.group.simd, |lane| match self.group.lanes[lane].table[parity.entry as usize].get() {
                entry if odd >> lane & 1 == 0 => entry,
                entry if TURNS => T::from_turns(entry.turns().wrapping_neg()),
                entry => -entry,
            })
        };
        self.group.parities(op).iter().map(signed).collect()
    }

    /// For each amplitude of a window, the sum of the entries, each with the sign of its parity.
    #[inline(always)]
    fn spread<const TURNS: bool>(
        &self,
        op: &WindowOp,
        entries: &[Lanes<T, S, TURNS>],
        window: usize,
    ) -> [Lanes<T, S, TURNS>; WINDOW] {
        let (base, mut values) = (self.base(window) as u32, [Lanes::zero(self.group.simd); WINDOW]);
        for (parity, &entry) in self.group.parities(op).iter().zip(entries) {
            let sum = &mut values[parity.pattern() as usize % WINDOW];
            *sum = if is_odd(parity.mask, base) { *sum - entry } else { *sum + entry };
        }
        walsh_transform(&mut values);
        values
    }

    /// Shifts each amplitude's phase by the sum of the terms, or undoes that.
    #[inline(always)]
    fn turn<const COUNT: usize>(&self, op: &WindowOp, mut tiles: [&mut Tiles<T, S>; COUNT], is_forward: bool) {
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

    /// The amplitude at this place after the word's X and Y are applied, without its sign. For a term, it is i times
    /// the amplitude.
    #[inline(always)]
    fn flipped(&self, op: &WindowOp, tiles: &Tiles<T, S>, place: usize) -> Amplitudes<T, S> {
        let other = self.load(tiles, place ^ op.operand as usize);
        if op.kind == WindowOp::MEASURE_EVEN { other } else { other.times_i() }
    }

    /// For each parity, the signed sum of `Re(conj(flipped left) right)`: a word's value, or a term's sensitivity.
    #[inline(always)]
    fn collect(&self, op: &WindowOp, left: &Tiles<T, S>, right: &Tiles<T, S>) {
        let (zero, parities) = (Lanes::<T, S>::zero(self.group.simd), self.group.parities(op));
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
                let product = products[parity.pattern() as usize % WINDOW];
                *recent = if is_odd(parity.mask, base as u32) { *recent - product } else { *recent + product };
                if (window + 1) % WINDOWS_PER_SUM == 0 {
                    (*recent, *total) = (zero, *total + *recent);
                }
            }
        }
        for (parity, [recent, total]) in parities.iter().zip(sums) {
            let (odd, sum) = (self.group.odd_lanes(parity.mask), recent + total);
            self.group.put_sum(parity.sum, |lane| if odd >> lane & 1 == 0 { sum.lane(lane) } else { -sum.lane(lane) });
        }
    }
}
