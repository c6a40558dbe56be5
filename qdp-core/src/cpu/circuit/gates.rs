//! One-qubit gates on a group of tiles.

use pulp::Simd;
use qdp_kernels::circuit::{NONE, Parity, Stage, WindowOp};

use super::group::Group;
use super::lanes::{Amplitudes, Lanes, Tiles, Wide};
use super::transpose::transposed;
use crate::compiler::is_odd;

/// A one-qubit gate, with a matrix for each lane. With a `COUNT` of 1 it is applied to the state; with 2 it is undone
/// on the state and on its gradient.
pub(super) struct LaneMatrices<'a, T: Wide, S: Simd, const COUNT: usize> {
    matrix: [Amplitudes<T, S>; 4],
    sensitivities: [Lanes<T, S>; 4],
    /// Each control, with the mask of lanes that [`Group::odd_lanes`] gives for it.
    controls: Vec<(&'a Parity, u32)>,
    /// In these lanes the qubit is 1 at the lower place of a pair, so the two amplitudes trade roles.
    swapped: u32,
    /// The step in place from a pair's lower amplitude to the other.
    step: usize,
    pub op: &'a WindowOp,
}

impl<'a, T: Wide, S: Simd, const COUNT: usize> LaneMatrices<'a, T, S, COUNT> {
    const ALL_LANES: u32 = (1 << Lanes::<T, S>::LEN) - 1;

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
            controls: group.parities(op).iter().map(|control| (control, group.odd_lanes(control.mask))).collect(),
            swapped,
            step: stage.directions[bit] as usize,
            op,
        }
    }

    /// Applies the gate to the pair whose lower place is `base ^ offset`, for each base and each offset.
    #[inline(always)]
    pub fn apply(&mut self, tiles: &mut [&mut Tiles<T, S>; COUNT], bases: &[u32], offsets: &[u32]) {
        if COUNT == 2 && self.op.kind >= WindowOp::SHEAR {
            self.apply_to_pairs::<true, true>(tiles, bases, offsets)
        } else if self.controls.is_empty() {
            self.apply_to_pairs::<false, false>(tiles, bases, offsets)
        } else {
            self.apply_to_pairs::<true, false>(tiles, bases, offsets)
        }
    }

    #[inline(always)]
    fn apply_to_pairs<const CONTROLLED: bool, const UNDOES_SHEAR: bool>(
        &mut self,
        tiles: &mut [&mut Tiles<T, S>; COUNT],
        bases: &[u32],
        offsets: &[u32],
    ) {
        let ([a, b, c, d], step, mut sensitivities) = (self.matrix, self.step, self.sensitivities);
        let (simd, minus) = (a.re.0, Lanes::from_fn(a.re.0, |_| -T::one()));
        for base in bases {
            for offset in offsets {
                let (lower, mut active) = ((base ^ offset) as usize, Self::ALL_LANES);
                for &(control, odd) in self.controls.iter().take_while(|_| CONTROLLED) {
                    active &=
                        if (control.pattern() & 1 == 1) != is_odd(control.mask, lower as u32) { !odd } else { odd };
                }
                if active == 0 {
                    continue;
                }
                let (mut old, mut new) = ([[a; 2]; COUNT], [[a; 2]; COUNT]);
                for which in 0..COUNT {
                    let p = Amplitudes::load(simd, tiles[which][lower]);
                    let q = Amplitudes::load(simd, tiles[which][lower ^ step]);
                    old[which] = [p, q];
                    new[which] = match (UNDOES_SHEAR, which) {
                        (false, _) => [a.mul_add(p, b.times(q)), c.mul_add(p, d.times(q))],
                        (true, 0) => [c.conj().scaled(minus).mul_add(q, p), b.conj().scaled(minus).mul_add(p, q)],
                        (true, _) => [b.mul_add(q, p), c.mul_add(p, q)],
                    };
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
                    let ([zero, one, x, y], il, im) = (sensitivities, l.times_i(), m.times_i());
                    // The new terms of x and y are summed apart, so that only their last addition waits for the
                    // previous pair.
                    let none = Lanes::zero(simd);
                    sensitivities = if UNDOES_SHEAR {
                        // The first two are x and y for the swapped lanes.
                        [il.real_product(q, zero), l.real_product(q, one), im.real_product(p, x), m.real_product(p, y)]
                    } else {
                        [
                            il.real_product(p, zero),
                            im.real_product(q, one),
                            x + il.real_product(q, im.real_product(p, none)),
                            y + m.real_product(p, il.times_i().real_product(q, none)),
                        ]
                    };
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
            let [swapped_x, swapped_y] = if self.op.kind >= WindowOp::SHEAR { [zero, one] } else { [x, -y] };
            for (index, choices) in
                (self.op.sensitivity..).zip([[zero, one], [one, zero], [x, swapped_x], [y, swapped_y]])
            {
                group.put_sum(index, |lane| choices[(self.swapped >> lane & 1) as usize].lane(lane));
            }
        }
    }
}
