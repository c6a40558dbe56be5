"""What users are told about a card or a driver that is too old, which a mock of the driver's library stands for."""

import os
import shutil
import subprocess
import sys

import pytest

from engine.support import run_python

DRIVER = """
#include <string.h>
int cuInit(unsigned flags) { return 0; }
int cuDeviceGetCount(int *count) { *count = 1; return 0; }
int cuDriverGetVersion(int *version) { *version = VERSION; return 0; }
int cuDeviceGet(int *device, int ordinal) { *device = ordinal; return 0; }
int cuDeviceGetName(char *name, int size, int device) { strncpy(name, "Mock card", size); return 0; }
/* 75 and 76 are the two digits of the compute capability. */
int cuDeviceGetAttribute(int *value, int which, int device) { *value = which == 75 ? 3 : 5; return 0; }
"""
PROGRAM = """
    import warnings, qumat_qdp
    from qumat_qdp._cli import main
    with warnings.catch_warnings(record=True) as caught:
        engine = qumat_qdp.QdpEngine()
    print(qumat_qdp.is_cuda_available(), engine.backend, engine.encode([0, 2], 1).to_numpy()[0].real)
    print(*(f"{warning.category.__name__}: {warning.message}" for warning in caught))
    main(["info"])
"""


@pytest.mark.skipif(sys.platform != "linux" or not shutil.which("cc"), reason="the mock is built by cc on Linux")
@pytest.mark.parametrize(
    ("version", "reason"),
    [(99_000, "the Mock card is sm_35, but this build has kernels only for"), (11_040, "driver runs CUDA 11.4 but")],
)
def test_the_cpu_is_used_and_the_reason_is_given(version, reason, tmp_path):
    build = ["cc", "-shared", "-fPIC", f"-DVERSION={version}", "-o", tmp_path / "libcuda.so", "-x", "c", "-"]
    subprocess.run(build, input=DRIVER, text=True, check=True)
    (tmp_path / "libcuda.so.1").symlink_to("libcuda.so")
    path = os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("LD_LIBRARY_PATH")]))
    result, warning, *info = run_python(PROGRAM, LD_LIBRARY_PATH=path).splitlines()
    if "has no CUDA kernels" in warning:
        pytest.skip("this build has no CUDA kernels")
    assert result == "False cpu [0. 1.]"
    assert warning.startswith("RuntimeWarning: QDP is using the CPU")
    assert reason in warning
    assert [line for line in info if line.startswith("no GPU:") and reason in line]
