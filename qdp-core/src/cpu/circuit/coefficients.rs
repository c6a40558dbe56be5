//! From features and weights to each row's coefficients, and from sensitivities back to gradients, all in float64.

use std::sync::atomic::{AtomicUsize, Ordering};

use qdp_kernels::circuit::{Coefficients, Export};

use super::addresses::row_at;
use super::fused::{Fuser, ROWS};
use super::lanes::Wide;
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
    let (count, first_bad) = (args.count as usize, AtomicUsize::new(usize::MAX));
    for_each(count.div_ceil(ROWS), ROWS * row_cost(level), |workers, group| {
        // SAFETY: the caller vouches for the addresses, and each group writes only its own rows of each array.
        let (imports, group) = unsafe {
            let row = |lane: usize| Row::<T>::new(level, args, (group * ROWS + lane).min(count - 1), rows, weights);
            (row_at(args.imports, 0, shared.nodes.len()), &std::array::from_fn::<_, ROWS, _>(row))
        };
        let live = &group[..ROWS.min(count - group[0].index)];
        if direction == Direction::Backward {
            vectorised!(workers, |simd| Fuser { simd, level, matrices }.backward(live));
            live.iter().for_each(|row| row.differentiate(args));
            return;
        }
        for row in live {
            let is_good = row.evaluate(imports) && matrices[0] == 1.0;
            row.table[0].set(if is_good { T::one() } else { T::nan() });
            if !is_good {
                first_bad.fetch_min(row.index, Ordering::Relaxed);
            }
        }
        vectorised!(workers, |simd| Fuser { simd, level, matrices }.forward(live));
    })?;
    Ok(Some(first_bad.into_inner()).filter(|&index| index < count))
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
