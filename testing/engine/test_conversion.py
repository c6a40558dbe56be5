"""Every entry reads the same input in the same way, and takes the same spellings of its arguments."""

import numpy as np
import pytest
import torch

import oracle
import qumat_qdp
import qumat_qdp.torch
from files.writers import save_tensor_proto
from qumat_qdp import FidelityKernel, InvalidInputError, QdpEngine, QdpError, QuantumDataLoader, gram, torch_ref
from qumat_qdp.feature_maps import ZZFeatureMap

pytestmark = pytest.mark.filterwarnings("ignore:ComplexHalf")

# Every narrow type holds these exactly.
REAL = np.array([[3, 4, 0, -0.5], [1, -2, 0.25, 6], [0, 0, 1.5, 1]])


class OnlyDLPack:
    def __init__(self, tensor):
        self.__dlpack__, self.__dlpack_device__ = tensor.__dlpack__, tensor.__dlpack_device__


def narrow(dtype, device):
    x = REAL + 1j * REAL[::-1] if dtype == "complex32" else REAL
    return torch.tensor(x, device=device).to(getattr(torch, dtype)), x / np.linalg.norm(x, axis=1, keepdims=True)


def assert_read_alike(data, states, backend):
    loader = QuantumDataLoader(num_qubits=2).device(backend).source_array(data)
    for actual in (QdpEngine(backend=backend).encode(data, 2), *loader, *loader.backend("pytorch")):
        oracle.assert_close(actual, states, "float32")
    oracle.assert_close(torch_ref.encode(data, 2), states, "float32")
    matrix = np.abs(states.conj() @ states.T) ** 2
    for actual in (gram(data, num_qubits=2, backend=backend), FidelityKernel(2, scale=3, backend=backend)(data)):
        np.testing.assert_allclose(oracle.to_numpy(actual), matrix, atol=1e-6)
    np.testing.assert_allclose(qumat_qdp.fidelity(data, states[0]), matrix[0], atol=1e-14)


@pytest.mark.parametrize("dtype", ["float8_e4m3fn", "float8_e5m2", "bfloat16", "complex32"])
def test_narrow_tensors(backend, dtype, tmp_path):
    tensor, states = narrow(dtype, backend)
    assert_read_alike(tensor, states, backend)
    oracle.assert_close(qumat_qdp.torch.encode(tensor, 2), states, "float32")
    torch.save({"x": tensor, "y": tensor}, tmp_path / "x.pt")
    table = qumat_qdp.read(tmp_path / "x.pt", label="y")
    np.testing.assert_array_equal(table.features.real, REAL)
    np.testing.assert_array_equal(table.labels, table.features)
    oracle.assert_close(QdpEngine(backend=backend).encode(tmp_path / "x.pt", 2, label="y"), states, "float32")


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_an_array_that_has_only_dlpack(backend, dtype):
    tensor, states = narrow(dtype, backend)
    assert_read_alike(OnlyDLPack(tensor), states, backend)


def test_float8_from_jax(backend):
    jax = pytest.importorskip("jax")
    x = jax.device_put(REAL.astype(jax.numpy.float8_e4m3fn), jax.devices("gpu" if backend == "cuda" else "cpu")[0])
    oracle.assert_close(QdpEngine(backend=backend).encode(x, 2), oracle.states(REAL, 2, "amplitude"), "float32")


def test_a_narrow_tensor_gets_its_gradient_in_its_own_type(backend):
    x = torch.tensor([3.0, 4.0], device=backend).to(torch.float8_e4m3fn).requires_grad_()
    qumat_qdp.torch.encode(x, 1)[0, 0].real.backward()
    assert x.grad.float().tolist() == torch.tensor([0.128, -0.096]).to(x.dtype).float().tolist()


@pytest.mark.parametrize(("method", "n", "rows"), [("amplitude", 2, 1), ("BASIS", 2, 3)])
def test_a_vector_is_one_row_unless_it_is_a_column(method, n, rows):
    x, expected = range(3, 0, -1), oracle.states(np.arange(3, 0, -1), n, method)
    (batch,) = QuantumDataLoader(num_qubits=n, encoding_method=method).source_array(x)
    tensors = torch_ref.encode(x, n, method), qumat_qdp.torch.encode(torch.tensor(x), n, method)
    for states in (QdpEngine().encode(x, n, method), batch, *tensors):
        oracle.assert_close(states, expected, "float32")
    np.testing.assert_allclose(gram(x, num_qubits=n, encoding_method=method), np.eye(rows))


@pytest.mark.parametrize("spelling", ["f64", "Double", "FLOAT64", np.dtype("float64")], ids=str)
def test_every_entry_takes_each_spelling_of_a_precision(spelling):
    x = torch.tensor([[3.0, 4.0]])
    (batch,) = QuantumDataLoader(num_qubits=1).dtype(spelling).source_array(x)
    tensors = qumat_qdp.torch.encode(x, 1, precision=spelling), qumat_qdp.torch.StateEncoder(1, precision=spelling)(x)
    for states in (QdpEngine(0, spelling, "CPU").encode(x, 1), batch, *tensors):
        oracle.assert_close(states, [[0.6, 0.8]], "float64")
    assert gram(x, num_qubits=1, precision=spelling, backend="CPU").dtype == torch.float64
    assert qumat_qdp.estimate_memory("basis", 1, 1, spelling) == 2 * 16 + 8


@pytest.mark.parametrize(
    "call",
    [
        lambda name: QdpEngine().encode([1, 2], 2, name),
        lambda name: QuantumDataLoader(encoding_method=name),
        lambda name: gram([1, 2], num_qubits=2, encoding_method=name),
        lambda name: qumat_qdp.estimate_memory(name, 2, 1),
        lambda name: qumat_qdp.torch.encode(torch.ones(2), 2, name),
        lambda name: torch_ref.encode([1, 2], 2, name),
    ],
)
def test_a_map_s_private_form_is_no_name(call):
    with pytest.raises(InvalidInputError, match="unknown encoding"):
        call(ZZFeatureMap()._spec)


def test_mahout_s_entry_for_tensorflow_files(engine, tmp_path):
    save_tensor_proto(tmp_path / "x.pb", REAL.shape, REAL, listed=False)
    for method, n in (("amplitude", 2), ("angle", 4)):
        states = engine.encode_from_tensorflow(str(tmp_path / "x.pb"), num_qubits=n, encoding_method=method)
        oracle.assert_close(states, oracle.states(REAL, n, method), engine.precision)


def test_a_torch_that_loads_unsafely_is_refused(tmp_path, monkeypatch):
    torch.save(torch.ones(2), tmp_path / "x.pt")
    monkeypatch.setattr(torch, "__version__", "2.9.1+cu128")
    with pytest.raises(QdpError, match=r"needs torch 2\.10 or later, but torch 2\.9\.1\+cu128 is installed"):
        qumat_qdp.read(tmp_path / "x.pt")
    monkeypatch.setattr(torch, "__version__", "2.10.0+cpu")
    assert qumat_qdp.read(tmp_path / "x.pt").features.tolist() == [1, 1]
