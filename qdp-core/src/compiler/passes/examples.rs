//! Circuits for the passes' tests, and each form of them.

use num_complex::Complex64;
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::compiler::ir::{Angle, Circuit, Form, Function, Gate, Observable, gate_table};
use crate::compiler::passes::{decompose, expand, fuse, map_addresses, schedule, words};

/// Reads gates such as `crx† x0*sin(w1) 0 1`, between semicolons. A constant angle has a point.
pub fn parsed(num_qubits: usize, gates: &str) -> Circuit {
    fn angle(circuit: &mut Circuit, text: &str) -> Angle {
        let parts: Vec<_> = text.strip_prefix("sin(").map_or(text.split('*').collect(), |rest| vec![&rest[..2]]);
        match &text[..1] {
            first if parts != [text] => {
                let operands: Vec<_> = parts.iter().map(|part| angle(circuit, part)).collect();
                circuit.apply(if first == "s" { Function::Sin } else { Function::Mul }, &operands)
            }
            "x" => circuit.feature(text[1..].parse().unwrap()),
            "w" => circuit.weight(text[1..].parse().unwrap()),
            _ => circuit.constant(text.parse().unwrap()),
        }
        .unwrap()
    }
    let count = |letter| (0..2).filter(|index| gates.contains(&format!("{letter}{index}"))).count();
    let mut circuit = Circuit::new(num_qubits, count('x'), count('w')).unwrap();
    for words in gates.split(';').map(|gate| gate.split_whitespace().collect::<Vec<_>>()) {
        let (qubits, angles): (Vec<&str>, Vec<&str>) =
            words[1..].iter().partition(|word| word.parse::<usize>().is_ok());
        let angles: Vec<_> = angles.iter().map(|text| angle(&mut circuit, text)).collect();
        let qubits: Vec<_> = qubits.iter().map(|text| text.parse().unwrap()).collect();
        let gate = Gate::new(words[0].trim_end_matches('†'), &angles, &qubits);
        circuit.push(if words[0].ends_with('†') { gate.inverse() } else { gate }).unwrap();
    }
    circuit
}

/// Four layers of RY on each qubit and a ring of CNOTs.
pub fn rings(n: usize) -> Circuit {
    let layer = (0..n).map(|k| format!("ry x0 {k}")).chain((0..n).map(|k| format!("cx {k} {}", (k + 1) % n)));
    parsed(n, &layer.cycle().take(8 * n).collect::<Vec<_>>().join(";"))
}

/// Seeded circuits of 3 to 7 qubits over all the gates, with further controls and inverses, in both orders.
pub fn random_circuits() -> impl Iterator<Item = Circuit> {
    let table: Vec<_> = gate_table().collect();
    (0..60).map(move |seed| {
        let (mut rng, n) = (ChaCha8Rng::seed_from_u64(seed), 3 + seed as usize % 5);
        let mut circuit = parsed(n, "u x0 w1 x1*sin(w0) 0; p 0.3 1");
        for _ in 0..40 {
            let mut qubits: Vec<_> = (0..n).collect();
            qubits.shuffle(&mut rng);
            let angles = [(); 4].map(|()| Angle::at(rng.random_range(0..circuit.values().len() as u32)));
            let word: String = (0..rng.random_range(0..=3)).map(|_| ['X', 'Y', 'Z'][rng.random_range(0..3)]).collect();
            let fourier = |index: usize| Complex64::I.powu((index / 4 * (index % 4 + 1)) as u32) / 2.0;
            let mut gate = match table.get(rng.random_range(0..table.len() + 9)) {
                Some(&(name, own, size)) => Gate::new(name, &angles[..own.len()], &qubits[..size]),
                None if rng.random() => Gate::pauli_rotation(angles[0], &word, &qubits[..word.len()]),
                None if rng.random() => Gate::new("mcp", &angles[..1], &qubits[..n - 1]),
                None => Gate::unitary(&(0..16).map(fourier).collect::<Vec<_>>(), &qubits[..2]),
            };
            for &control in qubits[gate.qubits.len()..].iter().take(rng.random_range(0..5usize).saturating_sub(2)) {
                gate = gate.controlled_by(control, rng.random());
            }
            circuit.push(if rng.random() { gate.inverse() } else { gate }).unwrap();
        }
        if seed % 2 == 0 { circuit } else { circuit.with_big_endian_order() }
    })
}

pub fn words_of(circuit: &Circuit, word: &str, qubits: &[usize]) -> words::Words {
    words::run(circuit, &[Observable::default().with_term(1.0, word, qubits).unwrap()], 0)
}

pub fn elementary(circuit: &Circuit) -> decompose::Elementary {
    decompose::run(expand::run(circuit).unwrap()).unwrap()
}

pub fn fused(circuit: &Circuit) -> fuse::FusedOps {
    fuse::run(elementary(circuit)).unwrap()
}

pub fn addressed(circuit: &Circuit) -> map_addresses::Addressed {
    map_addresses::run(fused(circuit))
}

/// With Z on qubit 0 to measure.
pub fn scheduled(circuit: &Circuit, tile_bits: usize) -> schedule::Schedule {
    schedule::run(addressed(circuit), &words_of(circuit, "Z", &[0]), tile_bits).unwrap()
}

/// The form is sound, and prints as these lines, which stand between semicolons.
#[track_caller]
pub fn assert_listing(form: &impl Form, lines: &str) {
    form.verify().unwrap();
    assert_eq!(form.to_string().lines().map(str::trim).collect::<Vec<_>>().join("; "), lines);
}
