//! Compiles each segment of a trajectory as a part, and writes the tables that feed the parts.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Range;

use qdp_kernels::circuit::NONE;
use qdp_kernels::mixed::Source;
use qdp_kernels::parts::{Feed, FeedKind};

use super::ends::{End, Word};
use super::unravel::{Input, Segment};
use crate::base::error::Result;
use crate::compiler::ir::{Angle, Circuit, Encoding, Gate, Observable, Plan, Readout, Tangent, Tape, Value};
use crate::compiler::passes::changes::Changes;
use crate::compiler::passes::emit::combinations;
use crate::compiler::passes::formulas::{Formulas, Number};
use crate::compiler::passes::group;
use crate::compiler::passes::levels::Levels;
use crate::compiler::program::{Part, Parts, Program, Tables, Target};

/// A part has no features, and all that moves is among its weights.
const OF_WEIGHTS: Tangent = Tangent { of_rows: false, of_weights: true };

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

/// A feed, with the value that it reads and whether it takes the derivative by that.
type Pending = (FeedKind, [usize; 3], Option<(Angle, bool)>);

pub(super) struct Emitting<'a> {
    plan: &'a Plan,
    pub circuit: &'a Circuit,
    /// That of the parts.
    target: Target,
    num_wires: usize,
    outer: Formulas,
    /// The numbers of features and of weights, with their directions.
    num_inputs: [usize; 2],
    /// How the values change along each tangent.
    pub changes: Vec<Changes>,
    pub parts: Parts,
    feeds: Vec<Pending>,
}

impl<'a> Emitting<'a> {
    /// `checks` are the values that must be finite.
    pub fn new(
        plan: &'a Plan,
        circuit: &'a Circuit,
        target: Target,
        num_wires: usize,
        mut outer: Formulas,
        checks: BTreeSet<Angle>,
        parts: Parts,
    ) -> Result<Self> {
        let (mut changes, mut num_inputs) = (Vec::new(), [circuit.num_features, circuit.num_weights()]);
        for &tangent in &plan.tangents {
            changes.push(Changes::new(&mut outer.0, std::iter::empty(), 0, num_inputs, tangent)?);
            num_inputs = tangent.doubled(num_inputs);
        }
        let feeds: Vec<_> = checks.into_iter().map(|check| (FeedKind::Value, [0; 3], Some((check, false)))).collect();
        let parts = Parts { checks: 0..feeds.len() as u32, ..parts };
        Ok(Self {
            plan,
            circuit,
            target: Target { is_part: true, ..target },
            num_wires,
            outer,
            num_inputs,
            changes,
            parts,
            feeds,
        })
    }

    /// `words` are those that the terms' outputs are the values of.
    pub fn finish(self, words: &[Word], target: Target) -> Result<Program> {
        // Key 0 is the identity's, which is always 1. It has no derivative.
        let word_keys: Vec<_> =
            words.iter().zip(1..).map(|(word, key)| if word.is_empty() { 0 } else { key }).collect();
        let (plan, keys) = (self.plan, words.iter().zip(&word_keys).collect::<BTreeMap<_, _>>());
        let with_keys = |sum: &Observable| {
            let terms = sum.terms.iter().filter(|term| plan.tangents.is_empty() || !term.1.is_empty());
            terms.map(|term| (term.0, *keys[&term.1])).collect()
        };
        let combinations =
            combinations(&plan.readout.observables().iter().map(with_keys).collect::<Vec<_>>(), &word_keys);
        let tables = tables_of(&self.outer.0, &self.feeds, self.num_inputs, plan.has_weights_by_row, word_keys.len())?;
        Ok(Program::new(plan, target, Tables { word_keys, combinations, parts: Some(self.parts), ..tables }))
    }

    /// A value's derivative along a set of the tangents.
    pub fn derivative(&self, value: Angle, set: usize) -> Option<Angle> {
        self.changes
            .iter()
            .enumerate()
            .filter(|(tangent, _)| set >> tangent & 1 == 1)
            .try_fold(value, |value, (_, changes)| changes.of(value))
    }

    /// Feeds a part the inputs, and then their derivatives along each subset of a set of tangents. `probes` has the
    /// index of the first segment's part, or of the first divisor's.
    fn add_feeds(&mut self, inputs: &[Input], set: usize, probes: usize) -> Range<u32> {
        let (first, zero) = (self.feeds.len() as u32, self.outer.on_tape(Number::Known(0.0)));
        let subsets = (0..=set).filter(|subset| subset & !set == 0).enumerate();
        for ((rank, subset), &input) in subsets.flat_map(|subset| inputs.iter().map(move |input| (subset, input))) {
            let reading = |value: Option<Angle>, moves| (FeedKind::Value, [0; 3], Some((value.unwrap_or(zero), moves)));
            self.feeds.push(match input {
                Input::Value(value) => reading(self.derivative(value, subset), true),
                Input::Divisor => (FeedKind::Found, [self.parts.all[probes + rank].found, 0, 1], None),
                _ if subset != 0 => reading(None, false),
                Input::Detached(value) => reading(Some(value), false),
                Input::Uniform(draw) => (FeedKind::Uniform, [draw as usize, 0, 0], None),
                Input::NonzeroBit { draw, size, bit } => (FeedKind::NonzeroBit, [draw as usize, bit, size], None),
                Input::IsBackward => (FeedKind::IsBackward, [0; 3], None),
                Input::Found { segment, item } => {
                    let Part { program, found, .. } = &self.parts.all[probes + segment];
                    let size = 2 * program.plan.output_layout(self.target.precision).1;
                    (
                        if program.plan.readout.is_complex() { FeedKind::Found } else { FeedKind::OutcomeBit },
                        [*found, item, size],
                        None,
                    )
                }
            });
        }
        first..self.feeds.len() as u32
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
        circuit.num_bits = circuit.gates.iter().filter(|gate| gate.is_measurement()).count();
        (circuit.big_endian, circuit.start) = (self.circuit.big_endian, start);
        let mut plan = self.plan.with_circuit(circuit, Readout::States);
        (plan.tangents, plan.trajectories) = (vec![OF_WEIGHTS; set.count_ones() as usize], None);
        (plan.num_qubits, plan.has_weights_by_row) = (self.num_wires + plan.tangents.len(), num_inputs > 0);
        plan.width = if matches!(plan.start, crate::starts::Start::Zero) { 0 } else { plan.width };
        Ok(plan)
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
            found += if index + 1 < trajectory.segments.len() { part.result_bytes().div_ceil(8) } else { 0 };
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

/// The tables of a program that only works out values, with entries for the gradients by so many words.
fn tables_of(tape: &Tape, feeds: &[Pending], num_inputs: [usize; 2], by_row: bool, num_words: usize) -> Result<Tables> {
    let values = || feeds.iter().filter_map(|feed| feed.2);
    let groups = group::of_needed(tape, values().map(|value| value.0), std::iter::empty(), by_row);
    let (mut levels, mut tables) = (Levels::new(num_inputs, &groups, num_words)?, Tables::default());
    values().for_each(|(value, moves)| levels.add_source(value, moves.then_some(value)));
    let mut sources = levels.finish(&mut tables).into_iter();
    let feed = |&(kind, numbers, value): &Pending| {
        let ([index, item, size], source) = (numbers.map(|number| number as u32), value.and_then(|_| sources.next()));
        Feed { kind, index, item, size, source: source.unwrap_or(Source { slot: NONE, derivative: NONE }) }
    };
    Ok(Tables { feeds: feeds.iter().map(feed).collect(), ..tables })
}
