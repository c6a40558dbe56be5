"""HDF5 files, in `read`, the engine, the loader, `gram` and the command."""

import os
import pickle
import subprocess
import sys
import tracemalloc
from unittest import mock

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import oracle
from loader.support import run_program
from qumat_qdp import InvalidInputError, OutOfMemoryError, QdpError, QuantumDataLoader, gram, read
from qumat_qdp._files.sources import open_rows

h5py = pytest.importorskip("h5py")

T = np.array([[3.0, 4.0], [5.0, 12.0]])
STATES = T / [[5], [13]]


@pytest.fixture
def save(tmp_path):
    def save(arrays, name="a.h5", **options):
        with h5py.File(tmp_path / name, "w") as file:
            for key, values in arrays.items():
                file.create_dataset(key, data=values, **options)
        return tmp_path / name

    return save


@pytest.mark.parametrize("name", ["a.h5", "a.HDF5", "é.hdf"])
@pytest.mark.parametrize("group", ["", "train/", "/data/train/"])
def test_features_and_labels(save, name, group):
    path = save({f"{group}x": T, f"{group}y": [7, 8], "note": "a scalar", "names": ["a", "b"]}, name)
    for columns in None, [f"{group}x"]:
        table = read(path, columns=columns, label=f"{group}y")
        assert_array_equal(table.features, T, strict=True)
        assert table.labels.tolist() == [7, 8]
        assert table.skipped == ["names", "note"]
        assert [column.strip("/") for column in table.columns] == [f"{group}x".strip("/")]


@pytest.mark.parametrize("dtype", ["?", "u1", ">i2", "u8", "f2", ">f4", "f8", "c8", ">c16"])
def test_values_keep_their_type(save, dtype):
    x = (np.arange(24).reshape(4, 3, 2) % 5).astype(dtype)
    table = read(save({"x": x, "y": x[:, 0]}, compression="gzip", shuffle=True), label="y")
    native = x.dtype.newbyteorder("=")
    assert_array_equal(table.features, x.reshape(4, 6).astype(native), strict=True)
    assert_array_equal(table.labels, x[:, 0].astype(native), strict=True)


@pytest.mark.parametrize("labels", [["chêne", "elm"], np.array(["chêne".encode(), b"elm"])])
def test_arrays_side_by_side_and_text_labels(save, labels):
    path = save({"a": np.array([3, 5], "i1"), "b": T[:, 1:].astype("f4"), "y": labels})
    table = read(path, columns=["a", "b"], label="y")
    assert_array_equal(table.features, T.astype("f4"), strict=True)
    assert table.labels.tolist() == ["chêne", "elm"]


def test_a_vector_is_one_sample_except_for_basis(save, engine):
    path = save({"x": [3, 0]})
    assert read(path).features.tolist() == [3, 0]
    assert_array_equal(engine.encode(path, 1), [[1, 0]])
    assert_array_equal(engine.encode(path, 2, "basis"), np.eye(4)[[3, 0]])


def test_the_engine_and_gram(save, engine):
    oracle.assert_close(engine.encode(save({"x": T, "y": [0, 1]}), 1, label="y"), STATES, engine.precision)
    matrix = gram(save({"g/x": T}), num_qubits=1, backend=engine.backend)
    np.testing.assert_allclose(matrix, (STATES @ STATES.T) ** 2, atol=5e-5)


def test_the_command(save, tmp_path):
    save({"g/x": T, "g/y": [0, 1]})
    command = [sys.executable, "-m", "qumat_qdp", "encode", "a.h5", "-o", "s.npy"]
    refusal = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (refusal.returncode, refusal.stderr.count("a.h5")) == (2, 1)
    assert "['g/x', 'g/y'] with --columns" in refusal.stderr
    subprocess.run([*command, "--columns", "g/x"], cwd=tmp_path, check=True)
    oracle.assert_close(np.load(tmp_path / "s.npy"), STATES, "float32")


