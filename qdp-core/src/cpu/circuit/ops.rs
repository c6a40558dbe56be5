//! Takes a stage's ops in runs, and gives each run to the code that applies it.

use pulp::Simd;
use qdp_kernels::circuit::{NONE, WindowOp};

use super::factored::Factored;
use super::gates::LaneMatrices;
use super::group::Group;
use super::lanes::{Lanes, Tiles, Wide};
use super::sensitivities::WindowSums;
use super::shears;
use super::stage::Staged;
use super::windows::{WINDOWS_PER_BLOCK, Windows};
use crate::cpu::simd::vectorised;

/// A run of gates takes this many windows at a time, which stay in the first-level cache meanwhile.
const WINDOWS_PER_RUN: usize = 4;
const GATES_PER_RUN: usize = 8;
/// With fewer windows, factoring gates costs more than it saves.
const LEAST_FACTORED_WINDOWS: usize = 8;

/// Gates that wait to be applied together. It is empty between stages, which share it to save allocations.
type Run<'a, T, S, const PARTS: usize, const COUNT: usize> = Vec<LaneMatrices<'a, T, S, PARTS, COUNT>>;

impl<'a, T: Wide, S: Simd, const PARTS: usize> Staged<'a, T, S, PARTS> {
    /// With one set of tiles, applies the stage to the state. With two, undoes it on the state and its gradient, and
    /// sums its sensitivities. A set that is not `needed` afterwards may be left in any condition.
    pub fn run<const COUNT: usize>(
        &self,
        mut tiles: [&mut Tiles<T, S, PARTS>; COUNT],
        needed: [bool; COUNT],
        run: &mut Run<'a, T, S, PARTS, COUNT>,
    ) {
        let (group, mut left) = (self.group, self.stage.ops[0] as usize..self.stage.ops[1] as usize);
        while !left.is_empty() && !group.is_stopped() {
            let count =
                if COUNT == 1 { self.count_factored(left.clone()) } else { self.count_factored(left.clone().rev()) };
            let first = if COUNT == 1 { left.start } else { left.end - count };
            left = if COUNT == 1 { first + count..left.end } else { left.start..first };
            let (op, pairs) = (&group.tables.ops[first], group.reached.pairs(first));
            let is_lone_gate = count == 1 && op.is_gate();
            if !run.is_empty() && (!is_lone_gate || pairs.is_some()) {
                self.run_gates(run, None, &mut tiles);
            }
            match &mut tiles[..] {
                _ if is_lone_gate => {
                    self.add_gate(*op, Lanes::<T, S>::ALL, run);
                    if pairs.is_some() || run.len() == GATES_PER_RUN || left.is_empty() {
                        self.run_gates(run, pairs, &mut tiles);
                    }
                }
                _ if count > 1 => {
                    let needed = if left.is_empty() { needed } else { [true; COUNT] };
                    self.run_factored(&group.tables.ops[first..][..count], &mut tiles, needed, run)
                }
                _ if self.stage.shears != 0 => {
                    let bases = (0..self.num_windows).map(|window| self.base(window) as u32);
                    vectorised!(@apart group.simd, shears::run(group, op, bases, &self.offsets, &mut tiles))
                }
                [state] => vectorised!(@apart group.simd, self.forward(op, state)),
                [state, adjoint] => vectorised!(@apart group.simd, self.backward(op, state, adjoint)),
                _ => unreachable!("there are one or two sets of tiles"),
            }
        }
    }

    /// How many of the next ops are gates that can be factored together. It is 1 if the next op runs by itself.
    #[inline(always)]
    fn count_factored(&self, next: impl Iterator<Item = usize>) -> usize {
        let (Group { tables, reached, .. }, mut bits) = (self.group, 0);
        let joins = |&index: &usize| {
            let op = &tables.ops[index];
            let is_new = bits >> op.bit() & 1 == 0;
            bits |= 1 << op.bit();
            op.is_gate() && op.count == 0 && is_new && reached.pairs(index).is_none()
        };
        if self.num_windows < LEAST_FACTORED_WINDOWS { 1 } else { next.take_while(joins).count().max(1) }
    }

    fn run_factored<const COUNT: usize>(
        &self,
        ops: &[WindowOp],
        tiles: &mut [&mut Tiles<T, S, PARTS>; COUNT],
        needed: [bool; COUNT],
        run: &mut Run<'a, T, S, PARTS, COUNT>,
    ) {
        let (group, simd, windows) = (self.group, self.group.simd, &Windows::new(self.stage, ops));
        let mut gates = Factored::zero(simd);
        let left_out = gates.factor(group, self.stage, ops, COUNT == 2);
        let is_trained = COUNT == 2 && ops.iter().any(|op| op.sensitivity != NONE);
        let mut sums = WindowSums::new(simd);
        vectorised!(@apart simd, for first in (0..self.num_windows).step_by(WINDOWS_PER_BLOCK) {
            let (bases, next) = (&self.bases(first), &self.bases(first + WINDOWS_PER_BLOCK));
            if let (true, [state, adjoint]) = (is_trained, &mut tiles[..]) {
                sums.add(ops.len(), &[windows.block(state, bases), windows.block(adjoint, bases)]);
            }
            for (tiles, &is_needed) in tiles.iter_mut().zip(&needed) {
                if is_needed {
                    gates.apply(ops.len(), &windows.block(tiles, bases), next);
                }
            }
        });
        for (op, lanes) in ops.iter().zip(left_out).filter(|(_, lanes)| *lanes != 0) {
            self.add_gate(WindowOp { sensitivity: NONE, ..*op }, lanes, run);
        }
        if !run.is_empty() {
            self.run_gates(run, None, tiles);
        }
        if is_trained {
            vectorised!(@apart simd, for (gate, op) in ops.iter().enumerate() {
                sums.of_gate(gate).put(group, self.stage, op);
            })
        }
    }

    /// Adds a gate to a run, in the lanes of a mask.
    fn add_gate<const COUNT: usize>(&self, op: WindowOp, lanes: u32, run: &mut Run<'a, T, S, PARTS, COUNT>) {
        vectorised!(@apart self.group.simd, run.push(LaneMatrices::new(self.group, self.stage, op, lanes)))
    }

    /// Applies a run's gates to the given pairs, or else all to a few windows at a time. Empties the run.
    fn run_gates<const COUNT: usize>(
        &self,
        run: &mut Run<T, S, PARTS, COUNT>,
        pairs: Option<&[u32]>,
        tiles: &mut [&mut Tiles<T, S, PARTS>; COUNT],
    ) {
        let num_windows = if pairs.is_some() { 1 } else { self.num_windows };
        let at_once = WINDOWS_PER_RUN.min(num_windows);
        vectorised!(@apart self.group.simd, {
            for first in (0..num_windows).step_by(at_once) {
                let bases: [_; WINDOWS_PER_RUN] = self.bases(first);
                for gate in run.iter_mut() {
                    gate.apply(tiles, &bases[..at_once], pairs.unwrap_or(&self.lowers[gate.op.bit()]));
                }
            }
            for gate in run.iter() {
                gate.finish(self.group, self.stage);
            }
        });
        run.clear();
    }
}
