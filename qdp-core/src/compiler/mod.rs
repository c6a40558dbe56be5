//! The compiler, which turns a circuit and its read-out into a [`Program`]: tables that both backends read.
//!
//! [`compile_state`] lists the passes for a pure state. Each is a file in `passes`, and gives a [`Form`] that is verified and can be printed.

mod batches;
pub mod chains;
pub mod ir;
mod mixed;
mod parts;
mod passes;
mod program;
mod span;
mod wide;

use std::borrow::Cow;

pub(crate) use self::batches::Batch;
pub use self::ir::{Encoding, Entanglement, Inputs, Plan, Rotation};
use self::ir::{Ops, Tape};
use self::mixed::Route;
use self::parts::{postselection, trajectories};
pub(crate) use self::passes::Observer;
use self::passes::{
    Passes, decompose, differentiate, emit, expand, feature_maps, fuse, group, lay_out, map_addresses, schedule, words,
};
pub(crate) use self::program::{
    Cones, Direction, Kernel, Level, MatrixKernel, MatrixStep, MixedKernel, MixedTables, PartsKernel, Program,
    Programs, ReadoutKernel, Run, Tables, Target, plane_of,
};
pub(crate) use self::span::{combine, is_odd, subsets};
use crate::base::error::{Result, invalid};
use crate::starts::Start;

/// Compiles a plan that has a circuit.
pub(crate) fn compile(plan: &Plan, target: Target, observer: Observer) -> Result<Programs> {
    plan.check_states()?;
    match plan.makes_states() {
        true => compile_state(plan, target, &mut Passes(observer)).map(Programs::from),
        false => wide::compile(plan, circuit_of(plan)?, target, &mut Passes(observer), compile_state),
    }
}

/// Compiles a plan for one state of all its qubits.
fn compile_state(plan: &Plan, target: Target, passes: &mut Passes) -> Result<Program> {
    let circuit = circuit_of(plan)?;
    if circuit.first_channel().is_some() {
        return compile_channels(&plan.with_start_as_gates()?, target, passes);
    }
    let may_start = matches!(plan.start, Start::Zero) && plan.tangents.is_empty();
    if let Some(form) = may_start.then(|| feature_maps::run(plan, circuit)).flatten() {
        return compile_state(&passes.made("feature_maps", form)?.0, target, passes);
    }
    let mut ops = passes.made("expand", expand::run(circuit)?)?;
    let (mut tape, mut num_inputs) = (Cow::Borrowed(&circuit.tape), [circuit.num_features, circuit.num_weights()]);
    for &tangent in &plan.tangents {
        let form = passes.made("differentiate", differentiate::run(ops, tape.into_owned(), num_inputs, tangent)?)?;
        (ops, tape, num_inputs) = (form.ops, Cow::Owned(form.tape), form.num_inputs);
    }
    compile_ops(plan, target, ops, (&tape, num_inputs), Tables::default(), passes)
}

/// `given` has the tables' blocks. `num_inputs` is the numbers of features and of weights.
fn compile_ops(
    plan: &Plan,
    target: Target,
    ops: Ops,
    (tape, num_inputs): (&Tape, [usize; 2]),
    given: Tables,
    passes: &mut Passes,
) -> Result<Program> {
    let circuit = circuit_of(plan)?;
    let groups = passes.made("group", group::run(tape, &ops, plan.has_weights_by_row))?;
    let words = passes.made("words", words::run(circuit, plan.readout.observables(), plan.tangent_bits()))?;
    let elementary = passes.made("decompose", decompose::run(ops)?)?;
    let fused = passes.made("fuse", fuse::run(elementary)?)?;
    let addressed = passes.made("map_addresses", map_addresses::run(fused))?;
    let schedule = passes.made("schedule", schedule::run(addressed, &words, target.tile_bits_for(plan.num_qubits))?)?;
    let Tables { blocks, is_block, .. } = given;
    let layout = passes.made("lay_out", lay_out::run(schedule, is_block || !matches!(plan.start, Start::Zero))?)?;
    let tables = passes.made("emit", Tables { blocks, is_block, ..emit::run(num_inputs, &groups, &words, layout)? })?;
    Ok(Program::new(plan, target, tables))
}

fn compile_channels(plan: &Plan, target: Target, passes: &mut Passes) -> Result<Program> {
    let circuit = circuit_of(plan)?;
    let route = plan
        .trajectories
        .map_or_else(|| mixed::compile(plan, circuit, target, passes), |count| Ok(Route::Trajectories(count)))?;
    let of_part = &mut |plan: &Plan, target| compile_state(plan, target, passes);
    match route {
        Route::Pure(plan) => of_part(&plan, target),
        Route::Postselected(plan, flag) => postselection::compile(&plan, circuit_of(&plan)?, flag, target, of_part),
        Route::Trajectories(count) => trajectories::compile(plan, circuit, count, target, of_part),
        Route::Mixed(program) => Ok(*program),
    }
}

fn circuit_of(plan: &Plan) -> Result<&ir::Circuit> {
    plan.circuit.as_deref().ok_or_else(|| invalid!("{} is no circuit", plan.name))
}
