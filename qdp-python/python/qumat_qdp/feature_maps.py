"""PennyLane's and Qiskit's feature maps, with their arguments, qubit order and global phase.

A feature map is an immutable value that stands wherever an encoding's name does. The number of qubits is given where
it is used. PennyLane's wire 0 is the highest bit of an amplitude's index, and Qiskit's qubit 0 is the lowest.
"""

import dataclasses
import functools
import itertools
import json
import math
import numbers
from collections.abc import Sequence
from typing import Any, TypeVar

from qumat_qdp._arguments import MAX_CIRCUIT_QUBITS, flag, whole_number
from qumat_qdp._encodings import FeatureMap
from qumat_qdp._errors import InvalidInputError, Message, Option

__all__ = [
    "AmplitudeEmbedding",
    "AngleEmbedding",
    "BasisEmbedding",
    "IQPEmbedding",
    "RawFeatureVector",
    "ZFeatureMap",
    "ZZFeatureMap",
]

_ENTANGLEMENTS = ("full", "linear", "reverse_linear", "circular", "pairwise", "sca")
# A circuit holds no more gates than this.
_MOST_PAIRS = 1_000_000
_Map = TypeVar("_Map", bound=type)


class _Value(FeatureMap):
    """A frozen dataclass that keeps its checked arguments as plain, hashable values."""

    def _keep(self, **arguments: object) -> None:
        for name, value in arguments.items():
            object.__setattr__(self, name, value)

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return type(self), dataclasses.astuple(self)  # type: ignore[call-overload]


def _refuses_qiskit_s_order(kind: _Map) -> _Map:
    """Qiskit's first two arguments are the number of qubits and `reps`, so a call that may be Qiskit's is refused."""
    initialise = vars(kind)["__init__"]

    @functools.wraps(initialise)
    def checked(self: Any, *arguments: Any, **keywords: Any) -> None:
        # A pickle gives every argument, and its second is never an integer.
        if "feature_dimension" in keywords or (
            arguments and all(isinstance(argument, numbers.Integral) for argument in arguments[:2])
        ):
            raise InvalidInputError(
                f"{kind.__name__} takes no number of qubits, which Qiskit has as its first argument: give num_qubits "
                f"where the map is used, and the other arguments by name, as in {kind.__name__}(reps=2)"
            )
        initialise(self, *arguments, **keywords)

    kind.__init__ = checked  # type: ignore[misc]
    return kind


@dataclasses.dataclass(frozen=True)
class AngleEmbedding(_Value):
    """PennyLane's `AngleEmbedding`: a rotation by x_k of wire k. Wires past the row's end stay |0>.

    Args:
        rotation: The axis, "X", "Y" or "Z".
    """

    rotation: str = "X"

    def __post_init__(self) -> None:
        if not isinstance(self.rotation, str) or self.rotation not in ("X", "Y", "Z"):
            raise InvalidInputError(f"rotation must be 'X', 'Y' or 'Z', got {self.rotation!r}")
        self._keep(_spec=_json("AngleEmbedding", rotation=self.rotation))


@dataclasses.dataclass(frozen=True)
class AmplitudeEmbedding(_Value):
    """PennyLane's `AmplitudeEmbedding`: the row, real or complex, over its norm.

    Args:
        pad_with: The number that fills a row up to 2**num_qubits values. As in PennyLane, it turns `normalize` on.
        normalize: Whether a row may have any norm. If not, one whose norm is not within 1e-5 of 1 is refused.
    """

    pad_with: complex | None = None
    normalize: bool = False

    def __post_init__(self) -> None:
        pad = None if self.pad_with is None else _finite("pad_with", self.pad_with, numbers.Complex)
        parts, normalize = None if pad is None else (pad.real, pad.imag), flag("normalize", self.normalize)
        spec = _json("AmplitudeEmbedding", pad_with=parts, normalize=normalize)
        self._keep(pad_with=pad, normalize=normalize, _spec=spec)


@dataclasses.dataclass(frozen=True)
class BasisEmbedding(_Value):
    """PennyLane's `BasisEmbedding`: the basis state of a row of `num_qubits` bits, or of a row of one index."""

    def __post_init__(self) -> None:
        self._keep(_spec=_json("BasisEmbedding"))


@dataclasses.dataclass(frozen=True)
class IQPEmbedding(_Value):
    """PennyLane's `IQPEmbedding`: H and RZ(x_k) on each wire, then MultiRZ(x_j x_k) on each pair.

    Args:
        n_repeats: How often that layer is applied, from 1 to 1000.
        pattern: The pairs of wires; None is all pairs. A pair counts as often as it is listed, up to 255 times.
    """

    n_repeats: int = 1
    pattern: Sequence[Sequence[int]] | None = None

    def __post_init__(self) -> None:
        repeats = _repetitions("n_repeats", self.n_repeats)
        pairs = None if self.pattern is None else _pairs("pattern", self.pattern, "None")
        spec = _json("IQPEmbedding", n_repeats=repeats, pattern="full" if pairs is None else pairs)
        self._keep(n_repeats=repeats, pattern=pairs, _spec=spec)


