//! Building a circuit. Each addition is checked, and one that is refused leaves the circuit as it was.

use std::fmt::Display;
use std::ops::Range;

use super::gates::Gate;
use super::inputs::{Block, MOST_INPUTS};
use super::values::{Angle, Function, Value};
use super::{Circuit, Encoding};
use crate::base::error::{MahoutError, Result, invalid};
use crate::base::numbers::with_commas;

/// The most qubits that a circuit may have. No state holds them all: see [`MAX_QUBITS`](crate::MAX_QUBITS).
pub const MAX_CIRCUIT_QUBITS: usize = 1 << 16;
pub(super) const MOST_GATES: usize = 1_000_000;
const MOST_VALUES: usize = 1_000_000;

/// How much a circuit held at some time, for [`Circuit::roll_back`].
#[derive(Debug, Clone, Copy)]
pub struct Checkpoint {
    num_features: usize,
    num_blocks: usize,
    num_values: usize,
    num_gates: usize,
    num_bits: usize,
}

impl Circuit {
    /// A circuit without gates, for rows of `num_features` values, with one flat block of weights named "weights".
    /// Either number may be 0. It starts from |0...0>, and qubit k is bit k of an amplitude's index.
    pub fn new(num_qubits: usize, num_features: usize, num_weights: usize) -> Result<Self> {
        if !(1..=MAX_CIRCUIT_QUBITS).contains(&num_qubits) {
            return Err(invalid!("num_qubits must be from 1 to {MAX_CIRCUIT_QUBITS}, got {num_qubits}"));
        }
        let (blocks, tape, gates, first_uses) = Default::default();
        let mut circuit = Self {
            num_qubits,
            big_endian: false,
            start: None,
            num_features: 0,
            num_bits: 0,
            blocks,
            tape,
            gates,
            first_uses,
        };
        circuit.declare_features(num_features)?;
        if num_weights > 0 {
            circuit.declare_weights("weights", &[num_weights])?;
        }
        Ok(circuit)
    }

    /// Starts from the state that `start` gives for the row. Without features, a row may be any that it takes.
    pub fn with_start(self, start: Encoding) -> Result<Self> {
        if matches!(start, Encoding::Circuit(_) | Encoding::Derivative(_)) {
            return Err(invalid!("a circuit cannot be the start of another: add its gates instead"));
        }
        if let Some(index) = self.gates.iter().position(Gate::is_preparation) {
            return Err(invalid!("gate {index}, prepare: it needs untouched qubits, so the circuit can have no start"));
        }
        let width = if self.num_features > 0 { self.num_features } else { start.width_as_start(self.num_qubits)? };
        start.plan_as_start(self.num_qubits, width)?;
        Ok(Self { start: Some(start), ..self })
    }

    /// Makes qubit 0 the highest bit of an amplitude's index, as in PennyLane.
    pub fn with_big_endian_order(self) -> Self {
        Self { big_endian: true, ..self }
    }

    /// Says how many values a row has. That is settled by the first number other than 0.
    pub fn declare_features(&mut self, count: usize) -> Result<()> {
        match self.num_features {
            known if count == known || count == 0 => return Ok(()),
            0 if count > MOST_INPUTS => {
                return Err(invalid!("a row has at most {} features", with_commas(MOST_INPUTS)));
            }
            0 => self.start.iter().try_for_each(|start| start.plan_as_start(self.num_qubits, count).map(drop))?,
            known => {
                return Err(invalid!(
                    "a row has one width, so features({known}) and features({count}) cannot be mixed"
                ));
            }
        }
        self.num_features = count;
        Ok(())
    }

    /// Adds a block of weights after the others, unless it has this one. Returns their numbers, for [`Self::weight`].
    pub fn declare_weights(&mut self, name: &str, shape: &[usize]) -> Result<Range<usize>> {
        self.blocks.declare(name, shape)
    }

    /// A finite number as an angle.
    pub fn constant(&mut self, value: f64) -> Result<Angle> {
        self.add(Value::Constant(value))
    }

    /// The row's value in this column.
    pub fn feature(&mut self, column: usize) -> Result<Angle> {
        self.add(Value::Feature(column))
    }

    /// The weight with this number.
    pub fn weight(&mut self, number: usize) -> Result<Angle> {
        self.add(Value::Weight(number))
    }

    /// A function of one or two of this circuit's angles.
    pub fn apply(&mut self, function: Function, operands: &[Angle]) -> Result<Angle> {
        self.add(Value::application(function, operands)?)
    }

    /// Adds a gate after the others.
    pub fn push(&mut self, gate: Gate) -> Result<&mut Self> {
        let checked = self.check_room_for(1).and_then(|()| gate.check(self.num_qubits, self.values().len()));
        let checked = checked.and_then(|()| gate.check_rates_and_bits(self.values(), self.num_bits));
        checked.and_then(|()| self.check_place_of(&gate)).map_err(|fault| self.refusal(&gate.name, fault))?;
        self.num_bits += usize::from(gate.is_measurement());
        self.first_uses.add(self.gates.len(), &gate);
        self.gates.push(gate);
        Ok(self)
    }

