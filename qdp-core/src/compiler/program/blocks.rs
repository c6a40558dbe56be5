//! The steps for blocks. Each has a program of its own that makes its matrix once a call, and a product takes the
//! states from one buffer to another.

use qdp_kernels::gemm::{GEMM_PARTIAL_ENTRIES, Gemm, GemmAxis, GemmMatrix, Identity};

use super::{Buffers, Chunk, Direction, Kernel, MatrixStep, Program, Run};
use crate::array::Rows;
use crate::base::error::Result;
use crate::compiler::ir::Inputs;

/// Addresses, of which those that a run does not need are 0.
#[derive(Default)]
pub(super) struct BlockBuffers {
    /// For each block, the state that stands for its matrix, and the gradient by that.
    matrices: Vec<[u64; 2]>,
    partials: u64,
    /// The blocks' programs take turns in it.
    workspace: u64,
    /// A second place for the states.
    pub spare: u64,
}

impl Program {
    /// Whether the first product reads the start where it was made, so that the first pass has nothing to do. A bad
    /// row is NaN there, and a bad weight makes every block NaN.
    pub fn skips_first_pass(&self) -> bool {
        let (tables, Some(first)) = (&self.tables, self.tables.passes.first()) else { return false };
        self.has_start()
            && !first.changes_state
            && !first.steps.is_empty()
            && tables.start_basis == first.basis
            && tables.matrices.all.is_empty()
    }
}

impl<'a> Run<'a> {
    fn of_block(&self, number: usize, direction: Direction) -> Run<'a> {
        Run { program: &self.program.tables.blocks[number], direction, ..*self }
    }

    /// `take` gives the address of so many bytes of the workspace, if they are needed.
    pub(super) fn lay_out_blocks(&self, states_bytes: usize, take: &mut dyn FnMut(bool, usize) -> u64) -> BlockBuffers {
        let (blocks, backward) = (&self.program.tables.blocks, self.direction == Direction::Backward);
        if blocks.is_empty() {
            return BlockBuffers::default();
        }
        let bytes = |number| {
            let directions = [Direction::Forward, self.direction].into_iter();
            directions.map(move |direction| self.of_block(number, direction).lay_out(0, 1).end as usize)
        };
        let partials_bytes = GEMM_PARTIAL_ENTRIES * self.program.target.precision.amplitude_bytes();
        BlockBuffers {
            matrices: blocks
                .iter()
                .map(|it| [true, backward].map(|is_needed| take(is_needed, it.result_bytes())))
                .collect(),
            partials: take(backward && self.threads.is_none(), partials_bytes),
            workspace: take(true, (0..blocks.len()).flat_map(bytes).max().unwrap_or(0)),
            spare: take(blocks.len() > usize::from(self.program.skips_first_pass()), states_bytes),
        }
    }
}

