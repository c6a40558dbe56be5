"""`torch.gram`: its values and derivatives beside those of the same circuits in plain torch, whole and in tiles."""

import numpy as np
import pytest
import torch
from torch.autograd import forward_ad

import oracle
from circuits import oracle as oracle_of_circuits
from gram.support import assert_exactly_symmetric, assert_matrix, expected, near_rows, peak_gpu_bytes
from qumat_qdp import Circuit, InvalidInputError, OutOfMemoryError, features, weights
from qumat_qdp import feature_maps as maps
from qumat_qdp._encodings import spec_of
from qumat_qdp.torch import _gram, encode, gram

METHODS = [
    "amplitude",
    "angle",
    "iqp",
    maps.AngleEmbedding("X"),
    maps.AmplitudeEmbedding(pad_with=0.5),
    maps.AmplitudeEmbedding(pad_with=0.2 - 0.4j),
    maps.IQPEmbedding(2, pattern=[]),
    maps.ZFeatureMap(),
    maps.ZZFeatureMap(),
]


@pytest.fixture(params=["whole", "kept states", "remade states"])
def tiling(request, monkeypatch):
    """Each way to make a matrix, for one of more than 36 entries."""
    if request.param != "whole":
        monkeypatch.setattr(_gram, "_TILE_ROWS", {"cpu": 3, "cuda": 3})
    if request.param == "remade states":
        monkeypatch.setattr(_gram, "_SHARE_FOR_STATES", 0)


def trainable():
    x, first, second = features(2), weights(2), weights(1, name="bias")
    return Circuit(2).ry(first[0] * x[0], 0).cx(0, 1).ry(first[1] * x[1] + second[0], 1)


def closed_form(x, y, first, second):
    """The matrix of `trainable`, whose CX turns the second qubit's rotation back where the first is 1."""

    def states(rows):
        a, b = first[0] * rows[:, 0] / 2, (first[1] * rows[:, 1] + second[0]) / 2
        return torch.stack([a.cos() * b.cos(), -a.sin() * b.sin(), a.cos() * b.sin(), a.sin() * b.cos()], 1)

    return (states(x) @ states(y).T) ** 2


def trained(x, y, first, second, **options):
    return gram(x, y, encoding_method=trainable(), weights={"weights": first, "bias": second}, **options)


def leaves(device, *shapes):
    rng = np.random.default_rng(0)
    return [torch.tensor(rng.standard_normal(shape), device=device, requires_grad=True) for shape in shapes]


def assert_same_gradients(actual, wanted, inputs, atol=1e-10):
    (probe,) = leaves(actual.device, actual.shape)
    ours, theirs = (torch.autograd.grad((matrix * probe.detach()).sum(), inputs) for matrix in (actual, wanted))
    torch.testing.assert_close(ours, theirs, atol=atol, rtol=0)


@pytest.mark.parametrize("method", METHODS, ids=str)
def test_values_and_gradients_of_rows(backend, precision, tiling, method):
    width = {"amplitude": 11, "AmplitudeEmbedding": 8, "iqp": 15}.get(oracle.name_of(method), 5)
    rows = near_rows(15, width, spread=0.5)
    x, y = (torch.tensor(part, device=backend, requires_grad=True) for part in (rows[:8], rows[8:]))
    for sides in (x,), (x, y):
        matrix = gram(*sides, num_qubits=5, encoding_method=method, precision=precision)
        assert_matrix(matrix, expected(x, sides[-1], 5, method), precision)
        if len(sides) == 1:
            assert_exactly_symmetric(matrix)
        a, b = (oracle.tensor_states(side.cpu(), 5, method).to(backend) for side in (x, sides[-1]))
        overlaps = a @ b.mH
        wanted = overlaps.real**2 + overlaps.imag**2
        assert_same_gradients(matrix, wanted, sides, 2e-4 if precision == "float32" else 1e-10)


def test_gradients_of_weights_and_of_one_side(backend, tiling):
    x, y, first, second = inputs = leaves(backend, (8, 2), (7, 2), 2, 1)
    for sides, moving in [((x, y), inputs), ((x, x), [x, first, second]), ((x.detach(), y), [y, second])]:
        matrix, wanted = trained(*sides, first, second), closed_form(*sides, first, second)
        assert_matrix(matrix, oracle.to_numpy(wanted), "float64")
        assert_same_gradients(matrix, wanted, moving)
    whole = torch.arange(16, device=backend).reshape(8, 2)
    assert_same_gradients(trained(whole, None, first, second), closed_form(whole, whole, first, second), [first])


