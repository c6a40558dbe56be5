//! Removes the CNOTs, which then cost nothing.
//!
//! A CNOT only permutes amplitudes, by a linear map of their indices over GF(2), so it is enough to change the map
//! from index to address. Under that map a qubit has a *direction*, which is the step in address that flips it, and a
//! *mask* of the address bits whose parity is its value. The map is chosen to be the identity at the end of the
//! circuit, so that the last state lies in its natural order. The start is read through the map instead.
//!
//! ```text
//! Y(0.5*v0) on 0        Y(0.5*v0) along 0b11 by mask 0b1
//! cnot 0 1              X(0.5*v1) along 0b10 by mask 0b10
//! X(0.5*v1) on 1
//! ```

use std::f64::consts::PI;
use std::fmt::{self, Display, Formatter};

use qdp_kernels::circuit::FactorKind;
use qdp_kernels::matrix::Vectors;

use super::decompose::{Factor, Shear, ShearWord, bits_of, mask_of};
use super::fuse::{FusedOp, FusedOps};
use crate::compiler::ir::{Control, DenseOp, Form, Listed, WithControls, require};
use crate::compiler::span::{Span, combine, is_odd, parities};

/// A gate; or, with no direction, a term, whose one factor is a rotation about Z; or a shear, which has such a factor
/// too.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct AddressedOp {
    pub direction: u32,
    pub mask: u32,
    /// Masks, each with the parity that it must have.
    pub controls: Vec<(u32, bool)>,
    pub factors: Vec<Factor>,
    /// Its tangents are no part of the direction or the masks. No CNOT moves them, and shears commute on them.
    pub shear: Option<Shear>,
}

impl AddressedOp {
    pub fn is_term(&self) -> bool {
        self.direction == 0 && self.shear.is_none()
    }

    pub fn is_gate(&self) -> bool {
        self.direction != 0 && self.shear.is_none()
    }

    /// Whether it keeps a real state real. The only terms that do are signs.
    pub fn is_real(&self) -> bool {
        match self.factors[..] {
            [Factor::Rotation(_, angle)] if self.is_term() => {
                // `PI` is rounded, so its large multiples are far from those of π.
                angle.value.is_none() && angle.scale % PI == 0.0 && angle.scale.abs() <= 8.0 * PI
            }
            _ => self.is_gate() && self.factors.iter().all(Factor::is_real),
        }
    }

    /// The step in address between the amplitudes that it mixes.
    pub fn step(&self) -> u32 {
        self.direction ^ self.shear.map_or(0, |shear| shear.tangents)
    }

    pub fn masks(&self) -> impl Iterator<Item = u32> {
        self.controls.iter().map(|control| control.0).chain([self.mask])
    }
}

/// A dense op, and where its vectors lie.
#[derive(Debug, Clone)]
pub(crate) struct AddressedDense {
    pub op: DenseOp,
    pub vectors: Vectors,
}

impl AddressedDense {
    /// `directions` has that of each bit, in a state whose amplitude of index 0 lies at address 0.
    pub fn new(op: DenseOp, controls: &[Control], directions: &[u32]) -> Self {
        let used = mask_of(bits_of(&op, controls));
        // Any basis will do for the other bits, and the sorted one keeps neighbouring vectors close.
        let others = Span::of((0..directions.len()).filter(|bit| used >> bit & 1 == 0).map(|bit| directions[bit]));
        let source = combine(directions, mask_of(controls.iter().filter(|control| control.1).map(|control| control.0)));
        let mut vectors = Vectors {
            num_bits: directions.len() as u32,
            matrix_bits: op.qubits.len() as u32,
            vector_bits: others.dimension() as u32,
            column_len: if op.entries.is_column { op.entries.len() as u32 } else { 0 },
            source,
            target: source ^ combine(directions, mask_of(op.tangents.iter().copied())),
            ..Vectors::default()
        };
        let steps = op.qubits.iter().map(|&bit| directions[bit]).chain(others.sorted());
        vectors.steps.iter_mut().zip(steps).for_each(|(own, step)| *own = step);
        Self { op, vectors }
    }

    /// The steps in address along which it moves amplitudes.
    pub fn directions(&self) -> impl Iterator<Item = u32> {
        let Vectors { steps, matrix_bits, source, target, .. } = self.vectors;
        steps.into_iter().take(matrix_bits as usize).chain((source != target).then_some(source ^ target))
    }
}

pub(crate) struct Addressed {
    pub ops: Vec<AddressedOp>,
    /// Each comes after so many of the other ops.
    pub dense: Vec<(usize, AddressedDense)>,
    /// For each bit of an address, the step in the index of the start's amplitudes.
    pub start_steps: Vec<u32>,
}

