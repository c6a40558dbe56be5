"""A noisy circuit gives the same bits on every run, and its memory grows with neither the rows nor, much, the depth."""

import pytest
import torch

from noise.support import gradients, random_case, real, workspace_in
from oracle import to_numpy
from qumat_qdp import Circuit, features, weights


@pytest.mark.parametrize(("n", "rows"), [(2, 1001), (5, 67), (8, 3)])
def test_every_run_gives_the_same_bits(backend, precision, n, rows):
    case = random_case(n, n, 6, rows=rows, measurements=1, postselections=n % 2)
    for name in case.read_outs:

        def run(name=name):
            leaves = case.leaves(backend, precision)
            result = real(case.ours(name, *leaves))
            return result, *gradients(result, leaves, result.detach()).values()

        for first, second in zip(run(), run(), strict=True):
            assert torch.equal(first, second)


def test_a_row_s_results_do_not_depend_on_the_other_rows(engine):
    case = random_case(0, 3, 8, rows=131, measurements=2)
    for name, of in case.read_outs.items():
        whole, part = (
            getattr(engine, name)(x, case.circuit, of, weights=case.weights) for x in (case.x, case.x[70:75])
        )
        assert (to_numpy(whole)[70:75] == to_numpy(part)).all()


def test_a_seed_decides_the_samples(engine):
    case = random_case(0, 3, 8, measurements=2)
    first, again, other = (
        to_numpy(engine.sample(case.x, case.circuit, 100, [0, "M1", 2], weights=case.weights, seed=seed))
        for seed in (1, 1, 2)
    )
    assert (first == again).all()
    assert (first != other).any()


NOISES = {
    "weak": lambda circuit, qubit: circuit.depolarize(0.001, qubit),
    "strong": lambda circuit, qubit: circuit.amplitude_damp(0.9, qubit),
    "trained": lambda circuit, qubit: circuit.amplitude_damp(weights(name="rate"), qubit),
    "resets": lambda circuit, qubit: circuit.reset(qubit) if qubit == 1 else circuit.phase_damp(0.01, qubit),
}


def workspace(engine, noise, n, depth, rows, backward):
    x, circuit = features(n), Circuit(n)
    for layer in weights(depth, n):
        for qubit in range(n):
            NOISES[noise](circuit.ry(x[qubit] + layer[qubit], qubit).cx(qubit, (qubit + 1) % n), qubit)
    return workspace_in(engine.explain(circuit, rows=rows))[int(backward)]


@pytest.mark.parametrize("backward", [False, True], ids=["forward", "backward"])
@pytest.mark.parametrize("n", [3, 6, 9, 12])
@pytest.mark.parametrize("noise", NOISES)
def test_memory(engine, noise, n, backward):
    rows = 10**6
    assert workspace(engine, noise, n, 10, 10 * rows, backward) == workspace(engine, noise, n, 10, rows, backward)
    for rows in (1, 10**6) if n > 6 else (10**6,):
        assert workspace(engine, noise, n, 100, rows, backward) <= 4 * workspace(engine, noise, n, 10, rows, backward)
