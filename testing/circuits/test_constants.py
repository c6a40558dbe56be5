"""A value that torch, autograd or JAX differentiates never becomes a constant of a circuit."""

import numpy as np
import pytest

from qumat_qdp import Circuit, InvalidInputError, QdpEngine, features, weights

torch = pytest.importorskip("torch")
qml = pytest.importorskip("pennylane")

ONE, TWO = Circuit(1).rx(weights(), 0), Circuit(1).rx(weights(2).sum(), 0)


def expectation(circuit, *observables, **options):
    return QdpEngine(backend="cpu").expectation(None, circuit, *observables, **options)


def imported(function):
    return Circuit.from_pennylane(function, 1, wires=2)


def diagonal(t):
    return qml.math.stack([qml.math.stack([t, 0 * t]), qml.math.stack([0 * t, t])])


BINDINGS = {
    "bind": ONE.bind,
    "bind by name": lambda t: ONE.bind({"weights": t}),
    "bind a list": lambda t: TWO.bind([t, 0.5]),
}
USES = BINDINGS | {
    "an angle": lambda t: Circuit(1).rx(t, 0),
    "a matrix": lambda t: Circuit(1).unitary(diagonal(t), [0]),
    "a matrix's entry": lambda t: Circuit(1).unitary([[t, 0], [0, 1]], [0]),
    "a coefficient": lambda t: expectation(Circuit(1), [{"Z0": t}]),
    "an operator's coefficient": lambda t: expectation(Circuit(1), [qml.s_prod(t, qml.Z(0))]),
    "an operator's matrix": lambda t: expectation(Circuit(1), [qml.Hermitian(diagonal(t), 0)]),
    "the engine's weights": lambda t: expectation(ONE, weights=t),
    "a captured angle": lambda t: imported(lambda x: qml.IsingXY(t, [0, 1])),
    "a captured matrix": lambda t: imported(lambda x: qml.QubitUnitary(diagonal(t), 0)),
    "captured amplitudes": lambda t: imported(lambda x: qml.StatePrep(diagonal(t)[0], 0)),
    "a captured generator": lambda t: imported(lambda x: qml.evolve(qml.s_prod(t, qml.Z(0)), x[0])),
    "a captured observable": lambda t: imported(lambda x: qml.expval(qml.s_prod(t, qml.Z(0)))),
}


def with_a_tangent(use):
    with torch.autograd.forward_ad.dual_level():
        use(torch.autograd.forward_ad.make_dual(torch.tensor(1.0), torch.tensor(1.0)))


DERIVATIVES = {
    "requires_grad": lambda use: use(torch.tensor(1.0, requires_grad=True)),
    "a tangent": with_a_tangent,
    "torch.func": lambda use: torch.func.jacfwd(use)(torch.tensor(1.0)),
    "autograd": lambda use: qml.grad(use)(qml.numpy.array(1.0)),
    "JAX": lambda use: pytest.importorskip("jax").grad(use)(1.0),
}


@pytest.mark.parametrize("name", USES)
@pytest.mark.parametrize("derivative", DERIVATIVES)
def test_a_value_that_is_differentiated_is_refused(name, derivative):
    if derivative == "JAX" and name not in BINDINGS:
        pytest.importorskip("pennylane_plugin.support").import_jax()
    with pytest.raises(InvalidInputError, match="weights=" if name in BINDINGS else "its gradient|would drop"):
        DERIVATIVES[derivative](USES[name])


@pytest.mark.parametrize("derivative", ["requires_grad", "a tangent", "autograd"])
def test_so_is_one_inside_a_formula(derivative):
    with pytest.raises(InvalidInputError, match="its gradient"):
        DERIVATIVES[derivative](lambda t: Circuit(1).rx(features(1)[0] * t, 0))


@pytest.mark.parametrize("name", USES)
def test_a_constant_tensor_is_taken_for_its_value(name):
    np.testing.assert_equal(USES[name](torch.tensor(1.0, dtype=torch.float64)), USES[name](np.array(1.0)))


def test_trained_weights_can_be_bound_where_no_gradient_is_recorded():
    with torch.no_grad():
        assert ONE.bind(torch.nn.Parameter(torch.tensor(0.5))) == Circuit(1).rx(0.5, 0)
