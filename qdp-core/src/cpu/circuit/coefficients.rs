//! From features and weights to each row's coefficients, and from moments back to gradients, all in float64.

use std::cell::Cell;

use num_complex::Complex64;
use qdp_kernels::circuit::{Coefficients, Export, Factor, FactorKind, Fused, NONE, Node};

use super::lanes::Wide;
use super::{for_each_index, row_at};
use crate::array::Rows;
use crate::base::error::Result;
use crate::base::turns::to_turns;
use crate::plan::circuit::{Function, Level, Program};
use crate::plan::{IDENTITY, Matrix, adjoint, product, rotation_matrix};
use crate::stages::Direction;

/// Gives the index of the first bad row.
///
/// # Safety
/// As for `launch_in`.
pub(super) unsafe fn run<T: Wide>(
    program: &Program,
    direction: Direction,
    args: &Coefficients,
    rows: &Rows,
    weights: &Rows,
) -> Result<Option<usize>> {
    let (shared, level) = (&program.levels[0], &program.levels[args.level as usize]);
    let matrices = match args.matrices {
        0 => &program.constants,
        // SAFETY: that is the shared level's table, which nothing writes now.
        table => unsafe { std::slice::from_raw_parts(table as *const f64, shared.num_entries as usize) },
    };
    for_each_index(args.count as usize, 16 * level.nodes.len() + 128 * level.factors.len(), |_, index| {
        // SAFETY: the caller vouches for the addresses, and each index writes only its own row of each array.
        unsafe {
            let values = row_at(args.values, index, level.nodes.len());
            let row = Row { level, args, index, rows, weights, matrices, values };
            match direction {
                Direction::Forward => return row.forward::<T>(row_at(args.imports, 0, shared.nodes.len())),
                Direction::Backward => row.backward::<T>(),
            }
        }
        true
    })
}

struct Row<'a> {
    level: &'a Level,
    args: &'a Coefficients,
    index: usize,
    rows: &'a Rows<'a>,
    weights: &'a Rows<'a>,
    matrices: &'a [f64],
    values: &'a [Cell<f64>],
}

