"""Seeded shallow circuits on lines of qubits, rich in what the compiler passes, cancels, or moves into a word.

Many blocks only nearly have such a form, so that a rule which is too bold changes a value.
"""

import numpy as np

import oracle as encodings
from circuits.generate import NAMES, _add_gate, _fewest_qubits, _pick, random_circuit, random_unitary
from circuits.oracle import GATES, num_angles
from noise.generate import NOISE, _even_the_odds, _is_discrete, add_channel
from noise.matrices import amplitudes, formulas
from qumat_qdp import Circuit, features, weights

W = weights(2, 3).ravel()
WITH_ANGLES = (*filter(num_angles, GATES), "mcp", "pauli_rotation", "pauli_rotation", "global_phase")
SETS = {
    "diagonal": ("z", "s", "sdg", "t", "rz", "p", "cz", "cs", "crz", "cp", "rzz", "rzz", "ccz", "mcp", "global_phase"),
    "x-type": ("x", "sx", "sxdg", "rx", "rxx", "rxx", "cx", "csx", "crx", "rzx", "ccx", "mcx"),
    "y-type": ("y", "ry", "ryy", "ryy", "cy", "cry"),
    "clifford": ("id", "h", "x", "y", "z", "s", "sdg", "sx", "sxdg", "cx", "cy", "cz", "swap", "iswap", "dcx", "ecr"),
}
# The first is the error of pi / 2 in single precision.
MISSES = (4.4e-8, -1e-9, 1e-6, -1e-3)
UNITARY = ("any", "generic", *SETS, "quarter-turns", "near-turns", "gadget", "undone")
NOISY = ("noise", "pauli-noise", "reset", "misread", "measure")


