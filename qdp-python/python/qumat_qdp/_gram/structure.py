"""The least of an encoding's states that fidelities depend on, as the core's compiler chooses it."""

import numbers
from typing import Any, NamedTuple

from qumat_qdp import _native
from qumat_qdp._arguments import MAX_QUBITS, circuit_qubit_count
from qumat_qdp._circuits.readouts import whole_density_spec
from qumat_qdp._encodings import CircuitBase, EncodingMethod, held_spec, qubits_and_method, shared_spec

CHECK = '{"expectation": {"observables": [[[1.0, 0, 0]]], "shots": null}}'
"""The read-out of the identity, which is 1 for a good row and needs no state."""

# Each part's rounding error adds to a product's, so more are multiplied in float64.
_MOST_FLOAT32_PARTS = 16
_MOST_FLOAT32_SITES = 2048
_MOST_KEPT = 32


class Job(NamedTuple):
    """A matrix that is to be made, as far as that decides what is quickest."""

    lengths: tuple[int, int]
    """The rows of each side. The second is 0 if the first is compared with itself."""
    is_on_gpu: bool
    precision: str
    has_weights_by_row: bool = False
    calls: float = 1.0
    """How many times as long as `gram` the caller takes over each call, beside its products of states."""
    passes: float = 1.0
    """The same for its passes over the entries."""
    chains: float = 1.0
    """The same for chains."""


class Shape(NamedTuple):
    """A small circuit, whose states or density matrices are those of some parts, or of some sites of a chain."""

    spec: str
    num_qubits: int
    members: int
    columns: tuple[int, ...]
    """For each member in turn, the inputs that are its features. They are a row, the weights, and the constants."""
    first_column: int | None
    """That of the columns, if they follow each other."""
    scales: tuple[float, ...]
    """In a chain, the factor that makes each member's state its tensor."""


class Factor(NamedTuple):
    """Some independent parts of a circuit, whose fidelities are multiplied."""

    kind: str
    """One of "states", "densities" and "chain". Only a chain has several shapes."""
    shapes: tuple[Shape, ...]
    chain: str = ""
    """Where the sites lie in a row, which holds each shape's members in turn."""
    is_long: bool = False
    """Whether float32 would miss the error bound."""


