//! Replaces each gate by the steps of its record in the table. No later pass knows a gate's name.
//!
//! ```text
//! the inverse of r(v0, v1) on 0     rotate Z0 by -0.5*v1
//!                                   rotate X0 by -0.5*v0
//!                                   rotate Z0 by 0.5*v1
//! crx(3) on 0, 1                    rotate X1 by 1.5 if 0 is 1
//! ```

use std::sync::Arc;

use num_complex::Complex64;
use qdp_kernels::circuit::FactorKind;

use crate::base::error::Result;
use crate::base::interrupt;
use crate::compiler::ir::{
    Action, Body, Circuit, DenseOp, Gate, MOST_SMALL_QUBITS, NOT, Op, Ops, ScaledAngle, Step, Value,
};
use crate::starts::Matrix;

pub(crate) fn run(circuit: &Circuit) -> Result<Ops> {
    let mut ops = Vec::with_capacity(circuit.gates.len());
    for gates in circuit.gates.chunks(4096) {
        interrupt::check()?;
        ops.extend(gates.iter().flat_map(|gate| steps_of(circuit, gate)));
    }
    let Circuit { num_qubits, big_endian, .. } = *circuit;
    Ok(Ops { num_qubits, num_tangents: 0, big_endian, num_values: circuit.values().len(), ops })
}

/// The ops of one of the circuit's gates that is unitary, apart from any condition on measured bits.
pub(crate) fn steps_of(circuit: &Circuit, gate: &Gate) -> Vec<Op> {
    let mut ops = Vec::new();
    add_steps(circuit, gate, &mut ops);
    if gate.inverted {
        ops.reverse();
        ops.iter_mut().for_each(|op| invert(&mut op.action));
    }
    ops
}

fn add_steps(circuit: &Circuit, gate: &Gate, ops: &mut Vec<Op>) {
    let (controls, targets) = gate.controls_and_targets();
    let fixed = |target: usize, matrix: Matrix| Action::Matrix {
        qubits: vec![targets[target]],
        entries: matrix.as_flattened().into(),
    };
    let rotation = |word: &str, position: Option<usize>, scale: f64| {
        let value = position.map(|position| gate.angles[position]);
        let angle = match value.map(|value| circuit.values()[value.index()]) {
            Some(Value::Constant(number)) => ScaledAngle::constant(scale * number),
            _ => ScaledAngle { scale, value },
        };
        Action::Rotation { generator: targets.iter().copied().zip(word.chars().map(generator_of)).collect(), angle }
    };
    let mut add = |action, further: &[_]| ops.push(Op { action, controls: [&controls[..], further].concat() });
    match gate.body().expect("a circuit's gates have been checked") {
        Body::PauliRotation(word) => add(rotation(word, Some(0), 0.5), &[]),
        Body::Entries if gate.shape.is_empty() && !gate.is_preparation() && targets.len() <= MOST_SMALL_QUBITS => {
            add(Action::Matrix { qubits: targets.into(), entries: gate.matrix.clone() }, &[])
        }
        Body::Entries => {
            let entries = Arc::new(circuit.entries_of(gate));
            add(
                Action::Dense(DenseOp { qubits: targets.into(), entries, is_adjoint: false, tangents: Vec::new() }),
                &[],
            )
        }
        Body::Channel(_) => unreachable!("a channel has no steps"),
        Body::Defined(definition) => definition.steps.iter().for_each(|&step| match step {
            Step::Fixed(target, matrix) => add(fixed(target, matrix), &[]),
            Step::Not(target) => add(fixed(target, NOT), &[]),
            Step::Cx(control, target) => add(fixed(target, NOT), &[(targets[control], true)]),
            Step::Rotate(word, position, scale) => add(rotation(word, position, scale), &[]),
        }),
    }
}

fn generator_of(letter: char) -> FactorKind {
    match letter {
        'X' => FactorKind::X,
        'Y' => FactorKind::Y,
        'Z' => FactorKind::Z,
        'P' => FactorKind::One,
        _ => FactorKind::Identity,
    }
}

fn invert(action: &mut Action) {
    match action {
        Action::Rotation { angle, .. } | Action::Shear { angle, .. } => *angle = angle.times(-1.0),
        Action::Dense(dense) => dense.is_adjoint ^= true,
        Action::Matrix { qubits, entries } => {
            let size = 1 << qubits.len();
            let adjoint = |index: usize| Complex64::conj(&entries[index % size * size + index / size]);
            *entries = (0..entries.len()).map(adjoint).collect();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::examples::{assert_listing, parsed, random_circuits};
    use super::super::simulate::State;
    use super::*;
    use crate::compiler::ir::Form;

    #[test]
    fn the_example() {
        let ops = run(&parsed(2, "r† x0 x1 0; crx 3.0 0 1")).unwrap();
        assert_listing(
            &ops,
            "rotate Z0 by -0.5*v1; rotate X0 by -0.5*v0; rotate Z0 by 0.5*v1; rotate X1 by 1.5 if 0 is 1",
        );
    }

    #[test]
    fn a_circuit_and_its_inverse_undo_each_other() {
        for circuit in random_circuits() {
            let (start, inverse) = (State::random(circuit.num_qubits), circuit.inverse().unwrap());
            let there = start.clone().after_ops(&circuit, &run(&circuit).unwrap());
            there.after_ops(&inverse, &run(&inverse).unwrap()).assert_near(&start);
        }
    }

    #[test]
    fn a_qubit_that_controls_itself_is_found() {
        let mut ops = run(&parsed(2, "cx 0 1")).unwrap();
        ops.ops[0].controls[0].0 = 1;
        assert!(ops.verify().is_err());
    }
}
