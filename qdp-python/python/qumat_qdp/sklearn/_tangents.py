"""How states change as some columns of their rows grow: their exact derivatives by the logarithm of a factor.

A tangent may lack a part that only turns its state's global phase, which no fidelity sees.
"""

import dataclasses
import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import numpy as np
import scipy.linalg
from numpy.typing import NDArray

from qumat_qdp._circuits.circuit import Circuit
from qumat_qdp._circuits.readouts import expectation_spec
from qumat_qdp._circuits.tape import evaluate
from qumat_qdp._encodings import EncodingMethod, native_encoding
from qumat_qdp._engine import QdpEngine
from qumat_qdp._host_calls import pull_back, run
from qumat_qdp.feature_maps import IQPEmbedding, ZZFeatureMap

Values: TypeAlias = NDArray[Any]
Tangents: TypeAlias = Callable[[slice], Values]
"""Takes the columns that grow."""
_Rule: TypeAlias = list[tuple[float, float]]

_PAULIS = np.array([[[0, 1], [1, 0]], [[0, -1j], [1j, 0]], [[1, 0], [0, -1]]])
_HADAMARD_QUBITS = 4
# Each operation of an angle, and its derivative by each operand.
_OPERATIONS: dict[str, tuple[Callable[..., Any], ...]] = {
    "add": (np.add, lambda a, b: 1, lambda a, b: 1),
    "sub": (np.subtract, lambda a, b: 1, lambda a, b: -1),
    "mul": (np.multiply, lambda a, b: b, lambda a, b: a),
    "div": (np.divide, lambda a, b: 1 / b, lambda a, b: -a / b / b),
    "pow": (np.power, lambda a, b: b * a ** (b - 1), lambda a, b: a**b * np.log(np.where(a == 0, 1, a))),
    "neg": (np.negative, lambda a: -1),
    "abs": (np.abs, np.sign),
    "sin": (np.sin, np.cos),
    "cos": (np.cos, lambda a: -np.sin(a)),
    "tan": (np.tan, lambda a: np.cos(a) ** -2),
    "tanh": (np.tanh, lambda a: np.cosh(a) ** -2),
    "arcsin": (np.arcsin, lambda a: (1 - a * a) ** -0.5),
    "arccos": (np.arccos, lambda a: -((1 - a * a) ** -0.5)),
    "arctan": (np.arctan, lambda a: 1 / (1 + a * a)),
    "exp": (np.exp, np.exp),
    "log": (np.log, np.reciprocal),
    "sqrt": (np.sqrt, lambda a: 0.5 / np.sqrt(a)),
}


def bloch_vectors(engine: QdpEngine, method: EncodingMethod, rows: Values) -> tuple[Values, Values]:
    """Return each qubit's Bloch vector in a product encoding, and its tangent, with the shape (columns, rows, 3)."""
    # `ZZFeatureMap` takes no fewer qubits, even without pairs.
    circuit, values = Circuit(2, start=method), np.pad(rows.T.reshape(-1, 1), ((0, 0), (0, 1)))
    readout, shape = expectation_spec(circuit, ["X0", "Y0", "Z0"]), (*rows.T.shape, 3)
    axes = (np.broadcast_to(axis, (len(values), 3)) for axis in np.eye(3))
    slopes = np.stack([pull_back(engine, values, circuit, readout, None, axis)[0][:, 0] for axis in axes], 1)
    return run(engine, values, circuit, readout, None).reshape(shape), (slopes * values[:, :1]).reshape(shape)


def of_amplitudes(states: Values, width: int) -> Tangents:
    """Return the tangents of normalised rows, whose amplitudes past `width` are padding."""

    def tangents(columns: slice) -> Values:
        columns = slice(*columns.indices(width))
        result: Values = states * -np.square(np.abs(states[:, columns])).sum(1, keepdims=True)
        result[:, columns] += states[:, columns]
        return result

    return tangents


def of_circuit(engine: QdpEngine, circuit: Circuit, rows: Values) -> Tangents:
    """Return the tangents of a circuit's states: that of its start, carried through the gates, plus each gate's."""
    start: Any = circuit.start
    states, of_start = (rows[:, :0], None) if start is None else _of_start(engine, circuit, rows)
    if of_start is not None and not len(circuit):
        return of_start
    builder = circuit._builder
    gates = Circuit._holding(builder.with_a_weight_for_each_angle(None if start is None else "amplitude"))
    of_states, of_values = builder.core.shift_rules(False), builder.core.shift_rules(True)
    roots = [root for root, _ in of_states]
    rules = [_shortened(of_state, of_value) for (_, of_state), (_, of_value) in zip(of_states, of_values, strict=True)]

    def tangents(columns: slice) -> Values:
        nodes = _evaluated(circuit, rows, columns)
        angles = np.stack([np.broadcast_to(nodes[root][0], len(rows)) for root in roots], 1) if roots else None
        total = np.zeros((len(rows), 1 << circuit.num_qubits), complex)
        if of_start is not None:
            # A start is normalised, and the tangent alone might be zero.
            moved = states + of_start(columns)
            total += run(engine, moved, gates, "", angles) * np.linalg.norm(moved, axis=1, keepdims=True)
            total -= run(engine, states, gates, "", angles)
        for number, (root, rule) in enumerate(zip(roots, rules, strict=True)):
            if angles is not None and np.any(slopes := nodes[root][1]):
                for step, factor in rule:
                    shifted = angles + step * (np.arange(len(roots)) == number)
                    term = run(engine, states, gates, "", shifted).view(float)
                    total += (term * (factor * slopes[:, None])).view(complex)
        return total

    return tangents


