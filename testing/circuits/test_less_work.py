"""The ways in which the compiler saves work: blocks as one matrix, real amplitudes, and feature maps in their gates."""

import itertools

import numpy as np
import pytest
import torch

from circuits import oracle
from circuits.generate import random_circuit, random_unitary
from circuits.models import read_outs
from circuits.support import assert_states, assert_values
from oracle import to_numpy
from qumat_qdp import Circuit, InvalidInputError, QdpEngine, features, weights
from qumat_qdp.feature_maps import AmplitudeEmbedding, AngleEmbedding, IQPEmbedding, ZZFeatureMap
from qumat_qdp.torch import expectation

REAL_GATES = ("ry", "ry", "h", "x", "z", "cx", "cx", "cz", "cry", "ch", "swap", "ccx", "ccz", "cswap", "mcx")
OBSERVABLES = ["Z0", {"I": 0.5, "X0 Z1": -0.25, "Y0 Y1": 0.25}, "Y1"]
READ_OUTS = read_outs(OBSERVABLES, [1, 0])
# A batch repeats so many rows, so that the oracle is quick.
DISTINCT = 7


def assert_right(backend, precision, read_out, circuit, x, rows, wanted=(True, True)):
    """Checks every row of a batch, and the gradients along a random direction, against the oracle."""
    (ours, reference), rng = READ_OUTS[read_out], np.random.default_rng(rows)
    w = rng.uniform(-2, 2, circuit.weight_shapes["weights"]) if circuit.weight_shapes else None
    picks = rng.integers(len(x), size=rows)
    leaves = [
        None if values is None else torch.tensor(values, device=backend, requires_grad=is_wanted)
        for values, is_wanted in zip((x[picks], w), wanted, strict=True)
    ]
    result, expected = (
        ours(leaves[0], circuit, weights=leaves[1], precision=precision),
        reference(circuit, x, weights=w),
    )
    (assert_states if read_out == "states" else assert_values)(result.detach(), expected[picks], circuit, precision)

    grad = torch.randn(result.shape, dtype=result.dtype, generator=torch.Generator().manual_seed(0))
    # A row's gradient is as exact as any other's, however small it is beside them.
    sizes = 10.0 ** -rng.integers(0, 20, rows)
    grad *= torch.tensor(sizes)[:, None]
    result.backward(grad.to(backend))
    tolerance = 1e-4 if precision == "float32" else 1e-6
    for place, leaf in enumerate(leaves):
        if leaf is None or not leaf.requires_grad:
            continue
        step = rng.standard_normal((*(x, w)[place].shape, 2)) @ [1, 1j if leaf.is_complex() else 0]
        step = (
            1e-5
            * (step if leaf.is_complex() else step.real)
            / np.linalg.norm(step, axis=-1 if place == 0 else None).max()
        )
        ends = [
            reference(circuit, x + sign * step, weights=w)
            if place == 0
            else reference(circuit, x, weights=w + sign * step)
            for sign in (1, -1)
        ]
        changes = (grad.numpy().conj() * (ends[0] - ends[1])[picks] / 2e-5).real.sum(1)
        found = (to_numpy(leaf.grad).conj() * (step[picks] if place == 0 else step) / 1e-5).real
        if place == 0:
            np.testing.assert_allclose(found.sum(1) / sizes, changes / sizes, rtol=0, atol=tolerance * 10)
        else:
            assert abs(found.sum() - changes.sum()) < tolerance * np.linalg.norm(sizes)


def ansatz(circuit, angles, qubits=None, is_real=False):
    qubits = list(range(circuit.num_qubits) if qubits is None else qubits)
    for layer in angles:
        for qubit, own in zip(qubits, layer, strict=False):
            circuit.ry(own[0] + own[1], qubit) if is_real else circuit.rot(*own, qubit)
        for control, target in zip(qubits, qubits[1:] + qubits[:1], strict=True):
            circuit.cx(control, target)
    return circuit


