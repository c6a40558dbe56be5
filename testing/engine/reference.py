"""The native encodings in complex128 torch, for sizes at which the gate-by-gate oracle is too slow.

test_values.py holds it to the oracle. It works in place, so that 30 qubits fit beside the states under test.
"""

import itertools
import math

import torch


def states(x, num_qubits, method):
    """The states of the rows of the tensor `x`, on its device."""
    x = x.reshape(len(x), -1)
    result = torch.zeros(len(x), 2**num_qubits, dtype=torch.complex128, device=x.device)
    if method == "amplitude":
        result[:, : x.shape[1]] = x
        _normalise(torch.view_as_real(result))
    elif method == "basis":
        torch.view_as_real(result)[torch.arange(len(x), device=x.device), x[:, 0].long(), 0] = 1
    elif method == "iqp":
        _diagonal(result, _turn(x.double()), num_qubits)
        _hadamard_sums(result, num_qubits)
    else:
        _tensor_product(result, *_qubits(x.double(), method))
    return result


def _turn(angles):
    return torch.polar(torch.ones_like(angles), angles)


def _normalise(parts):
    parts /= torch.linalg.vector_norm(parts, math.inf, dim=(1, 2), keepdim=True)
    # Two levels keep the rounding of a long sum small.
    pieces = torch.linalg.vector_norm(parts.view(len(parts), -1, min(1024, parts[0].numel())), dim=2)
    parts /= pieces.square().sum(1).sqrt()[:, None, None]


def _qubits(x, method):
    turn = _turn(x)
    if method == "angle":
        return turn.real, turn.imag
    if method == "phase":
        return torch.full_like(x, math.sqrt(0.5)), turn * math.sqrt(0.5)
    assert method == "iqp-z"
    return (turn + 1) * 0.5, (turn - 1) * -0.5


def _tensor_product(result, zero, one):
    result[:, 0] = 1
    for k in range(zero.shape[1]):
        low, high = result[:, : 2**k], result[:, 2**k : 2 ** (k + 1)]
        high.copy_(low).mul_(one[:, k, None])
        low.mul_(zero[:, k, None])


def _diagonal(result, turns, n):
    column = {pair: n + index for index, pair in enumerate(itertools.combinations(range(n), 2))}
    result[:, 0] = 0.5**n
    for k in range(n):
        high = result[:, 2**k : 2 ** (k + 1)]
        high[:, 0] = turns[:, k]
        for j in range(k):
            torch.mul(high[:, : 2**j], turns[:, column[j, k], None], out=high[:, 2**j : 2 ** (j + 1)])
        high.mul_(result[:, : 2**k])


def _hadamard_sums(result, n):
    for k in range(n):
        low, high = result.view(-1, 2, 2**k).unbind(1)
        low.add_(high)
        torch.add(low, high, alpha=-2, out=high)
