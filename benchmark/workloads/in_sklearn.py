"""Programs in scikit-learn, whose peers give it kernels or features from plain torch or JAX."""

import numpy as np
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVR

from cases import FEATURE_MAP, XYZ, Case
from contenders import Call
from qumat_qdp import FidelityKernel
from qumat_qdp.feature_maps import ZZFeatureMap
from qumat_qdp.sklearn import FidelityGPKernel, KernelGridSearchCV, PauliFeatures
from workloads import models
from workloads.libraries import Library, plain
from workloads.program import QDP, Ways, left_to_qdp, program


def data(case: Case) -> tuple[np.ndarray, np.ndarray]:
    """Return rows and their targets."""
    x = models.zz_rows(case)
    return x, np.sin(4 * x[:, 0]) + x[:, 1] - 3


@program(12, 400, gpu_rows=1000, tiny=(3, 30), tolerance=5e-3)
def grid_search(case: Case) -> Ways:
    """Grid search for a support vector machine.

    The peers make one matrix for each scale, and search on that. The solver stops within 1e-3 of its optimum.
    """
    (x, y), scales, grid = data(case), [0.96, 1.0, 1.04], {"C": [1, 10]}

    def ours() -> tuple[np.ndarray]:
        model = SVR(kernel=FidelityKernel(case.qubits, ZZFeatureMap(), backend=left_to_qdp(case)))
        search = KernelGridSearchCV(model, grid | {"kernel__scale": scales}, cv=3, refit=False).fit(x, y)
        return (search.cv_results_["mean_test_score"].reshape(-1, len(scales)).T,)

    def peer(library: Library) -> Call:
        kernel = library.on_host(models.zz_kernel(library, case), x)
        search = GridSearchCV(SVR(kernel="precomputed"), grid, cv=3, refit=False)
        return lambda: (
            np.array([search.fit(kernel(scale * x), y).cv_results_["mean_test_score"] for scale in scales]),
        )

    return {QDP: lambda: ours, **plain(case, peer, has_gates=False)}


@program(12, 400, gpu_rows=1000)
def gaussian_process(case: Case) -> Ways:
    """Gaussian process.

    Its mean is that of kernel ridge regression, which lets the peers use one matrix to fit and to predict.
    """
    (x, y), half = data(case), case.rows // 2

    def ours() -> tuple[np.ndarray]:
        kernel = FidelityGPKernel(case.qubits, ZZFeatureMap(), scale_bounds="fixed", backend=left_to_qdp(case))
        return (GaussianProcessRegressor(kernel, alpha=0.1).fit(x[:half], y[:half]).predict(x[half:]),)

    def peer(library: Library) -> Call:
        kernel = library.on_host(models.zz_kernel(library, case), x)

        def predict() -> tuple[np.ndarray]:
            matrix = kernel(x)[:, :half].astype(np.float64)
            return (KernelRidge(0.1, kernel="precomputed").fit(matrix[:half], y[:half]).predict(matrix[half:]),)

        return predict

    return {QDP: lambda: ours, **plain(case, peer, has_gates=False)}


@program(12, 1024, gpu_rows=16_384)
def pauli_features(case: Case) -> Ways:
    """Ridge regression on X, Y and Z of each qubit."""
    x, y = data(case)

    def ours() -> tuple[np.ndarray]:
        pipeline = make_pipeline(PauliFeatures(ZZFeatureMap(), backend=left_to_qdp(case)), Ridge()).fit(x, y)
        return (pipeline[-1].coef_.reshape(-1, 3).T.ravel(),)

    def peer(library: Library) -> Call:
        encoder, reader = (library.simulator(case, encoding=shape) for shape in (FEATURE_MAP, XYZ))
        function = library.on_host(lambda x: reader.read_out(encoder.zz_states(x)), x)
        return lambda: (Ridge().fit(function(x).astype(np.float64), y).coef_,)

    return {QDP: lambda: ours, **plain(case, peer)}
