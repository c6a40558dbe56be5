//! Where the amplitudes of a stage's windows lie in a group of tiles.

use std::cell::Cell;
use std::marker::PhantomData;

use qdp_kernels::circuit::{Stage, WINDOW, WINDOW_BITS, WindowOp};

use crate::cpu::simd::prefetch_near;

/// Two gates go through a *block* of windows before the next two, which then need not wait for their results.
pub(super) const WINDOWS_PER_BLOCK: usize = 2;

pub(super) type Block<'a, A> = [Window<'a, A>; WINDOWS_PER_BLOCK];
/// The first place of each of a block's windows.
pub(super) type Bases = [usize; WINDOWS_PER_BLOCK];

/// `A` is what a tile holds at each place. Gate k acts on bit k of an index in a window.
pub(super) struct Windows<A> {
    /// The step in bytes for each index.
    offsets: [usize; WINDOW],
    /// The bits of a place that any of those change.
    changed: usize,
    of_places: PhantomData<A>,
}

impl<A> Windows<A> {
    /// The gates must be on different bits, which come first. The stage's other bits keep their order.
    pub fn new(stage: &Stage, gates: &[WindowOp]) -> Self {
        let idle = (0..WINDOW_BITS).filter(|&bit| gates.iter().all(|gate| gate.bit() != bit));
        let mut directions = [0; WINDOW_BITS];
        for (direction, bit) in directions.iter_mut().zip(gates.iter().map(WindowOp::bit).chain(idle)) {
            *direction = stage.directions[bit];
        }
        Self {
            offsets: offsets_along(directions).map(|offset| offset * size_of::<A>()),
            changed: directions.iter().fold(0, |all, &direction| all | direction as usize),
            of_places: PhantomData,
        }
    }

    /// The window whose first place is `base`. Its bounds are checked once, for all its amplitudes.
    #[inline(always)]
    pub fn at<'a>(&'a self, tiles: &'a [Cell<A>], base: usize) -> Window<'a, A> {
        assert!(size_of::<A>().is_power_of_two() && base | self.changed < tiles.len());
        Window { tiles, base: base * size_of::<A>(), offsets: &self.offsets }
    }

    #[inline(always)]
    pub fn block<'a>(&'a self, tiles: &'a mut [A], bases: &Bases) -> Block<'a, A> {
        let tiles = as_cells(tiles);
        std::array::from_fn(|window| self.at(tiles, bases[window]))
    }
}

#[inline(always)]
pub(super) fn as_cells<A>(tiles: &mut [A]) -> &[Cell<A>] {
    Cell::from_mut(tiles).as_slice_of_cells()
}

pub(super) struct Window<'a, A> {
    tiles: &'a [Cell<A>],
    /// In bytes.
    base: usize,
    offsets: &'a [usize; WINDOW],
}

impl<'a, A> Window<'a, A> {
    #[inline(always)]
    pub fn place(&self, index: usize) -> &'a Cell<A> {
        // SAFETY: this is a whole number of places, with no bits but those that `Windows::at` checked.
        unsafe { &*self.tiles.as_ptr().byte_add(self.base ^ self.offsets[index]) }
    }

    /// Prefetches an amplitude of the window whose first place is `base`.
    #[inline(always)]
    pub fn prefetch(&self, base: usize, index: usize) {
        let start = self.tiles.as_ptr().cast::<u8>().wrapping_add((base * size_of::<A>()) ^ self.offsets[index]);
        for line in 0..size_of::<A>().div_ceil(64) {
            prefetch_near(start.wrapping_add(64 * line));
        }
    }
}

/// The step in place for each amplitude of a window.
#[inline]
pub(super) fn offsets_along(directions: [u32; WINDOW_BITS]) -> [usize; WINDOW] {
    let mut offsets = [0; WINDOW];
    for index in 1..WINDOW {
        offsets[index] = offsets[index & (index - 1)] ^ directions[index.trailing_zeros() as usize] as usize;
    }
    offsets
}

/// A window is worked on in *sets* of the `LEN` amplitudes that one or two gates mix, since those fit in registers.
/// This gives the index in the window of a member of a set, for the gates from `first_gate` on.
#[inline(always)]
pub(super) fn index_in_window<const LEN: usize>(first_gate: usize, set: usize, member: usize) -> usize {
    set % (1 << first_gate) + ((member + LEN * (set >> first_gate)) << first_gate)
}
