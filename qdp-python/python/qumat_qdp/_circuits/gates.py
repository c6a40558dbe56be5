"""A circuit's gate methods. The gates' matrices are in the core."""

from collections.abc import Callable, Iterable
from typing import Self

from numpy.typing import ArrayLike

from qumat_qdp._circuits.builder import Builder, Gate, listed, unitary_gate
from qumat_qdp._circuits.expressions import Angle
from qumat_qdp._circuits.observables import parse_word
from qumat_qdp._errors import InvalidInputError


class GateMethods:
    """Each method adds one gate and returns the circuit. Qiskit's gates keep their names, arguments and matrices."""

    _builder: Builder

    def _add(self, name: str, angles: tuple[Angle, ...], *qubits: int) -> Self:
        self._builder.extend([Gate(name, angles, qubits)])
        return self

    def _add_made(self, name: str, make: Callable[[], Gate]) -> Self:
        try:
            gate = make()
        except InvalidInputError as error:
            raise self._builder.refusal(name, error) from None
        self._builder.extend([gate])
        return self

    def id(self, qubit: int) -> Self:
        """Apply the identity."""
        return self._add("id", (), qubit)

    def h(self, qubit: int) -> Self:
        """Apply the Hadamard gate."""
        return self._add("h", (), qubit)

    def x(self, qubit: int) -> Self:
        """Apply Pauli X."""
        return self._add("x", (), qubit)

    def y(self, qubit: int) -> Self:
        """Apply Pauli Y."""
        return self._add("y", (), qubit)

    def z(self, qubit: int) -> Self:
        """Apply Pauli Z."""
        return self._add("z", (), qubit)

    def s(self, qubit: int) -> Self:
        """Apply S, which is diag(1, i)."""
        return self._add("s", (), qubit)

    def sdg(self, qubit: int) -> Self:
        """Apply the inverse of S."""
        return self._add("sdg", (), qubit)

    def t(self, qubit: int) -> Self:
        """Apply T, which is diag(1, exp(iπ/4))."""
        return self._add("t", (), qubit)

    def tdg(self, qubit: int) -> Self:
        """Apply the inverse of T."""
        return self._add("tdg", (), qubit)

    def sx(self, qubit: int) -> Self:
        """Apply the square root of X whose eigenvalues are 1 and i."""
        return self._add("sx", (), qubit)

    def sxdg(self, qubit: int) -> Self:
        """Apply the inverse of `sx`."""
        return self._add("sxdg", (), qubit)

    def rx(self, theta: Angle, qubit: int) -> Self:
        """Apply exp(-i theta X/2)."""
        return self._add("rx", (theta,), qubit)

    def ry(self, theta: Angle, qubit: int) -> Self:
        """Apply exp(-i theta Y/2)."""
        return self._add("ry", (theta,), qubit)

    def rz(self, phi: Angle, qubit: int) -> Self:
        """Apply exp(-i phi Z/2)."""
        return self._add("rz", (phi,), qubit)

    def p(self, theta: Angle, qubit: int) -> Self:
        """Apply diag(1, exp(i theta))."""
        return self._add("p", (theta,), qubit)

    def r(self, theta: Angle, phi: Angle, qubit: int) -> Self:
        """Apply exp(-i theta (X cos phi + Y sin phi)/2)."""
        return self._add("r", (theta, phi), qubit)

    def u(self, theta: Angle, phi: Angle, lam: Angle, qubit: int) -> Self:
        """Apply P(lam), then RY(theta), then P(phi)."""
        return self._add("u", (theta, phi, lam), qubit)

    def rot(self, phi: Angle, theta: Angle, omega: Angle, qubit: int) -> Self:
        """Apply PennyLane's `Rot`: RZ(phi), then RY(theta), then RZ(omega)."""
        return self._add("rot", (phi, theta, omega), qubit)

    def cx(self, control_qubit: int, target_qubit: int) -> Self:
        """Apply X to the target where the control is 1."""
        return self._add("cx", (), control_qubit, target_qubit)

    def cy(self, control_qubit: int, target_qubit: int) -> Self:
        """Apply Y to the target where the control is 1."""
        return self._add("cy", (), control_qubit, target_qubit)

    def cz(self, control_qubit: int, target_qubit: int) -> Self:
        """Apply Z to the target where the control is 1."""
        return self._add("cz", (), control_qubit, target_qubit)

    def ch(self, control_qubit: int, target_qubit: int) -> Self:
        """Apply H to the target where the control is 1."""
        return self._add("ch", (), control_qubit, target_qubit)

    def cs(self, control_qubit: int, target_qubit: int) -> Self:
        """Apply S to the target where the control is 1."""
        return self._add("cs", (), control_qubit, target_qubit)

    def csdg(self, control_qubit: int, target_qubit: int) -> Self:
        """Apply the inverse of S to the target where the control is 1."""
        return self._add("csdg", (), control_qubit, target_qubit)

    def csx(self, control_qubit: int, target_qubit: int) -> Self:
        """Apply `sx` to the target where the control is 1."""
        return self._add("csx", (), control_qubit, target_qubit)

    def crx(self, theta: Angle, control_qubit: int, target_qubit: int) -> Self:
        """Apply RX(theta) to the target where the control is 1."""
        return self._add("crx", (theta,), control_qubit, target_qubit)

    def cry(self, theta: Angle, control_qubit: int, target_qubit: int) -> Self:
        """Apply RY(theta) to the target where the control is 1."""
        return self._add("cry", (theta,), control_qubit, target_qubit)

    def crz(self, theta: Angle, control_qubit: int, target_qubit: int) -> Self:
        """Apply RZ(theta) to the target where the control is 1."""
        return self._add("crz", (theta,), control_qubit, target_qubit)

    def cp(self, theta: Angle, control_qubit: int, target_qubit: int) -> Self:
        """Apply P(theta) to the target where the control is 1."""
        return self._add("cp", (theta,), control_qubit, target_qubit)

    def cu(self, theta: Angle, phi: Angle, lam: Angle, gamma: Angle, control_qubit: int, target_qubit: int) -> Self:
        """Apply exp(i gamma) U(theta, phi, lam) to the target where the control is 1."""
        return self._add("cu", (theta, phi, lam, gamma), control_qubit, target_qubit)

    def swap(self, qubit1: int, qubit2: int) -> Self:
        """Apply the exchange of two qubits."""
        return self._add("swap", (), qubit1, qubit2)

    def iswap(self, qubit1: int, qubit2: int) -> Self:
        """Apply the exchange of two qubits, times i where they differ."""
        return self._add("iswap", (), qubit1, qubit2)

    def dcx(self, qubit1: int, qubit2: int) -> Self:
        """Apply CX from the first qubit to the second, then CX back."""
        return self._add("dcx", (), qubit1, qubit2)

    def ecr(self, qubit1: int, qubit2: int) -> Self:
        """Apply the echoed cross-resonance gate, (X₁ - Y₁X₂)/√2."""
        return self._add("ecr", (), qubit1, qubit2)

    def rxx(self, theta: Angle, qubit1: int, qubit2: int) -> Self:
        """Apply exp(-i theta X₁X₂/2)."""
        return self._add("rxx", (theta,), qubit1, qubit2)

    def ryy(self, theta: Angle, qubit1: int, qubit2: int) -> Self:
        """Apply exp(-i theta Y₁Y₂/2)."""
        return self._add("ryy", (theta,), qubit1, qubit2)

    def rzz(self, theta: Angle, qubit1: int, qubit2: int) -> Self:
        """Apply exp(-i theta Z₁Z₂/2)."""
        return self._add("rzz", (theta,), qubit1, qubit2)

    def rzx(self, theta: Angle, qubit1: int, qubit2: int) -> Self:
        """Apply exp(-i theta Z₁X₂/2)."""
        return self._add("rzx", (theta,), qubit1, qubit2)

    def ccx(self, control_qubit1: int, control_qubit2: int, target_qubit: int) -> Self:
        """Apply X to the target where both controls are 1."""
        return self._add("ccx", (), control_qubit1, control_qubit2, target_qubit)

    def ccz(self, control_qubit1: int, control_qubit2: int, target_qubit: int) -> Self:
        """Apply Z to the target where both controls are 1."""
        return self._add("ccz", (), control_qubit1, control_qubit2, target_qubit)

    def cswap(self, control_qubit: int, target_qubit1: int, target_qubit2: int) -> Self:
        """Apply the exchange of the targets where the control is 1."""
        return self._add("cswap", (), control_qubit, target_qubit1, target_qubit2)

    def mcx(self, controls: Iterable[int], target: int) -> Self:
        """Apply X to the target where all the controls are 1."""
        return self._add_made("mcx", lambda: Gate("mcx", (), (*listed("controls", controls), target)))

    def mcp(self, angle: Angle, controls: Iterable[int], target: int) -> Self:
        """Apply P(angle) to the target where all the controls are 1."""
        return self._add_made("mcp", lambda: Gate("mcp", (angle,), (*listed("controls", controls), target)))

    def pauli_rotation(self, angle: Angle, word: str) -> Self:
        """Apply exp(-i angle P/2), where P is a Pauli word with its qubits written out, such as "X0 Z3"."""

        def make() -> Gate:
            letters = parse_word(word, self._builder.num_qubits)
            return Gate("pauli_rotation", (angle,), tuple(letters), word="".join(letters.values()))

        return self._add_made("pauli_rotation", make)

    def unitary(self, matrix: ArrayLike, qubits: Iterable[int]) -> Self:
        """Apply a unitary matrix to up to 10 qubits. The first is its indices' lowest bit.

        Args:
            matrix: Numbers, or expressions with a last axis for the real and the imaginary part.
            qubits: k of them take a matrix of 2**k rows.
        """
        return self._add_made("unitary", lambda: unitary_gate(matrix, listed("qubits", qubits)))

    def global_phase(self, angle: Angle) -> Self:
        """Multiply the state by exp(i angle)."""
        return self._add("global_phase", (angle,))
