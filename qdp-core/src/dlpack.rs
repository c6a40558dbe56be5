//! DLPack 1.x: its C structs, the export of states, and views of other libraries' tensors.
#![allow(missing_docs)] // The structs are those of dlpack.h.

use std::ffi::c_void;

use crate::array::{Place, Rows};
use crate::base::dtype::DType;
use crate::base::error::{MahoutError, Result, invalid};
use crate::engine::StateVector;

pub const DL_CPU: i32 = 1;
pub const DL_CUDA: i32 = 2;
pub const DL_CUDA_HOST: i32 = 3;
pub const DL_CUDA_MANAGED: i32 = 13;

pub const DL_INT: u8 = 0;
pub const DL_UINT: u8 = 1;
pub const DL_FLOAT: u8 = 2;
pub const DL_BFLOAT: u8 = 4;
pub const DL_COMPLEX: u8 = 5;
pub const DL_BOOL: u8 = 6;

pub const FLAG_READ_ONLY: u64 = 1;
pub const FLAG_IS_COPIED: u64 = 2;

/// The version of the tensors that QDP exports. It reads any with this major version.
pub const VERSION: DLPackVersion = DLPackVersion { major: 1, minor: 0 };

/// NumPy's limit.
const MOST_AXES: i32 = 64;

#[repr(C)]
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct DLPackVersion {
    pub major: u32,
    pub minor: u32,
}

#[repr(C)]
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct DLDevice {
    pub device_type: i32,
    pub device_id: i32,
}

#[repr(C)]
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct DLDataType {
    pub code: u8,
    pub bits: u8,
    pub lanes: u16,
}

#[repr(C)]
#[derive(Debug)]
pub struct DLTensor {
    pub data: *mut c_void,
    pub device: DLDevice,
    pub ndim: i32,
    pub dtype: DLDataType,
    pub shape: *mut i64,
    pub strides: *mut i64,
    pub byte_offset: u64,
}

#[repr(C)]
#[derive(Debug)]
pub struct DLManagedTensor {
    pub dl_tensor: DLTensor,
    pub manager_ctx: *mut c_void,
    pub deleter: Option<unsafe extern "C" fn(*mut DLManagedTensor)>,
}

#[repr(C)]
#[derive(Debug)]
pub struct DLManagedTensorVersioned {
    pub version: DLPackVersion,
    pub manager_ctx: *mut c_void,
    pub deleter: Option<unsafe extern "C" fn(*mut DLManagedTensorVersioned)>,
    pub flags: u64,
    pub dl_tensor: DLTensor,
}

impl From<DType> for DLDataType {
    fn from(dtype: DType) -> Self {
        use DType::*;
        let code = match dtype {
            Bool => DL_BOOL,
            Int8 | Int16 | Int32 | Int64 => DL_INT,
            UInt8 | UInt16 | UInt32 | UInt64 => DL_UINT,
            Float16 | Float32 | Float64 => DL_FLOAT,
            BFloat16 => DL_BFLOAT,
            Complex64 | Complex128 => DL_COMPLEX,
        };
        Self { code, bits: 8 * dtype.size() as u8, lanes: 1 }
    }
}

impl From<Place> for DLDevice {
    fn from(place: Place) -> Self {
        match place {
            Place::Host => Self { device_type: DL_CPU, device_id: 0 },
            Place::Cuda(ordinal) => Self { device_type: DL_CUDA, device_id: ordinal as i32 },
        }
    }
}

