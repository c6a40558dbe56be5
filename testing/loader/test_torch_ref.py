"""The plain torch encodings, and the loader's fallback to them."""

import itertools
from unittest import mock

import numpy as np
import pytest
import torch

import oracle
from files.writers import save_safetensors
from loader.support import all_states, numbered, row_numbers, run_program
from qumat_qdp import InvalidInputError, QdpEngine, QdpError, QuantumDataLoader, torch_ref
from qumat_qdp import feature_maps as maps

rng = np.random.default_rng(0)
METHODS = [
    *oracle.NATIVE,
    *map(maps.AngleEmbedding, "XYZ"),
    maps.AmplitudeEmbedding(),
    maps.BasisEmbedding(),
    maps.RawFeatureVector(),
    maps.IQPEmbedding(),
    maps.IQPEmbedding(2, [(0, 1), (1, 0)]),
    maps.ZFeatureMap(3, 0.7),
    *(maps.ZZFeatureMap(2, pattern) for pattern in ("full", "pairwise", "sca", [(1, 0)])),
]


@pytest.mark.parametrize("method", METHODS, ids=str)
@pytest.mark.parametrize("num_qubits", [2, 7])
def test_states_match_the_oracle(backend, precision, method, num_qubits):
    x = oracle.sample(rng, 5, num_qubits, method).astype(precision)
    states = torch_ref.encode(x, num_qubits, method, device=backend)
    assert states.device.type == backend
    oracle.assert_close(states, oracle.states(x, num_qubits, method), precision)


@pytest.mark.parametrize(
    ("x", "method"),
    [
        ([3e200, 4e200], "amplitude"),
        ([3e-320, 4e-320j], "amplitude"),
        ([[1.0, 2.0, 3.0]], maps.AmplitudeEmbedding(pad_with=0.5j)),
        ([[1.0, 2.0]], maps.AngleEmbedding("Y")),
        ([[5.0], [2.0]], maps.BasisEmbedding()),
        ([5.0, 2.0], "basis"),
    ],
)
def test_short_and_extreme_rows(x, method):
    oracle.assert_close(torch_ref.encode(x, 3, method), oracle.states(x, 3, method), "float64")


def test_each_function_is_its_encoding():
    for name in ("amplitude", "angle", "basis", "phase", "iqp"):
        x = torch.tensor(oracle.sample(rng, 3, 3, name)).double()
        oracle.assert_close(getattr(torch_ref, f"{name}_encode")(x, 3), oracle.states(x, 3, name), "float64")
    x = torch.rand(2, 1)
    oracle.assert_close(torch_ref.iqp_encode(x, 1, enable_zz=False), oracle.states(x, 1, "iqp-z"), "float32")
    oracle.assert_close(torch_ref.iqp_encode(x, 1), oracle.states(x, 1, "iqp"), "float32")


def test_gradients_flow():
    x = torch.tensor([3.0, 4.0], requires_grad=True)
    torch_ref.amplitude_encode(x, 1)[0, 0].real.backward()
    torch.testing.assert_close(x.grad, torch.tensor([0.128, -0.096]))
    grad = torch.func.grad(lambda x: torch_ref.amplitude_encode(x[1:], 1)[0, 0].real)(torch.tensor([9.0, 3.0, 4.0]))
    torch.testing.assert_close(grad[1:], x.grad)


@pytest.mark.parametrize(
    ("x", "method", "words"),
    [
        ([[1, 1], [0, 0], [np.nan, 1]], "amplitude", "row 1 has zero norm"),
        ([[1, 1], [1, np.inf]], "angle", "row 1, column 1 is inf"),
        ([[1, 1, 1, 1]], maps.AmplitudeEmbedding(), "normalize=True"),
        ([1] * 5, "amplitude", "use num_qubits=3"),
        ([1] * 3, "phase", "phase expects 2 values per row, got 3"),
        ([1j, 1], "angle", "real"),
        ([0, -1], "basis", "row 1, column 0 is -1"),
        ([2.5], "basis", "row 0, column 0 is 2.5"),
        ([4], "basis", "below 4"),
        ([[0, 2]], maps.BasisEmbedding(), "column 1 is 2"),
        ([], "amplitude", "empty"),
        ([1], "amplitud", "unknown encoding"),
    ],
)
def test_bad_input_is_refused(x, method, words):
    with pytest.raises(InvalidInputError, match=words):
        torch_ref.encode(x, 2, method)


