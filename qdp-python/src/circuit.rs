//! The core's circuit, which holds and checks all that Python's builder adds.
//!
//! A *node* is a tuple: `("constant", number)`, `("symbol", (block, shape, offset))` with no block for a feature, or a
//! function's name and the indices of its operands.

use std::sync::Arc;

use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::PyTuple;
use qdp_core::circuit::{self, Angle, Gate, Value};

use crate::encoding::Encoding;
use crate::errors::Result;

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<Circuit>()?;
    module.add_class::<Checkpoint>()?;
    module.add_function(wrap_pyfunction!(gate_table, module)?)?;
    module.add_function(wrap_pyfunction!(check_unitary, module)?)?;
    module.add_function(wrap_pyfunction!(formula, module)?)
}

#[pyfunction]
fn gate_table(py: Python<'_>) -> PyResult<Vec<(&'static str, Bound<'_, PyTuple>, usize)>> {
    circuit::gate_table().map(|(name, angles, qubits)| Ok((name, PyTuple::new(py, angles)?, qubits))).collect()
}

#[pyfunction]
fn check_unitary(entries: Bound<'_, PyAny>) -> Result<()> {
    Ok(circuit::check_unitary(&entries.extract::<Vec<_>>()?).map(drop)?)
}

/// The last of some nodes as Python would write it. A symbol is written by `str`, and a number by `repr`.
#[pyfunction]
fn formula(nodes: Vec<Bound<'_, PyTuple>>, longest: usize) -> Result<String> {
    let mut names = Vec::new();
    let mut value_of = |node| {
        value_of(node, |symbol| {
            names.push(symbol.str()?.to_string());
            Ok(Value::Feature(names.len() - 1))
        })
    };
    let values = nodes.iter().map(&mut value_of).collect::<Result<Vec<_>>>()?;
    let leaf = |value| match value {
        Value::Feature(index) => names[index].clone(),
        constant => constant.to_string(),
    };
    Ok(circuit::formula(&values, &leaf, longest))
}

fn value_of(node: &Bound<'_, PyTuple>, symbol: impl FnOnce(Bound<'_, PyAny>) -> Result<Value>) -> Result<Value> {
    match node.get_item(0)?.extract::<&str>()? {
        "constant" => Ok(Value::Constant(node.get_item(1)?.extract()?)),
        "symbol" => symbol(node.get_item(1)?),
        function => {
            let operands =
                node.iter().skip(1).map(|index| index.extract().map(Angle::at)).collect::<PyResult<Vec<_>>>()?;
            Ok(Value::application(function.parse()?, &operands)?)
        }
    }
}

#[pyclass(frozen)]
struct Checkpoint(circuit::Checkpoint);

/// A circuit that is being built. Its copies and encodings share what it holds until it changes.
#[pyclass]
struct Circuit(Arc<circuit::Circuit>);

impl From<circuit::Circuit> for Circuit {
    fn from(circuit: circuit::Circuit) -> Self {
        Self(Arc::new(circuit))
    }
}

#[pymethods]
impl Circuit {
    #[new]
    fn new(num_qubits: usize, big_endian: bool, start: Option<&Encoding>) -> Result<Self> {
        let circuit = circuit::Circuit::new(num_qubits, 0, 0)?;
        let circuit = if big_endian { circuit.with_big_endian_order() } else { circuit };
        Ok(start.iter().try_fold(circuit, |circuit, start| circuit.with_start(start.source.clone()))?.into())
    }

    /// The circuit that an encoding is, if it is one.
    #[staticmethod]
    fn of(encoding: &Encoding) -> Option<Self> {
        if let qdp_core::Encoding::Circuit(circuit) = &encoding.source { Some(Self(circuit.clone())) } else { None }
    }

    fn encoding(&self) -> Encoding {
        qdp_core::Encoding::Circuit(self.0.clone()).into()
    }

    fn declare_features(&mut self, count: usize) -> Result<()> {
        Ok(Arc::make_mut(&mut self.0).declare_features(count)?)
    }

    fn declare_weights(&mut self, name: &str, shape: Vec<usize>) -> Result<()> {
        Ok(Arc::make_mut(&mut self.0).declare_weights(name, &shape).map(drop)?)
    }

    /// Returns the node's index. A symbol declares its block.
    fn add(&mut self, node: Bound<'_, PyTuple>) -> Result<usize> {
        let circuit = Arc::make_mut(&mut self.0);
        let value = value_of(&node, |symbol| {
            Ok(match symbol.extract::<(Option<String>, Vec<usize>, usize)>()? {
                (Some(name), shape, offset) => Value::Weight(circuit.declare_weights(&name, &shape)?.start + offset),
                (None, shape, column) => {
                    circuit.declare_features(shape.iter().product()).map(|()| Value::Feature(column))?
                }
            })
        })?;
        Ok(circuit.add(value)?.index())
    }

