"""Wide circuits with their inputs and the oracle's results."""

import functools
import re
import runpy
from pathlib import Path

import numpy as np

from noise import support
from noise.generate import random_inputs
from noise.oracle import bits_in
from qumat_qdp import Circuit, features, weights
from qumat_qdp._encodings import native_encoding
from wide import oracle
from wide.generate import NOISY, UNITARY, Lines, random_read_outs

WIDTH = 1000
# Enough for light cones to repay their launches, where one state would serve too.
MANY_ROWS = {"cpu": 67, "cuda": 26_801}


class Case(support.Case):
    def reference(self, x, *blocks):
        run = oracle.Run(self.circuit, x, self.named(blocks), bits_in(self.read_outs))
        # A result that no input reaches still needs a gradient, of 0.
        zero = 0 * sum(leaf.sum() for leaf in (x, *blocks))
        return {name: getattr(run, name)(of) + zero for name, of in self.read_outs.items()}, run.acceptance


class Scattered(support.Case):
    """Another case's circuit on random qubits among many, which has the same results."""

    def __init__(self, case):
        places = np.random.default_rng(len(case.circuit)).permutation(WIDTH)[: case.circuit.num_qubits].tolist()

        def moved(of):
            if isinstance(of, dict):
                return {moved(word): factor for word, factor in of.items()}
            if isinstance(of, int):
                return places[of]
            return re.sub(r"(?<=[XYZ])\d+", lambda qubit: str(places[int(qubit[0])]), of)

        circuit = Circuit(WIDTH, order=case.circuit.order).append(case.circuit, places)
        super().__init__(
            circuit, case.x, case.weights, {name: [*map(moved, of)] for name, of in case.read_outs.items()}
        )
        self.original = case

    _values = property(lambda self: self.original._values)
    _gradients = property(lambda self: self.original._gradients)


@functools.cache
def random_case(seed, sizes, layers, *, width=None, reach=3, rows=2, words=8, start=None, order=None, prepares=False):
    """Independent lines of these sizes, at random places if there is a `width`. A layer names its kinds of block."""
    rng = np.random.default_rng(seed)
    places = np.arange(sum(sizes)) if width is None else rng.permutation(width)[: sum(sizes)]
    circuit = Circuit(width or sum(sizes), start=start, order=order or ("little", "big")[seed % 2])
    lines = Lines(rng, circuit, np.split(places, np.cumsum(sizes)[:-1]), reach).open(prepares)
    for kinds in layers:
        lines.add(*[kinds] if isinstance(kinds, str) else kinds)
    return Case(circuit, *random_inputs(rng, circuit, rows), random_read_outs(rng, circuit, lines.lines, words))


def _families():
    """Each is a name, the sizes of the lines, the layers and the options."""
    for kind in UNITARY:
        yield f"{kind}-last", (12,), ("generic", kind, kind, kind), {}
    yield "clifford-between", (13,), ("generic", "clifford", "diagonal", "quarter-turns", "x-type", "clifford"), {}
    yield "all-kinds", (14,), (UNITARY,) * 4, {}
    yield "matrices", (11,), ("matrix", ("matrix", "clifford"), "diagonal"), {"prepares": True}
    yield "small-parts", (4, 3, 1, 2, 2), (UNITARY,) * 4, {}
    for kind in NOISY:
        yield f"{kind}-last", (6,), ("generic", kind, (kind, "clifford", "diagonal"), kind), {"reach": 2}
    yield "all-channels", (3, 4, 2), (NOISY, UNITARY, NOISY, NOISY), {}
    yield "postselected", (4, 3), ("generic", ("postselect", "measure"), ("clifford", "pauli-noise")), {}

    beside = {"width": WIDTH, "words": 12}
    yield "beside-pure", (6,) * 6, ("any", UNITARY, UNITARY), beside
    yield "beside-noisy", (4,) * 5, ("generic", NOISY, (*NOISY, *UNITARY)), beside
    yield (
        "beside-matrices",
        (4,) * 8,
        (("matrix", "generic"), ("noise", "any", "clifford")),
        beside | {"prepares": True},
    )
    yield "beside-postselected", (3,) * 6, ("generic", ("postselect", "noise", "measure", "any")), beside
    yield "line-pure", (40,), ("generic", UNITARY, UNITARY), beside | {"reach": 2}
    yield "line-noisy", (36,), ("pauli-noise", NOISY), beside | {"reach": 2}


# Each makes a case, by its name.
FAMILIES = {
    name: functools.partial(random_case, seed, sizes, layers, **options)
    for seed, (name, sizes, layers, options) in enumerate(_families())
}


def bricks(n, layers, width=3):
    """Layers on a line's even and odd bonds in turn. No gate can be passed, so each widens a cone by two qubits."""
    x, w, circuit = features(width), weights(3), Circuit(n)
    for layer in range(layers):
        for k in range(layer % 2, n - 1, 2):
            circuit.ry(x[k % width], k).ry(x[layer % 3], k + 1).rzx(w[k % 3], k, k + 1).ryy(0.3 + k % 7, k, k + 1)
    return circuit


def explained(engine, circuit, spec, rows=None):
    """What `engine.explain` would say of any read-out, without its first line. By default the rows are many."""
    executable = engine._compile(native_encoding(circuit), circuit.num_qubits, circuit._builder.row_width, spec)
    return executable.explain(rows or MANY_ROWS[engine.backend]).partition("\n")[2]


@functools.cache
def kicked_ising():
    """The names in the example."""
    return runpy.run_path(str(Path(__file__).parents[2] / "examples" / "kicked_ising.py"))
