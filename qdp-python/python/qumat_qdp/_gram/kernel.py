"""The fidelity kernel as an object that scikit-learn can clone and tune, without importing it."""

import dataclasses
import math
import numbers
from typing import Any, Self

import numpy as np

from qumat_qdp._arrays.sizes import check_room_for_copy
from qumat_qdp._arrays.tensors import is_torch_tensor
from qumat_qdp._circuits.circuit import Circuit
from qumat_qdp._encodings import EncodingMethod, FeatureMap, native_encoding, qubits_and_method
from qumat_qdp._errors import InvalidInputError, naming
from qumat_qdp._gram import gram
from qumat_qdp._gram.rows import as_array
from qumat_qdp._pickles import Versioned, public

_OF_THE_MAP = "encoding_method__"


@public
@dataclasses.dataclass(eq=False)
class FidelityKernel(Versioned):
    """k(x, y) = |<ψ(scale x)|ψ(scale y)>|², for `SVC(kernel=...)`.

    A search sets its arguments as `kernel__scale` and so on, and a feature map's as `kernel__encoding_method__reps`.
    As in scikit-learn, its own are checked when they are used.

    Args:
        num_qubits: From 1 to 30. A circuit needs none, and may be given in its place.
        encoding_method: An encoding's name, a feature map, or a circuit without unbound weights.
        scale: The factor of every value, which sets the kernel's bandwidth.
        precision: As for `gram`, like `backend` and `max_memory`.
    """

    num_qubits: int | Circuit | None = None
    encoding_method: EncodingMethod = "amplitude"
    scale: float = 1.0
    _: dataclasses.KW_ONLY
    precision: str = "float32"
    backend: str = "auto"
    max_memory: int | None = None

    def __call__(self, x: Any, y: Any = None) -> Any:
        """Return the matrix that `gram` does; for two single samples, as `pairwise_kernels` gives them, a float."""
        if not isinstance(self.scale, numbers.Real) or not math.isfinite(self.scale):
            raise InvalidInputError(f"scale must be a finite real number, got {self.scale!r}")
        left = self._scaled("x", x)
        right = left if y is None or y is x else self._scaled("y", y)
        matrix = gram(left, right, **{name: value for name, value in self.get_params(False).items() if name != "scale"})
        is_pair = y is not None and left.ndim == right.ndim == 1 and matrix.shape == (1, 1)
        return float(matrix[0, 0]) if is_pair else matrix

    def _scaled(self, name: str, data: Any) -> Any:
        as_column = native_encoding(qubits_and_method(self.num_qubits, self.encoding_method)[1]).takes_column
        with naming(name):
            array = as_array(data, as_column)
        if self.scale == 1:
            return array
        # In the data's own type, integers would wrap and narrow floats would round the angles.
        is_complex = "complex" in str(array.dtype)
        check_room_for_copy(array, 32 if is_complex else 16)
        if is_torch_tensor(array):
            return (array.cdouble() if is_complex else array.double()) * float(self.scale)
        return array * np.float64(self.scale)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the arguments by name, and if `deep` those of a feature map too."""
        inner = _arguments(self.encoding_method) if deep and isinstance(self.encoding_method, FeatureMap) else {}
        return _arguments(self) | {_OF_THE_MAP + name: value for name, value in inner.items()}

    def set_params(self, **params: Any) -> Self:
        """Change some arguments, and return this kernel."""
        changed = dataclasses.replace(self, **{name: params[name] for name in params.keys() & _arguments(self)})
        known = changed.get_params()
        if unknown := [name for name in params if name not in known]:
            raise InvalidInputError(f"FidelityKernel has no parameter {unknown[0]!r}: use one of {', '.join(known)}")
        if inner := {name.removeprefix(_OF_THE_MAP): params[name] for name in params if name.startswith(_OF_THE_MAP)}:
            feature_map: Any = changed.encoding_method
            changed.encoding_method = dataclasses.replace(feature_map, **inner)
        vars(self).update(vars(changed))
        return self


def _arguments(value: Any) -> dict[str, Any]:
    return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
