//! The table of operations that are not unitary: noise, resets and measurements.

use num_complex::Complex64;

use super::Gate;
use crate::base::error::{Result, invalid};
use crate::base::numbers::significant;
use crate::compiler::ir::matrices::check_columns;
use crate::compiler::ir::values::{Angle, Value};

const MOST_KRAUS_QUBITS: usize = 3;
/// This lets through what was rounded to float32.
const TOLERANCE: f64 = 1e-6;
/// A postselection's probability is the difference of numbers near 1, so below this it has few digits.
pub(crate) const LEAST_PROBABILITY: f64 = 1e-12;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Channel {
    Depolarize,
    PauliError,
    AmplitudeDamp,
    PhaseDamp,
    Relax,
    Kraus,
    ReadoutError,
    Reset,
    /// A reset to 0 with one probability, and to 1 with another. Only the importers make it.
    ResetError,
    Measure,
}

use Channel::*;

/// Each one's name and the names of its rates. A Pauli error has a probability for each word.
const TABLE: &[(&str, Channel, &[&str])] = &[
    ("depolarize", Depolarize, &["p"]),
    ("pauli_error", PauliError, &[]),
    ("amplitude_damp", AmplitudeDamp, &["gamma", "excited"]),
    ("phase_damp", PhaseDamp, &["gamma"]),
    ("relax", Relax, &["t1", "t2", "time", "excited"]),
    ("kraus", Kraus, &[]),
    ("readout_error", ReadoutError, &["p1_given_0", "p0_given_1"]),
    ("reset", Reset, &[]),
    ("reset_error", ResetError, &["p0", "p1"]),
    ("measure", Measure, &[]),
];

/// `offset + Σ factor · rate` must not be negative.
pub(crate) struct Bound {
    pub offset: f64,
    pub terms: Vec<(f64, Angle)>,
    rule: String,
}

impl Bound {
    /// Says how the rates break it. Those that `number` does not know are taken to keep it.
    pub fn check(&self, number: impl Fn(Angle) -> Option<f64>) -> Result<()> {
        let Some(rates) = self.terms.iter().map(|term| number(term.1)).collect::<Option<Vec<_>>>() else {
            return Ok(());
        };
        if self.terms.iter().zip(&rates).fold(self.offset, |sum, (term, rate)| sum + term.0 * rate) >= 0.0 {
            return Ok(());
        }
        let rates: Vec<_> = rates.iter().map(|&rate| significant(rate, 9)).collect();
        Err(invalid!("{}, got {}", self.rule, rates.join(" and ")))
    }
}

impl Channel {
    pub(super) fn named(name: &str) -> Option<Self> {
        TABLE.iter().find(|record| record.0 == name).map(|record| record.1)
    }

    fn rates(self) -> &'static [&'static str] {
        TABLE[self as usize].2
    }

    /// Returns the numbers of rates and of qubits that the gate must have.
    pub(super) fn check(self, gate: &Gate) -> Result<(usize, usize)> {
        let given = gate.qubits.len();
        match self {
            _ if gate.inverted => Err(invalid!("it is not unitary, so it has no inverse")),
            _ if !gate.controls.is_empty() => {
                Err(invalid!("it is not unitary, so no qubit can control it: measure the qubit, and use when"))
            }
            ReadoutError if !gate.when.is_empty() => Err(invalid!("it cannot depend on a measured bit")),
            Depolarize => Ok((1, given.max(1))),
            PauliError if gate.word.chars().any(|letter| !"IXYZ".contains(letter)) => {
                Err(invalid!("its words have the letters I, X, Y and Z, got {:?}", gate.word))
            }
            PauliError if gate.word.len() != gate.angles.len() * given => {
                Err(invalid!("each probability needs a letter for each qubit"))
            }
            PauliError => Ok((gate.angles.len(), given)),
            Kraus => check_kraus(&gate.matrix, given).map(|()| (0, given)),
            _ => Ok((self.rates().len(), 1)),
        }
    }

    /// The ranges of a checked gate's rates.
    pub(crate) fn bounds(self, gate: &Gate) -> Vec<Bound> {
        let (rates, names) = (&gate.angles, self.rates());
        let bound =
            |offset, terms: &[(f64, Angle)], rule: &str| Bound { offset, terms: terms.into(), rule: rule.into() };
        let up_to = |at: usize, most: f64, slack: f64| {
            let rule = format!("{} must be from 0 to {}", names[at], significant(most, 6));
            vec![bound(0.0, &[(1.0, rates[at])], &rule), bound(most + slack, &[(-1.0, rates[at])], &rule)]
        };
        match self {
            // As in Qiskit, it ends where each word but the identity is as likely as any other.
            Depolarize => up_to(0, 1.0 / (1.0 - 0.25f64.powi(gate.qubits.len() as i32)), TOLERANCE),
            PauliError | ResetError => {
                let all: Vec<_> = rates.iter().map(|&rate| (-1.0, rate)).collect();
                let each = rates.iter().map(|&rate| bound(0.0, &[(1.0, rate)], "a probability cannot be negative"));
                each.chain([bound(1.0 + TOLERANCE, &all, "the probabilities must sum to at most 1")]).collect()
            }
            Relax => {
                let mut bounds = vec![
                    bound(-f64::MIN_POSITIVE, &[(1.0, rates[0])], "t1 must be positive"),
                    bound(-f64::MIN_POSITIVE, &[(1.0, rates[1])], "t2 must be positive"),
                    bound(0.0, &[(-0.5, rates[1]), (1.0 + TOLERANCE, rates[0])], "t2 must be at most twice t1"),
                    bound(0.0, &[(1.0, rates[2])], "time cannot be negative"),
                ];
                bounds.extend(up_to(3, 1.0, 0.0));
                bounds
            }
            _ => (0..rates.len()).flat_map(|at| up_to(at, 1.0, 0.0)).collect(),
        }
    }
}

