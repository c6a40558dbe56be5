"""Times the reference model beside its peers, after checking the values and gradients of each, and measures its memory.

Exits with 1 if a value is wrong. A missed target is reported, and does not change the exit status.
"""

import argparse
import ctypes
import dataclasses
import functools
import os
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

import measure
import reference
import targets
from cases import IN_JAX, MIB, Case
from circuit_contenders import COMPILED, CONTENDERS, LAYERS, MOST_ROWS, Inputs, qdp
from contenders import Call, NotRun, engine
from measure import Result
from report import Cell, print_table
from workers import THREAD_COUNTS

SIZES = {
    "cuda": [(4, 256), (8, 256), (8, 65536), (12, 256), (12, 4096), (16, 256), (20, 16)],
    "cpu": [(8, 256), (12, 256)],
}
PEERS = {"cuda": ["torch", "jax.jit"], "cpu": ["torch", "lightning.qubit", "default.qubit"]}
SECONDS = {"cuda": 0.1, "cpu": 1.0}
# Autograd keeps a state for each gate of the reference, so it takes this many amplitudes at a time.
REFERENCE_AMPLITUDES = {"cuda": 2**22, "cpu": 2**16}


def random_inputs(qubits: int, rows: int, device: str, layers: int = LAYERS) -> Inputs:
    """Return the same numbers for the same size."""
    rng = np.random.default_rng([qubits, rows])
    arrays = rng.uniform(0, 3, (rows, qubits)), rng.uniform(0, 6, (layers, qubits, 3)), rng.normal(size=(rows, qubits))
    return Inputs(*(torch.tensor(array, dtype=torch.float32, device=device) for array in arrays))


@functools.cache
def exact(qubits: int, rows: int, device: str) -> tuple[Tensor, Tensor, Tensor]:
    """Return every row's values, and the gradients of x and w, in float64."""
    x, w, incoming = (tensor.double().requires_grad_() for tensor in random_inputs(qubits, rows, device))
    values = torch.empty_like(x)
    for some in torch.arange(rows, device=device).split(max(1, REFERENCE_AMPLITUDES[device] >> qubits)):
        part = reference.circuit_expectations(x[some], w)
        (part * incoming[some]).sum().backward()
        values[some] = part.detach()
    return values, x.grad, w.grad


def timed_part(name: str, case: Case) -> Case:
    """Return `case` with as many rows as this contender is timed on."""
    return dataclasses.replace(case, rows=min(case.rows, MOST_ROWS.get(name, case.rows)))


def prepare(names: list[str], cases: list[Case]) -> dict[tuple[str, Case], Call | str]:
    """Return each contender's call for each case, or why it has none. All compiling ends before any timing starts."""
    calls, compiling = {}, {}
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as threads:
        # The largest take longest to compile.
        for case in sorted(cases, key=lambda case: (case.backward, case.qubits), reverse=True):
            for name in names:
                part = timed_part(name, case)
                try:
                    calls[name, case] = CONTENDERS[name](part, random_inputs(part.qubits, part.rows, part.backend))
                except NotRun as reason:
                    calls[name, case] = str(reason)
                except ModuleNotFoundError as missing:
                    if name == "QDP":
                        raise
                    calls[name, case] = f"{missing.name} is not installed"
                else:
                    if name in COMPILED:
                        compiling[name, case] = threads.submit(calls[name, case])
    return calls | {key: future.result() for key, future in compiling.items()}


def check_and_time(name: str, case: Case, call: Call | str) -> Result:
    """Time a call whose values and gradients are right, by their relative error in the 2-norm."""
    if isinstance(call, str):
        return {"not_run": call}
    part, errors = timed_part(name, case), []
    wanted = exact(part.qubits, part.rows, part.backend)[: 3 if case.backward else 1]
    for result, expected in zip(call(), wanted, strict=True):
        result = result if isinstance(result, Tensor) else torch.tensor(np.asarray(result))
        errors.append((torch.dist(result.to(expected), expected) / expected.norm()).item())
    error = float(np.max(errors))
    if not error <= (measure.QDP_GRADIENT_TOLERANCE if name == "QDP" else measure.PEER_TOLERANCE):
        return {"failed": f"wrong values, by {error:.1e}"}
    us = measure.wall_us(call, case.backend, SECONDS[case.backend]) * case.rows / part.rows
    return {"us": us, "error": error} | ({"rows_timed": part.rows} if part != case else {})


def print_speed(names: list[str], cases: list[Case]) -> bool:
    """Print a table for the forward cases and one for those with gradients. Return whether every value was right."""
    calls, errors, failed = prepare(names, cases), {}, []

    def cell(case: Case) -> Cell:
        results = {name: check_and_time(name, case, calls[name, case]) for name in names}
        times = {name: result["us"] for name, result in results.items() if "us" in result}
        errors.update({name: max(errors.get(name, 0), results[name]["error"]) for name in times})
        failed.extend(name for name in names if "failed" in results[name])
        limit = min(targets.circuits(case, times), default=None)
        met = {} if limit is None else {"speed": "QDP" in times and times["QDP"] <= limit}
        return {"case": dataclasses.asdict(case), "results": results, "limit_us": limit, "met": met}

    for backward, name, title in (False, "forward", "Z of each qubit"), (True, "gradients", "forward and backward"):
        if chosen := [case for case in cases if case.backward == backward]:
            print_table({"name": name, "title": title, "matrix_by": None, "memory": False}, map(cell, chosen))
    print("\nworst errors:", ", ".join(f"{name} {error:.0e}" for name, error in errors.items()))
    return not failed


