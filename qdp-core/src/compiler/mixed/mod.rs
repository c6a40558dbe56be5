//! The passes for a circuit with channels, whose state is mixed. qdp-kernels/src/mixed.rs says how that is held.

mod checkpoint;
mod defer;
mod differentiate;
mod emit;
#[cfg(test)]
mod examples;
mod fuse;
mod lower;
mod ops;
mod places;
mod schedule;
mod transfer;

use std::fmt::Display;

use qdp_kernels::args::MAX_QUBITS;

use super::ir::{Channel, Circuit, Plan, Readout};
use super::passes::{Passes, prune};
use super::program::{Program, Target};
use crate::base::dtype::Precision;
use crate::base::error::{MahoutError, Result, invalid, option};

const MOST_QUBITS: usize = MAX_QUBITS / 2;
/// A state of more than one tile has tiles of this many bits.
const TILE_BITS: usize = 12;
/// An amplitude of a trajectory takes about 2^this times as long as a Pauli value.
const TRAJECTORY_COST_BITS: usize = 4;
/// So does one of a state that is postselected, which is made twice.
const POSTSELECTION_COST_BITS: usize = 5;

/// How a circuit with channels is best run.
pub(super) enum Route {
    /// As this plan, which has none.
    Pure(Plan),
    /// As the runs of such a plan in which this qubit ends as 0.
    Postselected(Plan, usize),
    Mixed(Box<Program>),
    /// As so many trajectories.
    Trajectories(usize),
}

pub(super) fn compile(plan: &Plan, circuit: &Circuit, target: Target, passes: &mut Passes) -> Result<Route> {
    let readout = &*plan.readout;
    if *readout == Readout::States {
        return without_readout_errors(plan, circuit).map(Route::Pure);
    }
    let cone = passes.made("prune", prune::run(circuit, readout))?;
    let lowered = lower::run(circuit, &cone, readout, circuit.start.is_some());
    if !cone.has_noise() {
        let (deferred, readout, flag) = defer::run(circuit, &cone, readout);
        let fits = deferred.num_qubits + plan.tangents.len() <= MAX_QUBITS
            && (circuit.start.is_none() || deferred.num_qubits == circuit.num_qubits);
        // A part has no derivative of a start, and its density matrix has the flag too.
        let can_divide = (circuit.start.is_none() || plan.tangents.is_empty())
            && (!readout.is_complex() || readout.qubits().is_some_and(|qubits| qubits.len() + 1 < MOST_QUBITS));
        // An amplitude is two numbers.
        let cost = deferred.num_qubits + flag.map_or(0, |_| POSTSELECTION_COST_BITS);
        if fits
            && (flag.is_none() || can_divide)
            && lowered.as_ref().map_or(true, |lowered| cost < lowered.form.num_bits)
        {
            (passes.0)("defer", &format_args!("{deferred}\n"));
            let plan = plan.with_circuit(deferred, readout);
            return Ok(if let Some(flag) = flag { Route::Postselected(plan, flag) } else { Route::Pure(plan) });
        }
    }
    // A trajectory for each shot gives the same distribution.
    if let Readout::Samples { shots, .. } = *readout {
        let cost = cone.wires(circuit).len() + shots.ilog2() as usize + TRAJECTORY_COST_BITS;
        if !circuit.postselects() && lowered.as_ref().map_or(true, |lowered| cost < lowered.form.num_bits) {
            return Ok(Route::Trajectories(shots));
        }
    }
    let (mut lowered, mut num_inputs) =
        (passes.made("lower", lowered?)?, [circuit.num_features, circuit.num_weights()]);
    for &tangent in &plan.tangents {
        lowered = passes.made("differentiate", differentiate::run(lowered, num_inputs, tangent)?)?;
        num_inputs = tangent.doubled(num_inputs);
    }
    // Dividing by a postselection's probability magnifies the errors so far.
    let precision = if circuit.postselects() { Precision::Float64 } else { target.precision };
    let most_bits = (target.mixed_tile_bytes / precision.real_dtype().size()).ilog2() as usize;
    let lower::Lowered { form, tape, checks, ends } = lowered;
    let setting = emit::Setting { plan, precision, num_inputs, tangent_bits: form.tangent_bits(), checks, ends };
    let fused = passes.made("fuse", fuse::run(form)?)?;
    let schedule = passes.made("schedule", schedule::run(fused, [most_bits.max(TILE_BITS), TILE_BITS])?)?;
    let segments = passes.made("checkpoint", checkpoint::run(schedule, precision)?)?;
    let tables = passes.made("emit", emit::run(segments, tape, setting)?)?;
    Ok(Route::Mixed(Program::new(plan, target, tables).into()))
}

/// The plan for the states of a circuit whose only channels are errors in reading.
fn without_readout_errors(plan: &Plan, circuit: &Circuit) -> Result<Plan> {
    let mixes = |channel: Channel| channel != Channel::ReadoutError;
    if let Some((index, gate)) = circuit.gates.iter().enumerate().find(|(_, gate)| gate.channel().is_some_and(mixes)) {
        return Err(invalid!(
            "gate {index}, {}, leaves a mixed state, which has no state vector: use density_matrices",
            gate.name
        ));
    }
    let gates = circuit.gates.iter().filter(|gate| gate.channel().is_none()).cloned().collect();
    Ok(plan.with_circuit(circuit.with_gates(circuit.num_qubits, circuit.tape.clone(), gates), Readout::States))
}

fn too_large(cause: impl Display) -> MahoutError {
    invalid!("the mixed state is too large to be exact: {cause}. Use {} for an estimate", option("trajectories=N"))
}

fn too_many_tangents() -> MahoutError {
    invalid!(
        "each order of a derivative doubles a mixed state, and this one would have more than 2**{MAX_QUBITS} values"
    )
}