def after_amplitudes(n, depth=24, is_real=False, **options):
    return ansatz(Circuit(n, **{"start": "amplitude"} | options), weights(depth, n, 3), is_real=is_real)


def between_encodings(n):
    x, circuit = features(n), Circuit(n, order="big")
    for angles in weights(3, 24, n, 3):
        for k in range(n):
            circuit.rx(x[k], k)
        ansatz(circuit, angles)
    return circuit.cx(0, 1).ry(x[0], 0).cx(1, 2)


def on_some_qubits(n):
    x, w, circuit = features(n), weights(2, 40, 3, 3), Circuit(n)
    for k in range(n):
        circuit.ry(x[k], k).cx(k, (k + 1) % n)
    ansatz(ansatz(circuit, w[0], [n - 1, 0, 2]), w[1], [1, n - 2, 3], is_real=True)
    return circuit.cry(x[0], 2, 1).cx(3, 0).cx(1, 2)


def beside_a_matrix(n):
    matrix, w = random_unitary(np.random.default_rng(0), 5), weights(2, 30, n, 3)
    return ansatz(ansatz(Circuit(n, start="angle"), w[0]).unitary(matrix, range(5)), w[1]).unitary(matrix, range(5))


def of_all_gates(n):
    body = random_circuit(np.random.default_rng(n), n, 400, num_features=0, weight_shapes={"weights": (4, 5)})
    return Circuit(n, start=ZZFeatureMap()).append(body)


# Each circuit, the width of its rows, and how many blocks it has.
WITH_BLOCKS = {
    "two qubits": (lambda: after_amplitudes(2, 60), 3, 1),
    "four qubits": (lambda: after_amplitudes(4), 16, 1),
    "five, padded": (lambda: after_amplitudes(5, start=AmplitudeEmbedding(pad_with=0.5j), order="big"), 19, 1),
    "six, real": (lambda: after_amplitudes(6, 40, is_real=True), 64, 1),
    "seven": (lambda: after_amplitudes(7, 40, start=AngleEmbedding("X")), 7, 1),
    "real after complex": (lambda: after_amplitudes(4, is_real=True, start=IQPEmbedding()), 4, 1),
    "between encodings": (lambda: between_encodings(4), 4, 3),
    "on some qubits": (lambda: on_some_qubits(6), 6, 2),
    "beside a matrix": (lambda: beside_a_matrix(5), 5, 2),
    "of all gates": (lambda: of_all_gates(5), 5, 1),
    "bound": (lambda: after_amplitudes(4).bind(np.linspace(0, 9, 24 * 4 * 3).reshape(24, 4, 3)), 16, 1),
}


def many_rows(backend, circuit):
    """Enough for blocks, and for more than one chunk."""
    return ((9 << 20 if backend == "cuda" else 9 << 16) >> max(4, circuit.num_qubits)) + 3


def num_blocks(backend, precision, circuit, rows):
    lines = QdpEngine(precision=precision, backend=backend).explain(circuit, OBSERVABLES, rows=rows).splitlines()
    return sum(line.count("qubit") for line in lines if line.startswith("Blocks"))


@pytest.mark.parametrize("read_out", READ_OUTS)
@pytest.mark.parametrize("name", WITH_BLOCKS)
def test_blocks_give_what_their_gates_give(backend, precision, name, read_out):
    make, width, count = WITH_BLOCKS[name]
    circuit, x = make(), np.random.default_rng(0).uniform(-2, 2, (DISTINCT, width))
    rows = many_rows(backend, circuit)
    assert (num_blocks(backend, precision, circuit, rows), num_blocks(backend, precision, circuit, 8)) == (count, 0)
    assert_right(backend, precision, read_out, circuit, x, rows)


