//! How long a state takes, roughly. The unit is one gate on one amplitude.

use super::wiring::Wiring;
use crate::compiler::ir::{Channel, Plan};

/// Cones must seem this much quicker than one state, since costs are rough.
pub(super) const MARGIN: f64 = 1.5;
/// A state is padded to a window.
const LEAST_BITS: usize = qdp_kernels::circuit::WINDOW_BITS;
/// Making a state and storing its results take about as long as this many gates.
const ENDS: f64 = 4.0;
/// A cone's angles are fed to it, and its sines worked out, for each row.
const FED_NUMBER: f64 = 384.0;
const FED_ROW: f64 = 1024.0;
/// No state has more bits than this, so a greater cost need only compare as greater.
const MOST_BITS: usize = 256;

#[derive(Clone, Copy)]
pub(super) struct Costs<'a> {
    pub wiring: &'a Wiring<'a>,
    pub by_trajectories: bool,
}

impl<'a> Costs<'a> {
    pub fn of(plan: &Plan, wiring: &'a Wiring<'a>) -> Self {
        Self { wiring, by_trajectories: plan.trajectories.is_some() }
    }

    /// Whether only a mixed state can follow these gates exactly.
    pub fn has_noise(&self, gates: &[usize]) -> bool {
        let mut channels = gates.iter().filter_map(|&index| self.wiring.channels[index]);
        channels.any(|channel| !matches!(channel, Channel::Measure | Channel::Reset | Channel::ReadoutError))
    }

    /// That of a row, for these gates on so many qubits, with so many words to measure.
    pub fn of_state(&self, num_qubits: usize, gates: &[usize], num_words: usize) -> f64 {
        let (mut steps, mut collapses) = (ENDS + 0.5 * num_words as f64, 0);
        for &index in gates {
            let gate = &self.wiring.circuit.gates[index];
            steps += gate.matrix.len().max(gate.num_numbers() / 2).isqrt().div_ceil(2).max(1) as f64;
            collapses += usize::from(matches!(self.wiring.channels[index], Some(Channel::Measure | Channel::Reset)));
        }
        let bits = match () {
            () if self.by_trajectories => num_qubits,
            // A Pauli value is real, so it is half an amplitude.
            () if self.has_noise(gates) => (2 * num_qubits).saturating_sub(1),
            () => num_qubits + collapses.min(num_qubits),
        };
        steps * (bits.clamp(LEAST_BITS, MOST_BITS) as f64).exp2()
    }

    /// The same as one of several cones.
    pub fn of_cone(&self, num_qubits: usize, gates: &[usize], num_words: usize) -> f64 {
        let numbers: usize = gates.iter().map(|&index| self.wiring.circuit.gates[index].num_numbers()).sum();
        self.of_state(num_qubits, gates, num_words) + FED_NUMBER * numbers as f64 + FED_ROW
    }
}
