"""npy, npz, safetensors, TensorProto and torch's files."""

import json
import pickle
import struct
from pathlib import Path

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal

from files.writers import save_safetensors, save_tensor_proto
from qumat_qdp import InvalidInputError, read

X = np.random.default_rng(0).uniform(0, 100, size=(7, 2, 3, 4))
ROWS = X.reshape(7, -1)
Y = np.arange(7, dtype=np.int16)

ARCHIVES = {
    "stored.npz": lambda path, arrays: np.savez(path, **arrays),
    "deflated.npz": lambda path, arrays: np.savez_compressed(path, **arrays),
    "a.safetensors": save_safetensors,
    "a.PTH": lambda path, arrays: torch.save({name: torch.tensor(array) for name, array in arrays.items()}, path),
}


@pytest.fixture(params=ARCHIVES)
def archive(request, tmp_path):
    def save(**arrays):
        ARCHIVES[request.param](tmp_path / request.param, arrays)
        return tmp_path / request.param

    return save


@pytest.mark.parametrize("dtype", ["?", "u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f2", "f4", "f8", "c8", "c16"])
@pytest.mark.parametrize("byte_order", "<>")
@pytest.mark.parametrize("order", "CF")
def test_npy_of_any_type_and_layout(tmp_path, dtype, byte_order, order):
    x = (X + 1j * X[::-1] if "c" in dtype else X.round() if dtype == "?" else X).astype(dtype)
    np.save(tmp_path / "a.npy", x.astype(byte_order + dtype, order=order))
    table = read(tmp_path / "a.npy")
    assert_array_equal(table.features, x.reshape(7, -1), strict=True)
    assert (table.labels, table.columns) == (None, [])


@pytest.mark.parametrize("shape", [(30_000, 50), (3, 500_000)])
@pytest.mark.parametrize("order", "CF")
def test_arrays_of_many_blocks(tmp_path, shape, order):
    x = np.asarray(np.arange(1_500_000.0).reshape(shape), order=order)
    np.save(tmp_path / "a.npy", x)
    assert_array_equal(read(tmp_path / "a.npy").features, x)
    np.savez_compressed(tmp_path / "a.npz", x=x % 251, y=x[:, :2].copy(order))
    table = read(tmp_path / "a.npz", label="y")
    assert_array_equal(table.features, x % 251)
    assert_array_equal(table.labels, x[:, :2])


def test_one_axis_stays_one_axis_unless_it_has_labels(archive):
    assert_array_equal(read(archive(x=Y)).features, Y, strict=True)
    assert_array_equal(read(archive(x=Y, y=Y), label="y").features, Y[:, None], strict=True)


def test_archives_choose_arrays_by_name(archive):
    path = archive(x=X.astype("f4"), y=Y, scale=np.array(2.0))
    table = read(path, label="y")
    assert_array_equal(table.features, ROWS.astype("f4"), strict=True)
    assert_array_equal(table.labels, Y, strict=True)
    assert table.columns == ["x"]
    assert_array_equal(read(path, columns=["y", "x"]).features, np.column_stack([Y, ROWS.astype("f4")]), strict=True)
    with pytest.raises(InvalidInputError, match=r"among \['x', 'y'\] with columns="):
        read(path)
    with pytest.raises(InvalidInputError, match="no array 'X'"):
        read(path, columns="X")


def test_archives_refuse_unequal_or_empty_arrays(archive):
    with pytest.raises(InvalidInputError, match="'x' has 7 rows, but 'y' has 6"):
        read(archive(x=X, y=Y[1:]), label="y")
    with pytest.raises(InvalidInputError, match="no rows"):
        read(archive(x=X[:0]))


def test_real_and_complex_arrays_join(tmp_path):
    arrays = {"a": Y, "b": (ROWS * 1j + 1).astype("c8"), "c": ROWS}
    np.savez(tmp_path / "a.npz", **arrays)
    for names in ["ab", "bc"]:
        expected = np.column_stack([arrays[name] for name in names])
        assert_array_equal(read(tmp_path / "a.npz", columns=list(names)).features, expected, strict=True)


@pytest.mark.parametrize("dtype", ["<U9", ">U5", "S"])
def test_npz_labels_may_be_text(tmp_path, dtype):
    names = ["007", "", "rosé"]
    np.savez(tmp_path / "a.npz", x=X[:3], y=np.char.encode(names, "utf-8") if dtype == "S" else np.array(names, dtype))
    assert read(tmp_path / "a.npz", label="y").labels.tolist() == names


def test_a_deflated_array_is_held_to_its_checksum(tmp_path):
    noise = np.random.default_rng(0).integers(0, 256, (400, 500), np.uint8)
    np.savez_compressed(tmp_path / "a.npz", x=noise)
    data = bytearray((tmp_path / "a.npz").read_bytes())
    data[data.index(noise[300].tobytes()[:8])] ^= 1
    (tmp_path / "a.npz").write_bytes(data)
    with pytest.raises(InvalidInputError, match="checksum"):
        read(tmp_path / "a.npz")


