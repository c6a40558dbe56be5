//! Finds the small circuits that differ only in their inputs, so that they can run as further rows of one program.

use std::collections::HashMap;
use std::fmt::{self, Display, Formatter};

use crate::array::check_room;
use crate::base::error::Result;
use crate::base::numbers::counted;
use crate::compiler::ir::{Angle, Circuit, Encoding, Gate, Tape, Value};
use crate::compiler::wide::shapes::key_of_gates;

/// Members that share a long expression each have all its inputs, so the room for those is checked this often.
const INPUTS_PER_CHECK: usize = 1 << 22;

/// A circuit without weights, and its *members*: the parts or sites that it stands for.
#[derive(Debug)]
pub struct Shape {
    /// The circuit, or an encoding that makes the same states.
    pub encoding: Encoding,
    /// The circuit's qubits.
    pub num_qubits: usize,
    /// The number of members.
    pub count: usize,
    /// For each member in turn, the inputs that are its features.
    pub columns: Vec<usize>,
    /// In a chain, the factor that makes each member's state its tensor.
    pub scales: Vec<f64>,
    num_gates: usize,
}

#[derive(Clone, Copy, PartialEq)]
enum Input {
    Column(usize),
    Constant(f64),
}

/// The inputs of the whole circuit, and what is known of them.
pub(super) struct Inputs<'a> {
    circuit: &'a Circuit,
    pub constants: Vec<f64>,
    is_read: Vec<bool>,
    num_taken: usize,
}

impl<'a> Inputs<'a> {
    pub fn new(circuit: &'a Circuit) -> Self {
        let is_read = vec![false; circuit.num_features + circuit.num_weights()];
        Self { circuit, constants: Vec::new(), is_read, num_taken: 0 }
    }

    pub fn are_all_read(&self) -> bool {
        self.is_read.iter().all(|&is_read| is_read)
    }

    /// A leaf of the tape, or the one that comes `offset` after it.
    fn of(&self, leaf: Value, offset: usize) -> Option<Input> {
        match leaf {
            Value::Constant(number) => Some(Input::Constant(number)),
            Value::Feature(column) => Some(Input::Column(column + offset)),
            Value::Weight(number) => Some(Input::Column(self.circuit.num_features + number + offset)),
            Value::Unary(..) | Value::Binary(..) => None,
        }
    }

    /// Gives the gates values of their own, in which every leaf is a feature, and returns those and what the features are.
    fn extract(&self, gates: &mut [Gate]) -> (Vec<Value>, Vec<Input>) {
        let (mut values, mut inputs, mut own) = (Vec::new(), Vec::new(), HashMap::new());
        let mut add = |value| Angle::at(pushed(&mut values, value) as u32);
        for gate in gates {
            if let [first] = gate.angles[..]
                && gate.num_numbers() > 1
            {
                // The inputs of a run have to follow each other.
                gate.angles = vec![add(Value::Feature(inputs.len()))];
                inputs.extend(
                    (0..gate.num_numbers()).filter_map(|offset| self.of(self.circuit.values()[first.index()], offset)),
                );
                continue;
            }
            let mut pending: Vec<_> = gate.angles.iter().rev().copied().collect();
            while let Some(&angle) = pending.last() {
                let value = self.circuit.values()[angle.index()];
                if let Some(operand) = value.operands().find(|operand| !own.contains_key(operand)) {
                    pending.push(operand);
                } else if pending.pop().is_some_and(|angle| !own.contains_key(&angle)) {
                    let leaf = self.of(value, 0).map(|input| Value::Feature(pushed(&mut inputs, input)));
                    let value = leaf.unwrap_or_else(|| value.with_operands(|operand| own[&operand]));
                    own.insert(angle, add(value));
                }
            }
            gate.angles.iter_mut().for_each(|angle| *angle = own[angle]);
        }
        (values, inputs)
    }
}

struct Draft {
    num_qubits: usize,
    values: Vec<Value>,
    gates: Vec<Gate>,
    members: Vec<Vec<Input>>,
}

#[derive(Default)]
pub(super) struct Shapes {
    drafts: Vec<Draft>,
    known: HashMap<[Vec<u64>; 2], usize>,
}

impl Shapes {
    /// Returns the numbers of the shape and of the member. The gates' angles are the whole circuit's.
    pub fn add(&mut self, all: &mut Inputs, num_qubits: usize, mut gates: Vec<Gate>) -> Result<[usize; 2]> {
        let (values, inputs) = all.extract(&mut gates);
        all.num_taken += inputs.len();
        if all.num_taken >= INPUTS_PER_CHECK {
            check_room(16 * size_of::<Input>() * std::mem::take(&mut all.num_taken))?;
        }
        let of_value = |value: &Value| match value.applied() {
            Some((function, operands)) => [function as usize, operands[0].index(), operands[1].index()],
            None => [usize::MAX; 3],
        };
        let angles = gates.iter().flat_map(|gate| &gate.angles).map(|angle| angle.index());
        let numbers = angles.chain(values.iter().flat_map(of_value)).map(|number| number as u64).collect();
        let shape = *self.known.entry([key_of_gates(num_qubits, &gates), numbers]).or_insert(self.drafts.len());
        if shape == self.drafts.len() {
            self.drafts.push(Draft { num_qubits, values, gates, members: Vec::new() });
        }
        Ok([shape, pushed(&mut self.drafts[shape].members, inputs)])
    }

    pub fn finish(self, all: &mut Inputs) -> Result<Vec<Shape>> {
        self.drafts.into_iter().map(|draft| draft.finish(all)).collect()
    }
}

impl Draft {
    /// Puts back the constants that all the members share.
    fn finish(mut self, all: &mut Inputs) -> Result<Shape> {
        let (first, mut features) = (&self.members[0], Vec::new());
        let leaf_of = |(slot, &input): (usize, &Input)| match input {
            Input::Constant(number) if self.members.iter().all(|member| member[slot] == input) => {
                Value::Constant(number)
            }
            _ => Value::Feature(pushed(&mut features, slot)),
        };
        let (leaves, mut tape, mut new) =
            (first.iter().enumerate().map(leaf_of).collect::<Vec<_>>(), Tape::default(), Vec::new());
        for &value in &self.values {
            let value = if let Value::Feature(slot) = value {
                leaves[slot]
            } else {
                value.with_operands(|old| new[old.index()])
            };
            new.push(tape.add(value));
        }
        self.gates.iter_mut().flat_map(|gate| &mut gate.angles).for_each(|angle| *angle = new[angle.index()]);
        let column_of = |input| match input {
            Input::Column(column) => {
                all.is_read[column] = true;
                column
            }
            Input::Constant(number) => all.is_read.len() + pushed(&mut all.constants, number),
        };
        let columns =
            self.members.iter().flat_map(|member| features.iter().map(|&slot| member[slot])).map(column_of).collect();
        let circuit = Circuit::new(self.num_qubits, features.len(), 0)?.with_gates(self.num_qubits, tape, self.gates);
        let (num_qubits, count, num_gates) = (self.num_qubits, self.members.len(), circuit.gates.len());
        Ok(Shape { encoding: circuit.into(), num_qubits, count, columns, scales: Vec::new(), num_gates })
    }
}

/// Adds an item, and returns its index.
fn pushed<T>(items: &mut Vec<T>, item: T) -> usize {
    items.push(item);
    items.len() - 1
}

impl Display for Shape {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (gates, qubits) =
            (counted(self.num_gates, ["gate", "gates"]), counted(self.num_qubits, ["qubit", "qubits"]));
        write!(f, "{gates} on {qubits}, for {}", counted(self.count, ["member", "members"]))
    }
}
