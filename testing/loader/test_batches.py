"""What a loader yields: states, labels and errors."""

import copy
import pickle

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch

import oracle
from loader.support import SOURCES, all_states, joined, numbered, row_numbers, save_parquet, with_source
from qumat_qdp import InvalidInputError, OutOfMemoryError, QdpBenchmark, QuantumDataLoader, QuantumTensor, read
from qumat_qdp.feature_maps import AmplitudeEmbedding, BasisEmbedding, ZZFeatureMap

rng = np.random.default_rng(0)


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("method", [*oracle.NATIVE, ZZFeatureMap()], ids=oracle.name_of)
def test_states_and_labels_belong_together(backend, precision, method, source, tmp_path):
    x = oracle.sample(rng, 45, 4, method)
    loader = QuantumDataLoader().qubits(4).encoding(method).batches(None, size=8).dtype(precision).device(backend)
    batches = list(with_source(loader, source, tmp_path, x, np.arange(45)).shuffle())

    assert [len(states) for states, _ in batches] == [8, 8, 8, 8, 8, 5]
    assert len(loader) == 6
    assert sorted(joined(labels for _, labels in batches)) == list(range(45))
    for states, labels in batches:
        assert isinstance(states, QuantumTensor)
        assert states.device.startswith(backend)
        oracle.assert_close(states, oracle.states(x[labels], 4, method), precision)


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("shuffle", [False, True])
def test_a_batch_larger_than_a_staging_buffer(backend, source, shuffle, tmp_path):
    x = rng.standard_normal((420, 4000))
    loader = QuantumDataLoader(num_qubits=12, batch_size=300).device(backend).shuffle(shuffle)
    batches = list(with_source(loader, source, tmp_path, x, np.arange(420)))
    assert [len(labels) for _, labels in batches] == [300, 120]
    for states, labels in batches:
        oracle.assert_close(states, oracle.states(x[labels], 12, "amplitude"), "float32")


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize(
    "form",
    [
        np.asfortranarray,
        lambda x: x[::-1, ::2],
        lambda x: x.reshape(-1, 2, 4),
        lambda x: x.astype(">f8"),
        lambda x: x.astype(np.uint8),
        lambda x: x + 1j * x[::-1],
        lambda x: torch.tensor(x).bfloat16(),
        lambda x: torch.tensor(x + 1j).conj(),
        np.ndarray.tolist,
    ],
)
def test_any_array_is_a_source(backend, form, shuffle):
    x = form(rng.uniform(1, 100, (20, 8)))
    loader = QuantumDataLoader(num_qubits=3, batch_size=6).device(backend).shuffle(shuffle)
    expected = oracle.states(x, 3, "amplitude")
    for states, rows in loader.source_array(x, torch.arange(20)):
        oracle.assert_close(states, expected[rows], "float32")


@pytest.mark.gpu
def test_a_gpu_tensor_is_a_source():
    x = torch.rand(10, 4, device="cuda")
    loader = QuantumDataLoader(num_qubits=2, batch_size=4).source_array(x)
    oracle.assert_close(all_states(loader), oracle.states(x, 2, "amplitude"), "float32")


@pytest.mark.parametrize("streaming", [None, False, True])
def test_one_axis_is_one_row_except_for_basis(backend, streaming, tmp_path):
    x = np.array([3, 0, 1, 2])
    np.save(tmp_path / "x.npy", x)
    loader = QuantumDataLoader(num_qubits=2, batch_size=3).device(backend)
    loader.source_array(x) if streaming is None else loader.source_file(tmp_path / "x.npy", streaming)
    assert len(loader.encoding("BASIS")) == 2
    assert row_numbers(loader) == [[3, 0, 1], [2]]
    assert len(loader.encoding("amplitude")) == 1
    oracle.assert_close(all_states(loader), x / 14**0.5, "float32")


@pytest.mark.parametrize("source", SOURCES)
def test_text_labels_stay_text(source, tmp_path):
    names = [f"00{row}" for row in range(20)]
    loader = with_source(numbered(20, 8), source, tmp_path, np.arange(20)[:, None], names).shuffle()
    for batches in (loader, loader.as_torch_dataset()):
        for states, labels in batches:
            assert list(labels) == [names[row] for row in row_numbers([states])[0]]


@pytest.mark.parametrize("streaming", [False, True])
@pytest.mark.parametrize("name", ["rows.npz", "rows.pt"])
def test_labels_keep_their_shape_and_type(name, streaming, tmp_path):
    arrays = {"x": np.arange(20)[:, None], "y": rng.random((20, 3), np.float32)}
    np.savez(tmp_path / "rows.npz", **arrays)
    torch.save({key: torch.tensor(array) for key, array in arrays.items()}, tmp_path / "rows.pt")
    for states, labels in numbered(20, 8).source_file(tmp_path / name, streaming, label="y").shuffle():
        np.testing.assert_array_equal(labels, arrays["y"][row_numbers([states])[0]], strict=True)


