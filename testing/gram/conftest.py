import functools

import pytest
import torch

import qumat_qdp
from qumat_qdp import _gram
from qumat_qdp._gram import gpu


@pytest.fixture(
    params=[
        "cpu",
        "torch",
        "torch-large",
        *(pytest.param(name, marks=pytest.mark.gpu) for name in ("cuda", "cuda-large")),
    ]
)
def gram(request, monkeypatch):
    """`gram` on each backend, and with the GPU's arithmetic on CPU tensors. A GPU treats large matrices differently."""
    place, _, size = request.param.partition("-")
    if size:
        monkeypatch.setattr(gpu, "_FEW_PRODUCTS", {})
        monkeypatch.setattr(gpu, "_FEWER_PRODUCTS", 0)
    if place == "torch":
        monkeypatch.setattr(_gram, "_open_device", gpu.open_gpu)
        monkeypatch.setattr(gpu, "card_of", lambda _: gpu.Card(torch.device("cpu"), (8, 0), 8 << 30))
        for name in ("mm", "bmm"):
            monkeypatch.setattr(torch, name, functools.partial(_with_out_dtype, getattr(torch, name)))
    return functools.partial(qumat_qdp.gram, backend="cuda" if place == "cuda" else "cpu")


def _with_out_dtype(multiply, a, b, out_dtype=None):
    """torch has `out_dtype` only on CUDA."""
    if out_dtype is None:
        return multiply(a, b)
    assert a.dtype == b.dtype == torch.float16
    return multiply(a.to(out_dtype), b.to(out_dtype))
