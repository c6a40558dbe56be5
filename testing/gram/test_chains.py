"""Independent parts and chains of tensors, against whole states from the oracles."""

import functools
import json
import re

import numpy as np
import pytest
import torch
from torch.autograd import forward_ad

import qumat_qdp.torch
from circuits import oracle
from circuits.generate import random_circuit, random_unitary
from gram.support import assert_exactly_symmetric, assert_matrix, expected, near_rows, peak_bytes
from noise import oracle as noise_oracle
from qumat_qdp import Circuit, FidelityKernel, InvalidInputError, _native, features, weights
from qumat_qdp import feature_maps as maps
from qumat_qdp._cli import main
from qumat_qdp._encodings import Spec, native_encoding, parse_spec, spec_of
from qumat_qdp._gram.structure import Job, structure_of
from qumat_qdp.sklearn import FidelityGPKernel

COST_OF_CHAINS = {"chains": 1e-9, "parts": 1e9}


@pytest.fixture
def way(request, monkeypatch):
    """Makes chains seem free, or with "parts" dear."""
    choose, cost = _native.structure_of, COST_OF_CHAINS[getattr(request, "param", "chains")]
    monkeypatch.setattr(_native, "structure_of", lambda *call: choose(*call[:3], (*call[3][:-3], 0, 1, cost)))
    # No other test is to find what is chosen here.
    monkeypatch.setattr(
        "qumat_qdp._gram.structure.held_spec", functools.cache(lambda spec: Spec(spec, parse_spec(spec)))
    )


def factors_of(method, num_qubits=None, rows=1000):
    n = num_qubits or method.num_qubits
    width = num_qubits or native_encoding(method).full_width(n)
    return structure_of(spec_of(method), n, width, Job((rows, 0), False, "float32")).factors


def widest_bond(method, num_qubits=None):
    (factor,) = factors_of(method, num_qubits)
    return max(1 << bits[2] for _, bits in json.loads(factor.chain)["sites"])


def fidelities(circuit, x, y=None, w=None):
    a, b = (oracle.states(circuit, rows, w) for rows in (x, x if y is None else y))
    return np.abs(a.conj() @ b.T) ** 2


def local_circuit(seed, n):
    """Random gates of every kind on windows of a few qubits, some of which skip others."""
    rng = np.random.default_rng(seed)
    circuit, x = Circuit(n, order=["little", "big"][seed % 2]), features(3)
    for qubit in range(n):
        circuit.u(*rng.uniform(0, 3, 3), qubit)
    for first in rng.permutation(n - 1)[: n - 1 - seed % 3]:
        near = range(first, min(n, first + rng.integers(2, 7)))
        window = rng.permutation(near)[: rng.integers(2, 6)]
        circuit.append(random_circuit(rng, len(window), rng.integers(1, 3), order=circuit.order), window)
    for qubit in rng.permutation(n)[: n - seed % 4]:
        circuit.r(x[qubit % 3], weights(2, 3)[0, qubit % 3], qubit)
    return circuit


def scattered(circuit, seed):
    qubits = np.sort(np.random.default_rng(seed).choice(1000, circuit.num_qubits, replace=False))
    return Circuit(1000, order=circuit.order).append(circuit, qubits)


def slope(function, point, direction, step=1e-4):
    """The derivative along a direction, by differences of the fourth order."""
    at = [
        function(*(one + k * step * change for one, change in zip(point, direction, strict=True)))
        for k in (-2, -1, 1, 2)
    ]
    return (at[0] - 8 * at[1] + 8 * at[2] - at[3]) / (12 * step)


