"""Times circuits beside their peers, after checking the values and gradients of each, and measures QDP's memory.

Exits with 1 if a value is wrong. A missed target is reported, and does not change the exit status.
"""

import argparse
import ctypes
import dataclasses
import functools
import os
import re
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

import measure
import noise_reference
import reference
import targets
from cases import IN_JAX, MIB, REFERENCE, SHAPES, Case
from circuit_contenders import COMPILED, CONTENDERS, LAYERS, MOST_ROWS, ONLY_ON, Inputs, qdp
from circuit_shapes import observables, weight_shape
from contenders import Call, NotRun, engine
from measure import Result
from report import Cell, print_table
from workers import THREAD_COUNTS

SIZES = {"cuda": list(targets.REFERENCE_US), "cpu": list(targets.OVER_TORCH)}
SHAPE_SIZES = {"cuda": [(6, 4096), (10, 1024), (14, 256), (18, 16)], "cpu": [(6, 256), (10, 256), (14, 16), (18, 2)]}
EXPERTS = ["torch", "jax.jit"]
SECONDS = {"cuda": 0.1, "cpu": 1.0}
# Autograd keeps a state for each gate of the reference, so it takes this many amplitudes at a time.
REFERENCE_AMPLITUDES = {"cuda": 2**22, "cpu": 2**16}
# The rows of a case that repeats them. An odd number, so that rows a power of two apart differ.
FEW_ROWS = 3


def random_inputs(qubits: int, rows: int, device: str) -> Inputs:
    """Return the reference model's inputs."""
    return inputs_of(Case(REFERENCE, qubits, rows, device))


def inputs_of(case: Case) -> Inputs:
    """Return the same numbers for the same circuit and size."""
    rng, distinct = np.random.default_rng([case.qubits, case.rows]), case.distinct_rows or case.rows
    x, w = rng.uniform(0, 3, (distinct, case.qubits)), rng.uniform(0, 6, weight_shape(case))
    incoming = rng.normal(size=(distinct, len(observables(case.encoding, case.qubits))))
    x, w, incoming = (torch.tensor(array, dtype=torch.float32, device=case.backend) for array in (x, w, incoming))
    each = torch.arange(case.rows, device=case.backend) % distinct
    return Inputs(x[each], w, incoming[each])


def exact(case: Case, inputs: Inputs) -> tuple[Tensor, ...]:
    """Return every row's values and, if the case asks, the gradients of x and of any weights, in float64."""
    each = torch.arange(case.rows, device=case.backend) % (case.distinct_rows or case.rows)
    repeats = each.bincount()[:, None]
    x, w = (tensor.detach().double().requires_grad_(case.backward) for tensor in (inputs.x[: len(repeats)], inputs.w))
    parts = []
    for some in each[: len(x)].split(max(1, REFERENCE_AMPLITUDES[case.backend] >> case.qubits)):
        values = reference.circuit_expectations(x[some], w, case.encoding)
        if case.backward:
            (values * inputs.incoming[some] * repeats[some]).sum().backward()
        parts.append(values.detach())
    gradients = ((x.grad / repeats)[each], w.grad)[: 2 if len(w) else 1] if case.backward else ()
    return torch.cat(parts)[each], *gradients


def exact_step(x: Tensor, w: Tensor, target: Tensor, is_noisy: bool = False) -> tuple[Tensor, ...]:
    """Return the reference model's values, and the gradients of their mean squared error, in float64."""
    model = noise_reference.expectations if is_noisy else reference.circuit_expectations
    rows = max(1, REFERENCE_AMPLITUDES[x.device.type] >> x.shape[1] * (2 if is_noisy else 1))
    x, w = x.double().requires_grad_(), w.double().requires_grad_()
    values = torch.empty_like(x)
    for some in torch.arange(len(x), device=x.device).split(rows):
        part = model(x[some], w)
        ((part - target[some]).square().sum() / target.numel()).backward()
        values[some] = part.detach()
    return values, x.grad, w.grad


