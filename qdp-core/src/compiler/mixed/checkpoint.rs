//! Decides where a backward pass cannot go back by an op's inverse, and takes the state from a copy instead.
//!
//! Undoing noise magnifies rounding errors, and a reset or a measurement cannot be undone at all. So the state is
//! *saved* before the op with which the errors' growth would pass a limit, and before any whose rates are not known. To
//! keep few copies, the steps are cut into *segments*. A backward pass keeps the state at the start of each, and runs
//! one segment at a time again to fill the slots. With s saves, that takes about 2√s states.
//!
//! ```text
//! stage: reset on 0:1 | cnot on 0:1 2:3 | reset on 0:1        segment 0: save in 0, reset | cnot
//!                                                             segment 1: save in 0, reset
//! ```

use std::fmt::{self, Display, Formatter};

use super::ops::{Action, Factor, Op};
use super::schedule::{Schedule, Stage, Step};
use crate::base::dtype::Precision;
use crate::base::error::Result;
use crate::base::interrupt;
use crate::compiler::ir::{Form, Listed, require};

pub(super) struct Segments {
    pub schedule: Schedule,
    /// The index of each segment's first step, which is a pass.
    pub starts: Vec<usize>,
    pub num_slots: u32,
}

/// How much undoing an op may magnify the rounding errors in the state.
fn growth(op: &Op) -> f64 {
    match &op.action {
        _ if op.partner != 0 => 1.0,
        Action::Map(_, factors) => (factors.iter())
            .map(|factor| match factor {
                Factor::Turn(..) => 1.0,
                Factor::Fixed(matrix) => matrix.growth(),
                Factor::Varying(_) => f64::INFINITY,
            })
            .product(),
        Action::Pair { factor, .. } => 1.0 / factor.abs(),
        Action::Dense { growth, .. } | Action::Scale { growth, .. } => *growth,
        _ => 1.0,
    }
}

pub(super) fn run(mut schedule: Schedule, precision: Precision) -> Result<Segments> {
    let (limit, mut grown, mut num_saves) = (if precision == Precision::Float32 { 16.0 } else { 256.0 }, 1.0, 0u32);
    for step in &mut schedule.steps {
        let Step::Pass { stages, .. } = step else { continue };
        for stage in stages {
            interrupt::check()?;
            for (op, slot) in &mut stage.ops {
                grown *= growth(op);
                if grown > limit {
                    (*slot, grown, num_saves) = (Some(0), 1.0, num_saves + 1);
                }
            }
        }
    }
    let num_slots = f64::from(num_saves).sqrt().ceil() as u32;
    let (mut steps, mut starts, mut used) = (Vec::new(), vec![0], 0);
    for step in std::mem::take(&mut schedule.steps) {
        let Step::Pass { tile, stages: all } = step else {
            steps.push(step);
            continue;
        };
        let mut stages = Vec::new();
        for Stage { digits, ops: all } in all {
            let mut ops = Vec::new();
            for (op, slot) in all {
                if slot.is_some() && used == num_slots {
                    stages.extend(
                        (!ops.is_empty()).then(|| Stage { digits: digits.clone(), ops: std::mem::take(&mut ops) }),
                    );
                    steps.push(Step::Pass { tile, stages: std::mem::take(&mut stages) });
                    starts.push(steps.len());
                    used = 0;
                }
                ops.push((op, slot.map(|_| used)));
                used += u32::from(slot.is_some());
            }
            stages.push(Stage { digits, ops });
        }
        steps.push(Step::Pass { tile, stages });
    }
    Ok(Segments { schedule: Schedule { steps, ..schedule }, starts, num_slots })
}

impl Form for Segments {
    fn verify(&self) -> std::result::Result<(), &'static str> {
        let is_pass = |index: usize| matches!(self.schedule.steps.get(index), Some(Step::Pass { .. }));
        let ends = self.starts[1..].iter().copied().chain([self.schedule.steps.len()]);
        require(
            self.starts.iter().copied().chain(ends.map(|end| end - 1)).all(is_pass),
            "a segment lacks a pass at one end",
        )?;
        self.schedule.verify()
    }
}

impl Display for Segments {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}segments start at the steps {}", self.schedule, Listed(&self.starts, " "))
    }
}

#[cfg(test)]
mod tests {
    use super::super::examples::scheduled;
    use super::*;

    fn slots_and_segments(layer: &str, depth: usize, precision: Precision) -> (u32, usize) {
        let segments = run(scheduled(2, &vec![layer; depth].join(";"), 12), precision).unwrap();
        segments.verify().unwrap();
        (segments.num_slots, segments.starts.len())
    }

    #[test]
    fn a_hundred_resets_keep_twenty_states() {
        assert_eq!(slots_and_segments("ry x0 0; cx 0 1; reset 0; cx 1 0", 100, Precision::Float32), (10, 10));
    }

    #[test]
    fn weak_noise_is_undone_until_its_errors_have_grown() {
        let layer = "ry x0 0; cx 0 1; depolarize 0.01 0 1";
        assert_eq!(slots_and_segments(layer, 250, Precision::Float32), (0, 1));
        assert_eq!(slots_and_segments(layer, 300, Precision::Float32), (1, 1));
        assert_eq!(slots_and_segments(layer, 300, Precision::Float64), (0, 1));
    }
}
