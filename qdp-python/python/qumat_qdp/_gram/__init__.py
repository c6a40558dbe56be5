"""Matrices of fidelities between encoded rows."""

import functools
import math
import os
import warnings
import zlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

from qumat_qdp import _native
from qumat_qdp._arguments import MAX_QUBITS, backend_name, chosen_seed, precision_name, whole_number
from qumat_qdp._arrays.sequences import check_flattened_width
from qumat_qdp._arrays.tensors import import_torch
from qumat_qdp._circuits.axes import check_weight_axes, weight_axes
from qumat_qdp._circuits.circuit import Circuit
from qumat_qdp._circuits.values import constant_blocks, joined
from qumat_qdp._encodings import EncodingMethod, native_encoding, spec_of
from qumat_qdp._engine import QdpEngine, is_cuda_available
from qumat_qdp._errors import InvalidInputError, Message, Option, QdpError, naming
from qumat_qdp._files.output import check_npy_path
from qumat_qdp._gram import forms, libraries, results
from qumat_qdp._gram.columns import column_names, refuse_unlike_columns
from qumat_qdp._gram.factors import Factored
from qumat_qdp._gram.host import Host, shared_engine
from qumat_qdp._gram.ranks import Ranks
from qumat_qdp._gram.rows import Rows, scale_factors
from qumat_qdp._gram.shots import draw_shots
from qumat_qdp._gram.structure import Job, Structure, kernel_qubits_and_method, timed_structure
from qumat_qdp._gram.tiles import Put, Tiles, fitting_tiles, only_tile
from qumat_qdp._pickles import public
from qumat_qdp._placement import prefers_gpu

