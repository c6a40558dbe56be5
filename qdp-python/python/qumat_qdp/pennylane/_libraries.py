"""Runs a circuit on the arrays of NumPy and autograd, torch or JAX, so that their own gradients pass through."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

import autograd.numpy
import numpy as np
import pennylane as qml
from autograd.extend import Box, defjvp, defvjp, primitive
from autograd.tracer import getval

from qumat_qdp import _host_calls
from qumat_qdp._arrays.tensors import is_torch_tensor
from qumat_qdp._circuits.circuit import Circuit
from qumat_qdp._circuits.constants import is_traced
from qumat_qdp._circuits.readouts import density_spec, expectation_spec, outcome_bits, probabilities_spec, samples_spec
from qumat_qdp._circuits.torch_calls import values_of
from qumat_qdp._engine import QdpEngine
from qumat_qdp._errors import InvalidInputError
from qumat_qdp._placement import engine_for_host, stays_on_cpu
from qumat_qdp.pennylane._autograd import run_on_host, stacked

HOST_VALUES = (float, int, complex, np.ndarray, np.generic)
_SPECS: dict[str, Callable[..., str]] = {
    "expectation": expectation_spec,
    "probabilities": probabilities_spec,
    "density_matrices": density_spec,
}


class Readout(NamedTuple):
    """One of the engine's methods, and what it takes after the circuit. "bits" is `sample` with each bit apart."""

    function: str
    arguments: tuple[Any, ...] = ()
    shots: int | None = None
    # PennyLane's operations that come before it.
    basis: tuple[Any, ...] = ()


STATES = Readout("encode")
# Gives a read-out with the shape (values,), or (rows, values) for a batch.
Run: TypeAlias = Callable[[Readout], Any]


class Draws(NamedTuple):
    """What a call that is random takes from its device."""

    # Gives an integer, or if it is told that the call is JAX's, perhaps a key.
    next_seed: Callable[[bool], Any]
    trajectories: int | None


def on_host(value: Any) -> Any:
    """Return a value that is not traced as a NumPy array."""
    return values_of(value) if is_torch_tensor(value) else np.asarray(value)


def values_if_known(value: Any) -> Any:
    """Return a value as a NumPy array, without its gradient, or None if JAX traces it."""
    value = getval(value)
    return on_host(value) if is_torch_tensor(value) or not is_traced(value) else None


class Library:
    """The arrays of one library. `xp` has its functions, by NumPy's names."""

    xp: Any
    precision: str
    draws: Draws | None = None
    # What the library itself takes to compile a call of a circuit that is new.
    new_circuit_ns = 0

    def is_on_cpu(self) -> bool:
        """Return whether the circuit runs on the CPU."""
        raise NotImplementedError

    def array(self, value: Any) -> Any:
        """Return a value as one of the library's arrays, in the place where the circuit runs."""
        raise NotImplementedError

    def run(self, circuit: Circuit, readout: Readout, rows: Any, weights: Any) -> Any:
        """Return what is read out of each row. `weights` is None, flat, or has one flat set for each row."""
        raise NotImplementedError

    def _options(self, readout: Readout) -> dict[str, Any]:
        """Return the arguments of a read-out that is random."""
        if self.draws is None or readout is STATES:
            return {}
        given = {"shots": readout.shots, "trajectories": self.draws.trajectories}
        options = {name: value for name, value in given.items() if value is not None}
        return options and options | {"seed": self.draws.next_seed(isinstance(self, Jax))}

    def tally(self, indices: Any, weights: Any, length: int) -> Any:
        """Return the sum of the weights that have each index."""
        return np.bincount(indices, weights, length)

    def product(self, vectors: Any, matrices: Any) -> Any:
        """Return `vectors @ matrices`."""
        return self.xp.matmul(vectors, matrices)

    def transposed(self, array: Any, axes: list[int]) -> Any:
        """Return an array with its axes in another order."""
        return self.xp.transpose(array, axes)

    def marked(self, result: Any) -> Any:
        """Return a read-out as the kind of array that `default.qubit` would go on with."""
        return result

    def sparse_product(self, matrix: Any, vectors: Any) -> Any:
        """Return a SciPy sparse matrix times each column of `vectors`."""
        entries = matrix.tocoo()
        rows, columns = (self.array(indices.astype(np.int64)) for indices in (entries.row, entries.col))
        return self._sums(self.array(entries.data)[:, None] * vectors[columns], rows, matrix.shape[0])

    def _sums(self, terms: Any, rows: Any, count: int) -> Any:
        """Return `count` rows, each the sum of the terms that `rows` assigns to it."""
        raise NotImplementedError

    def columns(self, results: Any) -> Sequence[Any]:
        """Return the slices of an array along its last axis."""
        return [results[..., k] for k in range(results.shape[-1])]

    def returned(self, result: Any) -> Any:
        """Return a result where the caller's arrays are."""
        return result

    def joined(self, values: Sequence[Any], rows: tuple[int, ...]) -> Any:
        """Return arrays that all begin with the axes `rows` as one, with their other axes flattened side by side."""
        if all(getattr(value, "ndim", 0) == len(rows) for value in values):
            return self._stacked(values, len(rows))
        sizes = [math.prod(getattr(value, "shape", ())[len(rows) :]) for value in values]
        flat = [self.xp.reshape(value, (*rows, size)) for value, size in zip(values, sizes, strict=True)]
        return self.xp.concatenate(flat, len(rows))

    def _stacked(self, values: Sequence[Any], last_axis: int) -> Any:
        return self.xp.stack(values, last_axis)


