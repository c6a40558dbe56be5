//! Says in a few lines how an executable will run.

use super::executable::Executable;
use crate::array::Place;
use crate::base::error::Result;
use crate::base::numbers::{counted, in_binary_units, with_commas};
use crate::compiler::Direction;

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
        let (place, dtype) = (self.device.place(), self.precision.complex_dtype().name());
        let device = if place == Place::Host { "the CPU".into() } else { format!("{place} ({})", self.device.name()?) };
        if let Some(parts) = self.program.as_ref().and_then(|program| program.tables.parts.as_ref()) {
            let amplitudes = with_commas(1 << parts.all[0].program.plan.num_qubits);
            let trajectories = counted(parts.copies, ["trajectory", "trajectories"]);
            return Ok(format!(
                "Method: {trajectories} for each row, of {amplitudes} amplitudes in {dtype}, on {device}"
            ));
        }
        if let Some(mixed) = self.program.as_ref().and_then(|program| program.tables.mixed.as_ref()) {
            let (qubits, values) =
                (counted(mixed.qubits.len(), ["qubit", "qubits"]), with_commas(1 << mixed.address_bits));
            let dtype = mixed.precision.real_dtype().name();
            return Ok(format!(
                "Method: the mixed state of {qubits} for each row, {values} Pauli values in {dtype}, on {device}"
            ));
        }
        let amplitudes = with_commas(1 << self.program.as_ref().map_or(&self.plan, |program| &program.plan).num_qubits);
        Ok(format!("Method: the whole state vector of each row, {amplitudes} amplitudes in {dtype}, on {device}"))
    }

    fn passes(&self) -> String {
        let Some(program) = &self.program else {
            return "Passes over memory: those of the encoding's own kernels".into();
        };
        if program.tables.parts.is_some() {
            let passes = program.parts().map(|part| part.tables.passes.len() + part.tables.steps.len());
            return format!("Passes over memory: {} for each trajectory", with_commas(passes.sum()));
        }
        let (tables, start) = (&program.tables, if program.has_start() { " after the start's own" } else { "" });
        let (count, is_tiled, tile_bits, values) = match &tables.mixed {
            Some(mixed) => (mixed.steps.len(), mixed.is_tiled(), mixed.tile_bits, "values"),
            None => (tables.passes.len(), program.is_tiled(), tables.tile_bits, "amplitudes"),
        };
        let tiles = match is_tiled {
            true => format!("in tiles of {} {values}", with_commas(1 << tile_bits)),
            false => "since a whole state fits in one tile".into(),
        };
        format!("Passes over memory: {}{start}, {tiles}", with_commas(count))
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
