"""An encoding as the start of a circuit, which may have more qubits than a state."""

import contextlib
import math

from qumat_qdp._arguments import MAX_QUBITS
from qumat_qdp._circuits.circuit import Circuit
from qumat_qdp._encodings import EncodingMethod, native_encoding
from qumat_qdp._errors import InvalidInputError


def fewest_start_qubits(method: EncodingMethod, width: int) -> int | None:
    """Return the fewest qubits on which an encoding takes rows of this width, if any number does."""
    if qubits := native_encoding(method).fewest_qubits(width):
        return qubits
    # A row has a value for each qubit, and perhaps one for each pair too.
    for qubits in width, math.isqrt(2 * width):
        with contextlib.suppress(InvalidInputError):
            if Circuit(qubits, start=method)._builder.row_width == width:
                return qubits
    return None


def check_start_width(method: EncodingMethod, num_qubits: int, width: int) -> None:
    """Refuse rows of a width that an encoding on so many qubits, or a circuit, does not take."""
    # Alone, an encoding gives its name in the error.
    encoding = native_encoding(method if num_qubits <= MAX_QUBITS else Circuit(num_qubits, start=method))
    encoding.check_width(num_qubits, width)
