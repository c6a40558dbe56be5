//! Turns a circuit with channels into the pure circuits of one random trajectory.
//!
//! A trajectory has a tape of its own, whose inputs are the circuit's values, random draws, and what its earlier
//! *segments* found. A mixture of unitaries becomes gates whose angles are drawn, mostly 0. Any other channel must know
//! the state to choose a Kraus matrix, so the segment ends there with a *probe*, and the next starts from the same
//! state. One probe serves all the qubits that are waiting for it.
//!
//! ```text
//! h 0; depolarize 0; h 1; reset 0; reset 1; cx 0 1
//!
//! segment 0: h 0, rx 0, rz 0, h 1; draw the qubits 0 1
//! segment 1: rx 0, unitary 0, rx 1, unitary 1, cx 0 1
//! ```

use std::collections::{BTreeMap, HashMap};
use std::f64::consts::PI;

use qdp_kernels::circuit::FactorKind;

use crate::compiler::ir::{Action, Angle, Circuit, Function, Gate, NOT, Numbers, Op, Value};
use crate::compiler::passes::expand;
use crate::compiler::passes::formulas::Formulas;
use crate::compiler::passes::formulas::Number::{self, Known, Of};

/// An input of a trajectory's tape.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Input {
    /// A value of the circuit's own tape.
    Value(Angle),
    /// The same, without its derivatives.
    Detached(Angle),
    Uniform(u32),
    /// One of so many random bits that are not all 0.
    NonzeroBit {
        draw: u32,
        size: usize,
        bit: usize,
    },
    /// A bit of the outcome that a segment's probe drew, or a real number of the density matrix that it found.
    Found {
        segment: usize,
        item: usize,
    },
    IsBackward,
    /// The probability of the runs that postselection keeps.
    Divisor,
}

#[derive(Debug, Default)]
pub(super) struct Segment {
    pub gates: Vec<Gate>,
    /// The qubits that are drawn after the gates or, with `is_matrix`, whose density matrix is found.
    pub probed: Vec<usize>,
    pub is_matrix: bool,
    /// Whether it leaves the state without its norm.
    pub shrinks: bool,
}

pub(super) struct Unravelling<'a> {
    pub circuit: &'a Circuit,
    /// The circuit's tape, with the values that have been added to it.
    pub outer: &'a mut Formulas,
    /// The trajectory's, on which input k is weight k.
    pub math: Formulas,
    pub inputs: Vec<Input>,
    known: HashMap<Input, Number>,
    pub num_draws: u32,
    pub segments: Vec<Segment>,
    /// The number that each qubit has in the segments.
    pub wires: &'a BTreeMap<usize, usize>,
    /// The first segment that may use each qubit, and after them each measured bit.
    earliest: HashMap<usize, usize>,
    /// 1 if the conditions of the gate that is being added are met, else 0, and the first segment that can tell.
    pub when: (Number, usize),
    pub bits: HashMap<usize, Number>,
    /// Each qubit's readout errors so far.
    pub misreadings: BTreeMap<usize, Vec<[Angle; 2]>>,
    /// The probability of the draws so far, over that with which they were made.
    pub weight: Number,
    /// How much of a varying mixture's probability is spread evenly, so that what has none still has a gradient.
    pub spread: Number,
    /// The first gate that needs a probe.
    pub first_probed: Option<String>,
}

impl<'a> Unravelling<'a> {
    pub fn new(circuit: &'a Circuit, outer: &'a mut Formulas, wires: &'a BTreeMap<usize, usize>) -> Self {
        let (inputs, known, earliest, bits, misreadings, first_probed) = Default::default();
        let (math, segments) = (Formulas(Default::default()), vec![Segment::default()]);
        let (when, weight, spread) = ((Known(1.0), 0), Known(1.0), Known(0.0));
        Self {
            circuit,
            outer,
            math,
            inputs,
            known,
            num_draws: 0,
            segments,
            wires,
            earliest,
            when,
            bits,
            misreadings,
            weight,
            spread,
            first_probed,
        }
    }

    pub fn input(&mut self, input: Input) -> Number {
        *self.known.entry(input).or_insert_with(|| {
            self.inputs.push(input);
            Of(self.math.0.add(Value::Weight(self.inputs.len() - 1)))
        })
    }

