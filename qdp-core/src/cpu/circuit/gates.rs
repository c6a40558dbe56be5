//! One-qubit gates on a group of tiles.

use pulp::Simd;
use qdp_kernels::circuit::{NONE, Stage, WindowOp};

use super::group::{Controls, Group};
use super::lanes::{Amplitudes, Lanes, Tiles, Wide};
use super::transpose::transposed;

/// A one-qubit gate, with a matrix for each lane. With a `COUNT` of 1 it is applied to the state; with 2 it is undone
/// on the state and on its gradient.
pub(super) struct LaneMatrices<'a, T: Wide, S: Simd, const COUNT: usize> {
    matrix: [Amplitudes<T, S>; 4],
    sensitivities: [Lanes<T, S>; 4],
    controls: Controls<'a>,
    /// In these lanes the qubit is 1 at the lower place of a pair, so the two amplitudes trade roles.
    swapped: u32,
    /// The step in place from a pair's lower amplitude to the other.
    step: usize,
    pub op: &'a WindowOp,
}

impl<'a, T: Wide, S: Simd, const COUNT: usize> LaneMatrices<'a, T, S, COUNT> {
    #[inline(always)]
    pub fn new(group: &Group<'a, T, S>, stage: &Stage, op: &'a WindowOp) -> Self {
        let (simd, bit) = (group.simd, op.bit());
        let (swapped, mut parts) = (group.odd_lanes(stage.selectors[bit]), [bytemuck::Zeroable::zeroed(); 8]);
        let matrices = bytemuck::cast_slice_mut::<T::Vector<S>, [[T; 2]; 4]>(&mut parts);
        for (number, (matrix, lane)) in matrices.iter_mut().zip(&group.lanes).enumerate() {
            let entries = &lane.table[op.operand as usize..][..8];
            matrix.as_flattened_mut().iter_mut().zip(entries).for_each(|(part, entry)| *part = entry.get());
            if swapped >> number & 1 == 1 {
                matrix.reverse();
            }
        }
        let parts = transposed::<T, S, false, 8>(parts);
        let matrix @ [a, b, c, d] = std::array::from_fn(|entry| Amplitudes::load(simd, parts.as_chunks().0[entry]));
        Self {
            matrix: if COUNT == 1 { matrix } else { [a.conj(), c.conj(), b.conj(), d.conj()] },
            sensitivities: [Lanes::zero(simd); 4],
            controls: group.controls(group.parities(op)),
            swapped,
            step: stage.directions[bit] as usize,
            op,
        }
    }

    /// Applies the gate to the pair whose lower place is `base ^ offset`, for each base and each offset.
    #[inline(always)]
    pub fn apply(&mut self, tiles: &mut [&mut Tiles<T, S>; COUNT], bases: &[u32], offsets: &[u32]) {
        if self.controls.all.is_empty() {
            self.apply_to_pairs::<false>(tiles, bases, offsets)
        } else {
            self.apply_to_pairs::<true>(tiles, bases, offsets)
        }
    }

    #[inline(always)]
    fn apply_to_pairs<const CONTROLLED: bool>(
        &mut self,
        tiles: &mut [&mut Tiles<T, S>; COUNT],
        bases: &[u32],
        offsets: &[u32],
    ) {
        let ([a, b, c, d], step, mut sensitivities) = (self.matrix, self.step, self.sensitivities);
        let simd = a.re.0;
        for base in bases {
            for offset in offsets {
                let lower = (base ^ offset) as usize;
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
                    let changed = Lanes::ones_in(simd, active);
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
                    let ([zero, one, x, y], il, im) = (sensitivities, l.times_i(), m.times_i());
                    // The new terms of x and y are summed apart, so that only their last addition waits for the
                    // previous pair.
                    let none = Lanes::zero(simd);
                    sensitivities = [
                        il.real_product(p, zero),
                        im.real_product(q, one),
                        x + il.real_product(q, im.real_product(p, none)),
                        y + m.real_product(p, il.times_i().real_product(q, none)),
                    ];
                }
            }
        }
        self.sensitivities = sensitivities;
    }

    /// Writes the sensitivities that were summed while the gate was undone to each lane's sums.
    #[inline(always)]
    pub fn finish(&self, group: &Group<T, S>) {
        if COUNT == 2 && self.op.sensitivity != NONE {
            let [zero, one, x, y] = self.sensitivities;
            for (index, choices) in (self.op.sensitivity..).zip([[zero, one], [one, zero], [x, x], [y, -y]]) {
                group.put_sum(index, |lane| choices[(self.swapped >> lane & 1) as usize].lane(lane));
            }
        }
    }
}
