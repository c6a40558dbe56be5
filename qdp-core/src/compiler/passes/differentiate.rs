//! Carries a derivative along with the state, for forward mode. It adds a *tangent* qubit, whose 0 half holds the state
//! and whose 1 half holds its derivative.
//!
//! Where the angle of `exp(-i θ G)` moves by dθ, the 1 half gains `-i dθ G` times the 0 half. That is a *shear*. It is not
//! unitary, but has an inverse, so the adjoint method still works. A shear's own derivative is a shear too, so this pass
//! can be run on its own result.
//!
//! ```text
//! rotate Y0 by 0.5*v2           v3 = feature 1
//! where v0 = feature 0          v4 = v3 * v1
//!       v1 = weight 0           shear Y0 by 0.5*v4 into 1
//!       v2 = v0 * v1            rotate Y0 by 0.5*v2
//! ```

use std::fmt::{self, Display, Formatter};

use crate::array::check_room;
use crate::base::error::Result;
use crate::base::interrupt;
use crate::compiler::ir::Function::{self, *};
use crate::compiler::ir::{Action, Angle, Form, Op, Ops, ScaledAngle, Tangent, Tape, Value};

/// About what an op takes in this pass and the later ones.
const BYTES_PER_OP: usize = 3000;

pub(crate) struct Differentiated {
    pub ops: Ops,
    pub tape: Tape,
    /// The numbers of features and of weights.
    pub num_inputs: [usize; 2],
    first_new_value: usize,
}

/// `num_inputs` is the numbers of features and of weights, after which their directions come.
pub(crate) fn run(old: Ops, mut tape: Tape, num_inputs: [usize; 2], tangent: Tangent) -> Result<Differentiated> {
    let (first_new_value, mut changes) = (tape.values().len(), Vec::<Option<Angle>>::new());
    check_room((old.ops.len() + first_new_value) * BYTES_PER_OP)?;
    for index in 0..first_new_value {
        changes.push(match tape.values()[index] {
            Value::Feature(column) => tangent.of_rows.then(|| tape.add(Value::Feature(num_inputs[0] + column))),
            Value::Weight(number) => tangent.of_weights.then(|| tape.add(Value::Weight(num_inputs[1] + number))),
            value => value.applied().and_then(|(function, operands)| {
                let of_operands = operands.map(|operand| changes[operand.index()]);
                Chain(&mut tape).change(function, Angle::at(index as u32), operands, of_operands)
            }),
        });
    }
    interrupt::check()?;

    let (qubit, mut ops) = (old.num_qubits, Vec::with_capacity(2 * old.ops.len()));
    for op in old.ops {
        let moving = match &op.action {
            Action::Rotation { generator, angle } => Some((generator, angle, &[][..])),
            Action::Shear { generator, angle, tangents } => Some((generator, angle, &tangents[..])),
            Action::Matrix { .. } => None,
        };
        // A shear commutes with its own rotation. Before it, it leaves the rotation to fuse with those that follow.
        ops.extend(moving.and_then(|(generator, angle, tangents)| {
            let angle = ScaledAngle { value: Some(changes[angle.value?.index()]?), ..*angle };
            let action = Action::Shear { generator: generator.clone(), angle, tangents: [tangents, &[qubit]].concat() };
            Some(Op { action, controls: op.controls.clone() })
        }));
        ops.push(op);
    }
    let ops =
        Ops { num_qubits: qubit + 1, num_tangents: old.num_tangents + 1, num_values: tape.values().len(), ops, ..old };
    let num_inputs = [num_inputs[0] << usize::from(tangent.of_rows), num_inputs[1] << usize::from(tangent.of_weights)];
    Ok(Differentiated { ops, tape, num_inputs, first_new_value })
}

/// The chain rule, which writes its results to a tape.
struct Chain<'a>(&'a mut Tape);

