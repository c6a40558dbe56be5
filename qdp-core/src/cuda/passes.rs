//! Plans the passes over memory that a sequence of diagonals and Hadamard transforms takes.
//!
//! A pass transforms only the bits that its tiles span. The bits of one transform commute, so the
//! pass that ends a transform also applies the next diagonal and begins the next transform.

use std::ops::Range;

use qdp_kernels::args::LayersPass;

/// A tile that spans high bits still keeps runs of this many low ones, so that its accesses coalesce.
const FEWEST_LOW_BITS: usize = 3;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Step {
    Diagonal,
    Transform,
}

/// The passes for `steps`, which alternate.
///
/// `from_ones` says that the state starts as all ones, so that a block can make any amplitude itself, which lets
/// the first transform fold. It holds the bits of the first pass's tiles, and the most that may be folded. If folding
/// does not save all further passes, the first one spans the highest bits. That pass only writes, and short runs cost
/// far less to write than to read and write.
pub(super) fn plan_passes(
    num_qubits: usize,
    tile_bits: usize,
    steps: &[Step],
    from_ones: Option<(usize, usize)>,
) -> Vec<LayersPass> {
    let spanning = |bits: Range<usize>, tile_bits: usize| LayersPass {
        low_bits: (tile_bits - bits.len()) as u32,
        high_from: bits.start as u32,
        transformed: (1 << tile_bits) - (1 << (tile_bits - bits.len())),
        ..LayersPass::default()
    };
    let contiguous =
        LayersPass { transformed: (1 << num_qubits.min(tile_bits)) - 1, ..spanning(tile_bits..tile_bits, tile_bits) };
    let (beyond, most_per_pass) = (num_qubits.saturating_sub(tile_bits), tile_bits - FEWEST_LOW_BITS);
    // The first pass, and how many bits beyond a contiguous tile it leaves.
    let (first, mut rest) = match from_ones.filter(|_| steps.contains(&Step::Transform)) {
        None => (contiguous, beyond),
        Some((_, most_folded)) if beyond <= most_folded => (LayersPass { folded_bits: beyond as u32, ..contiguous }, 0),
        Some((first_tile_bits, most_folded)) => {
            let left = beyond.saturating_sub(first_tile_bits - FEWEST_LOW_BITS);
            // Fold where that saves a pass.
            let folded = Some(left % most_per_pass).filter(|&bits| bits <= most_folded).unwrap_or(0);
            let first = spanning(tile_bits + left..num_qubits, first_tile_bits);
            (LayersPass { folded_bits: folded as u32, ..first }, left - folded)
        }
    };
    let mut current = LayersPass { starts_with_diagonal: u32::from(steps.first() == Some(&Step::Diagonal)), ..first };
    let mut passes = Vec::new();
    for &step in steps {
        current.steps += 1;
        if step == Step::Diagonal {
            continue;
        }
        let bits = std::mem::replace(&mut rest, beyond);
        let groups = bits.div_ceil(most_per_pass);
        let edge = |group: usize| tile_bits + bits * group / groups;
        let strided = (0..groups).map(|group| spanning(edge(group)..edge(group + 1), tile_bits));
        let done = (current.low_bits, current.high_from);
        for next in strided.chain([contiguous]).filter(|pass| (pass.low_bits, pass.high_from) != done) {
            passes.push(std::mem::replace(&mut current, LayersPass { steps: 1, ..next }));
        }
    }
    passes.push(current);
    passes
}

/// Whether the pass's tiles leave out some of the index's lower bits.
pub(super) fn has_gap(pass: &LayersPass) -> bool {
    pass.low_bits < pass.high_from
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Replays the passes and gives, for each gap between diagonals, how often each bit was transformed.
    fn transforms_between_diagonals(num_qubits: usize, passes: &[LayersPass]) -> Vec<Vec<usize>> {
        let mut gaps = vec![vec![0; num_qubits]];
        for pass in passes {
            let folded_from = (pass.high_from - if has_gap(pass) { pass.folded_bits } else { 0 }) as usize;
            let mut folded = folded_from..folded_from + pass.folded_bits as usize;
            for step in 0..pass.steps {
                if step % 2 != pass.starts_with_diagonal {
                    gaps.push(vec![0; num_qubits]);
                    continue;
                }
                let slots = (0..u32::BITS).filter(|slot| pass.transformed >> slot & 1 == 1);
                let bits =
                    slots.map(|slot| if slot < pass.low_bits { slot } else { slot - pass.low_bits + pass.high_from });
                bits.map(|bit| bit as usize).chain(&mut folded).for_each(|bit| gaps.last_mut().unwrap()[bit] += 1);
            }
        }
        gaps
    }

    #[test]
    fn each_transform_covers_each_bit_once() {
        for (num_qubits, tile_bits) in (1..=30).flat_map(|n| [11, 12, 13, 14].map(|bits| (n, bits))) {
            let starts = [
                (0, Some((tile_bits, 4))),
                (0, Some((tile_bits.min(12), 4))),
                (0, Some((tile_bits.min(13), 5))),
                (0, None),
                (1, None),
            ];
            for (len, (first, from_ones)) in (1..8).flat_map(|len| starts.map(|start| (len, start))) {
                let steps: Vec<_> =
                    (first..first + len).map(|index| [Step::Diagonal, Step::Transform][index % 2]).collect();
                let expected: Vec<_> =
                    steps.split(|&step| step == Step::Diagonal).map(|gap| vec![gap.len(); num_qubits]).collect();
                let passes = plan_passes(num_qubits, tile_bits, &steps, from_ones);
                assert_eq!(transforms_between_diagonals(num_qubits, &passes), expected, "{passes:?}");
            }
        }
    }
}
