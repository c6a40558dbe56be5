//! The steps for dense matrices, which come between the passes over memory.

use qdp_kernels::matrix::{EntrySource, MatrixEntries, MatrixGradient, MatrixProduct, PARTIAL_ENTRIES, Vectors};

use super::{Chunk, Direction, Kernel, Run};
use crate::array::Rows;
use crate::base::error::Result;

/// The bytes of the gradient by one entry.
const GRADIENT_BYTES: usize = 16;

/// qdp-kernels/src/matrix.rs says what each does.
pub(crate) enum MatrixKernel<'a> {
    /// `inputs` are the features or the weights, and `first_row` is the number of the launch's first row.
    Entries {
        direction: Direction,
        args: MatrixEntries,
        inputs: &'a Rows<'a>,
        first_row: usize,
    },
    Product(MatrixProduct),
    Gradient(MatrixGradient),
}

/// A matrix whose entries are made once a call, or else for each row.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Matrix {
    /// How to make them, but for the addresses.
    pub args: MatrixEntries,
    /// Its first entry among those of its level and, if it has a gradient, among those that have one.
    pub entry: usize,
    pub gradient: Option<usize>,
}

/// The matrices of both levels.
#[derive(Debug, Default)]
pub(crate) struct Matrices {
    pub all: Vec<Matrix>,
    /// For each level, how many entries there are, and how many of them have a gradient.
    pub num_entries: [usize; 2],
    pub num_gradients: [usize; 2],
}

/// One use of a matrix. It is a shear if its source is not its target.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct MatrixStep {
    /// Its index among the matrices, or else among the blocks.
    pub matrix: usize,
    pub is_block: bool,
    /// For a block, whether its matrix is real, and whether a real start leaves the states real before it.
    pub is_real: bool,
    pub follows_real: bool,
    /// All but the count.
    pub vectors: Vectors,
    pub transposes: bool,
    pub conjugates: bool,
    /// Whether no later step uses the matrix. Going back, this one then starts its gradient.
    pub is_last_use: bool,
}

/// Addresses for each level, of which those that a run does not need are 0.
#[derive(Default)]
pub(super) struct MatrixBuffers {
    entries: [u64; 2],
    gradients: [u64; 2],
    partials: u64,
}

impl Run<'_> {
    /// `take` gives the address of so many bytes of the workspace, if they are needed.
    pub(super) fn lay_out_matrices(&self, rows: usize, take: &mut dyn FnMut(bool, usize) -> u64) -> MatrixBuffers {
        let (Matrices { num_entries, num_gradients, .. }, mut buffers) =
            (&self.program.tables.matrices, MatrixBuffers::default());
        let backward = self.direction == Direction::Backward;
        for (level, rows) in [1, rows].into_iter().enumerate() {
            buffers.entries[level] = take(true, rows * num_entries[level] * 2 * self.program.real_bytes());
            buffers.gradients[level] = take(backward, rows * num_gradients[level] * GRADIENT_BYTES);
        }
        let has_partials = backward && self.threads.is_none() && *num_gradients != [0; 2];
        MatrixBuffers { partials: take(has_partials, PARTIAL_ENTRIES * GRADIENT_BYTES), ..buffers }
    }
}

