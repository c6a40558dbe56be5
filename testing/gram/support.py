"""What the tests of kernel matrices share."""

import tracemalloc

import numpy as np
import torch

import oracle

BOUND = {"float32": 5e-5, "float64": 1e-10}


def expected(x, y, num_qubits, method):
    """The matrix from states that are made gate by gate."""
    left = oracle.states(x, num_qubits, method)
    right = left if y is None else oracle.states(y, num_qubits, method)
    return np.abs(left.conj() @ right.T) ** 2


def assert_matrix(actual, wanted, precision="float32"):
    actual = oracle.to_numpy(actual)
    assert actual.dtype == precision
    assert actual.shape == wanted.shape
    assert np.abs(actual - wanted).max() <= BOUND[precision]
    assert 0 <= actual.min() <= actual.max() <= 1


def assert_exactly_symmetric(matrix):
    matrix = oracle.to_numpy(matrix)
    np.testing.assert_array_equal(matrix, matrix.T)
    np.testing.assert_array_equal(matrix.diagonal(), 1)


def near_rows(rows, width, spread=0.1, seed=0):
    """Rows so close that their fidelities spread over 0 to 1; those of random rows would all pass as zero."""
    rng = np.random.default_rng(seed)
    return rng.uniform(2, 4, width) + rng.uniform(0, spread, (rows, 1)) * rng.standard_normal((rows, width))


def peak_gpu_bytes(work):
    work()  # cuBLAS takes its workspace once.
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    work()
    return torch.cuda.max_memory_allocated() - before


def peak_bytes(backend, work):
    if backend == "cuda":
        return peak_gpu_bytes(work)
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
