"""The fewest qubits that fit a file's rows."""

import contextlib
from typing import Any

from numpy.typing import NDArray

from qumat_qdp._arguments import MAX_QUBITS
from qumat_qdp._errors import InvalidInputError, Message
from qumat_qdp._native import Encoding


def takes_indices(encoding: Encoding, width: int) -> bool:
    """Return whether each row is the index of a basis state, so that its value decides, not its width."""
    return width == 1 and encoding.discrete_name == encoding.name


def for_indices(encoding: Encoding, indices: NDArray[Any]) -> int:
    """Return the qubits that the largest index needs."""
    encoding.check_rows(indices, MAX_QUBITS, 0)
    return max(1, int(indices.max()).bit_length())


def for_width(encoding: Encoding, width: int) -> int:
    """Return the fewest qubits that take rows of this width, or refuse it as the nearest number would."""
    if qubits := encoding.fewest_qubits(width):
        return qubits

    def is_enough(qubits: int) -> bool:
        with contextlib.suppress(InvalidInputError):
            return encoding.full_width(qubits) >= width
        return False

    nearest = next(filter(is_enough, range(1, MAX_QUBITS)), MAX_QUBITS)
    try:
        encoding.check_width(nearest, width)
    except InvalidInputError as error:
        cause = f"no number of qubits fits these rows (see --label and --columns). With {nearest}, "
        raise InvalidInputError(Message(cause, error)) from None
    return nearest
