"""The quantum Fisher matrix, for the arrays of any library.

It is 4 Re(<∂ᵢψ|∂ⱼψ> - <∂ᵢψ|ψ><ψ|∂ⱼψ>): four times the real products of the derivative states' parts that are orthogonal
to ψ. Taking those parts first keeps the matrix positive semi-definite, whatever the rounding.
"""

import contextlib
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from qumat_qdp._arguments import MAX_QUBITS
from qumat_qdp._arrays.sizes import check_room
from qumat_qdp._circuits.circuit import Circuit
from qumat_qdp._circuits.readouts import expectation_spec
from qumat_qdp._errors import InvalidInputError, OutOfMemoryError
from qumat_qdp._tangents import NUMPY, Arrays, along

# How many values the derivative states of one piece of work may have, with their rows and weights.
_PIECE_VALUES = 1 << 23
# Several rows share a piece only up to this, on the host, where small arrays stay in the cache.
_CACHED_VALUES = 1 << 18
_MOST_QUBITS = MAX_QUBITS - 1

# Takes a spec, its number of qubits, rows and weights, and gives the states, without a check.
Run = Callable[[str, int, Any, Any], Any]


class Operations:
    """What the matrix needs of a library, here for NumPy."""

    arrays = NUMPY
    on_gpu = False

    def array(self, values: Any) -> Any:
        """Return a NumPy array as one of the library's."""
        return values

    def cast(self, array: Any, dtype: str) -> Any:
        """Return an array in a dtype."""
        return array.astype(dtype)

    def widened(self, array: Any) -> Any:
        """Return an array as real or complex floats that hold its values, in at least the call's precision."""
        return self.cast(array, "complex128" if "complex" in str(array.dtype) else "float64")

    def product(self, a: Any, b: Any) -> Any:
        """Return `a @ b`. In double precision, a GPU never rounds the factors to TF32."""
        return self.widened(a) @ self.widened(b)

    def joined(self, piece: Callable[[Any], Any], count: int, step: int) -> Any:
        """Return `piece` of the indices below `count`, taken `step` at a time, joined along the first axis."""
        whole: Any = None
        for start in range(0, count, step):
            part = piece(self.array(np.arange(start, min(start + step, count))))
            whole = self._empty(part, (count, *part.shape[1:])) if whole is None else whole
            whole[start : start + step] = part
        return whole

    def _empty(self, like: Any, shape: tuple[int, ...]) -> Any:
        return np.empty(shape, like.dtype)

    def _gpu_bytes(self) -> int:
        raise NotImplementedError

    def check_room(self, count: int, side: int, precision: str) -> None:
        """Refuse `count` matrices that memory cannot hold."""
        size = count * side * side * (4 if precision == "float32" else 8)
        with contextlib.suppress(MemoryError):
            if not self.on_gpu:
                return check_room(size)
            if size <= self._gpu_bytes():
                return None
        raise OutOfMemoryError(
            f"out of memory: the Fisher matrix of {side} weights needs {size} bytes for {count} "
            f"{'row' if count == 1 else 'rows'}, more than is free"
        )


class TorchOperations(Operations):
    """For the tensors on one device."""

    def __init__(self, torch: Any, device: Any) -> None:
        self._torch, self._device = torch, device
        self.arrays, self.on_gpu = Arrays(torch, torch.Tensor.detach), device.type == "cuda"

    def array(self, values: Any) -> Any:
        return self._torch.as_tensor(values, device=self._device)

    def cast(self, array: Any, dtype: str) -> Any:
        return array.to(getattr(self._torch, dtype))

    def _empty(self, like: Any, shape: tuple[int, ...]) -> Any:
        return like.new_empty(shape)

    def _gpu_bytes(self) -> int:
        return int(self._torch.cuda.get_device_properties(self._device).total_memory)


