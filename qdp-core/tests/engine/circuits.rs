//! Circuits built in Rust, through every kernel of theirs. It is small enough to run under compute-sanitizer.

use std::ops::Range;

use num_complex::Complex64;
use qdp_core::circuit::{Angle, Circuit, Function, Gate, Observable, Readout};
use qdp_core::{
    DType, Device, Element, EncodeOptions, Encoding, Executable, Gradient, Inputs, Plan, Precision, QdpEngine, Rows,
    Stream,
};

use crate::oracle;
use crate::reference::{Model, ROWS, fourier};
use crate::support::{Memory, PRECISIONS, assert_invalid, assert_states, bytes_of, sample};

on_each_device!(states, read_outs, draws, backward, derivatives, weights_by_row, bad_input, matrices, shears, outcomes);

/// A padded window, rows that share a warp, several warps to a row, and several tiles.
const SIZES: [usize; 5] = [2, 5, 8, 10, 14];
const WEIGHTS: [f64; 3] = [0.7, -1.3, 2.1];

#[derive(Clone, Copy, PartialEq)]
enum Shape {
    FromZero,
    /// It starts from what `Encoding::Angle` gives.
    WithStart,
    /// It has only the one-qubit gates and the CNOTs.
    Plain,
    /// It ends in a long run of diagonal gates.
    ManyTerms,
}

/// The qubits of each rotation about Z in that run, as a mask.
fn terms(n: usize, shape: Shape) -> impl Iterator<Item = usize> {
    (1..if shape == Shape::ManyTerms { 45 } else { 1 }).map(move |term| term * 7919 % ((1 << n) - 1) + 1)
}

/// The circuit that `exact` applies.
fn model(n: usize, shape: Shape) -> Circuit {
    let mut circuit = Circuit::new(n, n, 3).unwrap();
    let w = [0, 1, 2].map(|index| circuit.weight(index).unwrap());
    let sine = circuit.apply(Function::Sin, &[w[2]]).unwrap();
    for k in 0..n {
        let (x, next) = (circuit.feature(k).unwrap(), (k + 1) % n);
        let product = circuit.apply(Function::Mul, &[x, sine]).unwrap();
        let gates = [
            Gate::new("ry", &[x], &[k]),
            Gate::new("rx", &[w[0]], &[k]),
            Gate::new("cx", &[], &[k, next]),
            Gate::new("rzz", &[product], &[k, next]),
            Gate::new("ry", &[w[1]], &[k]).controlled_by(next, false).inverse(),
        ];
        gates
            .into_iter()
            .take(if shape == Shape::Plain { 3 } else { 5 })
            .for_each(|gate| _ = circuit.push(gate).unwrap());
    }
    for mask in terms(n, shape) {
        let qubits: Vec<_> = (0..n).filter(|qubit| mask >> qubit & 1 == 1).collect();
        let angle = circuit.feature(mask % n).unwrap();
        circuit.push(Gate::pauli_rotation(angle, &"Z".repeat(qubits.len()), &qubits)).unwrap();
    }
    if shape == Shape::WithStart { circuit.with_start(Encoding::Angle).unwrap() } else { circuit }
}

fn exact(x: &[f64], w: &[f64], shape: Shape) -> Vec<Complex64> {
    let (n, start) = (x.len(), x.iter().map(|&x| Complex64::from(if shape == Shape::WithStart { x } else { 0.0 })));
    let mut state = oracle::state(&Encoding::Angle, n, &start.collect::<Vec<_>>());
    for (k, &x) in x.iter().enumerate() {
        let (bit, next) = (1 << k, 1 << ((k + 1) % n));
        let mut change =
            |new: &dyn Fn(usize, &[Complex64]) -> Complex64| state = (0..1 << n).map(|i| new(i, &state)).collect();
        let ry = |angle: f64, i: usize, old: &[Complex64]| {
            old[i] * (angle / 2.0).cos() + old[i ^ bit] * (angle / 2.0).sin() * if i & bit == 0 { -1.0 } else { 1.0 }
        };
        change(&|i, old| ry(x, i, old));
        change(&|i, old| old[i] * (w[0] / 2.0).cos() - Complex64::I * old[i ^ bit] * (w[0] / 2.0).sin());
        change(&|i, old| old[if i & bit == 0 { i } else { i ^ next }]);
        if shape == Shape::Plain {
            continue;
        }
        change(&|i, old| {
            old[i] * Complex64::cis(x * w[2].sin() * if (i & bit == 0) == (i & next == 0) { -0.5 } else { 0.5 })
        });
        change(&|i, old| if i & next == 0 { ry(-w[1], i, old) } else { old[i] });
    }
    for (i, amplitude) in state.iter_mut().enumerate() {
        let signed = |mask: usize| x[mask % n] * if (i & mask).count_ones().is_multiple_of(2) { -0.5 } else { 0.5 };
        *amplitude *= Complex64::cis(terms(n, shape).map(signed).sum());
    }
    state
}

