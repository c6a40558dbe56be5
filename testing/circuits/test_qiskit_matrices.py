"""Qiskit's operations whose definitions only approximate their matrices, and resets at the start."""

import numpy as np
import pytest

from circuits.generate import random_unitary
from qumat_qdp import Circuit, InvalidInputError, QdpEngine

pytest.importorskip("qiskit")

from qiskit import QuantumCircuit
from qiskit.circuit import Gate, Parameter, library
from qiskit.quantum_info import SparseObservable, SparsePauliOp, Statevector
from qiskit.synthesis import QDrift, SuzukiTrotter

from circuits.test_qiskit import scrambled

pytestmark = pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")

T = Parameter("t")
MIXED = SparsePauliOp(["XX", "ZI", "IZ"])


def ising(n):
    bonds = [("ZZ", [k, k + 1], 1 + k / 7) for k in range(n - 1)]
    return SparsePauliOp.from_sparse_list(bonds + [("XY"[k % 2], [k], 0.6) for k in range(n)], n)


class Rough(Gate):
    """RY, whose definition is a little off."""

    def __init__(self, angle, error=0.1):
        super().__init__("rough", 1, [angle])
        self.error = error

    def __array__(self, dtype=None, copy=None):
        return library.RYGate(float(self.params[0])).to_matrix()

    def _define(self):
        self.definition = QuantumCircuit(1).compose(library.RYGate(self.params[0] + self.error))


def assert_as_statevector(qc, backend):
    x = np.random.default_rng(2).uniform(-2, 2, (2, qc.num_parameters))
    states = QdpEngine(precision="float64", backend=backend).encode(x if x.size else None, Circuit.from_qiskit(qc))
    for state, row in zip(states.to_numpy(), x, strict=False):
        np.testing.assert_allclose(state, Statevector(qc.assign_parameters(row)).data, rtol=0, atol=1e-12)


evolved = library.PauliEvolutionGate
EVOLUTIONS = {
    "two qubits": lambda t: evolved(MIXED, t),
    "a list": lambda t: evolved([MIXED, SparsePauliOp(["YZ", "II", "XX"], [0.3, 2, 0])], t),
    "another formula": lambda t: evolved(MIXED, t, synthesis=SuzukiTrotter(reps=2)),
    "a random formula": lambda t: evolved(SparsePauliOp(["XX", "YY"], [1, -0.4]), t, synthesis=QDrift(seed=1)),
    "projectors": lambda t: evolved(SparseObservable.from_list([("0+", 1), ("rZ", 0.5)]), t),
    "six qubits": lambda t: evolved(ising(6), t),
    "groups": lambda t: evolved(SparsePauliOp(["IXIZ", "IZII", "YIII", "XIXI", "IIIZ", "IIXZ"], range(1, 7)), t),
    "controlled": lambda t: evolved(MIXED, t).control(2, ctrl_state=1),
    "in a block": lambda t: QuantumCircuit(2).compose(evolved(MIXED, t)).to_gate().inverse(),
    "a matrix": lambda t: library.HamiltonianGate(ising(5).to_matrix(), t),
}


@pytest.mark.parametrize("time", [0.8, 2 * T - 0.3], ids=["constant", "symbolic"])
@pytest.mark.parametrize("name", EVOLUTIONS)
def test_an_evolution_is_the_exact_exponential(backend, name, time):
    assert_as_statevector(scrambled(EVOLUTIONS[name](time)), backend)


def test_modifiers_and_the_user_s_own_matrix(backend):
    wide = library.UnitaryGate(random_unitary(np.random.default_rng(0), 5))
    block = QuantumCircuit(5).compose(evolved(ising(5), 0.7)).to_gate()
    for op in (
        block.control(1, ctrl_state=0, annotated=True).inverse(annotated=True),
        wide.power(0.3, annotated=True),
        library.UnitaryGate(np.eye(64)[::-1]),
        Rough(0.4),
        Rough(T, error=0),
    ):
        assert_as_statevector(scrambled(op), backend)
    with pytest.raises(InvalidInputError, match=r"rough: its matrix may not be .* decompose it"):
        Circuit.from_qiskit(scrambled(Rough(T)))


def test_only_terms_that_are_linked_count_towards_the_limit():
    qc = QuantumCircuit(11).compose(evolved(ising(11), T))
    with pytest.raises(InvalidInputError, match=r"PauliEvolution: .* span 11 qubits.*decompose"):
        Circuit.from_qiskit(qc)
    assert_as_statevector(qc.decompose(), "cpu")
    fields = SparsePauliOp.from_sparse_list([(axis, [k], 1) for k in range(14) for axis in "XZ"], 14)
    values = QdpEngine(precision="float64").expectation(
        None, Circuit.from_qiskit(QuantumCircuit(14).compose(evolved(fields, 0.5)))
    )
    np.testing.assert_allclose(values, np.full((1, 14), np.cos(0.5 * 2**0.5) ** 2), atol=1e-12)


NEARLY_EVEN = 1 + 1e-6 * np.random.default_rng(0).normal(size=8)


@pytest.mark.parametrize("state", ["r-1", 6, NEARLY_EVEN, [0, 0, 0, 1j, 0, -2, 1e-9, 3 - 1j]], ids=range(4))
def test_qubits_without_gates_may_be_reset_or_initialized(backend, state):
    qc = QuantumCircuit(5)
    qc.reset(range(5)), qc.ry(T, 1), qc.barrier(), qc.reset(3)
    qc.initialize(state, [4, 0, 2], normalize=np.ndim(state) == 1), qc.cx(0, 1)
    assert_as_statevector(qc, backend)