def peak_bytes(case: Case, layers: int = LAYERS) -> int:
    """Return the memory that QDP's second call takes beyond its results. The first plans the circuit."""
    call = qdp(case, random_inputs(case.qubits, case.rows, case.backend, layers))
    results = sum(result.nbytes for result in call())
    return max(0, (measure.peak_bytes if case.backend == "cuda" else peak_resident_bytes)(call) - results)


def peak_resident_bytes(call: Call) -> int:
    """Return how far a call raises the process's memory, once all that was kept for reuse has been given back."""

    def peak() -> int:
        return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024

    engine("cpu").empty_cache()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # Sets the peak to the present size.
    before = peak()
    _held = call()
    return peak() - before


def print_memory(cases: list[Case]) -> None:
    """Print QDP's peak with gradients at two depths, and without them at two numbers of rows."""
    print("\nmemory: QDP's peak beyond its results; MiB")
    headings = "qubits", "rows", "gradients", "10x depth", "target", "met", "read-out", "10x rows", "target", "met"
    print(*(f"{heading:>9}" for heading in headings))
    for case in cases:
        backward, longer = dataclasses.replace(case, backward=True), dataclasses.replace(case, rows=10 * case.rows)
        shallow, entries = peak_bytes(backward), [case.qubits, case.rows]
        for usual, tenfold, limit in (
            (shallow, peak_bytes(backward, 10 * LAYERS), targets.deeper_circuit_bytes(shallow)),
            (peak_bytes(case), peak_bytes(longer), targets.readout_bytes(longer)),
        ):
            entries += [
                *(f"{size / MIB:.1f}" for size in (usual, tenfold, limit)),
                "yes" if tenfold <= limit else "NO!",
            ]
        print(*(f"{entry:>9}" for entry in entries), flush=True)


def keep_to_two_cores() -> None:
    """Limit each library's threads. JAX has no setting for that, and counts the cores that it may use."""
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    os.environ.update(dict.fromkeys(THREAD_COUNTS, "2"))
    torch.set_num_threads(2)


def size(text: str) -> tuple[int, int]:
    """Return the qubits and rows of a size such as 8x256."""
    qubits, rows = map(int, text.split("x"))
    if not 2 <= qubits <= 30 or rows < 1:
        raise argparse.ArgumentTypeError(f"{text} must have 2 to 30 qubits and at least one row")
    return qubits, rows


def main() -> int:
    """Run the command and return its exit status."""
    parser = argparse.ArgumentParser(description=__doc__)
    add, peers = parser.add_argument, [name for name in CONTENDERS if name != "QDP"]
    add("--backend", choices=("auto", "cuda", "cpu"), default="auto")
    add("--sizes", nargs="+", type=size, metavar="QUBITSxROWS", help="such as 8x256, instead of the targets' own")
    add("--peers", nargs="*", choices=peers, metavar="NAME", help=f"of {', '.join(peers)}; or none")
    add("--jax", action="store_true", help="time a step through qumat_qdp.jax, beside expert JAX alone")
    add("--no-memory", action="store_true", help="leave out the table of memory")
    add("--calling-thread", action="store_true", help="run torch's backward passes on the calling thread")
    options = parser.parse_args()

    backend = engine(options.backend).backend
    peers = PEERS[backend] if options.peers is None else options.peers
    if backend == "cpu":
        keep_to_two_cores()
    elif unsuited := set(peers) - set(PEERS["cuda"]):
        parser.error(f"{unsuited.pop()} is a peer on the CPU only: add --backend cpu")
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    torch.set_float32_matmul_precision("highest")
    torch.autograd.set_multithreading_enabled(not options.calling_thread)
    device = torch.cuda.get_device_name() if backend == "cuda" else "Two CPU threads"
    print(f"{device}; the reference model with {LAYERS} layers, in complex64", flush=True)

    if options.jax:
        steps = [Case(IN_JAX, qubits, rows, backend, backward=True) for qubits, rows in options.sizes or SIZES["cpu"]]
        return int(not print_speed(["QDP", "jax.jit"], steps))
    forward = [Case("circuit", qubits, rows, backend) for qubits, rows in options.sizes or SIZES[backend]]
    backward = [dataclasses.replace(case, backward=True) for case in forward]
    right = print_speed(["QDP", *peers], forward + backward if backend == "cuda" else backward)
    if not options.no_memory:
        print_memory(forward)
    return int(not right)


if __name__ == "__main__":
    sys.exit(main())
