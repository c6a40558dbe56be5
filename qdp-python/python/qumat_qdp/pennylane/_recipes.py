"""Takes the values out of one operation, and leaves a recipe for it."""

import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np
import pennylane as qml
from autograd.tracer import getval

from qumat_qdp._circuits.from_pennylane import GATE_NAMES, MATRICES
from qumat_qdp._errors import InvalidInputError
from qumat_qdp.pennylane._libraries import HOST_VALUES
from qumat_qdp.pennylane._matrices import (
    unpacked,
)
from qumat_qdp.pennylane._plans import Group, Leaf, Recipe

# The operations whose parameters are arrays of angles. Any other array may decide which gates there are.
_TEMPLATES = frozenset(
    {
        qml.AllSinglesDoubles,
        qml.AngleEmbedding,
        qml.ArbitraryStatePreparation,
        qml.ArbitraryUnitary,
        qml.BasicEntanglerLayers,
        qml.GateFabric,
        qml.IQPEmbedding,
        qml.ParticleConservingU1,
        qml.ParticleConservingU2,
        qml.QAOAEmbedding,
        qml.RandomLayers,
        qml.SimplifiedTwoDesign,
        qml.StronglyEntanglingLayers,
        qml.UCCSD,
        qml.kUpCCGSD,
    }
)
# These take a batch of weights, but do not declare how many axes one set has.
_AXES = {qml.BasicEntanglerLayers: (2,), qml.StronglyEntanglingLayers: (3,)}
# The common gates that are none of the core's. They need none of the tests for other kinds of operation.
ROTATIONS = frozenset(
    {qml.DoubleExcitation, qml.IsingXY, qml.MultiRZ, qml.OrbitalRotation, qml.PauliRot, qml.SingleExcitation}
)
# These never have a recipe, not even as another's operand.
_WITH_VALUES = (*MATRICES, qml.StatePrep, qml.MottonenStatePreparation)
_BATCHED, _TENSOR, _NUMBER = map(Leaf, Group)


def gate_recipe(op: Any, values: Sequence[list[Any]]) -> Recipe:
    """As `recipe_of`, for an operation whose parameters are single numbers or batches of them."""
    leaves = []
    for value in op.data:
        if type(value) is np.ndarray:
            value = unpacked(value)
        if not (axes := getattr(value, "ndim", 0)):
            leaf = _NUMBER if isinstance(value, HOST_VALUES) else _TENSOR
        elif axes == 1:
            leaf = _BATCHED
        else:
            raise InvalidInputError(
                f"an angle or a rate is a number or a batch of them, got the shape {tuple(value.shape)}"
            )
        values[leaf.group].append(value)
        leaves.append(leaf)
    # A controlled gate works out its wires anew each time, which is slow.
    base = op.hyperparameters.get("base")
    return type(op), tuple(leaves), op.wires.labels if base is None else op.control_wires.labels + base.wires.labels


def recipe_of(op: Any, values: Sequence[list[Any]]) -> Recipe | None:
    """Return an operation's recipe and add its parameters to `values`, or None if a recipe could miss a change."""
    if type(op) in GATE_NAMES:
        return gate_recipe(op, values)
    is_random = op.hyperparameters.get("seed", 0) is None
    if not _is_plain(type(op)) or is_random or isinstance(op, _WITH_VALUES):
        return None
    data, metadata = op._flatten()
    if not _is_plain(metadata):
        return None
    children = []
    for item in data:
        child = recipe_of(item, values) if isinstance(item, qml.operation.Operator) else _leaf(op, item, values)
        if child is None:
            return None
        children.append(child)
    return type(op), tuple(children), metadata


def _leaf(op: Any, value: Any, values: Sequence[list[Any]]) -> Leaf | None:
    axes = 0
    if type(op) in _TEMPLATES:
        pairs = zip(op.data, _AXES.get(type(op)) or op.ndim_params, strict=True)
        axes = next((axes for own, axes in pairs if own is value), -2)
    elif isinstance(value, float):
        values[Group.NUMBERS].append(value)
        return _NUMBER
    value = unpacked(value)
    dtype, shape = str(getattr(value, "dtype", "")).removeprefix("torch."), tuple(getattr(value, "shape", ()))
    if not (dtype.startswith(("float", "bfloat", "int", "uint")) or isinstance(getval(value), int | float)):
        return None
    if len(shape) == axes:
        leaf = Leaf(Group.NUMBERS if isinstance(value, HOST_VALUES) else Group.TENSORS, shape)
    elif len(shape) == axes + 1 and (type(op) in _AXES or op.batch_size == shape[0]):
        leaf = Leaf(Group.BATCHED, shape[1:])
    else:
        return None
    values[leaf.group].append(value)
    return leaf


def _is_plain(value: Any) -> bool:
    """Return whether a value is immutable and compared exactly. Operators are not, and users' classes may hold more."""
    if isinstance(value, tuple):
        return all(map(_is_plain, value))
    if isinstance(value, type):
        return value.__module__.startswith("pennylane.")
    return value is None or isinstance(value, str | qml.wires.Wires | numbers.Number | np.bool_)
