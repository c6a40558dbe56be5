//! Devices, memory on them, seeded rows and comparisons.

use std::fmt::Debug;
use std::sync::{Arc, OnceLock};

use bytemuck::Pod;
use cudarc::driver::{CudaContext, result};
use half::{bf16, f16};
use num_complex::{Complex32, Complex64};
use qdp_core::{DType, Device, Encoding, MahoutError, Place, Precision, Result, Rows, StateVector};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

pub const METHODS: [&str; 6] = ["amplitude", "angle", "basis", "phase", "iqp", "iqp-z"];
pub const PRECISIONS: [Precision; 2] = [Precision::Float32, Precision::Float64];

pub fn gpu() -> Device {
    Device::cuda(0).unwrap()
}

/// The first GPU's context, made current on this thread.
pub fn context() -> &'static Arc<CudaContext> {
    static CONTEXT: OnceLock<Arc<CudaContext>> = OnceLock::new();
    let context = CONTEXT.get_or_init(|| CudaContext::new(0).unwrap());
    context.bind_to_thread().unwrap();
    context
}

/// Memory of exactly the size asked for, so that a sanitizer sees any access past its end.
pub struct Memory {
    pub start: *mut u8,
    place: Place,
    bytes: usize,
    _host: Vec<u128>,
}

impl Memory {
    pub fn unwritten(place: Place, bytes: usize) -> Self {
        if place == Place::Host {
            let mut host = vec![0u128; bytes.div_ceil(16)];
            return Self { start: host.as_mut_ptr().cast(), place, bytes, _host: host };
        }
        context();
        // SAFETY: the memory is only reached through the driver and kernels.
        let start = unsafe { result::malloc_sync(bytes) }.unwrap() as *mut u8;
        Self { start, place, bytes, _host: Vec::new() }
    }

    pub fn holding<T: Pod>(place: Place, values: &[T]) -> Self {
        let memory = Self::unwritten(place, size_of_val(values));
        if place == Place::Host {
            // SAFETY: the memory is as large as the values.
            unsafe { memory.start.copy_from(values.as_ptr().cast(), memory.bytes) };
        } else {
            // SAFETY: as above.
            unsafe { result::memcpy_htod_sync(memory.start as u64, values) }.unwrap();
            context().synchronize().unwrap();
        }
        memory
    }

    /// Memory whose floats are all large and finite, unlike any state or bad row.
    pub fn poisoned(place: Place, bytes: usize) -> Self {
        Self::holding(place, &vec![0x55u8; bytes])
    }

    /// A packed view that starts `offset` values in.
    pub fn rows(&self, dtype: DType, offset: usize, shape: [usize; 2]) -> Rows<'_> {
        self.strided(dtype, offset, shape, [shape[1], 1])
    }

    pub fn strided(&self, dtype: DType, offset: usize, shape: [usize; 2], strides: [usize; 2]) -> Rows<'_> {
        let size = dtype.size();
        assert!((offset + (shape[0] - 1) * strides[0] + (shape[1] - 1) * strides[1] + 1) * size <= self.bytes);
        let strides = strides.map(|stride| (stride * size) as isize);
        // SAFETY: the view was just checked to lie within the memory.
        unsafe { Rows::from_raw(self.start.add(offset * size), self.place, dtype, &shape, Some(&strides)) }.unwrap()
    }

    /// The floats of this precision that the memory holds once all queued work has run.
    pub fn reals(&self, precision: Precision) -> Vec<f64> {
        // SAFETY: the memory is that large.
        unsafe { read_reals(self.place, self.start, self.bytes, precision) }
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        if self.place != Place::Host {
            // SAFETY: the memory is ours. A failure means a lost context, which the test reports.
            let _ = unsafe { result::free_sync(self.start as u64) };
        }
    }
}

/// # Safety
/// `bytes` bytes must be readable at `start`.
pub unsafe fn read_reals(place: Place, start: *const u8, bytes: usize, precision: Precision) -> Vec<f64> {
    let mut copy = vec![0u8; bytes];
    if place == Place::Host {
        // SAFETY: the caller vouches for the source.
        unsafe { copy.as_mut_ptr().copy_from(start, bytes) };
    } else {
        context().synchronize().unwrap();
        // SAFETY: as above.
        unsafe { result::memcpy_dtoh_sync(&mut copy, start as u64) }.unwrap();
    }
    match precision {
        Precision::Float32 => copy.as_chunks().0.iter().map(|&part| f32::from_ne_bytes(part).into()).collect(),
        Precision::Float64 => copy.as_chunks().0.iter().map(|&part| f64::from_ne_bytes(part)).collect(),
    }
}

pub fn rng(seed: usize) -> ChaCha8Rng {
    ChaCha8Rng::seed_from_u64(seed as u64)
}