impl DLTensor {
    /// Views this tensor as rows. A 1-D tensor is one row, or a row for each value if `as_column`.
    ///
    /// # Safety
    /// The tensor must be valid as DLPack defines it, and its values must stay as [`Rows::from_raw`] asks.
    pub unsafe fn rows(&self, as_column: bool) -> Result<Rows<'_>> {
        let malformed = |fault: &str| MahoutError::DLPack(format!("the DLPack tensor is malformed: {fault}"));
        let place = match (self.device.device_type, usize::try_from(self.device.device_id)) {
            (DL_CPU | DL_CUDA_HOST, _) => Place::Host,
            (DL_CUDA | DL_CUDA_MANAGED, Ok(ordinal)) => Place::Cuda(ordinal),
            _ => return Err(invalid!("the data is on {:?}: move it to the CPU or a CUDA device", self.device)),
        };
        let Some(&dtype) = DType::ALL.iter().find(|&&dtype| DLDataType::from(dtype) == self.dtype) else {
            return Err(invalid!("the data has the unsupported dtype {:?}: convert it to float32", self.dtype));
        };
        if !(0..=MOST_AXES).contains(&self.ndim) || (self.ndim > 0 && self.shape.is_null()) {
            return Err(malformed("it needs a shape of 0 to 64 axes"));
        }
        let read = |entries: *mut i64| {
            // SAFETY: in a valid tensor each of the two arrays is null or has `ndim` entries.
            (!entries.is_null()).then(|| unsafe { std::slice::from_raw_parts(entries, self.ndim as usize) })
        };
        let shape = read(self.shape).unwrap_or_default().iter().map(|&len| usize::try_from(len).ok());
        let shape: Vec<_> = shape.collect::<Option<_>>().ok_or_else(|| malformed("an axis has a negative length"))?;
        let in_bytes = |(&stride, &len): (&i64, &usize)| match len {
            // The stride of an axis that is never stepped along may hold anything.
            0 | 1 => Some(0),
            // CuPy divides a negative stride in bytes as an unsigned number, which this undoes.
            _ if stride > 0 && place != Place::Host => {
                usize::try_from(stride).ok()?.checked_mul(dtype.size()).map(usize::cast_signed)
            }
            _ => isize::try_from(stride).ok()?.checked_mul(dtype.size() as isize),
        };
        let strides =
            read(self.strides).map(|strides| strides.iter().zip(&shape).map(in_bytes).collect::<Option<Vec<_>>>());
        let strides = strides.map(|strides| strides.ok_or_else(|| malformed("a stride overflows"))).transpose()?;
        if self.data.is_null() && !shape.contains(&0) {
            return Err(invalid!("the tensor has a shape but holds no data"));
        }
        let start = self.data.cast::<u8>().wrapping_add(self.byte_offset as usize);
        // SAFETY: the caller vouches for the values.
        unsafe { Rows::from_array(start, place, dtype, &shape, strides.as_deref(), as_column) }
    }
}

/// What an exported tensor keeps alive. It holds nothing of Python's, so any thread may free it.
struct Export {
    _states: StateVector,
    shape: [i64; 2],
    strides: [i64; 2],
}

impl StateVector {
    /// Exports the states once they are written. The caller owes one call of the tensor's deleter.
    pub fn to_dlpack(&self) -> *mut DLManagedTensor {
        // If this fails the context is lost, and the consumer's first call on it says so.
        let _ = self.wait(None);
        self.export_legacy()
    }

    /// As [`Self::to_dlpack`], but the caller orders its reads with [`Self::wait`].
    #[doc(hidden)]
    pub fn export_legacy(&self) -> *mut DLManagedTensor {
        let (dl_tensor, manager_ctx) = self.export();
        Box::into_raw(Box::new(DLManagedTensor { dl_tensor, manager_ctx, deleter: Some(dlpack_deleter) }))
    }

    /// As [`Self::export_legacy`], in the versioned struct.
    #[doc(hidden)]
    pub fn export_versioned(&self, flags: u64) -> *mut DLManagedTensorVersioned {
        let (dl_tensor, manager_ctx) = self.export();
        let deleter = Some(dlpack_versioned_deleter as _);
        Box::into_raw(Box::new(DLManagedTensorVersioned { version: VERSION, manager_ctx, deleter, flags, dl_tensor }))
    }

    fn export(&self) -> (DLTensor, *mut c_void) {
        let size = 1 << self.num_qubits();
        let export = Export { _states: self.clone(), shape: [self.num_samples() as i64, size], strides: [size, 1] };
        let export = Box::into_raw(Box::new(export));
        // SAFETY: `export` was just allocated.
        let (shape, strides) = unsafe { ((&raw mut (*export).shape).cast(), (&raw mut (*export).strides).cast()) };
        let (device, dtype) = (self.device().place().into(), self.precision().complex_dtype().into());
        (DLTensor { data: self.as_ptr().cast(), device, ndim: 2, dtype, shape, strides, byte_offset: 0 }, export.cast())
    }
}

/// The deleter of the tensors that QDP exports.
///
/// # Safety
/// `tensor` must be null, or come from [`StateVector::to_dlpack`] and not be used again.
pub unsafe extern "C" fn dlpack_deleter(tensor: *mut DLManagedTensor) {
    if !tensor.is_null() {
        // SAFETY: the export made both boxes.
        drop(unsafe { Box::from_raw(Box::from_raw(tensor).manager_ctx.cast::<Export>()) });
    }
}

unsafe extern "C" fn dlpack_versioned_deleter(tensor: *mut DLManagedTensorVersioned) {
    if !tensor.is_null() {
        // SAFETY: the export made both boxes, and DLPack allows one call.
        drop(unsafe { Box::from_raw(Box::from_raw(tensor).manager_ctx.cast::<Export>()) });
    }
}