    /// Marks what the circuit holds now, so that several additions can be undone together.
    pub fn checkpoint(&self) -> Checkpoint {
        let [num_blocks, num_values, num_gates] = [self.blocks().len(), self.values().len(), self.gates.len()];
        Checkpoint { num_features: self.num_features, num_blocks, num_values, num_gates, num_bits: self.num_bits }
    }

    /// Forgets all that was added since the checkpoint, the angles too.
    pub fn roll_back(&mut self, checkpoint: Checkpoint) {
        (self.num_features, self.num_bits) = (checkpoint.num_features, checkpoint.num_bits);
        self.blocks.truncate(checkpoint.num_blocks);
        self.tape.truncate(checkpoint.num_values);
        self.gates.truncate(checkpoint.num_gates);
        self.first_uses.forget_from(checkpoint.num_gates);
    }

    /// The number of qubits.
    pub fn num_qubits(&self) -> usize {
        self.num_qubits
    }

    /// The number of measurements. A read-out takes the outcome of measurement k as qubit `num_qubits() + k`.
    pub fn num_bits(&self) -> usize {
        self.num_bits
    }

    /// The first gate that is noise, a reset or a measurement, with its index.
    pub fn first_channel(&self) -> Option<(usize, &Gate)> {
        self.gates.iter().enumerate().find(|(_, gate)| gate.channel().is_some())
    }

    /// Whether any measurement keeps only one outcome.
    pub fn postselects(&self) -> bool {
        self.gates.iter().any(|gate| gate.postselect.is_some())
    }

    /// Whether qubit 0 is the highest bit of an amplitude's index.
    pub fn is_big_endian(&self) -> bool {
        self.big_endian
    }

    /// The encoding whose state comes before the gates.
    pub fn start(&self) -> Option<&Encoding> {
        self.start.as_ref()
    }

    /// The values in a row, or 0 if the angles may read none.
    pub fn num_features(&self) -> usize {
        self.num_features
    }

    /// The weights in all blocks.
    pub fn num_weights(&self) -> usize {
        self.blocks.num_weights()
    }

    /// The blocks of weights, in the order of their numbers.
    pub fn blocks(&self) -> &[Block] {
        self.blocks.all()
    }

    /// What each [`Angle`] stands for, by its index. A value comes after its operands, and only once.
    pub fn values(&self) -> &[Value] {
        self.tape.values()
    }

    /// The gates, first to last.
    pub fn gates(&self) -> &[Gate] {
        &self.gates
    }

    /// The bit of an amplitude's index that is this qubit.
    pub(crate) fn bit_of(&self, qubit: usize) -> usize {
        if self.big_endian { self.num_qubits - 1 - qubit } else { qubit }
    }

    /// The angle that stands for a value.
    pub fn add(&mut self, value: Value) -> Result<Angle> {
        let (num_features, num_weights, known) = (self.num_features, self.num_weights(), self.values().len());
        match value {
            Value::Constant(number) if !number.is_finite() => {
                let number = number.to_string().to_ascii_lowercase();
                return Err(invalid!(
                    "an angle must be finite, and so must a rate and each number in them, got {number}"
                ));
            }
            Value::Feature(column) if column >= num_features => {
                return Err(invalid!("there is no feature {column} of {num_features}"));
            }
            Value::Weight(number) if number >= num_weights => {
                return Err(invalid!("there is no weight {number} of {num_weights}"));
            }
            Value::Unary(function, _) if function.is_binary() => return Err(invalid!("{function} takes two operands")),
            Value::Binary(function, ..) if !function.is_binary() => {
                return Err(invalid!("{function} takes one operand"));
            }
            _ if value.operands().any(|operand| operand.index() >= known) => {
                return Err(invalid!("an operand belongs to another circuit"));
            }
            _ => {}
        }
        let angle = self.tape.add(value);
        if angle.index() == MOST_VALUES {
            self.tape.truncate(MOST_VALUES);
            return Err(invalid!("a circuit's angles hold at most {} expression nodes", with_commas(MOST_VALUES)));
        }
        Ok(angle)
    }

    pub(super) fn check_room_for(&self, num_gates: usize) -> Result<()> {
        if self.gates.len() + num_gates > MOST_GATES {
            return Err(invalid!("a circuit holds at most {} gates", with_commas(MOST_GATES)));
        }
        Ok(())
    }

    /// The error for the gate that would come next.
    pub(super) fn refusal(&self, name: &str, fault: impl Display) -> MahoutError {
        invalid!("gate {}, {name}: {fault}", self.gates.len())
    }
}