def one_long_part():
    """Returns a circuit of 12 qubits whose last layers cancel in a fidelity."""
    x, circuit = features(12), Circuit(12)
    for depth, layer in enumerate(weights(14, 12)):
        for k in range(12):
            circuit.rx(x[k] + layer[k] if depth < 4 else layer[k].sqrt(), k).cx(k, (k + 1) % 12)
    return circuit


def test_one_long_part(backend, precision, tiling):
    circuit, x = one_long_part(), torch.tensor(near_rows(7, 12, spread=0.1), device=backend, requires_grad=True)
    w = torch.linspace(0.1, 2, 168, dtype=x.dtype, device=backend).view(14, 12).requires_grad_()
    (factor,) = _gram._structure(spec_of(circuit), 12, 12, (7, 0), False, False).factors
    assert factor.kind == "states"
    states = encode(x, circuit, weights=w)
    wanted = torch.view_as_real(states @ states.mH).square().sum(2)
    matrix = gram(x, encoding_method=circuit, weights=w, precision=precision)
    exact = oracle_of_circuits.states(circuit, oracle.to_numpy(x), oracle.to_numpy(w))
    assert_matrix(matrix, abs(exact @ exact.conj().T) ** 2, precision)
    assert_same_gradients(matrix, wanted, (x, w), 2e-4 if precision == "float32" else 1e-10)
    # Only a gate that cancels has a bad angle.
    w = torch.cat([w[:-1], -w[-1:]])
    assert gram(x, encoding_method=circuit, weights=w, precision=precision, check=False).isnan().all()
    with pytest.raises(InvalidInputError, match="sqrt"):
        gram(x, encoding_method=circuit, weights=w, precision=precision)


def test_complex_rows_and_images(backend, tiling):
    real, imag = leaves(backend, (8, 2, 2), (8, 2, 2))
    x = torch.complex(real, imag)
    units = torch.nn.functional.normalize(x.flatten(1))
    wanted = torch.view_as_real(units @ units.mH).square().sum(2)
    matrix = gram(torch.complex(real, imag), num_qubits=30, encoding_method="amplitude")
    assert_same_gradients(matrix, wanted, [real, imag])


@pytest.mark.parametrize("width", [64, 301])
def test_a_product_encoding_past_30_qubits(backend, precision, tiling, width):
    x = torch.tensor(near_rows(8, width, spread=0.08), device=backend, requires_grad=True)
    wanted = (x[:, None] - x).cos().square().prod(2)
    matrix = gram(x, num_qubits=width, encoding_method="angle", precision=precision)
    assert_matrix(matrix, oracle.to_numpy(wanted), precision)
    assert_same_gradients(matrix, wanted, [x], 2e-5 if precision == "float32" else 1e-10)


def test_second_derivatives_are_exact(backend, tiling):
    x, first, second = inputs = leaves(backend, (8, 2), 2, 1)
    # Equal rows have a fidelity of 1 and no slope, but they do have a curvature.
    y = x.detach().clone()

    def curvature(matrix):
        slopes = torch.autograd.grad(matrix.square().sum(), inputs, create_graph=True)
        return torch.autograd.grad(sum(slope.sin().sum() for slope in slopes), inputs)

    for other in x, y:
        wanted = curvature(closed_form(x, other, first, second))
        torch.testing.assert_close(curvature(trained(x, other, first, second)), wanted, atol=1e-9, rtol=0)


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_the_transforms_of_torch_func(backend, tiling):
    x, firsts, second = (leaf.detach() for leaf in leaves(backend, (7, 2), (3, 2), 1))
    ours, theirs = (lambda rows, first, f=f: f(rows, rows, first, second) for f in (trained, closed_form))
    for transform in (
        lambda f: torch.func.vmap(f, (None, 0))(x, firsts),
        lambda f: torch.func.jacrev(f, (0, 1))(x, firsts[0]),
        lambda f: torch.func.jacfwd(f, (0, 1))(x, firsts[0]),
        lambda f: torch.func.hessian(lambda first: f(x, first).sin().sum())(firsts[0]),
        lambda f: torch.func.jacfwd(torch.func.jacfwd(lambda size: f(x * size, firsts[0])))(second),
        lambda f: torch.func.vmap(torch.func.grad(lambda first: f(x, first).sin().sum()))(firsts),
    ):
        torch.testing.assert_close(transform(ours), transform(theirs), atol=1e-10, rtol=0)


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_forward_mode_along_one_side(backend, tiling):
    x, y, dy, first, second = (leaf.detach() for leaf in leaves(backend, (8, 2), (7, 2), (7, 2), 2, 1))
    with forward_ad.dual_level():
        matrices = (f(x, forward_ad.make_dual(y, dy), first, second) for f in (trained, closed_form))
        torch.testing.assert_close(*(forward_ad.unpack_dual(one).tangent for one in matrices), atol=1e-10, rtol=0)


