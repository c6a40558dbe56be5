"""A grid search that computes each kernel matrix once."""

import math
import pickle
import time
from numbers import Real
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.stats import rankdata
from sklearn.base import clone, is_classifier
from sklearn.gaussian_process.kernels import Kernel, NormalizedKernelMixin
from sklearn.model_selection import GridSearchCV, ParameterGrid, check_cv

from qumat_qdp._arrays.exchange import to_numpy
from qumat_qdp._errors import InvalidInputError
from qumat_qdp._gram.kernel import FidelityKernel
from qumat_qdp._pickles import Versioned

Candidate = dict[str, Any]


class KernelGridSearchCV(Versioned, GridSearchCV):  # type: ignore[misc]
    """scikit-learn's `GridSearchCV`, with one matrix for each setting of the kernel.

    Every fold, and every value of the other parameters, takes its entries from that matrix, and so does the final fit.
    The arguments and the results are those of `GridSearchCV`. The estimator must have a parameter `kernel` that may be
    "precomputed", as `SVC`, `SVR` and `KernelRidge` do. A candidate whose kernel is a name, such as "rbf", is searched
    in the usual way.
    """

    __module__ = "qumat_qdp.sklearn"

    def __init__(
        self,
        estimator: Any,
        param_grid: Any,
        *,
        scoring: Any = None,
        n_jobs: int | None = None,
        refit: Any = True,
        cv: Any = None,
        verbose: int = 0,
        pre_dispatch: int | str = "2*n_jobs",
        error_score: float | str = math.nan,
        return_train_score: bool = False,
    ) -> None:
        super().__init__(
            estimator,
            param_grid,
            scoring=scoring,
            n_jobs=n_jobs,
            refit=refit,
            cv=cv,
            verbose=verbose,
            pre_dispatch=pre_dispatch,
            error_score=error_score,
            return_train_score=return_train_score,
        )

    def fit(self, X: Any, y: Any = None, **params: Any) -> Self:
        """Score every candidate, and fit the best to all the rows. `params` are `groups` and those of its `fit`."""
        if "kernel" not in self.estimator.get_params(deep=False):
            raise InvalidInputError(
                f"a {type(self.estimator).__name__} has no parameter 'kernel'. Steps that are fitted to each fold give "
                "each its own matrix: put them before the search, or use GridSearchCV"
            )
        splitter = check_cv(self.cv, y, classifier=is_classifier(self.estimator))
        # Made once, so that a splitter that shuffles gives every setting the same folds.
        folds = list(splitter.split(X, y, params.pop("groups", None)))
        candidates = list(ParameterGrid(self.param_grid))

        searched: list[tuple[list[int], dict[str, Any]]] = []
        leader: tuple[tuple[float, int], list[int], Any] = (math.inf, 0), [], None
        for model, numbers in self._by_kernel(candidates):
            search, matrix = self._search(model, [candidates[number] for number in numbers], X, y, folds, params)
            searched.append((numbers, search.cv_results_))
            metric = self.refit if search.multimetric_ else "score"
            if self.refit and not callable(self.refit):
                if (scores := search.cv_results_.get(f"mean_test_{metric}")) is None:
                    raise InvalidInputError(f"refit must name one of the several metrics, got {self.refit!r}")
                if (standing := min(zip(_costs(scores), numbers, strict=True))) < leader[0]:
                    leader = standing, numbers, matrix
            del matrix

        self.cv_results_ = _merged(candidates, searched)
        self.scorer_, self.multimetric_, self.n_splits_ = search.scorer_, search.multimetric_, len(folds)
        if callable(self.refit):
            self.best_index_ = self.refit(self.cv_results_)
        elif self.refit or not self.multimetric_:
            self.best_index_ = self.cv_results_[f"rank_test_{metric}"].argmin()
            self.best_score_ = self.cv_results_[f"mean_test_{metric}"][self.best_index_]
        else:
            return self
        self.best_params_ = candidates[self.best_index_]
        if self.refit:
            self._refit(X, y, params, leader[2] if self.best_index_ in leader[1] else None)
        return self

    def _by_kernel(self, candidates: list[Candidate]) -> list[tuple[Any, list[int]]]:
        """Return the estimator with each setting of its kernel, and the numbers of the candidates that have it."""
        settings: dict[object, tuple[Any, list[int]]] = {}
        for number, candidate in enumerate(candidates):
            model = self._with({name: value for name, value in candidate.items() if _is_of_kernel(name)})
            # Kernels hold arrays and circuits, which have no hash.
            key = pickle.dumps(model.kernel) if _makes_matrices(model.kernel) else model.kernel
            settings.setdefault(key, (model, []))[1].append(number)
        return list(settings.values())

    def _with(self, candidate: Candidate) -> Any:
        return clone(self.estimator).set_params(**clone(candidate, safe=False))

    def _search(
        self, model: Any, candidates: list[Candidate], X: Any, y: Any, folds: list[Any], params: dict[str, Any]
    ) -> tuple[Any, NDArray[Any] | None]:
        """Return the search of the candidates that share the kernel of `model`, and its matrix."""
        # Estimators give a kernel both sides, and a `WhiteKernel` adds its noise only when it gets one.
        matrix = to_numpy(model.kernel(X, X)) if _makes_matrices(model.kernel) else None
        options = self.get_params(deep=False) | {
            "estimator": model if matrix is None else model.set_params(kernel="precomputed"),
            "param_grid": [
                {name: [value] for name, value in one.items() if not _is_of_kernel(name)} for one in candidates
            ],
            "cv": folds,
            "refit": False,
        }
        return GridSearchCV(**options).fit(X if matrix is None else matrix, y, **params), matrix

    def _refit(self, X: Any, y: Any, params: dict[str, Any], matrix: NDArray[Any] | None) -> None:
        model, start = self._with(self.best_params_), time.perf_counter()
        kernel = model.kernel
        # A model that is fitted as "precomputed" keeps no rows to compare new ones with.
        model.kernel = kernel if matrix is None else _Known(matrix)
        model.fit(X, y, **params)
        model.kernel = kernel
        self.best_estimator_, self.refit_time_ = model, time.perf_counter() - start
        if hasattr(model, "feature_names_in_"):
            self.feature_names_in_ = model.feature_names_in_