@pytest.mark.parametrize("wanted", [(True, False), (False, True)])
@pytest.mark.parametrize("name", ["four qubits", "between encodings"])
def test_a_block_with_only_one_gradient(backend, name, wanted):
    make, width, _ = WITH_BLOCKS[name]
    x = np.random.default_rng(0).uniform(-2, 2, (DISTINCT, width))
    assert_right(backend, "float32", "expectation", make(), x, many_rows(backend, make()), wanted)


@pytest.mark.parametrize("is_real", [False, True])
def test_a_block_after_complex_rows(backend, precision, is_real):
    circuit, x = after_amplitudes(4, is_real=is_real), np.random.default_rng(0).normal(size=(DISTINCT, 13, 2)) @ [1, 1j]
    assert_right(backend, precision, "expectation", circuit, x, many_rows(backend, circuit))


@pytest.mark.gpu
@pytest.mark.parametrize(("n", "depth"), [(8, 30), (9, 40), (10, 70)])
@pytest.mark.parametrize("is_complex", [False, True])
def test_the_largest_blocks(precision, n, depth, is_complex):
    circuit, rng = after_amplitudes(n, depth), np.random.default_rng(0)
    x = rng.normal(size=(DISTINCT, 2**n, 2)) @ [1, 1j] if is_complex else rng.normal(size=(DISTINCT, 2**n))
    rows = 40_003 >> (n - 8) // 2
    assert num_blocks("cuda", precision, circuit, rows) == 1
    assert_right("cuda", precision, "states", circuit, x, rows)


@pytest.mark.parametrize("read_out", READ_OUTS)
@pytest.mark.parametrize("name", ["four qubits", "six, real", "between encodings"])
def test_a_bad_row_among_blocks_is_named_or_nan_alone(backend, name, read_out):
    make, width, _ = WITH_BLOCKS[name]
    circuit, run = make(), READ_OUTS[read_out][0]
    rows, w = many_rows(backend, circuit), torch.ones(circuit.weight_shapes["weights"], device=backend)
    x = torch.ones(rows, width, device=backend)
    x[rows - 5, 1] = torch.inf
    with pytest.raises(InvalidInputError, match=f"row {rows - 5}"):
        run(x, circuit, weights=w)
    result = run(x.requires_grad_(), circuit, weights=w, check=False)
    result.abs().sum().backward()
    for values in (result, x.grad):
        assert values.isnan().any(1).nonzero().flatten().tolist() == [rows - 5]
    assert result[rows - 5].isnan().all()


@pytest.mark.parametrize("read_out", READ_OUTS)
def test_a_bad_angle_in_a_block_names_its_gate(backend, read_out):
    w, run = weights(25, 4, 3), READ_OUTS[read_out][0]
    circuit = ansatz(Circuit(4, start="amplitude").rx(np.log(w[0, 0, 0]), 0), w[1:])
    x = torch.ones(many_rows(backend, circuit), 16, device=backend)
    assert num_blocks(backend, "float32", circuit, len(x)) == 1
    for place, value, cause in [((0, 0, 0), -1, "gate 0"), ((0, 3, 2), np.nan, "weight")]:
        values = torch.ones(25, 4, 3, device=backend)
        values[place] = value
        with pytest.raises(InvalidInputError, match=cause):
            run(x, circuit, weights=values)
        assert run(x, circuit, weights=values, check=False).isnan().all()


def test_a_block_gives_the_same_bits_each_time_and_takes_host_rows(backend):
    circuit, rng = after_amplitudes(6), np.random.default_rng(0)
    x, w = rng.normal(size=(many_rows(backend, circuit), 64)).astype(np.float32), rng.normal(size=(24, 6, 3))
    values = QdpEngine(backend=backend).expectation(x, circuit, weights=w)
    assert_values(values[-9:], oracle.expectation(circuit, x[-9:], weights=w), circuit, "float32")

    def gradients():
        leaves = [torch.tensor(one, dtype=torch.float32, device=backend, requires_grad=True) for one in (x, w)]
        return torch.autograd.grad(expectation(leaves[0], circuit, weights=leaves[1]).square().sum(), leaves)

    assert all(map(torch.equal, gradients(), gradients()))


