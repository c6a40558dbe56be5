"""Times a training step of the reference model in `TorchConnector`, with Qiskit's `EstimatorQNN` and with QDP's.

Qiskit simulates each row and each observable apart, so a few of each are timed and the time is scaled.
Exits with 1 if a value is wrong. A missed target is reported, and does not change the exit status.
"""

import argparse
import functools
import sys
import time
from collections.abc import Callable
from typing import Any

import torch
from qiskit import QuantumCircuit
from qiskit.circuit import ParameterVector
from qiskit.quantum_info import SparsePauliOp
from qiskit_machine_learning import neural_networks
from qiskit_machine_learning.connectors import TorchConnector
from torch import Tensor

import measure
import reference
from circuit_contenders import LAYERS, Inputs
from circuits import keep_to_two_cores, random_inputs, size
from contenders import Call, engine
from qumat_qdp.qiskit import Estimator, EstimatorQNN

TARGET = 500


def training_step(network: Callable[..., Any], inputs: Inputs) -> Call:
    """Return the user's program, which gives the values and the gradients of x and w. Only `network` is swapped."""
    qubits, outputs = inputs.x.shape[1], inputs.incoming.shape[1]
    x, w, qc = ParameterVector("x", qubits), ParameterVector("w", inputs.w.numel()), QuantumCircuit(qubits)
    angles = iter(w)
    for _ in range(LAYERS):
        for k in range(qubits):
            qc.ry(x[k], k)
            for rotate in qc.rz, qc.ry, qc.rz:
                rotate(next(angles), k)
        for k in range(qubits):
            qc.cx(k, (k + 1) % qubits)
    observables = [SparsePauliOp.from_sparse_list([("Z", [k], 1)], qubits) for k in range(outputs)]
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


def print_line(*cells: object) -> None:
    """Print the cells in columns."""
    print(*(f"{cell:>12}" for cell in cells), flush=True)


def main() -> int:
    """Run the command and return its exit status."""
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--backend", choices=("auto", "cuda", "cpu"), default="auto")
    add("--sizes", nargs="+", type=size, metavar="QUBITSxROWS", default=[(8, 256), (12, 256)], help="such as 8x256")
    add("--peer-rows", type=int, default=2, help="the rows that Qiskit is timed on")
    add("--peer-outputs", type=int, default=1, help="the observables that Qiskit is timed on")
    options = parser.parse_args()
    if min(options.peer_rows, options.peer_outputs) < 1:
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
    return int(not all(right))


if __name__ == "__main__":
    sys.exit(main())