@functools.lru_cache(maxsize=2)
def _wanted(case: Case) -> tuple[Tensor, ...]:
    return exact(case, inputs_of(case))


def worst_error(results: tuple[Any, ...], wanted: tuple[Tensor, ...]) -> float:
    """Return the worst relative error in the 2-norm, which is NaN if any is."""
    errors = []
    for result, expected in zip(results, wanted, strict=True):
        result = result if isinstance(result, Tensor) else torch.tensor(np.asarray(result))
        errors.append((torch.dist(result.to(expected), expected) / expected.norm()).item())
    return float(np.max(errors))


def fault_of(name: str, error: float) -> Result | None:
    """Return a contender's result if this error is too large for it."""
    is_right = error <= (measure.QDP_GRADIENT_TOLERANCE if name.startswith("QDP") else measure.PEER_TOLERANCE)
    return None if is_right else {"failed": f"wrong values, by {error:.1e}"}


def attempt(name: str, action: Callable[[], Any]) -> Any:
    """Return what `action` returns or, as a result, why a peer could not do it. The other contenders still run."""
    try:
        return action()
    except Exception as error:
        if name.startswith("QDP"):
            raise
        return why_not(error)


def why_not(error: Exception) -> Result:
    """Return an error as a contender's result."""
    if isinstance(error, NotRun):
        return {"not_run": str(error)}
    if isinstance(error, ModuleNotFoundError):
        return {"not_run": f"{error.name} is not installed"}
    return {"failed": " ".join(f"{type(error).__name__}: {error}".split())[:300]}


def timed_part(name: str, case: Case) -> Case:
    """Return `case` with as many rows as this contender is timed on."""
    return dataclasses.replace(case, rows=min(case.rows, MOST_ROWS.get(name, case.rows)))


def prepare(names: list[str], cases: list[Case]) -> dict[tuple[str, Case], Call | Result]:
    """Return each contender's call for each case, or why it has none. All compiling ends before any timing starts."""
    calls, compiling = {}, {}
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as threads:
        # The largest take longest to compile.
        for case in sorted(cases, key=lambda case: (case.backward, case.qubits), reverse=True):
            for name in names:
                part = timed_part(name, case)
                call = attempt(name, functools.partial(CONTENDERS[name], part, inputs_of(part)))
                calls[name, case] = call
                if name in COMPILED and callable(call):
                    compiling[name, case] = threads.submit(attempt, name, call)
    return calls | {key: future.result() for key, future in compiling.items()}


def check_and_time(name: str, case: Case, call: Call | Result, seconds: float | None = None) -> Result:
    """Time a call whose values and gradients are right."""
    if not callable(call):
        return call
    part = timed_part(name, case)
    error = worst_error(call(), _wanted(part))
    if fault := fault_of(name, error):
        return fault
    us = measure.wall_us(call, case.backend, seconds or SECONDS[case.backend]) * case.rows / part.rows
    return {"us": us, "error": error} | ({"rows_timed": part.rows} if part != case else {})


def judged(case: Case, results: dict[str, Result], limits: Callable[[Case, targets.Times], list[float]]) -> Cell:
    """Return a table's cell, with the tightest limit on QDP's time and whether it was met."""
    times = {name: result["us"] for name, result in results.items() if "us" in result}
    limit = min(limits(case, times), default=None)
    met = {} if limit is None else {"speed": "QDP" in times and times["QDP"] <= limit}
    return {"case": dataclasses.asdict(case), "results": results, "limit_us": limit, "met": met}