@pytest.mark.parametrize("chunks", [None, (100, 256), (9000, 16)])
def test_a_file_of_many_chunks_streams(save, backend, chunks):
    rows = 20_000
    x = np.arange(rows, dtype="f4")[:, None] + np.arange(256, dtype="f4")
    path = save({"x": x}, chunks=chunks, compression=chunks and "lzf")
    with h5py.File(path, "a") as file:
        file["y"] = np.arange(rows)
    assert_array_equal(read(path, label="y").features, x)
    loader = QuantumDataLoader(batch_size=3000).device(backend).rows_only().source_file(path, True, label="y")
    for shuffle in False, True:
        seen = []
        for rank in range(3):
            for values, labels in pickle.loads(pickle.dumps(loader.shuffle(shuffle).shard(rank, 3))):
                assert_array_equal(values.cpu(), x[labels])
                seen += labels.tolist()
        assert sorted(seen) == list(range(rows))


def test_a_large_file_is_never_held_whole(tmp_path):
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        file.create_dataset("x", (50_000, 1024), "f4", fillvalue=1)
        file.create_dataset("vast", (2**35, 1024), "f4", chunks=(64, 1024))
    loader = QuantumDataLoader(num_qubits=10, batch_size=1000).device("cpu").source_file(path, True, columns=["x"])
    tracemalloc.start()
    try:
        assert sum(len(states) for states in loader if states[-1, -1] == 1 / 32) == 50_000
        assert tracemalloc.get_traced_memory()[1] < 20 << 20
    finally:
        tracemalloc.stop()
    with pytest.raises(OutOfMemoryError, match="stream them"):
        read(path, columns=["vast"])


@pytest.mark.parametrize(
    ("arrays", "options", "words"),
    [
        ({"x": T, "y": [0, 1]}, {}, r"choose among \['x', 'y'\] with columns"),
        ({"g/x": T}, {"columns": ["x"]}, r"no array 'x': the arrays are \['g/x'\]"),
        ({"g/x": T}, {"columns": ["g"]}, "no array 'g'"),
        ({"x": T}, {"label": ""}, "no array ''"),
        ({"x": T}, {"columns": []}, "no numeric array"),
        ({"x": T, "y": [1]}, {"label": "y"}, "'x' has 2 rows, but 'y' has 1"),
        ({"x": ["a"]}, {"columns": ["x"]}, "'x' holds text"),
        ({"x": T[:0]}, {}, "no rows"),
        ({"x": 1.5}, {}, "no numeric array"),
        ({"x": np.zeros(2, "f4,i4")}, {}, "records"),
        ({"x": T}, {"skip_rows": 1}, "apply only to"),
    ],
)
def test_what_cannot_be_rows_is_refused(save, arrays, options, words):
    with pytest.raises(InvalidInputError, match=rf"a\.h5: .*{words}"):
        read(save(arrays), **options)


def test_nothing_is_read_in_place_of_what_cannot_be(save):
    with h5py.File(path := save({"label": [0, 1]}), "a") as file:
        file.create_dataset("image", (2,), h5py.vlen_dtype("u1"))
    with pytest.raises(InvalidInputError, match="several arrays"):
        read(path)
    with pytest.raises(InvalidInputError, match="'image' holds lists"):
        read(path, label="label")
    with h5py.File(path, "w") as file:
        layout = h5py.VirtualLayout((2, 2), "f8")
        layout[:] = h5py.VirtualSource("absent.h5", "x", (2, 2))
        file.create_virtual_dataset("virtual", layout)
        file.create_dataset("blosc", (2, 2), "f8", compression=32001, allow_unknown_filter=True)
    for name, words in [("virtual", "other files"), ("blosc", "hdf5plugin")]:
        with pytest.raises(InvalidInputError, match=words):
            read(path, columns=[name])
    with h5py.File(save({"frame/block0_values": T}), "a") as file:
        file["frame"].attrs["pandas_type"] = "frame"
    with pytest.raises(InvalidInputError, match="read_hdf"):
        read(path)


def test_a_call_from_within_h5py_is_refused_and_does_not_hang(save):
    with h5py.File(path := save({"x": T})) as file:
        with pytest.raises(QdpError, match="collect the names first"):
            file.visit(lambda name: read(path, columns=[name]))
        assert_array_equal(read(path).features, T)