class Lines:
    """Adds layers of blocks to a circuit. Each block is on up to `reach` neighbours in one of the lines of qubits."""

    def __init__(self, rng, circuit, lines, reach=3):
        self.rng, self.circuit, self.lines, self.reach = rng, circuit, [list(map(int, line)) for line in lines], reach
        start = circuit.start
        width = 3 if start is None else encodings.sample(rng, 1, circuit.num_qubits, start).shape[1]
        self.x = [] if _is_discrete(start) else features(width)
        # The latest bit that was measured in a block with each qubit.
        self.bits = {}
        self.layers = 0

    def open(self, prepares=False):
        """Leave most qubits in a state that no Pauli word is 0 in, and a few untouched."""
        rng, circuit = self.rng, self.circuit
        circuit.global_phase(W[0] + sum(self.x[:1]))
        for line in self.lines:
            for at in range(0, len(line) - 1, 3) if prepares else ():
                kind = _pick(rng, ["constants", "row", "weights", "formulas"])
                circuit.append(Circuit(2).prepare(amplitudes(rng, kind), [0, 1]), line[at : at + 2])
            for qubit in line:
                if rng.random() < 0.9:
                    self.turn(circuit, qubit)
        return self

    def add(self, *kinds):
        """Add a layer of blocks of these kinds. Each layer's blocks begin where those of the last did not."""
        rng, self.layers = self.rng, self.layers + 1
        for line in self.lines:
            at = self.layers % 2 if len(line) > 2 else 0
            while at < len(line):
                size = _pick(rng, [2, 2, self.reach])
                qubits, kind = rng.permutation(line[at : at + size]).tolist(), _pick(rng, kinds)
                self._place(self.block(kind, len(qubits)), qubits, kind)
                at += size
        return self

    def _place(self, block, qubits, kind):
        known = [self.bits[qubit] for qubit in qubits if qubit in self.bits]
        depends = known and kind not in ("misread", "postselect") and self.rng.random() < 0.5
        self.circuit.append(block, qubits, when={_pick(self.rng, known): self.coin()} if depends else None)
        if block.num_bits:
            self.bits |= dict.fromkeys(qubits, self.circuit.num_bits - 1)

    def coin(self, chance=0.5):
        return int(self.rng.random() < chance)

    def symbol(self):
        return _pick(self.rng, W if self.coin() or not len(self.x) else self.x)

    def angle(self):
        return self.rng.uniform(-3, 3) if self.coin(0.3) else self.symbol()

    def quarter_turns(self):
        return np.pi * int(self.rng.integers(-4, 9)) / 2

    def turn(self, circuit, qubit):
        return circuit.u(self.symbol() + self.rng.uniform(-3, 3), *self.rng.uniform(-3, 3, 2), qubit)

    def gates(self, n, names, count, angle=None):
        """Some are inverted, and some are controlled."""
        rng, circuit = self.rng, Circuit(n)
        for _ in range(count):
            controls = self.coin(0.1) * (n > 1)
            one, qubits = Circuit(n - controls), rng.permutation(n)
            fitting = [name for name in names if _fewest_qubits(name) <= one.num_qubits]
            _add_gate(rng, one, _pick(rng, fitting), angle or self.angle)
            where = {"controls": qubits[:controls], "control_values": [self.coin()] * controls}
            circuit.append(one.inverse() if self.coin(0.3) else one, qubits[controls:], **where)
        return circuit

    def block(self, kind, n):
        rng, count = self.rng, int(self.rng.integers(1, 4))
        match kind:
            case "any":
                return random_circuit(rng, n, count + 1, num_features=len(self.x))
            case "generic":
                circuit = Circuit(n).pauli_rotation(self.angle(), " ".join(f"{_pick(rng, 'XYZ')}{k}" for k in range(n)))
                for qubit in range(n):
                    self.turn(circuit, qubit)
                return circuit
            case "matrix":
                return Circuit(n).unitary(formulas(rng, n) if self.coin() else random_unitary(rng, n), range(n))
            case "quarter-turns":
                return self.gates(n, WITH_ANGLES, count, self.quarter_turns)
            case "near-turns":
                return self.gates(n, WITH_ANGLES, count, lambda: self.quarter_turns() + _pick(rng, MISSES))
            case "gadget":
                return self.gadget(n)
            case "undone":
                return self.undone(n)
            case _ if kind in SETS:
                return self.gates(n, SETS[kind], count)
        return self.channels(kind, n)

    def gadget(self, n, spoiler=None):
        """A ladder of CNOTs, a phase, and the ladder undone, or something close to that."""
        rng, ladder = self.rng, Circuit(n)
        for k in range(n - 1):
            ladder.cx(k, _pick(rng, [k + 1, n - 1]))
        middle = self.gates(1, ("rz", "p", "t", "s", "z") if self.coin(0.8) else NAMES, 1 + self.coin(0.3))
        circuit = ladder.copy().append(middle, [n - 1 if self.coin(0.8) else 0])
        if spoiler is not None or self.coin(0.25):
            circuit.append(self.gates(n, NAMES, 1) if spoiler is None else spoiler)
        return circuit.append(ladder.inverse(), range(n) if self.coin(0.8) else rng.permutation(n))

    def undone(self, n, between=None):
        """Gates and their inverses, or the same gates again, on other qubits, or under the other value of a control."""
        rng, controls = self.rng, self.coin(0.2) * (n > 1)
        gates, circuit = self.gates(n - controls, NAMES, 1 + self.coin()), Circuit(n)
        qubits, where = list(range(controls, n)), {"controls": range(controls)}
        circuit.append(gates, qubits, **where)
        if between is not None or self.coin(0.4):
            circuit.append(self.block(_pick(rng, [*SETS]), n) if between is None else between)
        again, qubits = gates.inverse() if self.coin(0.8) else gates, qubits if self.coin(0.8) else qubits[::-1]
        return circuit.append(again, qubits, **where, control_values=[self.coin(0.7)] * controls)

    def channels(self, kind, n):
        """A channel after some gates, or among gates that would cancel without it."""
        rng, channel = self.rng, Circuit(n)
        match kind:
            case "noise" | "pauli-noise":
                names = NOISE if kind == "noise" else ("depolarize", "pauli_error")
                add_channel(rng, channel, _pick(rng, names), _pick(rng, [0.02, 0.4, 1]), self.x)
                if kind == "pauli-noise" and self.coin():
                    channel.depolarize(0.3 * np.sin(self.symbol()) ** 2, range(n))
            case "reset":
                channel.reset(0)
                self.turn(channel, 0) if self.coin() else channel
            case "misread":
                rate = 0.3 * np.sin(self.symbol()) ** 2
                channel.readout_error(rate, rate if self.coin() else 0.1, 0)
            case "measure":
                channel.measure(0)
            case "postselect":
                _even_the_odds(rng, channel, 0, self.coin())
                channel.measure(0, postselect=self.coin())
        if self.coin(0.3):
            return _pick(rng, [self.gadget, self.undone])(n, channel)
        return self.block(_pick(rng, ["generic", *SETS]), n).append(channel)


def random_read_outs(rng, circuit, lines, words=8, bits=2):
    """What each read-out is of, by its name: single qubits, neighbours, qubits far apart, and measured bits."""
    qubits = [int(qubit) for line in lines for qubit in line]
    named = [f"M{bit}" for bit in rng.permutation(circuit.num_bits)[:bits]]

    def some(most):
        count, first = int(rng.integers(1, most + 1)), int(rng.integers(len(qubits)))
        return qubits[first : first + count] if rng.random() < 0.5 else rng.permutation(qubits)[:count].tolist()

    def word(most):
        letters = _pick(rng, ["XYZ", "XYZ", "Z", "X"])
        return " ".join(f"{_pick(rng, letters)}{qubit}" for qubit in some(most))

    observables = [word(1 + k % 3) for k in range(words)]
    observables += [{"I": 0.25} | {word(2): rng.uniform(-0.25, 0.25) for _ in range(3)}]
    observables += [" ".join(named), *(f"{bit} {word(1)}" for bit in named)] if named else []
    places = list(dict.fromkeys([*some(2), *some(2), *named]))
    return {
        "expectation": observables,
        "probabilities": [places[k] for k in rng.permutation(len(places))],
        "density_matrices": list(dict.fromkeys([*some(2), *some(1)]))[::-1],
    }
