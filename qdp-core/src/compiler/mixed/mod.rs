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
mod route;
mod schedule;
mod transfer;

use std::fmt::Display;

use qdp_kernels::args::MAX_QUBITS;

pub(super) use self::route::Route;
use super::ir::{Channel, Circuit, Plan, Readout};
use super::passes::{Passes, prune};
use super::program::{Program, Target};
use crate::base::dtype::Precision;
use crate::base::error::{MahoutError, Result, invalid, option};
use crate::base::interrupt;

pub(super) const MOST_QUBITS: usize = MAX_QUBITS / 2;
/// A state of more than one tile has tiles of this many bits.
const TILE_BITS: usize = 12;

pub(super) fn compile(plan: &Plan, circuit: &Circuit, target: Target, passes: &mut Passes) -> Result<Route> {
    let readout = &*plan.readout;
    if *readout == Readout::States {
        return without_readout_errors(plan, circuit).map(Route::Pure);
    }
    let cone = passes.made("prune", prune::run(circuit, readout))?;
    let lowered = lower::run(circuit, &cone, readout, circuit.start.is_some());
    interrupt::check()?;
    let cost = lowered.as_ref().ok().map(|lowered| lowered.form.num_bits);
    if let Some(route) = route::cheaper(plan, circuit, &cone, cost, target, passes) {
        return Ok(route);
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