impl Row<'_> {
    /// This row's part of an array, as `row_at` gives it.
    unsafe fn own<'a, V>(&self, address: u64, len: u32) -> &'a [Cell<V>] {
        // SAFETY: the caller's promise is passed on.
        unsafe { row_at(address, self.index, len as usize) }
    }

    fn value(&self, slot: u32) -> f64 {
        self.values[slot as usize].get()
    }

    fn factors(&self, fused: &Fused) -> &[Factor] {
        &self.level.factors[fused.factors[0] as usize..fused.factors[1] as usize]
    }

    fn angle(&self, factor: &Factor) -> f64 {
        f64::from(factor.scale) * self.value(factor.source)
    }

    fn matrix(&self, factor: &Factor) -> Matrix {
        match factor.kind {
            FactorKind::Matrix => bytemuck::cast_slice(&self.matrices[factor.source as usize..][..8])[0],
            kind => rotation_matrix(kind, self.angle(factor)),
        }
    }

    /// Returns whether the row is good.
    unsafe fn forward<T: Wide>(&self, imports: &[Cell<f64>]) -> bool {
        // SAFETY: the caller vouches for the table.
        let (table, mut is_good) =
            (unsafe { self.own::<T>(self.args.table, self.args.num_entries) }, self.matrices[0] == 1.0);
        for &Node { kind, slot, operands: [a, b], .. } in &self.level.nodes {
            self.values[slot as usize].set(match kind {
                Node::CONSTANT => f64::from_bits(u64::from(b) << 32 | u64::from(a)),
                Node::IMPORT => imports[a as usize].get(),
                Node::FEATURE | Node::WEIGHT => {
                    let mut value = [0.0];
                    if kind == Node::FEATURE { self.rows } else { self.weights }
                        .read(self.index, a as usize, &mut value);
                    is_good &= value[0].is_finite();
                    value[0]
                }
                _ => Function::ALL[(kind - Node::FUNCTIONS) as usize].value(self.value(a), self.value(b)),
            });
        }
        is_good &=
            self.level.factors.iter().all(|factor| factor.kind == FactorKind::Matrix || self.angle(factor).is_finite());
        for fused in &self.level.fused {
            let (factors, entries) = (self.factors(fused).iter(), &table[fused.entry as usize..]);
            if fused.is_term != 0 {
                entries[0].set(T::from_turns(
                    factors.fold(fused.turns, |sum, factor| sum.wrapping_add(to_turns(self.angle(factor)))),
                ));
            } else {
                let matrix =
                    factors.map(|factor| self.matrix(factor)).reduce(|earlier, later| product(&later, &earlier));
                let parts: [f64; 8] = bytemuck::cast(matrix.unwrap_or(IDENTITY));
                entries.iter().zip(parts).for_each(|(entry, part)| entry.set(T::of(part)));
            }
        }
        table[0].set(if is_good { T::one() } else { T::nan() });
        is_good
    }

    unsafe fn backward<T: Wide>(&self) {
        let (args, num_weights) = (self.args, self.weights.width() as u32);
        let num_moments = if args.level == 0 { self.level.num_uses } else { args.num_moments };
        // SAFETY: the caller vouches for the arrays. The weights' gradient is written through the view of its type.
        let (moments, uses, exports, of_rows, of_weights) = unsafe {
            (
                self.own::<T>(args.moments, num_moments),
                self.own::<f64>(args.uses, self.level.num_uses),
                self.own::<f64>(args.exports, args.num_exports),
                self.own::<T>(args.of_rows, self.rows.width() as u32),
                match args.single_weights {
                    0 => (&[][..], self.own::<f64>(args.of_weights, num_weights)),
                    _ => (self.own::<f32>(args.of_weights, num_weights), &[][..]),
                },
            )
        };
        for fused in self.level.fused.iter().filter(|fused| fused.moment != NONE) {
            let moment = |index: usize| {
                if index == 0 || fused.is_term == 0 { moments[fused.moment as usize + index].get().into() } else { 0.0 }
            };
            self.carry_back(fused, [0, 1, 2, 3].map(moment), uses, exports);
        }
        for &Node { kind, slot, operands: [a, b], operand_uses, uses: [first, end] } in self.level.nodes.iter().rev() {
            let sum = uses[first as usize..end as usize].iter().fold(0.0, |sum, share| sum + share.get());
            match kind {
                Node::FEATURE => {
                    of_rows[a as usize].update(|old| T::of(if args.adds_to_rows != 0 { old.into() + sum } else { sum }))
                }
                Node::WEIGHT => {
                    of_weights.0.get(a as usize).inspect(|single| single.set(sum as f32));
                    of_weights.1.get(a as usize).inspect(|double| double.set(sum));
                }
                Node::IMPORT if b != NONE => exports[b as usize].set(sum),
                Node::IMPORT | Node::CONSTANT => {}
                _ => {
                    let by = Function::ALL[(kind - Node::FUNCTIONS) as usize].derivatives(
                        self.value(a),
                        self.value(b),
                        self.value(slot),
                    );
                    let used = operand_uses.into_iter().zip(by).filter(|(index, _)| *index != NONE);
                    used.for_each(|(index, by)| uses[index as usize].set(sum * by));
                }
            }
        }
    }

    /// A gate's moments form a Hermitian matrix H, such that the derivative by a rotation at its end is
    /// `scale * tr(G H)`. H is carried back through the factors.
    fn carry_back(&self, fused: &Fused, [zero, one, x, y]: [f64; 4], uses: &[Cell<f64>], exports: &[Cell<f64>]) {
        let below = Complex64::new(x, y) / 2.0;
        let mut h = [[zero.into(), below.conj()], [below, one.into()]];
        for (index, factor) in self.factors(fused).iter().enumerate().rev() {
            let moments @ [zero, one, x, y] = [h[0][0].re, h[1][1].re, 2.0 * h[1][0].re, 2.0 * h[1][0].im];
            let put = |trace: f64| uses[factor.derivative as usize].set(f64::from(factor.scale) * trace);
            match factor.kind {
                _ if factor.derivative == NONE => {}
                FactorKind::Matrix => exports[factor.derivative as usize..]
                    .iter()
                    .zip(moments)
                    .for_each(|(export, moment)| export.set(moment)),
                FactorKind::X => put(x),
                FactorKind::Y => put(y),
                FactorKind::Z => put(zero - one),
                FactorKind::Identity => put(zero + one),
                FactorKind::One => put(one),
            }
            if index > 0 && fused.is_term == 0 {
                let matrix = self.matrix(factor);
                h = product(&adjoint(&matrix), &product(&h, &matrix));
            }
        }
    }
}

/// # Safety
/// As for `launch_in`.
pub(super) unsafe fn export(program: &Program, args: &Export) -> Result<()> {
    // SAFETY: the caller vouches for the uses.
    let uses = unsafe { row_at::<f64>(args.uses, 0, program.levels[0].num_uses as usize) };
    let totals = || program.export_targets.iter().map(|&target| &uses[target as usize]);
    // Going on from the earlier chunks' sums gives the same bits wherever the chunks end.
    let mut sums: Vec<_> = totals().map(|total| if args.adds != 0 { total.get() } else { 0.0 }).collect();
    for row in 0..args.count as usize {
        // SAFETY: the caller vouches for the exports.
        let exports = unsafe { row_at::<f64>(args.exports, row, sums.len()) };
        sums.iter_mut().zip(exports).for_each(|(sum, export)| *sum += export.get());
    }
    totals().zip(sums).for_each(|(total, sum)| total.set(sum));
    Ok(())
}