/// <Z0> + 2, and <Y> of the last qubit.
fn expectation(n: usize, shots: Option<usize>) -> Readout {
    let shifted = Observable::default().with_term(1.0, "Z", &[0]).and_then(|sum| sum.with_term(2.0, "", &[]));
    let observables = [shifted, Observable::default().with_term(1.0, "Y", &[n - 1])].map(Result::unwrap).into();
    Readout::Expectation { observables, shots }
}

fn last_and_first(n: usize) -> Readout {
    Readout::Probabilities { qubits: vec![n - 1, 0] }
}

/// What one of the two read-outs above gives.
fn read(readout: &Readout, state: &[Complex64]) -> Vec<f64> {
    let (half, mut chances) = (state.len() / 2, vec![0.0; 4]);
    state.iter().enumerate().for_each(|(i, amplitude)| chances[i / half + 2 * (i % 2)] += amplitude.norm_sqr());
    let y = (0..half).map(|i| 2.0 * (state[i].conj() * state[half + i]).im).sum();
    if let Readout::Probabilities { .. } = readout { chances } else { vec![1.0 + 2.0 * (chances[0] + chances[1]), y] }
}

fn case(n: usize, shape: Shape) -> (Plan, Vec<f64>) {
    let plan = Encoding::from(model(n, shape)).plan(n, n).unwrap();
    (plan, sample(&Encoding::Angle, n, ROWS * n, DType::Float64).iter().map(|value| value.re).collect())
}

fn inputs<'a>(x: &'a [f64], weights: &'a [f64]) -> Inputs<'a> {
    let weights = Rows::from_slice(weights, weights.len().div_ceil(3), weights.len().min(3)).unwrap();
    Inputs::new(Rows::from_slice(x, ROWS, x.len() / ROWS).unwrap()).with_weights(weights)
}

fn compiled(device: Device, precision: Precision, plan: Plan, readout: Readout) -> Executable {
    QdpEngine::on_device(device, precision).compile(&plan.with_readout(readout).unwrap()).unwrap()
}

fn read_out(executable: &Executable, inputs: &Inputs) -> Vec<f64> {
    let ((dtype, width), options) = (executable.output_layout(), EncodeOptions::default());
    let (mut narrow, mut wide) = (vec![0f32; ROWS * width], vec![0f64; ROWS * width]);
    match dtype {
        DType::Float32 => {
            executable.read_out(inputs, &mut narrow, options).map(|()| narrow.iter().map(|&v| v.into()).collect())
        }
        _ => executable.read_out(inputs, &mut wide, options).map(|()| wide),
    }
    .unwrap()
}

#[track_caller]
fn assert_near(found: &[f64], expected: &[f64], tolerance: f64) {
    assert_eq!(found.len(), expected.len());
    assert!(found.iter().zip(expected).all(|(a, b)| (a - b).abs() <= tolerance), "{found:?} is not {expected:?}");
}

fn cases() -> impl Iterator<Item = (usize, Shape, Precision)> {
    let shapes = [(Shape::FromZero, 0), (Shape::WithStart, 1), (Shape::Plain, 0), (Shape::Plain, 1)];
    let shapes = shapes.into_iter().chain([(Shape::ManyTerms, 0), (Shape::ManyTerms, 1)]);
    shapes.flat_map(|(shape, turn)| SIZES.map(|n| (n, shape, PRECISIONS[(n + turn) % 2])))
}

