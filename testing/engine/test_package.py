"""Importing the package, and choosing, copying and sizing an engine."""

import copy
import pickle

import numpy as np
import pytest
import torch

import qumat_qdp
from engine.support import assert_close, run_python
from qumat_qdp import InvalidInputError, OutOfMemoryError, QdpEngine, QdpError, _native, estimate_memory


def test_import_and_the_cpu_start_no_cuda_and_need_no_optional_package():
    program = """
        import os, sys, numpy, psutil
        me = psutil.Process()
        threads = me.num_threads()
        import qumat_qdp, _qdp
        assert me.num_threads() == threads
        assert qumat_qdp.QdpEngine(backend="cpu").encode([0, 2], 1).to_numpy().tolist() == [[0, 1]]
        assert not os.path.exists("/proc/self/maps") or "libcuda" not in open("/proc/self/maps").read()
        optional = {"torch", "pyarrow", "sklearn", "pennylane", "qiskit", "pandas", "jax", "cupy"}
        print(sorted(optional & set(sys.modules)))
    """
    assert run_python(program) == "[]"


def test_without_a_visible_gpu_the_cpu_is_used_quietly():
    program = """
        import qumat_qdp
        engine = qumat_qdp.QdpEngine()
        assert (engine.backend, qumat_qdp.is_cuda_available()) == ("cpu", False)
        assert engine.encode([0, 2], 1).to_numpy().tolist() == [[0, 1]]
        try:
            qumat_qdp.QdpEngine(backend="cuda")
        except qumat_qdp.QdpError as error:
            print(error)
    """
    assert run_python(program, CUDA_VISIBLE_DEVICES="").startswith("CUDA is not available: ")


def test_an_unusable_gpu_is_a_warning_that_gives_the_reason(monkeypatch):
    monkeypatch.setattr(_native, "why_no_gpu", lambda: ("the driver is too old", True))
    with pytest.warns(RuntimeWarning, match="the driver is too old") as warnings:
        assert QdpEngine().backend == "cpu"
    assert warnings[0].filename == __file__


def test_the_defaults():
    engine = QdpEngine()
    backend = "cuda" if qumat_qdp.is_cuda_available() else "cpu"
    assert (engine.device_id, engine.precision, engine.backend) == (0, "float32", backend)
    assert repr(engine) == f"QdpEngine(device_id=0, precision='float32', backend='{backend}')"


def test_mahouts_import_path_and_keywords():
    import _qdp

    assert (_qdp.QdpEngine, _qdp.QuantumTensor) == (QdpEngine, qumat_qdp.QuantumTensor)
    states = _qdp.QdpEngine(0, "float64").encode(data=[3.0, 4.0], num_qubits=np.int64(1), encoding_method="Amplitude")
    assert_close(torch.from_dlpack(states), [[0.6, 0.8]], "float64")


@pytest.mark.parametrize(
    "options",
    [{"precision": "float16"}, {"precision": None}, {"backend": "rocm"}, {"device_id": -1}, {"device_id": "0"}],
    ids=str,
)
def test_bad_arguments_are_named(backend, options):
    with pytest.raises(InvalidInputError, match=next(iter(options))):
        QdpEngine(**{"backend": backend} | options)


@pytest.mark.gpu
@pytest.mark.parametrize("backend", ["auto", "cuda"])
def test_a_gpu_that_is_not_there_is_not_replaced_by_another(backend):
    with pytest.raises(InvalidInputError, match="there is no CUDA device 99"):
        QdpEngine(99, backend=backend)


def test_an_engine_pickles(engine, backend, precision):
    for twin in (pickle.loads(pickle.dumps(engine)), copy.deepcopy(engine)):
        assert (twin.backend, twin.precision, twin.device_id) == (backend, precision, 0)
        assert_close(twin.encode([3, 4], 1), [[0.6, 0.8]], precision)


@pytest.mark.parametrize("kind", [QdpError, InvalidInputError, OutOfMemoryError])
def test_an_error_crosses_to_another_process(kind):
    twin = pickle.loads(pickle.dumps(kind("why")))
    assert (type(twin), str(twin)) == (kind, "why")


@pytest.mark.parametrize(
    ("method", "width"), [("amplitude", 1024), ("angle", 10), ("basis", 1), ("phase", 10), ("IQP", 55), ("iqp-z", 10)]
)
def test_the_estimate_counts_states_and_rows(method, width):
    assert estimate_memory(method, 10, 7) == 7 * (1024 * 8 + width * 4)
    assert estimate_memory(method, 10, 7, precision="float64") == 7 * (1024 * 16 + width * 8)


def test_the_estimate_does_not_wrap():
    assert estimate_memory("basis", 30, 2**20) == 2**53 + 2**22
    with pytest.raises(OutOfMemoryError):
        estimate_memory("basis", 30, 2**31)
    for arguments in (
        ("fourier", 3, 1),
        ("angle", 31, 1),
        ("angle", 3, 0),
        ("angle", 3, 2**64),
        ("angle", 3, 1, "half"),
    ):
        with pytest.raises(InvalidInputError):
            estimate_memory(*arguments)


def test_a_type_checker_sees_the_version_and_a_star_import(tmp_path):
    api = pytest.importorskip("mypy.api")
    names = ", ".join(qumat_qdp.__all__)
    program = f"import qumat_qdp\nfrom qumat_qdp import *\nprint({names})\nversion: str = qumat_qdp.__version__\n"
    program += "available: bool = is_cuda_available()\n"
    # Following torch's own types would take a minute.
    (tmp_path / "mypy.ini").write_text(
        f"[mypy]\nstrict = True\nfollow_imports = silent\nno_site_packages = True\ncache_dir = {tmp_path}\n"
        f"mypy_path = {tmp_path}\n[mypy-numpy.*,torch.*]\nignore_missing_imports = True\n"
    )
    (tmp_path / "qumat_qdp").symlink_to(qumat_qdp.__path__[0])
    assert (tmp_path / "qumat_qdp" / "py.typed").exists()
    report, _, status = api.run(["--config-file", str(tmp_path / "mypy.ini"), "-c", program])
    assert status == 0, report
