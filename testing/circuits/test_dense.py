"""Matrices of any size or of expressions, and prepared states: their values, their refusals and their stored forms."""

import json
import pickle
import tracemalloc

import numpy as np
import pytest

from circuits import oracle
from circuits.generate import random_unitary
from circuits.support import assert_states
from oracle import to_numpy
from qumat_qdp import Circuit, InvalidInputError, QdpEngine, _native, features, weights


def parts(matrix):
    return np.stack([np.real(matrix), np.imag(matrix)], -1).astype(float)


def spread(n, order="little"):
    """A circuit that leaves no amplitude 0, and no qubit in its own place in memory."""
    circuit = Circuit(n, order=order)
    for qubit in range(n):
        circuit.u(0.4 + qubit, 0.3, qubit, qubit)
    return circuit


@pytest.mark.parametrize(("size", "n"), [(1, 1), (2, 3), (3, 3), (4, 13), (5, 6), (8, 8), (10, 11)])
def test_a_matrix_gives_one_state_as_constants_as_weights_and_as_features(engine, precision, size, n):
    rng = np.random.default_rng(size)
    matrix, qubits, order = random_unitary(rng, size), rng.permutation(n)[:size], ["little", "big"][n % 2]

    def with_entries(entries):
        circuit = spread(n, order).unitary(entries, qubits)
        return circuit.cx(0, n - 1).h(0) if n > 1 else circuit

    constant, shape = with_entries(matrix), (*matrix.shape, 2)
    expected = oracle.states(constant)
    assert_states(engine.encode(None, constant), expected, constant, precision)
    assert_states(
        engine.encode(None, with_entries(weights(*shape)), weights=parts(matrix)), expected, constant, precision
    )
    of_rows = with_entries(features(2 * matrix.size).reshape(shape))
    assert_states(engine.encode(parts(matrix).reshape(1, -1), of_rows), expected, constant, precision)


def test_each_row_has_a_matrix_of_its_own(engine, precision):
    rng = np.random.default_rng(0)
    matrices = [random_unitary(rng, 2) for _ in range(200)]
    circuit = spread(3).unitary(weights(4, 4, 2), [2, 0])
    expected = np.concatenate([oracle.states(spread(3).unitary(matrix, [2, 0])) for matrix in matrices])
    assert_states(engine.encode(None, circuit, weights=parts(matrices)), expected, circuit, precision)