@pytest.mark.parametrize("is_whole", [True, False])
def test_compile(backend, is_whole):
    torch.compiler.reset()
    x, first, second = inputs = leaves(backend, (9, 2), 2, 1)
    circuit, limit = trainable(), None if is_whole else 5000

    @torch.compile(fullgraph=is_whole, backend="aot_eager")
    def both(x, first, second):
        values = {"weights": first, "bias": second}
        matrix = gram(x, encoding_method=circuit, weights=values, max_memory=limit)
        return matrix * gram(x, num_qubits=40, encoding_method=maps.AngleEmbedding())

    wanted = closed_form(x, x, first, second) * ((x[:, None] - x) / 2).cos().square().prod(2)
    matrix = both(x, first, second)
    torch.testing.assert_close(matrix, wanted, atol=1e-10, rtol=0)
    assert_same_gradients(matrix, wanted, inputs)


@pytest.mark.parametrize("method", ["amplitude", "angle", maps.ZZFeatureMap()], ids=str)
def test_torch_settings_do_not_cost_accuracy(backend, method):
    x, matmul = torch.tensor(near_rows(64, 9), device=backend).float(), torch.backends.cuda.matmul
    before, matmul.allow_tf32 = matmul.allow_tf32, True
    try:
        assert _gram._may_round_to_tf32()
        with torch.autocast(backend, dtype=torch.bfloat16):
            assert_matrix(gram(x, num_qubits=9, encoding_method=method), expected(x, None, 9, method))
    finally:
        matmul.allow_tf32 = before
    assert _gram._may_round_to_tf32() == before


def test_a_long_sum_of_equal_terms_does_not_drift(backend):
    x = np.repeat(2.0 ** -np.r_[0, 8, 12.01][:, None], 300_001, axis=1)
    x[:, 0] = 1
    rows = torch.tensor(x, device=backend).float()
    assert_matrix(gram(rows, rows.clone(), num_qubits=19, encoding_method="amplitude"), expected(x, x, 19, "amplitude"))


@pytest.mark.parametrize(
    ("method", "n", "rows"),
    [(maps.ZZFeatureMap(), 11, 300), (maps.ZZFeatureMap(), 5, 600), ("angle", 64, 300)],
    ids=str,
)
def test_memory_stays_under_the_limit(backend, method, n, rows):
    x, limit = torch.tensor(near_rows(rows, n), device=backend).float().requires_grad_(), 4 << 20
    probe = torch.ones(rows, rows, device=backend)

    def step():
        gram(x, num_qubits=n, encoding_method=method, max_memory=limit).backward(probe)

    assert peak_bytes(backend, step) <= limit + probe.nbytes + 3 * x.nbytes


def peak_bytes(backend, work):
    if backend == "cuda":
        return peak_gpu_bytes(work)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU], profile_memory=True) as profile:
        work()
    events = [event for event in profile.profiler.kineto_results.events() if event.name() == "[memory]"]
    return np.cumsum([event.nbytes() for event in sorted(events, key=lambda event: event.start_ns())]).max()


@pytest.mark.gpu
def test_a_step_is_captured_in_a_cuda_graph():
    x, first, second = leaves("cuda", (9, 2), 2, 1)
    circuit, graph, side = trainable(), torch.cuda.CUDAGraph(), torch.cuda.Stream()

    def step():
        matrix = gram(x, encoding_method=circuit, weights={"weights": first, "bias": second}, check=False)
        return torch.autograd.grad(matrix.sum(), first)

    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        step()
    with torch.cuda.graph(graph, stream=side):
        gradient = step()
    first.data += 0.3
    graph.replay()
    torch.testing.assert_close(gradient, torch.autograd.grad(closed_form(x, x, first, second).sum(), first))


