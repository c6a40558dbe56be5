//! What a caller reads out of a circuit's states.

use serde::Deserialize;

use super::gates::{check_qubits, check_word};
use crate::base::dtype::{DType, Precision};
use crate::base::error::{Result, invalid};

/// The most terms in all the observables of a call.
const MOST_TERMS: usize = 1 << 24;
const MOST_SHOTS: usize = u32::MAX as usize;

/// A letter of a Pauli word.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Pauli {
    X,
    Y,
    Z,
}

/// A sum of Pauli words with real coefficients. The default is zero.
#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(try_from = "Vec<TermInText>")]
pub struct Observable {
    pub(crate) terms: Vec<Term>,
}

/// A coefficient, with the letter of each qubit on which its word is not the identity.
pub(crate) type Term = (f64, Box<[(u32, Pauli)]>);

impl Observable {
    /// Adds a term, whose word has an X, Y or Z for each of the qubits. The empty word is the identity.
    pub fn with_term(mut self, coefficient: f64, word: &str, qubits: &[usize]) -> Result<Self> {
        check_qubits(qubits.iter().copied(), u32::MAX as usize)?;
        if check_word(word)? != qubits.len() {
            return Err(invalid!("the word {word} needs a qubit for each letter, got {}", qubits.len()));
        }
        let letters = word.bytes().map(|letter| [Pauli::X, Pauli::Y, Pauli::Z][usize::from(letter - b'X')]);
        self.terms.push((coefficient, qubits.iter().map(|&qubit| qubit as u32).zip(letters).collect()));
        Ok(self)
    }
}

#[derive(Deserialize)]
#[serde(untagged)]
enum TermInText {
    Masks(f64, u32, u32),
    Letters(f64, String, Vec<usize>),
}

impl TryFrom<Vec<TermInText>> for Observable {
    type Error = crate::base::error::MahoutError;

    fn try_from(terms: Vec<TermInText>) -> Result<Self> {
        terms.into_iter().try_fold(Self::default(), |mut sum, term| match term {
            TermInText::Letters(coefficient, word, qubits) => sum.with_term(coefficient, &word, &qubits),
            TermInText::Masks(coefficient, x, z) => {
                sum.terms.extend(Self::from(vec![(coefficient, x, z)]).terms);
                Ok(sum)
            }
        })
    }
}

/// Terms as a read-out's text may have them: a coefficient, the mask of the X and Y, and that of the Z and Y.
#[doc(hidden)]
impl From<Vec<(f64, u32, u32)>> for Observable {
    fn from(terms: Vec<(f64, u32, u32)>) -> Self {
        const LETTERS: [Option<Pauli>; 4] = [None, Some(Pauli::X), Some(Pauli::Z), Some(Pauli::Y)];
        let word = |x: u32, z: u32| {
            let letter = |qubit: u32| Some((qubit, LETTERS[((x >> qubit & 1) + 2 * (z >> qubit & 1)) as usize]?));
            (0..u32::BITS - (x | z).leading_zeros()).filter_map(letter).collect()
        };
        Self { terms: terms.into_iter().map(|(coefficient, x, z)| (coefficient, word(x, z))).collect() }
    }
}

/// What a plan gives for each row. An outcome's bits are the listed qubits in the circuit's order: the first is the
/// lowest, or in big-endian order the highest. Measured bits are numbered after the qubits, and have only the letter Z.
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
    pub(crate) fn check(&self, num_qubits: usize, num_bits: usize) -> Result<()> {
        if let Self::Expectation { shots: Some(shots), .. } | Self::Samples { shots, .. } = self
            && !(1..=MOST_SHOTS).contains(shots)
        {
            return Err(invalid!("shots must be from 1 to {MOST_SHOTS}, got {shots}"));
        }
        if let Self::Probabilities { qubits } | Self::Samples { qubits, .. } = self {
            let checked = if qubits.is_empty() {
                Err(invalid!("name at least one"))
            } else {
                check_qubits(qubits.iter().copied(), num_qubits + num_bits)
            };
            checked.map_err(|fault| invalid!("the qubits to read out: {fault}"))?;
        }
        let Self::Expectation { observables, .. } = self else { return Ok(()) };
        if observables.is_empty() || observables.iter().map(|sum| sum.terms.len().max(1)).sum::<usize>() > MOST_TERMS {
            return Err(invalid!("there must be at least one observable, and at most {MOST_TERMS} terms in all"));
        }
        let end_for = |letter| num_qubits + if letter == Pauli::Z { num_bits } else { 0 };
        let fits = |(coefficient, word): &Term| {
            coefficient.is_finite() && word.iter().all(|&(qubit, letter)| (qubit as usize) < end_for(letter))
        };
        match observables.iter().position(|sum| !sum.terms.iter().all(fits)) {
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

    /// Whether kernels of its own read the last states from memory, and write the gradient by them.
    pub(crate) fn reads_stored_states(&self) -> bool {
        matches!(self, Self::Probabilities { .. } | Self::Samples { .. })
    }

    /// Whether it is made of random draws.
    pub(crate) fn is_drawn(&self) -> bool {
        matches!(self, Self::Samples { .. } | Self::Expectation { shots: Some(_), .. })
    }

    pub(crate) fn observables(&self) -> &[Observable] {
        if let Self::Expectation { observables, .. } = self { observables } else { &[] }
    }
}
