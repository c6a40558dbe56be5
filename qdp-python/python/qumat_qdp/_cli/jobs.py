"""The work of `qdp encode` and `qdp gram`."""

import contextlib
import math
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from qumat_qdp import _epoch
from qumat_qdp._cli.options import DeviceOptions
from qumat_qdp._cli.plot import check_can_draw, draw
from qumat_qdp._encodings import EncodingMethod, native_encoding
from qumat_qdp._engine import QdpEngine
from qumat_qdp._errors import InvalidInputError
from qumat_qdp._files import read
from qumat_qdp._gram import gram
from qumat_qdp._output import replacing, start_npy
from qumat_qdp._settings import Settings
from qumat_qdp._sources import ArrayRows, FileRows

_BATCH_BYTES = 16 << 20
_MOST_QUBITS = 30


def encode_file(
    path: str, output: Path, qubits: int | None, method: EncodingMethod, options: dict[str, Any], device: DeviceOptions
) -> str:
    """Stream a file's states into `output`, and say what it holds."""
    _check_output(output, [path])
    engine, encoding = QdpEngine(0, device.precision, device.backend), native_encoding(method)
    nulls = options.pop("null_handling")
    file = FileRows(path, True, options, nulls)
    source = file.rows(nulls, encoding.takes_column)
    rows, width = source.features.shape if isinstance(source, ArrayRows) else source.shape
    with _naming(path):
        if qubits is None and _takes_indices(method, width):
            source = file.loaded(nulls).by_rows(encoding.takes_column)
            qubits = _qubits_for_indices(method, source.features)
        qubits = qubits or _qubits_for_width(method, width)
        encoding.check_width(qubits, width)

    dtype = np.result_type(engine.precision, np.complex64)
    settings = Settings(
        device=engine.backend,
        precision=engine.precision,
        num_qubits=qubits,
        encoding_method=method,
        batch_size=min(rows, max(1, _BATCH_BYTES // max(dtype.itemsize << qubits, 8 * width))),
        prefetch_depth=2,
    )
    with replacing(output) as draft, draft.open("wb") as states, _naming(path):
        start_npy(states, (rows, 1 << qubits), dtype)
        with (
            contextlib.closing(_epoch.start(settings, source)) as batches,
            tqdm(desc="encode", total=rows, unit="row", leave=False, disable=not sys.stderr.isatty()) as bar,
        ):
            for batch in batches:
                block = (batch[0] if isinstance(batch, tuple) else batch).to_numpy()
                states.write(block.data)
                bar.update(len(block))
    return f"{rows} x {1 << qubits} {dtype}, {_made_from(method, qubits, width)}, on {engine.backend}"


def gram_files(
    paths: list[str],
    output: Path,
    plot: Path | None,
    qubits: int | None,
    method: EncodingMethod,
    options: dict[str, Any],
    device: DeviceOptions,
    scale: float,
    max_memory: int | None,
) -> str | None:
    """Write the matrix of one or two files to `output`, and on the first rank say what it holds."""
    _check_output(output, paths)
    if plot:
        check_can_draw(plot)
    if not math.isfinite(scale):
        raise InvalidInputError(f"--scale must be finite, got {scale}")
    sides = _read_sides(paths, options, native_encoding(method).takes_column)
    sides = sides if scale == 1 else [side * np.float64(scale) for side in sides]
    width, needs = sides[0].shape[1], []
    for path, side in zip(paths, sides, strict=True):
        with _naming(path):
            by_index = qubits is None and _takes_indices(method, width)
            needs.append(_qubits_for_indices(method, side) if by_index else qubits or _qubits_for_width(method, width))
    qubits = max(needs)

    with _joining_ranks() as rank, contextlib.ExitStack() as drafts:
        # The picture's draft comes first, so that a bad place for it costs no work.
        picture = drafts.enter_context(replacing(plot)) if plot and not rank else None
        try:
            matrix = gram(
                *sides,
                num_qubits=qubits,
                encoding_method=method,
                precision=device.precision,
                backend=device.backend,
                max_memory=max_memory,
                progress=sys.stderr.isatty(),
                out=output,
                distributed=rank is not None,
            )
        except InvalidInputError as error:
            raise InvalidInputError(re.sub("^[xy](?=:)", lambda side: paths[side[0] == "y"], str(error))) from None
        if plot and picture:
            draw(matrix, picture, plot.suffix, f"{native_encoding(method).name}, {qubits} qubits", paths)
    return None if rank else "{} x {} {}, {}".format(*matrix.shape, matrix.dtype, _made_from(method, qubits, width))


def _read_sides(paths: list[str], options: dict[str, Any], takes_column: bool) -> list[Any]:
    tables = [read(path, **options) for path in paths]
    sides = [ArrayRows(table.features).by_rows(takes_column).features for table in tables]
    (first, last), widths = (tables[0].columns, tables[-1].columns), [side.shape[1] for side in sides]
    if widths[0] != widths[-1]:
        raise InvalidInputError(f"{paths[0]} has {widths[0]} values per row but {paths[1]} has {widths[1]}")
    if moved := [name for name, other in zip(first, last, strict=False) if name != other and name in last]:
        raise InvalidInputError(f"the column {moved[0]!r} is at another place in {paths[1]}: give --columns")
    return sides


def _made_from(method: EncodingMethod, qubits: int, width: int) -> str:
    # The width shows at once if a column of labels or row numbers was taken for a feature.
    return f"{native_encoding(method).name} of {width} values on {qubits} qubits"


def _check_output(output: Path, inputs: list[str]) -> None:
    if output.suffix.lower() != ".npy":
        raise InvalidInputError(f"the output is a NumPy file, so its name must end in .npy, got {output}")
    if output.exists() and any(os.path.exists(path) and output.samefile(path) for path in inputs):
        raise InvalidInputError(f"{output} is an input: give the output another name")


@contextlib.contextmanager
def _naming(path: str) -> Iterator[None]:
    try:
        yield
    except InvalidInputError as error:
        if f"{os.path.basename(path)}: " in str(error):
            raise
        raise InvalidInputError(f"{path}: {error}") from None


def _takes_indices(method: EncodingMethod, width: int) -> bool:
    encoding = native_encoding(method)
    return width == 1 and encoding.fewest_qubits(1) == 1 and encoding.structure(1, 1)[0] == "basis"


def _qubits_for_indices(method: EncodingMethod, indices: Any) -> int:
    native_encoding(method).check_rows(indices, _MOST_QUBITS, 0)
    return max(1, int(indices.max()).bit_length())


def _qubits_for_width(method: EncodingMethod, width: int) -> int:
    encoding = native_encoding(method)
    if qubits := encoding.fewest_qubits(width):
        return qubits

    def is_enough(qubits: int) -> bool:
        with contextlib.suppress(InvalidInputError):
            return encoding.full_width(qubits) >= width
        return False

    nearest = next(filter(is_enough, range(1, _MOST_QUBITS)), _MOST_QUBITS)
    try:
        encoding.check_width(nearest, width)
    except InvalidInputError as error:
        remedy = "see --label and --columns"
        raise InvalidInputError(f"no number of qubits fits these rows ({remedy}). With {nearest}, {error}") from None
    return nearest


@contextlib.contextmanager
def _joining_ranks() -> Iterator[int | None]:
    """Yield this process's rank under torchrun, and else None."""
    if "TORCHELASTIC_RUN_ID" not in os.environ:
        yield None
        return
    import torch.distributed

    if torch.cuda.is_available():
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
    # The tiles go straight to the file, so the ranks only exchange a few words.
    torch.distributed.init_process_group("gloo")
    try:
        yield torch.distributed.get_rank()
    finally:
        torch.distributed.destroy_process_group()