@pytest.mark.parametrize("method", [*oracle.NATIVE, AmplitudeEmbedding(), BasisEmbedding()], ids=oracle.name_of)
def test_synthetic_rows_are_valid_new_and_seeded(backend, method):
    loader = QuantumDataLoader(num_qubits=10, batch_size=5, total_batches=4, encoding_method=method).device(backend)
    states = all_states(loader.seed(1))
    np.testing.assert_allclose(np.linalg.norm(states, axis=1), np.ones(20), atol=1e-5)
    assert len(np.unique(states, axis=0)) >= 19
    np.testing.assert_array_equal(all_states(loader.batches(2, size=10)), states)
    assert not np.array_equal(all_states(loader.seed(2)), states)


def test_the_default_source_has_100_batches():
    loader = QuantumDataLoader(num_qubits=2, batch_size=3)
    assert len(loader) == sum(1 for _ in loader) == 100
    assert [states.shape for states in loader.source_synthetic(2)] == [(3, 4), (3, 4)]
    assert next(iter(loader.batches(10**15).shuffle())).shape == (64, 4)


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("kind", ["rust", "pytorch"])
def test_a_bad_row_comes_after_the_good_batches_with_its_number_in_the_source(backend, source, shuffle, kind, tmp_path):
    x = rng.random((50, 4))
    loader = QuantumDataLoader(num_qubits=2, batch_size=8).device(backend).shuffle(shuffle).set_epoch(0).backend(kind)
    order = joined(labels for _, labels in with_source(loader, source, tmp_path, x, np.arange(50)))
    x[order[19], 2], x[order[21]], x[order[40]] = np.nan, 0, 0

    batches = iter(with_source(loader, source, tmp_path, x, np.arange(50)))
    for states, rows in (next(batches), next(batches)):
        oracle.assert_close(states, oracle.states(x[rows], 2, "amplitude"), "float32")
    with pytest.raises(InvalidInputError, match=f"row {order[19]}, column 2 is nan"):
        next(batches)


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("shuffle", [False, True])
def test_a_large_piece_is_packed_and_checked_a_share_at_a_time(backend, source, shuffle, tmp_path):
    # The shares of an odd width start at any alignment.
    x, labels = rng.random((300, 1001), np.float32), np.arange(300)
    loader = QuantumDataLoader(num_qubits=10, batch_size=300).device(backend).shuffle(shuffle)
    ((states, order),) = with_source(loader, source, tmp_path, x, labels)
    assert sorted(order) == list(labels)
    oracle.assert_close(states, oracle.states(x[order], 10, "amplitude"), "float32")
    x[order[290], 1000] = np.nan
    with pytest.raises(InvalidInputError, match=f"row {order[290]}, column 1000 is nan"):
        list(with_source(loader, source, tmp_path, x, labels))


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64, np.complex64])
@pytest.mark.parametrize("column", [0, 63, 99])
def test_the_check_of_long_rows_is_exact_at_the_ends_of_the_range(dtype, column):
    limits, x = np.finfo(dtype), np.full((3, 100), -0.0, dtype)
    loader = QuantumDataLoader(num_qubits=7).device("cpu").source_array(x)
    x[:, column] = limits.smallest_subnormal, limits.max, -limits.max
    oracle.assert_close(all_states(loader), np.outer([1, 1, -1], np.eye(128)[column]), "float32")
    for value, words in [(-0.0, "has zero norm"), (-np.inf, "is -inf"), (np.inf, "is inf"), (-np.nan, "is nan")]:
        x[2, column] = value
        with pytest.raises(InvalidInputError, match=f"row 2.* {words}"):
            list(loader)


@pytest.mark.parametrize("streaming", [False, True])
def test_nulls_are_refused_or_filled(backend, streaming, tmp_path):
    path = tmp_path / "nulls.parquet"
    pq.write_table(pa.table({"a": [1.0] * 12, "b": [1.0] * 9 + [None, 1.0, 1.0]}), path)
    loader = QuantumDataLoader(num_qubits=1, batch_size=4).device(backend).source_file(path, streaming)
    good = []
    with pytest.raises(InvalidInputError, match="row 9"):
        good.extend(loader)
    assert len(good) == (2 if streaming else 0)
    oracle.assert_close(all_states(loader.null_handling("fill_zero"))[9:10], [1, 0], "float32")
    loader.null_handling("reject").source_file(path, streaming, null_handling="fill_zero")
    oracle.assert_close(all_states(loader)[9:10], [1, 0], "float32")


