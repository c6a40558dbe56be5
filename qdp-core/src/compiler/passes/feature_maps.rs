//! Recognises a feature map of Hadamards and phases at the head of a circuit, and makes it the start. The encodings'
//! kernels make that state for less than its gates would take.
//!
//! ```text
//! h on 0, h on 1                      start: 1 repetition, with 1 pair
//! p(x0) on 0, p(x1) on 1              1 gate is left
//! cx, p(x0 x1) on 1, cx
//! ry(w0) on 0
//! ```

use std::collections::{BTreeMap, VecDeque};
use std::fmt::{self, Display, Formatter};

use qdp_kernels::circuit::FactorKind;

use super::decompose::mask_of;
use super::expand;
use crate::base::numbers::counted;
use crate::compiler::ir::{
    Action, Angle, Circuit, Form, Function, HADAMARD, MAX_REPEATS, NOT, Op, Plan, ScaledAngle, Value, require,
};
use crate::starts::{Layers, Parities, Phases, Start};

/// No angle of a feature map has an expression deeper than this.
const MOST_DEPTH: usize = 8;

pub(crate) struct Recognised(pub Plan);

/// `scale` times the product of each feature less its shift. An expression has this form only if it rounds alike, which
/// it does wherever it is multiplied by a power of two.
#[derive(Debug, Clone, PartialEq)]
struct Monomial {
    scale: f64,
    factors: Vec<(usize, f64)>,
}

/// The gates that are left, in a queue for each qubit.
#[derive(Clone)]
struct Reader<'a> {
    circuit: &'a Circuit,
    queues: Vec<VecDeque<usize>>,
}

/// `plan` must be for a pure state from |0...0>. Gives nothing if the circuit does not begin with such a map.
pub(crate) fn run(plan: &Plan, circuit: &Circuit) -> Option<Recognised> {
    if circuit.num_features != circuit.num_qubits || circuit.gates.first()?.name != "h" {
        return None;
    }
    let mut reader = Reader { circuit, queues: vec![VecDeque::new(); circuit.num_qubits] };
    for (index, gate) in circuit.gates.iter().enumerate() {
        gate.all_qubits().for_each(|qubit| reader.queues[qubit].push_back(index));
    }
    let (parities, mut repeats) = (reader.repetition(plan)?, 1);
    let mut ahead = reader.clone();
    while repeats < MAX_REPEATS && ahead.repetition(plan).as_ref() == Some(&parities) {
        repeats += 1;
    }
    (1..repeats).for_each(|_| _ = reader.repetition(plan));

    let is_left = |index: &usize| {
        let mut qubits = circuit.gates[*index].all_qubits();
        qubits.next().is_none_or(|qubit| reader.queues[qubit].front().is_some_and(|first| first <= index))
    };
    let gates = (0..circuit.gates.len()).filter(is_left).map(|index| circuit.gates[index].clone()).collect();
    let rest = circuit.with_gates(circuit.num_qubits, circuit.tape.clone(), gates);
    let start = Start::Layers(Layers { phases: Phases::Parities(parities), repeats, closing_hadamard: false });
    let mut plan = plan.with_circuit(rest, plan.readout.clone());
    plan.start = start;
    Some(Recognised(plan))
}

