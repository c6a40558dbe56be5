//! Pins the names and signatures that programs are written against: a break fails to compile.

#![allow(clippy::type_complexity, clippy::unused_unit)]

use std::ffi::c_void;
use std::fmt::{Debug, Display};
use std::hash::Hash;
use std::path::PathBuf;
use std::str::FromStr;

use num_complex::{Complex32, Complex64};
use qdp_core::circuit::{Angle, Circuit, Function, Gate, Observable, Readout};
use qdp_core::dlpack::{
    self, DLDataType, DLDevice, DLManagedTensor, DLManagedTensorVersioned, DLPackVersion, DLTensor,
};
use qdp_core::readers::{self, FileSource, LabelType, Labels, NullHandling, ReadOptions};
use qdp_core::{
    AmplitudeEncoder, AngleEncoder, BasisEncoder, Batch, DType, Device, Element, EncodeOptions, Encoding, Entanglement,
    GpuStateVector, IqpEncoder, MAX_QUBITS, MahoutError, NoGpu, PhaseEncoder, PipelineConfig, PipelineIterator, Place,
    Plan, Precision, QdpEngine, QuantumEncoder, Result, Rotation, Rows, Source, StateVector, StatesMut, Stream,
    compute_optimal_prefetch_depth, estimate_memory, get_encoder, metrics,
};

type Engine = QdpEngine;
type States = Result<GpuStateVector>;
type RawStream = *mut c_void;
type Proceed<'a> = &'a mut dyn FnMut() -> bool;
type View = Rows<'static>;
type Deleter = unsafe extern "C" fn(*mut DLManagedTensor);

/// Compiles only if each function has the type that stands before it.
macro_rules! pin {
    ($($type:ty: $($function:expr),+;)*) => {$($(
        const _: $type = $function;
    )+)*};
}

