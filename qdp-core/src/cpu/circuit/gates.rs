//! One-qubit gates on a group of tiles, one gate at a time.

use pulp::Simd;
use qdp_kernels::circuit::{Stage, WindowOp};

use super::group::{Controls, Group};
use super::lanes::{Amplitudes, Lanes, Tiles, Wide};
use super::sensitivities::Sensitivities;
use super::transpose::transposed;

/// A 2 x 2 matrix for each lane, row by row.
pub(super) type Matrix<T, S, const PARTS: usize = 2> = [Amplitudes<T, S, PARTS>; 4];

/// A gate's matrix, or its adjoint, for the amplitude at the lower place of a pair and then the other.
#[inline(always)]
pub(super) fn lane_matrix<T: Wide, S: Simd, const PARTS: usize>(
    group: &Group<T, S>,
    stage: &Stage,
    op: &WindowOp,
    is_adjoint: bool,
) -> Matrix<T, S, PARTS> {
    let (simd, mut parts) = (group.simd, [bytemuck::Zeroable::zeroed(); 8]);
    let matrices = bytemuck::cast_slice_mut::<T::Vector<S>, [T; 8]>(&mut parts);
    let entries = op.operand as usize..op.operand as usize + 8;
    assert!(entries.end <= group.lanes[0].table.len());
    for (matrix, lane) in matrices.iter_mut().zip(&group.lanes) {
        // SAFETY: the lanes' tables have one length. Without a check for each, this loop is unrolled.
        let entries = unsafe { lane.table.get_unchecked(entries.clone()) };
        matrix.iter_mut().zip(entries).for_each(|(part, entry)| *part = entry.get());
    }
    let mut read = [Amplitudes::real(Lanes::zero(simd)); 4];
    for (entry, &[re, im]) in read.iter_mut().zip(transposed::<T, S, false, 8>(parts).as_chunks().0) {
        *entry = Amplitudes { re: Lanes(simd, re), im: Lanes(simd, im) };
    }
    let (swapped, mut matrix) = (group.swapped_lanes(stage, op), read);
    for (entry, opposite) in matrix.iter_mut().zip(read.iter().rev()) {
        *entry = opposite.in_lanes_or(swapped, *entry);
    }
    let [a, b, c, d] = matrix;
    if is_adjoint { [a.conj(), c.conj(), b.conj(), d.conj()] } else { matrix }
}

/// A one-qubit gate, with a matrix for each lane. With a `COUNT` of 1 it is applied to the state; with 2 it is undone
/// on the state and on its gradient.
#[repr(C, align(64))]
pub(super) struct LaneMatrices<'a, T: Wide, S: Simd, const PARTS: usize, const COUNT: usize> {
    matrix: Matrix<T, S, PARTS>,
    sensitivities: Sensitivities<T, S>,
    controls: Controls<'a>,
    /// The step in place from a pair's lower amplitude to the other.
    step: usize,
    pub op: WindowOp,
}

impl<'a, T: Wide, S: Simd, const PARTS: usize, const COUNT: usize> LaneMatrices<'a, T, S, PARTS, COUNT> {
    /// The gate acts only in the lanes of the mask.
    #[inline(always)]
    pub fn new(group: &Group<'a, T, S>, stage: &Stage, op: WindowOp, lanes: u32) -> Self {
        Self {
            matrix: lane_matrix(group, stage, &op, COUNT == 2),
            sensitivities: Sensitivities::zero(group.simd),
            controls: Controls { lanes, ..group.controls(group.parities(&op)) },
            step: stage.directions[op.bit()] as usize,
            op,
        }
    }

    /// Applies the gate to the pair whose lower place is `base ^ offset`, for each base and each offset.
    #[inline(always)]
    pub fn apply(&mut self, tiles: &mut [&mut Tiles<T, S, PARTS>; COUNT], bases: &[usize], offsets: &[u32]) {
        if self.controls.all.is_empty() && self.controls.lanes == Lanes::<T, S>::ALL {
            self.apply_to_pairs::<false>(tiles, bases, offsets)
        } else {
            self.apply_to_pairs::<true>(tiles, bases, offsets)
        }
    }

    #[inline(always)]
    fn apply_to_pairs<const CONTROLLED: bool>(
        &mut self,
        tiles: &mut [&mut Tiles<T, S, PARTS>; COUNT],
        bases: &[usize],
        offsets: &[u32],
    ) {
        let ([a, b, c, d], step, mut sensitivities) = (self.matrix, self.step, self.sensitivities);
        let simd = a.re.0;
        for base in bases {
            for offset in offsets {
                let lower = base ^ *offset as usize;
                let active = if CONTROLLED { self.controls.lanes_at(lower as u32) } else { Lanes::<T, S>::ALL };
                if active == 0 {
                    continue;
                }
                let (mut old, mut new) = ([[a; 2]; COUNT], [[a; 2]; COUNT]);
                for which in 0..COUNT {
                    let p = Amplitudes::load(simd, tiles[which][lower]);
                    let q = Amplitudes::load(simd, tiles[which][lower ^ step]);
                    old[which] = [p, q];
                    new[which] = [a.mul_add(p, b.times(q)), c.mul_add(p, d.times(q))];
                }
                if active != Lanes::<T, S>::ALL {
                    let none = Amplitudes::real(Lanes::zero(simd));
                    for (new, old) in new.as_flattened_mut().iter_mut().zip(old.as_flattened_mut()) {
                        (*new, *old) = (new.in_lanes_or(active, *old), old.in_lanes_or(active, none));
                    }
                }
                for which in 0..COUNT {
                    (tiles[which][lower], tiles[which][lower ^ step]) =
                        (new[which][0].stored(), new[which][1].stored());
                }
                if let [state, adjoint] = old[..] {
                    sensitivities.add_pair(state, adjoint);
                }
            }
        }
        self.sensitivities = sensitivities;
    }

    /// Writes the sensitivities that were summed while the gate was undone to each lane's sums.
    #[inline(always)]
    pub fn finish(&self, group: &Group<T, S>, stage: &Stage) {
        if COUNT == 2 {
            self.sensitivities.put(group, stage, &self.op);
        }
    }
}
