//! Formulas in a channel's rates: numbers where those are, and otherwise values on a tape.

use std::collections::BTreeSet;
use std::fmt::{self, Display, Formatter};

use super::chain::Chain;
use crate::base::numbers::significant;
use crate::compiler::ir::{Angle, Circuit, Function, Gate, Tape, Value};

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Number {
    Known(f64),
    Of(Angle),
}

use Number::{Known, Of};

impl Number {
    pub fn known(self) -> Option<f64> {
        if let Known(number) = self { Some(number) } else { None }
    }

    pub fn value(self) -> Option<Angle> {
        if let Of(value) = self { Some(value) } else { None }
    }
}

/// Arithmetic that adds to a tape only what cannot be worked out now.
pub(crate) struct Formulas(pub Tape);

impl Formulas {
    pub fn number(&self, value: Angle) -> Number {
        if let Value::Constant(number) = self.0.values()[value.index()] { Known(number) } else { Of(value) }
    }

    pub fn on_tape(&mut self, number: Number) -> Angle {
        match number {
            Known(number) => self.0.add(Value::Constant(number)),
            Of(value) => value,
        }
    }

    pub fn unary(&mut self, function: Function, a: Number) -> Number {
        match a {
            Known(a) => Known(function.kind().value(a, 0.0)),
            Of(a) => Of(self.0.add(Value::Unary(function, a))),
        }
    }

    pub fn binary(&mut self, function: Function, a: Number, b: Number) -> Number {
        match (function, a, b) {
            (_, Known(a), Known(b)) => Known(function.kind().value(a, b)),
            (Function::Mul, Known(0.0), _) | (Function::Mul, _, Known(0.0)) => Known(0.0),
            (Function::Mul, Known(1.0), other) | (Function::Mul, other, Known(1.0)) => other,
            (Function::Add, Known(0.0), other) | (Function::Add, other, Known(0.0)) => other,
            _ => {
                let [a, b] = [a, b].map(|operand| self.on_tape(operand));
                Of(self.0.add(Value::Binary(function, a, b)))
            }
        }
    }

    pub fn product(&mut self, a: Number, b: Number) -> Number {
        self.binary(Function::Mul, a, b)
    }

    /// Values that are finite unless the row is bad. All the gates' angles count, whether or not they can reach a
    /// read-out. A rate is in range if the square roots of its bounds are finite.
    pub fn checks(&mut self, circuit: &Circuit) -> BTreeSet<Angle> {
        self.checks_of(&circuit.gates)
    }

    /// A gate that does nothing and has no gradient, but makes a row bad if the circuit's gates do and the `kept` ones
    /// may not. Its angle is the sign of a sum of v - v.
    pub fn checking_gate(&mut self, circuit: &Circuit, kept: &[Gate]) -> Option<Gate> {
        let others = &self.checks(circuit) - &self.checks_of(kept);
        let zeros: Vec<_> =
            others.into_iter().map(|check| self.0.add(Value::Binary(Function::Sub, check, check))).collect();
        let sum = (!zeros.is_empty()).then(|| Chain(&mut self.0).joined(Function::Add, &zeros))?;
        Some(Gate::new("global_phase", &[self.0.add(Value::Unary(Function::Sign, sum))], &[]))
    }

    fn checks_of(&mut self, gates: &[Gate]) -> BTreeSet<Angle> {
        let is_worked_out = |angle: &&Angle| self.0.values()[angle.index()].applied().is_some();
        let mut checks: BTreeSet<_> = gates
            .iter()
            .filter(|gate| gate.shape.is_empty())
            .flat_map(|gate| &gate.angles)
            .filter(is_worked_out)
            .copied()
            .collect();
        for bound in gates.iter().flat_map(Gate::bounds) {
            let terms: Vec<_> = bound.terms.iter().map(|&(factor, rate)| (factor, self.number(rate))).collect();
            let room = self.sum(bound.offset, &terms).value();
            checks.extend(room.map(|room| self.0.add(Value::Unary(Function::Sqrt, room))));
        }
        checks
    }

    /// `offset + Σ factor · number`
    pub fn sum(&mut self, offset: f64, terms: &[(f64, Number)]) -> Number {
        terms.iter().fold(Known(offset), |sum, &(factor, number)| {
            let term = self.product(Known(factor), number);
            self.binary(Function::Add, sum, term)
        })
    }
}

impl Display for Number {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Known(number) => f.write_str(&significant(number + 0.0, 3)),
            Of(value) => value.fmt(f),
        }
    }
}
