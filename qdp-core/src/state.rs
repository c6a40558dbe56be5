//! Batches of states: owned, and borrowed for filling.

use std::marker::PhantomData;
use std::ops::Range;
use std::sync::Arc;

use num_complex::{Complex, Complex32, Complex64};
use num_traits::AsPrimitive;

use crate::cpu;
use crate::cuda::{DeviceBuffer, Stream};
use crate::device::{Backend, Device};
use crate::dtype::{Element, Precision};
use crate::encodings::check_num_qubits;
use crate::error::{Result, invalid};
use crate::plan::state_bytes;
use crate::rows::{Place, Rows};

/// A row-major batch of states. Clones share the memory, which lasts as long as any clone or export.
#[derive(Clone)]
pub struct StateVector {
    pub(crate) memory: Memory,
    num_samples: usize,
    num_qubits: usize,
    precision: Precision,
}

/// Another name for [`StateVector`].
pub type GpuStateVector = StateVector;

#[derive(Clone)]
pub(crate) enum Memory {
    Host(Arc<cpu::Buffer>),
    Cuda(Arc<DeviceBuffer>),
}

impl StateVector {
    /// One state, all zeros.
    pub fn new(device: &Device, qubits: usize, precision: Precision) -> Result<Self> {
        Self::new_batch(device, 1, qubits, precision)
    }

    /// A batch of states, all zeros.
    pub fn new_batch(device: &Device, num_samples: usize, qubits: usize, precision: Precision) -> Result<Self> {
        let states = Self::allocate(device, num_samples, qubits, precision, Stream::default())?;
        match &states.memory {
            // SAFETY: the buffer is that large, and not yet shared.
            Memory::Host(buffer) => unsafe { buffer.as_ptr().write_bytes(0, states.bytes()) },
            Memory::Cuda(buffer) => buffer.gpu.zero(buffer, states.bytes())?,
        }
        Ok(states)
    }

    /// A batch with any content, for work on `stream` to fill.
    pub(crate) fn allocate(
        device: &Device,
        num_samples: usize,
        num_qubits: usize,
        precision: Precision,
        stream: Stream,
    ) -> Result<Self> {
        check_num_qubits(num_qubits)?;
        if num_samples == 0 {
            return Err(invalid!("a batch needs at least one sample"));
        }
        let bytes = state_bytes(num_samples, num_qubits, precision)?;
        let memory = match device.0 {
            Backend::Cpu => Memory::Host(Arc::new(cpu::Buffer::new(bytes)?)),
            Backend::Cuda(gpu) => Memory::Cuda(DeviceBuffer::new(gpu, bytes, stream)?),
        };
        Ok(Self { memory, num_samples, num_qubits, precision })
    }

    /// Allocates a batch and has `fill` write all of it, by work on `stream`.
    /// `fill` returns whether that work has ended.
    pub(crate) fn filled_by(
        device: &Device,
        (num_samples, num_qubits, precision): (usize, usize, Precision),
        stream: Stream,
        fill: impl FnOnce(StatesMut) -> Result<bool>,
    ) -> Result<Self> {
        let states = Self::allocate(device, num_samples, num_qubits, precision, stream)?;
        let (start, place) = (states.as_ptr(), device.place());
        let ended = fill(StatesMut { start, place, precision, num_samples, num_qubits, owner: PhantomData })?;
        if let (Memory::Cuda(buffer), false) = (&states.memory, ended) {
            buffer.mark_written(stream)?;
        }
        Ok(states)
    }

    /// States in the batch.
    pub fn num_samples(&self) -> usize {
        self.num_samples
    }

    /// Qubits in each state.
    pub fn num_qubits(&self) -> usize {
        self.num_qubits
    }

    /// Amplitudes in the whole batch.
    pub fn size_elements(&self) -> usize {
        self.num_samples << self.num_qubits
    }

    /// The precision of the amplitudes.
    pub fn precision(&self) -> Precision {
        self.precision
    }

    /// The device that holds the states.
    pub fn device(&self) -> Device {
        match &self.memory {
            Memory::Host(_) => Device::cpu(),
            Memory::Cuda(buffer) => Device(Backend::Cuda(buffer.gpu)),
        }
    }

