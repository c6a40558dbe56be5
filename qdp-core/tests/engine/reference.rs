//! Runs a circuit on dense vectors and density matrices, and holds the engine's read-outs and derivatives to that.

use std::collections::BTreeMap;
use std::f64::consts::TAU;

use num_complex::Complex64;
use qdp_core::circuit::{Angle, Circuit, Function, Gate, Observable, Readout, Value};
use qdp_core::{
    DType, Device, EncodeOptions, Encoding, Executable, Gradient, Inputs, Output, Precision, QdpEngine, Stream,
};

use crate::support::{Memory, PRECISIONS, bytes_of, sample};

pub const ROWS: usize = 3;
const STEP: f64 = 2e-4;
const SHOTS: usize = 2500;
const WORDS: [&str; 3] = ["ZZ", "YZ", "XY"];

/// Row-major, with the first qubit as the lowest bit of its indices.
type Matrix = Vec<Complex64>;
/// The density matrix of a model's two wires.
type Reduced = [Complex64; 16];

/// A unitary matrix without a zero or a symmetry.
pub fn fourier(num_qubits: usize, seed: usize) -> Matrix {
    let size = 1 << num_qubits;
    let phases = sample(&Encoding::Angle, seed, size, DType::Complex128);
    let entry = |line: usize, column: usize| {
        let phase = TAU * (line * column) as f64 / size as f64 + phases[line].re + phases[column].im;
        Complex64::from_polar((size as f64).sqrt().recip(), phase)
    };
    (0..size * size).map(|at| entry(at / size, at % size)).collect()
}

fn pauli(word: &str) -> Matrix {
    let size = 1 << word.len();
    let factor = |letter, line, column| match (letter, line, column) {
        (b'I', 0, 0) | (b'I', 1, 1) | (b'X', 0, 1) | (b'X', 1, 0) | (b'Z', 0, 0) => Complex64::ONE,
        (b'Z', 1, 1) => -Complex64::ONE,
        (b'Y', 0, 1) => -Complex64::I,
        (b'Y', 1, 0) => Complex64::I,
        _ => Complex64::ZERO,
    };
    let entry = |at: usize| {
        word.bytes().enumerate().map(|(k, letter)| factor(letter, (at / size) >> k & 1, at >> k & 1)).product()
    };
    (0..size * size).map(entry).collect()
}

fn scaled(matrix: &[Complex64], factor: f64) -> Matrix {
    matrix.iter().map(|entry| entry * factor).collect()
}

/// The Kraus matrices of a gate, on its targets. `numbers` are its angles, rates or entries.
fn operators(gate: &Gate, numbers: &[f64]) -> Vec<Matrix> {
    let (k, real) = (gate.qubits.len(), |entries: [f64; 4]| entries.map(Complex64::from).to_vec());
    let rotation = |word: &str| {
        let (sin, cos) = (numbers[0] / 2.0).sin_cos();
        vec![pauli(&"I".repeat(k)).iter().zip(pauli(word)).map(|(one, p)| one * cos - Complex64::I * p * sin).collect()]
    };
    let mixture = |errors: Vec<(String, f64)>| {
        let none = ("I".repeat(k), 1.0 - errors.iter().map(|error| error.1).sum::<f64>());
        errors.into_iter().chain([none]).map(|(word, chance)| scaled(&pauli(&word), chance.sqrt())).collect()
    };
    let entries = || -> Matrix {
        let given = numbers.chunks(gate.shape.len().clamp(1, 2));
        given.map(|own| Complex64::new(own[0], *own.get(1).unwrap_or(&0.0))).chain(gate.matrix.clone()).collect()
    };
    match gate.name.as_str() {
        "rx" | "ry" | "rz" => rotation(&gate.name[1..].to_uppercase()),
        "pauli_rotation" => rotation(&gate.word),
        "cx" => vec![(0..16).map(|at| f64::from([0, 3, 2, 1][at / 4] == at % 4).into()).collect()],
        "unitary" | "kraus" => entries().chunks(1 << (2 * k)).map(Vec::from).collect(),
        "prepare" => {
            let mut matrix = vec![Complex64::ZERO; 1 << (2 * k)];
            normalised(&entries()).into_iter().enumerate().for_each(|(line, entry)| matrix[line << k] = entry);
            vec![matrix]
        }
        "depolarize" => {
            let word = |code: usize| (0..k).map(|at| ['I', 'X', 'Y', 'Z'][code >> (2 * at) & 3]).collect();
            mixture((1..1 << (2 * k)).map(|code| (word(code), numbers[0] / f64::from(1 << (2 * k)))).collect())
        }
        "pauli_error" => {
            mixture(numbers.iter().zip(0..).map(|(&p, at)| (gate.word[at * k..][..k].into(), p)).collect())
        }
        // With equal rates and as the last gate, it acts on all but density matrices as this does.
        "readout_error" => mixture(["X", "Y", "Z"].map(|word| (word.into(), numbers[0] / 2.0)).into()),
        "phase_damp" => mixture(vec![("Z".into(), (1.0 - (1.0 - numbers[0]).sqrt()) / 2.0)]),
        "amplitude_damp" => {
            vec![real([1.0, 0.0, 0.0, (1.0 - numbers[0]).sqrt()]), real([0.0, numbers[0].sqrt(), 0.0, 0.0])]
        }
        "reset" => vec![real([1.0, 0.0, 0.0, 0.0]), real([0.0, 1.0, 0.0, 0.0])],
        "measure" => vec![real([1.0, 0.0, 0.0, 0.0]), real([0.0, 0.0, 0.0, 1.0])],
        name => panic!("the reference has no {name}"),
    }
}

