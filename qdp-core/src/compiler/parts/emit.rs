//! Compiles each segment of a trajectory as a part, and writes the tables that feed the parts.

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;

use qdp_kernels::parts::FeedKind;

use super::ends::End;
use super::feeding::{Feeding, OF_WEIGHTS, plan_of_part, tables_of};
use super::unravel::{Input, Segment};
use crate::base::error::Result;
use crate::compiler::ir::{Angle, Circuit, Encoding, Gate, Plan, Readout, Tape, Value, Word};
use crate::compiler::passes::changes::Changes;
use crate::compiler::passes::formulas::{Formulas, Number};
use crate::compiler::program::{Part, Parts, Program, Tables, Target};
use crate::compiler::span::subsets;

pub(in crate::compiler) type Compile<'a> = &'a mut dyn FnMut(&Plan, Target) -> Result<Program>;

/// The circuit on a tape of its own inputs, in one of the ways to unravel it.
pub(super) struct Trajectory {
    pub tape: Tape,
    pub inputs: Vec<Input>,
    /// Each but the last with its probe.
    pub segments: Vec<(Segment, Readout)>,
    /// There are none if all are 1.
    pub factors: Vec<Angle>,
}

impl Trajectory {
    pub fn new(mut math: Formulas, inputs: Vec<Input>, mut segments: Vec<Segment>, end: End, big_endian: bool) -> Self {
        // A start divides the state by its norm.
        if let Some(last) = segments.last_mut().filter(|last| last.shrinks) {
            last.probed.push(0);
            segments.push(Segment::default());
        }
        let probe_of = |segment: &Segment| {
            let qubits =
                if big_endian { segment.probed.iter().rev().copied().collect() } else { segment.probed.clone() };
            if segment.is_matrix { Readout::DensityMatrix { qubits } } else { Readout::Samples { qubits, shots: 1 } }
        };
        let readouts: Vec<_> = segments[..segments.len() - 1].iter().map(probe_of).chain([end.readout]).collect();
        let is_needed = (end.factors.len() > 1 && readouts.last().is_some_and(Readout::is_drawn))
            || end.factors != vec![Number::Known(1.0); end.factors.len()]
            || inputs.iter().any(|it| matches!(it, Input::Found { .. }));
        let factors = end.factors.into_iter().filter(|_| is_needed).map(|factor| math.on_tape(factor)).collect();
        Self { tape: math.0, inputs, segments: segments.into_iter().zip(readouts).collect(), factors }
    }

    /// The part of the tape that some values need, with its own numbers for them and for its inputs.
    pub fn extracted<'a>(&self, values: impl Iterator<Item = &'a mut Angle>) -> (Tape, Vec<Input>) {
        let (mut tape, mut inputs, mut new) = (Tape::default(), Vec::new(), HashMap::new());
        for wanted in values {
            let mut pending = vec![*wanted];
            while let Some(&old) = pending.last() {
                let value = self.tape.values()[old.index()];
                if let Some(operand) = value.operands().find(|operand| !new.contains_key(operand)) {
                    pending.push(operand);
                    continue;
                }
                let own = match value {
                    _ if new.contains_key(&old) => None,
                    Value::Weight(input) => {
                        inputs.push(self.inputs[input]);
                        Some(Value::Weight(inputs.len() - 1))
                    }
                    _ => Some(value.with_operands(|operand| new[&operand])),
                };
                new.extend(own.map(|own| (old, tape.add(own))));
                pending.pop();
            }
            *wanted = new[wanted];
        }
        (tape, inputs)
    }
}

pub(super) struct Emitting<'a> {
    pub feeding: Feeding<'a>,
    pub circuit: &'a Circuit,
    /// That of the parts.
    target: Target,
    num_wires: usize,
    pub parts: Parts,
}

impl<'a> Emitting<'a> {
    /// `checks` are the values that must be finite.
    pub fn new(
        plan: &'a Plan,
        circuit: &'a Circuit,
        target: Target,
        num_wires: usize,
        outer: Formulas,
        checks: BTreeSet<Angle>,
        parts: Parts,
    ) -> Result<Self> {
        let feeding = Feeding::new(plan, circuit, outer, checks)?;
        let parts = Parts { checks: feeding.checks.clone(), ..parts };
        Ok(Self { feeding, circuit, target: Target { is_part: true, ..target }, num_wires, parts })
    }

    /// `words` are those that the terms' outputs are the values of.
    pub fn finish(self, words: &[Word], places: Vec<u32>, target: Target) -> Result<Program> {
        let plan = self.feeding.plan;
        Ok(Program::new(plan, target, Tables { parts: Some(self.parts), places, ..self.feeding.into_tables(words)? }))
    }