    /// A number of the circuit's tape, on the trajectory's.
    pub fn imported(&mut self, number: Number) -> Number {
        number.value().map_or(number, |value| self.input(Input::Value(value)))
    }

    pub fn value(&mut self, value: Angle) -> Number {
        self.imported(self.outer.number(value))
    }

    /// Whether its trajectories can differ.
    pub fn is_random(&self) -> bool {
        self.num_draws > 0 || self.segments.len() > 1
    }

    pub fn draw(&mut self) -> u32 {
        self.num_draws += 1;
        self.num_draws - 1
    }

    /// 1 if the number is positive, and 0 if it is negative. It has no derivative.
    pub fn step(&mut self, number: Number) -> Number {
        let sign = self.math.unary(Function::Sign, number);
        self.math.sum(0.5, &[(0.5, sign)])
    }

    /// `a` where the choice is 0, and `b` where it is 1.
    pub fn either(&mut self, choice: Number, a: Number, b: Number) -> Number {
        let other = self.math.sum(1.0, &[(-1.0, choice)]);
        let [a, b] = [(other, a), (choice, b)].map(|(share, number)| self.math.product(share, number));
        self.math.sum(0.0, &[(1.0, a), (1.0, b)])
    }

    pub fn set_conditions(&mut self, gate: &Gate) {
        self.when = (Known(1.0), 0);
        for &(bit, value) in &gate.when {
            let is_met = if value { self.bits[&bit] } else { self.math.sum(1.0, &[(-1.0, self.bits[&bit])]) };
            self.when = (
                self.math.product(self.when.0, is_met),
                self.when.1.max(self.earliest[&(self.circuit.num_qubits + bit)]),
            );
        }
    }

    pub fn set_bit(&mut self, bit: usize, value: Number, qubit: usize) {
        self.bits.insert(bit, value);
        self.earliest.insert(self.circuit.num_qubits + bit, self.earliest_for(&[qubit]));
    }

    fn earliest_for(&self, qubits: &[usize]) -> usize {
        qubits.iter().filter_map(|qubit| self.earliest.get(qubit).copied()).fold(self.when.1, usize::max)
    }

    /// Adds a gate on the circuit's qubits, whose angles are on the trajectory's tape.
    pub fn push(&mut self, mut gate: Gate) {
        let qubits: Vec<_> = gate.all_qubits().collect();
        let index = self.earliest_for(&qubits);
        self.earliest.extend(qubits.into_iter().map(|qubit| (qubit, index)));
        gate.qubits
            .iter_mut()
            .chain(gate.controls.iter_mut().map(|control| &mut control.0))
            .for_each(|qubit| *qubit = self.wires[qubit]);
        self.segments[index].shrinks |= gate.is_linear;
        self.segments[index].gates.push(gate);
    }

    /// Ends a segment for these qubits. Gives its index, and their place in its probe.
    pub fn probe(&mut self, qubits: &[usize], is_matrix: bool) -> (usize, usize) {
        let (first, last) = (self.earliest_for(qubits), self.segments.len() - 1);
        let index =
            if is_matrix { last } else { (first..last).find(|&index| !self.segments[index].is_matrix).unwrap_or(last) };
        if index == last {
            self.segments.push(Segment::default());
        }
        self.earliest.extend(qubits.iter().map(|&qubit| (qubit, index + 1)));
        let segment = &mut self.segments[index];
        segment.is_matrix = is_matrix;
        segment.probed.extend(qubits.iter().map(|qubit| self.wires[qubit]));
        (index, segment.probed.len() - qubits.len())
    }

    /// Applies "rx" or "rz" by π where the number is 1.
    pub fn flip(&mut self, name: &str, qubit: usize, flips: Number) {
        if flips != Known(0.0) {
            let angle = self.math.product(Known(PI), flips);
            let gate = Gate::new(name, &[self.math.on_tape(angle)], &[qubit]);
            self.push(gate);
        }
    }