@pytest.mark.parametrize("method", METHODS, ids=str)
def test_both_backends_give_the_same_epoch(backend, precision, method):
    loader = QuantumDataLoader(num_qubits=5, batch_size=4, total_batches=5, encoding_method=method, seed=9)
    loader.device(backend).dtype(precision).shuffle().set_epoch(1).shard(1, 2)
    native, tensors = all_states(loader), list(loader.backend("pytorch"))
    assert {tensor.device.type for tensor in tensors} == {backend}
    oracle.assert_close(torch.cat(tensors), native, precision)


@pytest.mark.parametrize("name", ["rows.npz", "rows.safetensors"])
def test_the_pytorch_backend_streams_a_file_with_its_labels(name, tmp_path):
    x, path = np.random.default_rng(0).integers(1, 99, (20, 4)), tmp_path / name
    np.savez(tmp_path / "rows.npz", x=x.astype(">f4"), y=np.arange(20))
    save_safetensors(tmp_path / "rows.safetensors", {"x": x.astype("f2"), "y": np.arange(20)})
    loader = QuantumDataLoader(num_qubits=2, batch_size=6).device("cpu").shuffle().source_file(path, True, label="y")
    order = [labels.tolist() for _, labels in loader.set_epoch(0)]
    for (states, labels), rows in zip(loader.backend("pytorch"), order, strict=True):
        assert labels.tolist() == rows
        oracle.assert_close(states, oracle.states(x[rows], 2, "amplitude"), "float32")


@pytest.fixture
def without_native():
    """A block in which the loader takes the native module for missing."""
    return lambda: mock.patch("qumat_qdp._loader.epochs.native_failure", return_value=ImportError("gone"))


@pytest.mark.parametrize("rows", [5, 9, 10, 13, 33])
def test_without_the_native_module_an_unshuffled_epoch_is_the_same(without_native, rows):
    loader = numbered(rows, 1).backend("pytorch")
    for ranks, size, drop_last, cap in itertools.product([1, 2, 3], [2, 4], [False, True], [None, 3]):
        for rank in range(ranks):
            expected = row_numbers(loader.batches(cap, size).drop_last(drop_last).shard(rank, ranks))
            with without_native():
                assert (row_numbers(loader), len(loader)) == (expected, len(expected))
    with without_native(), pytest.raises(InvalidInputError, match="drop_last"):
        len(loader.batches(None, 4).drop_last(False).shard(0, rows + 1))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("rows", [2, 33, 5000])
def test_ranks_with_and_without_the_native_module_have_one_order(without_native, rows):
    loader = numbered(rows, 8).backend("pytorch").rows_only().shuffle()
    for seed, epoch in itertools.product([0, 5, 2**64 - 1], [0, 1, 2**63 - 1]):
        whole = torch.cat(list(loader.seed(seed).set_epoch(epoch).shard(0, 1)))
        first = list(loader.shard(0, 2))
        with without_native():
            second = list(loader.shard(1, 2))
        assert torch.cat(first + second).equal(whole)
        assert len(first) == len(second)


def test_a_shuffled_state_goes_on_with_or_without_the_native_module(without_native):
    loader = numbered(20, 4).backend("pytorch").shuffle().set_epoch(2)
    whole = row_numbers(loader)
    next(iter(loader))
    state = loader.state_dict()
    with without_native():
        loader.load_state_dict(state)
        assert row_numbers([next(iter(loader))]) == whole[1:2]
        state = loader.state_dict()
    loader.load_state_dict(state)
    assert row_numbers(loader) == whole[2:]


@pytest.mark.parametrize(("rows", "width"), [(2**20, 1), (2**10, 2**17)])
@pytest.mark.parametrize("extra", [0, 1])
def test_without_the_native_module_a_stream_has_the_same_order_or_is_refused(
    without_native, rows, width, extra, tmp_path
):
    x = np.lib.format.open_memmap(tmp_path / "x.npy", "w+", np.uint8, (rows + extra, width))
    x[:, 0] = np.arange(len(x)) % 251
    loader = QuantumDataLoader().device("cpu").backend("pytorch").rows_only().shuffle().set_epoch(1).shard(1, 2)
    expected = next(iter(loader.source_file(tmp_path / "x.npy", streaming=not extra)))
    with without_native(), mock.patch("qumat_qdp._loader.loader.native_failure", return_value=ImportError("gone")):
        if extra:
            with pytest.raises(QdpError, match="streaming=False on every rank"):
                iter(loader.source_file(tmp_path / "x.npy", streaming=True))
        assert next(iter(loader.source_file(tmp_path / "x.npy", streaming=not extra))).equal(expected)


