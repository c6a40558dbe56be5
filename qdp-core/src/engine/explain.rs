//! Says in a few lines how an executable will run.

use super::executable::Executable;
use crate::array::Place;
use crate::base::dtype::Precision;
use crate::base::error::Result;
use crate::base::numbers::{counted, in_binary_units, with_commas};
use crate::compiler::{Direction, Plan, Program};

impl Executable {
    /// Says how a call on so many rows will run: its qubits, the method, the passes over memory and the memory needed.
    pub fn explain(&self, num_rows: usize) -> Result<String> {
        Ok([self.qubits(), self.method()?, self.passes(), self.memory(num_rows)?].join("\n"))
    }

    fn qubits(&self) -> String {
        let Some(circuit) = &self.plan.circuit else {
            return format!("Qubits: {}, in the encoding {}", self.plan.num_qubits, self.plan.name);
        };
        let start = circuit.start().map(|start| format!(" after the start {}", start.name())).unwrap_or_default();
        let (features, weights) = (["value", "values"], ["weight", "weights"]);
        format!(
            "Qubits: {}, with {}{start}, {} in a row and {}",
            self.plan.num_qubits,
            counted(circuit.gates().len(), ["gate", "gates"]),
            counted(self.plan.width, features),
            counted(circuit.num_weights(), weights),
        )
    }

    fn method(&self) -> Result<String> {
        let place = self.device.place();
        let device = if place == Place::Host { "the CPU".into() } else { format!("{place} ({})", self.device.name()?) };
        let Some(program) = &self.program else {
            return Ok(format!("Method: {}, on {device}", state_vector(&self.plan, self.precision)));
        };
        let with_gates: Vec<_> = program.parts().filter(|part| passes_of(part) > 0).collect();
        let largest = with_gates
            .iter()
            .max_by_key(|part| part.tables.mixed.as_ref().map_or(part.plan.num_qubits, |it| it.address_bits));
        let method = match (program.tables.parts.as_ref().map_or(1, |parts| parts.copies), largest) {
            (copies @ 2.., Some(part)) => {
                format!(
                    "{} trajectories for each row, of {}",
                    with_commas(copies),
                    amplitudes(&part.plan, self.precision)
                )
            }
            (_, Some(part)) if with_gates.len() > 1 => {
                format!("{} parts, of which the largest is {}", with_commas(with_gates.len()), state_of(part))
            }
            (_, part) => state_of(part.copied().unwrap_or(program)),
        };
        Ok(format!("Method: {method}, on {device}"))
    }

    fn passes(&self) -> String {
        let Some(program) = &self.program else {
            return "Passes over memory: those of the encoding's own kernels".into();
        };
        if let Some(parts) = &program.tables.parts {
            let each = if parts.copies > 1 { "for each trajectory" } else { "in all the parts" };
            return format!(
                "Passes over memory: {} {each}",
                with_commas(program.parts().map(|part| passes_of(part)).sum())
            );
        }
        let (tables, start) = (&program.tables, if program.has_start() { " after the start's own" } else { "" });
        let (is_tiled, tile_bits, values) = match &tables.mixed {
            Some(mixed) => (mixed.is_tiled(), mixed.tile_bits, "values"),
            None => (program.is_tiled(), tables.tile_bits, "amplitudes"),
        };
        let tiles = match is_tiled {
            true => format!("in tiles of {} {values}", with_commas(1 << tile_bits)),
            false if passes_of(program) > 1 => "and a whole state fits in one tile".into(),
            false => "since a whole state fits in one tile".into(),
        };
        format!("Passes over memory: {}{start}, {tiles}", with_commas(passes_of(program)))
    }

    fn memory(&self, num_rows: usize) -> Result<String> {
        let (dtype, width) = self.output_layout();
        let [forward, backward] = [Direction::Forward, Direction::Backward].map(|direction| {
            self.loaded.workspace_bytes(num_rows, direction).map(|bytes| in_binary_units(bytes as f64))
        });
        Ok(format!(
            "Memory for {}: {} for the results, and {} to work in, or {} for gradients",
            counted(num_rows, ["row", "rows"]),
            in_binary_units(num_rows as f64 * (width * dtype.size()) as f64),
            forward?,
            backward?,
        ))
    }
}

fn passes_of(program: &Program) -> usize {
    let tables = &program.tables;
    tables.mixed.as_ref().map_or(tables.passes.len() + tables.steps.len(), |mixed| mixed.steps.len())
}

fn state_of(program: &Program) -> String {
    let Some(mixed) = &program.tables.mixed else { return state_vector(&program.plan, program.target.precision) };
    let (qubits, values) = (counted(mixed.qubits.len(), ["qubit", "qubits"]), with_commas(1 << mixed.address_bits));
    format!(
        "the mixed state of {qubits} for each row, {values} Pauli values in {}",
        mixed.precision.real_dtype().name()
    )
}

fn state_vector(plan: &Plan, precision: Precision) -> String {
    format!("the whole state vector of each row, {}", amplitudes(plan, precision))
}

fn amplitudes(plan: &Plan, precision: Precision) -> String {
    format!("{} amplitudes in {}", with_commas(1 << plan.num_qubits), precision.complex_dtype().name())
}