    /// A square matrix or a prepared state, given as real numbers.
    pub fn entries_gate(&mut self, like: &Gate, numbers: &[Number], parts: usize) -> Gate {
        let shape = match 1 << like.qubits.len() {
            _ if like.is_preparation() => [numbers.len() / parts, 2][..parts].to_vec(),
            size => vec![size, size, 2],
        };
        let angles = numbers.iter().map(|&number| self.math.on_tape(number)).collect();
        Gate { angles, shape, matrix: Vec::new(), when: Vec::new(), ..like.clone() }
    }

    pub fn add_unitary(&mut self, gate: &Gate) {
        if gate.when.is_empty() && gate.shape.is_empty() {
            let angles = gate.angles.iter().map(|&angle| self.value(angle)).collect::<Vec<_>>();
            let angles = angles.into_iter().map(|angle| self.math.on_tape(angle)).collect();
            return self.push(Gate { angles, ..gate.clone() });
        }
        for Op { action, controls } in expand::steps_of(self.circuit, gate) {
            let with_controls = |gate: Gate| Gate { controls: controls.clone(), ..gate };
            let (like, numbers, parts) = match action {
                Action::Rotation { generator, angle } => {
                    let value = angle.value.map_or(Known(1.0), |value| self.value(value));
                    let rotation = self.rotation(&generator, angle.scale, value);
                    self.push(with_controls(rotation));
                    continue;
                }
                // A NOT is a phase of π between Hadamards.
                Action::Matrix { qubits, entries } if entries == NOT.as_flattened() => {
                    let (turn, phase) =
                        (Gate::new("h", &[], &qubits), self.rotation(&[(qubits[0], FactorKind::One)], PI, Known(1.0)));
                    [turn.clone(), with_controls(phase), turn].into_iter().for_each(|gate| self.push(gate));
                    continue;
                }
                Action::Matrix { qubits, entries } => (
                    Gate::unitary(&[], &qubits),
                    bytemuck::cast_slice(&entries).iter().copied().map(Known).collect(),
                    2,
                ),
                Action::Dense(dense) => {
                    let like = Gate { inverted: dense.is_adjoint, ..Gate::new(&gate.name, &[], &dense.qubits) };
                    (like, self.numbers(&dense.entries.numbers), dense.entries.parts)
                }
                Action::Shear { .. } => unreachable!("derivatives come after this pass"),
            };
            // Where the conditions fail, it is the identity or its first column.
            let step = if like.is_preparation() { numbers.len() } else { 2 * ((1 << like.qubits.len()) + 1) };
            let met = |(at, number)| self.either(self.when.0, Known(f64::from(at % step == 0)), number);
            let numbers: Vec<_> = numbers.into_iter().enumerate().map(met).collect();
            let gate = self.entries_gate(&like, &numbers, parts);
            self.push(with_controls(gate));
        }
    }

    /// `exp(-i scale value G)`, if the conditions are met.
    fn rotation(&mut self, generator: &[(usize, FactorKind)], scale: f64, value: Number) -> Gate {
        let (qubits, word): (Vec<_>, String) =
            generator.iter().map(|(qubit, kind)| (*qubit, format!("{kind:?}"))).unzip();
        let is_word = !matches!(generator, [] | [(_, FactorKind::One | FactorKind::Identity)]);
        let met = self.math.product(self.when.0, value);
        let angle = self.math.product(Known(scale * if is_word { 2.0 } else { -1.0 }), met);
        match (self.math.on_tape(angle), generator) {
            (angle, _) if is_word => Gate::pauli_rotation(angle, &word, &qubits),
            (angle, [(_, FactorKind::One)]) => Gate::new("p", &[angle], &qubits),
            (angle, _) => Gate::new("global_phase", &[angle], &[]),
        }
    }

    fn numbers(&mut self, numbers: &Numbers) -> Vec<Number> {
        let values: Vec<_> = match numbers {
            Numbers::Constants(numbers) => return numbers.0.iter().copied().map(Known).collect(),
            Numbers::Features(run) => run.clone().map(|column| self.outer.0.add(Value::Feature(column))).collect(),
            Numbers::Weights(run) => run.clone().map(|number| self.outer.0.add(Value::Weight(number))).collect(),
            Numbers::Values(values) => values.clone(),
            Numbers::Block { .. } => unreachable!("no gate is a block"),
        };
        values.into_iter().map(|value| self.value(value)).collect()
    }
}
