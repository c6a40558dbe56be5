"""Forward-mode derivatives are carried or refused, and never dropped."""

import pytest
import torch
from torch.autograd import forward_ad

from qumat_qdp import Circuit, InvalidInputError, QdpEngine, QuantumDataLoader, fidelity, gram, trace_distance, weights


@pytest.mark.parametrize(
    "call",
    [
        lambda engine, x: engine.encode(x, 1),
        lambda engine, x: engine.encode(list(x.cpu()), 1),
        lambda engine, x: engine.expectation(x, Circuit(1, start="amplitude")),
        lambda engine, x: engine.probabilities(None, Circuit(1).ry(weights(2)[0], 0), weights=x[0]),
        lambda engine, x: gram(x, num_qubits=1),
        lambda engine, x: QuantumDataLoader().source_array(x),
    ],
)
def test_a_dual_tensor_is_refused(backend, call):
    engine, x = QdpEngine(backend=backend), torch.tensor([[3.0, 4.0]], device=backend)
    with forward_ad.dual_level():
        call(engine, x)
        with pytest.raises(InvalidInputError, match="has a tangent"):
            call(engine, forward_ad.make_dual(x, torch.ones_like(x)))


def test_the_metrics_carry_a_tangent(backend):
    angle = torch.tensor(0.3, dtype=torch.float64, device=backend)
    with forward_ad.dual_level():
        dual = forward_ad.make_dual(angle, torch.ones_like(angle))
        state = torch.stack([dual.cos(), dual.sin()])
        slopes = [forward_ad.unpack_dual(metric([1, 0], state)).tangent[0] for metric in (fidelity, trace_distance)]
    torch.testing.assert_close(slopes, [-(2 * angle).sin(), angle.cos()])