    #[allow(clippy::too_many_arguments)]
    fn push(
        &mut self,
        name: &str,
        angles: Vec<u32>,
        qubits: Vec<usize>,
        controls: Vec<(usize, bool)>,
        inverted: bool,
        word: String,
        matrix: Bound<'_, PyAny>,
        when: Vec<(usize, bool)>,
        postselect: Option<bool>,
        shape: Vec<usize>,
    ) -> Result<()> {
        let mut gate = Gate::new(name, &angles.into_iter().map(Angle::at).collect::<Vec<_>>(), &qubits);
        (gate.controls, gate.inverted, gate.word, gate.matrix) = (controls, inverted, word, matrix.extract()?);
        (gate.when, gate.postselect, gate.shape) = (when, postselect, shape);
        Ok(Arc::make_mut(&mut self.0).push(gate).map(drop)?)
    }

    /// `other` must be another object than this one.
    fn append(
        &mut self,
        other: &Self,
        qubits: Vec<usize>,
        controls: Vec<(usize, bool)>,
        when: Vec<(usize, bool)>,
    ) -> Result<()> {
        Ok(Arc::make_mut(&mut self.0).append_when(&other.0, &qubits, &controls, &when).map(drop)?)
    }

    fn checkpoint(&self) -> Checkpoint {
        Checkpoint(self.0.checkpoint())
    }

    fn roll_back(&mut self, checkpoint: &Checkpoint) {
        Arc::make_mut(&mut self.0).roll_back(checkpoint.0);
    }

    fn copy(&self) -> Self {
        Self(self.0.clone())
    }

    fn inverse(&self) -> Result<Self> {
        Ok(self.0.inverse()?.into())
    }

    fn bind(&self, weights: Vec<f64>) -> Result<Self> {
        Ok(self.0.bind(&weights)?.into())
    }

    fn with_noise(&self, rates: [Option<u32>; 3]) -> Result<Self> {
        Ok(self.0.with_noise(rates.map(|rate| rate.map(Angle::at)))?.into())
    }

    fn __len__(&self) -> usize {
        self.0.gates().len()
    }

    #[getter]
    fn big_endian(&self) -> bool {
        self.0.is_big_endian()
    }

    #[getter]
    fn start(&self) -> Option<Encoding> {
        self.0.start().cloned().map(Encoding::from)
    }

    #[getter]
    fn num_features(&self) -> usize {
        self.0.num_features()
    }

    #[getter]
    fn num_bits(&self) -> usize {
        self.0.num_bits()
    }

    /// The index and the name of the first gate that is noise, a reset or a measurement.
    fn first_channel(&self) -> Option<(usize, &str)> {
        self.0.first_channel().map(|(index, gate)| (index, &gate.name[..]))
    }

    /// The name and the shape of each block of weights, from the one with this index on.
    fn blocks<'py>(&self, py: Python<'py>, first: usize) -> PyResult<Vec<(&str, Bound<'py, PyTuple>)>> {
        self.0.blocks().iter().skip(first).map(|block| Ok((&block.name[..], PyTuple::new(py, &block.shape)?))).collect()
    }

    fn nodes<'py>(&self, py: Python<'py>) -> PyResult<Vec<Bound<'py, PyAny>>> {
        let (blocks, named) = (self.0.blocks(), self.blocks(py, 0)?);
        let node = |value: &Value| match *value {
            Value::Constant(number) => ("constant", number).into_bound_py_any(py),
            Value::Feature(column) => ("symbol", (py.None(), (self.0.num_features(),), column)).into_bound_py_any(py),
            Value::Weight(number) => {
                let index = blocks.partition_point(|block| block.numbers.end <= number);
                ("symbol", (named[index].0, &named[index].1, number - blocks[index].numbers.start))
                    .into_bound_py_any(py)
            }
            Value::Unary(function, a) => (function.name(), a.index()).into_bound_py_any(py),
            Value::Binary(function, a, b) => (function.name(), a.index(), b.index()).into_bound_py_any(py),
        };
        self.0.values().iter().map(node).collect()
    }

    /// Each gate as the arguments of `push`.
    fn gates<'py>(&self, py: Python<'py>) -> PyResult<Vec<Bound<'py, PyAny>>> {
        let fields = |gate: &Gate| {
            let angles = PyTuple::new(py, gate.angles.iter().map(|angle| angle.index()))?;
            let (qubits, controls) = (PyTuple::new(py, &gate.qubits)?, PyTuple::new(py, &gate.controls)?);
            let (name, matrix) = (pyo3::types::PyString::intern(py, &gate.name), PyTuple::new(py, &gate.matrix)?);
            (
                name,
                angles,
                qubits,
                controls,
                gate.inverted,
                &gate.word,
                matrix,
                PyTuple::new(py, &gate.when)?,
                gate.postselect,
                PyTuple::new(py, &gate.shape)?,
            )
                .into_bound_py_any(py)
        };
        self.0.gates().iter().map(fields).collect()
    }

    fn drawing(&self) -> String {
        self.0.drawing()
    }
}
