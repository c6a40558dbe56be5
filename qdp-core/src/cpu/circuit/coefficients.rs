//! From features and weights to each row's coefficients, and from sensitivities back to gradients, all in float64.

use std::sync::atomic::{AtomicUsize, Ordering};

use qdp_kernels::circuit::{Coefficients, Export};

use super::addresses::row_at;
use super::fused::{Fuser, ROWS};
use super::lanes::Wide;
use super::pass::lanes_of;
use super::row::Row;
use super::tasks::for_each;
use crate::array::Rows;
use crate::base::error::Result;
use crate::compiler::Direction;
use crate::compiler::{Level, Tables};
use crate::cpu::simd::vectorised;

/// The time that one row of a level takes, counted in amplitudes written.
pub(super) fn row_cost(level: &Level) -> usize {
    16 * (level.nodes.len() + level.factors.len())
}

/// Gives the index of the first bad row.
///
/// # Safety
/// The addresses must be valid, as `addresses.rs` describes.
pub(super) unsafe fn run<T: Wide>(
    tables: &Tables,
    direction: Direction,
    args: &Coefficients,
    rows: &Rows,
    weights: &Rows,
) -> Result<Option<usize>> {
    let (shared, level) = (&tables.levels[0], &tables.levels[args.level as usize]);
    let matrices = match args.matrices {
        0 => &tables.constants,
        // SAFETY: that is the shared level's table, which nothing writes now.
        table => unsafe { std::slice::from_raw_parts(table as *const f64, shared.num_entries as usize) },
    };
    if level.is_empty() && direction == Direction::Forward && matrices[0] == 1.0 {
        // SAFETY: the caller vouches for the tables.
        let tables = unsafe { row_at::<T>(args.table, 0, args.count as usize * args.num_entries as usize) };
        tables.iter().step_by(args.num_entries as usize).for_each(|first| first.set(T::one()));
        return Ok(None);
    }
    let (count, first_bad) = (args.count as usize, &AtomicUsize::new(usize::MAX));
    for_each(count.div_ceil(ROWS), ROWS * row_cost(level), |workers, group| {
        let (first, end) = (group * ROWS, count.min((group + 1) * ROWS));
        vectorised!(workers, |simd| for first in (first..end).step_by(lanes_of::<f64, _>(simd)) {
            // SAFETY: the caller vouches for the addresses, and each group writes only its own rows of each array.
            let (imports, group) = unsafe {
                let row = |lane: usize| Row::<T>::new(level, args, (first + lane).min(end - 1), rows, weights);
                (row_at(args.imports, 0, shared.nodes.len()), &std::array::from_fn(row))
            };
            let live = &group[..lanes_of::<f64, _>(simd).min(end - first)];
            let mut fuser = Fuser::new(simd, level, matrices, group, live.len());
            if direction == Direction::Backward {
                fuser.backward();
                live.iter().for_each(|row| row.differentiate(args));
                continue;
            }
            let bad: u32 = live.iter().enumerate().map(|(lane, row)| u32::from(!row.evaluate(imports)) << lane).sum();
            let bad = bad | fuser.forward();
            for (lane, row) in live.iter().enumerate() {
                let is_good = bad >> lane & 1 == 0 && matrices[0] == 1.0;
                row.table[0].set(if is_good { T::one() } else { T::nan() });
                if !is_good {
                    first_bad.fetch_min(row.index, Ordering::Relaxed);
                }
            }
        })
    })?;
    Ok(Some(first_bad.load(Ordering::Relaxed)).filter(|&index| index < count))
}

/// # Safety
/// The addresses must be valid, as `addresses.rs` describes.
pub(super) unsafe fn export(tables: &Tables, args: &Export) -> Result<()> {
    // SAFETY: the caller vouches for the uses.
    let uses = unsafe { row_at::<f64>(args.uses, 0, tables.levels[0].num_uses as usize) };
    let totals = || tables.export_targets.iter().map(|&target| &uses[target as usize]);
    // Each sum starts from the earlier chunks' total, so that the result does not depend on where chunks end.
    let mut sums: Vec<_> = totals().map(|total| if args.adds != 0 { total.get() } else { 0.0 }).collect();
    for row in 0..args.count as usize {
        // SAFETY: the caller vouches for the exports.
        let exports = unsafe { row_at::<f64>(args.exports, row, sums.len()) };
        sums.iter_mut().zip(exports).for_each(|(sum, export)| *sum += export.get());
    }
    totals().zip(sums).for_each(|(total, sum)| total.set(sum));
    Ok(())
}
