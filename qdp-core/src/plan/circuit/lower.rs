//! Lowers gates to two kinds of operation: fused one-qubit gates with controls, and phase terms.
//!
//! A CNOT is never run. It only permutes amplitudes, by a linear map of their indices over GF(2), so it is enough
//! to change the map from index to address. Under that map a qubit has a *direction*, which is the step in address
//! that flips it, and a *mask* of the address bits whose parity is its value. The map is chosen to be the identity
//! at the end of the circuit, so that the last state lies in its natural order.

use qdp_kernels::circuit::FactorKind::{self, Identity, One, X, Y, Z};

use super::angles::Node;
use super::gates::{Body, NOT, Step};
use super::span::parities;
use super::{Circuit, Gate, two_level};
use crate::array::check_room;
use crate::base::error::Result;
use crate::base::interrupt;
use crate::plan::{Matrix, adjoint};

/// A diagonal gate becomes twice as many terms with each control, so with more than this it stays a gate.
const MOST_CONTROLS_FOR_TERMS: usize = 2;
/// About what planning takes for each operation, all told.
const BYTES_PER_OPERATION: usize = 600;

#[derive(Debug, Clone, Copy)]
pub(super) enum Factor {
    Fixed(Matrix),
    /// `exp(-i scale θ G)`, where θ is a node's value, or 1 if there is no node.
    Rotation(FactorKind, f64, Option<usize>),
}

impl Factor {
    fn is_diagonal(&self) -> bool {
        match self {
            Self::Fixed([[_, b], [c, _]]) => b.l1_norm() + c.l1_norm() == 0.0,
            Self::Rotation(kind, ..) => !matches!(kind, X | Y),
        }
    }

    fn inverse(self) -> Self {
        match self {
            Self::Fixed(matrix) => Self::Fixed(adjoint(&matrix)),
            Self::Rotation(kind, scale, node) => Self::Rotation(kind, -scale, node),
        }
    }
}

/// A one-qubit gate; or, with no direction, a term that turns each amplitude by the sum of its factors' angles,
/// backward where the mask's parity is even and forward where it is odd.
#[derive(Debug, Clone)]
pub(super) struct Operation {
    pub direction: u32,
    pub mask: u32,
    /// Masks, each with the parity that it must have.
    pub controls: Vec<(u32, bool)>,
    pub factors: Vec<Factor>,
}

impl Operation {
    pub fn is_term(&self) -> bool {
        self.direction == 0
    }

    pub fn masks(&self) -> impl Iterator<Item = u32> {
        self.controls.iter().map(|control| control.0).chain([self.mask])
    }
}

/// Bits of the index, each with the value that it must have.
type Controls<'a> = &'a [(usize, bool)];

struct Lowering<'a> {
    circuit: &'a Circuit,
    /// These three have an item for each bit of the index.
    directions: Vec<u32>,
    masks: Vec<u32>,
    /// One-qubit gates that wait to be fused with later ones, and whether they are all diagonal.
    pending: Vec<(Vec<Factor>, bool)>,
    operations: Vec<Operation>,
}

/// Returns the operations and, for each bit of an address, the step in the index of the start's amplitudes.
pub(super) fn lower(circuit: &Circuit) -> Result<(Vec<Operation>, Vec<u32>)> {
    let units: Vec<u32> = (0..circuit.num_qubits).map(|bit| 1 << bit).collect();
    let pending = vec![(Vec::new(), true); units.len()];
    let mut lowering = Lowering { circuit, directions: units.clone(), masks: units, pending, operations: Vec::new() };
    for gates in circuit.gates.chunks(4096) {
        interrupt::check()?;
        check_room(lowering.operations.len() * BYTES_PER_OPERATION)?;
        gates.iter().for_each(|gate| lowering.gate(gate));
    }
    (0..circuit.num_qubits).for_each(|bit| lowering.flush(bit));

    let Lowering { directions, masks, mut operations, .. } = lowering;
    for operation in &mut operations {
        operation.direction = parities(&masks, operation.direction);
        let controls = operation.controls.iter_mut().map(|control| &mut control.0);
        controls.chain([&mut operation.mask]).for_each(|mask| *mask = parities(&directions, *mask));
    }
    Ok((operations, directions))
}

