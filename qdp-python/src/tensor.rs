//! `QuantumTensor`: a batch of states, and the producer's side of the DLPack protocol.

use std::ffi::c_void;
use std::ptr::NonNull;

use pyo3::exceptions::{PyBufferError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyCapsule, PyDict, PyRange, PyString, PyTuple, PyType};
use pyo3::{ffi, intern};
use qdp_core::dlpack::{DL_CPU, DLDevice, DLManagedTensor, DLManagedTensorVersioned, FLAG_IS_COPIED};
use qdp_core::{Device, Place, StateVector, Stream};

use crate::array::{Array, LEGACY_CAPSULE, VERSIONED_CAPSULE, stream_from};
use crate::errors::{Result, invalid};
use crate::signals::detached;

/// The version of a pickle's contents: the states as a NumPy array, and the ordinal of their GPU.
const PICKLE_VERSION: u32 = 1;

/// A batch of states with the shape (rows, 2**num_qubits), on the CPU or a GPU.
///
/// Any DLPack consumer takes it with no copy, any number of times. Indexing and iteration give NumPy
/// arrays, as on `to_numpy()`, but copy only the selected rows from a GPU.
#[pyclass(frozen, sequence, weakref, module = "qumat_qdp")]
pub struct QuantumTensor(pub StateVector);

#[pymethods]
impl QuantumTensor {
    /// (rows, 2**num_qubits)
    #[getter]
    fn shape(&self) -> (usize, usize) {
        (self.0.num_samples(), 1 << self.0.num_qubits())
    }

