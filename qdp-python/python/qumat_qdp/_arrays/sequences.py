"""The error for an array whose flattened rows do not fit, as when each sample is a sequence of steps."""

import contextlib
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

from qumat_qdp._errors import InvalidInputError, Message

if TYPE_CHECKING:
    from qumat_qdp import _native


def check_flattened_width(shape: Sequence[int], encoding: "_native.Encoding", num_qubits: int) -> None:
    """Refuse an array of three or more axes whose rows do not fit the encoding, and say that they were flattened."""
    if len(shape) < 3 or not all(shape):
        return
    shape, width, last = tuple(shape), math.prod(shape[1:]), shape[-1]
    try:
        return encoding.check_width(num_qubits, width)
    except InvalidInputError as error:
        refusal = error
    # This raises if the encoding itself is at fault, whatever the width.
    full_width = encoding.full_width(num_qubits)
    flattened = f"the axes after the first of the shape {shape} were flattened"
    reshape = f"reshape the data to (-1, {last}), and the result to ({', '.join(map(str, shape[:-1]))}, -1)"
    if last == full_width:
        cause = f"{encoding.name} takes {last} values per row, got {width}, since {flattened}"
        raise InvalidInputError(f"{cause}: to encode each step of a sequence, {reshape}")
    # Images whose lines happen to fit are more likely to need the further qubits.
    with contextlib.suppress(InvalidInputError):
        encoding.check_width(num_qubits, last)
        flattened += f"; if they are the steps of a sequence, {reshape}"
    raise InvalidInputError(Message(refusal, f" ({flattened})"))
