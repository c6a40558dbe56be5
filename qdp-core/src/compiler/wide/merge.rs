//! Groups factors, so that one state serves several where that is cheaper.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap};

use qdp_kernels::circuit::WINDOW_BITS;

use super::cost::Costs;
use super::factors::{Factor, Owner};

/// A factor is tried with this many of the latest groups on its first qubit, and with this many on each other qubit.
const TRIED: [usize; 2] = [32, 2];
/// Up to this size, a state costs less than feeding it.
const SMALL_QUBITS: usize = 8;

struct Group {
    factors: Vec<usize>,
    qubits: Vec<usize>,
    gates: Vec<usize>,
    cost: f64,
}

impl Group {
    fn new(costs: Costs, factors: Vec<usize>, qubits: Vec<usize>, gates: Vec<usize>) -> Self {
        Self { cost: costs.of_cone(qubits.len(), &gates, factors.len()), factors, qubits, gates }
    }

    fn of(costs: Costs, index: usize, factor: &Factor) -> Self {
        Self::new(costs, vec![index], factor.reach.qubits.clone(), factor.reach.gates.clone())
    }
}

fn union(a: &[usize], b: &[usize]) -> Vec<usize> {
    let mut both = [a, b].concat();
    // The stable sort merges two runs in one pass.
    both.sort();
    both.dedup();
    both
}

/// Groups those that are not of an outcome. A group may grow to `most_qubits`; with 0, it takes in only what lies
/// within it, and so the cones of a regular circuit stay alike.
pub(super) fn of_words(costs: Costs, factors: &[Factor], most_qubits: usize) -> Vec<Vec<usize>> {
    let mut order: Vec<_> = factors.iter().enumerate().filter(|it| !matches!(it.1.owner, Owner::Outcome)).collect();
    order.sort_by_key(|(_, factor)| (Reverse(factor.reach.qubits.len()), factor.reach.qubits.first()));
    let (mut groups, mut by_qubit) = (Vec::<Group>::new(), HashMap::<usize, Vec<usize>>::new());
    let mut latest = None;
    for (index, factor) in order {
        let own = Group::of(costs, index, factor);
        // The mean of a product of estimates is right only if they are independent.
        if costs.by_trajectories && factor.is_in_product {
            groups.push(own);
            continue;
        }
        let near =
            |(place, qubit): (usize, _)| by_qubit.get(qubit).into_iter().flatten().rev().take(TRIED[place.min(1)]);
        // A state is padded to a window, so small cones may as well share one. Postselections would grow less likely.
        let has_room = |&number: &usize| groups[number].qubits.len() + own.qubits.len() <= WINDOW_BITS;
        let beside = latest.filter(has_room).filter(|_| factor.forced.is_empty());
        let tried: BTreeSet<usize> = own.qubits.iter().enumerate().flat_map(near).copied().chain(beside).collect();
        let merged = tried.into_iter().filter_map(|number| {
            let (group, qubits) = (&groups[number], union(&groups[number].qubits, &own.qubits));
            let most = most_qubits.min(SMALL_QUBITS.max(group.qubits.len() + 1)).max(group.qubits.len());
            let gates = (qubits.len() <= most).then(|| union(&group.gates, &own.gates))?;
            let cost = costs.of_cone(qubits.len(), &gates, group.factors.len() + 1);
            Some((cost - group.cost, number, qubits, gates, cost)).filter(|merged| merged.0 < own.cost)
        });
        let Some((_, number, qubits, gates, cost)) = merged.min_by(|a, b| a.0.total_cmp(&b.0)) else {
            own.qubits.iter().for_each(|&qubit| by_qubit.entry(qubit).or_default().push(groups.len()));
            latest = Some(groups.len());
            groups.push(own);
            continue;
        };
        let group = &mut groups[number];
        let gained = qubits.iter().filter(|qubit| group.qubits.binary_search(qubit).is_err());
        gained.for_each(|&qubit| by_qubit.entry(qubit).or_default().push(number));
        (group.qubits, group.gates, group.cost) = (qubits, gates, cost);
        group.factors.push(index);
    }
    groups.into_iter().map(|group| group.factors).collect()
}

/// Puts the factors of an outcome side by side in states of up to `most_bits`, so that there are fewer to join.
pub(super) fn of_outcomes(costs: Costs, factors: &[Factor], most_bits: usize) -> Vec<Vec<usize>> {
    let (mut groups, mut room) = (Vec::<Vec<usize>>::new(), 0);
    for (index, factor) in factors.iter().enumerate().filter(|it| matches!(it.1.owner, Owner::Outcome)) {
        let is_mixed = factor.reach.gates.iter().any(|&gate| costs.wiring.channels[gate].is_some());
        let bits = (factor.reach.qubits.len() << usize::from(is_mixed)).max(factor.word.len());
        // Postselections together may be too unlikely, where each alone is not.
        let bits = if factor.forced.is_empty() { bits } else { bits.max(most_bits) };
        match groups.last_mut().filter(|_| bits <= room) {
            Some(group) => group.push(index),
            None => {
                groups.push(vec![index]);
                room = most_bits;
            }
        }
        room = room.saturating_sub(bits);
    }
    groups
}
