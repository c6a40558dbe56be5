"""Matrices of fidelities between encoded rows."""

import os
import warnings
import zlib
from typing import Any

import numpy as np

from qumat_qdp._arguments import backend_name, whole_number
from qumat_qdp._arrays.tensors import import_torch
from qumat_qdp._circuits.circuit import Circuit
from qumat_qdp._circuits.values import constant_blocks
from qumat_qdp._encodings import EncodingMethod, native_encoding, qubits_and_method, spec_of
from qumat_qdp._engine import QdpEngine, is_cuda_available
from qumat_qdp._errors import InvalidInputError, Message, Option, QdpError, naming
from qumat_qdp._files.output import check_npy_path
from qumat_qdp._gram import forms, results
from qumat_qdp._gram.host import Host
from qumat_qdp._gram.ranks import Ranks
from qumat_qdp._gram.rows import Rows
from qumat_qdp._gram.tiles import Put, Tiles, fitting_tiles
from qumat_qdp._pickles import public


@public
def gram(
    x: Any,
    y: Any = None,
    *,
    num_qubits: int | None = None,
    encoding_method: EncodingMethod = "amplitude",
    weights: Any = None,
    precision: str = "float32",
    backend: str = "auto",
    max_memory: int | None = None,
    progress: bool = False,
    out: str | os.PathLike[str] | None = None,
    distributed: Any = False,
) -> Any:
    """Return K[i, j] = |<ψ(x_i)|ψ(y_j)>|², within 5e-5 in float32 and 1e-10 in float64.

    For `IQPEmbedding` and `ZZFeatureMap` with r > 100 repetitions, the bound in float32 is 5e-5 * r / 100.

    Args:
        x: Rows, as `QdpEngine.encode` takes them. A tensor that requires grad is refused.
        y: Rows of the same width. Without them `x` is compared with itself in half the time, and the matrix is
            exactly symmetric with a unit diagonal.
        num_qubits: From 1 to 30. A circuit needs none.
        encoding_method: An encoding's name, a feature map or a circuit.
        weights: The values of a circuit's weights, as `QdpEngine.encode` takes them.
        precision: The matrix's dtype, "float32" or "float64".
        backend: "cuda", "cpu" or "auto". The GPU needs torch 2.8 or later: without it "auto" warns and uses the CPU.
        max_memory: The bytes to work in, beyond the input and the returned matrix. The default is 2 GiB on the
            CPU and a quarter of a GPU's memory.
        progress: Whether to show a progress bar on stderr.
        out: A .npy file to write the matrix to, tile by tile. It appears whole or not at all.
        distributed: True, or a process group, to share the tiles over the ranks of torch.distributed. Each rank
            must then make the same call, and each gets the whole matrix.

    Returns:
        A tensor on the same device if `x` or `y` is a torch tensor, else a NumPy array. With `out`, a read-only
        memory map of that file.
    """
    ranks = Ranks(distributed)
    with ranks.together():
        num_qubits, encoding_method = qubits_and_method(num_qubits, encoding_method)
        encoding_method = _bound(encoding_method, weights)
        encoding = native_encoding(encoding_method)
        max_memory = None if max_memory is None else whole_number("max_memory, in bytes,", max_memory, 1)
        if not isinstance(out, str | os.PathLike | None):
            raise InvalidInputError(f"out must be the path of a .npy file to write, got a {type(out).__name__}")
        if out is not None:
            check_npy_path(out, (x, y))
        left = Rows("x", x, encoding.takes_column)
        right = left if y is None or y is x else Rows("y", y, encoding.takes_column)
        sides = [left] if right is left else [left, right]
        tensor_device = _common_device(left, right)
        engine = _open_engine(precision, backend, tensor_device)
        form = _choose_form(sides, num_qubits, encoding_method, engine)
        block_rows, kept_blocks = fitting_tiles(form, [len(side) for side in sides], max_memory)
    shape, block_rows = (len(left), len(right)), min(ranks.gather(block_rows))
    ranks.agree((shape, num_qubits, spec_of(encoding_method), engine.precision, out is None))
    tiles = Tiles(form, left, right, block_rows, kept_blocks, ranks.rank, ranks.size)

    # No row is read until the matrix has its room, so one that cannot fit is refused at once.
    def fill(put: Put) -> None:
        with ranks.together(), form.device.working():
            for side in sides:
                with naming(side.name):
                    for span in side.spans(block_rows):
                        form.check(side, span)
        if ranks.size > 1:
            ranks.agree(tuple(_checksum(side, block_rows) for side in sides))
        with ranks.together(), form.device.working():
            steps: Any = tiles.compute(put)
            if progress and ranks.rank == 0:
                from tqdm import tqdm

                steps = tqdm(steps, "gram", len(tiles), unit="tile", leave=False)
            for _ in steps:
                pass

    if out is None:
        return results.in_memory(fill, shape, engine.precision, form.device, ranks, tensor_device)
    return results.on_disk(fill, shape, engine.precision, form.device, ranks, out)


