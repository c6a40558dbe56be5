"""`QuantumKernel` and `FidelityKernel` inside Qiskit's kernel methods, against Qiskit's own kernels."""

import numpy as np
import pytest

pytest.importorskip("qiskit_machine_learning")

from qiskit import QuantumCircuit
from qiskit.circuit import Gate, ParameterVector
from qiskit.circuit.library import RYGate, pauli_feature_map, z_feature_map, zz_feature_map
from qiskit.quantum_info import DensityMatrix, Statevector
from qiskit_machine_learning import QiskitMachineLearningError
from qiskit_machine_learning.algorithms import QSVC, QSVR, PegasosQSVC
from qiskit_machine_learning.circuit.library import raw_feature_vector
from qiskit_machine_learning.kernels import (
    FidelityQuantumKernel,
    FidelityStatevectorKernel,
    TrainableFidelityStatevectorKernel,
)
from qiskit_machine_learning.kernels.algorithms import QuantumKernelTrainer
from qiskit_machine_learning.optimizers import SPSA
from qiskit_machine_learning.state_fidelities import ComputeUncompute
from qiskit_machine_learning.utils import algorithm_globals
from sklearn.model_selection import cross_val_score

from qiskit_adapters.support import assert_close, classes, random
from qumat_qdp import FidelityKernel, InvalidInputError
from qumat_qdp.feature_maps import ZZFeatureMap
from qumat_qdp.qiskit import QuantumKernel, Sampler

X, NEW = random(12, 3), random(5, 3)


def trainable():
    """The trained parameters sort between the features, and are listed out of order."""
    first, angles, last = ParameterVector("a", 2), ParameterVector("m", 2), ParameterVector("z", 1)
    qc = QuantumCircuit(3)
    qc.ry(angles[0], 0), qc.rx(angles[1] * last[0], 1)
    qc.compose(zz_feature_map(3, reps=1).assign_parameters([*first, *last]), inplace=True)
    return {"feature_map": qc, "training_parameters": [angles[1], angles[0]]}


@pytest.mark.parametrize(
    "feature_map",
    [z_feature_map(3), pauli_feature_map(3, paulis=["Y", "XZ"]), raw_feature_vector(4)],
    ids=["z", "pauli", "raw"],
)
def test_the_matrix_is_qiskit_s(backend, feature_map):
    ours, theirs = (
        QuantumKernel(feature_map=feature_map, backend=backend),
        FidelityStatevectorKernel(feature_map=feature_map),
    )
    x, y = random(4, ours.num_features), random(3, ours.num_features)
    for rows in (x,), (x, y), (x, x.copy()), (x[0], y), (x.tolist(), y[0]):
        assert_close(ours.evaluate(*rows), theirs.evaluate(*rows), 1e-10)
    single = QuantumKernel(feature_map=feature_map, backend=backend, dtype="float32")
    assert_close(single.evaluate(x, y), theirs.evaluate(x, y), 5e-5)


def test_a_map_of_standard_gates_is_not_read_again_to_see_that_it_is_the_same(monkeypatch):
    monkeypatch.setattr("qumat_qdp._circuits.from_qiskit.outline", None)
    x, qc = ParameterVector("x", 3), QuantumCircuit(2)
    qc.ry(x[0] * x[1], 0), qc.ry(x[2], 1), qc.cx(0, 1), qc.rx(x[1], 1)
    ours, theirs = QuantumKernel(feature_map=qc), FidelityStatevectorKernel(feature_map=qc)
    for angle in x[0] * x[1], x[0] + x[1], x[0] + 2 * x[1]:
        qc.data[0] = qc.data[0].replace(operation=RYGate(angle))
        assert_close(ours.evaluate(X), theirs.evaluate(X), 1e-10)


def test_a_feature_map_is_converted_again_only_when_it_changes(calls):
    qc = zz_feature_map(3)
    ours, theirs = QuantumKernel(feature_map=qc), FidelityStatevectorKernel(feature_map=qc)
    before = ours.evaluate(X)
    ours.evaluate(NEW, X)
    assert calls["conversions"] == 1
    qc.rx(qc.parameters[0], 1)
    assert_close(ours.evaluate(X), theirs.evaluate(X), 1e-10)
    assert np.abs(ours.evaluate(X) - before).max() > 0.01


@pytest.mark.parametrize("by_map", [False, True], ids=["QuantumKernel", "FidelityKernel"])
def test_in_support_vector_machines(backend, by_map):
    ours = QuantumKernel(feature_map=zz_feature_map(3), backend=backend)
    if by_map:
        ours = FidelityKernel(3, ZZFeatureMap(), precision="float64", backend=backend)
    kernels, y = (ours, FidelityStatevectorKernel(feature_map=zz_feature_map(3))), classes(X)
    assert_close(*(QSVC(quantum_kernel=one, tol=1e-9).fit(X, y).decision_function(NEW) for one in kernels), 1e-6)
    assert_close(*(QSVR(quantum_kernel=one, tol=1e-9).fit(X, X[:, 0]).predict(NEW) for one in kernels), 1e-6)
    assert_close(*(cross_val_score(QSVC(quantum_kernel=one), X, y, cv=2, error_score="raise") for one in kernels))