pin! {
    fn(usize) -> Result<Engine>: Engine::new;
    fn(usize, Precision) -> Result<Engine>: Engine::new_with_precision;
    fn(Precision) -> Engine: Engine::new_cpu;
    fn(&Engine) -> Precision: Engine::precision;
    fn(&Engine) -> &Device: Engine::device;
    fn(&Engine, Stream) -> Result<Option<qdp_core::Completion>>: Engine::completion;
    fn(qdp_core::Completion) -> (bool, Result<()>): |it| (it.is_reached(), it.wait());
    fn(&Engine, &[f64], usize, &str) -> States: Engine::encode;
    fn(&Engine, &[f64], usize, usize, usize, &str) -> States: Engine::encode_batch;
    fn(&Engine, &[f32], usize, usize, usize, &str) -> States: Engine::encode_batch_f32;
    fn(&Engine, &'static str, usize, &str) -> States: Engine::encode_from_parquet;
    fn(&Engine, PathBuf, usize, &str) -> States: Engine::encode_from_parquet;

    unsafe fn(&Engine, *const c_void, usize, usize, &str) -> States: Engine::encode_from_gpu_ptr;
    unsafe fn(&Engine, *const c_void, usize, usize, &str, RawStream) -> States: Engine::encode_from_gpu_ptr_with_stream;
    unsafe fn(&Engine, *const c_void, usize, usize, usize, &str) -> States: Engine::encode_batch_from_gpu_ptr;
    unsafe fn(&Engine, *const c_void, usize, usize, usize, &str, RawStream) -> States:
        Engine::encode_batch_from_gpu_ptr_with_stream;
    unsafe fn(&Engine, *const f32, usize, usize) -> States: Engine::encode_from_gpu_ptr_f32;
    unsafe fn(&Engine, *const f32, usize, usize, RawStream) -> States: Engine::encode_from_gpu_ptr_f32_with_stream;
    unsafe fn(&Engine, *const f32, usize, usize, usize) -> States: Engine::encode_batch_from_gpu_ptr_f32;
    unsafe fn(&Engine, *const f32, usize, usize, usize, RawStream) -> States:
        Engine::encode_batch_from_gpu_ptr_f32_with_stream;
    unsafe fn(&Engine, *const f32, usize, usize, usize, &str, RawStream) -> States: Engine::encode_batch_from_device;

    fn(&str) -> Result<Box<dyn QuantumEncoder>>: get_encoder;
    fn(&AmplitudeEncoder) -> &'static str: AmplitudeEncoder::name, AmplitudeEncoder::description;
    [&dyn QuantumEncoder; 4]: [&AmplitudeEncoder, &AngleEncoder, &BasisEncoder, &PhaseEncoder];
    fn() -> IqpEncoder: IqpEncoder::full, IqpEncoder::z_only;
    fn(&IqpEncoder) -> &'static str: <IqpEncoder as QuantumEncoder>::name;

    fn(&Device, usize, Precision) -> States: GpuStateVector::new;
    fn(&Device, usize, usize, Precision) -> States: GpuStateVector::new_batch;
    fn(&GpuStateVector) -> usize: GpuStateVector::num_qubits, GpuStateVector::size_elements;
    fn(&GpuStateVector) -> Option<*mut Complex32>: GpuStateVector::ptr_f32;
    fn(&GpuStateVector) -> Option<*mut Complex64>: GpuStateVector::ptr_f64;
    fn(&GpuStateVector, Precision) -> States: GpuStateVector::to_precision;
    fn(&GpuStateVector) -> Result<Vec<f32>>: GpuStateVector::to_vec_f32;
    fn(&GpuStateVector) -> Result<Vec<f64>>: GpuStateVector::to_vec_f64;
    fn(&GpuStateVector) -> *mut DLManagedTensor: GpuStateVector::to_dlpack;
    Precision: Precision::Float32, Precision::Float64;

    fn(String) -> MahoutError: MahoutError::Cuda, MahoutError::InvalidInput, MahoutError::MemoryAllocation,
        MahoutError::KernelLaunch, MahoutError::DLPack;
    fn(std::io::Error) -> MahoutError: MahoutError::Io, MahoutError::from;

    Deleter: dlpack::dlpack_deleter;
    fn(&DLManagedTensor) -> &DLTensor: |managed| &managed.dl_tensor;
    fn(&DLTensor) -> (&DLDevice, &DLDataType): |tensor| (&tensor.device, &tensor.dtype);

    fn() -> PipelineConfig: PipelineConfig::default;
    fn(Engine, Source, &PipelineConfig) -> Result<PipelineIterator>: PipelineIterator::new;
    fn(&mut PipelineIterator) -> Option<Result<Batch>>: Iterator::next;
    fn(usize, usize) -> usize: compute_optimal_prefetch_depth;

    fn(&[f64], &[f64]) -> Result<f64>: metrics::fidelity_f64, metrics::trace_distance_f64;
    fn(&[f32], &[f32]) -> Result<f64>: metrics::fidelity_f32, metrics::trace_distance_f32;
    fn(&[f32], &[f64]) -> Result<f64>: metrics::fidelity_cross_precision, metrics::trace_distance_cross_precision;
}

// The engine's own path.
pin! {
    fn(Device, Precision) -> Engine: Engine::on_device;
    fn(&Engine, &Plan, &Rows, EncodeOptions) -> States: Engine::encode_rows;
    fn(&Engine, &Plan, &Rows, StatesMut, EncodeOptions) -> Result<()>: Engine::encode_into;
    fn(&Engine, &Plan, &FileSource, EncodeOptions, Proceed) -> States: Engine::encode_file;
    fn(&Engine, &Plan, &FileSource, StatesMut, EncodeOptions, Proceed) -> Result<()>: Engine::encode_file_into;
    fn(&Encoding, usize, usize, Precision) -> Result<usize>: estimate_memory;
    fn(Stream, bool) -> EncodeOptions: EncodeOptions::new;
    fn(EncodeOptions) -> (Stream, bool, bool): |options| (options.stream, options.check, options.waits_for_states);
    unsafe fn(RawStream) -> Result<Stream>: Stream::from_raw;

    Device: Device::cpu();
    fn(usize) -> Result<Device>: Device::cuda;
    fn() -> std::result::Result<usize, NoGpu>: Device::cuda_count;
    fn() -> Option<String>: Device::cuda_driver_version;
    fn(&Device) -> Place: Device::place;
    fn(&Device) -> Result<String>: Device::name;
    fn(&Device) -> (): Device::empty_cache;
    fn(NoGpu) -> String: |(NoGpu::Absent(reason) | NoGpu::Unusable(reason))| reason;
    fn(NoGpu) -> MahoutError: MahoutError::from;
    fn(Place) -> Option<usize>: |place| match place { Place::Host => None, Place::Cuda(ordinal) => Some(ordinal) };

    fn(&StateVector) -> usize: StateVector::num_samples;
    fn(&StateVector) -> Precision: StateVector::precision;
    fn(&StateVector) -> Device: StateVector::device;
    fn(&StateVector, Option<Stream>) -> Result<()>: StateVector::wait;
    fn(&StateVector) -> States: StateVector::to_host;
    fn(&'static mut [Complex32], usize) -> Result<StatesMut<'static>>: StatesMut::from_slice;
    unsafe fn(&View) -> Result<StatesMut<'static>>: StatesMut::from_view;
}

// Rows and their types.
pin! {
    fn(&'static [f32], usize, usize) -> Result<View>: Rows::from_slice;
    fn(&'static [u8], DType, usize, usize) -> Result<View>: Rows::from_bytes;
    unsafe fn(*const u8, Place, DType, &[usize], Option<&[isize]>) -> Result<View>: Rows::from_raw;
    fn(&View) -> usize: Rows::len, Rows::width;
    fn(&View) -> bool: Rows::is_empty;
    fn(&View) -> DType: Rows::dtype;
    fn(&View) -> Place: Rows::place;
    fn(View, usize) -> View: Rows::numbered_from;

    &[DType]: DType::ALL;
    DType: DType::Bool, DType::UInt8, DType::Int8, DType::UInt16, DType::Int16, DType::UInt32, DType::Int32,
        DType::UInt64, DType::Int64, DType::Float16, DType::BFloat16, DType::Float32, DType::Float64, DType::Complex64,
        DType::Complex128;
    DType: bool::DTYPE, u8::DTYPE, i8::DTYPE, u16::DTYPE, i16::DTYPE, u32::DTYPE, i32::DTYPE, u64::DTYPE, i64::DTYPE,
        half::f16::DTYPE, half::bf16::DTYPE, f32::DTYPE, f64::DTYPE, Complex32::DTYPE, Complex64::DTYPE;
    fn(DType) -> usize: DType::size;
    fn(DType) -> String: DType::name;
    fn(Precision) -> usize: Precision::amplitude_bytes;
    fn(Precision) -> DType: Precision::complex_dtype, Precision::real_dtype;
    fn(&str) -> Result<Precision>: Precision::from_str;
    fn(Precision) -> (): |(Precision::Float32 | Precision::Float64)| ();
}

// Encodings and plans.
pin! {
    usize: MAX_QUBITS;
    Encoding: Encoding::Amplitude, Encoding::Angle, Encoding::Basis, Encoding::Phase, Encoding::Iqp, Encoding::IqpZ,
        Encoding::BasisEmbedding, Encoding::RawFeatureVector;
    fn(Rotation) -> Encoding: |rotation| Encoding::AngleEmbedding { rotation };
    fn(Option<Complex64>, bool) -> Encoding: |pad_with, normalize| Encoding::AmplitudeEmbedding { pad_with, normalize };
    fn(usize, Entanglement) -> Encoding: |n_repeats, pattern| Encoding::IQPEmbedding { n_repeats, pattern };
    fn(usize, f64) -> Encoding: |reps, alpha| Encoding::ZFeatureMap { reps, alpha };
    fn(usize, Entanglement, f64) -> Encoding:
        |reps, entanglement, alpha| Encoding::ZZFeatureMap { reps, entanglement, alpha };
    fn(Rotation) -> (): |(Rotation::X | Rotation::Y | Rotation::Z)| ();
    Entanglement: Entanglement::Full, Entanglement::Linear, Entanglement::Circular;
    fn(Vec<(usize, usize)>) -> Entanglement: Entanglement::Pairs;
    fn(&str) -> Result<Encoding>: Encoding::from_str;
    fn(&Encoding) -> &'static str: Encoding::name, Encoding::description;
    fn(&Encoding) -> Encoding: QuantumEncoder::encoding;
    fn(&Encoding, usize, usize) -> Result<Plan>: Encoding::plan;
    fn(&Encoding) -> bool: Encoding::takes_column;
    fn(&Encoding, usize) -> Result<usize>: Encoding::full_width;
    fn(&Encoding, usize) -> Option<usize>: Encoding::fewest_qubits;
    fn(&Plan) -> usize: Plan::num_qubits, Plan::width;
}

// Circuits.
pin! {
    fn(usize, usize, usize) -> Result<Circuit>: Circuit::new;
    fn(Circuit, Encoding) -> Result<Circuit>: Circuit::with_start;
    fn(Circuit) -> Circuit: Circuit::with_big_endian_order;
    fn(&mut Circuit, f64) -> Result<Angle>: Circuit::constant;
    fn(&mut Circuit, usize) -> Result<Angle>: Circuit::feature, Circuit::weight;
    fn(&mut Circuit, Function, &[Angle]) -> Result<Angle>: Circuit::apply;
    fn(&mut Circuit, Gate) -> Result<&mut Circuit>: Circuit::push;
    fn(Circuit) -> Encoding: Encoding::from;
    fn(std::sync::Arc<Circuit>) -> Encoding: Encoding::Circuit;
    Function: Function::Neg, Function::Sin, Function::Cos, Function::Tan, Function::Arcsin, Function::Arccos,
        Function::Arctan, Function::Tanh, Function::Exp, Function::Log, Function::Sqrt, Function::Abs, Function::Sign,
        Function::Add, Function::Sub, Function::Mul, Function::Div, Function::Pow;
    fn(&str, &[Angle], &[usize]) -> Gate: Gate::new;
    fn(Angle, &str, &[usize]) -> Gate: Gate::pauli_rotation;
    fn(&[Complex64], &[usize]) -> Gate: Gate::unitary;
    fn(Gate, usize, bool) -> Gate: Gate::controlled_by;
    fn(Gate) -> Gate: Gate::inverse;
    fn(Observable, f64, &str, &[usize]) -> Result<Observable>: Observable::with_term;
    Readout: Readout::States;
    fn(Vec<Observable>, Option<usize>) -> Readout: |observables, shots| Readout::Expectation { observables, shots };
    fn(Vec<usize>) -> Readout: |qubits| Readout::Probabilities { qubits };
    fn(Vec<usize>, usize) -> Readout: |qubits, shots| Readout::Samples { qubits, shots };
    fn(Plan, &[f64]) -> Result<Plan>: Plan::with_weights;
    fn(Plan, Readout) -> Result<Plan>: Plan::with_readout;
    fn(Plan, u64) -> Result<Plan>: Plan::with_seed;
    fn(&Engine, &Plan, &Rows, &mut [f32], EncodeOptions) -> Result<()>: Engine::read_out;
}

// Files and the pipeline. A struct that programs may write out whole cannot gain a field.
pin! {
    fn(&'static str, &ReadOptions) -> Result<FileSource>: readers::open;
    fn(&FileSource) -> usize: FileSource::len, FileSource::width, FileSource::row_bytes;
    fn(&FileSource) -> DType: FileSource::dtype;
    fn(&FileSource) -> &[String]: FileSource::columns;
    fn(&FileSource) -> bool: FileSource::is_one_dimensional;
    fn(&FileSource) -> Option<&LabelType>: FileSource::label_type;
    fn(&FileSource, &mut [u8], Proceed) -> Result<Option<Labels>>: FileSource::read_all;
    fn(Option<Vec<String>>, Option<String>, NullHandling, Option<char>, char, usize, Option<bool>) -> ReadOptions:
        |columns, label, null_handling, delimiter, decimal, skip_rows, header| {
            ReadOptions { columns, label, null_handling, delimiter, decimal, skip_rows, header }
        };
    fn(&str) -> Result<NullHandling>: NullHandling::from_str;
    fn(NullHandling) -> (): |(NullHandling::Reject | NullHandling::FillZero)| ();
    fn(DType, Vec<usize>) -> LabelType: |dtype, shape| LabelType::Numbers { dtype, shape };
    fn(LabelType) -> (): |(LabelType::Numbers { .. } | LabelType::Text)| ();
    fn(Vec<u8>) -> Labels: Labels::Numbers;
    fn(Vec<String>) -> Labels: Labels::Text;
    fn(Labels) -> (): |(Labels::Numbers(_) | Labels::Text(_))| ();

    fn() -> Source: Source::synthetic;
    fn(Vec<f32>, usize) -> Result<Source>: Source::from_vec;
    unsafe fn(Rows, String) -> Result<Source>: Source::from_rows;
    fn(FileSource) -> Source: Source::from_file;
    fn(usize, Encoding, Option<usize>, bool, u64, (usize, usize)) -> PipelineConfig:
        |count, encoding, total_batches, flag, number, pair| PipelineConfig {
            num_qubits: count, encoding, batch_size: count, total_batches, drop_last: flag, shuffle: flag, seed: number,
            epoch: number, shard: pair, worker: pair, prefetch_depth: count,
        };
    fn(Engine, Source, &PipelineConfig, usize) -> Result<PipelineIterator>: PipelineIterator::resume;
    fn(&PipelineIterator) -> usize: PipelineIterator::remaining;
    fn(&mut PipelineIterator, Stream, Proceed) -> Result<Option<Batch>>: PipelineIterator::next_batch;
    fn(Batch) -> (StateVector, Vec<usize>, Option<Labels>): |batch| (batch.states, batch.rows, batch.labels);
}

// DLPack, whose structs' layouts the standard fixes.
pin! {
    i32: dlpack::DL_CPU, dlpack::DL_CUDA, dlpack::DL_CUDA_HOST, dlpack::DL_CUDA_MANAGED;
    u8: dlpack::DL_INT, dlpack::DL_UINT, dlpack::DL_FLOAT, dlpack::DL_BFLOAT, dlpack::DL_COMPLEX, dlpack::DL_BOOL;
    u64: dlpack::FLAG_READ_ONLY, dlpack::FLAG_IS_COPIED;
    DLPackVersion: dlpack::VERSION;
    fn(DLManagedTensorVersioned) -> (DLPackVersion, u64, DLTensor): |it| (it.version, it.flags, it.dl_tensor);
    fn(DType) -> DLDataType: DLDataType::from;
    fn(Place) -> DLDevice: DLDevice::from;
    unsafe fn(&DLTensor, bool) -> Result<Rows<'_>>: DLTensor::rows;
}

/// Compiles only if each type has the traits that stand before it.
macro_rules! pin_traits {
    ($([$($bounds:tt)*]: $($type:ty),+;)*) => {$(
        const _: () = {
            const fn has<T: $($bounds)*>() {}
            $(has::<$type>();)+
        };
    )*};
}

pin_traits! {
    [Debug + Send + Sync + 'static]: MahoutError, Batch;
    [Debug + Send]: StatesMut, PipelineIterator;
    [Debug + Clone + Send + Sync + 'static]: Engine, GpuStateVector, View, Plan, Encoding, NoGpu, FileSource, Source;
    [Debug + Copy + Send + Sync]: Device, EncodeOptions;
    [Debug + Copy + Eq + Hash]: Place, DType, Precision;
    [Debug + Copy + Eq]: Stream, Rotation, NullHandling;
    [Debug + Clone + Eq]: Entanglement, ReadOptions, Labels, LabelType;
    [Clone + PartialEq]: Encoding, PipelineConfig;
    [Default]: Stream, EncodeOptions, ReadOptions, NullHandling, AmplitudeEncoder, IqpEncoder;
    [Display]: Place;
    [std::error::Error]: MahoutError;
    [serde::de::DeserializeOwned]: Encoding, Entanglement, Rotation;
}

#[allow(deprecated)]
mod of_kernels {
    use qdp_kernels::args::{self, SCREEN_ROWS_PER_THREAD, Screen, Sum};

    pin! {
        fn() -> (&'static [u8], i32, usize): || (qdp_kernels::FATBIN, qdp_kernels::CUDA_VERSION, SCREEN_ROWS_PER_THREAD);
        fn(args::Batch) -> Screen: |batch| Screen { batch, bound: 1.0, whole: 0 };
        fn(args::Product) -> u64: |it| it.parts;
        fn() -> Sum: || Sum { parts: 0, sums: 0, count: 0, parts_per_row: 0, terms: 0, group_bits: 0 };
    }
}
