//! The passes that run only what a read-out depends on, at any width: one narrower state, or a state for each light
//! cone. They change no result.

mod clifford;
mod cost;
mod emit;
mod factors;
pub(super) mod gadgets;
mod joints;
pub(super) mod letters;
mod merge;
mod narrow;
pub(super) mod reach;
mod refusals;
pub(super) mod shapes;
pub(super) mod wiring;

use std::collections::BTreeMap;

use self::cost::Costs;
use self::factors::{Factor, Factors, Owner};
use self::reach::{Reach, Walker, Wanted};
use self::shapes::Shapes;
use self::wiring::Wiring;
use super::ir::{Circuit, Observable, Plan, Readout, Term, Word};
use super::parts::words_of;
use super::passes::Passes;
use super::program::{Program, Target};
use super::{Programs, circuit_of, compile_state};
use crate::array::MAX_QUBITS;
use crate::base::error::{MahoutError, Result};
use crate::starts::Start;

/// A state of up to this many qubits is as quick as its cones, even if it is mixed.
const FEWEST_QUBITS: usize = 3;
/// Cones must seem this much quicker than one state, since costs are rough.
const MARGIN: f64 = 1.5;
/// What does not depend on the batch is chosen for this many rows.
const USUAL_ROWS: f64 = 16.0;
/// Draws must not depend on the backend, so what is drawn is chosen as if a launch cost this.
const USUAL_LAUNCH_COST: f64 = 1e7;
/// Where one state would serve, planning takes at most a step for this much of its cost, beyond these many.
const COST_PER_STEP: f64 = 64.0;
const FREE_STEPS: usize = 1 << 16;
/// Clifford gates may write this many letters into the words.
const MOST_MOVED_LETTERS: usize = 1 << 24;
/// Independent parts of probabilities or of a density matrix share a state up to this size. For samples, it has about
/// a quarter as many amplitudes as there are shots.
const SHARED_BITS: std::ops::RangeInclusive<usize> = 4..=12;

/// One state that serves all of a read-out.
struct Whole {
    plan: Plan,
    num_qubits: usize,
    cost: f64,
}

impl Whole {
    /// `written` has the gates whose values must be finite, and `readout` is the plan's for the wiring's gates.
    fn new(plan: &Plan, written: &Circuit, wiring: &Wiring, reach: &Reach, readout: &Readout) -> Option<Self> {
        let (circuit, costs) = (wiring.circuit, Costs { wiring, by_trajectories: plan.trajectories.is_some() });
        let num_qubits = if circuit.start.is_some() { circuit.num_qubits } else { reach.qubits.len() };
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
        Some(Self { plan, num_qubits, cost: costs.of_state(num_qubits, &reach.gates, num_words) })
    }
}

pub(super) fn compile(plan: &Plan, circuit: &Circuit, target: Target, passes: &mut Passes) -> Result<Programs> {
    let mut walker = Walker::new(Wiring::new(circuit)?);
    let reach = passes.made("reach", walker.walk(&Wanted::of(&plan.readout, walker.wiring.fallible.clone())))?;
    let whole = Whole::new(plan, circuit, &walker.wiring, &reach, &plan.readout);
    let is_enough = whole.as_ref().is_some_and(|whole| whole.num_qubits <= FEWEST_QUBITS);
    let opened = match (!is_enough && !matches!(plan.start, Start::Dense(_))).then(|| opened(plan, circuit)) {
        Some(Ok(opened)) => opened,
        Some(Err(error)) if whole.is_none() => return Err(error),
        _ => {
            return compile_state(whole.as_ref().map_or(plan, |whole| &whole.plan), target, passes).map(Programs::from);
        }
    };
    let written = circuit_of(&opened)?;
    let plain = written.with_gates(written.num_qubits, written.tape.clone(), gadgets::run(written));
    let mut planner = Planner::new(&opened, &plain, target, whole.as_ref().map(|whole| whole.cost))?;
    let narrower = planner.whole(written).filter(|own| whole.as_ref().is_none_or(|it| own.num_qubits < it.num_qubits));
    if let Some(whole) = narrower.or(whole) {
        let cones = planner.cones(Some(whole.cost))?;
        let most_rows = cones.as_ref().map_or(usize::MAX, |cones| planner.most_rows_of_whole(whole.cost, &cones.1));
        match (most_rows > 0).then(|| compile_state(&whole.plan, target, passes)) {
            // It may have too many measured bits, where no cone has.
            Some(Err(MahoutError::InvalidInput(_))) | None => {}
            Some(program) if most_rows == usize::MAX => return program.map(Programs::from),
            Some(program) => {
                let for_few = Some((most_rows, program?));
                return Ok(Programs { for_few, ..planner.compile(cones, written, passes)?.into() });
            }
        }
        return planner.compile(cones, written, passes).map(Programs::from);
    }
    planner.compile(None, written, passes).map(Programs::from)
}

