//! Collects the distinct Pauli words of all the observables, so that each is measured once.
//!
//! The kernels sum the real or the imaginary parts of a word's products, and leave out the sign that Y = iXZ gives.
//! That sign goes into the coefficient here.
//!
//! ```text
//! Z0 + 2 Y1 and 3 Z0      observable 0 = 1 Z0 + -2 Y1
//!                         observable 1 = 3 Z0
//!                         measure Z0, Y1
//! ```

use std::collections::BTreeSet;
use std::fmt::{self, Display, Formatter};

use crate::compiler::ir::{Circuit, Form, Listed, Observable, Pauli, Term, require};
use crate::compiler::span::is_odd;

/// A Pauli word on the bits of an amplitude's index. Their order keeps together those that one op measures.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Word {
    /// The bits with an X or a Y.
    pub flips: u32,
    pub has_odd_ys: bool,
    /// The bits with a Z or a Y.
    pub signs: u32,
}

impl Word {
    /// What a word's draws are seeded by.
    pub fn key(self) -> u64 {
        u64::from(self.flips) << 32 | u64::from(self.signs)
    }
}

pub(crate) struct Words {
    pub distinct: BTreeSet<Word>,
    pub observables: Vec<Vec<(f64, Word)>>,
}

/// The derivative of ⟨ψ|P|ψ⟩ is the value of P with an X on each of the `tangent_bits`. That of the identity is 0.
pub(crate) fn run(circuit: &Circuit, observables: &[Observable], tangent_bits: u32) -> Words {
    let term = |(coefficient, letters): &Term| {
        let bits_without = |other| -> u32 {
            letters.iter().map(|&(qubit, letter)| u32::from(letter != other) << circuit.bit_of(qubit as usize)).sum()
        };
        let (flips, signs) = (bits_without(Pauli::Z), bits_without(Pauli::X));
        let sign = [1.0, -1.0][(flips & signs).count_ones().div_ceil(2) as usize % 2];
        (coefficient * sign, Word { flips: flips | tangent_bits, has_odd_ys: is_odd(flips, signs), signs })
    };
    let counts = |term: &&Term| tangent_bits == 0 || !term.1.is_empty();
    let observables: Vec<Vec<_>> =
        observables.iter().map(|sum| sum.terms.iter().filter(counts).map(term).collect()).collect();
    Words { distinct: observables.iter().flatten().map(|term| term.1).collect(), observables }
}

impl Form for Words {
    fn verify(&self) -> Result<(), &'static str> {
        let is_measured = |term: &(f64, Word)| self.distinct.contains(&term.1);
        require(self.observables.iter().flatten().all(is_measured), "an observable's word is not measured")
    }
}

impl Display for Words {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        for (index, terms) in self.observables.iter().enumerate() {
            let terms = terms.iter().map(|(coefficient, word)| format!("{coefficient} {word}"));
            writeln!(f, "observable {index} = {}", Listed(terms, " + "))?;
        }
        if self.distinct.is_empty() { Ok(()) } else { writeln!(f, "measure {}", Listed(&self.distinct, ", ")) }
    }
}

impl Display for Word {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let letter = |bit: u32| ["I", "X", "Z", "Y"][((self.flips >> bit & 1) + 2 * (self.signs >> bit & 1)) as usize];
        let letters = (0..u32::BITS).filter(|&bit| letter(bit) != "I").map(|bit| format!("{}{bit}", letter(bit)));
        if self.flips | self.signs == 0 { f.write_str("I") } else { Listed(letters, " ").fmt(f) }
    }
}

#[cfg(test)]
mod tests {
    use super::super::examples::{assert_listing, parsed};
    use super::*;

    fn observables() -> [Observable; 2] {
        let z = |coefficient| Observable::default().with_term(coefficient, "Z", &[0]).unwrap();
        [z(1.0).with_term(2.0, "Y", &[1]).unwrap(), z(3.0)]
    }

    #[test]
    fn the_example() {
        let words = run(&parsed(2, "h 0"), &observables(), 0);
        assert_listing(&words, "observable 0 = 1 Z0 + -2 Y1; observable 1 = 3 Z0; measure Z0, Y1");
    }

    #[test]
    fn a_big_endian_circuit_s_first_qubit_is_the_highest_bit() {
        let mut words = run(&parsed(3, "h 0").with_big_endian_order(), &observables(), 0);
        assert!(words.to_string().ends_with("measure Z2, Y1\n"));
        words.distinct.pop_first();
        assert!(words.verify().is_err());
    }
}
