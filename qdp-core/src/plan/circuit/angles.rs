//! The expressions that angles are made of.

use qdp_kernels::circuit::NodeKind;
use serde::Deserialize;

use super::Circuit;
use crate::base::error::{Result, invalid};

/// An expression that belongs to one [`Circuit`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
pub struct Angle(pub(super) u32);

/// What an expression may apply. Those from `Add` on take two operands.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Function {
    Neg,
    Sin,
    Cos,
    Tan,
    Arcsin,
    Arccos,
    Arctan,
    Tanh,
    Exp,
    Log,
    Sqrt,
    Abs,
    Sign,
    Add,
    Sub,
    Mul,
    Div,
    Pow,
}

use Function::*;

impl Function {
    pub(crate) fn kind(self) -> NodeKind {
        match self {
            Neg => NodeKind::Neg,
            Sin => NodeKind::Sin,
            Cos => NodeKind::Cos,
            Tan => NodeKind::Tan,
            Arcsin => NodeKind::Arcsin,
            Arccos => NodeKind::Arccos,
            Arctan => NodeKind::Arctan,
            Tanh => NodeKind::Tanh,
            Exp => NodeKind::Exp,
            Log => NodeKind::Log,
            Sqrt => NodeKind::Sqrt,
            Abs => NodeKind::Abs,
            Sign => NodeKind::Sign,
            Add => NodeKind::Add,
            Sub => NodeKind::Sub,
            Mul => NodeKind::Mul,
            Div => NodeKind::Div,
            Pow => NodeKind::Pow,
        }
    }
}

impl std::fmt::Display for Function {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Add => write!(f, "+"),
            Sub => write!(f, "-"),
            Mul => write!(f, "*"),
            Div => write!(f, "/"),
            Pow => write!(f, "**"),
            named => write!(f, "{}", format!("{named:?}").to_ascii_lowercase()),
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Node {
    Constant(f64),
    Feature(usize),
    Weight(usize),
    Unary(Function, Angle),
    Binary(Function, Angle, Angle),
}

impl Node {
    /// The function and its operands' nodes, of which a single one is given twice.
    pub fn application(self) -> Option<(Function, [usize; 2])> {
        match self {
            Self::Unary(function, a) => Some((function, [a.0 as usize; 2])),
            Self::Binary(function, a, b) => Some((function, [a.0 as usize, b.0 as usize])),
            Self::Constant(_) | Self::Feature(_) | Self::Weight(_) => None,
        }
    }

    pub fn check(self, circuit: &Circuit) -> Result<()> {
        let Circuit { num_features, num_weights, .. } = *circuit;
        Err(match self {
            Self::Constant(value) if !value.is_finite() => invalid!("an angle must be finite, got {value}"),
            Self::Feature(index) if index >= num_features => invalid!("there is no feature {index} of {num_features}"),
            Self::Weight(index) if index >= num_weights => invalid!("there is no weight {index} of {num_weights}"),
            Self::Unary(function, _) if function >= Add => invalid!("{function} takes two operands"),
            Self::Binary(function, ..) if function < Add => invalid!("{function} takes one operand"),
            _ if self.application().is_some_and(|(_, [a, b])| a.max(b) >= circuit.nodes.len()) => {
                invalid!("an operand belongs to another circuit")
            }
            _ => return Ok(()),
        })
    }
}

impl Circuit {
    /// Refuses a row, whose values are finite, if it makes an angle that is not. `values` is scratch space.
    pub(crate) fn check_angles(
        &self,
        row: &[f64],
        weights: &[f64],
        number: usize,
        values: &mut Vec<f64>,
    ) -> Result<()> {
        values.clear();
        for &node in &self.nodes {
            values.push(match node {
                Node::Constant(value) => value,
                Node::Feature(column) => row[column],
                Node::Weight(index) => weights[index],
                Node::Unary(function, a) => function.kind().value(values[a.0 as usize], 0.0),
                Node::Binary(function, a, b) => function.kind().value(values[a.0 as usize], values[b.0 as usize]),
            });
        }
        if values.iter().all(|value| value.is_finite()) {
            return Ok(());
        }
        let is_bad = |node: &usize| !values[*node].is_finite();
        for (index, gate) in self.gates.iter().enumerate() {
            let mut culprit = gate.angles.iter().map(|angle| angle.0 as usize).find(is_bad);
            // Go down to the function whose operands were still finite.
            while let Some((function, operands)) = culprit.and_then(|node| self.nodes[node].application()) {
                culprit = operands.into_iter().find(is_bad);
                if culprit.is_none() {
                    let [a, b] = operands.map(|node| values[node]);
                    let step =
                        if function < Add { format!("{function} of {a:?}") } else { format!("{a:?} {function} {b:?}") };
                    return Err(invalid!("row {number}: {step} in gate {index}, {}, is not a finite angle", gate.name));
                }
            }
        }
        Ok(())
    }
}
