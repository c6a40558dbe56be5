"""The benchmark has the circuits that it names, and its reference and peers simulate them rightly."""

import importlib
import runpy
from pathlib import Path

import numpy as np
import pytest
import torch

from circuits import oracle

FOLDER = Path(__file__).parents[2] / "benchmark"
SHAPES = ("circuit", *runpy.run_path(str(FOLDER / "cases.py"))["SHAPES"])


@pytest.fixture
def program(monkeypatch):
    monkeypatch.syspath_prepend(FOLDER)
    return runpy.run_path(str(FOLDER / "circuits.py"))


def circuit_of(case):
    return importlib.import_module("circuit_contenders").qdp_circuit(case)


def error_of(program, name, case):
    call = program["prepare"]([name], [case])[name, case]
    assert callable(call), call
    return program["worst_error"](call(), program["exact"](case, program["inputs_of"](case)))


@pytest.mark.parametrize("n", [2, 5])
@pytest.mark.parametrize("shape", ["efficient_su2", "pauli_feature_map"])
def test_qiskit_s_circuits_gate_for_gate(program, shape, n):
    qiskit = pytest.importorskip("qiskit")
    case = program["Case"](shape, n, 1, "cpu")
    (x,), w, _ = (tensor.double().numpy() for tensor in program["inputs_of"](case))
    theirs = qiskit.QuantumCircuit(n)
    for k in range(n if w.size else 0):
        theirs.ry(x[k], k)
    library = getattr(importlib.import_module("qiskit.circuit.library"), shape)(n)
    theirs.compose(library.assign_parameters(w.ravel() if w.size else x), inplace=True)

    gates = list(importlib.import_module("circuit_shapes").gates(shape, x, w))
    assert [(name, qubits) for name, _, qubits in gates] == [
        (gate.name, tuple(theirs.find_bit(qubit).index for qubit in gate.qubits)) for gate in theirs.data
    ]
    state = importlib.import_module("qiskit.quantum_info").Statevector(theirs).data
    assert oracle.states(circuit_of(case), x[None], w if w.size else None)[0] == pytest.approx(state, abs=1e-12)


@pytest.mark.parametrize("shape", SHAPES)
def test_the_reference_matches_the_oracle(program, shape):
    case = program["Case"](shape, 4, 2, "cpu")
    inputs = program["inputs_of"](case)
    x, w = inputs.x.double().numpy(), inputs.w.double().numpy()
    sums = [
        {" ".join(f"{letter}{k}" for letter, k in word): factor for word, factor in terms.items()}
        for terms in program["observables"](shape, 4)
    ]
    assert list(map(len, sums)) == {"read-xyz": [1] * 12, "read-100-words": [100]}.get(shape, [1] * 4)
    expected = oracle.expectation(circuit_of(case), x, sums, w if w.size else None)
    assert program["exact"](case, inputs)[0].numpy() == pytest.approx(expected, abs=1e-12)


def test_repeated_rows_have_the_gradients_of_the_whole_batch(program):
    few, whole = (program["Case"]("controlled", 3, 7, "cpu", backward=True, distinct_rows=k) for k in (3, None))
    inputs = program["inputs_of"](few)
    assert len(np.unique(inputs.x, axis=0)) == 3
    torch.testing.assert_close(program["exact"](few, inputs), program["exact"](whole, inputs))


@pytest.mark.parametrize("n", [2, 3, 6, 9])
@pytest.mark.parametrize("shape", SHAPES)
def test_expert_torch(program, backend, shape, n):
    assert error_of(program, "torch", program["Case"](shape, n, 2, backend, backward=True, layers=2)) < 1e-4


# Each case compiles, so these few cover each piece of code once.
@pytest.mark.parametrize(
    ("name", "shape", "n"),
    [
        ("jax.jit", "efficient_su2", 3),
        ("jax.jit", "controlled", 4),
        ("jax.jit", "pauli_feature_map", 3),
        ("jax.jit", "read-100-words", 9),
        ("jax.matmul", "xx+yy+zz", 5),
        ("jax.matmul", "read-xyz", 5),
        ("TensorCircuit-NG", "circuit", 2),
        ("TensorCircuit-NG", "controlled", 2),
        ("lightning.qubit", "xx+yy+zz", 3),
        ("lightning.qubit", "read-100-words", 2),
    ],
)
def test_the_other_peers(program, name, shape, n):
    pytest.importorskip({"TensorCircuit-NG": "tensorcircuit", "lightning.qubit": "pennylane"}.get(name, "jax"))
    assert error_of(program, name, program["Case"](shape, n, 2, "cpu", backward=True, layers=2)) < 1e-4
