//! The part of a plan that follows its start: a circuit, the values of its weights, and what is read out.

use std::sync::Arc;

use super::Plan;
use super::circuit::{Circuit, Readout};
use crate::array::{Place, Rows};
use crate::base::dtype::{DType, Precision};
use crate::base::error::{Result, invalid};

#[derive(Debug, Clone)]
pub(crate) struct Stages {
    pub circuit: Arc<Circuit>,
    pub readout: Arc<Readout>,
    pub seed: u64,
    /// Valid as long as `_owner`, or as long as whoever lent them has promised.
    weights: Rows<'static>,
    _owner: Option<Arc<[f64]>>,
}

impl Stages {
    pub(super) fn new(circuit: &Arc<Circuit>) -> Result<Self> {
        let weights = Rows::from_slice::<f64>(&[], 1, 0)?;
        Ok(Self { circuit: circuit.clone(), readout: Arc::default(), seed: 0, weights, _owner: None })
    }

    /// One row that all rows share, or one for each row's number.
    pub fn weights(&self) -> &Rows<'_> {
        &self.weights
    }

    pub fn has_weights_by_row(&self) -> bool {
        self.weights.len() > 1
    }

    /// The weights of the row with this number.
    pub fn weights_of(&self, number: usize) -> Rows<'_> {
        self.weights.slice(if self.has_weights_by_row() { number..number + 1 } else { 0..1 })
    }

    /// Refuses weights that are missing, or that these rows cannot go with.
    pub(super) fn check_weights(&self, rows: &Rows) -> Result<()> {
        let (weights, expected) = (&self.weights, self.circuit.num_weights);
        if weights.width() != expected || weights.is_empty() {
            return Err(invalid!(
                "the circuit has {expected} weights, but {} are given",
                weights.width() * weights.len()
            ));
        }
        if weights.dtype().parts() == 2 {
            return Err(invalid!("weights must be real, got {}", weights.dtype().name()));
        }
        if self.has_weights_by_row() && rows.first_row + rows.len() > weights.len() {
            return Err(invalid!("there are weights for {} rows, which are too few", weights.len()));
        }
        Ok(())
    }
}

impl Plan {
    /// Gives a circuit's weights their values. It is not planned again.
    pub fn with_weights(self, values: &[f64]) -> Result<Self> {
        let owner: Arc<[f64]> = values.into();
        // SAFETY: the plan keeps the values, which nothing can change.
        let mut plan = unsafe { self.with_weight_rows(&Rows::from_slice(&owner, 1, owner.len())?) }?;
        plan.stages_mut()?._owner = Some(owner);
        Ok(plan)
    }

    /// As [`Self::with_weights`], for one row of weights or, for a gradient by each row's own, one for each row.
    ///
    /// # Safety
    /// The weights must stay as [`Rows::from_raw`] asks for as long as the plan, or any clone of it, is used.
    #[doc(hidden)]
    pub unsafe fn with_weight_rows(mut self, weights: &Rows) -> Result<Self> {
        // SAFETY: the caller vouches for the lifetime, and `Stages::weights` lends no longer.
        self.stages_mut()?.weights = unsafe { std::mem::transmute::<Rows<'_>, Rows<'static>>(weights.clone()) };
        Ok(self)
    }

    /// Says what to read out of a circuit's states, for [`read_out`](crate::engine::QdpEngine::read_out).
    pub fn with_readout(mut self, readout: impl Into<Arc<Readout>>) -> Result<Self> {
        let readout = readout.into();
        readout.check(self.num_qubits)?;
        self.stages_mut()?.readout = readout;
        Ok(self)
    }

    /// Seeds a read-out's draws, which then depend only on the row's number. The default is 0.
    pub fn with_seed(mut self, seed: u64) -> Result<Self> {
        self.stages_mut()?.seed = seed;
        Ok(self)
    }

    fn stages_mut(&mut self) -> Result<&mut Stages> {
        let name = self.name;
        self.stages.as_mut().ok_or_else(|| invalid!("{name} has no weights and no read-out: make it a circuit's start"))
    }

    /// The type of what is made of each row, and how many values that is.
    #[doc(hidden)]
    pub fn output_layout(&self, precision: Precision) -> (DType, usize) {
        self.stages.as_ref().map_or(&Readout::States, |stages| &stages.readout).layout(self.num_qubits, precision)
    }

    /// Where the weights lie, if there are any.
    pub(crate) fn weights_place(&self) -> Option<Place> {
        self.stages.as_ref().filter(|stages| stages.weights.width() > 0).map(|stages| stages.weights.place())
    }
}