fn states(device: Device) {
    for (n, shape, precision) in cases() {
        let (plan, x) = case(n, shape);
        let executable = compiled(device, precision, plan, Readout::States);
        let found = executable.encode(&inputs(&x, &WEIGHTS), EncodeOptions::default()).unwrap();
        assert_states(
            &found,
            &x.chunks(n).flat_map(|x| exact(x, &WEIGHTS, shape)).collect::<Vec<_>>(),
            &format!("{n} qubits"),
        );
    }
}

fn read_outs(device: Device) {
    for (n, shape, precision) in cases() {
        for readout in [expectation(n, None), last_and_first(n)] {
            let (plan, x) = case(n, shape);
            let expected: Vec<_> = x.chunks(n).flat_map(|x| read(&readout, &exact(x, &WEIGHTS, shape))).collect();
            let executable = compiled(device, precision, plan, readout);
            let tolerance = if precision == Precision::Float32 { 4e-6 } else { 1e-12 };
            assert_near(&read_out(&executable, &inputs(&x, &WEIGHTS)), &expected, tolerance);
        }
    }
}

/// The tolerances are five standard deviations.
fn draws(device: Device) {
    const SHOTS: usize = 2500;
    for (n, shape, precision) in cases() {
        let (plan, x) = case(n, shape);
        let of_rows =
            |readout: Readout| x.chunks(n).flat_map(|x| read(&readout, &exact(x, &WEIGHTS, shape))).collect::<Vec<_>>();
        let estimated = compiled(device, precision, plan.clone(), expectation(n, Some(SHOTS)));
        assert_near(&read_out(&estimated, &inputs(&x, &WEIGHTS)), &of_rows(expectation(n, None)), 0.1);

        let sampled = compiled(device, precision, plan, Readout::Samples { qubits: (0..n).collect(), shots: SHOTS });
        let (mut outcomes, mut shares) = (vec![0i64; ROWS * SHOTS], vec![0.0; ROWS * 4]);
        sampled.read_out(&inputs(&x, &WEIGHTS).with_seed(7), &mut outcomes, EncodeOptions::default()).unwrap();
        for (shot, outcome) in outcomes.into_iter().enumerate() {
            shares[shot / SHOTS * 4 + ((outcome >> (n - 1)) + 2 * (outcome % 2)) as usize] += 1.0 / SHOTS as f64;
        }
        assert_near(&shares, &of_rows(last_and_first(n)), 0.05);
    }
}

/// Along one line through the rows and the weights, the derivative's gradient times the direction is the curvature.
fn derivatives(device: Device) {
    const STEP: f64 = 1e-4;
    const OF_WEIGHTS: [f64; 3] = [0.2, -0.1, 0.3];
    for (n, shape, precision) in cases().filter(|case| case.1 != Shape::ManyTerms) {
        for readout in [expectation(n, None), last_and_first(n)] {
            let (x, dx) = (case(n, shape).1, (0..n).map(|k| (k as f64).cos() / 4.0).collect::<Vec<_>>());
            let moved = |values: &[f64], direction: &[f64], by: f64| -> Vec<f64> {
                values.iter().zip(direction).map(|(value, change)| value + by * change).collect()
            };
            let [before, here, after] = [-STEP, 0.0, STEP].map(|by| -> Vec<f64> {
                let weights = moved(&WEIGHTS, &OF_WEIGHTS, by);
                x.chunks(n).flat_map(|x| read(&readout, &exact(&moved(x, &dx, by), &weights, shape))).collect()
            });
            let slopes: Vec<_> =
                after.iter().zip(&before).map(|(after, before)| (after - before) / (2.0 * STEP)).collect();
            let upstream: Vec<_> = (0..here.len()).map(|at| (at as f64).sin()).collect();
            let curvature =
                (0..here.len()).map(|at| upstream[at] * (after[at] + before[at] - 2.0 * here[at]) / STEP / STEP);

            let plan =
                Encoding::from(model(n, shape)).derivative(n, n, true, true).unwrap().plan(n + 1, 2 * n).unwrap();
            let executable = compiled(device, precision, plan, readout);
            let (rows, weights) =
                (x.chunks(n).flat_map(|x| [x, &dx].concat()).collect::<Vec<_>>(), [WEIGHTS, OF_WEIGHTS].concat());
            let inputs = inputs(&rows, &[]).with_weights(Rows::from_slice(&weights, 1, 6).unwrap());
            assert_near(&read_out(&executable, &inputs), &slopes, 2e-5);
            let (of_rows, of_weights) = match precision {
                Precision::Float32 => gradients(&executable, &inputs, upstream.iter().map(|&v| v as f32).collect()),
                Precision::Float64 => gradients(&executable, &inputs, upstream.clone()),
            };
            let pairs =
                of_rows.chunks(2 * n).flat_map(|row| row.iter().zip(&dx)).chain(of_weights.iter().zip(&OF_WEIGHTS));
            assert_near(&[pairs.map(|(slope, change)| slope * change).sum()], &[curvature.sum()], 1e-4);
        }
    }
}

