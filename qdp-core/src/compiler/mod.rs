//! The compiler, which turns a circuit and its read-out into a [`Program`]: tables that both backends read.
//!
//! [`compile`] lists its passes. Each is a file in `passes`, and gives a [`Form`] that is verified and can be printed.

pub mod ir;
mod passes;
mod program;
mod span;

use std::borrow::Cow;

use self::ir::{Circuit, Form};
pub use self::ir::{Encoding, Entanglement, Inputs, Plan, Rotation, Structure};
use self::passes::{decompose, differentiate, emit, expand, fuse, group, lay_out, map_addresses, schedule, words};
pub(crate) use self::program::{Direction, Kernel, Level, MatrixKernel, Program, ReadoutKernel, Run, Tables, Target};
pub(crate) use self::span::{combine, is_odd};
use crate::base::error::{Result, invalid};

/// Is shown each pass's name and what it made.
pub(crate) type Observer<'a> = &'a mut dyn FnMut(&str, &dyn std::fmt::Display);

/// Compiles the `circuit` of a plan.
pub(crate) fn compile(plan: &Plan, circuit: &Circuit, target: Target, observer: Observer) -> Result<Program> {
    if let Some((index, gate)) = circuit.first_channel() {
        return Err(invalid!("gate {index}, {}: a state vector cannot hold its result", gate.name));
    }
    let mut passes = Passes(observer);
    let mut ops = passes.made("expand", expand::run(circuit)?)?;
    let (mut tape, mut num_inputs) = (Cow::Borrowed(&circuit.tape), [circuit.num_features, circuit.num_weights()]);
    for &tangent in &plan.tangents {
        let form = passes.made("differentiate", differentiate::run(ops, tape.into_owned(), num_inputs, tangent)?)?;
        (ops, tape, num_inputs) = (form.ops, Cow::Owned(form.tape), form.num_inputs);
    }
    let groups = passes.made("group", group::run(&tape, &ops, plan.has_weights_by_row))?;
    let words = passes.made("words", words::run(circuit, plan.readout.observables(), plan.tangent_bits()))?;
    let elementary = passes.made("decompose", decompose::run(ops)?)?;
    let fused = passes.made("fuse", fuse::run(elementary)?)?;
    let addressed = passes.made("map_addresses", map_addresses::run(fused))?;
    let schedule = passes.made("schedule", schedule::run(addressed, &words, target.tile_bits)?)?;
    let layout = passes.made("lay_out", lay_out::run(schedule, circuit.start.is_some())?)?;
    let tables = passes.made("emit", emit::run(num_inputs, &groups, &words, layout)?)?;
    Ok(Program::new(plan, target, tables))
}

struct Passes<'a>(Observer<'a>);

impl Passes<'_> {
    /// A mistake in a pass must end in an error, not in a wrong result or a kernel that reads out of bounds.
    fn made<F: Form>(&mut self, pass: &str, form: F) -> Result<F> {
        form.verify().map_err(|fault| invalid!("QDP's compiler has a bug, please report it: after {pass}, {fault}"))?;
        (self.0)(pass, &form);
        Ok(form)
    }
}
