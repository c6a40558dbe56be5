//! Carries a derivative along with the state, for forward mode. It adds a *tangent* qubit, whose 0 half holds the state
//! and whose 1 half holds its derivative.
//!
//! Where the angle of `exp(-i θ G)` moves by dθ, the 1 half gains `-i dθ G` times the 0 half. That is a *shear*. It is
//! not unitary, but has an inverse, so the adjoint method still works. A shear's own derivative is a shear too, so this
//! pass can be run on its own result. A dense matrix U that moves becomes three ops: U on the 1 half, a shear by dU,
//! and U on the 0 half.
//!
//! ```text
//! rotate Y0 by 0.5*v2           v3 = feature 1
//! where v0 = feature 0          v4 = v3 * v1
//!       v1 = weight 0           shear Y0 by 0.5*v4 into 1
//!       v2 = v0 * v1            rotate Y0 by 0.5*v2
//! ```

use std::fmt::{self, Display, Formatter};
use std::sync::Arc;

use super::changes::Changes;
use crate::base::error::Result;
use crate::compiler::ir::{Action, DenseOp, Form, Op, Ops, ScaledAngle, Tangent, Tape};

pub(crate) struct Differentiated {
    pub ops: Ops,
    pub tape: Tape,
    /// The numbers of features and of weights.
    pub num_inputs: [usize; 2],
    first_new_value: usize,
}

/// `num_inputs` is the numbers of features and of weights, after which their directions come.
pub(crate) fn run(old: Ops, mut tape: Tape, num_inputs: [usize; 2], tangent: Tangent) -> Result<Differentiated> {
    let first_new_value = tape.values().len();
    let changes = Changes::new(&mut tape, old.matrices(), old.ops.len(), num_inputs, tangent)?;
    let mut moving = Moving { qubit: old.num_qubits, changes, tape, ops: Vec::new() };
    old.ops.into_iter().for_each(|op| moving.add(op));
    let Moving { qubit, tape, ops, .. } = moving;
    let ops =
        Ops { num_qubits: qubit + 1, num_tangents: old.num_tangents + 1, num_values: tape.values().len(), ops, ..old };
    Ok(Differentiated { ops, tape, num_inputs: tangent.doubled(num_inputs), first_new_value })
}

/// The new ops so far.
struct Moving {
    /// The new tangent.
    qubit: usize,
    changes: Changes,
    tape: Tape,
    ops: Vec<Op>,
}

impl Moving {
    fn add(&mut self, op: Op) {
        let shear = self.shear_of(&op.action).map(|action| Op { action, controls: op.controls.clone() });
        let on_half = |value| Op { controls: [&op.controls[..], &[(self.qubit, value)]].concat(), ..op.clone() };
        match (shear, &op.action) {
            (Some(shear), Action::Dense(dense)) if dense.tangents.is_empty() => {
                self.ops.extend([on_half(true), shear, on_half(false)])
            }
            // A shear commutes with its own rotation. Before it, it leaves the rotation to fuse with those that follow.
            (shear, _) => self.ops.extend(shear.into_iter().chain([op])),
        }
    }

    fn shear_of(&mut self, action: &Action) -> Option<Action> {
        let (generator, angle, tangents) = match action {
            Action::Rotation { generator, angle } => (generator, angle, &[][..]),
            Action::Shear { generator, angle, tangents } => (generator, angle, &tangents[..]),
            Action::Matrix { .. } => return None,
            Action::Dense(dense) => {
                let entries = Arc::new(self.changes.of_entries(&dense.entries, &mut self.tape)?);
                let tangents = [&dense.tangents[..], &[self.qubit]].concat();
                return Some(Action::Dense(DenseOp { entries, tangents, ..dense.clone() }));
            }
        };
        let angle = ScaledAngle { value: Some(self.changes.of(angle.value?)?), ..*angle };
        Some(Action::Shear { generator: generator.clone(), angle, tangents: [tangents, &[self.qubit]].concat() })
    }
}

impl Form for Differentiated {
    fn verify(&self) -> std::result::Result<(), &'static str> {
        self.ops.verify()
    }
}

impl Display for Differentiated {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let mut new = self.tape.values().iter().enumerate().skip(self.first_new_value);
        new.try_for_each(|(index, value)| writeln!(f, "v{index} = {value}"))?;
        self.ops.fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::super::examples::{assert_listing, parsed, random_circuits, rings, words_of};
    use super::super::simulate::State;
    use super::super::{decompose, expand, fuse, map_addresses, schedule};
    use super::*;
    use crate::compiler::ir::{Circuit, Gate};

    fn differentiated(circuit: &Circuit, of_weights: bool) -> Differentiated {
        let (ops, num_inputs) = (expand::run(circuit).unwrap(), [circuit.num_features, circuit.num_weights()]);
        run(ops, circuit.tape.clone(), num_inputs, Tangent { of_rows: true, of_weights }).unwrap()
    }

    #[test]
    fn the_example() {
        assert_listing(
            &differentiated(&parsed(1, "ry x0*w0 0"), false),
            "v3 = feature 1; v4 = v3 * v1; shear Y0 by 0.5*v4 into 1; rotate Y0 by 0.5*v2",
        );
    }

    #[test]
    fn a_run_of_weights_moves_by_a_later_run() {
        let mut circuit = Circuit::new(1, 0, 9).unwrap();
        let first = circuit.weight(1).unwrap();
        circuit.push(Gate::new("unitary", &[first], &[0]).with_shape(&[2, 2, 2])).unwrap();
        assert_listing(
            &differentiated(&circuit, true),
            "v1 = weight 10; matrix of weights 1..9 on 0 if 1 is 1; shear matrix of weights 10..18 on 0 into 1; \
             matrix of weights 1..9 on 0 if 1 is 0",
        );
    }

    #[test]
    fn a_layer_s_shears_share_a_stage() {
        let circuit = rings(8);
        let fused = fuse::run(decompose::run(differentiated(&circuit, false).ops).unwrap()).unwrap();
        let schedule = schedule::run(map_addresses::run(fused), &words_of(&circuit, "Z", &[0]), 12).unwrap();
        schedule.verify().unwrap();
        let sizes: Vec<_> = schedule.passes[0].stages.iter().map(|(_, ops)| ops.len()).collect();
        assert_eq!(sizes, [8, 4, 4].repeat(4));
    }

    #[test]
    fn the_upper_half_is_the_slope_of_the_state() {
        for circuit in random_circuits() {
            let (start, form) = (State::random(circuit.num_qubits), differentiated(&circuit, true));
            let expected = start.with_slope(&circuit, &expand::run(&circuit).unwrap());
            let fused = fuse::run(decompose::run(form.ops).unwrap()).unwrap();
            let mut with_new_values = circuit;
            with_new_values.tape = form.tape;
            start.padded().after_fused(&with_new_values, &fused.ops).assert_within(&expected, 1e-6);
        }
    }
}
