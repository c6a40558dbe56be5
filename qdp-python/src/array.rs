//! Borrows a DLPack capsule's tensor, or a NumPy array's buffer, as rows, and passes streams and rows' numbers.

use std::ffi::CStr;
use std::ptr::NonNull;

use pyo3::buffer::PyUntypedBuffer;
use pyo3::prelude::*;
use pyo3::types::{PyByteArray, PyCapsule};
use qdp_core::dlpack::{DLManagedTensor, DLManagedTensorVersioned, DLTensor, FLAG_IS_COPIED, FLAG_READ_ONLY, VERSION};
use qdp_core::{DType, Output, Place, Rows, Stream};

use crate::errors::{Result, invalid};

pub const LEGACY_CAPSULE: &CStr = c"dltensor";
pub const VERSIONED_CAPSULE: &CStr = c"dltensor_versioned";

/// An array that stays alive as long as this does.
pub enum Array {
    Buffer(PyUntypedBuffer),
    /// The capsule is never marked as consumed, so its own destructor calls the deleter.
    Capsule {
        _capsule: Py<PyCapsule>,
        tensor: NonNull<DLTensor>,
        writable: bool,
    },
}

// SAFETY: the tensor's description does not change, and its capsule keeps it alive.
unsafe impl Send for Array {}
// SAFETY: as above.
unsafe impl Sync for Array {}

impl<'py> FromPyObject<'_, 'py> for Array {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        let Ok(capsule) = object.cast::<PyCapsule>() else {
            return Ok(Self::Buffer(PyUntypedBuffer::get(&object)?));
        };
        let (tensor, writable) = if capsule.is_valid_checked(Some(VERSIONED_CAPSULE)) {
            let managed = capsule.pointer_checked(Some(VERSIONED_CAPSULE))?.cast::<DLManagedTensorVersioned>();
            // SAFETY: in a capsule of this name, every version of the struct starts with the version.
            let major = unsafe { (*managed.as_ptr()).version.major };
            if major != VERSION.major {
                return Err(
                    invalid(format!("DLPack version {major} is not supported: convert the data to NumPy")).into()
                );
            }
            // SAFETY: with this major version the struct is the one that we know.
            let managed = unsafe { managed.as_ref() };
            (NonNull::from(&managed.dl_tensor), managed.flags & (FLAG_READ_ONLY | FLAG_IS_COPIED) == 0)
        } else {
            let unknown = |_| invalid("the capsule holds no DLPack tensor, or another library has already taken it");
            let managed = capsule.pointer_checked(Some(LEGACY_CAPSULE)).map_err(unknown)?.cast::<DLManagedTensor>();
            // SAFETY: a capsule of this name holds this struct.
            (NonNull::from(unsafe { &managed.as_ref().dl_tensor }), true)
        };
        Ok(Self::Capsule { _capsule: capsule.to_owned().unbind(), tensor, writable })
    }
}

impl Array {
    /// A 1-D array is one row, or a row for each value if `as_column`.
    pub fn rows(&self, as_column: bool) -> Result<Rows<'_>> {
        // SAFETY: `self` keeps the exporter's memory alive, and the Python package keeps it until
        // queued work has run. As with NumPy's own functions, not writing to it meanwhile is up to the caller.
        Ok(unsafe {
            match self {
                Self::Capsule { tensor, .. } => tensor.as_ref().rows(as_column)?,
                Self::Buffer(buffer) => {
                    let (start, strides) = (buffer.buf_ptr().cast(), Some(buffer.strides()));
                    Rows::from_array(start, Place::Host, dtype_of(buffer)?, buffer.shape(), strides, as_column)?
                }
            }
        })
    }

    /// As [`Self::rows`], for an array that will be written.
    pub fn writable_rows(&self) -> Result<Rows<'_>> {
        match self {
            Self::Buffer(buffer) if !buffer.readonly() => self.rows(false),
            Self::Capsule { writable: true, .. } => self.rows(false),
            _ => Err(invalid("out is read-only")),
        }
    }

    pub fn output(&self) -> Result<Output<'_>> {
        // SAFETY: the exporter allows writing, and the caller handed the buffer over to be filled.
        Ok(unsafe { Output::from_view(&self.writable_rows()?, None) }?)
    }
}

fn dtype_of(buffer: &PyUntypedBuffer) -> Result<DType> {
    let format = buffer.format().to_string_lossy();
    let native_order = ['@', '=', '^', if cfg!(target_endian = "little") { '<' } else { '>' }];
    let kind = match format.trim_start_matches(native_order) {
        "?" => "bool",
        "b" | "h" | "i" | "l" | "q" => "int",
        "B" | "H" | "I" | "L" | "Q" => "uint",
        "e" | "f" | "d" => "float",
        "Zf" | "Zd" | "F" | "D" => "complex",
        _ => "unknown",
    };
    let matches = |dtype: &DType| dtype.size() == buffer.item_size() && dtype.name().starts_with(kind);
    let found = DType::ALL.iter().copied().find(matches);
    found.ok_or_else(|| invalid(format!("the array's dtype '{format}' is not a number in this machine's byte order")))
}

pub fn stream_from(handle: usize) -> Result<Stream> {
    // SAFETY: a handle cannot be checked; as in DLPack, whoever passes one vouches for it.
    Ok(unsafe { Stream::from_raw(std::ptr::with_exposed_provenance_mut(handle)) }?)
}

/// Numbers of eight bytes, for `numpy.frombuffer`.
pub fn as_bytes<'py, T: Copy>(
    py: Python<'py>,
    values: &[T],
    bytes_of: fn(T) -> [u8; 8],
) -> PyResult<Bound<'py, PyByteArray>> {
    PyByteArray::new_with(py, 8 * values.len(), |bytes| {
        bytes.as_chunks_mut().0.iter_mut().zip(values).for_each(|(bytes, &value)| *bytes = bytes_of(value));
        Ok(())
    })
}
