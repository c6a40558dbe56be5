//! Light cones after a start from amplitudes. Each needs the whole start, but mixes only its own qubits.

use super::cost::{Costs, MARGIN};
use super::factors::{Factor, Owner};
use super::reach::{Walker, Wanted};
use super::{merge, narrow, refusals};
use crate::base::error::Result;
use crate::base::interrupt;
use crate::compiler::ir::{Plan, Readout, Word};
use crate::compiler::mixed::MOST_QUBITS;
use crate::compiler::parts::{WordsOfCone, words_of};

/// A mixed state of up to this cost is about as quick as the launches of several.
const SMALL_COST: f64 = 1e6;

/// Groups the words of a noisy circuit, unless one mixed state, of `cost_of_whole`, is as quick.
pub(super) fn cones(plan: &Plan, walker: &mut Walker, cost_of_whole: Option<f64>) -> Result<Option<Vec<WordsOfCone>>> {
    let (words, whole): (Vec<Word>, _) =
        (words_of(&plan.readout).into_iter().cloned().collect(), cost_of_whole.unwrap_or(f64::MAX));
    if words.len() < 2 || plan.trajectories.is_some() || whole < SMALL_COST {
        return Ok(None);
    }
    let (forced, mut factors) = (walker.wiring.fallible.clone(), Vec::new());
    for (index, word) in words.iter().enumerate() {
        interrupt::check()?;
        let (reach, costs) = (walker.walk(&Wanted::of_words([word], forced.clone())), Costs::of(plan, &walker.wiring));
        let factor =
            Factor { word: word.clone(), forced: Vec::new(), reach, owner: Owner::Word(index), is_in_product: false };
        if let Some(cause) = refusals::limit(plan, costs, factor.reach.qubits.len(), &factor.reach) {
            return Err(refusals::of_factor(plan, &words, &walker.wiring, &factor, cause));
        }
        if MARGIN * costs.of_state(factor.reach.qubits.len(), &factor.reach.gates, 1) > whole {
            return Ok(None);
        }
        factors.push(factor);
    }
    let (mut cones, mut cost) = (Vec::new(), 0.0);
    for group in merge::of_words(Costs::of(plan, &walker.wiring), &factors, MOST_QUBITS) {
        let own: Vec<_> = group.iter().map(|&index| words[index].clone()).collect();
        let reach = walker.walk(&Wanted::of_words(&own, forced.clone()));
        let costs = Costs::of(plan, &walker.wiring);
        cost += costs.of_cone(reach.qubits.len(), &reach.gates, own.len()) + costs.of_state(plan.num_qubits, &[], 0);
        let (gates, readout) = narrow::renumbered(&walker.wiring, &reach, &Readout::of_words(&own));
        cones.push(WordsOfCone { words: own, gates, readout });
    }
    Ok((MARGIN * cost < whole).then_some(cones))
}
