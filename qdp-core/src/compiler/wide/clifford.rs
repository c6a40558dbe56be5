//! Moves the Clifford gates at a circuit's end into the words that are measured.
//!
//! A gate is at the end if it commutes with all the later gates that stay.
//!
//! ```text
//! ry 0; ry 1; h 1; cx 0 1      ry 0; ry 1
//! read out Z1                  read out Z0 X1
//! ```

use std::collections::{BTreeMap, BTreeSet};
use std::f64::consts::{FRAC_PI_2, FRAC_PI_4};

use num_complex::Complex64;
use qdp_kernels::circuit::FactorKind;

use super::letters::{Letters, letter_of};
use super::reach::Reach;
use super::wiring::Wiring;
use crate::base::error::Result;
use crate::base::interrupt;
use crate::compiler::ir::{Action, Channel, Control, Op, Pauli, Term};
use crate::compiler::passes::expand;

/// How far an angle or an entry may be from a Clifford gate's. It is the rounding of float64, and no more.
const TOLERANCE: f64 = 1e-15;
/// Past this, the rounding of a multiple of π/4 is above the tolerance.
const MOST_EIGHTHS: f64 = 16.0;
const MOST_PROJECTORS: usize = 2;
const LETTERS: [Pauli; 3] = [Pauli::X, Pauli::Y, Pauli::Z];

/// What takes each word W to U† W U.
enum Step {
    /// U is exp(-i k π/4 P), for this P and k from 0 to 3.
    Turn(Vec<(usize, Pauli)>, usize),
    /// The sign and the letter that each of a qubit's X, Y and Z becomes.
    Map(usize, [(f64, Pauli); 3]),
}

/// Leaves out of the wiring all but the `kept` gates, and those of them that it moves into the `words`. It stops
/// moving gates once it has changed `most_letters`.
pub(super) fn run(wiring: &mut Wiring, kept: &Reach, words: &mut [Term], mut most_letters: usize) -> Result<()> {
    let circuit = wiring.circuit;
    wiring.is_left_out.fill(true);
    let mut later = vec![Letters::NONE; circuit.num_qubits];
    // Such a qubit's error is in reading its own letter, wherever that is among the gates.
    let misread = kept.gates.iter().filter(|&&index| wiring.channels[index] == Some(Channel::ReadoutError));
    misread.for_each(|&index| later[circuit.gates[index].qubits[0]] = Letters::ANY);
    let mut moving = None;
    for &index in kept.gates.iter().rev() {
        let (gate, pins, is_unitary) = (&circuit.gates[index], wiring.pins(index), wiring.channels[index].is_none());
        let is_last = pins.iter().all(|pin| pin.letters.commutes_with(later[pin.qubit]));
        let may_move = is_last && is_unitary && gate.when.is_empty() && most_letters > 0;
        let steps = may_move.then(|| expand::steps_of(circuit, gate).iter().map(steps_of).collect::<Option<Vec<_>>>());
        if let Some(steps) = steps.flatten() {
            interrupt::check()?;
            let moving = moving.get_or_insert_with(|| Moving::new(words));
            let changed: usize = steps.iter().flatten().rev().map(|step| moving.apply(step)).sum();
            most_letters = most_letters.saturating_sub(changed);
            continue;
        }
        pins.iter().for_each(|pin| later[pin.qubit] |= if is_unitary { pin.letters } else { Letters::ANY });
        wiring.is_left_out[index] = false;
    }
    moving.into_iter().for_each(|moving| moving.write(words));
    Ok(())
}

/// The op as Clifford steps, if it is such.
fn steps_of(op: &Op) -> Option<Vec<Step>> {
    match &op.action {
        Action::Rotation { generator, angle } if angle.value.is_none() => match generator[..] {
            [(qubit, FactorKind::One)] => turns(&[], &[&op.controls[..], &[(qubit, true)]].concat(), angle.scale),
            _ => {
                let word: Vec<_> =
                    generator.iter().filter_map(|&(qubit, kind)| Some((qubit, letter_of(kind)?))).collect();
                turns(&word, &op.controls, angle.scale)
            }
        },
        Action::Matrix { qubits, entries } if qubits.len() == 1 && op.controls.is_empty() => {
            let [x, y, z] = LETTERS.map(|letter| as_pauli(&conjugated(letter, entries)));
            Some(vec![Step::Map(qubits[0], [x?, y?, z?])])
        }
        // P is i exp(-i π/2 P).
        Action::Matrix { qubits, entries } if qubits.len() == 1 => {
            let (sign, letter) = as_pauli(entries)?;
            let mut steps = turns(&[(qubits[0], letter)], &op.controls, sign * FRAC_PI_2)?;
            steps.extend(turns(&[], &op.controls, -FRAC_PI_2)?);
            Some(steps)
        }
        _ => None,
    }
}

/// `exp(-i angle word)` where the controls are met. Each projector is (1 ± Z) / 2.
fn turns(word: &[(usize, Pauli)], controls: &[Control], angle: f64) -> Option<Vec<Step>> {
    let share = angle / f64::from(1 << controls.len().min(MOST_PROJECTORS));
    let eighths = (share / FRAC_PI_4).round();
    if controls.len() > MOST_PROJECTORS
        || eighths.abs() > MOST_EIGHTHS
        || (share - eighths * FRAC_PI_4).abs() > TOLERANCE
    {
        return None;
    }
    let turn = |subset: usize| {
        let chosen = || controls.iter().enumerate().filter(move |(at, _)| subset >> at & 1 == 1).map(|it| it.1);
        let signed = chosen().fold(eighths as i32, |count, control| if control.1 { -count } else { count });
        let letters = word.iter().copied().chain(chosen().map(|control| (control.0, Pauli::Z)));
        Step::Turn(letters.collect(), signed.rem_euclid(4) as usize)
    };
    Some((0..1 << controls.len()).map(turn).collect())
}

