//! The chain rule, which writes its results to a tape.
//!
//! A direction of 0 times an infinite slope is 0, so an input that does not move cannot spoil the derivative by others.

use crate::compiler::ir::Function::{self, *};
use crate::compiler::ir::{Angle, Tape, Value};

pub(crate) struct Chain<'a>(pub &'a mut Tape);

impl Chain<'_> {
    /// How each of the tape's values changes, given how each feature and weight does. `None` is an exact zero.
    pub fn changes(&mut self, of_input: impl Fn(Value) -> Option<Value>) -> Vec<Option<Angle>> {
        let mut changes = Vec::<Option<Angle>>::new();
        for index in 0..self.0.values().len() {
            changes.push(match self.0.values()[index] {
                input @ (Value::Feature(_) | Value::Weight(_)) => of_input(input).map(|change| self.0.add(change)),
                value => value.applied().and_then(|(function, operands)| {
                    self.change(function, Angle::at(index as u32), operands, operands.map(|it| changes[it.index()]))
                }),
            });
        }
        changes
    }

    /// The values over their norm. They are first divided by the largest, so that no square overflows or vanishes.
    pub fn normalised(&mut self, values: &[Angle]) -> Vec<Angle> {
        let largest = self.joined(Largest, values);
        let largest = self.binary(Largest, largest, largest);
        let scaled: Vec<_> = values.iter().map(|&value| self.binary(Div, value, largest)).collect();
        let squares: Vec<_> = scaled.iter().map(|&value| self.binary(Mul, value, value)).collect();
        let sum = self.joined(Add, &squares);
        let norm = self.unary(Sqrt, sum);
        scaled.into_iter().map(|value| self.binary(Div, value, norm)).collect()
    }

    /// Joins values in pairs, which keeps the layers of nodes few.
    pub fn joined(&mut self, function: Function, values: &[Angle]) -> Angle {
        if let [only] = *values {
            return only;
        }
        let (lower, upper) = values.split_at(values.len() / 2);
        let [a, b] = [lower, upper].map(|half| self.joined(function, half));
        self.binary(function, a, b)
    }

    pub fn number(&mut self, number: f64) -> Angle {
        self.0.add(Value::Constant(number))
    }

    pub fn unary(&mut self, function: Function, a: Angle) -> Angle {
        self.0.add(Value::Unary(function, a))
    }

    pub fn binary(&mut self, function: Function, a: Angle, b: Angle) -> Angle {
        self.0.add(Value::Binary(function, a, b))
    }

    /// `1 + a` or `1 - a`
    fn one_and(&mut self, function: Function, a: Angle) -> Angle {
        let one = self.number(1.0);
        self.binary(function, one, a)
    }

    /// How `value` changes, given how its operands do.
    pub fn change(
        &mut self,
        function: Function,
        value: Angle,
        [a, b]: [Angle; 2],
        of: [Option<Angle>; 2],
    ) -> Option<Angle> {
        let by_a = of[0].and_then(|da| self.by_first(function, value, [a, b], da));
        let by_b = of[1]
            .filter(|_| function.is_binary() && !matches!(function, Largest | Index | Bit))
            .map(|db| self.by_second(function, value, [a, b], db));
        by_a.zip(by_b).map(|(by_a, by_b)| self.binary(Add, by_a, by_b)).or(by_a).or(by_b)
    }

    fn by_first(&mut self, function: Function, value: Angle, [a, b]: [Angle; 2], da: Angle) -> Option<Angle> {
        let (joins, other) = match function {
            Add | Sub => return Some(da),
            Sign | Largest | Index | Bit => return None,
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
            Mul | Along => (Mul, b),
            Div | AlongOver => (Div, b),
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
        let change = self.binary(if joins == Mul { Along } else { AlongOver }, da, other);
        Some(if matches!(function, Cos | Arccos) { self.unary(Neg, change) } else { change })
    }

    fn by_second(&mut self, function: Function, value: Angle, [a, b]: [Angle; 2], db: Angle) -> Angle {
        let change = match function {
            Mul => self.binary(Along, db, a),
            Div => {
                let slope = self.binary(Div, value, b);
                self.binary(Along, db, slope)
            }
            // These stay 0 where their direction is, however the slope changes.
            Along => self.binary(Along, a, db),
            AlongOver => {
                let slope = self.binary(AlongOver, value, b);
                self.binary(Along, slope, db)
            }
            Pow => {
                // A power of 0 does not change with its exponent, so there the logarithm is taken of 1.
                let sign = self.unary(Sign, a);
                let is_nonzero = self.unary(Abs, sign);
                let is_zero = self.one_and(Sub, is_nonzero);
                let base = self.binary(Add, a, is_zero);
                let logarithm = self.unary(Log, base);
                let slope = self.binary(Mul, value, logarithm);
                self.binary(Along, db, slope)
            }
            _ => db,
        };
        if matches!(function, Sub | Div | AlongOver) { self.unary(Neg, change) } else { change }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_function_s_change_is_its_slope() {
        let unary = [Neg, Sin, Cos, Tan, Arcsin, Arccos, Arctan, Tanh, Exp, Log, Sqrt, Abs, Sign];
        for function in unary.into_iter().chain([Add, Sub, Mul, Div, Pow, Along, AlongOver]) {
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
