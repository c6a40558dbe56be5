//! The gates that have entries in the place of angles: `unitary` and `prepare`.

use num_complex::Complex64;
use qdp_kernels::matrix::MOST_MATRIX_BITS;

use super::Circuit;
use super::dense::{Constants, Entries, Numbers};
use super::form::Listed;
use super::gates::Channel;
use super::gates::{Body, Gate};
use super::matrices::{check_probes, check_unitary, without_rounding};
use super::values::{Angle, Value};
use crate::base::error::{Result, invalid};
use crate::base::numbers::{counted, with_commas};

const ALL_ZERO: &str = "its amplitudes are all 0, so they cannot be normalised";

impl Gate {
    /// A row-major unitary matrix on up to ten qubits, of which the first is the lowest bit of its indices.
    pub fn unitary(matrix: &[Complex64], qubits: &[usize]) -> Self {
        Self { matrix: matrix.into(), ..Self::new("unitary", &[], qubits) }
    }

    /// Puts qubits that nothing has touched into the state of these amplitudes, which are padded and normalised.
    pub fn prepare(amplitudes: &[Complex64], qubits: &[usize]) -> Self {
        Self { matrix: amplitudes.into(), ..Self::new("prepare", &[], qubits) }
    }

    /// Makes the angles of a `unitary` or a `prepare` its entries. Their shape is `[size, size, 2]`, or else `[count]`
    /// or
    /// `[count, 2]`, where a 2 is the real and the imaginary part. A single angle may stand for a *run*: a feature, or a
    /// weight, and those that follow it in its block.
    pub fn with_shape(self, shape: &[usize]) -> Self {
        Self { shape: shape.into(), ..self }
    }

    pub(crate) fn is_preparation(&self) -> bool {
        self.name == "prepare"
    }

    /// How many real numbers the angles stand for.
    pub(crate) fn num_numbers(&self) -> usize {
        match self.shape[..] {
            [] => self.angles.len(),
            _ => self.shape.iter().fold(1, |count, &len| len.saturating_mul(count)),
        }
    }

    pub(crate) fn is_run(&self) -> bool {
        self.angles.len() < self.num_numbers()
    }

    /// Returns the numbers of angles and of qubits that a `unitary` or a `prepare` must have.
    pub(super) fn check_entries(&self) -> Result<(usize, usize)> {
        let (given, angles) = (self.qubits.len(), if self.angles.len() == 1 { 1 } else { self.num_numbers() });
        let len = match (self.is_preparation(), &self.shape[..]) {
            (_, [_, ..]) if !self.matrix.is_empty() => return Err(invalid!("it has both constants and expressions")),
            (false, []) => return Ok((0, check_unitary(&self.matrix)?)),
            (false, &[rows, columns, 2]) if rows == columns && rows.is_power_of_two() => {
                return match rows.ilog2() as usize {
                    qubits @ 1..=MOST_MATRIX_BITS => Ok((angles, qubits)),
                    qubits => Err(invalid!("a matrix acts on 1 to {MOST_MATRIX_BITS} qubits, got {qubits}")),
                };
            }
            (true, _) if self.inverted => return Err(invalid!("a state has no inverse")),
            (true, []) => self.matrix.len(),
            (true, &[len] | &[len, 2]) => len,
            (_, shape) => return Err(invalid!("its entries cannot have the shape ({})", Listed(shape, ", "))),
        };
        let most = 1 << given.min(usize::BITS as usize - 1);
        if given == 0 || !(1..=most).contains(&len) {
            return Err(invalid!(
                "there must be 1 to {} amplitudes for {}, got {}",
                with_commas(most),
                counted(given, ["qubit", "qubits"]),
                with_commas(len)
            ));
        }
        if !self.shape.is_empty() {
            return Ok((angles, given));
        }
        if !self.matrix.iter().all(|amplitude| amplitude.is_finite()) {
            return Err(invalid!("its amplitudes must be finite"));
        }
        if self.matrix.iter().all(|&amplitude| amplitude == Complex64::ZERO) {
            Err(invalid!("{ALL_ZERO}"))
        } else {
            Ok((0, given))
        }
    }

