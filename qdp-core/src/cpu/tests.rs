#[path = "../../tests/engine/oracle.rs"]
mod oracle;

use std::f64::consts::PI;
use std::ops::Range;

use bytemuck::{cast_slice, cast_slice_mut};
use num_complex::{Complex, Complex64};
use pulp::Arch;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use self::oracle::Gate;
use super::diagonal::{Diagonal, Factors, Form, SIDE};
use super::simd::{finish_streaming, narrow, vectorised, widen};
use super::*;
use crate::array::{HostBuffer, Place};
use crate::base::dtype::DType;
use crate::base::error::MahoutError;
use crate::compiler::Encoding::{self, *};
use crate::compiler::{Entanglement, Rotation};

fn zz(reps: usize) -> Encoding {
    ZZFeatureMap { reps, entanglement: Entanglement::Full, alpha: 2.0 }
}

fn padded(re: f64, im: f64) -> Encoding {
    AmplitudeEmbedding { pad_with: Some(Complex64::new(re, im)), normalize: true }
}

/// Each kind of row that has a gradient: its width, its encoding and the real numbers in each value.
fn continuous_encodings(n: usize) -> Vec<(usize, Encoding, usize)> {
    let repeated_pairs = Entanglement::Pairs(vec![(0, n - 1), (n - 1, 0), (0, 1)]);
    let full = [
        Amplitude,
        Angle,
        Phase,
        Iqp,
        IqpZ,
        ZFeatureMap { reps: 3, alpha: 1.7 },
        IQPEmbedding { n_repeats: 1, pattern: Entanglement::Circular },
        IQPEmbedding { n_repeats: 3, pattern: repeated_pairs },
        zz(2),
    ];
    let full = full.into_iter().filter_map(|encoding| Some((encoding.full_width(n).ok()?, encoding, 1)));
    let short = [
        (n.div_ceil(2), AngleEmbedding { rotation: Rotation::X }, 1),
        ((2 << n) / 3, padded(0.3, -0.2), 2),
        (n, padded(0.5, 0.0), 1),
    ];
    full.chain(short).collect()
}

fn continuous_plans(n: usize) -> Vec<(Plan, usize)> {
    let plan = |(width, encoding, parts): (_, Encoding, _)| (encoding.plan(n, width).unwrap(), parts);
    continuous_encodings(n).into_iter().map(plan).collect()
}

fn random(len: usize, seed: u64) -> Vec<f64> {
    let mut generator = ChaCha8Rng::seed_from_u64(seed);
    (0..len).map(|_| generator.random_range(-3.0..3.0)).collect()
}

fn view<'a>(plan: &Plan, parts: usize, x: &'a [f64]) -> Rows<'a> {
    let dtype = if parts == 1 { DType::Float64 } else { DType::Complex128 };
    Rows::from_bytes(cast_slice(x), dtype, x.len() / parts / plan.width, plan.width).unwrap()
}

/// One thread on each instruction set that this processor has.
fn each_instruction_set() -> impl Iterator<Item = Workers<'static>> {
    #[cfg(target_arch = "x86_64")]
    let middle = pulp::x86::V3::try_new().map(Arch::V3);
    #[cfg(not(target_arch = "x86_64"))]
    let middle = None;
    [Arch::new(), Arch::Scalar].into_iter().chain(middle).map(|arch| Workers {
        arch,
        threads: 1,
        streaming: false,
        interrupt: None,
    })
}

/// Encodes over garbage, into a buffer that is aligned only to its element unless it is streamed to.
fn encoded<T: Real>(plan: &Plan, rows: &Rows, workers: Option<Workers>) -> (Vec<Complex<T>>, Option<usize>) {
    let len = 2 * (rows.len() << plan.num_qubits);
    let mut reals = vec![T::infinity(); len + 17];
    let start = reals.as_ptr().align_offset(64) + usize::from(!workers.is_some_and(|workers| workers.streaming));
    let states = cast_slice_mut(&mut reals[start..][..len]);
    let bad = match workers {
        Some(workers) => encode_batch(Batch { plan, workers, values: &joined(rows).unwrap() }, states),
        None => encode(plan, rows, states).unwrap(),
    };
    finish_streaming();
    (states.to_vec(), bad)
}

