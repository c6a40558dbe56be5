//! Pins Apache Mahout's names and signatures, which programs are written against: a break fails to compile.

#![allow(clippy::type_complexity)]

use std::ffi::c_void;
use std::path::PathBuf;

use num_complex::{Complex32, Complex64};
use qdp_core::dlpack::{self, DLDataType, DLDevice, DLManagedTensor, DLTensor};
use qdp_core::{
    AmplitudeEncoder, AngleEncoder, BasisEncoder, Batch, Device, GpuStateVector, IqpEncoder, MahoutError, PhaseEncoder,
    PipelineConfig, PipelineIterator, Precision, QdpEngine, QuantumEncoder, Result, Source,
    compute_optimal_prefetch_depth, get_encoder, metrics,
};

type Engine = QdpEngine;
type States = Result<GpuStateVector>;
type RawStream = *mut c_void;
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
