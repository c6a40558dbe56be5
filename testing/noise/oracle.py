"""The reference for noisy circuits: Kraus operators on dense density matrices, in complex128.

It reads only a circuit's text. Results are torch tensors on the CPU, which autograd differentiates to any order. `x`
has a row for each state, or is None for one row. `weights` is an array or a dict by name, and a block may have a
leading axis for the rows.
"""

import functools
import json
import math
import operator
import re

import numpy as np
import torch

import oracle as encodings
from circuits.oracle import GATES, PAULIS, H, S, num_angles

OPERATIONS = {"neg": operator.neg, "add": operator.add, "sub": operator.sub, "mul": operator.mul, "div": torch.div}
OPERATIONS["power"] = torch.pow
TO_Z = {"X": H, "Y": H @ S.conj()}
# UNIT[i][j] is |i><j|.
UNIT = torch.eye(4, dtype=torch.complex128).reshape(2, 2, 2, 2)


def expectation(circuit, x=None, observables=None, weights=None):
    """The shape is (rows, observables). Each is a word such as "X0 M3", or a dict of words and coefficients."""
    observables = observables or [f"Z{k}" for k in range(circuit.num_qubits)]
    return Run(circuit, x, weights, bits_in(observables)).expectation(observables)


def probabilities(circuit, x=None, qubits=None, weights=None):
    """The shape is (rows, 2**len(qubits)). "M3" among the qubits is a measured bit."""
    return Run(circuit, x, weights, bits_in(qubits)).probabilities(qubits)


def density_matrices(circuit, x=None, qubits=None, weights=None):
    """The shape is (rows, 2**len(qubits), 2**len(qubits)). Nothing is measured, so readout error plays no part."""
    return Run(circuit, x, weights).density_matrices(qubits)


def bits_in(*read_outs):
    return {int(bit) for bit in re.findall(r"M(\d+)", str(read_outs))}


