"""A caller's buffer is filled where it lies, or refused untouched."""

import re

import jax.numpy as jnp
import numpy as np
import pytest
import torch

import oracle
from engine.support import COMPLEX, assert_close, per_backend
from qumat_qdp import InvalidInputError, QdpEngine

X, STATES = [[3, 4], [4, -3]], [[0.6, 0.8], [0.8, -0.6]]


@pytest.mark.parametrize(("backend", "library"), per_backend(cpu=["numpy", "torch"], cuda=["torch", "cupy"]))
def test_out_is_filled_and_returned(engine, library):
    out = np.full((2, 2), np.nan, oracle.STATE_DTYPE[engine.precision])
    if library == "torch":
        out = torch.from_numpy(out).to(engine.backend)
    elif library == "cupy":
        import cupy

        out = cupy.asarray(out)
    assert engine.encode(X, 1, out=out) is out
    oracle.assert_close(out, STATES, engine.precision)


def test_out_may_be_some_rows_of_a_larger_tensor(engine):
    with torch.inference_mode():
        whole = torch.zeros(5, 2, dtype=COMPLEX[engine.precision], device=engine.backend)
        engine.encode(X, 1, out=whole[1:3])
        engine.encode(X[0], 1, out=whole[4])
    assert_close(whole, [[0, 0], *STATES, [0, 0], STATES[0]], engine.precision)


@pytest.mark.parametrize(
    ("view", "words"),
    [
        (lambda whole: whole[:2], "shape (2, 2), got (2, 4)"),
        (lambda whole: whole.view(-1, 2)[:3], "shape (2, 2), got (3, 2)"),
        (lambda whole: whole.view(-1)[:6].view(2, 3), "shape (rows, 2**num_qubits), got (2, 3)"),
        (lambda whole: whole[:2, :2], "contiguous"),
        (lambda whole: whole[0].view(2, 2).T, "contiguous"),
        (lambda whole: whole[0, :2].expand(2, 2), "contiguous"),
        (lambda whole: whole[0].view(2, 2).conj(), "conjugated"),
        (lambda whole: whole[0].view(2, 2).requires_grad_(), "grad"),
        (lambda whole: whole[:2].view(torch.complex128), "the engine's dtype complex64, got complex128"),
        (lambda whole: whole[0].view(torch.float64).view(2, 2), "complex64 or complex128, got float64"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_tensor_that_does_not_fit_is_left_alone(backend, view, words):
    whole = torch.zeros(4, 4, dtype=torch.complex64, device=backend)
    with pytest.raises(InvalidInputError, match=re.escape(words)):
        QdpEngine(backend=backend).encode(X, 1, out=view(whole))
    assert not torch.view_as_real(whole).any()


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: np.frombuffer(bytes(32), np.complex64).reshape(2, 2), "read-only"),
        (lambda: np.frombuffer(bytearray(33), np.complex64, offset=1).reshape(2, 2), "aligned"),
        (lambda: np.zeros((2, 2), np.dtype(np.complex64).newbyteorder()), "complex64 or complex128"),
        (lambda: np.zeros((), np.complex64), "shape"),
        (lambda: [[0, 0], [0, 0]], "writable"),
        (lambda: jnp.asarray(np.zeros((2, 2), np.complex64)), "writable"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_written_in_place_is_refused(make, words):
    with pytest.raises(InvalidInputError, match=words):
        QdpEngine(backend="cpu").encode(X, 1, out=make())


def test_out_must_not_overlap_the_data(engine):
    whole = torch.ones(4, 2, dtype=COMPLEX[engine.precision], device=engine.backend)
    for data in (whole[:2], whole[1:3], whole[:2].real):
        with pytest.raises(InvalidInputError, match="overlaps"):
            engine.encode(data, 1, out=whole[:2])
    assert_close(engine.encode(whole[2:], 1, out=whole[:2]), np.full((2, 2), 0.5**0.5), engine.precision)


def test_autograd_notices_that_a_saved_tensor_was_filled(backend):
    out = torch.zeros(2, 2, dtype=torch.complex64, device=backend)
    loss = (out * torch.ones(2, device=backend, requires_grad=True)).real.sum()
    QdpEngine(backend=backend).encode(X, 1, out=out)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@pytest.mark.gpu
@pytest.mark.parametrize(("backend", "device"), [("cpu", "cuda"), ("cuda", "cpu")])
def test_out_must_be_on_the_engines_device(backend, device):
    with pytest.raises(InvalidInputError, match=f"out is on {device}.* device is {backend}"):
        QdpEngine(backend=backend).encode(X, 1, out=torch.zeros(2, 2, dtype=torch.complex64, device=device))
