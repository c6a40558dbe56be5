//! Finds a read-out's light cones, and weighs them against one state.

use std::collections::BTreeMap;

use super::cost::Costs;
use super::cost::MARGIN;
use super::factors::{self, Factor, Factors, Owner};
use super::reach::{Walker, Wanted};
use super::shapes::{self, Shapes};
use super::whole::Whole;
use super::wiring::Wiring;
use super::{clifford, emit, merge, refusals};
use crate::array::MAX_QUBITS;
use crate::base::error::{MahoutError, Result};
use crate::compiler::ir::{Circuit, Observable, Plan, Readout, Term, Word};
use crate::compiler::parts::words_of;
use crate::compiler::passes::Passes;
use crate::compiler::program::{Program, Target};

/// What does not depend on the batch is chosen for this many rows.
const USUAL_ROWS: f64 = 16.0;
/// Draws must not depend on the backend, so what is drawn is chosen as if a launch cost this.
const USUAL_LAUNCH_COST: f64 = 1e7;
/// Where one state would serve, planning takes at most a step for this much of its cost, beyond these many.
const COST_PER_STEP: f64 = 64.0;
const FREE_STEPS: usize = 1 << 16;
/// Clifford gates may write this many letters into the words.
const MOST_MOVED_LETTERS: usize = 1 << 24;
/// Independent parts share a state up to this size: for probabilities or a density matrix, and for samples.
const SHARED_BITS: [usize; 2] = [4, 8];
/// What it costs to multiply one entry of probabilities or of a density matrix together.
const JOINED_ENTRY: f64 = 32.0;
/// Going back, one block of threads sums so many entries of a part in the time of a launch.
const ENTRIES_PER_LAUNCH: f64 = 4e4;

/// Compiles a plan for one state of all its qubits.
pub(in crate::compiler) type CompileState = fn(&Plan, Target, &mut Passes) -> Result<Program>;

pub(super) struct Planner<'a> {
    plan: &'a Plan,
    target: Target,
    walker: Walker<'a>,
    /// The read-out's distinct words, and what each is before the Clifford gates at the end.
    words: Vec<Word>,
    moved: Vec<Term>,
}

impl<'a> Planner<'a> {
    pub fn new(plan: &'a Plan, circuit: &'a Circuit, target: Target, cost_of_whole: Option<f64>) -> Result<Self> {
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
        Costs::of(self.plan, &self.walker.wiring)
    }

    pub fn whole(&mut self, written: &Circuit) -> Option<Whole> {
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

    fn gives_samples(&self) -> bool {
        matches!(*self.plan.readout, Readout::Samples { .. })
    }

    /// Those of the probabilities, or of the density matrix, of so many qubits.
    fn entries_of(&self, num_qubits: usize) -> f64 {
        let bits = num_qubits << usize::from(self.plan.readout.is_complex());
        if self.gives_samples() { 0.0 } else { (bits as f64).exp2() }
    }

    /// What the launches of some shapes cost, spread over each row's trajectories.
    fn cost_of_launches(&self, shapes: &Shapes) -> f64 {
        let each = if self.is_settled() { USUAL_LAUNCH_COST } else { self.target.launch_cost };
        let largest = shapes.outcomes.iter().map(|outcome| outcome.1.len()).max().unwrap_or(0);
        each * (shapes.all.len() as f64 + self.entries_of(largest) / ENTRIES_PER_LAUNCH)
            / self.plan.trajectories.unwrap_or(1) as f64
    }

    /// The most rows for which one state is quicker than the cones.
    pub fn most_rows_of_whole(&self, cost_of_whole: f64, shapes: &Shapes) -> usize {
        let outputs = self.words.len() as f64 + JOINED_ENTRY * self.entries_of(self.plan.outcome_order().len());
        let saving = cost_of_whole - MARGIN * (shapes.cost() + outputs);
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
    pub fn cones(&mut self, cost_of_whole: Option<f64>) -> Result<Option<(Factors, Shapes)>> {
        let (plan, words) = (self.plan, &self.words);
        let last_step =
            cost_of_whole.map_or(usize::MAX, |cost| most_steps(cost).saturating_add(8 * self.walker.num_steps));
        let is_too_dear = |walker: &Walker, factor: Option<&Factor>| {
            let (costs, Some(factor)) = (Costs::of(plan, &walker.wiring), factor) else {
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
        let shared_bits = SHARED_BITS[usize::from(self.gives_samples())];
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
    pub fn compile(
        &mut self,
        cones: Option<(Factors, Shapes)>,
        written: &Circuit,
        passes: &mut Passes,
        compile: CompileState,
    ) -> Result<Program> {
        let cones = if cones.is_some() { cones } else { self.cones(None)? };
        let (factors, shapes) = cones.expect("without a whole state, cones are found or refused");
        let (plan, shapes) = (self.plan, passes.made("cones", shapes)?);
        let mut of_shape = |index: usize, own: &Plan, target| {
            compile(own, target, passes).map_err(|error| match error {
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

pub(super) fn most_steps(cost_of_whole: f64) -> usize {
    FREE_STEPS.saturating_add((cost_of_whole / COST_PER_STEP) as usize)
}
