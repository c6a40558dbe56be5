//! Splits a read-out into *factors*: parts of it whose light cones do not meet, so that it is their product.
//!
//! ```text
//! ry 0; ry 1; ry 2; rxx 1 2      Z0 Z1 is Z0 on the qubit 0, times Z1 on the qubits 1 2
//! read out Z0 Z1, and Z1 Z3      Z1 Z3 is that second factor alone, since no gate touches qubit 3
//! ```

use std::collections::{BTreeSet, HashMap};

use super::reach::{Reach, Walker, Wanted};
use crate::base::error::Result;
use crate::base::interrupt;
use crate::compiler::ir::{Pauli, Readout, Term, Word};

/// What a factor is of.
#[derive(Clone, Copy)]
pub(super) enum Owner {
    /// The first of the distinct words that has it.
    Word(usize),
    Outcome,
    /// It has no result, and runs only to find bad rows.
    Check,
}

pub(super) struct Factor {
    /// For outcomes or a density matrix, a Z for each qubit or measured bit, from an outcome's lowest bit.
    pub word: Word,
    /// Its gates that have to run whatever is read out.
    pub forced: Vec<usize>,
    pub reach: Reach,
    pub owner: Owner,
    /// Whether it is multiplied by another.
    pub is_in_product: bool,
}

#[derive(Default)]
pub(super) struct Factors {
    pub all: Vec<Factor>,
    /// For each word, a sign or 0, and the factors in order.
    pub products: Vec<(f64, Vec<usize>)>,
}

/// Finds no factors if `is_too_dear` says so of one that has just been found, and of the walks' steps so far.
pub(super) fn of_words(
    walker: &mut Walker,
    words: &[Term],
    mut is_too_dear: impl FnMut(&Walker, Option<&Factor>) -> Result<bool>,
) -> Result<Option<Factors>> {
    let (mut factors, mut known, postselections) = (Factors::default(), HashMap::new(), Postselections::new(walker));
    for (index, (sign, word)) in words.iter().enumerate() {
        interrupt::check()?;
        let wanted = postselections.added_to(Wanted::of_words([word], Vec::new()), walker);
        let mut own = split(walker, &wanted, word, Owner::Word(index));
        // A qubit that no gate touches is 0.
        let is_idle = |factor: &Factor| factor.reach.gates.is_empty();
        let is_zero = own.iter().any(|factor| is_idle(factor) && factor.word[0].1 != Pauli::Z);
        own.retain(|factor| !is_zero && !is_idle(factor));
        let (is_product, mut numbers) = (own.len() > 1, Vec::new());
        for factor in own {
            let number = *known.entry(factor.word.clone()).or_insert(factors.all.len());
            if number == factors.all.len() {
                if is_too_dear(walker, Some(&factor))? {
                    return Ok(None);
                }
                factors.all.push(factor);
            }
            factors.all[number].is_in_product |= is_product;
            numbers.push(number);
        }
        if is_too_dear(walker, None)? {
            return Ok(None);
        }
        numbers.sort_unstable();
        factors.products.push((if is_zero { 0.0 } else { *sign }, numbers));
    }
    factors.add_checks(walker, true);
    Ok(Some(factors))
}

/// `named` has the read-out's qubits and measured bits, from an outcome's lowest bit.
pub(super) fn of_outcomes(walker: &mut Walker, readout: &Readout, named: &[usize]) -> Factors {
    let wanted = Postselections::new(walker).added_to(Wanted::of(readout, Vec::new()), walker);
    let word: Word = named.iter().map(|&one| (one as u32, Pauli::Z)).collect();
    let mut factors = Factors { all: split(walker, &wanted, &word, Owner::Outcome), products: Vec::new() };
    // A sample cannot be NaN, so it does not show a bad row.
    factors.add_checks(walker, !matches!(readout, Readout::Samples { .. }));
    factors
}