impl Reader<'_> {
    /// The one op of the next gate on a qubit, if that gate is next on all its qubits.
    fn next_on(&self, qubit: usize) -> Option<Op> {
        let index = self.queues[qubit].front()?;
        let gate = &self.circuit.gates[*index];
        let is_next = gate.all_qubits().all(|qubit| self.queues[qubit].front() == Some(index));
        let [op] = is_next.then(|| expand::steps_of(self.circuit, gate))?.try_into().ok()?;
        Some(op).filter(|op| op.qubits().count() == gate.all_qubits().count())
    }

    fn take(&mut self, op: &Op) {
        op.qubits().for_each(|qubit| _ = self.queues[qubit].pop_front());
    }

    /// Reads a Hadamard on each qubit, and then all the CNOTs and phases that follow.
    fn repetition(&mut self, plan: &Plan) -> Option<Parities> {
        let n = self.circuit.num_qubits;
        for qubit in 0..n {
            let op =
                self.next_on(qubit).filter(|op| op.controls.is_empty() && is_matrix(op, HADAMARD.as_flattened()))?;
            self.take(&op);
        }
        // Each qubit holds the parity of some of the bits that the qubits had at first.
        let (mut masks, mut phases, mut are_centred) =
            ((0..n).map(|bit| 1 << bit).collect::<Vec<u32>>(), Vec::new(), Vec::new());
        let mut waiting: Vec<_> = (0..n).collect();
        while let Some(qubit) = waiting.pop() {
            let Some(op) = self.next_on(qubit) else { continue };
            match (&op.action, &op.controls[..]) {
                (Action::Matrix { qubits, .. }, &[(control, true)]) if is_matrix(&op, NOT.as_flattened()) => {
                    masks[qubits[0]] ^= masks[control]
                }
                (Action::Rotation { generator, angle }, []) => {
                    let Some((is_centred, phase)) = self.phase(generator, *angle) else { continue };
                    phases.push((generator.iter().fold(0, |mask, letter| mask ^ masks[letter.0]), phase));
                    are_centred.push(is_centred);
                }
                _ => continue,
            }
            self.take(&op);
            waiting.extend(op.qubits());
        }
        // Centring changes only the global phase.
        let centred = *are_centred.first()?;
        let is_alike = !plan.makes_states() || are_centred.iter().all(|&own| own == centred);
        let is_undone = (0..n).all(|bit| masks[bit] == 1 << bit);
        parities_of(n, &phases, centred).filter(|_| is_alike && is_undone)
    }

    /// Whether a rotation is centred, and the phase that it gives an odd parity over an even one.
    fn phase(&self, generator: &[(usize, FactorKind)], angle: ScaledAngle) -> Option<(bool, Monomial)> {
        let is_centred = generator.iter().all(|letter| letter.1 == FactorKind::Z);
        let scale = match generator {
            [(_, FactorKind::One)] => -angle.scale,
            _ => is_centred.then_some(2.0 * angle.scale)?,
        };
        let own = Monomial::of(self.circuit.values(), angle.value?, MOST_DEPTH)?;
        Some((is_centred, own.times(Monomial { scale, factors: Vec::new() })?))
    }
}

fn is_matrix(op: &Op, matrix: &[num_complex::Complex64]) -> bool {
    matches!(&op.action, Action::Matrix { entries, .. } if entries == matrix)
}

/// Each phase comes with the mask of its parity.
fn parities_of(n: usize, phases: &[(u32, Monomial)], centred: bool) -> Option<Parities> {
    let (scale, shift) = phases.iter().find_map(|(_, own)| Some((own.scale, own.factors.get(1)?.1)))?;
    let (mut singles, mut pairs) = (vec![0; n], BTreeMap::new());
    for (mask, own) in phases {
        match own.factors[..] {
            _ if own.scale != scale || *mask != mask_of(own.factors.iter().map(|factor| factor.0)) => return None,
            [(k, 0.0)] => singles[k] += 1,
            [(j, a), (k, b)] if j != k && [a, b] == [shift; 2] => {
                let count: &mut u8 = pairs.entry((j.min(k), j.max(k))).or_default();
                *count = count.checked_add(1)?;
            }
            _ => return None,
        }
    }
    singles.iter().all(|&count| count == 1).then(|| Parities {
        scale,
        shift,
        centred,
        pairs: pairs.into_iter().collect(),
    })
}