/// The gradients by the rows, and by six weights.
fn gradients<T: Element + Default + Into<f64>>(
    executable: &Executable,
    inputs: &Inputs,
    upstream: Vec<T>,
) -> (Vec<f64>, Vec<f64>) {
    let (mut of_rows, mut of_weights) = (vec![T::default(); ROWS * executable.plan().width()], [T::default(); 6]);
    executable.gradients(inputs, &upstream, &mut of_rows, &mut of_weights).unwrap();
    (of_rows.into_iter().map(Into::into).collect(), of_weights.map(Into::into).into())
}

/// Compares with central differences, by each row's first feature and by each weight.
fn backward(device: Device) {
    const STEP: f64 = 1e-6;
    for (n, shape, precision) in cases() {
        for readout in [expectation(n, None), last_and_first(n)] {
            let (plan, x) = case(n, shape);
            let (place, real, width) =
                (device.place(), precision.real_dtype(), read(&readout, &[Complex64::ONE; 4]).len());
            let loss = |x: &[f64], w: &[f64]| {
                read(&readout, &exact(x, w, shape)).iter().zip(1..).map(|(v, k)| v * f64::from(k)).sum::<f64>()
            };
            let moved = |values: &[f64], index: usize, by: f64| {
                [&values[..index], &[values[index] + by], &values[index + 1..]].concat()
            };
            let derivative = |at: &dyn Fn(f64) -> f64| (at(STEP) - at(-STEP)) / (2.0 * STEP);
            let by_x: Vec<_> = x.chunks(n).map(|x| derivative(&|by| loss(&moved(x, 0, by), &WEIGHTS))).collect();
            let by_w = [0, 1, 2]
                .map(|index| derivative(&|by| x.chunks(n).map(|x| loss(x, &moved(&WEIGHTS, index, by))).sum()));

            let upstream = bytes_of((0..ROWS * width).map(|at| ((at % width + 1) as f64).into()), real);
            let (rows, weights, upstream) =
                (Memory::holding(place, &x), Memory::holding(place, &WEIGHTS), Memory::holding(place, &upstream));
            let [of_rows, of_weights] = [ROWS * n, 3].map(|count| Memory::poisoned(place, count * real.size()));
            let executable = compiled(device, precision, plan, readout.clone());
            let needed = executable.workspace_bytes(ROWS, true).unwrap().max(16);
            let workspace = Memory::unwritten(place, needed);
            let gradient = Gradient {
                needs_rows: true,
                of_output: upstream.rows(real, 0, [ROWS, width]),
                of_rows: of_rows.rows(real, 0, [ROWS, n]),
                of_weights: Some(of_weights.rows(real, 0, [1, 3])),
                workspace: Some(workspace.rows(DType::UInt8, 0, [1, needed])),
            };
            let (rows, weights) = (rows.rows(DType::Float64, 0, [ROWS, n]), weights.rows(DType::Float64, 0, [1, 3]));
            // SAFETY: the buffers are ours, and are only read once the work has run.
            unsafe { executable.backward(&Inputs::new(rows).with_weights(weights), &gradient, Stream::default()) }
                .unwrap();
            let tolerance = if precision == Precision::Float32 { 1e-4 } else { 1e-6 };
            assert_near(&of_rows.reals(precision).into_iter().step_by(n).collect::<Vec<_>>(), &by_x, tolerance);
            assert_near(&of_weights.reals(precision), &by_w, tolerance);
        }
    }
}

