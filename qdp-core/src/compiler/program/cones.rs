//! A program whose read-out is made of those of its light cones.
//!
//! The program itself only works out the circuit's values. The cones of one shape are further rows of another program,
//! which is fed those values as its weights. Its *joints* then multiply their results together.

use std::ops::Range;
use std::sync::Arc;

use qdp_kernels::parts::{
    Interleave, Kronecker, Multiply, OUTCOME_WORD_BITS, ProductTerm, Reseed, Spot, SpotArray, SumOfProducts,
};

use super::parts::PartBuffers;
use super::{Chunk, Direction, Kernel, Launch, PartsKernel, Program, Run};
use crate::array::{Gradient, Rows};
use crate::base::dtype::DType;
use crate::base::error::Result;
use crate::compiler::ir::Inputs;

#[derive(Debug, Default)]
pub(crate) struct Cones {
    pub shapes: Vec<ConesOfShape>,
    /// The feeds that must be finite: some values, and then some of the cones' results.
    pub checks: Range<u32>,
    pub faults: Range<u32>,
    /// For each direction.
    pub joints: [Vec<Joint>; 2],
    /// Whether any output is made of the results of several cones.
    pub multiplies: bool,
    pub sums: Vec<SumOfProducts>,
    pub terms: Vec<ProductTerm>,
    /// The words of 8 bytes that a row's results and their products take.
    pub num_words: usize,
}

#[derive(Debug)]
pub(crate) struct ConesOfShape {
    pub program: Arc<Program>,
    /// It seeds the cones' draws, which are then the same for each of their derivatives.
    pub number: u32,
    pub count: usize,
    /// Those of each cone in turn.
    pub feeds: Range<u32>,
    /// Where their results begin, as for a [`Spot`].
    pub start: usize,
}

#[derive(Debug, Clone)]
pub(crate) enum Joint {
    /// Works out these of the sums.
    Multiply(Range<usize>),
    Kronecker {
        direction: Direction,
        spots: [Spot; 3],
        masks: [u32; 2],
        is_complex: bool,
        adds: bool,
    },
    /// Puts the bits of a shape's samples in these of the places.
    Interleave {
        shape: usize,
        places: Range<usize>,
    },
}

impl Cones {
    /// Makes room for so many more bytes in each row, and gives their start. Any amplitude is aligned there.
    pub fn take(&mut self, bytes: usize) -> usize {
        let start = self.num_words;
        self.num_words += 2 * bytes.div_ceil(16);
        start
    }

    fn backward_needs_results(&self) -> bool {
        self.multiplies || !self.faults.is_empty()
    }
}

impl ConesOfShape {
    /// The real numbers of one cone's result.
    pub fn width(&self) -> usize {
        self.program.result_bytes() / self.program.real_bytes()
    }

    fn draws(&self) -> bool {
        self.program.plan.readout.is_drawn() || self.program.plan.trajectories.is_some()
    }
}

impl<'a> Run<'a> {
    fn of_shape(&self, shape: &'a ConesOfShape, direction: Direction) -> Run<'a> {
        Run { program: &shape.program, direction, ..*self }
    }

    /// What lies past the buffers of a chunk of so many rows: the workspace in which the shapes take turns.
    pub(super) fn bytes_of_cones(&self, cones: &'a Cones, rows: usize) -> usize {
        let bytes = |shape: &'a ConesOfShape, direction| {
            self.of_shape(shape, direction).workspace_bytes(rows * shape.count, |_| 0)
        };
        let of_both = |shape| bytes(shape, self.direction).max(bytes(shape, Direction::Forward));
        cones.shapes.iter().map(of_both).max().unwrap_or(0)
    }

    /// `take` gives the address of so many bytes of the workspace, if they are needed.
    pub(super) fn lay_out_cones(
        &self,
        cones: &Cones,
        rows: usize,
        take: &mut dyn FnMut(bool, usize) -> u64,
    ) -> PartBuffers {
        let most = |size: fn(&ConesOfShape) -> usize| rows * cones.shapes.iter().map(size).max().unwrap_or(0);
        let (backward, num_feeds) = (self.direction == Direction::Backward, most(|shape| shape.feeds.len()));
        PartBuffers {
            capacity: rows,
            weights: [take(true, 8 * num_feeds), 0],
            of_weights: take(backward, self.program.inner_precision().real_dtype().size() * num_feeds),
            found: take(true, 8 * rows * cones.num_words),
            of_results: [take(backward, 8 * rows * cones.num_words), 0],
            seeds: take(true, 16 * most(|shape| if shape.draws() { shape.count } else { 0 })),
            ..PartBuffers::default()
        }
    }
}

/// A chunk whose program has cones.
pub(super) struct WithCones<'a> {
    chunk: &'a Chunk<'a>,
    cones: &'a Cones,
    buffers: &'a PartBuffers,
}

impl Chunk<'_> {
    pub(super) fn with_cones(&self) -> Option<WithCones<'_>> {
        Some(WithCones { chunk: self, cones: self.run.program.tables.cones.as_ref()?, buffers: &self.buffers.parts })
    }
}

