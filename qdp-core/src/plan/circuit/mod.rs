//! Users' own circuits: how one is built, and how it is planned into a [`Program`] that both backends run.

mod angles;
mod coefficients;
mod gates;
mod lower;
mod program;
mod readout;
mod schedule;
mod span;
mod two_level;

use std::sync::Arc;

pub use angles::{Angle, Function};
pub(crate) use coefficients::Level;
pub use gates::{Gate, gate_table};
pub(crate) use program::Program;
pub use readout::{Observable, Readout};
use serde::{Deserialize, Deserializer};
pub(crate) use span::{combine, is_odd};

use self::angles::Node;
use super::Encoding;
use crate::array::check_num_qubits;
use crate::base::error::{Result, invalid};

/// The most gates in a circuit, and the most nodes in the expressions of its angles.
const MOST_ITEMS: usize = 1_000_000;

/// Gates whose angles are expressions in a row's features and in weights. As an [`Encoding`], it turns each row
/// into the state that the gates make.
///
/// ```
/// use qdp_core::circuit::{Circuit, Function, Gate, Observable, Readout};
/// use qdp_core::{EncodeOptions, Encoding, Precision, QdpEngine, Rows};
///
/// let mut circuit = Circuit::new(2, 1, 1)?;
/// let (x, w) = (circuit.feature(0)?, circuit.weight(0)?);
/// let angle = circuit.apply(Function::Mul, &[x, w])?;
/// circuit.push(Gate::new("ry", &[angle], &[0]))?.push(Gate::new("cx", &[], &[0, 1]))?;
///
/// let observables = vec![Observable::default().with_term(1.0, "Z", &[1])?];
/// let plan = Encoding::from(circuit).plan(2, 1)?.with_weights(&[2.0])?;
/// let plan = plan.with_readout(Readout::Expectation { observables, shots: None })?;
/// let (rows, mut values) = (Rows::from_slice(&[0.1, 0.4], 2, 1)?, [0.0; 2]);
/// QdpEngine::new_cpu(Precision::Float64).read_out(&plan, &rows, &mut values, EncodeOptions::default())?;
/// assert!((values[1] - f64::cos(0.8)).abs() < 1e-12);
/// # Ok::<(), qdp_core::MahoutError>(())
/// ```
#[derive(Debug, Clone, PartialEq)]
pub struct Circuit {
    pub(crate) num_qubits: usize,
    pub(crate) num_features: usize,
    pub(crate) num_weights: usize,
    pub(crate) big_endian: bool,
    pub(crate) start: Option<Encoding>,
    nodes: Vec<Node>,
    gates: Vec<Gate>,
    programs: program::Cache,
}

impl Circuit {
    /// A circuit without gates, for rows of `num_features` values. It starts from |0...0>, and qubit k is bit k
    /// of an amplitude's index.
    pub fn new(num_qubits: usize, num_features: usize, num_weights: usize) -> Result<Self> {
        check_num_qubits(num_qubits)?;
        if num_features.max(num_weights) > MOST_ITEMS {
            return Err(invalid!("a circuit may have at most {MOST_ITEMS} features and as many weights"));
        }
        let (nodes, gates, programs) = Default::default();
        Ok(Self { num_qubits, num_features, num_weights, big_endian: false, start: None, nodes, gates, programs })
    }

    /// Starts from the state that `start` gives for the row. Without features, a row may be any that it takes.
    pub fn with_start(self, start: Encoding) -> Result<Self> {
        if matches!(start, Encoding::Circuit(_)) {
            return Err(invalid!("a circuit cannot be the start of another: add its gates instead"));
        }
        start.full_width(self.num_qubits)?;
        Ok(Self { start: Some(start), programs: Default::default(), ..self })
    }

    /// Makes qubit 0 the highest bit of an amplitude's index, as in PennyLane.
    pub fn with_big_endian_order(self) -> Self {
        Self { big_endian: true, programs: Default::default(), ..self }
    }

    /// A finite number as an angle.
    pub fn constant(&mut self, value: f64) -> Result<Angle> {
        self.add(Node::Constant(value))
    }

    /// The row's value in this column.
    pub fn feature(&mut self, column: usize) -> Result<Angle> {
        self.add(Node::Feature(column))
    }

    /// The weight with this number.
    pub fn weight(&mut self, index: usize) -> Result<Angle> {
        self.add(Node::Weight(index))
    }

    /// A function of one or two of this circuit's angles.
    pub fn apply(&mut self, function: Function, operands: &[Angle]) -> Result<Angle> {
        match *operands {
            [a] => self.add(Node::Unary(function, a)),
            [a, b] => self.add(Node::Binary(function, a, b)),
            _ => Err(invalid!("{function} cannot take {} operands", operands.len())),
        }
    }

    /// Adds a gate after the others.
    pub fn push(&mut self, gate: Gate) -> Result<&mut Self> {
        if self.gates.len() == MOST_ITEMS {
            return Err(invalid!("a circuit may have at most {MOST_ITEMS} gates"));
        }
        let checked = gate.check(self.num_qubits, self.nodes.len());
        checked.map_err(|fault| invalid!("gate {}, {}: {fault}", self.gates.len(), gate.name))?;
        self.gates.push(gate);
        self.programs = Default::default();
        Ok(self)
    }

    fn add(&mut self, node: Node) -> Result<Angle> {
        if self.nodes.len() == MOST_ITEMS {
            return Err(invalid!("a circuit's angles may have at most {MOST_ITEMS} expression nodes"));
        }
        node.check(self)?;
        self.nodes.push(node);
        Ok(Angle(self.nodes.len() as u32 - 1))
    }

    /// The bit of an amplitude's index that is this qubit.
    fn bit_of(&self, qubit: usize) -> usize {
        if self.big_endian { self.num_qubits - 1 - qubit } else { qubit }
    }
}

impl From<Circuit> for Encoding {
    fn from(circuit: Circuit) -> Self {
        Self::Circuit(Arc::new(circuit))
    }
}

/// Reads the form that the Python package sends, with the checks that building it step by step would make.
pub(super) fn deserialize<'de, D: Deserializer<'de>>(source: D) -> std::result::Result<Arc<Circuit>, D::Error> {
    #[derive(Deserialize)]
    struct Sent {
        num_qubits: usize,
        num_features: usize,
        num_weights: usize,
        big_endian: bool,
        start: Option<String>,
        nodes: Vec<Node>,
        gates: Vec<Gate>,
    }
    let build = |sent: Sent| -> Result<Circuit> {
        let mut circuit = Circuit::new(sent.num_qubits, sent.num_features, sent.num_weights)?;
        circuit.big_endian = sent.big_endian;
        if let Some(start) = sent.start {
            circuit = circuit.with_start(if start.starts_with('{') {
                Encoding::from_json(&start)
            } else {
                start.parse()
            }?)?;
        }
        sent.nodes.into_iter().try_for_each(|node| circuit.add(node).map(drop))?;
        sent.gates.into_iter().try_for_each(|gate| circuit.push(gate).map(drop))?;
        Ok(circuit)
    };
    build(Sent::deserialize(source)?).map(Arc::new).map_err(serde::de::Error::custom)
}
