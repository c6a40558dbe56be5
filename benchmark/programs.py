"""Times whole programs with QDP, beside their own library's best and plain torch and JAX, if their results agree.

Exits with 1 if a program fails, or if any results differ. A small speed-up does not change the exit status.
"""

import argparse
import dataclasses
import functools
import gc
import importlib
import json
import math
import sys
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

import measure
import profiles
import program_report
from cases import Case
from circuits import parser_of, set_up, why_not
from contenders import Call
from measure import Result
from workloads.libraries import PLAIN, finish_compiling
from workloads.program import QDP, Program

INTERFACES = {
    "in_engine": "engine",
    "in_torch": "torch",
    "in_jax": "JAX",
    "kernels": "gram",
    "in_sklearn": "scikit-learn",
    "from_files": "files",
    "in_pennylane": "PennyLane",
    "in_qiskit": "Qiskit",
}
SECONDS = {"cuda": 0.1, "cpu": 0.3}


class Ready(NamedTuple):
    """A way's call. One that has fewer rows comes with QDP's call for the same rows."""

    call: Call
    rows: int
    judge: Call | None = None


def attempted(action: Callable[[], Any]) -> Any:
    """Return what `action` returns or, as a result, why it could not."""
    try:
        return action()
    except Exception as error:
        return why_not(error)


def found_programs() -> tuple[dict[str, tuple[str, Program]], dict[str, Result]]:
    """Return each program with its interface, and why any interface has none."""
    programs, missing = {}, {}
    for name, interface in INTERFACES.items():
        module = attempted(functools.partial(importlib.import_module, f"workloads.{name}"))
        if isinstance(module, dict):
            missing[interface] = module
        else:
            programs |= {one.name: (interface, one) for one in vars(module).values() if isinstance(one, Program)}
    return programs, missing


def prepare(program: Program, case: Case) -> dict[str, Ready | Result]:
    """Return each way's call, or why it has none."""
    try:
        ways = program.ways(case)
    except Exception as error:
        return {QDP: why_not(error)}

    def ready(name: str) -> Ready:
        if (rows := program.most_rows.get(name, case.rows)) >= case.rows:
            return Ready(ways[name](), case.rows)
        few = program.ways(dataclasses.replace(case, rows=rows))
        return Ready(few[name](), rows, few[QDP]())

    return {name: attempted(functools.partial(ready, name)) for name in ways}


def compared_parts(program: Program, results: tuple[Any, ...]) -> list[np.ndarray]:
    """Return copies on the host of what is compared."""
    parts = map(program.summary, results)
    return [np.array(part.detach().cpu().numpy() if isinstance(part, torch.Tensor) else part) for part in parts]


def difference(ours: list[np.ndarray], theirs: list[np.ndarray]) -> float:
    """Return the worst relative error in the 2-norm. It is not finite if the shapes differ, or for zeros or NaN."""
    pairs = [(a.squeeze(), b.squeeze()) for a, b in zip(ours, theirs, strict=True)]
    with np.errstate(all="ignore"):
        return float(
            np.max([np.linalg.norm(a - b) / np.linalg.norm(b) if a.shape == b.shape else np.inf for a, b in pairs])
        )


def microseconds(call: Call, first_us: float, backend: str, seconds: float) -> float:
    """Return the median time of a call that has run once. Of a slow one, it is the shorter of two."""
    if not seconds:
        return first_us
    us = measure.first_us(call, backend)[1]
    return min(first_us, us) if us > seconds * 1e6 else measure.wall_us(call, backend, seconds)


