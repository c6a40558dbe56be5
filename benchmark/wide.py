"""Times shallow circuits of a hundred qubits and more beside their peers, after checking each one's values.

Exits with 1 if a value is wrong. A missed target is reported, and does not change the exit status.
"""

import functools
import itertools
import sys
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from typing import Any

import measure
import qumat_qdp.torch
import targets
import wide_brickwork as brickwork
import wide_contenders
from cases import MIB, REFERENCE, Case
from circuit_contenders import COMPILED, ONLY_ON, torch_call
from circuits import SECONDS, attempt, fault_of, inputs_of, judged, parser_of, peak_resident_bytes, set_up, worst_error
from contenders import Call
from measure import Result, first_us
from report import print_table
from wide_contenders import Trial

ISING_US = {"cuda": 100e3, "cpu": 20e6}
# What the first call may take beyond a later one.
ISING_PLANNING_US = 5e6
LEAD_OVER_CONES, LEAD_OVER_MPS = 3, 200
TENFOLD, OVER_THE_WHOLE = 12, 1.1
# Qubits and layers of brickwork, with cones from far narrower than the circuit to nearly as wide.
NARROW = {brickwork.BOTH: [(8, 1), (12, 2), (14, 3), (20, 4)], brickwork.BY_TURNS: [(8, 2), (10, 3), (12, 4), (16, 6)]}
# The amplitudes of many rows.
MANY = {"cuda": 2**24, "cpu": 2**21}
ON_A_GPU = ["width", "ising", "brickwork", "narrow"]

Limits = Callable[[Case, targets.Times], list[float]]
Makers = dict[str, Callable[[Case], Trial | Result]]


def timed(name: str, case: Case, trial: Trial | Result, share: float = 1) -> Result:
    """Time a call whose values are right, for a share of the usual seconds. A result says why there is no call."""
    if not isinstance(trial, Trial):
        return trial
    result, first = first_us(trial.call, case.backend)
    if fault := fault_of(name, error := trial.error(result)):
        return fault
    us = (
        measure.wall_us(trial.call, case.backend, share * SECONDS[case.backend]) * case.rows / (trial.rows or case.rows)
    )
    return {"us": us, "first_us": first, "error": error} | ({"rows_timed": trial.rows} if trial.rows else {})


def printed(
    name: str, title: str, cases: Iterable[Case], makers: Makers, limits: Limits, share: float = 1
) -> list[Result]:
    """Print a table, and return its results."""
    seen = []

    def cell(case: Case) -> dict[str, Any]:
        results = {who: attempt(who, lambda who=who: timed(who, case, makers[who](case), share)) for who in makers}
        seen.extend(results.items())
        return judged(case, results, limits)

    print_table({"name": name, "title": title, "lead": True}, map(cell, cases))
    errors = dict(sorted((who, result["error"]) for who, result in seen if "error" in result))
    print("worst errors:", ", ".join(f"{who} {error:.0e}" for who, error in errors.items()), flush=True)
    return [result for _, result in seen]


def ahead_by(lead: float) -> Limits:
    """Return the limits of a lead over each peer."""
    return lambda _, times: [us / lead for name, us in times.items() if name != "QDP"]


def verdict(is_met: bool) -> str:
    """Return a table's word for a target."""
    return "yes" if is_met else "NO!"


def step(case: Case, shape: str = brickwork.BOTH) -> Case:
    """Return the training step at a case's size."""
    return replace(case, encoding=shape, backward=True, layers=3)


def costs_of(case: Case) -> Result:
    """Return the ms to build a training step, to plan and run it, and to run it again, and the MiB of the first two."""
    (inputs, wanted), found = brickwork.repeated(case), {}

    def build_and_run() -> Any:
        found["call"], found["build"] = first_us(lambda: brickwork.qdp(case, inputs), case.backend)
        result, found["first"] = first_us(found["call"], case.backend)
        return result

    peak = (measure.peak_bytes if case.backend == "cuda" else peak_resident_bytes)(build_and_run)
    later = timed("QDP", case, Trial(found["call"], functools.partial(worst_error, wanted=wanted)))
    if "failed" in later:
        return later
    return {"build": found["build"] / 1e3, "first": found["first"] / 1e3, "later": later["us"] / 1e3, "MiB": peak / MIB}


def print_width(size: Case) -> list[Result]:
    """Print the training step's costs at two widths. One more, which comes first, loads the libraries and kernels."""
    print(f"\nwidth: a training step on {size.rows} rows; ms, and the peak memory with the results")
    widths = size.qubits + brickwork.PERIOD, size.qubits, 10 * size.qubits
    _, narrow, wide = results = [costs_of(step(replace(size, qubits=qubits))) for qubits in widths]
    if faults := [result["failed"] for result in results if "failed" in result]:
        print(f"QDP has {faults[0]}")
        return results
    ratios = [wide[name] / max(narrow[name], 1e-3) for name in wide]
    for label, cells in (
        ("qubits", wide),
        (widths[1], [f"{value:.1f}" for value in narrow.values()]),
        (widths[2], [f"{value:.1f}" for value in wide.values()]),
        ("ratio", [f"{ratio:.1f}" for ratio in ratios]),
        (f"{TENFOLD} met", [verdict(ratio <= TENFOLD) for ratio in ratios]),
    ):
        print(*(f"{cell:>9}" for cell in (label, *cells)), flush=True)
    return results


