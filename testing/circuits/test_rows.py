"""Weights with an entry for each row, and read-outs that keep the axes before a row, in every interface."""

import functools
import pickle

import jax
import numpy as np
import pytest
import torch

import qumat_qdp.jax
import qumat_qdp.torch
from circuits import oracle
from circuits.generate import random_circuit
from circuits.support import assert_states, assert_values
from qumat_qdp import Circuit, InvalidInputError, QdpEngine, features, gram, weights
from qumat_qdp import feature_maps as maps
from qumat_qdp.torch import QuantumLayer

RNG = np.random.default_rng(0)
SHAPES = {"own": (2, 2), "shared": (3,), "scalar": ()}
MODEL = random_circuit(RNG, 3, 40, num_features=3, weight_shapes=SHAPES)
NO_ROWS = random_circuit(RNG, 3, 30, num_features=0, weight_shapes={"weights": (4,)})
OBSERVABLES, QUBITS = ["Z0", {"X1 Y2": 0.5, "Z2": -1}], [2, 0]
X = RNG.uniform(-2, 2, (6, 3))
VALUES = {"own": RNG.uniform(-2, 2, (6, 2, 2)), "shared": RNG.uniform(-2, 2, 3), "scalar": RNG.uniform(-2, 2, 6)}
SETS = RNG.uniform(-2, 2, (6, 4))
EXACT = {
    "encode": oracle.states,
    "expectation": lambda circuit, x, values: oracle.expectation(circuit, x, OBSERVABLES, values),
    "probabilities": lambda circuit, x, values: oracle.probabilities(circuit, x, QUBITS, values),
}
ARGUMENTS = {"encode": (), "expectation": (OBSERVABLES,), "probabilities": (QUBITS,)}
READ_OUTS = ["expectation", "probabilities"]


def row_by_row(name, circuit, x, values):
    """The oracle's result for each row with its own weights alone."""

    def own(row):
        return {
            key: block[row] if block.ndim > len(circuit.weight_shapes[key]) else block for key, block in values.items()
        }

    count = max(len(block) for key, block in values.items() if block.ndim > len(circuit.weight_shapes[key]))
    return np.concatenate([EXACT[name](circuit, None if x is None else x[[row]], own(row)) for row in range(count)])


def slopes(function, arrays):
    """Central differences of a real function by each value of some arrays."""

    def by(name, index, step=1e-6):
        moved = [{key: block.copy() for key, block in arrays.items()} for _ in range(2)]
        moved[0][name][index] += step
        moved[1][name][index] -= step
        return (function(moved[0]) - function(moved[1])) / (2 * step)

    return {
        name: np.reshape([by(name, at) for at in np.ndindex(block.shape)], block.shape)
        for name, block in arrays.items()
    }


def loss(result, xp=np):
    return (xp.real(result).reshape(6, -1)[:, 1] ** 2).sum()


@functools.cache
def exact_gradients(name):
    return slopes(lambda at: loss(row_by_row(name, MODEL, at.pop("x"), at)), {"x": X, **VALUES})


def jax_device(backend):
    try:
        return jax.devices(backend)[0]
    except RuntimeError:
        pytest.skip("JAX has no CUDA plugin")


@pytest.fixture(params=["engine", "torch", "jax"])
def call(request, backend):
    """Calls one of an interface's three functions with NumPy arrays, in double precision."""

    def run(name, x, circuit, values):
        library, convert = QdpEngine(0, "float64", backend), lambda array: array
        if request.param == "torch":
            library, convert = qumat_qdp.torch, lambda array: torch.tensor(array, device=backend)
        elif request.param == "jax":
            library, convert = qumat_qdp.jax, lambda array: jax.device_put(array, jax_device(backend))
        with jax.enable_x64(True):
            x, values = jax.tree.map(convert, (x, values))
            result = getattr(library, name)(x, circuit, *ARGUMENTS[name], weights=values)
            return np.asarray(result.cpu() if isinstance(result, torch.Tensor) else result)

    return run


@pytest.mark.parametrize("name", EXACT)
def test_some_blocks_may_be_each_row_s_own(call, name):
    np.testing.assert_allclose(
        call(name, X, MODEL, VALUES), row_by_row(name, MODEL, X, VALUES), atol=1e-12, strict=True
    )


@pytest.mark.parametrize("count", [1, 6])
@pytest.mark.parametrize("name", EXACT)
def test_without_data_the_weights_give_the_rows(call, name, count):
    expected = row_by_row(name, NO_ROWS, None, {"weights": SETS[:count]})
    np.testing.assert_allclose(call(name, None, NO_ROWS, SETS[:count]), expected, atol=1e-12, strict=True)


