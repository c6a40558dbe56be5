//! What a caller reads out of a circuit's states.

use qdp_kernels::parts::OUTCOME_WORD_BITS;
use qdp_kernels::readout::MAX_MATRIX_QUBITS;
use serde::Deserialize;

use super::gates::{check_qubits, check_word};
use crate::array::MAX_QUBITS;
use crate::base::dtype::{DType, Precision};
use crate::base::error::{Result, invalid};

/// The most terms in all the observables of a call.
const MOST_TERMS: usize = 1 << 24;
const MOST_DRAWS: usize = u32::MAX as usize;

/// A letter of a Pauli word.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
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

/// The letter of each qubit on which a word is not the identity.
pub(crate) type Word = Box<[(u32, Pauli)]>;
/// A word with its coefficient.
pub(crate) type Term = (f64, Word);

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
/// The derivatives of an estimate from shots are those of its mean.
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
    /// The share of so many draws that gave each outcome.
    Frequencies { qubits: Vec<usize>, shots: usize },
    /// An `i64` outcome for each shot. A longer outcome than 63 bits takes one `i64` for every 63, the lowest first.
    Samples { qubits: Vec<usize>, shots: usize },
    /// The complex density matrix of these qubits, line by line. Lines and columns are numbered as outcomes are.
    DensityMatrix { qubits: Vec<usize> },
    /// Another read-out, for which a circuit's channels are simulated by so many random trajectories.
    Trajectories { count: usize, readout: Box<Readout> },
}

impl Readout {
    /// The exact value of each word.
    pub(crate) fn of_words(words: &[Word]) -> Self {
        let observables = words.iter().map(|word| Observable { terms: vec![(1.0, word.clone())] }).collect();
        Self::Expectation { observables, shots: None }
    }

    pub(crate) fn check(&self, num_qubits: usize, num_bits: usize) -> Result<()> {
        if let Self::Trajectories { count, readout } = self {
            if matches!(**readout, Self::States | Self::Trajectories { .. }) {
                return Err(invalid!("trajectories need something to read out"));
            }
            return check_draws("trajectories", *count).and_then(|()| readout.check(num_qubits, num_bits));
        }
        self.shots().map_or(Ok(()), |shots| check_draws("shots", shots))?;
        if let Some(qubits) = self.qubits() {
            let is_matrix = matches!(self, Self::DensityMatrix { .. });
            let checked = match qubits.len() {
                0 => Err(invalid!("name at least one")),
                count if is_matrix && count > MAX_MATRIX_QUBITS => {
                    Err(invalid!("a density matrix is of at most {MAX_MATRIX_QUBITS}, got {count}"))
                }
                count if count > MAX_QUBITS && !matches!(self, Self::Samples { .. }) => {
                    Err(invalid!("probabilities are of outcomes of at most {MAX_QUBITS} bits, got {count}"))
                }
                _ => check_qubits(qubits.iter().copied(), num_qubits + if is_matrix { 0 } else { num_bits }),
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
            Self::States => (precision.complex_dtype(), 2usize.saturating_pow(num_qubits as u32)),
            Self::Expectation { observables, .. } => (precision.real_dtype(), observables.len()),
            Self::Probabilities { qubits } | Self::Frequencies { qubits, .. } => {
                (precision.real_dtype(), 1 << qubits.len())
            }
            Self::DensityMatrix { qubits } => (precision.complex_dtype(), 1 << (2 * qubits.len())),
            Self::Trajectories { readout, .. } => readout.layout(num_qubits, precision),
            Self::Samples { qubits, shots } => (DType::Int64, shots * qubits.len().div_ceil(OUTCOME_WORD_BITS)),
        }
    }

    /// Whether kernels of its own read the last states from memory, and write the gradient by them.
    pub(crate) fn reads_stored_states(&self) -> bool {
        self.qubits().is_some()
    }

    /// Whether it depends on a seed.
    pub fn is_drawn(&self) -> bool {
        self.shots().is_some() || matches!(self, Self::Trajectories { .. })
    }

    /// Whether its values are complex.
    pub fn is_complex(&self) -> bool {
        match self {
            Self::Trajectories { readout, .. } => readout.is_complex(),
            _ => matches!(self, Self::States | Self::DensityMatrix { .. }),
        }
    }

    pub(crate) fn shots(&self) -> Option<usize> {
        match self {
            Self::Expectation { shots, .. } => *shots,
            Self::Frequencies { shots, .. } | Self::Samples { shots, .. } => Some(*shots),
            _ => None,
        }
    }

    /// The qubits and measured bits that its outcomes or its matrix are of.
    pub(crate) fn qubits(&self) -> Option<&[usize]> {
        match self {
            Self::Probabilities { qubits }
            | Self::Frequencies { qubits, .. }
            | Self::Samples { qubits, .. }
            | Self::DensityMatrix { qubits } => Some(qubits),
            _ => None,
        }
    }

    /// The same for qubits and measured bits that have other numbers.
    pub(crate) fn with_qubits(&self, new: impl Fn(usize) -> usize) -> Self {
        let mut moved = self.clone();
        match &mut moved {
            Self::Expectation { observables, .. } => {
                let letters = observables.iter_mut().flat_map(|sum| &mut sum.terms).flat_map(|term| &mut term.1);
                letters.for_each(|letter| letter.0 = new(letter.0 as usize) as u32);
            }
            Self::Probabilities { qubits }
            | Self::Frequencies { qubits, .. }
            | Self::Samples { qubits, .. }
            | Self::DensityMatrix { qubits } => qubits.iter_mut().for_each(|qubit| *qubit = new(*qubit)),
            Self::States | Self::Trajectories { .. } => {}
        }
        moved
    }

    /// The mean of its shots, which has its derivatives.
    pub(super) fn mean(self) -> Result<Self> {
        match self {
            Self::Expectation { observables, .. } => Ok(Self::Expectation { observables, shots: None }),
            Self::Frequencies { qubits, .. } => Ok(Self::Probabilities { qubits }),
            Self::Samples { .. } => Err(invalid!("samples have no derivative")),
            exact => Ok(exact),
        }
    }

    pub(crate) fn observables(&self) -> &[Observable] {
        if let Self::Expectation { observables, .. } = self { observables } else { &[] }
    }
}

fn check_draws(name: &str, count: usize) -> Result<()> {
    if !(1..=MOST_DRAWS).contains(&count) {
        return Err(invalid!("{name} must be from 1 to {MOST_DRAWS}, got {count}"));
    }
    Ok(())
}
