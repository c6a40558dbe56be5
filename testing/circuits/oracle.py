"""The reference for circuits: each gate's own matrix, applied in complex128. It reads only a circuit's text.

`x` has a row for each state, or is None for one row without features. `weights` is an array or a dict by name.
"""

import json
import re

import numpy as np

import oracle
from qumat_qdp import feature_maps

ONE, X, Y, Z = np.eye(2), np.array([[0, 1], [1, 0]]), np.array([[0, -1j], [1j, 0]]), np.diag([1, -1])
PAULIS = {"I": ONE, "X": X, "Y": Y, "Z": Z}
H, S, T = (X + Z) / np.sqrt(2), np.diag([1, 1j]), np.diag([1, np.exp(0.25j * np.pi)])
SX = np.array([[1 + 1j, 1 - 1j], [1 - 1j, 1 + 1j]]) / 2
SWAP = np.eye(4)[[0, 2, 1, 3]]


def rotation(generator, angle):
    return np.cos(angle / 2) * np.eye(generator.shape[-1]) - 1j * np.sin(angle / 2) * generator


def phase(angle):
    return np.diag([1, 0]) + np.exp(1j * angle) * np.diag([0, 1])


def u(theta, phi, lam):
    return phase(phi) @ rotation(Y, theta) @ phase(lam)


def controlled(matrix):
    """With a control as the new lowest bit."""
    size = matrix.shape[-1]
    whole = np.zeros((*matrix.shape[:-2], 2 * size, 2 * size), complex)
    whole[..., ::2, ::2], whole[..., 1::2, 1::2] = np.eye(size), matrix
    return whole