    /// NumPy's complex64 or complex128.
    #[getter]
    fn dtype<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        py.import("numpy")?.call_method1("dtype", (self.0.precision().complex_dtype().name(),))
    }

    /// "cpu", or "cuda:" and the GPU's ordinal.
    #[getter]
    fn device(&self) -> String {
        self.place().to_string()
    }

    /// Qubits in each state.
    #[getter]
    fn num_qubits(&self) -> usize {
        self.0.num_qubits()
    }

    fn __len__(&self) -> usize {
        self.0.num_samples()
    }

    fn __getitem__<'py>(this: &Bound<'py, Self>, key: Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
        helper(this.py(), intern!(this.py(), "select"))?.call1((this, key))
    }

    fn __iter__<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        let rows = PyRange::new(this.py(), 0, this.get().__len__().cast_signed())?;
        this.py().import("builtins")?.call_method1("map", (this.getattr("__getitem__")?, rows))
    }

    /// A copy on the host of the rows from `start` to before `stop`.
    fn _download(&self, py: Python<'_>, start: usize, stop: usize) -> Result<Self> {
        Ok(Self(detached(py, || self.0.download(start..stop))?))
    }

    fn __reduce__<'py>(&self, py: Python<'py>) -> Result<(Bound<'py, PyAny>, Bound<'py, PyTuple>)> {
        let gpu = if let Place::Cuda(ordinal) = self.place() { Some(ordinal) } else { None };
        let contents = (PICKLE_VERSION, self.to_numpy(py)?, gpu).into_pyobject(py)?;
        Ok((py.get_type::<Self>().getattr("_unpickle")?, contents))
    }

    /// Pickles name this method. States whose GPU cannot be used here come back on the CPU.
    #[classmethod]
    #[pyo3(signature = (version, *contents))]
    fn _unpickle(class: &Bound<'_, PyType>, version: u32, contents: &Bound<'_, PyTuple>) -> Result<Self> {
        if version != PICKLE_VERSION {
            return Err(invalid(format!("these states were pickled in version {version} of the format: update QDP")));
        }
        let (states, gpu): (Array, Option<usize>) = contents.extract()?;
        let rows = states.rows(false)?;
        let device = || gpu.and_then(|ordinal| Device::cuda(ordinal).ok()).unwrap_or_else(Device::cpu);
        Ok(Self(detached(class.py(), || StateVector::from_host(&device(), &rows))?))
    }

    fn __repr__(&self) -> String {
        let (shape, dtype, device) = (self.shape(), self.0.precision().complex_dtype().name(), self.device());
        format!("QuantumTensor(shape={shape:?}, num_qubits={}, dtype={dtype}, device='{device}')", self.num_qubits())
    }

    /// A torch tensor over the same memory, ready for torch's current stream.
    fn to_torch<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        helper(this.py(), intern!(this.py(), "to_torch"))?.call1((this,))
    }

    /// A NumPy array: over the same memory on the CPU, and a copy from a GPU.
    fn to_numpy<'py>(&self, py: Python<'py>) -> Result<Bound<'py, PyAny>> {
        let on_host = Self(detached(py, || self.0.to_host())?);
        Ok(py.import("numpy")?.call_method1("from_dlpack", (on_host,))?)
    }

    #[pyo3(signature = (dtype=None, copy=None))]
    fn __array__<'py>(
        &self,
        py: Python<'py>,
        dtype: Option<Bound<'py, PyAny>>,
        copy: Option<bool>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let on_gpu = self.place() != Place::Host;
        if on_gpu && copy == Some(false) {
            return Err(PyValueError::new_err("states on a GPU cannot become a NumPy array without a copy"));
        }
        let options = PyDict::new(py);
        options.set_item("copy", copy.filter(|_| !on_gpu))?;
        py.import("numpy")?.call_method("asarray", (self.to_numpy(py)?, dtype), Some(&options))
    }

    fn __dlpack_device__(&self) -> (i32, i32) {
        let DLDevice { device_type, device_id } = self.place().into();
        (device_type, device_id)
    }

    #[pyo3(signature = (*, stream=None, max_version=None, dl_device=None, copy=None))]
    fn __dlpack__<'py>(
        &self,
        py: Python<'py>,
        stream: Option<isize>,
        max_version: Option<(u32, u32)>,
        dl_device: Option<(i32, i32)>,
        copy: Option<bool>,
    ) -> Result<Bound<'py, PyCapsule>> {
        let refuse = |reason: String| Err(PyBufferError::new_err(reason).into());
        let moves = dl_device.is_some_and(|device| device != self.__dlpack_device__());
        if moves && (dl_device != Some((DL_CPU, 0)) || copy == Some(false)) {
            return refuse(format!("states on {} can only stay there or be copied to the CPU", self.place()));
        }
        let reader = match stream {
            Some(-1) => None,
            None => Some(Stream::default()),
            Some(_) if self.place() == Place::Host => return refuse("states on the CPU take no stream".into()),
            Some(handle @ ..-1) => return refuse(format!("{handle} is not a stream")),
            Some(handle) => Some(stream_from(handle.unsigned_abs())?),
        };
        let states = if moves {
            detached(py, || self.0.to_host())?
        } else if copy == Some(true) {
            let copied = detached(py, || self.0.copy_as(self.0.precision(), reader.unwrap_or_default()))?;
            // A consumer that does its own ordering cannot know about the copy's stream.
            detached(py, || copied.wait(reader))?;
            copied
        } else {
            reader.map_or(Ok(()), |reader| self.0.wait(Some(reader)))?;
            self.0.clone()
        };
        let (tensor, name) = if max_version.is_some_and(|(major, _)| major >= 1) {
            let flags = if moves || copy == Some(true) { FLAG_IS_COPIED } else { 0 };
            (states.export_versioned(flags).cast::<c_void>(), VERSIONED_CAPSULE)
        } else {
            (states.export_legacy().cast(), LEGACY_CAPSULE)
        };
        // SAFETY: an export is a fresh box, so not null, and of the struct that the name stands for.
        Ok(unsafe {
            PyCapsule::new_with_pointer_and_destructor(
                py,
                NonNull::new_unchecked(tensor),
                name,
                Some(delete_unconsumed),
            )
        }?)
    }
}

impl QuantumTensor {
    fn place(&self) -> Place {
        self.0.device().place()
    }
}

/// The part of a method that is written in Python.
fn helper<'py>(py: Python<'py>, name: &Bound<'py, PyString>) -> PyResult<Bound<'py, PyAny>> {
    py.import(intern!(py, "qumat_qdp._arrays.states"))?.getattr(name)
}

/// A consumer renames the capsule, and then owes the call of the deleter itself.
unsafe extern "C" fn delete_unconsumed(capsule: *mut ffi::PyObject) {
    // SAFETY: Python passes a live capsule, and one that still has its name owns the struct of that name.
    unsafe {
        let pointer = |name: &std::ffi::CStr| {
            (ffi::PyCapsule_IsValid(capsule, name.as_ptr()) == 1)
                .then(|| ffi::PyCapsule_GetPointer(capsule, name.as_ptr()))
        };
        if let Some(tensor) = pointer(LEGACY_CAPSULE).map(|tensor| tensor.cast::<DLManagedTensor>()) {
            (*tensor).deleter.inspect(|delete| delete(tensor));
        } else if let Some(tensor) = pointer(VERSIONED_CAPSULE).map(|tensor| tensor.cast::<DLManagedTensorVersioned>())
        {
            (*tensor).deleter.inspect(|delete| delete(tensor));
        }
    }
}
