"""Prints a table's cells as they come."""

import collections
import itertools
from collections.abc import Iterable
from typing import Any

from cases import MIB, Case

Cell = dict[str, Any]


def print_table(table: dict[str, Any], cells: Iterable[Cell]) -> None:
    """Print `cells` under the heading of `table`, and then what was missed, failed or left out."""
    seen = _print_matrix(table, cells) if table.get("matrix_by") else _print_rows(table, cells)
    verdicts = [verdict for cell in seen for verdict in cell["met"].values()]
    if verdicts:
        print(f"{sum(verdicts)} of {len(verdicts)} targets met")
    remarks = collections.defaultdict(list)
    for cell in seen:
        case = Case(**cell["case"])
        for (name, result), kind in itertools.product(cell["results"].items(), ("failed", "not_run")):
            if kind in result:
                remarks[f"{name} {kind.replace('_', ' ')} ({result[kind]})"].append(f"{case.label}/{case.qubits}")
    for remark, where in remarks.items():
        print(f"{remark}: {' '.join(where[:4])}{f' and {len(where) - 4} more' * (len(where) > 4)}")


def ratio(cell: Cell) -> float | None:
    """Return QDP's time over the floor's, if both were measured."""
    qdp, floor = (cell["results"].get(name, {}).get("us") for name in ("QDP", "floor"))
    return qdp / floor if qdp and floor else None


def _lead(results: dict[str, Any]) -> float | None:
    """Return the fastest peer's time over QDP's, if both were measured."""
    peers = [result["us"] for name, result in results.items() if "us" in result and not name.startswith("QDP")]
    return min(peers) / results["QDP"]["us"] if peers and "us" in results["QDP"] else None


def _print_rows(table: dict[str, Any], cells: Iterable[Cell]) -> list[Cell]:
    print(f"\n{table['name']}: {table['title']}; µs a call (! missed, ~ scaled from fewer rows)")
    seen = []
    for cell in cells:
        case, results, met = Case(**cell["case"]), cell["results"], cell["met"]
        columns = {"qubits": str(case.qubits), "rows": str(case.rows)}
        columns |= {name: _time(results[name]) for name in ("floor", "QDP") if name in results}
        if "floor" in results:
            columns["ratio"] = _number(ratio(cell), ".2f")
        columns["target"] = _number(cell["limit_us"], ".0f")
        columns["met"] = {True: "yes", False: "NO!", None: "-"}[met.get("speed")]
        columns |= {name: _time(result) for name, result in results.items() if name not in ("floor", "QDP")}
        if table.get("lead"):
            columns["lead"] = _number(_lead(results), ".1f")
        for name in results if table.get("memory") else ():
            if name != "floor":
                extra = results[name].get("extra_bytes")
                mark = "!" * (name == "QDP" and met.get("memory") is False)
                columns[f"{name} +MiB"] = _number(extra and extra / MIB, ".0f") + mark
        widths = [max(len(name), 3 if name == "met" else 5 if name == "ratio" else 7) for name in columns]
        if not seen:
            print(f"{'encoding':17}", *map(str.rjust, columns, widths))
        print(f"{case.label:17}", *map(str.rjust, columns.values(), widths), flush=True)
        seen.append(cell)
    return seen


def _print_matrix(table: dict[str, Any], cells: Iterable[Cell]) -> list[Cell]:
    field, seen = table["matrix_by"], []
    unit = "time over the floor (! missed, ' no target)" if table["floor"] else "µs a call"
    print(f"\n{table['name']}: {table['title']}; {unit}")
    for value, group in itertools.groupby(cells, lambda cell: cell["case"][field]):
        row = list(group)
        if not seen:
            print(f"{field:>7}", *(f"{Case(**cell['case']).label[:8]:>8}" for cell in row))
        print(f"{value:7}", *(f"{_matrix_entry(cell):>8}" for cell in row), flush=True)
        seen += row
    return seen


def _matrix_entry(cell: Cell) -> str:
    if (times_floor := ratio(cell)) is None:
        return _time(cell["results"]["QDP"])
    return f"{times_floor:.2f}" + {True: " ", False: "!", None: "'"}[cell["met"].get("speed")]


def _time(result: dict[str, Any]) -> str:
    if "us" not in result:
        return "FAILED" if "failed" in result else "-"
    return "~" * ("rows_timed" in result) + f"{result['us']:.0f}"


def _number(value: float | None, form: str) -> str:
    return "-" if value is None else format(value, form)