fn normalised(amplitudes: &[Complex64]) -> Matrix {
    scaled(amplitudes, amplitudes.iter().map(Complex64::norm_sqr).sum::<f64>().sqrt().recip())
}

/// With a `shift`, the matrix's conjugate acts on the qubits so much higher, which number a density matrix's columns.
fn applied(gate: &Gate, matrix: &[Complex64], shift: usize, state: &[Complex64]) -> Matrix {
    let size = 1 << gate.qubits.len();
    let offset = |own: usize| gate.qubits.iter().enumerate().map(|(k, qubit)| (own >> k & 1) << (qubit + shift)).sum();
    let (offsets, mut result): (Vec<usize>, _) = ((0..size).map(offset).collect(), state.to_vec());
    let is_let_through =
        |at: usize| gate.controls.iter().all(|&(qubit, value)| (at >> (qubit + shift) & 1 == 1) == value);
    for start in (0..state.len()).filter(|&at| at & offsets[size - 1] == 0 && is_let_through(at)) {
        for line in 0..size {
            let term = |column: usize| {
                let entry =
                    if gate.inverted { matrix[column * size + line].conj() } else { matrix[line * size + column] };
                state[start | offsets[column]] * if shift == 0 { entry } else { entry.conj() }
            };
            result[start | offsets[line]] = (0..size).map(term).sum();
        }
    }
    result
}

/// A circuit with its inputs. It is read out on two wires, each a qubit or a measured bit.
pub struct Model {
    pub circuit: Circuit,
    pub rows: Vec<f64>,
    pub weights: Vec<f64>,
    pub wires: [usize; 2],
    /// What runs in its place, if anything does. It has the same results.
    pub wider: Option<Circuit>,
}

/// How the rows and the weights move, and what each row then gives one step back, in place and one step on.
struct Line {
    directions: [Vec<f64>; 2],
    reduced: [Vec<Reduced>; 3],
}

impl Model {
    pub fn new(mut circuit: Circuit, gates: Vec<Gate>, weights: &[f64]) -> Self {
        gates.into_iter().for_each(|gate| _ = circuit.push(gate).unwrap());
        let n = circuit.num_qubits();
        let width = if circuit.start().is_some() { 1 << n } else { circuit.num_features() };
        let rows = sample(&Encoding::Angle, n, ROWS * width, DType::Float64).iter().map(|value| value.re).collect();
        Self { circuit, rows, weights: weights.into(), wires: [n - 1, 0], wider: None }
    }

    fn running(&self) -> &Circuit {
        self.wider.as_ref().unwrap_or(&self.circuit)
    }

    fn width(&self) -> usize {
        self.rows.len() / ROWS
    }