class Structure(NamedTuple):
    """What the rows of one width become."""

    kind: str
    """One of "basis", "dense", "entangled", "mixed" and "factors"."""
    amplitudes: int = 0
    """For the middle three kinds, how many amplitudes, or entries of a density matrix, stand for a state."""
    pad: complex = 0
    pads: int = 0
    """How many amplitudes of a dense state are a `pad` other than 0. A single one stands for them all."""
    readout: str = ""
    """What gives the density matrix of a mixed state."""
    constants: tuple[float, ...] = ()
    circuit: str = ""
    """With factors, the encoding as a circuit. Reading out `CHECK` names what is wrong with a bad row."""
    checks_rows: bool = True
    """Whether the factors refuse all the rows that it does."""
    factors: tuple[Factor, ...] = ()

    @property
    def qubits(self) -> int:
        """The fewest qubits that have so many amplitudes or entries."""
        return max(1, (self.amplitudes - 1).bit_length() // (2 if self.readout else 1))


def kernel_qubits_and_method(num_qubits: Any, method: EncodingMethod) -> tuple[int, EncodingMethod]:
    """As `qubits_and_method`, where an encoding may have as many qubits as a circuit."""
    is_many = isinstance(num_qubits, (int, numbers.Integral)) and int(num_qubits) > MAX_QUBITS
    if is_many and not isinstance(method, CircuitBase):
        return circuit_qubit_count(num_qubits), method
    return qubits_and_method(num_qubits, method)


def structure_of(spec: str, num_qubits: int, width: int, job: Job) -> Structure:
    """Return the quickest structure of an encoding's states, or say why rows of this width have none."""
    return timed_structure(spec, num_qubits, width, job)[0]


def timed_structure(spec: str, num_qubits: int, width: int, job: Job) -> tuple[Structure, _native.Estimate]:
    """As `structure_of`, with the time that the matrix takes if it and the rows are on the host."""
    x, y = map(_rounded_down, job.lengths)
    held, key = held_spec(spec), (num_qubits, width, x, y, job[1:])
    if (kept := held.calls.get(key)) is None:
        structure, estimate = _chosen(spec, num_qubits, width, (x + y, x * (y or x / 2), *job[1:]))
        # Each keeps its executables for as long as it is held.
        specs = [shared_spec(shape.spec) for factor in structure.factors for shape in factor.shapes]
        if len(held.calls) >= _MOST_KEPT:
            held.calls.clear()
        kept = held.calls[key] = (structure, estimate), specs
    found: tuple[Structure, _native.Estimate] = kept[0]
    return found


def whole_structure(num_qubits: int, is_mixed: bool) -> Structure:
    """Return the structure of whole states, or of whole density matrices."""
    if is_mixed:
        return Structure("mixed", 4**num_qubits, readout=whole_density_spec(num_qubits))
    return Structure("entangled", 1 << num_qubits)


def _rounded_down(length: int) -> int:
    """Keep two bits, so that matrices of about the same size share a structure. A smaller one favours whole states."""
    dropped = max(0, length.bit_length() - 2)
    return length >> dropped << dropped


def _chosen(spec: str, num_qubits: int, width: int, job: tuple[Any, ...]) -> tuple[Structure, _native.Estimate]:
    encoding = held_spec(spec).encoding
    kind, (real, imag), fields, estimate = _native.structure_of(encoding, num_qubits, width, job)
    if kind == "dense":
        pads = (1 << num_qubits) - width if real or imag else 0
        return Structure(kind, width + bool(pads), complex(real, imag), pads), estimate
    if fields is None:
        return Structure(kind) if kind == "basis" else whole_structure(num_qubits, encoding.is_mixed), estimate
    given, constants, circuit, checks_rows = fields
    parts, factors = sum(shapes[0][2] for _, chain, _, shapes in given if not chain), []
    for own_kind, chain, bond, own_shapes in given:
        shapes = tuple(_shape(*shape) for shape in own_shapes)
        # Only the encodings without entanglement keep one bound at any width.
        sites = sum(shape.members for shape in shapes) if bond == 1 else 0
        is_long = sites > _MOST_FLOAT32_SITES if chain else parts > _MOST_FLOAT32_PARTS
        factors.append(Factor(own_kind, shapes, chain, is_long))
    return Structure(kind, 0, 0, 0, "", tuple(constants), circuit or spec, checks_rows, tuple(factors)), estimate


def _shape(spec: str, num_qubits: int, members: int, columns: list[int], scales: list[float]) -> Shape:
    first = columns[0] if columns else 0
    is_run = columns == list(range(first, first + len(columns)))
    return Shape(spec, num_qubits, members, tuple(columns), first if is_run else None, tuple(scales))


def inputs_of(xp: Any, rows: Any, others: list[Any]) -> Any:
    """Return what the shapes read: the rows, and then arrays that have a row for each or one for all."""
    if not others:
        return rows
    return xp.concatenate([rows, *[xp.broadcast_to(one, (rows.shape[0], one.shape[-1])) for one in others]], 1)


def rows_of(shape: Shape, inputs: Any, take: Any) -> Any:
    """Return a row for each member of each row, from an array or a tensor. `take` gives the columns that it is told."""
    count, first = len(shape.columns), shape.first_column
    own = take(inputs, shape.columns) if first is None else inputs[:, first : first + count]
    return own.reshape(inputs.shape[0] * shape.members, count // shape.members)


def as_real(densities: Any) -> Any:
    """Return real values whose dot products are Tr(rho sigma), for an array or tensor of density matrices.

    The real part is symmetric and the imaginary part antisymmetric, so their sum loses nothing.
    """
    return densities.real + densities.imag
