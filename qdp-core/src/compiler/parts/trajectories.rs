//! Compiles a circuit with channels as the mean of random pure states, its *trajectories*.

use std::collections::BTreeSet;

use qdp_kernels::parts::{DRAWN_BIT, MEASURED_BIT, MISREAD_BIT};

use super::emit::{Compile, Emitting, Trajectory};
use super::ends::{self, End};
use super::unravel::{Input, Unravelling};
use crate::base::error::{Result, invalid};
use crate::base::interrupt;
use crate::compiler::ir::{Channel, Circuit, Gate, Plan, Readout, Word};
use crate::compiler::passes::formulas::{Formulas, Number};
use crate::compiler::passes::prune::{self, Cone};
use crate::compiler::program::{Parts, Program, Target, Term};
use crate::compiler::span::subsets;

/// `compile` takes the plan of a circuit without channels.
pub(in crate::compiler) fn compile(
    plan: &Plan,
    circuit: &Circuit,
    count: usize,
    target: Target,
    compile: Compile,
) -> Result<Program> {
    let (readout, cone) = (&*plan.readout, prune::run(circuit, &plan.readout));
    if let Some(&(index, gate, _)) = cone.gates.iter().find(|kept| kept.1.postselect.is_some()) {
        let index = gate.origin.unwrap_or(index);
        return Err(invalid!(
            "gate {index}, measure: trajectories cannot postselect, since a ratio of estimates is biased"
        ));
    }
    let shots = readout.shots().filter(|_| matches!(readout, Readout::Samples { .. }));
    let (copies, wires) = (count.min(shots.unwrap_or(count)), cone.wires(circuit));
    let mut outer = Formulas(circuit.tape.clone());
    let (checks, groups) = (outer.checks(circuit), groups_of_words(circuit, readout));

    let (mut trajectories, mut parts) = (Vec::new(), Parts { copies: 1, deals: shots.is_some(), ..Parts::default() });
    let mut places = Vec::new();
    for words in groups.iter().map(Some).chain(readout.qubits().map(|_| None)) {
        let mut own = unravel(plan, &cone, Unravelling::new(circuit, &mut outer, &wires))?;
        let named = own.in_order(readout.qubits().unwrap_or_default().into());
        let source = |one: &usize| match one {
            _ if *one >= circuit.num_qubits => MEASURED_BIT,
            _ if own.misreadings.contains_key(one) => MISREAD_BIT,
            _ => DRAWN_BIT,
        };
        places = named.iter().map(source).collect();
        if shots.is_none() {
            parts.bits = places.iter().enumerate().map(|(place, &own)| u32::from(own == MEASURED_BIT) << place).sum();
        }
        let each = shots.map(|shots| if own.is_random() { shots.div_ceil(copies) } else { shots });
        let (end, width): (End, _) = match words {
            Some(words) => (own.end_with_words(words), words.len()),
            None if readout.is_complex() => {
                (own.end_with_matrix(readout.qubits().unwrap_or_default()), 2 << (2 * named.len()))
            }
            None => (own.end_with_outcomes(&named, each), shots.map_or(1 << named.len(), |_| 0)),
        };
        parts.copies = if own.is_random() { copies } else { parts.copies };
        parts.refusal = parts.refusal.or(own.first_probed.map(|cause| {
            format!(
                "{cause} is no mixture of unitaries, so trajectories have no derivative: \
                 leave out trajectories for an exact one"
            )
        }));
        trajectories.push((Trajectory::new(own.math, own.inputs, own.segments, end, circuit.big_endian), width));
    }
    if let Some(refusal) = parts.refusal.as_ref().filter(|_| !plan.tangents.is_empty()) {
        return Err(invalid!("{refusal}"));
    }

    let mut emitting = Emitting::new(plan, circuit, target, wires.len().max(1), outer, checks, parts)?;
    trajectories.iter().try_for_each(|(trajectory, width)| add_terms(&mut emitting, trajectory, *width, compile))?;
    emitting.finish(&groups.concat(), places, target)
}

fn groups_of_words(circuit: &Circuit, readout: &Readout) -> Vec<Vec<Word>> {
    let is_uneven = |gate: &&Gate| gate.channel() == Some(Channel::ReadoutError) && gate.angles[0] != gate.angles[1];
    let misread: BTreeSet<_> = circuit.gates.iter().filter(is_uneven).map(|gate| gate.qubits[0]).collect();
    ends::in_groups(ends::words_of(readout), &misread)
}

fn unravel<'a>(plan: &Plan, cone: &Cone, mut own: Unravelling<'a>) -> Result<Unravelling<'a>> {
    // With this much, the weights' variance stays below 2 however many channels vary.
    let varies = |gate: &Gate| {
        gate.channel().is_some() && gate.angles.iter().any(|&rate| own.outer.number(rate).known().is_none())
    };
    let spread = 1.0 / (1 + cone.gates.iter().filter(|kept| varies(kept.1)).count()) as f64;
    let is_derivative = if plan.tangents.is_empty() { own.input(Input::IsBackward) } else { Number::Known(1.0) };
    own.spread = own.math.product(Number::Known(spread), is_derivative);
    for &(index, gate, bit) in &cone.gates {
        interrupt::check()?;
        own.set_conditions(gate);
        match gate.channel() {
            Some(channel) => own.add_channel(channel, index, gate, bit),
            None => own.add_unitary(gate),
        }
    }
    own.set_conditions(&Gate::default());
    Ok(own)
}

/// By the product rule, a derivative has a term for each set of the tangents along which the factors move.
fn add_terms(emitting: &mut Emitting, trajectory: &Trajectory, width: usize, compile: Compile) -> Result<()> {
    let (all, first) = (
        (1usize << emitting.feeding.plan.tangents.len()) - 1,
        emitting.parts.terms.last().map_or(0, |term| term.outputs.end),
    );
    let inputs = trajectory.extracted(trajectory.factors.clone().iter_mut()).1;
    let moves = |tangent: &usize| {
        inputs.iter().any(
            |input| matches!(*input, Input::Value(value) if emitting.feeding.derivative(value, 1 << tangent).is_some()),
        )
    };
    let moving: usize = (0..emitting.feeding.plan.tangents.len()).filter(moves).map(|tangent| 1 << tangent).sum();
    if moving != 0 && emitting.circuit.start.is_some() {
        return Err(invalid!(
            "after a start from amplitudes, trajectories have no forward mode by a rate: use prepare instead"
        ));
    }
    for set in subsets(moving) {
        let parts = emitting.add_segments(trajectory, all ^ set, compile)?;
        let factors = emitting.add_factors(trajectory, set, parts.start)?;
        emitting.parts.terms.push(Term {
            divisors: 0..0,
            parts,
            factors,
            outputs: first..first + width,
            adds: set > 0,
        });
    }
    Ok(())
}
