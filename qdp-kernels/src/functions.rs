//! The functions that angles are made of, and their derivatives. `cuda/circuit/angles.cuh` has the same for a GPU.

use crate::circuit::NodeKind::{self, *};

impl NodeKind {
    /// A function of one operand ignores `b`. A kind that is not a function gives NaN.
    #[inline]
    pub fn value(self, a: f64, b: f64) -> f64 {
        match self {
            Constant | Feature | Weight | Import => f64::NAN,
            Neg => -a,
            Sin => a.sin(),
            Cos => a.cos(),
            Tan => a.tan(),
            Arcsin => a.asin(),
            Arccos => a.acos(),
            Arctan => a.atan(),
            Tanh => a.tanh(),
            Exp => a.exp(),
            Log => a.ln(),
            Sqrt => a.sqrt(),
            Abs => a.abs(),
            Sign if a == 0.0 => 0.0,
            Sign => a.signum(),
            Add => a + b,
            Sub => a - b,
            Along | AlongOver if a == 0.0 => 0.0,
            Mul | Along => a * b,
            Div | AlongOver => a / b,
            Pow => a.powf(b),
            Largest => a.abs().max(b.abs()),
            Index if a < b && a as u64 as f64 == a => a,
            Index => f64::NAN,
            Bit => (a / b).floor() % 2.0,
        }
    }

    /// The gradients by `a` and by `b`, given that by the value.
    #[inline]
    pub fn gradients(self, a: f64, b: f64, value: f64, of_value: f64) -> [f64; 2] {
        match (self, self.derivatives(a, b, value)) {
            (Along | AlongOver, [by_a, _]) if a == 0.0 => [of_value * by_a, 0.0],
            (_, slopes) => slopes.map(|slope| of_value * slope),
        }
    }

    #[inline]
    fn derivatives(self, a: f64, b: f64, value: f64) -> [f64; 2] {
        let by_a = match self {
            Constant | Feature | Weight | Import => f64::NAN,
            Neg => -1.0,
            Sin => a.cos(),
            Cos => -a.sin(),
            Tan => 1.0 + value * value,
            Arcsin => 1.0 / ((1.0 - a) * (1.0 + a)).sqrt(),
            Arccos => -1.0 / ((1.0 - a) * (1.0 + a)).sqrt(),
            Arctan => 1.0 / (1.0 + a * a),
            Tanh => 1.0 - value * value,
            Exp => value,
            Log => 1.0 / a,
            Sqrt => 0.5 / value,
            Abs => Sign.value(a, 0.0),
            Sign | Largest | Index | Bit => 0.0,
            Add => return [1.0, 1.0],
            Sub => return [1.0, -1.0],
            Mul | Along => return [b, a],
            Div | AlongOver => return [1.0 / b, -value / b],
            Pow => {
                return [if b == 0.0 { 0.0 } else { b * a.powf(b - 1.0) }, if a == 0.0 { 0.0 } else { value * a.ln() }];
            }
        };
        [by_a, 0.0]
    }
}
