//! Circuits that are made from others.

use super::gates::{Gate, check_qubits};
use super::values::{Angle, Tape, Value};
use super::{Circuit, Encoding};
use crate::base::error::{Result, invalid};

impl Circuit {
    /// Adds the gates of a circuit without a start, with its qubit k on `qubits[k]`. They act, global phase included,
    /// only where each control has its value. The two share their features, and their blocks of the same name.
    pub fn append(&mut self, other: &Circuit, qubits: &[usize], controls: &[(usize, bool)]) -> Result<&mut Self> {
        self.append_when(other, qubits, controls, &[])
    }

    /// As [`Self::append`], and only where each of this circuit's measured bits in `when` has its value. The other's
    /// own bits are numbered after this one's.
    pub fn append_when(
        &mut self,
        other: &Circuit,
        qubits: &[usize],
        controls: &[(usize, bool)],
        when: &[(usize, bool)],
    ) -> Result<&mut Self> {
        other.refuse_a_start("appended")?;
        let checked = match (other.num_qubits, qubits.len()) {
            (needed, given) if needed != given => {
                Err(invalid!("the other circuit has {needed} qubits, but {given} are given"))
            }
            _ => check_qubits(qubits.iter().copied().chain(controls.iter().map(|control| control.0)), self.num_qubits),
        };
        let (first_bit, condition) = (self.num_bits, Gate { when: when.into(), ..Gate::default() });
        let checked = checked.and_then(|()| condition.check_rates_and_bits(&[], first_bit));
        checked.and_then(|()| self.check_room_for(other.gates.len())).map_err(|fault| self.refusal("append", fault))?;

        let moved = other.gates.iter().map(|gate| {
            let own_controls = gate.controls.iter().map(|&(qubit, value)| (qubits[qubit], value));
            let controls = own_controls.chain(controls.iter().copied()).collect();
            let when = gate.when.iter().map(|&(bit, value)| (first_bit + bit, value)).chain(when.iter().copied());
            let qubits = gate.qubits.iter().map(|&qubit| qubits[qubit]).collect();
            Gate { qubits, controls, when: when.collect(), ..gate.clone() }
        });
        let checkpoint = self.checkpoint();
        let added = self
            .declare_inputs_of(other)
            .and_then(|numbers| self.extend_from(other, moved, |number| Value::Weight(numbers[number])));
        added.inspect_err(|_| self.roll_back(checkpoint))?;
        Ok(self)
    }

    /// The circuit that undoes this one, which must have no start.
    pub fn inverse(&self) -> Result<Self> {
        self.refuse_a_start("inverted")?;
        if let Some((index, gate)) = self.first_channel() {
            return Err(invalid!("gate {index}, {}: it is not unitary, so the circuit has no inverse", gate.name));
        }
        if let Some(index) = self.gates.iter().position(Gate::is_preparation) {
            return Err(invalid!("gate {index}, prepare: it is a state, not a gate, so the circuit has no inverse"));
        }
        let mut inverse = Self { blocks: self.blocks.clone(), ..self.without_gates_or_weights() };
        inverse.extend_from(self, self.gates.iter().rev().cloned().map(Gate::inverse), Value::Weight)?;
        Ok(inverse)
    }

    /// The circuit with these numbers in the place of its weights.
    pub fn bind(&self, weights: &[f64]) -> Result<Self> {
        if weights.len() != self.num_weights() {
            return Err(invalid!("the circuit has {} weights, but {} are given", self.num_weights(), weights.len()));
        }
        let mut bound = self.without_gates_or_weights();
        bound.extend_from(self, self.gates.iter().cloned(), |number| Value::Constant(weights[number]))?;
        Ok(bound)
    }