fn gradient<T: Real>(plan: &Plan, rows: &Rows, grad_states: &[Complex64], workers: Option<Workers>) -> Vec<f64> {
    let grad_states: Vec<Complex<T>> = grad_states.iter().map(|&grad| narrow(grad)).collect();
    let mut grads = vec![T::infinity(); rows.len() * plan.width * rows.dtype().parts()];
    match workers {
        Some(workers) => {
            backward_batch(Batch { plan, workers, values: &joined(rows).unwrap() }, &grad_states, &mut grads)
        }
        None => backward(plan, rows, &grad_states, &mut grads),
    }
    .unwrap();
    grads.into_iter().map(Into::into).collect()
}

fn distance<T: Real>(state: &[Complex<T>], exact: &[Complex64]) -> f64 {
    state.iter().zip(exact).map(|(&amplitude, exact)| (widen(amplitude) - exact).norm_sqr()).sum::<f64>().sqrt()
}

/// Compares both precisions on each instruction set with the oracle.
#[track_caller]
fn assert_right(encoding: &Encoding, n: usize, width: usize, parts: usize, x: &[f64]) {
    let plan = &encoding.plan(n, width).unwrap();
    let (rows, size) = (view(plan, parts, x), 1 << plan.num_qubits);
    let values: Vec<_> = x.chunks(parts).map(|z| Complex64::new(z[0], *z.get(1).unwrap_or(&0.0))).collect();
    let exact = oracle::states(encoding, n, &values, width);
    for workers in each_instruction_set().map(Some).chain([None]) {
        let (single, double) = (encoded::<f32>(plan, &rows, workers), encoded::<f64>(plan, &rows, workers));
        assert_eq!((single.1, double.1), (None, None), "{plan:?}");
        for (row, exact) in exact.chunks(size).enumerate() {
            let errors = (distance(&single.0[row * size..], exact), distance(&double.0[row * size..], exact));
            assert!(errors.0 < 2e-6 && errors.1 < 1e-12, "row {row} is off by {errors:?}: {plan:?}");
        }
    }
}

#[test]
fn states_match_the_oracle() {
    for (n, num_rows) in
        [(1, 2051), (2, 7), (3, 131), (4, 5), (5, 3), (6, 3), (7, 3), (9, 11), (12, 2), (13, 2), (17, 1)]
    {
        for (width, encoding, parts) in continuous_encodings(n) {
            assert_right(&encoding, n, width, parts, &random(num_rows * width * parts, n as u64));
        }
        let indices = (0..num_rows + 1).map(|row| (((1 << n) - 1) ^ ((row * 77_777) % (1 << n))) as f64);
        assert_right(&Basis, n, 1, 1, &indices.collect::<Vec<_>>());
        let bits: Vec<_> = random(num_rows * n, 1).into_iter().map(|x| f64::from(x > 0.0)).collect();
        assert_right(&BasisEmbedding, n, n, 1, &bits);
    }
}

#[test]
fn squares_may_overflow_or_vanish() {
    for scale in [5e-324, 1e-310, 3e-200, 1e-160, 1e-141, 1e-30, 1e25, 1e139, 1e154, 3e200, 4e307] {
        assert_right(&Amplitude, 1, 2, 1, &[3.0 * scale, 4.0 * scale]);
        assert_right(&Amplitude, 12, 3000, 2, &vec![scale; 6000]);
        assert_right(&Amplitude, 13, 4099, 1, &vec![scale; 4099]);
        assert_right(&padded(scale, -scale), 4, 2, 1, &[1.0, 0.0, 0.0, 0.0, scale, -scale]);
    }
    assert_right(&padded(1e300, 0.0), 1, 2, 1, &[3e-200, 4e-200]);
}

