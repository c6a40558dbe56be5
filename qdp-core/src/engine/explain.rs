//! Says in a few lines how an executable will run.

use std::collections::BTreeMap;

use super::executable::Executable;
use crate::array::Place;
use crate::base::dtype::Precision;
use crate::base::error::Result;
use crate::base::numbers::{counted, in_binary_units, with_commas};
use crate::compiler::{Direction, Plan, Program};

impl Executable {
    /// Says how a call on so many rows will run: its qubits, the method, the passes over memory and the memory needed.
    pub fn explain(&self, num_rows: usize) -> Result<String> {
        let program = self.way_for(num_rows)?.program.as_deref();
        let lines = [self.qubits(), self.method(program)?]
            .into_iter()
            .chain(program.and_then(sizes_of_cones))
            .chain(program.and_then(sizes_of_blocks));
        Ok(lines.chain([passes(program), self.memory(num_rows)?]).collect::<Vec<_>>().join("\n"))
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

    fn method(&self, program: Option<&Program>) -> Result<String> {
        let place = self.device.place();
        let device = if place == Place::Host { "the CPU".into() } else { format!("{place} ({})", self.device.name()?) };
        let method = match program {
            Some(program) => self.method_of(program),
            None => self.state_vector(&self.plan, self.precision),
        };
        Ok(format!("Method: {method}, on {device}"))
    }

    fn method_of(&self, program: &Program) -> String {
        let with_gates: Vec<_> = program.parts().filter(|part| !part.tables.is_block && passes_of(part) > 0).collect();
        let size = |part: &Program| part.tables.mixed.as_ref().map_or(part.plan.num_qubits, |it| it.address_bits);
        let largest = with_gates.iter().max_by_key(|part| size(part)).map(|part| &***part);
        if let Some(cones) = &program.tables.cones {
            let Some(largest) = largest else { return "no state, since no gate is left to run".into() };
            let count = counted(cones.shapes.iter().map(|shape| shape.count).sum(), ["light cone", "light cones"]);
            let multiplied = if cones.multiplies { " as independent parts" } else { "" };
            let shapes = counted(cones.shapes.len(), ["shape", "shapes"]);
            return format!("{count} of {shapes}{multiplied}, of which the largest is {}", self.method_of(largest));
        }
        match (program.tables.parts.as_ref().map_or(1, |parts| parts.copies), largest) {
            (copies @ 2.., Some(part)) => {
                format!(
                    "{} trajectories for each row, of {}",
                    with_commas(copies),
                    amplitudes(&part.plan, self.precision)
                )
            }
            (_, Some(part)) if with_gates.len() > 1 => {
                format!("{} parts, of which the largest is {}", with_commas(with_gates.len()), self.state_of(part))
            }
            (_, part) => self.state_of(part.unwrap_or(program)),
        }
    }

    fn state_of(&self, program: &Program) -> String {
        let Some(mixed) = &program.tables.mixed else {
            return self.state_vector(&program.plan, program.target.precision);
        };
        let (qubits, values) = (counted(mixed.qubits.len(), ["qubit", "qubits"]), with_commas(1 << mixed.address_bits));
        format!(
            "the mixed state of {qubits} for each row, {values} Pauli values in {}",
            mixed.precision.real_dtype().name()
        )
    }

    fn state_vector(&self, plan: &Plan, precision: Precision) -> String {
        let amplitudes = amplitudes(plan, precision);
        match own_qubits(plan) {
            count if count != own_qubits(&self.plan) => {
                format!("the state vector of {} for each row, {amplitudes}", counted(count, ["qubit", "qubits"]))
            }
            _ => format!("the whole state vector of each row, {amplitudes}"),
        }
    }

    fn memory(&self, num_rows: usize) -> Result<String> {
        let (dtype, width) = self.output_layout();
        let [forward, backward] = [Direction::Forward, Direction::Backward].map(|direction| {
            self.way_for(num_rows)?
                .loaded
                .workspace_bytes(num_rows, direction)
                .map(|bytes| in_binary_units(bytes as f64))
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

fn own_qubits(plan: &Plan) -> usize {
    plan.num_qubits - plan.tangents.len()
}

fn sizes_of_cones(program: &Program) -> Option<String> {
    let mut counts = BTreeMap::new();
    for shape in &program.tables.cones.as_ref()?.shapes {
        *counts.entry(own_qubits(&shape.program.plan)).or_default() += shape.count;
    }
    let sizes = counts
        .iter()
        .rev()
        .map(|(&size, &count)| format!("{} of {}", with_commas(count), counted(size, ["qubit", "qubits"])));
    (!counts.is_empty()).then(|| format!("Cones: {}", sizes.collect::<Vec<_>>().join(", ")))
}

fn sizes_of_blocks(program: &Program) -> Option<String> {
    let blocks = program.tables.blocks.iter().map(|block| counted(block.plan.num_qubits / 2, ["qubit", "qubits"]));
    (blocks.len() > 0).then(|| format!("Blocks, each as one matrix: {}", blocks.collect::<Vec<_>>().join(", ")))
}

fn passes(program: Option<&Program>) -> String {
    let Some(program) = program else {
        return "Passes over memory: those of the encoding's own kernels".into();
    };
    let (tables, count) = (&program.tables, with_commas(passes_of(program)));
    match (&tables.parts, &tables.cones) {
        (Some(parts), _) if parts.copies > 1 => return format!("Passes over memory: {count} for each trajectory"),
        (Some(_), _) => return format!("Passes over memory: {count} in all the parts"),
        (_, Some(_)) => return format!("Passes over memory: {count} in all the shapes"),
        _ => {}
    }
    let (is_tiled, tile_bits, values) = match &tables.mixed {
        Some(mixed) => (mixed.is_tiled(), mixed.tile_bits, "values"),
        None => (program.is_tiled(), tables.tile_bits, "amplitudes"),
    };
    let tiles = match is_tiled {
        true => format!("in tiles of {} {values}", with_commas(1 << tile_bits)),
        false if passes_of(program) > 1 => "and a whole state fits in one tile".into(),
        false => "since a whole state fits in one tile".into(),
    };
    format!("Passes over memory: {count}{}, {tiles}", if program.has_start() { " after the start's own" } else { "" })
}

/// With those of its parts.
fn passes_of(program: &Program) -> usize {
    let (tables, parts) = (&program.tables, program.parts().filter(|part| !part.tables.is_block));
    let own = tables.passes.len() + tables.steps.len() - usize::from(program.skips_first_pass());
    parts.map(|part| passes_of(part)).sum::<usize>() + tables.mixed.as_ref().map_or(own, |mixed| mixed.steps.len())
}

fn amplitudes(plan: &Plan, precision: Precision) -> String {
    format!("{} amplitudes in {}", with_commas(1 << plan.num_qubits), precision.complex_dtype().name())
}
