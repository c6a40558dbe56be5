"""Draws the figures of a run."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

from cases import Case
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


def times_by_name(panels: dict[str, dict[str, float]], title: str) -> Figure:
    """Return a panel for each table of milliseconds, with a line for each name. QDP's own are in its colour."""
    figure = Figure((9, 3.2), layout="constrained")
    every_axes = figure.subplots(1, len(panels), sharex=True, sharey=True, squeeze=False)[0]
    for axes, (heading, times) in zip(every_axes, panels.items(), strict=True):
        colours = [_STYLES["QDP"][0] if name.startswith("QDP") else "0.5" for name in times]
        axes.scatter(times.values(), times.keys(), 60, color=colours, zorder=2)
        for name, ms in times.items():
            text = f"{ms:,.0f}" if ms >= 10 else f"{ms:.2g}"
            axes.annotate(text, (ms, name), (8, 0), textcoords="offset points", va="center")
        axes.set(title=heading, xscale="log", xlabel="ms (less is better)", ylim=(len(times) - 0.5, -0.5), xmargin=0.2)
        axes.xaxis.set(major_formatter="{x:,.9g}", minor_formatter=NullFormatter())
        axes.grid(color="0.9")
    figure.suptitle(title)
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
