//! Plans the passes over memory that a sequence of diagonals and Hadamard transforms takes.
//!
//! A pass transforms only the bits that its tiles span. The bits of one transform commute, so the
//! pass that ends a transform also applies the next diagonal and begins the next transform.

use qdp_kernels::args::Pass;

/// A tile that spans high bits still keeps runs of this many low ones, so that its accesses coalesce.
const FEWEST_LOW_BITS: usize = 3;
/// Folding doubles its arithmetic with each bit; up to here that costs less than another pass.
const MOST_FOLDED_BITS: usize = 4;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Step {
    Diagonal,
    Transform,
}

/// The passes for `steps`, which alternate. `from_ones` says that the state starts as all ones, so
/// that a block can make any amplitude itself, which lets the first transform fold.
pub(super) fn plan_passes(num_qubits: usize, tile_bits: usize, steps: &[Step], from_ones: bool) -> Vec<Pass> {
    let tiling = |bits: usize, from: usize, transformed: usize| Pass {
        low_bits: (tile_bits - bits) as u32,
        high_from: from as u32,
        transformed: transformed as u32,
        ..Pass::default()
    };
    let contiguous = tiling(0, tile_bits, (1 << num_qubits.min(tile_bits)) - 1);
    let (beyond, most_per_pass) = (num_qubits.saturating_sub(tile_bits), tile_bits - FEWEST_LOW_BITS);
    let transforms = steps.iter().filter(|&&step| step == Step::Transform).count();
    // Fold where that saves a pass. Later transforms must share the tilings of an unfinished first one.
    let mut folded = match beyond % most_per_pass {
        _ if !from_ones || transforms == 0 => 0,
        bits if bits <= MOST_FOLDED_BITS && (bits == beyond || transforms == 1) => bits,
        _ => 0,
    };
    let starts_with_diagonal = u32::from(steps.first() == Some(&Step::Diagonal));
    let mut current = Pass { folded_bits: folded as u32, starts_with_diagonal, ..contiguous };
    let mut passes = Vec::new();
    for &step in steps {
        current.steps += 1;
        if step == Step::Diagonal {
            continue;
        }
        let from = tile_bits + std::mem::take(&mut folded);
        let rest = num_qubits.saturating_sub(from);
        let groups = rest.div_ceil(most_per_pass);
        let strided = (0..groups).map(|group| {
            let (start, end) = (rest * group / groups, rest * (group + 1) / groups);
            tiling(end - start, from + start, (1 << tile_bits) - (1 << (tile_bits - (end - start))))
        });
        let done = (current.low_bits, current.high_from);
        for next in strided.chain([contiguous]).filter(|pass| (pass.low_bits, pass.high_from) != done) {
            passes.push(std::mem::replace(&mut current, Pass { steps: 1, ..next }));
        }
    }
    passes.push(current);
    passes
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Replays the passes and gives, for each gap between diagonals, how often each bit was transformed.
    fn transforms_between_diagonals(num_qubits: usize, tile_bits: usize, passes: &[Pass]) -> Vec<Vec<usize>> {
        let mut gaps = vec![vec![0; num_qubits]];
        for pass in passes {
            let mut folded = tile_bits..tile_bits + pass.folded_bits as usize;
            for step in 0..pass.steps {
                if step % 2 != pass.starts_with_diagonal {
                    gaps.push(vec![0; num_qubits]);
                    continue;
                }
                let slots = (0..tile_bits as u32).filter(|slot| pass.transformed >> slot & 1 == 1);
                let bits =
                    slots.map(|slot| if slot < pass.low_bits { slot } else { slot - pass.low_bits + pass.high_from });
                bits.map(|bit| bit as usize).chain(&mut folded).for_each(|bit| gaps.last_mut().unwrap()[bit] += 1);
            }
        }
        gaps
    }

    #[test]
    fn each_transform_covers_each_bit_once() {
        for (num_qubits, tile_bits) in (1..=30).flat_map(|n| [11, 12, 13].map(|bits| (n, bits))) {
            for (len, first, from_ones) in (1..8).flat_map(|len| [(len, 0, true), (len, 0, false), (len, 1, false)]) {
                let steps: Vec<_> =
                    (first..first + len).map(|index| [Step::Diagonal, Step::Transform][index % 2]).collect();
                let expected: Vec<_> =
                    steps.split(|&step| step == Step::Diagonal).map(|gap| vec![gap.len(); num_qubits]).collect();
                let passes = plan_passes(num_qubits, tile_bits, &steps, from_ones);
                assert_eq!(transforms_between_diagonals(num_qubits, tile_bits, &passes), expected, "{passes:?}");
            }
        }
    }
}
