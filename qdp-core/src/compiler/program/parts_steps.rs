//! The sequence of kernels that runs a program's parts, and joins their read-outs.

use std::ops::Range;

use qdp_kernels::mixed::RowHeads;
use qdp_kernels::parts::{Copies, Deal, Gather, Interleave, Kronecker, Mean, Multiply, Reseed};

use super::parts::{PartBuffers, Parts, Term};
use super::{Buffers, Chunk, Direction, Kernel, Launch, Run};
use crate::array::Rows;
use crate::base::dtype::{DType, Precision};
use crate::base::error::{Result, invalid};
use crate::compiler::ir::{Inputs, Readout};

/// qdp-kernels/src/parts.rs says what each does.
pub(crate) enum PartsKernel {
    Gather(Direction, Gather),
    Reseed(Reseed),
    Mean(Direction, Mean),
    Deal(Deal),
    Multiply(Multiply),
    Kronecker(Direction, Kronecker),
    Interleave(Interleave),
}

/// A chunk whose program has parts.
pub(super) struct Whole<'a> {
    chunk: &'a Chunk<'a>,
    parts: &'a Parts,
    buffers: &'a PartBuffers,
}

/// The same, with some consecutive copies of each row.
struct Batch<'a> {
    whole: &'a Whole<'a>,
    copies: Range<usize>,
}

impl Chunk<'_> {
    pub(super) fn with_parts(&self) -> Option<Whole<'_>> {
        Some(Whole { chunk: self, parts: self.run.program.tables.parts.as_ref()?, buffers: &self.buffers.parts })
    }

    pub(super) fn launch_joint(&self, kernel: PartsKernel) -> Result<()> {
        (self.launch)(Kernel::Parts(kernel, self.inputs.rows.first_row))
    }

    pub(super) fn parts_are_single(&self) -> u32 {
        (self.run.program.inner_precision() == Precision::Float32).into()
    }

    /// Gathers these feeds for some copies of each row or, backward, takes the gradient by them.
    pub(super) fn gather(
        &self,
        direction: Direction,
        feeds: Range<u32>,
        copies: &Range<usize>,
        inputs: u64,
    ) -> Result<()> {
        let (Buffers { values, uses, exports, parts, .. }, tables) = (self.buffers, &self.run.program.tables);
        let gather = Gather {
            draws: self.inputs.draws(copies.start),
            heads: self.heads(),
            values: values[1],
            shared_values: values[0],
            uses: uses[1],
            exports: *exports,
            inputs,
            found: parts.found,
            capacity: parts.capacity as u64,
            copies: copies.len() as u32,
            first_feed: feeds.start,
            width: feeds.len() as u32,
            num_values: tables.levels[1].nodes.len() as u32,
            num_uses: tables.levels[1].num_uses,
            num_exports: tables.export_targets.len() as u32,
            is_backward_pass: (*uses != [0; 2]).into(),
            adds: (copies.start > 0).into(),
            parts_are_single: self.parts_are_single(),
        };
        if feeds.is_empty() { Ok(()) } else { self.launch_joint(PartsKernel::Gather(direction, gather)) }
    }

    /// A view of an array of the workspace.
    pub(super) fn rows_at(&self, address: u64, dtype: DType, shape: [usize; 2]) -> Result<Rows<'static>> {
        if shape[1] == 0 {
            return Ok(Rows::without_values(shape[0]));
        }
        // SAFETY: the workspace holds such an array there, and outlasts the run. Only the kernels that the view is given
        // to use it, on the device where it lies.
        unsafe { Rows::from_raw(address as *const u8, self.run.program.target.place, dtype, &shape, None) }
    }

    /// The feeds of a part that gives factors.
    fn own_feeds(&self) -> Range<u32> {
        0..self.run.program.tables.feeds.len() as u32
    }
}