def test_a_run_of_two_million_weights_takes_no_object_or_node_each():
    tracemalloc.start()
    block = weights(3, 1024, 1024, 2)
    circuit = Circuit(10).unitary(block[1], range(10)).ry(2 * block[2, 5, 6][1], 0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10 * block.size
    assert len(circuit._spec) < 1000
    assert "UNITARY(weights[1, 0, 0, 0], …):9" in str(circuit)
    assert str(np.sin(block[0, 1, :2] + 1).T[0, 1]) == "sin(weights[0, 1, 1, 0] + 1.0)"
    assert pickle.loads(pickle.dumps(block[2, 7:9, 3]))[1, 0] == block[2, 8, 3, 0]


@pytest.mark.parametrize("scale", [1, 1e300, 1e-300, 2.0**-1070])
@pytest.mark.parametrize("order", ["little", "big"])
def test_amplitudes_are_padded_and_normalised(engine, precision, order, scale):
    x = features(7)
    circuit = Circuit(6, order=order).h(1).prepare(x[:3], [4, 0]).prepare(x[3:].reshape(2, 2), [2])
    circuit.prepare(np.array([0, 3j, 4]) * scale, [3, 5])
    factors = [[1, 1], [[1, -2], [2, 0]], [3 + 1j, -1j], [[0, 3j], [4, 0]]]
    state = np.einsum("b,ae,c,fd->abcdef", *factors)
    state = (state if order == "big" else state.T).reshape(1, -1) / np.linalg.norm(state)
    assert_states(engine.encode(np.array([[1, -2, 2, 3, 1, 0, -1]]) * scale, circuit), state, circuit, precision)


def test_a_long_state_is_prepared(engine, precision):
    x = np.random.default_rng(0).standard_normal((2, 30_000))
    circuit = Circuit(16).x(0).prepare(features(30_000), range(1, 16))
    expected = np.zeros((2, 2**16))
    expected[:, 1:60_000:2] = x / np.linalg.norm(x, axis=1, keepdims=True)
    assert_states(engine.encode(x, circuit), expected, circuit, precision)


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
@pytest.mark.parametrize("scale", [1, 1e200, 1e-200])
def test_a_swap_test_has_derivatives_at_a_zero(backend, scale):
    torch = pytest.importorskip("torch")
    from qumat_qdp.torch import expectation

    x = features(4)
    circuit = Circuit(3).prepare(x[:2], [1]).prepare(x[2:], [2]).h(0).cswap(0, 1, 2).h(0)

    def overlap(row):
        return expectation(row[None] * scale, circuit, ["Z0"], precision="float64")[0, 0]

    row = torch.tensor([3.0, 4, 2, 0], dtype=torch.float64, device=backend)
    assert overlap(row).item() == pytest.approx(0.36)
    for mode in torch.func.jacrev, torch.func.jacfwd:
        np.testing.assert_allclose(mode(overlap)(row).cpu(), [0.1536, -0.1152, 0, 0.48], atol=1e-14)


def test_a_state_beside_an_angle_has_a_gradient_at_a_zero(backend):
    torch = pytest.importorskip("torch")
    from qumat_qdp.torch import expectation

    circuit = Circuit(3, order="big").ry(0.5, 0).prepare(weights(4), [2, 1]).cx(0, 1)
    w = torch.tensor([1.0, 2, 2, 0], device=backend, requires_grad=True)
    value = expectation(None, circuit, [{"Z1": 1, "X2": 1}], weights=w)
    value.sum().backward()
    assert value.item() == pytest.approx(0.541954, abs=1e-6)
    np.testing.assert_allclose(w.grad.cpu(), [0.519029, 0.371391, -0.630905, 0.444444], atol=1e-6)


@pytest.mark.parametrize("size", [1, 3, 7])
def test_a_matrix_that_is_not_unitary_is_refused_with_its_row_and_gate(engine, size):
    good = random_unitary(np.random.default_rng(0), size)
    bad = good * np.where(np.arange(2**size) == 1, 1.001, 1)
    circuit = Circuit(size).h(0).unitary(weights(*good.shape, 2), range(size))
    engine.expectation(None, circuit, weights=parts(good).astype(np.float32))
    with pytest.raises(InvalidInputError, match=r"row 0: gate 1, unitary: the matrix is not unitary: U†U is 0.002 "):
        engine.expectation(None, circuit, weights=parts(bad))
    with pytest.raises(InvalidInputError, match="row 2: gate 1, unitary: the matrix is not unitary"):
        engine.expectation(None, circuit, weights=parts([good, good, bad, bad]))
    with pytest.raises(InvalidInputError, match="weight 0 is nan"):
        engine.expectation(None, circuit, weights=parts(good * np.nan))


def test_bad_amplitudes_are_refused_with_their_row(engine):
    x = features(3)
    circuit = Circuit(2).prepare(x[:2], [0]).prepare([np.sqrt(x[2]), 0], [1])
    for row, words in [
        ([0, 0, 1], "row 1: gate 0, prepare: its amplitudes are all 0"),
        ([1, 0, 0], "row 1: gate 1, prepare: its amplitudes are all 0"),
        ([1, np.inf, 1], "row 1, column 1 is inf"),
        ([1, 1, -1], "row 1: sqrt of -1.0 in gate 1, prepare"),
    ]:
        with pytest.raises(InvalidInputError, match=words):
            engine.expectation([[1, 2, 3], row], circuit)
        unchecked = to_numpy(engine.expectation([[1, 2, 3], row], circuit, check=False))
        assert np.isnan(unchecked).tolist() == [[False, False], [True, True]]


@pytest.mark.parametrize(
    ("build", "words"),
    [
        (lambda c: c.unitary(weights(2, 2), [1]), r"\(2, 2, 2\) of expressions, .* got \(2, 2\)"),
        (lambda c: c.unitary(weights(4, 4, 2), [1]), r"\(2, 2, 2\) of expressions"),
        (lambda c: c.unitary(1.001 * np.eye(32), range(5)), "not unitary"),
        (lambda c: c.unitary(np.eye(2), range(11)), "1 to 10 qubits, got 11"),
        (lambda c: c.prepare([1, 2, 3], [2]), "there must be 1 to 2 amplitudes for 1 qubit, got 3"),
        (lambda c: c.prepare([], [2]), "got 0"),
        (lambda c: c.prepare([1], []), "cannot have 0 qubits"),
        (lambda c: c.prepare(1, [2]), r"shape \(m,\) or \(m, 2\)"),
        (lambda c: c.prepare(features(6).reshape(2, 3), [2]), r"shape \(m,\) or \(m, 2\)"),
        (lambda c: c.prepare([[1j, 0], [0, 1]], [2]), "cannot be complex"),
        (lambda c: c.prepare([features(1)[0], 1j], [2]), "real number .* got 1j: .* along a last axis"),
        (lambda c: c.prepare([0, 0], [2]), "all 0"),
        (lambda c: c.prepare([1, np.nan], [2]), "finite"),
        (lambda c: c.prepare([1, 1], [2, 2]), "used twice"),
        (lambda c: c.prepare([1, 1], [2, 0]), "needs untouched qubits, but gate 0, cx, uses qubit 0"),
        (lambda c: c.append(Circuit(1).prepare([1, 1], [0]), [1]), "gate 0, cx, uses qubit 1"),
    ],
)
def test_a_refused_gate_changes_nothing(build, words):
    circuit = Circuit(11).cx(0, 1)
    with pytest.raises(InvalidInputError, match=f"gate 1, (unitary|prepare): .*{words}"):
        build(circuit)
    assert circuit == Circuit(11).cx(0, 1)


def test_a_prepared_state_has_no_inverse_and_follows_no_start():
    with pytest.raises(InvalidInputError, match=r"gate 1, prepare: .* no inverse"):
        Circuit(2).h(0).prepare([1, 1], [1]).inverse()
    with pytest.raises(InvalidInputError, match="the start angle has set them all"):
        Circuit(2, start="angle").prepare([1, 1], [1])


def model(matrix, amplitudes):
    inner = Circuit(2).unitary(matrix, [1, 0]).inverse()
    return Circuit(3).prepare(amplitudes, [2, 0]).prepare(features(2), [1]).append(inner, [0, 1], controls=[2])


def test_binding_gives_the_circuit_that_was_built_with_numbers():
    matrix = random_unitary(np.random.default_rng(0), 2)
    circuit = model(weights(4, 4, 2, name="u"), 2 * weights(3, name="a"))
    assert circuit.bind({"u": parts(matrix), "a": [1, 0, -2]}) == model(matrix, [2, 0, -4])
    with pytest.raises(InvalidInputError, match="gate 2, unitary: the matrix is not unitary"):
        circuit.bind({"u": 1.01 * parts(matrix), "a": [1, 0, -2]})
    # A call takes this one as weights.
    rough = circuit.bind({"u": (1 + 1e-5) * parts(matrix), "a": [1, 0, -2]})
    engine = QdpEngine(backend="cpu", precision="float64")
    found, expected = (np.asarray(engine.encode([[1, 2]], it)) for it in (rough, model(matrix, [2, 0, -4])))
    np.testing.assert_allclose(found, expected, atol=1e-9)


def test_pickles_and_text_keep_entries():
    circuit = model(weights(2, 4, 4, 2)[1], [1, 2j])
    assert pickle.loads(pickle.dumps(circuit)) == circuit
    assert _native.Encoding(circuit._spec).text() == circuit._spec
    assert json.loads(circuit._spec)["version"] == 2
    assert json.loads(Circuit(5).unitary(np.eye(32), range(5))._spec)["version"] == 2
    assert "version" not in json.loads(Circuit(4).unitary(np.eye(16), range(4))._spec)
    with pytest.raises(
        InvalidInputError, match="gate 2, unitary: its angle must be the first of 32 features, or weights"
    ):
        _native.Encoding(circuit._spec.replace('"weight":32', '"weight":33'))


def test_a_matrix_that_jit_traces_has_second_derivatives(backend):
    jax = pytest.importorskip("jax")
    from qumat_qdp.jax import expectation

    circuit = Circuit(2).prepare([3, 4], [1]).unitary(weights(2, 2, 2), [1])

    def function(angle):
        matrix = jax.scipy.linalg.expm(-0.5j * angle * oracle.Y)
        return expectation(None, circuit, ["Z1"], weights=jax.numpy.stack([matrix.real, matrix.imag], -1))[0, 0]

    with jax.default_device(jax.devices(backend)[0]), jax.default_matmul_precision("highest"):
        found = jax.jit(jax.value_and_grad(jax.grad(function)))(0.3)
    angle = 0.3 + 2 * np.arctan2(4, 3)
    np.testing.assert_allclose(found, [-np.sin(angle), -np.cos(angle)], atol=1e-5)
