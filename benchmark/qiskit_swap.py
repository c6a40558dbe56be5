"""Times one-line swaps in Qiskit programs, on the reference model.

The first is a training step in `TorchConnector`, with Qiskit's `EstimatorQNN` and with QDP's. Qiskit simulates each row
and each observable apart, so a few of each are timed and the time is scaled. The others are a `run` of Aer's
`EstimatorV2` and `SamplerV2` and of QDP's primitives, without noise, with a model and with a backend's calibration.
Last come small programs: `VQC` and `VQR` on iris, a kernel matrix, and one energy.
Exits with 1 if a value is wrong. A missed target is reported, and does not change the exit status.
"""

import argparse
import functools
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from qiskit import QuantumCircuit, transpile
from qiskit.circuit import ParameterVector
from qiskit.circuit.library import efficient_su2, real_amplitudes, zz_feature_map
from qiskit.primitives import StatevectorEstimator
from qiskit.providers.fake_provider import GenericBackendV2
from qiskit.quantum_info import SparsePauliOp
from qiskit_machine_learning import algorithms, neural_networks
from qiskit_machine_learning.connectors import TorchConnector
from qiskit_machine_learning.kernels import FidelityQuantumKernel
from qiskit_machine_learning.optimizers import COBYLA
from sklearn.datasets import load_iris
from torch import Tensor

import measure
import reference
from circuit_contenders import LAYERS, Inputs
from circuits import keep_to_two_cores, random_inputs, size
from contenders import Call, engine
from qumat_qdp.qiskit import VQC, VQR, Estimator, EstimatorQNN, QuantumKernel, Sampler, SamplerQNN

TARGET = 500
SHOTS = 1024


def reference_model(qubits: int) -> tuple[QuantumCircuit, ParameterVector, ParameterVector]:
    """Return the circuit, its features and its weights."""
    x, w, qc = ParameterVector("x", qubits), ParameterVector("w", 3 * LAYERS * qubits), QuantumCircuit(qubits)
    angles = iter(w)
    for _ in range(LAYERS):
        for k in range(qubits):
            qc.ry(x[k], k)
            for rotate in qc.rz, qc.ry, qc.rz:
                rotate(next(angles), k)
        for k in range(qubits):
            qc.cx(k, (k + 1) % qubits)
    return qc, x, w


def each_z(qubits: int) -> list[SparsePauliOp]:
    """Return Z on each qubit."""
    return [SparsePauliOp.from_sparse_list([("Z", [k], 1)], qubits) for k in range(qubits)]


def training_step(network: Callable[..., Any], inputs: Inputs) -> Call:
    """Return the user's program, which gives the values and the gradients of x and w. Only `network` is swapped."""
    qc, x, w = reference_model(inputs.x.shape[1])
    observables = each_z(qc.num_qubits)[: inputs.incoming.shape[1]]
    qnn = network(circuit=qc, observables=observables, input_params=x, weight_params=w, input_gradients=True)
    layer, rows = TorchConnector(qnn, inputs.w.flatten().numpy()), inputs.x.clone().requires_grad_()

    def step() -> tuple[Tensor, ...]:
        values = layer(rows)
        return values.detach(), *torch.autograd.grad(values, (rows, layer.weight), inputs.incoming)

    return step


def worst_error(results: tuple[Tensor, ...], inputs: Inputs) -> float:
    """Return the worst relative error in the 2-norm, over the rows that have an incoming gradient."""
    rows = inputs.incoming.any(1)
    x, w = inputs.x[rows].double().requires_grad_(), inputs.w.double().requires_grad_()
    values = reference.circuit_expectations(x, w)[:, : inputs.incoming.shape[1]]
    wanted = values.detach(), *torch.autograd.grad(values, (x, w), inputs.incoming[rows].double())
    found = results[0][rows], results[1][rows], results[2].view_as(w)
    return torch.stack([torch.dist(a.double(), b) / b.norm() for a, b in zip(found, wanted, strict=True)]).max().item()


