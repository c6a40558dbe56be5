//! What all of a call's kernels cost, as a number of amplitudes written.

use qdp_kernels::circuit::WINDOW_BITS;

use super::{CircuitOnCpu, TERM_COST, coefficients, entries, mixed, pass, products, readout};
use crate::backend::Work;
use crate::base::dtype::Precision;
use crate::compiler::ir::Readout;
use crate::compiler::{Direction, MatrixStep, Program};

impl CircuitOnCpu {
    /// The sum of the work. Starts, blocks, draws and density matrices are taken to be long, as their counts are rough.
    pub(super) fn cost(&self, direction: Direction, num_rows: usize) -> usize {
        if self.may_be_long() {
            return usize::MAX;
        }
        let Work { states, angles, .. } = self.work(direction, num_rows as f64);
        (states[0] + states[1] + angles) as usize
    }

    fn may_be_long(&self) -> bool {
        let Program { plan, tables, .. } = &*self.program;
        plan.readout.is_drawn()
            || tables.parts.is_some()
            || !tables.blocks.is_empty()
            || matches!(*plan.readout, Readout::DensityMatrix { .. })
            || self.program.has_start()
            || self.parts.iter().any(Self::may_be_long)
    }

    pub fn work(&self, direction: Direction, rows: f64) -> Work {
        let Program { plan, tables, target, .. } = &*self.program;
        let mut of_levels = tables.levels.each_ref().map(coefficients::row_cost);
        for matrix in &tables.matrices.all {
            of_levels[matrix.args.level as usize] += entries::row_cost(&matrix.args);
        }
        let of_steps: usize = tables.steps.iter().map(step_cost).sum();
        let (mut work, mut precision) = (Work { launches: 3.0, ..Work::default() }, target.precision);
        work.angles = of_levels[0] as f64 + rows * of_levels[1] as f64;
        let mut of_row = of_steps as f64 * if direction == Direction::Forward { 1.0 } else { 4.0 }
            + (tables.combinations[0].1.len() + plan.output_layout(Precision::Float32).1) as f64;

        let of_start = || if self.program.has_start() { crate::cpu::row_cost(plan, direction) } else { 0 };
        if let Some(parts) = &tables.parts {
            self.parts.iter().for_each(|part| work += part.work(direction, rows * parts.copies as f64));
        } else if let Some(cones) = &tables.cones {
            let shapes = self.parts.iter().zip(&cones.shapes);
            shapes.for_each(|(own, shape)| work += own.work(direction, rows * shape.count as f64));
        } else if let Some(mixed) = &tables.mixed {
            of_row += (of_start() + mixed::row_cost(mixed, direction)) as f64 + readout::row_cost(plan, tables);
            precision = mixed.precision;
            work.tiles = rows * f64::from(1 << (mixed.address_bits - mixed.tile_bits));
            work.launches += mixed.passes().count() as f64;
            work.stages = mixed.passes().map(|pass| pass.stages.len()).sum::<usize>() as f64;
        } else if !tables.passes.is_empty() {
            let of_sums = tables.parities.len() << (tables.position_bits - WINDOW_BITS);
            let of_passes = pass::amplitude_cost(tables.ops.len(), direction) << tables.position_bits;
            of_row += (of_start() + of_passes + of_sums) as f64 + readout::row_cost(plan, tables);
            work.tiles = rows * f64::from(1 << (tables.position_bits - tables.tile_bits));
            work.launches += (tables.passes.len() + tables.steps.len()) as f64;
            work.stages = tables.stages.len() as f64;
            self.parts.iter().for_each(|block| work += block.work(direction, 1.0));
        }
        work.states[precision as usize] += rows * of_row;
        work
    }
}

fn step_cost(MatrixStep { vectors, is_block, .. }: &MatrixStep) -> usize {
    if !is_block {
        return products::row_cost(vectors);
    }
    let gates = TERM_COST * f64::from(1 << vectors.matrix_bits);
    pass::amplitude_cost(gates as usize, Direction::Forward) << vectors.num_bits
}