def _shortened(of_state: _Rule, of_value: _Rule) -> _Rule:
    # Where read-outs repeat twice as often as the state, half its period only changes its sign, so one term will do.
    (step, factor), _ = of_state
    return [(step, 2 * factor)] if len(of_value) == 2 and of_value != of_state else of_state


def _evaluated(circuit: Circuit, rows: Values, columns: slice) -> list[tuple[Any, Any]]:
    """Return the value and the tangent of each node of a circuit's angles."""
    growing = range(rows.shape[1])[columns]

    def apply(name: str, *operands: tuple[Any, Any]) -> tuple[Any, Any]:
        (function, *partials), (values, tangents) = _OPERATIONS[name], zip(*operands, strict=True)
        # What does not move adds nothing, even where its derivative is infinite, as that of sqrt is at 0.
        terms = (np.where(t == 0, 0, t * by(*values)) for by, t in zip(partials, tangents, strict=True) if np.any(t))
        return function(*values), sum(terms)

    return evaluate(
        circuit._builder.nodes(),
        lambda constant: (np.float64(constant), 0),
        lambda symbol: (rows[:, symbol.offset], rows[:, symbol.offset] if symbol.offset in growing else 0),
        apply,
    )


def _of_start(engine: QdpEngine, circuit: Circuit, rows: Values) -> tuple[Values, Tangents]:
    start: Any = circuit.start
    n, width = circuit.num_qubits, rows.shape[1]
    bits = range(n)[::-1] if circuit.order == "big" else range(n)

    def states_of(method: EncodingMethod) -> Values:
        return run(engine, rows, Circuit(n, start=method, order=circuit.order), "", None)

    def phases(columns: slice) -> Values:
        """Return the tangent of a layer's phase at each amplitude."""
        coefficients = np.zeros(states.shape)
        for qubits, tangent in _rotations_about_z(start, n, rows, rows * np.isin(range(width), range(width)[columns])):
            coefficients[:, sum(1 << bits[qubit] for qubit in qubits)] -= tangent * (2 ** (n / 2) / 2)
        return 1j * _hadamard(coefficients)

    states = states_of(start)
    if start == "iqp":
        inner = _hadamard(states)
        return states, lambda columns: _hadamard(phases(columns) * inner)
    if isinstance(start, IQPEmbedding | ZZFeatureMap):
        field: Any = "reps" if isinstance(start, ZZFeatureMap) else "n_repeats"
        first = states_of(dataclasses.replace(start, **{field: 1}))  # type: ignore[arg-type]
        return states, lambda columns: _through_layers(first, states, phases(columns), getattr(start, field))
    if native_encoding(start).structure(n, width)[0] == "dense":
        return states, of_amplitudes(states, width)
    # A Bloch vector r with the tangent t turns about r x t.
    turns = np.tensordot(np.cross(*bloch_vectors(engine, start, rows)), -0.5j * _PAULIS, 1)

    def of_product(columns: slice) -> Values:
        total = np.zeros_like(states)
        for qubit in range(width)[columns]:
            total += (turns[qubit, :, None] @ states.reshape(len(rows), -1, 2, 1 << bits[qubit])).reshape(states.shape)
        return total

    return states, of_product


def _rotations_about_z(start: Any, n: int, x: Values, dx: Values) -> Iterator[tuple[tuple[int, ...], Values]]:
    """Yield the qubits of each RZ and RZZ in a layer of an entangling encoding, and the tangent of its angle."""
    if isinstance(start, ZZFeatureMap):
        x, dx = x - math.pi, start.alpha * dx
    yield from (((k,), dx[:, k]) for k in range(n))
    pairs: Any = getattr(start, "entanglement", getattr(start, "pattern", None))
    if pairs in (None, "full"):
        pairs = itertools.combinations(range(n), 2)
    elif isinstance(pairs, str):
        pairs = [*itertools.pairwise(range(n)), *[(n - 1, 0)] * (pairs in ("circular", "sca") and n > 2)]
    for column, (j, k) in enumerate(pairs, n):
        if start == "iqp":
            half = dx[:, column] / 2
            yield from (((j,), half), ((k,), half), ((j, k), -half))
        else:
            yield (j, k), dx[:, j] * x[:, k] + x[:, j] * dx[:, k]


def _through_layers(first: Values, last: Values, phases: Values, repeats: int) -> Values:
    """Return the tangent of (D H)^repeats |0>, given the states after the first and the last layer."""
    states, tangent, diagonal = first, phases * first, first * math.sqrt(first.shape[1])
    for layer in range(2, repeats + 1):
        states = last if layer == repeats else diagonal * _hadamard(states)
        tangent = diagonal * _hadamard(tangent) + phases * states
    return tangent


def _hadamard(states: Values) -> Values:
    """Apply H to every qubit. Each step takes the lowest bits, and moves them to the top."""
    shape, n = states.shape, states.shape[1].bit_length() - 1
    for done in range(0, n, _HADAMARD_QUBITS):
        size = 1 << min(_HADAMARD_QUBITS, n - done)
        product = states.reshape(-1, size) @ (scipy.linalg.hadamard(size) / math.sqrt(size))
        states = product.reshape(shape[0], -1, size).swapaxes(1, 2)
    return states.reshape(shape)
