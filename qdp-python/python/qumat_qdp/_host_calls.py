"""A circuit's results and gradients as NumPy arrays, on either backend, for the adapters to other libraries.

`rows` has the shape (rows, width). `weights` is all the blocks, flattened and joined, with the shape (weights,) or
(rows, weights). `readout` is a spec from `_circuits.readouts`, or "" for the states.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from qumat_qdp._arrays.results import new_result
from qumat_qdp._circuits.circuit import Circuit
from qumat_qdp._circuits.readouts import parse_readout
from qumat_qdp._encodings import native_encoding
from qumat_qdp._engine import QdpEngine


def run(
    engine: QdpEngine, rows: NDArray[Any], circuit: Circuit, readout: str, weights: NDArray[Any] | None, seed: int = 0
) -> NDArray[Any]:
    """Return what is read out of each row's state. A bad row raises."""
    encoding, stages, stream = native_encoding(circuit), _stages(weights, readout, seed), engine._stream_handle()
    if not readout:
        return engine._native.encode(rows, circuit.num_qubits, encoding, stream, True, stages).to_numpy()
    dtype, count = encoding.output_layout(circuit.num_qubits, rows.shape[1], engine.precision, stages)
    result: NDArray[Any] = new_result(None, (len(rows), count), dtype)[0]
    engine._native.encode_into(rows, circuit.num_qubits, encoding, result, stream, True, stages)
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
    encoding, stages, stream = native_encoding(circuit), _stages(weights, readout, 0), engine._stream_handle()
    real = np.dtype(engine.precision)
    complex_ = np.result_type(real, np.complex64)
    grad = np.ascontiguousarray(grad, real if readout else complex_)
    grad_rows = np.zeros(rows.shape, complex_ if np.iscomplexobj(rows) else real)
    grad_weights = None if weights is None else np.zeros(weights.shape, real)
    engine._native.backward(rows, circuit.num_qubits, encoding, grad, grad_rows, None, stream, stages, grad_weights)
    return grad_rows, grad_weights


def _stages(weights: NDArray[Any] | None, readout: str, seed: int) -> Any:
    return weights, parse_readout(readout) if readout else None, seed