fn entries_of(letter: Pauli) -> [Complex64; 4] {
    let (zero, one, i) = (Complex64::ZERO, Complex64::ONE, Complex64::I);
    [[zero, one, one, zero], [zero, -i, i, zero], [one, zero, zero, -one]][letter as usize]
}

/// U† P U
fn conjugated(letter: Pauli, u: &[Complex64]) -> [Complex64; 4] {
    let p = entries_of(letter);
    std::array::from_fn(|at| (0..4).map(|k| u[k / 2 * 2 + at / 2].conj() * p[k] * u[k % 2 * 2 + at % 2]).sum())
}

fn as_pauli(entries: &[Complex64]) -> Option<(f64, Pauli)> {
    let is_near = |&(sign, letter): &(f64, Pauli)| {
        entries.iter().zip(entries_of(letter)).all(|(entry, own)| (entry - sign * own).norm() <= TOLERANCE)
    };
    LETTERS.into_iter().flat_map(|letter| [(1.0, letter), (-1.0, letter)]).find(is_near)
}

/// Words, held by qubit so that a step meets only those that it may change.
struct Moving {
    signs: Vec<f64>,
    /// For each qubit, the words that have a letter there.
    letters: BTreeMap<usize, BTreeMap<usize, Pauli>>,
}

impl Moving {
    fn new(words: &[Term]) -> Self {
        let mut letters = BTreeMap::<_, BTreeMap<_, _>>::new();
        for (index, (_, word)) in words.iter().enumerate() {
            word.iter()
                .for_each(|&(qubit, letter)| _ = letters.entry(qubit as usize).or_default().insert(index, letter));
        }
        Self { signs: words.iter().map(|word| word.0).collect(), letters }
    }

    /// Returns how many letters it has met.
    fn apply(&mut self, step: &Step) -> usize {
        let (axis, eighths) = match step {
            Step::Turn(axis, eighths) => (axis, *eighths),
            Step::Map(qubit, images) => {
                let own = self.letters.entry(*qubit).or_default();
                for (&word, letter) in own.iter_mut() {
                    let (sign, image) = images[*letter as usize];
                    (self.signs[word], *letter) = (self.signs[word] * sign, image);
                }
                return own.len();
            }
        };
        let (mut anticommuting, mut met) = (BTreeSet::new(), 0);
        for (qubit, of_axis) in axis.iter().filter(|_| eighths != 0) {
            for (&word, _) in self.letters.entry(*qubit).or_default().iter().filter(|it| it.1 != of_axis) {
                _ = anticommuting.insert(word) || anticommuting.remove(&word);
                met += 1;
            }
        }
        // Such a word W becomes -W after a half turn, and otherwise i^(eighths + 2) W P.
        for word in anticommuting {
            let mut power = if eighths == 2 { 2 } else { eighths + 2 };
            for &(qubit, of_axis) in axis.iter().filter(|_| eighths != 2) {
                let own = self.letters.entry(qubit).or_default();
                match own.insert(word, of_axis).map(|old| (old as usize, of_axis as usize)) {
                    Some((a, b)) if a == b => _ = own.remove(&word),
                    Some((a, b)) => {
                        own.insert(word, LETTERS[3 - a - b]);
                        power += if (a + 1) % 3 == b { 1 } else { 3 };
                    }
                    None => {}
                }
            }
            self.signs[word] *= if power % 4 == 0 { 1.0 } else { -1.0 };
        }
        met
    }

    fn write(self, words: &mut [Term]) {
        let mut letters = vec![Vec::new(); words.len()];
        for (qubit, own) in self.letters {
            own.into_iter().for_each(|(word, letter)| letters[word].push((qubit as u32, letter)));
        }
        words
            .iter_mut()
            .zip(self.signs.into_iter().zip(letters))
            .for_each(|(word, (sign, own))| *word = (sign, own.into()));
    }
}

#[cfg(test)]
mod tests {
    use super::super::reach::{Walker, Wanted};
    use super::*;
    use crate::compiler::passes::examples::parsed;

    /// The word that Z1 becomes, and how many gates stay.
    fn moved(gates: &str) -> (Term, usize) {
        let (circuit, mut words) = (parsed(2, gates), [(1.0, [(1, Pauli::Z)].into())]);
        let mut walker = Walker::new(Wiring::new(&circuit).unwrap());
        let kept = walker.walk(&Wanted::of_words([&words[0].1], Vec::new()));
        run(&mut walker.wiring, &kept, &mut words, usize::MAX).unwrap();
        (words[0].clone(), walker.wiring.is_left_out.iter().filter(|is_left_out| !**is_left_out).count())
    }

    #[test]
    fn the_example() {
        assert_eq!(moved("ry x0 0; ry x0 1; h 1; cx 0 1"), ((1.0, [(0, Pauli::Z), (1, Pauli::X)].into()), 2));
    }

    #[test]
    fn only_exact_quarter_turns_move() {
        assert_eq!(moved("ry 1.5707963267948966 1"), ((-1.0, [(1, Pauli::X)].into()), 0));
        assert_eq!(moved("ry 1.57079632679489 1"), ((1.0, [(1, Pauli::Z)].into()), 1));
    }
}