/// The plan with its start as gates, and with gates that know their places.
fn opened(plan: &Plan, circuit: &Circuit) -> Result<Plan> {
    let mut numbered = circuit.clone();
    numbered.gates.iter_mut().enumerate().for_each(|(index, gate)| gate.origin = Some(index));
    plan.with_circuit(numbered, plan.readout.clone()).with_start_as_gates()
}

struct Planner<'a> {
    plan: &'a Plan,
    target: Target,
    walker: Walker<'a>,
    /// The read-out's distinct words, and what each is before the Clifford gates at the end.
    words: Vec<Word>,
    moved: Vec<Term>,
}

impl<'a> Planner<'a> {
    fn new(plan: &'a Plan, circuit: &'a Circuit, target: Target, cost_of_whole: Option<f64>) -> Result<Self> {
        let (mut walker, words) = (Walker::new(Wiring::new(circuit)?), words_of(&plan.readout));
        let mut moved: Vec<_> = words.iter().map(|&word| (1.0, word.clone())).collect();
        if !moved.is_empty() {
            let kept = walker.walk(&Wanted::of(&plan.readout, walker.wiring.fallible.clone()));
            let most_letters = cost_of_whole.map_or(usize::MAX, most_steps).min(MOST_MOVED_LETTERS);
            clifford::run(&mut walker.wiring, &kept, &mut moved, most_letters)?;
        }
        Ok(Self { plan, target, walker, words: words.into_iter().cloned().collect(), moved })
    }

