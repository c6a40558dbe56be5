"""The work of `qdp encode` and `qdp gram`, and what `qdp expect` shares with them."""

import contextlib
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from qumat_qdp import _native
from qumat_qdp._circuits.circuit import Circuit
from qumat_qdp._circuits.starts import check_start_width, fewest_start_qubits
from qumat_qdp._cli import fewest_qubits
from qumat_qdp._cli.options import DeviceOptions, FileOptions
from qumat_qdp._cli.plot import check_can_draw, draw
from qumat_qdp._encodings import EncodingMethod, native_encoding, qubits_and_method, state_qubits_and_method
from qumat_qdp._engine import QdpEngine
from qumat_qdp._errors import InputName, InvalidInputError, Message, naming
from qumat_qdp._files.output import check_npy_path, replacing, start_npy
from qumat_qdp._files.reading import open_file, read
from qumat_qdp._files.sources import Rows, as_rows, in_memory, native_rows
from qumat_qdp._files.table import ReadOptions
from qumat_qdp._gram import gram
from qumat_qdp._gram.columns import column_names, refuse_unlike_columns
from qumat_qdp._gram.ranks import Ranks
from qumat_qdp._loader import native
from qumat_qdp._loader.settings import Settings

_BATCH_BYTES = 16 << 20
_MOST_NAMED = 20


def encode_file(
    path: str | None,
    output: Path,
    qubits: int | None,
    method: EncodingMethod,
    options: dict[str, Any],
    device: DeviceOptions,
) -> str:
    """Stream a file's states into `output`, and say what it holds."""
    check_npy_path(output, [path])
    if isinstance(method, Circuit):
        state_qubits_and_method(qubits, method)
    engine = QdpEngine(0, device.precision, device.backend)
    dtype = np.result_type(engine.precision, np.complex64)
    if path is None:
        circuit = circuit_without_inputs(qubits, method, options)
        with replacing(output) as draft, draft.open("wb") as states:
            start_npy(states, shape := (1, 1 << circuit.num_qubits), dtype)
            states.write(engine.encode(None, circuit).to_numpy().data)
        return f"{summary(shape, dtype, 'circuit', 0, circuit.num_qubits)}, on {engine.backend}"
    source, (rows, width), qubits, skipped = open_input(path, qubits, method, options)
    settings = streaming(engine, qubits, method, source, (rows, width), dtype.itemsize << qubits)
    with replacing(output) as draft, draft.open("wb") as states, naming(path):
        start_npy(states, (rows, 1 << qubits), dtype)
        with contextlib.closing(native.states(settings, source)) as batches, progress("encode", rows) as bar:
            for batch in batches:
                block = (batch[0] if isinstance(batch, tuple) else batch).to_numpy()
                states.write(block.data)
                bar.update(len(block))
    held = summary((rows, 1 << qubits), dtype, native_encoding(method).name, width, qubits)
    return f"{held}, on {engine.backend}{left_out(skipped)}"


def circuit_without_inputs(qubits: int | None, method: EncodingMethod, options: dict[str, Any]) -> Circuit:
    """Return the circuit of a command that has no INPUT, or refuse what needs one."""
    if not isinstance(method, Circuit):
        raise InvalidInputError("INPUT is missing: only a --circuit without inputs needs none")
    if method.num_features:
        raise InvalidInputError(f"INPUT is missing: the circuit takes rows of {_counted(method.num_features, 'value')}")
    if given := [name for name, default in FileOptions().for_read().items() if options[name] != default]:
        raise InvalidInputError(f"--{given[0].replace('_', '-')} is for reading INPUT, which is not given")
    qubits_and_method(qubits, method)
    return method


def open_input(
    path: str, qubits: int | None, method: EncodingMethod, options: dict[str, Any], as_start: bool = False
) -> tuple[Rows, tuple[int, int], int, list[str]]:
    """Return a file's rows, their number and width, a number of qubits that suits it, and the skipped columns.

    An encoding may have more qubits `as_start` of a circuit.
    """
    encoding, qubits = native_encoding(method), _given_qubits(qubits, method)
    _native.silence_panics()
    file = open_file(path, ReadOptions(**options))
    source = as_rows(file)
    rows, width = _native.sample_shape(native_rows(source), encoding)
    with naming(path):
        if qubits is None and fewest_qubits.takes_indices(encoding, width):
            source = in_memory(source, path)
            qubits = fewest_qubits.for_indices(encoding, source.features[:])
        qubits = qubits or (as_start and fewest_start_qubits(method, width)) or fewest_qubits.for_width(encoding, width)
        check_start_width(method, qubits, width)
    return source, (rows, width), qubits, getattr(file, "skipped", [])


def _given_qubits(qubits: int | None, method: EncodingMethod) -> int | None:
    if not isinstance(method, Circuit):
        return qubits
    if not method.num_features:
        raise InvalidInputError("the circuit has no inputs, so it takes no rows: run encode or expect without INPUT")
    return qubits_and_method(qubits, method)[0]