    /// The same gate with constants, if those are all that its angles stand for. `value` gives an angle's value.
    pub(super) fn with_constant_entries(self, value: impl Fn(Angle, usize) -> Value) -> Self {
        if self.shape.is_empty() {
            return self;
        }
        let number =
            |index| match if self.is_run() { value(self.angles[0], index) } else { value(self.angles[index], 0) } {
                Value::Constant(number) => Some(number),
                _ => None,
            };
        let Some(numbers) = (0..self.num_numbers()).map(number).collect::<Option<Vec<_>>>() else { return self };
        let entries = complex(&numbers, self.parts());
        let matrix = if self.is_preparation() { entries } else { without_rounding(entries) };
        Self { matrix, angles: Vec::new(), shape: Vec::new(), ..self }
    }

    fn parts(&self) -> usize {
        if self.shape.len() == 1 { 1 } else { 2 }
    }
}

impl Circuit {
    /// The entries of one of its gates that is a `unitary` or a `prepare`.
    pub(crate) fn entries_of(&self, gate: &Gate) -> Entries {
        let run = |first| first..first + gate.num_numbers();
        let numbers = match gate.angles.first().map(|first| self.values()[first.index()]) {
            None => Numbers::Constants(Constants(bytemuck::cast_slice(&gate.matrix).into())),
            Some(Value::Feature(first)) if gate.is_run() => Numbers::Features(run(first)),
            Some(Value::Weight(first)) if gate.is_run() => Numbers::Weights(run(first)),
            Some(_) => Numbers::Values(gate.angles.clone()),
        };
        Entries { numbers, parts: gate.parts(), is_column: gate.is_preparation(), is_change: gate.is_linear }
    }

    /// Refuses a checked gate whose run leaves its block, or that prepares a qubit which is in use.
    pub(super) fn check_place_of(&self, gate: &Gate) -> Result<()> {
        if !gate.shape.is_empty() && !matches!(gate.body(), Some(Body::Entries)) {
            return Err(invalid!("its angles have no shape"));
        }
        if gate.is_run() {
            let room = match self.values()[gate.angles[0].index()] {
                Value::Feature(column) => self.num_features - column,
                Value::Weight(number) => self.blocks.holding(number).numbers.end - number,
                _ => 1,
            };
            if room < gate.num_numbers() {
                let count = with_commas(gate.num_numbers());
                return Err(invalid!("its angle must be the first of {count} features, or weights of one block"));
            }
        }
        if !gate.is_preparation() {
            return Ok(());
        }
        if let Some(start) = &self.start {
            return Err(invalid!("it needs untouched qubits, but the start {} has set them all", start.name()));
        }
        let Some((index, qubit)) =
            gate.qubits.iter().filter_map(|&qubit| Some((self.first_uses.of(qubit)?, qubit))).min()
        else {
            return Ok(());
        };
        Err(invalid!("it needs untouched qubits, but gate {index}, {}, uses qubit {qubit}", self.gates[index].name))
    }
}

/// The index of the first gate that was pushed on each qubit. It follows from the gates, so it makes no two circuits
/// differ.
#[derive(Debug, Clone, Default)]
pub(super) struct FirstUses(Vec<Option<usize>>);

impl FirstUses {
    fn of(&self, qubit: usize) -> Option<usize> {
        *self.0.get(qubit)?
    }

    pub fn add(&mut self, index: usize, gate: &Gate) {
        for qubit in gate.all_qubits().filter(|_| gate.channel() != Some(Channel::ReadoutError)) {
            self.0.resize(self.0.len().max(qubit + 1), None);
            self.0[qubit].get_or_insert(index);
        }
    }

    pub fn forget_from(&mut self, first: usize) {
        self.0.iter_mut().for_each(|index| _ = index.take_if(|index| *index >= first));
    }
}

impl PartialEq for FirstUses {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Entries {
    /// Says what is wrong with a gate's finite entries, given the features, the weights and the tape's values.
    pub(super) fn check(&self, inputs: [&[f64]; 3]) -> Result<()> {
        let numbers = self.evaluate(inputs);
        match self.is_column {
            true if numbers.iter().all(|&number| number == 0.0) => Err(invalid!("{ALL_ZERO}")),
            true => Ok(()),
            false => check_probes(&complex(&numbers, 2), qdp_kernels::matrix::UNITARY_TOLERANCE),
        }
    }
}

fn complex(numbers: &[f64], parts: usize) -> Vec<Complex64> {
    numbers.chunks(parts).map(|own| Complex64::new(own[0], own.get(1).copied().unwrap_or(0.0))).collect()
}