    /// Feeds a part the inputs, and then their derivatives along each subset of a set of tangents. `probes` has the
    /// index of the first segment's part, or of the first divisor's.
    fn add_feeds(&mut self, inputs: &[Input], set: usize, probes: usize) -> Range<u32> {
        let (first, feeding) = (self.feeding.len(), &mut self.feeding);
        for ((rank, subset), &input) in
            subsets(set).enumerate().flat_map(|subset| inputs.iter().map(move |input| (subset, input)))
        {
            match input {
                Input::Value(value) => feeding.add_value(feeding.derivative(value, subset), true),
                Input::Divisor => feeding.add(FeedKind::Found, [self.parts.all[probes + rank].found, 0, 1]),
                _ if subset != 0 => feeding.add_value(None, false),
                Input::Detached(value) => feeding.add_value(Some(value), false),
                Input::Uniform(draw) => feeding.add(FeedKind::Uniform, [draw as usize, 0, 0]),
                Input::NonzeroBit { draw, size, bit } => feeding.add(FeedKind::NonzeroBit, [draw as usize, bit, size]),
                Input::IsBackward => feeding.add(FeedKind::IsBackward, [0; 3]),
                Input::Found { segment, item } => {
                    let Part { program, found, .. } = &self.parts.all[probes + segment];
                    let size = 2 * program.plan.output_layout(self.target.precision).1;
                    let kind = if program.plan.readout.is_complex() { FeedKind::Found } else { FeedKind::OutcomeBit };
                    feeding.add(kind, [*found, item, size]);
                }
            }
        }
        first..feeding.len()
    }

    /// The plan of a circuit whose weights are each copy's inputs. Its start is the circuit's own if it has that one.
    fn plan_of(
        &self,
        start: Option<Encoding>,
        tape: Tape,
        gates: Vec<Gate>,
        num_inputs: usize,
        set: usize,
    ) -> Result<Plan> {
        let mut circuit = Circuit::new(self.num_wires, 0, num_inputs)?.with_gates(self.num_wires, tape, gates);
        (circuit.big_endian, circuit.start) = (self.circuit.big_endian, start);
        Ok(plan_of_part(self.feeding.plan, circuit, set))
    }

    /// Adds a part for each segment, as its derivative along a set of the tangents.
    pub fn add_segments(&mut self, trajectory: &Trajectory, set: usize, compile: Compile) -> Result<Range<usize>> {
        let (first, mut found) = (self.parts.all.len(), 0);
        for (index, (segment, readout)) in trajectory.segments.iter().enumerate() {
            let mut gates = segment.gates.clone();
            let (tape, inputs) = trajectory.extracted(gates.iter_mut().flat_map(|gate| &mut gate.angles));
            let start = if index == 0 { self.circuit.start.clone() } else { Some(Encoding::Amplitude) };
            let mut plan = self.plan_of(start, tape, gates, inputs.len(), set)?;
            if index > 0 {
                plan.width = 1 << self.num_wires;
                plan.start = Encoding::Amplitude.plan(self.num_wires, plan.width)?.start;
            }
            plan.readout = readout.clone().into();
            let part = Part {
                feeds: self.add_feeds(&inputs, set, first),
                program: compile(&plan, self.target)?.into(),
                found,
            };
            found += if index + 1 < trajectory.segments.len() { part.program.result_bytes().div_ceil(8) } else { 0 };
            self.parts.all.push(part);
        }
        self.parts.found_words = self.parts.found_words.max(found);
        Ok(first..self.parts.all.len())
    }

    /// Adds the part that works out the factors' derivatives along a set of the tangents, if there are factors.
    pub fn add_factors(&mut self, trajectory: &Trajectory, set: usize, probes: usize) -> Result<Option<usize>> {
        if trajectory.factors.is_empty() {
            return Ok(None);
        }
        let mut factors = trajectory.factors.clone();
        let (mut tape, inputs) = trajectory.extracted(factors.iter_mut());
        let (plan, mut num_inputs) =
            (self.plan_of(None, Tape::default(), Vec::new(), inputs.len(), set)?, [0, inputs.len()]);
        for _ in &plan.tangents {
            let zero = tape.add(Value::Constant(0.0));
            let changes = Changes::new(&mut tape, std::iter::empty(), 0, num_inputs, OF_WEIGHTS)?;
            factors.iter_mut().for_each(|factor| *factor = changes.of(*factor).unwrap_or(zero));
            num_inputs = OF_WEIGHTS.doubled(num_inputs);
        }
        let feeds: Vec<_> = factors.into_iter().map(|factor| (FeedKind::Value, [0; 3], Some((factor, true)))).collect();
        let program = Program::new(&plan, self.target, tables_of(&tape, &feeds, num_inputs, true, 0)?).into();
        let feeds = self.add_feeds(&inputs, set, probes);
        self.parts.all.push(Part { program, feeds, found: 0 });
        Ok(Some(self.parts.all.len() - 1))
    }
}
