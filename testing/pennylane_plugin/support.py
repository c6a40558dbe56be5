"""Runs one quantum function on `qdp` and on `default.qubit` or `default.mixed`."""

import functools
import importlib.util

import numpy as np
import pennylane as qml
import pytest
import torch

from circuits.generate import random_unitary

RNG = np.random.default_rng(0)
U1, U2, U5 = (random_unitary(RNG, n) for n in (1, 2, 5))
HERMITIAN = U2 @ np.diag([1, -2, 0.25, 0.5]) @ U2.conj().T
with_each_library = pytest.mark.parametrize("interface", ["autograd", "torch", "jax.jit"])


@functools.cache
def why_no_jax():
    if not importlib.util.find_spec("jax"):
        return "JAX is not installed"
    import jax

    try:
        jax.jit(qml.QNode(lambda x: qml.expval(qml.RX(x, 0) and qml.Z(0)), qml.device("default.qubit")))(0.1)
    except AttributeError as error:
        return f"PennyLane {qml.__version__} does not work with JAX {jax.__version__}: {error}"
    return None


def import_jax():
    if reason := why_no_jax():
        pytest.skip(reason)
    return importlib.import_module("jax")


def qnodes(function, wires=None, backend="cpu", precision="float64", **options):
    devices = qml.device("qdp", wires, precision, backend, seed=7), qml.device("default.qubit", wires, seed=7)
    return [qml.QNode(function, device, **options) for device in devices]


def mixed_qnodes(function, wires=None, backend="cpu", **options):
    devices = qml.device("qdp", wires, backend=backend, seed=7), qml.device("default.mixed", wires, seed=7)
    return [qml.QNode(function, device, **options) for device in devices]


def plain(value):
    return value.detach().cpu().numpy() if isinstance(value, torch.Tensor) else np.asarray(value)


def assert_same(ours, theirs, atol=1e-11):
    """Compare nested results by structure, shape and value."""
    if isinstance(theirs, list | tuple | dict):
        assert (type(ours), len(ours)) == (type(theirs), len(theirs))
        for key in theirs if isinstance(theirs, dict) else range(len(theirs)):
            assert_same(ours[key], theirs[key], atol)
    else:
        assert plain(ours).shape == plain(theirs).shape
        np.testing.assert_allclose(plain(ours), plain(theirs), rtol=0, atol=atol, equal_nan=False)


def form_of(results):
    """Nested results without their values."""
    if isinstance(results, dict):
        return dict
    if isinstance(results, list | tuple):
        return type(results)(map(form_of, results))
    return plain(results).shape, plain(results).dtype


def assert_agree(function, *arguments, wires=None, backend="cpu", atol=1e-11, **options):
    ours, theirs = qnodes(function, wires, backend, **options)
    assert_same(ours(*arguments), theirs(*arguments), atol)


def scramble(wires=range(5)):
    for k, wire in enumerate(wires):
        qml.Rot(0.3 + k, 0.5 + 0.4 * k, 1.1 - k, wire)
        qml.CRY(0.7, [wire, wires[(k + 1) % len(wires)]])


def loss_of(results):
    """A number that depends on the real and imaginary part of every value."""
    total = 0
    for k, result in enumerate(results if isinstance(results, list | tuple) else [results]):
        flat = qml.math.reshape(result, (-1,))
        factors = qml.math.convert_like(np.exp(1j * (k + np.arange(len(flat)) ** 2)), flat)
        total = total + qml.math.sum(qml.math.real(flat * factors))
    return total


def value_and_gradients(interface, qnode, *arrays, device="cpu"):
    """The loss and its gradient by each array, in torch's convention for complex ones."""

    def loss(*arguments):
        return loss_of(qnode(*arguments))

    if interface == "torch":
        tensors = [torch.tensor(array, requires_grad=True, device=device) for array in map(np.asarray, arrays)]
        value = loss(*tensors)
        return [value, *[gradient.resolve_conj() for gradient in torch.autograd.grad(value, tensors)]]
    if interface == "autograd":
        gradient = qml.grad(loss, argnums=list(range(len(arrays))))
        gradients = gradient(*map(qml.numpy.array, arrays))
        return [gradient.forward, *map(np.conj, gradients)]
    jax = import_jax()
    with jax.enable_x64(True):
        call = jax.value_and_grad(loss, range(len(arrays)))
        value, gradients = (jax.jit(call) if interface == "jax.jit" else call)(*map(jax.numpy.asarray, arrays))
        return [np.asarray(value), *map(np.conj, gradients)]


def value_and_slopes(qnode, x):
    """The loss and its finite differences, for the gradients that `default.qubit` loses."""
    slopes = [(loss_of(qnode(x + step)) - loss_of(qnode(x - step))) / 2e-6 for step in 1e-6 * np.eye(len(x))]
    assert np.abs(slopes).max() > 1e-3
    return [loss_of(qnode(x)), np.array(slopes)]


def assert_gradients_agree(interface, function, *arrays, wires=None, backend="cpu", atol=1e-10, **options):
    """The reference is `default.qubit` under torch, which is its quickest."""
    ours, theirs = qnodes(function, wires, backend, **options)
    expected = value_and_gradients("torch", qml.QNode(function, theirs.device), *arrays)
    assert max(np.abs(plain(gradient)).max() for gradient in expected[1:]) > 1e-3
    assert_same(value_and_gradients(interface, ours, *arrays, device=backend), expected, atol)
