//! Chooses what is cheaper than the whole mixed state, if anything is, and gives the same results.
//!
//! A cost is the base-2 logarithm of the Pauli values that would take as long.

use qdp_kernels::args::MAX_QUBITS;

use super::{MOST_QUBITS, defer};
use crate::compiler::ir::{Channel, Circuit, Gate, Plan, Readout};
use crate::compiler::passes::Passes;
use crate::compiler::passes::prune::Cone;
use crate::compiler::program::{Program, Target};

/// What an amplitude costs in a part, whose coefficients differ by row and which may be made twice.
const PART_COST: usize = 5;
/// A mixed state of up to this cost is quick, whereas a trajectory may take long to choose among many Kraus matrices.
const SMALL_COST: usize = 16;

/// How a circuit with channels is best run.
pub(in crate::compiler) enum Route {
    /// As this plan, which has none.
    Pure(Plan),
    /// As the runs of such a plan in which this qubit ends as 0.
    Postselected(Plan, usize),
    /// As so many trajectories.
    Trajectories(usize),
    Mixed(Box<Program>),
}

/// `cost` is that of the mixed state, if there can be one.
pub(super) fn cheaper(
    plan: &Plan,
    circuit: &Circuit,
    cone: &Cone,
    cost: Option<usize>,
    target: Target,
    passes: &mut Passes,
) -> Option<Route> {
    let (readout, cost) = (&*plan.readout, cost.unwrap_or(usize::MAX));
    // A factor that moves cannot follow the derivative of a start.
    let has_factors = !target.is_part && (circuit.start.is_none() || plan.tangents.is_empty());
    if !cone.has_noise() {
        let (deferred, readout, flag) = defer::run(circuit, cone, readout);
        let qubits = deferred.num_qubits;
        let fits =
            qubits + plan.tangents.len() <= MAX_QUBITS && (circuit.start.is_none() || qubits == circuit.num_qubits);
        // A density matrix then has the flag too.
        let has_room = !readout.is_complex() || readout.qubits().is_some_and(|qubits| qubits.len() + 1 < MOST_QUBITS);
        let is_cheaper =
            if flag.is_some() { has_factors && has_room && qubits + PART_COST < cost } else { qubits < cost };
        if fits && is_cheaper {
            (passes.0)("defer", &format_args!("{deferred}\n"));
            let plan = plan.with_circuit(deferred, readout);
            return Some(if let Some(flag) = flag { Route::Postselected(plan, flag) } else { Route::Pure(plan) });
        }
    }
    let of_one = cone.wires(circuit).len() + PART_COST;
    if has_factors && of_one < cost && has_one_trajectory(cone, readout) {
        return Some(Route::Trajectories(1));
    }
    match *readout {
        _ if target.is_part || cost <= SMALL_COST => None,
        Readout::Samples { shots, .. } if !circuit.postselects() => {
            (of_one + shots.ilog2() as usize <= cost).then_some(Route::Trajectories(shots))
        }
        _ => None,
    }
}

/// Whether its only channels are errors in reading, and the read-out can take those into account without a new state.
fn has_one_trajectory(cone: &Cone, readout: &Readout) -> bool {
    let leaves_the_state = |gate: &Gate| match (gate.channel(), readout) {
        (None, _) | (Some(Channel::ReadoutError), Readout::Samples { .. } | Readout::DensityMatrix { .. }) => true,
        (Some(Channel::ReadoutError), Readout::Expectation { .. }) => gate.angles[0] == gate.angles[1],
        _ => false,
    };
    cone.gates.iter().all(|kept| leaves_the_state(kept.1))
}
