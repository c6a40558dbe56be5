//! The sums over a state and its gradient from which the derivatives by a gate's angles follow.

use pulp::Simd;
use qdp_kernels::circuit::{NONE, Stage, WINDOW, WINDOW_BITS, WindowOp};

use super::group::Group;
use super::lanes::{Amplitudes, Lanes, Stored, Wide};
use super::transpose::transposed;
use super::windows::{Block, index_in_window};

/// A gate's sensitivities, as if its qubit were 0 at the lower place of each pair. A real state has only that to Y.
#[derive(Clone, Copy)]
pub(super) struct Sensitivities<T: Wide, S: Simd> {
    halves: [Lanes<T, S>; 2],
    flips: [Lanes<T, S>; 2],
}

impl<T: Wide, S: Simd> Sensitivities<T, S> {
    #[inline(always)]
    pub fn zero(simd: S) -> Self {
        Self { halves: [Lanes::zero(simd); 2], flips: [Lanes::zero(simd); 2] }
    }

    #[inline(always)]
    pub fn add_pair<const PARTS: usize>(
        &mut self,
        state: [Amplitudes<T, S, PARTS>; 2],
        adjoint: [Amplitudes<T, S, PARTS>; 2],
    ) {
        for half in 0..2 {
            self.halves[half] = adjoint[half].imaginary_product(state[half], self.halves[half]);
        }
        add_flips(&mut self.flips, 0, &state, &adjoint);
    }

    /// Writes them to each lane's sums.
    #[inline(always)]
    pub fn put(self, group: &Group<T, S>, stage: &Stage, op: &WindowOp) {
        if op.sensitivity == NONE {
            return;
        }
        let (Self { halves: [zero, one], flips: [x, y] }, swapped) = (self, group.swapped_lanes(stage, op));
        let all = [one.in_lanes_or(swapped, zero), zero.in_lanes_or(swapped, one), x, (-y).in_lanes_or(swapped, y)];
        let all = transposed::<T, S, true, 4>([all[0].1, all[1].1, all[2].1, all[3].1]);
        group.put_sums(op.sensitivity, bytemuck::cast_slice::<_, [T; 4]>(&all));
    }
}

/// Adds to the sensitivities to X and Y those of the pairs of amplitudes that differ in a bit of their index.
#[inline(always)]
fn add_flips<T: Wide, S: Simd, const PARTS: usize, const LEN: usize>(
    sums: &mut [Lanes<T, S>; 2],
    bit: usize,
    state: &[Amplitudes<T, S, PARTS>; LEN],
    adjoint: &[Amplitudes<T, S, PARTS>; LEN],
) {
    // The new terms are summed apart, so that only their last addition waits for the earlier ones.
    let [mut x, mut y] = [-Lanes::zero(sums[0].0); 2];
    for lower in 0..LEN {
        let upper = lower | 1 << bit;
        if lower != upper {
            let ([p, q], [l, m]) = ([state[lower], state[upper]], [adjoint[lower], adjoint[upper]]);
            x = l.imaginary_product(q, m.imaginary_product(p, x));
            y = m.real_product(p, l.times_i().times_i().real_product(q, y));
        }
    }
    *sums = [sums[0] + x, sums[1] + y];
}

/// The sensitivities of a run of gates on different qubits. Those commute, so all are summed before any is undone.
#[repr(C, align(64))]
pub(super) struct WindowSums<T: Wide, S: Simd> {
    /// `Im(conj(λ) ψ)` at each index of a window, which all the gates share.
    phases: [Lanes<T, S>; WINDOW],
    flips: [[Lanes<T, S>; 2]; WINDOW_BITS],
}

impl<T: Wide, S: Simd> WindowSums<T, S> {
    #[inline(always)]
    pub fn new(simd: S) -> Self {
        Self { phases: [Lanes::zero(simd); _], flips: [[Lanes::zero(simd); 2]; _] }
    }

    /// Adds a block of the state and the same of its gradient.
    #[inline(always)]
    pub fn add<const PARTS: usize>(&mut self, num_gates: usize, blocks: &[Block<Stored<T, S, PARTS>>; 2]) {
        self.add_gates::<0, 4, PARTS>(blocks);
        match num_gates {
            3 => self.add_gates::<2, 2, PARTS>(blocks),
            4 => self.add_gates::<2, 4, PARTS>(blocks),
            _ => {}
        }
    }

    #[inline(always)]
    fn add_gates<const FIRST: usize, const LEN: usize, const PARTS: usize>(
        &mut self,
        blocks: &[Block<Stored<T, S, PARTS>>; 2],
    ) {
        let (simd, mut flips) = (self.phases[0].0, [self.flips[FIRST], self.flips[FIRST + 1]]);
        for (of_state, of_adjoint) in blocks[0].iter().zip(&blocks[1]) {
            for set in 0..WINDOW / LEN {
                let [mut state, mut adjoint] = [[Amplitudes::real(Lanes::zero(simd)); LEN]; 2];
                for member in 0..LEN {
                    let index = index_in_window::<LEN>(FIRST, set, member);
                    state[member] = Amplitudes::load(simd, of_state.place(index).get());
                    adjoint[member] = Amplitudes::load(simd, of_adjoint.place(index).get());
                    if FIRST == 0 {
                        self.phases[index] = adjoint[member].imaginary_product(state[member], self.phases[index]);
                    }
                }
                for (bit, flips) in flips[..LEN.ilog2() as usize].iter_mut().enumerate() {
                    add_flips(flips, bit, &state, &adjoint);
                }
            }
        }
        [self.flips[FIRST], self.flips[FIRST + 1]] = flips;
    }

    #[inline(always)]
    pub fn of_gate(&self, gate: usize) -> Sensitivities<T, S> {
        let mut halves = [Lanes::zero(self.phases[0].0); 2];
        for pair in 0..WINDOW / 2 {
            for (half, sum) in halves.iter_mut().enumerate() {
                *sum = *sum + self.phases[index_in_window::<2>(gate, pair, half)];
            }
        }
        Sensitivities { halves, flips: self.flips[gate] }
    }
}