def print_ising(size: Case, angles: int = 17) -> list[Result]:
    """Print the times of the kicked Ising model's curve."""
    case = replace(size, encoding="kicked Ising", qubits=wide_contenders.ISING["QUBITS"], rows=angles)
    makers = {"QDP": wide_contenders.ising_in_qdp, "torch": wide_contenders.ising_in_torch}
    results = printed(
        "ising", "the mean of Z, with a row for each angle", [case], makers, lambda *_: [ISING_US[case.backend]]
    )
    if "us" in (ours := results[0]):
        is_met = ours["first_us"] <= ours["us"] + ISING_PLANNING_US
        print(f"QDP's first call: {ours['first_us']:.0f} µs; at most {ISING_PLANNING_US:.0f} more: {verdict(is_met)}")
    return results


def print_brickwork(size: Case) -> list[Result]:
    """Print the times of a training step. JAX compiles all its programs first, in threads."""
    cases = [step(size, shape) for shape in (brickwork.BOTH, brickwork.BY_TURNS)]
    names = [name for name in brickwork.CONTENDERS if ONLY_ON.get(name, size.backend) == size.backend]
    known, calls = {case: brickwork.repeated(case) for case in cases}, {}
    with ThreadPoolExecutor() as threads:
        for name, case in itertools.product(names, cases):
            call = attempt(name, functools.partial(brickwork.CONTENDERS[name], case, known[case][0]))
            calls[name, case] = threads.submit(call) if name in COMPILED and callable(call) else call

    def trial(name: str, case: Case) -> Trial | Result:
        call = calls[name, case].result() if isinstance(calls[name, case], Future) else calls[name, case]
        return Trial(call, functools.partial(worst_error, wanted=known[case][1])) if callable(call) else call

    makers = {name: functools.partial(trial, name) for name in names}
    return printed("brickwork", "a training step of three layers", cases, makers, ahead_by(LEAD_OVER_CONES))


def print_features(size: Case) -> list[Result]:
    """Print the times of X, Y and Z of each qubit after a linear ZZFeatureMap."""
    makers = {"QDP": wide_contenders.features_in_qdp, "Aer": wide_contenders.features_in_aer}
    makers["Aer saved"] = wide_contenders.features_by_aer_s_matrices

    def limits(_: Case, times: targets.Times) -> list[float]:
        return [times["Aer"] / LEAD_OVER_MPS] if "Aer" in times else []

    case = replace(size, encoding="ZZFeatureMap")
    return printed("features", "X, Y and Z of each qubit, in complex128", [case], makers, limits)


def print_transpiled(size: Case) -> list[Result]:
    """Print the times of Qiskit's primitives on 4 of 127 qubits."""
    makers = {name: functools.partial(wide_contenders.primitive, name == "Aer") for name in ("QDP", "Aer")}
    cases = [replace(size, encoding=name, qubits=127, rows=1) for name in ("Estimator", "Sampler")]
    return printed("transpiled", "a run of 4 qubits that were transpiled for 127", cases, makers, ahead_by(1))


def narrow_call(case: Case, is_whole: bool) -> Call:
    """Return a call for Z of each qubit. A further word on all the qubits makes it take the whole state."""
    n, circuit = case.qubits, brickwork.qdp_circuit(case)
    words = [f"Z{k}" for k in range(n)]
    words += [" ".join(f"Y{k}" for k in range(n))] * is_whole
    inputs = inputs_of(replace(case, encoding=REFERENCE))
    return torch_call(lambda x, w: qumat_qdp.torch.expectation(x, circuit, words, weights=w)[:, :n], case, inputs)


def print_narrow(size: Case) -> list[Result]:
    """Print the times of circuits that a whole state could serve, by QDP's choice and by that state."""

    def trial(is_whole: bool, case: Case) -> Trial:
        return Trial(narrow_call(case, is_whole), lambda found: worst_error(found, narrow_call(case, not is_whole)()))

    makers, results = {"QDP": functools.partial(trial, False), "whole": functools.partial(trial, True)}, []
    for backward, title in (False, "forward"), (True, "forward and backward"):
        cases = [
            Case(f"{layers} x {shape}", qubits, rows, size.backend, backward=backward, layers=layers)
            for shape, sizes in NARROW.items()
            for qubits, layers in sizes
            for rows in (1, MANY[size.backend] >> qubits)
        ]
        results += printed(
            "narrow", f"Z of each qubit, {title}", cases, makers, ahead_by(1 / OVER_THE_WHOLE), share=0.3
        )
    return results


# The first needs circuits that no other has planned.
TABLES = {
    "width": print_width,
    "ising": print_ising,
    "brickwork": print_brickwork,
    "features": print_features,
    "transpiled": print_transpiled,
    "narrow": print_narrow,
}


def main() -> int:
    """Run the command and return its exit status."""
    parser = parser_of(__doc__)
    add = parser.add_argument
    add("--tables", nargs="+", choices=TABLES, help=f"by default all on the CPU, and on a GPU {', '.join(ON_A_GPU)}")
    add(
        "--qubits",
        type=int,
        default=100,
        help=f"of the brickwork and the feature map; a multiple of {brickwork.PERIOD}",
    )
    add("--rows", type=int, default=256, help="of the same")
    options = parser.parse_args()
    if min(options.qubits, options.rows) < 1 or options.qubits % brickwork.PERIOD:
        parser.error(f"--rows must be at least 1, and --qubits a multiple of {brickwork.PERIOD}")
    size = Case(REFERENCE, options.qubits, options.rows, set_up(options))
    chosen = options.tables or (ON_A_GPU if size.backend == "cuda" else TABLES)
    results = [result for name, table in TABLES.items() if name in chosen for result in table(size)]
    return int(any("failed" in result for result in results))


if __name__ == "__main__":
    sys.exit(main())
