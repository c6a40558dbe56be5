"""The fidelity kernel for the estimators that take a kernel of Gaussian processes."""

import dataclasses
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.gaussian_process.kernels import Hyperparameter, Kernel, NormalizedKernelMixin

from qumat_qdp._arrays.exchange import to_numpy
from qumat_qdp._arrays.sizes import check_room
from qumat_qdp._circuits.circuit import Circuit
from qumat_qdp._encodings import EncodingMethod
from qumat_qdp._errors import InvalidInputError, Message
from qumat_qdp._gram import gram
from qumat_qdp._gram.kernel import Tunable
from qumat_qdp._gram.rows import scale_factors

# A central difference of the fourth order, as multiples of the step and their weights. At this step, rounding costs
# about 1e-11 and truncation (step * angles)**4 / 30 of the derivative.
_STENCIL = {1: 8 / 12, -1: -8 / 12, 2: -1 / 12, -2: 1 / 12}
_STEP = 2.0**-14


@dataclasses.dataclass(eq=False)
class FidelityGPKernel(Tunable, NormalizedKernelMixin, Kernel):  # type: ignore[misc]
    """k(x, y) = |<ψ(scale x)|ψ(scale y)>|² in float64, for Gaussian processes, `KernelPCA`, `KernelRidge`, `Nystroem`.

    They call it once for a whole matrix. It can be added to scikit-learn's kernels and multiplied by them.

    Args:
        num_qubits: As for `gram`, like `backend` and `max_memory`. A circuit needs none, and may be given in its place.
        encoding_method: An encoding's name, a feature map, or a circuit without unbound weights.
        scale: The factor of every value, or a factor for each feature. A Gaussian process fits its logarithm.
        scale_bounds: The least and the greatest scale that such a fit may reach, or "fixed".
    """

    __module__ = "qumat_qdp.sklearn"

    num_qubits: int | Circuit | None = None
    encoding_method: EncodingMethod = "amplitude"
    scale: Any = 1.0
    _: dataclasses.KW_ONLY
    scale_bounds: Any = (1e-5, 1e5)
    backend: str = "auto"
    max_memory: int | None = None

    @property
    def hyperparameter_scale(self) -> Any:
        """The scale, as scikit-learn describes what it may fit."""
        return Hyperparameter("scale", "numeric", self.scale_bounds, int(np.size(self.scale)))

    def is_stationary(self) -> bool:
        """Return False: in general a fidelity depends on more than the difference of two rows."""
        return False

    def __call__(self, X: Any, Y: Any = None, eval_gradient: bool = False) -> Any:
        """Return the matrix and, with `eval_gradient`, its derivatives by the logarithm of each scale as a last axis.

        The derivatives are central differences, which take four more matrices for each scale.
        """
        if not eval_gradient:
            return self._matrix(X, Y, self.scale)
        if Y is not None:
            raise InvalidInputError("the gradient can only be evaluated when Y is None")
        matrix = self._matrix(X, None, self.scale)
        count = 0 if self.hyperparameter_scale.fixed else self.hyperparameter_scale.n_elements
        check_room(matrix.nbytes * (count + 1))
        factors, gradient = scale_factors(self.scale), np.zeros((count, *matrix.shape))
        for index, derivative in enumerate(gradient):
            for steps, weight in _STENCIL.items():
                moved = np.ones(1) if factors is None else factors.copy()
                moved[index] *= math.exp(steps * _STEP)
                try:
                    # Taking the matrix off first leaves an entry that does not move, such as the diagonal's, at 0.
                    derivative += (self._matrix(X, None, moved) - matrix) * (weight / _STEP)
                except InvalidInputError as error:
                    cause = "the scale cannot be fitted, so use scale_bounds='fixed'. With a slightly different one, "
                    raise InvalidInputError(Message(cause, error)) from None
        return matrix, np.moveaxis(gradient, 0, 2)

    def _matrix(self, x: Any, y: Any, scale: Any) -> NDArray[np.float64]:
        matrix = gram(
            x,
            y,
            num_qubits=self.num_qubits,  # type: ignore[arg-type]
            encoding_method=self.encoding_method,
            precision="float64",
            backend=self.backend,
            max_memory=self.max_memory,
            scale=scale,
        )
        return to_numpy(matrix)
