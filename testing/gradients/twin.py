"""The oracle's circuits in plain torch and complex128, as a reference that autograd can follow and a GPU can run."""

import functools

import torch
from torch.utils.checkpoint import checkpoint

import oracle

# The bound on a row's error, relative to the largest row of the gradient or to 1.
GRADIENT_TOLERANCE = {"float32": 2e-5, "float64": 1e-11}
_GATES_PER_CHECKPOINT = 32


def states(x, num_qubits, method):
    """The states of the rows of a 2-D tensor."""
    if oracle.name_of(method) in oracle.DENSE:
        x = x.to(torch.complex128)
        padding = x.new_full((len(x), 2**num_qubits - x.shape[1]), getattr(method, "pad_with", None) or 0)
        padded = torch.cat([x, padding], dim=1)
        return padded / torch.view_as_real(padded).square().sum((1, 2)).sqrt()[:, None]
    state = x.new_zeros((len(x), 2**num_qubits), dtype=torch.complex128)
    state[:, 0] = 1
    gates = list(oracle.circuit(x.double(), num_qubits, method))
    if state.numel() <= 2**20:
        return _apply_all(state, gates)
    # Autograd keeps a state for each gate, which would not fit.
    for first in range(0, len(gates), _GATES_PER_CHECKPOINT):
        state = checkpoint(_apply_all, state, gates[first : first + _GATES_PER_CHECKPOINT], use_reentrant=False)
    return state


def states_and_gradient(x, num_qubits, method, grad_states):
    """The states, and what `grad_states` carries back to `x`, both in double precision."""
    x = x.detach().to(torch.promote_types(x.dtype, torch.float64)).requires_grad_()
    result = states(x, num_qubits, method)
    return result.detach(), torch.autograd.grad(result, x, grad_states.to(torch.complex128))[0]


def assert_gradient_close(actual, expected, precision):
    bound = GRADIENT_TOLERANCE[precision] * max(1, torch.linalg.vector_norm(expected, dim=1).max().item())
    assert_rows_within(actual, expected, bound)


def assert_rows_within(actual, expected, bound):
    """As `oracle.assert_close`, without leaving the device."""
    assert actual.shape == expected.shape
    errors = torch.linalg.vector_norm(actual.detach() - expected, dim=1)
    worst, row = errors.nan_to_num(torch.inf).max(0)
    assert worst <= bound, f"row {row} of {len(errors)} is off by {errors[row]:.3g}, more than {bound:.3g}"


def _apply_all(state, gates):
    return functools.reduce(_apply, gates, state)


def _apply(state, step):
    gate, bits, value = step
    # The higher of the gate's bits becomes axis 2, and the lower axis 4.
    high, low = max(bits), min(bits)
    split = state.view(len(state), -1, 2, *[2 ** (high - low - 1), 2] * (high > low), 2**low)
    if value is not None:
        value = value.view(-1, *[1] * (split.ndim - 1))
    if gate in oracle.DIAGONAL:
        split = split * torch.exp(value * _exponents(gate, state.device))
    elif gate == "CX":
        control_is_high = bits[0] == high
        split = torch.where(_is_one(control_is_high, state.device), split.flip(4 if control_is_high else 2), split)
    else:
        zero, one = split.chunk(2, dim=2)
        split = torch.cat([a * zero + b * one for a, b in oracle.matrix(gate, value, torch)], dim=2)
    return split.reshape(state.shape)


@functools.cache
def _exponents(gate, device):
    """A diagonal gate's logarithm for the angle 1. Those on two qubits are symmetric in them."""
    shares = oracle.DIAGONAL[gate]
    qubits = len(next(iter(shares)))
    exponents = torch.zeros([2] * qubits, dtype=torch.complex128)
    for values, share in shares.items():
        exponents[values] = 1j * share
    return exponents.view([2, 1] * qubits).to(device)


@functools.cache
def _is_one(of_high_bit, device):
    return torch.tensor([False, True], device=device).view((2, 1, 1, 1) if of_high_bit else (2, 1))
