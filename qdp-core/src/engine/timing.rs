//! Turns the work of a call on host arrays into its time on either backend.

use super::executable::Executable;
use crate::backend::Work;
use crate::base::error::{Result, invalid};
use crate::base::estimate::{Estimate, NS_PER_COPIED_BYTE};
use crate::compiler::Direction;

/// Nanoseconds for each of the things that [`Work`] counts.
struct Rates {
    /// For each direction. A GPU's backward pass waits for each array that it copies.
    call: [f64; 2],
    launch: f64,
    row: f64,
    /// For each direction.
    stage: [f64; 2],
    /// For each precision.
    state: [f64; 2],
    /// For each direction.
    angle: [f64; 2],
    byte: f64,
    /// The tiles that one thread or multiprocessor takes at once. Fewer take as long.
    tiles: f64,
}

const CPU: Rates = Rates {
    call: [1e4, 1e4],
    launch: 5e2,
    row: 50.0,
    stage: [0.0; 2],
    state: [0.3, 0.55],
    angle: [0.25, 0.75],
    byte: 0.0,
    tiles: 8.0,
};
const GPU: Rates = Rates {
    call: [4e4, 1e5],
    launch: 3e3,
    row: 0.0,
    stage: [1e3, 3e3],
    state: [2e-3, 4e-3],
    angle: [4e-4, 1.2e-3],
    byte: NS_PER_COPIED_BYTE,
    tiles: 0.5,
};

impl Executable {
    /// How long a call on so many rows on the host would take, on the CPU or on a GPU. Only an executable for the CPU
    /// knows, so that a GPU need not be opened to be passed over.
    #[doc(hidden)]
    pub fn estimate(&self, num_rows: usize, backward: bool, on_gpu: bool) -> Result<Estimate> {
        let direction = if backward { Direction::Backward } else { Direction::Forward };
        let work = self.way_for(num_rows)?.loaded.work(num_rows, direction);
        let Work { states, angles, tiles, stages, launches } =
            work.ok_or_else(|| invalid!("only the CPU counts its work"))?;
        let (rates, (dtype, width)) = (if on_gpu { &GPU } else { &CPU }, self.output_layout());
        let weights =
            self.plan.circuit.as_ref().filter(|_| self.plan.has_weights_by_row).map_or(0, |it| it.num_weights());
        // The gradients by the inputs are copied both ways.
        let inputs = (self.plan.width + weights) as f64 * size_of::<f64>() as f64 * if backward { 3.0 } else { 1.0 };
        let bytes = num_rows as f64 * (inputs + width as f64 * dtype.size() as f64);
        let pieces = tiles.max(num_rows as f64).max(1.0) / rates.tiles;
        let states = states.map(|cost| cost / pieces.min(1.0));
        Ok(Estimate {
            fixed: rates.call[direction as usize]
                + launches * rates.launch
                + num_rows as f64 * rates.row
                + stages * rates.stage[direction as usize]
                + bytes * rates.byte,
            shared: [states[0] * rates.state[0], states[1] * rates.state[1] + angles * rates.angle[direction as usize]],
            pieces,
        })
    }
}
