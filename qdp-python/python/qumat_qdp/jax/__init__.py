"""Differentiable circuits and encodings for JAX. They run inside its compiled programs, in its buffers."""

from qumat_qdp._versions import require

require("jax")

import contextlib
import math
from collections.abc import Callable, Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from qumat_qdp._arguments import precision_name
from qumat_qdp._arrays.sequences import check_flattened_width
from qumat_qdp._arrays.sizes import rows_shape
from qumat_qdp._circuits.axes import Axes, check_weight_axes, kept_axes, side_by_side, weight_axes
from qumat_qdp._circuits.circuit import Circuit
from qumat_qdp._circuits.readouts import as_matrices, density_spec, expectation_spec, is_drawn, probabilities_spec
from qumat_qdp._circuits.values import is_by_name, weight_blocks
from qumat_qdp._encodings import EncodingMethod, discrete_name, parse_spec, spec_of, state_qubits_and_method
from qumat_qdp._errors import InvalidInputError
from qumat_qdp._fisher import checking_spec
from qumat_qdp.jax._calls import run
from qumat_qdp.jax._fisher import fisher
from qumat_qdp.jax._handlers import Call
from qumat_qdp.jax._seeds import row_seeds

__all__ = ["density_matrices", "encode", "expectation", "probabilities", "quantum_fisher"]


def encode(
    x: Any,
    num_qubits: int | Circuit | None = None,
    encoding_method: EncodingMethod = "amplitude",
    *,
    weights: Any = None,
    precision: str | None = None,
    check: bool = True,
) -> jax.Array:
    """Encode each row of `x` as a state, and carry gradients back to `x` and `weights`.

    Args:
        x: A JAX or NumPy array. A 1-D array is one sample, except for "basis", where it is one index per row. Axes
            after the first are flattened. None is for a circuit that reads no row: it gives one, or as many as the
            weights have.
        num_qubits: From 1 to 30. A circuit needs no number, and may stand in its place.
        encoding_method: "amplitude", "angle", "basis", "phase", "iqp", "iqp-z", a feature map or a circuit. The basis
            encodings have no gradient, so they refuse to be differentiated by `x`.
        weights: The values of a circuit's weights: an array or list of the declared shape, or a mapping from each
            block's name to one. A block may have a leading axis with an entry for each row.
        precision: "float32" for complex64 states, or "float64" for complex128, which needs `jax_enable_x64`. None is
            "float64" if `x` or a JAX array of weights is float64 or complex128, and otherwise "float32".
        check: Whether a bad row raises. Under `jit` the error is JAX's own, and comes when the result is used. If
            False, that row's state and gradient are NaN, and the program does not wait for the GPU.

    Returns:
        States with the shape (rows, 2**num_qubits).
    """
    num_qubits, method = state_qubits_and_method(num_qubits, encoding_method)
    return _run(x, num_qubits, method, "", weights, precision, check)


def expectation(
    x: Any,
    circuit: Circuit,
    observables: Any = None,
    *,
    weights: Any = None,
    shots: int | None = None,
    trajectories: int | None = None,
    seed: Any = None,
    precision: str | None = None,
    check: bool = True,
) -> jax.Array:
    """Return real expectation values with the shape (rows, observables), without holding the rows' states.

    `observables`, `shots`, `trajectories` and the axes that are kept are as for `QdpEngine.expectation`. The
    derivatives of an estimate from shots are those of its mean. `seed` is a key, which may be traced, or an integer
    that gives the engine's draws. None takes a random one, except under `jit` or `vmap`. The other arguments are as
    for `encode`.
    """
    readout = expectation_spec(circuit, observables, shots, trajectories)
    return _run(x, circuit.num_qubits, circuit, readout, weights, precision, check, seed)


def probabilities(
    x: Any,
    circuit: Circuit,
    qubits: Iterable[int | str] | None = None,
    *,
    weights: Any = None,
    shots: int | None = None,
    trajectories: int | None = None,
    seed: Any = None,
    precision: str | None = None,
    check: bool = True,
) -> jax.Array:
    """Return the probability of each outcome of `qubits`, with the shape (rows, 2**len(qubits)).

    `qubits` and the outcomes are as in `QdpEngine.probabilities`, and the other arguments are as for `expectation`.
    """
    readout = probabilities_spec(circuit, qubits, shots, trajectories)
    return _run(x, circuit.num_qubits, circuit, readout, weights, precision, check, seed)


def density_matrices(
    x: Any,
    circuit: Circuit,
    qubits: Iterable[int] | None = None,
    *,
    weights: Any = None,
    trajectories: int | None = None,
    seed: Any = None,
    precision: str | None = None,
    check: bool = True,
) -> jax.Array:
    """Return the matrices of `QdpEngine.density_matrices`, with gradients. The arguments are as for `expectation`."""
    readout = density_spec(circuit, qubits, trajectories)
    return as_matrices(_run(x, circuit.num_qubits, circuit, readout, weights, precision, check, seed))


def quantum_fisher(
    x: Any, circuit: Circuit, *, weights: Any = None, precision: str | None = None, check: bool = True
) -> jax.Array:
    """Return the matrices of `QdpEngine.quantum_fisher`, with gradients. The arguments are as for `expectation`."""
    readout = checking_spec(circuit)
    return _run(x, circuit.num_qubits, circuit, readout, weights, precision, check, run=fisher)


