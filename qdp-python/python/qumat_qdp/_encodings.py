"""What `encoding_method` may be, and its native form."""

import functools
import weakref
from typing import TYPE_CHECKING, Any, TypeAlias

from qumat_qdp._arguments import MAX_QUBITS, circuit_qubit_count, qubit_count
from qumat_qdp._errors import InvalidInputError, Message, Option

if TYPE_CHECKING:
    from qumat_qdp import _native

_NAMES = ("amplitude", "angle", "basis", "phase", "iqp", "iqp-z")


class FeatureMap:
    """The base of the classes in `qumat_qdp.feature_maps`."""

    # The JSON object that the core's `Encoding` is parsed from. torch.compile guards on a plain attribute.
    _spec: str


class CircuitBase:
    """The base of `Circuit`, which is an encoding that knows its number of qubits."""

    @property
    def num_qubits(self) -> int:
        raise NotImplementedError

    @property
    def weight_shapes(self) -> dict[str, tuple[int, ...]]:
        raise NotImplementedError

    @property
    def _spec(self) -> str:
        raise NotImplementedError


EncodingMethod: TypeAlias = str | FeatureMap | CircuitBase


def qubits_and_method(num_qubits: Any, encoding_method: EncodingMethod) -> tuple[int, EncodingMethod]:
    """Return a call's `num_qubits` and `encoding_method`. A circuit needs no number, and may stand in its place."""
    if type(num_qubits) is int and 1 <= num_qubits <= MAX_QUBITS and not isinstance(encoding_method, CircuitBase):
        return num_qubits, encoding_method
    if isinstance(num_qubits, CircuitBase):
        if not isinstance(encoding_method, str) or encoding_method != "amplitude":
            raise InvalidInputError(f"a circuit is the encoding, so encoding_method cannot be {encoding_method!r}")
        return num_qubits.num_qubits, num_qubits
    if not isinstance(encoding_method, CircuitBase):
        if num_qubits is None:
            raise InvalidInputError(
                f"num_qubits must be an integer from 1 to {MAX_QUBITS}, got None: only a circuit needs none"
            )
        return qubit_count(num_qubits), encoding_method
    if num_qubits is not None and circuit_qubit_count(num_qubits) != encoding_method.num_qubits:
        raise InvalidInputError(
            Message(Option("num_qubits"), f" is {num_qubits}, but the circuit has {encoding_method.num_qubits} qubits")
        )
    return encoding_method.num_qubits, encoding_method


def state_qubits_and_method(num_qubits: Any, encoding_method: EncodingMethod) -> tuple[int, EncodingMethod]:
    """As `qubits_and_method`, for a call that gives states."""
    num_qubits, encoding_method = qubits_and_method(num_qubits, encoding_method)
    if num_qubits > MAX_QUBITS:
        # The core words the refusal.
        encoding = native_encoding(encoding_method)
        encoding.output_width(num_qubits, encoding.full_width(num_qubits), None)
    return num_qubits, encoding_method


def spec_of(encoding_method: EncodingMethod) -> str:
    """Return the text that stands for an encoding: its name in lower case, or else JSON."""
    if isinstance(encoding_method, str):
        if (name := encoding_method.lower()) in _NAMES:
            return name
        raise InvalidInputError(
            f"unknown encoding {encoding_method!r}: use one of {', '.join(_NAMES)}, or a feature map"
        )
    if isinstance(encoding_method, (FeatureMap, CircuitBase)):
        return encoding_method._spec
    if isinstance(encoding_method, type) and issubclass(encoding_method, FeatureMap):
        raise InvalidInputError(f"encoding_method is a class: give an instance, as in {encoding_method.__name__}()")
    raise InvalidInputError(
        f"encoding_method must be a name or a map from qumat_qdp.feature_maps, or a Circuit, got {encoding_method!r}"
    )


def native_encoding(encoding_method: EncodingMethod) -> "_native.Encoding":
    """Return the core's form of an encoding, or refuse an unknown one."""
    # A small batch takes microseconds, so the usual kinds skip some calls.
    if type(encoding_method) is str:
        return _named(encoding_method)
    if isinstance(encoding_method, FeatureMap):
        return _recent_short(encoding_method._spec).encoding
    return parse_spec(spec_of(encoding_method))


@functools.lru_cache(maxsize=32)
def _named(name: str) -> "_native.Encoding":
    return parse_spec(spec_of(name))


def parse_spec(spec: str) -> "_native.Encoding":
    """Return the core's form of what `spec_of` gave."""
    return held_spec(spec).encoding


def held_spec(spec: str) -> "Spec":
    """As `shared_spec`, and hold it for a while."""
    return (_recent_short if len(spec) < 1 << 18 else _recent_long)(spec)


def refuse_discrete_rows(spec: str) -> None:
    """Refuse the gradient of rows that only choose a basis state."""
    if name := discrete_name(spec):
        raise InvalidInputError(
            f"{name} takes discrete values, so it has no gradient: detach the tensor, or stop its gradient"
        )


def discrete_name(spec: str) -> str | None:
    """Return the name of the basis encoding that alone reads the rows, if one does."""
    return parse_spec(spec).discrete_name


class Spec:
    """A text and the core's encoding of it, which keeps its executables while this is held."""

    def __init__(self, text: str, encoding: "_native.Encoding") -> None:
        self.text, self.encoding = text, encoding
        # What the torch operators have worked out for recent calls.
        self.calls: dict[object, Any] = {}


def shared_spec(text: str, encoding: "_native.Encoding | None" = None) -> Spec:
    """Return the `Spec` that all who hold this text share. Given the text's `encoding`, it need not be parsed."""
    from qumat_qdp import _native

    return _HELD.get(text) or _HELD.setdefault(text, Spec(text, encoding or _native.Encoding(text)))


_HELD: "weakref.WeakValueDictionary[str, Spec]" = weakref.WeakValueDictionary()
# A circuit holds its own. Its text may be tens of megabytes, so few long ones outlast their circuits.
_recent_short, _recent_long = (functools.lru_cache(count)(shared_spec) for count in (256, 2))
