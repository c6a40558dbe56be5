//! Circuits of independent parts, through every kernel that joins light cones. It is small enough to run under
//! compute-sanitizer.

use qdp_core::circuit::{Circuit, Gate, Readout};
use qdp_core::{Device, EncodeOptions, Encoding, Inputs, Precision, QdpEngine, Rows};

use crate::circuits::{layer, turn};
use crate::reference::Model;

on_each_device!(products, noisy_products, trajectories, long_outcomes);

const WIDTH: usize = 100;

/// Two halves that no gate joins, of which one qubit each is read out. `last` gives the gates after their layers.
fn halves(size: usize, last: impl FnOnce(&mut Circuit) -> Vec<Gate>) -> Model {
    let mut half = Circuit::new(size, 2, 2).unwrap();
    let angles = [half.feature(0), half.weight(0), half.feature(1), half.weight(1)].map(Result::unwrap);
    [layer(size, "ry", &angles), layer(size, "rx", &angles[1..])]
        .concat()
        .into_iter()
        .for_each(|gate| _ = half.push(gate).unwrap());
    let (mut circuit, qubits) = (Circuit::new(2 * size, 0, 0).unwrap(), (0..2 * size).collect::<Vec<_>>());
    qubits.chunks(size).for_each(|own| _ = circuit.append(&half, own, &[]).unwrap());
    let gates = last(&mut circuit);
    let (model, mut wider) = (Model::new(circuit, gates, &[0.7, -0.4]), Circuit::new(WIDTH, 0, 0).unwrap());
    wider.append(&model.circuit, &qubits, &[]).unwrap();
    // These matrices must be checked, so no one state can serve.
    for qubit in 2 * size..WIDTH {
        let angle = wider.feature(0).unwrap();
        let gate = turn(&mut wider, angle, qubit);
        wider.push(gate).unwrap();
    }
    Model { wider: Some(wider), ..model }
}

fn products(device: Device) {
    let model = halves(3, |circuit| {
        let angle = circuit.feature(1).unwrap();
        vec![turn(circuit, angle, 0)]
    });
    model.assert_exact(device, 1);
    model.assert_draws(device, None);
}

fn noisy_products(device: Device) {
    let model = halves(3, |circuit| {
        let rate = circuit.constant(0.1).unwrap();
        vec![Gate::new("depolarize", &[rate], &[0, 1]), Gate::measure(2, Some(true))]
    });
    model.assert_exact(device, 0);
}

fn trajectories(device: Device) {
    let model = halves(2, |circuit| {
        let rate = circuit.constant(0.1).unwrap();
        [0, 3].map(|qubit| Gate::new("depolarize", &[rate], &[qubit])).into()
    });
    model.assert_estimated(device, 200);
}

/// Every third qubit is flipped, and the first is flipped and measured again and again.
fn long_outcomes(device: Device) {
    const BITS: usize = 66;
    let mut circuit = Circuit::new(WIDTH, 0, 0).unwrap();
    let flip = |qubit| Gate::new("x", &[], &[qubit]);
    let rounds = (0..BITS).flat_map(|_| [flip(0), Gate::measure(0, None)]);
    (3..WIDTH).step_by(3).map(flip).chain(rounds).for_each(|gate| _ = circuit.push(gate).unwrap());
    let readout = Readout::Samples { qubits: (0..WIDTH + BITS).collect(), shots: 2 };
    let plan = Encoding::from(circuit).plan(WIDTH, 0).unwrap().with_readout(readout).unwrap();
    let (executable, mut words) =
        (QdpEngine::on_device(device, Precision::Float32).compile(&plan).unwrap(), [-1i64; 12]);
    executable.read_out(&Inputs::new(Rows::without_values(2)), &mut words, EncodeOptions::default()).unwrap();
    let is_set =
        |place: usize| if place < WIDTH { place > 0 && place.is_multiple_of(3) } else { place.is_multiple_of(2) };
    let word = |word: usize| {
        (0..63)
            .filter(|bit| 63 * word + bit < WIDTH + BITS && is_set(63 * word + bit))
            .map(|bit| 1i64 << bit)
            .sum::<i64>()
    };
    assert_eq!(words[..], [0, 1, 2].map(word).repeat(4));
}
