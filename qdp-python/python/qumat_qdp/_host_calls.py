"""A circuit's results and gradients as NumPy arrays, on either backend, for the adapters to other libraries.

`rows` has the shape (rows, width). `weights` is all the blocks, flattened and joined, with the shape (weights,) or
(rows, weights). `readout` is a spec from `_circuits.readouts`, or "" for the states.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from qumat_qdp import _native
from qumat_qdp._arrays.results import new_result
from qumat_qdp._circuits.circuit import Circuit
from qumat_qdp._encodings import native_encoding
from qumat_qdp._engine import QdpEngine


def run(
    engine: QdpEngine,
    rows: NDArray[Any],
    circuit: Circuit,
    readout: str,
    weights: NDArray[Any] | None,
    seed: int = 0,
    first_row: int = 0,
) -> NDArray[Any]:
    """Return what is read out of each row's state. A bad row raises. A read-out numbers them from `first_row`."""
    executable = _executable(engine, rows, circuit, readout, weights)
    if not readout:
        return executable.encode(rows, weights, engine._stream_handle(), True).to_numpy()
    dtype, count = executable.output_layout()
    result: NDArray[Any] = new_result(None, (len(rows), count), dtype)[0]
    executable.run(rows, weights, result, engine._stream_handle(), True, seed, None, first_row)
    return result


def pull_back(
    engine: QdpEngine,
    rows: NDArray[Any],
    circuit: Circuit,
    readout: str,
    weights: NDArray[Any] | None,
    grad: NDArray[Any],
) -> tuple[NDArray[Any], NDArray[Any] | None]:
    """Return the gradients of `Re Σ conj(grad) · run(...)` by the rows and the weights, in their shapes."""
    real = np.dtype(engine.precision)
    complex_ = np.result_type(real, np.complex64)
    grad = np.ascontiguousarray(grad, real if readout else complex_)
    grad_rows = np.zeros(rows.shape, complex_ if np.iscomplexobj(rows) else real)
    grad_weights = None if weights is None else np.zeros(weights.shape, real)
    executable = _executable(engine, rows, circuit, readout, weights)
    executable.backward(rows, weights, grad, grad_rows, grad_weights, engine._stream_handle())
    return grad_rows, grad_weights


def _executable(
    engine: QdpEngine, rows: NDArray[Any], circuit: Circuit, readout: str, weights: NDArray[Any] | None
) -> _native.Executable:
    by_row = weights is not None and weights.ndim == 2
    return engine._compile(native_encoding(circuit), circuit.num_qubits, rows.shape[1], readout, by_row)
