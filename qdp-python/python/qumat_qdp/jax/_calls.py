"""A call and all its derivatives, as one primitive with its rules for JAX's transforms.

A derivative of order k is linear in each of k directions, and in a cotangent of the result. The primitive is given all
of these but one, and returns the coefficients of that one. So to transpose it is to leave out another, and to
differentiate it is to add a direction. A `custom_jvp` could not be transposed, and `scan` may drop its rule.
"""

# mypy: allow-untyped-calls

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from qumat_qdp._circuits.readouts import is_complex
from qumat_qdp._encodings import discrete_name, refuse_discrete_rows
from qumat_qdp._errors import InvalidInputError, OutOfMemoryError
from qumat_qdp._tangents import Arrays, along
from qumat_qdp.jax._handlers import Call, backward, forward, local_gpu, varying, varying_axes

_ERRORS = {"INVALID_ARGUMENT": InvalidInputError, "RESOURCE_EXHAUSTED": OutOfMemoryError}
ARRAYS = Arrays(jnp, jax.lax.stop_gradient)

# Something for the rows and something for the weights, in their shapes. In a direction, one that is zero is None.
_Pair = tuple[Any, Any]


class _Operands(NamedTuple):
    point: _Pair
    seeds: Any = None
    directions: tuple[_Pair, ...] = ()
    cotangent: Any = None
    # A value of the call's result, where the program might otherwise drop the call, and with it the check of the rows.
    entry: Any = None

    @property
    def is_forward_pass(self) -> bool:
        return not self.directions and self.cotangent is None


class _Form(NamedTuple):
    call: Call
    tree: Any
    # With a cotangent, the results are gradients by these of the point's arrays. Without one, this is empty.
    by: tuple[int, ...]

    def operands(self, leaves: Sequence[Any]) -> _Operands:
        operands: _Operands = self.tree.unflatten(leaves)
        return operands


def run(call: Call, x: Array, weights: Array, seeds: Array | None = None) -> Any:
    """Return each row's result. On a mesh with explicit axes, each device runs the rows that it holds."""
    shardings = [jax.typeof(array).sharding for array in (x, weights)]
    if mesh := next((sharding.mesh for sharding in shardings if sharding.mesh.explicit_axes), None):
        return _run_in_shards(call, mesh, x, weights, seeds)
    # In `shard_map`, shared weights must vary as the rows do, so that JAX adds up the devices' gradients.
    operands = _Operands((x, weights), seeds)
    axes = frozenset().union(*map(varying_axes, jax.tree.leaves(operands)))
    return _bind(call, jax.tree.map(lambda array: varying(array, axes), operands) if axes else operands)[0]


@functools.partial(jax.jit, static_argnums=(0, 1))
def _run_in_shards(call: Call, mesh: Any, x: Array, weights: Array, seeds: Array | None) -> Any:
    by_row, whole = jax.P(jax.typeof(x).sharding.spec[0]), jax.P()
    with jax.sharding.use_abstract_mesh(mesh):
        on_each = jax.shard_map(functools.partial(run, call), out_specs=by_row, axis_names=set(mesh.explicit_axes))
        x, seeds = jax.reshard((x, seeds), by_row)
        return on_each(x, jax.reshard(weights, whole if len(weights) == 1 else by_row), seeds)


def _bind(call: Call, operands: _Operands, by: tuple[int, ...] = ()) -> Any:
    leaves, tree = jax.tree.flatten(operands)
    return _primitive.bind(*leaves, form=_Form(call, tree, by))


def _result_types(*types: Any, form: _Form) -> list[Any]:
    likes = [types[k] for k in form.by] or [form.call.result(types[0])]
    return [types[0].update(shape=like.shape, dtype=like.dtype, weak_type=False) for like in likes]


def _eagerly(*leaves: Array, form: _Form) -> Any:
    """Outside a trace, a bad row raises at once, and as QDP's own error."""
    try:
        results = _evaluate(form, *leaves)
        is_forward_pass = form.operands(leaves).is_forward_pass
        return [results[0].block_until_ready()] if form.call.check and is_forward_pass else results
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        code, _, message = str(error).partition(": ")
        if code not in _ERRORS:
            raise
        raise _ERRORS[code](message) from None