    /// The first amplitude on [`Self::device`], if the precision is float32.
    pub fn ptr_f32(&self) -> Option<*mut Complex32> {
        (self.precision == Precision::Float32).then(|| self.as_ptr().cast())
    }

    /// The first amplitude on [`Self::device`], if the precision is float64.
    pub fn ptr_f64(&self) -> Option<*mut Complex64> {
        (self.precision == Precision::Float64).then(|| self.as_ptr().cast())
    }

    /// Makes `reader`, or else the calling thread, wait until the states are written.
    pub fn wait(&self, reader: Option<Stream>) -> Result<()> {
        match &self.memory {
            Memory::Host(_) => Ok(()),
            Memory::Cuda(buffer) => buffer.wait_until_written(reader),
        }
    }

    /// These states in `precision`; the same memory if they have it already.
    pub fn to_precision(&self, precision: Precision) -> Result<Self> {
        if precision == self.precision {
            return Ok(self.clone());
        }
        let converted = self.copy_as(precision, Stream::default())?;
        converted.wait(None)?;
        Ok(converted)
    }

    /// A copy on the same device, made by work on `stream`.
    #[doc(hidden)]
    pub fn copy_as(&self, precision: Precision, stream: Stream) -> Result<Self> {
        fn convert<T: Copy + 'static>(source: &Rows, target: &mut [Complex<T>])
        where
            f64: AsPrimitive<T>,
        {
            const BLOCK: usize = 256;
            let mut parts = [0.0; 2 * BLOCK];
            for (index, amplitudes) in target.chunks_mut(BLOCK).enumerate() {
                source.read(0, index * BLOCK, &mut parts[..2 * amplitudes.len()]);
                for (amplitude, &[re, im]) in amplitudes.iter_mut().zip(parts.as_chunks().0) {
                    *amplitude = Complex::new(re.as_(), im.as_());
                }
            }
        }
        self.wait(Some(stream))?;
        Self::filled_by(&self.device(), (self.num_samples, self.num_qubits, precision), stream, |mut target| {
            let source = self.view(&[1, self.size_elements()])?;
            match (self.device().0, precision) {
                (Backend::Cuda(gpu), _) => return gpu.convert(&source, &target, stream).map(|()| false),
                (Backend::Cpu, Precision::Float32) => convert::<f32>(&source, target.host_amplitudes()),
                (Backend::Cpu, Precision::Float64) => convert::<f64>(&source, target.host_amplitudes()),
            }
            Ok(true)
        })
    }

    /// These states in host memory; the same memory if they are there already.
    pub fn to_host(&self) -> Result<Self> {
        let Memory::Cuda(buffer) = &self.memory else { return Ok(self.clone()) };
        // SAFETY: the buffer is that large.
        let copy = unsafe { buffer.gpu.download(buffer.address(), self.bytes()) }?;
        Ok(Self { memory: Memory::Host(Arc::new(copy)), ..*self })
    }

    /// Downloads the states in float32, as interleaved real and imaginary parts.
    pub fn to_vec_f32(&self) -> Result<Vec<f32>> {
        self.to_precision(Precision::Float32)?.to_vec()
    }

    /// Downloads the states in float64, as interleaved real and imaginary parts.
    pub fn to_vec_f64(&self) -> Result<Vec<f64>> {
        self.to_precision(Precision::Float64)?.to_vec()
    }

    fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        assert_eq!(T::DTYPE, self.precision.real_dtype());
        let host = self.to_host()?;
        // SAFETY: the host buffer holds two aligned `T` for each amplitude.
        Ok(unsafe { std::slice::from_raw_parts(host.as_ptr().cast(), 2 * self.size_elements()) }.to_vec())
    }

    fn view(&self, shape: &[usize]) -> Result<Rows<'_>> {
        // SAFETY: the one caller's shape covers the batch, which the cache's fence keeps for queued work.
        unsafe { Rows::from_raw(self.as_ptr(), self.device().place(), self.precision.complex_dtype(), shape, None) }
    }

    pub(crate) fn as_ptr(&self) -> *mut u8 {
        match &self.memory {
            Memory::Host(buffer) => buffer.as_ptr(),
            Memory::Cuda(buffer) => buffer.address() as *mut u8,
        }
    }

    fn bytes(&self) -> usize {
        self.size_elements() * self.precision.amplitude_bytes()
    }
}