def _spec(circuit: Circuit, readout: Readout, options: dict[str, Any]) -> str:
    if readout is STATES:
        return ""
    if readout.function in ("sample", "bits"):
        return samples_spec(circuit, qubits=readout.arguments[0], **options)
    return _SPECS[readout.function](circuit, *readout.arguments, **options)


def _as_bits(samples: Any, readout: Readout) -> Any:
    """Return each row's bits, shot by shot. The first qubit is an outcome's highest bit."""
    count = len(readout.arguments[0])
    return outcome_bits(samples, count)[..., ::-1].reshape(len(samples), (readout.shots or 0) * count)


class Host(Library):
    """NumPy's arrays and autograd's boxes. Results are PennyLane's tensors, unless `requires_grad` is None."""

    xp = autograd.numpy

    def __init__(self, engine: QdpEngine, requires_grad: bool | None = None) -> None:
        self._engine, self.requires_grad, self.precision = engine, requires_grad, engine.precision

    def is_on_cpu(self) -> bool:
        return stays_on_cpu(self._engine)

    def array(self, value: Any) -> Any:
        return value if isinstance(value, Box) else np.asarray(value)

    def run(self, circuit: Circuit, readout: Readout, rows: Any, weights: Any) -> Any:
        if np.iscomplexobj(getval(weights)):
            raise InvalidInputError("an angle must be a real number, got a complex one")
        options = self._options(readout)
        seed = options.pop("seed", 0)
        result = run_on_host(self._engine, rows, circuit, _spec(circuit, readout, options), weights, seed)
        return _as_bits(result, readout) if readout.function == "bits" else result

    def marked(self, result: Any) -> Any:
        return result if self.requires_grad is None else _as_tensor(result, self.requires_grad)

    def returned(self, result: Any) -> Any:
        return result[()] if self.requires_grad is None and type(result) is np.ndarray else self.marked(result)

    def columns(self, results: Any) -> Sequence[Any]:
        return list(results.T)

    def _stacked(self, values: Sequence[Any], last_axis: int) -> Any:
        return stacked(*values)

    def sparse_product(self, matrix: Any, vectors: Any) -> Any:
        return _sparse_product(matrix, vectors)


@primitive  # type: ignore[untyped-decorator]
def _as_tensor(array: Any, requires_grad: bool) -> Any:
    return qml.numpy.tensor(array, requires_grad=requires_grad, copy=None)


@primitive  # type: ignore[untyped-decorator]
def _sparse_product(matrix: Any, vectors: Any) -> Any:
    return matrix @ vectors


defvjp(_as_tensor, lambda *_: lambda grad: grad)
defjvp(_as_tensor, lambda tangent, *_: tangent)
defjvp(_sparse_product, "same", argnums=[1])
defvjp(_sparse_product, lambda _, matrix, vectors: lambda grad: _sparse_product(matrix.T, grad), argnums=[1])


def flat(result: Any) -> Any:
    """Return a read-out with each row's density matrix, if it has one, line by line."""
    return result if result.ndim == 2 else result.reshape(len(result), result.shape[-1] ** 2)


class _WithFunctions(Library):
    """A library for which QDP has a module of functions."""

    _functions: Any

    def run(self, circuit: Circuit, readout: Readout, rows: Any, weights: Any) -> Any:
        function = getattr(self._functions, readout.function)
        options = self._options(readout)
        result = function(rows, circuit, *readout.arguments, weights=weights, precision=self.precision, **options)
        return flat(result)