# Each gate's number of qubits, and its matrix by its angles. The first qubit is the lowest bit, so the last factor of
# a Kronecker product. Angles of the shape (rows, 1, 1) give a matrix for each row.
GATES = {
    "id": (1, lambda: ONE),
    "h": (1, lambda: H),
    "x": (1, lambda: X),
    "y": (1, lambda: Y),
    "z": (1, lambda: Z),
    "s": (1, lambda: S),
    "sdg": (1, lambda: S.conj()),
    "t": (1, lambda: T),
    "tdg": (1, lambda: T.conj()),
    "sx": (1, lambda: SX),
    "sxdg": (1, lambda: SX.conj()),
    "rx": (1, lambda theta: rotation(X, theta)),
    "ry": (1, lambda theta: rotation(Y, theta)),
    "rz": (1, lambda phi: rotation(Z, phi)),
    "p": (1, phase),
    "r": (1, lambda theta, phi: rotation(np.cos(phi) * X + np.sin(phi) * Y, theta)),
    "u": (1, u),
    "rot": (1, lambda phi, theta, omega: rotation(Z, omega) @ rotation(Y, theta) @ rotation(Z, phi)),
    "cx": (2, lambda: controlled(X)),
    "cy": (2, lambda: controlled(Y)),
    "cz": (2, lambda: controlled(Z)),
    "ch": (2, lambda: controlled(H)),
    "cs": (2, lambda: controlled(S)),
    "csdg": (2, lambda: controlled(S.conj())),
    "csx": (2, lambda: controlled(SX)),
    "crx": (2, lambda theta: controlled(rotation(X, theta))),
    "cry": (2, lambda theta: controlled(rotation(Y, theta))),
    "crz": (2, lambda theta: controlled(rotation(Z, theta))),
    "cp": (2, lambda theta: controlled(phase(theta))),
    "cu": (2, lambda theta, phi, lam, gamma: controlled(np.exp(1j * gamma) * u(theta, phi, lam))),
    "swap": (2, lambda: SWAP),
    "iswap": (2, lambda: np.diag([1, 1j, 1j, 1]) @ SWAP),
    "dcx": (2, lambda: SWAP @ controlled(X) @ SWAP @ controlled(X)),
    "ecr": (2, lambda: (np.kron(ONE, X) - np.kron(X, Y)) / np.sqrt(2)),
    "rxx": (2, lambda theta: rotation(np.kron(X, X), theta)),
    "ryy": (2, lambda theta: rotation(np.kron(Y, Y), theta)),
    "rzz": (2, lambda theta: rotation(np.kron(Z, Z), theta)),
    "rzx": (2, lambda theta: rotation(np.kron(X, Z), theta)),
    "ccx": (3, lambda: controlled(controlled(X))),
    "ccz": (3, lambda: controlled(controlled(Z))),
    "cswap": (3, lambda: controlled(SWAP)),
}
OPERATIONS = {"neg": np.negative, "add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide}


def num_angles(name):
    return GATES[name][1].__code__.co_argcount


def states(circuit, x=None, weights=None):
    """The states, with the shape (rows, 2**num_qubits)."""
    spec = json.loads(circuit._spec)
    return _flat(_run(spec, x, _flat_weights(circuit, weights)), spec["big_endian"])


def expectation(circuit, x=None, observables=None, weights=None):
    """The shape is (rows, observables). Each is a word such as "X0 Z3", or a dict of words and coefficients."""
    state = _run(json.loads(circuit._spec), x, _flat_weights(circuit, weights))
    observables = observables or circuit.observables or [f"Z{k}" for k in range(circuit.num_qubits)]
    values = np.zeros((len(state), len(observables)))
    for column, observable in enumerate(observables):
        for word, coefficient in ({observable: 1} if isinstance(observable, str) else observable).items():
            image = _pauli_times(state, [(int(qubit), letter) for letter, qubit in re.findall(r"([XYZ])(\d+)", word)])
            values[:, column] += coefficient * (state.conj() * image).real.reshape(len(state), -1).sum(axis=1)
    return values


def probabilities(circuit, x=None, qubits=None, weights=None):
    """The shape is (rows, 2**len(qubits)). The first qubit is the lowest bit, or the highest in big-endian order."""
    spec = json.loads(circuit._spec)
    qubits = range(spec["num_qubits"]) if qubits is None else qubits
    squares = np.abs(_run(spec, x, _flat_weights(circuit, weights))) ** 2
    kept = np.einsum(squares, list(range(squares.ndim)), [0, *(1 + qubit for qubit in qubits)])
    return _flat(kept, spec["big_endian"])


def _flat_weights(circuit, weights):
    if weights is None:
        return np.zeros(0)
    blocks = [weights[name] for name in circuit.weight_shapes] if isinstance(weights, dict) else [weights]
    return np.concatenate([np.zeros(0), *(oracle.to_numpy(block).ravel() for block in blocks)])


def _reversed_qubits(state):
    return state.transpose(0, *range(state.ndim - 1, 0, -1))


def _flat(state, big_endian):
    return (state if big_endian else _reversed_qubits(state)).reshape(len(state), -1)


def _run(spec, x, weights):
    """The states, with an axis for the rows and then one for each qubit."""
    x = np.zeros((1, 0)) if x is None else oracle.to_numpy(x)
    x = x.reshape(-1, 1) if spec["start"] == "basis" else np.atleast_2d(x)
    assert spec["num_features"] in (0, x.shape[1]), f"a row has {spec['num_features']} values, not {x.shape[1]}"
    assert len(weights) == spec["num_weights"], f"there are {spec['num_weights']} weights, not {len(weights)}"
    state, values = _start(spec, x), _node_values(spec["nodes"], x, weights)
    for gate in spec["gates"]:
        _apply(state, gate, [values[node] for node in gate["angles"]])
    return state


def _start(spec, x):
    n, method = spec["num_qubits"], spec["start"]
    if method is None:
        state = np.zeros((len(x), *[2] * n), np.complex128)
        state[(slice(None), *[0] * n)] = 1
        return state
    if method.startswith("{"):
        fields = json.loads(method)
        if fields.get("pad_with"):
            fields["pad_with"] = complex(*fields["pad_with"])
        if fields.get("pattern") == "full":
            del fields["pattern"]
        method = getattr(feature_maps, fields.pop("name"))(**fields)
    name = oracle.name_of(method)
    is_by_index = name in (*oracle.DENSE, "basis") or (name == "BasisEmbedding" and x.shape[1] != n)
    big_endian = spec["big_endian"] if is_by_index else name.endswith("Embedding")
    state = oracle.states(x, n, method).reshape(len(x), *[2] * n)
    return state if big_endian else _reversed_qubits(state).copy()


def _node_values(nodes, x, weights):
    values = []
    for node in nodes:
        ((kind, content),) = node.items()
        if kind == "feature":
            values.append(x[:, content].real.astype(np.float64))
        elif kind in ("constant", "weight"):
            values.append(np.full(len(x), content if kind == "constant" else weights[content], np.float64))
        else:
            name, *operands = content
            values.append((OPERATIONS.get(name) or getattr(np, name))(*(values[k] for k in operands)))
    return values


def _apply(state, gate, angles):
    name, qubits, controls = gate["gate"], gate["qubits"], gate.get("controls", [])
    if name in ("mcx", "mcp"):
        name, qubits, controls = name[2:], qubits[-1:], controls + [[qubit, True] for qubit in qubits[:-1]]
    index = [slice(None)] * state.ndim
    for qubit, value in controls:
        index[1 + qubit] = slice(int(value), int(value) + 1)
    part = state[tuple(index)]
    if name in ("global_phase", "pauli_rotation"):
        angle = (-1 if gate.get("inverted") else 1) * angles[0].reshape(-1, *[1] * (state.ndim - 1))
        if name == "global_phase":
            part *= np.exp(1j * angle)
        else:
            image = _pauli_times(part, zip(qubits, gate.get("word", ""), strict=True))
            part[...] = np.cos(angle / 2) * part - 1j * np.sin(angle / 2) * image
        return
    if name == "unitary":
        matrix = (np.array(gate["matrix"]) @ [1, 1j]).reshape(2 ** len(qubits), -1)
    else:
        matrix = GATES[name][1](*(angle[:, None, None] for angle in angles))
    _multiply(part, matrix.conj().swapaxes(-1, -2) if gate.get("inverted") else matrix, qubits)


def _multiply(state, matrix, qubits):
    moved = np.moveaxis(state, [1 + qubit for qubit in reversed(qubits)], range(1, 1 + len(qubits)))
    moved[...] = (matrix @ moved.reshape(len(state), 2 ** len(qubits), -1)).reshape(moved.shape)


def _pauli_times(state, factors):
    image = state.copy()
    for qubit, letter in factors:
        _multiply(image, PAULIS[letter], [qubit])
    return image