impl Lowering<'_> {
    fn gate(&mut self, gate: &Gate) {
        let (circuit, Some(body)) = (self.circuit, gate.body()) else { return };
        let num_targets = if let Body::Defined(definition) = body { definition.targets } else { gate.qubits.len() };
        let (own_controls, targets) = gate.qubits.split_at(gate.qubits.len() - num_targets);
        let controls = own_controls.iter().map(|&qubit| (qubit, true)).chain(gate.controls.iter().copied());
        let controls: Vec<_> = controls.map(|(qubit, value)| (circuit.bit_of(qubit), value)).collect();
        let targets: Vec<_> = targets.iter().map(|&qubit| circuit.bit_of(qubit)).collect();
        let directed = |factor: Factor| if gate.inverted { factor.inverse() } else { factor };
        let order = |len: usize| (0..len).map(move |index| if gate.inverted { len - 1 - index } else { index });
        let angle = |number: Option<usize>, scale: f64| {
            let (node, scale) =
                (number.map(|number| gate.angles[number].0 as usize), if gate.inverted { -scale } else { scale });
            match node.map(|node| circuit.nodes[node]) {
                Some(Node::Constant(value)) => (scale * value, None),
                _ => (scale, node),
            }
        };

        match body {
            Body::PauliRotation(word) => self.rotation(word, &targets, angle(Some(0), 0.5), &controls),
            Body::Defined(definition) => {
                for index in order(definition.steps.len()) {
                    match definition.steps[index] {
                        Step::Fixed(target, matrix) => {
                            self.factor(targets[target], directed(Factor::Fixed(matrix)), &controls)
                        }
                        Step::Not(target) => self.not(targets[target], &controls),
                        Step::Cx(from, to) => {
                            self.not(targets[to], &[&controls[..], &[(targets[from], true)]].concat())
                        }
                        Step::Rotate(word, number, scale) => {
                            self.rotation(word, &targets, angle(number, scale), &controls)
                        }
                    }
                }
            }
            Body::Unitary(matrix) => {
                let gates = two_level::decompose(matrix);
                for part in order(gates.len()).map(|index| &gates[index]) {
                    let others = (0..targets.len()).filter(|&other| other != part.target);
                    let all: Vec<_> = others
                        .map(|other| (targets[other], part.index >> other & 1 == 1))
                        .chain(controls.clone())
                        .collect();
                    self.factor(targets[part.target], directed(Factor::Fixed(part.matrix)), &all);
                }
            }
        }
    }

    fn not(&mut self, target: usize, controls: Controls) {
        if let &[(control, value)] = controls {
            self.cnot(control, target);
            if !value {
                self.factor(target, Factor::Fixed(NOT), &[]);
            }
        } else {
            self.factor(target, Factor::Fixed(NOT), controls);
        }
    }

    fn cnot(&mut self, control: usize, target: usize) {
        self.flush_unless_diagonal(control);
        self.flush(target);
        self.masks[target] ^= self.masks[control];
        self.directions[control] ^= self.directions[target];
    }

    /// CNOTs gather a Pauli word onto one qubit, with at most one Z beside it that decides the angle's sign.
    fn rotation(&mut self, word: &str, targets: &[usize], (scale, node): (f64, Option<usize>), controls: Controls) {
        let turn = |kind, sign: f64| Factor::Rotation(kind, sign * scale, node);
        match (word, controls.split_first()) {
            ("I", _) => return self.factor(targets[0], turn(Identity, 1.0), controls),
            ("P", _) => return self.factor(targets[0], turn(One, 1.0), controls),
            ("", None) => return self.factor(0, turn(Identity, 1.0), &[]),
            ("", Some((&(control, true), others))) => return self.factor(control, turn(One, 1.0), others),
            ("", Some((&(control, false), others))) => {
                self.factor(control, turn(Identity, 1.0), others);
                return self.factor(control, turn(One, -1.0), others);
            }
            _ => {}
        }
        let with = |letters: &'static str| {
            word.chars().zip(targets).filter(move |(letter, _)| letters.contains(*letter)).map(|(_, &bit)| bit)
        };
        let pivot = with("XY").next();
        let signs: Vec<_> = with("YZ").filter(|&bit| Some(bit) != pivot).collect();
        let flips = pivot.into_iter().flat_map(|pivot| with("XY").skip(1).map(move |bit| (pivot, bit)));
        let cnots: Vec<_> = flips.chain(signs.iter().skip(1).map(|&bit| (bit, signs[0]))).collect();
        cnots.iter().for_each(|&(control, target)| self.cnot(control, target));
        // Y = iXZ, so each pair of them leaves a factor of -1.
        let ys = with("Y").count();
        let (axis, sign) = ([X, Y][ys % 2], [1.0, -1.0][ys / 2 % 2]);
        match (pivot, signs.first()) {
            (None, _) => self.factor(signs[0], turn(Z, 1.0), controls),
            (Some(pivot), None) => self.factor(pivot, turn(axis, sign), controls),
            (Some(pivot), Some(&bit)) => {
                self.factor(pivot, turn(axis, sign), &[controls, &[(bit, false)]].concat());
                self.factor(pivot, turn(axis, -sign), &[controls, &[(bit, true)]].concat());
            }
        }
        cnots.iter().rev().for_each(|&(control, target)| self.cnot(control, target));
    }

    fn factor(&mut self, target: usize, factor: Factor, controls: Controls) {
        if controls.is_empty() {
            self.pending[target].0.push(factor);
            self.pending[target].1 &= factor.is_diagonal();
            return;
        }
        controls.iter().for_each(|control| self.flush_unless_diagonal(control.0));
        let controls: Vec<_> = controls.iter().map(|&(bit, value)| (self.masks[bit], value)).collect();
        if factor.is_diagonal() {
            self.flush_unless_diagonal(target)
        } else {
            self.flush(target)
        }
        let (direction, mask) = (self.directions[target], self.masks[target]);
        match self.operations.last_mut() {
            Some(last) if (last.direction, last.mask, &last.controls) == (direction, mask, &controls) => {
                last.factors.push(factor)
            }
            _ if factor.is_diagonal() && controls.len() <= MOST_CONTROLS_FOR_TERMS => {
                self.terms(mask, factor, &controls)
            }
            _ => self.operations.push(Operation { direction, mask, controls, factors: vec![factor] }),
        }
    }

    /// Diagonal gates commute with a control and with each other, so they may go on waiting.
    fn flush_unless_diagonal(&mut self, bit: usize) {
        if !self.pending[bit].1 {
            self.flush(bit);
        }
    }

    fn flush(&mut self, bit: usize) {
        let (direction, mask) = (self.directions[bit], self.masks[bit]);
        match std::mem::replace(&mut self.pending[bit], (Vec::new(), true)) {
            (factors, true) => factors.into_iter().for_each(|factor| self.terms(mask, factor, &[])),
            (factors, false) => self.operations.push(Operation { direction, mask, controls: Vec::new(), factors }),
        }
    }

    /// A control is the projector (1 ± Z) / 2, so multiplying out gives a term for each subset of the controls.
    fn terms(&mut self, mask: u32, factor: Factor, controls: &[(u32, bool)]) {
        match (factor, controls.split_first()) {
            (Factor::Fixed([[zero, _], [_, one]]), _) => {
                self.terms(mask, Factor::Rotation(Identity, -zero.arg(), None), controls);
                self.terms(mask, Factor::Rotation(One, zero.arg() - one.arg(), None), controls);
            }
            (Factor::Rotation(_, 0.0, _), _) => {}
            (Factor::Rotation(Identity, scale, node), _) => self.terms(0, Factor::Rotation(Z, scale, node), controls),
            (Factor::Rotation(One, scale, node), _) => {
                self.terms(0, Factor::Rotation(Z, scale, node), &[controls, &[(mask, true)]].concat());
            }
            (Factor::Rotation(_, scale, node), Some((&(control, value), others))) => {
                self.terms(mask, Factor::Rotation(Z, scale / 2.0, node), others);
                self.terms(mask ^ control, Factor::Rotation(Z, scale / if value { -2.0 } else { 2.0 }, node), others);
            }
            (factor, None) => {
                self.operations.push(Operation { direction: 0, mask, controls: Vec::new(), factors: vec![factor] })
            }
        }
    }
}
