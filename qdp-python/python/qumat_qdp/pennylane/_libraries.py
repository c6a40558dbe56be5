"""Runs a circuit on the arrays of NumPy and autograd, torch or JAX, so that their own gradients pass through."""

import math
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, NoReturn

import autograd.numpy
import numpy as np
from autograd.extend import Box, defvjp, defvjp_argnums, primitive
from autograd.tracer import getval

from qumat_qdp import _host_calls
from qumat_qdp._arrays.tensors import is_torch_tensor, needs_grad
from qumat_qdp._circuits.circuit import Circuit
from qumat_qdp._circuits.readouts import expectation_spec, probabilities_spec
from qumat_qdp._circuits.torch_calls import is_transformed, values_of
from qumat_qdp._engine import QdpEngine
from qumat_qdp._errors import InvalidInputError, QdpError

HOST_VALUES = (float, int, complex, np.ndarray, np.generic)


class Readout(NamedTuple):
    """A function that `qumat_qdp.torch` and `qumat_qdp.jax` both have, and what it takes after the circuit."""

    function: str
    arguments: tuple[Any, ...] = ()


def is_traced(value: Any) -> bool:
    """Return whether a value would lose a gradient as a constant, or is not known yet."""
    if type(value) is np.ndarray:
        return value.dtype == object and any(map(is_traced, value.flat))
    if is_torch_tensor(value):
        return needs_grad(value) or is_transformed(value)
    jax = sys.modules.get("jax")
    return isinstance(value, Box) or (jax is not None and isinstance(value, jax.core.Tracer))


def on_host(value: Any) -> Any:
    """Return a value that is not traced as a NumPy array."""
    return values_of(value) if is_torch_tensor(value) else np.asarray(value)


class Library:
    """The arrays of one library. `xp` has its functions, by NumPy's names."""

    xp: Any

    def array(self, value: Any) -> Any:
        """Return a value as one of the library's arrays, in the place where the circuit runs."""
        raise NotImplementedError

    def run(self, circuit: Circuit, readout: Readout, rows: Any, weights: Any) -> Any:
        """Return what is read out of each row. `weights` is None, flat, or has one flat set for each row."""
        raise NotImplementedError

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
            return self.xp.stack(values, len(rows))
        sizes = [math.prod(getattr(value, "shape", ())[len(rows) :]) for value in values]
        flat = [self.xp.reshape(value, (*rows, size)) for value, size in zip(values, sizes, strict=True)]
        return self.xp.concatenate(flat, len(rows))


class Host(Library):
    """NumPy's arrays and autograd's boxes."""

    xp = autograd.numpy

    def __init__(self, engine: QdpEngine) -> None:
        self._engine = engine

    def array(self, value: Any) -> Any:
        return value if isinstance(value, Box) else np.asarray(value)

    def run(self, circuit: Circuit, readout: Readout, rows: Any, weights: Any) -> Any:
        if np.iscomplexobj(getval(weights)):
            raise InvalidInputError("an angle must be a real number, got a complex one")
        specs: dict[str, Callable[..., str]] = {"expectation": expectation_spec, "probabilities": probabilities_spec}
        spec = specs[readout.function](circuit, *readout.arguments) if readout.arguments else ""
        return _run_on_host(rows, weights, self._engine, circuit, spec)

    def columns(self, results: Any) -> Sequence[Any]:
        return list(results.T)

    def sparse_product(self, matrix: Any, vectors: Any) -> Any:
        return _sparse_product(matrix, vectors)


@primitive  # type: ignore[untyped-decorator]
def _sparse_product(matrix: Any, vectors: Any) -> Any:
    return matrix @ vectors


@primitive  # type: ignore[untyped-decorator]
def _run_on_host(rows: Any, weights: Any, engine: QdpEngine, circuit: Circuit, spec: str) -> Any:
    return _host_calls.run(engine, rows, circuit, spec, weights)


@primitive  # type: ignore[untyped-decorator]
def _pull_back(rows: Any, weights: Any, grad: Any, engine: QdpEngine, circuit: Circuit, spec: str) -> Any:
    # autograd's complex gradients are the conjugates of the core's.
    grad_rows, grad_weights = _host_calls.pull_back(engine, rows, circuit, spec, weights, np.conj(grad))
    return grad_rows.conj(), grad_weights


def _vjp(wanted: Sequence[int], result: Any, arguments: Sequence[Any], keywords: Any) -> Callable[[Any], Any]:
    def vjp(grad: Any) -> Any:
        gradients = _pull_back(*arguments[:2], grad, *arguments[2:])
        return [gradients[position] for position in wanted]

    return vjp


def _refuse_second_derivative(*_: Any) -> NoReturn:
    raise QdpError("a second derivative under autograd needs a QNode with max_diff=2")


defvjp(_sparse_product, lambda _, matrix, vectors: lambda grad: _sparse_product(matrix.T, grad), argnums=[1])
defvjp_argnums(_run_on_host, _vjp)
defvjp_argnums(_pull_back, _refuse_second_derivative)


class _Transformable(Library):
    """A library that has `vmap`, and a module of QDP's."""

    _functions: Any
    _vmap: Any
    _precision: str

    def run(self, circuit: Circuit, readout: Readout, rows: Any, weights: Any) -> Any:
        function = getattr(self._functions, readout.function)

        def call(rows: Any, weights: Any) -> Any:
            return function(rows, circuit, *readout.arguments, weights=weights, precision=self._precision)

        if weights is None or weights.ndim == 1:
            return call(rows, weights)
        return self._vmap(call)(rows[:, None], weights)[:, 0]


class Torch(_Transformable):
    """torch's tensors. The circuit runs where they are, unless `backend` names another place."""

    def __init__(self, values: Iterable[Any], precision: str, backend: str) -> None:
        import torch

        from qumat_qdp import torch as functions

        self.xp, self._functions, self._vmap, self._precision = torch, functions, torch.vmap, precision
        gpus = (value.device for value in values if isinstance(value, torch.Tensor) and not value.is_cpu)
        self._home = next(gpus, torch.device("cpu"))
        self._place = self._home if backend in ("auto", self._home.type) else torch.device(backend)

    def array(self, value: Any) -> Any:
        if isinstance(value, self.xp.Tensor):
            return value.to(self._place)
        return self.xp.from_numpy(np.array(value)).to(self._place)

    def joined(self, values: Sequence[Any], rows: tuple[int, ...]) -> Any:
        if len({value.device for value in values}) > 1:
            values = [self.array(value) for value in values]
        return self.array(super().joined(values, rows))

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


class Jax(_Transformable):
    """JAX's arrays and tracers. The circuit runs where JAX puts the computation."""

    def __init__(self, precision: str) -> None:
        import jax

        from qumat_qdp import jax as functions

        self.xp, self._functions, self._vmap = jax.numpy, functions, jax.vmap
        self._precision = jax.dtypes.canonicalize_dtype(precision).name

    def array(self, value: Any) -> Any:
        return self.xp.asarray(value)

    def _sums(self, terms: Any, rows: Any, count: int) -> Any:
        return self.xp.zeros((count, terms.shape[1]), terms.dtype).at[rows].add(terms)
