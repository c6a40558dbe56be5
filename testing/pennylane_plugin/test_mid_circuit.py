"""Mid-circuit measurements, resets and postselection on the device."""

import numpy as np
import pytest
import torch

from qumat_qdp import InvalidInputError

qml = pytest.importorskip("pennylane")

from pennylane_plugin.support import assert_agree, assert_same, qnodes, value_and_gradients  # noqa: E402

with_each_library = pytest.mark.parametrize("interface", ["autograd", "torch", "jax.jit"])


def feedback(x, postselect=None):
    qml.RY(x, 0), qml.CRX(0.7, [0, 1])
    first = qml.measure(0, reset=True)
    qml.cond(first, qml.RX, qml.RY)(0.6, 1), qml.CNOT([1, 0])
    second = qml.measure(1, postselect=postselect)
    qml.cond(first + second == 1, qml.H)(0)
    return qml.probs([0]), qml.expval(qml.X(0)), qml.expval(2 * first - second), qml.probs(op=[second, first])


@pytest.mark.parametrize("postselect", [None, 1])
@pytest.mark.parametrize("x", [0.8, np.array([0.8, 2])], ids=["no batch", "two rows"])
def test_exact_results_are_default_qubit_s(x, postselect, backend):
    assert_agree(feedback, x, postselect, backend=backend)
    ours, theirs = qnodes(feedback, backend=backend)
    assert_same(qml.defer_measurements(ours)(x, postselect), theirs(x, postselect))


def test_outcomes_need_no_spare_wires():
    assert_same(qnodes(feedback, 2)[0](0.8), qnodes(feedback)[1](0.8))
    with pytest.raises(qml.exceptions.WireError):
        qnodes(feedback, 1)[0](0.8)


@pytest.mark.parametrize("postselect", [None, 1])
@pytest.mark.parametrize(
    "options",
    [
        {"shots": 20},
        {"shots": (5, 8)},
        {"shots": 20, "mcm_method": "deferred", "postselect_mode": "fill-shots"},
        {"shots": 500, "mcm_method": "tree-traversal"},
        {"mcm_method": "tree-traversal"},
    ],
    ids=str,
)
def test_each_method_gives_default_qubit_s_results(options, postselect):
    assert_agree(feedback, 2.0, postselect, **options)


def reset(w):
    qml.RY(w[0], 0), qml.CNOT([0, 1]), qml.measure(0, reset=True)
    return qml.expval(qml.Z(1))


def postselected(w):
    qml.RY(w[0], 0), qml.CNOT([0, 1]), qml.RY(w[1], 1), qml.measure(1, postselect=1)
    return qml.expval(qml.Z(0))


def empty_branch(w):
    qml.RY(w[0], 0), qml.RY(w[1], 1), qml.cond(qml.measure(0), qml.X)(1)
    return qml.expval(qml.Z(1))


@with_each_library
@pytest.mark.parametrize(
    ("function", "w", "value", "slopes"),
    [
        (reset, [0.7], 0.764842, [-0.644218]),
        (postselected, [0.9, 0.6], -0.418359, [-1.053169, 1.461058]),
        (empty_branch, [0, 0.4], 0.921061, [0, -0.389418]),
    ],
)
def test_gradients(interface, function, w, value, slopes, backend):
    results = value_and_gradients(interface, qnodes(function, 2, backend)[0], w, device=backend)
    assert_same(results, [value, np.array(slopes)], 1e-6)


@pytest.mark.parametrize("options", [{"diff_method": "parameter-shift"}, {"shots": 10}], ids=str)
def test_parameter_shift_is_refused_after_postselection(options):
    result = qnodes(postselected, 2, **options)[0](torch.tensor([2.0, 0.6], requires_grad=True))
    assert -1 <= result <= 1
    with pytest.raises(InvalidInputError, match="wrong gradient after postselection"):
        result.backward()


def test_postselecting_what_cannot_happen_is_refused(precision):
    with pytest.raises(InvalidInputError, match="probability 0"):
        qnodes(postselected, 2, precision=precision)[0]([np.pi, np.pi])
