"""Times a `run` of Aer's `EstimatorV2` and `SamplerV2` and of QDP's primitives, on the reference model.

Each runs without noise, with a model and with a backend's calibration. Exits with 1 if a value is wrong.
"""

import argparse
import functools
import sys
import time
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from qiskit import QuantumCircuit, transpile
from qiskit.circuit import ParameterVector
from qiskit.providers.fake_provider import GenericBackendV2
from qiskit.quantum_info import SparsePauliOp

import measure
from circuit_contenders import LAYERS
from circuits import keep_to_two_cores, size
from contenders import engine
from qumat_qdp.qiskit import Estimator, Sampler

SHOTS = 1024


def reference_model(qubits: int) -> QuantumCircuit:
    """Return the circuit."""
    x, w, qc = ParameterVector("x", qubits), ParameterVector("w", 3 * LAYERS * qubits), QuantumCircuit(qubits)
    angles = iter(w)
    for _ in range(LAYERS):
        for k in range(qubits):
            qc.ry(x[k], k)
            for rotate in qc.rz, qc.ry, qc.rz:
                rotate(next(angles), k)
        for k in range(qubits):
            qc.cx(k, (k + 1) % qubits)
    return qc


def each_z(qubits: int) -> list[SparsePauliOp]:
    """Return Z on each qubit."""
    return [SparsePauliOp.from_sparse_list([("Z", [k], 1)], qubits) for k in range(qubits)]


def noise_models(qubits: int) -> Iterator[tuple[str, QuantumCircuit, Any]]:
    """Yield each kind of noise, the circuit for it, and its model. Aer's estimator would drop a readout error."""
    from qiskit_aer import noise

    qc, model = reference_model(qubits), noise.NoiseModel()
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
    add("--sizes", nargs="+", type=size, metavar="QUBITSxROWS", default=[(4, 1), (4, 256), (8, 1), (8, 256)])
    add("--aer-rows", type=int, default=32, help="the most rows that Aer is timed on")
    options = parser.parse_args()
    if options.aer_rows < 1:
        parser.error("Aer must be timed on at least one row")

    backend = engine(options.backend).backend
    if backend == "cpu":
        keep_to_two_cores()
    device = torch.cuda.get_device_name() if backend == "cuda" else "two CPU threads"
    print(f"The reference model with {LAYERS} layers, in complex128. QDP runs on {device}.")
    print(f"A run of each primitive, with Z on each qubit or {SHOTS} shots. Aer runs on two CPU threads,")
    print(f"and is extrapolated from at most {options.aer_rows} rows. QDP's first run compiles the circuit.")
    print_line("qubits", "rows", "noise", "primitive", "Aer ms", "QDP ms", "ratio", "first ms", "difference")
    right = [print_primitives(qubits, rows, backend, options.aer_rows) for qubits, rows in options.sizes]
    return int(not all(right))


if __name__ == "__main__":
    sys.exit(main())