#[test]
fn float32_rows_have_a_float64_norm() {
    for width in [3, 1000, 1 << 20] {
        let x = vec![0.1f32; width];
        let (state, _) =
            encoded::<f64>(&Amplitude.plan(20, width).unwrap(), &Rows::from_slice(&x, 1, width).unwrap(), None);
        assert!((oracle::squares(&state).sqrt() - 1.0).abs() < 1e-14);
    }
}

#[test]
fn angles_of_any_size_are_reduced_exactly() {
    let exponents = (-1074..1022).map(|exponent| f64::from(exponent).exp2());
    let angles: Vec<_> = exponents.zip(random(2096, 2)).map(|(power, x)| power * x).chain([0.0, f64::MAX]).collect();
    assert_right(&Phase, 1, 1, 1, &angles);
    for (width, encoding, parts) in continuous_encodings(5) {
        let largest = if matches!(encoding, ZZFeatureMap { .. } | IQPEmbedding { .. }) { 1e150 } else { 1e300 };
        for scale in [1e10, largest] {
            let x: Vec<_> = random(width * parts, 3).iter().map(|x| x * scale).collect();
            assert_right(&encoding, 5, width, parts, &x);
        }
    }
}

#[test]
fn repetitions_do_not_pile_up_rounding() {
    for n in [3, 8, 13] {
        let equal = [1e-3, 0.1, 1.0, PI, 3.0, 40.0].into_iter().flat_map(|x| vec![x; n]);
        let x: Vec<_> = equal.chain(random(2 * n, 4)).collect();
        for encoding in
            [zz(16), IQPEmbedding { n_repeats: 15, pattern: Entanglement::Full }, ZFeatureMap { reps: 99, alpha: 2.0 }]
        {
            assert_right(&encoding, n, n, 1, &x);
        }
    }
}

/// Some amplitudes after a circuit's first layer: its opening gates on single qubits, and the pairs that follow them.
fn after_first_layer(gates: &[Gate], n: usize, indices: Range<usize>) -> Vec<Complex64> {
    let (mut qubits, mut pairs) = (vec![[Complex64::ONE, Complex64::ZERO]; n], Vec::new());
    for gate in gates {
        match *gate {
            Gate::Single(..) if !pairs.is_empty() => break,
            Gate::Single(bit, matrix) => qubits[bit] = matrix.map(|[a, b]| a * qubits[bit][0] + b * qubits[bit][1]),
            Gate::Pair(j, k, factors) => pairs.push((j, k, factors)),
        }
    }
    let amplitude = |index: usize| {
        let bit = |k: usize| (index >> k) & 1;
        let of_pairs = pairs.iter().map(|&(j, k, factors)| factors[2 * bit(j) + bit(k)]);
        (0..n).map(|k| qubits[k][bit(k)]).chain(of_pairs).product()
    };
    indices.map(amplitude).collect()
}

