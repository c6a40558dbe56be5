//! What the compiler is given: circuits, with their inputs, values, gates and read-outs.

mod check;
mod circuit;
mod dense;
mod derivative;
mod drawing;
mod encodings;
mod entries;
mod form;
mod gates;
mod inputs;
mod matrices;
mod ops;
mod outputs;
mod plan;
mod rewriting;
mod start_gates;
mod text;
mod values;

use std::sync::Arc;

use num_complex::Complex64;
use serde::{Deserialize, Serialize};

pub use self::circuit::{Checkpoint, MAX_CIRCUIT_QUBITS};
pub(crate) use self::dense::{Constants, DenseOp, Entries, Numbers};
pub use self::derivative::Derivative;
pub(crate) use self::derivative::{Tangent, too_many_orders};
pub use self::drawing::formula;
pub(crate) use self::encodings::MAX_REPEATS;
pub use self::encodings::{Entanglement, Rotation};
pub(crate) use self::form::{Form, Listed, require};
pub(crate) use self::gates::{Body, Step};
pub(crate) use self::gates::{Channel, LEAST_PROBABILITY};
pub use self::gates::{Gate, gate_table};
pub use self::inputs::{Block, Inputs};
pub use self::matrices::check_unitary;
pub(crate) use self::matrices::{HADAMARD, MOST_SMALL_QUBITS, NOT, describe};
pub(crate) use self::ops::{Action, Control, Op, Ops, ScaledAngle, WithControls};
pub use self::outputs::{Observable, Readout};
pub(crate) use self::outputs::{Pauli, Term, Word};
pub use self::plan::Plan;
pub(crate) use self::values::Tape;
pub use self::values::{Angle, Function, Value};

/// Gates whose angles are expressions in a row's features and in weights. As an [`Encoding`], it turns each row
/// into the state that the gates make. It prints as a drawing.
///
/// ```
/// use qdp_core::circuit::{Circuit, Function, Gate, Observable, Readout};
/// use qdp_core::{EncodeOptions, Encoding, Inputs, Precision, QdpEngine, Rows};
///
/// let mut circuit = Circuit::new(2, 1, 1)?;
/// let (x, w) = (circuit.feature(0)?, circuit.weight(0)?);
/// let angle = circuit.apply(Function::Mul, &[x, w])?;
/// circuit.push(Gate::new("ry", &[angle], &[0]))?.push(Gate::new("cx", &[], &[0, 1]))?;
///
/// let observables = vec![Observable::default().with_term(1.0, "Z", &[1])?];
/// let plan = Encoding::from(circuit).plan(2, 1)?.with_readout(Readout::Expectation { observables, shots: None })?;
/// let executable = QdpEngine::new_cpu(Precision::Float64).compile(&plan)?;
///
/// let inputs = Inputs::new(Rows::from_slice(&[0.1, 0.4], 2, 1)?).with_weights(Rows::from_slice(&[2.0], 1, 1)?);
/// let mut values = [0.0; 2];
/// executable.read_out(&inputs, &mut values, EncodeOptions::default())?;
/// assert!((values[1] - f64::cos(0.8)).abs() < 1e-12);
///
/// let (mut of_rows, mut of_weights) = ([0.0; 2], [0.0]);
/// executable.gradients(&inputs, &[0.0, 1.0], &mut of_rows, &mut of_weights)?;
/// assert!((of_weights[0] + 0.4 * f64::sin(0.8)).abs() < 1e-12);
/// # Ok::<(), qdp_core::MahoutError>(())
/// ```
#[derive(Debug, Clone, PartialEq)]
pub struct Circuit {
    pub(crate) num_qubits: usize,
    pub(crate) big_endian: bool,
    pub(crate) start: Option<Encoding>,
    pub(crate) num_features: usize,
    /// How many measurements there are among the gates.
    pub(crate) num_bits: usize,
    blocks: inputs::Blocks,
    pub(crate) tape: Tape,
    pub(crate) gates: Vec<Gate>,
    first_uses: entries::FirstUses,
}

/// A way to turn a row into a state. `docs/encodings.md` gives each formula.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "name")]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Encoding {
    Amplitude,
    Angle,
    Basis,
    Phase,
    Iqp,
    IqpZ,
    AngleEmbedding {
        rotation: Rotation,
    },
    AmplitudeEmbedding {
        pad_with: Option<Complex64>,
        normalize: bool,
    },
    BasisEmbedding,
    IQPEmbedding {
        n_repeats: usize,
        pattern: Entanglement,
    },
    ZFeatureMap {
        reps: usize,
        alpha: f64,
    },
    ZZFeatureMap {
        reps: usize,
        entanglement: Entanglement,
        alpha: f64,
    },
    RawFeatureVector,
    #[serde(with = "text::of_circuit")]
    Circuit(Arc<Circuit>),
    Derivative(Derivative),
}

impl From<Circuit> for Encoding {
    fn from(circuit: Circuit) -> Self {
        Self::Circuit(Arc::new(circuit))
    }
}