@pytest.mark.parametrize("way", ["chains", "parts"], indirect=True)
@pytest.mark.parametrize(("seed", "n"), [*((seed, 3 + seed % 10) for seed in range(24)), (24, 16)])
def test_random_circuits_and_their_gradients(backend, way, seed, n):
    circuit, rng = local_circuit(seed, n), np.random.default_rng(seed)
    point = [*np.split(near_rows(5, 3, 0.3, seed), [3]), rng.uniform(0.5, 2, (2, 3))]
    direction, probe = [rng.standard_normal(one.shape) for one in point], rng.standard_normal((3, 2))
    wanted, change = fidelities(circuit, *point), slope(functools.partial(fidelities, circuit), point, direction)
    assert wanted.max() > 0.05
    for method in circuit, scattered(circuit, seed):
        for precision in "float32", "float64":
            options = {"encoding_method": method, "precision": precision, "backend": backend}
            assert_matrix(qumat_qdp.gram(*point[:2], weights=point[2], **options), wanted, precision)
        x, y, w = leaves = [torch.tensor(one, device=backend, requires_grad=True) for one in point]
        matrix = qumat_qdp.torch.gram(x, y, encoding_method=method, weights=w)
        assert_matrix(matrix, wanted, "float64")
        gradients = torch.autograd.grad(matrix, leaves, torch.tensor(probe, device=backend))
        found = sum((one.cpu().numpy() * along).sum() for one, along in zip(gradients, direction, strict=True))
        assert found == pytest.approx((probe * change).sum(), abs=1e-8)


def test_twenty_qubits_are_a_chain_by_their_cost(backend):
    circuit, x, w = local_circuit(3, 20), near_rows(2, 3, 0.2), np.ones((2, 3))
    assert "chain" in [factor.kind for factor in factors_of(circuit)]
    matrix = qumat_qdp.gram(x, encoding_method=circuit, weights=w, backend=backend, precision="float64")
    states = qumat_qdp.QdpEngine(0, "float64", backend).encode(x, circuit, weights=w).to_numpy()
    assert_matrix(matrix, np.abs(states.conj() @ states.T) ** 2, "float64")


def layers(n, count):
    """Each layer adds a bit to every bond."""
    circuit, x, w = Circuit(n), features(n), weights(count + 1, n)
    for layer in range(count + 1):
        for k in range(n):
            circuit.ry(x[k] * w[layer, k] + layer, k)
        for k in range((n - 1) * (layer < count)):
            circuit.rzz(x[k] * w[layer, k + 1], k, k + 1)
    return circuit


