"""Expectation values as features."""

import dataclasses
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from qumat_qdp._arguments import chosen_seed, draw_count
from qumat_qdp._arrays.results import new_result
from qumat_qdp._circuits.circuit import Circuit
from qumat_qdp._circuits.observables import as_words
from qumat_qdp._circuits.readouts import expectation_spec
from qumat_qdp._encodings import EncodingMethod, native_encoding
from qumat_qdp._engine import QdpEngine
from qumat_qdp._errors import InvalidInputError
from qumat_qdp._gram.columns import column_names, refuse_unlike_columns
from qumat_qdp._gram.forms import check_rows
from qumat_qdp._gram.kernel import Tunable
from qumat_qdp._gram.rows import Rows, scale_factors
from qumat_qdp._gram.structure import (
    MOST_STATE_QUBITS,
    in_groups,
    kernel_qubits_and_method,
    qubits_past_states,
    structure_of,
)
from qumat_qdp._host_calls import run

_BLOCK_VALUES = 1 << 22
# `ZZFeatureMap` takes no fewer, even without pairs.
_GROUP_QUBITS = 2


@dataclasses.dataclass(eq=False, repr=False)
class PauliFeatures(Tunable, TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Turns each row into expectation values in its state. Before an RBF kernel, it is the projected quantum kernel.

    Args:
        encoding_method: An encoding's name, a feature map, or a circuit without unbound weights.
        num_qubits: By default a circuit's own, else the fewest that fit the rows. A product encoding may have more
            than 30, with the default observables.
        observables: A list, as `QdpEngine.expectation` takes it. The default is X, Y and Z of qubit 0, then of qubit 1,
            and so on.
        scale: The factor of every value, or a factor for each feature.
        precision: The dtype of the result, "float64" or "float32".
        backend: "cuda", "cpu" or "auto".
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
        if num_qubits is None and not isinstance(method, Circuit):
            if width == 1 and encoding.name in ("basis", "BasisEmbedding"):
                raise InvalidInputError("rows that are the index of a basis state need num_qubits")
            num_qubits = qubits_past_states(encoding, width) or encoding.fewest_qubits(width)
            if num_qubits is None:
                raise InvalidInputError(f"no number of qubits fits {encoding.name} to rows of {width} feature(s)")
        num_qubits = kernel_qubits_and_method(num_qubits, method)[0]
        if isinstance(method, Circuit) and method.weight_shapes:
            raise InvalidInputError("PauliFeatures has no weights: give it circuit.bind(values)")
        self._kind(num_qubits, width)
        if self.observables is not None:
            if num_qubits > MOST_STATE_QUBITS:
                raise InvalidInputError(f"past {MOST_STATE_QUBITS} qubits only the default observables can be measured")
            expectation_spec(self._circuit(num_qubits), self.observables)
        if self.trajectories is not None:
            draw_count("trajectories", self.trajectories)
        chosen_seed(self.seed)
        self.num_qubits_ = num_qubits
        return self

    def transform(self, X: Any) -> NDArray[np.floating]:
        """Return the expectation values, with the shape (rows, observables)."""
        check_is_fitted(self)
        rows, engine = self._rows(X, reset=False), QdpEngine(0, self.precision, self.backend)
        encoding, num_qubits = native_encoding(self.encoding_method), self.num_qubits_
        kind = self._kind(num_qubits, rows.width)
        # A qubit of a product state needs none of the others, and those past the row's end take the angle 0.
        is_product = kind == "product" or (kind == "basis" and rows.width == num_qubits > 1)
        by_group = is_product and self.observables is None
        circuit = self._circuit(_GROUP_QUBITS if by_group else num_qubits)
        observables = _each_axis(circuit.num_qubits) if self.observables is None else self.observables
        count = 3 * num_qubits if self.observables is None else len(circuit._observable_terms(observables))
        result: NDArray[np.floating] = new_result(None, (len(rows), count), engine.precision)[0]
        readout, seed = expectation_spec(circuit, observables, None, self.trajectories), chosen_seed(self.seed)
        for span in rows.spans(max(1, _BLOCK_VALUES // max(rows.width, num_qubits))):
            block = values = rows.on_host(span)
            if by_group:
                padded = np.pad(block, ((0, 0), (0, num_qubits - rows.width)))
                values = in_groups(padded, _GROUP_QUBITS).reshape(-1, _GROUP_QUBITS)
            try:
                means = run(engine, values, circuit, readout, None, seed, span.start)
            except InvalidInputError:
                # This names a bad value by its place among all the rows.
                check_rows(encoding, num_qubits, block, span.start)
                raise
            result[span] = means.reshape(len(block), -1)[:, :count]
        return result

    def get_feature_names_out(self, input_features: Any = None) -> NDArray[np.object_]:
        """Return each observable's name, such as "X0" or "0.5 Z0 Z1 + 2 X1"."""
        # This checks the given names against those that `fit` saw.
        OneToOneFeatureMixin.get_feature_names_out(self, input_features)
        check_is_fitted(self, "num_qubits_")
        if self.observables is None:
            return np.array(_each_axis(self.num_qubits_), object)
        terms = self._circuit(self.num_qubits_)._observable_terms(self.observables)
        sums = [as_words(one, self.num_qubits_) for one in terms]
        names = [" + ".join(word if size == 1 else f"{size:g} {word}" for word, size in one.items()) for one in sums]
        return np.array([name or "0" for name in names], object)

    def _rows(self, X: Any, reset: bool) -> Rows:
        rows = Rows("X", validate_data(self, X, reset=reset, accept_sparse="csr"), False, scale_factors(self.scale))
        if np.ndim(self.scale) and len(self.scale) > 1:
            refuse_unlike_columns(column_names(X), column_names(self.scale), "scale")
        return rows

    def _kind(self, num_qubits: int, width: int) -> str:
        """Return the kind of the states, or say why rows of this width do not fit."""
        encoding = native_encoding(self.encoding_method)
        if not encoding.is_mixed:
            return structure_of(encoding, num_qubits, width).kind
        # A kernel's limit on the qubits does not hold here, since no density matrix is read out.
        encoding.check_width(num_qubits, width)
        return "mixed"

    def _circuit(self, num_qubits: int) -> Circuit:
        method = self.encoding_method
        return method if isinstance(method, Circuit) else Circuit(num_qubits, start=method)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "num_qubits_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float32" if self.precision == "float32" else "float64"]
        return tags


def _each_axis(num_qubits: int) -> list[str]:
    return [f"{axis}{qubit}" for qubit in range(num_qubits) for axis in "XYZ"]
