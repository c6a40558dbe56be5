"""The feature maps against live PennyLane circuits, and QDP's states as the start of a QNode."""

import dataclasses
import inspect

import numpy as np
import pytest

import oracle
from qumat_qdp.feature_maps import AmplitudeEmbedding, AngleEmbedding, BasisEmbedding, IQPEmbedding

qml = pytest.importorskip("pennylane")


@pytest.fixture
def rng():
    return np.random.default_rng(1)


def template(x, n, method):
    getattr(qml, type(method).__name__)(x, wires=range(n), **dataclasses.asdict(method))


def assert_matches(engine, x, n, method):
    @qml.qnode(qml.device("default.qubit", wires=n))
    def circuit(row):
        template(row, n, method)
        return qml.state()

    expected = np.array([circuit(row) for row in x])
    oracle.assert_close(oracle.states(x, n, method), expected, "float64")
    oracle.assert_close(engine.encode(x.reshape(len(x), -1), n, method), expected, engine.precision)


@pytest.mark.parametrize("kind", [AngleEmbedding, AmplitudeEmbedding, IQPEmbedding])
def test_defaults(kind):
    theirs = inspect.signature(getattr(qml, kind.__name__).__init__).parameters
    assert dataclasses.asdict(kind()) == {field.name: theirs[field.name].default for field in dataclasses.fields(kind)}


@pytest.mark.parametrize("rotation", "XYZ")
@pytest.mark.parametrize(("n", "width"), [(1, 1), (3, 3), (6, 6), (6, 4)])
def test_angle_embedding(engine, rng, rotation, n, width):
    assert_matches(engine, rng.uniform(-7, 7, (2, width)), n, AngleEmbedding(rotation))


@pytest.mark.parametrize(
    ("width", "method"),
    [
        (8, AmplitudeEmbedding()),
        (8, AmplitudeEmbedding(normalize=True)),
        (8, AmplitudeEmbedding(pad_with=2)),
        (5, AmplitudeEmbedding(pad_with=0)),
        (5, AmplitudeEmbedding(pad_with=-0.5, normalize=True)),
        (1, AmplitudeEmbedding(pad_with=0.2 + 1j)),
    ],
    ids=str,
)
@pytest.mark.parametrize("imaginary", [0, 1j])
def test_amplitude_embedding(engine, rng, width, method, imaginary):
    x = rng.standard_normal((2, width)) + imaginary * rng.standard_normal((2, width))
    if method == AmplitudeEmbedding():
        x /= np.linalg.norm(x, axis=1, keepdims=True)
    assert_matches(engine, x, 3, method)


@pytest.mark.parametrize("n", [1, 2, 5])
def test_basis_embedding(engine, rng, n):
    assert_matches(engine, rng.integers(0, 2, (4, n)), n, BasisEmbedding())


def test_basis_embedding_of_an_index(engine):
    circuit = qml.QNode(lambda i: (qml.BasisEmbedding(i, range(3)), qml.state())[1], qml.device("default.qubit", 3))
    states = engine.encode(np.arange(8)[:, None], 3, BasisEmbedding())
    oracle.assert_close(states, [circuit(i) for i in range(8)], engine.precision)


@pytest.mark.parametrize("repeats", [1, 2, 3])
@pytest.mark.parametrize(
    ("n", "pattern"),
    [(1, None), (2, None), (3, None), (6, None), (3, []), (2, [(1, 0)]), (4, [(3, 0), (1, 2), (2, 1), (1, 2)])],
    ids=str,
)
def test_iqp_embedding(engine, rng, repeats, n, pattern):
    assert_matches(engine, rng.uniform(-7, 7, (2, n)), n, IQPEmbedding(repeats, pattern))


@pytest.mark.parametrize("method", [AngleEmbedding("Y"), AmplitudeEmbedding(normalize=True), IQPEmbedding(2)], ids=str)
@pytest.mark.parametrize("interface", ["numpy", "torch"])
def test_a_batch_of_states_starts_a_qnode(engine, rng, method, interface):
    n, weights = 4, rng.uniform(0, 6, (2, 4, 3))

    @qml.qnode(qml.device("default.qubit", wires=n))
    def circuit(prepare):
        prepare()
        qml.StronglyEntanglingLayers(weights, wires=range(n))
        return qml.probs(wires=[0, 3])

    x = oracle.sample(rng, 5, n, method)
    states = engine.encode(x, n, method)
    states = states.to_numpy() if interface == "numpy" else states.to_torch().cpu()
    ours = circuit(lambda: qml.StatePrep(states, wires=range(n)))
    theirs = circuit(lambda: template(x, n, method))
    np.testing.assert_allclose(oracle.to_numpy(ours), theirs, rtol=0, atol=2 * oracle.TOLERANCE[engine.precision])
