"""The reference for wide circuits: the product of the whole states of the sets of qubits that gates and bits join.

A set that is too large for that is first cut down to the read-out's plain light cone, which knows nothing of what its
gates are. Inputs and results are as in `noise.oracle`.
"""

import functools
import json
import math
import re
from types import SimpleNamespace

import torch

from noise import oracle as mixed
from noise.generate import CHANNELS

# The most qubits of a whole state, by whether it is mixed.
MOST_QUBITS = {False: 20, True: 8}


class State:
    """The end of a big-endian circuit without channels, as a vector with an axis for each qubit."""

    def __init__(self, circuit, x, weights):
        spec = json.loads(circuit._spec)
        x, weights = mixed._inputs(circuit, x, weights)
        values = mixed._node_values(spec["nodes"], x, weights)
        self.vector = mixed._start(circuit, x).reshape(len(x), *[2] * spec["num_qubits"])
        self.acceptance = torch.ones(len(x), dtype=torch.float64)
        for gate in spec["gates"]:
            entries, count = [values[node] for node in gate["angles"]], math.prod(gate.get("shape", [0]))
            if len(entries) < count:
                first = spec["nodes"][gate["angles"][0]]
                entries = x[:, first["feature"] :] if "feature" in first else weights[:, first["weight"] :]
                entries = entries[:, :count].unbind(1)
            matrix, qubits = mixed._unitary(gate, entries)
            self.vector = mixed._times(matrix, self.vector, [1 + qubit for qubit in qubits])

    def _word(self, word):
        image = self.vector
        for letter, qubit in re.findall(r"([XYZ])(\d+)", word):
            image = mixed._times(mixed._word_matrix(letter), image, [1 + int(qubit)])
        return (self.vector.conj() * image).real.flatten(1).sum(1)

    def _split(self, qubits):
        moved = self.vector.movedim([1 + qubit for qubit in qubits], list(range(1, 1 + len(qubits))))
        return moved.reshape(len(moved), 2 ** len(qubits), -1)

    def probabilities(self, qubits):
        return (self._split(qubits) * self._split(qubits).conj()).real.sum(2)

    def density_matrices(self, qubits):
        return self._split(qubits) @ self._split(qubits).mH