def checking_spec(circuit: Circuit) -> str:
    """Refuse a circuit that has no Fisher matrix, or return the read-out of one value that finds its bad rows."""
    spec = expectation_spec(circuit, ["Z0"])
    if channel := circuit._builder.core.first_channel():
        raise InvalidInputError(
            f"gate {channel[0]}, {channel[1]}, makes this a circuit with channels, and quantum_fisher is for pure "
            "states: leave it out, or differentiate density_matrices"
        )
    if not circuit.weight_shapes:
        raise InvalidInputError("the Fisher matrix is over a circuit's weights, and this circuit has none")
    if circuit.num_qubits > _MOST_QUBITS:
        raise InvalidInputError(
            f"the Fisher matrix takes one more qubit, so a circuit may have {_MOST_QUBITS}, got {circuit.num_qubits}: "
            "differentiate its expectation values or the probabilities of some qubits instead"
        )
    return spec


def fisher(
    operations: Operations,
    run: Run,
    call: tuple[str, int, str],
    point: tuple[Any, Any],
    checked: Any,
    chosen: Any = None,
) -> Any:
    """Return each row's matrix, made of differentiable operations.

    Args:
        operations: The library.
        run: Gives states.
        call: The circuit's spec, its number of qubits, and the precision.
        point: The rows and the weights, with two axes. The weights are one row that all share, or a row for each.
        checked: The read-out `checking_spec` of the rows. Where it is NaN, so is the matrix.
        chosen: The indices of the weights that the matrix is over, if not all.
    """
    (spec, num_qubits, precision), (x, weights), xp = call, point, operations.arrays.xp
    (count, width), num_weights = x.shape, weights.shape[1]
    indices = operations.array(np.arange(num_weights))
    chosen = indices if chosen is None else operations.array(np.array(chosen))
    side = len(chosen)
    if not count:
        return operations.cast(operations.array(np.zeros((0, side, side))), precision)
    per_state = (2 << num_qubits) + width + 2 * num_weights
    tile = _even_step(side, _PIECE_VALUES // per_state)

    def of_rows(rows: Any) -> Any:
        own_x = operations.widened(x[rows])
        own_weights = operations.widened(weights if len(weights) == 1 else weights[rows])
        states = run(spec, num_qubits, own_x, own_weights)[:, None]

        def orthogonal_parts(wanted: Any) -> Any:
            shape = len(states), len(wanted)

            def for_each(array: Any) -> Any:
                return xp.reshape(
                    xp.broadcast_to(array, (*shape, array.shape[-1])), (math.prod(shape), array.shape[-1])
                )

            moved = for_each(own_x[:, None]), for_each(own_weights[:, None])
            directions = for_each(operations.widened(operations.cast(wanted[:, None] == indices, precision)))
            changes = along(operations.arrays, run, (spec, num_qubits, ""), moved, (None, directions))
            changes = xp.reshape(changes, (*shape, 1 << num_qubits))
            parts = changes - states * xp.sum(xp.conj(states) * changes, 2)[..., None]
            return xp.concatenate([xp.real(parts), xp.imag(parts)], 2)

        def products(left: Any, right: Any) -> Any:
            return operations.cast(4 * operations.product(left, xp.swapaxes(right, 1, 2)), precision)

        def by_tiles(function: Callable[[Any], Any], axis: int) -> Any:
            joined = operations.joined(lambda some: xp.swapaxes(function(chosen[some]), 0, axis), side, tile)
            return xp.swapaxes(joined, 0, axis)

        def band(wanted: Any) -> Any:
            left = orthogonal_parts(wanted)
            if tile == side:
                return products(left, left)
            return by_tiles(lambda others: products(left, orthogonal_parts(others)), 2)

        matrices = band(chosen) if tile == side else by_tiles(band, 1)
        # The factor is NaN for a bad row. It also stops a compiler from dropping the check, even for a gradient alone.
        return matrices * (1 + 0 * checked[rows][:, :, None])

    step = _even_step(count, (_PIECE_VALUES if operations.on_gpu else _CACHED_VALUES) // (per_state * side))
    return operations.joined(of_rows, count, step)


def _even_step(count: int, most: int) -> int:
    """Return the least step that needs no more pieces than steps of `most` do."""
    return math.ceil(count / math.ceil(count / max(most, 1)))