@pytest.mark.parametrize("read_out", READ_OUTS)
@pytest.mark.parametrize("start", [None, "amplitude", "angle", AngleEmbedding("X")], ids=str)
@pytest.mark.parametrize("n", [3, 7, 11, 14])
def test_real_gates(backend, precision, n, start, read_out):
    rng = np.random.default_rng(n)
    circuit = random_circuit(rng, n, 12 * n, num_features=n, start=start, names=REAL_GATES)
    assert_right(backend, precision, read_out, circuit, rng.uniform(-2, 2, (3, n)), 21)


@pytest.mark.parametrize("entangler", ["cx", "cz"])
@pytest.mark.parametrize("ends_complex", [False, True])
@pytest.mark.parametrize("n", [4, 12, 15])
def test_real_layers(backend, precision, n, ends_complex, entangler):
    x, w, circuit = features(n), weights(4, n), Circuit(n)
    for layer in w:
        for k in range(n):
            circuit.ry(x[k], k).ry(layer[k], k)
        for k in range(n):
            getattr(circuit, entangler)(k, (k + 1) % n)
    if ends_complex:
        circuit.rx(w[0, 0], 0).crz(x[0], 0, 1).rx(x[1], 1)
    assert_right(backend, precision, "expectation", circuit, np.random.default_rng(n).uniform(-2, 2, (3, n)), 19)


def feature_map(n, reps, kind, alpha=2.0):
    x, circuit = features(n), Circuit(n, order="big" if kind == "iqp" else "little")
    for _ in range(reps):
        for k in range(n):
            circuit.h(k)
            circuit.rz(x[k], k) if kind == "iqp" else circuit.p(alpha * x[k], k)
        for j, k in [*itertools.combinations(range(n), 2), (1, 0)]:
            if kind == "iqp":
                circuit.rzz(x[j] * x[k], j, k)
            elif kind == "zz":
                circuit.cx(j, k).p(alpha * ((np.pi - x[j]) * (np.pi - x[k])), k).cx(j, k)
            else:
                circuit.rzz((2 * x[j] - 3) * (x[k] - 1.5), j, k)
    return circuit


def has_start(backend, circuit):
    return "after the start" in QdpEngine(backend=backend).explain(circuit, OBSERVABLES, rows=50)


@pytest.mark.parametrize("read_out", READ_OUTS)
@pytest.mark.parametrize(("kind", "alpha"), [("zz", 2.0), ("zz", 0.7), ("iqp", None), ("mixed", 2.0)])
@pytest.mark.parametrize(("n", "reps"), [(9, 1), (10, 3), (13, 2)])
def test_a_feature_map_in_gates(backend, precision, n, reps, kind, alpha, read_out):
    circuit = ansatz(feature_map(n, reps, kind, alpha), weights(2, n, 3)).rx(features(n)[0], 1)
    assert has_start(backend, circuit)
    assert_right(backend, precision, read_out, circuit, np.random.default_rng(n).uniform(2, 4, (3, n)) / 2, 18)


def test_a_feature_map_in_gates_rounds_large_angles_as_they_do(backend):
    circuit, x = feature_map(9, 2, "zz"), np.random.default_rng(0).uniform(0, 255, (4, 9))
    states = QdpEngine(precision="float64", backend=backend).encode(x, 9, circuit)
    assert_states(states, oracle.states(circuit, x), circuit, "float64")
    x[2, :2] = 1e200
    with pytest.raises(InvalidInputError, match=r"row 2.*gate \d+"):
        QdpEngine(backend=backend).encode(x, 9, circuit)


@pytest.mark.parametrize("decomposes", [False, True])
def test_the_libraries_feature_maps_are_recognised(backend, decomposes):
    library = pytest.importorskip("qiskit.circuit.library")
    written = library.pauli_feature_map(9, entanglement="circular")
    if decomposes:
        converters = pytest.importorskip("qiskit.converters")
        written = converters.dag_to_circuit(converters.circuit_to_dag(written))
    circuit = Circuit.from_qiskit(written, features=written.parameters)
    assert has_start(backend, ansatz(circuit, weights(2, 9, 3)))