def test_without_the_native_module_rows_must_be_finite(without_native):
    loader = QuantumDataLoader(batch_size=1).device("cpu").backend("pytorch").rows_only()
    with without_native(), pytest.raises(InvalidInputError, match="row 1, column 0 is nan"):
        list(loader.source_array([[1, 2], [np.nan, 3]]))


@pytest.mark.parametrize("method", METHODS, ids=str)
def test_without_the_native_module_synthetic_rows_are_valid_and_seeded(without_native, method):
    loader = QuantumDataLoader(num_qubits=5, batch_size=4, total_batches=3, encoding_method=method, seed=9)
    with without_native():
        states = all_states(loader.device("cpu").backend("pytorch"))
        np.testing.assert_allclose(np.linalg.norm(states, axis=1), np.ones(12), atol=1e-5)
        np.testing.assert_allclose(all_states(loader.batches(2, size=6)), states, atol=1e-6)
        assert not np.allclose(all_states(loader.seed(2)), states)


def test_auto_falls_back_when_the_native_module_cannot_load(tmp_path):
    np.save(tmp_path / "x.npy", [[3.0, 4.0]])
    torch.save(torch.tensor([[3.0, 4.0]]), tmp_path / "x.pt")
    program = """
        import sys
        sys.modules["qumat_qdp._native"] = None

        import pytest, torch
        from qumat_qdp import InvalidInputError, QdpBenchmark, QdpError, QuantumDataLoader

        loader = QuantumDataLoader(num_qubits=1).device("cpu")
        with pytest.raises(QdpError, match="backend"):
            iter(loader)
        with pytest.raises(FileNotFoundError):
            loader.source_file("absent.npy")
        with pytest.raises(InvalidInputError, match="unknown encoding"):
            loader.encoding("amplitud")
        for name in ("x.npy", "x.pt"):
            with pytest.warns(RuntimeWarning, match="native module"):
                (states,) = loader.backend("auto").source_file(name).as_torch_dataset()
            torch.testing.assert_close(states, torch.tensor([[0.6 + 0j, 0.8]]))
        result = QdpBenchmark().qubits(2).batches(2).backend("pytorch").run_throughput()
        assert result.vectors_per_sec * result.duration_sec == pytest.approx(128)
    """
    run_program(tmp_path, program)


@pytest.mark.filterwarnings("error")
def test_auto_is_native_where_it_can_be():
    assert not torch.is_tensor(next(iter(QuantumDataLoader(num_qubits=1).device("cpu").backend("auto"))))


def test_mahout_s_switch_for_the_pairs_of_iqp():
    x = oracle.sample(rng, 3, 3, "iqp-z")
    oracle.assert_close(torch_ref.encode(x, 3, "IQP", enable_zz=False), oracle.states(x, 3, "iqp-z"), "float64")
    with pytest.raises(InvalidInputError, match="enable_zz"):
        torch_ref.encode(x, 3, maps.ZZFeatureMap(), enable_zz=False)


@pytest.mark.parametrize(
    "method",
    [
        *METHODS,
        maps.ZZFeatureMap(alpha=0),
        maps.AmplitudeEmbedding(5e-324),
        maps.IQPEmbedding(1, [(0, 1), (1, 0)] * 128),
    ],
    ids=lambda method: str(method)[:70],
)
def test_extreme_rows_are_refused_or_encoded_as_by_the_engine(method):
    engine = QdpEngine(precision="float64", backend="cpu")
    width = {"basis": 1, "iqp": 3, "amplitude": 4}.get(method, 2)
    width = 4 if method in (maps.AmplitudeEmbedding(), maps.RawFeatureVector()) else width
    for pair in itertools.product([0, 5e-324, -1, np.pi, 1e154, 1e200, -1.7e308, np.inf], repeat=2):
        row = np.resize(np.array(pair, float), (1, width))
        try:
            expected = engine.encode(row, 2, method)
        except InvalidInputError:
            with pytest.raises(InvalidInputError):
                torch_ref.encode(row, 2, method)
        else:
            oracle.assert_close(torch_ref.encode(row, 2, method), expected, "float64")