impl Monomial {
    fn of(values: &[Value], angle: Angle, depth: usize) -> Option<Self> {
        let (of, number) =
            (|operand| Self::of(values, operand, depth.checked_sub(1)?), |scale| Self { scale, factors: Vec::new() });
        match values[angle.index()] {
            Value::Constant(scale) => Some(number(scale)),
            Value::Feature(column) => Some(Self { scale: 1.0, factors: vec![(column, 0.0)] }),
            Value::Unary(Function::Neg, a) => of(a)?.times(number(-1.0)),
            Value::Binary(Function::Mul, a, b) => of(a)?.times(of(b)?),
            Value::Binary(Function::Add, a, b) => of(a)?.plus(of(b)?),
            Value::Binary(Function::Sub, a, b) => of(a)?.plus(of(b)?.times(number(-1.0))?),
            _ => None,
        }
    }

    /// Whether multiplying by its scale rounds nothing. A scale far from 1 might overflow or vanish.
    fn is_exact(&self) -> bool {
        (-8..=8).any(|exponent| self.scale.abs() == f64::from(exponent).exp2())
    }

    fn times(self, other: Self) -> Option<Self> {
        let rounds_alike = match self.factors.is_empty() || other.factors.is_empty() {
            true => self.is_exact() || other.is_exact(),
            false => self.is_exact() && other.is_exact(),
        };
        rounds_alike.then(|| Self { scale: self.scale * other.scale, factors: [self.factors, other.factors].concat() })
    }

    fn plus(self, other: Self) -> Option<Self> {
        let (number, line) = if self.factors.is_empty() { (self, other) } else { (other, self) };
        let ([], &[(column, 0.0)]) = (&number.factors[..], &line.factors[..]) else { return None };
        line.is_exact().then(|| Self { factors: vec![(column, -number.scale / line.scale)], ..line })
    }
}

impl Form for Recognised {
    fn verify(&self) -> Result<(), &'static str> {
        require(self.0.width == self.0.num_qubits, "a feature map does not have a feature for each qubit")
    }
}

impl Display for Recognised {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        if let Start::Layers(Layers { phases: Phases::Parities(parities), repeats, .. }) = &self.0.start {
            let repeats = counted(*repeats, ["repetition", "repetitions"]);
            writeln!(f, "start: {repeats}, with {}", counted(parities.pairs.len(), ["pair", "pairs"]))?;
        }
        let num_gates = self.0.circuit.as_ref().map_or(0, |circuit| circuit.gates.len());
        writeln!(f, "{} left", counted(num_gates, ["gate is", "gates are"]))
    }
}

#[cfg(test)]
mod tests {
    use super::super::examples::{assert_listing, parsed};
    use super::*;
    use crate::compiler::ir::Encoding;

    fn recognised(gates: &str) -> Option<Recognised> {
        let circuit = parsed(2, gates);
        run(&Encoding::from(circuit.clone()).plan(2, 2).unwrap(), &circuit)
    }

    const MAP: &str = "h 0; h 1; p x0 0; p x1 1; cx 0 1; p x0*x1 1; cx 0 1";

    #[test]
    fn the_example() {
        assert_listing(
            &recognised(&format!("{MAP}; ry w0 0")).unwrap(),
            "start: 1 repetition, with 1 pair; 1 gate is left",
        );
        let twice = recognised(&format!("{MAP}; {MAP}; h 0; h 1; p x0 0")).unwrap();
        assert_listing(&twice, "start: 2 repetitions, with 1 pair; 3 gates are left");
    }

    #[test]
    fn what_differs_in_any_way_is_left_as_gates() {
        let changes = [
            ("p x1 1", "p x0 1"),
            ("p x1 1", "rz x1 1"),
            ("p x1 1", "p 2.0*x1 1"),
            ("h 1", "x 1"),
            ("x1 1; cx 0 1", "x1 1; cx 1 0"),
        ];
        for (old, new) in changes.into_iter().chain([("p x0 0", "p† x0 0"), ("p x0 0", "p x0 0; p x0 0")]) {
            assert!(recognised(&MAP.replacen(old, new, 1)).is_none(), "{new}");
        }
    }
}
