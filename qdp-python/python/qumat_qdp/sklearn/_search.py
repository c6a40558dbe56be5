"""A grid search that computes each kernel matrix once."""

import contextlib
import math
import pickle
import time
import warnings
from numbers import Real
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.stats import rankdata
from sklearn import get_config
from sklearn.base import clone, is_classifier
from sklearn.exceptions import FitFailedWarning
from sklearn.gaussian_process.kernels import Kernel
from sklearn.model_selection import GridSearchCV, ParameterGrid, check_cv
from sklearn.utils import get_tags, indexable
from sklearn.utils.metadata_routing import get_routing_for_object, process_routing

from qumat_qdp._errors import InvalidInputError
from qumat_qdp._gram.kernel import FidelityKernel
from qumat_qdp._pickles import Versioned
from qumat_qdp.sklearn._lookup import Lookup

Candidate = dict[str, Any]


class KernelGridSearchCV(Versioned, GridSearchCV):  # type: ignore[misc]
    """scikit-learn's `GridSearchCV`, with one matrix for each setting of the kernel.

    Every fold, and every value of the other parameters, takes its entries from that matrix, and so does the final fit.
    The arguments and the results are those of `GridSearchCV`. Matrices are shared if the estimator has a parameter
    `kernel` that may be "precomputed", as `SVC`, `SVR` and `KernelRidge` do. Any other estimator, a candidate whose
    kernel is a name, and a search with callbacks are run in the usual way.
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
        """Score every candidate, and fit the best to all the rows. `params` are as for `GridSearchCV.fit`."""
        self._validate_params()
        candidates = list(ParameterGrid(self.param_grid))
        # Callbacks follow the tasks of one search, and each setting of the kernel has its own.
        can_share = _compares_rows(self.estimator) and not hasattr(self, "_skl_callbacks")
        settings = self._by_kernel(candidates) if can_share else []
        if all(model is None for model, _ in settings):
            super().fit(X, y, **params)
            return self
        X, y = indexable(X, y)
        if get_config()["enable_metadata_routing"]:
            fit_params = process_routing(self, "fit", **params).estimator.fit
        else:
            fit_params = {name: value for name, value in params.items() if name != "groups"}

        metric, lookup = self._score(candidates, settings, X, y, params)
        if self.refit or not self.multimetric_:
            self.best_index_ = self._select_best_index(self.refit, metric, self.cv_results_)
            self.best_params_ = candidates[self.best_index_]
            if not callable(self.refit):
                self.best_score_ = self.cv_results_[f"mean_test_{metric}"][self.best_index_]
        if self.refit:
            self._refit(X, y, fit_params, lookup)
        return self

    def _by_kernel(self, candidates: list[Candidate]) -> list[tuple[Any, list[int]]]:
        """Return the estimator with each setting of its kernel, and the numbers of the candidates that have it.

        None stands for all the kernels that make no whole matrices.
        """
        settings: dict[bytes | None, tuple[Any, list[int]]] = {}
        for number, candidate in enumerate(candidates):
            model = self._with({name: value for name, value in candidate.items() if _is_of_kernel(name)})
            key = None
            # Kernels hold arrays and circuits, which have no hash. One that holds a lambda has no pickle either.
            with contextlib.suppress(pickle.PicklingError, AttributeError, TypeError):
                key = pickle.dumps(model.kernel) if _makes_matrices(model.kernel) else None
            settings.setdefault(key, (key and model, []))[1].append(number)
        return list(settings.values())

    def _with(self, candidate: Candidate) -> Any:
        return clone(self.estimator).set_params(**clone(candidate, safe=False))

    def _score(
        self, candidates: list[Candidate], settings: list[tuple[Any, list[int]]], X: Any, y: Any, params: dict[str, Any]
    ) -> tuple[str, Lookup | None]:
        """Set the results. Return the metric that picks the best candidate, and its matrix if that is at hand."""
        folds = _SameFolds(check_cv(self.cv, y, classifier=is_classifier(self.estimator)))
        results: dict[str, NDArray[Any]] = {}
        leader, failures = None, []
        best = math.inf, len(candidates)
        for model, numbers in settings:
            lookup = None if model is None else _lookup(model.kernel, X)
            search = self._search_of([candidates[number] for number in numbers], lookup, folds)
            try:
                search.fit(X, y, **params)
            except ValueError as error:
                if self.error_score == "raise" or not str(error).lstrip().startswith("All the"):
                    raise
                failures.append(str(error))
                if len(failures) == len(settings):
                    raise
                continue
            self.scorer_, self.multimetric_, self.n_splits_ = search.scorer_, search.multimetric_, search.n_splits_
            for key, values in search.cv_results_.items():
                if not key.startswith("param"):
                    results.setdefault(key, np.full(len(candidates), self._if_failed(key)))[numbers] = values
            metric = self.refit if self.multimetric_ else "score"
            if self.refit and not callable(self.refit):
                if (scores := search.cv_results_.get(f"mean_test_{metric}")) is None:
                    raise InvalidInputError(f"refit must name one of the several metrics, got {self.refit!r}")
                if (standing := min(zip(_costs(scores), numbers, strict=True))) < best:
                    best, leader = standing, lookup
            del lookup, search
        for failure in failures:
            warnings.warn(f"With one setting of the kernel:{failure}", FitFailedWarning, stacklevel=3)
        self.cv_results_ = _completed(results, candidates)
        ranks = self.cv_results_.get(f"rank_test_{metric}")
        return metric, leader if ranks is not None and ranks.argmin() == best[1] else None

    def _if_failed(self, key: str) -> float:
        """Return an entry of `cv_results_` for a candidate whose fits all failed."""
        score = math.nan if isinstance(self.error_score, str) else float(self.error_score)
        return 0.0 if key.endswith("_time") else score - score if key.startswith("std_") else score

    def _search_of(self, candidates: list[Candidate], lookup: Lookup | None, folds: "_SameFolds") -> Any:
        """Return the search of some candidates. With `lookup`, that is the kernel of them all."""
        if lookup is not None:
            candidates = [{k: one[k] for k in one if not _is_of_kernel(k)} | {"kernel": lookup} for one in candidates]
        grid = [{name: [value] for name, value in one.items()} for one in candidates]
        return GridSearchCV(**self.get_params(deep=False) | {"param_grid": grid, "cv": folds, "refit": False})

    def _refit(self, X: Any, y: Any, params: dict[str, Any], lookup: Lookup | None) -> None:
        model, start = self._with(self.best_params_), time.perf_counter()
        kernel = model.kernel
        model.kernel = lookup or _lookup(kernel, X) or kernel
        model.fit(*([X] if y is None else [X, y]), **params)
        model.kernel = kernel
        self.best_estimator_, self.refit_time_ = model, time.perf_counter() - start
        if hasattr(model, "feature_names_in_"):
            self.feature_names_in_ = model.feature_names_in_


class _SameFolds:
    """Splits once, so that a splitter that shuffles gives every setting the same folds."""

    def __init__(self, splitter: Any) -> None:
        self._splitter = splitter
        self._folds: list[Any] | None = None

    def split(self, *data: Any, **params: Any) -> list[Any]:
        if self._folds is None:
            self._folds = list(self._splitter.split(*data, **params))
        return self._folds

    def get_n_splits(self, *data: Any, **params: Any) -> Any:
        return self._splitter.get_n_splits(*data, **params)

    def get_metadata_routing(self) -> Any:
        return get_routing_for_object(self._splitter)


def _compares_rows(estimator: Any) -> bool:
    """Return whether an estimator asks its kernel for nothing but the entries of pairs of rows."""
    if "kernel" not in estimator.get_params(deep=False):
        return False
    return bool(get_tags(clone(estimator).set_params(kernel="precomputed")).input_tags.pairwise)


def _lookup(kernel: Any, X: Any) -> Lookup | None:
    # If the whole matrix fails, each fit meets the cause by itself, and `error_score` decides what follows.
    with contextlib.suppress(Exception):
        return Lookup(kernel, X) if _makes_matrices(kernel) else None
    return None


def _is_of_kernel(name: str) -> bool:
    return name.partition("__")[0] == "kernel"


def _makes_matrices(kernel: Any) -> bool:
    return isinstance(kernel, FidelityKernel | Kernel)


def _costs(scores: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return what is least for the best score. A failed fit has the score NaN, and comes last."""
    return np.where(np.isnan(scores), math.inf, -scores)


def _completed(results: dict[str, NDArray[Any]], candidates: list[Candidate]) -> dict[str, Any]:
    """Return `cv_results_`: the times, then the candidates, then the scores with their ranks among all."""
    completed: dict[str, Any] = {key: values for key, values in results.items() if key.endswith("_time")}
    for name in dict.fromkeys(name for candidate in candidates for name in candidate):
        values = {number: candidate[name] for number, candidate in enumerate(candidates) if name in candidate}
        are_numbers = all(isinstance(value, Real | np.bool_) for value in values.values())
        dtype = np.array([*values.values()]).dtype if are_numbers else object
        column = np.ma.masked_all(len(candidates), dtype)  # type: ignore[no-untyped-call]
        for number, value in values.items():
            column[number] = value
        completed[f"param_{name}"] = column
    completed |= {"params": candidates} | results
    for key in results:
        if key.startswith("rank_"):
            completed[key] = rankdata(_costs(results["mean" + key.removeprefix("rank")]), "min").astype(np.int32)
    return completed
