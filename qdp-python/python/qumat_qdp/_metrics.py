"""How close two batches of states are, row by row."""

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from qumat_qdp import _native
from qumat_qdp._arrays.exchange import to_numpy, to_tensor
from qumat_qdp._arrays.sizes import check_room_for_copy, rows_shape
from qumat_qdp._arrays.tensors import has_tangent, needs_grad
from qumat_qdp._pickles import public


@public
def fidelity(a: Any, b: Any) -> Any:
    """Return |<a_i|b_i>|^2 for each row i, as a NumPy array of float64.

    The two may differ in precision and device, and each state is divided by its norm. A single state is compared
    with every row of the other side. If either side is a tensor that requires grad, the result is a differentiable
    tensor on its device.
    """
    return (_with_gradient if _varies(a) or _varies(b) else _on_host)(a, b, as_distance=False)


@public
def trace_distance(a: Any, b: Any) -> Any:
    """Return sqrt(1 - |<a_i|b_i>|^2) for each row i, accurately also for close states. See `fidelity`."""
    return (_with_gradient if _varies(a) or _varies(b) else _on_host)(a, b, as_distance=True)


def _varies(data: Any) -> bool:
    return needs_grad(data) or has_tangent(data)


def _on_host(a: Any, b: Any, as_distance: bool) -> NDArray[np.float64]:
    return np.frombuffer(_native.compare_states(to_numpy(a), to_numpy(b), as_distance))


def _with_gradient(a: Any, b: Any, as_distance: bool) -> Any:
    torch, device = sys.modules["torch"], (a if _varies(a) else b).device
    a, b = (_tensor_rows(side, device) for side in (a, b))
    norms = [torch.linalg.vector_norm(side, dim=1, keepdim=True) for side in (a, b)]
    squares = torch.cat(norms).detach().square()
    are_paired = a.shape[1] == b.shape[1] and len({len(a), len(b)} - {1}) < 2 and len(a) and len(b)
    if not (are_paired and (squares.isfinite() & (squares >= sys.float_info.min)).all()):
        # The core says what is wrong. Valid states stay on their device.
        _on_host(a.detach(), b.detach(), as_distance)
    a, b = a / norms[0], b / norms[1]
    overlap = (a.conj() * b).sum(1, keepdim=True)
    # The distance is the norm of the part of b that is orthogonal to a. torch gives a norm of 0 the gradient 0.
    values = torch.linalg.vector_norm(b - overlap * a, dim=1) if as_distance else overlap.abs().square()[:, 0]
    return values.clamp(max=1)


def _tensor_rows(data: Any, device: Any) -> Any:
    tensor = to_tensor(data.to_torch() if isinstance(data, _native.QuantumTensor) else data, False).to(device)
    # Autograd keeps about four arrays of this size.
    check_room_for_copy(tensor, 4 * 16)
    return tensor.reshape(rows_shape(tensor.shape, False)).cdouble()
