"""A circuit's methods for noise, resets and measurements."""

from collections.abc import Iterable, Mapping
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from qumat_qdp._arguments import flag
from qumat_qdp._circuits.builder import Gate, listed
from qumat_qdp._circuits.constants import as_constant
from qumat_qdp._circuits.expressions import Angle
from qumat_qdp._circuits.gates import GateMethods
from qumat_qdp._circuits.observables import parse_word
from qumat_qdp._errors import InvalidInputError

# A circuit's numbers are finite, and nothing decays within this lifetime either.
_ENDLESS = 1e300


class ChannelMethods(GateMethods):
    """Operations that are not unitary. A rate is a number or an expression, like an angle."""

    def depolarize(self, p: Angle, qubits: int | Iterable[int]) -> Self:
        """Replace the qubits' state by the fully mixed one with probability `p`, as in Qiskit."""
        return self._add_made("depolarize", lambda: Gate("depolarize", (p,), tuple(listed("qubits", qubits))))

    def pauli_error(self, probabilities: Mapping[str, Angle]) -> Self:
        """Apply one of some Pauli words, such as "Z0 Z1", each with its probability, or else nothing."""
        return self._add_made("pauli_error", lambda: _pauli_error(probabilities, self._builder.num_qubits))

    def amplitude_damp(self, gamma: Angle, qubit: int, excited: Angle = 0) -> Self:
        """Let the qubit decay with probability `gamma`, toward the state that is 1 with probability `excited`."""
        return self._add("amplitude_damp", (gamma, excited), qubit)

    def phase_damp(self, gamma: Angle, qubit: int) -> Self:
        """Shrink the qubit's X and Y by the square root of 1 - `gamma`."""
        return self._add("phase_damp", (gamma,), qubit)

    def relax(self, t1: Angle, t2: Angle, time: Angle, qubit: int, excited: Angle = 0) -> Self:
        """Relax for `time`, toward the state that is 1 with probability `excited`. `t2` is up to 2 `t1`."""
        return self._add_made("relax", lambda: relax_gate(t1, t2, time, qubit, excited))

    def kraus(self, matrices: Iterable[ArrayLike], qubits: Iterable[int]) -> Self:
        """Apply the channel of constant Kraus matrices to up to 3 qubits. The first is their indices' lowest bit."""
        return self._add_made("kraus", lambda: kraus_gate(matrices, listed("qubits", qubits)))

    def readout_error(self, p1_given_0: Angle, p0_given_1: Angle, qubit: int) -> Self:
        """Misread the qubit with these probabilities, in each later measurement and in each read-out."""
        return self._add("readout_error", (p1_given_0, p0_given_1), qubit)

    def reset(self, qubit: int) -> Self:
        """Put the qubit into |0>."""
        return self._add("reset", (), qubit)

    def measure(self, qubit: int, postselect: int | None = None) -> int:
        """Measure the qubit, which may be used again, and return the number of the bit that holds the outcome.

        Args:
            qubit: It is measured in the computational basis.
            postselect: If this is 0 or 1, only the runs with that outcome count.
        """

        def make() -> Gate:
            return Gate(
                "measure", (), (qubit,), postselect=None if postselect is None else flag("postselect", postselect)
            )

        return self._add_made("measure", make)._builder.num_bits - 1


def _pauli_error(probabilities: Mapping[str, Angle], num_qubits: int) -> Gate:
    if not isinstance(probabilities, Mapping):
        raise InvalidInputError(f"it takes words and their probabilities, as in {{'X0': 0.01}}, got {probabilities!r}")
    words = [parse_word(word, num_qubits) for word in probabilities]
    qubits = tuple(sorted({qubit for word in words for qubit in word}))
    letters = "".join(word.get(qubit, "I") for word in words for qubit in qubits)
    return Gate("pauli_error", tuple(probabilities.values()), qubits, word=letters)


def relax_gate(t1: Angle, t2: Angle, time: Angle, qubit: int, excited: Angle) -> Gate:
    """Return the gate of `ChannelMethods.relax`, whose lifetimes may be infinite."""
    t1, t2 = (_ENDLESS if isinstance(lifetime, float) and lifetime == np.inf else lifetime for lifetime in (t1, t2))
    return Gate("relax", (t1, t2, time, excited), (qubit,))


def kraus_gate(matrices: Iterable[ArrayLike], qubits: list[int]) -> Gate:
    """Return the gate of constant Kraus matrices, whose lowest bit is the first qubit."""
    constants = [
        as_constant(matrix, "detach it, or use a channel with rates") for matrix in listed("matrices", matrices)
    ]
    try:
        entries = np.asarray(constants, np.complex128)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InvalidInputError(f"the matrices must hold constant numbers, all in one shape: {error}") from None
    size = 2 ** len(qubits)
    if entries.shape[1:] != (size, size):
        raise InvalidInputError(f"the matrices must have the shape (count, {size}, {size}), got {entries.shape}")
    return Gate("kraus", (), tuple(qubits), matrix=tuple(entries.ravel().tolist()))