    /// The final state for each list of measured bits: a density matrix, or a vector if the circuit has no channel.
    fn branches(&self, row: &[f64], weights: &[f64]) -> BTreeMap<usize, Matrix> {
        let (circuit, n, mut num_bits) = (&self.circuit, self.circuit.num_qubits(), 0);
        // `along` steps through a run of inputs.
        let value = |angle: Angle, along: usize| evaluate(circuit, angle, [row, weights], along);
        let mut state: Matrix = match circuit.start() {
            Some(_) => normalised(&row.iter().map(Complex64::from).collect::<Vec<_>>()),
            None => (0..1 << n).map(|at| f64::from(at == 0).into()).collect(),
        };
        let is_mixed = circuit.first_channel().is_some();
        if is_mixed {
            state = (0..1 << (2 * n)).map(|at| state[at % (1 << n)] * state[at >> n].conj()).collect();
        }
        let mut branches = BTreeMap::from([(0, state)]);
        for gate in circuit.gates() {
            let numbers: Vec<_> = match gate.angles[..] {
                [first] => (0..gate.shape.iter().product()).map(|along| value(first, along)).collect(),
                _ => gate.angles.iter().map(|&angle| value(angle, 0)).collect(),
            };
            let (operators, measures) = (operators(gate, &numbers), usize::from(gate.name == "measure"));
            for (bits, state) in std::mem::take(&mut branches) {
                if gate.when.iter().any(|&(bit, value)| (bits >> bit & 1 == 1) != value) {
                    branches.insert(bits, state);
                    continue;
                }
                let is_kept = |outcome: &usize| gate.postselect.is_none_or(|kept| usize::from(kept) == *outcome);
                for outcome in (0..operators.len()).filter(is_kept) {
                    let half = applied(gate, &operators[outcome], 0, &state);
                    let whole = if is_mixed { applied(gate, &operators[outcome], n, &half) } else { half };
                    let sum = branches.entry(bits | (measures * outcome) << num_bits).or_default();
                    sum.resize(whole.len(), Complex64::ZERO);
                    sum.iter_mut().zip(whole).for_each(|(sum, term)| *sum += term);
                }
            }
            num_bits += measures;
        }
        branches
    }

    fn reduced(&self, row: &[f64], weights: &[f64]) -> Reduced {
        let (n, [low, high], mut reduced) = (self.circuit.num_qubits(), self.wires, [Complex64::ZERO; 16]);
        for (bits, state) in self.branches(row, weights) {
            let entry =
                |i: usize, j: usize| if state.len() == 1 << n { state[i] * state[j].conj() } else { state[i | j << n] };
            for (i, column) in (0..4 << n).map(|at| (bits << n | at >> 2, at & 3)) {
                let j = i & !(1 << low | 1 << high) | (column & 1) << low | (column >> 1) << high;
                if j >> n == bits {
                    reduced[4 * (i >> low & 1) + 8 * (i >> high & 1) + column] += entry(i % (1 << n), j % (1 << n));
                }
            }
        }
        let trace: Complex64 = reduced.iter().step_by(5).sum();
        reduced.map(|entry| if self.circuit.postselects() { entry / trace } else { entry })
    }

    fn line(&self, moves_rows: bool) -> Line {
        let direction =
            |len: usize, scale: f64| (0..len).map(|at| ((at * at) as f64).cos() * scale).collect::<Vec<_>>();
        let scales = [self.width(), self.weights.len()].map(|len| (len as f64).sqrt().recip());
        let directions =
            [direction(self.rows.len(), scales[0] * f64::from(moves_rows)), direction(self.weights.len(), scales[1])];
        let reduced = [-STEP, 0.0, STEP].map(|by| {
            let [rows, weights] = [(&self.rows, &directions[0]), (&self.weights, &directions[1])]
                .map(|(values, changes)| values.iter().zip(changes).map(|(x, dx)| x + by * dx).collect::<Vec<_>>());
            rows.chunks(self.width()).map(|row| self.reduced(row, &weights)).collect()
        });
        Line { directions, reduced }
    }

    fn expectation(&self, shots: Option<usize>) -> Readout {
        let observables = WORDS.map(|word| Observable::default().with_term(1.0, word, &self.wires).unwrap()).into();
        Readout::Expectation { observables, shots }
    }

    fn exact_readouts(&self) -> Vec<Readout> {
        // A measured bit has only outcomes.
        let qubits = || self.wires.to_vec();
        let all = [Readout::Probabilities { qubits: qubits() }, self.expectation(None)];
        let count = if self.wires[0] < self.circuit.num_qubits() { 3 } else { 1 };
        all.into_iter().chain([Readout::DensityMatrix { qubits: qubits() }]).take(count).collect()
    }

    /// Checks each exact read-out and its derivatives up to this order, with the gradients of all but the second.
    pub fn assert_exact(&self, device: Device, order: usize) {
        self.assert_orders(device, order, None);
    }

    /// The same, for the mean of so many trajectories, and to the first order.
    pub fn assert_estimated(&self, device: Device, trajectories: usize) {
        self.assert_orders(device, 1, Some(trajectories));
    }