fn check_kraus(entries: &[Complex64], num_qubits: usize) -> Result<()> {
    if !(1..=MOST_KRAUS_QUBITS).contains(&num_qubits) {
        return Err(invalid!("its matrices act on 1 to {MOST_KRAUS_QUBITS} qubits, got {num_qubits}"));
    }
    let size = 1 << num_qubits;
    if entries.is_empty() || !entries.len().is_multiple_of(size * size) {
        return Err(invalid!("it needs at least one matrix, and each must be {size} by {size}"));
    }
    check_columns(entries, size)
        .map_err(|most| invalid!("the matrices do not keep the trace: Σ K†K is {most} from the identity, above 1e-6"))
}

impl Gate {
    /// Each word with its probability. A word has an I, X, Y or Z for each of the qubits.
    pub fn pauli_error(errors: &[(&str, Angle)], qubits: &[usize]) -> Self {
        let (word, rates): (String, Vec<_>) = errors.iter().copied().unzip();
        Self { word, ..Self::new("pauli_error", &rates, qubits) }
    }

    /// Row-major Kraus matrices, one after another, on up to three qubits. The first is the lowest bit of their indices.
    pub fn kraus(matrices: &[Complex64], qubits: &[usize]) -> Self {
        Self { matrix: matrices.into(), ..Self::new("kraus", &[], qubits) }
    }

    /// Measures a qubit into the circuit's next bit. With `postselect`, only runs with that outcome count.
    pub fn measure(qubit: usize, postselect: Option<bool>) -> Self {
        Self { postselect, ..Self::new("measure", &[], &[qubit]) }
    }

    /// Makes the gate act only where a measured bit has this value. A measurement that does not act gives 0.
    pub fn when(mut self, bit: usize, value: bool) -> Self {
        self.when.push((bit, value));
        self
    }

    pub(crate) fn channel(&self) -> Option<Channel> {
        Channel::named(&self.name)
    }

    pub(crate) fn is_measurement(&self) -> bool {
        self.name == "measure"
    }

    /// Whether it is a channel whose rates are the constant 0.
    pub(crate) fn is_idle(&self, values: &[Value]) -> bool {
        let rates = match self.channel() {
            None | Some(Kraus | Reset | Measure) => return false,
            Some(AmplitudeDamp) => &self.angles[..1],
            Some(Relax) => &self.angles[2..3],
            Some(_) => &self.angles,
        };
        rates.iter().all(|rate| matches!(values[rate.index()], Value::Constant(number) if number == 0.0))
    }

    /// The ranges of its rates, if it has any.
    pub(crate) fn bounds(&self) -> Vec<Bound> {
        self.channel().map(|channel| channel.bounds(self)).unwrap_or_default()
    }

    /// Refuses a constant rate that is out of range, and a condition on a bit that is yet to be measured.
    pub(crate) fn check_rates_and_bits(&self, values: &[Value], num_bits: usize) -> Result<()> {
        let constant =
            |rate: Angle| if let Value::Constant(number) = values[rate.index()] { Some(number) } else { None };
        self.bounds().iter().try_for_each(|bound| bound.check(constant))?;
        if self.postselect.is_some() && !self.is_measurement() {
            return Err(invalid!("only a measurement can postselect"));
        }
        match self.when.iter().find(|condition| condition.0 >= num_bits) {
            Some((bit, _)) => Err(invalid!("it depends on bit {bit}, but {num_bits} have been measured")),
            None => Ok(()),
        }
    }
}
