//! Turns gates, channels and measurements into real linear maps of the Pauli values, and brings what is to be read out
//! to addresses of its own. Each qubit that is kept gets a digit.
//!
//! ```text
//! ry(v0) on 0                  Y(1*v0) on 0:1
//! cx on 0, 1                   cnot on 0:1 2:3
//! phase_damp(0.36) on 1        [1 0 0 0 / 0 0.8 0 0 / 0 0 1 0 / 0 0 0 0.8] on 2:3
//! ```

mod bits;
mod channels;
mod gates;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fmt::{self, Display, Formatter};
use std::sync::Arc;

use qdp_kernels::args::MAX_QUBITS;
use qdp_kernels::mixed::TermKind;

use self::bits::Reading;
use super::ops::{Action, Controls, Digit, Factor, Op, Ops, mask_of};
use super::transfer::{I, Transfer, X, Y, Z};
use super::{MOST_QUBITS, too_large};
use crate::base::error::Result;
use crate::base::interrupt;
use crate::compiler::ir::{Angle, Channel, Circuit, Form, Gate, Pauli, Readout, Tape};
use crate::compiler::passes::expand;
use crate::compiler::passes::formulas::{Formulas, Number};
use crate::compiler::passes::prune::{Cone, named_by};

pub(super) struct Lowered {
    pub form: Ops,
    pub tape: Tape,
    /// Values that are finite unless the row is bad.
    pub checks: BTreeSet<Angle>,
    pub ends: Ends,
}

/// Where the start and the read-out lie, apart from any tangents.
#[derive(Default)]
pub(super) struct Ends {
    /// The qubits that have the digits, in order.
    pub qubits: Vec<usize>,
    /// Each observable's coefficients, with their words' addresses.
    pub observables: Vec<Vec<(f64, u32)>>,
    /// For each bit of an outcome, its bit of an address. For a density matrix, that of its column and of its line.
    pub outcome: Vec<Digit>,
}

pub(super) struct Lowering<'a> {
    pub cone: &'a Cone<'a>,
    pub form: Ops,
    pub formulas: Formulas,
    qubits: Vec<usize>,
    /// The conditions of the gate that is being lowered.
    pub when: Controls,
    /// The bit of an address that holds each measured bit, while it is needed.
    pub bits: BTreeMap<usize, u8>,
    /// Bits that were given back. The state is where they are 0, and what is where they are 1 means nothing.
    pub spare_bits: Vec<u8>,
    pub readings: BTreeMap<usize, Reading>,
    /// The transfer matrices so far, by their qubits' number and the bits of their Kraus matrices.
    pub transfers: HashMap<(usize, Vec<u64>), (Arc<Transfer>, f64)>,
}

/// With `starts_as_matrix`, the first state is a density matrix in the form that `Unfold` describes.
pub(super) fn run(circuit: &Circuit, cone: &Cone, readout: &Readout, starts_as_matrix: bool) -> Result<Lowered> {
    let qubits: Vec<_> = cone.qubits.keys().copied().collect();
    if qubits.len() > MOST_QUBITS {
        return Err(too_large(format!(
            "the read-out depends on {} qubits, and the limit is {MOST_QUBITS}",
            qubits.len()
        )));
    }
    let (form, formulas) = (Ops { num_bits: 2 * qubits.len(), ..Ops::default() }, Formulas(circuit.tape.clone()));
    let (when, bits, spare_bits, readings, transfers) = Default::default();
    let mut lowering =
        Lowering { cone, form, formulas, qubits: qubits.clone(), when, bits, spare_bits, readings, transfers };
    if starts_as_matrix {
        lowering.leave_matrix_form(&qubits);
    }
    for &(index, gate, bit) in &cone.gates {
        interrupt::check()?;
        lowering.add_gate(circuit, index, gate, bit);
        if lowering.form.num_bits > MAX_QUBITS {
            let (index, qubits, bits) = (gate.origin.unwrap_or(index), qubits.len(), lowering.bits.len());
            return Err(too_large(format!(
                "at gate {index} there are {qubits} qubits and {bits} measured bits that are still needed, and twice \
                 the first plus the second must be at most {MAX_QUBITS}"
            )));
        }
    }
    let ends = Ends { qubits, ..lowering.read_out(circuit, readout) };
    let checks = lowering.formulas.checks(circuit);
    Ok(Lowered { form: lowering.form, tape: lowering.formulas.0, checks, ends })
}

