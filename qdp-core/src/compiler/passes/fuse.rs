//! Fuses each run of factors on a qubit into one gate, and turns diagonal factors into phase terms.
//!
//! A term turns every amplitude by one angle, whose sign depends on the parity of some bits of the index. Any run of
//! terms costs about as much as one. Diagonal factors wait past controls, in case a gate comes that can take them. A
//! dense op ends a pass over memory, so it waits until one of its qubits is needed.
//!
//! ```text
//! Y(0.5*v0) on 0                  Y(0.5*v0), Z(0.5*v1) on 0
//! Z(0.5*v1) on 0                  cnot 0 1
//! cnot 0 1                        term Z1 by 0.5*v2 if 0 is 1
//! Z(0.5*v2) on 1 if 0 is 1
//! ```

use std::fmt::{self, Display, Formatter};

use qdp_kernels::circuit::FactorKind::{Identity, One};

use super::decompose::{Elementary, Factor, Piece, ShearWord, are_distinct, are_distinct_bits, bits_of, mask_of};
use super::words::Word;
use crate::base::error::Result;
use crate::base::interrupt;
use crate::compiler::ir::{Control, DenseOp, Form, Listed, ScaledAngle, WithControls, require};

/// A term is multiplied out into twice as many with each control, so with more than this a factor stays a gate.
const MOST_CONTROLS_FOR_TERMS: usize = 2;

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum FusedOp {
    Cnot {
        control: usize,
        target: usize,
    },
    /// The factors act first to last.
    Gate {
        factors: Vec<Factor>,
        target: usize,
        controls: Vec<Control>,
    },
    /// `exp(-i angle Z…Z)`, on the bits of the mask.
    Term {
        mask: u32,
        angle: ScaledAngle,
        controls: Vec<Control>,
    },
    Shear(ShearWord),
    Dense(Box<DenseOp>, Vec<Control>),
}

pub(crate) struct FusedOps {
    pub num_qubits: usize,
    pub ops: Vec<FusedOp>,
}

/// Factors on one qubit that wait for later ones.
#[derive(Clone, Default)]
struct Waiting {
    factors: Vec<Factor>,
    mixes: bool,
}

struct Fusing {
    waiting: Vec<Waiting>,
    ops: Vec<FusedOp>,
    /// The dense ops that wait, and a mask of their bits. No factor waits on those.
    dense: (Vec<FusedOp>, u32),
}

pub(crate) fn run(Elementary { num_qubits, pieces }: Elementary) -> Result<FusedOps> {
    let mut fusing = Fusing { waiting: vec![Waiting::default(); num_qubits], ops: Vec::new(), dense: (Vec::new(), 0) };
    for (index, piece) in pieces.into_iter().enumerate() {
        if index % 4096 == 0 {
            interrupt::check()?;
        }
        match piece {
            Piece::Cnot { control, target } => {
                fusing.flush_dense(mask_of([control, target].into_iter()));
                fusing.flush_unless_diagonal(control);
                fusing.flush(target);
                fusing.ops.push(FusedOp::Cnot { control, target });
            }
            Piece::Factor { factor, target, controls } => fusing.add(factor, target, controls),
            Piece::Shear(word) => {
                fusing.flush_dense(mask_of(word.bits()));
                for bit in word.bits() {
                    if word.flips >> bit & 1 == 1 { fusing.flush(bit) } else { fusing.flush_unless_diagonal(bit) }
                }
                fusing.ops.push(FusedOp::Shear(word));
            }
            Piece::Dense(dense, controls) => {
                bits_of(&dense, &controls).for_each(|bit| fusing.flush(bit));
                fusing.dense.1 |= mask_of(bits_of(&dense, &controls));
                fusing.dense.0.push(FusedOp::Dense(dense, controls));
            }
        }
    }
    fusing.flush_dense(u32::MAX);
    (0..num_qubits).for_each(|bit| fusing.flush(bit));
    Ok(FusedOps { num_qubits, ops: fusing.ops })
}

impl Fusing {
    fn add(&mut self, factor: Factor, target: usize, controls: Vec<Control>) {
        self.flush_dense(mask_of(controls.iter().map(|control| control.0).chain([target])));
        if controls.is_empty() {
            self.waiting[target].factors.push(factor);
            self.waiting[target].mixes |= !factor.is_diagonal();
            return;
        }
        controls.iter().for_each(|control| self.flush_unless_diagonal(control.0));
        if factor.is_diagonal() {
            self.flush_unless_diagonal(target)
        } else {
            self.flush(target)
        }
        match self.ops.last_mut() {
            Some(FusedOp::Gate { factors, target: its, controls: theirs })
                if (*its, &*theirs) == (target, &controls) =>
            {
                factors.push(factor)
            }
            _ if factor.is_diagonal() && controls.len() <= MOST_CONTROLS_FOR_TERMS => {
                self.add_diagonal(factor, target, &controls)
            }
            _ => self.ops.push(FusedOp::Gate { factors: vec![factor], target, controls }),
        }
    }

