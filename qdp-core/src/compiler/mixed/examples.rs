//! Each form of a circuit, for the tests of the passes.

use super::{fuse, lower, schedule};
use crate::base::dtype::Precision;
use crate::compiler::ir::{Encoding, Observable, Readout};
use crate::compiler::passes::examples::parsed;
use crate::compiler::passes::prune;
use crate::compiler::{MixedTables, Target, compile_state};

fn each_z(num_qubits: usize) -> Readout {
    let observables =
        (0..num_qubits).map(|qubit| Observable::default().with_term(1.0, "Z", &[qubit]).unwrap()).collect();
    Readout::Expectation { observables, shots: None }
}

/// With Z on each qubit to read out.
pub fn lowered(num_qubits: usize, gates: &str) -> lower::Lowered {
    let (circuit, readout) = (parsed(num_qubits, gates), each_z(num_qubits));
    lower::run(&circuit, &prune::run(&circuit, &readout), &readout, false).unwrap()
}

pub fn scheduled(num_qubits: usize, gates: &str, tile_bits: usize) -> schedule::Schedule {
    schedule::run(fuse::run(lowered(num_qubits, gates).form).unwrap(), [tile_bits; 2]).unwrap()
}

pub fn emitted(num_qubits: usize, gates: &str) -> MixedTables {
    let plan = Encoding::from(parsed(num_qubits, gates))
        .plan(num_qubits, 1)
        .unwrap()
        .with_readout(each_z(num_qubits))
        .unwrap();
    let target = Target {
        halves_tiles: false,
        term_cost: 0.0,
        memory_cost: 0.0,
        place: crate::array::Place::Host,
        precision: Precision::Float32,
        tile_bits: 12,
        double_tile_bits: 12,
        partial_bits: 12,
        is_part: false,
        launch_cost: 0.0,
        mixed_tile_bytes: 4 << 12,
    };
    compile_state(&plan, target, &mut crate::compiler::passes::Passes(&mut |_, _| ())).unwrap().tables.mixed.unwrap()
}
