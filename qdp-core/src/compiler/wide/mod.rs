//! The passes that run only what a read-out depends on, at any width: one narrower state, or a state for each light
//! cone. They change no result.

mod amplitudes;
mod clifford;
mod cost;
mod emit;
mod factors;
pub(super) mod gadgets;
mod joints;
pub(super) mod letters;
mod merge;
mod narrow;
mod planner;
pub(super) mod reach;
mod refusals;
pub(super) mod shapes;
mod whole;
pub(super) mod wiring;

use self::cost::{Costs, MARGIN};
use self::planner::{CompileState, Planner, most_steps};
use self::reach::{Walker, Wanted};
use self::whole::Whole;
use self::wiring::Wiring;
use super::ir::{Circuit, Plan};
use super::parts::cones;
use super::passes::Passes;
use super::program::{Programs, Target};
use crate::base::error::{MahoutError, Result};
use crate::starts::{Phases, Start};

/// A state of up to this many qubits is as quick as its cones, even if it is mixed.
const FEWEST_QUBITS: usize = 3;

/// Writing a gate of a start takes about as long as this many steps of planning.
const STEPS_PER_GATE: usize = 16;

pub(super) fn compile(
    plan: &Plan,
    circuit: &Circuit,
    target: Target,
    passes: &mut Passes,
    of_state: CompileState,
) -> Result<Programs> {
    let mut walker = Walker::new(Wiring::new(circuit)?);
    let reach = passes.made("reach", walker.walk(&Wanted::of(&plan.readout, walker.wiring.fallible.clone())))?;
    let whole = Whole::new(plan, circuit, &walker.wiring, &reach, &plan.readout);
    let (cost, is_dense) = (whole.as_ref().map(|whole| whole.cost), matches!(plan.start, Start::Dense(_)));
    if is_dense
        && Costs::of(plan, &walker.wiring).has_noise(&reach.gates)
        && let Some(own) = amplitudes::cones(plan, &mut walker, cost)?
    {
        return cones::compile(plan, circuit, own, target, &mut |plan, target| of_state(plan, target, passes))
            .map(Programs::from);
    }
    let is_enough = |whole: &Whole| {
        whole.num_qubits <= FEWEST_QUBITS || STEPS_PER_GATE * gates_of_layers(plan) > most_steps(whole.cost)
    };
    let opened = match (!is_dense && !whole.as_ref().is_some_and(is_enough)).then(|| opened(plan, circuit)) {
        Some(Ok(opened)) => opened,
        Some(Err(error)) if whole.is_none() => return Err(error),
        _ => return of_state(whole.as_ref().map_or(plan, |whole| &whole.plan), target, passes).map(Programs::from),
    };
    let written = opened.circuit.as_deref().unwrap_or(circuit);
    let plain = written.with_gates(written.num_qubits, written.tape.clone(), gadgets::run(written, usize::MAX));
    let mut planner = Planner::new(&opened, &plain, target, cost)?;
    // If the rewritten gates seem much quicker, one cone of all the qubits would win for that reason alone.
    let is_better = |own: &Whole, it: &Whole| own.num_qubits < it.num_qubits || MARGIN * own.cost < it.cost;
    let narrower = planner.whole(written).filter(|own| whole.as_ref().is_none_or(|it| is_better(own, it)));
    let (mut cones, mut for_few) = (None, None);
    if let Some(whole) = narrower.or(whole) {
        cones = planner.cones(Some(whole.cost))?;
        let most_rows = cones.as_ref().map_or(usize::MAX, |cones| planner.most_rows_of_whole(whole.cost, &cones.1));
        match (most_rows > 0).then(|| of_state(&whole.plan, target, passes)) {
            // It may have too many measured bits, where no cone has.
            Some(Err(MahoutError::InvalidInput(_))) | None => {}
            Some(program) if most_rows == usize::MAX => return program.map(Programs::from),
            Some(program) => for_few = Some((most_rows, program?)),
        }
    }
    Ok(Programs { for_few, for_many: planner.compile(cones, written, passes, of_state)? })
}

/// About how many gates an entangling start is written as.
fn gates_of_layers(plan: &Plan) -> usize {
    let Start::Layers(layers) = &plan.start else { return 0 };
    layers.repeats
        * (plan.width + if let Phases::Parities(parities) = &layers.phases { 3 * parities.pairs.len() } else { 0 })
}

/// The plan with its start as gates, and with gates that know their places.
fn opened(plan: &Plan, circuit: &Circuit) -> Result<Plan> {
    let mut numbered = circuit.clone();
    numbered.gates.iter_mut().enumerate().for_each(|(index, gate)| gate.origin = Some(index));
    plan.with_circuit(numbered, plan.readout.clone()).with_start_as_gates()
}
