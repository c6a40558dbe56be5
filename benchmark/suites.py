"""The suites: which cases each one times, beside which peers and against which targets."""

import dataclasses
import os
from argparse import Namespace
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import targets
from cases import ENCODINGS, Case, rows_in

GPU_PEERS = ("torch", "torch.compile", "jax.jit", "PennyLane", "Qiskit", "Mahout")
CPU_PEERS = ("NumPy", "NumPy-pooled")
_CONTINUOUS = [encoding for encoding in ENCODINGS if encoding != "basis"]


@dataclasses.dataclass(frozen=True)
class Table:
    """Cases that are printed and drawn together."""

    name: str
    title: str
    cases: Sequence[Case]
    limits: Callable[[Case, targets.Times], list[float]] | None
    peers: Sequence[str] = ()
    floor: bool = True
    memory: bool = False
    seconds: float = 0.03  # For which a quick call is repeated.
    matrix_by: str | None = None  # The field of a case that runs down a matrix, if the table is printed as one.


def headline(options: Namespace) -> Iterator[Table]:
    """Each encoding at four sizes, with its peak memory."""
    mib = options.mib or 512
    cases = _grid(options, mib, (8, 12, 16, 20))
    yield Table("headline", f"{mib:g} MiB of complex64", cases, targets.headline, ["torch"], memory=True)


def sweep(options: Namespace) -> Iterator[Table]:
    """Every qubit count, with odd row counts and widths."""
    mib = options.mib or 512
    for precision, dtype in (("float32", "complex64"), ("float64", "complex128")):
        cases = [
            Case(encoding, n, rows_in(mib, n, precision) | 1, options.backend, precision, padded)
            for n in options.qubits or range(4, 29)
            for encoding in options.encodings or ENCODINGS
            for padded in ((False, True) if encoding == "amplitude" else (False,))
        ]
        title = f"about {mib:g} MiB of {dtype}"
        yield Table(f"sweep-{dtype}", title, cases, targets.sweep, seconds=0.012, matrix_by="qubits")


def calls(options: Namespace) -> Iterator[Table]:
    """NumPy input: one small sample, and many rows."""
    mib, encodings = options.mib or 512, options.encodings or ("amplitude", "angle", "iqp")
    cases = [Case(encoding, 4, 1, options.backend, from_numpy=True) for encoding in encodings]
    if "amplitude" in encodings:
        cases += _grid(options, mib, (10, 16), only=["amplitude"], from_numpy=True)
    title = f"float64 NumPy rows to complex64: one sample, and {mib:g} MiB"
    yield Table("calls", title, cases, targets.calls, ["torch", "Mahout"], floor=False, seconds=0.2)


def gradients(options: Namespace) -> Iterator[Table]:
    """Forward plus backward, beside torch's autograd."""
    mib = options.mib or 512
    cases = _grid(options, mib, (8, 12, 16, 20), only=_CONTINUOUS, backward=True)
    title = f"forward plus backward, {mib:g} MiB of complex64"
    yield Table("gradients", title, cases, targets.gradients, ["torch"], floor=False, memory=True)


def small(options: Namespace) -> Iterator[Table]:
    """Forward plus backward for a batch so small that the time is overhead."""
    cases = [dataclasses.replace(case, rows=256) for case in _grid(options, 0, (8,), only=_CONTINUOUS, backward=True)]
    yield Table("small", "forward plus backward, 256 rows", cases, targets.small, ["torch"], seconds=0.1)


def peers(options: Namespace) -> Iterator[Table]:
    """Every peer, the sizes of most interest first, as a peer stops when its time is spent."""
    mib = options.mib or 512
    yield Table(
        "peers", f"{mib:g} MiB of complex64", _grid(options, mib, (16, 12, 8, 20, 4, 24)), targets.peers, GPU_PEERS
    )


def cpu(options: Namespace) -> Iterator[Table]:
    """The CPU backend on two threads beside NumPy, then on more."""
    mib = options.mib or 64
    cases = _grid(options, mib, (8, 12, 16), backend="cpu", threads=2)
    yield Table("cpu", f"{mib:g} MiB of complex64 on two threads", cases, targets.cpu, CPU_PEERS, seconds=0.08)
    counts = options.threads or [count for count in (1, 2, 4, 8, 16) if count <= (os.cpu_count() or 1)]
    n = max(options.qubits or [16])
    cases = [
        Case(encoding, n, rows_in(mib, n), "cpu", threads=count)
        for count in counts
        for encoding in options.encodings or ENCODINGS
    ]
    title = f"{mib:g} MiB of complex64 at {n} qubits"
    yield Table("threads", title, cases, None, floor=False, seconds=0.08, matrix_by="threads")


def _grid(
    options: Namespace, mib: float, qubits: Sequence[int], only: Sequence[str] = ENCODINGS, **fields: Any
) -> list[Case]:
    return [
        Case(encoding, n, rows_in(mib, n), **{"backend": options.backend} | fields)
        for n in options.qubits or qubits
        for encoding in options.encodings or ENCODINGS
        if encoding in only
    ]


SUITES = {suite.__name__: suite for suite in (headline, sweep, calls, gradients, small, peers, cpu)}