/// Seeded values that `dtype` holds exactly and `encoding` accepts.
pub fn sample(encoding: &Encoding, n: usize, count: usize, dtype: DType) -> Vec<Complex64> {
    let mut rng = rng(n + count);
    let mut draw = || match encoding {
        Encoding::Basis => f64::from(rng.random_range(0..1 << n)),
        Encoding::BasisEmbedding => f64::from(rng.random_range(0..2)),
        _ => rng.random_range(1.0..6.0) * if rng.random() && !dtype.name().starts_with('u') { -1.0 } else { 1.0 },
    };
    (0..count).map(|_| store(Complex64::new(draw(), draw()), dtype, &mut Vec::new())).collect()
}

pub fn bytes_of(values: impl IntoIterator<Item = Complex64>, dtype: DType) -> Vec<u8> {
    let mut bytes = Vec::new();
    for value in values {
        store(value, dtype, &mut bytes);
    }
    bytes
}

/// Appends `value` as `dtype`, and gives what is left of it.
fn store(value: Complex64, dtype: DType, bytes: &mut Vec<u8>) -> Complex64 {
    fn put<T: Pod>(stored: T, bytes: &mut Vec<u8>) -> T {
        bytes.extend(bytemuck::bytes_of(&stored));
        stored
    }
    let Complex64 { re, im } = value;
    Complex64::from(match dtype {
        DType::Bool => f64::from(put(u8::from(re != 0.0), bytes)),
        DType::UInt8 => put(re as u8, bytes).into(),
        DType::Int8 => put(re as i8, bytes).into(),
        DType::UInt16 => put(re as u16, bytes).into(),
        DType::Int16 => put(re as i16, bytes).into(),
        DType::UInt32 => put(re as u32, bytes).into(),
        DType::Int32 => put(re as i32, bytes).into(),
        DType::UInt64 => put(re as u64, bytes) as f64,
        DType::Int64 => put(re as i64, bytes) as f64,
        DType::Float16 => put(f16::from_f64(re), bytes).into(),
        DType::BFloat16 => put(bf16::from_f64(re), bytes).into(),
        DType::Float32 => put(re as f32, bytes).into(),
        DType::Float64 => put(re, bytes),
        DType::Complex64 => {
            let narrow = put(Complex32::new(re as f32, im as f32), bytes);
            return Complex64::new(narrow.re.into(), narrow.im.into());
        }
        DType::Complex128 => return put(value, bytes),
        _ => panic!("the tests cannot store {dtype:?}"),
    })
}

/// Each state in the interleaved `parts` is within the promised distance of the expected one, or is
/// all NaN where that is.
#[track_caller]
pub fn assert_parts(parts: &[f64], expected: &[Complex64], n: usize, precision: Precision, case: &str) {
    let actual: &[Complex64] = bytemuck::cast_slice(parts);
    assert_eq!(actual.len(), expected.len(), "{case}: amplitudes");
    let tolerance = if precision == Precision::Float32 { 2e-6 } else { 1e-12 };
    for (row, (actual, expected)) in actual.chunks(1 << n).zip(expected.chunks(1 << n)).enumerate() {
        if expected[0].is_nan() {
            let left = actual.iter().position(|amplitude| !amplitude.is_nan());
            assert_eq!(left, None, "{case}, {precision:?}: this amplitude of the bad row {row} is not NaN");
            continue;
        }
        let gaps = || actual.iter().zip(expected).map(|(actual, expected)| (actual - expected).norm_sqr().abs());
        let error = gaps().sum::<f64>().sqrt();
        let (worst, _) = gaps().enumerate().max_by(|a, b| a.1.total_cmp(&b.1)).unwrap();
        assert!(
            error <= tolerance,
            "{case}, {precision:?}: row {row} is off by {error:e}; its amplitude {worst:#x} is {}, not {}",
            actual[worst],
            expected[worst]
        );
    }
}

#[track_caller]
pub fn assert_states(states: &StateVector, expected: &[Complex64], case: &str) {
    let parts = states.to_host().and_then(|host| host.to_vec_f64()).unwrap_or_else(|error| panic!("{case}: {error}"));
    assert_parts(&parts, expected, states.num_qubits(), states.precision(), case);
}

#[track_caller]
pub fn assert_invalid<T: Debug>(result: Result<T>, words: &str) {
    let refused = matches!(&result, Err(MahoutError::InvalidInput(message)) if message.contains(words));
    assert!(refused, "expected InvalidInput with {words:?}, got {result:?}");
}

/// Float64 rows for a native encoding that float32 holds exactly, and their states.
pub struct Batch {
    pub values: Vec<f64>,
    pub width: usize,
    pub states: Vec<Complex64>,
}

impl Batch {
    pub fn new(method: &str, n: usize, rows: usize) -> Self {
        let encoding: Encoding = method.parse().unwrap();
        let width = encoding.full_width(n).unwrap();
        let values = sample(&encoding, n, rows * width, DType::Float32);
        let states = crate::oracle::states(&encoding, n, &values, width);
        Self { values: values.iter().map(|value| value.re).collect(), width, states }
    }

    pub fn narrow(&self) -> Vec<f32> {
        self.values.iter().map(|&value| value as f32).collect()
    }
}
