//! One quick pass through every family, kind of input and size. It makes a few hundred small
//! launches, so that it can run under compute-sanitizer, also with `QDP_PORTABLE_KERNELS=1`.

use num_complex::Complex64;
use qdp_core::{
    DType, Device, EncodeOptions, Encoding, Entanglement, Gradient, Inputs, Place, QdpEngine, Rotation, Rows,
    StatesMut, Stream,
};
use rand::RngExt;

use crate::oracle;
use crate::support::{Memory, PRECISIONS, assert_invalid, assert_parts, assert_states, bytes_of, rng, sample};

on_each_device!(dense_encode, product_encode, basis_encode, iqp_encode, layers_encode, every_dtype, bad_rows, precheck);
on_each_device!(dense_backward, product_backward, iqp_backward, layers_backward);

const SIZES: std::ops::RangeInclusive<usize> = 1..=18;
const BACKWARD_SIZES: [usize; 11] = [1, 2, 4, 6, 8, 10, 12, 13, 14, 16, 18];

#[derive(Debug, Clone, Copy, PartialEq)]
enum Layout {
    Packed,
    /// The rows and the states both start one value into their memory.
    OneIn,
    ColumnMajor,
    OnHost,
}

const LAYOUTS: [Layout; 4] = [Layout::Packed, Layout::OneIn, Layout::ColumnMajor, Layout::OnHost];

fn pick<T: Clone>(choices: &[T], turn: usize) -> T {
    choices[turn % choices.len()].clone()
}

#[derive(Debug)]
struct Case {
    encoding: Encoding,
    n: usize,
    /// Rows and their width.
    shape: [usize; 2],
    dtype: DType,
    layout: Layout,
}

impl Case {
    /// Full rows, enough for more than one block, whose type and layout change from size to size.
    fn new(encoding: Encoding, n: usize) -> Self {
        let shape = [if n > 14 { 2 } else { (2048 >> n) + 3 }, encoding.full_width(n).unwrap()];
        Self { encoding, n, shape, dtype: pick(&[DType::Float32, DType::Float64], n / 3), layout: pick(&LAYOUTS, n) }
    }

    fn with_width(self, width: usize) -> Self {
        Self { shape: [self.shape[0], width], ..self }
    }

    fn values(&self) -> Vec<Complex64> {
        sample(&self.encoding, self.n, self.shape[0] * self.shape[1], self.dtype)
    }

    fn offset(&self) -> usize {
        usize::from(self.layout == Layout::OneIn)
    }

    fn lay_out(&self, device: Device, values: &[Complex64]) -> Memory {
        let [rows, width] = self.shape;
        let source = |at| if self.layout == Layout::ColumnMajor { at % rows * width + at / rows } else { at };
        let ordered = (0..values.len()).map(|at| values[source(at)]);
        let bytes = bytes_of(std::iter::repeat_n(f64::NAN.into(), self.offset()).chain(ordered), self.dtype);
        Memory::holding(if self.layout == Layout::OnHost { Place::Host } else { device.place() }, &bytes)
    }