    /// The circuit with depolarizing noise after each gate, on all of that gate's qubits, and with errors in reading
    /// each qubit. The rates are this circuit's angles: for gates on one qubit, for gates on more, and for reading.
    pub fn with_noise(&self, [one_qubit, more_qubits, readout]: [Option<Angle>; 3]) -> Result<Self> {
        if [one_qubit, more_qubits, readout].iter().flatten().any(|rate| rate.index() >= self.values().len()) {
            return Err(invalid!("a rate belongs to another circuit"));
        }
        // Each is checked even if no gate takes it, and under its own name.
        let samples = [
            ("one_qubit", "depolarize", one_qubit, 1, 1),
            ("two_qubit", "depolarize", more_qubits, 1, 2),
            ("readout", "readout_error", readout, 2, 1),
        ];
        for (name, channel, rate, num_rates, num_qubits) in samples {
            let Some(rate) = rate else { continue };
            let sample = Gate::new(channel, &[rate; 2][..num_rates], &[0, 1][..num_qubits]);
            sample
                .check_rates_and_bits(self.values(), 0)
                .map_err(|error| invalid!("{name} is out of range: {error}"))?;
        }
        let misreadings =
            (0..self.num_qubits).filter_map(|qubit| Some(Gate::new("readout_error", &[readout?; 2], &[qubit])));
        let noise_after = |gate: &Gate| {
            let qubits: Vec<_> = gate.all_qubits().collect();
            let is_gate = gate.channel().is_none() && !gate.is_preparation();
            let rate = [None, one_qubit, more_qubits][qubits.len().min(2)].filter(|_| is_gate)?;
            Some(Gate { when: gate.when.clone(), ..Gate::new("depolarize", &[rate], &qubits) })
        };
        let gates = self.gates.iter().flat_map(|gate| [Some(gate.clone()), noise_after(gate)]).flatten();
        let mut noisy = Self { blocks: self.blocks.clone(), ..self.without_gates_or_weights() };
        noisy.extend_from(self, misreadings.chain(gates), Value::Weight)?;
        Ok(noisy)
    }

    /// The same start and inputs with other gates, which are not checked.
    pub(crate) fn with_gates(&self, num_qubits: usize, tape: Tape, gates: Vec<Gate>) -> Self {
        let num_bits = gates.iter().filter(|gate| gate.is_measurement()).count();
        Self { num_qubits, num_bits, blocks: self.blocks.clone(), tape, gates, ..self.without_gates_or_weights() }
    }

    fn refuse_a_start(&self, action: &str) -> Result<()> {
        let refusal = |start: &Encoding| {
            invalid!("a circuit with a start cannot be {action}: {} is a state, not gates", start.name())
        };
        self.start.as_ref().map(refusal).map_or(Ok(()), Err)
    }

    fn without_gates_or_weights(&self) -> Self {
        let (blocks, tape, gates, first_uses) = Default::default();
        Self { start: self.start.clone(), num_bits: 0, blocks, tape, gates, first_uses, ..*self }
    }

    /// Returns the number that each of the other circuit's weights has here.
    fn declare_inputs_of(&mut self, other: &Circuit) -> Result<Vec<usize>> {
        self.declare_features(other.num_features)?;
        other.blocks().iter().try_fold(Vec::new(), |mut numbers, block| {
            numbers.extend(self.declare_weights(&block.name, &block.shape)?);
            Ok(numbers)
        })
    }

    /// Adds gates whose angles are `source`'s, with `weight` of each number in that weight's place.
    ///
    /// Values are added as a gate first needs them, operands from left to right. So equal gates give equal circuits,
    /// however they were put together.
    fn extend_from(
        &mut self,
        source: &Circuit,
        gates: impl Iterator<Item = Gate>,
        weight: impl Fn(usize) -> Value,
    ) -> Result<()> {
        let values = with_constants_folded(source.values(), &weight);
        let in_run = |first: Angle, offset| match source.values()[first.index()] {
            Value::Weight(number) => weight(number + offset),
            _ => values[first.index()],
        };
        let (mut added, mut pending) = (vec![None; values.len()], Vec::<Angle>::new());
        for mut gate in gates.map(|gate| gate.with_constant_entries(in_run)) {
            pending.extend(gate.angles.iter().rev());
            while let Some(&angle) = pending.last() {
                let value = values[angle.index()];
                if let Some(operand) = value.operands().find(|operand| added[operand.index()].is_none()) {
                    pending.push(operand);
                    continue;
                }
                let own = value.with_operands(|operand| added[operand.index()].unwrap_or(operand));
                added[angle.index()] = Some(self.add(own).map_err(|fault| self.refusal(&gate.name, fault))?);
                pending.pop();
            }
            gate.angles.iter_mut().for_each(|angle| *angle = added[angle.index()].unwrap_or(*angle));
            self.push(gate)?;
        }
        Ok(())
    }
}

