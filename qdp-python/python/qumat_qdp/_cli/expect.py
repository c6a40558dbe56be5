"""The work of `qdp expect`."""

import contextlib
import dataclasses
from collections.abc import Generator
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from qumat_qdp._arguments import MAX_QUBITS, chosen_seed
from qumat_qdp._circuits.circuit import Circuit
from qumat_qdp._circuits.readouts import expectation_spec
from qumat_qdp._cli.jobs import circuit_without_inputs, left_out, open_input, progress, streaming, summary
from qumat_qdp._cli.options import DeviceOptions, NoiseOptions, parse_observable
from qumat_qdp._encodings import EncodingMethod, native_encoding
from qumat_qdp._errors import InvalidInputError, naming
from qumat_qdp._files.output import check_not_an_input, replacing, start_npy
from qumat_qdp._host_calls import placed, run
from qumat_qdp._loader import native
from qumat_qdp._placement import engine_for_host

# The fewest significant digits that tell all values of a type apart.
_DIGITS = {"float32": 9, "float64": 17}
# The work of a wider circuit than any state is guessed to be that of a state of this many qubits.
_CONE_QUBITS = 20


class Draws(NamedTuple):
    """What the values are estimated from, if they are not exact."""

    shots: int | None
    trajectories: int | None
    seed: int | None


def expect_file(
    path: str | None,
    output: Path,
    qubits: int | None,
    method: EncodingMethod,
    noise: NoiseOptions,
    options: dict[str, Any],
    device: DeviceOptions,
    sums: list[str] | None,
    draws: Draws,
) -> str:
    """Stream the expectation values of a file's rows into `output`, and say what it holds."""
    if (suffix := output.suffix.lower()) not in (".npy", ".csv"):
        raise InvalidInputError(f"the output's name must end in .npy or .csv, got {output}")
    check_not_an_input(output, [path])
    shots, trajectories, seed = draws
    if shots is None and trajectories is None and seed is not None:
        raise InvalidInputError("--seed decides the draws of --shots or --trajectories, and neither is given")
    engine, seed = engine_for_host(device.precision, device.backend), chosen_seed(seed)
    if path is None:
        source, rows, width, skipped = None, 1, 0, list[str]()
        qubits = circuit_without_inputs(qubits, method, options).num_qubits
    else:
        source, (rows, width), qubits, skipped = open_input(path, qubits, method, options, as_start=True)
    circuit = noise.added_to(method if isinstance(method, Circuit) else Circuit(qubits, start=method))
    names = [" ".join(text.split()) for text in sums or ()] or [f"Z{qubit}" for qubit in range(qubits)]
    readout = expectation_spec(circuit, [parse_observable(name) for name in names], shots, trajectories)
    dtype = np.dtype(engine.precision)
    # No states are held, but counting a little of them keeps a batch short enough for the bar to move.
    row_bytes = max(dtype.itemsize * len(names), 1 << (qubits if qubits <= MAX_QUBITS else _CONE_QUBITS) >> 6)
    settings = dataclasses.replace(streaming(engine, qubits, method, source, (rows, width), row_bytes), rows_only=True)

    with replacing(output) as draft, draft.open("wb") as file, naming(path or "the circuit"):
        if suffix == ".npy":
            start_npy(file, (rows, len(names)), dtype)
        else:
            file.write(",".join(map(_header_cell, names)).encode() + b"\n")
        batches = _one_empty_row() if source is None else native.rows(settings, source)
        with contextlib.closing(batches), progress("expect", rows) as bar:
            for values, numbers, _ in batches:
                call = values.reshape(len(numbers), width), circuit, readout, None
                # The first batch decides for all.
                engine = engine if numbers[0] else placed(engine, *call)[0]
                block = run(engine, *call, seed, int(numbers[0]))
                _write(file, block, suffix)
                bar.update(len(block))
    held = summary((rows, len(names)), dtype, native_encoding(method).name, width, qubits)
    counts = " and ".join(
        f"{count} {name}" for name, count in (("shots", shots), ("trajectories", trajectories)) if count
    )
    drawn = counts and f", from {counts} with seed {seed}"
    return f"{held}, on {engine.backend}{drawn}{left_out(skipped)}"


def _one_empty_row() -> Generator[Any, None, None]:
    yield np.empty((1, 0)), np.arange(1), None


def _header_cell(name: str) -> str:
    """A spreadsheet takes a cell that starts with a sign for a formula. A name holds no comma, quote or line break."""
    return f"({name})" if name.startswith(("+", "-")) else name


def _write(file: BinaryIO, block: NDArray[Any], suffix: str) -> None:
    if suffix == ".npy":
        file.write(block.data)
    else:
        np.savetxt(file, block, f"%.{_DIGITS[block.dtype.name]}g", ",")
