"""Estimates from shots: their distributions, their seeds and their derivatives, in each interface."""

import copy
import functools
import pickle

import jax
import numpy as np
import pytest
import torch
from scipy import stats
from torch.utils.checkpoint import checkpoint

import qumat_qdp.jax
import qumat_qdp.torch
from circuits import oracle
from qumat_qdp import Circuit, InvalidInputError, QdpEngine, features, weights
from qumat_qdp.torch import QuantumLayer

ONE_QUBIT = Circuit(1).ry(features(1)[0], 0)
MODEL = Circuit(2).ry(features(2)[0] * weights(2)[0], 0).cx(0, 1).rx(features(2)[1] + weights(2)[1], 1)
X, W = np.tile([0.9, 0.4], (6, 1)), np.array([1.2, 0.5])
READOUTS = pytest.mark.parametrize("name", ["expectation", "probabilities"])


def assert_binomial(counts, trials, chance):
    """A chi-squared test, in bins of about equal mass."""
    law = stats.binom(trials, chance)
    edges = np.unique(law.ppf([0.001, 0.01, *np.linspace(0.03, 0.97, 30), 0.99, 0.999]))
    edges = edges[edges < trials]
    observed = np.bincount(np.searchsorted(edges, counts), minlength=len(edges) + 1)
    assert stats.chisquare(observed, np.diff([0, *law.cdf(edges), 1]) * len(counts)).pvalue > 1e-4


@pytest.mark.parametrize(
    ("shots", "chance"),
    [(1, 0.3), (7, 0.8), (20, 0.51), (21, 0.5), (99, 0.1), (101, 0.9), (1000, 0.3), (10**9, 3e-9), (2**32 - 1, 0.6)],
)
def test_an_estimate_is_binomial(backend, shots, chance):
    engine, x = QdpEngine(0, "float64", backend), np.full((100_000, 1), 2 * np.arcsin(np.sqrt(chance)))
    ones = (1 - engine.expectation(x, ONE_QUBIT, shots=shots, seed=1)[:, 0]) * shots / 2
    np.testing.assert_allclose(ones, ones.round(), rtol=0, atol=1e-4)
    assert_binomial(ones.round(), shots, chance)


def test_frequencies_are_multinomial(engine):
    rows, shots, p = 40_000, 60, oracle.probabilities(MODEL, X[:1], None, W)[0]
    counts = engine.probabilities(np.tile(X[0], (rows, 1)), MODEL, weights=W, shots=shots, seed=2) * shots
    np.testing.assert_allclose(counts, counts.round(), atol=1e-4)
    assert (counts.round().sum(1) == shots).all()
    for outcomes in [0], [1], [2], [3], [0, 3], [0, 2]:
        assert_binomial(counts[:, outcomes].sum(1).round(), shots, p[outcomes].sum())


