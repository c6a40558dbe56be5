//! Compiles each shape as a program whose weights are a cone's angles, and writes the tables that feed them.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use qdp_kernels::parts::{FeedKind, Spot, SpotArray};

use super::factors::Factors;
use super::joints::Joining;
use super::shapes::{Found, Shape, Shapes};
use crate::base::error::Result;
use crate::base::interrupt;
use crate::compiler::ir::{Angle, Circuit, Gate, Plan, Readout, Tape, Value, Word};
use crate::compiler::parts::{Feeding, plan_of_part};
use crate::compiler::passes::formulas::Formulas;
use crate::compiler::program::{Cones, ConesOfShape, Program, Tables, Target};
use crate::compiler::span::subsets;

/// The factors' rounding errors add up, so those of a longer product are worked out in float64.
const MOST_SINGLE_FACTORS: usize = 8;

/// `written` has the gates whose values must be finite. `compile` takes a shape's index, its plan and its target.
pub(super) fn run(
    plan: &Plan,
    written: &Circuit,
    words: &[Word],
    factors: &Factors,
    shapes: &Shapes,
    target: Target,
    compile: &mut dyn FnMut(usize, &Plan, Target) -> Result<Program>,
) -> Result<Program> {
    let is_long = factors.products.iter().any(|product| product.1.len() > MOST_SINGLE_FACTORS);
    let inner = if is_long { target.in_double() } else { target };
    let mut outer = Formulas(written.tape.clone());
    let circuits = shapes.all.iter().map(|shape| circuit_of(shape, &mut outer.0)).collect::<Result<Vec<_>>>()?;
    let checks = outer.checks(written);
    let mut feeding = Feeding::new(plan, written, outer, checks)?;
    let mut cones = Cones { checks: feeding.checks.clone(), ..Cones::default() };

    // By the product rule, a factor that is multiplied by another is needed along every set of the tangents.
    let (all, mut needed) = ((1usize << plan.tangents.len()) - 1, BTreeSet::new());
    for (factor, found) in factors.all.iter().zip(&shapes.found) {
        let is_outcome = shapes.all[found.shape].readout.qubits().is_some();
        let is_in_product = factor.is_in_product || (is_outcome && shapes.outcomes.len() > 1);
        let sets = subsets(all).filter(|&set| is_in_product || set == if factor.word.is_empty() { 0 } else { all });
        needed.extend(sets.map(|set| (is_outcome, found.shape, set)));
    }
    let mut indices = BTreeMap::new();
    for (_, index, set) in needed {
        interrupt::check()?;
        let ((circuit, inputs), shape, first) = (&circuits[index], &shapes.all[index], feeding.len());
        let mut own = plan_of_part(plan, circuit.clone(), set);
        (own.readout, own.big_endian) = (shape.readout.clone().into(), false);
        own.trajectories = plan.trajectories.filter(|_| circuit.first_channel().is_some());
        for (cone, subset) in (0..shape.cones.len()).flat_map(|cone| subsets(set).map(move |subset| (cone, subset))) {
            inputs.iter().for_each(|input| feeding.add_value(feeding.derivative(input[cone], subset), true));
        }
        let (program, feeds, start) = (compile(index, &own, inner)?.into(), first..feeding.len(), cones.num_words);
        let own = ConesOfShape { program, number: index as u32, count: shape.cones.len(), feeds, start };
        cones.take(own.count * own.program.result_bytes());
        indices.insert((index, set), cones.shapes.len());
        cones.shapes.push(own);
    }

    let first = feeding.len();
    for (&(index, set), &own) in &indices {
        let (shape, own) = (&shapes.all[index], &cones.shapes[own]);
        // A derivative of an angle may be the first thing that is not finite.
        if (shape.has_fallible_gate || set != 0) && !shape.readout.is_drawn() {
            let width = own.width();
            (0..own.count).for_each(|cone| feeding.add(FeedKind::Found, [own.start, cone * width, own.count * width]));
        }
    }
    cones.faults = first..feeding.len();

    let blocks: Vec<_> = cones.shapes.iter().map(|own| (own.start, own.count, own.width())).collect();
    let spot = |Found { shape, cone, word }: Found, set| {
        let (start, count, width) = blocks[*indices.get(&(shape, set))?];
        let [start, stride, item] = [start, count * width, cone * width + word].map(|number| number as u32);
        Some(Spot { array: SpotArray::Results, start, stride, item })
    };
    let (mut joining, mut places) = (Joining::new(&mut cones, all, inner.precision), Vec::new());
    match &*plan.readout {
        Readout::Expectation { .. } => {
            joining.add_words(&factors.products, |factor, set| spot(shapes.found[factor], set))
        }
        Readout::Samples { .. } => {
            places = joining.add_samples(&plan.outcome_order(), shapes, |shape| indices[&(shape, 0)])
        }
        readout => joining.add_outcomes(&plan.outcome_order(), shapes, readout.is_complex(), spot),
    }
    joining.finish(!matches!(*plan.readout, Readout::Samples { .. }))?;
    Ok(Program::new(plan, target, Tables { cones: Some(cones), places, ..feeding.into_tables(words)? }))
}

/// A shape's circuit, and for each of its weights the value that this has in each cone.
fn circuit_of(shape: &Shape, outer: &mut Tape) -> Result<(Circuit, Vec<Vec<Angle>>)> {
    let (mut tape, mut inputs, mut known, mut place) = (Tape::default(), Vec::new(), HashMap::new(), 0);
    let mut gates = Vec::<Gate>::new();
    for gate in &shape.gates {
        let mut angles = Vec::new();
        for number in 0..gate.num_numbers() {
            let of_cone = |angles: &[Angle]| match (gate.is_run(), outer.values()[angles[place].index()]) {
                (true, Value::Feature(first)) => outer.add(Value::Feature(first + number)),
                (true, Value::Weight(first)) => outer.add(Value::Weight(first + number)),
                _ => angles[place + number],
            };
            let column: Vec<_> = shape.cones.iter().map(|cone| &cone.angles[..]).map(of_cone).collect();
            angles.push(match outer.values()[column[0].index()] {
                constant @ Value::Constant(_) if column.iter().all(|&value| value == column[0]) => tape.add(constant),
                _ => *known.entry(column).or_insert_with_key(|column| {
                    inputs.push(column.clone());
                    tape.add(Value::Weight(inputs.len() - 1))
                }),
            });
        }
        place += gate.angles.len();
        gates.push(Gate { angles, ..gate.clone() });
    }
    Ok((Circuit::new(shape.num_qubits, 0, inputs.len())?.with_gates(shape.num_qubits, tape, gates), inputs))
}
