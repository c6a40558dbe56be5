//! Carries a derivative along with the state, for forward mode. It adds a *tangent* qubit, whose 0 half holds the state
//! and whose 1 half holds its derivative.
//!
//! Where the angle of `exp(-i θ G)` moves by dθ, the 1 half gains `-i dθ G` times the 0 half. That is a *shear*. It is not
//! unitary, but has an inverse, so the adjoint method still works. A shear's own derivative is a shear too, so this pass
//! can be run on its own result. A dense matrix U that moves becomes three ops: U on the 1 half, a shear by dU, and U on
//! the 0 half.
//!
//! ```text
//! rotate Y0 by 0.5*v2           v3 = feature 1
//! where v0 = feature 0          v4 = v3 * v1
//!       v1 = weight 0           shear Y0 by 0.5*v4 into 1
//!       v2 = v0 * v1            rotate Y0 by 0.5*v2
//! ```

use std::collections::HashMap;
use std::fmt::{self, Display, Formatter};
use std::ops::Range;
use std::sync::Arc;

use super::chain::Chain;
use crate::array::check_room;
use crate::base::error::{Result, invalid};
use crate::base::interrupt;
use crate::base::numbers::with_commas;
use crate::compiler::ir::{Action, Angle, DenseOp, Entries, Form, Numbers, Op, Ops, ScaledAngle, Tangent, Tape, Value};

/// About what an op takes in this pass and the later ones.
const BYTES_PER_OP: usize = 3000;
/// The kernels count a row's features, and its weights, in 32 bits.
const MOST_INPUTS: usize = 1 << 30;

pub(crate) struct Differentiated {
    pub ops: Ops,
    pub tape: Tape,
    /// The numbers of features and of weights.
    pub num_inputs: [usize; 2],
    first_new_value: usize,
}

/// `num_inputs` is the numbers of features and of weights, after which their directions come.
pub(crate) fn run(old: Ops, mut tape: Tape, num_inputs: [usize; 2], tangent: Tangent) -> Result<Differentiated> {
    let (first_new_value, moves) = (tape.values().len(), [tangent.of_rows, tangent.of_weights]);
    let offsets = [0, 1].map(|kind| moves[kind].then_some(num_inputs[kind]));
    let num_inputs = [0, 1].map(|kind| num_inputs[kind] << usize::from(moves[kind]));
    if num_inputs.iter().any(|&count| count > MOST_INPUTS) {
        return Err(invalid!(
            "each order of a derivative doubles the inputs, which may be {}",
            with_commas(MOST_INPUTS)
        ));
    }
    check_room((old.ops.len() + first_new_value) * BYTES_PER_OP)?;
    let unit_columns = unit_columns(&old, &mut tape, offsets)?;
    let changes = Chain(&mut tape).changes(|input| match input {
        Value::Feature(column) => Some(Value::Feature(offsets[0]? + column)),
        Value::Weight(number) => Some(Value::Weight(offsets[1]? + number)),
        _ => None,
    });
    interrupt::check()?;

    let mut moving = Moving { qubit: old.num_qubits, offsets, changes, unit_columns, tape, ops: Vec::new() };
    old.ops.into_iter().for_each(|op| moving.add(op));
    let Moving { qubit, tape, ops, .. } = moving;
    let ops =
        Ops { num_qubits: qubit + 1, num_tangents: old.num_tangents + 1, num_values: tape.values().len(), ops, ..old };
    Ok(Differentiated { ops, tape, num_inputs, first_new_value })
}

/// Writes to the tape the normalised amplitudes of each prepared state that may move, since only its values have changes.
fn unit_columns(ops: &Ops, tape: &mut Tape, offsets: [Option<usize>; 2]) -> Result<HashMap<Arc<Entries>, Vec<Angle>>> {
    let mut columns = HashMap::new();
    for op in &ops.ops {
        let Action::Dense(DenseOp { entries, .. }) = &op.action else { continue };
        let (run, leaf): (_, fn(usize) -> Value) = match (&entries.numbers, offsets) {
            _ if !entries.is_column || entries.is_change || columns.contains_key(entries) => continue,
            (Numbers::Features(run), [Some(_), _]) => (run.clone(), Value::Feature),
            (Numbers::Weights(run), [_, Some(_)]) => (run.clone(), Value::Weight),
            (Numbers::Values(_), _) => (0..0, Value::Feature),
            _ => continue,
        };
        check_room(entries.len() * entries.parts * BYTES_PER_OP)?;
        let values: Vec<_> = run.map(|index| tape.add(leaf(index))).chain(entries.values().iter().copied()).collect();
        columns.insert(entries.clone(), Chain(tape).normalised(&values));
        interrupt::check()?;
    }
    Ok(columns)
}

/// The new ops so far.
struct Moving {
    /// The new tangent.
    qubit: usize,
    /// How far after each feature, and each weight, its direction comes, if it has one.
    offsets: [Option<usize>; 2],
    changes: Vec<Option<Angle>>,
    unit_columns: HashMap<Arc<Entries>, Vec<Angle>>,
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
                let entries =
                    Arc::new(Entries { numbers: self.change_of(&dense.entries)?, is_change: true, ..*dense.entries });
                let tangents = [&dense.tangents[..], &[self.qubit]].concat();
                return Some(Action::Dense(DenseOp { entries, tangents, ..dense.clone() }));
            }
        };
        let angle = ScaledAngle { value: Some(self.changes[angle.value?.index()]?), ..*angle };
        Some(Action::Shear { generator: generator.clone(), angle, tangents: [tangents, &[self.qubit]].concat() })
    }

    fn change_of(&mut self, entries: &Entries) -> Option<Numbers> {
        let later =
            |run: &Range<usize>, kind: usize| self.offsets[kind].map(|offset| run.start + offset..run.end + offset);
        let values = match &entries.numbers {
            Numbers::Constants(_) => return None,
            _ if entries.is_column && !entries.is_change => self.unit_columns.get(entries)?,
            Numbers::Features(run) => return later(run, 0).map(Numbers::Features),
            Numbers::Weights(run) => return later(run, 1).map(Numbers::Weights),
            Numbers::Values(values) => values,
        };
        let changes = values.iter().map(|value| self.changes[value.index()]);
        changes.clone().flatten().next()?;
        Some(Numbers::Values(
            changes.map(|change| change.unwrap_or_else(|| Chain(&mut self.tape).number(0.0))).collect(),
        ))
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
    use super::super::examples::{assert_listing, parsed, random_circuits};
    use super::super::simulate::State;
    use super::super::{decompose, expand, fuse};
    use super::*;
    use crate::compiler::ir::Circuit;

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
