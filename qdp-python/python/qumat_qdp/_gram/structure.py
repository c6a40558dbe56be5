"""The least of an encoding's states that fidelities depend on. Product states need none, so they may pass 30 qubits."""

import contextlib
import numbers
import sys
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from qumat_qdp._arguments import MAX_QUBITS, whole_number
from qumat_qdp._arrays.tensors import is_torch_tensor
from qumat_qdp._circuits.builder import run_while_tracing
from qumat_qdp._circuits.readouts import MAX_MATRIX_QUBITS, whole_density_spec
from qumat_qdp._encodings import CircuitBase, EncodingMethod, parse_spec, qubits_and_method, spec_of
from qumat_qdp._errors import InvalidInputError, Message, Option

if TYPE_CHECKING:
    from qumat_qdp import _native

MOST_STATE_QUBITS = MAX_QUBITS
MOST_PRODUCT_QUBITS = 1 << 16
# Each qubit's rounding error adds to a product's, so a product of more is worked out in float64.
MOST_FLOAT32_FACTORS = 64


class Structure(NamedTuple):
    """What the rows of one width become."""

    kind: str
    """One of "basis", "product", "dense", "entangled" and "mixed"."""
    amplitudes: int = 0
    """For the last three kinds, how many amplitudes, or entries of a density matrix, stand for a state."""
    pad: complex = 0
    pads: int = 0
    """How many amplitudes of a dense state are a `pad` other than 0. A single one stands for them all."""
    readout: str = ""
    """What gives the density matrix of a mixed state."""

    @property
    def qubits(self) -> int:
        """The fewest qubits that have so many amplitudes or entries."""
        return max(1, (self.amplitudes - 1).bit_length() // (2 if self.readout else 1))


def kernel_qubits_and_method(num_qubits: Any, method: EncodingMethod) -> tuple[int, EncodingMethod]:
    """As `qubits_and_method`, with more qubits for the product encodings."""
    is_many = isinstance(num_qubits, (int, numbers.Integral)) and int(num_qubits) > MOST_STATE_QUBITS
    if not is_many or isinstance(method, CircuitBase):
        return qubits_and_method(num_qubits, method)
    if not _takes_many_qubits(spec_of(method)):
        cause = f" must be an integer from 1 to {MOST_STATE_QUBITS} for {method!r}, got {num_qubits}: "
        remedy = "only a product encoding, such as 'angle', takes more"
        raise InvalidInputError(Message(Option("num_qubits"), cause, remedy))
    return whole_number("num_qubits", num_qubits, 1, MOST_PRODUCT_QUBITS), method


@run_while_tracing
def _takes_many_qubits(spec: str) -> bool:
    return qubits_past_states(parse_spec(spec), MOST_PRODUCT_QUBITS) is not None


def qubits_past_states(encoding: "_native.Encoding", width: int) -> int | None:
    """Return the qubits that rows of this width need, if no state has so many but each depends on one value alone."""
    if MOST_STATE_QUBITS < width <= MOST_PRODUCT_QUBITS:
        with contextlib.suppress(InvalidInputError):
            kind = encoding.structure(MOST_STATE_QUBITS, MOST_STATE_QUBITS)[0]
            return width if kind in ("product", "basis") else None
    return None


def structure_of(encoding: "_native.Encoding", num_qubits: int, width: int) -> Structure:
    """Return the structure of an encoding's states, or say why rows of this width do not fit it."""
    if num_qubits > MOST_STATE_QUBITS or qubits_past_states(encoding, width):
        takes_fewer = encoding.name == "AngleEmbedding"
        if not (1 <= width <= num_qubits if takes_fewer else width == num_qubits):
            cause = f"{encoding.name} expects {'at most ' * takes_fewer}{num_qubits} values per row, got {width}"
            fewest = qubits_past_states(encoding, width) or encoding.fewest_qubits(width)
            raise InvalidInputError(Message(cause, ": use ", Option("num_qubits", str(fewest))) if fewest else cause)
        return Structure(encoding.structure(2, 2)[0])
    kind, real, imag = encoding.structure(num_qubits, width)
    if encoding.is_mixed:
        if num_qubits > MAX_MATRIX_QUBITS:
            raise InvalidInputError(
                f"a circuit with channels is compared by its density matrices, so it may have {MAX_MATRIX_QUBITS} "
                f"qubits, got {num_qubits}"
            )
        return Structure("mixed", 4**num_qubits, readout=whole_density_spec(num_qubits))
    if kind == "dense":
        pads = (1 << num_qubits) - width if real or imag else 0
        return Structure(kind, width + bool(pads), complex(real, imag), pads)
    # A map that has no pairs only because it has one qubit would gain some in a group.
    if kind == "entangled" or (kind == "product" and num_qubits == 1):
        return Structure("entangled", 1 << num_qubits)
    return Structure(kind)


def as_real(densities: Any) -> Any:
    """Return real values whose dot products are Tr(rho sigma), for an array or tensor of density matrices.

    The real part is symmetric and the imaginary part antisymmetric, so their sum loses nothing.
    """
    return densities.real + densities.imag


def in_groups(rows: Any, size: int) -> Any:
    """Return an array or tensor of rows with the shape (rows, groups, size).

    Zeros fill the last group. Their qubits are the same in every row, so they have no effect on a fidelity.
    """
    if missing := -rows.shape[1] % size:
        if is_torch_tensor(rows):
            rows = sys.modules["torch"].nn.functional.pad(rows, (0, missing))
        else:
            rows = np.pad(rows, ((0, 0), (0, missing)))
    return rows.reshape(rows.shape[0], rows.shape[1] // size, size)