@pytest.mark.parametrize("version", ["1.0", "2.0"])
@pytest.mark.parametrize("shift", [-1, 1])
def test_ragged_rows_that_make_up_for_each_other_do_not_shift_the_rows_between(version, shift, tmp_path):
    rows = [[row, 1, 1] for row in range(300)]
    rows[0], rows[-1] = [1] * (3 + shift), [1] * (3 - shift)
    rows.insert(0, [1, 1, 1])
    table, path = pa.table({"x": rows, "y": [row[0] for row in rows]}), tmp_path / "x.parquet"
    pq.write_table(table, path, data_page_size=1, write_batch_size=30, data_page_version=version)
    loader = QuantumDataLoader(num_qubits=2).device("cpu").source_file(path, streaming=True, label="y")
    for rank in range(1, 19):
        ((states, labels),) = loader.shard(rank, 20)
        oracle.assert_close(states, oracle.states([[row, 1, 1] for row in labels], 2, "amplitude"), "float32")
    with pytest.raises(InvalidInputError, match=f"row 300 has {3 - shift} values"):
        list(loader.shard(19, 20))


@pytest.mark.parametrize("shuffle", [False, True])
def test_a_file_cut_short_does_not_end_the_epoch_in_silence(backend, shuffle, tmp_path):
    np.save(path := tmp_path / "x.npy", rng.random((3000, 512)))
    loader = QuantumDataLoader(num_qubits=9).device(backend).source_file(path, streaming=True).shuffle(shuffle)
    with open(path, "r+b") as file:
        file.truncate(path.stat().st_size * 3 // 4)
    with pytest.raises(RuntimeError, match=r"x\.npy"):
        list(loader)


def test_states_that_cannot_fit_are_refused(backend):
    loader = QuantumDataLoader(num_qubits=30, batch_size=4096, encoding_method="basis").device(backend)
    with pytest.raises(OutOfMemoryError, match="bytes"):
        next(iter(loader))
    assert next(iter(loader.qubits(2))).shape == (4096, 4)


ENDLESS = np.broadcast_to(np.float32([3, 4]), (2**40, 2))


@pytest.mark.parametrize("kind", ["rust", "pytorch"])
@pytest.mark.parametrize(
    "oversize",
    [
        lambda loader: loader.batches(1, size=2**40),
        lambda loader: loader.batches(2**62, size=2**62),
        lambda loader: loader.batches(2**40, size=1).prefetch(2**40),
        lambda loader: loader.source_array(ENDLESS).shuffle(),
        lambda loader: loader.source_array(ENDLESS).batches(None, size=2**63 - 1),
        lambda loader: loader.source_array(ENDLESS).prefetch(2**63 - 1),
        lambda loader: loader.source_array(ENDLESS[:64], np.broadcast_to(0, (64, 2**40))),
    ],
)
def test_an_epoch_that_cannot_fit_is_refused_as_it_starts(backend, kind, oversize):
    loader = oversize(QuantumDataLoader(num_qubits=1).device(backend).backend(kind))
    with pytest.raises(OutOfMemoryError, match="bytes are needed"):
        iter(loader)


def test_a_huge_source_or_depth_costs_only_what_is_used(backend):
    loader = QuantumDataLoader(num_qubits=1).device(backend).source_array(ENDLESS, ENDLESS[:, 0])
    assert len(loader) == 2**34
    for batches in iter(loader), iter(loader.batches(2).prefetch(2**62)):
        states, labels = next(batches)
        oracle.assert_close(states, np.tile([0.6, 0.8], (64, 1)), "float32")
        assert labels.tolist() == [3] * 64


def test_a_file_larger_than_memory_is_refused_whole_but_streams(tmp_path):
    rows = 2 * psutil.virtual_memory().total // 1024
    np.lib.format.open_memmap(path := tmp_path / "sparse.npy", "w+", np.uint8, (rows, 1024))[0, 5] = 1
    loader = QuantumDataLoader(num_qubits=10, batch_size=1).device("cpu")
    for load in (lambda: read(path), lambda: iter(loader.source_file(path))):
        with pytest.raises(OutOfMemoryError, match=f"need {rows * 1024} bytes: stream them"):
            load()
    assert row_numbers([next(iter(loader.source_file(path, streaming=True)))]) == [[5]]
    path.unlink()


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda loader: QuantumDataLoader(device_id=-1), "device_id"),
        (lambda loader: QuantumDataLoader(total_batches=0), "total_batches"),
        (lambda loader: loader.qubits(31), "num_qubits"),
        (lambda loader: loader.encoding("amplitud"), "amplitud"),
        (lambda loader: loader.batches(1, size=0), "batch_size"),
        (lambda loader: loader.batches(2.5), "total_batches"),
        (lambda loader: loader.source_synthetic(0), "total_batches"),
        (lambda loader: loader.seed(2**64), "seed"),
        (lambda loader: loader.set_epoch(-1), "epoch"),
        (lambda loader: loader.shuffle(42), "shuffle"),
        (lambda loader: loader.shard(2, 2), "rank"),
        (lambda loader: loader.prefetch(-1), "depth"),
        (lambda loader: loader.dtype("float16"), "dtype"),
        (lambda loader: loader.device("tpu"), "device"),
        (lambda loader: loader.backend("jax"), "backend"),
        (lambda loader: loader.null_handling("drop"), "null_handling"),
        (lambda loader: loader.source_array(np.ones((0, 4))), "empty"),
        (lambda loader: loader.source_array([[1, 2], [3]]), "ragged"),
        (lambda loader: loader.source_array(np.ones((3, 4)), [0, 1]), "3 rows"),
        (lambda loader: loader.source_array(torch.ones(3, 4, requires_grad=True)), "requires grad"),
        (lambda loader: loader.source_file(__file__), "extension"),
        (lambda loader: iter(loader.source_array(np.ones((3, 784))).qubits(9)), "use num_qubits=10"),
        (lambda loader: list(loader.source_array(np.ones((3, 16), complex)).encoding("angle")), "real"),
        (lambda loader: QdpBenchmark().warmup(-1), "warmup"),
    ],
)
def test_bad_arguments_raise_when_given(call, words):
    with pytest.raises(InvalidInputError, match=words):
        call(QuantumDataLoader())