class Run:
    """The end of a circuit. A wire is a qubit's number, or a measured bit such as "M3"."""

    def __init__(self, circuit, x=None, weights=None, bits=(), most_qubits=MOST_QUBITS):
        self.circuit, self.spec, self.inputs = circuit, json.loads(circuit._spec), (x, weights)
        self.bits, self.most_qubits, self.runs = {f"M{bit}" for bit in bits}, most_qubits, {}
        self.wires, self.selected, outcomes = [], set(), (f"M{bit}" for bit in range(circuit.num_bits))
        for gate in self.spec["gates"]:
            made = {next(outcomes)} if gate["gate"] == "measure" else set()
            qubits = {*gate["qubits"], *(qubit for qubit, _ in gate.get("controls", []))}
            self.wires.append((qubits | made, {f"M{bit}" for bit, _ in gate.get("when", [])}))
            self.selected |= made if "postselect" in gate else set()
        self.whole = self._joined([at for at, (changed, _) in enumerate(self.wires) if changed])

    @property
    def acceptance(self):
        ones = torch.ones(len(mixed._inputs(self.circuit, *self.inputs)[0]), dtype=torch.float64)
        return math.prod((run.acceptance for run, _ in self._factors(self.selected)), start=ones)

    def expectation(self, observables):
        return mixed.Run.expectation(self, observables)

    def probabilities(self, wires):
        return self._product("probabilities", wires, 1)

    def density_matrices(self, qubits):
        return self._product("density_matrices", qubits, 2)

    def _word(self, word):
        letters = {
            factor if factor[0] == "M" else int(factor[1:]): factor[0] for factor in word.split() if factor[0] != "I"
        }
        factors = [
            run._word(" ".join(letters[wire] + str(new).lstrip("M") for wire, new in names.items()))
            for run, names in self._factors(letters)
        ]
        return math.prod(factors, start=torch.ones_like(self.acceptance))

    def _product(self, name, wires, sides):
        wires, operands = list(wires)[:: 1 if self.spec["big_endian"] else -1], []

        def axes(some):
            return [0, *(1 + side * len(wires) + wires.index(wire) for side in range(sides) for wire in some)]

        for run, names in self._factors(wires):
            operands += [getattr(run, name)(list(names.values())).reshape(-1, *[2] * sides * len(names)), axes(names)]
        return torch.einsum(*operands, axes(wires)).reshape(-1, *[2 ** len(wires)] * sides)

    def _factors(self, wires):
        """Yield the run of each set that has some of the wires, and its own names for those."""
        for members, gates in _of(wires, self.whole):
            parts = [(members, gates)]
            if self.circuit.start is None and not self._fits(members, gates):
                parts = _of(members & {*wires}, self._joined(self._cone(gates, {*wires} | self.selected)))
            for members, gates in parts:
                run, names = self._run(members, gates)
                yield run, {wire: names[wire] for wire in wires if wire in members}

    def _is_mixed(self, gates):
        return any(self.spec["gates"][at]["gate"] in (*CHANNELS, "measure") for at in gates)

    def _fits(self, members, gates):
        return sum(isinstance(wire, int) for wire in members) <= self.most_qubits[self._is_mixed(gates)]

    def _cone(self, gates, needed):
        kept = []
        for at in reversed(gates):
            if self.wires[at][0] & needed:
                needed = needed.union(*self.wires[at])
                kept.append(at)
        return kept[::-1]

    def _joined(self, gates):
        """For each wire that the gates use, the set of wires that they join it to, with that set's gates."""
        sets = {}
        if self.circuit.start is not None:
            sets = dict.fromkeys(range(self.circuit.num_qubits), frozenset(range(self.circuit.num_qubits)))
        for at in gates:
            joined = frozenset().union(*(sets.get(wire, {wire}) for wire in set.union(*self.wires[at])))
            sets |= dict.fromkeys(joined, joined)
        own = {members: tuple(at for at in gates if self.wires[at][0] & members) for members in set(sets.values())}
        return {wire: (members, own[members]) for wire, members in sets.items()}

    def _run(self, members, gates):
        if (members, gates) not in self.runs:
            self.runs[members, gates] = self._new_run(members, gates)
        return self.runs[members, gates]

    def _new_run(self, members, gates):
        qubits = {qubit: k for k, qubit in enumerate(sorted(wire for wire in members if isinstance(wire, int)))}
        bits = {bit: k for k, bit in enumerate(sorted(int(wire[1:]) for wire in members if wire not in qubits))}
        if len(qubits) > MOST_QUBITS[self._is_mixed(gates)]:
            raise OverflowError(f"the oracle cannot hold {len(qubits)} qubits")
        renamed = [
            gate
            | {"qubits": [qubits[qubit] for qubit in gate["qubits"]]}
            | {"controls": [[qubits[qubit], value] for qubit, value in gate.get("controls", [])]}
            | {"when": [[bits[bit], value] for bit, value in gate.get("when", [])]}
            for gate in (self.spec["gates"][at] for at in gates)
        ]
        circuit = SimpleNamespace(
            _spec=json.dumps(self.spec | {"num_qubits": len(qubits), "big_endian": True, "gates": renamed}),
            num_qubits=len(qubits),
            **{name: getattr(self.circuit, name) for name in ("start", "order", "weight_shapes")},
        )
        read = [new for bit, new in bits.items() if f"M{bit}" in self.bits]
        make = functools.partial(mixed.Run, bits=read) if self._is_mixed(gates) else State
        return make(circuit, *self.inputs), qubits | {f"M{bit}": f"M{new}" for bit, new in bits.items()}


def _of(wires, sets):
    """The distinct sets of the wires. One that no gate uses is alone."""
    return list(dict.fromkeys(sets.get(wire, (frozenset({wire}), ())) for wire in wires))