impl WithCones<'_> {
    pub fn check(&self) -> Result<()> {
        self.chunk.gather(Direction::Forward, self.cones.checks.clone(), &(0..1), 0)
    }

    /// Writes the words' values, the probabilities, the density matrices or the samples.
    pub fn write(&self, outputs: u64) -> Result<()> {
        self.run_shapes()?;
        self.join(Direction::Forward, outputs, self.chunk.run.program.tables.word_keys.len() as u32)
    }

    /// Takes the gradient by a read-out that is not of words, or else that in the rows' heads, back to the values.
    pub fn backward(&self, of_output: u64) -> Result<()> {
        let (chunk, heads) = (self.chunk, self.chunk.heads());
        if self.cones.backward_needs_results() {
            self.run_shapes()?;
        }
        let of_words = heads.start + chunk.run.program.real_bytes() as u64;
        self.join(Direction::Backward, if of_output == 0 { of_words } else { of_output }, heads.stride)?;
        for (index, shape) in self.cones.shapes.iter().enumerate().filter(|it| !it.1.feeds.is_empty()) {
            let (precision, len) = (shape.program.target.precision, chunk.inputs.rows.len() * shape.count);
            let (dtype, width) = shape.program.plan.output_layout(precision);
            let gradient = Gradient {
                of_output: chunk.rows_at(self.block(self.buffers.of_results[0], shape.start), dtype, [len, width])?,
                of_rows: Rows::without_values(len),
                needs_rows: false,
                of_weights: Some(chunk.rows_at(
                    self.buffers.of_weights,
                    precision.real_dtype(),
                    [len, shape.feeds.len() / shape.count],
                )?),
                workspace: None,
            };
            let run = chunk.run.of_shape(shape, Direction::Backward);
            self.with_inputs(index, |launch, inputs| run.backward(launch, inputs, &gradient, chunk.buffers.end))?;
            chunk.gather(Direction::Backward, shape.feeds.clone(), &(0..1), self.buffers.of_weights)?;
        }
        Ok(())
    }

    fn block(&self, array: u64, start: usize) -> u64 {
        array + (8 * start * self.buffers.capacity) as u64
    }

    fn run_shapes(&self) -> Result<()> {
        for (index, shape) in self.cones.shapes.iter().enumerate() {
            let (run, results) =
                (self.chunk.run.of_shape(shape, Direction::Forward), self.block(self.buffers.found, shape.start));
            self.with_inputs(index, |launch, inputs| run.forward(launch, inputs, results, self.chunk.buffers.end))?;
        }
        self.chunk.gather(Direction::Forward, self.cones.faults.clone(), &(0..1), 0)
    }

    /// Feeds a shape's program a row for each of its cones in each row.
    fn with_inputs(&self, index: usize, work: impl FnOnce(Launch, &Inputs) -> Result<()>) -> Result<()> {
        let (&Self { chunk, buffers, .. }, shape) = (self, &self.cones.shapes[index]);
        let (len, [weights, _], copies) = (chunk.inputs.rows.len() * shape.count, buffers.weights, shape.count);
        chunk.gather(Direction::Forward, shape.feeds.clone(), &(0..1), weights)?;
        let weights = chunk.rows_at(weights, DType::Float64, [len, shape.feeds.len() / copies])?;
        let mut inputs = Inputs::new(Rows::without_values(len)).with_weights(weights);
        if shape.draws() {
            let (draws, seeds) = (chunk.inputs.draws(0), buffers.seeds);
            chunk.launch_joint(PartsKernel::Reseed(Reseed {
                draws,
                seeds,
                copies: copies as u32,
                number: shape.number,
            }))?;
            inputs = inputs.with_row_seeds(&chunk.rows_at(seeds, DType::Int64, [len, 2])?)?;
        }
        // A cone reports no bad row: its results show that.
        work(
            &|kernel| (chunk.launch)(Kernel::OfPart { index, first_row: None, copies, kernel: kernel.into() }),
            &inputs,
        )
    }

    /// `outputs` has the gradient by them in a backward pass. If they are words, `output_stride` is from row to row.
    fn join(&self, direction: Direction, outputs: u64, output_stride: u32) -> Result<()> {
        let (&Self { chunk, cones, buffers }, program) = (self, self.chunk.run.program);
        let (count, heads) = (chunk.inputs.rows.len() as u64, chunk.heads());
        let arrays = [0, buffers.found, buffers.of_results[0], outputs];
        let address = |spot: Spot| match spot.array {
            SpotArray::One => 0,
            array => {
                self.block(arrays[array as usize], spot.start as usize)
                    + u64::from(spot.item) * program.real_bytes() as u64
            }
        };
        cones.joints[direction as usize].iter().try_for_each(|joint| {
            chunk.launch_joint(match joint.clone() {
                Joint::Multiply(sums) => {
                    let (capacity, first_sum, num_sums) =
                        (buffers.capacity as u64, sums.start as u32, sums.len() as u32);
                    PartsKernel::Multiply(Multiply {
                        count,
                        heads,
                        arrays,
                        capacity,
                        output_stride,
                        first_sum,
                        num_sums,
                        cones_are_single: chunk.parts_are_single(),
                    })
                }
                Joint::Kronecker { direction, spots, masks, is_complex, adds } => {
                    let (arrays, strides, [is_complex, adds]) =
                        (spots.map(address), spots.map(|spot| spot.stride), [is_complex, adds].map(u32::from));
                    PartsKernel::Kronecker(
                        direction,
                        Kronecker { count, heads, arrays, strides, masks, is_complex, adds },
                    )
                }
                Joint::Interleave { shape, places } => {
                    let (shape, readout) = (&cones.shapes[shape], &program.plan.readout);
                    PartsKernel::Interleave(Interleave {
                        count,
                        shots: readout.shots().unwrap_or(0) as u64,
                        samples: self.block(buffers.found, shape.start),
                        outcomes: outputs,
                        num_words: readout.qubits().map_or(0, |named| named.len().div_ceil(OUTCOME_WORD_BITS)) as u32,
                        num_cones: shape.count as u32,
                        num_bits: (places.len() / shape.count) as u32,
                        first_place: places.start as u32,
                    })
                }
            })
        })
    }
}