def _run(
    x: Any,
    num_qubits: int,
    method: EncodingMethod,
    readout: str,
    weights: Any,
    precision: str | None,
    check: bool,
    seed: Any = None,
    run: Callable[..., Any] = run,
) -> jax.Array:
    spec = spec_of(method)
    if not isinstance(method, Circuit) and weights is not None:
        raise InvalidInputError(f"only a circuit has weights, and {method!r} is not one")
    shapes, row_width = (method.weight_shapes, method._builder.row_width) if isinstance(method, Circuit) else ({}, 1)
    if x is None and row_width:
        raise InvalidInputError("x is None, but only a circuit without features or a start needs no rows")
    if weights is not None:
        weights = {name: _stacked(weights[name]) for name in weights} if is_by_name(weights) else _stacked(weights)
    blocks = weight_blocks(shapes, weights, True)
    axes = weight_axes(shapes, blocks)
    has_rows = x is not None
    x = x if has_rows else np.empty((*(axes if readout and axes else [math.prod(axes)]), 0), np.float32)
    x = _on_host("x", x)
    is_discrete = bool(discrete_name(spec))
    if is_discrete or not _would_be_rounded(x):
        x = _array("x", x, is_discrete)
    if precision is None:
        dtypes = [array.dtype for array in (x, *blocks) if isinstance(array, jax.Array)]
        precision = "float64" if np.float64 in dtypes or np.complex128 in dtypes else "float32"
    elif (precision := precision_name(precision)) != jax.dtypes.canonicalize_dtype(precision).name:
        raise InvalidInputError("precision='float64' needs JAX's 64-bit types: set jax_enable_x64")
    encoding = parse_spec(spec)
    if kept := kept_axes(x.shape, row_width) if readout else ():
        x = x.reshape(math.prod(kept), row_width)
    check_flattened_width(x.shape, encoding, num_qubits)
    if x.ndim != 2:
        x = x.reshape(rows_shape(x.shape, encoding.takes_column))
    if axes and has_rows:
        check_weight_axes(shapes, blocks, len(x), kept)
    call = Call(num_qubits, spec, readout, precision, bool(check))
    point = x if isinstance(x, jax.Array) else _unrounded(x), _joined(shapes, blocks, axes)
    result: jax.Array = run(call, *point, row_seeds(seed, *point)) if is_drawn(readout) else run(call, *point)
    return result.reshape(*kept, *result.shape[1:]) if kept else result


def _would_be_rounded(values: Any) -> bool:
    is_double = isinstance(values, np.ndarray) and values.dtype == np.float64
    return is_double and jax.dtypes.canonicalize_dtype(np.float64) != np.float64


def _unrounded(values: Any) -> jax.Array:
    """Keep NumPy's float64 without JAX's 64-bit types. A large angle, such as a product of two, needs the digits."""
    with jax.enable_x64(True):
        return jnp.asarray(values)


def _stacked(block: Any) -> Any:
    """Return a list that holds JAX values as one array. NumPy could not take them while they are traced."""
    is_list = isinstance(block, list | tuple) and any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(block))
    return _array("the weights", block) if is_list else block


def _on_host(name: str, values: Any) -> Any:
    """Return values that hold no JAX array as a NumPy array, if they make one."""
    if not any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(values)):
        if np.ma.is_masked(values):
            raise InvalidInputError(f"{name} has masked values: fill them")
        with contextlib.suppress(TypeError, ValueError, RuntimeError):
            return np.asarray(values)
    return values


def _array(name: str, values: Any, is_discrete: bool = False) -> jax.Array:
    # Outside `jit`, JAX takes longer to find that nothing is to be done than a small batch takes.
    if isinstance(values, jax.Array) and values.dtype == np.float32:
        return values
    values = _on_host(name, values)
    if isinstance(values, np.ndarray) and values.dtype.kind in ("iuf" if is_discrete else "iu"):
        narrow = jax.dtypes.canonicalize_dtype(values.dtype)
        if narrow != values.dtype and not np.array_equal(values.astype(narrow), values, equal_nan=True):
            raise InvalidInputError(f"{name} has values that do not fit JAX's {narrow}: set jax_enable_x64")
    try:
        array = jnp.asarray(values)
    except (TypeError, ValueError, OverflowError) as error:
        raise InvalidInputError(f"{name} must be an array of numbers: {error}") from None
    # The kernels read no float8 and no 4-bit integers.
    return array.astype(np.float32) if array.dtype.kind not in "biuc" and array.dtype.itemsize == 1 else array


def _joined(shapes: dict[str, tuple[int, ...]], blocks: list[Any], axes: Axes) -> Any:
    """Return all the weights as one row, or as one for each row."""
    if not blocks:
        return jnp.empty((1, 0), np.float32)
    if all(map(_would_be_rounded, blocks)):
        return _unrounded(side_by_side(np, shapes, blocks, axes))
    arrays = [_array("the weights", block) for block in blocks]
    if any(array.dtype != arrays[0].dtype for array in arrays):
        # Promoting integers to a narrow float would round them.
        arrays = [array.astype(jax.dtypes.canonicalize_dtype(np.float64)) for array in arrays]
    return side_by_side(jnp, shapes, arrays, axes)