class _Known(NormalizedKernelMixin, Kernel):  # type: ignore[misc]
    """Gives a model the matrix of its training rows."""

    def __init__(self, matrix: NDArray[Any]) -> None:
        self.matrix = matrix

    def __call__(self, X: Any, Y: Any = None) -> NDArray[Any]:
        return self.matrix

    def is_stationary(self) -> bool:
        return False


def _is_of_kernel(name: str) -> bool:
    return name.partition("__")[0] == "kernel"


def _makes_matrices(kernel: Any) -> bool:
    return isinstance(kernel, FidelityKernel | Kernel)


def _costs(scores: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return what is least for the best score. A failed fit has the score NaN, and comes last."""
    return np.where(np.isnan(scores), math.inf, -scores)


def _merged(candidates: list[Candidate], searched: list[tuple[list[int], dict[str, Any]]]) -> dict[str, Any]:
    """Return the `cv_results_` of all the candidates, in the grid's order."""
    order = np.argsort([number for numbers, _ in searched for number in numbers])
    merged: dict[str, Any] = {"params": candidates}
    for name in dict.fromkeys(name for candidate in candidates for name in candidate):
        values = {number: candidate[name] for number, candidate in enumerate(candidates) if name in candidate}
        are_numbers = all(isinstance(value, Real) for value in values.values())
        dtype = np.array([*values.values()]).dtype if are_numbers else object
        column = np.ma.masked_all(len(candidates), dtype)  # type: ignore[no-untyped-call]
        for number, value in values.items():
            column[number] = value
        merged[f"param_{name}"] = column
    for key in searched[0][1]:
        if key.startswith("rank_"):
            merged[key] = rankdata(_costs(merged["mean" + key.removeprefix("rank")]), "min").astype(np.int32)
        elif not key.startswith("param"):
            merged[key] = np.concatenate([results[key] for _, results in searched])[order]
    return merged
