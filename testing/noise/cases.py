"""Kinds of fault that other simulators have had, each with its closed form, which QDP and the oracle must both give."""

from typing import Any, NamedTuple

import numpy as np
from numpy import cos, exp, sin

from qumat_qdp import Circuit, weights

A, B = weights(2)


class Known(NamedTuple):
    """`slopes` are those of each observable by each of the two weights."""

    circuit: Circuit
    observables: list
    weights: list
    values: Any
    slopes: Any = None


def measured(circuit, *qubits, postselect=None):
    for qubit in qubits:
        circuit.measure(qubit, postselect)
    return circuit


def pair():
    return Circuit(2).ry(A, 0).cx(0, 1)


def efficient_su2(rate):
    """Qiskit's circuit of that name on 8 qubits, with every parameter 0.1, and depolarized after each CX."""
    circuit = Circuit(8)
    for layer in range(4):
        for qubit in range(6, -1, -1) if layer else ():
            circuit.cx(qubit, qubit + 1).depolarize(rate, [qubit, qubit + 1])
        for qubit in range(8):
            circuit.ry(0.1, qubit).rz(0.1, qubit)
    return circuit


KNOWN = {
    "p-as-in-qiskit": Known(
        pair().depolarize(B, 0),
        ["Z0", "X0 X1"],
        [0.7, 0.3],
        [0.535390, 0.450952],
        [[-0.7 * sin(0.7), -cos(0.7)], [0.7 * cos(0.7), -sin(0.7)]],
    ),
    "p-as-in-pennylane": Known(
        pair().pauli_error(dict.fromkeys(["X0", "Y0", "Z0"], B / 3)), ["Z0", "X0 X1"], [0.7, 0.3], [0.458905, 0.386531]
    ),
    "depolarizing-past-1": Known(Circuit(1).ry(A, 0).depolarize(4 / 3, 0), ["Z0"], [0.7, 0], [-cos(0.7) / 3]),
    "t2-above-t1": Known(
        Circuit(1).ry(A, 0).relax(50, 80, B, 0, excited=0.2),
        ["X0", "Z0"],
        [1.1, 30],
        [0.612517, 0.519652],
        [[cos(1.1) * exp(-3 / 8), -0.612517 / 80], [-sin(1.1) * exp(-0.6), (0.6 - 0.519652) / 50]],
    ),
    "damping-at-0": Known(
        Circuit(1).ry(A, 0).amplitude_damp(B, 0),
        ["Z0", "X0"],
        [1.1, 0],
        [cos(1.1), sin(1.1)],
        [[-sin(1.1), 0.546404], [cos(1.1), -0.445604]],
    ),
    "dephasing-at-0": Known(
        Circuit(1).ry(A, 0).phase_damp(B, 0), ["X0"], [1.1, 0], [sin(1.1)], [[cos(1.1), -sin(1.1) / 2]]
    ),
    "flips-at-0": Known(
        Circuit(1).ry(A, 0).pauli_error({"X0": B}).depolarize(B, 0),
        ["Z0"],
        [1.1, 0],
        [cos(1.1)],
        [[-sin(1.1), -3 * cos(1.1)]],
    ),
    "trained-rate-that-erases": Known(Circuit(1).ry(A, 0).depolarize(B, 0), ["Z0"], [1.1, 1], [0], [[0, -cos(1.1)]]),
    "trained-flip-of-a-half": Known(
        pair().pauli_error({"X0": B}), ["Z0", "Z1"], [1.1, 0.5], [0, cos(1.1)], [[0, -2 * cos(1.1)], [-sin(1.1), 0]]
    ),
    "full-damping": Known(
        pair().amplitude_damp(1, 0, excited=B),
        ["Z0", "Z0 Z1"],
        [1.1, 0.2],
        [0.6, 0.6 * cos(1.1)],
        [[0, -2], [-0.6 * sin(1.1), -2 * cos(1.1)]],
    ),
    "one-qubit-of-a-pair": Known(Circuit(2).cx(1, 0).pauli_error({"X0 I1": A}), ["Z0", "Z1"], [0.25, 0], [0.5, 1]),
    "noise-after-a-whole-swap": Known(
        Circuit(2).ry(A, 0).swap(0, 1).with_noise(two_qubit=B), ["Z1"], [0.7, 0.2], [0.8 * 0.764842]
    ),
    "noise-after-each-part-of-a-swap": Known(
        pair().cx(1, 0).cx(0, 1).with_noise(two_qubit=B), ["Z1"], [0.7, 0.2], [0.391599]
    ),
    "readout-error": Known(
        Circuit(1).ry(A, 0).readout_error(0.05, B, 0),
        ["Z0", "X0"],
        [1.1, 0.25],
        [0.517517, 0.823845],
        [[-0.7 * sin(1.1), 1 - cos(1.1)], [0.7 * cos(1.1), 1 - sin(1.1)]],
    ),
    "readout-errors-in-turn": Known(
        Circuit(1).readout_error(A, 0, 0).readout_error(0, B, 0), ["Z0"], [0.4, 0.25], [0.4], [[-1.5, 0.8]]
    ),
    "a-misread-bit-leaves-its-qubit": Known(
        measured(Circuit(2).readout_error(A, 0, 0), 0).cx(0, 1), ["M0", "Z1", "M0 Z0"], [0.1, 0], [0.8, 1, 0.64]
    ),
    "readout-error-after-a-measurement": Known(
        measured(Circuit(1), 0).readout_error(A, 0, 0), ["M0", "Z0"], [0.1, 0], [1, 0.8]
    ),
    "a-condition-sees-the-misread-bit": Known(
        measured(Circuit(2).readout_error(A, 0, 0), 0).append(Circuit(2).x(1), when={0: 1}),
        ["Z1", "M0 Z1"],
        [0.1, 0],
        [0.8, 1],
        [[-2, 0], [0, 0]],
    ),
    "reset": Known(pair().reset(0), ["Z1", "X1"], [0.7, 0], [0.764842, 0], [[-0.644218, 0], [0, 0]]),
    "the-norm-after-postselection": Known(
        measured(pair().ry(B, 1), 1, postselect=1), ["Z0"], [0.9, 0.6], [-0.418359], [[-1.053169, 1.461058]]
    ),
    "a-branch-of-probability-0": Known(
        measured(Circuit(2).ry(A, 0).ry(B, 1), 0).append(Circuit(2).x(1), when={0: 1}),
        ["Z1"],
        [0, 0.4],
        [0.921061],
        [[0, -0.389418]],
    ),
    "noise-on-a-gate-that-was-not-taken": Known(
        measured(Circuit(2).ry(A, 0), 0).append(Circuit(2).x(1).pauli_error({"X1": B}), when={0: 1}),
        [{"I": 0.25, "M0": m / 4, "Z1": z / 4, "M0 Z1": m * z / 4} for z in (1, -1) for m in (1, -1)],
        [0.9, 0.3],
        [0.810805, 0.056759, 0, 0.132437],
    ),
    "a-measurement-that-is-not-made-gives-0": Known(
        measured(Circuit(2).ry(A, 0).x(1), 0).append(measured(Circuit(2), 1), when={0: 1}),
        ["M1", "M0 M1"],
        [0.9, 0],
        [cos(0.9), 1],
    ),
    "a-measurement-that-is-not-made-selects-nothing": Known(
        measured(Circuit(2).ry(A, 0).h(1), 0).append(measured(Circuit(2), 1, postselect=1), when={0: 1}),
        ["M0"],
        [np.pi / 2, 0],
        [1 / 3],
    ),
    "postselection-far-from-the-read-out": Known(
        measured(Circuit(3).ry(A, 0).cx(0, 1).cx(1, 2).depolarize(B, 2), 2, postselect=0),
        ["Z0"],
        [np.pi / 2, 0.2],
        [0.8],
        [[-0.36, -1]],
    ),
}