@pytest.mark.parametrize("angle", [np.pi / 2 - 1e-3, 1.0, 2.5e-7, 3e6 + 0.3])
@pytest.mark.parametrize("has_weight", [False, True])
def test_a_gate_that_is_repeated_keeps_to_the_bound(backend, angle, has_weight):
    x, w, circuit = features(1), weights(1), Circuit(2).h(0)
    for _ in range(1500):
        (circuit.rx(x[0], 1).rx(w[0], 1) if has_weight else circuit.rx(x[0], 1)).cx(0, 1)
    rows, given = angle * np.linspace(1, 1.001, 512)[:, None], {"weights": [0.9]} if has_weight else {}
    states = QdpEngine(backend=backend).encode(rows, 2, circuit, **given)
    assert_states(states, oracle.states(circuit, rows, **given), circuit, "float32")


@pytest.mark.parametrize("read_out", READ_OUTS)
@pytest.mark.parametrize("start", [None, "angle"])
@pytest.mark.parametrize(("n", "rows"), [(11, 1), (11, 4), (12, 3), (13, 2), (14, 1)])
def test_a_few_rows_take_smaller_tiles_on_the_cpu(precision, n, rows, start, read_out):
    rng = np.random.default_rng(n)
    circuit = ansatz(random_circuit(rng, n, 60, num_features=n, start=start, weight_shapes={}), weights(3, n, 3))
    assert f"in tiles of {2 ** (n - 4):,} amplitudes" in QdpEngine(backend="cpu").explain(circuit, rows=rows)
    assert_right("cpu", precision, read_out, circuit, rng.uniform(-2, 2, (rows, n)), rows)


@pytest.mark.parametrize("num_words", [1, 6, 40])
@pytest.mark.parametrize("order", ["little", "big"])
@pytest.mark.parametrize(("n", "rows"), [(4, 37), (5, 300), (8, 7), (9, 5), (13, 3), (15, 2)])
def test_words_of_z_on_a_start(backend, precision, n, rows, order, num_words):
    rng, circuit = np.random.default_rng(n), Circuit(n, start="amplitude", order=order)
    words = [" ".join(f"Z{k}" for k in range(n) if mask >> k & 1) or "I" for mask in rng.integers(2**n, size=num_words)]
    x, grad = rng.normal(size=(rows, 2**n, 2)) @ [1, 1j], rng.normal(size=(rows, num_words))
    leaf = torch.tensor(x, device=backend, requires_grad=True)
    values = expectation(leaf, circuit, words, precision=precision)
    assert_values(values.detach(), oracle.expectation(circuit, x, words), circuit, precision)
    values.backward(torch.tensor(grad).to(values))
    step = rng.normal(size=(rows, 2**n, 2)) @ [1e-5, 1e-5j]
    change = oracle.expectation(circuit, x + step, words) - oracle.expectation(circuit, x - step, words)
    found = (to_numpy(leaf.grad).conj() * step).real.sum(1)
    np.testing.assert_allclose(found, (change * grad).sum(1) / 2, rtol=1e-4, atol=1e-11)


@pytest.mark.parametrize("gate", ["rzz", "crz"])
@pytest.mark.parametrize("power", [0, 1, 3, 20, 40, 50])
def test_a_large_multiple_of_rounded_pi_is_no_sign(backend, gate, power):
    circuit, rows = Circuit(2).ry(features(1)[0], 0).h(1), np.ones((1, 1))
    getattr(circuit, gate)(np.pi * 2.0**power, 0, 1)
    states = QdpEngine(0, "float64", backend).encode(rows, 2, circuit)
    assert_states(states, oracle.states(circuit, rows), circuit, "float64")