WEIGHTS_BY_ROW_WITH_Y = "weights for each row of x leave y without any: make one matrix of both sides' rows and weights"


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
    scale: Any = 1.0,
    shots: int | None = None,
    seed: int | None = None,
) -> Any:
    """Return K[i, j] = |<ψ(x_i)|ψ(y_j)>|², within 5e-5 in float32 and 1e-10 in float64.

    For a circuit with channels it is Tr(rho sigma), and the diagonal holds the states' purities.
    For `IQPEmbedding` and `ZZFeatureMap` with r > 100 repetitions, the bound in float32 is 5e-5 * r / 100.
    Past 4,000 qubits with entanglement, both bounds grow with the square root of the qubits.
    Each gate of a circuit adds 2e-7 in float32, and 4e-15 in float64.

    Args:
        x: Rows, as `QdpEngine.encode` takes them, or a `Table`. A sparse matrix is made dense a block at a time. A
            tensor that requires grad is refused. With None, weights for each row give the rows.
        y: Rows of the same width. Without them `x` is compared with itself in half the time, and the matrix is
            exactly symmetric, with a unit diagonal for pure states. Where both have named columns, the names and their
            order must be the same.
        num_qubits: From 1 to 65,536. A circuit needs none. Each independent part must have at most 30 qubits, or 15
            with channels, or else be a chain whose bonds are at most 64.
        encoding_method: An encoding's name, a feature map or a circuit.
        weights: The values of a circuit's weights, as `QdpEngine.encode` takes them. Weights for each row of `x`
            cannot go with `y`.
        precision: The matrix's dtype, "float32" or "float64".
        backend: "cuda", "cpu" or "auto", which is the CPU if one process has rows on the host and that should be
            quicker. A GPU needs torch 2.8 or later with CUDA: without that, "auto" warns and uses the CPU, and "cuda"
            raises. The GPU is the input's or else torch's current one, on torch's current stream.
        max_memory: The bytes to work in, beyond the input and the returned matrix. The default is 2 GiB on the
            CPU and a quarter of a GPU's memory. With less, tiles are smaller and some rows are encoded more than once,
            which may change the rounding. If it is too little for one pair of rows, the error gives the bytes needed.
        progress: Whether to show a progress bar on stderr.
        out: A .npy file to write the matrix to, tile by tile. It appears whole or not at all.
        distributed: True, or a process group, to share the tiles over the ranks of torch.distributed. Each rank
            must then make the same call, and each gets the whole matrix.
        scale: The factor of every value, or a factor for each feature, applied in float64 before the encoding. It sets
            the kernel's bandwidth. A pandas Series with names must follow the columns.
        shots: The number of draws that each entry is estimated from, as on hardware. None gives exact values.
        seed: From 0 to 2**64 - 1. It gives the same matrix whatever `max_memory`, the backend and the ranks, since the
            exact entries are computed in float64 and NumPy draws on the CPU. NumPy may change its draws between
            versions. None takes a random seed.

    Returns:
        A tensor on the same device if `x` or `y` is a torch tensor. For a CuPy or JAX array on a GPU, an array of that
        library there, unless the CPU does the work or JAX would need `jax_enable_x64`. Otherwise a NumPy array, and
        with `out` a read-only memory map of that file.
    """
    ranks = Ranks(distributed)
    with ranks.together():
        num_qubits, method = kernel_qubits_and_method(num_qubits, encoding_method)
        blocks, encoding = constant_blocks(method, weights, "gram"), native_encoding(method)
        factors = scale_factors(scale)
        max_memory = None if max_memory is None else whole_number("max_memory, in bytes,", max_memory, 1)
        shots = None if shots is None else whole_number("shots", shots, 1)
        drawn_seed = 0 if shots is None and seed is None else chosen_seed(seed)
        if out is not None:
            if not isinstance(out, str | os.PathLike):
                raise InvalidInputError(f"out must be the path of a .npy file to write, got a {type(out).__name__}")
            check_npy_path(out, (x, y))
        precision, backend, device_id = precision_name(precision), backend_name(backend), libraries.gpu_of(x)
        device_id = libraries.gpu_of(y) if device_id is None else device_id
        chooses = backend == "auto" and device_id is None and ranks.size == 1
        # The rounding of float32 depends on the tiles, and would change some draws.
        engine = _open_engine("float64" if shots else precision, "cpu" if chooses else backend, device_id)
        common = encoding.takes_column, factors, engine.backend == "cuda"
        left = Rows("x", _rows_without_values(method, blocks) if x is None else x, *common)
        right = left if y is None or y is x else Rows("y", y, *common)
        sides, shape = [left] if right is left else [left, right], (len(left), len(right))
        values = _joined_weights(method, blocks, left, right)
        if factors is not None and len(factors) > 1:
            refuse_unlike_columns(left.columns or right.columns, column_names(scale), "scale")
        home = _common_device(left, right)
        plan = functools.partial(_plan, left, right, num_qubits, method, values, engine.precision)
        if chooses and prefers_gpu(lambda on_gpu: plan(on_gpu)[1]):
            engine = _open_engine(engine.precision, backend, None)
        form = _form_of(plan(engine.backend == "cuda")[0], left, right, num_qubits, encoding, values, engine)
        block_rows, kept_blocks = fitting_tiles(form, shape, max_memory)
    is_one_tile = block_rows >= max(shape) and ranks.size == 1 and out is None and not progress
    if is_one_tile and form.device.writes_tiles and home == form.device.place:
        return only_tile(form, left, right)
    if ranks.size > 1:
        block_rows, drawn_seed = min(ranks.gather(block_rows)), ranks.gather(drawn_seed)[0]
        settings = num_qubits, spec_of(method), values is None or values.tobytes(), precision, shots, seed
        ranks.agree((shape, *settings, out is None))
    tiles = Tiles(form, left, right, block_rows, kept_blocks, ranks.rank, ranks.size)

    # No row is read until the matrix has its room, so one that cannot fit is refused at once.
    def fill(put: Put, matrix: Any) -> None:
        with form.device.working():
            with ranks.together():
                tiles.check()
            if ranks.size > 1:
                ranks.agree(tuple(_checksum(side, block_rows) for side in sides))
            with ranks.together():
                steps: Any = tiles.compute(put, matrix)
                if progress and ranks.rank == 0:
                    from tqdm import tqdm

                    steps = tqdm(steps, "gram", len(tiles), unit="tile", leave=False)
                for _ in steps:
                    pass

    finish = None
    if shots:
        kind: dict[str, Any] = {"symmetric": right is left, "has_unit_diagonal": form.has_unit_diagonal}
        finish = functools.partial(draw_shots, shots=shots, seed=drawn_seed, block_rows=block_rows, **kind)
    job = fill, finish, shape, precision, form.device, ranks
    if out is not None:
        return results.on_disk(*job, out)
    library = left.library or right.library
    if home is None and library and libraries.holds(library, precision):
        return libraries.given_back(results.in_memory(*job, form.device.place), library)
    return results.in_memory(*job, home)


def _rows_without_values(method: EncodingMethod, blocks: list[Any]) -> NDArray[np.float64]:
    if not isinstance(method, Circuit) or method._builder.row_width:
        raise InvalidInputError("x is None: only a circuit that reads no row needs none")
    return np.empty((math.prod(weight_axes(method.weight_shapes, blocks)), 0))