    fn assert_orders(&self, device: Device, highest: usize, trajectories: Option<usize>) {
        let (n, width) = (self.running().num_qubits(), self.width());
        let (mut encoding, mut line) = (Encoding::from(self.running().clone()), self.line(true));
        for order in 0..=highest {
            // A derivative takes a start's amplitudes as they are, so only its weights move.
            if order == 1 && self.circuit.start().is_some() {
                line = self.line(false);
            }
            let [rows, weights] =
                [(&self.rows, 0, width), (&self.weights, 1, self.weights.len())].map(|(all, at, len)| {
                    let along = |(x, dx): (&[f64], &[f64])| [x, dx, dx, &vec![0.0; len]][..1 << order].concat();
                    all.chunks(len).zip(line.directions[at].chunks(len)).flat_map(along).collect::<Vec<_>>()
                });
            for readout in self.exact_readouts() {
                let plan = encoding.plan(n + order, width << order).unwrap();
                let plan = plan.with_readout(by_trajectories(&readout, trajectories)).unwrap();
                for precision in PRECISIONS {
                    let executable = QdpEngine::on_device(device, precision).compile(&plan).unwrap();
                    let call = Call::new(device, executable, precision, [&rows, &weights]);
                    let case = format!("{n} qubits, order {order}, {precision:?}, {readout:?}");
                    let tolerance = |order: usize| match (trajectories, precision) {
                        (Some(count), _) => 3.0 * (1 + order) as f64 / (count as f64).sqrt(),
                        (None, Precision::Float32) => [4e-6, 2e-5, 1e-4][order],
                        (None, Precision::Float64) => [1e-12, 1e-6, 1e-5][order],
                    };
                    assert_close(&call.values(), &line.derivative(&readout, order), tolerance(order), &case);
                    if order < 2 {
                        let expected = line.derivative(&readout, order + 1);
                        let upstream: Vec<_> = (1..=expected.len()).map(|at| (at as f64).sin()).collect();
                        let [of_rows, of_weights] = call.gradients(&upstream);
                        let of_rows = of_rows.chunks(width << order).zip(line.directions[0].chunks(width));
                        let found =
                            of_rows.map(|(row, dx)| dot(row, dx)).sum::<f64>() + dot(&of_weights, &line.directions[1]);
                        assert_close(&[found], &[dot(&upstream, &expected)], tolerance(order + 1), &case);
                    }
                }
            }
            encoding = encoding.derivative(n + order, width << order, true, true).unwrap();
        }
    }

    /// Checks the read-outs that draw, to five standard deviations.
    pub fn assert_draws(&self, device: Device, trajectories: Option<usize>) {
        let reduced: Vec<_> = self.rows.chunks(self.width()).map(|row| self.reduced(row, &self.weights)).collect();
        let variance = 1.0 / SHOTS as f64 + trajectories.map_or(0.0, |count| 1.0 / count as f64);
        let readouts = [
            (Readout::Samples { qubits: self.wires.into(), shots: SHOTS }, 2.5),
            (Readout::Frequencies { qubits: self.wires.into(), shots: SHOTS }, 2.5),
            (self.expectation(Some(SHOTS)), 5.0),
        ];
        for (readout, deviations) in &readouts[..self.exact_readouts().len().max(2)] {
            let plan = Encoding::from(self.running().clone()).plan(self.running().num_qubits(), self.width()).unwrap();
            let plan = plan.with_readout(by_trajectories(readout, trajectories)).unwrap();
            let expected: Vec<_> = reduced.iter().flat_map(|reduced| read(readout, reduced)).collect();
            for precision in PRECISIONS {
                let executable = QdpEngine::on_device(device, precision).compile(&plan).unwrap();
                let call = Call::new(device, executable, precision, [&self.rows, &self.weights]);
                let found = if matches!(readout, Readout::Samples { .. }) { call.shares() } else { call.values() };
                assert_close(&found, &expected, deviations * variance.sqrt(), &format!("{precision:?}, {readout:?}"));
            }
        }
    }
}

fn evaluate(circuit: &Circuit, angle: Angle, inputs: [&[f64]; 2], along: usize) -> f64 {
    let of = |operand| evaluate(circuit, operand, inputs, 0);
    match circuit.values()[angle.index()] {
        Value::Constant(number) => number,
        Value::Feature(column) => inputs[0][column + along],
        Value::Weight(number) => inputs[1][number + along],
        Value::Unary(Function::Sin, operand) => of(operand).sin(),
        Value::Unary(Function::Cos, operand) => of(operand).cos(),
        value => panic!("the reference has no {value:?}"),
    }
}

fn by_trajectories(readout: &Readout, count: Option<usize>) -> Readout {
    count.map_or(readout.clone(), |count| Readout::Trajectories { count, readout: readout.clone().into() })
}

