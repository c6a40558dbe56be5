"""Times one-line swaps in Qiskit programs, on the reference model.

The first is a training step in `TorchConnector`, with Qiskit's `EstimatorQNN` and with QDP's. Qiskit simulates each row
and each observable apart, so a few of each are timed and the time is scaled. The others are a `run` of Aer's
`EstimatorV2` and `SamplerV2` and of QDP's primitives, without noise, with a model and with a backend's calibration.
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
from qiskit.providers.fake_provider import GenericBackendV2
from qiskit.quantum_info import SparsePauliOp
from qiskit_machine_learning import neural_networks
from qiskit_machine_learning.connectors import TorchConnector
from torch import Tensor

import measure
import reference
from circuit_contenders import LAYERS, Inputs
from circuits import keep_to_two_cores, random_inputs, size
from contenders import Call, engine
from qumat_qdp.qiskit import Estimator, EstimatorQNN, Sampler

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
    options = parser.parse_args()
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
    return int(not all(right))


if __name__ == "__main__":
    sys.exit(main())