impl Whole<'_> {
    pub fn check(&self) -> Result<()> {
        self.chunk.gather(Direction::Forward, self.parts.checks.clone(), &(0..1), 0)
    }

    pub fn deals(&self) -> bool {
        self.parts.deals
    }

    fn batches(&self) -> impl Iterator<Item = Batch<'_>> {
        let (all, step) = (self.parts.copies, self.parts.copies.min(self.buffers.capacity));
        (0..all).step_by(step).map(move |first| Batch { whole: self, copies: first..all.min(first + step) })
    }

    fn mean(&self, copies: Copies, term: &Term, outputs: u64, stride: usize) -> Mean {
        let outputs = outputs + (term.outputs.start * self.chunk.run.program.real_bytes()) as u64;
        let (scale, stride, num_outputs) = (1.0 / self.parts.copies as f64, stride as u32, term.outputs.len() as u32);
        Mean { copies, sums: self.buffers.sums[0], outputs, scale, stride, num_outputs, ..Mean::default() }
    }

    /// The real numbers of a row's words, or of its read-out.
    fn width(&self) -> usize {
        self.parts.terms.last().map_or(0, |term| term.outputs.end)
    }

    /// Writes the words' values, the probabilities or the density matrices.
    pub fn write_means(&self, outputs: u64) -> Result<()> {
        for (term, batch) in self.parts.terms.iter().flat_map(|term| self.batches().map(move |batch| (term, batch))) {
            let mean = self.mean(batch.run(term)?, term, outputs, self.width());
            let adds = (term.adds || batch.copies.start > 0).into();
            self.chunk.launch_joint(PartsKernel::Mean(Direction::Forward, Mean { adds, ..mean }))?;
        }
        Ok(())
    }

    pub fn write_samples(&self, shots: usize, outcomes: u64) -> Result<()> {
        let (term, all_copies) = (&self.parts.terms[0], self.parts.copies);
        let has_outcomes =
            matches!(*self.parts.all[term.parts.end - 1].program.plan.readout, Readout::Samples { .. }).into();
        self.batches().try_for_each(|batch| {
            let copies = Copies { num_results: shots.div_ceil(all_copies) as u32, ..batch.run(term)? };
            let [shots, first_copy, all_copies] = [shots, batch.copies.start, all_copies].map(|number| number as u64);
            self.chunk.launch_joint(PartsKernel::Deal(Deal {
                copies,
                outcomes,
                shots,
                first_copy,
                all_copies,
                has_outcomes,
                draws: self.chunk.inputs.draws(0),
                num_bits: self.chunk.run.program.tables.places.len() as u32,
            }))
        })
    }

    /// Takes the gradient by a read-out that is not of words, or else that in the rows' heads, back to the values.
    /// Returns whether it has written the gradient that comes through the start.
    pub fn backward(&self, of_output: u64, of_rows: u64) -> Result<bool> {
        if let Some(refusal) = &self.parts.refusal {
            return Err(invalid!("{refusal}"));
        }
        let RowHeads { start, stride, .. } = self.chunk.heads();
        let of_words = (start + self.chunk.run.program.real_bytes() as u64, stride as usize);
        let (of_outputs, stride) = if of_output == 0 { of_words } else { (of_output, self.width()) };
        for (index, term) in self.parts.terms.iter().enumerate() {
            for batch in self.batches() {
                let mean = self.mean(batch.copies_of(term), term, of_outputs, stride);
                batch.backward(term, mean)?;
                batch.sum_start_gradient(of_rows, index > 0 || batch.copies.start > 0)?;
                for divisor in term.divisors.clone() {
                    batch.part_backward(divisor, batch.found_by(divisor))?;
                    batch.sum_start_gradient(of_rows, true)?;
                }
            }
        }
        Ok(self.buffers.of_start != 0 && !self.parts.terms.is_empty())
    }
}

