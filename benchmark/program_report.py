"""Puts the saved results of `programs.py` into words and tables."""

from typing import Any

from workloads.program import QDP

Entry = dict[str, Any]
TARGET = 2
_REMARKS = {"failed": "failed:", "not_run": "did not run:", "differs": "differs from QDP"}


def best_peer(entry: Entry, is_plain: bool | None = None) -> str | None:
    """Return the name of the quickest peer: of all, of the plain ones, or of the program's own library."""
    times = {
        name: result["us"]
        for name, result in entry["results"].items()
        if name != QDP and "us" in result and is_plain in (None, result["is_plain"])
    }
    return min(times, key=times.__getitem__, default=None)


def speed_up(entry: Entry, is_plain: bool | None = None) -> float | None:
    """Return that peer's time over QDP's, if both were measured."""
    peer, results = best_peer(entry, is_plain), entry["results"]
    return results[peer]["us"] / results[QDP]["us"] if peer and "us" in results[QDP] else None


def hardware(run: dict[str, Any]) -> str:
    """Return what a run ran on."""
    return run["machine"]["gpu"] or f"Two cores of {run['machine']['cpu']}"


def progress(name: str, entry: Entry) -> str:
    """Return a line with every way's time."""
    times = ", ".join(f"{way} {_ms(result)}" for way, result in entry["results"].items())
    return "\n  ".join(
        [f"{name:18} {_ratio(speed_up(entry)):>7}  in {entry['seconds']:4.1f} s: {times}", *_remarks(entry)]
    )


def table(run: dict[str, Any]) -> str:
    """Return a run in Markdown."""
    headings = "Program", "Interface", "Qubits × rows", "QDP", "Its library's best", "Speed-up", "Plain", "Speed-up"  # noqa: RUF001
    lines = [f"{hardware(run)}; ms; ~ marks a time that is scaled from fewer rows", ""]
    lines += [f"| {' | '.join(headings)} |", "|---|---|--:|--:|--:|--:|--:|--:|"]
    for name, entry in run["programs"].items():
        results = entry["results"]
        cells = [f"`{name}`", entry["interface"], f"{entry['qubits']} × {entry['rows']:,}", _ms(results[QDP])]  # noqa: RUF001
        for is_plain in False, True:
            peer = best_peer(entry, is_plain)
            cells += [f"{peer}: {_ms(results[peer])}", _ratio(speed_up(entry, is_plain))] if peer else ["", ""]
        lines.append(f"| {' | '.join(cells)} |")
    ahead = sum((speed_up(entry) or 0) >= TARGET for entry in run["programs"].values())
    lines += ["", f"{ahead} of {len(run['programs'])} programs are at least {TARGET}x as fast as their best peer."]
    lines += [f"- {remark}" for remark in _remarks({"results": run["missing"]})]
    lines += [f"- `{name}`: {remark}" for name, entry in run["programs"].items() for remark in _remarks(entry)]
    return "\n".join(lines)


def _remarks(entry: Entry) -> list[str]:
    faults = [
        f"{way} {words} {result[key]}"
        for way, result in entry["results"].items()
        for key, words in _REMARKS.items()
        if key in result
    ]
    shares = [
        ", ".join(f"{name} {share:.0%}" for name, share in named.items() if share >= 0.03)
        for named in entry.get("profile", {}).values()
    ]
    return [*faults, "; within QDP: ".join(filter(None, shares))] if shares else faults


def _digits(value: float) -> str:
    return f"{value:,.0f}" if value >= 10 else f"{value:.1f}" if value >= 1 else f"{value:.2g}"


def _ms(result: dict[str, Any]) -> str:
    return "~" * ("rows_timed" in result) + _digits(result["us"] / 1e3) if "us" in result else "-"


def _ratio(value: float | None) -> str:
    return "-" if value is None else f"{_digits(value)}x"
