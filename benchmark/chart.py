"""Draws the figures of a run."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

from cases import Case
from program_report import TARGET, speed_up
from report import ratio

# Colours that stay apart for colour-blind readers, each with a marker of its own.
_STYLES = {
    "floor": ("#000000", "|"),
    "QDP": ("#0072B2", "o"),
    "torch": ("#E69F00", "s"),
    "torch.compile": ("#D55E00", "D"),
    "jax.jit": ("#009E73", "^"),
    "PennyLane": ("#CC79A7", "P"),
    "Qiskit": ("#56B4E9", "X"),
    "Mahout": ("#777777", "v"),
    "NumPy": ("#E69F00", "s"),
    "NumPy-pooled": ("#D55E00", "D"),
}


def draw(run: dict[str, Any], path: Path) -> None:
    """Write a PNG for each table of `run`, from its JSON alone, named as `path` is and then as the table."""
    for table in run["tables"]:
        cells = [cell for cell in table["cells"] if "us" in cell["results"]["QDP"]]
        if not cells:
            continue
        figure = _lines(table, cells) if table["matrix_by"] else _dots(cells)
        hardware = run["machine"]["gpu" if cells[0]["case"]["backend"] == "cuda" else "cpu"]
        figure.suptitle(f"{table['title'][0].upper()}{table['title'][1:]}, {hardware}")
        figure.savefig(path.with_name(f"{path.stem}-{table['name']}.png"), dpi=130)


def speed_ups(runs: list[dict[str, Any]]) -> Figure:
    """Return a line for each whole program, with its speed-ups in each run."""
    entries = {name: entry for run in runs for name, entry in run["programs"].items()}
    names, figure = list(entries), Figure((9, 1.6 + 0.22 * len(entries)), layout="constrained")
    axes = figure.subplots()
    for run in runs:
        gpu = run["machine"]["gpu"]
        (colour, marker), place = (
            _STYLES["QDP" if gpu else "torch"],
            " ".join(gpu.split()[:2]) if gpu else "Two CPU cores",
        )
        for is_plain, over, face in (None, "the best peer", colour), (False, "its own library's best", "none"):
            found = {names.index(name): speed_up(entry, is_plain) for name, entry in run["programs"].items()}
            points = np.array([(ratio, line) for line, ratio in found.items() if ratio]).reshape(-1, 2)
            axes.scatter(*points.T, 36, face, marker, edgecolors=colour, zorder=3, label=f"{place}, over {over}")
    for line in range(1, len(names)):
        if entries[names[line]]["interface"] != entries[names[line - 1]]["interface"]:
            axes.axhline(line - 0.5, color="0.6", linewidth=0.6)
    axes.axvline(1, color="black", linewidth=1)
    axes.axvline(TARGET, color="black", linewidth=1, linestyle=":")
    axes.set(xscale="log", xlabel=f"QDP's speed-up (more is better; the dotted line is {TARGET}x)")
    labels = [f"{entry['interface']}: {entry['title'].replace('`', '')}" for entry in entries.values()]
    axes.set(yticks=range(len(names)), yticklabels=labels, ylim=(len(names) - 0.5, -0.5))
    axes.xaxis.set(major_formatter="{x:,.9g}x", minor_formatter=NullFormatter())
    axes.tick_params(axis="y", labelsize=9, length=0)
    axes.grid(color="0.92")
    figure.legend(loc="outside lower center", ncols=2, frameon=False)
    figure.suptitle("Whole programs beside their own library, and simulators in plain torch and JAX")
    return figure


def _dots(cells: list[dict[str, Any]]) -> Figure:
    """A panel for each qubit count, with a line for each encoding and a mark for each contender."""
    sizes = sorted({cell["case"]["qubits"] for cell in cells})
    labels = list(dict.fromkeys(_label(cell) for cell in cells))
    figure = Figure((max(10, 2 + 2.6 * len(sizes)), 2 + 0.32 * len(labels)), layout="constrained")
    marks = {}
    for axes, n in zip(figure.subplots(1, len(sizes), sharex=True, sharey=True, squeeze=False)[0], sizes, strict=True):
        for name, (colour, marker) in _STYLES.items():
            points = [
                (cell["results"][name]["us"] / 1e3, labels.index(_label(cell)))
                for cell in cells
                if cell["case"]["qubits"] == n and "us" in cell["results"].get(name, {})
            ]
            if points:
                size, layer = {"floor": (220, 4), "QDP": (70, 3)}.get(name, (32, 2))
                marks[name] = axes.scatter(*np.transpose(points), size, color=colour, marker=marker, zorder=layer)
        axes.set(title=f"{n} qubits", xscale="log", xlabel="ms a call (less is better)")
        axes.set(yticks=range(len(labels)), yticklabels=labels, ylim=(len(labels) - 0.5, -0.5))
        axes.xaxis.set(major_formatter="{x:,.9g}", minor_formatter=NullFormatter())
        axes.grid(color="0.9")
    figure.legend(marks.values(), marks, loc="outside lower center", ncols=len(marks), frameon=False)
    return figure


def _lines(table: dict[str, Any], cells: list[dict[str, Any]]) -> Figure:
    """A curve for each encoding: its time over the floor, or its speed where there is no floor."""
    field, figure = table["matrix_by"], Figure((9, 4.5), layout="constrained")
    axes = figure.subplots()
    for label in dict.fromkeys(_label(cell) for cell in cells):
        own = [cell for cell in cells if _label(cell) == label]
        speeds = [Case(**cell["case"]).output_bytes / cell["results"]["QDP"]["us"] / 1e3 for cell in own]
        values = [ratio(cell) for cell in own] if table["floor"] else speeds
        axes.plot([cell["case"][field] for cell in own], values, marker=".", label=label)
    axes.set(xlabel=field, xticks=sorted({cell["case"][field] for cell in cells}), ylabel="GB of states a second")
    if table["floor"]:
        axes.set(yscale="log", ylabel="QDP's time over the floor")
        axes.yaxis.set(major_locator=LogLocator(subs=(1, 1.5, 2, 3, 5, 7)), major_formatter="{x:g}")
        axes.yaxis.set_minor_formatter(NullFormatter())
        axes.axhline(1, color="black", linewidth=1)
    axes.grid(color="0.9")
    figure.legend(loc="outside right center", frameon=False)
    return figure


def _label(cell: dict[str, Any]) -> str:
    return Case(**cell["case"]).label