@pytest.mark.parametrize("name", READ_OUTS)
def test_a_read_out_keeps_the_axes_before_a_row(call, name):
    shared = {"own": VALUES["own"][0], "shared": VALUES["shared"], "scalar": np.array(0.3)}
    own = {**VALUES, "own": VALUES["own"].reshape(2, 1, 3, 2, 2), "scalar": VALUES["scalar"].reshape(2, 1, 3)}
    by_row = row_by_row(name, MODEL, X, VALUES)
    for values, expected in (shared, EXACT[name](MODEL, X, shared)), (own, by_row), (VALUES, by_row):
        result = call(name, X.reshape(2, 1, 3, 3), MODEL, values)
        np.testing.assert_allclose(result, expected.reshape(2, 1, 3, -1), atol=1e-12, strict=True)
    expected = row_by_row(name, NO_ROWS, None, {"weights": SETS}).reshape(3, 2, -1)
    np.testing.assert_allclose(call(name, None, NO_ROWS, SETS.reshape(3, 2, 4)), expected, atol=1e-12, strict=True)


@pytest.mark.parametrize(
    ("circuit", "shape", "axes"),
    [
        (Circuit(4, start="amplitude"), (5, 4, 4), (5,)),
        (Circuit(4, start="amplitude"), (5, 1, 3, 3), (5,)),
        (Circuit(3, start="amplitude"), (5, 2, 8), (5, 2)),
        (Circuit(4, start=maps.AngleEmbedding()), (5, 2, 2), (5,)),
        (Circuit(4, start=maps.AngleEmbedding()), (5, 2, 4), (5, 2)),
        (Circuit(3).ry(features(4)[3], 0).rx(features(4)[0], 2), (5, 2, 2), (5,)),
    ],
)
def test_images_are_flattened_and_sequences_are_not(call, circuit, shape, axes):
    x = np.random.default_rng(1).uniform(0.1, 1, shape)
    expected = EXACT["expectation"](circuit, x.reshape(np.prod(axes), -1), None).reshape(*axes, 2)
    np.testing.assert_allclose(call("expectation", x, circuit, None), expected, atol=1e-12, strict=True)


@pytest.mark.parametrize(
    ("x", "changes", "message"),
    [
        (X[:5], {}, r"'(own|scalar)' must have the shape \(.*\), or \(5,.*\) with an entry for each row, got \(6,"),
        (X, {"scalar": np.ones(5)}, r"are for rows of the shape \([56],\), but others for \([56],\)"),
        (X, {"own": np.ones((6, 4))}, r"'own' must have the shape \(2, 2\), got \(6, 4\)"),
        (X, {"scalar": np.r_[np.ones(4), np.inf, 1]}, r"row 4: weight \d is inf"),
    ],
)
def test_weights_that_do_not_fit_the_rows_are_refused(call, x, changes, message):
    with pytest.raises(InvalidInputError, match=message):
        call("expectation", x, MODEL, VALUES | changes)


def test_bind_takes_one_set_of_weights():
    with pytest.raises(InvalidInputError, match=r"must have the shape \(4,\), got \(6, 4\)"):
        NO_ROWS.bind(SETS)


@pytest.mark.parametrize("name", EXACT)
def test_torch_s_gradients_reach_each_row_s_weights(backend, name):
    inputs = {key: torch.tensor(block, device=backend, requires_grad=True) for key, block in {"x": X, **VALUES}.items()}
    values = {key: inputs[key] for key in VALUES}
    loss(getattr(qumat_qdp.torch, name)(inputs["x"], MODEL, *ARGUMENTS[name], weights=values), torch).backward()
    for key, expected in exact_gradients(name).items():
        np.testing.assert_allclose(inputs[key].grad.cpu(), expected, atol=1e-7, strict=True)


@pytest.mark.parametrize("name", EXACT)
def test_jax_s_gradients_reach_each_row_s_weights(backend, name):
    def function(at):
        values = {key: at[key] for key in VALUES}
        return loss(getattr(qumat_qdp.jax, name)(at["x"], MODEL, *ARGUMENTS[name], weights=values), jax.numpy)

    with jax.enable_x64(True), jax.default_device(jax_device(backend)):
        gradients = jax.jit(jax.grad(function))({"x": X, **VALUES})
        mapped = jax.vmap(jax.grad(function))(
            jax.tree.map(lambda block: np.stack([0 * block, block]), {"x": X, **VALUES})
        )
        for key, expected in exact_gradients(name).items():
            np.testing.assert_allclose(gradients[key], expected, atol=1e-7, strict=True)
            np.testing.assert_allclose(mapped[key][1], expected, atol=1e-7, strict=True)