impl Lowering<'_> {
    pub fn digit(&self, qubit: usize) -> Digit {
        let low = 2 * self.qubits.partition_point(|&other| other < qubit) as u8;
        [low, low + 1]
    }

    pub fn digits(&self, qubits: &[usize]) -> Vec<Digit> {
        qubits.iter().map(|&qubit| self.digit(qubit)).collect()
    }

    pub fn add(&mut self, action: Action) {
        self.form.ops.push(Op::new(action, self.when));
    }

    pub fn add_map(&mut self, qubit: usize, factor: Factor) {
        self.add(Action::Map(self.digit(qubit), vec![factor]));
    }

    fn add_gate(&mut self, circuit: &Circuit, index: usize, gate: &Gate, bit: usize) {
        self.when = gate.when.iter().fold(Controls::default(), |when, (bit, value)| when.and(self.bits[bit], *value));
        let can_act = gate.when.iter().all(|(bit, value)| (self.when.value >> self.bits[bit] & 1 == 1) == *value);
        match gate.channel() {
            Some(Channel::Measure) if !can_act && self.cone.bits.contains_key(&bit) => {
                let own = self.take_zero_bit();
                self.bits.insert(bit, own);
            }
            _ if !can_act => {}
            Some(Channel::Measure) => self.add_measurement(index, gate, bit),
            Some(Channel::ReadoutError) => self.add_readout_error(gate),
            Some(channel) => self.add_noise(channel, gate),
            None => expand::steps_of(circuit, gate).into_iter().for_each(|op| self.add_unitary(op)),
        }
        self.when = Controls::default();
        self.forget_bits(index, gate);
    }

    /// Makes each digit a column's bit and then a line's, of the form that `Unfold` describes.
    pub fn enter_matrix_form(&mut self, qubits: &[usize]) {
        self.add_powers_of_i(qubits);
        qubits.iter().for_each(|&qubit| self.add_map(qubit, Factor::Fixed(to_matrix_entries(0.5))));
    }

    pub fn leave_matrix_form(&mut self, qubits: &[usize]) {
        qubits.iter().for_each(|&qubit| self.add_map(qubit, Factor::Fixed(to_matrix_entries(1.0).transposed())));
        self.add_powers_of_i(qubits);
    }

    /// Y is i times a real matrix.
    fn add_powers_of_i(&mut self, qubits: &[usize]) {
        let terms = vec![(TermKind::PowerOfI, mask_of(&self.digits(qubits)), Number::Known(1.0))];
        if qubits.len() > 1 {
            self.add(Action::Scale { terms, growth: 1.0 });
        }
    }

    fn read_out(&mut self, circuit: &Circuit, readout: &Readout) -> Ends {
        let (n, mut named) = (circuit.num_qubits, readout.qubits().unwrap_or_default().to_vec());
        if circuit.big_endian {
            named.reverse();
        }
        if let Readout::DensityMatrix { .. } = readout {
            self.enter_matrix_form(&named);
            return Ends { outcome: self.digits(&named), ..Ends::default() };
        }
        for one in named_by(readout) {
            match (one.checked_sub(n), named.is_empty()) {
                (None, true) => self.misread(one),
                (None, false) => self.read_in_place(one),
                (Some(bit), true) => self.add_halves(self.bits[&bit]),
                (Some(_), false) => {}
            }
        }
        let bit_of = |one: usize| one.checked_sub(n).map_or_else(|| self.digit(one)[1], |bit| self.bits[&bit]);
        let address = |&(one, letter): &(u32, Pauli)| match letter {
            Pauli::Z => 1 << bit_of(one as usize),
            _ => (if letter == Pauli::X { X } else { Y } as u32) << self.digit(one as usize)[0],
        };
        let observables = (readout.observables().iter())
            .map(|sum| {
                sum.terms.iter().map(|(coefficient, word)| (*coefficient, word.iter().map(address).sum())).collect()
            })
            .collect();
        Ends { observables, outcome: named.iter().map(|&one| [bit_of(one); 2]).collect(), ..Ends::default() }
    }
}

/// Each entry of a 2 x 2 matrix, line by line, in I, X, Z and the real matrix -iY.
fn to_matrix_entries(scale: f64) -> Transfer {
    let sums = [(I, Z, 1.0), (X, Y, -1.0), (X, Y, 1.0), (I, Z, -1.0)];
    Transfer::from_fn(4, |entry, letter| {
        let (first, second, sign) = sums[entry];
        scale * (f64::from(letter == first) + sign * f64::from(letter == second))
    })
}

impl Form for Lowered {
    fn verify(&self) -> std::result::Result<(), &'static str> {
        self.form.verify()
    }
}

impl Display for Lowered {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.form.fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::super::examples::lowered;
    use crate::compiler::passes::examples::assert_listing;

    #[test]
    fn the_example() {
        assert_listing(
            &lowered(2, "ry x0 0; cx 0 1; phase_damp 0.36 1"),
            "Y(1*v0) on 0:1; cnot on 0:1 2:3; [1 0 0 0 / 0 0.8 0 0 / 0 0 1 0 / 0 0 0 0.8] on 2:3",
        );
    }
}