/// The mean of a read-out, as real numbers.
fn read(readout: &Readout, reduced: &Reduced) -> Vec<f64> {
    let trace_with = |word| pauli(word).iter().zip(reduced).map(|(entry, own)| (entry.conj() * own).re).sum();
    match readout {
        Readout::Expectation { .. } => WORDS.map(trace_with).into(),
        Readout::DensityMatrix { .. } => bytemuck::cast_slice(reduced).into(),
        _ => reduced.iter().step_by(5).map(|chance| chance.re).collect(),
    }
}

impl Line {
    /// By central differences.
    fn derivative(&self, readout: &Readout, order: usize) -> Vec<f64> {
        let factors = [[0.0, 1.0, 0.0], [-0.5, 0.0, 0.5], [1.0, -2.0, 1.0]][order];
        let entry = |row: usize, at: usize| -> Complex64 {
            (0..3).map(|side| self.reduced[side][row][at] * factors[side]).sum::<Complex64>() / STEP.powi(order as i32)
        };
        (0..ROWS).flat_map(|row| read(readout, &std::array::from_fn(|at| entry(row, at)))).collect()
    }
}

/// An executable with its inputs. All that it reads and writes is memory of exactly the size that it needs.
struct Call {
    device: Device,
    executable: Executable,
    precision: Precision,
    inputs: [(Memory, [usize; 2]); 2],
}

impl Call {
    fn new(device: Device, executable: Executable, precision: Precision, [rows, weights]: [&[f64]; 2]) -> Self {
        let held = |values: &[f64], len| (Memory::holding(device.place(), values), [len, values.len() / len]);
        Self { device, executable, precision, inputs: [held(rows, ROWS), held(weights, 1)] }
    }

    fn inputs(&self) -> Inputs<'_> {
        let [rows, weights] = self.inputs.each_ref().map(|(memory, shape)| memory.rows(DType::Float64, 0, *shape));
        Inputs::new(rows).with_weights(weights).with_seed(7)
    }

    fn output(&self) -> Memory {
        let (dtype, width) = self.executable.output_layout();
        let memory = Memory::poisoned(self.device.place(), ROWS * width * dtype.size());
        // SAFETY: the memory is ours, and is only read once the work has run.
        let output = unsafe { Output::from_view(&memory.rows(dtype, 0, [ROWS, width]), None) }.unwrap();
        self.executable.run_into(&self.inputs(), output, EncodeOptions::default()).unwrap();
        memory
    }

    fn values(&self) -> Vec<f64> {
        self.output().reals(self.precision)
    }

    /// The share of each row's samples that gave each outcome.
    fn shares(&self) -> Vec<f64> {
        // The outcomes are integers, which `to_bits` gives back.
        let outcomes = self.output().reals(Precision::Float64);
        let share =
            |row: &[f64], outcome| row.iter().filter(|own| own.to_bits() == outcome).count() as f64 / SHOTS as f64;
        outcomes.chunks(SHOTS).flat_map(|row| [0, 1, 2, 3].map(|outcome| share(row, outcome))).collect()
    }

    /// The gradients by the rows and by the weights.
    fn gradients(&self, upstream: &[f64]) -> [Vec<f64>; 2] {
        let (place, real, (dtype, width)) =
            (self.device.place(), self.precision.real_dtype(), self.executable.output_layout());
        let upstream = Memory::holding(place, &bytes_of(upstream.iter().map(Complex64::from), real));
        let shapes = self.inputs.each_ref().map(|input| input.1);
        let gradients = shapes.map(|[len, width]| Memory::poisoned(place, len * width * real.size()));
        let needed = self.executable.workspace_bytes(ROWS, true).unwrap().max(16);
        let workspace = Memory::unwritten(place, needed);
        let gradient = Gradient {
            needs_rows: true,
            of_output: upstream.rows(dtype, 0, [ROWS, width]),
            of_rows: gradients[0].rows(real, 0, shapes[0]),
            of_weights: Some(gradients[1].rows(real, 0, shapes[1])),
            workspace: Some(workspace.rows(DType::UInt8, 0, [1, needed])),
        };
        // SAFETY: the buffers are ours, and are only read once the work has run.
        unsafe { self.executable.backward(&self.inputs(), &gradient, Stream::default()) }.unwrap();
        gradients.map(|memory| memory.reals(self.precision))
    }
}

fn dot(left: &[f64], right: &[f64]) -> f64 {
    left.iter().zip(right).map(|(a, b)| a * b).sum()
}

#[track_caller]
fn assert_close(found: &[f64], expected: &[f64], tolerance: f64, case: &str) {
    let is_close = found.len() == expected.len() && found.iter().zip(expected).all(|(a, b)| (a - b).abs() <= tolerance);
    assert!(is_close, "{case}: {found:?} is not within {tolerance:e} of {expected:?}");
}