def test_torch_s_transforms_take_weights_by_row_and_leading_axes(backend):
    circuit = Circuit(1).ry(features(1)[0] * weights(2)[0], 0).ry(weights(2)[1], 0)
    x, w = (
        torch.tensor(array, device=backend) for array in (X.reshape(2, 9, 1)[:, :3], SETS.reshape(2, 3, 4)[..., :2])
    )

    def ours(x, w):
        return qumat_qdp.torch.expectation(x, circuit, weights=w)

    def exact(x, w):
        return torch.cos(x * w[..., :1] + w[..., 1:])

    for transform in (
        lambda f: torch.compile(f, fullgraph=True, backend="aot_eager"),
        torch.vmap,
        lambda f: torch.func.jacrev(f, 1),
        lambda f: torch.func.hessian(lambda x, w: f(x, w).square().sum(), 1),
    ):
        torch.testing.assert_close(transform(ours)(x, w), transform(exact)(x, w), rtol=0, atol=1e-11)


@pytest.mark.parametrize("axes", [(), (3,)])
@pytest.mark.parametrize("has_data", [True, False])
def test_an_exported_program_takes_any_number_of_rows_with_their_weights(axes, has_data):
    circuit = Circuit(1).ry(weights(2, name="own")[1] * weights(name="shared"), 0)
    if has_data:
        circuit.ry(features(2)[0], 0)

    class Model(torch.nn.Module):
        def forward(self, own, shared):
            x = own if has_data else None
            return qumat_qdp.torch.expectation(x, circuit, weights={"own": own, "shared": shared})

    shared, rows = torch.tensor(0.7).double(), {0: torch.export.Dim("rows")}
    example = torch.ones(4, *axes, 2).double(), shared
    program = torch.export.export(Model(), example, dynamic_shapes=(rows, None)).module()
    for count in 1, 2, 7:
        own = torch.tensor(np.random.default_rng(count).uniform(-2, 2, (count, *axes, 2)))
        expected = torch.cos(own[..., 1:] * shared + has_data * own[..., :1])
        torch.testing.assert_close(program(own, shared), expected, rtol=0, atol=1e-12)


def test_a_data_frame_may_hold_each_row_s_weights():
    frame = pytest.importorskip("pandas").DataFrame(SETS)
    expected = row_by_row("expectation", NO_ROWS, None, {"weights": SETS})
    for library in QdpEngine(backend="cpu"), qumat_qdp.torch, qumat_qdp.jax:
        np.testing.assert_allclose(library.expectation(None, NO_ROWS, OBSERVABLES, weights=frame), expected, atol=1e-5)


def test_a_vector_is_one_row_unless_it_holds_basis_indices():
    own = {key: block[:1] if key != "shared" else block for key, block in VALUES.items()}
    assert qumat_qdp.torch.gram(torch.tensor(X[0]), encoding_method=MODEL, weights=own).tolist() == [[1]]
    indexed, angles = Circuit(1, start="basis").ry(weights(), 0), np.array([0.3, 0.4])
    result = qumat_qdp.torch.expectation(torch.tensor([0, 1]), indexed, weights=angles)
    np.testing.assert_allclose(result[:, 0], [1, -1] * np.cos(angles), atol=1e-6)


def test_many_rows_and_a_file_s_rows_keep_their_own_weights(engine, tmp_path):
    circuit, rng = Circuit(2).ry(features(2)[0] + weights(), 0).rx(features(2)[1], 1), np.random.default_rng(2)
    x, own = rng.uniform(-2, 2, (700_000, 2)), rng.uniform(-2, 2, 700_000)
    np.save(tmp_path / "x.npy", x)
    for data in x, tmp_path / "x.npy":
        result = engine.expectation(data, circuit, ["Z0"], weights=own)
        assert_values(result, np.cos(x[:, :1] + own[:, None]), circuit, engine.precision)
        with pytest.raises(InvalidInputError, match="row 654321: weight 0 is nan"):
            engine.expectation(data, circuit, weights=np.where(np.arange(len(x)) == 654_321, np.nan, own))
    states = engine.encode(tmp_path / "x.npy", circuit, weights=own)[-3:]
    assert_states(states, row_by_row("encode", circuit, x[-3:], {"weights": own[-3:]}), circuit, engine.precision)


def test_samples_follow_each_row_s_weights(engine):
    flips = np.array([[0, 1, 1], [1, 0, 1]])
    outcomes = engine.sample(None, Circuit(1).rx(weights(), 0), 4, weights=np.pi * flips, seed=1)
    np.testing.assert_array_equal(outcomes, np.repeat(flips[..., None], 4, 2), strict=True)