    fn costs(&self) -> Costs<'_> {
        Costs { wiring: &self.walker.wiring, by_trajectories: self.plan.trajectories.is_some() }
    }

    fn whole(&mut self, written: &Circuit) -> Option<Whole> {
        let mut readout = Readout::clone(&self.plan.readout);
        let forced = self.walker.wiring.fallible.clone();
        let reach = self.walker.walk(&match readout {
            Readout::Expectation { .. } => Wanted::of_words(self.moved.iter().map(|word| &word.1), forced),
            _ => Wanted::of(&readout, forced),
        });
        if reach.qubits.len() > MAX_QUBITS {
            return None;
        }
        if let Readout::Expectation { observables, .. } = &mut readout {
            let moved: BTreeMap<_, _> = self.words.iter().zip(&self.moved).collect();
            let term = |(coefficient, word): &Term| (coefficient * moved[word].0, moved[word].1.clone());
            observables.iter_mut().for_each(|sum| *sum = Observable { terms: sum.terms.iter().map(term).collect() });
        }
        Whole::new(self.plan, written, &self.walker.wiring, &reach, &readout)
    }

    /// Whether one program must serve every batch: draws, and which postselections are refused, may depend on it.
    fn is_settled(&self) -> bool {
        self.plan.readout.is_drawn() || self.plan.trajectories.is_some() || self.walker.wiring.circuit.postselects()
    }

    /// What the launches of some shapes cost, spread over each row's trajectories.
    fn cost_of_launches(&self, shapes: &Shapes) -> f64 {
        let each = if self.is_settled() { USUAL_LAUNCH_COST } else { self.target.launch_cost };
        each * shapes.all.len() as f64 / self.plan.trajectories.unwrap_or(1) as f64
    }

    /// The most rows for which one state is quicker than the cones.
    fn most_rows_of_whole(&self, cost_of_whole: f64, shapes: &Shapes) -> usize {
        let outputs = self.plan.readout.layout(0, self.target.precision).1.max(self.words.len());
        let saving = cost_of_whole - MARGIN * (shapes.cost() + outputs as f64);
        let rows = self.cost_of_launches(shapes) / saving.max(0.0);
        match rows {
            _ if saving <= 0.0 => usize::MAX,
            _ if self.is_settled() => {
                if rows < USUAL_ROWS {
                    0
                } else {
                    usize::MAX
                }
            }
            rows => rows as usize,
        }
    }

    /// Finds none if they, or finding them, would plainly cost more than `cost_of_whole`.
    fn cones(&mut self, cost_of_whole: Option<f64>) -> Result<Option<(Factors, Shapes)>> {
        let (plan, words, by_trajectories) = (self.plan, &self.words, self.plan.trajectories.is_some());
        let last_step =
            cost_of_whole.map_or(usize::MAX, |cost| most_steps(cost).saturating_add(8 * self.walker.num_steps));
        let is_too_dear = |walker: &Walker, factor: Option<&Factor>| {
            let (costs, Some(factor)) = (Costs { wiring: &walker.wiring, by_trajectories }, factor) else {
                return Ok(walker.num_steps > last_step);
            };
            let reach = &factor.reach;
            match (refusals::limit(plan, costs, reach.qubits.len(), reach), cost_of_whole) {
                (Some(cause), None) => Err(refusals::of_factor(plan, words, &walker.wiring, factor, cause)),
                (cause, Some(whole)) => {
                    Ok(cause.is_some() || MARGIN * costs.of_cone(reach.qubits.len(), &reach.gates, 1) > whole)
                }
                (None, None) => Ok(false),
            }
        };
        let factors = match plan.readout.qubits() {
            Some(_) => Some(factors::of_outcomes(&mut self.walker, &plan.readout, &plan.outcome_order())),
            None => factors::of_words(&mut self.walker, &self.moved, is_too_dear)?,
        };
        let Some(factors) = factors else { return Ok(None) };
        for factor in factors.all.iter().filter(|factor| !matches!(factor.owner, Owner::Word(_))) {
            if is_too_dear(&self.walker, Some(factor))? {
                return Ok(None);
            }
        }
        let shots = plan.readout.shots().filter(|_| matches!(*plan.readout, Readout::Samples { .. }));
        let shared_bits =
            (shots.unwrap_or(1).ilog2().saturating_sub(2) as usize).clamp(*SHARED_BITS.start(), *SHARED_BITS.end());
        let of_outcomes = merge::of_outcomes(self.costs(), &factors.all, shared_bits);
        let [alike, merged] =
            [0, MAX_QUBITS - plan.tangents.len()].map(|most| merge::of_words(self.costs(), &factors.all, most));
        let mut ways = Vec::new();
        for groups in [&alike].into_iter().chain((merged != alike).then_some(&merged)) {
            let groups = [&groups[..], &of_outcomes].concat();
            ways.push(shapes::run(plan, &mut self.walker, &factors.all, &groups)?);
        }
        let cost = |shapes: &Shapes| shapes.cost() + self.cost_of_launches(shapes) / USUAL_ROWS;
        Ok(ways.into_iter().min_by(|a, b| cost(a).total_cmp(&cost(b))).map(|shapes| (factors, shapes)))
    }

    /// Plans the cones, unless that has been done.
    fn compile(&mut self, cones: Option<(Factors, Shapes)>, written: &Circuit, passes: &mut Passes) -> Result<Program> {
        let cones = if cones.is_some() { cones } else { self.cones(None)? };
        let (factors, shapes) = cones.expect("without a whole state, cones are found or refused");
        let (plan, shapes) = (self.plan, passes.made("cones", shapes)?);
        let mut of_shape = |index: usize, own: &Plan| {
            compile_state(own, self.target, passes).map_err(|error| match error {
                // Nothing but its size stops an exact mixed state.
                MahoutError::InvalidInput(cause) if plan.trajectories.is_none() => refusals::of_factor(
                    plan,
                    &self.words,
                    &self.walker.wiring,
                    &factors.all[shapes.all[index].factor],
                    cause,
                ),
                other => other,
            })
        };
        emit::run(plan, written, &self.words, &factors, &shapes, self.target, &mut of_shape)
    }
}

fn most_steps(cost_of_whole: f64) -> usize {
    FREE_STEPS.saturating_add((cost_of_whole / COST_PER_STEP) as usize)
}
