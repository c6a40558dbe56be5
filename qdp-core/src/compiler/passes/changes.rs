//! The part of differentiating that finds how a circuit's values and matrices change along a direction.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use super::chain::Chain;
use crate::array::check_room;
use crate::base::error::{Result, invalid};
use crate::base::interrupt;
use crate::base::numbers::with_commas;
use crate::compiler::ir::{Angle, Entries, Numbers, Tangent, Tape, Value};

/// About what an op takes in differentiating and in the later passes.
const BYTES_PER_OP: usize = 3000;
/// The kernels count a row's features, and its weights, in 32 bits.
const MOST_INPUTS: usize = 1 << 30;

pub(crate) struct Changes {
    /// How far after each feature, and each weight, its direction comes, if it has one.
    offsets: [Option<usize>; 2],
    of_values: Vec<Option<Angle>>,
    unit_columns: HashMap<Arc<Entries>, Vec<Angle>>,
}

impl Changes {
    /// Writes the changes to the tape. `num_inputs` is the numbers of features and of weights, after which their
    /// directions come.
    pub fn new<'a>(
        tape: &mut Tape,
        matrices: impl Iterator<Item = &'a Arc<Entries>>,
        num_ops: usize,
        num_inputs: [usize; 2],
        tangent: Tangent,
    ) -> Result<Self> {
        if tangent.doubled(num_inputs).iter().any(|&count| count > MOST_INPUTS) {
            return Err(invalid!(
                "each order of a derivative doubles the inputs, which may be {}",
                with_commas(MOST_INPUTS)
            ));
        }
        check_room((num_ops + tape.values().len()) * BYTES_PER_OP)?;
        let offsets = [tangent.of_rows.then_some(num_inputs[0]), tangent.of_weights.then_some(num_inputs[1])];
        let unit_columns = unit_columns(matrices, tape, offsets)?;
        let of_values = Chain(tape).changes(|input| match input {
            Value::Feature(column) => Some(Value::Feature(offsets[0]? + column)),
            Value::Weight(number) => Some(Value::Weight(offsets[1]? + number)),
            _ => None,
        });
        interrupt::check().map(|()| Self { offsets, of_values, unit_columns })
    }

    /// `None` is an exact zero.
    pub fn of(&self, value: Angle) -> Option<Angle> {
        self.of_values[value.index()]
    }

    pub fn of_entries(&self, entries: &Entries, tape: &mut Tape) -> Option<Entries> {
        Some(Entries { numbers: self.of_numbers(entries, tape)?, is_change: true, ..*entries })
    }

    fn of_numbers(&self, entries: &Entries, tape: &mut Tape) -> Option<Numbers> {
        let later =
            |run: &Range<usize>, kind: usize| self.offsets[kind].map(|offset| run.start + offset..run.end + offset);
        let values = match &entries.numbers {
            Numbers::Constants(_) => return None,
            Numbers::Block { .. } => unreachable!("a derivative has no blocks"),
            _ if entries.is_column && !entries.is_change => self.unit_columns.get(entries)?,
            Numbers::Features(run) => return later(run, 0).map(Numbers::Features),
            Numbers::Weights(run) => return later(run, 1).map(Numbers::Weights),
            Numbers::Values(values) => values,
        };
        let changes = values.iter().map(|value| self.of(*value));
        changes.clone().flatten().next()?;
        Some(Numbers::Values(changes.map(|change| change.unwrap_or_else(|| Chain(tape).number(0.0))).collect()))
    }
}

/// Writes to the tape the normalised amplitudes of each prepared state that may move, since only its values have
/// changes.
fn unit_columns<'a>(
    matrices: impl Iterator<Item = &'a Arc<Entries>>,
    tape: &mut Tape,
    offsets: [Option<usize>; 2],
) -> Result<HashMap<Arc<Entries>, Vec<Angle>>> {
    let mut columns = HashMap::new();
    for entries in matrices {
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