/// A state of 30 qubits is too large for a test, but its parts are made independently.
#[test]
fn thirty_equal_angles_do_not_pile_up_rounding() {
    let (len, workers) = (1 << 12, each_instruction_set().next().unwrap());
    for (encoding, angle) in [Angle, Phase, IqpZ, Iqp, zz(1)].iter().flat_map(|e| [(e, 0.7), (e, 1.3), (e, 1e10)]) {
        let plan = &encoding.plan(30, encoding.full_width(30).unwrap()).unwrap();
        let x = vec![angle; plan.width];
        let batch = Batch { plan, workers, values: &view(plan, 1, &x) };
        let (first, mut part) = ((1 << 30) - workers::TASK, vec![Complex::<f32>::ZERO; workers::TASK]);
        let assert_near = |part: &[Complex<f32>], exact: &[Complex64]| {
            assert!(distance(part, exact) < 5e-7 * oracle::squares(exact).sqrt(), "{plan:?}");
        };
        let exact = after_first_layer(&oracle::circuit(encoding, 30, &x), 30, first..first + len);
        match &plan.start {
            Start::Product(Product::Rotations(gate)) => {
                product::encode_task(&batch, gate, first, &mut part);
                assert_near(&part, &exact);
            }
            Start::Layers(layers) => {
                // The diagonal is without the factor that the 30 Hadamard gates before it give each amplitude.
                let exact: Vec<_> = exact.iter().map(|amplitude| amplitude * 15f64.exp2()).collect();
                let mut form = Form::ZERO;
                Diagonal::new(plan, &layers.phases).fill(&batch, 0, &mut part[..len], &mut form);
                assert_near(&form.entries(workers, first).0, &exact);
                let Factors::<f32> { of_low, of_high } = form.factors(workers, first);
                let factored = (0..len).map(|at| of_high.0[at / SIDE] * of_low.0[at % SIDE] * part[at]);
                assert_near(&factored.collect::<Vec<_>>(), &exact);
            }
            _ => unreachable!(),
        }
    }
}

#[test]
fn bits_depend_on_nothing_but_the_row() {
    let alone = each_instruction_set().next().unwrap();
    for (n, num_rows) in [(1, 5001), (2, 77), (5, 2500), (11, 70), (18, 2)] {
        for (plan, _) in continuous_plans(n) {
            let (plan, width, size) = (&plan, plan.width, 1 << n);
            let x: Vec<_> = random(num_rows * width, 5).into_iter().map(|x| f64::from(x as f32)).collect();
            let (rows, last) = (view(plan, 1, &x), num_rows - 1);
            let bits = |rows: &Rows, workers| cast_slice::<_, u64>(&encoded::<f32>(plan, rows, workers).0).to_vec();
            let expected = bits(&rows, None);
            assert!(bits(&rows, Some(Workers { streaming: true, ..alone })) == expected, "{plan:?}");
            assert!(bits(&rows.slice(last..num_rows), None) == expected[last * size..], "{plan:?}");

            let transposed: Vec<_> = (0..x.len()).map(|i| x[i % num_rows * width + i / num_rows] as f32).collect();
            let (start, strides) = (transposed.as_ptr().cast(), [4, 4 * num_rows as isize]);
            // SAFETY: these are the strides of `transposed`.
            let columns =
                unsafe { Rows::from_raw(start, Place::Host, DType::Float32, &[num_rows, width], Some(&strides)) };
            assert!(bits(&columns.unwrap(), None) == expected, "{plan:?}");

            let grad_states = random(2 * num_rows * size, 6);
            let grad_states = cast_slice(&grad_states);
            let expected = gradient::<f32>(plan, &rows, grad_states, None);
            let single = gradient::<f32>(plan, &rows.slice(last..num_rows), &grad_states[last * size..], Some(alone));
            assert!(single == expected[last * width..], "{plan:?}");
        }
    }
}

/// Puts `row` among good ones, twice, and expects what the checker says of it.
#[track_caller]
fn assert_judged(plan: &Plan, parts: usize, good: &[f64], row: &[f64], is_bad: bool) {
    let (x, size) = ([good, row, good, row, good].concat(), 1 << plan.num_qubits);
    let rows = view(plan, parts, &x);
    assert_eq!(plan.check_values(&crate::compiler::Inputs::new(rows.clone())).is_err(), is_bad, "{plan:?}");
    let (states, first_bad) = encoded::<f32>(plan, &rows, None);
    assert_eq!(first_bad, is_bad.then_some(1), "{plan:?}");
    let is_right = |index: usize, value: f64| value.is_nan() == (is_bad && index % 2 == 1);
    assert!(cast_slice::<_, f32>(&states).iter().enumerate().all(|(i, &part)| is_right(i / size / 2, part.into())));
    if is_bad && !matches!(plan.start, Start::Product(Product::Bits | Product::Index)) {
        let grads = gradient::<f64>(plan, &rows, &vec![Complex64::ONE; 5 * size], None);
        assert!(grads.iter().enumerate().all(|(i, &grad)| is_right(i / row.len(), grad)), "{plan:?}");
    }
}

