//! The parameter-shift rule, whose frequencies follow from a gate's steps.

use std::f64::consts::PI;

use super::gates::{Body, Gate, Step};

impl Gate {
    /// Steps and factors for the angle at `position`. A read-out's derivative by it is the sum of each factor times the
    /// read-out after that step. That is how a machine which only samples finds it.
    pub fn shift_rule(&self, position: usize) -> Vec<(f64, f64)> {
        let of_entries = self.frequencies(position);
        // A read-out multiplies a state by its conjugate.
        let all: Vec<_> = of_entries.iter().flat_map(|a| of_entries.iter().map(move |b| a.abs_diff(*b))).collect();
        let halves = if all.iter().all(|frequency| frequency % 2 == 0) { 2 } else { 1 };
        let (unit, count) = (f64::from(halves) / 2.0, all.iter().max().map_or(0, |most| most / halves));
        // This is the derivative of the trigonometric polynomial through evenly spaced points.
        let term = |k: u32| {
            let point = f64::from(2 * k + 1) * PI / f64::from(2 * count);
            (point / unit, [unit, -unit][k as usize % 2] / (f64::from(4 * count) * (point / 2.0).sin().powi(2)))
        };
        (0..2 * count).map(term).collect()
    }

    /// The frequencies of the matrix's entries in one angle, counted in halves.
    fn frequencies(&self, position: usize) -> Vec<i32> {
        let rotations: Vec<(&str, f64)> = match self.body() {
            Some(Body::PauliRotation(word)) => vec![(word, 0.5)],
            Some(Body::Defined(definition)) => (definition.steps.iter())
                .filter_map(|step| match *step {
                    Step::Rotate(generator, angle, scale) if angle == Some(position) => Some((generator, scale)),
                    _ => None,
                })
                .collect(),
            _ => Vec::new(),
        };
        let mut sums = vec![0];
        for (generator, scale) in rotations {
            let eigenvalues: &[i32] = match generator {
                "" | "I" => &[1],
                "P" => &[0, 1],
                _ => &[-1, 1],
            };
            sums =
                sums.iter().flat_map(|sum| eigenvalues.iter().map(move |e| sum + e * (2.0 * scale) as i32)).collect();
        }
        // Where a control is not met, the entries are constant.
        sums.extend((!self.controls_and_targets().0.is_empty()).then_some(0));
        sums
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::compiler::ir::Angle;

    #[test]
    fn each_rule_differentiates_all_the_frequencies_of_its_gate() {
        let gate = |name, qubits: &[usize]| Gate::new(name, &[Angle::at(0); 4], qubits);
        for (gate, position, frequencies) in [
            (gate("rx", &[0]), 0, &[1.0][..]),
            (gate("rx", &[0]).controlled_by(1, false), 0, &[0.5, 1.0]),
            (gate("crz", &[0, 1]), 0, &[0.5, 1.0]),
            (gate("r", &[0]), 1, &[1.0, 2.0]),
            (gate("cu", &[0, 1]), 3, &[1.0]),
            (gate("global_phase", &[]), 0, &[]),
        ] {
            let rule = gate.shift_rule(position);
            assert_eq!(rule.len(), 2 * frequencies.len(), "{gate:?}");
            for frequency in frequencies {
                let found: f64 = rule.iter().map(|(step, factor)| factor * (frequency * (0.3 + step)).sin()).sum();
                assert!((found - frequency * (frequency * 0.3).cos()).abs() < 1e-14, "{gate:?}");
            }
        }
    }
}
