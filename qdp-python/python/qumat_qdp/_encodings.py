"""What `encoding_method` may be, and its native form."""

import functools
from typing import TYPE_CHECKING, Any, TypeAlias

from qumat_qdp._arguments import qubit_count
from qumat_qdp._errors import InvalidInputError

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
    def _spec(self) -> str:
        raise NotImplementedError


EncodingMethod: TypeAlias = str | FeatureMap | CircuitBase


def qubits_and_method(num_qubits: Any, encoding_method: EncodingMethod) -> tuple[int, EncodingMethod]:
    """Return a call's `num_qubits` and `encoding_method`. A circuit needs no number, and may stand in its place."""
    if isinstance(num_qubits, CircuitBase):
        if not isinstance(encoding_method, str) or encoding_method != "amplitude":
            raise InvalidInputError(f"a circuit is the encoding, so encoding_method cannot be {encoding_method!r}")
        return num_qubits.num_qubits, num_qubits
    if not isinstance(encoding_method, CircuitBase):
        if num_qubits is None:
            raise InvalidInputError("num_qubits must be an integer from 1 to 30, got None: only a circuit needs none")
        return qubit_count(num_qubits), encoding_method
    if num_qubits is not None and qubit_count(num_qubits) != encoding_method.num_qubits:
        raise InvalidInputError(f"num_qubits is {num_qubits}, but the circuit has {encoding_method.num_qubits} qubits")
    return encoding_method.num_qubits, encoding_method


def spec_of(encoding_method: EncodingMethod) -> str:
    """Return the text that stands for an encoding: its name in lower case, or else its JSON."""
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
    return parse_spec(spec_of(encoding_method))


@functools.lru_cache(maxsize=256)
def parse_spec(spec: str) -> "_native.Encoding":
    """Return the core's form of what `spec_of` gave."""
    from qumat_qdp import _native

    return _native.Encoding(spec)
