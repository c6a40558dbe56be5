"""Expectation values as features."""

import dataclasses
import functools
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from qumat_qdp._arguments import chosen_seed, circuit_qubit_count, draw_count
from qumat_qdp._arrays.results import new_result
from qumat_qdp._circuits.circuit import Circuit
from qumat_qdp._circuits.observables import as_words
from qumat_qdp._circuits.readouts import bloch_spec, expectation_spec
from qumat_qdp._circuits.starts import check_start_width, fewest_start_qubits
from qumat_qdp._encodings import EncodingMethod, native_encoding, qubits_and_method
from qumat_qdp._errors import InvalidInputError
from qumat_qdp._gram.columns import column_names, refuse_unlike_columns
from qumat_qdp._gram.kernel import Tunable
from qumat_qdp._gram.rows import Rows, scale_factors
from qumat_qdp._host_calls import run
from qumat_qdp._placement import engine_for_host

_BLOCK_VALUES = 1 << 22


@dataclasses.dataclass(eq=False, repr=False)
class PauliFeatures(Tunable, TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Turns each row into expectation values in its state. Before an RBF kernel, it is the projected quantum kernel.

    Args:
        encoding_method: An encoding's name, a feature map, or a circuit without unbound weights.
        num_qubits: By default a circuit's own, else the fewest that fit the rows. There may be up to 65,536, if
            each Pauli word depends on at most 30.
        observables: A list, as `QdpEngine.expectation` takes it. The default is X, Y and Z of qubit 0, then of qubit 1,
            and so on.
        scale: The factor of every value, or a factor for each feature.
        precision: The dtype of the result, "float64" or "float32".
        backend: "cuda", "cpu", or "auto" for whichever should be quicker at each call.
        trajectories: As for `QdpEngine.expectation`, and so is `seed`.

    Attributes:
        num_qubits_: The number of qubits in use.
    """

    __module__ = "qumat_qdp.sklearn"

    encoding_method: EncodingMethod
    num_qubits: int | None = None
    observables: Any = None
    scale: Any = 1.0
    _: dataclasses.KW_ONLY
    precision: str = "float64"
    backend: str = "auto"
    trajectories: int | None = None
    seed: int | None = None

    def fit(self, X: Any, y: Any = None) -> Self:
        """Check the arguments, and note the number and the names of the features. Nothing is learnt."""
        width, method = self._rows(X, reset=True).width, self.encoding_method
        encoding, num_qubits = native_encoding(method), self.num_qubits
        if isinstance(method, Circuit):
            num_qubits = qubits_and_method(num_qubits, method)[0]
            if method.weight_shapes:
                raise InvalidInputError("PauliFeatures has no weights: give it circuit.bind(values)")
        elif num_qubits is None:
            if width == 1 and encoding.name in ("basis", "BasisEmbedding"):
                raise InvalidInputError("rows that are the index of a basis state need num_qubits")
            if (num_qubits := fewest_start_qubits(method, width)) is None:
                raise InvalidInputError(f"no number of qubits fits {encoding.name} to rows of {width} feature(s)")
        check_start_width(method, num_qubits := circuit_qubit_count(num_qubits), width)
        if self.observables is not None:
            expectation_spec(self._circuit(num_qubits), self.observables)
        if self.trajectories is not None:
            draw_count("trajectories", self.trajectories)
        chosen_seed(self.seed)
        self.num_qubits_ = num_qubits
        return self

    def transform(self, X: Any) -> NDArray[np.floating]:
        """Return the expectation values, with the shape (rows, observables)."""
        check_is_fitted(self)
        rows, engine = self._rows(X, reset=False), engine_for_host(self.precision, self.backend)
        circuit, seed = self._circuit(self.num_qubits_), chosen_seed(self.seed)
        if self.observables is None:
            readout, count = bloch_spec(circuit, self.trajectories), 3 * circuit.num_qubits
        else:
            readout, count = expectation_spec(circuit, self.observables, None, self.trajectories), len(self.observables)
        result: NDArray[np.floating] = new_result(None, (len(rows), count), engine.precision)[0]
        for span in rows.spans(max(1, _BLOCK_VALUES // max(rows.width, circuit.num_qubits))):
            run(engine, rows.on_host(span), circuit, readout, None, seed, span.start, result[span])
        return result

    def get_feature_names_out(self, input_features: Any = None) -> NDArray[np.object_]:
        """Return each observable's name, such as "X0" or "0.5 Z0 Z1 + 2 X1"."""
        # This checks the given names against those that `fit` saw.
        OneToOneFeatureMixin.get_feature_names_out(self, input_features)
        check_is_fitted(self, "num_qubits_")
        if self.observables is None:
            return np.array([f"{axis}{qubit}" for qubit in range(self.num_qubits_) for axis in "XYZ"], object)
        terms = self._circuit(self.num_qubits_)._observable_terms(self.observables)
        sums = [as_words(one, self.num_qubits_) for one in terms]
        names = [" + ".join(word if size == 1 else f"{size:g} {word}" for word, size in one.items()) for one in sums]
        return np.array([name or "0" for name in names], object)

    def _rows(self, X: Any, reset: bool) -> Rows:
        rows = Rows("X", validate_data(self, X, reset=reset, accept_sparse="csr"), False, scale_factors(self.scale))
        if np.ndim(self.scale) and len(self.scale) > 1:
            refuse_unlike_columns(column_names(X), column_names(self.scale), "scale")
        return rows

    def _circuit(self, num_qubits: int) -> Circuit:
        method = self.encoding_method
        return method if isinstance(method, Circuit) else _started(num_qubits, method)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "num_qubits_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float32" if self.precision == "float32" else "float64"]
        return tags


# A circuit keeps its executables and its read-outs.
@functools.lru_cache(8)
def _started(num_qubits: int, method: EncodingMethod) -> Circuit:
    return Circuit(num_qubits, start=method)
