"""What a compiled graph must not lose: the check of rows, a tangent, or a change to an argument."""

import numpy as np
import pytest
import torch
from torch.autograd import forward_ad

from qumat_qdp import Circuit, InvalidInputError, features, weights
from qumat_qdp.torch import encode, expectation, probabilities

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:torch", "ignore:.*torch.jit.script")

AMPLITUDES = Circuit(1, start="amplitude").ry(weights(1)[0], 0)


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()


def without_dead_code(graph, inputs):
    """A backend that drops what no result needs, as the default one does, but builds no kernels."""
    from torch._dynamo.backends.common import aot_autograd

    def pruned(graph, inputs):
        graph.graph.eliminate_dead_code()
        graph.recompile()
        return torch._functorch.aot_autograd.make_boxed_func(graph)

    return aot_autograd(fw_compiler=pruned)(graph, inputs)


def test_a_graph_that_returns_only_a_gradient_names_a_bad_row(backend):
    x, w = torch.tensor([[1.0, 0], [2, 0], [3, 0]], device=backend), torch.tensor([0.4], device=backend)

    @torch.compile(backend=without_dead_code)
    def compiled(w, x):
        return torch.func.vjp(lambda w: expectation(x, AMPLITUDES, weights=w), w)[1](x[:, :1])[0]

    try:
        result = compiled(w, x)
    except torch._dynamo.exc.TorchRuntimeError:
        pytest.skip("this version of torch refuses to compile the gradient")
    torch.testing.assert_close(result, -6 * w.sin())
    x[2] = 0
    with pytest.raises(InvalidInputError, match="row 2 has zero norm"):
        compiled(w, x)


@pytest.mark.filterwarnings("ignore:Dynamo does not know how to trace")
def test_forward_mode_inside_compiled_code(backend):
    def slope(x):
        with forward_ad.dual_level():
            x = forward_ad.make_dual(x, torch.ones_like(x))
            return forward_ad.unpack_dual(encode(x, 1, "angle")[0, 1].real + x).tangent

    x = torch.tensor([0.3], device=backend)
    torch.testing.assert_close(torch.compile(slope, backend="aot_eager")(x), x.cos() + 1)


@pytest.mark.parametrize("kind", [np.array, torch.tensor, lambda qubits: range(qubits[0], qubits[0] + 1)])
def test_qubits_that_change_between_calls(backend, kind):
    circuit, x = Circuit(2).ry(features(1)[0], 0), torch.tensor([[np.pi]], device=backend)
    compiled = torch.compile(lambda qubits: probabilities(x, circuit, qubits), backend="aot_eager")
    assert [compiled(kind([qubit])).argmax().item() for qubit in (0, 1, 0)] == [1, 0, 1]
