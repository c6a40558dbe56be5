"""The fidelity kernel as an object that scikit-learn can clone and tune, without importing it."""

import dataclasses
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from qumat_qdp._arrays.exchange import to_numpy
from qumat_qdp._arrays.tensors import is_torch_tensor
from qumat_qdp._circuits.circuit import Circuit
from qumat_qdp._encodings import EncodingMethod, FeatureMap
from qumat_qdp._errors import InvalidInputError
from qumat_qdp._gram import gram
from qumat_qdp._gram.rows import Rows
from qumat_qdp._pickles import Versioned, public

_OF_THE_MAP = "encoding_method__"


class Tunable(Versioned):
    """scikit-learn's parameters for a dataclass: its fields, and those of the feature map that is one of them."""

    encoding_method: EncodingMethod

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the arguments by name, and if `deep` those of a feature map too."""
        inner = _arguments(self.encoding_method) if deep and isinstance(self.encoding_method, FeatureMap) else {}
        return _arguments(self) | {_OF_THE_MAP + name: value for name, value in inner.items()}

    def set_params(self, **params: Any) -> Self:
        """Change some arguments, and return this object."""
        changed: Any = self
        changed = dataclasses.replace(changed, **{name: params[name] for name in params.keys() & _arguments(self)})
        known = changed.get_params()
        if unknown := [name for name in params if name not in known]:
            raise InvalidInputError(
                f"{type(self).__name__} has no parameter {unknown[0]!r}: use one of {', '.join(known)}"
            )
        if inner := {name.removeprefix(_OF_THE_MAP): params[name] for name in params if name.startswith(_OF_THE_MAP)}:
            changed.encoding_method = dataclasses.replace(changed.encoding_method, **inner)
        vars(self).update(vars(changed))
        return self


@public
@dataclasses.dataclass(eq=False)
class FidelityKernel(Tunable):
    """k(x, y) = |<ψ(scale x)|ψ(scale y)>|², for `SVC(kernel=...)` and Qiskit's `QSVC(quantum_kernel=...)`.

    For a circuit with channels it is Tr(rho sigma).
    A search sets its arguments as `kernel__scale` and so on, and a feature map's as `kernel__encoding_method__reps`.
    As in scikit-learn, its own are checked when they are used.

    Args:
        num_qubits: As for `gram`. A circuit needs none, and may be given in its place.
        encoding_method: An encoding's name, a feature map, or a circuit without unbound weights.
        scale: The factor of every value, or a factor for each feature. It sets the kernel's bandwidth.
        precision: As for `gram`, and so are `backend` and `max_memory`.
    """

    num_qubits: int | Circuit | None = None
    encoding_method: EncodingMethod = "amplitude"
    scale: Any = 1.0
    _: dataclasses.KW_ONLY
    precision: str = "float32"
    backend: str = "auto"
    max_memory: int | None = None

    def __call__(self, x: Any, y: Any = None) -> Any:
        """Return the matrix, as a tensor for a tensor and else in NumPy; for two single samples, a float.

        Single samples are what `pairwise_kernels` gives to a plain callable.
        """
        matrix = gram(x, y, **_arguments(self))
        if y is not None and matrix.shape == (1, 1) and all(len(Rows("x", side, False).shape) == 1 for side in (x, y)):
            return float(matrix[0, 0])
        return matrix if is_torch_tensor(matrix) else to_numpy(matrix)

    def evaluate(self, x_vec: Any, y_vec: Any = None) -> NDArray[np.floating]:
        """Return the matrix as a NumPy array of two axes, as Qiskit's kernels do."""
        # `PegasosQSVC` starts without support vectors.
        if y_vec is not None and np.shape(y_vec)[:1] == (0,):
            return np.empty((len(x_vec) if np.ndim(x_vec) > 1 else 1, 0))
        return to_numpy(gram(x_vec, y_vec, **_arguments(self)))


def _arguments(value: Any) -> dict[str, Any]:
    return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