@pytest.mark.parametrize("max_memory", [None, 20_000])
def test_a_kernel_matrix_takes_weights_by_row(backend, max_memory):
    def exact(at):
        states = row_by_row("encode", MODEL, at.pop("x"), at)
        return np.abs(states @ states.conj().T) ** 2

    options = {"encoding_method": MODEL, "precision": "float64", "max_memory": max_memory}
    expected = exact({"x": X, **VALUES})
    np.testing.assert_allclose(gram(X, weights=VALUES, backend=backend, **options), expected, atol=1e-10)
    inputs = {key: torch.tensor(block, device=backend, requires_grad=True) for key, block in {"x": X, **VALUES}.items()}
    matrix = qumat_qdp.torch.gram(inputs["x"], weights={key: inputs[key] for key in VALUES}, **options)
    np.testing.assert_allclose(matrix.detach().cpu(), expected, atol=1e-10)
    loss(matrix, torch).backward()
    for key, expected in slopes(lambda at: loss(exact(at)), {"x": X, **VALUES}).items():
        np.testing.assert_allclose(inputs[key].grad.cpu(), expected, atol=1e-7)


def test_a_kernel_matrix_takes_its_rows_from_the_weights(backend):
    circuit, angles = Circuit(1).ry(weights(), 0), np.array([0.3, 1.1, -2.0])
    differences, options = angles[:, None] - angles, {"encoding_method": circuit, "precision": "float64"}
    expected = np.cos(differences / 2) ** 2
    np.testing.assert_allclose(gram(None, weights=angles, backend=backend, **options), expected, atol=1e-10)
    own = torch.tensor(angles, device=backend, requires_grad=True)
    matrix = qumat_qdp.torch.gram(None, weights=own, **options)
    np.testing.assert_allclose(matrix.detach().cpu(), expected, atol=1e-10)
    matrix.sum().backward()
    np.testing.assert_allclose(own.grad.cpu(), -np.sin(differences).sum(1), atol=1e-10)
    for function in gram, qumat_qdp.torch.gram:
        with pytest.raises(InvalidInputError, match="only a circuit that reads no row"):
            function(None, encoding_method=MODEL, weights=VALUES)


@pytest.mark.parametrize("function", [gram, qumat_qdp.torch.gram])
def test_a_kernel_matrix_names_weights_by_row_that_it_cannot_take(function):
    x = torch.tensor(X)
    with pytest.raises(InvalidInputError, match="leave y without any"):
        function(x, x + 1, encoding_method=MODEL, weights=VALUES)
    with pytest.raises(InvalidInputError, match=r"row 2: weight \d is nan"):
        function(x, encoding_method=MODEL, weights=VALUES | {"scalar": np.where(np.arange(6) == 2, np.nan, 1)})


def test_a_layer_keeps_leading_axes_and_takes_its_first_weights(backend):
    first = {"own": torch.tensor(VALUES["own"][0]), "shared": VALUES["shared"], "scalar": 0.3}
    layer = QuantumLayer(MODEL, OBSERVABLES, weights=first, precision="float64").to(backend)
    expected = oracle.expectation(MODEL, X, OBSERVABLES, first).reshape(3, 2, 2)
    x = torch.tensor(X, device=backend).view(3, 2, 3)
    np.testing.assert_allclose(layer(x).detach().cpu(), expected, atol=1e-12, strict=True)
    assert layer(x[:, :0]).shape == (3, 0, 2)
    layer.reset_parameters()
    np.testing.assert_array_equal(first["own"], VALUES["own"][0])
    assert [block.dtype for block in QuantumLayer(NO_ROWS, weights=SETS[0]).parameters()] == [torch.float32]


@pytest.mark.parametrize(("asked", "qubits"), [(True, None), (np.True_, None), ([2, 0], [2, 0]), (0, [0])])
def test_a_layer_gives_probabilities(backend, asked, qubits):
    layer = QuantumLayer(NO_ROWS, probabilities=asked, weights=torch.tensor(SETS[0]))
    expected = oracle.probabilities(NO_ROWS, None, qubits, SETS[0])
    for twin in layer, pickle.loads(pickle.dumps(layer)):
        result = twin.to(backend)()
        np.testing.assert_allclose(result.detach().cpu(), expected, atol=1e-12, strict=True)
        assert f"outputs={expected.size}" in repr(twin)
    result[0, 1].backward()
    exact = slopes(lambda at: oracle.probabilities(NO_ROWS, None, qubits, at)[0, 1], {"weights": SETS[0]})
    np.testing.assert_allclose(twin.weights.grad.cpu(), exact["weights"], atol=1e-8)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"observables": ["Z0"], "probabilities": True}, "expectation values or probabilities"),
        ({"probabilities": None}, "True, False or a list of qubits"),
        ({"probabilities": [3]}, "a qubit must be an integer from 0 to 2"),
        ({"weights": SETS}, r"must have the shape \(4,\), got \(6, 4\)"),
    ],
)
def test_a_layer_s_bad_arguments_are_named(options, message):
    with pytest.raises(InvalidInputError, match=message):
        QuantumLayer(NO_ROWS, **options)