@pytest.mark.parametrize(
    "ours",
    [QuantumKernel(feature_map=zz_feature_map(3)), FidelityKernel(3, ZZFeatureMap(), precision="float64")],
    ids=["QuantumKernel", "FidelityKernel"],
)
def test_in_pegasos_which_starts_with_no_rows(ours):
    kernels, y = [ours, FidelityStatevectorKernel(feature_map=zz_feature_map(3))], classes(X)
    assert_close(*(PegasosQSVC(one, num_steps=8, seed=1).fit(X, y).decision_function(NEW) for one in kernels), 1e-8)


def test_training_goes_as_with_qiskit_s_kernel(backend):
    arguments, results = trainable(), []
    for kernel in QuantumKernel(**arguments, backend=backend), TrainableFidelityStatevectorKernel(**arguments):
        with pytest.raises(QiskitMachineLearningError, match="has not been bound"):
            kernel.evaluate(X)
        algorithm_globals.random_seed = 1
        optimizer = SPSA(3, learning_rate=0.2, perturbation=0.1)
        result = QuantumKernelTrainer(kernel, optimizer=optimizer, initial_point=[0.5, 1]).fit(X, classes(X))
        results.append([*result.optimal_point, result.optimal_value, *result.quantum_kernel.evaluate(NEW, X).flat])
    assert np.abs(np.subtract(results[0][:2], [0.5, 1])).max() > 0.01
    assert_close(*results, 1e-6)


def test_shots_are_seeded_by_qiskit_s_globals_and_may_be_made_positive(backend):
    def estimate(seed, **options):
        algorithm_globals.random_seed = seed
        return QuantumKernel(feature_map=z_feature_map(3), shots=50, backend=backend, **options).evaluate(x)

    x = random(40, 3)
    exact, raw = FidelityStatevectorKernel(feature_map=z_feature_map(3)).evaluate(x), estimate(1, enforce_psd=False)
    assert_close(raw * 50, np.round(raw * 50))
    assert np.sum((raw - exact) ** 2) == pytest.approx(np.sum(exact * (1 - exact)) / 50, rel=0.2)
    assert np.array_equal(raw, estimate(1, enforce_psd=False))
    assert not np.array_equal(raw, estimate(2, enforce_psd=False))
    assert_close(np.linalg.eigvalsh(estimate(1)), np.linalg.eigvalsh(raw).clip(0), 1e-9)


def test_an_estimate_with_repeated_eigenvalues_loses_only_its_negative_ones():
    """Rows that are far apart give an estimate of mostly zeros."""
    x, matrices = 6 * random(60, 6), []
    for enforce_psd in False, True:
        algorithm_globals.random_seed = 0
        matrices.append(QuantumKernel(feature_map=zz_feature_map(6), shots=2, enforce_psd=enforce_psd).evaluate(x))
    raw, nearest = matrices
    assert_close(np.linalg.eigvalsh(nearest), np.linalg.eigvalsh(raw).clip(0), 1e-9)
    assert_close(nearest @ (nearest - raw), np.zeros_like(raw), 1e-9)


def test_qiskit_s_settings_of_its_cache_are_accepted():
    options = {
        "feature_map": zz_feature_map(3),
        "cache_size": 4,
        "auto_clear_cache": False,
        "statevector_type": Statevector,
    }
    ours = QuantumKernel(**options)
    ours.clear_cache()
    assert_close(ours.evaluate(X), FidelityStatevectorKernel(**options).evaluate(X), 1e-10)


def test_qiskit_s_sampled_kernel_on_the_sampler(backend):
    exact = FidelityStatevectorKernel(feature_map=zz_feature_map(3)).evaluate(NEW, X[:2])
    for shots, atol in (10_000, 0.02), (None, 1e-10):
        fidelity = ComputeUncompute(Sampler(shots, 1, backend=backend))
        kernel = FidelityQuantumKernel(feature_map=zz_feature_map(3), fidelity=fidelity)
        assert_close(kernel.evaluate(NEW, X[:2]), exact, atol)


def test_the_arguments_of_qiskit_s_sampled_kernel_are_taken(backend):
    options = {
        "feature_map": zz_feature_map(3),
        "fidelity": ComputeUncompute(Sampler(None, backend=backend)),
        "enforce_psd": False,
        "evaluate_duplicates": "ALL",
        "max_circuits_per_job": 4,
    }
    assert_close(QuantumKernel(**options).evaluate(NEW), FidelityQuantumKernel(**options).evaluate(NEW), 1e-10)


def test_bad_input_is_refused():
    qc = zz_feature_map(3)
    with pytest.raises(ValueError, match="3"):
        QuantumKernel(feature_map=qc).evaluate(X[:, :2])
    with pytest.raises(InvalidInputError, match="y: row 1"):
        QuantumKernel(feature_map=qc).evaluate(X, [[0, 0, 0], [0, np.nan, 0]])
    with pytest.raises(InvalidInputError, match="statevector_type cannot be"):
        QuantumKernel(feature_map=qc, statevector_type=DensityMatrix)
    qc.append(Gate("opaque", 1, []), [0])
    with pytest.raises(InvalidInputError, match="opaque"):
        QuantumKernel(feature_map=qc)