#[test]
fn bad_rows_become_nan_and_agree_with_the_checker() {
    for (plan, parts) in [1, 2, 7, 17].into_iter().flat_map(continuous_plans) {
        let good = random(plan.width * parts, 7);
        for value in [f64::NAN, f64::NEG_INFINITY] {
            assert_judged(&plan, parts, &good, &[&good[1..], &[value]].concat(), true);
        }
    }
    let judge = |encoding: Encoding, good: &[f64], row: &[f64], is_bad| {
        assert_judged(&encoding.plan(2, row.len()).unwrap(), 1, good, row, is_bad);
    };
    judge(Amplitude, &[1.0, 2.0], &[0.0, -0.0], true);
    judge(padded(0.0, 1e-320), &[1.0, 2.0], &[0.0, 0.0], false);
    for (value, is_bad) in [(1.000009, false), (1.000011, true), (1e200, true), (1e-200, true), (600f64.exp2(), true)] {
        judge(AmplitudeEmbedding { pad_with: None, normalize: false }, &[0.5; 4], &[0.0, value, 0.0, 0.0], is_bad);
    }
    for index in [-1.0, 2.5, 4.0, 4294967296.0, 1e300, f64::NAN] {
        judge(Basis, &[3.0], &[index], true);
    }
    judge(Basis, &[3.0], &[-0.0], false);
    judge(BasisEmbedding, &[1.0, 0.0], &[1.0, 2.0], true);
    judge(ZFeatureMap { reps: 2, alpha: 2.0 }, &[1.0, 2.0], &[1.0, 1e308], true);
    judge(zz(2), &[1.0, 2.0], &[1e200, 1e200], true);
    judge(IQPEmbedding { n_repeats: 2, pattern: Entanglement::Pairs(vec![]) }, &[1.0, 2.0], &[1e200, 1e200], false);
}

/// Checks some columns of the last row against central differences of the float64 states.
#[track_caller]
fn assert_gradient(plan: &Plan, parts: usize, x: &[f64]) {
    let (rows, reals, size) = (view(plan, parts, x), plan.width * parts, 1 << plan.num_qubits);
    let grad_states = random(2 * rows.len() * size, 8);
    let (grad_states, start): (&[Complex64], _) = (cast_slice(&grad_states), x.len() - reals);
    let moved = |column: usize, step: f64| {
        let mut row = x[start..].to_vec();
        row[column] += step;
        encoded::<f64>(plan, &view(plan, parts, &row), None).0
    };
    let derivative = |column: usize| {
        let changes = moved(column, 1e-6).into_iter().zip(moved(column, -1e-6)).map(|(up, down)| (up - down) / 2e-6);
        changes.zip(&grad_states[grad_states.len() - size..]).map(|(change, g)| (g.conj() * change).re).sum::<f64>()
    };
    let columns = (0..reals).rev().step_by(reals.div_ceil(40) | 1);
    let derivatives: Vec<_> = columns.map(|column| (start + column, derivative(column))).collect();
    let largest = derivatives.iter().fold(1e-2, |largest: f64, (_, derivative)| largest.max(derivative.abs()));
    for workers in each_instruction_set().map(Some) {
        let (single, double) =
            (gradient::<f32>(plan, &rows, grad_states, workers), gradient::<f64>(plan, &rows, grad_states, workers));
        for &(index, derivative) in &derivatives {
            let errors = ((single[index] - derivative).abs() / largest, (double[index] - derivative).abs() / largest);
            assert!(errors.0 < 2e-5 && errors.1 < 2e-7, "value {index} is off by {errors:?}: {plan:?}");
        }
    }
}

