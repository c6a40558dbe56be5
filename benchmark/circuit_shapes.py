"""The circuits that are timed, as lists of gates with the names and argument order of `Circuit`'s methods."""

import itertools
import math
import random
from collections.abc import Iterator
from typing import Any

from cases import CHAIN, CONTROLLED, FEATURE_MAP, SU2, WORDS, XYZ, Case

Gate = tuple[str, tuple[Any, ...], tuple[int, ...]]  # Its name, angles and qubits.
Word = tuple[tuple[str, int], ...]  # Each factor's letter and qubit.
Observable = dict[Word, float]

# The gates on each bond of a chain, with the end that each takes first.
BONDS = {
    CHAIN: (("rxx", 0), ("ryy", 0), ("rzz", 0)),
    CONTROLLED: (("crx", 0), ("cry", 1), ("crz", 0)),
}


def weight_shape(case: Case) -> tuple[int, ...]:
    """Return the shape of w, which is empty for the feature map."""
    if case.encoding in BONDS:
        return case.layers, case.qubits - 1, 3
    return {SU2: (case.layers, 2, case.qubits), FEATURE_MAP: (0,)}.get(case.encoding, (case.layers, case.qubits, 3))


def gates(shape: str, x: Any, w: Any) -> Iterator[Gate]:
    """Yield a circuit's gates. `x` is a row or a batch, and both it and `w` may hold symbols or numbers."""
    if shape in BONDS:
        return itertools.chain(_upload(x), _bonds(shape, w))
    return {SU2: _efficient_su2, FEATURE_MAP: _pauli_feature_map}.get(shape, _reference_model)(x, w)


def observables(shape: str, n: int) -> list[Observable]:
    """Return what a circuit reads out."""
    if shape != WORDS:
        return [{((letter, k),): 1.0} for letter in ("XYZ" if shape == XYZ else "Z") for k in range(n)]
    # Words on one to four qubits. Under four qubits there are fewer than 100.
    rng, terms = random.Random(n), {}
    while len(terms) < min(100, 4**n - 1):
        qubits = sorted(rng.sample(range(n), rng.randint(1, min(n, 4))))
        terms[tuple((rng.choice("XYZ"), k) for k in qubits)] = rng.uniform(-1, 1)
    return [terms]


def _reference_model(x: Any, w: Any) -> Iterator[Gate]:
    n = x.shape[-1]
    for layer in w:
        for k in range(n):
            yield "ry", (x[..., k],), (k,)
            yield "rot", tuple(layer[k]), (k,)
        for k in range(n):
            yield "cx", (), (k, (k + 1) % n)


def _upload(x: Any) -> Iterator[Gate]:
    return (("ry", (x[..., k],), (k,)) for k in range(x.shape[-1]))


def _efficient_su2(x: Any, w: Any) -> Iterator[Gate]:
    yield from _upload(x)
    for index, layer in enumerate(w):
        for k in reversed(range(x.shape[-1] - 1 if index else 0)):
            yield "cx", (), (k, k + 1)
        for name, angles in zip(("ry", "rz"), layer, strict=True):
            yield from ((name, (angle,), (k,)) for k, angle in enumerate(angles))


def _pauli_feature_map(x: Any, _: Any) -> Iterator[Gate]:
    qubits = range(x.shape[-1])
    for _repetition in range(2):
        yield from (("h", (), (k,)) for k in qubits)
        yield from (("p", (2 * x[..., k],), (k,)) for k in qubits)
        for j, k in itertools.combinations(qubits, 2):
            yield "cx", (), (j, k)
            yield "p", (2 * (math.pi - x[..., j]) * (math.pi - x[..., k]),), (k,)
            yield "cx", (), (j, k)


def _bonds(shape: str, w: Any) -> Iterator[Gate]:
    for layer in w:
        for k in *range(0, len(layer), 2), *range(1, len(layer), 2):
            for (name, first), angle in zip(BONDS[shape], layer[k], strict=True):
                yield name, (angle,), (k + first, k + 1 - first)
