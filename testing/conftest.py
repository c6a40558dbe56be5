"""One body of tests for both backends. QDP_REQUIRE_GPU=1 makes a missing GPU a failure, not a skip."""

import os
from pathlib import Path

import pytest

import qumat_qdp

# JAX would otherwise take most of the GPU's memory.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


def pytest_configure(config):
    config.addinivalue_line("markers", "gpu: needs a CUDA device")
    config.addinivalue_line("markers", "alone: needs the GPU to itself, as when it counts free memory")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not qumat_qdp.is_cuda_available():
        if os.environ.get("QDP_REQUIRE_GPU") == "1":
            pytest.fail("QDP_REQUIRE_GPU is set, but no GPU can be used")
        pytest.skip("needs a GPU")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def backend(request):
    return request.param


@pytest.fixture(params=["float32", "float64"])
def precision(request):
    return request.param


@pytest.fixture
def engine(backend, precision):
    return qumat_qdp.QdpEngine(precision=precision, backend=backend)


@pytest.fixture(scope="session")
def shared_data():
    """Reference files that are kept beside the checkout, not in it."""
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the reference files are not beside this checkout")
    return folder
