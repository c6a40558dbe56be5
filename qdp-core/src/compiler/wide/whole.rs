//! One state that serves all of a read-out, if there can be one.

use super::cost::Costs;
use super::reach::Reach;
use super::wiring::Wiring;
use super::{narrow, refusals};
use crate::compiler::ir::{Circuit, Plan, Readout};
use crate::starts::Start;

pub(super) struct Whole {
    pub plan: Plan,
    pub num_qubits: usize,
    pub cost: f64,
}

impl Whole {
    /// `written` has the gates whose values must be finite, and `readout` is the plan's for the wiring's gates.
    pub fn new(plan: &Plan, written: &Circuit, wiring: &Wiring, reach: &Reach, readout: &Readout) -> Option<Self> {
        let (circuit, costs) = (wiring.circuit, Costs::of(plan, wiring));
        let num_qubits = narrow::num_qubits(wiring, reach);
        // The mixed state traces out what a start has beyond the cone.
        let needed = if matches!(plan.start, Start::Dense(_)) { reach.qubits.len() } else { num_qubits };
        if refusals::limit(plan, costs, needed, reach).is_some() {
            return None;
        }
        // To check the angles of the gates that are left out costs about as much as one gate.
        let is_as_written = std::ptr::eq(circuit, written)
            && num_qubits == circuit.num_qubits
            && reach.gates.len() + 1 + circuit.gates.len() / 16 >= circuit.gates.len();
        let plan = if is_as_written { plan.clone() } else { narrow::run(plan, written, wiring, reach, readout) };
        let num_words = readout.observables().iter().map(|sum| sum.terms.len()).sum();
        Some(Self { plan, num_qubits, cost: costs.of_state(needed, &reach.gates, num_words) })
    }
}