@pytest.mark.parametrize("streaming", [False, True])
def test_a_bad_file_raises_when_given(streaming, tmp_path):
    for name in ("absent.parquet", "absent.pt"):
        with pytest.raises(FileNotFoundError):
            QuantumDataLoader().source_file(tmp_path / name, streaming)
    with pytest.raises(InvalidInputError, match="target"):
        QuantumDataLoader().source_file(save_parquet(tmp_path / "x.parquet", np.eye(2)), streaming, label="target")


@pytest.mark.parametrize("source", SOURCES)
def test_a_loader_pickles_also_during_an_epoch(backend, source, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    loader = numbered(30, 4, backend, source, tmp_path.relative_to(tmp_path)).shuffle().seed(3).set_epoch(2)
    running = iter(loader)
    monkeypatch.chdir(tmp_path.parent)
    twins = [pickle.loads(pickle.dumps(loader)), copy.deepcopy(loader.as_torch_dataset())]
    assert [row_numbers(twin) for twin in twins] == [row_numbers(running)] * 2


def test_epochs_are_independent_of_each_other_and_of_their_loader(backend):
    loader = numbered(12, 4, backend)
    first, second = iter(loader), iter(loader.batches(None, size=6))
    del loader
    assert row_numbers([next(first), next(second), next(first)]) == [[0, 1, 2, 3], [0, 1, 2, 3, 4, 5], [4, 5, 6, 7]]


@pytest.mark.gpu
@pytest.mark.parametrize("width", [8, 4096])
def test_each_batch_follows_the_current_stream_while_the_host_runs_ahead(width):
    x = rng.standard_normal((6400, width)).astype(np.float32)
    batches = iter(QuantumDataLoader(num_qubits=12, batch_size=32).device("cuda").source_array(x).as_torch_dataset())
    streams, copies = [torch.cuda.Stream() for _ in range(3)], []
    for number in range(200):
        with torch.cuda.stream(streams[number % 3]):
            states = next(batches)
            torch.cuda._sleep(500_000)
            copies.append(states.clone())
    torch.cuda.synchronize()
    oracle.assert_close(torch.cat(copies), oracle.states(x, 12, "amplitude"), "float32")


@pytest.mark.parametrize("kind", ["rust", "pytorch"])
def test_the_benchmark_reports_the_rows_that_it_timed(backend, kind):
    benchmark = QdpBenchmark(device_id=0).qubits(4).encoding("angle").batches(3, size=5).warmup(7).prefetch(2)
    benchmark.dtype("float64").device(backend).backend(kind)
    throughput, latency = benchmark.run_throughput(), benchmark.run_latency()
    assert throughput.vectors_per_sec * throughput.duration_sec == pytest.approx(15)
    assert 1000 * latency.duration_sec / latency.latency_ms_per_vector == pytest.approx(15)