@functools.partial(jax.jit, static_argnums=0)
def _evaluate(form: _Form, *leaves: Array) -> list[Array]:
    (point, seeds, directions, cotangent, entry), call = form.operands(leaves), form.call
    types = _result_types(*map(jax.typeof, leaves), form=form)
    if not len(point[0]):
        return [varying(jnp.zeros(one.shape, one.dtype), varying_axes(point[0])) for one in types]
    if directions:
        # NumPy's float64 keeps its digits, also beside a direction that is narrower.
        with jax.enable_x64(True), jax.numpy_dtype_promotion("standard"):
            results = _derivative(call, point, seeds, directions, cotangent, form.by)
    elif form.by:
        grads = backward(call, *point, seeds, cotangent, entry)
        results = [grads[k] for k in form.by]
    else:
        results = [forward(call, *point, seeds)]
    return [result.astype(one.dtype) for result, one in zip(results, types, strict=True)]


def _derivative(
    call: Call, point: _Pair, seeds: Any, directions: Sequence[_Pair], cotangent: Any, by: Sequence[int]
) -> Any:
    """Return the derivative along all the directions, or with a cotangent its gradients."""

    def run_derivative(spec: str, num_qubits: int, x: Array, weights: Array) -> Any:
        return run(
            Call(num_qubits, spec, call.readout, call.precision, check=False, is_derivative=True), x, weights, seeds
        )

    def along_all(directions: Sequence[_Pair], point: _Pair) -> Any:
        *others, last = directions
        if not others:
            result = along(ARRAYS, run_derivative, (call.encoding, call.num_qubits, call.readout), point, last)
            return result.astype(call.dtype(is_complex(call.readout)))
        function, moved = _of_some(functools.partial(along_all, others), point, _present(last))
        return jax.jvp(function, moved, [last[k] for k in _present(last)])[1]

    # The derivative's circuit checks nothing, and takes amplitudes of any norm. So the call itself finds the bad rows.
    is_bad = False if call.is_derivative else jnp.isnan(forward(call, *point, seeds)[:, :1]).any(1, keepdims=True)
    widen = functools.partial(widened, precision=call.precision)
    point = point[0] if discrete_name(call.encoding) else widen(point[0]), widen(point[1])
    directions = jax.tree.map(widen, directions)
    if not by:
        return [jnp.where(is_bad, jnp.nan, along_all(directions, point))]
    function, moved = _of_some(functools.partial(along_all, directions), point, by)
    return jax.vjp(function, *moved)[1](jnp.where(is_bad, jnp.nan, cotangent))


def widened(array: Any, precision: str) -> Any:
    """Return an array as floats that hold its values, in at least this precision."""
    is_inexact = jnp.issubdtype(array.dtype, jnp.inexact)
    return array.astype(jnp.promote_types(array.dtype, precision) if is_inexact else np.float64)


def _of_some(function: Callable[[_Pair], Any], point: _Pair, some: Sequence[int]) -> tuple[Any, list[Any]]:
    """Return a function of the point as one of some of its arrays, and those arrays."""
    return lambda *arrays: function(_pair(some, arrays, point)), [point[k] for k in some]


def _pair(places: Sequence[int], values: Sequence[Any], others: _Pair = (None, None)) -> _Pair:
    given = dict(zip(places, values, strict=True))
    return given.get(0, others[0]), given.get(1, others[1])


def _present(pair: _Pair) -> tuple[int, ...]:
    return tuple(k for k in (0, 1) if pair[k] is not None)


def _nonzero(tangents: Sequence[Any]) -> list[Any]:
    return [None if type(one) is ad.Zero or one.dtype == jax.dtypes.float0 else one for one in tangents]


