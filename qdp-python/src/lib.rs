//! The native module under `qumat_qdp`. The Python package adapts arguments; this passes them on.

mod array;
mod chains;
mod circuit;
mod encoding;
mod engine;
mod errors;
mod executable;
mod files;
mod pipeline;
mod signals;
mod supplied;
mod tensor;
mod xla;

use pyo3::prelude::*;

#[pymodule]
fn _native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    qdp_core::mark_messages();
    chains::register(module)?;
    circuit::register(module)?;
    encoding::register(module)?;
    engine::register(module)?;
    files::register(module)?;
    pipeline::register(module)?;
    xla::register(module)?;
    supplied::register(module)?;
    module.add_class::<executable::Executable>()?;
    module.add_class::<tensor::QuantumTensor>()
}
