"""Sweeps a circuit's qubits, rows and layers for cliffs, and times one large state beside a copy. Values come first.

Exits with 1 if a value is wrong. A cliff or a missed target is reported, and does not change the exit status.
"""

import argparse
import dataclasses
import sys

import measure
import targets
from cases import REFERENCE, SHAPES, Case
from circuit_contenders import qdp, qdp_circuit
from circuits import FEW_ROWS, check_and_time, inputs_of, judged, parser_of, set_up, size
from measure import Result
from report import print_table

TABLES = ("qubits", "rows", "layers", "large")
QUBITS = {"cuda": range(2, 23), "cpu": range(2, 19)}
# The sweep of qubits has about this many amplitudes at each.
AMPLITUDES = {"cuda": 2**24, "cpu": 2**19}
ROWS = (1, 3, 7, 10, 30, 70, 100, 255, 256, 257, 700, 1000, 2570, 7000, 10_000, 25_700, 100_000)
LAYERS = (1, 2, 3, 4, 5, 7, 10, 13, 20, 30, 40)
# A state that fits in a GPU block's memory or a core's first cache, and one that does not.
HELD = {"cuda": [(8, 16_384), (15, 128)], "cpu": [(8, 256), (15, 4)]}
LARGE = {"cuda": 26, "cpu": 20}
SECONDS = {"cuda": 0.015, "cpu": 0.1}


def timed(case: Case) -> Result:
    """Return QDP's time, or that its values were wrong."""
    return check_and_time("QDP", case, qdp(case, inputs_of(case)), SECONDS[case.backend])


def flags(axis: str, value: int, times: dict[int, float], unit_times: dict[int, float]) -> list[str]:
    """Return what is amiss at one size of a sweep, given the times at it and at the smaller ones."""
    found, before = [], max((other for other in times if other < value), default=None)
    if before and (growth := unit_times[value] / unit_times[before]) > targets.CLIFF:
        found.append(f"cliff: {growth:.1f}x that at {before}")
    tenth = times.get(value / 10) if axis != "qubits" else None
    if tenth and times[value] / tenth > targets.TENFOLD:
        found.append(f"tenfold: {times[value] / tenth:.1f}x the time at {value // 10}")
    return found


def print_sweep(axis: str, cases: list[Case]) -> bool:
    """Print the times of cases that grow along `axis`, and flag those amiss. Return whether every value was right."""
    print(f"\n{axis}: {cases[0].label}; µs a call, and ps for each amplitude and gate")
    print(*(f"{word:>9}" for word in ("qubits", "rows", "layers", "gates", "forward", "ps", "gradients", "ps")))
    series = {"forward": ({}, {}), "gradients": ({}, {})}
    right, flagged = True, 0
    for case in cases:
        value, gates, remarks = getattr(case, axis), len(qdp_circuit(case)), []
        entries = [case.qubits, case.rows, case.layers, gates]
        for name, (times, unit_times) in series.items():
            result = timed(dataclasses.replace(case, backward=name == "gradients"))
            if "failed" in result:
                right, entries, found = False, [*entries, "FAILED", "-"], [result["failed"]]
            else:
                times[value], unit_times[value] = result["us"], result["us"] * 1e6 / (gates * case.rows << case.qubits)
                entries += [f"{times[value]:.0f}", f"{unit_times[value]:.2f}"]
                found = flags(axis, value, times, unit_times)
            remarks += [f" ! {name} {text}" for text in found]
        flagged += bool(remarks)
        print(*(f"{entry:>9}" for entry in entries), *remarks, flush=True)
    print(f"{flagged} of {len(cases)} sizes flagged")
    return right


def print_large(cases: list[Case]) -> bool:
    """Print the forward time of single rows beside one copy of the state. Return whether every value was right."""
    cells = []
    for case in cases:
        floor = measure.copy(2 * case.output_bytes, case.backend, SECONDS[case.backend])
        cells.append(judged(case, {"floor": floor, "QDP": timed(case)}, targets.large_state))
    print_table({"name": "large", "title": "forward, where the floor is one copy of the state"}, cells)
    return all("us" in cell["results"]["QDP"] for cell in cells)


def sweeps(axis: str, options: argparse.Namespace, backend: str) -> list[list[Case]]:
    """Return the cases of each sweep along `axis`."""

    def case(qubits: int, rows: int, **fields: int) -> Case:
        return Case(options.shape, qubits, rows, backend, distinct_rows=FEW_ROWS, **fields)

    amplitudes, held = options.amplitudes or AMPLITUDES[backend], options.sizes or HELD[backend]
    if axis == "qubits":
        return [[case(n, amplitudes >> n | 1) for n in sorted(set(options.qubits or QUBITS[backend]))]]
    if axis == "layers":
        return [[case(*each, layers=layers) for layers in sorted(set(options.layers or LAYERS))] for each in held]
    counts = {n: options.rows or [rows for rows in ROWS if rows == 1 or rows << n <= 4 * amplitudes] for n, _ in held}
    return [[case(n, rows) for rows in sorted(set(counts[n]))] for n in counts]


def main() -> int:
    """Run the command and return its exit status."""
    parser = parser_of(__doc__)
    add = parser.add_argument
    add("tables", nargs="*", metavar="TABLE", help=f"of {', '.join(TABLES)}; by default all")
    add("--shape", choices=(REFERENCE, *SHAPES), default=REFERENCE, help="what to sweep; the reference model if none")
    add("--qubits", nargs="+", type=int, choices=range(2, 31), metavar="N", help="for the tables qubits and large")
    add("--rows", nargs="+", type=int, metavar="N", help="for the table rows")
    add("--layers", nargs="+", type=int, metavar="N", help="for the table layers")
    add("--sizes", nargs="+", type=size, metavar="QUBITSxROWS", help="at which the rows or the layers are swept")
    add(
        "--amplitudes",
        type=int,
        metavar="N",
        help="of each call in the table qubits, and a quarter of the most in rows",
    )
    options = parser.parse_args()
    if unknown := set(options.tables) - set(TABLES):
        parser.error(f"no table is called {unknown.pop()!r}: choose from {', '.join(TABLES)}")
    if min([*(options.rows or ()), *(options.layers or ()), options.amplitudes or 1]) < 1:
        parser.error("--rows, --layers and --amplitudes must be at least 1")

    backend, verdicts = set_up(options), []
    for table in options.tables or TABLES:
        if table == "large":
            verdicts.append(print_large([Case(REFERENCE, n, 1, backend) for n in options.qubits or [LARGE[backend]]]))
        else:
            verdicts += [print_sweep(table, cases) for cases in sweeps(table, options, backend)]
    return int(not all(verdicts))


if __name__ == "__main__":
    sys.exit(main())
