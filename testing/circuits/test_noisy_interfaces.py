"""One circuit with channels and measurements, through each way in that testing/noise does not take."""

import pickle

import jax
import numpy as np
import pytest
import torch

import qumat_qdp.jax
import qumat_qdp.torch
from noise import oracle
from qumat_qdp import Circuit, InvalidInputError, QdpEngine, QuantumDataLoader, features, weights
from qumat_qdp.torch import QuantumLayer, StateEncoder

X, W = np.random.default_rng(0).uniform(0.1, 0.9, (5, 2)), np.array([0.7, 0.2])
READOUTS = {"expectation": ["M0 Z1", {"X2": 2, "M1 M0": -1}], "probabilities": [2, "M1", 1], "density_matrices": [2, 1]}
EACH = pytest.mark.parametrize("name", READOUTS)


def model():
    x, w = features(2), weights(2)
    circuit = Circuit(3).readout_error(0.03, 0.1, 1).ry(x[0] * w[0], 0).rx(x[1], 1).cx(0, 1).depolarize(w[1], [0, 1])
    bit = circuit.measure(0)
    circuit.append(Circuit(3).ry(x[1] + w[0], 2), when={bit: 1}).amplitude_damp(x[0], 2).cx(2, 0).measure(0)
    return circuit


MODEL = model()


def exact(name, x=X, w=W):
    return getattr(oracle, name)(MODEL, x, READOUTS[name], w)


@EACH
def test_a_file(engine, name, tmp_path):
    np.savetxt(tmp_path / "x.csv", X, delimiter=",")
    result = getattr(engine, name)(tmp_path / "x.csv", MODEL, READOUTS[name], weights=W)
    np.testing.assert_allclose(result, exact(name), atol=1e-5)


@EACH
def test_torch_s_compiler_and_vmap(backend, name):
    x, w = (torch.tensor(values, device=backend, requires_grad=True) for values in (X, W))

    def ours(w):
        return getattr(qumat_qdp.torch, name)(x, MODEL, READOUTS[name], weights=w)

    def with_gradients(result):
        return result.cpu(), *torch.autograd.grad(result.abs().square().sum(), (x, w))

    expected = with_gradients(exact(name, x.cpu(), w.cpu()))
    torch.testing.assert_close(with_gradients(torch.compile(ours, fullgraph=True, backend="aot_eager")(w)), expected)
    torch.testing.assert_close(with_gradients(torch.vmap(ours)(torch.stack([w / 2, w]))[1]), expected)


@EACH
def test_jax_s_vmap_under_jit(backend, name):
    def ours(w):
        return getattr(qumat_qdp.jax, name)(X, MODEL, READOUTS[name], weights=w)

    with jax.default_device(jax.devices(backend)[0]):
        values, changes = jax.jit(jax.vmap(lambda w: jax.jvp(ours, (w,), (w,))))(np.stack([W / 2, W]))
    np.testing.assert_allclose(values[1], exact(name), atol=1e-5)
    change = (exact(name, w=W * (1 + 1e-6)) - exact(name, w=W * (1 - 1e-6))) / 2e-6
    np.testing.assert_allclose(changes[1], change, atol=1e-5)


@pytest.mark.parametrize("name", ["expectation", "probabilities"])
def test_a_layer_with_shots(backend, name):
    key = "observables" if name == "expectation" else name
    layer = QuantumLayer(MODEL, weights=torch.tensor(W), shots=10**6, seed=0, **{key: READOUTS[name]})
    layer, w = pickle.loads(pickle.dumps(layer)).to(backend), torch.tensor(W, requires_grad=True)
    assert layer.observables == ([{"Z1 M0": 1}, {"X2": 2, "M0 M1": -1}] if name == "expectation" else [])
    result, expected = layer(torch.tensor(X, device=backend)), exact(name, w=w)
    assert 1e-5 < (result.cpu() - expected).abs().max() < 0.012
    (result[:, 1].sum().cpu() + expected[:, 1].sum()).backward()
    torch.testing.assert_close(layer.weights.grad.cpu(), w.grad)


def test_pauli_features(backend):
    features_of = pytest.importorskip("qumat_qdp.sklearn").PauliFeatures
    chosen = features_of(MODEL.bind(W), observables=READOUTS["expectation"], backend=backend)
    np.testing.assert_allclose(chosen.fit_transform(X), exact("expectation"), atol=1e-12)
    assert list(chosen.get_feature_names_out()) == ["Z1 M0", "2 X2 + -1 M0 M1"]
    damped = Circuit(2, start="angle").amplitude_damp(0.3, 0)
    default = features_of(damped, backend=backend).fit(X)
    expected = oracle.expectation(damped, X, list(default.get_feature_names_out()))
    np.testing.assert_allclose(default.transform(X), expected, atol=1e-12)


def test_bits_past_the_width_of_a_mask(engine):
    circuit = Circuit(2).ry(0.4, 1)
    for _ in range(40):
        circuit.x(0).measure(0)
    values = engine.expectation(None, circuit, ["M38 X1", "M39 Z1", {"M0 M37": 2, "Z0": 1}])
    np.testing.assert_allclose(values, [[-np.sin(0.4), np.cos(0.4), -1]], atol=1e-5)


@pytest.mark.parametrize(
    ("name", "argument", "message"),
    [
        ("expectation", ["Z0", "M2"], "observable 1: there is no measured bit M2: the circuit has only M0 to M1"),
        ("expectation", ["M1 Z0 M1"], "the measured bit M1 is used twice"),
        ("probabilities", ["M0", 1, "M0"], "the measured bit M0 is used twice"),
        ("probabilities", ["Z0"], "a qubit must be an integer, or a measured bit such as 'M0', got 'Z0'"),
        ("density_matrices", ["M0"], "M0 is a measured bit, and only qubits can be named here"),
    ],
)
def test_bits_that_are_refused(name, argument, message):
    with pytest.raises(InvalidInputError, match=message):
        getattr(QdpEngine(backend="cpu"), name)(X, MODEL, argument, weights=W)


def test_no_interface_gives_a_state_vector(backend):
    bound, x = MODEL.bind(W), torch.tensor(X, device=backend)
    for call in (
        lambda: StateEncoder(bound)(x),
        lambda: qumat_qdp.jax.encode(X, bound),
        lambda: next(iter(QuantumDataLoader(encoding_method=bound).device(backend).source_array(X))),
    ):
        with pytest.raises(InvalidInputError, match="density_matrices"):
            call()
    for library, rows in (qumat_qdp.torch, x), (qumat_qdp.jax, X):
        with pytest.raises(InvalidInputError, match=r"gate 0, readout_error.*quantum_fisher"):
            library.quantum_fisher(rows, MODEL, weights=W)
