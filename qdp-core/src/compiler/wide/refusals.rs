//! Says what is too wide.

use std::fmt::Display;

use super::cost::Costs;
use super::factors::{Factor, Owner};
use super::reach::Reach;
use super::shapes::layers_after;
use super::wiring::Wiring;
use crate::array::MAX_QUBITS;
use crate::base::error::{MahoutError, invalid, option};
use crate::base::numbers::counted;
use crate::compiler::ir::{Listed, Observable, Plan, Readout, Word, too_many_orders};
use crate::compiler::mixed::MOST_QUBITS;

const MOST_SHOWN_LETTERS: usize = 10;

/// Why no state can have a cone's qubits, if none can.
pub(super) fn limit(plan: &Plan, costs: Costs, num_qubits: usize, reach: &Reach) -> Option<String> {
    // Samples are drawn from trajectories where they must be.
    let is_exact = plan.trajectories.is_none() && !matches!(*plan.readout, Readout::Samples { .. });
    Some(match num_qubits {
        _ if is_exact && num_qubits > MOST_QUBITS && costs.has_noise(&reach.gates) => {
            let remedy = format!(". Use {} for an estimate", option("trajectories=N"));
            format!(
                "the limit is {MOST_QUBITS} with noise{}",
                if num_qubits > MAX_QUBITS || costs.wiring.circuit.postselects() { "" } else { &remedy }
            )
        }
        _ if num_qubits > MAX_QUBITS => format!("the limit is {MAX_QUBITS}"),
        _ if num_qubits + plan.tangents.len() > MAX_QUBITS => {
            too_many_orders(num_qubits, plan.tangents.len()).to_string()
        }
        _ => return None,
    })
}

/// `words` are the distinct ones of the plan's read-out.
pub(super) fn of_factor(
    plan: &Plan,
    words: &[Word],
    wiring: &Wiring,
    factor: &Factor,
    cause: impl Display,
) -> MahoutError {
    let circuit = wiring.circuit;
    let subject = match factor.owner {
        Owner::Word(index) => {
            let has_it = |sum: &&Observable| sum.terms.iter().any(|term| term.1 == words[index]);
            let observable = plan.readout.observables().iter().take_while(|sum| !has_it(sum)).count();
            let letters = words[index].iter().take(MOST_SHOWN_LETTERS).map(|&(named, letter)| {
                (named as usize)
                    .checked_sub(circuit.num_qubits)
                    .map_or(format!("{letter:?}{named}"), |bit| format!("M{bit}"))
            });
            let rest = if words[index].len() > MOST_SHOWN_LETTERS { " ..." } else { "" };
            format!("observable {observable}, {}{rest},", Listed(letters, " "))
        }
        Owner::Outcome => match (factor.word[0].0 as usize).checked_sub(circuit.num_qubits) {
            Some(bit) => format!("the measured bit M{bit}"),
            None => format!("the read-out of qubit {}", factor.word[0].0),
        },
        Owner::Check => {
            let (index, gate) = (factor.forced[0], &circuit.gates[factor.forced[0]]);
            format!("gate {}, {},", gate.origin.unwrap_or(index), gate.name)
        }
    };
    let layers = layers_after(wiring, &factor.reach).into_iter().max().map_or(0, |most| most + 1);
    let qubits = counted(factor.reach.qubits.len(), ["qubit", "qubits"]);
    invalid!("{subject} depends on {qubits} after {}; {cause}", counted(layers, ["layer", "layers"]))
}