def _joined_weights(method: EncodingMethod, blocks: list[Any], x: Rows, y: Rows) -> NDArray[np.float64] | None:
    if not blocks or not isinstance(method, Circuit):
        return None
    shapes = method.weight_shapes
    check_weight_axes(shapes, blocks, len(x), ())
    if (axes := weight_axes(shapes, blocks)) and y is not x:
        raise InvalidInputError(WEIGHTS_BY_ROW_WITH_Y)
    values: NDArray[np.float64] = joined(shapes, blocks, axes, False)
    return values


def _common_device(x: Rows, y: Rows) -> Any:
    if x.tensor_device and y.tensor_device and x.tensor_device != y.tensor_device:
        raise InvalidInputError(f"x is on {x.tensor_device} but y is on {y.tensor_device}: move one to the other")
    return x.tensor_device or y.tensor_device


def _open_engine(precision: str, backend: str, device_id: int | None) -> QdpEngine:
    if backend == "cpu":
        return shared_engine(0, precision, backend)
    if device_id is None and not is_cuda_available():
        return QdpEngine(0, precision, backend)
    try:
        torch = import_torch("2.8", "gram on a GPU")
        if not (torch.cuda.is_initialized() or torch.cuda.is_available()):
            raise QdpError("gram on a GPU needs a build of torch with CUDA: install one")
    except QdpError as error:
        cause = Message(error, ", or use ", Option("backend", "'cpu'"))
    else:
        if device_id is None:
            device_id = torch.cuda.current_device()
        try:
            return shared_engine(device_id, precision, "cuda")
        except QdpError:
            return QdpEngine(device_id, precision, backend)
    if backend == "cuda":
        raise QdpError(cause)
    warnings.warn(Message("QDP is using the CPU. ", cause), RuntimeWarning, stacklevel=3)
    return QdpEngine(0, precision, "cpu")


def _open_device(engine: QdpEngine, amplitudes: int, parts: int) -> Host:
    if engine.backend == "cpu":
        return Host(engine)
    from qumat_qdp._gram.gpu import open_gpu

    return open_gpu(engine, amplitudes, parts)


def _plan(
    x: Rows,
    y: Rows,
    num_qubits: int,
    method: EncodingMethod,
    weights: NDArray[np.float64] | None,
    precision: str,
    on_gpu: bool,
) -> tuple[Structure, _native.Estimate]:
    refuse_unlike_columns(x.columns, y.columns)
    job = Job((len(x), 0 if y is x else len(y)), on_gpu, precision, weights is not None and len(weights) > 1)
    with naming("x"):
        if num_qubits <= MAX_QUBITS or isinstance(method, Circuit):
            check_flattened_width(x.shape, native_encoding(method), num_qubits)
        found = timed_structure(spec_of(method), num_qubits, x.width, job)
    if y.width != x.width:
        raise InvalidInputError(f"x has {x.width} values per row but y has {y.width}: they must match")
    return found


def _form_of(
    structure: Structure,
    x: Rows,
    y: Rows,
    num_qubits: int,
    encoding: _native.Encoding,
    weights: NDArray[np.float64] | None,
    engine: QdpEngine,
) -> forms.Form:
    def open_device(precision: str, amplitudes: int, parts: int) -> Host:
        return _open_device(shared_engine(engine.device_id, precision, engine.backend), amplitudes, parts)

    kind, common = structure.kind, (encoding, num_qubits, x.width)
    if kind == "factors":
        return Factored(open_device("float64", 0, 1), *common, structure, weights, engine.precision, open_device)
    if kind == "mixed":
        return forms.Mixed(_open_device(engine, structure.amplitudes, 1), *common, structure, 1, weights)
    if kind == "basis":
        return forms.Basis(_open_device(engine, 0, 1), *common)
    parts = 1 if kind == "dense" and not (structure.pad.imag or x.is_complex or y.is_complex) else 2
    device = _open_device(engine, structure.amplitudes, parts)
    return (forms.Dense if kind == "dense" else forms.States)(device, *common, structure, parts, weights)


def _checksum(rows: Rows, block_rows: int) -> int:
    checksum = 0
    for span in rows.spans(block_rows):
        checksum = zlib.crc32(np.ascontiguousarray(rows.on_host(span)).data, checksum)
    return checksum
