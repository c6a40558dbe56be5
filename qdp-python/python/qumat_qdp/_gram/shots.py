"""Replaces exact fidelities by the share of shots in which hardware would see all zeros."""

from typing import Any

import numpy as np

from qumat_qdp._arrays.exchange import to_numpy
from qumat_qdp._gram.tiles import Put

# NumPy's sampler branches at the probabilities 0 and 1/2, which the last bits of a sum must not decide.
_GRID = 2.0**36


def draw_shots(
    matrix: Any, put: Put, shots: int, seed: int, symmetric: bool, has_unit_diagonal: bool, block_rows: int
) -> None:
    """Give `put` the estimate of each tile of an array or tensor, as a NumPy array.

    Each row has a generator of its own, and draws from left to right, so the size of the tiles has no effect. A
    symmetric matrix is drawn up to the diagonal, and mirrored.
    """
    for top in range(0, len(matrix), block_rows):
        rows = slice(top, min(top + block_rows, len(matrix)))
        seeds = (np.random.SeedSequence(seed, spawn_key=(row,)) for row in range(rows.start, rows.stop))
        generators = [np.random.Generator(np.random.PCG64(one)) for one in seeds]
        for left in range(0, rows.stop if symmetric else matrix.shape[1], block_rows):
            columns, on_diagonal = slice(left, left + block_rows), symmetric and left == top
            tile = np.rint(to_numpy(matrix[rows, columns]) * np.float64(_GRID)) / _GRID
            if on_diagonal:
                tile = np.tril(tile, -1 if has_unit_diagonal else 0)
            for generator, row in zip(generators, tile, strict=True):
                row[:] = generator.binomial(shots, row) / shots
            if on_diagonal:
                tile = tile + np.tril(tile, -1).T
                if has_unit_diagonal:
                    np.fill_diagonal(tile, 1)
            elif symmetric:
                put(columns, rows, tile.T)
            put(rows, columns, tile)
