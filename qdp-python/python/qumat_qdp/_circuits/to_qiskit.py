"""Writes a Qiskit `QuantumCircuit`."""

import contextlib
import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import qiskit
from qiskit.circuit import library
from qiskit.circuit.classical import expr

from qumat_qdp import feature_maps
from qumat_qdp._circuits.builder import Builder, Controls, Gate
from qumat_qdp._circuits.kraus_forms import kraus_form
from qumat_qdp._circuits.tape import evaluate
from qumat_qdp._errors import InvalidInputError

_STANDARD = library.get_standard_gate_name_mapping()
_CHANNELS = "depolarize", "pauli_error", "amplitude_damp", "phase_damp", "relax", "reset_error", "kraus"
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
    for position, (name, nodes, *_) in enumerate(builder.core.gates()):
        if name == "unitary" and nodes:
            raise InvalidInputError(f"gate {position}, unitary: Qiskit's matrices take no parameters: bind the weights")
    start, width = builder.start, builder.row_width
    row_name = next(name for k in itertools.count() if (name := "features" + "_" * k) not in builder.weight_shapes)
    vectors: dict[str | None, Any] = {None: qiskit.circuit.ParameterVector(row_name, width)}
    for name, shape in builder.weight_shapes.items():
        vectors[name] = qiskit.circuit.ParameterVector(name, math.prod(shape))
    angles = evaluate(builder.nodes(), float, lambda symbol: vectors[symbol.block][symbol.offset], _operation)

    qc = qiskit.QuantumCircuit(builder.num_qubits, builder.num_bits)
    if start is not None:
        _add_start(qc, builder, list(vectors[None]))
    clbits = iter(qc.clbits)
    for when, run in itertools.groupby(enumerate(builder.gates_with(angles)), lambda item: item[1].when):
        with qc.if_test(_condition(qc, when)) if when else contextlib.nullcontext():
            for position, gate in run:
                try:
                    _add_operation(qc, gate, clbits)
                except InvalidInputError as error:
                    raise InvalidInputError(f"gate {position}, {gate.name}: {error}") from None
    return qc


def _condition(qc: Any, when: Controls) -> Any:
    if len(when) == 1:
        return qc.clbits[when[0][0]], when[0][1]
    tests = (expr.lift(qc.clbits[bit]) if value else expr.logic_not(qc.clbits[bit]) for bit, value in when)
    return functools.reduce(expr.logic_and, tests)


def _add_operation(qc: Any, gate: Gate, clbits: Iterator[Any]) -> None:
    if gate.name == "readout_error":
        raise InvalidInputError(
            "a Qiskit circuit cannot hold it: leave it out, and give Aer's NoiseModel a ReadoutError"
        )
    if gate.postselect is not None:
        raise InvalidInputError("Qiskit has no postselection: measure without it, and filter the shots")
    if gate.name == "measure":
        qc.measure(*gate.qubits, next(clbits))
    elif gate.name == "prepare" and gate.shape:
        _add_parameterized_state(qc, gate)
    elif gate.when and not (gate.qubits or gate.controls):
        # The phase of a branch has no effect, and Aer does not run it.
        pass
    elif gate.name not in _CHANNELS:
        _add_gate(qc, gate)
    elif not all(isinstance(rate, float) for rate in gate.angles):
        raise InvalidInputError("Qiskit's channels take no parameters, so its rates must be numbers: bind the weights")
    elif gate.qubits:
        qc.append(
            qiskit.circuit.Instruction("kraus", len(gate.qubits), 0, [one.astype(complex) for one in kraus_form(gate)]),
            gate.qubits,
        )


def _add_parameterized_state(qc: Any, gate: Gate) -> None:
    if gate.controls:
        raise InvalidInputError("Qiskit cannot control a state whose amplitudes are parameters: bind the weights")
    entries, count = list(gate.angles), math.prod(gate.shape)
    if len(entries) < count:
        # One angle stands for a run of symbols.
        entries = entries[0].vector[entries[0].index : entries[0].index + count]
    if len(gate.shape) == 2:
        entries = [real + 1j * imaginary for real, imaginary in zip(entries[::2], entries[1::2], strict=True)]
    _add_amplitudes(qc, entries, 0, gate.qubits)


def _add_amplitudes(qc: Any, amplitudes: Sequence[Any], pad: Any, qubits: Sequence[int]) -> None:
    from qiskit_machine_learning.circuit.library import raw_feature_vector

    padded = [*amplitudes, *[pad] * (2 ** len(qubits) - len(amplitudes))]
    qc.compose(raw_feature_vector(len(padded)).assign_parameters(padded), qubits, inplace=True)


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
        case "prepare":
            amplitudes = np.pad(gate.matrix, (0, 2 ** len(gate.qubits) - len(gate.matrix)))
            return library.StatePreparation(amplitudes / np.abs(amplitudes).max(), normalize=True)
        case "unitary":
            return library.UnitaryGate(np.reshape(gate.matrix, (2 ** len(gate.qubits), -1)), check_input=False)
    return _STANDARD[gate.name].base_class(*gate.angles)


def _add_start(qc: Any, builder: Builder, x: Sequence[Any]) -> None:
    """Add the gates that the start stands for."""
    n, start = builder.num_qubits, builder.start
    qubits = range(n)
    match start:
        case "angle":
            for k in qubits:
                qc.ry(2 * x[k], k)
        case "phase" | "iqp-z" | "iqp":
            qc.compose(library.z_feature_map(n, reps=1, alpha=1.0).assign_parameters(x[:n]), inplace=True)
            for angle, pair in zip(x[n:], itertools.combinations(qubits, 2), strict=False):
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
                for j, k in itertools.combinations(qubits, 2) if pattern is None else pattern:
                    qc.rzz(x[j] * x[k], j, k)
        case feature_maps.ZFeatureMap(reps, alpha) | feature_maps.ZZFeatureMap(reps, (), alpha):
            qc.compose(library.z_feature_map(n, reps=reps, alpha=alpha).assign_parameters(x), inplace=True)
        case feature_maps.ZZFeatureMap(reps, pairs, alpha):
            layout = pairs if isinstance(pairs, str) else {1: [(k,) for k in qubits], 2: list(pairs)}
            qc.compose(library.zz_feature_map(n, reps, layout, alpha).assign_parameters(x), inplace=True)
        case "amplitude" | feature_maps.RawFeatureVector() | feature_maps.AmplitudeEmbedding():
            order = qubits[::-1] if builder.order == "big" else qubits
            _add_amplitudes(qc, x, getattr(start, "pad_with", None) or 0, order)
        case _:
            raise InvalidInputError(f"Qiskit has no gate that makes a basis state from an index, as {start!r} does")