@pytest.mark.parametrize("mode", ["r", "r+"])
@pytest.mark.parametrize(
    "options", [{}, {"locking": False}, {"locking": True}, {"driver": "core"}, {"driver": "stdio"}], ids=str
)
def test_a_file_that_the_program_has_open(save, mode, options):
    with h5py.File(path := save({"x": T}), mode, **options) as file:
        x = file["x"]
        if mode == "r+":
            x[0] = [8, 15]
            file["y"] = [7, 8]
        assert_array_equal(read(path, columns=["x"]).features, x[:])
        loader = QuantumDataLoader(batch_size=2).device("cpu").rows_only().source_file(path, True, columns=["x"])
        assert_array_equal(next(iter(loader)), x[:])
        assert file["x"][1].tolist() == [5, 12]
    h5py.File(path, "w").close()


def test_a_file_that_only_a_dataset_keeps_open_by_a_relative_name(save, tmp_path, monkeypatch):
    path = save({"x": T})
    monkeypatch.chdir(tmp_path)
    x = h5py.File("a.h5", locking=False)["x"]
    monkeypatch.chdir(tmp_path.parent)
    assert_array_equal(read(path).features, T)
    assert_array_equal(x, T)


@pytest.mark.parametrize("locking", [True, False])
def test_a_file_that_another_program_writes_is_not_called_corrupt(save, locking):
    opening = f"h5py.File(sys.argv[1], 'w', libver='latest', locking={locking})"
    program = f"import h5py, sys; file = {opening}; file.flush(); print(); input()"
    command = [sys.executable, "-u", "-c", program, path := save({})]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as writer:
        writer.stdout.readline()
        with pytest.raises(InvalidInputError, match="another program is writing"):
            read(path)
        writer.communicate(b"\n")


@pytest.mark.parametrize(("key", "value", "neutral"), [("scale_factor", 0.01, 1.0), ("add_offset", [273.15], [0])])
def test_packed_values_are_refused(save, key, value, neutral):
    with h5py.File(path := save({"x": T}), "a") as file:
        file["x"].attrs[key] = value
        with pytest.raises(InvalidInputError, match=f"'x' is packed with {key}"):
            read(path)
        file["x"].attrs[key] = neutral
    assert_array_equal(read(path).features, T)


@pytest.mark.parametrize("key", ["_FillValue", "missing_value"])
@pytest.mark.parametrize(("dtype", "mark"), [("i2", -9999), (">f4", 1e20)])
def test_a_value_that_is_declared_missing_is_a_null(save, key, dtype, mark):
    with h5py.File(path := save({"x": np.array([[3, 4], [5, mark]], dtype), "y": T}), "a") as file:
        file["x"].attrs[key] = file["y"].attrs[key] = mark
    with pytest.raises(InvalidInputError, match=r"row 1, array 'x' is null.*fill_zero"):
        read(path, columns=["x"])
    table = read(path, label="y", null_handling="fill_zero")
    assert (table.features.tolist(), table.labels.tolist()) == ([[3, 4], [5, 0]], T.tolist())
    with pytest.raises(InvalidInputError, match="every row needs a label"):
        read(path, label="x", null_handling="fill_zero")


@pytest.mark.parametrize(("dtype", "default"), [("f4", 9.969209968386869e36), ("i2", -32767)])
def test_netcdf_s_default_fill_value_is_a_null(save, dtype, default):
    path = save({"x": np.array([[3, 4], [5, default]], dtype)}, fillvalue=default)
    assert read(path).features[1, 1] == default
    with h5py.File(path, "a") as file:
        file.attrs["_NCProperties"] = "version=2"
    with pytest.raises(InvalidInputError, match="row 1, array 'x' is null"):
        read(path)
    assert read(path, null_handling="fill_zero").features.tolist() == [[3, 4], [5, 0]]


def test_labels_are_not_read_in_place_of_an_array_in_another_file(save):
    with h5py.File(path := save({"y": [0, 1]}), "a") as file:
        file["x"] = h5py.ExternalLink(save({"x": T}, "b.h5"), "x")
    with pytest.raises(InvalidInputError, match="several arrays"):
        read(path)
    with pytest.raises(InvalidInputError, match="'x' keeps its values in other files"):
        read(path, label="y")


