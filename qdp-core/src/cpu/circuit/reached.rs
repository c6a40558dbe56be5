//! The few amplitudes that the first gates of a circuit reach from |0...0>. The others are still zero.
//!
//! The backward pass needs only the same pairs, because a zero amplitude adds nothing to any sensitivity, whatever the
//! gradient by it is.

use crate::compiler::{Tables, is_odd};

/// Past this many ops the lists would cost more than they save.
const MOST_OPS: usize = 64;

/// For each of the circuit's first ops, the lower place of each pair that it must work on. A term has none.
#[derive(Default)]
pub(super) struct Reached(Vec<Vec<u32>>);

impl Reached {
    /// Only the first pass over memory skips any, and only before its first shear.
    pub fn new(tables: &Tables) -> Self {
        let stages = &tables.stages[..tables.passes[0].stages.end as usize];
        let (mut pairs, mut places) = (Vec::new(), vec![0]);
        let ops = stages.iter().flat_map(|stage| (stage.ops[0]..stage.ops[1]).map(move |index| (stage, index)));
        for (stage, index) in ops.take(MOST_OPS).take_while(|(stage, _)| stage.shears == 0) {
            let op = &tables.ops[index as usize];
            if !op.is_gate() {
                pairs.push(Vec::new());
                continue;
            }
            let (step, selector) = (stage.directions[op.bit()], stage.selectors[op.bit()]);
            if !places.contains(&step) {
                if 2 * places.len() == 1 << tables.tile_bits {
                    break;
                }
                places.extend(places.iter().map(|place| place ^ step).collect::<Vec<_>>());
            }
            pairs.push(places.iter().copied().filter(|&place| !is_odd(selector, place)).collect());
        }
        Self(pairs)
    }

    /// The pairs that this op must work on, or `None` if it must go through the whole tile.
    pub fn pairs(&self, op: usize) -> Option<&[u32]> {
        self.0.get(op).map(Vec::as_slice).filter(|pairs| !pairs.is_empty())
    }
}
