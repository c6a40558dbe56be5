//! The handlers that JAX's compiled programs call. They work in XLA's buffers and on its stream, without the GIL.
//!
//! A forward call takes rows and weights, and gives states or a read-out. A backward call also takes the gradient of
//! that, and gives those of the rows and the weights. Every array has two axes. If the read-out is drawn, each
//! row's seed follows the weights.

mod frame;

use std::ffi::c_void;
use std::sync::Arc;

use parking_lot::Mutex;
use pyo3::ffi::PyCapsule_New;
use pyo3::prelude::*;
use qdp_core::circuit::Readout;
use qdp_core::{
    DType, Device, EncodeOptions, Gradient, Inputs, MahoutError, Output, Precision, QdpEngine, Result, Stream,
};

use self::frame::{Frame, Headed, Status, handle};
use crate::encoding::{Encoding, Request};

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(xla_handler, module)?)
}

#[pyfunction]
fn xla_handler(py: Python<'_>, on_gpu: bool) -> PyResult<Bound<'_, PyAny>> {
    let function: extern "C" fn(&Headed<Frame>) -> Status = if on_gpu { handler::<true> } else { handler::<false> };
    // SAFETY: the function lasts as long as the process.
    unsafe { Bound::from_owned_ptr_or_err(py, PyCapsule_New(function as *mut c_void, std::ptr::null(), None)) }
}

extern "C" fn handler<const ON_GPU: bool>(frame: &Headed<Frame>) -> Status {
    handle(frame, |frame| {
        let Some((ordinal, stream)) = ON_GPU.then(|| frame.gpu()).transpose()? else {
            return run(frame, Device::cpu(), Stream::default());
        };
        run(frame, Device::cuda(ordinal)?, stream)
    })
}

fn run(frame: &Frame, device: Device, stream: Stream) -> Result<()> {
    static ENCODINGS: Recent<Encoding> = Recent::new();
    static READOUTS: Recent<Readout> = Recent::new();
    let malformed = || MahoutError::InvalidInput("the call was not made by qumat_qdp.jax".into());
    let place = device.place();
    let (arguments, results) = (frame.arguments(place)?, frame.results(place)?);
    let ([rows, weights, others @ ..], [first, of_weights @ ..]) = (&arguments[..], &results[..]) else {
        return Err(malformed());
    };
    let is_double = matches!(first.dtype(), DType::Float64 | DType::Complex128);
    let engine = QdpEngine::on_device(device, if is_double { Precision::Float64 } else { Precision::Float32 });

    let num_qubits = frame.text("num_qubits")?.parse().map_err(|_| malformed())?;
    let encoding =
        ENCODINGS.get(frame.text("encoding")?, |text| qdp_core::Encoding::from_text(text).map(Encoding::from))?;
    let readout = Some(frame.text("readout")?).filter(|text| !text.is_empty());
    let readout = readout.map(|text| READOUTS.get(text, Readout::from_text)).transpose()?;
    let num_seeds = usize::from(readout.as_ref().is_some_and(|readout| readout.is_drawn()));
    let (seeds, of_output) = others.split_at_checked(num_seeds).ok_or_else(malformed)?;
    // As everywhere in XLA, an axis of length 1 is shared, and any other has an entry for each row.
    let request = Request { num_qubits, width: rows.width(), readout, has_weights_by_row: weights.len() != 1 };
    let (executable, inputs) =
        (encoding.executable(&engine, request)?, Inputs::new(rows.clone()).with_weights(weights.clone()));
    let inputs = seeds.iter().try_fold(inputs, Inputs::with_row_seeds)?;

    frame.with_workspace(executable.workspace_bytes(rows.len(), !of_output.is_empty())?, place, |workspace| {
        let Some(of_output) = of_output.first().cloned() else {
            let mut options = EncodeOptions::new(stream, frame.text("check")? == "True");
            options.waits_for_states = false;
            // SAFETY: XLA hands over its results, and the workspace, to be written.
            return executable.run_into(&inputs, unsafe { Output::from_view(first, workspace.as_ref()) }?, options);
        };
        let of_weights = of_weights.first().filter(|array| array.width() > 0).cloned();
        // SAFETY: as above.
        unsafe {
            executable.backward(
                &inputs,
                &Gradient { of_output, of_rows: first.clone(), needs_rows: true, of_weights, workspace },
                stream,
            )
        }
    })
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
