//! A circuit's inputs: the named blocks of weights that it declares, and the arrays that a call gives it.

use std::collections::HashMap;
use std::ops::Range;

use qdp_kernels::readout::Draws;

use super::form::Listed;
use crate::array::{Place, Rows};
use crate::base::error::{Result, invalid};
use crate::base::numbers::with_commas;

/// The most features in a row, and the most weights in all of a circuit's blocks.
pub(super) const MOST_INPUTS: usize = 1 << 25;

/// Weights that have a name and a shape.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Block {
    /// Circuits that are joined share the blocks of one name.
    pub name: String,
    /// It is empty for a single weight.
    pub shape: Vec<usize>,
    /// The numbers of its weights among all of the circuit's, in row-major order.
    pub numbers: Range<usize>,
}

/// Blocks in the order in which they were declared.
#[derive(Debug, Clone, Default, PartialEq)]
pub(super) struct Blocks {
    all: Vec<Block>,
    by_name: HashMap<String, usize>,
}

impl Blocks {
    pub fn all(&self) -> &[Block] {
        &self.all
    }

    pub fn num_weights(&self) -> usize {
        self.all.last().map_or(0, |block| block.numbers.end)
    }

    pub fn declare(&mut self, name: &str, shape: &[usize]) -> Result<Range<usize>> {
        if let Some(known) = self.by_name.get(name).map(|&index| &self.all[index]) {
            if known.shape != shape {
                let [old, new] = [&known.shape[..], shape].map(as_tuple);
                return Err(invalid!(
                    "the weights '{name}' cannot have both the shapes {old} and {new}: give each block a name"
                ));
            }
            return Ok(known.numbers.clone());
        }
        let (first, count) = (self.num_weights(), shape.iter().fold(1, |count, &len| len.saturating_mul(count)));
        if count > MOST_INPUTS - first {
            return Err(invalid!("a circuit holds at most {} weights", with_commas(MOST_INPUTS)));
        }
        self.by_name.insert(name.into(), self.all.len());
        self.all.push(Block { name: name.into(), shape: shape.into(), numbers: first..first + count });
        Ok(first..first + count)
    }

    pub fn truncate(&mut self, len: usize) {
        self.all.drain(len.min(self.all.len())..).for_each(|block| _ = self.by_name.remove(&block.name));
    }

    /// The block of the weight with this number.
    pub fn holding(&self, number: usize) -> &Block {
        &self.all[self.all.partition_point(|block| block.numbers.end <= number)]
    }

    /// The weight with this number, as in `layers[1, 0]`.
    pub fn name_of(&self, number: usize) -> String {
        let block = self.holding(number);
        let (shape, offset) = (&block.shape, number - block.numbers.start);
        let indices = (0..shape.len()).map(|axis| offset / shape[axis + 1..].iter().product::<usize>() % shape[axis]);
        if shape.is_empty() { block.name.clone() } else { format!("{}[{}]", block.name, Listed(indices, ", ")) }
    }
}

fn as_tuple(shape: &[usize]) -> String {
    format!("({}{})", Listed(shape, ", "), if shape.len() == 1 { "," } else { "" })
}

/// The arrays of one call.
#[derive(Debug, Clone)]
pub struct Inputs<'a> {
    pub(crate) rows: Rows<'a>,
    /// Without weights, this is one row of no values.
    pub(crate) weights: Rows<'a>,
    pub(crate) seed: u64,
    /// Where each row's own seed and number are: the address that row 0 would have, so that parts of a call share it.
    pub(crate) row_seeds: Option<(u64, Place)>,
}

const ROW_SEED_BYTES: usize = size_of::<[u64; 2]>();

impl<'a> Inputs<'a> {
    /// Rows, with no weights and a seed of 0. A circuit that reads no row takes rows of no values.
    pub fn new(rows: Rows<'a>) -> Self {
        Self { rows, weights: Rows::without_values(1), seed: 0, row_seeds: None }
    }

    /// Gives all of a circuit's weights their values: one row of them or, if the plan has
    /// [weights by row](super::Plan::with_weights_by_row), one for each row.
    pub fn with_weights(self, weights: Rows<'a>) -> Self {
        if weights.width() == 0 { self } else { Self { weights, ..self } }
    }

    /// Seeds a read-out's draws, which then depend only on the row's number.
    pub fn with_seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// Gives each row two 64-bit words, which it takes for the seed and for its own number in draws. They lie on the
    /// executable's device and are read when the kernels run, so a recorded program can draw anew.
    #[doc(hidden)]
    pub fn with_row_seeds(self, seeds: &Rows<'a>) -> Result<Self> {
        let is_aligned = seeds.start.addr().is_multiple_of(align_of::<u64>());
        if (seeds.len(), seeds.row_bytes()) != (self.rows.len(), ROW_SEED_BYTES) || !seeds.is_packed() || !is_aligned {
            return Err(invalid!("the seeds must be a packed array with two 64-bit words for each row"));
        }
        let of_row_zero = seeds.row_address(0).wrapping_sub((self.rows.first_row * ROW_SEED_BYTES) as u64);
        Ok(Self { row_seeds: Some((of_row_zero, seeds.place())), ..self })
    }

    /// What a kernel needs to make so many draws for each of these rows.
    pub(crate) fn draws(&self, shots: usize) -> Draws {
        let [first_row, count, shots] = [self.rows.first_row, self.rows.len(), shots].map(|number| number as u64);
        let row_seeds = self.row_seeds.map_or(0, |seeds| seeds.0.wrapping_add(first_row * ROW_SEED_BYTES as u64));
        Draws { seed: self.seed, row_seeds, first_row, count, shots }
    }
}