impl Chain<'_> {
    fn number(&mut self, number: f64) -> Angle {
        self.0.add(Value::Constant(number))
    }

    fn unary(&mut self, function: Function, a: Angle) -> Angle {
        self.0.add(Value::Unary(function, a))
    }

    fn binary(&mut self, function: Function, a: Angle, b: Angle) -> Angle {
        self.0.add(Value::Binary(function, a, b))
    }

    /// `1 + a` or `1 - a`
    fn one_and(&mut self, function: Function, a: Angle) -> Angle {
        let one = self.number(1.0);
        self.binary(function, one, a)
    }

    /// How `value` changes, given how its operands do. `None` is an exact zero, which an infinite slope leaves alone.
    fn change(
        &mut self,
        function: Function,
        value: Angle,
        [a, b]: [Angle; 2],
        of: [Option<Angle>; 2],
    ) -> Option<Angle> {
        let by_a = of[0].and_then(|da| self.by_first(function, value, [a, b], da));
        let by_b = of[1].filter(|_| function.is_binary()).map(|db| self.by_second(function, value, [a, b], db));
        by_a.zip(by_b).map(|(by_a, by_b)| self.binary(Add, by_a, by_b)).or(by_a).or(by_b)
    }

    fn by_first(&mut self, function: Function, value: Angle, [a, b]: [Angle; 2], da: Angle) -> Option<Angle> {
        let (joins, other) = match function {
            Add | Sub => return Some(da),
            Sign => return None,
            Neg => return Some(self.unary(Neg, da)),
            Sin => (Mul, self.unary(Cos, a)),
            Cos => (Mul, self.unary(Sin, a)),
            Tan | Tanh => {
                let square = self.binary(Mul, value, value);
                (Mul, self.one_and(if function == Tan { Add } else { Sub }, square))
            }
            Arcsin | Arccos => {
                let [below, above] = [Sub, Add].map(|function| self.one_and(function, a));
                let square = self.binary(Mul, below, above);
                (Div, self.unary(Sqrt, square))
            }
            Arctan => {
                let square = self.binary(Mul, a, a);
                (Div, self.one_and(Add, square))
            }
            Exp => (Mul, value),
            Log => (Div, a),
            Sqrt => (Div, self.binary(Add, value, value)),
            Abs => (Mul, self.unary(Sign, a)),
            Mul | Div => (function, b),
            Pow => {
                let lower = match self.0.values()[b.index()] {
                    // So the higher derivatives of a whole power end, and are not 0 times infinity at 0.
                    Value::Constant(0.0) => return None,
                    Value::Constant(exponent) => self.number(exponent - 1.0),
                    _ => {
                        let one = self.number(1.0);
                        self.binary(Sub, b, one)
                    }
                };
                let power = self.binary(Pow, a, lower);
                (Mul, self.binary(Mul, b, power))
            }
        };
        let change = self.binary(joins, da, other);
        Some(if matches!(function, Cos | Arccos) { self.unary(Neg, change) } else { change })
    }

    fn by_second(&mut self, function: Function, value: Angle, [a, b]: [Angle; 2], db: Angle) -> Angle {
        let change = match function {
            Mul => self.binary(Mul, a, db),
            Div => {
                let slope = self.binary(Div, value, b);
                self.binary(Mul, slope, db)
            }
            Pow => {
                // A power of 0 does not change with its exponent, so there the logarithm is taken of 1.
                let sign = self.unary(Sign, a);
                let is_nonzero = self.unary(Abs, sign);
                let is_zero = self.one_and(Sub, is_nonzero);
                let base = self.binary(Add, a, is_zero);
                let logarithm = self.unary(Log, base);
                let slope = self.binary(Mul, value, logarithm);
                self.binary(Mul, slope, db)
            }
            _ => db,
        };
        if matches!(function, Sub | Div) { self.unary(Neg, change) } else { change }
    }
}

impl Form for Differentiated {
    fn verify(&self) -> std::result::Result<(), &'static str> {
        self.ops.verify()
    }
}

impl Display for Differentiated {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let mut new = self.tape.values().iter().enumerate().skip(self.first_new_value);
        new.try_for_each(|(index, value)| writeln!(f, "v{index} = {value}"))?;
        self.ops.fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::super::examples::{assert_listing, parsed, random_circuits};
    use super::super::simulate::State;
    use super::super::{decompose, expand, fuse};
    use super::*;
    use crate::compiler::ir::Circuit;

    fn differentiated(circuit: &Circuit, of_weights: bool) -> Differentiated {
        let (ops, num_inputs) = (expand::run(circuit).unwrap(), [circuit.num_features, circuit.num_weights()]);
        run(ops, circuit.tape.clone(), num_inputs, Tangent { of_rows: true, of_weights }).unwrap()
    }

    #[test]
    fn the_example() {
        assert_listing(
            &differentiated(&parsed(1, "ry x0*w0 0"), false),
            "v3 = feature 1; v4 = v3 * v1; shear Y0 by 0.5*v4 into 1; rotate Y0 by 0.5*v2",
        );
    }

    #[test]
    fn the_upper_half_is_the_slope_of_the_state() {
        for circuit in random_circuits() {
            let (start, form) = (State::random(circuit.num_qubits), differentiated(&circuit, true));
            let expected = start.with_slope(&circuit, &expand::run(&circuit).unwrap());
            let fused = fuse::run(decompose::run(form.ops).unwrap()).unwrap();
            let mut with_new_values = circuit;
            with_new_values.tape = form.tape;
            start.padded().after_fused(&with_new_values, &fused.ops).assert_within(&expected, 1e-6);
        }
    }

    #[test]
    fn each_function_s_change_is_its_slope() {
        let unary = [Neg, Sin, Cos, Tan, Arcsin, Arccos, Arctan, Tanh, Exp, Log, Sqrt, Abs, Sign];
        for function in unary.into_iter().chain([Add, Sub, Mul, Div, Pow]) {
            let (mut tape, mut numbers) = (Tape::default(), Vec::new());
            let [a, b, da, db] = [0, 1, 2, 3].map(|column| tape.add(Value::Feature(column)));
            let value =
                tape.add(Value::application(function, &[a, b][..1 + usize::from(function.is_binary())]).unwrap());
            let change = Chain(&mut tape).change(function, value, [a, b], [Some(da), Some(db)]);
            let mut at = |step: f64, angle: Angle| {
                tape.evaluate(&[0.6 + 2.0 * step, 1.3 - 3.0 * step, 2.0, -3.0], &[], &mut numbers);
                numbers[angle.index()]
            };
            let slope = (at(1e-6, value) - at(-1e-6, value)) / 2e-6;
            assert!((change.map_or(0.0, |change| at(0.0, change)) - slope).abs() < 1e-8, "{function}");
        }
    }
}