/// Each row's values and gradients are those that it has when it runs with its weights alone.
fn weights_by_row(device: Device) {
    const STEP: f64 = 1e-6;
    for n in SIZES {
        let ((plan, x), readout) = (case(n, Shape::FromZero), expectation(n, None));
        let weights: Vec<_> = (0..3 * ROWS).map(|index| (index as f64).cos()).collect();
        let of_row = |row: usize, own: &[f64]| read(&readout, &exact(&x[row * n..][..n], own, Shape::FromZero));
        let executable = compiled(device, Precision::Float64, plan.with_weights_by_row(), readout.clone());
        let expected: Vec<_> = weights.chunks(3).enumerate().flat_map(|(row, own)| of_row(row, own)).collect();
        assert_near(&read_out(&executable, &inputs(&x, &weights)), &expected, 1e-12);

        let sum_at = |index: usize, by: f64| {
            let mut own = weights[index / 3 * 3..][..3].to_vec();
            own[index % 3] += by;
            of_row(index / 3, &own).iter().sum::<f64>()
        };
        let expected: Vec<_> =
            (0..3 * ROWS).map(|index| (sum_at(index, STEP) - sum_at(index, -STEP)) / (2.0 * STEP)).collect();
        let (mut of_rows, mut of_weights) = (vec![0.0; x.len()], vec![0.0; weights.len()]);
        executable.gradients(&inputs(&x, &weights), &[1.0; 2 * ROWS], &mut of_rows, &mut of_weights).unwrap();
        assert_near(&of_weights, &expected, 1e-6);

        let too_few = executable.read_out(&inputs(&x, &WEIGHTS), &mut [0.0; 2 * ROWS], EncodeOptions::default());
        assert_invalid(too_few, "there are 3 rows, but weights for 1");
    }
}

fn bad_input(device: Device) {
    let (engine, mut circuit) = (QdpEngine::on_device(device, Precision::Float32), model(2, Shape::FromZero));
    let x = circuit.feature(1).unwrap();
    assert_invalid(circuit.push(Gate::new("cx", &[], &[1, 1])), "gate 10, cx: qubit 1 is used twice");
    assert_invalid(circuit.push(Gate::new("rx", &[x], &[2])), "qubit 2 is out of range");
    assert_invalid(circuit.push(Gate::new("rx", &[], &[0])), "takes 1 angle and 1 qubit");
    assert_invalid(circuit.push(Gate::new("toffoli", &[], &[0])), "no such gate");
    assert_invalid(circuit.push(Gate::unitary(&[Complex64::ONE; 4], &[0])), "not unitary");
    assert_invalid(circuit.push(Gate::pauli_rotation(x, "XQ", &[0, 1])), "'Q'");
    assert_invalid(circuit.constant(f64::NAN), "finite");
    assert_invalid(circuit.apply(Function::Add, &[x]), "two operands");
    let angle = circuit.apply(Function::Log, &[x]).unwrap();
    circuit.push(Gate::new("p", &[angle], &[0])).unwrap();

    let plan = Encoding::from(circuit).plan(2, 2).unwrap();
    let executable = engine.compile(&plan).unwrap();
    let encode = |weights: &[f64], x: [f64; 4]| {
        let inputs =
            Inputs::new(Rows::from_slice(&x, 2, 2)?).with_weights(Rows::from_slice(weights, 1, weights.len())?);
        executable.encode(&inputs, EncodeOptions::default())
    };
    assert_invalid(encode(&[], [1.0; 4]), "3 weights, but 0 are given");
    assert_invalid(encode(&[0.0, f64::INFINITY, 0.0], [1.0; 4]), "weight 1 is inf");
    assert_invalid(encode(&WEIGHTS, [1.0, 1.0, 1.0, -2.0]), "row 1: log of -2.0 in gate 10, p");
    assert_states(
        &encode(&WEIGHTS, [1.0; 4]).unwrap(),
        &exact(&[1.0; 2], &WEIGHTS, Shape::FromZero).repeat(2),
        "afterwards",
    );
    assert_invalid(plan.with_readout(Readout::Probabilities { qubits: vec![2] }), "qubit 2 is out of range");
}

/// A ring of CNOTs, after a rotation of each qubit by one of the angles.
pub fn layer(n: usize, name: &str, angles: &[Angle]) -> Vec<Gate> {
    let rotations = (0..n).map(|k| Gate::new(name, &[angles[k % angles.len()]], &[k]));
    rotations.chain((0..n).map(|k| Gate::new("cx", &[], &[k, (k + 1) % n]))).collect()
}

