//! Carries a derivative along with a mixed state, for forward mode. It adds a tangent bit to the addresses, whose 1 half
//! holds the derivative.
//!
//! Where a map M changes by dM, that half becomes M times itself plus dM times the 0 half. That is M on the 1 half, then
//! a shear by dM, then M on the 0 half. A turn commutes with its generator, so it needs only a shear by that.
//!
//! ```text
//! Z(1*v0) on 0:1        [0 0 0 0 / 0 0 0 v3 / 0 0 0 0 / 0 v1 0 0] on 0:1, added from across 0b100 if 0b100 is 0b100
//!                       Z(1*v0) on 0:1
//! ```

use qdp_kernels::args::MAX_QUBITS;

use super::lower::Lowered;
use super::ops::{Action, Factor, Op, Ops, sparse};
use super::too_many_tangents;
use crate::base::error::Result;
use crate::compiler::ir::{DenseOp, Tangent};
use crate::compiler::passes::changes::Changes;
use crate::compiler::passes::formulas::{Formulas, Number};
use crate::compiler::program::plane_of;

/// `num_inputs` is the numbers of features and of weights, after which their directions come.
pub(super) fn run(mut lowered: Lowered, num_inputs: [usize; 2], tangent: Tangent) -> Result<Lowered> {
    let Ops { num_bits, num_tangents, ops: old } = lowered.form;
    if num_bits == MAX_QUBITS {
        return Err(too_many_tangents());
    }
    let matrices = old
        .iter()
        .filter_map(|op| if let Action::Product { dense, .. } = &op.action { Some(&dense.entries) } else { None });
    let changes = Changes::new(&mut lowered.tape, matrices, old.len(), num_inputs, tangent)?;
    let (mut formulas, bit, mut ops) = (Formulas(lowered.tape), num_bits as u8, Vec::new());
    for op in old {
        let Some(action) = change_of(&op.action, &changes, &mut formulas) else {
            ops.push(op);
            continue;
        };
        let shear = Op { action, controls: op.controls.and(bit, true), partner: op.partner | 1 << bit };
        let on_half = |value| Op { controls: op.controls.and(bit, value), ..op.clone() };
        match &op.action {
            Action::Map(_, factors) if matches!(factors[..], [Factor::Turn(..)]) => ops.extend([shear, op]),
            _ if op.partner != 0 => ops.extend([shear, op]),
            _ => ops.extend([on_half(true), shear, on_half(false)]),
        }
    }
    Ok(Lowered {
        form: Ops { num_bits: num_bits + 1, num_tangents: num_tangents + 1, ops },
        tape: formulas.0,
        ..lowered
    })
}

/// What the shear applies, unless the action does not change.
fn change_of(action: &Action, changes: &Changes, formulas: &mut Formulas) -> Option<Action> {
    let moved = |number: &Number| number.value().and_then(|value| changes.of(value));
    let change = |number: &Number| moved(number).map_or(Number::Known(0.0), Number::Of);
    match action {
        Action::Map(digit, factors) => {
            let factor = match &factors[..] {
                [Factor::Turn(axis, angle)] => {
                    let ([from, to], of_angle) = (plane_of(*axis)?, Number::Of(changes.of(angle.value?)?));
                    let [forth, back] = [1.0, -1.0].map(|sign| formulas.sum(0.0, &[(sign * angle.scale, of_angle)]));
                    sparse(&[(to, from, forth), (from, to, back)])
                }
                [Factor::Varying(entries)] if entries.iter().any(|entry| moved(entry).is_some()) => {
                    Factor::of(entries.each_ref().map(change))
                }
                _ => return None,
            };
            Some(Action::Map(*digit, vec![factor]))
        }
        Action::Scale { terms, .. } => {
            let terms: Vec<_> = terms
                .iter()
                .filter_map(|(kind, mask, number)| Some((*kind, *mask, Number::Of(moved(number)?))))
                .collect();
            (!terms.is_empty()).then_some(Action::Scale { terms, growth: f64::INFINITY })
        }
        Action::Product { dense, conjugates } => {
            let entries = changes.of_entries(&dense.entries, &mut formulas.0)?.into();
            Some(Action::Product { dense: DenseOp { entries, ..dense.clone() }, conjugates: *conjugates })
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::super::examples::lowered;
    use super::*;
    use crate::compiler::passes::examples::assert_listing;

    #[test]
    fn the_example() {
        assert_listing(
            &run(lowered(1, "rz x0 0"), [1, 0], Tangent { of_rows: true, of_weights: false }).unwrap(),
            "[0 0 0 0 / 0 0 0 v3 / 0 0 0 0 / 0 v1 0 0] on 0:1, added from across 0b100 if 0b100 is 0b100; Z(1*v0) on 0:1",
        );
    }
}