class Torch(_WithFunctions):
    """torch's tensors. The circuit runs where they are, unless `backend` names another place."""

    def __init__(self, values: Iterable[Any], precision: str, backend: str) -> None:
        import torch

        from qumat_qdp import torch as functions

        self.xp, self._functions, self.precision = torch, functions, precision
        gpus = (value.device for value in values if isinstance(value, torch.Tensor) and not value.is_cpu)
        self._home = next(gpus, torch.device("cpu"))
        self._place = self._home if backend in ("auto", self._home.type) else torch.device(backend)

    def is_on_cpu(self) -> bool:
        return self._place.type == "cpu"

    def array(self, value: Any) -> Any:
        if isinstance(value, self.xp.Tensor):
            return value.to(self._place)
        return self.xp.from_numpy(np.array(value)).to(self._place)

    def joined(self, values: Sequence[Any], rows: tuple[int, ...]) -> Any:
        if self._home.type != "cpu" and len({value.device for value in values}) > 1:
            values = [self.array(value) for value in values]
        return self.array(super().joined(values, rows))

    def product(self, vectors: Any, matrices: Any) -> Any:
        # In double precision a GPU never rounds the factors to TF32.
        return vectors.to(self.xp.complex128) @ matrices.to(self.xp.complex128)

    def transposed(self, array: Any, axes: list[int]) -> Any:
        return array.permute(axes)

    def columns(self, results: Any) -> Sequence[Any]:
        # The views that `unbind` gives cannot be changed in place. torch 2.11 cannot `vmap` the quicker way to copy.
        if self.xp._C._are_functorch_transforms_active():
            return [column.clone() for column in results.unbind(-1)]
        return self.xp.unbind_copy(results, -1)  # type: ignore[no-any-return]

    def _sums(self, terms: Any, rows: Any, count: int) -> Any:
        # Unlike `index_add`, this adds in a fixed order on a GPU.
        return terms.new_zeros(count, terms.shape[1]).index_put((rows,), terms, accumulate=True)

    def returned(self, result: Any) -> Any:
        return result if self._place is self._home else result.to(self._home)


class Jax(_WithFunctions):
    """JAX's arrays and tracers. The circuit runs where JAX puts the computation."""

    new_circuit_ns = 15_000_000

    def __init__(self, precision: str) -> None:
        import jax

        from qumat_qdp import jax as functions

        self.xp, self._functions = jax.numpy, functions
        self.precision = jax.dtypes.canonicalize_dtype(precision).name

    def is_on_cpu(self) -> bool:
        import jax

        return jax.default_backend() == "cpu"

    def array(self, value: Any) -> Any:
        return self.xp.asarray(value)

    def run(self, circuit: Circuit, readout: Readout, rows: Any, weights: Any) -> Any:
        if readout.function == "bits":
            return self._bits(circuit, readout, rows, weights)
        if readout.function != "sample":
            return super().run(circuit, readout, rows, weights)
        from jax import random, vmap

        # JAX has no 64-bit integers for the core's samples. Its counts in a random order are the same.
        shots, seed = readout.shots, self._options(readout)["seed"]
        shares = super().run(circuit, readout._replace(function="probabilities"), rows, weights)
        outcomes = self.xp.arange(shares.shape[1])
        samples: Any = vmap(lambda counts: self.xp.repeat(outcomes, counts, total_repeat_length=shots))
        return random.permutation(seed, samples(self.xp.round(shares * shots).astype(int)), 1, independent=True)

    def _bits(self, circuit: Circuit, readout: Readout, rows: Any, weights: Any) -> Any:
        """Outcomes that are too many to count come from an engine, by a callback."""
        import jax

        options = self._options(readout)
        key, backend = options.pop("seed"), "cpu" if self.is_on_cpu() else "auto"
        engine, spec = engine_for_host(self.precision, backend), _spec(circuit, readout, options)
        # A refusal from within a callback could not be caught.
        _host_calls.placed(engine, rows, circuit, spec, weights)

        def draw(rows: Any, weights: Any, halves: Any) -> Any:
            weights, seed = (
                None if weights is None else np.asarray(weights),
                int.from_bytes(np.asarray(halves).tobytes()),
            )
            return _as_bits(_host_calls.run(engine, np.asarray(rows), circuit, spec, weights, seed), readout)

        result = jax.ShapeDtypeStruct((len(rows), options["shots"] * len(readout.arguments[0])), np.uint8)  # type: ignore[no-untyped-call]
        halves = jax.random.bits(key, (2,), np.uint32)
        return jax.pure_callback(draw, result, rows, weights, halves, vmap_method="sequential")

    def tally(self, indices: Any, weights: Any, length: int) -> Any:
        return self.xp.bincount(indices, weights, length=length)

    def product(self, vectors: Any, matrices: Any) -> Any:
        return self.xp.matmul(vectors, matrices, precision="highest")

    def _sums(self, terms: Any, rows: Any, count: int) -> Any:
        return self.xp.zeros((count, terms.shape[1]), terms.dtype).at[rows].add(terms)