@pytest.mark.parametrize(("n", "shots"), [(7, 50_000), (14, 500), (14, 200_000)])
def test_many_outcomes(engine, n, shots):
    circuit = Circuit(n, start="angle").cx(0, n - 1).cx(n - 2, 1)
    x = np.linspace(0.2, 1.3, n) * (np.arange(n) != 3) * np.ones((3, 1))
    p = oracle.probabilities(circuit, x[:1])[0]
    frequencies = engine.probabilities(x, circuit, shots=shots, seed=3)
    for counts in (frequencies * shots).round().sum(0), np.bincount(engine.sample(x, circuit, shots, seed=3).ravel()):
        counts, expected = np.pad(counts, (0, 2**n - len(counts))), 3 * shots * p
        assert counts.sum() == 3 * shots
        assert not counts[p == 0].any()
        bins = (np.cumsum(expected) / 40).astype(int).clip(0, 3 * shots // 40 - 1)
        counts, expected = (np.bincount(bins, values)[np.unique(bins)] for values in (counts, expected))
        assert stats.chisquare(counts[expected > 0], expected[expected > 0]).pvalue > 1e-4


def test_certain_outcomes_and_bad_rows(engine):
    x = [[0], [np.pi], [np.nan]]
    values = engine.expectation(x, ONE_QUBIT, shots=1000, check=False)
    np.testing.assert_array_equal(values, [[1], [-1], [np.nan]])
    values = engine.probabilities(x, ONE_QUBIT, shots=1000, check=False)
    np.testing.assert_array_equal(values, [[1, 0], [0, 1], [np.nan] * 2])


def test_trajectories_change_nothing_without_channels(engine):
    for name in "expectation", "probabilities", "density_matrices":
        for library, x in (engine, X), (qumat_qdp.torch, torch.tensor(X)), (qumat_qdp.jax, X):
            call = functools.partial(getattr(library, name), x, MODEL, weights=W)
            np.testing.assert_array_equal(call(trajectories=3), call())
            with pytest.raises(InvalidInputError, match="trajectories must be an integer from 1"):
                call(trajectories=0)


def in_torch(name, **options):
    return lambda x, w: getattr(qumat_qdp.torch, name)(x, MODEL, weights=w, **options)


def tensors(device):
    return [torch.tensor(values, device=device, requires_grad=True) for values in (X, W)]


def assert_all_differ(results):
    rows = np.concatenate([np.array(result.tolist()).reshape(-1, result.shape[-1]) for result in results])
    assert len(np.unique(rows, axis=0)) == len(rows)


@READOUTS
def test_torch_draws_as_the_engine_or_from_its_generator(backend, name):
    engine, (x, w), noisy = QdpEngine(0, "float64", backend), tensors(backend), in_torch(name, shots=10**6)
    for seed in 7, 2**64 - 1:
        expected = getattr(engine, name)(X, MODEL, weights=W, shots=50, seed=seed)
        np.testing.assert_array_equal(in_torch(name, shots=50, seed=seed)(x, w).tolist(), expected)
    torch.manual_seed(0)
    first, second = noisy(x, w), noisy(x, w)
    assert_all_differ([first, second])
    torch.testing.assert_close(first, in_torch(name)(x, w), rtol=0, atol=0.005)
    torch.manual_seed(0)
    assert torch.equal(noisy(x, w), first)
    assert noisy(x[:0], w).shape == (0, first.shape[1])


@READOUTS
def test_torch_s_derivatives_are_those_of_the_mean(backend, name):
    def derivatives(function):
        x, w = tensors(backend)
        (gradient,) = torch.autograd.grad(function(x, w)[:, 1].sum(), w, create_graph=True)
        twice = torch.func.jacfwd(torch.func.jacrev(function, 1), 0, randomness="same")(x, w)
        return gradient, torch.autograd.grad(gradient[0], (x, w)), torch.func.jvp(function, (x, w), (x, w))[1], twice

    torch.testing.assert_close(derivatives(in_torch(name, shots=3)), derivatives(in_torch(name)))


def test_torch_s_vmap(backend):
    (x, w), noisy = tensors(backend), in_torch("expectation", shots=10**6)
    stack, seeded = x.expand(3, 6, 2), in_torch("expectation", shots=50, seed=1)
    torch.manual_seed(0)
    assert_all_differ(torch.vmap(noisy, (0, None), randomness="different")(stack, w))
    assert_all_differ(torch.vmap(lambda _: noisy(x, w), randomness="different")(stack))
    assert not torch.vmap(noisy, (0, None), randomness="same")(stack, w).diff(dim=0).any()
    assert torch.equal(torch.vmap(seeded, (0, None))(stack, w), seeded(x, w).expand(3, 6, 2))
    with pytest.raises(RuntimeError, match="randomness"):
        torch.vmap(noisy, (0, None))(stack, w)


def test_compiled_and_exported_programs_draw_anew(backend):
    x, w = tensors(backend)
    torch.manual_seed(0)
    for seed in None, 5:
        layer = QuantumLayer(MODEL, weights=w, shots=10**6, seed=seed).to(backend)
        compiled = torch.compile(layer, fullgraph=True, backend="aot_eager")
        for program in compiled, torch.export.export(layer, (x,)).module():
            assert_all_differ([program(x), program(x)])
        compiled(x).sum().backward()
        torch.testing.assert_close(layer.weights.grad, torch.autograd.grad(in_torch("expectation")(x, w).sum(), w)[0])

    mapped = torch.vmap(lambda row: in_torch("expectation", shots=10**6)(row, w), randomness="different")
    result = torch.compile(mapped, fullgraph=True, backend="aot_eager")(x)
    assert_all_differ([result])
    torch.testing.assert_close(torch.autograd.grad(result.sum(), w)[0], layer.weights.grad)

    def seeded(seed):
        return in_torch("probabilities", shots=50, seed=seed)(x, w)

    compiled = torch.compile(seeded, fullgraph=True, backend="aot_eager")
    assert all(torch.equal(compiled(seed), seeded(seed)) for seed in range(12))


@pytest.mark.parametrize("use_reentrant", [False, True])
def test_a_checkpoint_repeats_the_draws(backend, use_reentrant):
    x, w = tensors(backend)

    def gradient(wrap, **options):
        torch.manual_seed(0)
        layer = QuantumLayer(MODEL, weights=w, shots=5, **options)
        wrap(lambda x: layer(x).square())(x).sum().backward()
        return layer.weights.grad

    def checkpointed(function):
        return functools.partial(checkpoint, function, use_reentrant=use_reentrant)

    assert torch.equal(gradient(checkpointed), gradient(lambda function: function))
    with pytest.raises(InvalidInputError, match="a layer with a seed cannot repeat its draws"):
        gradient(checkpointed, seed=1)
    with pytest.raises(InvalidInputError, match="a layer with a seed cannot repeat its draws"):
        gradient(lambda function: checkpointed(torch.compile(function, backend="aot_eager")), seed=1)


def test_a_layer_s_seed_starts_a_sequence(backend):
    x, w = tensors(backend)
    layer = QuantumLayer(MODEL, probabilities=True, weights=w, shots=10**6, seed=3)
    first, twins = layer(x), [copy.deepcopy(layer), pickle.loads(pickle.dumps(layer))]
    both = in_torch("probabilities", shots=10**6, seed=3)(torch.cat([x, x]), w)
    assert all(torch.equal(torch.cat([first, one(x)]), both) for one in (layer, *twins))
    mapped = torch.vmap(lambda x: torch.func.vjp(layer, x)[0], randomness="different")
    assert_all_differ([both, *mapped(x.expand(2, 6, 2)), *mapped(x.expand(2, 6, 2)), layer(x)])
    assert list(layer.state_dict()) == ["weights"]
    layer.shots = None
    assert torch.equal(layer(x), in_torch("probabilities")(x, w))


@pytest.mark.gpu
@pytest.mark.parametrize("seed", [None, 5])
def test_a_cuda_graph_draws_anew(seed):
    (x, w), graph = tensors("cuda"), torch.cuda.CUDAGraph()
    torch.manual_seed(0)
    layer = QuantumLayer(MODEL, weights=w, shots=10**6, seed=seed, check=False).cuda()
    layer(x)
    with torch.no_grad(), torch.cuda.graph(graph):
        result = layer(x)
    assert_all_differ([graph.replay() or result.clone() for _ in range(3)])


@pytest.fixture
def on_device(backend):
    with jax.default_device(jax.devices(backend)[0]):
        yield


@READOUTS
def test_jax_s_keys(on_device, backend, name):
    def noisy(key, w=W, shots=10**6):
        return getattr(qumat_qdp.jax, name)(X, MODEL, weights=w, shots=shots, seed=key)

    expected = getattr(QdpEngine(backend=backend), name)(X, MODEL, weights=W, shots=50, seed=2**40 + 7)
    np.testing.assert_array_equal(noisy(2**40 + 7, shots=50), expected)
    keys = jax.random.split(jax.random.key(0), 3)
    each = [noisy(key) for key in keys]
    assert_all_differ(each)
    assert not np.array_equal(noisy(None), noisy(None))
    np.testing.assert_allclose(each[0], noisy(None, shots=None), atol=0.005)
    np.testing.assert_array_equal(jax.jit(jax.vmap(noisy))(keys), each)
    np.testing.assert_array_equal(jax.lax.map(noisy, jax.random.key_data(keys)), each)
    np.testing.assert_array_equal(jax.vmap(noisy, (None, 0))(keys[0], np.stack([W, W])), [each[0]] * 2)
    for derivative in jax.jacrev, jax.hessian:
        of_mean = derivative(noisy, 1)(None, W, None)
        np.testing.assert_allclose(jax.jit(jax.vmap(derivative(noisy, 1), (0, None)))(keys, W)[2], of_mean, atol=1e-6)
    for frozen in jax.jit(lambda _: noisy(None)), jax.vmap(lambda w: noisy(None, w)):
        with pytest.raises(InvalidInputError, match="draws need a key"):
            frozen(W[None])
    with pytest.raises(InvalidInputError, match="seed must be one JAX key"):
        noisy(keys)