class Run:
    """The end of a circuit, with the measured `bits` still known.

    `branches` maps each set of bits that are 1 to a density matrix, whose trace is its probability. That has an axis
    for the rows, one for each qubit's ket, and one for each qubit's bra. `acceptance` is the share of each row's runs
    that pass postselection.
    """

    def __init__(self, circuit, x=None, weights=None, bits=()):
        spec = json.loads(circuit._spec)
        self.n, self.big_endian = spec["num_qubits"], spec["big_endian"]
        x, weights = _inputs(circuit, x, weights)
        state, values = _start(circuit, x), _node_values(spec["nodes"], x, weights)
        self.branches = {frozenset(): (state[:, :, None] * state[:, None].conj()).reshape(len(x), *[2] * 2 * self.n)}
        # By the value that is read, and then the true one.
        self.confusions = [torch.eye(2, dtype=torch.float64).expand(len(x), 2, 2)] * self.n
        last_use = {bit: at for at, gate in enumerate(spec["gates"]) for bit, _ in gate.get("when", [])}
        last_use |= dict.fromkeys(bits, math.inf)
        next_bit = 0
        for at, gate in enumerate(spec["gates"]):
            rates = [values[node] for node in gate["angles"]]
            if len(rates) < (count := math.prod(gate.get("shape", [0]))):
                # One symbol stands for the run of inputs that it begins.
                ((kind, first),) = spec["nodes"][gate["angles"][0]].items()
                rates = (x.real if kind == "feature" else weights)[:, first : first + count].unbind(1)
            if gate["gate"] == "readout_error":
                self._misread(*rates, *gate["qubits"])
            elif gate["gate"] == "measure":
                self._step(gate, self._measurement(gate, next_bit), lambda bit, at=at: last_use.get(bit, 0) > at)
                next_bit += 1
            else:
                self._step(gate, [((), _action(gate, rates))], lambda bit, at=at: last_use.get(bit, 0) > at)
        self.acceptance = sum(_traced(rho, []).real for rho in self.branches.values())

    def _step(self, gate, outcomes, is_needed):
        """Each outcome is the bits that it sets, and its map. Branches that differ only in spent bits are summed."""
        after = {}
        for ones, rho in self.branches.items():
            acts = all((bit in ones) == value for bit, value in gate.get("when", []))
            for new, image in [(new, action(rho)) for new, action in outcomes] if acts else [((), rho)]:
                key = frozenset(filter(is_needed, ones.union(new)))
                after[key] = after[key] + image if key in after else image
        self.branches = after

    def _misread(self, p1_given_0, p0_given_1, qubit):
        confusion = torch.stack([1 - p1_given_0, p0_given_1, p1_given_0, 1 - p0_given_1], 1).reshape(-1, 2, 2)
        self.confusions[qubit] = confusion @ self.confusions[qubit]

    def _measurement(self, gate, bit):
        qubits, confusion = gate["qubits"], self.confusions[gate["qubits"][0]]
        return [
            ([bit] * read, _mixture([(confusion[:, read, true], UNIT[true, true]) for true in (0, 1)], qubits))
            for read in (0, 1)
            if gate.get("postselect", read) == read
        ]

    def expectation(self, observables):
        sums = [{observable: 1} if isinstance(observable, str) else observable for observable in observables]
        return torch.stack([sum(factor * self._word(word) for word, factor in terms.items()) for terms in sums], 1)

    def _word(self, word):
        """The mean parity of the outcomes, after a change of basis."""
        factors = re.findall(r"([XYZM])(\d+)", word)
        places = [letter + number if letter == "M" else int(number) for letter, number in factors]
        outcomes = self._outcomes(places, {int(number): TO_Z[letter] for letter, number in factors if letter in TO_Z})
        for _ in places:
            outcomes = outcomes[:, 0] - outcomes[:, 1]
        return outcomes

    def probabilities(self, qubits=None):
        return self._outcomes(self._highest_first(qubits), {}).flatten(1)

    def density_matrices(self, qubits=None):
        qubits = self._highest_first(qubits)
        rho = _traced(sum(self.branches.values()), qubits).reshape(-1, 2 ** len(qubits), 2 ** len(qubits))
        return rho / self.acceptance[:, None, None]

    def _highest_first(self, qubits):
        return list(range(self.n) if qubits is None else qubits)[:: 1 if self.big_endian else -1]

    def _outcomes(self, places, turns):
        """The probabilities of what is read, with an axis for each qubit or bit."""
        qubits, total = [place for place in places if not isinstance(place, str)], 0
        for ones, rho in self.branches.items():
            rho = _traced(rho, qubits)
            for at, qubit in enumerate(qubits):
                rho = _mixture([(1, _complex(turns[qubit]))], [at])(rho) if qubit in turns else rho
            read = rho.reshape(len(rho), 2 ** len(qubits), -1).diagonal(0, 1, 2).real.reshape(-1, *[2] * len(qubits))
            for axis, place in enumerate(places, 1):
                if isinstance(place, str):
                    read = torch.stack([read * (value == (int(place[1:]) in ones)) for value in (0, 1)], axis)
                else:
                    read = _times(self.confusions[place], read, [axis])
            total = total + read
        return total / self.acceptance.reshape(-1, *[1] * len(places))


def _tensor(values):
    values = values.cpu() if torch.is_tensor(values) else torch.tensor(np.asarray(values))
    return values.to(torch.promote_types(values.dtype, torch.float64))


def _complex(matrix):
    return torch.tensor(np.asarray(matrix), dtype=torch.complex128)


def _inputs(circuit, x, weights):
    """Both with an axis for the rows, and one for a row's values."""
    shapes = circuit.weight_shapes
    blocks = weights if isinstance(weights, dict) else dict.fromkeys(shapes, weights)
    blocks = [_tensor(blocks[name]).reshape(-1, math.prod(shape)) for name, shape in shapes.items()]
    x = torch.zeros(max(map(len, blocks), default=1), 0) if x is None else _tensor(x)
    x = x.unsqueeze(1) if x.ndim == 1 else x
    return x, torch.cat([x.real[:, :0], *(block.expand(len(x), -1) for block in blocks)], 1)