def measured(program: Program, case: Case, ways: dict[str, Ready | Result], seconds: float) -> dict[str, Result]:
    """Return each way's time, or why it has none. QDP gets one if a peer agrees on all the rows, and none differs."""
    if not isinstance(ways[QDP], Ready):
        return {QDP: ways[QDP]}
    first, first_us = measure.first_us(ways[QDP].call, case.backend)
    ours = compared_parts(program, first)

    def peer(way: Ready) -> Result:
        torch.manual_seed(0)
        results, us = measure.first_us(way.call, case.backend)
        error = difference(
            compared_parts(program, way.judge()) if way.judge else ours, compared_parts(program, results)
        )
        if not error <= program.tolerance:
            return {"differs": f"by {error:.1e}"}
        us = microseconds(way.call, us, case.backend, seconds) * case.rows / way.rows
        return {"us": us, "error": error} | ({"rows_timed": way.rows} if way.judge else {})

    peers = {
        name: (attempted(functools.partial(peer, way)) if isinstance(way, Ready) else way) | {"is_plain": name in PLAIN}
        for name, way in ways.items()
        if name != QDP
    }
    if any("differs" in result for result in peers.values()):
        return {QDP: {"failed": "a peer's results differ"}, **peers}
    if not any("us" in result and "rows_timed" not in result for result in peers.values()):
        return {QDP: {"failed": "no peer checked its results"}, **peers}
    return {QDP: {"us": microseconds(ways[QDP].call, first_us, case.backend, seconds)}, **peers}


def run(programs: dict[str, tuple[str, Program]], saved: dict[str, Any], options: argparse.Namespace) -> None:
    """Add each program's results to `saved`, and print and write them as they come."""
    backend, start = saved["machine"]["backend"], time.perf_counter()
    seconds = 0 if options.tiny else SECONDS[backend]
    cases = {name: program.case(backend, options.tiny) for name, (_, program) in programs.items()}
    prepared = {name: prepare(program, cases[name]) for name, (_, program) in programs.items()}
    finish_compiling()
    print(f"Setting up and compiling took {time.perf_counter() - start:.0f} s", flush=True)
    # A collection would otherwise take as long as the other programs' objects make it.
    gc.freeze()
    for name, (interface, program) in programs.items():
        case, ways, start = cases[name], prepared.pop(name), time.perf_counter()
        entry = {"interface": interface, "title": program.title, "qubits": case.qubits, "rows": case.rows}
        try:
            entry["results"] = measured(program, case, ways, seconds)
            if options.profile and (program_report.speed_up(entry) or math.inf) < program_report.TARGET:
                entry["profile"] = profiles.profile(ways[QDP].call, 3 * seconds)
        except Exception as error:
            entry["results"] = {QDP: why_not(error)}
        saved["programs"][name] = entry | {"seconds": time.perf_counter() - start}
        print(program_report.progress(name, saved["programs"][name]), flush=True)
        if options.output:
            options.output.write_text(json.dumps(saved, indent=1))
    gc.unfreeze()


def main() -> int:
    """Run the command and return its exit status."""
    parser = parser_of(__doc__)
    add = parser.add_argument
    add("names", nargs="*", metavar="PROGRAM", help="programs or interfaces; by default all")
    add("--tiny", action="store_true", help="only compare the results, at a tiny size")
    add("--profile", action="store_true", help="find where the time goes in each program that is under 2x")
    add("--output", type=Path, metavar="FILE.json", help="is written again after each program")
    add("--show", nargs="+", type=Path, metavar="FILE.json", help="print saved runs as tables, and run nothing")
    add("--plot", type=Path, metavar="FILE.png", help="draw the runs of --show")
    options = parser.parse_args()
    if options.plot and not options.show:
        parser.error("--plot draws the runs that --show names")
    if options.show:
        runs = [json.loads(path.read_text()) for path in options.show]
        print(*map(program_report.table, runs), sep="\n\n")
        if options.plot:
            importlib.import_module("chart").speed_ups(runs).savefig(options.plot, dpi=130)
        return 0

    backend = set_up(options)
    warnings.simplefilter("ignore")
    programs, missing = found_programs()
    if unknown := set(options.names) - {*programs, *INTERFACES.values()}:
        parser.error(f"{min(unknown)} is none of {', '.join([*programs, *INTERFACES.values()])}")
    if options.names:
        programs = {name: found for name, found in programs.items() if {name, found[0]} & set(options.names)}
    if options.output:
        options.output.parent.mkdir(parents=True, exist_ok=True)
    settings = {"calling_thread": options.calling_thread, "tiny": options.tiny}
    saved = {"machine": measure.machine(backend), **settings, "missing": missing, "programs": {}}
    run(programs, saved, options)
    print(f"\n{program_report.table(saved)}")
    return int(
        any(
            "failed" in result
            for result in [*missing.values(), *(one["results"][QDP] for one in saved["programs"].values())]
        )
    )


if __name__ == "__main__":
    sys.exit(main())
