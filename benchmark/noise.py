"""Times the noisy reference model beside its peers, after checking each one's values and gradients, and QDP's memory.

Exits with 1 if a value is wrong. A missed target is reported, and does not change the exit status.
"""

import functools
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import torch
from torch import Tensor

import measure
import noise_reference
import targets
from cases import MIB, REFERENCE, Case
from circuits import (
    EXPERTS,
    FEW_ROWS,
    SECONDS,
    attempt,
    fault_of,
    inputs_of,
    judged,
    parser_of,
    peak_resident_bytes,
    set_up,
    size,
    worst_error,
)
from contenders import Call
from measure import Result
from noise_contenders import COMPILED, CONTENDERS, qdp
from report import print_table

# On an H100, in microseconds by qubits and rows: forward, and with gradients on the calling thread.
TARGET_US = {
    (4, 256): (60, 250),
    (4, 65536): (330, 1300),
    (6, 256): (70, 250),
    (6, 4096): (280, 1300),
    (7, 1024): (450, 2000),
    (8, 256): (700, 2800),
    (10, 16): (900, 3800),
    (12, 1): (1100, 4500),
}
LEAD_ON_THE_CPU = 5
SIZES = {"cuda": list(TARGET_US), "cpu": [(4, 256), (6, 256), (8, 16)]}


def limits(case: Case, times: targets.Times) -> list[float]:
    """Return the times that QDP must not exceed."""
    if case.backend == "cpu":
        return [times[name] / LEAD_ON_THE_CPU for name in EXPERTS if name in times]
    fixed = TARGET_US.get((case.qubits, case.rows))
    return [fixed[case.backward]] if fixed else []


@functools.cache
def exact(case: Case) -> tuple[Tensor, ...]:
    """Return every row's values and the gradients of x and w. The rows repeat, and each is worked out alone."""
    inputs, each = inputs_of(case), torch.arange(case.rows, device=case.backend) % FEW_ROWS
    w, by_row = inputs.w.double().requires_grad_(), []
    for x, incoming in zip(inputs.x[:FEW_ROWS].double(), inputs.incoming.double(), strict=False):
        (values,) = noise_reference.expectations(x.requires_grad_()[None], w)
        by_row.append((values.detach(), *torch.autograd.grad(values, (x, w), incoming)))
    values, of_x, of_w = (torch.stack(part)[each] for part in zip(*by_row, strict=True))
    return values, of_x, of_w.sum(0)


def calls_of(names: list[str], cases: list[Case]) -> dict[tuple[str, Case], Call | Result]:
    """Return each contender's call for each case, or why it has none. JAX compiles them all at once, in threads."""
    keys = [(name, case) for case in cases for name in names]
    calls = {key: attempt(key[0], functools.partial(CONTENDERS[key[0]], key[1], inputs_of(key[1]))) for key in keys}
    lowered = [key for key in keys if key[0] in COMPILED and callable(calls[key])]
    with ThreadPoolExecutor() as threads:
        return calls | dict(zip(lowered, threads.map(lambda key: attempt(key[0], calls[key]), lowered), strict=True))


def timed(name: str, case: Case, call: Call | Result) -> Result:
    """Time a call whose values and gradients are right."""
    if not callable(call):
        return call
    error = worst_error(call(), exact(replace(case, backward=False))[: 3 if case.backward else 1])
    return fault_of(name, error) or {"us": measure.wall_us(call, case.backend, SECONDS[case.backend]), "error": error}


def print_tables(names: list[str], forward: list[Case]) -> bool:
    """Print the times forward, and then with gradients. Return whether every value was right."""
    backward = [replace(case, backward=True) for case in forward]
    for case in forward:
        exact(case)
    # The reference's memory goes back before JAX needs any.
    torch.cuda.empty_cache()
    calls, seen = calls_of(names, forward + backward), []

    def results_of(case: Case) -> dict[str, Result]:
        results = {name: attempt(name, functools.partial(timed, name, case, calls.pop((name, case)))) for name in names}
        seen.extend(results.items())
        return results

    for name, title, cases in ("forward", "the noisy read-out", forward), ("gradients", "both passes", backward):
        cells = (judged(case, results_of(case), limits) for case in cases)
        print_table({"name": name, "title": title, "lead": True}, cells)
    errors = dict(sorted((name, result["error"]) for name, result in seen if "error" in result))
    print("\nworst errors:", ", ".join(f"{name} {error:.0e}" for name, error in errors.items()))
    return not any("failed" in result for _, result in seen)


def peak_mib(case: Case) -> float:
    """Return the memory that a call with gradients takes beyond its results, once the circuit is planned."""
    call = qdp(case, inputs_of(case))
    results = sum(result.nbytes for result in call())
    return max(0, (measure.peak_bytes if case.backend == "cuda" else peak_resident_bytes)(call) - results) / MIB


def print_peaks(cases: list[Case]) -> None:
    """Print QDP's peak with gradients, and at ten times the rows and the depth."""
    print("\nmemory: QDP's peak with gradients, beyond its results; MiB")
    print(*(f"{heading:>9}" for heading in ("qubits", "rows", "peak", "10x rows", "10x depth")))
    for case in cases:
        changes = {}, {"rows": 10 * case.rows}, {"layers": 10 * case.layers}
        peaks = [peak_mib(replace(case, backward=True, **change)) for change in changes]
        print(f"{case.qubits:9} {case.rows:9}", *(f"{peak:9.1f}" for peak in peaks), flush=True)


def main() -> int:
    """Run the command and return its exit status."""
    parser, peers = parser_of(__doc__), [name for name in CONTENDERS if not name.startswith("QDP")]
    add = parser.add_argument
    add("--sizes", nargs="+", type=size, metavar="QUBITSxROWS", help="such as 6x256, instead of the targets' own")
    add("--peers", nargs="*", choices=peers, default=peers, metavar="NAME", help=f"of {', '.join(peers)}; or none")
    add("--no-jax", action="store_true", help="leave out QDP's time through JAX")
    add("--no-memory", action="store_true", help="leave out the table of memory")
    options = parser.parse_args()
    backend = set_up(options)
    sizes = dict.fromkeys(options.sizes or SIZES[backend])
    cases = [Case(REFERENCE, *each, backend, distinct_rows=FEW_ROWS) for each in sizes]
    right = print_tables(["QDP", *["QDP in JAX"] * (not options.no_jax), *dict.fromkeys(options.peers)], cases)
    if not options.no_memory:
        print_peaks(cases)
    return int(not right)


if __name__ == "__main__":
    sys.exit(main())
