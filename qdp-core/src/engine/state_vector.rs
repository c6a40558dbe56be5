//! An owned batch of states.

use std::marker::PhantomData;
use std::ops::Range;
use std::sync::Arc;

use num_complex::{Complex32, Complex64};

use super::Device;
use crate::array::{Place, Rows, StatesMut, Stream, check_num_qubits, state_bytes, try_vec};
use crate::backend::Memory;
use crate::base::dtype::{Element, Precision};
use crate::base::error::{Result, invalid};

/// A row-major batch of states. Clones share the memory, which lasts as long as any clone or export.
#[derive(Clone)]
pub struct StateVector {
    memory: Arc<dyn Memory>,
    device: Device,
    num_samples: usize,
    num_qubits: usize,
    precision: Precision,
}

impl StateVector {
    /// One state, all zeros.
    pub fn new(device: &Device, qubits: usize, precision: Precision) -> Result<Self> {
        Self::new_batch(device, 1, qubits, precision)
    }

    /// A batch of states, all zeros.
    pub fn new_batch(device: &Device, num_samples: usize, qubits: usize, precision: Precision) -> Result<Self> {
        let states = Self::allocate(device, num_samples, qubits, precision, Stream::default())?;
        states.memory.zero(states.bytes())?;
        Ok(states)
    }

    /// A copy on `device` of packed host states, bit for bit.
    #[doc(hidden)]
    pub fn from_host(device: &Device, rows: &Rows) -> Result<Self> {
        let are_states = rows.place() == Place::Host && rows.is_packed() && rows.width().is_power_of_two();
        let Some(precision) = Precision::of_amplitudes(rows.dtype()).filter(|_| are_states) else {
            return Err(invalid!("states must be a contiguous complex array of the shape (rows, 2**num_qubits)"));
        };
        let states = Self::allocate(device, rows.len(), rows.width().ilog2() as usize, precision, Stream::default())?;
        // SAFETY: the rows are one block of host memory, as large as the states.
        states.memory.upload(unsafe { std::slice::from_raw_parts(rows.start, states.bytes()) })?;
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
        Ok(Self { memory: device.0.allocate(bytes, stream)?, device: *device, num_samples, num_qubits, precision })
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
        if !ended {
            states.memory.mark_written(stream)?;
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
        self.device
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
        self.memory.wait_until_written(reader)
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
        self.wait(Some(stream))?;
        let (place, dtype) = (self.device.place(), self.precision.complex_dtype());
        // SAFETY: the shape covers the batch, whose memory is not reused while queued work reads it.
        let source = unsafe { Rows::from_raw(self.as_ptr(), place, dtype, &[1, self.size_elements()], None) }?;
        Self::filled_by(&self.device, (self.num_samples, self.num_qubits, precision), stream, |target| {
            self.device.0.convert(&source, target, stream).map(|()| false)
        })
    }

    /// These states in host memory; the same memory if they are there already.
    pub fn to_host(&self) -> Result<Self> {
        if self.device.place() == Place::Host { Ok(self.clone()) } else { self.download(0..self.num_samples) }
    }

    /// A copy of some of the states in host memory.
    #[doc(hidden)]
    pub fn download(&self, rows: Range<usize>) -> Result<Self> {
        if rows.is_empty() || rows.end > self.num_samples {
            return Err(invalid!("{rows:?} is not a range of rows among {}", self.num_samples));
        }
        let row_bytes = self.bytes() / self.num_samples;
        let memory = Arc::new(self.memory.download(rows.start * row_bytes..rows.end * row_bytes)?);
        Ok(Self { memory, device: Device::cpu(), num_samples: rows.len(), ..*self })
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
        let mut parts = try_vec(2 * self.size_elements())?;
        // SAFETY: the host buffer holds two aligned `T` for each amplitude.
        parts.extend_from_slice(unsafe { std::slice::from_raw_parts(host.as_ptr().cast(), 2 * self.size_elements()) });
        Ok(parts)
    }

    pub(crate) fn as_ptr(&self) -> *mut u8 {
        self.memory.as_ptr()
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
