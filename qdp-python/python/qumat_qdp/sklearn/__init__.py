"""Quantum features and kernels as scikit-learn's estimators. For `SVC`, see `qumat_qdp.FidelityKernel`."""

from qumat_qdp._versions import require

require("sklearn")

from qumat_qdp.sklearn._features import PauliFeatures
from qumat_qdp.sklearn._kernel import FidelityGPKernel
from qumat_qdp.sklearn._search import KernelGridSearchCV

__all__ = ["FidelityGPKernel", "KernelGridSearchCV", "PauliFeatures"]
