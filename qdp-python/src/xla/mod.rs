//! The handlers that JAX's compiled programs call. They work in XLA's buffers and on its stream, without the GIL.
//!
//! A forward call takes rows and weights, and gives states or a read-out. A backward call also takes the gradient of
//! that, and gives those of the rows and the weights. Every array has two axes. If the read-out is drawn, each
//! row's seed follows the weights.
//!
//! A call that XLA may capture in a CUDA graph checks no rows, and its last result is its workspace: memory that the
//! handler borrowed from XLA would belong to another by the time of a replay.

mod frame;

use std::ffi::c_void;
use std::sync::Arc;

use parking_lot::Mutex;
use pyo3::ffi::PyCapsule_New;
use pyo3::prelude::*;
use qdp_core::circuit::Readout;
use qdp_core::{
    DType, Device, EncodeOptions, Executable, Gradient, Inputs, MahoutError, Output, Precision, QdpEngine, Result,
    Rows, Stream,
};

use self::frame::{Frame, Headed, Status, handle};
use crate::encoding::{Encoding, Request};
use crate::engine::Engine;
use crate::signals::detached;

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(xla_handler, module)?)?;
    module.add_function(wrap_pyfunction!(xla_loader, module)?)?;
    module.add_function(wrap_pyfunction!(xla_workspace_bytes, module)?)
}

type Handler = extern "C" fn(&Headed<Frame>) -> Status;

