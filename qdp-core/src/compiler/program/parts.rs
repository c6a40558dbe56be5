//! A program whose read-out is made of other programs', its *parts*: their mean over random *copies* of each row,
//! their ratio, or each one's words side by side.
//!
//! The program itself only works out the circuit's values. Those and each copy's draws are a part's weights.

use std::ops::Range;
use std::sync::Arc;

use super::{Direction, Program, Run};

/// What the copies of one launch may take outside their parts' own workspaces, unless one alone takes more.
const COPIES_BYTES: usize = 32 << 20;

#[derive(Debug, Default)]
pub(crate) struct Parts {
    pub copies: usize,
    pub all: Vec<Part>,
    pub terms: Vec<Term>,
    /// The feeds that must be finite.
    pub checks: Range<u32>,
    /// The words of 8 bytes that the parts which others follow read out for each copy.
    pub found_words: usize,
    /// For probabilities, the bits of an outcome that are measured bits.
    pub bits: u32,
    /// If the parts read out a flag too, the bit of a result's index that it is.
    pub gap: Option<usize>,
    /// Whether the samples are those that the copies drew.
    pub deals: bool,
    /// Why there is no gradient, if there is none.
    pub refusal: Option<String>,
}

#[derive(Debug)]
pub(crate) struct Part {
    pub program: Arc<Program>,
    pub feeds: Range<u32>,
    /// If another part reads its read-out, the first word of that among those that are found.
    pub found: usize,
}

/// A term of some outputs' sum: the read-out of the last of some parts, each of which goes on from the one before.
#[derive(Debug)]
pub(crate) struct Term {
    pub parts: Range<usize>,
    /// The parts that each find one number for the factors: a divisor and its derivatives.
    pub divisors: Range<usize>,
    /// A part without gates, whose feeds are the factors.
    pub factors: Option<usize>,
    /// Among a row's words, or among the real numbers of its read-out.
    pub outputs: Range<usize>,
    /// Whether an earlier term has the same outputs.
    pub adds: bool,
}

/// Addresses, of which those that a run does not need are 0. A pair is for a term's last part and for its factors.
#[derive(Default)]
pub(super) struct PartBuffers {
    pub capacity: usize,
    pub weights: [u64; 2],
    pub results: [u64; 2],
    pub of_results: [u64; 2],
    pub of_weights: u64,
    pub of_start: u64,
    pub seeds: u64,
    pub found: u64,
    /// The sums of the outputs, and of the gradient by the start's rows.
    pub sums: [u64; 2],
    pub of_factors_work: u64,
}

impl Parts {
    pub(super) fn is_of_factors(&self, part: usize) -> bool {
        let tables = &self.all[part].program.tables;
        tables.passes.is_empty() && tables.mixed.is_none()
    }

    fn of_kind(&self, factors: bool) -> impl Iterator<Item = &Part> {
        self.all.iter().enumerate().filter(move |(index, _)| self.is_of_factors(*index) == factors).map(|part| part.1)
    }

    fn most(&self, factors: bool, size: impl Fn(&Part) -> usize) -> usize {
        self.of_kind(factors).map(size).max().unwrap_or(0)
    }

    /// The bytes of each copy's weights and results: those of any part with gates, and those of any factors.
    fn bytes(&self) -> [[usize; 2]; 2] {
        let of_results = [
            self.most(false, |part| part.program.result_bytes()),
            self.most(true, |part| 8 * part.program.tables.feeds.len()),
        ];
        [[false, true].map(|factors| self.most(factors, |part| 8 * part.feeds.len())), of_results]
    }
}

impl<'a> Run<'a> {
    pub(super) fn of_part(&self, part: &'a Part) -> Run<'a> {
        Run { program: &part.program, ..*self }
    }

    /// The most copies, of all rows together, that run at once.
    fn most_copies(&self, parts: &'a Parts) -> usize {
        let bytes = 2 * parts.bytes().as_flattened().iter().sum::<usize>()
            + 8 * (parts.found_words + 2 + self.program.plan.width);
        let most = (COPIES_BYTES / bytes).max(1);
        parts.all.iter().map(|part| self.of_part(part).chunk_rows(most)).fold(most, usize::min)
    }

    /// A start's copies are one row again and again, so a chunk can have no other.
    pub(super) fn most_rows_with(&self, parts: &'a Parts) -> usize {
        if self.program.has_start() && parts.copies > 1 { 1 } else { (self.most_copies(parts) / parts.copies).max(1) }
    }

    fn capacity(&self, parts: &'a Parts, rows: usize) -> usize {
        rows * parts.copies.min(self.most_copies(parts))
    }

    /// The workspace of any one part with gates. Those of a term take turns in two.
    pub(super) fn part_bytes(&self, parts: &'a Parts, capacity: usize) -> usize {
        // A backward pass may run a part forward too.
        let bytes = |part, direction| Run { direction, ..self.of_part(part) }.lay_out(0, capacity).end as usize;
        parts
            .of_kind(false)
            .map(|part| bytes(part, self.direction).max(bytes(part, Direction::Forward)))
            .max()
            .unwrap_or(0)
    }

    /// What lies past the buffers in a run of so many rows: the workspaces of the parts, and then their starts' own.
    pub(super) fn bytes_of_parts(&self, parts: &'a Parts, num_rows: usize, of_start: impl Fn(usize) -> usize) -> usize {
        let capacity = self.capacity(parts, self.chunk_rows(num_rows));
        let has_turns = parts.terms.iter().any(|term| term.parts.len() > 1);
        let fewest = (if parts.copies > 1 { parts.copies } else { num_rows } % capacity).max(1);
        let of_start = if self.program.has_start() { of_start(capacity).max(of_start(fewest)) } else { 0 };
        (self.part_bytes(parts, capacity) << usize::from(has_turns)) + of_start
    }

    /// `take` gives the address of so many bytes of the workspace, if they are needed.
    pub(super) fn lay_out_parts(
        &self,
        parts: &'a Parts,
        rows: usize,
        take: &mut dyn FnMut(bool, usize) -> u64,
    ) -> PartBuffers {
        let (capacity, backward, [weights, results]) =
            (self.capacity(parts, rows), self.direction == Direction::Backward, parts.bytes());
        let (outputs, start_reals) =
            (parts.terms.iter().map(|term| term.outputs.len()).max().unwrap_or(0), 2 * self.program.plan.width);
        let of_start = backward && self.program.plan.start.has_gradient();
        PartBuffers {
            capacity,
            weights: weights.map(|bytes| take(true, capacity * bytes)),
            results: results.map(|bytes| take(true, capacity * bytes)),
            of_results: results.map(|bytes| take(backward, capacity * bytes)),
            of_weights: take(backward, capacity * weights[0].max(weights[1])),
            of_start: take(of_start, capacity * start_reals * 8),
            seeds: take(!backward, capacity * 16),
            found: take(true, capacity * 8 * parts.found_words),
            sums: [(!backward, outputs), (of_start, start_reals)]
                .map(|(is_needed, count)| take(is_needed, rows * 8 * count)),
            of_factors_work: take(true, parts.most(true, |part| self.of_part(part).lay_out(0, capacity).end as usize)),
        }
    }
}
