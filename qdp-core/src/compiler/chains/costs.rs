//! How long each way to hold a part would take, roughly, in nanoseconds.

use qdp_kernels::chains::NARROW_BOND_BITS;

use super::chain::Site;
use crate::base::dtype::Precision;
use crate::base::estimate::{Estimate, NS_PER_COPIED_BYTE};
use crate::compiler::ir::Plan;
use crate::starts::Start;

/// The page faults of a matrix on the host take this many times as long as the passes over its entries.
const FRESH_MEMORY: f64 = 4.0;

/// A matrix of fidelities that is to be made.
#[derive(Debug, Clone, Copy)]
pub struct Job {
    /// Those of both sides.
    pub rows: f64,
    /// The entries that are worked out.
    pub pairs: f64,
    /// Whether a GPU does the work.
    pub is_on_gpu: bool,
    /// That of the products.
    pub precision: Precision,
    /// Whether weights differ from row to row, like features.
    pub has_weights_by_row: bool,
    /// How many times as long as for a plain matrix the caller takes over each call, beside its products of states.
    pub calls: f64,
    /// The same for its passes over the entries.
    pub passes: f64,
    /// The same for chains.
    pub chains: f64,
}

impl Default for Job {
    fn default() -> Self {
        let precision = Precision::default();
        Self {
            rows: 1.0,
            pairs: 1.0,
            is_on_gpu: false,
            precision,
            has_weights_by_row: false,
            calls: 1.0,
            passes: 1.0,
            chains: 1.0,
        }
    }
}

/// Times that were measured on one core with AVX-512, and on an H100. A pair is for float32 and for float64.
struct Rates {
    /// Running a program or a product from Python.
    call: f64,
    /// For each row: one gate's angle, and the gate on one amplitude.
    angle: f64,
    gate: f64,
    /// For each pair: squaring and multiplying an overlap, and one amplitude's share in that.
    entry: [f64; 2],
    amplitude: [f64; 2],
    /// For each pair: a complex product in a narrow chain, and in a wide one.
    product: [[f64; 2]; 2],
}

const CPU: Rates = Rates {
    call: 2e4,
    angle: 8.0,
    gate: 0.06,
    entry: [1.0, 1.5],
    amplitude: [0.08, 0.16],
    product: [[0.06, 0.11], [0.06, 0.11]],
};
const GPU: Rates = Rates {
    call: 1.4e5,
    angle: 0.02,
    gate: 5e-4,
    entry: [4e-3, 3e-2],
    amplitude: [5e-5, 2e-4],
    product: [[2.5e-4, 4.5e-4], [4.2e-4, 7.5e-4]],
};
/// Making and storing a state takes as long as this many gates, and so does a layer of a start.
const GATES_IN_A_PASS: f64 = 12.0;
/// Laying out each row's state to be multiplied takes as long as this many.
const GATES_IN_A_COPY: f64 = 4.0;
/// Ending a site takes as long as this many products for each entry of its environment.
const PRODUCTS_IN_AN_END: usize = 3;

impl Job {
    fn rates(&self) -> &'static Rates {
        if self.is_on_gpu { &GPU } else { &CPU }
    }

    pub(super) fn of_calls(&self, count: usize) -> f64 {
        self.calls * count as f64 * self.rates().call
    }

    /// Says how much of a `time` on host rows of `width` values, which has so many calls, depends on the machine.
    pub(super) fn estimate(&self, time: f64, calls: usize, width: usize) -> Estimate {
        let (precision, mut shared) = (self.precision as usize, [0.0; 2]);
        // NumPy passes over the entries on one thread.
        let of_entries = if self.is_on_gpu { 0.0 } else { self.pairs * self.passes * CPU.entry[precision] };
        let fixed = time.min(self.of_calls(calls) + of_entries);
        shared[precision] = time - fixed;
        let bytes =
            self.rows * (width * size_of::<f64>()) as f64 + self.pairs * self.precision.real_dtype().size() as f64;
        let of_copies = if self.is_on_gpu { self.of_calls(1) + bytes * NS_PER_COPIED_BYTE } else { 0.0 };
        // It also writes them to fresh memory, which a GPU's copy counts already.
        Estimate { fixed: fixed + FRESH_MEMORY * of_entries + of_copies, shared, pieces: f64::INFINITY }
    }

    /// Gathering so many numbers for each row.
    pub(super) fn of_inputs(&self, count: usize) -> f64 {
        self.chains.min(1.0) * self.rows * count as f64 * self.rates().angle
    }

    fn of_rows(&self, size: f64, gates: f64) -> f64 {
        self.rows * (gates * self.rates().angle + size * (gates + GATES_IN_A_PASS) * self.rates().gate)
    }

    pub(super) fn of_states(&self, num_qubits: usize, gates: f64, is_mixed: bool) -> f64 {
        let (Rates { entry, amplitude, .. }, precision) = (self.rates(), self.precision as usize);
        // A density matrix is held as real numbers.
        let size = if is_mixed { 4f64.powi(num_qubits as i32) / 2.0 } else { 2f64.powi(num_qubits as i32) };
        self.of_calls(1)
            + self.of_rows(size, gates + GATES_IN_A_COPY)
            + self.pairs * (self.passes * entry[precision] + size * amplitude[precision])
    }

    pub(super) fn of_whole(&self, plan: &Plan, is_mixed: bool) -> f64 {
        let layers = if let Start::Layers(layers) = &plan.start { layers.repeats } else { 0 };
        let gates = plan.circuit.as_ref().map_or(0, |circuit| circuit.gates.len());
        self.of_states(plan.num_qubits, gates as f64 + layers as f64 * GATES_IN_A_PASS, is_mixed)
    }

    /// A site with so many gates, in a chain whose widest bond has `bond_bits`. A GPU pads narrow bonds.
    pub(super) fn of_site(&self, bits @ [qubits, left, right]: [u8; 3], gates: f64, bond_bits: u8) -> f64 {
        let least = if self.is_on_gpu { bond_bits.min(NARROW_BOND_BITS as u8) } else { 0 };
        let products =
            Site(0, [qubits, left.max(least), right.max(least)]).products() + (PRODUCTS_IN_AN_END << (2 * right));
        let rate =
            self.rates().product[usize::from(usize::from(bond_bits) > NARROW_BOND_BITS)][self.precision as usize];
        // Its circuit runs in float64, and has gates for its bonds.
        let of_rows = 2.0 * self.of_rows(Site(0, bits).size() as f64, gates + f64::from(left + right));
        self.chains * (of_rows + self.pairs * products as f64 * rate)
    }
}
