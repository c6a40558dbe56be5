"""A view or a range can claim any size. What cannot fit is refused before any work."""

import errno
import os

import numpy as np
import pytest
import torch

import qumat_qdp.torch
from qumat_qdp import FidelityKernel, OutOfMemoryError, QdpEngine, QuantumDataLoader, fidelity, gram, torch_ref
from qumat_qdp.feature_maps import ZZFeatureMap

pytestmark = pytest.mark.timeout(60)
HUGE = 2**40


def view(dtype="float32", shape=(HUGE, 2)):
    return np.broadcast_to(np.ones((), dtype), shape)


def tensor(dtype=torch.float32, shape=(HUGE, 2)):
    return torch.ones(()).to(dtype).expand(shape)


INPUTS = {
    "view": view,
    "swapped": lambda: view(">f4"),
    "long double": lambda: view(np.longdouble),
    "objects": lambda: view(object),
    "tensor": tensor,
    "bfloat16": lambda: tensor(torch.bfloat16),
    "float8": lambda: tensor(torch.float8_e5m2),
    "conjugated": lambda: tensor(torch.complex64).conj(),
    "range": lambda: range(HUGE),
    "endless range": lambda: range(2**70),
    "nested ranges": lambda: [range(2**20)] * 2**20,
    "a range among lists": lambda: [[1, 2], range(HUGE)],
    "shared lists": lambda: [[[1.0] * 2**14] * 2**14] * 2**14,
    "views in a list": lambda: [view(shape=(2**30,))] * 2**10,
}
CALLS = {
    "encode": lambda x: QdpEngine(backend="cpu").encode(x, 1),
    "fidelity": lambda x: fidelity(x, [1, 0]),
    "gram": lambda x: gram(x, num_qubits=1, backend="cpu"),
    "gram of one row": lambda x: gram([1, 0], x, num_qubits=1, backend="cpu"),
    "kernel": lambda x: FidelityKernel(1, scale=2, backend="cpu")(x),
    "torch_ref": lambda x: torch_ref.encode(x, 1),
}


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("data", INPUTS)
def test_input(call, data):
    with pytest.raises(OutOfMemoryError, match=r"\d+ bytes"):
        CALLS[call](INPUTS[data]())


@pytest.mark.parametrize(
    "call",
    [
        lambda: QdpEngine().encode(range(HUGE), 30, "basis"),
        lambda: gram(view(), num_qubits=1),
        lambda: gram(
            view(shape=(2**15, 30)), num_qubits=30, encoding_method=ZZFeatureMap(), backend="cpu", max_memory=2**60
        ),
        lambda: fidelity(tensor().requires_grad_(), [1, 0]),
        lambda: qumat_qdp.torch.encode(tensor(), 1),
        lambda: qumat_qdp.torch.encode(torch.ones(2**12, 1), 30),
        lambda: torch_ref.encode(torch.ones(2**12, 1), 30),
        lambda: torch_ref.encode(torch.ones(2**12, 30), 30, "angle"),
        lambda: qumat_qdp.read("rows.csv", columns=range(HUGE)),
        lambda: QuantumDataLoader().source_array([[1]], range(HUGE)),
        lambda: iter(QuantumDataLoader().source_array([[1]], view(shape=(1, HUGE)))),
        lambda: QuantumDataLoader().source_array(view(), tensor(torch.bfloat16)),
    ],
)
def test_results_working_memory_and_labels(call):
    with pytest.raises(OutOfMemoryError, match=r"\d+ bytes"):
        call()


def test_more_pairs_than_any_map_can_have():
    with pytest.raises(qumat_qdp.InvalidInputError, match="at most 255 times"):
        ZZFeatureMap(entanglement=np.broadcast_to([0, 1], (HUGE, 2)))


@pytest.mark.parametrize("rows", [HUGE, 2**25])
def test_a_matrix_that_the_disk_cannot_hold(backend, rows, tmp_path):
    with pytest.raises(OSError, match="its disk has") as refusal:
        gram(view(shape=(rows, 2)), num_qubits=1, backend=backend, out=tmp_path / "k.npy")
    assert (refusal.value.errno, os.listdir(tmp_path)) == (errno.ENOSPC, [])


@pytest.mark.parametrize("values", [range(7, 0, -3), range(2**60, 2**60 + 3), range(2**70, 2**70 + 3)], ids=str)
def test_a_range_that_fits_has_its_values(values):
    x = np.array([*values, 0], float)
    states = QdpEngine(precision="float64").encode([values, values], 2)
    np.testing.assert_allclose(states, [x / np.linalg.norm(x)] * 2, rtol=1e-14)
