//! Shears on a group of tiles. They read only their sources and change only their targets, so their order is free.

use pulp::Simd;
use qdp_kernels::circuit::{Parity, WINDOW, WindowOp};

use super::group::Group;
use super::lanes::{Amplitudes, Lanes, Tiles, Wide};
use crate::compiler::is_odd;

/// All the shears take about this many targets at a time, which stay in the first-level cache meanwhile.
const TARGETS_PER_BLOCK: usize = 32;

/// One shear, with an angle for each lane.
struct Shear<'a, T: Wide, S: Simd> {
    word: &'a Parity,
    angle: Lanes<T, S>,
    /// Each lane's sign where the word's parity within the tile is even, and where it is odd.
    signs: [Lanes<T, S>; 2],
    /// Most directions leave most angles still. Only such a shear's sensitivity is then worked out.
    is_still: bool,
    sensitivity: Lanes<T, S>,
}

/// With one set of tiles, applies an op's shears to some windows. With two, undoes them on the state and its gradient,
/// and sums their sensitivities.
#[inline(always)]
pub(super) fn run<T: Wide, S: Simd, const PARTS: usize, const COUNT: usize>(
    group: &Group<T, S>,
    op: &WindowOp,
    mut bases: impl Iterator<Item = u32>,
    offsets: &[usize; WINDOW],
    tiles: &mut [&mut Tiles<T, S, PARTS>; COUNT],
) {
    assert!(PARTS == 2, "a real pass has no shears");
    let mut shears = Vec::with_capacity(op.count.into());
    for word in group.parities(op) {
        let shear = Shear::new(group, word);
        shears.extend((COUNT == 2 || !shear.is_still).then_some(shear));
    }
    let mut controls = group.controls(&group.tables.parities[(op.first - op.operand) as usize..op.first as usize]);
    // Those that are alike in all the lanes are tested for a whole window at once.
    let alike: Vec<_> = controls.all.extract_if(.., |control| control.1 == 0).collect();
    let mut block = [(0, 0); TARGETS_PER_BLOCK + WINDOW];
    while !shears.is_empty() {
        let mut len = 0;
        while len < TARGETS_PER_BLOCK
            && let Some(base) = bases.next()
        {
            let pattern =
                |control: &Parity| if is_odd(control.mask, base) { !control.pattern() } else { control.pattern() };
            let mut active = alike.iter().fold(u16::MAX, |active, control| active & pattern(control.0));
            while active != 0 {
                let place = base ^ offsets[active.trailing_zeros() as usize] as u32;
                block[len] = (place, controls.lanes_at(place));
                (len, active) = (len + usize::from(block[len].1 != 0), active & (active - 1));
            }
        }
        if len == 0 {
            break;
        }
        for shear in &mut shears {
            match (op.kind == WindowOp::SHEAR_IMAGINARY, !controls.all.is_empty()) {
                (false, false) => shear.apply::<false, false, PARTS, COUNT>(&block[..len], tiles),
                (false, true) => shear.apply::<false, true, PARTS, COUNT>(&block[..len], tiles),
                (true, false) => shear.apply::<true, false, PARTS, COUNT>(&block[..len], tiles),
                (true, true) => shear.apply::<true, true, PARTS, COUNT>(&block[..len], tiles),
            }
        }
    }
    for shear in shears.iter().filter(|_| COUNT == 2) {
        group.put_sum(shear.word.sum, |lane| shear.sensitivity.lane(lane));
    }
}

impl<'a, T: Wide, S: Simd> Shear<'a, T, S> {
    #[inline(always)]
    fn new(group: &Group<T, S>, word: &'a Parity) -> Self {
        let (simd, odd) = (group.simd, group.odd_lanes(word.mask));
        let angle = Lanes::<T, S>::from_fn(simd, |lane| group.lanes[lane].table[word.entry as usize].get());
        let sign = Lanes::from_fn(simd, |lane| if odd >> lane & 1 == 0 { T::one() } else { -T::one() });
        let is_still = (0..Lanes::<T, S>::LEN).all(|lane| angle.lane(lane) == T::zero());
        Self { word, angle, signs: [sign, -sign], is_still, sensitivity: Lanes::zero(simd) }
    }

    /// Each target comes with the lanes in which it is one. Unless `IS_PARTIAL`, those are all.
    #[inline(always)]
    fn apply<const IS_IMAGINARY: bool, const IS_PARTIAL: bool, const PARTS: usize, const COUNT: usize>(
        &mut self,
        targets: &[(u32, u32)],
        tiles: &mut [&mut Tiles<T, S, PARTS>; COUNT],
    ) {
        let (simd, step, mask) = (self.angle.0, usize::from(self.word.place()), self.word.mask);
        let (angle, is_still, none) = (self.angle, self.is_still, Lanes::zero(simd));
        let mut sum = none;
        for &(place, lanes) in targets {
            let (target, mut sign) = (place as usize, self.signs[usize::from(is_odd(mask, place))]);
            if IS_PARTIAL {
                sign = sign * Lanes::ones_in(simd, lanes);
            }
            let source = Amplitudes::load(simd, tiles[0][target ^ step]);
            let source = if IS_IMAGINARY { source.times_i() } else { source };
            if let [_, adjoint] = &mut tiles[..] {
                let of_target = Amplitudes::load(simd, adjoint[target]);
                sum = of_target.real_product(source, none).mul_add(sign, sum);
                if is_still {
                    continue;
                }
                let (share, factor) = if IS_IMAGINARY { (of_target.times_i(), -angle) } else { (of_target, angle) };
                let of_source = Amplitudes::load(simd, adjoint[target ^ step]);
                adjoint[target ^ step] = share.scaled_onto(factor * sign, of_source).stored();
            }
            let factor = if COUNT == 1 { angle * sign } else { -angle * sign };
            tiles[0][target] = source.scaled_onto(factor, Amplitudes::load(simd, tiles[0][target])).stored();
        }
        self.sensitivity = self.sensitivity + sum;
    }
}
