//! What a matrix of fidelities is made of, and the overlaps of chains of tensors.

use pyo3::prelude::*;
use pyo3::types::PyByteArray;
use qdp_core::chains::{Chain, Factor, Job, Shape, Structure};
use qdp_core::{Output, Place};

use crate::array::{Array, as_bytes, stream_from};
use crate::encoding::Encoding;
use crate::engine::{Engine, Estimate};
use crate::errors::Result;
use crate::signals::detached;

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<Contraction>()?;
    module.add_function(wrap_pyfunction!(doubled_chain, module)?)?;
    module.add_function(wrap_pyfunction!(structure_of, module)?)?;
    module.add_function(wrap_pyfunction!(structure_listing, module)?)
}

/// The fields of a [`Job`], in their order.
#[derive(FromPyObject)]
struct JobFields(f64, f64, bool, String, bool, f64, f64, f64);

impl JobFields {
    fn job(self) -> Result<Job> {
        let Self(rows, pairs, is_on_gpu, precision, has_weights_by_row, calls, passes, chains) = self;
        Ok(Job { rows, pairs, is_on_gpu, precision: precision.parse()?, has_weights_by_row, calls, passes, chains })
    }
}

/// Its circuit's text, its qubits, its number of members, their columns and their scales.
type ShapeFields = (String, usize, usize, Vec<usize>, Vec<f64>);
/// Its kind, a chain's text and widest bond, and its shapes.
type FactorFields = (&'static str, String, usize, Vec<ShapeFields>);
/// Each factor, the constants, the text of an encoding's circuit unless it is one, and whether the factors check rows.
type FactorsFields = (Vec<FactorFields>, Vec<f64>, Option<String>, bool);

fn shape_fields(Shape { encoding, num_qubits, count, columns, scales, .. }: Shape) -> ShapeFields {
    (encoding.to_text(), num_qubits, count, columns, scales)
}

fn factor_fields(factor: Factor) -> FactorFields {
    let (kind, text, bond, shapes) = match factor {
        Factor::States(shape) => ("states", String::new(), 1, vec![shape]),
        Factor::Densities(shape) => ("densities", String::new(), 1, vec![shape]),
        Factor::Chain(chain, shapes) => ("chain", chain.to_text(), 1 << chain.bond_bits(), shapes),
    };
    (kind, text, bond, shapes.into_iter().map(shape_fields).collect())
}

/// The kind of the structure, the two parts of what pads a dense one, any factors, and its time.
#[pyfunction]
fn structure_of(
    py: Python<'_>,
    encoding: &Encoding,
    num_qubits: usize,
    width: usize,
    job: JobFields,
) -> Result<(&'static str, [f64; 2], Option<FactorsFields>, Estimate)> {
    let (source, job) = (&encoding.source, job.job()?);
    detached(py, || {
        let (structure, estimate) = Structure::of(source, num_qubits, width, &job, &mut |_, _| ())?;
        let (kind, pad, factors) = match structure {
            Structure::Dense(pad) => ("dense", [pad.re, pad.im], None),
            Structure::Basis => ("basis", [0.0; 2], None),
            Structure::Whole => ("whole", [0.0; 2], None),
            Structure::Factors(factors) => {
                let circuit = (!matches!(source, qdp_core::Encoding::Circuit(_))).then(|| factors.circuit.to_text());
                let all = factors.all.into_iter().map(factor_fields).collect();
                ("factors", [0.0; 2], Some((all, factors.constants, circuit, factors.checks_rows)))
            }
        };
        Ok((kind, pad, factors, Estimate(estimate)))
    })
}

/// As [`Chain::doubled`], with each list of columns as bytes.
#[pyfunction]
fn doubled_chain<'py>(py: Python<'py>, text: &str) -> Result<(String, [Bound<'py, PyByteArray>; 2])> {
    let (chain, columns) = detached(py, || Chain::from_text(text)?.doubled())?;
    let [of_state, of_change] = columns.map(|columns| as_bytes(py, &columns, i64::to_ne_bytes));
    Ok((chain.to_text(), [of_state?, of_change?]))
}

/// What `gram` keeps of each of so many rows, in a line, and what each of the passes that chose that made.
#[pyfunction]
fn structure_listing(
    py: Python<'_>,
    encoding: &Encoding,
    engine: &Engine,
    num_qubits: usize,
    width: usize,
    num_rows: usize,
) -> Result<(String, String)> {
    let (rows, is_on_gpu) = (num_rows as f64, engine.0.device().place() != Place::Host);
    let job = Job { rows, pairs: rows * rows / 2.0, is_on_gpu, precision: engine.0.precision(), ..Job::default() };
    detached(py, || {
        let mut forms = Vec::new();
        let mut observer = |pass: &str, form: &dyn std::fmt::Display| forms.push(format!("After {pass}:\n{form}"));
        let (structure, _) = Structure::of(&encoding.source, num_qubits, width, &job, &mut observer)?;
        Ok((structure.to_string(), forms.join("\n").trim_end().into()))
    })
}

#[pyclass(frozen)]
pub struct Contraction(qdp_core::Contraction);

fn output<'a>(out: &'a Array, workspace: &'a Option<Array>) -> Result<Output<'a>> {
    let (view, workspace) = (out.writable_rows()?, workspace.as_ref().map(Array::writable_rows).transpose()?);
    // SAFETY: the exporters allow writing, and the caller made the buffers for this call.
    Ok(unsafe { Output::from_view(&view, workspace.as_ref()) }?)
}

#[pymethods]
impl Contraction {
    #[new]
    fn new(py: Python<'_>, engine: &Engine, text: &str) -> Result<Self> {
        detached(py, || qdp_core::Contraction::new(engine.0.device(), &Chain::from_text(text)?)).map(Self)
    }

    fn workspace_bytes(&self, counts: [usize; 2], precision: &str, backward: bool, budget: usize) -> Result<usize> {
        Ok(self.0.workspace_bytes(counts, precision.parse()?, backward, budget))
    }

    fn overlaps(
        &self,
        py: Python<'_>,
        sides: (Array, Option<Array>),
        out: Array,
        workspace: Option<Array>,
        stream: usize,
    ) -> Result<()> {
        let (first, second) = (sides.0.rows(false)?, sides.1.as_ref().map(|side| side.rows(false)).transpose()?);
        let (out, stream) = (output(&out, &workspace)?, stream_from(stream)?);
        detached(py, || self.0.overlaps(&first, second.as_ref(), out, stream))
    }

    /// `arrays` are the two sides, and the gradient by their overlaps.
    fn gradient(
        &self,
        py: Python<'_>,
        arrays: [Array; 3],
        out: Array,
        workspace: Option<Array>,
        stream: usize,
    ) -> Result<()> {
        let [first, second, of_overlaps] = arrays.each_ref().map(|array| array.rows(false));
        let (first, second, of_overlaps) = (first?, second?, of_overlaps?);
        let (out, stream) = (output(&out, &workspace)?, stream_from(stream)?);
        detached(py, || self.0.gradient([&first, &second], &of_overlaps, out, stream))
    }
}
