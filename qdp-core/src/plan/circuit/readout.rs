//! What a caller reads out of a circuit's states.

use serde::Deserialize;

use super::Circuit;
use super::gates::{check_qubits, check_word};
use crate::array::MAX_QUBITS;
use crate::base::dtype::{DType, Precision};
use crate::base::error::{Result, invalid};

/// The most terms in all the observables of a call.
const MOST_TERMS: usize = 1 << 24;
const MOST_SHOTS: usize = u32::MAX as usize;

/// A sum of Pauli words with real coefficients. The default is zero.
#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
pub struct Observable(
    /// Each coefficient, with the qubits that have an X or a Y, and those that have a Z or a Y.
    pub(super) Vec<(f64, u32, u32)>,
);

impl Observable {
    /// Adds a term, whose word has an X, Y or Z for each of the qubits. The empty word is the identity.
    pub fn with_term(mut self, coefficient: f64, word: &str, qubits: &[usize]) -> Result<Self> {
        let letters =
            check_word(word).and_then(|letters| check_qubits(qubits.iter().copied(), MAX_QUBITS).map(|()| letters));
        if letters.map_err(|fault| invalid!("{fault}"))? != qubits.len() {
            return Err(invalid!("the word {word} needs a qubit for each letter, got {}", qubits.len()));
        }
        let without = |other| word.chars().zip(qubits).map(|(letter, qubit)| u32::from(letter != other) << qubit).sum();
        self.0.push((coefficient, without('Z'), without('X')));
        Ok(self)
    }
}

/// What a plan gives for each row. An outcome's bits are the listed qubits in the circuit's order: the first is the
/// lowest, or in big-endian order the highest.
#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Readout {
    /// The state's amplitudes.
    #[default]
    States,
    /// A real number for each observable: exact, or estimated from so many draws for each Pauli word.
    Expectation { observables: Vec<Observable>, shots: Option<usize> },
    /// A real number for each outcome.
    Probabilities { qubits: Vec<usize> },
    /// An `i64` outcome for each shot.
    Samples { qubits: Vec<usize>, shots: usize },
}

impl Readout {
    /// Parses the form that the Python package sends.
    #[doc(hidden)]
    pub fn from_json(json: &str) -> Result<Self> {
        serde_json::from_str(json).map_err(|error| invalid!("invalid read-out: {error}"))
    }

    pub(crate) fn check(&self, num_qubits: usize) -> Result<()> {
        if let Self::Expectation { shots: Some(shots), .. } | Self::Samples { shots, .. } = self
            && !(1..=MOST_SHOTS).contains(shots)
        {
            return Err(invalid!("shots must be from 1 to {MOST_SHOTS}, got {shots}"));
        }
        if let Self::Probabilities { qubits } | Self::Samples { qubits, .. } = self {
            let checked = if qubits.is_empty() {
                Err("name at least one".into())
            } else {
                check_qubits(qubits.iter().copied(), num_qubits)
            };
            checked.map_err(|fault| invalid!("the qubits to read out: {fault}"))?;
        }
        let Self::Expectation { observables, .. } = self else { return Ok(()) };
        if observables.is_empty() || observables.iter().map(|terms| terms.0.len().max(1)).sum::<usize>() > MOST_TERMS {
            return Err(invalid!("there must be at least one observable, and at most {MOST_TERMS} terms in all"));
        }
        let fits = |&(coefficient, x, z): &(f64, u32, u32)| coefficient.is_finite() && (x | z) >> num_qubits == 0;
        match observables.iter().position(|terms| !terms.0.iter().all(fits)) {
            Some(index) => Err(invalid!("observable {index} needs finite coefficients, and qubits below {num_qubits}")),
            None => Ok(()),
        }
    }

    /// The type of the values, and how many there are for each row.
    pub(crate) fn layout(&self, num_qubits: usize, precision: Precision) -> (DType, usize) {
        match self {
            Self::States => (precision.complex_dtype(), 1 << num_qubits),
            Self::Expectation { observables, .. } => (precision.real_dtype(), observables.len()),
            Self::Probabilities { qubits } => (precision.real_dtype(), 1 << qubits.len()),
            Self::Samples { shots, .. } => (DType::Int64, *shots),
        }
    }

    pub(crate) fn observables(&self) -> &[Observable] {
        if let Self::Expectation { observables, .. } = self { observables } else { &[] }
    }
}

impl Circuit {
    /// For each bit of an outcome, from the lowest, the bit of an amplitude's index that it is.
    pub(crate) fn outcome_bits(&self, qubits: &[usize]) -> Vec<usize> {
        let bits = qubits.iter().map(|&qubit| self.bit_of(qubit));
        if self.big_endian { bits.rev().collect() } else { bits.collect() }
    }
}
