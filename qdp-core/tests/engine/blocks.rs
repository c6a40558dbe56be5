//! Blocks, through every kernel that multiplies by their matrices. It is small enough to run under compute-sanitizer.

use num_complex::Complex64;
use qdp_core::circuit::{Circuit, Gate};
use qdp_core::{Device, Element, EncodeOptions, Encoding, Inputs, Precision, QdpEngine, Rows};

on_each_device!(small, medium, large);

/// A batch repeats so many rows.
const DISTINCT: usize = 3;
const WEIGHTS: [f64; 3] = [0.7, -1.3, 2.1];

/// The axis of each layer's rotations.
fn letters(depth: usize, is_real: bool) -> impl Iterator<Item = char> {
    ['y', if is_real { 'y' } else { 'x' }].into_iter().cycle().take(depth)
}

fn model(n: usize, depth: usize, is_real: bool) -> Circuit {
    let mut circuit = Circuit::new(n, 0, 3).unwrap().with_start(Encoding::Amplitude).unwrap();
    for letter in letters(depth, is_real) {
        for k in 0..n {
            let angle = circuit.weight(k % 3).unwrap();
            circuit.push(Gate::new(&format!("r{letter}"), &[angle], &[k])).unwrap();
            circuit.push(Gate::new("cx", &[], &[k, (k + 1) % n])).unwrap();
        }
    }
    circuit
}

fn exact(x: &[Complex64], w: [f64; 3], depth: usize, is_real: bool) -> Vec<Complex64> {
    let (n, norm) = (x.len().ilog2() as usize, x.iter().map(Complex64::norm_sqr).sum::<f64>().sqrt());
    let mut state: Vec<_> = x.iter().map(|value| value / norm).collect();
    for (letter, k) in letters(depth, is_real).flat_map(|letter| (0..n).map(move |k| (letter, k))) {
        let (bit, (sine, cosine)) = (1 << k, (w[k % 3] / 2.0).sin_cos());
        let other = |i: usize| {
            if letter == 'x' { -Complex64::I } else { Complex64::from(if i & bit == 0 { -1.0 } else { 1.0 }) }
        };
        let turned = |i: usize| state[i] * cosine + state[i ^ bit] * other(i) * sine;
        state = (0..x.len()).map(|i| turned(if i & bit == 0 { i } else { i ^ 1 << ((k + 1) % n) })).collect();
    }
    state
}

/// The loss is the sum of the real parts of each row's first amplitude. `X` is the type of the rows' values.
fn check<T, X>(
    device: Device,
    [n, depth, count]: [usize; 3],
    is_real: bool,
    value: fn(Complex64) -> X,
    back: fn(X) -> Complex64,
) where
    T: Element + Into<f64> + Default + From<f32>,
    X: Element + Default,
    num_complex::Complex<T>: Element,
{
    let (size, precision) = (1 << n, if size_of::<T>() == 4 { Precision::Float32 } else { Precision::Float64 });
    let tolerance = if size_of::<T>() == 4 { 1e-5 } else { 1e-8 };
    let plan = Encoding::from(model(n, depth, is_real)).plan(n, size).unwrap();
    let executable = QdpEngine::on_device(device, precision).compile(&plan).unwrap();
    assert!(executable.explain(count).unwrap().contains("Blocks"), "{n} qubits in {precision:?}");
    let x: Vec<X> = (0..count * size).map(|at| value(Complex64::cis((at % (DISTINCT * size)).pow(2) as f64))).collect();
    let distinct: Vec<_> = x[..DISTINCT * size].iter().map(|&own| back(own)).collect();
    let inputs =
        Inputs::new(Rows::from_slice(&x, count, size).unwrap()).with_weights(Rows::from_slice(&WEIGHTS, 1, 3).unwrap());
    let states = executable.encode(&inputs, EncodeOptions::default()).unwrap().to_vec_f64().unwrap();
    let states: &[Complex64] = bytemuck::cast_slice(&states);
    let expected: Vec<_> = distinct.chunks(size).flat_map(|row| exact(row, WEIGHTS, depth, is_real)).collect();
    assert!(states.iter().zip(expected.iter().cycle()).all(|(found, right)| (found - right).norm() < tolerance));

    let first = |at: usize| num_complex::Complex { re: T::from(f32::from(at.is_multiple_of(size))), im: T::default() };
    let (mut of_rows, mut of_weights) = (vec![X::default(); x.len()], [T::default(); 3]);
    executable.gradients(&inputs, &(0..x.len()).map(first).collect::<Vec<_>>(), &mut of_rows, &mut of_weights).unwrap();
    let slope = |row: usize, [dx, dw]: [f64; 2]| {
        let [above, below] = [1e-6, -1e-6].map(|step| {
            let mut moved = distinct[row * size..][..size].to_vec();
            moved[1] += step * dx;
            exact(&moved, [WEIGHTS[0], WEIGHTS[1] + step * dw, WEIGHTS[2]], depth, is_real)[0].re
        });
        (above - below) / 2e-6
    };
    let by_rows: Vec<_> = (0..DISTINCT).map(|row| slope(row, [1.0, 0.0])).collect();
    assert!(
        of_rows
            .chunks(size)
            .zip(by_rows.iter().cycle())
            .all(|(found, right)| (back(found[1]).re - right).abs() < tolerance)
    );
    let by_weight: f64 =
        (0..DISTINCT).map(|row| slope(row, [0.0, 1.0]) * (count - row).div_ceil(DISTINCT) as f64).sum();
    // Hundreds of gates share the weight, so a row's gradient can be well over 1, and its error is relative.
    let found: f64 = of_weights[1].into();
    assert!((found - by_weight).abs() < 10.0 * tolerance * by_weight.abs().max(count as f64), "{found}, {by_weight}");
}

fn check_each_kind(device: Device, sizes: [usize; 3]) {
    for is_real in [false, true] {
        check::<f32, f32>(device, sizes, is_real, |own| own.re as f32, |own| f64::from(own).into());
        let narrow = |own: Complex64| num_complex::Complex32::new(own.re as f32, own.im as f32);
        check::<f32, _>(device, sizes, is_real, narrow, |own| Complex64::new(own.re.into(), own.im.into()));
    }
}

fn small(device: Device) {
    check_each_kind(device, [3, 400, 1_501]);
    check::<f64, f64>(device, [5, 400, 701], false, |own| own.re, Complex64::from);
    check::<f64, Complex64>(device, [5, 400, 701], false, |own| own, |own| own);
}

fn medium(device: Device) {
    check_each_kind(device, [6, 40, 8_301]);
}

fn large(device: Device) {
    check_each_kind(device, [8, 50, 4_201]);
}
