//! Tells that rows are good before their states are made, so that a checked call need not wait for those.

use qdp_kernels::args::{self, DenseStage, PRECHECK_ROWS_PER_THREAD};

use super::job::Job;
use super::kernels::Grid;
use crate::base::error::Result;
use crate::starts::{Dense, Layers, Phases, Product, Start};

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
pub(super) enum Precheck {
    /// A range of values in which every row is good. Some rows outside it are good too.
    Range { bound: f64, whole: bool },
    /// The norms, which long dense rows find in a stage of their own anyway.
    Norms(Dense),
}

impl Job<'_> {
    /// The precheck for these rows, if they have one that pays.
    pub(super) fn precheck(&self) -> Option<Precheck> {
        let pays = self.rows.len() * self.state_bytes() >= FEWEST_STATE_BYTES
            && self.state_bytes() >= LEAST_EXPANSION * self.rows.row_bytes();
        let integers = |bound: u32| pays.then_some(Precheck::Range { bound: bound.into(), whole: true });
        let reals =
            |scale: f64| (pays && scale.abs() < HARMLESS).then_some(Precheck::Range { bound: HARMLESS, whole: false });
        match &self.plan.start {
            Start::Zero => None,
            Start::Dense(dense) => self.has_dense_stages(dense).then_some(Precheck::Norms(*dense)),
            Start::Product(Product::Rotations(gate)) => reals(gate.scale),
            Start::Product(Product::Bits) => integers(2),
            Start::Product(Product::Index) => integers(1 << self.plan.num_qubits),
            Start::Layers(Layers { phases: Phases::Listed, .. }) => reals(1.0),
            Start::Layers(Layers { phases: Phases::Parities(parities), .. }) => reals(parities.scale),
        }
    }

    /// The first row that `precheck` is for. Of much input only the end is read twice, and the rows before it are
    /// checked as they are encoded.
    pub(super) fn first_prechecked_row(&self, precheck: Precheck) -> usize {
        match precheck {
            Precheck::Range { .. } if self.rows.len() * self.rows.row_bytes() > CHEAP_INPUT_BYTES => {
                self.rows.len() - FEWEST_STATE_BYTES.div_ceil(self.state_bytes())
            }
            _ => 0,
        }
    }

    /// Queues work that reports to `status` unless every row passes the precheck.
    pub(super) fn apply_precheck(&self, precheck: Precheck, states: u64, status: args::Status) -> Result<()> {
        let batch = args::Batch { status, ..self.batch(states) };
        match precheck {
            Precheck::Norms(dense) => self.dense_encode(&dense, batch, DenseStage::Sum),
            Precheck::Range { bound, whole } => {
                let args = args::Precheck { batch, bound, whole: whole.into() };
                let grid = Grid::covering(self.rows.len().div_ceil(PRECHECK_ROWS_PER_THREAD) * self.rows.width(), 256);
                // SAFETY: each column of a few rows gets a thread, which writes only to the status.
                unsafe { self.kernels.launch(self.kernels.find("precheck", None, "")?, grid, &args, self.stream) }
            }
        }
    }

    /// Queues what is left of the encoding, which reports nothing.
    pub(super) fn encode_after_precheck(&self, precheck: Precheck, states: u64) -> Result<()> {
        match precheck {
            Precheck::Norms(dense) => self.dense_encode(&dense, self.batch(states), DenseStage::Scale),
            Precheck::Range { .. } => self.encode(states, args::Status::default()),
        }
    }
}
