"""The operators under opcheck, torch.compile and torch.export."""

import pytest
import torch

import oracle
from qumat_qdp import InvalidInputError
from qumat_qdp._encodings import spec_of
from qumat_qdp.feature_maps import AmplitudeEmbedding, IQPEmbedding, ZZFeatureMap
from qumat_qdp.torch import StateEncoder, encode

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:torch")


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()
    torch.manual_seed(0)


def traced(function, **options):
    """`function` through the compiler's tracing, forward and backward, but not its slow code generation."""
    return torch.compile(function, fullgraph=True, backend="aot_eager", **options)


def assert_same(compiled, eager, x, *arguments):
    x = x.detach().requires_grad_()
    results = [function(x, *arguments) for function in (compiled, eager)]
    grad = torch.randn_like(results[0])
    torch.testing.assert_close(*results)
    torch.testing.assert_close(*(torch.autograd.grad(result, x, grad) for result in results))


@pytest.mark.parametrize(
    ("method", "shape", "dtype"),
    [
        ("amplitude", (3, 2, 3), torch.complex64),
        ("angle", (3,), torch.float64),
        (ZZFeatureMap(), (4, 3), torch.float32),
        ("basis", (5,), torch.int64),
    ],
    ids=str,
)
def test_opcheck(backend, method, shape, dtype):
    x = (1 + 6 * torch.rand(shape, device=backend)).to(dtype).requires_grad_(method != "basis")
    options = (3, spec_of(method), "float32")
    torch.library.opcheck(torch.ops.qumat_qdp.encode, (x, *options, True))
    if x.requires_grad:
        inputs = torch.randn_like(encode(x, 3, method, precision="float32")), x.detach(), None, False
        torch.library.opcheck(torch.ops.qumat_qdp.run_backward, (*inputs, *options[:2], "", "float32", True, False))


def test_each_encoding_that_is_passed_in_is_followed(backend):
    compiled, x = traced(encode), torch.randn(5, 3, device=backend)
    for method in (
        "amplitude",
        "angle",
        ZZFeatureMap(reps=1),
        ZZFeatureMap(reps=2),
        ZZFeatureMap(reps=2, alpha=0.5),
        IQPEmbedding(),
    ):
        assert_same(compiled, encode, x, 3, method)


def test_a_map_may_be_made_in_compiled_code(backend):
    def states(x):
        return encode(x, 3, ZZFeatureMap(1, [(2, 0)], 0.5)) + encode(x, 3, AmplitudeEmbedding(pad_with=0.5))

    assert_same(traced(states), states, torch.randn(5, 3, device=backend))


def test_spellings_break_no_graph(backend):
    def states(x):
        return encode(x, 3, ZZFeatureMap(reps=3), precision="f64")

    x = torch.randn(5, 3, device=backend)
    oracle.assert_close(traced(states)(x), oracle.states(x, 3, ZZFeatureMap(reps=3)), "float64")


def test_one_graph_serves_every_batch_size(backend):
    layer = StateEncoder(3, ZZFeatureMap())
    compiled = traced(layer, dynamic=True)
    assert_same(compiled, layer, torch.randn(5, 3, device=backend))
    with torch.compiler.set_stance("fail_on_recompile"):
        assert_same(compiled, layer, torch.randn(11, 3, device=backend))


def test_conjugated_views(backend):
    def states(x):
        return encode(x.conj(), 2).conj() * 1j

    assert_same(traced(states), states, torch.randn(5, 3, dtype=torch.complex64, device=backend))


def test_a_bad_row_raises_from_compiled_code(backend):
    with pytest.raises(InvalidInputError, match="row 1 has zero norm"):
        traced(encode)(torch.tensor([[1.0, 0], [0, 0]], device=backend), 1)


@pytest.mark.filterwarnings("ignore:.*complex operators")
def test_the_default_compiler(backend):
    # With no arithmetic around the operator, the compiler has no kernel of its own to build, which takes long.
    def states(x):
        return encode(x.unflatten(1, (3, 1)), 3, ZZFeatureMap(1, [(2, 0)]), check=False)

    assert_same(torch.compile(states, fullgraph=True), states, torch.randn(5, 3, device=backend))


def test_export(backend):
    layer, x = StateEncoder(3, IQPEmbedding(2)), torch.randn(5, 3, device=backend)
    assert_same(torch.export.export(layer, (x,)).module(), layer, x)
