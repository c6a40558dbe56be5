//! One row of a level: the values of its nodes, and the derivatives by them.

use std::cell::Cell;

use qdp_kernels::circuit::{Coefficients, Factor, NONE, Node, NodeKind};

use super::addresses::row_at;
use super::lanes::Wide;
use crate::array::Rows;
use crate::compiler::Level;

/// One row's part of each array. Those that a direction does not use are empty.
pub(super) struct Row<'a, T> {
    level: &'a Level,
    pub index: usize,
    rows: &'a Rows<'a>,
    weights: &'a Rows<'a>,
    values: &'a [Cell<f64>],
    pub table: &'a [Cell<T>],
    pub sensitivities: &'a [Cell<T>],
    pub uses: &'a [Cell<f64>],
    pub exports: &'a [Cell<f64>],
    of_rows: &'a [Cell<T>],
    /// The weights' gradient is float32 or float64. The view of the other type is empty.
    of_weights: (&'a [Cell<f32>], &'a [Cell<f64>]),
}

impl<'a, T: Wide> Row<'a, T> {
    /// # Safety
    /// As for `row_at`, for this row of each of the arrays.
    #[inline]
    pub unsafe fn new(level: &'a Level, args: &Coefficients, index: usize, rows: &'a Rows, weights: &'a Rows) -> Self {
        let num_sensitivities = if args.level == 0 { level.num_uses } else { args.num_sensitivities };
        let (single, double) = if args.single_weights == 0 { (0, args.of_weights) } else { (args.of_weights, 0) };
        // SAFETY: the caller's promise is passed on.
        unsafe {
            Self {
                level,
                index,
                rows,
                weights,
                values: row_at(args.values, index, level.nodes.len()),
                table: row_at(args.table, index, args.num_entries as usize),
                sensitivities: row_at(args.sensitivities, index, num_sensitivities as usize),
                uses: row_at(args.uses, index, level.num_uses as usize),
                exports: row_at(args.exports, index, args.num_exports as usize),
                of_rows: row_at(args.of_rows, index, rows.width()),
                of_weights: (row_at(single, index, weights.width()), row_at(double, index, weights.width())),
            }
        }
    }

    #[inline(always)]
    pub fn value(&self, slot: u32) -> f64 {
        self.values[slot as usize].get()
    }

    #[inline(always)]
    pub fn angle(&self, factor: &Factor) -> f64 {
        f64::from(factor.scale) * self.value(factor.source)
    }

    /// Works out the nodes' values, and returns whether the features and the weights are finite.
    #[inline]
    pub fn evaluate(&self, imports: &[Cell<f64>]) -> bool {
        let mut first = 0;
        for (kind, columns) in &self.level.leaves {
            let own = &self.values[first..][..columns.len()];
            // SAFETY: cells are laid out as their values, and nothing else uses these while the slice lives.
            let own = unsafe { std::slice::from_raw_parts_mut(own.as_ptr().cast::<f64>().cast_mut(), own.len()) };
            if *kind == NodeKind::Feature { self.rows } else { self.weights }.read(self.index, columns.start, own);
            first += columns.len();
        }
        let is_good = self.values[..first].iter().fold(true, |is_good, value| is_good & value.get().is_finite());
        for &Node { kind, slot, operands: [a, b], .. } in &self.level.nodes[first..] {
            self.values[slot as usize].set(match kind {
                NodeKind::Constant => f64::from_bits(u64::from(b) << 32 | u64::from(a)),
                NodeKind::Import => imports[a as usize].get(),
                _ => kind.value(self.value(a), self.value(b)),
            });
        }
        is_good
    }

    /// Carries the derivatives by the factors' angles back through the nodes.
    #[inline]
    pub fn differentiate(&self, args: &Coefficients) {
        let adds_to_rows = args.adds_to_rows != 0;
        for &Node { kind, slot, operands: [a, b], operand_uses, uses: [first, end] } in self.level.nodes.iter().rev() {
            let sum = self.uses[first as usize..end as usize].iter().fold(0.0, |sum, share| sum + share.get());
            match kind {
                NodeKind::Feature => {
                    self.of_rows[a as usize].update(|old| T::of(if adds_to_rows { old.into() + sum } else { sum }))
                }
                NodeKind::Weight => {
                    let total = |old: f64| if args.adds_to_weights == 0 { sum } else { old + sum };
                    self.of_weights.0.get(a as usize).inspect(|single| single.update(|old| total(old.into()) as f32));
                    self.of_weights.1.get(a as usize).inspect(|double| double.update(total));
                }
                NodeKind::Import if b != NONE => self.exports[b as usize].set(sum),
                NodeKind::Import | NodeKind::Constant => {}
                _ => {
                    let by = kind.gradients(self.value(a), self.value(b), self.value(slot), sum);
                    let used = operand_uses.into_iter().zip(by).filter(|(index, _)| *index != NONE);
                    used.for_each(|(index, by)| self.uses[index as usize].set(by));
                }
            }
        }
    }
}