impl Batch<'_> {
    fn len(&self) -> usize {
        self.whole.chunk.inputs.rows.len() * self.copies.len()
    }

    /// It has a row for each copy.
    fn rows_at(&self, address: u64, dtype: DType, width: usize) -> Result<Rows<'static>> {
        self.whole.chunk.rows_at(address, dtype, [self.len(), width])
    }

    /// Calls `work` with a part's chunk, once its values and its start are made. That is from `states`, if there are
    /// any.
    fn with_part<R>(
        &self,
        index: usize,
        workspace: u64,
        states: u64,
        work: impl FnOnce(&Chunk) -> Result<R>,
    ) -> Result<R> {
        let Whole { chunk, parts, buffers } = self.whole;
        let (part, first_row, copies) = (&parts.all[index], chunk.inputs.rows.first_row, self.copies.len());
        let (plan, weights) = (&part.program.plan, buffers.weights[usize::from(parts.is_of_factors(index))]);
        chunk.gather(Direction::Forward, part.feeds.clone(), &self.copies, weights)?;
        let rows = match states {
            0 if part.program.has_start() => chunk.inputs.rows.repeated(copies),
            _ => self.rows_at(states, part.program.target.precision.complex_dtype(), plan.width)?,
        };
        let mut inputs = Inputs::new(rows).with_weights(self.rows_at(weights, DType::Float64, part.feeds.len())?);
        if plan.readout.is_drawn() {
            let reseed = Reseed {
                draws: chunk.inputs.draws(self.copies.start),
                seeds: buffers.seeds,
                copies: copies as u32,
                number: index as u32,
            };
            chunk.launch_joint(PartsKernel::Reseed(reseed))?;
            inputs = inputs.with_row_seeds(&self.rows_at(buffers.seeds, DType::Int64, 2)?)?;
        }
        let launch: Launch = &|kernel| {
            (chunk.launch)(Kernel::OfPart { index, first_row: Some(first_row), copies, kernel: kernel.into() })
        };
        let run = &chunk.run.of_part(part);
        let own = Chunk {
            run,
            launch,
            buffers: &run.lay_out(workspace, buffers.capacity),
            inputs,
            is_first: true,
            needs: [true; 2],
        };
        own.prepare()?;
        work(&own)
    }

    fn copies_of(&self, term: &Term) -> Copies {
        let Whole { chunk, parts, buffers } = self.whole;
        let num_factors = term.factors.map_or(0, |index| parts.all[index].program.tables.feeds.len());
        let last = &parts.all[term.parts.end - 1];
        Copies {
            count: chunk.inputs.rows.len() as u64,
            heads: chunk.heads(),
            results: buffers.results[0],
            factors: if num_factors > 0 { buffers.results[1] } else { 0 },
            copies: self.copies.len() as u32,
            num_results: (last.program.result_bytes() / last.program.real_bytes()) as u32,
            num_factors: num_factors as u32,
            factor_step: matches!(*chunk.run.program.plan.readout, Readout::Expectation { .. }).into(),
            bits: parts.bits,
            gap: parts.gap.map_or(0, |bit| 1 << bit),
            parts_are_single: chunk.parts_are_single(),
        }
    }

    fn found_by(&self, part: usize) -> u64 {
        let Whole { parts, buffers, .. } = self.whole;
        buffers.found + (8 * parts.all[part].found * buffers.capacity) as u64
    }

    /// Makes a term's results and its factors. A row is bad if its divisor gives none that are finite.
    fn run(&self, term: &Term) -> Result<Copies> {
        let Whole { chunk, parts, buffers } = self.whole;
        let (mut states, turn) =
            (0, if term.parts.len() > 1 { chunk.run.part_bytes(parts, buffers.capacity) } else { 0 });
        for index in term.divisors.clone() {
            self.with_part(index, chunk.buffers.end, 0, |part| part.read_out(self.found_by(index)))?;
        }
        for index in term.parts.clone() {
            let results = if index + 1 == term.parts.end { buffers.results[0] } else { self.found_by(index) };
            let workspace = chunk.buffers.end + ((index - term.parts.start) % 2 * turn) as u64;
            states =
                self.with_part(index, workspace, states, |part| part.read_out(results).map(|()| part.buffers.states))?;
        }
        if let Some(index) = term.factors {
            self.with_part(index, buffers.of_factors_work, 0, |part| {
                if term.divisors.len() == 1 {
                    part.gather(Direction::Forward, part.own_feeds(), &(0..1), 0)?;
                }
                part.gather(Direction::Forward, part.own_feeds(), &(0..1), buffers.results[1])
            })?;
        }
        Ok(self.copies_of(term))
    }

    /// The term has one part with gates, but for its divisors. The gradients by those take the place of their values.
    fn backward(&self, term: &Term, mean: Mean) -> Result<()> {
        let Whole { chunk, buffers, .. } = self.whole;
        let [of_results, of_factors] = buffers.of_results;
        if term.factors.is_some() {
            let forward = Chunk {
                run: &Run { direction: Direction::Forward, ..*chunk.run },
                inputs: chunk.inputs.clone(),
                is_first: true,
                ..**chunk
            };
            Batch { whole: &Whole { chunk: &forward, ..*self.whole }, copies: self.copies.clone() }.run(term)?;
        }
        let of_factors = if term.factors.is_some() { of_factors } else { 0 };
        chunk.launch_joint(PartsKernel::Mean(Direction::Backward, Mean { of_results, of_factors, ..mean }))?;
        self.part_backward(term.parts.start, of_results)?;
        let Some(index) = term.factors else { return Ok(()) };
        self.with_part(index, buffers.of_factors_work, 0, |part| {
            part.gather(Direction::Backward, part.own_feeds(), &(0..1), of_factors)?;
            part.values_backward(false, 0, buffers.of_weights)
        })?;
        self.scatter(index)
    }

    fn part_backward(&self, index: usize, of_results: u64) -> Result<()> {
        let Whole { chunk, buffers, .. } = self.whole;
        self.with_part(index, chunk.buffers.end, 0, |part| {
            part.backward(of_results, buffers.of_start, buffers.of_weights)
        })?;
        self.scatter(index)
    }

    /// Takes the gradient by a part's weights back to what fed them.
    fn scatter(&self, index: usize) -> Result<()> {
        let Whole { chunk, parts, buffers } = self.whole;
        chunk.gather(Direction::Backward, parts.all[index].feeds.clone(), &self.copies, buffers.of_weights)
    }

    fn sum_start_gradient(&self, of_rows: u64, adds: bool) -> Result<()> {
        let Whole { chunk, buffers, .. } = self.whole;
        let reals = (chunk.inputs.rows.width() * chunk.inputs.rows.dtype().parts()) as u32;
        let copies = Copies {
            count: chunk.inputs.rows.len() as u64,
            parts_are_single: chunk.parts_are_single(),
            heads: chunk.heads(),
            results: buffers.of_start,
            copies: self.copies.len() as u32,
            num_results: reals,
            ..Copies::default()
        };
        let sum = Mean {
            copies,
            sums: buffers.sums[1],
            outputs: of_rows,
            scale: 1.0,
            stride: reals,
            num_outputs: reals,
            adds: adds.into(),
            ..Mean::default()
        };
        if buffers.of_start == 0 { Ok(()) } else { chunk.launch_joint(PartsKernel::Mean(Direction::Forward, sum)) }
    }
}