impl std::fmt::Debug for StateVector {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { num_samples, num_qubits, precision, .. } = self;
        write!(f, "StateVector({num_samples} x {num_qubits} qubits, {precision:?}, {})", self.device().place())
    }
}

/// A row-major batch of states that someone else owns, to be filled.
#[derive(Debug)]
pub struct StatesMut<'a> {
    start: *mut u8,
    pub(crate) place: Place,
    pub(crate) precision: Precision,
    pub(crate) num_samples: usize,
    pub(crate) num_qubits: usize,
    owner: PhantomData<&'a mut [u8]>,
}

// SAFETY: it stands for a `&mut [u8]`.
unsafe impl Send for StatesMut<'_> {}

impl<'a> StatesMut<'a> {
    /// Views host `amplitudes`, of `Complex32` or `Complex64`, as states of `num_qubits` qubits.
    pub fn from_slice<T: Element>(amplitudes: &'a mut [T], num_qubits: usize) -> Result<Self> {
        check_num_qubits(num_qubits)?;
        if !amplitudes.len().is_multiple_of(1 << num_qubits) {
            return Err(invalid!("{} amplitudes are not whole states of {num_qubits} qubits", amplitudes.len()));
        }
        let shape = [amplitudes.len() >> num_qubits, 1 << num_qubits];
        // SAFETY: the view covers the slice, which stays borrowed exclusively.
        unsafe {
            Self::from_view(&Rows::from_raw(amplitudes.as_mut_ptr().cast(), Place::Host, T::DTYPE, &shape, None)?)
        }
    }

    /// Takes the memory under `view`, whose rows are states, for writing.
    ///
    /// # Safety
    /// The memory must be writable, and nothing else may use it during `'a` or, on a GPU, until the
    /// work queued on it has run.
    pub unsafe fn from_view(view: &Rows<'a>) -> Result<Self> {
        let Some(precision) = Precision::of_amplitudes(view.dtype()) else {
            return Err(invalid!("out must be complex64 or complex128, got {}", view.dtype().name()));
        };
        if view.width() < 2 || !view.width().is_power_of_two() {
            return Err(invalid!(
                "out must have the shape (rows, 2**num_qubits), got ({}, {})",
                view.len(),
                view.width()
            ));
        }
        if !view.is_packed() {
            return Err(invalid!("out must be contiguous, in row-major order"));
        }
        let alignment = precision.amplitude_bytes() / if view.place() == Place::Host { 2 } else { 1 };
        if !view.start.addr().is_multiple_of(alignment) {
            return Err(invalid!("out must be aligned to {alignment} bytes"));
        }
        let (start, num_qubits) = (view.start.cast_mut(), view.width().ilog2() as usize);
        Ok(Self { start, place: view.place(), precision, num_samples: view.len(), num_qubits, owner: PhantomData })
    }

    /// Splits off the first `count` states.
    pub(crate) fn take_front(&mut self, count: usize) -> Self {
        assert!(count <= self.num_samples);
        let front = Self { num_samples: count, ..*self };
        (self.start, self.num_samples) = (self.start.wrapping_add(front.bytes()), self.num_samples - count);
        front
    }

    pub(crate) fn bytes(&self) -> usize {
        self.num_samples * self.row_bytes()
    }

    fn row_bytes(&self) -> usize {
        self.precision.amplitude_bytes() << self.num_qubits
    }

    pub(crate) fn row_address(&self, row: usize) -> u64 {
        (self.start.addr() + row * self.row_bytes()) as u64
    }

    pub(crate) fn span(&self) -> Range<usize> {
        self.start.addr()..self.start.addr() + self.bytes()
    }

    pub(crate) fn host_amplitudes<T>(&mut self) -> &mut [Complex<T>] {
        assert!(self.place == Place::Host && size_of::<Complex<T>>() == self.precision.amplitude_bytes());
        // SAFETY: the memory is on the host, aligned, this large, and borrowed exclusively.
        unsafe { std::slice::from_raw_parts_mut(self.start.cast(), self.num_samples << self.num_qubits) }
    }
}
