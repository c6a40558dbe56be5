//! What is to be computed, apart from any device: a start, perhaps a circuit's gates, and a read-out.

use std::ops::Range;
use std::sync::Arc;

use super::derivative::too_many_orders;
use super::inputs::Inputs;
use super::outputs::Readout;
use super::{Circuit, Tangent};
use crate::array::{MAX_QUBITS, Rows};
use crate::base::dtype::{DType, Precision};
use crate::base::error::{Result, invalid};
use crate::base::numbers::with_commas;
use crate::starts::Start;

/// What to make of rows of one width. [`Encoding::plan`](super::Encoding::plan) gives one, and
/// [`QdpEngine::compile`](crate::engine::QdpEngine::compile) makes it ready to run.
#[derive(Debug, Clone)]
pub struct Plan {
    pub(crate) name: &'static str,
    pub(crate) num_qubits: usize,
    pub(crate) width: usize,
    /// Whether qubit 0 is the highest bit of an amplitude's index, not the lowest.
    pub(crate) big_endian: bool,
    pub(crate) start: Start,
    pub(crate) circuit: Option<Arc<Circuit>>,
    /// The orders of a derivative, each of which has a qubit above the circuit's own.
    pub(crate) tangents: Vec<Tangent>,
    /// It is never [`Readout::Trajectories`], and in a derivative it has no shots.
    pub(crate) readout: Arc<Readout>,
    /// How many random trajectories stand for the circuit's channels, if it has any and they are not to be exact.
    pub(crate) trajectories: Option<usize>,
    pub(crate) has_weights_by_row: bool,
    pub(super) takes_column: bool,
}

impl Plan {
    /// Qubits in each state.
    pub fn num_qubits(&self) -> usize {
        self.num_qubits
    }

    /// Values in each row.
    pub fn width(&self) -> usize {
        self.width
    }

    /// Whether a 1-D array holds one value for each row. Otherwise it is one row.
    pub fn takes_column(&self) -> bool {
        self.takes_column
    }

    /// Whether it gives the states themselves, and nothing that is read out of them.
    pub fn makes_states(&self) -> bool {
        matches!(*self.readout, Readout::States)
    }

    /// Says what to read out of a circuit's states. The default is the states themselves.
    pub fn with_readout(self, readout: impl Into<Arc<Readout>>) -> Result<Self> {
        let mut readout = readout.into();
        let num_bits = self.circuit.as_ref().map_or(0, |circuit| circuit.num_bits);
        readout.check(self.num_qubits - self.tangents.len(), num_bits)?;
        let mut trajectories = None;
        if let Readout::Trajectories { count, readout: inner } = &*readout {
            trajectories = self.circuit.as_ref().and_then(|circuit| circuit.first_channel()).map(|_| *count);
            readout = Arc::new(Readout::clone(inner));
        }
        if readout.is_drawn() && !self.tangents.is_empty() {
            readout = Arc::new(Arc::unwrap_or_clone(readout).mean()?);
        }
        if self.circuit.is_none() && *readout != Readout::States {
            return Err(invalid!("{} has no read-out: make it a circuit's start", self.name));
        }
        Ok(Self { readout, trajectories, ..self })
    }

    /// Gives each row weights of its own, and a gradient by them. By default all rows share one set.
    pub fn with_weights_by_row(self) -> Self {
        Self { has_weights_by_row: self.num_weights() > 0, ..self }
    }

    /// Refuses to make states that have too many qubits. A read-out may need no more than a few of them at once.
    pub fn check_states(&self) -> Result<()> {
        match (self.num_qubits - self.tangents.len(), self.tangents.len()) {
            _ if !self.makes_states() || self.num_qubits <= MAX_QUBITS => Ok(()),
            (own @ ..=MAX_QUBITS, order) => Err(too_many_orders(own, order)),
            (own, _) => Err(invalid!(
                "a state has at most {MAX_QUBITS} qubits, and the circuit has {}: ask for expectation values, samples, \
                 or the probabilities or density matrices of a few qubits",
                with_commas(own)
            )),
        }
    }

    /// The type of what is made of each row, and how many values that is.
    pub fn output_layout(&self, precision: Precision) -> (DType, usize) {
        self.readout.layout(self.num_qubits, precision)
    }

    /// The same inputs and derivatives for another circuit, which has the same start or none.
    pub(crate) fn with_circuit(&self, circuit: Circuit, readout: impl Into<Arc<Readout>>) -> Self {
        let (num_qubits, readout) = (circuit.num_qubits + self.tangents.len(), readout.into());
        let start = if circuit.start.is_some() { self.start.clone() } else { Start::Zero };
        Self { num_qubits, start, circuit: Some(circuit.into()), readout, tangents: self.tangents.clone(), ..*self }
    }

    /// The same from |0...0>, if gates can make its start.
    pub(crate) fn with_start_as_gates(&self) -> Result<Self> {
        let (Some(circuit), Start::Product(_) | Start::Layers(_)) = (&self.circuit, &self.start) else {
            return Ok(self.clone());
        };
        Ok(self
            .with_circuit(Circuit::clone(circuit).with_start_as_gates(&self.start, self.width)?, self.readout.clone()))
    }

    pub(crate) fn num_weights(&self) -> usize {
        let doublings = self.tangents.iter().filter(|tangent| tangent.of_weights).count();
        self.circuit.as_ref().map_or(0, |circuit| circuit.num_weights()) << doublings
    }

    /// How many values of a row the circuit's own gates may read.
    pub(crate) fn num_features(&self) -> usize {
        self.circuit.as_ref().map_or(0, |circuit| circuit.num_features)
    }

    /// The bits of an amplitude's index that are a derivative's qubits.
    pub(crate) fn tangent_bits(&self) -> u32 {
        ((1 << self.tangents.len()) - 1) << (self.num_qubits - self.tangents.len())
    }

    /// The qubit that is this bit of an amplitude's index; equally, the bit that is this qubit.
    #[inline]
    pub(crate) fn qubit_of_bit(&self, bit: usize) -> usize {
        if self.big_endian { self.num_qubits - 1 - bit } else { bit }
    }

    /// The qubit or the measured bit that each bit of an outcome is, from the lowest.
    pub(crate) fn outcome_order(&self) -> Vec<usize> {
        let mut named = self.readout.qubits().unwrap_or_default().to_vec();
        if self.big_endian {
            named.reverse();
        }
        named
    }

    /// The weights that go with some of a call's rows.
    pub(crate) fn weights_of<'a>(&self, weights: &Rows<'a>, rows: Range<usize>) -> Rows<'a> {
        if self.has_weights_by_row { weights.slice(rows) } else { weights.clone() }
    }

    /// Some of a call's rows, with their weights.
    pub(crate) fn part_of<'a>(&self, inputs: &Inputs<'a>, rows: Range<usize>) -> Inputs<'a> {
        Inputs { rows: inputs.rows.slice(rows.clone()), weights: self.weights_of(&inputs.weights, rows), ..*inputs }
    }
}