fn capsule(py: Python<'_>, function: Handler) -> PyResult<Bound<'_, PyAny>> {
    // SAFETY: the function lasts as long as the process.
    unsafe { Bound::from_owned_ptr_or_err(py, PyCapsule_New(function as *mut c_void, std::ptr::null(), None)) }
}

#[pyfunction]
fn xla_handler(py: Python<'_>, on_gpu: bool, is_for_graphs: bool) -> PyResult<Bound<'_, PyAny>> {
    let handlers: [[Handler; 2]; 2] =
        [[handler::<false, false>, handler::<false, true>], [handler::<true, false>, handler::<true, true>]];
    capsule(py, handlers[usize::from(on_gpu)][usize::from(is_for_graphs)])
}

/// The stage that comes before a capture, on each GPU that runs the program.
#[pyfunction]
fn xla_loader(py: Python<'_>) -> PyResult<Bound<'_, PyAny>> {
    capsule(py, loader)
}

/// The size of a call's last result. The handlers will find the executable ready. `texts` are the encoding's and the
/// read-out's, and `shape` is that of the rows.
#[pyfunction]
fn xla_workspace_bytes(
    py: Python<'_>,
    engine: &Engine,
    num_qubits: usize,
    texts: (String, String),
    shape: [usize; 2],
    weight_rows: usize,
    backward: bool,
) -> crate::errors::Result<usize> {
    let find = || executable_for(&engine.0, num_qubits, [&texts.0, &texts.1], shape[1], weight_rows);
    detached(py, || find()?.0.workspace_bytes(shape[0], backward))
}

extern "C" fn handler<const ON_GPU: bool, const FOR_GRAPHS: bool>(frame: &Headed<Frame>) -> Status {
    handle(frame, FOR_GRAPHS, |frame| {
        let (device, stream) = match ON_GPU.then(|| frame.gpu()).transpose()? {
            Some((ordinal, stream)) => (Device::cuda(ordinal)?, stream),
            None => (Device::cpu(), Stream::default()),
        };
        let mut call = Call::of(frame, device)?;
        if !FOR_GRAPHS {
            let check = frame.text("check")? == "True";
            return frame.with_workspace(call.workspace_bytes()?, device.place(), |lent| call.run(lent, check, stream));
        }
        // If it was sized for another kind of GPU and is too small, the core allocates one that the graph keeps.
        let workspace = call.others.pop().ok_or_else(malformed)?;
        call.run(Some(workspace).filter(|bytes| bytes.width() > 0), false, stream)
    })
}

/// Opens the GPU and loads the executable, which should not first happen during a capture.
extern "C" fn loader(frame: &Headed<Frame>) -> Status {
    handle(frame, true, |frame| {
        // The call itself reports what fails.
        _ = frame.gpu().and_then(|(ordinal, _)| Call::of(frame, Device::cuda(ordinal)?)?.workspace_bytes());
        Ok(())
    })
}

fn malformed() -> MahoutError {
    MahoutError::InvalidInput("the call was not made by qumat_qdp.jax".into())
}

/// Also gives whether the read-out is drawn.
fn executable_for(
    engine: &QdpEngine,
    num_qubits: usize,
    [encoding, readout]: [&str; 2],
    width: usize,
    weight_rows: usize,
) -> Result<(Arc<Executable>, bool)> {
    static ENCODINGS: Recent<Encoding> = Recent::new();
    static READOUTS: Recent<Readout> = Recent::new();
    let encoding = ENCODINGS.get(encoding, |text| qdp_core::Encoding::from_text(text).map(Encoding::from))?;
    let readout = (!readout.is_empty()).then(|| READOUTS.get(readout, Readout::from_text)).transpose()?;
    let is_drawn = readout.as_ref().is_some_and(|readout| readout.is_drawn());
    // As everywhere in XLA, an axis of length 1 is shared, and any other has an entry for each row.
    let request = Request { num_qubits, width, readout, has_weights_by_row: weight_rows != 1 };
    Ok((encoding.executable(engine, request)?, is_drawn))
}

/// A frame's executable and arrays.
struct Call<'a> {
    executable: Arc<Executable>,
    arguments: Vec<Rows<'a>>,
    is_drawn: bool,
    /// The output, or the gradient by the rows.
    first: Rows<'a>,
    /// The results after that.
    others: Vec<Rows<'a>>,
}

impl<'a> Call<'a> {
    fn of(frame: &'a Frame, device: Device) -> Result<Self> {
        let (arguments, mut results) = (frame.arguments(device.place())?, frame.results(device.place())?);
        let ([rows, weights, ..], [first, ..]) = (&arguments[..], &results[..]) else { return Err(malformed()) };
        let is_double = matches!(first.dtype(), DType::Float64 | DType::Complex128);
        let engine = QdpEngine::on_device(device, if is_double { Precision::Float64 } else { Precision::Float32 });
        let num_qubits = frame.text("num_qubits")?.parse().map_err(|_| malformed())?;
        let texts = [frame.text("encoding")?, frame.text("readout")?];
        let (executable, is_drawn) = executable_for(&engine, num_qubits, texts, rows.width(), weights.len())?;
        Ok(Self { executable, arguments, is_drawn, first: results.remove(0), others: results })
    }

    fn of_output(&self) -> Option<&Rows<'a>> {
        self.arguments.get(2 + usize::from(self.is_drawn))
    }

    fn workspace_bytes(&self) -> Result<usize> {
        self.executable.workspace_bytes(self.arguments[0].len(), self.of_output().is_some())
    }

    fn run(&self, workspace: Option<Rows>, check: bool, stream: Stream) -> Result<()> {
        let mut inputs = Inputs::new(self.arguments[0].clone()).with_weights(self.arguments[1].clone());
        if self.is_drawn {
            inputs = inputs.with_row_seeds(self.arguments.get(2).ok_or_else(malformed)?)?;
        }
        let Some(of_output) = self.of_output().cloned() else {
            let mut options = EncodeOptions::new(stream, check);
            options.waits_for_states = false;
            // SAFETY: XLA hands over its results, and the workspace, to be written.
            let output = unsafe { Output::from_view(&self.first, workspace.as_ref()) }?;
            return self.executable.run_into(&inputs, output, options);
        };
        let of_weights = self.others.first().filter(|array| array.width() > 0).cloned();
        let gradient = Gradient { of_output, of_rows: self.first.clone(), needs_rows: true, of_weights, workspace };
        // SAFETY: as above.
        unsafe { self.executable.backward(&inputs, &gradient, stream) }
    }
}

/// What the latest texts were parsed to. A compiled program holds only texts, so it stays right in any process, and
/// this keeps it from compiling a circuit at every call.
struct Recent<T>(Mutex<Vec<(String, Arc<T>)>>);

impl<T> Recent<T> {
    const MOST_TEXTS: usize = 256;
    const MOST_BYTES: usize = 256 << 20;

    const fn new() -> Self {
        Self(Mutex::new(Vec::new()))
    }

    fn get(&self, text: &str, parse: fn(&str) -> Result<T>) -> Result<Arc<T>> {
        let mut latest_last = self.0.lock();
        let entry = match latest_last.iter().rposition(|entry| entry.0 == text) {
            Some(at) => latest_last.remove(at),
            None => (text.into(), Arc::new(parse(text)?)),
        };
        let bytes = |entries: &[(String, _)]| entries.iter().map(|entry| entry.0.len()).sum::<usize>();
        while latest_last.len() >= Self::MOST_TEXTS || bytes(&latest_last) > Self::MOST_BYTES {
            latest_last.remove(0);
        }
        let parsed = entry.1.clone();
        latest_last.push(entry);
        Ok(parsed)
    }
}
