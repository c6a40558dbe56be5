"""What `encoding_method` may be, and its native form."""

import functools
from typing import TYPE_CHECKING, TypeAlias

from qumat_qdp._errors import InvalidInputError

if TYPE_CHECKING:
    from qumat_qdp import _native

_NAMES = ("amplitude", "angle", "basis", "phase", "iqp", "iqp-z")


class FeatureMap:
    """The base of the classes in `qumat_qdp.feature_maps`."""

    # The JSON object that the core's `Encoding` is parsed from. torch.compile guards on a plain attribute.
    _spec: str


EncodingMethod: TypeAlias = str | FeatureMap


def spec_of(encoding_method: EncodingMethod) -> str:
    """Return the text that stands for an encoding: its name in lower case, or a feature map's JSON."""
    if isinstance(encoding_method, str):
        if encoding_method.lower() in _NAMES:
            return encoding_method.lower()
        raise InvalidInputError(
            f"unknown encoding {encoding_method!r}: use one of {', '.join(_NAMES)}, or a feature map"
        )
    if isinstance(encoding_method, FeatureMap):
        return encoding_method._spec
    if isinstance(encoding_method, type) and issubclass(encoding_method, FeatureMap):
        raise InvalidInputError(f"encoding_method is a class: give an instance, as in {encoding_method.__name__}()")
    raise InvalidInputError(
        f"encoding_method must be a name or a map from qumat_qdp.feature_maps, got {encoding_method!r}"
    )


def native_encoding(encoding_method: EncodingMethod) -> "_native.Encoding":
    """Return the core's form of an encoding, or refuse an unknown one."""
    return parse_spec(spec_of(encoding_method))


@functools.lru_cache(maxsize=256)
def parse_spec(spec: str) -> "_native.Encoding":
    """Return the core's form of what `spec_of` gave."""
    from qumat_qdp import _native

    return _native.Encoding(spec)
