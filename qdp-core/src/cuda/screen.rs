//! Tells that rows are good before their states are made, so that a checked call need not wait for those.

use qdp_kernels::args;

use super::job::Job;
use super::kernels::Grid;
use crate::error::Result;
use crate::plan::{Family, Layers, Phases, Product};

/// No angle overflows if its factors, of which it has at most three, are below this.
const HARMLESS: f64 = 1e100;
/// A screen costs a launch and a second reading of the rows, so it pays only for this much output...
const FEWEST_STATE_BYTES: usize = 64 << 20;
/// ...and this many bytes of it for each byte of input.
const LEAST_EXPANSION: usize = 12;
const ROWS_PER_THREAD: usize = 4;

/// A range of values in which every row is good. Some rows outside it are good too.
#[derive(Clone, Copy)]
pub(super) struct Screen {
    bound: f64,
    whole: bool,
}

impl Job<'_> {
    /// The screen for these rows, if they have one that pays.
    pub(super) fn screen(&self) -> Option<Screen> {
        let state_bytes = self.precision.amplitude_bytes() << self.plan.num_qubits;
        if self.rows.len() * state_bytes < FEWEST_STATE_BYTES || state_bytes < LEAST_EXPANSION * self.rows.row_bytes() {
            return None;
        }
        let reals = |scale: f64| (scale.abs() < HARMLESS).then_some(Screen { bound: HARMLESS, whole: false });
        match &self.plan.family {
            Family::Dense(_) => None,
            Family::Product(Product::Rotations(gate)) => reals(gate.scale),
            Family::Product(Product::Bits) => Some(Screen { bound: 2.0, whole: true }),
            Family::Product(Product::Index) => {
                Some(Screen { bound: f64::from(1 << self.plan.num_qubits), whole: true })
            }
            Family::Layers(Layers { phases: Phases::Listed, .. }) => reals(1.0),
            Family::Layers(Layers { phases: Phases::Parities(parities), .. }) => reals(parities.scale),
        }
    }

    /// Queues a kernel that reports to `status` if any value lies outside the screen.
    pub(super) fn apply_screen(&self, Screen { bound, whole }: Screen, status: args::Status) -> Result<()> {
        let args = args::Screen { batch: args::Batch { status, ..self.batch(0) }, bound, whole: whole.into() };
        let grid = Grid::covering(self.rows.len().div_ceil(ROWS_PER_THREAD) * self.rows.width(), 256);
        // SAFETY: each column of a few rows gets a thread, which writes only to the status.
        unsafe { self.kernels.launch("screen", grid, &args, self.stream) }
    }
}