/// A matrix on one qubit whose entries are expressions, and which is unitary for any angle.
pub fn turn(circuit: &mut Circuit, angle: Angle, qubit: usize) -> Gate {
    let [cos, sin] = [Function::Cos, Function::Sin].map(|function| circuit.apply(function, &[angle]).unwrap());
    let zero = circuit.constant(0.0).unwrap();
    Gate::new("unitary", &[cos, zero, zero, sin, zero, sin, cos, zero], &[qubit]).with_shape(&[2, 2, 2])
}

/// A matrix on `k` qubits and the amplitudes of the others are the features, or else the weights. The other of those two
/// holds three angles.
fn with_matrices(n: usize, k: usize, is_by_row: bool) -> Model {
    let (size, len) = (1 << k, (1 << (n - k)).min(150));
    let (count, qubits) = (2 * (size * size + len), |range: Range<usize>| range.collect::<Vec<_>>());
    let mut circuit = if is_by_row { Circuit::new(n, count, 3) } else { Circuit::new(n, 3, count) }.unwrap();
    let mut input = |of_row, index| if of_row { circuit.feature(index) } else { circuit.weight(index) }.unwrap();
    let angles = [0, 1, 2].map(|index| input(!is_by_row, index));
    let [entries, amplitudes] = [0, 2 * size * size].map(|index| input(is_by_row, index));
    let matrix = |qubits: &[usize]| Gate::new("unitary", &[entries], qubits).with_shape(&[size, size, 2]);
    let gates = [
        vec![
            Gate::new("prepare", &[amplitudes], &qubits(k..n)).with_shape(&[len, 2]),
            Gate::new("prepare", &angles[1..], &[0]).with_shape(&[2]),
        ],
        layer(n, "ry", &angles),
        vec![
            matrix(&(n - k..n).rev().collect::<Vec<_>>()),
            turn(&mut circuit, angles[0], n - 1),
            matrix(&qubits(0..k)).controlled_by(n - 1, false).inverse(),
            Gate::unitary(&fourier(k, 9), &qubits(1..k + 1)),
        ],
        layer(n, "rx", &angles),
    ];
    let numbers = |seed| {
        let amplitudes = sample(&Encoding::Angle, seed, len, DType::Complex128);
        fourier(k, seed).into_iter().chain(amplitudes).flat_map(|entry| [entry.re, entry.im])
    };
    let model = Model::new(circuit, gates.concat(), &WEIGHTS);
    match is_by_row {
        true => Model { rows: (0..ROWS).flat_map(numbers).collect(), ..model },
        false => Model { weights: numbers(0).collect(), ..model },
    }
}

/// Matrices below and above a warp, amplitudes for several warps, and gradients of one slab and of several.
fn matrices(device: Device) {
    for (n, k, order) in [(2, 1, 2), (5, 2, 2), (7, 6, 1), (11, 3, 1)] {
        for is_by_row in [false, true] {
            with_matrices(n, k, is_by_row).assert_exact(device, order);
        }
    }
}

/// Rotations about words of every letter, whose derivatives share stages.
fn with_words(n: usize, has_controls: bool) -> Model {
    let mut circuit = Circuit::new(n, 2, 3).unwrap();
    let [a, b] = [0, 1].map(|index| circuit.feature(index).unwrap());
    let w = [0, 1, 2].map(|index| circuit.weight(index).unwrap());
    let words = (0..n).map(|k| {
        let gate = Gate::pauli_rotation(w[k % 3], ["XY", "ZZ", "YZ"][k % 3], &[k, (k + 1) % n]);
        if has_controls { gate.controlled_by((k + 2) % n, k % 2 == 0) } else { gate }
    });
    let gates = [layer(n, "ry", &[a, b]), words.collect(), layer(n, "rz", &w), layer(n, "rx", &[w[1], a])];
    Model::new(circuit, gates.concat(), &WEIGHTS)
}

fn shears(device: Device) {
    for (n, has_controls, order) in [(3, false, 2), (3, true, 2), (8, false, 2), (8, true, 1), (13, false, 1)] {
        with_words(n, has_controls).assert_exact(device, order);
    }
}

fn outcomes(device: Device) {
    for n in [3, 9] {
        with_words(n, true).assert_draws(device, None);
    }
}