def print_speed(names: list[str], cases: list[Case]) -> bool:
    """Print a table for the forward cases and one for those with gradients. Return whether every value was right."""
    calls, errors, failed = prepare(names, cases), {}, []

    def cell(case: Case) -> Cell:
        results = {}
        for name in names:
            results[name] = attempt(name, functools.partial(check_and_time, name, case, calls.pop((name, case))))
            if "us" in results[name]:
                errors[name] = max(errors.get(name, 0), results[name]["error"])
        failed.extend(name for name in names if "failed" in results[name])
        return judged(case, results, targets.circuits)

    for backward, name, title in (False, "forward", "the read-out"), (True, "gradients", "forward and backward"):
        if chosen := [case for case in cases if case.backward == backward]:
            print_table({"name": name, "title": title, "lead": True}, map(cell, chosen))
    print("\nworst errors:", ", ".join(f"{name} {error:.0e}" for name, error in errors.items()))
    return not failed


def peak_bytes(case: Case) -> int:
    """Return the memory that QDP's second call takes beyond its results. The first plans the circuit."""
    call = qdp(case, inputs_of(case))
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
        deeper = dataclasses.replace(backward, layers=10 * LAYERS)
        shallow, entries = peak_bytes(backward), [case.qubits, case.rows]
        for usual, tenfold, limit in (
            (shallow, peak_bytes(deeper), targets.deeper_circuit_bytes(shallow)),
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


def parser_of(description: str) -> argparse.ArgumentParser:
    """Return a parser with the options that `set_up` reads."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--backend", choices=("auto", "cuda", "cpu"), default="auto")
    parser.add_argument("--calling-thread", action="store_true", help="run torch's backward passes on this thread")
    return parser


def set_up(options: argparse.Namespace) -> str:
    """Make the libraries' settings, name the device, and return the backend."""
    backend = engine(options.backend).backend
    if backend == "cpu":
        keep_to_two_cores()
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    torch.set_float32_matmul_precision("highest")
    torch.autograd.set_multithreading_enabled(not options.calling_thread)
    print(f"{torch.cuda.get_device_name() if backend == 'cuda' else 'Two CPU threads'}; complex64", flush=True)
    return backend


def main() -> int:
    """Run the command and return its exit status."""
    parser = parser_of(__doc__)
    add, peers = parser.add_argument, [name for name in CONTENDERS if name != "QDP"]
    add("--sizes", nargs="+", type=size, metavar="QUBITSxROWS", help="such as 8x256, instead of the targets' own")
    add("--peers", nargs="*", choices=peers, metavar="NAME", help=f"of {', '.join(peers)}; or none")
    add("--shapes", nargs="*", choices=SHAPES, metavar="NAME", help=f"time other circuits: all, or {', '.join(SHAPES)}")
    add("--jax", action="store_true", help="time a step through qumat_qdp.jax, beside expert JAX alone")
    add("--no-memory", action="store_true", help="leave out the table of memory")
    options = parser.parse_args()

    backend = set_up(options)
    suited = [name for name in peers if ONLY_ON.get(name, backend) == backend]
    if unsuited := [name for name in options.peers or () if name not in suited]:
        parser.error(f"{unsuited[0]} is a peer only with --backend {ONLY_ON[unsuited[0]]}")
    usual = suited if options.shapes is None else EXPERTS
    names = ["QDP", *dict.fromkeys(usual if options.peers is None else options.peers)]

    sizes = dict.fromkeys(options.sizes or ())
    if options.jax:
        steps = [Case(IN_JAX, *each, backend, backward=True) for each in sizes or [(8, 256), (12, 256)]]
        return int(not print_speed(["QDP", "jax.jit"], steps))
    if options.shapes is not None:
        cases = [
            Case(shape, *each, backend, backward=True, distinct_rows=FEW_ROWS)
            for shape in dict.fromkeys(options.shapes or SHAPES)
            for each in sizes or SHAPE_SIZES[backend]
        ]
        return int(not print_speed(names, cases))
    forward = [Case(REFERENCE, *each, backend) for each in sizes or SIZES[backend]]
    backward = [dataclasses.replace(case, backward=True) for case in forward]
    right = print_speed(names, forward + backward if backend == "cuda" else backward)
    if not options.no_memory:
        print_memory(forward)
    return int(not right)


if __name__ == "__main__":
    sys.exit(main())
