import functools

import pytest
import torch

import qumat_qdp
from qumat_qdp import _gram
from qumat_qdp._gram import gpu


@pytest.fixture(params=["cpu", "torch", pytest.param("cuda", marks=pytest.mark.gpu)])
def gram(request, monkeypatch):
    """`gram` on each backend, and with a GPU's float64 arithmetic on CPU tensors."""
    if request.param == "torch":
        double = qumat_qdp.QdpEngine(precision="float64", backend="cpu")
        monkeypatch.setattr(_gram, "_open_device", lambda _, *sizes: gpu.open_gpu(double, *sizes))
        monkeypatch.setattr(gpu, "card_of", lambda _: gpu.Card(torch.device("cpu"), 8 << 30))
    return functools.partial(qumat_qdp.gram, backend="cuda" if request.param == "cuda" else "cpu")
