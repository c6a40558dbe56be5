"""Programs that run circuits through `QdpEngine`, with no gradients."""

import functools

import numpy as np
import scipy.stats
import torch

import wide_contenders
from cases import FEATURE_MAP, SU2, Case
from circuit_contenders import qdp_circuit
from circuit_expert import Array
from contenders import Call, engine
from noise_reference import PAULIS
from qumat_qdp import Circuit, features, weights
from qumat_qdp.feature_maps import ZZFeatureMap
from workloads import models
from workloads.libraries import Library, Torch, plain
from workloads.models import SHOTS, uniform
from workloads.program import QDP, Ways, left_to_qdp, program

# The rates of a layer's depolarizing, added up.
LAYER_ERROR = 0.12


@program(12, 1024, gpu_rows=16_384, summary=lambda states: states[:: 1 + len(states) // 64])
def zz_states(case: Case) -> Ways:
    """States of the ZZ map."""
    x, encode = models.zz_rows(case), engine(case.backend).encode

    def peer(library: Library) -> Call:
        simulator = library.simulator(case, encoding=FEATURE_MAP)
        return library.call(lambda x: (simulator.zz_states(x),), x)

    return {
        QDP: lambda: Torch(case.backend).call(
            lambda x: (torch.from_dlpack(encode(x, case.qubits, ZZFeatureMap())),), x
        ),
        **plain(case, peer, has_gates=False),
    }


@program(4, 256 * 196, layers=2, gpu_rows=4096 * 196, tiny=(4, 196))
def quanvolution(case: Case) -> Ways:
    """Quanvolution of images.

    A row is a patch of 2 x 2 pixels. The peers make the filter's matrix once, and multiply.
    """
    images, w = uniform(case.rows // 196, 28, 28, high=1).astype(np.float32), uniform(case.layers, 4, 3, high=6)
    patches, circuit = images.reshape(-1, 14, 2, 14, 2).swapaxes(2, 3).reshape(-1, 14, 14, 4), Circuit(4)
    for k, pixel in enumerate(features(4)):
        circuit.ry(np.pi * pixel, k)
    models.entangling_layers(circuit, w)

    def peer(library: Library) -> Call:
        simulator, on_cpu = library.simulator(case), Torch("cpu").simulator(case)
        matrix = library.constant(on_cpu.matrix(on_cpu.rot(Torch("cpu").array(w))).numpy())

        def channels(x: Array) -> Array:
            return simulator.z_after(simulator.product(simulator.ry(np.pi * x.reshape(-1, 4))), matrix).reshape(x.shape)

        function = library.on_host(channels, patches)
        return lambda: (function(patches),)

    return {
        QDP: lambda: lambda: (engine(left_to_qdp(case)).expectation(patches, circuit),),
        **plain(case, peer, has_gates=False),
    }


@program(12, 128, layers=8, gpu_rows=4096, tiny=(4, 6))
def floquet(case: Case) -> Ways:
    """Brickwork of each row's own matrix."""
    n, matrices = case.qubits, scipy.stats.unitary_group.rvs(4, case.rows, random_state=0)
    x, circuit = np.stack([matrices.real, matrices.imag], -1).reshape(case.rows, 32), Circuit(n)
    for layer in range(case.layers):
        for k in range(layer, layer + n, 2):
            circuit.unitary(features(32).reshape(4, 4, 2), [k % n, (k + 1) % n])

    def peer(library: Library) -> Call:
        simulator, xp = library.simulator(case, encoding=SU2), library.xp

        def values(u: Array) -> tuple[Array]:
            bonds = xp.stack([u] * (n // 2), 1)
            state, blocks = simulator.product(bonds), simulator.merged(bonds)

            def layer(state: Array, _: Array) -> Array:
                return simulator.apply(state.reshape(len(u), -1, 2).mT.reshape(len(u), -1), blocks)

            state = simulator.repeat(layer, state, [np.arange(case.layers - 1)])
            return (xp.roll(simulator.z(state), case.layers - 1, 1),)

        return library.call(values, matrices)

    return {
        QDP: lambda: Torch(case.backend).call(lambda x: (engine(case.backend).expectation(x, circuit),), x),
        **plain(case, peer),
    }


@program(10, 256, gpu_rows=4096, tolerance=0.08, summary=models.mean_signs)
def samples(case: Case) -> Ways:
    """1,000 shots of each row.

    Small angles keep the outcomes' means well above their noise.
    """
    (x, w, _), circuit = (array / 40 for array in models.regression_data(case)), qdp_circuit(case)
    sample = functools.partial(engine(case.backend).sample, seed=0)

    def peer(library: Library) -> Call:
        simulator = library.simulator(case)

        def outcomes(x: Array, w: Array) -> tuple[Array]:
            return (library.draws(simulator.probabilities(simulator.gather(simulator.reference_states(x, w))), SHOTS),)

        return library.call(outcomes, x, w)

    return {
        QDP: lambda: Torch(case.backend).call(lambda x, w: (sample(x, circuit, SHOTS, weights=w),), x, w),
        **plain(case, peer),
    }


@program(14, 512, gpu_rows=4096, tiny=(3, 4096), tolerance=0.15)
def trajectories(case: Case) -> Ways:
    """Noise by trajectories.

    A row is a trajectory. The peers multiply each drawn error into the gate before it.
    """
    w, circuit = uniform(case.layers, case.qubits, 3, high=0.2), Circuit(case.qubits)
    rate = LAYER_ERROR / case.qubits
    for layer in weights(*w.shape):
        for k, angles in enumerate(layer):
            circuit.rot(*angles, k).depolarize(rate, k)
        models.ring(circuit)
    estimate = functools.partial(engine(case.backend).expectation, None, circuit, trajectories=case.rows, seed=0)

    def peer(library: Library) -> Call:
        simulator, paulis = library.simulator(case), library.table(PAULIS.astype(np.complex64))

        def values(w: Array, shares: Array) -> tuple[Array]:
            errors = library.draws(shares, w.shape[0] * case.rows * case.qubits).reshape(len(w), case.rows, -1)
            u = simulator.times(library.xp.asarray(paulis)[errors], simulator.rot(w)[:, None])
            return (simulator.z(simulator.from_zero(u)).mean(0)[None],)

        return library.call(values, w, rate / 4 + (1 - rate) * np.eye(4)[:1])

    return {QDP: lambda: lambda: (estimate(weights=w),), **plain(case, peer)}


@program(127, 17, tiny=(127, 1))
def kicked_ising(case: Case) -> Ways:
    """IBM's kicked Ising experiment.

    The peer runs each shape of light cone once. On the CPU it is quickest with one angle at a time.
    """
    ising, angles = wide_contenders.ISING, np.linspace(np.pi / 4, 0, case.rows, endpoint=False)
    circuit, mean = ising["kicked_ising"](), [ising["OBSERVABLES"][ising["MEAN"]]]

    def peer() -> Call:
        model, size = wide_contenders.ising_cones(case.backend), 1 if case.backend == "cpu" else case.rows
        return Torch(case.backend).call(lambda angles: (torch.cat([*map(model, angles.split(size))]),), angles)

    def curve(angles: Array) -> tuple[Array]:
        return (engine(case.backend).expectation(angles[:, None], circuit, mean),)

    return {QDP: lambda: Torch(case.backend).call(curve, angles), "torch": peer}
