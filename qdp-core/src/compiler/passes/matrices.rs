//! The part of `emit` that lists the dense matrices, each once, and the steps that use them.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::sync::Arc;

use qdp_kernels::matrix::{EntrySource, MatrixEntries};

use super::levels::Levels;
use super::map_addresses::AddressedDense;
use crate::base::error::{Result, invalid};
use crate::base::interrupt;
use crate::base::numbers::with_commas;
use crate::compiler::ir::{Entries, Numbers};
use crate::compiler::program::{Matrices, Matrix, MatrixStep};

/// The kernels count a level's real numbers in 32 bits.
const MOST_ENTRIES: usize = 1 << 30;

#[derive(Default)]
pub(crate) struct MatrixTables {
    matrices: Matrices,
    indices: HashMap<Arc<Entries>, usize>,
    steps: Vec<MatrixStep>,
}

impl MatrixTables {
    /// Returns the steps' indices.
    pub fn add_steps(&mut self, ops: Vec<AddressedDense>, levels: &mut Levels) -> Result<Range<usize>> {
        let first = self.steps.len();
        for AddressedDense { op, vectors } in ops {
            let (transposes, conjugates) = (op.is_adjoint, op.is_adjoint);
            let step = MatrixStep { vectors, transposes, conjugates, ..MatrixStep::default() };
            if let Numbers::Block { number, checks, .. } = &op.entries.numbers {
                levels.add_checks(checks);
                self.steps.push(MatrixStep { matrix: *number, is_block: true, ..step });
            } else {
                self.add_step(op.entries, step, levels)?;
            }
        }
        Ok(first..self.steps.len())
    }

    /// Fills in the step's matrix.
    pub fn add_step(&mut self, entries: Arc<Entries>, step: MatrixStep, levels: &mut Levels) -> Result<()> {
        self.add(entries, levels).map(|matrix| self.steps.push(MatrixStep { matrix, ..step }))
    }

    /// Returns the matrix's index.
    fn add(&mut self, entries: Arc<Entries>, levels: &mut Levels) -> Result<usize> {
        interrupt::check()?;
        if let Some(&index) = self.indices.get(&entries) {
            return Ok(index);
        }
        let (len, Matrices { all, num_entries, num_gradients }) = (entries.len(), &mut self.matrices);
        if num_entries[0] + num_entries[1] + len > MOST_ENTRIES {
            return Err(invalid!("a circuit's matrices hold at most {} entries", with_commas(MOST_ENTRIES)));
        }
        let (level, source, first) = levels.add_numbers(&entries.numbers);
        let varies = source != EntrySource::Constants;
        let is_checked = varies && !entries.is_column && !entries.is_change;
        let args = MatrixEntries {
            level: level as u32,
            source,
            first,
            len: len as u32,
            parts: entries.parts as u32,
            normalises: u32::from(entries.is_column && !entries.is_change),
            checked_bits: if is_checked { len.ilog2() / 2 } else { 0 },
            ..MatrixEntries::default()
        };
        all.push(Matrix { args, entry: num_entries[level], gradient: varies.then_some(num_gradients[level]) });
        num_entries[level] += len;
        num_gradients[level] += if varies { len } else { 0 };
        self.indices.insert(entries, all.len() - 1);
        Ok(all.len() - 1)
    }

    pub fn finish(mut self) -> (Matrices, Vec<MatrixStep>) {
        let mut seen = HashSet::new();
        self.steps.iter_mut().rev().for_each(|step| step.is_last_use = seen.insert((step.is_block, step.matrix)));
        (self.matrices, self.steps)
    }
}
