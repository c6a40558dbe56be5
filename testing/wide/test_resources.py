"""A wide circuit gives the same bits on every run and in any chunk, and its memory does not grow with the rows."""

import numpy as np
import pytest
import torch

import qumat_qdp.torch as qt
from circuits.models import assert_close
from noise.support import gradients, real, workspace_in
from oracle import to_numpy
from qumat_qdp import Circuit, features, weights
from qumat_qdp._circuits.readouts import expectation_spec, probabilities_spec, samples_spec
from wide.support import FAMILIES, bricks, explained


@pytest.mark.parametrize("name", ["small-parts", "beside-noisy", "line-pure"])
def test_a_row_s_bits_depend_on_neither_its_chunk_nor_the_run(engine, backend, precision, name):
    case, rows = FAMILIES[name](), 300_001 if backend == "cuda" else 5001
    words = expectation_spec(case.circuit, case.read_outs["expectation"])
    assert (workspace(engine, case.circuit, words, rows) == workspace(engine, case.circuit, words, 2 * rows)).all()
    for read_out in case.read_outs:

        def run(read_out=read_out):
            leaves = case.leaves(backend, precision, np.arange(rows) % 7 % 2)
            result = real(case.ours(read_out, *leaves))
            return result, *gradients(result, leaves, result.detach()).values()

        first, second = run(), run()
        assert all(map(torch.equal, first, second))
        assert_close(first[0][:2], real(case.exact(read_out)), case.tolerance(precision))
        for by_row in first[:2]:
            assert torch.equal(by_row, by_row[np.arange(rows) % 7 % 2])


@pytest.mark.parametrize("name", ["small-parts", "all-kinds", "beside-noisy"])
def test_a_row_s_draws_do_not_depend_on_the_batch(engine, name):
    case = FAMILIES[name]()
    x, qubits = case.x[np.arange(301) % 2], case.read_outs["probabilities"]
    many, few = (
        to_numpy(engine.sample(rows, case.circuit, 20, qubits, weights=case.weights, seed=1)) for rows in (x, x[:1])
    )
    assert (many[:1] == few).all()


@pytest.mark.parametrize("noise", [0, 0.01])
def test_memory_grows_with_neither_the_rows_nor_more_than_the_width(engine, noise):
    narrow, wide = (bricks(n, 3, width=n) for n in (100, 1000))
    narrow, wide = (circuit.with_noise(noise, noise) if noise else circuit for circuit in (narrow, wide))
    for circuit, spec in (
        (narrow, expectation_spec(narrow)),
        (narrow, probabilities_spec(narrow, [0, 20, 99])),
        (narrow, samples_spec(narrow, 100, [0, 20])),
        (wide, expectation_spec(wide)),
    ):
        many, more = (workspace(engine, circuit, spec, rows) for rows in (10**6, 10**7))
        assert (many == more).all()
        assert 0 < many.min() <= many.max() <= 128 * 2**20
    one_row = [workspace(engine, circuit, expectation_spec(circuit), 1) for circuit in (narrow, wide)]
    assert (one_row[1] <= 12 * one_row[0]).all()


def workspace(engine, circuit, spec, rows):
    """The bytes that a call works in, forward and with gradients."""
    return workspace_in(explained(engine, circuit, spec, rows))


def test_65536_qubits(backend):
    n = 65_536
    pair, circuit = Circuit(2).ry(weights(), 0).cx(0, 1), Circuit(n, start="angle")
    for k in range(0, n, 64):
        circuit.append(pair, [k, k + 1])
    x = torch.tensor(np.random.default_rng(0).uniform(-1, 1, (2, n)), device=backend, requires_grad=True)
    w = torch.tensor(0.3, dtype=torch.float64, device=backend, requires_grad=True)
    z = torch.cos(2 * x + w * (torch.arange(n, device=backend) % 64 == 0))
    expected = torch.where(torch.arange(n, device=backend) % 64 == 1, z * z.roll(1, 1), z)

    values = qt.expectation(x, circuit, weights=w)
    assert_close(values, expected, 1e-12)
    for found, wanted in zip(
        *(torch.autograd.grad(it.square().sum(), (x, w)) for it in (values, expected)), strict=True
    ):
        assert_close(found, wanted, 1e-9)


def test_the_last_of_65536_qubits(engine):
    circuit = Circuit(65_536).ry(features(1)[0], 65_535).cx(65_535, 0)
    found = to_numpy(engine.probabilities([[0.7]], circuit, [0, 65_535, 32_768]))
    assert_close(found, np.array([[np.cos(0.35) ** 2, 0, 0, np.sin(0.35) ** 2, 0, 0, 0, 0]]), 1e-6)
