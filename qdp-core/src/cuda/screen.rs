//! Tells that rows are good before their states are made, so that a checked call need not wait for those.

use qdp_kernels::args::{self, DenseStage, SCREEN_ROWS_PER_THREAD};

use super::job::Job;
use super::kernels::Grid;
use crate::error::Result;
use crate::plan::{Dense, Family, Layers, Phases, Product};

/// No angle overflows if its factors, of which it has at most three, are below this.
const HARMLESS: f64 = 1e100;
/// A range costs a launch and a second reading of rows. It pays for output that takes as long to make as a call
/// takes to return...
const FEWEST_STATE_BYTES: usize = 64 << 20;
/// ...and that has this many bytes for each byte of input.
const LEAST_EXPANSION: usize = 5;
/// Reading this much input twice costs no more than splitting the rows in two launches.
const CHEAP_INPUT_BYTES: usize = 12 << 20;

#[derive(Clone, Copy)]
pub(super) enum Screen {
    /// A range of values in which every row is good. Some rows outside it are good too.
    Range { bound: f64, whole: bool },
    /// The norms, which long dense rows find in a stage of their own anyway.
    Norms(Dense),
}

impl Job<'_> {
    /// The screen for these rows, if they have one that pays.
    pub(super) fn screen(&self) -> Option<Screen> {
        let pays = self.rows.len() * self.state_bytes() >= FEWEST_STATE_BYTES
            && self.state_bytes() >= LEAST_EXPANSION * self.rows.row_bytes();
        let integers = |bound: u32| pays.then_some(Screen::Range { bound: bound.into(), whole: true });
        let reals =
            |scale: f64| (pays && scale.abs() < HARMLESS).then_some(Screen::Range { bound: HARMLESS, whole: false });
        match &self.plan.family {
            Family::Dense(dense) => self.has_dense_stages(dense).then_some(Screen::Norms(*dense)),
            Family::Product(Product::Rotations(gate)) => reals(gate.scale),
            Family::Product(Product::Bits) => integers(2),
            Family::Product(Product::Index) => integers(1 << self.plan.num_qubits),
            Family::Layers(Layers { phases: Phases::Listed, .. }) => reals(1.0),
            Family::Layers(Layers { phases: Phases::Parities(parities), .. }) => reals(parities.scale),
        }
    }

    /// The first row that `screen` is for. Of much input only the end is read twice, and the rows before it are
    /// checked as they are encoded.
    pub(super) fn first_screened_row(&self, screen: Screen) -> usize {
        match screen {
            Screen::Range { .. } if self.rows.len() * self.rows.row_bytes() > CHEAP_INPUT_BYTES => {
                self.rows.len() - FEWEST_STATE_BYTES.div_ceil(self.state_bytes())
            }
            _ => 0,
        }
    }

    /// Queues work that reports to `status` unless every row passes the screen.
    pub(super) fn apply_screen(&self, screen: Screen, states: u64, status: args::Status) -> Result<()> {
        let batch = args::Batch { status, ..self.batch(states) };
        match screen {
            Screen::Norms(dense) => self.encode_dense(&dense, batch, DenseStage::Sum),
            Screen::Range { bound, whole } => {
                let args = args::Screen { batch, bound, whole: whole.into() };
                let grid = Grid::covering(self.rows.len().div_ceil(SCREEN_ROWS_PER_THREAD) * self.rows.width(), 256);
                // SAFETY: each column of a few rows gets a thread, which writes only to the status.
                unsafe { self.kernels.launch("screen", grid, &args, self.stream) }
            }
        }
    }

    /// Queues what is left of the encoding, which reports nothing.
    pub(super) fn encode_after_screen(&self, screen: Screen, states: u64) -> Result<()> {
        match screen {
            Screen::Norms(dense) => self.encode_dense(&dense, self.batch(states), DenseStage::Scale),
            Screen::Range { .. } => self.encode(states, args::Status::default()),
        }
    }
}
