"""Programs that train through `qumat_qdp.torch`."""

from dataclasses import replace

import numpy as np
import torch

import noise_contenders
import wide_brickwork
from cases import FEATURE_MAP, SU2, Case
from circuit_contenders import qdp_circuit
from circuit_expert import Array
from contenders import Call
from qumat_qdp import Circuit, features, weights
from qumat_qdp.torch import QuantumLayer, expectation, gram, quantum_fisher
from workloads import models
from workloads.libraries import RATE, STEPS, Function, Library, Torch, plain
from workloads.models import regression_data, uniform
from workloads.program import QDP, Way, Ways, program
from workloads.simulator import signs_of


def trained(case: Case, circuit: Circuit, x: np.ndarray, w: np.ndarray, y: np.ndarray, read: list | None = None) -> Way:
    """Return the training of a circuit as a layer."""
    start = torch.tensor(w, dtype=torch.float32)
    return lambda: Torch(case.backend).layer_regression(QuantumLayer(circuit, read, weights=start), x, y)


@program(8, 256)
def classifier(case: Case) -> Ways:
    """Re-uploading model."""
    return {QDP: trained(case, qdp_circuit(case), *regression_data(case)), **models.reference_peers(case)}


@program(16, 8, gpu_rows=256)
def large_classifier(case: Case) -> Ways:
    """Re-uploading model, large states."""
    return classifier.ways(case)


@program(6, 8192, layers=20, gpu_rows=262_144)
def deep_ansatz(case: Case) -> Ways:
    """Amplitudes, then a deep ansatz.

    The peers make the ansatz's matrix once a step, and multiply.
    """
    x, w = models.unit_rows(case), uniform(case.layers, case.qubits, 3, high=6)
    circuit = models.entangling_layers(Circuit(case.qubits, start="amplitude"), weights(*w.shape))

    def peer(library: Library) -> Call:
        simulator = library.simulator(case)
        return library.regression(lambda x, w: simulator.z_after(x, simulator.matrix(simulator.rot(w))), x, w, y)

    y = x[:, : case.qubits]
    return {QDP: trained(case, circuit, x, w, y), **plain(case, peer)}


@program(12, 128, gpu_rows=4096)
def real_circuit(case: Case) -> Ways:
    """Real circuit of RY and CNOT."""
    (x, _, y), w = regression_data(case), uniform(case.layers, case.qubits, high=6)
    circuit = Circuit(case.qubits)
    for layer in features(case.qubits) + weights(*w.shape):
        for k, angle in enumerate(layer):
            circuit.ry(angle, k)
        models.ring(circuit)

    def peer(library: Library) -> Call:
        simulator = library.simulator(case)
        return library.regression(lambda x, w: simulator.z(simulator.from_zero(simulator.ry(x + w[:, None]))), x, w, y)

    return {QDP: trained(case, circuit, x, w, y), **plain(case, peer)}


@program(14, 16, gpu_rows=256)
def zz_gates(case: Case) -> Ways:
    """Qiskit's ZZ map, gate by gate.

    A shift of each feature is trained. The peers are written for this one map.
    """
    x, w = models.zz_rows(case), uniform(case.qubits, high=0.1)

    def ours() -> Call:
        from qiskit.circuit.library import zz_feature_map

        qc = zz_feature_map(case.qubits)
        circuit = Circuit.from_qiskit(qc, features=qc.parameters)
        return Torch(case.backend).regression(lambda x, w: expectation(x + w, circuit), x, w, np.sin(x))

    def peer(library: Library) -> Call:
        simulator = library.simulator(case, encoding=FEATURE_MAP)
        return library.regression(lambda x, w: simulator(x + w, None), x, w, np.sin(x))

    return {QDP: ours, **plain(case, peer, has_gates=False)}


@program(6, 256, gpu_rows=4096)
def noisy_classifier(case: Case) -> Ways:
    """Noise on every gate."""
    return {QDP: trained(case, noise_contenders.qdp_circuit(case), *regression_data(case)), **models.noisy_peers(case)}


