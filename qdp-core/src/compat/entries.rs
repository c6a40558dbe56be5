//! Entries that take slices or device pointers and an encoding's name. All wait for their result.

use std::ffi::c_void;

use crate::array::{EncodeOptions, Rows, Stream};
use crate::base::dtype::Element;
use crate::base::error::{Result, invalid};
use crate::compiler::Encoding;
use crate::engine::{QdpEngine, StateVector};

impl QdpEngine {
    /// Encodes one sample; for `basis`, one state for each index.
    pub fn encode(&self, data: &[f64], num_qubits: usize, method: &str) -> Result<StateVector> {
        let (num_samples, sample_size) = sample_shape(data.len(), method)?;
        self.encode_batch(data, num_samples, sample_size, num_qubits, method)
    }

    /// Encodes row-major float64 samples.
    pub fn encode_batch(
        &self,
        data: &[f64],
        num_samples: usize,
        sample_size: usize,
        num_qubits: usize,
        method: &str,
    ) -> Result<StateVector> {
        self.encode_named(&Rows::from_slice(data, num_samples, sample_size)?, num_qubits, method, Stream::default())
    }

    /// Encodes row-major float32 samples.
    pub fn encode_batch_f32(
        &self,
        data: &[f32],
        num_samples: usize,
        sample_size: usize,
        num_qubits: usize,
        method: &str,
    ) -> Result<StateVector> {
        self.encode_named(&Rows::from_slice(data, num_samples, sample_size)?, num_qubits, method, Stream::default())
    }

    /// Encodes row-major samples of any type, such as float32, that lie on this engine's GPU.
    /// Null, host and other devices' pointers are refused.
    ///
    /// # Safety
    /// The values must stay allocated and unchanged during the call, and whatever writes them must
    /// have ended or be queued on `stream`. That is a `CUstream` of this GPU, or null for the default.
    pub unsafe fn encode_batch_from_device<T: Element>(
        &self,
        pointer: *const T,
        num_samples: usize,
        sample_size: usize,
        num_qubits: usize,
        method: &str,
        stream: *mut c_void,
    ) -> Result<StateVector> {
        if pointer.is_null() {
            return Err(invalid!("the device pointer is null"));
        }
        let shape = [num_samples, sample_size];
        // SAFETY: the range is checked before it is read, and the caller vouches for the rest.
        let (rows, stream) = unsafe {
            (Rows::from_raw(pointer.cast(), self.device().place(), T::DTYPE, &shape, None)?, Stream::from_raw(stream)?)
        };
        self.device().0.check_pointer(pointer.cast(), num_samples * rows.row_bytes())?;
        self.encode_named(&rows, num_qubits, method, stream)
    }

    fn encode_named(&self, rows: &Rows, num_qubits: usize, method: &str, stream: Stream) -> Result<StateVector> {
        let plan = method.parse::<Encoding>()?.plan(num_qubits, rows.width())?;
        let states = self.encode_rows(&plan, rows, EncodeOptions::new(stream, true))?;
        states.wait(None)?;
        Ok(states)
    }
}

fn sample_shape(len: usize, method: &str) -> Result<(usize, usize)> {
    Ok(if method.parse::<Encoding>()?.takes_column() { (len, 1) } else { (1, len) })
}

/// Defines an entry for device pointers on the default stream, and its twin that takes a stream.
macro_rules! pointer_entries {
    ($($(#[$doc:meta])* $plain:ident, $twin:ident($($argument:ident: $type:ty),*) => $forwarded:expr;)*) => {
        impl QdpEngine {$(
            $(#[$doc])*
            ///
            /// # Safety
            /// As for [`Self::encode_batch_from_device`], on the default stream.
            pub unsafe fn $plain(&self, $($argument: $type),*) -> Result<StateVector> {
                // SAFETY: the caller's promise is passed on.
                unsafe { self.$twin($($argument,)* std::ptr::null_mut()) }
            }

            $(#[$doc])*
            ///
            /// # Safety
            /// As for [`Self::encode_batch_from_device`].
            pub unsafe fn $twin(&self, $($argument: $type,)* stream: *mut c_void) -> Result<StateVector> {
                let (pointer, (num_samples, sample_size), num_qubits, method) = $forwarded;
                // SAFETY: the caller's promise is passed on.
                unsafe { self.encode_batch_from_device(pointer, num_samples, sample_size, num_qubits, method, stream) }
            }
        )*}
    };
}

pointer_entries! {
    /// Encodes one float64 sample on the GPU.
    encode_from_gpu_ptr, encode_from_gpu_ptr_with_stream(pointer: *const c_void, len: usize, num_qubits: usize, method: &str)
        => (pointer.cast::<f64>(), sample_shape(len, method)?, num_qubits, method);
    /// Encodes row-major float64 samples on the GPU.
    encode_batch_from_gpu_ptr, encode_batch_from_gpu_ptr_with_stream(
        pointer: *const c_void, num_samples: usize, sample_size: usize, num_qubits: usize, method: &str
    ) => (pointer.cast::<f64>(), (num_samples, sample_size), num_qubits, method);
    /// Amplitude-encodes one float32 sample on the GPU.
    encode_from_gpu_ptr_f32, encode_from_gpu_ptr_f32_with_stream(pointer: *const f32, len: usize, num_qubits: usize)
        => (pointer, (1, len), num_qubits, "amplitude");
    /// Amplitude-encodes row-major float32 samples on the GPU.
    encode_batch_from_gpu_ptr_f32, encode_batch_from_gpu_ptr_f32_with_stream(
        pointer: *const f32, num_samples: usize, sample_size: usize, num_qubits: usize
    ) => (pointer, (num_samples, sample_size), num_qubits, "amplitude");
}