    fn view<'a>(&self, memory: &'a Memory) -> Rows<'a> {
        match self.layout {
            Layout::ColumnMajor => memory.strided(self.dtype, 0, self.shape, [1, self.shape[0]]),
            _ => memory.rows(self.dtype, self.offset(), self.shape),
        }
    }

    fn forward(&self, device: Device) {
        let values = self.values();
        self.compare(device, &values, &oracle::states(&self.encoding, self.n, &values, self.shape[1]), true);
    }

    fn compare(&self, device: Device, values: &[Complex64], expected: &[Complex64], check: bool) {
        let (input, case) = (self.lay_out(device, values), format!("{self:?}"));
        let plan = self.encoding.plan(self.n, self.shape[1]).unwrap();
        for precision in PRECISIONS {
            // A test's output is shown if it fails, and a fault on a GPU may only surface in a later call.
            println!("{case}, {precision:?}");
            let out = Memory::poisoned(device.place(), (self.offset() + expected.len()) * precision.amplitude_bytes());
            let view = out.rows(precision.complex_dtype(), self.offset(), [self.shape[0], 1 << self.n]);
            // SAFETY: the memory is ours, and is only read once the work has run.
            let states = unsafe { StatesMut::from_view(&view) }.unwrap();
            let options = EncodeOptions::new(Stream::default(), check);
            QdpEngine::on_device(device, precision).encode_into(&plan, &self.view(&input), states, options).unwrap();
            assert_parts(&out.reals(precision)[2 * self.offset()..], expected, self.n, precision, &case);
        }
    }

    /// Compares the gradient of `Re <G|ψ>` with finite differences of the oracle.
    fn backward(mut self, device: Device) {
        if self.layout == Layout::OnHost {
            self.layout = Layout::Packed;
        }
        let (place, [rows, width], size) = (device.place(), self.shape, 1 << self.n);
        let (values, plan) = (self.values(), self.encoding.plan(self.n, width).unwrap());
        let (input, upstream) =
            (self.lay_out(device, &values), sample(&Encoding::Amplitude, 0, rows * size, DType::Complex64));
        let parts = if self.dtype.name().starts_with("complex") { 2 } else { 1 };
        let derivatives = [0, rows - 1]
            .map(|row| self.derivatives(&values[row * width..][..width], &upstream[row * size..][..size], parts));
        for (precision, tolerance) in PRECISIONS.into_iter().zip([2e-4, 1e-5]) {
            println!("backward of {self:?}, {precision:?}");
            let (engine, complex) = (QdpEngine::on_device(device, precision), precision.complex_dtype());
            let dtype = if parts == 2 { complex } else { precision.real_dtype() };
            let of_states = Memory::holding(place, &bytes_of(upstream.iter().copied(), complex));
            let of_rows = Memory::poisoned(place, values.len() * dtype.size());
            let executable = engine.compile(&plan).unwrap();
            let needed = executable.workspace_bytes(rows, true).unwrap();
            let workspace = (needed > 0).then(|| Memory::unwritten(place, needed));
            let gradient = Gradient {
                needs_rows: true,
                of_weights: None,
                of_output: of_states.rows(complex, 0, [rows, size]),
                of_rows: of_rows.rows(dtype, 0, self.shape),
                workspace: workspace.as_ref().map(|memory| memory.rows(DType::UInt8, 0, [1, needed])),
            };
            // SAFETY: both buffers are ours, and are only read once the work has run.
            unsafe { executable.backward(&Inputs::new(self.view(&input)), &gradient, Stream::default()) }.unwrap();
            let found = of_rows.reals(precision);
            let unwritten = found.iter().position(|part| !(-1e9..1e9).contains(part));
            assert_eq!(unwritten, None, "{self:?}, {precision:?}: this part of the gradient is poison or NaN");
            for (row, derivatives) in [0, rows - 1].into_iter().zip(&derivatives) {
                for (number, Derivative { direction, derivative, scale }) in derivatives.iter().enumerate() {
                    let along: f64 = found[row * width * parts..].iter().zip(direction).map(|(g, d)| g * d).sum();
                    assert!(
                        (along - derivative).abs() <= tolerance * scale,
                        "{self:?}, {precision:?}: row {row} has the derivative {along}, not {derivative}, in direction {number}"
                    );
                }
            }
        }
    }

    /// Derivatives along each real number of a small row, or along one mix of those of a large one.
    fn derivatives(&self, row: &[Complex64], upstream: &[Complex64], parts: usize) -> Vec<Derivative> {
        const STEP: f64 = 1e-6;
        let numbers: Vec<f64> = row.iter().flat_map(|value| [value.re, value.im].into_iter().take(parts)).collect();
        let mut rng = rng(self.n);
        let directions: Vec<Vec<f64>> = if self.n <= 6 {
            (0..numbers.len()).map(|axis| (0..numbers.len()).map(|at| f64::from(at == axis)).collect()).collect()
        } else {
            // Leaning along the row makes the derivative of its norm count.
            vec![numbers.iter().map(|number| number.signum() * rng.random_range(0.1..1.0)).collect()]
        };
        let derivative_along = |direction: Vec<f64>| {
            let [ahead, behind] = [STEP, -STEP].map(|step| {
                let shifts = direction.chunks(parts).map(|d| Complex64::new(d[0], *d.get(1).unwrap_or(&0.0)) * step);
                let moved: Vec<_> = row.iter().zip(shifts).map(|(value, shift)| value + shift).collect();
                oracle::state(&self.encoding, self.n, &moved)
            });
            let tangent = || ahead.iter().zip(&behind).map(|(ahead, behind)| (ahead - behind) / (2.0 * STEP));
            let derivative = tangent().zip(upstream).map(|(tangent, g)| (g.conj() * tangent).re).sum();
            Derivative { direction, derivative, scale: 1.0 + tangent().map(|part| part.norm_sqr()).sum::<f64>().sqrt() }
        };
        directions.into_iter().map(derivative_along).collect()
    }
}

struct Derivative {
    direction: Vec<f64>,
    derivative: f64,
    /// The size that such a derivative has when it is not small by chance.
    scale: f64,
}

/// Padded rows of an odd width, in types that no fast path is likely to take.
fn awkward_dense(n: usize) -> Case {
    let padded = Encoding::AmplitudeEmbedding { pad_with: Some(Complex64::new(0.5, -2.0)), normalize: true };
    let dtype = pick(&[DType::Float64, DType::Complex64, DType::Float32, DType::Complex128, DType::Float16], n);
    Case { dtype, ..Case::new(pick(&[Encoding::Amplitude, padded], n / 3), n) }.with_width(((2 << n) / 3) | 1)
}

