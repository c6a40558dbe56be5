//! A stage's windows in a group of tiles.

use pulp::Simd;
use qdp_kernels::circuit::{Stage, WINDOW, WINDOW_BITS};

use super::group::Group;
use super::lanes::Wide;
use super::windows::offsets_along;

/// Each amplitude has so many `PARTS`.
pub(super) struct Staged<'a, T, S, const PARTS: usize> {
    pub group: &'a Group<'a, T, S>,
    pub stage: &'a Stage,
    /// The step in place for each amplitude of a window.
    pub offsets: [usize; WINDOW],
    /// For each bit of a window, the offsets at which that bit is 0.
    pub lowers: [[u32; WINDOW / 2]; WINDOW_BITS],
    pub num_windows: usize,
}

impl<'a, T: Wide, S: Simd, const PARTS: usize> Staged<'a, T, S, PARTS> {
    #[inline(always)]
    pub fn new(group: &'a Group<'a, T, S>, stage: &'a Stage) -> Self {
        let offsets = offsets_along(stage.directions);
        let lowers = std::array::from_fn(|bit| std::array::from_fn(|pair| offsets[pair + (pair >> bit << bit)] as u32));
        Self { group, stage, offsets, lowers, num_windows: stage.live_windows as usize }
    }

    /// A window's first place. After the last window comes the first again.
    #[inline(always)]
    pub fn base(&self, window: usize) -> usize {
        let window = window & (self.num_windows - 1);
        (self.stage.bases[0][window % 16] ^ self.stage.bases[1][window / 16 % 16]).into()
    }

    #[inline(always)]
    pub fn bases<const LEN: usize>(&self, first: usize) -> [usize; LEN] {
        std::array::from_fn(|window| self.base(first + window))
    }
}
