import functools

import pytest
import torch

import qumat_qdp
from qumat_qdp import _gram
from qumat_qdp._gram import gpu


@pytest.fixture(params=["cpu", "torch", pytest.param("cuda", marks=pytest.mark.gpu)])
def gram(request, monkeypatch):
    """`gram` on each backend, and with the GPU's arithmetic on CPU tensors."""
    if request.param == "torch":
        monkeypatch.setattr(_gram, "_open_device", _gpu_code_on_the_cpu)
        monkeypatch.delattr(gpu.Gpu, "default_memory")
        for name in ("mm", "bmm"):
            monkeypatch.setattr(torch, name, functools.partial(_with_out_dtype, getattr(torch, name)))
    return functools.partial(qumat_qdp.gram, backend="cuda" if request.param == "cuda" else "cpu")


def _gpu_code_on_the_cpu(engine, wants_tensor_cores):
    if wants_tensor_cores and engine.precision == "float32":
        return gpu.SplitGpu(engine, torch.device("cpu"), 256)
    return gpu.Gpu(qumat_qdp.QdpEngine(precision="float64", backend="cpu"), torch.device("cpu"))


def _with_out_dtype(multiply, a, b, out_dtype):
    """torch has `out_dtype` only on CUDA."""
    assert a.dtype == b.dtype == torch.float16
    return multiply(a.to(out_dtype), b.to(out_dtype))