fn product(n: usize) -> Case {
    let embedding = |rotation| Encoding::AngleEmbedding { rotation };
    match n % 7 {
        0 => Case::new(Encoding::Phase, n),
        1 => Case::new(Encoding::IqpZ, n),
        2 => Case::new(Encoding::ZFeatureMap { reps: 1 + n / 7, alpha: 2.0 }, n),
        3 => Case::new(embedding(Rotation::X), n).with_width(n - 1),
        4 => Case::new(Encoding::Angle, n),
        5 => Case::new(embedding(Rotation::Z), n),
        _ => Case::new(embedding(Rotation::Y), n),
    }
}

fn layered(n: usize, reps: usize) -> Case {
    let listed = Entanglement::Pairs(if n > 1 { vec![(n - 1, 0), (0, 1), (1, 0)] } else { Vec::new() });
    let pairs = pick(&[Entanglement::Full, Entanglement::Full, Entanglement::Linear, Entanglement::Full, listed], n);
    match (n + reps) % 2 {
        0 if n > 1 => Case::new(Encoding::ZZFeatureMap { reps, entanglement: pairs, alpha: 2.0 }, n),
        _ => Case::new(Encoding::IQPEmbedding { n_repeats: reps, pattern: pairs }, n),
    }
}

fn dense_encode(device: Device) {
    for n in SIZES {
        Case { dtype: DType::Float32, layout: Layout::Packed, ..Case::new(Encoding::Amplitude, n) }.forward(device);
        awkward_dense(n).forward(device);
    }
}

fn product_encode(device: Device) {
    SIZES.for_each(|n| product(n).forward(device));
}

fn basis_encode(device: Device) {
    SIZES.for_each(|n| Case::new(pick(&[Encoding::Basis, Encoding::BasisEmbedding], n), n).forward(device));
}

fn iqp_encode(device: Device) {
    SIZES.for_each(|n| Case::new(Encoding::Iqp, n).forward(device));
    // The least size that a GPU gives its largest tiles.
    Case { shape: [1, 23 * 24 / 2], ..Case::new(Encoding::Iqp, 23) }.forward(device);
}

fn layers_encode(device: Device) {
    for n in SIZES {
        layered(n, 1).forward(device);
        layered(n, 2 + n / 2 % 2).forward(device);
    }
}

fn every_dtype(device: Device) {
    for (turn, &dtype) in DType::ALL.iter().enumerate() {
        let real = pick(&[Encoding::Amplitude, Encoding::Angle, Encoding::Iqp], turn);
        let encoding = if dtype.name().starts_with("complex") { Encoding::Amplitude } else { real };
        Case { dtype, layout: pick(&LAYOUTS, turn), ..Case::new(encoding, 5) }.forward(device);
    }
}

fn bad_rows(device: Device) {
    for n in [2, 9, 15, 17] {
        for case in [awkward_dense(n), product(n), Case::new(Encoding::Basis, n), Case::new(Encoding::Iqp, n)] {
            let (mut values, width) = (case.values(), case.shape[1]);
            let mut expected = oracle::states(&case.encoding, n, &values, width);
            (values[2 * width - 1], expected[1 << n]) = (f64::NAN.into(), f64::NAN.into());
            case.compare(device, &values, &expected, false);
            let (plan, input) = (case.encoding.plan(n, width).unwrap(), case.lay_out(device, &values));
            let engine = QdpEngine::on_device(device, pick(&PRECISIONS, n));
            let refusal = engine.encode_rows(&plan, &case.view(&input), EncodeOptions::default());
            assert_invalid(refusal, &format!("row 1, column {} is nan", width - 1));
        }
    }
}

/// So many states that a GPU checks their rows in a kernel of its own first.
fn precheck(device: Device) {
    let case = Case { shape: [33, 1], layout: Layout::OneIn, ..Case::new(Encoding::Basis, 18) };
    let (plan, mut values) = (case.encoding.plan(case.n, 1).unwrap(), case.values());
    let mut options = EncodeOptions::default();
    options.waits_for_states = false;
    let encode =
        |input: &Memory| QdpEngine::on_device(device, PRECISIONS[0]).encode_rows(&plan, &case.view(input), options);
    let input = case.lay_out(device, &values);
    assert_states(&encode(&input).unwrap(), &oracle::states(&case.encoding, case.n, &values, 1), "prechecked");
    values[32] = 0.5.into();
    assert_invalid(encode(&case.lay_out(device, &values)), "row 32, column 0 is 0.5");
}

fn dense_backward(device: Device) {
    for n in BACKWARD_SIZES {
        Case::new(Encoding::Amplitude, n).backward(device);
        awkward_dense(n).backward(device);
    }
}

fn product_backward(device: Device) {
    BACKWARD_SIZES.into_iter().for_each(|n| product(n).backward(device));
}

fn iqp_backward(device: Device) {
    BACKWARD_SIZES.into_iter().for_each(|n| Case::new(Encoding::Iqp, n).backward(device));
}

fn layers_backward(device: Device) {
    BACKWARD_SIZES.into_iter().enumerate().for_each(|(turn, n)| layered(n, 1 + turn % 3).backward(device));
}
