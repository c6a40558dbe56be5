"""Times QDP beside the memory floor and its peers, after checking the values of each.

Prints tables, and writes JSON and a chart for each table. Exits with 1 if QDP failed or was wrong in any case.
"""

import argparse
import collections
import dataclasses
import json
import os
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import targets
from cases import ENCODINGS, Case
from report import Cell, print_table
from suites import CPU_PEERS, GPU_PEERS, SUITES, Table
from workers import Workers


def parse_options() -> argparse.Namespace:
    """Return the command line's options."""
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("suites", nargs="*", metavar="SUITE", help=f"of {', '.join(SUITES)}; by default all, or cpu without a GPU")
    add("--backend", choices=("auto", "cuda", "cpu"), default="auto")
    add("--qubits", nargs="+", type=int, choices=range(2, 31), metavar="N", help="instead of each suite's own")
    add("--encodings", nargs="+", choices=ENCODINGS, metavar="NAME", help=f"of {', '.join(ENCODINGS)}")
    peers = GPU_PEERS + CPU_PEERS
    add("--peers", nargs="*", choices=peers, default=peers, metavar="NAME", help=f"of {', '.join(peers)}; or none")
    add("--threads", nargs="+", type=int, metavar="N", help="the thread counts that the cpu suite scales over")
    add("--mib", type=float, help="the size of a call's output (default: 512, and 64 in the cpu suite)")
    add("--budget", type=float, default=45, help="the seconds that each peer has for a table (default: 45)")
    add("--mahout", type=Path, metavar="DIR", help="made by `pip install --no-deps --target DIR qumat-qdp==0.2.0`")
    add("--json", type=Path, default=Path("results/qdp.json"), help="the charts go beside it (default: %(default)s)")
    add("--show", action="store_true", help="measure nothing: print and draw what the JSON file holds")
    options = parser.parse_args()
    if unknown := set(options.suites) - set(SUITES):
        parser.error(f"no suite is called {unknown.pop()!r}: choose from {', '.join(SUITES)}")
    if options.show and not options.json.is_file():
        parser.error(f"there is no {options.json} to show: name a run's file with --json")
    return options


def measure_cells(table: Table, options: argparse.Namespace, workers: Workers) -> Iterator[Cell]:
    """Yield each case of `table` with its results and verdicts."""
    peers = [peer for peer in table.peers if peer in options.peers]
    workers.prepare({(name, case.threads) for name in ("QDP", *peers) for case in table.cases})
    spent: dict[str, float] = collections.defaultdict(float)
    crashed = set()
    for case in table.cases:
        results = {}
        if table.floor:
            results["floor"] = workers.of("floor", case.threads).ask("floor", case, table.seconds)
        for name in ("QDP", *peers):
            start = time.monotonic()
            if (name, case.encoding) in crashed:
                results[name] = {"not_run": "it crashed on this encoding before"}
            elif name != "QDP" and spent[name] >= options.budget:
                results[name] = {"not_run": "its --budget was spent"}
            else:
                results[name] = workers.of(name, case.threads).ask("contender", name, case, table.seconds, table.memory)
            spent[name] += time.monotonic() - start
            if results[name].get("crashed"):
                crashed.add((name, case.encoding))
        yield {"case": dataclasses.asdict(case), "results": results} | judge(table, case, results)


def judge(table: Table, case: Case, results: dict[str, Any]) -> Cell:
    """Return the tightest limit on QDP's time, and which targets it met."""
    times = {name: result["us"] for name, result in results.items() if "us" in result}
    limit = min(table.limits(case, times), default=None) if table.limits else None
    met = {} if limit is None else {"speed": "QDP" in times and times["QDP"] <= limit}
    if "extra_bytes" in results["QDP"]:
        met["memory"] = results["QDP"]["extra_bytes"] <= targets.extra_bytes(case)
    return {"limit_us": limit, "met": met}


def measure_suites(options: argparse.Namespace, workers: Workers) -> dict[str, Any]:
    """Print the chosen suites' tables and return the whole run, which is saved as it grows."""
    machine = workers.of("QDP").ask("machine", options.backend)
    if "failed" in machine:
        sys.exit(f"the benchmark cannot start: {machine['failed']}")
    options.backend = machine["backend"]
    print(f"{machine['gpu'] or 'no GPU'}; {machine['cpu']}, {machine['cores']} cores")
    run = {"arguments": sys.argv[1:], "machine": machine, "tables": []}
    options.json.parent.mkdir(parents=True, exist_ok=True)

    def recorded(cells: Iterator[Cell], record: list[Cell]) -> Iterator[Cell]:
        for cell in cells:
            record.append(cell)
            # A run that is killed leaves a whole file.
            draft = options.json.with_suffix(".part")
            draft.write_text(json.dumps(run))
            draft.replace(options.json)
            yield cell

    for suite in options.suites or (SUITES if options.backend == "cuda" else ["cpu"]):
        for table in SUITES[suite](options):
            record = {field: getattr(table, field) for field in ("name", "title", "floor", "matrix_by")}
            record |= {"memory": table.memory and options.backend == "cuda", "cells": []}
            run["tables"].append(record)
            start = time.monotonic()
            print_table(record, recorded(measure_cells(table, options, workers), record["cells"]))
            print(f"took {time.monotonic() - start:.0f} s", flush=True)
    return run


def main() -> int:
    """Run the command and return its exit status."""
    options = parse_options()
    if options.show:
        run = json.loads(options.json.read_text())
        for table in run["tables"]:
            print_table(table, table["cells"])
    else:
        if options.mahout:
            os.environ["MAHOUT_FOLDER"] = str(options.mahout.resolve())
        workers = Workers()
        try:
            run = measure_suites(options, workers)
        finally:
            workers.close()
    # Each worker imports this file too, and has no use for matplotlib.
    from chart import draw

    draw(run, options.json)
    return int(any("failed" in cell["results"]["QDP"] for table in run["tables"] for cell in table["cells"]))


if __name__ == "__main__":
    sys.exit(main())