    fn flush_dense(&mut self, needed: u32) {
        if self.dense.1 & needed != 0 {
            self.ops.extend(std::mem::take(&mut self.dense).0);
        }
    }

    /// Diagonal factors commute with a control and with each other, so they may go on waiting.
    fn flush_unless_diagonal(&mut self, bit: usize) {
        if self.waiting[bit].mixes {
            self.flush(bit);
        }
    }

    fn flush(&mut self, target: usize) {
        match std::mem::take(&mut self.waiting[target]) {
            Waiting { factors, mixes: true } => self.ops.push(FusedOp::Gate { factors, target, controls: Vec::new() }),
            Waiting { factors, .. } => factors.into_iter().for_each(|factor| self.add_diagonal(factor, target, &[])),
        }
    }

    fn add_diagonal(&mut self, factor: Factor, target: usize, controls: &[Control]) {
        let where_set = || [controls, &[(target, true)]].concat();
        match factor {
            Factor::Fixed([[zero, _], [_, one]]) => {
                self.add_term(0, ScaledAngle::constant(-zero.arg()), controls);
                self.add_term(0, ScaledAngle::constant(zero.arg() - one.arg()), &where_set());
            }
            Factor::Rotation(Identity, angle) => self.add_term(0, angle, controls),
            Factor::Rotation(One, angle) => self.add_term(0, angle, &where_set()),
            Factor::Rotation(_, angle) => self.add_term(1 << target, angle, controls),
        }
    }

    fn add_term(&mut self, mask: u32, angle: ScaledAngle, controls: &[Control]) {
        self.ops.extend((angle.scale != 0.0).then(|| FusedOp::Term { mask, angle, controls: controls.into() }));
    }
}

impl Form for FusedOps {
    fn verify(&self) -> std::result::Result<(), &'static str> {
        let is_sound = |op: &FusedOp| match op {
            FusedOp::Cnot { control, target } => are_distinct(*target, &[(*control, true)], self.num_qubits),
            FusedOp::Gate { factors, target, controls } => {
                !factors.is_empty() && are_distinct(*target, controls, self.num_qubits)
            }
            FusedOp::Term { mask, controls, .. } => {
                mask >> self.num_qubits == 0 && are_distinct_bits(controls.iter().map(|it| it.0), self.num_qubits)
            }
            FusedOp::Shear(word) => are_distinct_bits(word.bits(), self.num_qubits),
            FusedOp::Dense(dense, controls) => are_distinct_bits(bits_of(dense, controls), self.num_qubits),
        };
        require(self.ops.iter().all(is_sound), "an op is empty, or its qubits are not distinct ones of the circuit")
    }
}

impl Display for FusedOps {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.ops.iter().try_for_each(|op| match op {
            FusedOp::Cnot { control, target } => writeln!(f, "cnot {control} {target}"),
            FusedOp::Shear(word) => writeln!(f, "{word}"),
            FusedOp::Dense(dense, controls) => writeln!(f, "{}", WithControls(dense, controls)),
            FusedOp::Gate { factors, target, controls } => {
                writeln!(f, "{}", WithControls(format_args!("{} on {target}", Listed(factors, ", ")), controls))
            }
            FusedOp::Term { mask, angle, controls } => {
                let word = Word { flips: 0, has_odd_ys: false, signs: *mask };
                writeln!(f, "{}", WithControls(format_args!("term {word} by {angle}"), controls))
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::super::examples::{assert_listing, elementary, parsed, random_circuits};
    use super::super::simulate::State;
    use super::*;

    fn fused(gates: &str) -> FusedOps {
        run(elementary(&parsed(2, gates))).unwrap()
    }

    #[test]
    fn the_example() {
        assert_listing(
            &fused("ry x0 0; rz x1 0; cx 0 1; crz w0 0 1"),
            "Y(0.5*v0), Z(0.5*v1) on 0; cnot 0 1; term Z1 by 0.5*v2 if 0 is 1",
        );
    }

    #[test]
    fn a_diagonal_factor_waits_past_a_control_but_not_past_a_target() {
        assert_listing(&fused("rz x0 0; cx 0 1; rx x1 0"), "cnot 0 1; Z(0.5*v0), X(0.5*v1) on 0");
        assert_listing(&fused("rz x0 0; cx 1 0; rx x1 0"), "term Z0 by 0.5*v0; cnot 1 0; X(0.5*v1) on 0");
    }

    #[test]
    fn the_state_is_that_of_the_pieces() {
        for circuit in random_circuits() {
            let (start, form) = (State::random(circuit.num_qubits), elementary(&circuit));
            let expected = start.clone().after_pieces(&circuit, &form.pieces);
            start.after_fused(&circuit, &run(form).unwrap().ops).assert_near(&expected);
        }
    }
}