def _jvp(leaves: Sequence[Array], tangents: Sequence[Any], *, form: _Form) -> Any:
    operands, changes = form.operands(leaves), form.operands(_nonzero(tangents))
    if changes.point[0] is not None:
        refuse_discrete_rows(form.call.encoding)
    results, directions = _primitive.bind(*leaves, form=form), operands.directions
    if operands.is_forward_pass and form.call.check and isinstance(results[0], jax.core.Tracer):
        operands = operands._replace(entry=results[0][:1, :1])
    terms = [
        operands._replace(directions=(*directions[:k], change, *directions[k + 1 :]))
        for k, change in enumerate([*changes.directions, changes.point])
        if _present(change)
    ]
    if changes.cotangent is not None:
        terms.append(operands._replace(cotangent=changes.cotangent))
    if not terms:
        return results, [ad.Zero(jax.typeof(result).to_tangent_aval()) for result in results]
    parts = zip(*(_bind(form.call, term, form.by) for term in terms), strict=True)
    return results, [functools.reduce(jax.lax.add, addends) for addends in parts]


def _transpose(cotangents: Sequence[Any], *leaves: Any, form: _Form) -> list[Any]:
    cotangents, transposed = _nonzero(cotangents), dict[int, Array]()
    if any(one is not None for one in cotangents):
        operands, places = form.operands(leaves), form.operands(range(len(leaves)))
        # The map is linear in one of the directions, or else in the cotangent.
        directions, cotangent, wanted = list(operands.directions), None, [places.cotangent]
        by: tuple[int, ...] = ()
        for k, direction in enumerate(operands.directions):
            if linear := tuple(side for side in (0, 1) if ad.is_undefined_primal(direction[side])):
                del directions[k]
                cotangent = operands.cotangent if form.by else cotangents[0]
                by, wanted = linear, [places.directions[k][side] for side in linear]
        if form.by:
            directions.append(_pair(form.by, cotangents))
        results = _bind(form.call, operands._replace(directions=tuple(directions), cotangent=cotangent), by)
        transposed.update(zip(wanted, results, strict=True))
    return [transposed.get(place) for place in range(len(leaves))]


def _batched(leaves: Sequence[Array], axes: Sequence[int | None], *, form: _Form) -> Any:
    """Run the rows of all the batches in one call."""
    stacks = [leaf if axis is None else jnp.moveaxis(leaf, axis, 0) for leaf, axis in zip(leaves, axes, strict=True)]
    size = next(len(stack) for stack in stacks if stack.ndim == 3)
    (rows, weight_rows), places = (stack.shape[-2] for stack in stacks[:2]), form.operands(range(len(stacks)))
    of_weights = {pair[1] for pair in (places.point, *places.directions)} - {None}
    # Each batch has its own gradient, even for weights that all share.
    are_shared = weight_rows == 1 and 1 not in form.by and all(axes[place] is None for place in of_weights)

    def merged(place: int, stack: Array) -> Array:
        if are_shared and place in of_weights:
            return stack
        count, width = stack.shape[-2] if place == places.entry else rows, stack.shape[-1]
        return jnp.broadcast_to(stack, (size, count, width)).reshape(size * count, width)

    results = _primitive.bind(*itertools.starmap(merged, enumerate(stacks)), form=form)
    results = [result.reshape(size, rows, result.shape[1]) for result in results]
    if 1 in form.by and weight_rows == 1:
        results[-1] = results[-1].sum(1, keepdims=True)
    return results, [0] * len(results)


_lower = mlir.lower_fun(lambda *leaves, form: _evaluate(form, *leaves))


def _lower_for_gpu(context: Any, *leaves: Any, form: _Form) -> Any:
    # An exported program may have symbolic shapes, and may run on any card.
    gpu = None if context.module_context.lowering_parameters.for_export else local_gpu()
    return _lower(context, *leaves, form=form._replace(call=form.call._replace(gpu=gpu)))


_primitive = Primitive("qumat_qdp")
_primitive.multiple_results = True
_primitive.def_impl(_eagerly)
_primitive.def_abstract_eval(_result_types)
mlir.register_lowering(_primitive, _lower)
mlir.register_lowering(_primitive, _lower_for_gpu, platform="cuda")
ad.primitive_jvps[_primitive] = _jvp
ad.primitive_transposes[_primitive] = _transpose
batching.primitive_batchers[_primitive] = _batched