def _start(circuit, x):
    """The states, in which qubit 0 is the highest bit."""
    n = circuit.num_qubits
    if circuit.start is None:
        return torch.eye(1, 2**n, dtype=torch.complex128).expand(len(x), -1)
    name, state = encodings.name_of(circuit.start), encodings.tensor_states(x, n, circuit.start)
    is_by_index = name in (*encodings.DENSE, "basis") or (name == "BasisEmbedding" and x.shape[1] != n)
    if circuit.order == "big" if is_by_index else name.endswith("Embedding"):
        return state
    return state.reshape(-1, *[2] * n).permute(0, *range(n, 0, -1)).flatten(1)


def _node_values(nodes, x, weights):
    values = []
    for node in nodes:
        ((kind, content),) = node.items()
        if kind == "constant":
            values.append(torch.full((len(x),), content, dtype=torch.float64))
        elif kind in ("feature", "weight"):
            values.append((x.real if kind == "feature" else weights)[:, content])
        else:
            name, *operands = content
            values.append((OPERATIONS.get(name) or getattr(torch, name))(*(values[k] for k in operands)))
    return values


def _action(gate, rates):
    """The map of a gate or a channel, from density matrices to density matrices."""
    qubits = gate["qubits"]
    match gate["gate"]:
        case "depolarize":
            return functools.partial(_depolarized, p=rates[0], qubits=qubits)
        case "pauli_error":
            words = [gate.get("word", "")[k * len(qubits) :][: len(qubits)] for k in range(len(rates))]
            terms = [(1 - sum(rates), "I" * len(qubits)), *zip(rates, words, strict=True)]
            return _mixture([(p, _word_matrix(word)) for p, word in terms], qubits)
        case "amplitude_damp":
            return _mixture(_decay(torch.sqrt(1 - rates[0]), *rates), qubits)
        case "phase_damp":
            return _mixture([(1, _shrinking(1, torch.sqrt(1 - rates[0]))), (rates[0], UNIT[1, 1])], qubits)
        case "relax":
            t1, t2, time, excited = rates
            decay = _mixture(_decay(torch.exp(-time / t1 / 2), -torch.expm1(-time / t1), excited), qubits)
            flip = -torch.expm1(time / t1 / 2 - time / t2) / 2
            dephasing = _mixture([(1 - flip, _word_matrix("I")), (flip, _word_matrix("Z"))], qubits)
            return lambda rho: dephasing(decay(rho))
        case "kraus":
            matrices = _entries(gate, rates).reshape(-1, 2 ** len(qubits), 2 ** len(qubits))
            return _mixture([(1, matrix) for matrix in matrices], qubits)
        case "reset":
            return _mixture([(1, UNIT[0, 0]), (1, UNIT[0, 1])], qubits)
    matrix, qubits = _unitary(gate, rates)
    return _mixture([(1, matrix)], qubits)


def _shrinking(level, factor):
    return UNIT[1 - level, 1 - level] + factor[:, None, None] * UNIT[level, level]


def _decay(amplitude, gamma, excited):
    """Each operator has a weight of its own, since the square root of a rate has no slope at 0."""
    toward = (1 - excited, 0), (excited, 1)
    stays = [(share, _shrinking(1 - level, amplitude)) for share, level in toward]
    return stays + [(share * gamma, UNIT[level, 1 - level]) for share, level in toward]


def _depolarized(rho, p, qubits):
    mixed = rho
    for qubit in qubits:
        mixed = _mixture([(0.25, _word_matrix(letter)) for letter in PAULIS], [qubit])(mixed)
    return rho + _by_row(p, rho.ndim) * (mixed - rho)