@pytest.mark.parametrize("bits", range(7))
def test_every_bond(backend, precision, way, bits):
    n = min(2 * bits + 7, 15)
    circuit, rows = layers(n, bits), near_rows(36 if bits < 4 else 5, n, 0.1)
    assert widest_bond(circuit) == 1 << bits
    w = torch.tensor(np.random.default_rng(0).uniform(0.3, 0.7, (bits + 1, n)), device=backend, requires_grad=True)
    x, y = (torch.tensor(part, device=backend, requires_grad=True) for part in np.split(rows, [len(rows) // 2 + 1]))
    options = {"encoding_method": circuit, "precision": precision}
    for sides in (x,), (x, y):
        a, b = (qumat_qdp.torch.encode(side, circuit, weights=w) for side in (x, sides[-1]))
        wanted = torch.view_as_real(a @ b.mH).square().sum(2)
        assert ((wanted > 0.1) & (wanted < 0.99)).any()
        plain = qumat_qdp.gram(*(side.detach() for side in sides), weights=w.detach(), backend=backend, **options)
        matrix = qumat_qdp.torch.gram(*sides, weights=w, **options)
        for one in plain, matrix:
            assert_matrix(one, wanted.detach().cpu().numpy(), precision)
            if len(sides) == 1:
                assert_exactly_symmetric(one)
        probe = torch.tensor(np.random.default_rng(1).standard_normal(wanted.shape), device=backend)
        ours, theirs = (torch.autograd.grad((one * probe).sum(), (*sides, w)) for one in (matrix, wanted))
        torch.testing.assert_close(ours, theirs, rtol=0, atol=2e-4 if precision == "float32" else 1e-10)


STAR, NEAR = [(k, 9) for k in range(9)], [(j, k) for j in range(10) for k in range(j + 1, min(10, j + 3))]


@pytest.mark.parametrize(
    ("method", "bond"),
    [
        (maps.ZZFeatureMap(2, "linear"), 4),
        (maps.ZZFeatureMap(1, "circular"), 4),
        (maps.ZZFeatureMap(2, STAR), 4),
        (maps.ZZFeatureMap(1, NEAR + NEAR[:2]), 4),
        (maps.IQPEmbedding(3, pattern=[(k + 1, k) for k in range(9)]), 8),
    ],
    ids=["linear", "circular", "star", "near", "iqp"],
)
def test_feature_maps_have_their_least_bonds(gram, precision, way, method, bond):
    x = near_rows(7, 10, 0.05)
    assert widest_bond(method, 10) == bond
    matrix = gram(x, num_qubits=10, encoding_method=method, precision=precision, max_memory=100_000)
    assert_matrix(matrix, expected(x, None, 10, method), precision)


def test_the_choice_can_be_shown():
    encoding, engine = native_encoding(maps.ZZFeatureMap(2, "linear")), qumat_qdp.QdpEngine(backend="cpu")._native
    assert _native.structure_listing(encoding, engine, 5, 5, 1000)[0] == "its whole state"
    line, forms = _native.structure_listing(encoding, engine, 100, 100, 1000)
    assert re.fullmatch(r"a chain of \d+ tensors with bonds of at most 4", line)
    assert re.findall(r"After (\w+):", forms) == ["split", "cut", "factor"]


def test_a_bond_is_no_wider_than_one_side_can_fill(gram, way):
    # Eighteen gates cross the first cut, and one qubit lies before it.
    x, circuit, rows = features(9), Circuit(9), near_rows(4, 9, 0.05)
    for layer in range(9):
        circuit.ry(x[0] + layer, 0).ry(x[1], 1).rzz(x[2], 0, 1).rx(x[2], 2).rzz(x[1], 0, 2)
    for k in range(2, 8):
        circuit.ry(x[k + 1], k + 1).crx(x[k], k, k + 1)
    assert widest_bond(circuit) == 2
    assert_matrix(gram(rows, encoding_method=circuit), fidelities(circuit, rows))


def test_words_and_controls_cross_a_cut_as_one_bit(gram, way):
    x, n = features(3), 12
    for add in (
        lambda circuit: circuit.pauli_rotation(x[0], " ".join(f"{'XYZ'[k % 3]}{k}" for k in range(n))),
        lambda circuit: circuit.mcp(x[0], range(1, n), 0),
        lambda circuit: circuit.mcx([k for k in range(n) if k != 5], 5).ry(x[0], 5),
    ):
        circuit, rows = Circuit(n), near_rows(4, 3, 0.5)
        for k in range(n):
            circuit.ry(2.7 + 0.1 * x[1 + k % 2], k)
        assert widest_bond(add(circuit)) == 2
        assert_matrix(gram(rows, encoding_method=circuit), fidelities(circuit, rows))


def test_prepared_states_and_matrices_of_expressions(backend, way):
    x, rng = features(8), np.random.default_rng(0)
    turn = [[[np.cos(x[7]), 0], [0, np.sin(x[7])]], [[0, np.sin(x[7])], [np.cos(x[7]), 0]]]
    circuit = Circuit(14).prepare(x[:4], [0, 9]).prepare(rng.standard_normal(8), [13, 1, 11]).ry(x[4], 2)
    circuit.unitary(random_unitary(rng, 2), [11, 2]).unitary(turn, [1]).crx(x[5], 1, 0).cry(x[6], 9, 11).rx(x[0], 13)
    for k in 3, 4, 5, 6, 7, 8, 10, 12:
        circuit.crx(x[k % 8], k - 1, k)
    rows = near_rows(4, 8, 0.5)
    assert widest_bond(circuit) > 1
    states = qumat_qdp.QdpEngine(0, "float64", backend).encode(rows, circuit).to_numpy()
    assert_matrix(qumat_qdp.gram(rows, encoding_method=circuit, backend=backend), np.abs(states.conj() @ states.T) ** 2)


def test_imported_circuits_are_chains(backend):
    library, qml = pytest.importorskip("qiskit.circuit.library"), pytest.importorskip("pennylane")
    x, pairs = near_rows(5, 40, 0.05), [(k, k + 1) for k in range(39)]

    def embedding(inputs):
        qml.IQPEmbedding(inputs, range(40), 2, pairs)

    for circuit, method in [
        (Circuit.from_qiskit(library.zz_feature_map(40, 2, "linear")), maps.ZZFeatureMap(2, "linear")),
        (Circuit.from_pennylane(embedding, 40, wires=40), maps.IQPEmbedding(2, pairs)),
    ]:
        assert widest_bond(circuit) == widest_bond(method, 40) == 4
        wanted = qumat_qdp.gram(x, num_qubits=40, encoding_method=method, precision="float64", backend=backend)
        assert 0.05 < wanted.min() < 0.95
        assert_matrix(qumat_qdp.gram(x, encoding_method=circuit, backend=backend), wanted)


def one_zz_layer(x):
    """The matrix of `ZZFeatureMap(1, "linear")`, by the transfer matrices of an Ising chain."""
    own, joint = (2 * (values - values[:, None]) for values in (x, (np.pi - x[:, 1:]) * (np.pi - x[:, :-1])))
    zero, one = np.full(own.shape[:2], 0.5), np.exp(1j * own[..., 0]) / 2
    for k in range(1, x.shape[1]):
        turn = np.exp(1j * joint[..., k - 1])
        zero, one = (zero + turn * one) / 2, (turn * zero + one) / 2 * np.exp(1j * own[..., k])
    return np.abs(zero + one) ** 2


@pytest.mark.parametrize("n", [4000, 16_000])
def test_rounding_does_not_add_up_along_a_chain(gram, precision, n):
    # Equal qubits would all be rounded the same way, and the last row is so far off that its overlaps underflow.
    x = np.repeat(np.r_[np.linspace(2.5, 2.5 + 0.5 * n**-0.5, 6), 2.2][:, None], n, axis=1)
    matrix = gram(x, x.copy(), num_qubits=n, encoding_method=maps.ZZFeatureMap(1, "linear"), precision=precision)
    assert np.abs(matrix - one_zz_layer(x)).max() <= {"float32": 5e-5, "float64": 1e-10}[precision] * (n / 4000) ** 0.5


def test_gates_that_are_the_same_for_every_row_cancel(gram):
    x, w, n = near_rows(6, 50, 0.1), np.random.default_rng(0).uniform(0, 1, (6, 50)), 50
    circuit = Circuit(n, start="angle")
    for k in range(n):
        circuit.rx(weights(n)[k], k)
    for j in range(n):
        for k in range(j):
            circuit.cx(j, k)
    assert widest_bond(circuit) == 1
    assert_matrix(gram(x, x[:2], encoding_method=circuit, weights=w[0]), np.prod(np.cos(x[:, None] - x[:2]) ** 2, 2))
    # Weights for each row are not the same.
    small = Circuit(1).ry(2 * features(2)[0], 0).rx(features(2)[1], 0)
    wanted = np.prod([fidelities(small, np.c_[x[:, k], w[:, k] / 9]) for k in range(n)], 0)
    assert_matrix(gram(x, encoding_method=circuit, weights=w / 9), wanted)
    rows = torch.tensor(x, device=gram.keywords["backend"])
    assert_matrix(
        qumat_qdp.torch.gram(rows, encoding_method=circuit, weights=rows.new_tensor(w / 9)), wanted, "float64"
    )


def test_a_circuit_of_which_nothing_is_left(gram):
    circuit, x = Circuit(40).h(0).global_phase(features(1)[0]).rx(weights(1)[0], 7), near_rows(3, 1)
    assert_matrix(gram(x, x[:2], encoding_method=circuit, weights=[1]), np.ones((3, 2)))
    w = torch.ones(1, device=gram.keywords["backend"], requires_grad=True)
    matrix = qumat_qdp.torch.gram(w.new_tensor(x), encoding_method=circuit, weights=w)
    assert (matrix == 1).all()
    assert torch.autograd.grad(matrix.sum(), w)[0] == 0


def noisy_parts(count):
    """Noisy parts of one shape with different rates, a measured bit that joins two qubits, and a pure pair."""
    x, parts = features(3), []
    for k in range(count):
        parts.append(Circuit(2).ry(x[k % 2], 0).rx(x[2], 1).cx(0, 1).depolarize(0.01 + 0.002 * k, [0, 1]))
    joined = Circuit(2).readout_error(0.1, 0.2, 1).ry(x[0], 1)
    parts.append(joined.append(Circuit(2).rx(x[1], 0), when={joined.measure(1): 1}))
    parts += [
        Circuit(2).h(0).crx(x[0], 0, 1).readout_error(0.1, 0.1, 0),
        Circuit(2).h(0).phase_damp(0.3, 0).ry(x[0], 1),
    ]
    whole = Circuit(2 * len(parts))
    for k, part in enumerate(parts):
        whole.append(part, [k, k + len(parts)])

    def traces(rows):
        matrices = [noise_oracle.density_matrices(part, rows) for part in parts]
        return torch.stack([torch.einsum("iab,jba->ij", one, one).real for one in matrices]).prod(0)

    return whole, traces


@pytest.mark.parametrize("count", [3, 20])
def test_noisy_parts(backend, precision, count):
    (circuit, traces), x = noisy_parts(count), near_rows(5, 3, 0.3)
    assert count in [factor.shapes[0].members for factor in factors_of(circuit)]
    rows, logarithms = torch.tensor(x, requires_grad=True), torch.zeros(3, dtype=torch.float64)
    wanted = traces(rows)
    options = {"encoding_method": circuit, "precision": precision}
    assert_matrix(qumat_qdp.gram(x, backend=backend, **options), wanted.detach().numpy(), precision)
    matrix = qumat_qdp.torch.gram(rows.to(backend), **options)
    assert_matrix(matrix, wanted.detach().numpy(), precision)
    ours, theirs = (torch.autograd.grad(one.square().sum(), rows) for one in (matrix, wanted))
    torch.testing.assert_close(ours, theirs, rtol=0, atol=2e-4 if precision == "float32" else 1e-10)
    kernel = FidelityGPKernel(circuit, scale=[1, 1, 1], backend=backend)
    np.testing.assert_allclose(kernel.diag(x), wanted.detach().diagonal(), atol=1e-10)
    jacobian = torch.autograd.functional.jacobian(lambda one: traces(rows.detach() * one.exp()), logarithms)
    np.testing.assert_allclose(kernel(x, eval_gradient=True)[1], jacobian, atol=1e-10)


@pytest.mark.parametrize("way", ["chains", "parts"], indirect=True)
@pytest.mark.parametrize("max_memory", [None, 400_000])
def test_a_gaussian_process_s_gradient(backend, way, max_memory):
    circuit, x = scattered(small := local_circuit(5, 7).bind(np.ones((2, 3))), 0), near_rows(6, 3, 0.3)
    slopes = [slope(lambda rows: fidelities(small, rows), [x], [x * unit]) for unit in np.eye(3)]
    for scale, wanted in (np.ones(3), np.dstack(slopes)), (1.0, np.sum(slopes, 0)[..., None]):
        kernel = FidelityGPKernel(circuit, scale=scale, backend=backend, max_memory=max_memory)
        np.testing.assert_allclose(kernel(x, eval_gradient=True)[1], wanted, atol=1e-8)


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
@pytest.mark.parametrize("tile_rows", [512, 1])
def test_forward_mode_and_higher_orders(backend, way, tile_rows, monkeypatch):
    monkeypatch.setattr("qumat_qdp.torch._gram._TILE_ROWS", {backend: tile_rows})
    circuit, x = layers(11, 2), torch.tensor(near_rows(3, 11, 0.2), device=backend)
    w, size = torch.full((3, 11), 0.5, dtype=torch.float64, device=backend), x.new_ones(2)
    assert widest_bond(circuit) == 4

    def ours(size, has_y):
        return qumat_qdp.torch.gram(
            x * size[0], x[:2] + 0.1 if has_y else None, encoding_method=circuit, weights=w * size[1]
        )

    def theirs(size, has_y):
        a, b = (qumat_qdp.torch.encode(rows, circuit, weights=w * size[1]) for rows in (x * size[0], x[:2] + 0.1))
        return torch.view_as_real(a @ (b if has_y else a).mH).square().sum(2)

    def twice_back(f):
        point = size.clone().requires_grad_()
        (first,) = torch.autograd.grad(f(point).sin().sum(), point, create_graph=True)
        return torch.autograd.grad(first.square().sum(), point)

    def dual(f):
        with forward_ad.dual_level():
            return forward_ad.unpack_dual(f(forward_ad.make_dual(size, size))).tangent

    transforms = [twice_back, dual, lambda f: torch.func.hessian(lambda point: f(point).sin().sum())(size)]
    if tile_rows > 1:
        transforms += [
            lambda f: torch.func.jacfwd(torch.func.jacfwd(f))(size),
            lambda f: torch.func.jacrev(f)(size),
            lambda f: torch.func.vmap(f)(torch.stack([size, 2 * size])),
            lambda f: torch.autograd.functional.jacobian(f, size, vectorize=True),
            lambda f: torch.func.jacfwd(torch.func.hessian(lambda point: f(point).sin().sum()))(size),
        ]
    for number, transform in enumerate(transforms):
        for has_y in [False, True] if number < 3 and tile_rows > 1 else [number % 2 == 0]:
            both = (transform(functools.partial(f, has_y=has_y)) for f in (ours, theirs))
            torch.testing.assert_close(*both, atol=1e-8, rtol=1e-9)


def test_in_a_graph(backend):
    class Kernel(torch.nn.Module):
        def forward(self, x):
            return qumat_qdp.torch.gram(x, num_qubits=40, encoding_method=method)

    torch.compiler.reset()
    method, x = maps.ZZFeatureMap(1, "linear"), torch.tensor(near_rows(4, 40, 0.03), device=backend, requires_grad=True)
    kernel = Kernel()
    (wanted,) = torch.autograd.grad(kernel(x).square().sum(), x)
    compiled = functools.partial(torch.compile, fullgraph=True, backend="aot_eager")
    for graph in compiled(Kernel()), torch.export.export(Kernel(), (x,)).module():
        assert_matrix(graph(x), one_zz_layer(x.detach().cpu().numpy()), "float64")
        torch.testing.assert_close(torch.autograd.grad(graph(x).square().sum(), x)[0], wanted)
    try:
        gradient = compiled(torch.func.grad(lambda rows: kernel(rows).square().sum()))(x.detach())
    except torch._dynamo.exc.TorchRuntimeError:
        pytest.skip("this version of torch refuses to compile the gradient")
    torch.testing.assert_close(gradient, wanted)


def test_the_text_of_a_chain_that_an_exported_program_holds(backend):
    text = '{"version":1,"sites":[[4,[1,0,1]],[0,[1,1,0]]]}'
    rows = torch.tensor(np.random.default_rng(0).standard_normal((3, 8, 2)) @ [1, 1j], device=backend)
    states = (rows[:, 4:].view(3, 2, 2) @ rows[:, :4].view(3, 2, 2).mT).flatten(1)
    torch.testing.assert_close(torch.ops.qumat_qdp.overlaps(rows, None, text, 0), states.conj() @ states.T)
    for old, new, cause in (
        ("1,", "2,", "a later QDP wrote"),
        ("[4,", "[5,", "do not fit"),
        ("1,1,0", "2,0,0", "do not fit"),
    ):
        with pytest.raises(InvalidInputError, match=cause):
            torch.ops.qumat_qdp.overlaps(rows, None, text.replace(old, new, 1), 0)


@pytest.mark.gpu
def test_a_step_is_captured_in_a_cuda_graph():
    x, graph, side = (
        torch.tensor(near_rows(20, 40, 0.03), device="cuda", requires_grad=True),
        torch.cuda.CUDAGraph(),
        torch.cuda.Stream(),
    )

    def step():
        matrix = qumat_qdp.torch.gram(x, num_qubits=40, encoding_method=maps.ZZFeatureMap(2, "linear"), check=False)
        return torch.autograd.grad(matrix.sum(), x)

    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        step()
    with torch.cuda.graph(graph, stream=side):
        gradient = step()
    x.data *= 1.01
    graph.replay()
    torch.testing.assert_close(gradient, step())


@pytest.mark.parametrize("reps", [2, 3])
def test_working_memory_stays_under_the_limit(backend, precision, reps, tmp_path):
    x, limit = near_rows(120, 40, 0.02), 1 << 20
    options = {
        "num_qubits": 40,
        "encoding_method": maps.ZZFeatureMap(reps, "linear"),
        "precision": precision,
        "backend": backend,
    }

    def work():
        return qumat_qdp.gram(x, max_memory=limit, out=tmp_path / "k.npy", **options)

    assert_matrix(work()[:9, -9:], qumat_qdp.gram(x[:9], x[-9:], **options | {"precision": "float64"}), precision)
    assert limit / 4 < peak_bytes(backend, work) <= limit


def test_bad_rows_are_named_as_in_the_whole_circuit(gram):
    x, w, n = features(42), weights(2), 40
    circuit = Circuit(n)
    for k in range(n):
        circuit.ry(np.arccos(x[k]) * w[0], k).crx(x[k], k, (k + 1) % n)
    circuit.global_phase(np.sqrt(x[40])).rx(np.log(w[1]), 3)
    good = np.full((9, 42), 0.5)
    for column, value, given, cause in [
        (17, 1.2, [1, 1], r"y: row 7: arccos of 1\.2 in gate 34, ry, is not a finite angle"),
        (17, np.inf, [1, 1], "y: row 7, column 17 is inf"),
        (40, -1, [1, 1], r"y: row 7: sqrt of -1\.0 in gate 80"),
        (41, np.nan, [1, 1], "y: row 7, column 41 is nan"),
        (0, 0, [1, -1], r"x: row 0: log of -1\.0 in gate 81, rx"),
        (0, 0, [np.nan, 1], "x: weight 0 is nan"),
    ]:
        bad = good.copy()
        bad[7, column] = value
        for limit in None, 150_000:
            with pytest.raises(InvalidInputError, match=f"^{cause}"):
                gram(good, bad, encoding_method=circuit, weights=given, max_memory=limit)
        *sides, given = (
            torch.tensor(one, dtype=torch.float64, device=gram.keywords["backend"]) for one in (good, bad, given)
        )
        with pytest.raises(InvalidInputError, match=f"^{cause}"):
            qumat_qdp.torch.gram(*sides, encoding_method=circuit, weights=given)
        matrix = qumat_qdp.torch.gram(*sides, encoding_method=circuit, weights=given, check=False)
        assert matrix.isnan().all(0).tolist() == [k == 7 or cause[0] == "x" for k in range(9)]
    for function in gram, qumat_qdp.torch.gram:
        with pytest.raises(InvalidInputError, match="x: angle takes real values"):
            function(torch.ones(3, n, dtype=torch.complex64), num_qubits=n, encoding_method="angle")


def test_a_wide_start_from_a_basis_state(backend):
    circuit, bits = Circuit(40, start=maps.BasisEmbedding()).h(0).cx(0, 1), np.eye(40)[[0, 1, 0]]
    assert_matrix(qumat_qdp.gram(bits, encoding_method=circuit, backend=backend), bits @ bits.T)
    with pytest.raises(InvalidInputError, match="row 0, column 0 is 2: bits must be 0 or 1"):
        qumat_qdp.gram(2 * bits, encoding_method=circuit, backend=backend)
    with pytest.raises(InvalidInputError, match="has no gradient"):
        qumat_qdp.torch.gram(torch.tensor(bits, device=backend, requires_grad=True), encoding_method=circuit)


@pytest.mark.parametrize(
    ("method", "cause"),
    [
        (maps.ZZFeatureMap(7, "linear"), "between the qubits 6 and 7 need a bond of 128, and the limit is 64"),
        (maps.ZZFeatureMap(4, "circular"), "between the qubits 7 and 8 need a bond of 256"),
        (maps.IQPEmbedding(), r"between the qubits 24 and 25 need a bond of 2\^25.*their part has 50 qubits"),
        (
            Circuit(50, start=maps.ZZFeatureMap(1, "linear")).depolarize(0.1, 0),
            "each independent part may have 15 qubits, got 50",
        ),
        ("amplitude", "num_qubits must be from 1 to 30, got 50"),
    ],
    ids=range(5),
)
def test_what_is_too_wide_is_refused(method, cause):
    for function in (
        FidelityKernel(50, method),
        functools.partial(qumat_qdp.torch.gram, num_qubits=50, encoding_method=method),
    ):
        with pytest.raises(InvalidInputError, match=cause):
            function(torch.ones(2, 50))


def test_qiskit_s_kernel_on_a_transpiled_circuit(backend):
    qiskit, kernels = pytest.importorskip("qiskit"), pytest.importorskip("qiskit_machine_learning.kernels")
    from qumat_qdp.qiskit import QuantumKernel

    small, x = qiskit.circuit.library.zz_feature_map(4), near_rows(4, 4, 0.2)
    line = qiskit.transpiler.CouplingMap.from_line(127)
    wide = qiskit.transpile(small, basis_gates=["rz", "sx", "cz"], coupling_map=line, seed_transpiler=0)
    wanted = kernels.FidelityStatevectorKernel(feature_map=small).evaluate(x)
    np.testing.assert_allclose(QuantumKernel(feature_map=wide, backend=backend).evaluate(x), wanted, atol=1e-10)


@pytest.mark.parametrize("is_local", [False, True])
def test_qiskit_s_kernel_misreads_each_of_many_qubits(backend, is_local):
    qiskit, noise = pytest.importorskip("qiskit"), pytest.importorskip("qiskit_aer.noise")
    fidelities = pytest.importorskip("qiskit_machine_learning.state_fidelities")
    from qumat_qdp.qiskit import QuantumKernel, Sampler

    wide, model, n, rate = qiskit.QuantumCircuit(70), noise.NoiseModel(), 70, 0.01
    wide.ry(qiskit.circuit.Parameter("x"), 66)
    model.add_all_qubit_readout_error([[1 - rate, rate], [0, 1]])
    sampler = Sampler(default_shots=4000, seed=0, noise=model, backend=backend)
    kernel = QuantumKernel(feature_map=wide, fidelity=fidelities.ComputeUncompute(sampler, local=is_local))
    wanted = (1 - rate) * (n - 1 + np.cos(1) ** 2) / n if is_local else (1 - rate) ** n * np.cos(1) ** 2
    assert kernel.evaluate([[0.0]], [[2.0]]).item() == pytest.approx(wanted, abs=0.001 if is_local else 0.025)


def test_the_command(backend, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    np.save("x.npy", x := near_rows(5, 64, 0.03))
    line = f"gram x.npy -o k.npy -e ZZFeatureMap --reps 1 --entanglement linear --backend {backend}"
    assert main(line.split()) == 0
    assert "on 64 qubits" in capsys.readouterr().out
    assert_matrix(np.load("k.npy"), one_zz_layer(x))


@pytest.mark.parametrize(
    ("method", "alone"),
    [
        (maps.ZFeatureMap(reps=600), maps.ZFeatureMap(reps=600)),
        (maps.IQPEmbedding(n_repeats=600, pattern=[]), maps.IQPEmbedding(n_repeats=600)),
        (maps.ZZFeatureMap(reps=600, entanglement=[]), maps.ZFeatureMap(reps=600)),
    ],
    ids=repr,
)
@pytest.mark.parametrize("lengths", [(1, 3), (3, 3)])
def test_a_product_encoding_may_stand_for_more_gates_than_a_circuit_holds(backend, method, alone, lengths):
    rows = near_rows(3, 5, 2e-4)
    wanted = np.prod([expected(rows[:, k : k + 1], None, 1, alone) for k in range(5)], 0) ** 201
    wide, options = np.tile(rows, 201), {"precision": "float64", "backend": backend}
    found = qumat_qdp.gram(wide[: lengths[0]], wide.copy(), num_qubits=1005, encoding_method=method, **options)
    np.testing.assert_allclose(found, wanted[: lengths[0]], atol=1e-9)
    assert wanted.min() > 1e-3


def ladders(n):
    circuit, x = Circuit(n, start="angle"), features(n)
    [circuit.cx(k, k + 1) for k in range(n - 1)], [circuit.rz(x[k], k) for k in range(n)]
    [circuit.cx(k, k + 1) for k in reversed(range(n - 1))]
    return circuit


def words_on_two_hubs(n):
    circuit, x = Circuit(n, start="angle"), features(n)
    [circuit.pauli_rotation(x[k], f"Z0 Y1 X{k}") for k in range(2, n)]
    return circuit


def two_controls_of_all(n):
    circuit, x = Circuit(n, start="angle"), features(n)
    [circuit.append(Circuit(1).rx(x[k], 0), [k], controls=[0, 1]) for k in range(2, n)]
    return circuit


@pytest.mark.parametrize("make", [ladders, words_on_two_hubs, two_controls_of_all])
def test_many_gates_share_the_links_across_a_cut(gram, precision, way, make):
    assert widest_bond(make(40)) <= 4
    x = near_rows(5, 10)
    assert_matrix(gram(x, encoding_method=make(10), precision=precision), fidelities(make(10), x), precision)


def test_vmap_over_no_batches(backend):
    def matrix(rows):
        return qumat_qdp.torch.gram(rows, num_qubits=64, encoding_method="angle")

    assert torch.func.vmap(matrix)(torch.zeros(0, 32, 64, dtype=torch.float64, device=backend)).shape == (0, 32, 32)