def test_basis_states_have_a_matrix_but_no_gradient(backend, tiling):
    indices = torch.tensor([2**29, 5, 2**29], device=backend)
    assert gram(indices, num_qubits=30, encoding_method="basis").tolist() == [[1, 0, 1], [0, 1, 0], [1, 0, 1]]
    for method in "basis", Circuit(3, start="basis").h(0):
        with pytest.raises(InvalidInputError, match="has no gradient"):
            gram(torch.arange(8.0, device=backend, requires_grad=True), num_qubits=3, encoding_method=method)


@pytest.mark.parametrize(("method", "n"), [("angle", 40), ("amplitude", 6), (maps.ZZFeatureMap(), 7)], ids=str)
def test_a_bad_row_is_named_or_is_nan(backend, tiling, method, n):
    good = torch.ones(8, 7 if n == 7 else 40, device=backend, requires_grad=True)
    bad = good.detach().clone()
    bad[7, 6] = torch.nan
    for side, sides in ("x", [bad]), ("y", [good, bad]):
        with pytest.raises(InvalidInputError, match=f"^{side}: row 7, column 6 is nan"):
            gram(*sides, num_qubits=n, encoding_method=method)
    matrix = gram(good, bad, num_qubits=n, encoding_method=method, check=False)
    assert matrix.isnan().tolist() == [[False] * 7 + [True]] * 8
    assert gram(bad, num_qubits=n, encoding_method=method, check=False)[7].isnan().all()


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_a_bad_row_is_named_under_the_transforms_of_torch_func(backend, tiling):
    good = torch.ones(8, 9, device=backend)
    bad = good.clone()
    bad[7, 6] = torch.nan

    def total(y):
        return gram(good, y, num_qubits=9, encoding_method="angle").sum()

    for call in (
        lambda: torch.func.grad(total)(bad),
        lambda: torch.func.jvp(total, (bad,), (good,)),
        lambda: torch.func.vmap(total, 2)(torch.stack([good, bad], 2)),
        lambda: torch.func.vmap(torch.func.grad(total))(torch.stack([good, bad])),
    ):
        with pytest.raises(InvalidInputError, match=r"^y: row 7, column 6 is nan"):
            call()
    firsts = torch.ones(3, 2, device=backend)
    with pytest.raises(InvalidInputError, match=r"^x: row 7, column 1 is nan"):
        torch.func.vmap(lambda first: trained(bad[:, 5:7], None, first, first[:1]))(firsts)


@pytest.mark.parametrize("method", ["angle", maps.ZFeatureMap()], ids=str)
def test_a_bad_row_is_named_in_a_graph(backend, method):
    class Kernel(torch.nn.Module):
        def forward(self, x):
            return gram(x, num_qubits=9, encoding_method=method)

    torch.compiler.reset()
    (x,) = leaves(backend, (8, 9))
    bad = x.detach().clone()
    bad[7, 6] = torch.nan
    compiled = torch.compile(Kernel(), fullgraph=True, backend="aot_eager")
    for graph in compiled, torch.export.export(Kernel(), (x,)).module():
        assert_matrix(graph(x), expected(x, None, 9, method), "float64")
        assert_same_gradients(graph(x), Kernel()(x), [x])
        with pytest.raises(InvalidInputError, match="row 7, column 6 is nan"):
            graph(bad.requires_grad_())


def test_bad_arguments_are_refused():
    x = torch.ones(3, 2)
    for error, message, sides, options in [
        (InvalidInputError, "x must be a torch tensor", [x.numpy()], {}),
        (InvalidInputError, "y must be a torch tensor", [x, x.numpy()], {}),
        (InvalidInputError, "x has 2 values per row but y has 3", [x, x.T], {}),
        (InvalidInputError, "x: angle expects 2 values per row, got 3", [x.T], {}),
        (InvalidInputError, "only a circuit has weights", [x], {"weights": x}),
        (InvalidInputError, "weights need values", [x], {"encoding_method": trainable()}),
        (OutOfMemoryError, r"one pair of rows needs \d+", [x], {"max_memory": 10}),
        (OutOfMemoryError, r"\d+ bytes", [x[:1].expand(2**24, 2)], {}),
    ]:
        with pytest.raises(error, match=message):
            gram(*sides, **{"num_qubits": 2, "encoding_method": "angle", **options})
    assert gram(x[:0], x.double(), num_qubits=2, encoding_method="angle").dtype == torch.float64
