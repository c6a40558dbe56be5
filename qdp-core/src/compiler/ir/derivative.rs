//! Forward mode: the derivative of an encoding along a direction, as another encoding.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::values::Value;
use super::{Circuit, Encoding, text};
use crate::array::MAX_QUBITS;
use crate::base::error::{MahoutError, Result, invalid};
use crate::starts::Start;

/// Which inputs move, in one order of a derivative.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Tangent {
    pub of_rows: bool,
    pub of_weights: bool,
}

impl Tangent {
    /// The numbers of features and of weights, once the directions of those that move have come after them.
    pub fn doubled(self, [features, weights]: [usize; 2]) -> [usize; 2] {
        [features << usize::from(self.of_rows), weights << usize::from(self.of_weights)]
    }
}

/// What [`Encoding::derivative`] makes.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Derivative {
    /// It starts from |0...0>, or else from its row's amplitudes and has no features.
    #[serde(with = "text::of_circuit")]
    pub(super) circuit: Arc<Circuit>,
    pub(super) tangents: Vec<Tangent>,
}

impl Derivative {
    /// The width of its rows, once its number of qubits is known to be `n`.
    pub(super) fn width(&self, n: usize) -> Result<usize> {
        let (circuit, own) = (&self.circuit, self.circuit.num_qubits + self.tangents.len());
        match &circuit.start {
            _ if n != own => Err(invalid!("the derivative has {own} qubits, not {n}")),
            None => Ok(circuit.num_features << self.tangents.iter().filter(|tangent| tangent.of_rows).count()),
            Some(Encoding::Amplitude) if circuit.num_features == 0 => Ok(1 << n),
            Some(start) => Err(invalid!("a derivative cannot start from {}", start.name())),
        }
    }
}

impl Encoding {
    /// The derivative of what this makes of rows of `width` values, along a direction of the rows, the weights or both.
    ///
    /// It has one more qubit, which is the highest bit of an amplitude's index. Its states are ψ and then ψ's
    /// derivative, and its expectation values and probabilities are the derivatives of this one's. Where they move, its
    /// rows are
    /// `[x | dx]` and its weights `[w | dw]`. It has gradients and a derivative of its own, which gives every order.
    ///
    /// After a start from [amplitudes](Self::amplitude_start), its rows are instead the start's state and that state's
    /// derivative, which it normalises as one. Any features are then each row's last weights, and the weights move.
    ///
    /// ```
    /// use qdp_core::{EncodeOptions, Encoding, Inputs, Precision, QdpEngine, Rows};
    ///
    /// let plan = Encoding::Angle.derivative(1, 1, true, false)?.plan(2, 2)?;
    /// let (executable, mut states) = (QdpEngine::new_cpu(Precision::Float64).compile(&plan)?, [0.0.into(); 4]);
    /// let inputs = Inputs::new(Rows::from_slice(&[0.3, 2.0], 1, 2)?);
    /// executable.read_out::<num_complex::Complex64>(&inputs, &mut states, EncodeOptions::default())?;
    /// assert!((states[1].re - f64::sin(0.3)).abs() + (states[3].re - 2.0 * f64::cos(0.3)).abs() < 1e-12);
    /// # Ok::<(), qdp_core::MahoutError>(())
    /// ```
    pub fn derivative(&self, num_qubits: usize, width: usize, of_rows: bool, of_weights: bool) -> Result<Self> {
        let plan = self.plan(num_qubits, width)?;
        // A circuit's read-out may need as few as one of its qubits, unless it starts from amplitudes.
        let (order, own) = (plan.tangents.len() + 1, num_qubits - plan.tangents.len());
        let needed = if plan.circuit.is_none() || matches!(plan.start, Start::Dense(_)) { own } else { 1 };
        if needed + order > MAX_QUBITS {
            return Err(too_many_orders(needed, order));
        }
        let mut circuit = match &plan.circuit {
            Some(circuit) => Circuit::clone(circuit),
            None => {
                Circuit { big_endian: plan.big_endian, start: Some(self.clone()), ..Circuit::new(num_qubits, 0, 0)? }
            }
        };
        let mut tangent = Tangent { of_rows, of_weights };
        if matches!(plan.start, Start::Dense(_)) {
            tangent = Tangent { of_rows: false, of_weights: of_weights || circuit.num_features > 0 };
            circuit = Circuit { start: Some(Self::Amplitude), ..circuit.with_features_as_weights()? };
        } else {
            circuit = circuit.with_start_as_gates(&plan.start, width)?;
        }
        let tangents = plan.tangents.iter().copied().chain([tangent]).collect();
        Ok(Self::Derivative(Derivative { circuit: Arc::new(circuit), tangents }))
    }

    /// Whether it takes only indices, bits or unit vectors. Its derivative does not check rows for that.
    pub fn refuses_finite_rows(&self) -> bool {
        match self {
            Self::Circuit(circuit) => circuit.start.as_ref().is_some_and(Self::refuses_finite_rows),
            Self::AmplitudeEmbedding { pad_with: None, normalize } => !normalize,
            other => other.discrete_part().is_some(),
        }
    }

    /// Whether it is a circuit that postselects, or the derivative of one.
    pub fn postselects(&self) -> bool {
        matches!(self, Self::Circuit(circuit) | Self::Derivative(Derivative { circuit, .. }) if circuit.postselects())
    }

    /// If the state starts as the row's own values, what pads them, and whether gates read the row too.
    pub fn amplitude_start(&self, num_qubits: usize) -> Result<Option<(num_complex::Complex64, bool)>> {
        let plan = self.plan(num_qubits, self.full_width(num_qubits)?)?;
        Ok(if let Start::Dense(dense) = plan.start { Some((dense.pad, plan.num_features() > 0)) } else { None })
    }
}

pub(crate) fn too_many_orders(num_qubits: usize, order: usize) -> MahoutError {
    invalid!(
        "each order of a derivative takes one more qubit, and {num_qubits} + {order} is past the limit of {MAX_QUBITS}"
    )
}

impl Circuit {
    fn with_features_as_weights(self) -> Result<Self> {
        let first = self.num_weights();
        let mut moved = Self::new(self.num_qubits, 0, first + self.num_features)?;
        for &value in self.values() {
            moved.add(if let Value::Feature(column) = value { Value::Weight(first + column) } else { value })?;
        }
        Ok(Self { big_endian: self.big_endian, num_bits: self.num_bits, gates: self.gates, ..moved })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_is_written_as_it_is_read() {
        let text = concat!(
            r#"{"name":"Derivative","circuit":{"num_qubits":1,"big_endian":false,"start":"amplitude","num_features":0,"#,
            r#""num_weights":0,"nodes":[],"gates":[]},"tangents":[{"of_rows":false,"of_weights":false}]}"#
        );
        let derivative = Encoding::RawFeatureVector.derivative(1, 2, true, false).unwrap();
        assert_eq!((derivative.to_text().as_str(), &Encoding::from_text(text).unwrap()), (text, &derivative));
        assert!(Encoding::from_text(&text.replace("amplitude", "angle")).unwrap().plan(2, 2).is_err());
    }

    #[test]
    fn an_order_past_the_qubits_is_refused() {
        let first = Encoding::Angle.derivative(29, 29, true, false).unwrap();
        let second = first.derivative(30, 58, true, false).unwrap().plan(31, 116).unwrap();
        let refusal = second.check_states().unwrap_err().to_string();
        assert!(refusal.contains("29 + 2 is past the limit of 30"), "{refusal}");
    }
}