def print_size(qubits: int, rows: int, backend: str, options: argparse.Namespace) -> bool:
    """Print a line of the table, and return whether its values were right."""
    inputs = random_inputs(qubits, rows, "cpu")
    few = Inputs(inputs.x[: options.peer_rows], inputs.w, inputs.incoming[: options.peer_rows, : options.peer_outputs])
    # Both networks give every row's whole Jacobian whatever comes in, so zeros save only the reference's time.
    inputs = inputs._replace(incoming=inputs.incoming * (torch.arange(rows) % max(1, (rows - 1) // 3) == 0)[:, None])
    ours = training_step(functools.partial(EstimatorQNN, estimator=Estimator(backend=backend)), inputs)
    theirs = training_step(neural_networks.EstimatorQNN, few)

    start = time.perf_counter()
    their_results = theirs()
    their_ms = (time.perf_counter() - start) * 1e3 * inputs.incoming.numel() / few.incoming.numel()
    errors = worst_error(ours(), inputs), worst_error(their_results, few)
    if not (errors[0] <= measure.QDP_GRADIENT_TOLERANCE and errors[1] <= measure.PEER_TOLERANCE):
        print(f"{qubits} x {rows}: wrong values, QDP by {errors[0]:.1e} and Qiskit by {errors[1]:.1e}")
        return False
    our_ms = measure.wall_us(ours, backend, 1.0) / 1e3
    ratio = their_ms / our_ms
    cells = f"{their_ms:,.0f}", f"{our_ms:,.1f}", f"{ratio:,.0f}", TARGET, "yes" if ratio >= TARGET else "NO!"
    print_line(qubits, rows, *cells, *(f"{error:.0e}" for error in errors[::-1]))
    return True


def noise_models(qubits: int) -> Iterator[tuple[str, QuantumCircuit, Any]]:
    """Yield each kind of noise, the circuit for it, and its model. Aer's estimator would drop a readout error."""
    from qiskit_aer import noise

    qc, model = reference_model(qubits)[0], noise.NoiseModel()
    yield "none", qc, None
    model.add_all_qubit_quantum_error(noise.depolarizing_error(0.001, 1), ["ry", "rz"])
    model.add_all_qubit_quantum_error(noise.depolarizing_error(0.01, 2), "cx")
    yield "model", qc, model
    device = GenericBackendV2(qubits, seed=1)
    placed = transpile(qc, device, optimization_level=0)
    yield "backend", placed, noise.NoiseModel.from_backend(device, readout_error=False)


def print_primitives(qubits: int, rows: int, backend: str, peer_rows: int) -> bool:
    """Print a line for each kind of noise and each primitive, and return whether all values were right."""
    from qiskit_aer.primitives import EstimatorV2, SamplerV2

    is_right = True
    for name, qc, model in noise_models(qubits):
        # Aer's own choice for a noisy estimator would be to sample.
        method = "automatic" if model is None else "density_matrix"
        options = {"backend_options": {"noise_model": model, "method": method, "max_parallel_threads": 2}}
        sets, measured = np.random.default_rng(0).uniform(0, 1, (rows, qc.num_parameters)), qc.measure_all(False)
        observables = [[one] for one in each_z(qubits)]

        def estimates(primitive: Any, count: int, pub: Any = (qc, observables), sets: Any = sets) -> Any:
            return primitive.run([(*pub, sets[:count])]).result()[0].data.evs

        def draws(primitive: Any, count: int, qc: Any = measured, sets: Any = sets) -> Any:
            return primitive.run([(qc, sets[:count])], shots=SHOTS).result()[0].data.meas

        few = min(rows, peer_rows)
        exact = estimates(EstimatorV2(options=options), few)
        for run, ours, theirs in (estimates, Estimator, EstimatorV2), (draws, Sampler, SamplerV2):
            calls = (
                functools.partial(run, theirs(options=options), few),
                functools.partial(run, ours(seed=1, options=options, backend=backend), rows),
            )
            start = time.perf_counter()
            found = calls[1]()
            first_ms = (time.perf_counter() - start) * 1e3
            if run is draws:
                found = 1 - 2 * found[:few].to_bool_array("little").mean(1).T
            if (error := np.abs(found[:, :few] - exact).max()) > (5 / SHOTS**0.5 if run is draws else 1e-8):
                print(f"{qubits} x {rows}, {name}: wrong values, QDP's {ours.__name__} by {error:.1e}")
                is_right = False
                continue
            their_ms, our_ms = (measure.wall_us(call, backend, 0.3) / 1e3 for call in calls)
            if few < rows:
                # Much of Aer's time is for each run, and not for each row.
                one_ms = measure.wall_us(functools.partial(run, theirs(options=options), 1), backend, 0.3) / 1e3
                their_ms += max(0.0, their_ms - one_ms) * (rows - few) / max(1, few - 1)
            cells = (
                f"{their_ms:,.1f}",
                f"{our_ms:,.2f}",
                f"{their_ms / our_ms:,.1f}",
                f"{first_ms:,.1f}",
                f"{error:.0e}",
            )
            print_line(qubits, rows, name, ours.__name__, *cells)
    return is_right


def small_programs(rows: int, backend: str) -> Iterator[tuple[str, Call, dict[str, Call]]]:
    """Yield each program's name, its call with QDP's class, and its calls with others. A fit makes its model too."""
    x, y = (array[np.linspace(0, 149, rows, dtype=int)] for array in load_iris(return_X_y=True))
    x, feature_map, ansatz = x / 8, zz_feature_map(4), real_amplitudes(4)
    parts = {"feature_map": feature_map, "ansatz": ansatz}
    inner = {"input_params": feature_map.parameters, "weight_params": ansatz.parameters}
    inner["circuit"] = feature_map.compose(ansatz)
    sampler, estimator = Sampler(backend=backend), Estimator(backend=backend)

    def fit(kind: Any, targets: Any, **arguments: Any) -> Call:
        start = np.linspace(0, 1, ansatz.num_parameters)
        return lambda: kind(**arguments, optimizer=COBYLA(20), initial_point=start).fit(x, targets).fit_result.fun

    def classifier(**training: Any) -> Any:
        network = SamplerQNN(**inner, sampler=sampler, interpret=lambda outcome: outcome % 3, output_shape=3)
        return algorithms.NeuralNetworkClassifier(network, "cross_entropy", one_hot=True, **training)

    def regressor(**training: Any) -> Any:
        return algorithms.NeuralNetworkRegressor(EstimatorQNN(**inner, estimator=estimator), **training)

    others = {"Qiskit": fit(algorithms.VQC, y, **parts, output_shape=3), "QDP network": fit(classifier, y)}
    yield "VQC.fit", fit(VQC, y, **parts, output_shape=3, sampler=sampler), others
    others = {"Qiskit": fit(algorithms.VQR, y - 1, **parts), "QDP network": fit(regressor, y - 1)}
    yield "VQR.fit", fit(VQR, y - 1, **parts, estimator=estimator), others

    kernels = QuantumKernel(feature_map=feature_map, backend=backend), FidelityQuantumKernel(feature_map=feature_map)
    ours, theirs = (functools.partial(kernel.evaluate, x[:40]) for kernel in kernels)
    yield "kernel", ours, {"Qiskit": theirs}

    terms = [("ZZ", [k, k + 1], 1.0) for k in range(7)] + [("X", [k], 0.5) for k in range(8)]
    pub = efficient_su2(8), SparsePauliOp.from_sparse_list(terms, 8), np.linspace(0, 1, 64)

    def energy(primitive: Any) -> Call:
        return lambda: primitive.run([pub]).result()[0].data.evs

    yield "one energy", energy(estimator), {"Qiskit": energy(StatevectorEstimator())}


def print_program(name: str, ours: Call, others: dict[str, Call], backend: str) -> bool:
    """Print a line for each other way to run a program, and return whether QDP's values were the same."""
    found, our_ms = np.asarray(ours()), measure.wall_us(ours, backend, 0.3) / 1e3
    for other, call in others.items():
        start = time.perf_counter()
        error = np.abs(found - np.asarray(call())).max()
        their_ms = (time.perf_counter() - start) * 1e3
        if not error < 1e-6:
            print(f"{name}: wrong values, {error:.1e} from those of {other}")
            return False
        if their_ms < 500:
            their_ms = measure.wall_us(call, backend, 0.3) / 1e3
        print_line(name, other, f"{their_ms:,.1f}", f"{our_ms:,.2f}", f"{their_ms / our_ms:,.1f}", f"{error:.0e}")
    return True


def print_line(*cells: object) -> None:
    """Print the cells in columns."""
    print(*(f"{cell:>12}" for cell in cells), flush=True)


def main() -> int:
    """Run the command and return its exit status."""
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--backend", choices=("auto", "cuda", "cpu"), default="auto")
    add("--sizes", nargs="*", type=size, metavar="QUBITSxROWS", default=[(8, 256), (12, 256)], help="such as 8x256")
    add("--peer-rows", type=int, default=2, help="the rows that Qiskit is timed on")
    add("--peer-outputs", type=int, default=1, help="the observables that Qiskit is timed on")
    add("--aer-sizes", nargs="*", type=size, metavar="QUBITSxROWS", default=[(4, 1), (4, 256), (8, 1), (8, 256)])
    add("--aer-rows", type=int, default=32, help="the most rows that Aer is timed on")
    add("--iris-rows", type=int, default=150, help="the rows of the small programs, or 0 to leave those out")
    options = parser.parse_args()
    if options.iris_rows and not 3 <= options.iris_rows <= 150:
        parser.error("--iris-rows must be 0, or from 3 to 150")
    if min(options.peer_rows, options.aer_rows, options.peer_outputs) < 1:
        parser.error("Qiskit must be timed on at least one row and one observable")

    backend = engine(options.backend).backend
    if backend == "cpu":
        keep_to_two_cores()
    device = torch.cuda.get_device_name() if backend == "cuda" else "two CPU threads"
    print(f"The reference model with {LAYERS} layers, forward and backward, in complex128. QDP runs on {device}.")
    print(
        f"Qiskit runs on the CPU, and is scaled from {options.peer_rows} x {options.peer_outputs} rows x observables."
    )
    print_line("qubits", "rows", "Qiskit ms", "QDP ms", "ratio", "target", "met", "Qiskit error", "QDP error")
    right = [print_size(qubits, rows, backend, options) for qubits, rows in options.sizes]
    if options.aer_sizes:
        print(f"A run of each primitive, with Z on each qubit or {SHOTS} shots. Aer runs on two CPU threads,")
        print(f"and is extrapolated from at most {options.aer_rows} rows. QDP's first run compiles the circuit.")
        print_line("qubits", "rows", "noise", "primitive", "Aer ms", "QDP ms", "ratio", "first ms", "difference")
    right += [print_primitives(qubits, rows, backend, options.aer_rows) for qubits, rows in options.aer_sizes]
    if options.iris_rows:
        print(f"Small programs: 20 steps of COBYLA on {options.iris_rows} rows of iris, the kernel of up to 40 rows,")
        print("and 15 terms on efficient_su2(8).")
        print_line("program", "beside", "its ms", "QDP ms", "ratio", "difference")
        right += [print_program(*program, backend) for program in small_programs(options.iris_rows, backend)]
    return int(not all(right))


if __name__ == "__main__":
    sys.exit(main())