def test_bfloat16_is_widened_exactly(tmp_path):
    x = torch.tensor(ROWS).bfloat16()
    header = json.dumps({"x": {"dtype": "BF16", "shape": x.shape, "data_offsets": [0, x.nbytes]}}).encode()
    data = struct.pack("<Q", len(header)) + header + x.view(torch.int16).numpy().tobytes()
    (tmp_path / "a.safetensors").write_bytes(data)
    torch.save(x, tmp_path / "a.pt")
    for name in ["a.safetensors", "a.pt"]:
        assert_array_equal(read(tmp_path / name).features, x.float().numpy(), strict=True)


@pytest.mark.parametrize("dtype", ["float32", "float64", "int32", "uint8", "int64", "float16", "complex128"])
@pytest.mark.parametrize("listed", [False, True])
def test_tensor_proto(tmp_path, dtype, listed):
    x = (X if dtype == "uint8" else X - 50).astype(dtype)
    save_tensor_proto(tmp_path / "a.pb", x.shape, x, listed)
    assert_array_equal(read(tmp_path / "a.pb").features, x.reshape(7, -1), strict=True)


def test_tensor_proto_repeats_its_last_listed_value(tmp_path):
    save_tensor_proto(tmp_path / "a.pb", (2, 2), np.array([1.5, 2.5]), listed=True)
    assert read(tmp_path / "a.pb").features.tolist() == [[1.5, 2.5], [2.5, 2.5]]
    save_tensor_proto(tmp_path / "a.pb", (2, 2), np.array([1.5, 2.5]), listed=False)
    with pytest.raises(InvalidInputError, match="16 bytes do not make an array of shape"):
        read(tmp_path / "a.pb")


def test_torch_tuples_views_and_parameters(tmp_path):
    view = torch.nn.Parameter(torch.tensor(ROWS)).T[3:10]
    torch.save((view, list("abcdefg")), tmp_path / "a.pt")
    table = read(tmp_path / "a.pt", label=1)
    assert_array_equal(table.features, ROWS.T[3:10])
    assert table.labels.tolist() == list("abcdefg")


class LeavesAMark:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_nothing_is_unpickled(tmp_path):
    objects = np.array([LeavesAMark(tmp_path / "mark")])
    np.save(tmp_path / "a.npy", objects)
    np.savez(tmp_path / "a.npz", x=objects)
    torch.save({"x": objects[0]}, tmp_path / "a.pt")
    (tmp_path / "a.pth").write_bytes(pickle.dumps(objects[0]))
    for name in ["a.npy", "a.npz", "a.pt", "a.pth"]:
        with pytest.raises(InvalidInputError, match="pickled"):
            read(tmp_path / name)
    assert not (tmp_path / "mark").exists()


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.float64(1), "a single value"),
        (np.zeros((3, 0)), "empty"),
        (np.zeros(3, [("a", "f8")]), "named fields"),
        (np.zeros(3, "M8[s]"), "unsupported type"),
        (np.array(["a"]), "text"),
    ],
)
def test_an_npy_that_is_not_rows_of_numbers(tmp_path, array, message):
    np.save(tmp_path / "a.npy", array)
    with pytest.raises(InvalidInputError, match=message):
        read(tmp_path / "a.npy")


@pytest.mark.parametrize("name", ["a.parquet", "a.csv", "a.pt", "folder"])
def test_a_missing_file(tmp_path, name):
    with pytest.raises(FileNotFoundError, match=name):
        read(tmp_path / name)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("a.xlsx", {}, "unsupported file extension: use .parquet"),
        ("a.npy", {"label": "y"}, "one array with no names"),
        ("a.npy", {"null_handling": "drop"}, "'reject' or 'fill_zero'"),
        ("a.npy", {"columns": [1.5]}, "columns takes names"),
        ("a.csv", {"delimiter": ";;"}, "delimiter must be one"),
        ("a.csv", {"decimal": ";"}, "decimal must be"),
        ("a.csv", {"skip_rows": -1}, "skip_rows must be"),
    ],
)
def test_bad_arguments(tmp_path, name, options, message):
    with open(tmp_path / name, "wb") as file:
        np.save(file, X)
    with pytest.raises(InvalidInputError, match=message):
        read(tmp_path / name, **options)


def test_a_saved_tuple_s_items_go_by_position_from_either_end(tmp_path):
    torch.save((torch.eye(2), "a note", torch.tensor([7, 8])), tmp_path / "a.pt")
    for options in {"label": -1}, {"label": 2, "columns": [-3]}:
        table = read(tmp_path / "a.pt", **options)
        assert (table.features.tolist(), table.labels.tolist()) == ([[1, 0], [0, 1]], [7, 8])
        assert (table.columns, table.skipped) == (["0"], ["1"])