#[test]
fn gradients_match_finite_differences() {
    for (n, num_rows) in [(1, 3), (2, 1027), (3, 2), (4, 2), (5, 2), (8, 300), (13, 2), (17, 2)] {
        for (plan, parts) in continuous_plans(n) {
            assert_gradient(&plan, parts, &random(num_rows * plan.width * parts, 9));
        }
    }
}

#[test]
fn gradients_are_right_where_amplitudes_are_zero() {
    for (plan, parts) in [2, 7].into_iter().flat_map(continuous_plans) {
        let mut x = vec![0.0; plan.width * parts];
        x[0] = 1.0;
        assert_gradient(&plan, parts, &x);
    }
}

#[test]
fn dense_gradients_scale_with_the_row() {
    let plan = &Amplitude.plan(1, 2).unwrap();
    for scale in [1e-300, 1.0, 1e300] {
        let grads = gradient::<f64>(
            plan,
            &view(plan, 1, &[3.0 * scale, 4.0 * scale]),
            &[Complex64::ONE, Complex64::ZERO],
            None,
        );
        assert!((grads[0] * scale - 0.128).abs() < 1e-15 && (grads[1] * scale + 0.096).abs() < 1e-15);
    }
}

#[test]
fn buffers_are_aligned_and_distinct() {
    let buffers = [0, 1, 4096, 70_000, 70_000, 3 << 20].map(|bytes| (HostBuffer::new(bytes).unwrap(), bytes));
    // SAFETY: each buffer has that many bytes and no other user.
    let mut contents =
        buffers.each_ref().map(|(buffer, bytes)| unsafe { std::slice::from_raw_parts_mut(buffer.as_ptr(), *bytes) });
    (1..).zip(&mut contents).for_each(|(mark, bytes)| bytes.fill(mark));
    for (mark, bytes) in (1..).zip(contents) {
        assert!(bytes.as_ptr().addr().is_multiple_of(64) && bytes.iter().all(|&byte| byte == mark));
    }
}

#[test]
fn a_buffer_that_cannot_fit_is_refused() {
    for bytes in [1 << 46, usize::MAX] {
        let Err(MahoutError::MemoryAllocation(message)) = HostBuffer::new(bytes) else {
            panic!("{bytes} bytes were granted")
        };
        assert!(message.contains(&format!("{bytes} bytes are needed")) && message.contains("bytes are free"));
    }
}

#[test]
fn lanes_are_blended_and_their_signs_read_on_each_instruction_set() {
    #[inline(always)]
    fn check<T: Real, Register: bytemuck::Pod>() {
        let (len, mask) = (size_of::<Register>() / size_of::<T>(), 0b1001_0110_0010_1101);
        let value = |sign: f64, lane: usize| T::of(sign * lane as f64);
        let [set, clear] = [-1.0, 1.0].map(|sign| simd::lanes::<Register, T>(|lane| value(sign, lane)));
        let blended = simd::blend::<_, T>(mask, set, clear);
        assert_eq!(simd::signs::<_, T>(blended), mask % (1 << len));
        assert!(cast_slice::<_, T>(&[blended]).iter().enumerate().all(|(lane, found)| found.abs() == value(1.0, lane)));
    }
    #[inline(always)]
    fn check_both<S: pulp::Simd>(_: S) {
        check::<f32, S::f32s>();
        check::<f64, S::f64s>();
    }
    for workers in each_instruction_set() {
        vectorised!(workers, |simd| check_both(simd));
    }
}

#[test]
fn phasors_of_radians_are_exact_up_to_their_limit() {
    let near_quarters = (1..30).map(|bits| f64::from((1 << bits) + 1) * PI / 4.0);
    let spread = random(1000, 0).into_iter().zip((-3..9).cycle()).map(|(x, power)| x * 10f64.powi(power));
    for angle in near_quarters.chain(spread).chain([0.0, phasors::MOST_RADIANS, -phasors::MOST_RADIANS]) {
        assert!((phasors::phasor_of_radians(angle) - Complex64::cis(angle)).norm() < 3e-16, "{angle}");
    }
}
