//! Groups the angles' values by what they vary with, so that each is worked out no more often than it must be.
//!
//! ```text
//! v0 = feature 0      for each row
//! v1 = weight 0       once a call      (for each row, if each has weights of its own)
//! v2 = sin(v1)        once a call
//! v3 = v0 * v2        for each row
//! v4 = 3.0            not needed       (it is a gate's whole angle, which `expand` has put into the op)
//! ```

use std::collections::HashSet;
use std::fmt::{self, Display, Formatter};
use std::ops::Range;
use std::sync::Arc;

use crate::compiler::ir::{Action, Angle, Entries, Form, Numbers, Ops, Tape, Value, require};

/// How often something is worked out.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Varies {
    ByCall,
    ByRow,
}

pub(crate) struct Groups<'a> {
    pub values: &'a [Value],
    /// For each value. One that no op needs is left out, since it could turn a gradient into NaN.
    pub of_values: Vec<Option<Varies>>,
    pub of_weights: Varies,
    /// The runs of features, and of weights, that one dense matrix alone reads, in order. They need no nodes.
    pub private_runs: [Vec<Range<usize>>; 2],
}

pub(crate) fn run<'a>(tape: &'a Tape, ops: &Ops, has_weights_by_row: bool) -> Groups<'a> {
    let angles = ops.ops.iter().filter_map(|op| match &op.action {
        Action::Rotation { angle, .. } | Action::Shear { angle, .. } => angle.value,
        Action::Matrix { .. } | Action::Dense(_) => None,
    });
    of_needed(tape, angles, ops.matrices(), has_weights_by_row)
}

/// Groups these values, those of these matrices, and all that they are made of.
pub(crate) fn of_needed<'a, 'b>(
    tape: &'a Tape,
    angles: impl Iterator<Item = Angle>,
    matrices: impl Iterator<Item = &'b Arc<Entries>>,
    has_weights_by_row: bool,
) -> Groups<'a> {
    let (values, of_weights) = (tape.values(), if has_weights_by_row { Varies::ByRow } else { Varies::ByCall });
    let (mut needed, matrices) = (vec![false; values.len()], matrices.collect::<HashSet<_>>());
    angles
        .chain(matrices.iter().flat_map(|entries| entries.values()).copied())
        .for_each(|value| needed[value.index()] = true);
    for (index, value) in values.iter().enumerate().rev() {
        if needed[index] {
            value.operands().for_each(|operand| needed[operand.index()] = true);
        }
    }
    let mut of_values: Vec<Option<Varies>> = Vec::with_capacity(values.len());
    for (value, is_needed) in values.iter().zip(needed) {
        let varies = match value {
            Value::Constant(_) => Some(Varies::ByCall),
            Value::Feature(_) => Some(Varies::ByRow),
            Value::Weight(_) => Some(of_weights),
            applied => applied.operands().filter_map(|operand| of_values[operand.index()]).max(),
        };
        of_values.push(varies.filter(|_| is_needed));
    }
    let mut runs = [Vec::new(), Vec::new()];
    for entries in matrices {
        match &entries.numbers {
            Numbers::Features(run) => runs[0].push(run.clone()),
            Numbers::Weights(run) => runs[1].push(run.clone()),
            Numbers::Constants(_) | Numbers::Values(_) | Numbers::Block { .. } => {}
        }
    }
    for (value, _) in values.iter().zip(&of_values).filter(|(_, varies)| varies.is_some()) {
        match *value {
            Value::Feature(column) if !runs[0].is_empty() => runs[0].push(column..column + 1),
            Value::Weight(number) if !runs[1].is_empty() => runs[1].push(number..number + 1),
            _ => {}
        }
    }
    Groups { values, of_values, of_weights, private_runs: runs.map(private) }
}

/// Those of several inputs that overlap no other, in order.
fn private(mut runs: Vec<Range<usize>>) -> Vec<Range<usize>> {
    runs.sort_unstable_by_key(|run| run.start);
    let mut end = 0;
    let is_private = |&(index, run): &(usize, &Range<usize>)| {
        let earlier_end = end;
        end = end.max(run.end);
        run.len() > 1 && earlier_end <= run.start && runs.get(index + 1).is_none_or(|next| run.end <= next.start)
    };
    runs.iter().enumerate().filter(is_private).map(|(_, run)| run.clone()).collect()
}

impl Form for Groups<'_> {
    fn verify(&self) -> Result<(), &'static str> {
        let has_operands = |(value, &varies): (&Value, &Option<Varies>)| {
            let is_ready = |of_operand: Option<Varies>| of_operand.is_some() && of_operand <= varies;
            varies.is_none() || value.operands().all(|operand| is_ready(self.of_values[operand.index()]))
        };
        require(self.values.iter().zip(&self.of_values).all(has_operands), "a value is worked out before an operand")
    }
}

impl Display for Groups<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.values.iter().zip(&self.of_values).enumerate().try_for_each(|(index, (value, varies))| {
            let group = match varies {
                Some(Varies::ByCall) => "once a call",
                Some(Varies::ByRow) => "for each row",
                None => "not needed",
            };
            writeln!(f, "v{index} = {value}, {group}")
        })
    }
}

#[cfg(test)]
mod tests {
    use super::super::examples::{assert_listing, parsed};
    use super::super::expand;
    use super::*;

    const EXAMPLE: &str = "rx x0*sin(w0) 0; ry 3.0 0";

    #[test]
    fn the_example() {
        let circuit = parsed(1, EXAMPLE);
        assert_listing(
            &run(&circuit.tape, &expand::run(&circuit).unwrap(), false),
            "v0 = feature 0, for each row; v1 = weight 0, once a call; v2 = sin(v1), once a call; \
             v3 = v0 * v2, for each row; v4 = 3.0, not needed",
        );
    }

    #[test]
    fn a_run_that_overlaps_another_is_not_private() {
        assert_eq!(private(vec![30..32, 0..8, 2..3, 6..10, 10..12, 20..21, 22..24, 22..24]), [10..12, 30..32]);
    }

    #[test]
    fn what_follows_from_a_row_s_own_weights_varies_by_row() {
        let circuit = parsed(1, EXAMPLE);
        let mut groups = run(&circuit.tape, &expand::run(&circuit).unwrap(), true);
        assert_eq!(groups.of_values[..4], [Some(Varies::ByRow); 4]);
        groups.of_values[2] = Some(Varies::ByCall);
        assert!(groups.verify().is_err());
    }
}