fn with_constants_folded(values: &[Value], weight: impl Fn(usize) -> Value) -> Vec<Value> {
    let mut folded: Vec<Value> = Vec::with_capacity(values.len());
    for &value in values {
        let constant =
            |angle: Angle| if let Value::Constant(number) = folded[angle.index()] { Some(number) } else { None };
        let number = value.applied().and_then(|(function, [a, b])| Some(function.value(constant(a)?, constant(b)?)));
        folded.push(match value {
            Value::Weight(number) => weight(number),
            other => number.map_or(other, Value::Constant),
        });
    }
    folded
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::compiler::ir::Function;

    /// RX(x[0] + sin(w)) on qubit 0 and a CNOT, where `w` is the last weight of a block of this name, or a number.
    fn model(block: &str, number: Option<f64>) -> Circuit {
        let mut circuit = Circuit::new(2, 1, 0).unwrap();
        let x = circuit.feature(0).unwrap();
        let sine = match number {
            Some(number) => circuit.constant(number.sin()),
            None => {
                let last = circuit.declare_weights(block, &[2]).unwrap().end - 1;
                circuit.weight(last).and_then(|w| circuit.apply(Function::Sin, &[w]))
            }
        };
        let angle = circuit.apply(Function::Add, &[x, sine.unwrap()]).unwrap();
        circuit.push(Gate::new("rx", &[angle], &[0])).unwrap().push(Gate::new("cx", &[], &[0, 1])).unwrap();
        circuit
    }

    #[test]
    fn binding_gives_the_circuit_that_was_built_with_numbers() {
        assert_eq!(model("a", None).bind(&[9.0, 0.5]).unwrap(), model("a", Some(0.5)));
        let refusal = model("a", None).bind(&[0.0, f64::INFINITY]).unwrap_err().to_string();
        assert!(refusal.starts_with("gate 0, rx: an angle must be finite"), "{refusal}");
    }

    #[test]
    fn appending_moves_qubits_and_shares_blocks_by_name() {
        let mut circuit = Circuit::new(3, 0, 0).unwrap();
        circuit.append(&model("a", None), &[0, 1], &[]).unwrap();
        circuit.append(&model("b", None).inverse().unwrap(), &[2, 0], &[(1, false)]).unwrap();
        circuit.append(&model("a", None), &[1, 2], &[]).unwrap();
        let drawing = "\
0: ─RX(x[0] + sin(a[1]))──╭●──╭X†─────────────────────────────────────────────────────
1: ───────────────────────╰X──├○───╭○──────────────────────RX(x[0] + sin(a[1]))──╭●──
2: ───────────────────────────╰●───╰RX†(x[0] + sin(b[1]))────────────────────────╰X──";
        assert_eq!(circuit.to_string().replace('─', ""), drawing.replace('─', ""));
        assert_eq!((circuit.num_weights(), circuit.values().len()), (4, 7));
    }

    #[test]
    fn a_refused_append_changes_nothing() {
        let mut other = Circuit::new(2, 1, 3).unwrap();
        other.declare_weights("a", &[5]).unwrap();
        let mut circuit = model("a", None);
        assert!(circuit.append(&other, &[0, 1], &[]).unwrap_err().to_string().contains("(2,) and (5,)"));
        assert_eq!(circuit, model("a", None));
    }
}