/// The independent parts of a cone that have any of the word's letters.
fn split(walker: &mut Walker, wanted: &Wanted, word: &Word, owner: Owner) -> Vec<Factor> {
    let (parts, part_of) = walker.walk(wanted).into_parts(&walker.wiring);
    let mut letters = vec![Vec::new(); parts.len()];
    word.iter().for_each(|letter| letters[part_of(walker.wiring.qubit_of(letter.0 as usize))].push(*letter));
    let is_wanted = |part: &(Reach, Vec<_>)| !part.1.is_empty() || (word.is_empty() && !part.0.gates.is_empty());
    let factor = |(reach, letters): (Reach, Vec<_>)| {
        let forced = reach.gates.iter().copied().filter(|index| walker.wiring.fallible.binary_search(index).is_ok());
        Factor { word: letters.into(), forced: forced.collect(), reach, owner, is_in_product: false }
    };
    parts.into_iter().zip(letters).filter(is_wanted).map(factor).collect()
}

impl Factors {
    fn add_checks(&mut self, walker: &mut Walker, results_show_faults: bool) {
        let shown = self.all.iter().filter(|_| results_show_faults).flat_map(|factor| &factor.forced);
        let shown: BTreeSet<_> = shown.collect();
        let forced = walker.wiring.fallible.iter().filter(|gate| !shown.contains(gate)).copied().collect();
        self.all.extend(split(walker, &Wanted { forced, ..Wanted::default() }, &Word::default(), Owner::Check));
    }
}

/// A postselection is seen wherever a cone meets its own.
struct Postselections {
    /// The postselections of each independent part of all their cones, and the part that each qubit is in, if any.
    by_part: Vec<Vec<usize>>,
    parts: HashMap<usize, usize>,
}

impl Postselections {
    fn new(walker: &mut Walker) -> Self {
        let gates = &walker.wiring.circuit.gates;
        let among =
            |indices: &[usize]| indices.iter().copied().filter(|&index| gates[index].postselect.is_some()).collect();
        let forced = among(&walker.wiring.fallible);
        let all = walker.walk(&Wanted { forced, ..Wanted::default() }).into_parts(&walker.wiring).0;
        let parts =
            all.iter().enumerate().flat_map(|(part, reach)| reach.qubits.iter().map(move |&qubit| (qubit, part)));
        Self { by_part: all.iter().map(|reach| among(&reach.gates)).collect(), parts: parts.collect() }
    }

    /// Adds those that a read-out sees.
    fn added_to(&self, mut wanted: Wanted, walker: &mut Walker) -> Wanted {
        if !self.parts.is_empty() {
            // Noise that is cut down to the cone's qubits may still join them to others.
            let Reach { qubits, gates, .. } = walker.walk(&wanted);
            let touched = gates.iter().flat_map(|&gate| walker.wiring.pins(gate)).map(|pin| pin.qubit).chain(qubits);
            let met: BTreeSet<_> = touched.filter_map(|qubit| self.parts.get(&qubit)).collect();
            wanted.forced.extend(met.into_iter().flat_map(|&part| &self.by_part[part]));
        }
        wanted
    }
}

#[cfg(test)]
mod tests {
    use super::super::wiring::Wiring;
    use super::*;
    use crate::compiler::passes::examples::parsed;

    #[test]
    fn the_example() {
        let circuit = parsed(4, "ry x0 0; ry x0 1; ry x0 2; rxx x0 1 2");
        let words = [[0, 1], [1, 3]].map(|qubits| (1.0, qubits.map(|qubit| (qubit, Pauli::Z)).into()));
        let walker = &mut Walker::new(Wiring::new(&circuit).unwrap());
        let factors = of_words(walker, &words, |_, _| Ok(false)).unwrap().unwrap();
        assert_eq!(factors.products, [(1.0, vec![0, 1]), (1.0, vec![1])]);
        assert_eq!(factors.all.iter().map(|factor| &factor.reach.qubits[..]).collect::<Vec<_>>(), [&[0][..], &[1, 2]]);
    }
}