impl Chunk<'_> {
    /// Makes the entries of a level's matrices, once its values are known.
    pub(super) fn make_matrices(&self, level: usize) -> Result<()> {
        self.matrices_of(level).try_for_each(|args| self.launch_entries(Direction::Forward, args))
    }

    /// Carries the gradient by a level's entries to its uses, and to those of the rows and weights that have no node.
    pub(super) fn matrices_backward(
        &self,
        level: usize,
        [of_rows, of_weights]: [u64; 2],
        adds_to_rows: bool,
    ) -> Result<()> {
        self.matrices_of(level).filter(|args| args.gradient != 0).try_for_each(|args| {
            let (of_inputs, adds) = match args.source {
                EntrySource::Features => (of_rows, adds_to_rows.into()),
                EntrySource::Weights if of_weights == 0 => return Ok(()),
                _ => (of_weights, 0),
            };
            self.launch_entries(Direction::Backward, MatrixEntries { of_inputs, adds, ..args })
        })
    }

    pub(super) fn apply_matrix(&self, step: &MatrixStep, states: u64) -> Result<()> {
        self.launch_matrix(MatrixKernel::Product(self.product(step, states)))
    }

    /// Takes the states and their gradient back past a step, and adds its share of the gradient by its matrix.
    pub(super) fn undo_matrix(&self, step: &MatrixStep, [states, adjoints]: [u64; 2]) -> Result<()> {
        let undo = match step.vectors.source == step.vectors.target {
            true => self.adjoint_product(step, states),
            false => MatrixProduct { negates: 1, ..self.product(step, states) },
        };
        self.launch_matrix(MatrixKernel::Product(undo))?;
        self.add_matrix_gradient(step, [states, adjoints])?;
        self.launch_matrix(MatrixKernel::Product(self.adjoint_product(step, adjoints)))
    }

    /// The states are those before the step, and the adjoints are the gradient by those after it.
    pub(super) fn add_matrix_gradient(&self, step: &MatrixStep, [states, adjoints]: [u64; 2]) -> Result<()> {
        let (args, vectors) = (self.matrix(&self.run.program.tables.matrices.all[step.matrix]), self.vectors(step));
        if args.gradient == 0 {
            return Ok(());
        }
        let (left, right, vectors) =
            if step.transposes { (states, adjoints, reversed(vectors)) } else { (adjoints, states, vectors) };
        self.launch_matrix(MatrixKernel::Gradient(MatrixGradient {
            vectors,
            left,
            right,
            gradient: args.gradient,
            stride: args.gradient_stride,
            partials: self.buffers.matrices.partials,
            conjugates: u32::from(step.transposes != step.conjugates),
            adds: u32::from(!step.is_last_use || (args.level == 0 && !self.is_first)),
            ..MatrixGradient::default()
        }))
    }

    pub(super) fn adjoint_product(&self, step: &MatrixStep, states: u64) -> MatrixProduct {
        let (transposes, conjugates) = (!step.transposes, !step.conjugates);
        self.product(&MatrixStep { vectors: reversed(step.vectors), transposes, conjugates, ..*step }, states)
    }

    fn product(&self, step: &MatrixStep, states: u64) -> MatrixProduct {
        let MatrixEntries { entries, stride, .. } = self.matrix(&self.run.program.tables.matrices.all[step.matrix]);
        let (vectors, transposes, conjugates) = (self.vectors(step), step.transposes.into(), step.conjugates.into());
        MatrixProduct { vectors, states, entries, stride, transposes, conjugates, ..MatrixProduct::default() }
    }

    fn vectors(&self, step: &MatrixStep) -> Vectors {
        Vectors { count: self.inputs.rows.len() as u64, ..step.vectors }
    }

    fn matrices_of(&self, level: usize) -> impl Iterator<Item = MatrixEntries> {
        let all = self.run.program.tables.matrices.all.iter();
        all.filter(move |matrix| matrix.args.level as usize == level).map(|matrix| self.matrix(matrix))
    }

    /// The arguments that both directions share.
    fn matrix(&self, &Matrix { args, entry, gradient }: &Matrix) -> MatrixEntries {
        let (program, level, buffers) = (self.run.program, args.level as usize, self.buffers);
        let (Matrices { num_entries, num_gradients, .. }, own) = (&program.tables.matrices, &buffers.matrices);
        let gradient = gradient.filter(|_| self.run.direction == Direction::Backward);
        MatrixEntries {
            count: [1, self.inputs.rows.len() as u64][level],
            entries: own.entries[level] + (entry * 2 * program.real_bytes()) as u64,
            stride: [0, num_entries[1] as u64][level],
            gradient: gradient.map_or(0, |first| own.gradients[level] + (first * GRADIENT_BYTES) as u64),
            gradient_stride: [0, num_gradients[1] as u64][level],
            values: buffers.values[level],
            uses: buffers.uses[level],
            table: buffers.entries[level],
            num_entries: program.tables.levels[level].num_entries,
            ..args
        }
    }

    fn launch_entries(&self, direction: Direction, args: MatrixEntries) -> Result<()> {
        let inputs = if args.source == EntrySource::Weights { &self.inputs.weights } else { &self.inputs.rows };
        self.launch_matrix(MatrixKernel::Entries { direction, args, inputs, first_row: self.inputs.rows.first_row })
    }

    pub(super) fn launch_matrix(&self, kernel: MatrixKernel) -> Result<()> {
        (self.launch)(Kernel::Matrix(kernel))
    }
}

fn reversed(vectors: Vectors) -> Vectors {
    Vectors { source: vectors.target, target: vectors.source, ..vectors }
}