@program(8, 256, gpu_rows=4096, tiny=(4, 6))
def qcnn(case: Case) -> Ways:
    """QCNN that pools by measuring.

    Each stage measures half of its qubits, and turns one of the others for each that gave 1. The peers keep the
    outcomes as further rows.
    """
    widths = [case.qubits >> stage for stage in range(case.qubits.bit_length() - 1)]
    x, w = uniform(case.rows, case.qubits), uniform(len(widths), case.qubits, 4, high=6)
    circuit = Circuit(case.qubits)
    for k, angle in enumerate(features(case.qubits)):
        circuit.ry(angle, k)
    for width, stage in zip(widths, weights(*w.shape), strict=True):
        models.line(circuit, width)
        for k in range(width):
            circuit.rot(*stage[k, :3], k)
        for k in range(width // 2):
            circuit.append(Circuit(1).ry(stage[k, 3], 0), [k], when={circuit.measure(width // 2 + k): 1})

    def peer(library: Library) -> Call:
        simulators = [library.simulator(case, encoding=SU2, qubits=width) for width in widths]
        outcomes = [library.constant(signs_of(width // 2) < 0) for width in widths]

        def model(x: Array, w: Array) -> Array:
            state = simulators[0].product(simulators[0].ry(x)) + 0j
            for width, stage, simulator, bits in zip(widths, w, simulators, outcomes, strict=True):
                state = simulator.turned(simulator.gather(state), simulator.rot(stage[:width, :3]))
                turns = simulator.whole(simulator.ry(bits * stage[: width // 2, 3])) + 0j
                state = library.xp.einsum("rbi,bji->rbj", state.reshape(-1, len(bits), len(bits)), turns)
                state = state.reshape(-1, len(bits))
            shares = simulator.probabilities(state).reshape(len(x), -1, 2).sum(1)
            return shares[:, :1] - shares[:, 1:]

        return library.regression(model, x, w, y)

    y = np.cos(x[:, :1])
    return {QDP: trained(case, circuit, x, w, y, ["Z0"]), **plain(case, peer)}


@program(100, 64, layers=3, gpu_rows=256, tiny=(10, 3))
def brickwork(case: Case) -> Ways:
    """Wide brickwork.

    The peers batch the light cones by hand.
    """
    data, case = regression_data(case), replace(case, encoding=wide_brickwork.BY_TURNS)

    def peer(library: Library) -> Call:
        return library.regression(library.cones(case), *data)

    return {QDP: trained(case, wide_brickwork.qdp_circuit(case), *data), **plain(case, peer)}


@program(6, 256, gpu_rows=1024, tiny=(2, 6))
def physics_informed(case: Case) -> Ways:
    """Differential equation, third derivatives.

    The loss is the residual of u'' + u = sin t, where u is <Z> of the reference model's first qubit.
    """
    t, w, circuit = uniform(case.rows), uniform(case.layers, case.qubits, 3, high=6), qdp_circuit(case)

    def training(library: Library, model: Function) -> Call:
        scales = library.constant(np.linspace(0.1, 0.4, case.qubits))

        def loss(w: Array, t: Array) -> Array:
            values, curvatures = library.with_curvature(lambda t: model(t[:, None] * scales, w)[:, 0], t)
            return library.squared_error(curvatures + values, library.xp.sin(t))

        return library.training(loss, w, t)

    return {
        QDP: lambda: training(Torch(case.backend), lambda x, w: expectation(x, circuit, ["Z0"], weights=w)),
        **plain(case, lambda library: training(library, library.simulator(case))),
    }


@program(12, 1, tiny=(3, 1))
def natural_gradient(case: Case) -> Ways:
    """VQE by natural gradient."""
    start = uniform(case.layers, case.qubits)
    circuit = models.real_amplitudes(Circuit(case.qubits), weights(*start.shape))
    hamiltonian = {
        " ".join(map("{}{}".format, letters, qubits)): -1 for letters, qubits in models.ising_terms(case.qubits)
    }

    def ours() -> Call:
        first, damping = map(Torch(case.backend).array, (start, models.DAMPING * np.eye(start.size)))

        def descend() -> tuple[np.ndarray]:
            w = first
            for _ in range(STEPS):
                energy = expectation(None, circuit, [hamiltonian], weights=w.requires_grad_()).sum()
                (gradient,), w = torch.autograd.grad(energy, w), w.detach()
                metric = quantum_fisher(None, circuit, weights=w)[0] / 4
                w = w - RATE * torch.linalg.solve(metric + damping, gradient.flatten()).view_as(w)
            return (w.cpu().numpy() - start,)

        return descend

    return {QDP: ours, **models.natural_gradient_peers(case, start)}


@program(8, 256, gpu_rows=2048)
def kernel_alignment(case: Case) -> Ways:
    """Training a kernel with torch.gram."""
    x, w, circuit = uniform(case.rows, case.qubits, high=0.5), regression_data(case)[1], qdp_circuit(case)
    is_alike = (x[:, :1] > 0.25) == (x[:, 0] > 0.25)

    def peer(library: Library) -> Call:
        simulator = library.simulator(case)
        return library.regression(lambda x, w: simulator.fidelities(simulator.reference_states(x, w)), x, w, is_alike)

    def kernel(x: Array, w: Array) -> Array:
        return gram(x, encoding_method=circuit, weights=w)

    return {QDP: lambda: Torch(case.backend).regression(kernel, x, w, is_alike), **plain(case, peer)}