def _bound(method: EncodingMethod, weights: Any) -> EncodingMethod:
    """Return an encoding that holds the weights' values, so that the checks of rows and of ranks cover them."""
    blocks = constant_blocks(method, weights, "encode")
    if blocks and isinstance(method, Circuit):
        return method.bind(dict(zip(method.weight_shapes, blocks, strict=True)))
    return method


def _common_device(x: Rows, y: Rows) -> Any:
    if x.tensor_device and y.tensor_device and x.tensor_device != y.tensor_device:
        raise InvalidInputError(f"x is on {x.tensor_device} but y is on {y.tensor_device}: move one to the other")
    return x.tensor_device or y.tensor_device


def _open_engine(precision: str, backend: str, tensor_device: Any) -> QdpEngine:
    backend = backend_name(backend)
    if backend == "cpu" or not is_cuda_available():
        return QdpEngine(0, precision, backend)
    try:
        torch = import_torch("2.8", "gram on a GPU")
        if not torch.cuda.is_available():
            raise QdpError("gram on a GPU needs a build of torch with CUDA: install one")
    except QdpError as error:
        cause = Message(error, ", or use ", Option("backend", "'cpu'"))
    else:
        on_gpu = tensor_device is not None and tensor_device.type == "cuda"
        return QdpEngine(tensor_device.index if on_gpu else torch.cuda.current_device(), precision, backend)
    if backend == "cuda":
        raise QdpError(cause)
    warnings.warn(Message("QDP is using the CPU. ", cause), RuntimeWarning, stacklevel=3)
    return QdpEngine(0, precision, "cpu")


def _open_device(engine: QdpEngine, wants_tensor_cores: bool) -> Host:
    if engine.backend == "cpu":
        return Host(engine)
    from qumat_qdp._gram.gpu import open_gpu

    return open_gpu(engine, wants_tensor_cores)


def _choose_form(sides: list[Rows], num_qubits: int, method: EncodingMethod, engine: QdpEngine) -> forms.Form:
    width = sides[0].width
    with naming("x"):
        kind, *pad = native_encoding(method).structure(num_qubits, width)
    if sides[-1].width != width:
        raise InvalidInputError(f"x has {width} values per row but y has {sides[-1].width}: they must match")
    common = _open_device(engine, kind in ("dense", "entangled")), method, num_qubits, width
    if kind == "dense":
        is_complex = pad[1] or any(side.is_complex for side in sides)
        return forms.Dense(*common, 2 if is_complex else 1, complex(*pad))
    if kind == "basis":
        return forms.Basis(*common)
    # A map that has no pairs only because it has one qubit would gain some in a group.
    return forms.Product(*common) if kind == "product" and num_qubits > 1 else forms.States(*common, 2)


def _checksum(rows: Rows, block_rows: int) -> int:
    checksum = 0
    for span in rows.spans(block_rows):
        checksum = zlib.crc32(np.ascontiguousarray(rows.on_host(span)).data, checksum)
    return checksum
