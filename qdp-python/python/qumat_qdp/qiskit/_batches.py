"""Runs many sets of parameter values through one circuit. A set is a row's features and then its weights."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from qumat_qdp._circuits.circuit import Circuit
from qumat_qdp._engine import QdpEngine
from qumat_qdp._host_calls import run

# The most numbers in an array that is only a step towards a result, unless a single row has more.
_MOST_VALUES = 1 << 22


def spans(count: int, values_each: int) -> Iterator[slice]:
    """Cut `count` items into runs whose arrays are of a bounded size."""
    step = max(1, _MOST_VALUES // max(1, values_each))
    return (slice(start, min(start + step, count)) for start in range(0, count, step))


def rows_and_weights(circuit: Circuit, sets: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any] | None]:
    """Return the sets' features, and their weights if the circuit has any."""
    rows, weights = map(np.ascontiguousarray, (sets[:, : circuit.num_features], sets[:, circuit.num_features :]))
    return rows, weights if circuit.weight_shapes else None


def run_sets(
    engine: QdpEngine, circuit: Circuit, readout: str, sets: NDArray[Any], first: int = 0, seed: int = 0
) -> NDArray[Any]:
    """Return the read-out of each set. `first` is the first one's number, for errors and for draws."""
    rows, weights = rows_and_weights(circuit, sets)
    if weights is not None and (weights == weights[0]).all():
        weights = weights[0]
    return run(engine, rows, circuit, readout, weights, seed, first)


def next_seed(generator: np.random.Generator) -> int:
    """Return a seed for the core's draws."""
    return int(generator.integers(2**63))
