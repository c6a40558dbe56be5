"""Truncated and altered files, and headers that claim absurd sizes, are read or refused, and harm nothing."""

import json
import os
import re
import struct
import subprocess
import sys
import zipfile
from decimal import Decimal
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
import torch

from files.writers import field, save_safetensors, save_tensor_proto, spark_vectors, varint
from qumat_qdp import InvalidInputError, read

X = np.random.default_rng(0).integers(0, 9, size=(20, 6)) / 4
NAMES = [f"a name of some length {row % 3}" for row in range(20)]


def write_ipc(path, table, start=pa.ipc.new_file, **options):
    with start(str(path), table.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
        writer.write_table(table, max_chunksize=12)


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    folder = tmp_path_factory.mktemp("samples")
    nested = pa.table({"x": X.reshape(20, 2, 3).tolist(), "y": NAMES})
    fixed = pa.table({"x": pa.array([None, *X[1:].tolist()], pa.list_(pa.float32(), 6)), "y": np.arange(20)})
    wide = pa.table(
        {
            "a": X[:, 0].astype("f2"),
            "b": X[:, 1] > 1,
            "c": np.arange(20) ** 3,
            "d": [Decimal(value) for value in X[:, 2]],
            "e": pa.array(X[:, 3]).dictionary_encode(),
            "y": pa.array(NAMES, pa.string_view()),
        }
    )
    for codec in ["none", "snappy", "gzip", "zstd", "lz4", "brotli"]:
        pq.write_table(nested, folder / f"{codec}.parquet", compression=codec, store_schema=False, row_group_size=12)
    pq.write_table(fixed, folder / "v2.parquet", data_page_version="2.0", data_page_size=1, write_batch_size=30)
    for text in ["DELTA_BYTE_ARRAY", "DELTA_LENGTH_BYTE_ARRAY"]:
        encodings = {"a": "BYTE_STREAM_SPLIT", "c": "DELTA_BINARY_PACKED", "y": text}
        options = {"use_dictionary": False, "store_schema": False, "write_statistics": False, "compression": "none"}
        pq.write_table(wide, folder / f"{text}.parquet", column_encoding=encodings, **options)
    vectors = pa.table({"x": spark_vectors(X, sparse=range(0, 20, 2)), "y": NAMES})
    pq.write_table(vectors, folder / "vectors.parquet", compression="none", store_schema=False)
    runs = pa.table({"x": pc.run_end_encode(np.sort(X[:, 0])), "y": pc.run_end_encode(sorted(NAMES))})
    for name, table in {"nested": nested, "fixed": fixed, "wide": wide, "vectors": vectors, "runs": runs}.items():
        write_ipc(folder / f"{name}.arrow", table)
        write_ipc(folder / f"{name}-lz4.arrow", table, compression="lz4")
        write_ipc(folder / f"{name}-zstd.ipc", table, pa.ipc.new_stream, compression="zstd")
    np.save(folder / "c.npy", X[:2])
    np.save(folder / "fortran.npy", np.asfortranarray(X[:2].reshape(2, 2, 3), ">f4"))
    np.savez(folder / "stored.npz", x=X[:2], y=NAMES[:2])
    np.savez_compressed(folder / "deflated.npz", x=X, y=NAMES)
    save_safetensors(folder / "a.safetensors", {"x": X[:2], "y": np.arange(2)})
    save_tensor_proto(folder / "content.pb", (2, 6), X[:2].astype("f2"), listed=False)
    save_tensor_proto(folder / "listed.pb", (2, 6), np.arange(12), listed=True)
    torch.save({"x": torch.tensor(X[:2]), "y": torch.arange(2)}, folder / "a.pt")
    (folder / "a.csv").write_text(',a,b,y\n0,1.5,True,"x, z"\n1,2e3,False,é\n', encoding="utf-8")
    (folder / "a.tsv").write_text("a\ty\r\n1\t2\r\n3\t4\r\n", encoding="utf-16")
    return sorted(folder.iterdir())


@pytest.mark.skipif(sys.platform != "linux", reason="caps memory as Linux does")
@pytest.mark.parametrize("kinds", [".parquet", ".arrow .ipc", ".npy .npz .safetensors .pb .csv .tsv", ".pt"])
def test_altered_files_are_read_or_refused(samples, kinds):
    """QDP_MUTATIONS and QDP_MUTATION_SEED make a longer or another search."""
    paths = [path for path in samples if path.suffix in kinds.split()]
    settings = [os.environ.get("QDP_MUTATION_SEED", "0"), os.environ.get("QDP_MUTATIONS", "200")]
    command = [sys.executable, Path(__file__).with_name("mutate.py"), *settings, *paths]
    run = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    assert (run.returncode, run.stdout, run.stderr) == (0, "", "")


def test_a_page_that_would_make_the_decoder_panic_gives_only_an_error(tmp_path):
    path, options = tmp_path / "a.parquet", {"use_dictionary": False, "compression": "none"}
    pq.write_table(pa.table({"x": np.arange(300) ** 3}), path, column_encoding="DELTA_BINARY_PACKED", **options)
    data = bytearray(path.read_bytes())
    # The first value, which follows the count, becomes a varint that is too long.
    at = data.index(varint(300), data.index(varint(256) + varint(4))) + 2
    data[at : at + 12] = b"\xff" * 12
    path.write_bytes(data)

    def run(*arguments):
        return subprocess.run([sys.executable, *arguments], cwd=tmp_path, capture_output=True, text=True).stderr

    cause = "a.parquet is not a valid Parquet file, or is truncated or corrupt: "
    library = run("-c", "import qumat_qdp; qumat_qdp.read('a.parquet')")
    assert "panicked at" not in library
    assert library.splitlines()[-1].startswith(f"qumat_qdp.InvalidInputError: {cause}")
    for command in ("encode", "gram"):
        (line,) = run("-m", "qumat_qdp", command, "a.parquet", "-o", "out.npy").splitlines()
        assert line.startswith(f"qdp: {cause}")


def test_a_page_that_refers_to_no_dictionary_is_refused_without_a_panic(tmp_path):
    path = tmp_path / "a.parquet"
    options = {"use_dictionary": False, "compression": "none", "data_page_version": "1.0"}
    pq.write_table(pa.table({"x": np.arange(20.0)}), path, **options)
    # A page's header gives its 20 values, and then their encoding: PLAIN (0) becomes RLE_DICTIONARY (8).
    path.write_bytes(path.read_bytes().replace(b"\x15\x28\x15\x00", b"\x15\x28\x15\x10", 1))
    with pytest.raises(InvalidInputError, match="a dictionary that is not there"):
        read(path)


@pytest.mark.parametrize("use_dictionary", [False, True])
def test_text_that_runs_past_its_page_is_refused_without_a_panic(tmp_path, capfd, use_dictionary):
    path, options = tmp_path / "a.parquet", {"compression": "none", "write_statistics": False}
    pq.write_table(pa.table({"x": [1.0, 2.0], "y": ["oak", "elm"]}), path, use_dictionary=use_dictionary, **options)
    # The first text then takes the whole page, and leaves no length for the second.
    path.write_bytes(path.read_bytes().replace(b"\3\0\0\0oak", b"\12\0\0\0oak", 1))
    with pytest.raises(InvalidInputError, match="truncated or corrupt"):
        read(path, label="y")
    assert capfd.readouterr().err == ""


def test_a_truncated_binary_file_is_never_read_as_a_shorter_one(samples, tmp_path):
    for path in samples:
        if path.suffix in (".csv", ".tsv"):
            continue
        data, copy = path.read_bytes(), tmp_path / path.name
        label = None if path.suffix in (".npy", ".pb") else "y"
        assert len(read(path, label=label, null_handling="fill_zero").features) in (2, 20)
        # Every message of an Arrow stream ends on a multiple of 8.
        for length in range(0, len(data), 8 if path.suffix == ".ipc" else 1 + len(data) // 60):
            copy.write_bytes(data[:length])
            with pytest.raises(InvalidInputError):
                read(copy, label=label, null_handling="fill_zero")


def npy(shape, descr="'<f8'"):
    header = f"{{'descr': {descr}, 'fortran_order': False, 'shape': {shape}, }}\n".encode()
    return b"\x93NUMPY\2\0" + struct.pack("<I", len(header)) + header + bytes(48)


def safetensors(shape, end):
    header = json.dumps({"x": {"dtype": "F64", "shape": shape, "data_offsets": [0, end]}}).encode()
    return struct.pack("<Q", len(header)) + header + bytes(48)


def parquet(groups, children):
    """A footer whose schema is `groups` groups, each within the last."""
    footer = b"\x15\2\x19\xfc" + varint(groups) + (b"\x35\0\x18\1a\x15" + varint(2 * children) + b"\0") * groups
    return b"PAR1" + footer + struct.pack("<I", len(footer)) + b"PAR1"


ABSURD = {
    "rows.npy": (npy((2**63, 6)), "impossible size"),
    "wraps.npy": (npy((2**32, 2**32, 6)), "48 bytes do not make"),
    "nested.npy": (npy("(" * 9000 + ")" * 9000), "not that of an array"),
    "sums.npy": (npy("(" + "1+" * 1500 + "1,)"), "bytes do not make"),
    "axes.npy": (npy((1,) * 40 + (6,)), "41 axes is over the limit"),
    "header.npy": (b"\x93NUMPY\2\0\xff\xff\xff\xff" + bytes(64), "over the limit"),
    "rows.safetensors": (safetensors([2**40, 6], 48 * 2**40), "truncated"),
    "wraps.safetensors": (safetensors([2**61 + 1, 6], 48), "overflow"),
    "header.safetensors": (struct.pack("<Q", 2**40) + b"{}", "truncated"),
    "listed.pb": (b"\x08\x09" + field(2, field(2, b"\x08\2")) + field(10, bytes(5000)), "too many for 2 values"),
    "arrays.npz": (b"PK\6\6" + bytes(28) + struct.pack("<Q", 2**20) + bytes(58), "arrays is over the limit"),
    "repeats.pb": (b"\x08\2" + field(2, field(2, b"\x08" + varint(2**40))) + field(6, bytes(8)), "over the limit"),
    "footer.parquet": (b"PAR1" + bytes(20) + b"\xff\xff\xff\x7fPAR1", "footer claims"),
    "nested.parquet": (parquet(200_000, 1), "levels of nesting"),
    "children.parquet": (parquet(1, 2**31 - 1), "group claims"),
    "header.arrow": (b"\xff\xff\xff\xff\xf8\xff\xff\x7f" + bytes(64), "truncated"),
    "columns.csv": (b"1," * (1 << 20) + b"1", "columns is over the limit"),
}


@pytest.mark.parametrize("name", ABSURD)
def test_an_absurd_header_is_refused_by_its_cause(tmp_path, name):
    data, message = ABSURD[name]
    (tmp_path / name).write_bytes(data)
    with pytest.raises(InvalidInputError, match=message):
        read(tmp_path / name)


@pytest.mark.parametrize("version", ["1.0", "2.0"])
@pytest.mark.parametrize(
    ("encoding", "which"), [("DELTA_LENGTH_BYTE_ARRAY", 0), ("DELTA_BYTE_ARRAY", 0), ("DELTA_BYTE_ARRAY", 1)]
)
def test_a_delta_page_cannot_claim_more_lengths_than_it_has_values(tmp_path, version, encoding, which):
    path, names = tmp_path / "a.parquet", [f"name {row**3}" for row in range(300)]
    options = {"use_dictionary": False, "compression": "none", "data_page_version": version}
    pq.write_table(pa.table({"x": range(300), "y": names}), path, column_encoding={"y": encoding}, **options)
    assert read(path, label="y").labels.tolist() == names
    # Each list of lengths begins: blocks of 128, in 4 parts, 300 in all.
    data, header = bytearray(path.read_bytes()), varint(128) + varint(4)
    at = [found.start() for found in re.finditer(re.escape(header + varint(300)), data)][which] + len(header)
    data[at : at + 6] = varint(2**41)
    path.write_bytes(data)
    with pytest.raises(InvalidInputError, match=f"lists {2**41} lengths"):
        read(path, label="y")


def test_a_small_archive_cannot_claim_a_huge_array(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.npz", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("x.npy", npy((2**37, 1)))
        archive.filelist[0].file_size += 2**40 - 48
    with pytest.raises(InvalidInputError, match="stored bytes claim to hold"):
        read(tmp_path / "a.npz")
    torch.save(torch.zeros(1).expand(2**20, 2**20), tmp_path / "a.pt")
    with pytest.raises(InvalidInputError, match="repeats its values"):
        read(tmp_path / "a.pt")
