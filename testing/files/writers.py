"""Formats written from their specifications, so that the tests need no safetensors, TensorFlow or Spark."""

import json
import struct

import numpy as np
import pyarrow as pa

# The code of each type, and the field that lists its values.
TENSOR_PROTO = {
    "float32": (1, 5),
    "float64": (2, 6),
    "int32": (3, 7),
    "uint8": (4, 7),
    "int64": (9, 10),
    "complex128": (18, 12),
    "float16": (19, 13),
}
# A file of each table format's log, from the table's root.
LOGS = [
    ("Delta Lake", "_delta_log/00000000000000000001.json"),
    ("Iceberg", "metadata/00001-9c12d441-03fe-4693-9a96-a0705ddf69c1.metadata.json"),
    ("Iceberg", "metadata/v2.metadata.json"),
    ("Hudi", ".hoodie/hoodie.properties"),
    ("Paimon", "snapshot/snapshot-2"),
    ("Spark streaming", "_spark_metadata/0"),
]


def save_safetensors(path, arrays):
    header, data = {}, b""
    for name, array in arrays.items():
        dtype = f"{array.dtype.kind.upper()}{8 * array.itemsize}"
        header[name] = {"dtype": dtype, "shape": array.shape, "data_offsets": [len(data), len(data) + array.nbytes]}
        data += array.tobytes()
    text = json.dumps(header).encode()
    path.write_bytes(struct.pack("<Q", len(text)) + text + data)


def varint(value):
    value %= 1 << 64
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + varint(value >> 7)


def field(number, data):
    return varint(number << 3 | 2) + varint(len(data)) + data


def save_tensor_proto(path, shape, values, listed):
    code, number = TENSOR_PROTO[values.dtype.name]
    data = values.tobytes()
    if listed and number in (7, 10, 13):
        integers = values.view(np.uint16) if number == 13 else values
        data = b"".join(map(varint, integers.ravel().tolist()))
    axes = b"".join(field(2, b"\x08" + varint(length)) for length in shape)
    path.write_bytes(b"\x08" + varint(code) + field(2, axes) + field(number if listed else 4, data))


VECTOR = pa.struct(
    [
        pa.field("type", pa.int8(), nullable=False),
        ("size", pa.int32()),
        ("indices", pa.list_(pa.field("element", pa.int32(), nullable=False))),
        ("values", pa.list_(pa.field("element", pa.float64(), nullable=False))),
    ]
)


def spark_vectors(x, sparse=(), kind=VECTOR):
    """Rows as Spark ML stores them. Those whose numbers are in `sparse` list only the values that are not 0."""

    def vector(number, row):
        if row is None:
            return None
        if number not in sparse:
            return {"type": 1, "size": None, "indices": None, "values": list(row)}
        indices = np.flatnonzero(row)
        return {"type": 0, "size": len(row), "indices": indices.tolist(), "values": row[indices].tolist()}

    return pa.array([vector(*each) for each in enumerate(x)], kind)


def save_to_disk(folder, shards):
    """A dataset as Hugging Face's `save_to_disk` lays it out, from tables by their files' names."""
    folder.mkdir(parents=True)
    for name, table in shards.items():
        with pa.ipc.new_stream(str(folder / name), table.schema) as writer:
            writer.write_table(table)
    (folder / "state.json").write_text(json.dumps({"_data_files": [{"filename": name} for name in shards]}))
    (folder / "dataset_info.json").write_text("{}")
