"""States and gradients against the oracle at each size, as the kernels change strategy with qubits and rows."""

import numpy as np
import pytest
import torch

import oracle
from gradients.cases import CASES, in_precision, random_grad
from qumat_qdp.torch import encode

QUBITS = {"cpu": [1, 2, 3, 5, 8, 12], "cuda": [*range(1, 19), 20, 22]}
MOST_AMPLITUDES = {"cpu": 2**16, "cuda": 2**25}


@pytest.fixture(autouse=True)
def _give_back_gpu_memory():
    """The oracle takes gigabytes at the largest sizes, which tests in other processes may need."""
    yield
    if torch.cuda.is_initialized() and torch.cuda.memory_reserved() > 2**30:
        torch.cuda.empty_cache()


@pytest.mark.parametrize("case", CASES, ids=str)
def test_the_oracle_s_tensors_match_its_gates(backend, case):
    for n in range(case.fewest_qubits, 9):
        x, method = case.sample(3, n, backend), case.method_for(n)
        expected = oracle.states(x, n, method)
        for rows in x, x.T.contiguous().T, x.clone().requires_grad_():
            oracle.assert_close(oracle.tensor_states(rows, n, method), expected, "float64")


@pytest.mark.parametrize(
    ("backend", "case", "n"),
    [
        pytest.param(backend, case, n, marks=[pytest.mark.gpu] * (backend == "cuda"))
        for backend, sizes in QUBITS.items()
        for case in CASES
        for n in sizes
        if n >= case.fewest_qubits
    ],
    ids=str,
)
def test_states_and_gradients(backend, case, n):
    # The oracle works out a few rows, and each batch repeats them in a random order.
    distinct = 16 if n <= 9 else 3 if n <= 18 else 2
    method, x, grad_states = case.method_for(n), case.sample(distinct, n, backend), random_grad(distinct, n, backend)
    expected, expected_grad = oracle.states_and_gradient(x, n, method, grad_states)
    for rows in 1, 3, min(1000, (MOST_AMPLITUDES[backend] >> n) - 1):
        order = torch.from_numpy(np.random.default_rng(rows).permutation(rows) % distinct).to(backend)
        for precision, bound in oracle.TOLERANCE.items():
            batch = in_precision(x[order], precision).requires_grad_()
            states = encode(batch, n, method)
            oracle.assert_rows_within(states, expected[order], bound)
            states.backward(in_precision(grad_states[order], precision))
            oracle.assert_gradient_close(batch.grad, expected_grad[order], precision)
