//! Makes one op of each run of maps on a digit, and of a CNOT and its depolarizing noise.
//!
//! ```text
//! Y(1*v0) on 0:1                       Y(1*v0), Z(1*v1) on 0:1
//! Z(1*v1) on 0:1                       cnot, shrink by 0.99 on 0:1 2:3
//! cnot on 0:1 2:3
//! shrink by 0.99 on 0:1 2:3
//! ```

use super::ops::{Action, Controls, Digit, Factor, Op, Ops, mask_of};
use crate::base::error::Result;
use crate::base::interrupt;

/// Going back, a row's product of factors is made again after each constant.
const MOST_FACTORS: usize = 16;

struct Fusing {
    /// Maps without controls that wait for later ones. Their digits do not overlap.
    waiting: Vec<(Digit, Vec<Factor>)>,
    ops: Vec<Op>,
    /// For each bit, the index of the last op that depends on it.
    last: [usize; 32],
}

pub(super) fn run(mut form: Ops) -> Result<Ops> {
    let mut fusing = Fusing { waiting: Vec::new(), ops: Vec::new(), last: [usize::MAX; 32] };
    let tangent_bits = form.tangent_bits();
    for (index, op) in std::mem::take(&mut form.ops).into_iter().enumerate() {
        if index % 4096 == 0 {
            interrupt::check()?;
        }
        let is_normalizing = matches!(op.action, Action::Normalize(_));
        fusing.add(op);
        for set in (0..1 << form.num_tangents).filter(|_| is_normalizing) {
            let bits = set << tangent_bits.trailing_zeros().min(31);
            fusing.push(Op {
                action: Action::Rescale(set),
                controls: Controls { mask: bits, value: bits },
                partner: bits,
            });
        }
    }
    fusing.flush(u32::MAX);
    Ok(Ops { ops: fusing.ops, ..form })
}

/// Whether one op can be both. The kernels undo a row's own matrix only if it is affine, so a constant that is not, and
/// has an inverse, stays apart.
fn can_follow(factors: &[Factor], next: &Factor) -> bool {
    let is_fixed = |factor: &Factor| matches!(factor, Factor::Fixed(_));
    let all = || factors.iter().chain([next]);
    factors.len() < MOST_FACTORS && (all().all(is_fixed) || all().all(Factor::is_affine))
}

fn append(factors: &mut Vec<Factor>, next: Factor) {
    match (factors.last_mut(), next) {
        (Some(Factor::Fixed(last)), Factor::Fixed(next)) => *last = next.times(last),
        (_, next) => factors.push(next),
    }
}

impl Fusing {
    fn add(&mut self, mut op: Op) {
        let bits = op.bits();
        match &mut op.action {
            Action::Map(digit, factors) if op.controls.mask == 0 => {
                return factors.drain(..).for_each(|factor| self.add_factor(*digit, factor));
            }
            // Depolarizing commutes with whatever keeps the fully mixed state of each of its qubits.
            Action::Pair { digits, is_cnot: false, .. } => {
                let commutes =
                    |digit: &Digit, factors: &[Factor]| digits.contains(digit) && factors.iter().all(Factor::is_unital);
                let stay = self.waiting.iter().filter(|(digit, factors)| commutes(digit, factors));
                self.flush(stay.fold(bits, |bits, waiting| bits & !mask_of(&[waiting.0])));
            }
            _ => self.flush(bits),
        }
        // Only the latest op that shares any of these bits could take this one in.
        let latest = (0..32).filter(|bit| bits >> bit & 1 == 1).map(|bit| self.last[bit].wrapping_add(1)).max();
        let earlier = latest.and_then(|after| self.ops.get_mut(after.wrapping_sub(1)));
        let earlier =
            earlier.filter(|it| (it.bits(), it.controls, it.partner, op.partner) == (bits, op.controls, 0, 0));
        match (earlier.map(|it| &mut it.action), &op.action) {
            (Some(Action::Pair { factor, .. }), Action::Pair { is_cnot: false, factor: next, .. }) => *factor *= next,
            (Some(Action::Map(digit, factors)), Action::Map(same, next))
                if digit == same && next.len() == 1 && can_follow(factors, &next[0]) =>
            {
                append(factors, next[0].clone())
            }
            _ => self.push(op),
        }
    }

    fn add_factor(&mut self, digit: Digit, factor: Factor) {
        match self.waiting.iter_mut().find(|waiting| waiting.0 == digit && can_follow(&waiting.1, &factor)) {
            Some((_, factors)) => append(factors, factor),
            None => {
                self.flush(mask_of(&[digit]));
                self.waiting.push((digit, vec![factor]));
            }
        }
    }

    /// Ends the wait of the maps that have any of these bits.
    fn flush(&mut self, bits: u32) {
        let ended: Vec<_> = self.waiting.extract_if(.., |waiting| mask_of(&[waiting.0]) & bits != 0).collect();
        ended
            .into_iter()
            .for_each(|(digit, factors)| self.push(Op::new(Action::Map(digit, factors), Controls::default())));
    }

    fn push(&mut self, op: Op) {
        let bits = op.bits();
        (0..32).filter(|bit| bits >> bit & 1 == 1).for_each(|bit| self.last[bit] = self.ops.len());
        self.ops.push(op);
    }
}

#[cfg(test)]
mod tests {
    use super::super::examples::lowered;
    use super::*;
    use crate::compiler::passes::examples::assert_listing;

    #[test]
    fn the_example() {
        assert_listing(
            &run(lowered(2, "ry x0 0; rz x1 0; cx 0 1; depolarize 0.01 0 1").form).unwrap(),
            "Y(1*v0), Z(1*v1) on 0:1; cnot, shrink by 0.99 on 0:1 2:3",
        );
    }

    #[test]
    fn depolarizing_passes_a_rotation_but_not_damping() {
        let count = |gate| run(lowered(2, &format!("cx 0 1; {gate} 0; depolarize 0.01 0 1")).form).unwrap().ops.len();
        assert_eq!([count("ry x0"), count("amplitude_damp 0.1 0.0")], [2, 3]);
    }
}
