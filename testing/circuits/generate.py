"""Seeded random circuits over all gates, expressions, controls, inverses and both orders."""

import numpy as np

from circuits.oracle import GATES, num_angles
from qumat_qdp import Circuit, features, weights

NAMES = (*GATES, "mcx", "mcp", "pauli_rotation", "unitary", "global_phase")

# Each is finite, and has moderate derivatives, for all real a and b. Only abs has a kink.
FORMULAS = (
    lambda a, b: a + b,
    lambda a, b: 0.5 - a,
    lambda a, b: a * b,
    lambda a, b: -a,
    lambda a, b: a / (2 + np.cos(b)),
    lambda a, b: np.sin(a) ** 2,
    lambda a, b: (1.5 + np.sin(a)) ** np.cos(b),
    lambda a, b: np.tan(np.tanh(a)),
    lambda a, b: np.arcsin(0.9 * np.sin(a)),
    lambda a, b: np.arccos(0.9 * np.cos(a)),
    lambda a, b: np.arctan(a - 2 * b),
    lambda a, b: np.exp(np.sin(a)),
    lambda a, b: np.log(1 + a * a),
    lambda a, b: np.sqrt(1 + a * a),
    lambda a, b: abs(a),
)


def random_circuit(
    rng, num_qubits, num_gates, *, num_features=3, weight_shapes=None, start=None, order=None, names=NAMES, plain=False
):
    """A circuit of exactly `num_gates` gates from `names`.

    It has all the features and weights that are asked for, used or not, unless no gate has an angle. By default the
    weights are one block of the shape (2, 3); `{}` gives none. With a start, `num_features` is 0 or the row's width.
    `order` is random by default. `plain` leaves out formulas, added controls and inverses.
    """
    shapes = {"weights": (2, 3)} if weight_shapes is None else weight_shapes
    blocks = [weights(*shape, name=name).ravel() for name, shape in shapes.items()]
    blocks += [features(num_features)] if num_features else []
    symbols = [symbol for block in blocks for symbol in block]
    unused = [_pick(rng, block) for block in blocks]

    def angle():
        if unused:
            return sum(unused.pop() for _ in range(len(unused))) if len(unused) > 1 else unused.pop()
        kind = rng.random()
        if kind < 0.2 or not symbols:
            return _pick(rng, [rng.uniform(-7, 7), rng.uniform(-7, 7), np.pi * rng.integers(-4, 5) / 2])
        if kind < 0.7 or plain:
            return _pick(rng, symbols)
        return _pick(rng, FORMULAS)(_pick(rng, symbols), _pick(rng, symbols))

    def add_gates(circuit, count, depth):
        n, end = circuit.num_qubits, len(circuit) + count
        while len(circuit) < end:
            if plain or depth == 2 or rng.random() < 0.85:
                _add_gate(rng, circuit, _pick(rng, [name for name in names if _fewest_qubits(name) <= n]), angle)
                continue
            least = min(map(_fewest_qubits, names))
            qubits, num_controls = rng.permutation(n), rng.integers(min(3, n - least) + 1)
            inner = Circuit(rng.integers(least, n - num_controls + 1))
            add_gates(inner, min(rng.integers(1, 5), end - len(circuit)), depth + 1)
            circuit.append(
                inner.inverse() if rng.random() < 0.5 else inner,
                qubits[: inner.num_qubits],
                controls=qubits[n - num_controls :],
                control_values=rng.integers(0, 2, num_controls),
            )
        return circuit

    return add_gates(Circuit(num_qubits, start=start, order=order or _pick(rng, ["little", "big"])), num_gates, 0)


def random_inputs(rng, circuit, rows):
    """Rows for a circuit without a start, and a dict of weights. Either is None if the circuit has none."""
    x = rng.uniform(-np.pi, np.pi, (rows, circuit.num_features)) if circuit.num_features else None
    return x, {name: rng.uniform(-np.pi, np.pi, shape) for name, shape in circuit.weight_shapes.items()} or None


def random_unitary(rng, num_qubits):
    return np.linalg.qr(rng.standard_normal((2**num_qubits, 2**num_qubits, 2)) @ [1, 1j])[0]


def _pick(rng, choices):
    return choices[rng.integers(len(choices))]


def _fewest_qubits(name):
    return GATES[name][0] if name in GATES else 1


def _add_gate(rng, circuit, name, angle):
    qubits = rng.permutation(circuit.num_qubits).tolist()
    some = qubits[: rng.integers(1, min(len(qubits), 4 if name == "unitary" else 6) + 1)]
    match name:
        case "mcx":
            circuit.mcx(some[1:], some[0])
        case "mcp":
            circuit.mcp(angle(), some[1:], some[0])
        case "pauli_rotation":
            circuit.pauli_rotation(angle(), " ".join(f"{_pick(rng, 'IXXYYZZ')}{qubit}" for qubit in some))
        case "unitary":
            circuit.unitary(random_unitary(rng, len(some)), some)
        case "global_phase":
            circuit.global_phase(angle())
        case _:
            getattr(circuit, name)(*(angle() for _ in range(num_angles(name))), *qubits[: GATES[name][0]])