def streaming(
    engine: QdpEngine,
    qubits: int,
    method: EncodingMethod,
    source: "Rows | None",
    shape: tuple[int, int],
    row_bytes: int,
) -> Settings:
    """Return the settings that take an input of `shape` in order, where each row's output takes `row_bytes`."""
    label_bytes = source.label_bytes if isinstance(source, _native.FileSource) else 0
    return Settings(
        device=engine.backend,
        precision=engine.precision,
        num_qubits=qubits,
        encoding_method=method,
        batch_size=min(shape[0], max(1, _BATCH_BYTES // max(row_bytes, 8 * shape[1], label_bytes))),
        prefetch_depth=2,
    )


def progress(name: str, rows: int) -> "tqdm[Any]":
    """Return a bar, which only a terminal shows."""
    return tqdm(desc=name, total=rows, unit="row", leave=False, disable=not sys.stderr.isatty())


def gram_files(
    paths: list[str],
    output: Path,
    plot: Path | None,
    qubits: int | None,
    method: EncodingMethod,
    options: dict[str, Any],
    device: DeviceOptions,
    scale: list[float],
    **settings: int | None,
) -> str | None:
    """Write the matrix of one or two files to `output`, and on the first rank say what it holds.

    `settings` are further arguments of `gram`.
    """
    check_npy_path(output, paths)
    if plot:
        check_can_draw(plot)
    encoding, qubits = native_encoding(method), _given_qubits(qubits, method)
    _native.silence_panics()
    (sides, width, skipped), needs = _read_sides(paths, options, encoding), []
    for path, side in zip(paths, sides, strict=True):
        with naming(path):
            if qubits is None and fewest_qubits.takes_indices(encoding, width):
                needs.append(fewest_qubits.for_indices(encoding, side if scale == [1] else side * np.float64(scale[0])))
            else:
                needs.append(qubits or fewest_start_qubits(method, width) or fewest_qubits.for_width(encoding, width))
    qubits = max(needs)

    with _joining_ranks() as ranks, contextlib.ExitStack() as publishing:
        # Both files stay drafts to the end, so that a failure to draw harms no earlier matrix.
        with ranks.together():
            drafts = [publishing.enter_context(replacing(path)) for path in (output, plot) if path and not ranks.rank]
        drafts = ranks.gather(drafts)[0]
        try:
            matrix = gram(
                *sides,
                num_qubits=qubits,
                encoding_method=method,
                precision=device.precision,
                backend=device.backend,
                progress=sys.stderr.isatty(),
                out=drafts[0],
                distributed=ranks.size > 1,
                scale=scale,
                **settings,
            )
        except InvalidInputError as error:
            files = dict(zip("xy", paths, strict=False))
            parts = [files.get(part, part) if isinstance(part, InputName) else part for part in Message(error).parts]
            raise InvalidInputError(Message(*parts)) from None
        with ranks.together():
            if plot and not ranks.rank:
                draw(matrix, drafts[1], f"{encoding.name}, {_counted(qubits, 'qubit')}", paths)
    return None if ranks.rank else summary(matrix.shape, matrix.dtype, encoding.name, width, qubits) + left_out(skipped)


def _read_sides(
    paths: list[str], options: dict[str, Any], encoding: _native.Encoding
) -> tuple[list[Any], int, list[str]]:
    """Return each file's rows, the width that they share, and the columns that either skips."""
    tables = [read(path, **options) for path in paths]
    sides = [table.features for table in tables]
    widths = [_native.sample_shape(side, encoding)[1] for side in sides]
    if widths[0] != widths[-1]:
        raise InvalidInputError(f"{paths[0]} has {widths[0]} values per row but {paths[1]} has {widths[1]}")
    try:
        refuse_unlike_columns(column_names(tables[0]), column_names(tables[-1]))
    except InvalidInputError as error:
        raise InvalidInputError(
            Message(f"with {paths[0]} as x and {paths[1]} as y, ", error, " (see --columns)")
        ) from None
    return sides, widths[0], list(dict.fromkeys(name for table in tables for name in table.skipped))


def summary(shape: tuple[int, int], dtype: np.dtype[Any], name: str, width: int, qubits: int) -> str:
    """Say what an output holds."""
    # The width shows at once if a column of labels or row numbers was taken for a feature.
    values = f" of {_counted(width, 'value')}" if width else ""
    return f"{shape[0]} x {shape[1]} {dtype}, {name}{values} on {_counted(qubits, 'qubit')}"


def left_out(skipped: list[str]) -> str:
    """Return the end of a summary, which names the columns that are neither features nor the label."""
    more = f" and {len(skipped) - _MOST_NAMED} more" if len(skipped) > _MOST_NAMED else ""
    return f"; skipped {', '.join(f'{name!r:.80}' for name in skipped[:_MOST_NAMED])}{more}" if skipped else ""


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


@contextlib.contextmanager
def _joining_ranks() -> Iterator[Ranks]:
    """Yield the ranks that torchrun started, or else this process alone."""
    if "TORCHELASTIC_RUN_ID" not in os.environ:
        yield Ranks(False)
        return
    import torch.distributed

    if torch.cuda.is_available():
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
    # The tiles go straight to the file, so the ranks only exchange a few words.
    torch.distributed.init_process_group("gloo")
    try:
        yield Ranks(True)
    finally:
        torch.distributed.destroy_process_group()