pub(crate) fn run(fused: FusedOps) -> Addressed {
    let units: Vec<u32> = (0..fused.num_qubits).map(|bit| 1 << bit).collect();
    // At first an address is an index of the start.
    let (mut directions, mut masks, mut ops, mut dense) = (units.clone(), units, Vec::new(), Vec::new());
    for op in fused.ops {
        match op {
            FusedOp::Cnot { control, target } => {
                masks[target] ^= masks[control];
                directions[control] ^= directions[target];
            }
            FusedOp::Gate { factors, target, controls } => {
                let controls = controls.into_iter().map(|(bit, value)| (masks[bit], value)).collect();
                ops.push(AddressedOp {
                    direction: directions[target],
                    mask: masks[target],
                    controls,
                    factors,
                    shear: None,
                });
            }
            FusedOp::Term { mask, angle, controls } => {
                let controls = controls.into_iter().map(|(bit, value)| (masks[bit], value)).collect();
                let (mask, factors) = (combine(&masks, mask), vec![Factor::Rotation(FactorKind::Z, angle)]);
                ops.push(AddressedOp { direction: 0, mask, controls, factors, shear: None });
            }
            FusedOp::Shear(ShearWord { shear, flips, signs, angle, controls }) => ops.push(AddressedOp {
                direction: combine(&directions, flips),
                mask: combine(&masks, signs),
                controls: controls.into_iter().map(|(bit, value)| (masks[bit], value)).collect(),
                factors: vec![Factor::Rotation(FactorKind::Z, angle)],
                shear: Some(shear),
            }),
            FusedOp::Dense(op, controls) => dense.push((ops.len(), *op, controls, directions.clone())),
        }
    }
    // Now it becomes an index of the last state.
    for op in &mut ops {
        op.direction = parities(&masks, op.direction);
        let controls = op.controls.iter_mut().map(|control| &mut control.0);
        controls.chain([&mut op.mask]).for_each(|mask| *mask = parities(&directions, *mask));
    }
    let addressed = |(place, op, controls, directions): (_, _, Vec<_>, Vec<_>)| {
        let directions: Vec<_> = directions.into_iter().map(|direction| parities(&masks, direction)).collect();
        (place, AddressedDense::new(op, &controls, &directions))
    };
    Addressed { ops, dense: dense.into_iter().map(addressed).collect(), start_steps: directions }
}

impl Form for Addressed {
    fn verify(&self) -> Result<(), &'static str> {
        let steps = &self.start_steps;
        require(Span::of(steps.iter().copied()).dimension() == steps.len(), "two addresses hold one amplitude")?;
        let flips_only_its_qubit = |op: &AddressedOp| {
            (!op.is_gate() || is_odd(op.direction, op.mask)) && !op.controls.iter().any(|c| is_odd(op.step(), c.0))
        };
        require(self.ops.iter().all(flips_only_its_qubit), "a gate's direction misses its qubit, or flips a control")
    }
}

impl Display for Addressed {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let mut first = 0;
        for (end, dense) in &self.dense {
            self.ops[std::mem::replace(&mut first, *end)..*end].iter().try_for_each(|op| writeln!(f, "{op}"))?;
            writeln!(f, "{dense}")?;
        }
        self.ops[first..].iter().try_for_each(|op| writeln!(f, "{op}"))
    }
}

impl Display for AddressedDense {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Vectors { steps, matrix_bits, source, target, .. } = &self.vectors;
        let steps = steps[..*matrix_bits as usize].iter().map(|step| format!("{step:#b}"));
        write!(f, "{} along {}, from {source:#b} to {target:#b}", self.op.title(), Listed(steps, " "))
    }
}

impl Display for AddressedOp {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (Self { direction, mask, .. }, factors) = (self, Listed(&self.factors, ", "));
        let controls: Vec<_> = self.controls.iter().map(|(mask, value)| (format!("mask {mask:#b}"), *value)).collect();
        if self.is_term() {
            return WithControls(format_args!("term {factors} by mask {mask:#b}"), &controls).fmt(f);
        }
        let shear = self.shear.map(|shear| format!("{shear}, ")).unwrap_or_default();
        WithControls(format_args!("{shear}{factors} along {direction:#b} by mask {mask:#b}"), &controls).fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::super::examples::{assert_listing, fused, parsed, random_circuits};
    use super::super::simulate::State;
    use super::*;

    #[test]
    fn the_example() {
        let mut form = run(fused(&parsed(2, "ry x0 0; cx 0 1; rx x1 1")));
        assert_listing(&form, "Y(0.5*v0) along 0b11 by mask 0b1; X(0.5*v1) along 0b10 by mask 0b10");
        form.ops[0].mask = 0b11;
        assert!(form.verify().is_err());
    }

    #[test]
    fn the_state_is_that_of_the_fused_ops() {
        for circuit in random_circuits() {
            let (start, form) = (State::random(circuit.num_qubits), fused(&circuit));
            let (expected, form) = (start.clone().after_fused(&circuit, &form.ops), run(form));
            start.read_through(&form.start_steps).after_addressed(&circuit, &form.ops).assert_near(&expected);
        }
    }
}