def _unitary(gate, angles):
    """The matrix with its controls, and its qubits."""
    name, qubits, controls = gate["gate"], gate["qubits"], gate.get("controls", [])
    if name in ("mcx", "mcp"):
        name, qubits, controls = name[2:], qubits[-1:], controls + [[qubit, True] for qubit in qubits[:-1]]
    if name == "global_phase":
        matrix = torch.exp(1j * angles[0])[:, None, None]
    elif name == "pauli_rotation":
        half, word = angles[0][:, None, None] / 2, _word_matrix(gate.get("word", ""))
        matrix = half.cos() * torch.eye(len(word)) - 1j * half.sin() * word
    elif name == "unitary":
        matrix = _entries(gate, angles).reshape(-1, 2 ** len(qubits), 2 ** len(qubits))
    elif name == "prepare":
        # Its qubits are in |0...0>, so only the first column matters.
        column = _entries(gate, angles)
        column, size = column / (column * column.conj()).sum(1, keepdim=True).sqrt(), 2 ** len(qubits)
        matrix = torch.nn.functional.pad(column[:, :, None], (0, size - 1, 0, size - column.shape[1]))
    else:
        matrix = _table_matrix(name, angles)
    matrix = matrix.mH if gate.get("inverted") else matrix
    for qubit, value in controls:
        on, off = UNIT[int(value), int(value)], UNIT[1 - value, 1 - value]
        matrix, qubits = _kron(on, matrix) + _kron(off, torch.eye(matrix.shape[-1])), [*qubits, qubit]
    return matrix, qubits


def _entries(gate, values):
    """The complex numbers of a gate's matrices or amplitudes, for each row or for all."""
    if not values:
        return _complex(np.array([gate["matrix"]]) @ [1, 1j])
    parts = torch.stack(values, 1)
    return parts + 0j if len(gate["shape"]) == 1 else torch.complex(parts[:, ::2], parts[:, 1::2])


@functools.cache
def _fourier_series(name):
    """The frequencies and coefficients of a gate's matrix. In each angle those are the halves from -1 to 1."""
    count, matrix = num_angles(name), GATES[name][1]
    points = np.indices([5] * count).reshape(count, -1)
    samples = matrix(*(points[:, :, None, None] * 4 * np.pi / 5))
    coefficients = np.tensordot(np.exp(-2j * np.pi / 5 * ((points.T - 2) @ points % 5)), samples, 1) / 5**count
    present = abs(coefficients).max((1, 2)) > 1e-9
    return torch.tensor((points[:, present] - 2) / 2), _complex(coefficients[present])


def _table_matrix(name, angles):
    """The table's matrices are NumPy's, so autograd gets them as series."""
    if not angles:
        return _complex(GATES[name][1]())
    frequencies, coefficients = _fourier_series(name)
    return torch.tensordot(torch.exp(1j * (torch.stack(angles, 1) @ frequencies)), coefficients, 1)


def _word_matrix(word):
    return _complex(functools.reduce(np.kron, [PAULIS[letter] for letter in reversed(word)], np.eye(1)))


def _kron(high, low):
    size = high.shape[-1] * low.shape[-1]
    return (high[..., :, None, :, None] * low[..., None, :, None, :]).reshape(-1, size, size)


def _by_row(factor, ndim):
    return factor.reshape(-1, *[1] * (ndim - 1)) if torch.is_tensor(factor) else factor


def _mixture(terms, qubits):
    """The map to the sum of weight K rho K†. The first qubit is the lowest bit of each K's indices."""
    # Small operators are summed first, so that a density matrix is read once.
    whole = sum(_by_row(weight, 3) * _kron(k, k.conj()) for weight, k in terms) if len(qubits) <= 2 else None

    def action(rho):
        kets, bras = ([1 + first + qubit for qubit in qubits] for first in (0, rho.ndim // 2))
        if whole is not None:
            return _times(whole, rho, bras + kets)
        return sum(_by_row(weight, rho.ndim) * _times(k.conj(), _times(k, rho, kets), bras) for weight, k in terms)

    return action


def _times(matrix, tensor, axes):
    """The first of the axes is the matrix's lowest bit."""
    front = list(range(1, 1 + len(axes)))
    moved = tensor.movedim(axes[::-1], front)
    return (matrix @ moved.reshape(len(moved), 2 ** len(axes), -1)).reshape(moved.shape).movedim(front, axes[::-1])


def _traced(rho, kept):
    """The density matrices of some qubits, in their order."""
    n, others = rho.ndim // 2, [qubit for qubit in range(rho.ndim // 2) if qubit not in kept]
    moved = rho.permute(0, *(1 + first + qubit for part in (kept, others) for first in (0, n) for qubit in part))
    blocks = moved.reshape(len(rho), -1, 2 ** len(others), 2 ** len(others))
    return blocks.diagonal(0, 2, 3).sum(2).reshape(len(rho), *[2] * 2 * len(kept))
