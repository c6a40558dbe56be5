"""Qiskit programs, with its own classes and with QDP's stand-ins."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.optimize
import torch
from qiskit.circuit.library import real_amplitudes, zz_feature_map
from qiskit.primitives import StatevectorEstimator, StatevectorSampler
from qiskit.quantum_info import SparsePauliOp
from qiskit_machine_learning import algorithms, neural_networks
from qiskit_machine_learning.connectors import TorchConnector
from qiskit_machine_learning.kernels import FidelityStatevectorKernel
from qiskit_machine_learning.optimizers import COBYLA
from sklearn.datasets import load_iris
from sklearn.svm import SVC

from cases import FEATURE_MAP, SU2, Case
from circuit_expert import Array
from contenders import Call
from qumat_qdp.qiskit import VQC, VQR, Estimator, EstimatorQNN, QuantumKernel, Sampler
from workloads import models
from workloads.libraries import Function, Library, Torch, plain
from workloads.models import SHOTS, uniform
from workloads.program import QDP, Ways, left_to_qdp, program
from workloads.simulator import signs_of

QISKIT, AER = "Qiskit", "Aer"
EVALUATIONS = 20


def ansatz_of(case: Case) -> Any:
    """Return `real_amplitudes`, with a layer of RY for each of the case's."""
    return real_amplitudes(case.qubits, reps=case.layers - 1)


def with_primitives(way: Callable[[Any], Call], ours: Any, theirs: Any, in_aer: str, **options: Any) -> Ways:
    """Return a program's ways, from a function of its primitive."""

    def aer() -> Call:
        from qiskit_aer import primitives

        return way(getattr(primitives, in_aer)(**options))

    return {QDP: lambda: way(ours(**options)), QISKIT: lambda: way(theirs(**options)), AER: aer}