@_refuses_qiskit_s_order
@dataclasses.dataclass(frozen=True)
class ZFeatureMap(_Value):
    """Qiskit's `z_feature_map`: H and P(alpha x_k) on each qubit.

    Args:
        reps: How often that layer is applied, from 1 to 1000. Give it by name: Qiskit has the qubits in this place.
        alpha: The factor of every angle.
    """

    reps: int = 2
    alpha: float = 2.0

    def __post_init__(self) -> None:
        reps, alpha = _repetitions("reps", self.reps), _finite("alpha", self.alpha, numbers.Real)
        self._keep(reps=reps, alpha=alpha, _spec=_json("ZFeatureMap", reps=reps, alpha=alpha))


@_refuses_qiskit_s_order
@dataclasses.dataclass(frozen=True)
class ZZFeatureMap(_Value):
    """Qiskit's `zz_feature_map`: H and P(alpha x_k) on each qubit, then CX, P(alpha (π - x_j)(π - x_k)), CX per pair.

    Args:
        reps: How often that layer is applied, from 1 to 1000. Give it by name: Qiskit has the qubits in this place.
        entanglement: "full" is all pairs. "linear", "reverse_linear" and "pairwise" are each (k, k+1). "circular" and
            "sca" add (n-1, 0) if n > 2. In a list of pairs, (j, k) equals (k, j), and a pair counts as often as it is
            listed, up to 255 times.
        alpha: The factor of every angle.
    """

    reps: int = 2
    entanglement: str | Sequence[Sequence[int]] = "full"
    alpha: float = 2.0

    def __post_init__(self) -> None:
        reps, alpha = _repetitions("reps", self.reps), _finite("alpha", self.alpha, numbers.Real)
        pairs = self.entanglement
        if not (isinstance(pairs, str) and pairs in _ENTANGLEMENTS):
            pairs = _pairs("entanglement", pairs, f"one of {_ENTANGLEMENTS}")
        spec = _json("ZZFeatureMap", reps=reps, entanglement=pairs, alpha=alpha)
        self._keep(reps=reps, entanglement=pairs, alpha=alpha, _spec=spec)


@dataclasses.dataclass(frozen=True)
class RawFeatureVector(_Value):
    """Qiskit's `raw_feature_vector`: a row of 2**num_qubits values, real or complex, over its norm."""

    def __post_init__(self) -> None:
        self._keep(_spec=_json("RawFeatureVector"))


def _json(name: str, **fields: object) -> str:
    return json.dumps({"name": name, **fields})


# What `torch.compiler.assume_constant_result` does, without importing torch: a map may then be made in compiled code.
_json._dynamo_marked_constant = True  # type: ignore[attr-defined]


def _repetitions(name: str, value: object) -> int:
    return whole_number(name, value, 1, 1000)


def _finite(name: str, value: Any, kind: type) -> Any:
    """Return `value` as a float if its type is real, else as a complex number."""
    number: Any = value
    if isinstance(value, bool) or not isinstance(value, kind) or not abs(number) < math.inf:
        wanted = "a finite real number" if kind is numbers.Real else "a finite number"
        raise InvalidInputError(Message(Option(name), f" must be {wanted}, got {value!r}"))
    return float(number) if isinstance(value, numbers.Real) else complex(number)


def _pairs(name: str, value: Any, alternative: str) -> tuple[tuple[int, int], ...]:
    try:
        pairs = None if isinstance(value, str) else [(j, k) for j, k in itertools.islice(value, _MOST_PAIRS + 1)]
    except (TypeError, ValueError):
        pairs = None
    if pairs is None:
        raise InvalidInputError(f"{name} must be {alternative}, or a list of pairs like [(0, 1)], got {value!r}")
    if len(pairs) > _MOST_PAIRS:
        raise InvalidInputError(f"{name} has more than {_MOST_PAIRS:,} pairs: a pair may be listed at most 255 times")
    qubit, last = f"a qubit in {name}", MAX_CIRCUIT_QUBITS - 1
    pairs = [(whole_number(qubit, j, 0, last), whole_number(qubit, k, 0, last)) for j, k in pairs]
    for j, k in pairs:
        if j == k:
            raise InvalidInputError(f"the pair ({j}, {k}) in {name} must name two different qubits")
    return tuple(pairs)