impl Chunk<'_> {
    pub(super) fn make_blocks(&self) -> Result<()> {
        (0..self.buffers.blocks.matrices.len()).try_for_each(|number| {
            self.with_block(number, Direction::Forward, |own| {
                let bits = own.run.program.plan.num_qubits as u32 / 2;
                (own.launch)(Kernel::Identity(Identity { matrix: own.buffers.start, bits }))?;
                own.read_out(own.buffers.states)
            })
        })
    }

    /// Adds what comes through the blocks' matrices to the gradient by the weights. That overwrites the matrices.
    pub(super) fn blocks_backward(&self, of_weights: u64) -> Result<()> {
        let mut trained = self.buffers.blocks.matrices.iter().enumerate().filter(|it| self.is_trained(it.0));
        trained.try_for_each(|(number, &[_, of_matrix])| {
            self.with_block(number, Direction::Backward, |own| {
                own.backward(of_matrix, 0, 0)?;
                own.export()?;
                own.shared_backward(of_weights)
            })
        })
    }

    fn is_trained(&self, number: usize) -> bool {
        self.needs[1] && self.run.program.tables.blocks[number].tables.num_sensitivities > 0
    }

    /// Calls `work` with a block's one row, once its values are known. It reports no bad row, since this program checks
    /// its angles.
    fn with_block(&self, index: usize, direction: Direction, work: impl FnOnce(&Chunk) -> Result<()>) -> Result<()> {
        let (run, BlockBuffers { matrices, workspace, .. }) =
            (&self.run.of_block(index, direction), &self.buffers.blocks);
        let own = Chunk {
            run,
            launch: &|kernel| {
                (self.launch)(Kernel::OfPart { index, first_row: None, copies: 1, kernel: kernel.into() })
            },
            buffers: &Buffers { states: matrices[index][0], ..run.lay_out(*workspace, 1) },
            inputs: Inputs::new(Rows::without_values(1)).with_weights(self.inputs.weights.clone()),
            is_first: true,
            needs: [false, true],
        };
        own.prepare().and_then(|()| work(&own))
    }

    pub(super) fn apply_block(&self, step: &MatrixStep, [before, after]: [u64; 2]) -> Result<()> {
        let (matrix, states) = (self.matrix_of(step, 0), self.vectors_at(step, [before, after]));
        (self.launch)(Kernel::Gemm(product([states[0], matrix.transposed(), states[1]])))
    }

    /// Multiplies by the adjoint, which takes either the states or the gradient by them back past the block.
    pub(super) fn undo_block(&self, step: &MatrixStep, [before, after]: [u64; 2]) -> Result<()> {
        let (matrix, states) = (self.matrix_of(step, 0), self.vectors_at(step, [before, after]));
        (self.launch)(Kernel::Gemm(product([states[1], matrix.conjugated(), states[0]])))
    }

    /// The states are those before the block, and the adjoints are the gradient by those after it.
    pub(super) fn add_block_gradient(&self, step: &MatrixStep, states_and_adjoints: [u64; 2]) -> Result<()> {
        if !self.is_trained(step.matrix) {
            return Ok(());
        }
        let [states, adjoints] = self.vectors_at(step, states_and_adjoints).map(GemmMatrix::transposed);
        let sum = product([adjoints, states.conjugated(), self.matrix_of(step, 1).transposed()]);
        (self.launch)(Kernel::Gemm(Gemm {
            partials: self.buffers.blocks.partials,
            adds: (!self.is_first).into(),
            ..sum
        }))
    }

    /// The matrix, or else the gradient by it, with a line for each of a vector's values before the block. Of the
    /// gradient by something real, only the real part counts.
    fn matrix_of(&self, step: &MatrixStep, which: usize) -> GemmMatrix {
        let bits = step.vectors.matrix_bits;
        GemmMatrix {
            start: self.buffers.blocks.matrices[step.matrix][which],
            axes: [bits, 0].map(|stride_bits| GemmAxis::new(1 << bits, &[], stride_bits)),
            conjugates: 0,
            is_real: step.is_real.into(),
        }
    }

    /// Arrays like the states before the block and after it, with a line for each vector.
    fn vectors_at(&self, step: &MatrixStep, starts: [u64; 2]) -> [GemmMatrix; 2] {
        let vectors = &step.vectors;
        let (own, others) = vectors.steps[..vectors.num_bits as usize].split_at(vectors.matrix_bits as usize);
        let axes = [
            GemmAxis::new(self.inputs.rows.len() << others.len(), others, vectors.num_bits),
            GemmAxis::new(1 << own.len(), own, 0),
        ];
        let is_real = [true, step.is_real].map(|is_real| (is_real && step.follows_real && self.starts_real()).into());
        [0, 1].map(|side| GemmMatrix { start: starts[side], axes, conjugates: 0, is_real: is_real[side] })
    }
}

fn product([left, right, result]: [GemmMatrix; 3]) -> Gemm {
    Gemm { left, right, result, scale: 1.0, ..Gemm::default() }
}
