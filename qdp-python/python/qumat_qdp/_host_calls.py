"""A circuit's results and gradients as NumPy arrays, on either backend, for the adapters to other libraries.

`rows` has the shape (rows, width). `weights` is all the blocks, flattened and joined, with the shape (weights,) or
(rows, weights). `readout` is a spec from `_circuits.readouts`, or "" for the states. Derivatives through
trajectories need the `seed` and the `first_row` that the result had.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from qumat_qdp import _native
from qumat_qdp._arrays.results import new_result
from qumat_qdp._circuits.circuit import Circuit
from qumat_qdp._circuits.readouts import is_complex, is_drawn
from qumat_qdp._encodings import parse_spec
from qumat_qdp._engine import QdpEngine
from qumat_qdp._placement import gpu_engine, prefers_gpu
from qumat_qdp._tangents import NUMPY, Arrays, along


class Derived(NamedTuple):
    """The core's circuit for the derivative of another. Its rows are not checked, since that one's have been."""

    spec: str
    num_qubits: int


def run(
    engine: QdpEngine,
    rows: NDArray[Any],
    circuit: Circuit | Derived,
    readout: str,
    weights: NDArray[Any] | None,
    seed: int = 0,
    first_row: int = 0,
    out: NDArray[Any] | None = None,
) -> NDArray[Any]:
    """Return what is read out of each row's state. A bad row raises.

    A read-out numbers the rows from `first_row`, and fills `out` if that is given.
    """
    (engine, executable), checks = placed(engine, rows, circuit, readout, weights), not isinstance(circuit, Derived)
    if not readout:
        return executable.encode(rows, weights, engine._stream_handle(), checks).to_numpy()
    dtype, count = executable.output_layout()
    result: NDArray[Any] = new_result(None, (len(rows), count), dtype)[0] if out is None else out
    executable.run(rows, weights, result, engine._stream_handle(), checks, seed, None, first_row)
    return result


def pull_back(
    engine: QdpEngine,
    rows: NDArray[Any],
    circuit: Circuit | Derived,
    readout: str,
    weights: NDArray[Any] | None,
    grad: NDArray[Any],
    seed: int = 0,
    first_row: int = 0,
) -> tuple[NDArray[Any], NDArray[Any] | None]:
    """Return the gradients of `Re Σ conj(grad) · run(...)` by the rows and the weights, in their shapes."""
    real = np.dtype(engine.precision)
    complex_ = np.result_type(real, np.complex64)
    grad = np.ascontiguousarray(grad, complex_ if is_complex(readout) else real)
    grad_rows = np.zeros(rows.shape, complex_ if np.iscomplexobj(rows) else real)
    grad_weights = None if weights is None else np.zeros(weights.shape, real)
    engine, executable = placed(engine, rows, circuit, readout, weights, True)
    executable.backward(rows, weights, grad, grad_rows, grad_weights, engine._stream_handle(), None, seed, first_row)
    return grad_rows, grad_weights


def push_forward(
    engine: QdpEngine,
    rows: Any,
    circuit: Circuit | Derived,
    readout: str,
    weights: Any,
    direction: tuple[Any, Any],
    arrays: Arrays = NUMPY,
    run: Callable[..., Any] = run,
    seed: int = 0,
    first_row: int = 0,
) -> Any:
    """Return the derivative of `run(...)` as the rows and the weights move, of which one may stay, with None.

    A library that differentiates NumPy's arrays gives its own `arrays` and `run`.
    """

    def run_derived(spec: str, num_qubits: int, rows: Any, weights: Any) -> Any:
        weights = None if not weights.shape[1] else weights[0] if len(weights) == 1 else weights
        return run(
            engine, rows, Derived(spec, num_qubits), readout, weights, *((seed, first_row) if is_drawn(readout) else ())
        )

    def with_two_axes(array: Any) -> Any:
        return array if array is None or array.ndim == 2 else array[None]

    if not np.can_cast(engine.precision, rows.dtype) or rows.dtype.kind not in "fc":
        rows = rows * np.ones(1, engine.precision)
    point = rows, np.empty((1, 0)) if weights is None else with_two_axes(weights)
    call = _spec_of(circuit), circuit.num_qubits, readout
    return along(arrays, run_derived, call, point, (direction[0], with_two_axes(direction[1])))


def _spec_of(circuit: Circuit | Derived) -> str:
    return circuit.spec if isinstance(circuit, Derived) else circuit._spec


def placed(
    engine: QdpEngine,
    rows: NDArray[Any],
    circuit: Circuit | Derived,
    readout: str,
    weights: NDArray[Any] | None,
    backward: bool = False,
) -> tuple[QdpEngine, _native.Executable]:
    """Return the engine and the executable that run arrays of these shapes, or refuse the circuit."""
    by_row = weights is not None and weights.ndim == 2
    request = parse_spec(_spec_of(circuit)), circuit.num_qubits, rows.shape[1], readout, by_row
    executable = engine._compile(*request)
    if engine._chooses and prefers_gpu(functools.partial(executable.estimate, len(rows), backward)):
        engine = gpu_engine(engine.precision)
        executable = engine._compile(*request)
    return engine, executable