def test_missing_and_damaged_files(save, tmp_path):
    with pytest.raises(FileNotFoundError):
        read(tmp_path / "absent.h5")
    path = save({"x": np.ones((50, 4))}, compression="gzip")
    with mock.patch.dict(sys.modules, h5py=None), pytest.raises(QdpError, match=r"\[hdf5\]"):
        read(path)
    with h5py.File(path) as file:
        start = file["x"].id.get_chunk_info(0).byte_offset
    content = path.read_bytes()
    for damaged in b"", content[:-9], content[:start] + bytes(len(content) - start):
        path.write_bytes(damaged)
        with pytest.raises(InvalidInputError, match=r"a\.h5: not a valid HDF5 file"):
            read(path)


def test_a_rewritten_file_gives_an_error_and_is_not_kept_locked(save):
    path = save({"x": T})
    loader, before = QuantumDataLoader(num_qubits=1).source_file(path, streaming=True), path.stat()
    assert len(list(loader)) == 1
    os.utime(save({"x": T + 1}), ns=(before.st_atime_ns, before.st_mtime_ns))
    with pytest.raises(InvalidInputError, match=r"a\.h5: the file has changed"):
        list(loader)


def test_ctrl_c_fork_and_exit_while_threads_are_in_python(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("x", (10**8, 64), "f4", fillvalue=1)
    program = """
        import os, signal, sys, threading, time, warnings, pytest, scipy.sparse
        from qumat_qdp import Circuit, QdpEngine, QuantumDataLoader

        warnings.simplefilter("ignore", DeprecationWarning)
        matrix = scipy.sparse.eye_array(1 << 14)
        streamed = QuantumDataLoader(num_qubits=6).device("cpu").source_file("a.h5", streaming=True)
        shuffled = QuantumDataLoader(num_qubits=14).device("cpu").source_array(matrix).shuffle()

        signal.signal(signal.SIGALRM, signal.default_int_handler)
        start = time.process_time()
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, 0.2)
            QdpEngine(backend="cpu").expectation("a.h5", Circuit(6, start="amplitude"), ["Z0"])
        assert time.process_time() - start < 5

        for _ in range(3):
            live = [iter(streamed), iter(shuffled)]
            if (child := os.fork()) == 0:
                assert next(iter(streamed))[0, 0] == 1 / 8 and next(iter(shuffled)).to_numpy().sum() == 64
                sys.exit()
            assert next(live[0])[0, 0] == 1 / 8 and os.waitpid(child, 0)[1] == 0

        threading.Thread(target=lambda: sum(1 for _ in streamed), daemon=True).start()
        live = [iter(streamed), iter(shuffled)]
    """
    assert run_program(tmp_path, program).stderr == ""


def test_labels_in_another_encoding_are_not_called_damage(save):
    with pytest.raises(InvalidInputError, match=r"the label b'ros\\xe9' is not UTF-8"):
        read(save({"x": T, "y": np.array([b"red", b"ros\xe9"])}), label="y")


@pytest.mark.parametrize("dtype", ["S2000", h5py.string_dtype()], ids=["fixed", "variable"])
def test_the_length_of_text_labels_counts_toward_a_stream_s_memory(save, dtype):
    path = save({"x": np.ones((3000, 1)), "y": np.array([b"w" * 2000] * 3000, dtype)})
    assert 2000 <= open_rows(path, label="y").label_bytes < 2200


def test_an_array_whose_name_is_not_utf8_is_left_out(save):
    table = read(save({"x": T, b"ros\xe9": [7, 8]}), columns=["x"])
    assert (table.features.tolist(), table.skipped) == (T.tolist(), ["ros\ufffd"])


@pytest.mark.parametrize("name", ["a.h5", "a.pt"])
@pytest.mark.parametrize("make", [os.mkfifo, os.mkdir])
def test_a_pipe_or_a_folder_is_refused_at_once(tmp_path, name, make):
    make(tmp_path / name)
    with pytest.raises(InvalidInputError, match=f"{name}: this is not a regular file"):
        read(tmp_path / name)