@program(12, 20, tiny=(3, 4))
def estimator(case: Case) -> Ways:
    """VQE by SPSA, one energy at a time.

    A row is one call of the estimator.
    """
    start, ansatz = uniform(case.layers, case.qubits), ansatz_of(case)
    hamiltonian = SparsePauliOp.from_sparse_list([(*term, -1) for term in models.ising_terms(case.qubits)], case.qubits)

    def descend(energy: Function) -> tuple[np.ndarray]:
        w = start
        for nudge in 0.2 * np.sign(uniform(case.rows // 2, *start.shape, low=-3)):
            w = w - 0.5 * (energy(w + nudge) - energy(w - nudge)) * nudge
        return (w - start,)

    def way(primitive: Any) -> Call:
        return lambda: descend(lambda w: primitive.run([(ansatz, hamiltonian, w.ravel())]).result()[0].data.evs)

    def peer(library: Library) -> Call:
        return functools.partial(descend, library.on_host(models.Ising(library, case).energy, start))

    ours = functools.partial(Estimator, backend=left_to_qdp(case))
    return with_primitives(way, ours, StatevectorEstimator, "EstimatorV2") | plain(case, peer, is_small=True)


@program(8, 256, tolerance=0.08, summary=models.mean_signs, most_rows={QISKIT: 8, AER: 32})
def sampler(case: Case) -> Ways:
    """1,000 shots for each set of parameters."""
    sets, measured = uniform(case.rows, case.layers, case.qubits, high=0.3), ansatz_of(case).measure_all(False)

    def way(primitive: Any) -> Call:
        pub = measured, sets.reshape(case.rows, -1)
        return lambda: (primitive.run([pub], shots=SHOTS).result()[0].data.meas.array[..., 0],)

    def peer(library: Library) -> Call:
        simulator = library.simulator(case, encoding=SU2)
        function = library.on_host(
            lambda w: library.draws(simulator.from_zero(simulator.ry(w.swapaxes(0, 1))) ** 2, SHOTS), sets
        )
        return lambda: (function(sets),)

    ours = functools.partial(Sampler, backend=left_to_qdp(case))
    return with_primitives(way, ours, StatevectorSampler, "SamplerV2", seed=0) | plain(case, peer)


def plain_network(library: Library, case: Case, x: np.ndarray, read: np.ndarray) -> tuple[Function, np.ndarray]:
    """Return the ZZ map and the ansatz, with `read` as each outcome's outputs, and the rows as the model takes them.

    The rows are encoded once, which is not timed. The ansatz is real, so their two parts pass through it apart.
    """
    simulator, read = library.simulator(case, encoding=SU2), library.constant(read)
    states = Torch("cpu").simulator(case, encoding=FEATURE_MAP).zz_states(Torch("cpu").array(x)).numpy()

    def model(parts: Array, w: Array) -> Array:
        return ((parts @ simulator.matrix(simulator.ry(w.reshape(-1, case.qubits)))) ** 2).sum(0) @ read

    return model, np.stack([states.real, states.imag])


def parities(case: Case) -> np.ndarray:
    """Return Z on all the qubits in each basis state, as a column."""
    return signs_of(case.qubits).prod(1, keepdims=True)


@program(6, 256, layers=3, tiny=(2, 3), most_rows={QISKIT: 1})
def network(case: Case) -> Ways:
    """EstimatorQNN in TorchConnector."""
    x, start = models.zz_rows(case), uniform(case.layers * case.qubits)
    feature_map, ansatz, y = zz_feature_map(case.qubits), ansatz_of(case), np.cos(x[:, :1])
    parts = {"input_params": feature_map.parameters, "weight_params": ansatz.parameters}

    def way(kind: type, **options: Any) -> Call:
        qnn = kind(circuit=feature_map.compose(ansatz), **parts, **options, default_precision=0)
        return Torch("cpu").layer_regression(TorchConnector(qnn, torch.tensor(start, dtype=torch.float32)), x, y)

    def peer(library: Library) -> Call:
        return library.regression(*plain_network(library, case, x, parities(case)), start, y)

    return {
        QDP: lambda: way(EstimatorQNN, estimator=Estimator(backend=left_to_qdp(case))),
        QISKIT: lambda: way(neural_networks.EstimatorQNN),
        **plain(case, peer, is_small=True),
    }


def iris(case: Case) -> tuple[np.ndarray, np.ndarray]:
    """Return flowers of each species, and their species."""
    x, y = (array[np.linspace(0, 149, case.rows, dtype=int)] for array in load_iris(return_X_y=True))
    return x[:, : case.qubits] / 8, y


def fit(kind: type, case: Case, y: np.ndarray, **options: Any) -> Call:
    """Return the making and fitting of a model on iris, which gives the loss."""
    x, ansatz = iris(case)[0], ansatz_of(case)
    options |= {"feature_map": zz_feature_map(case.qubits), "ansatz": ansatz}
    options["initial_point"] = uniform(ansatz.num_parameters)
    return lambda: (kind(**options, optimizer=COBYLA(EVALUATIONS)).fit(x, y).fit_result.fun,)


def plain_fit(case: Case, read: np.ndarray, y: np.ndarray, loss: Callable[[Library, Array, Array], Array]) -> Ways:
    """Return the same fit, with SciPy's optimizer around a plain simulator."""
    start = uniform(case.layers * case.qubits)

    def peer(library: Library) -> Call:
        model, parts = plain_network(library, case, iris(case)[0], read)
        parts, targets = library.constant(parts), library.constant(y)
        function = library.on_host(lambda w: loss(library, model(parts, w), targets), start)
        settings = {"method": "COBYLA", "options": {"maxiter": EVALUATIONS}}
        return lambda: (scipy.optimize.minimize(lambda w: float(function(w)), start, **settings).fun,)

    return plain(case, peer, is_small=True)


@program(4, 150, tiny=(4, 3), most_rows={QISKIT: 12})
def vqc(case: Case) -> Ways:
    """VQC on iris, by COBYLA."""
    y, classes = iris(case)[1], np.eye(3)

    def cross_entropy(library: Library, shares: Array, wanted: Array) -> Array:
        return -(wanted * library.xp.log2(shares)).sum(1).mean()

    return {
        QDP: lambda: fit(VQC, case, y, output_shape=3, sampler=Sampler(backend=left_to_qdp(case))),
        QISKIT: lambda: fit(algorithms.VQC, case, y, output_shape=3),
        **plain_fit(case, classes[np.arange(2**case.qubits) % 3], classes[y], cross_entropy),
    }


@program(4, 150, tiny=(4, 3), most_rows={QISKIT: 12})
def vqr(case: Case) -> Ways:
    """VQR on iris, by COBYLA."""
    y = iris(case)[1] - 1.0
    return {
        QDP: lambda: fit(VQR, case, y, estimator=Estimator(backend=left_to_qdp(case))),
        QISKIT: lambda: fit(algorithms.VQR, case, y),
        **plain_fit(case, parities(case), y[:, None], lambda library, *pair: library.squared_error(*pair)),
    }


@program(8, 128, tiny=(3, 12), tolerance=5e-3)
def qsvc(case: Case) -> Ways:
    """QSVC with QuantumKernel.

    The solver stops within 1e-3 of its optimum.
    """
    x, half = models.zz_rows(case), case.rows // 2
    y = x[:half, 0] > np.median(x[:half, 0])

    def way(kind: type, **options: Any) -> Call:
        kernel = kind(feature_map=zz_feature_map(case.qubits), enforce_psd=False, **options)
        return lambda: (algorithms.QSVC(quantum_kernel=kernel).fit(x[:half], y).decision_function(x[half:]),)

    def peer(library: Library) -> Call:
        kernel = library.on_host(models.zz_kernel(library, case), x)

        def decide() -> tuple[np.ndarray]:
            matrix = kernel(x)[:, :half]
            return (SVC(kernel="precomputed").fit(matrix[:half], y).decision_function(matrix[half:]),)

        return decide

    return {
        QDP: lambda: way(QuantumKernel, backend=left_to_qdp(case)),
        QISKIT: lambda: way(FidelityStatevectorKernel),
        **plain(case, peer, has_gates=False, is_small=True),
    }
