"""Writes a Qiskit `QuantumCircuit`."""

import itertools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import qiskit
from qiskit.circuit import library

from qumat_qdp import feature_maps
from qumat_qdp._circuits.builder import Builder, Gate
from qumat_qdp._circuits.tape import evaluate
from qumat_qdp._errors import InvalidInputError

_STANDARD = library.get_standard_gate_name_mapping()
_SMALL = 2**-20
# The others are methods of a `ParameterExpression`.
_OPERATIONS: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": lambda a, b: _scaled(b, a) if isinstance(a, float) else _scaled(a, b),
    "div": lambda a, b: _scaled(a, 1 / b) if isinstance(b, float) and abs(b) * _SMALL**2 > 1 else a / b,
    "pow": operator.pow,
    "neg": operator.neg,
    "sqrt": lambda value: value**0.5,
    # Qiskit has no tanh, and refuses an exp that overflows.
    "tanh": lambda value: (
        ((value - abs(value)).exp() - (-value - abs(value)).exp())
        / ((value - abs(value)).exp() + (-value - abs(value)).exp())
    ),
}


def exported(builder: Builder) -> Any:
    """Return the circuit of `Circuit.to_qiskit`."""
    start, width = builder.start, builder.row_width
    row_name = next(name for k in itertools.count() if (name := "features" + "_" * k) not in builder.weight_shapes)
    vectors: dict[str | None, Any] = {None: qiskit.circuit.ParameterVector(row_name, width)}
    for name, shape in builder.weight_shapes.items():
        vectors[name] = qiskit.circuit.ParameterVector(name, math.prod(shape))
    angles = evaluate(builder.nodes(), float, lambda symbol: vectors[symbol.block][symbol.offset], _operation)

    qc = qiskit.QuantumCircuit(builder.num_qubits)
    if start is not None:
        _add_start(qc, builder, list(vectors[None]))
    for gate in builder.gates_with(angles):
        _add_gate(qc, gate)
    return qc


def _operation(name: str, *operands: Any) -> Any:
    return _OPERATIONS[name](*operands) if name in _OPERATIONS else getattr(operands[0], name)()


def _scaled(value: Any, factor: Any) -> Any:
    if not (isinstance(factor, float) and 0 < abs(factor) < _SMALL**2):
        return value * factor
    # Qiskit drops a term whose factor is about 1e-15 or less. It does not merge factors across an absolute value.
    size = value
    while abs(factor) < _SMALL:
        size, factor = abs(size * _SMALL), factor / _SMALL
    return size * value.sign() * factor


def _add_gate(qc: Any, gate: Gate) -> None:
    if gate.name == "rot":
        phi, theta, omega = gate.angles
        turns = [("rz", phi), ("ry", theta), ("rz", omega)]
        for name, angle in reversed(turns) if gate.inverted else turns:
            _add_gate(qc, gate._replace(name=name, angles=(angle,)))
        return
    if gate.name == "pauli_rotation" and not gate.word:
        gate = gate._replace(name="global_phase", angles=(-gate.angles[0] / 2,))
    if gate.name == "global_phase" and gate.controls:
        # Qiskit cannot draw controls without a target, so the last one becomes the qubit of a phase gate.
        qubit, value = gate.controls[-1]
        flips = [] if value else [Gate("x", (), (qubit,))]
        for part in *flips, gate._replace(name="p", qubits=(qubit,), controls=gate.controls[:-1]), *flips:
            _add_gate(qc, part)
        return
    op = _plain(gate).inverse() if gate.inverted else _plain(gate)
    if gate.controls:
        state = sum(value << k for k, (_, value) in enumerate(gate.controls))
        # Qiskit's synthesis of a controlled matrix is slow and loses digits, so it is left to the transpiler.
        op = op.control(len(gate.controls), ctrl_state=state, annotated=True)
    qc.append(op, [*(qubit for qubit, _ in gate.controls), *gate.qubits])


def _plain(gate: Gate) -> Any:
    """Return Qiskit's gate, without added controls or inversion."""
    num_controls = len(gate.qubits) - 1
    match gate.name:
        case "mcx":
            return library.MCXGate(num_controls) if num_controls else library.XGate()
        case "mcp":
            return library.MCPhaseGate(*gate.angles, num_controls) if num_controls else library.PhaseGate(*gate.angles)
        case "pauli_rotation":
            return library.PauliEvolutionGate(qiskit.quantum_info.Pauli(gate.word[::-1]), gate.angles[0] / 2)
        case "unitary":
            return library.UnitaryGate(np.reshape(gate.matrix, (2 ** len(gate.qubits), -1)), check_input=False)
    return _STANDARD[gate.name].base_class(*gate.angles)


def _add_start(qc: Any, builder: Builder, x: Sequence[Any]) -> None:
    """Add the gates that the start stands for."""
    n, start = builder.num_qubits, builder.start
    qubits, all_pairs = range(n), list(itertools.combinations(range(n), 2))
    match start:
        case "angle":
            for k in qubits:
                qc.ry(2 * x[k], k)
        case "phase" | "iqp-z" | "iqp":
            qc.compose(library.z_feature_map(n, reps=1, alpha=1.0).assign_parameters(x[:n]), inplace=True)
            for angle, pair in zip(x[n:], all_pairs, strict=False):
                qc.cp(angle, *pair)
            if start != "phase":
                qc.h(qubits)
        case feature_maps.AngleEmbedding(rotation):
            for k, angle in enumerate(x):
                getattr(qc, "r" + rotation.lower())(angle, k)
        case feature_maps.BasisEmbedding() if len(x) == n:
            for k in qubits:
                qc.ry(math.pi * x[k], k)
        case feature_maps.IQPEmbedding(repeats, pattern):
            for _ in range(repeats):
                qc.h(qubits)
                for k in qubits:
                    qc.rz(x[k], k)
                for j, k in all_pairs if pattern is None else pattern:
                    qc.rzz(x[j] * x[k], j, k)
        case feature_maps.ZFeatureMap(reps, alpha) | feature_maps.ZZFeatureMap(reps, (), alpha):
            qc.compose(library.z_feature_map(n, reps=reps, alpha=alpha).assign_parameters(x), inplace=True)
        case feature_maps.ZZFeatureMap(reps, pairs, alpha):
            layout = pairs if isinstance(pairs, str) else {1: [(k,) for k in qubits], 2: list(pairs)}
            qc.compose(library.zz_feature_map(n, reps, layout, alpha).assign_parameters(x), inplace=True)
        case "amplitude" | feature_maps.RawFeatureVector() | feature_maps.AmplitudeEmbedding():
            from qiskit_machine_learning.circuit.library import raw_feature_vector

            padding = [getattr(start, "pad_with", None) or 0] * (2**n - len(x))
            prepared = raw_feature_vector(2**n).assign_parameters([*x, *padding])
            qc.compose(prepared, qubits[::-1] if builder.order == "big" else qubits, inplace=True)
        case _:
            raise InvalidInputError(f"Qiskit has no gate that makes a basis state from an index, as {start!r} does")
