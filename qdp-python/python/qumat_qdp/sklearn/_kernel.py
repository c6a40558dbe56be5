"""The fidelity kernel for the estimators that take a kernel of Gaussian processes."""

import dataclasses
from typing import Any

import numpy as np
from sklearn.gaussian_process.kernels import Hyperparameter, Kernel

from qumat_qdp._arrays.exchange import to_numpy
from qumat_qdp._arrays.sizes import check_room
from qumat_qdp._circuits.circuit import Circuit
from qumat_qdp._circuits.readouts import whole_density_spec
from qumat_qdp._encodings import EncodingMethod, native_encoding
from qumat_qdp._errors import InvalidInputError
from qumat_qdp._gram import gram
from qumat_qdp._gram.kernel import Tunable
from qumat_qdp._gram.rows import Rows, scale_factors
from qumat_qdp._gram.structure import CHECK, Job, kernel_qubits_and_method, structure_of
from qumat_qdp._host_calls import run
from qumat_qdp._placement import engine_for_host
from qumat_qdp.sklearn._derivatives import fill_derivatives
from qumat_qdp.sklearn._factors import shape_values, with_constants

_DIAGONAL_BYTES = 64 << 20


@dataclasses.dataclass(eq=False)
class FidelityGPKernel(Tunable, Kernel):  # type: ignore[misc]
    """k(x, y) = |<ψ(scale x)|ψ(scale y)>|² in float64, for Gaussian processes, `KernelPCA`, `KernelRidge`, `Nystroem`.

    They call it once for a whole matrix. It can be added to scikit-learn's kernels and multiplied by them.
    For a circuit with channels it is Tr(rho sigma).

    Args:
        num_qubits: As for `gram`, and so are `backend` and `max_memory`. A circuit needs none, and may be given in its
            place.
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

    def diag(self, X: Any) -> Any:
        """Return k(x, x) for each row: 1, or for a circuit with channels the purity of its state."""
        num_qubits, method = kernel_qubits_and_method(self.num_qubits, self.encoding_method)
        encoding = native_encoding(method)
        if not (isinstance(method, Circuit) and encoding.is_mixed):
            return np.ones(np.shape(X)[0])
        rows, engine = (
            Rows("x", X, encoding.takes_column, scale_factors(self.scale)),
            engine_for_host("float64", self.backend),
        )
        job = Job((len(rows), 1), engine.backend == "cuda", "float64")
        structure, purities = structure_of(method._spec, num_qubits, rows.width, job), np.ones(len(rows))
        mixed = [factor.shapes[0] for factor in structure.factors if factor.kind == "densities"]
        size = structure.amplitudes + sum(shape.members * 4**shape.num_qubits + len(shape.columns) for shape in mixed)
        budget = _DIAGONAL_BYTES if self.max_memory is None else min(self.max_memory, _DIAGONAL_BYTES)
        for span in rows.spans(max(1, budget // (32 * (size + rows.width)))):
            block = rows.on_host(span)
            matrices = run(engine, block, method, structure.readout or CHECK, None, 0, span.start)
            purities[span] = np.vecdot(matrices, matrices).real
            for shape in mixed:
                parts = shape_values(
                    engine, shape, whole_density_spec(shape.num_qubits), with_constants(structure, block)
                )
                purities[span] *= np.vecdot(parts, parts).prod(0)
        return purities

    def __call__(self, X: Any, Y: Any = None, eval_gradient: bool = False) -> Any:
        """Return the matrix and, with `eval_gradient`, its derivatives by each scale's logarithm as a last axis."""
        if eval_gradient and Y is not None:
            raise InvalidInputError("the gradient can only be evaluated when Y is None")
        num_qubits, method = kernel_qubits_and_method(self.num_qubits, self.encoding_method)
        options: dict[str, Any] = {"backend": self.backend, "max_memory": self.max_memory, "scale": self.scale}
        matrix = to_numpy(gram(X, Y, num_qubits=num_qubits, encoding_method=method, precision="float64", **options))
        if not eval_gradient:
            return matrix
        count = 0 if self.hyperparameter_scale.fixed else self.hyperparameter_scale.n_elements
        check_room(matrix.nbytes * (count + 1))
        gradient = np.empty((count, *matrix.shape))
        if count:
            rows = Rows("x", X, native_encoding(method).takes_column, scale_factors(self.scale))
            engine = engine_for_host("float64", self.backend)
            fill_derivatives(gradient, rows, num_qubits, method, engine, self.max_memory)
        return matrix, np.moveaxis(gradient, 0, 2)
