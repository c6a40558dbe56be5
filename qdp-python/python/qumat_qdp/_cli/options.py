"""The groups of options that commands share."""

import csv
import dataclasses
import enum
import functools
import inspect
import math
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from qumat_qdp import feature_maps
from qumat_qdp._arguments import MAX_CIRCUIT_QUBITS, MAX_QUBITS
from qumat_qdp._encodings import EncodingMethod, native_encoding
from qumat_qdp._errors import InvalidInputError

if TYPE_CHECKING:
    from qumat_qdp._circuits.circuit import Circuit

Precision = enum.StrEnum("Precision", ["float32", "float64"])
Backend = enum.StrEnum("Backend", ["auto", "cuda", "cpu"])
Nulls = enum.StrEnum("Nulls", ["reject", "fill_zero"])

_MAPS = ", ".join(feature_maps.__all__)
_TERM = r"([+-]?) *(?:((?:\d+(?:\.\d*)?|\.\d+)(?:[eE][+-]?\d+)?) *(?:\* *)?)?([IXYZM][IXYZM\d ]*)"
_SIZE_UNITS = {"": 0, "k": 1, "m": 2, "g": 3, "t": 4}


def _options_of(panel: str) -> Callable[..., Any]:
    return lambda text, *flags, **settings: typer.Option(*flags, help=text, rich_help_panel=panel, **settings)


_encoding, _map, _noise, _file, _device = map(
    _options_of, ("Encoding", "Feature maps", "Noise", "Input files", "Device")
)


class _Group:
    def __post_init__(self) -> None:
        # Unlike a path, a name must be text. Python keeps the bytes that are none as surrogates.
        for name, value in vars(self).items():
            if isinstance(value, str | list) and re.search("[\ud800-\udfff]", "".join(value)):
                raise InvalidInputError(f"--{name} is not valid text in this terminal's encoding: {value!r}")


@dataclasses.dataclass
class EncodingOptions(_Group):
    """An encoding's name or a circuit's file, and a flag for each argument of the feature maps."""

    encoding: Annotated[
        str | None,
        _encoding(
            f"amplitude, angle, basis, phase, iqp, iqp-z, or a map: {_MAPS}.",
            "--encoding",
            "-e",
            metavar="NAME",
            show_default="amplitude",
        ),
    ] = None
    circuit: Annotated[
        Path | None,
        _encoding("A circuit in place of -e: OpenQASM 2 or 3, whose `input` angles are a row, or QPY.", metavar="FILE"),
    ] = None
    reps: Annotated[int | None, _map("ZFeatureMap, ZZFeatureMap: repetitions.", show_default="2")] = None
    alpha: Annotated[float | None, _map("ZFeatureMap, ZZFeatureMap: the angles' factor.", show_default="2")] = None
    entanglement: Annotated[
        str | None,
        _map("ZZFeatureMap: full, linear, circular and so on, or pairs like 0-1,1-2.", show_default="full"),
    ] = None
    n_repeats: Annotated[int | None, _map("IQPEmbedding: repetitions.", show_default="1")] = None
    pattern: Annotated[str | None, _map("IQPEmbedding: pairs like 0-1,1-2.", show_default="all pairs")] = None
    rotation: Annotated[str | None, _map("AngleEmbedding: X, Y or Z.", show_default="X")] = None
    pad_with: Annotated[float | None, _map("AmplitudeEmbedding: the number that fills short rows.")] = None
    normalize: Annotated[bool | None, _map("AmplitudeEmbedding: take rows of any norm.", "--normalize")] = None

    def method(self) -> EncodingMethod:
        """Return the name, the feature map or the circuit, or refuse a flag that it has no use for."""
        given = {name: value for name, value in vars(self).items() if value is not None}
        if path := given.pop("circuit", None):
            if given:
                raise InvalidInputError(
                    f"--circuit is the whole encoding, so it takes no --{min(given).replace('_', '-')}"
                )
            from qumat_qdp._cli.circuit_files import read_circuit

            return read_circuit(path)
        encoding = given.pop("encoding", "amplitude")
        maps = {name.lower(): getattr(feature_maps, name) for name in feature_maps.__all__}
        kind = maps.get(re.sub("[-_]", "", encoding.lower()))
        try:
            name = kind.__name__ if kind else native_encoding(encoding).name
        except InvalidInputError as error:
            raise InvalidInputError(f"{error}: {_MAPS}") from None
        if unused := given.keys() - (inspect.signature(kind).parameters.keys() if kind else set()):
            raise InvalidInputError(f"{name} has no option --{min(unused).replace('_', '-')}")
        for flag in given.keys() & {"entanglement", "pattern"}:
            given[flag] = _pairs_or_name(flag, given[flag])
        if "rotation" in given:
            given["rotation"] = given["rotation"].upper()
        return kind(**given) if kind else name


def _pairs_or_name(flag: str, text: str) -> str | list[tuple[int, int]]:
    if flag == "entanglement" and text.isidentifier():
        return text.lower()
    try:
        return [(int(j), int(k)) for j, k in (pair.split("-") for pair in text.split(",") if pair)]
    except ValueError:
        raise InvalidInputError(f"--{flag} takes pairs of qubits like 0-1,1-2, got {text!r}") from None


@dataclasses.dataclass
class NoiseOptions:
    """The rates of `Circuit.with_noise`."""

    one_qubit: Annotated[float, _noise("The depolarizing rate after each gate on one qubit.", metavar="RATE")] = 0.0
    two_qubit: Annotated[float, _noise("The same after each gate on two qubits or more.", metavar="RATE")] = 0.0
    readout: Annotated[float, _noise("The probability that a qubit is read wrongly.", metavar="RATE")] = 0.0

    def added_to(self, circuit: "Circuit") -> "Circuit":
        """Return the circuit with this noise."""
        for name, rate in vars(self).items():
            flag = "--" + name.replace("_", "-")
            if not 0 <= rate <= 1:
                raise InvalidInputError(f"{flag} must be from 0 to 1, got {rate}")
            if rate and name != "readout" and not len(circuit):
                raise InvalidInputError(f"{flag} is for the gates of a --circuit, and there are none")
        return circuit.with_noise(**vars(self)) if any(vars(self).values()) else circuit


@dataclasses.dataclass
class FileOptions(_Group):
    """The options of `read`."""

    columns: Annotated[
        list[str] | None,
        _file("The columns or arrays that make a row, as a,b,c.", metavar="NAMES", show_default="all numeric ones"),
    ] = None
    label: Annotated[
        str | None, _file("The column of labels, which is left out of the rows. -1 is the last.", metavar="NAME")
    ] = None
    null_handling: Annotated[Nulls, _file("What becomes of a missing value.")] = Nulls.reject
    delimiter: Annotated[str | None, _file("CSV: the cell separator.", show_default="inferred")] = None
    decimal: Annotated[str, _file("CSV: the decimal mark. Commas are inferred where they have one meaning.")] = "."
    skip_rows: Annotated[int, _file("CSV: lines to skip at the top.", min=0)] = 0
    header: Annotated[bool | None, _file("CSV: whether the first row names the columns. Its cells usually tell.")] = (
        None
    )

    def for_read(self) -> dict[str, Any]:
        """Return the keyword arguments of `read`."""
        try:
            names = self.columns and [name for row in csv.reader(self.columns, skipinitialspace=True) for name in row]
        except csv.Error as error:
            raise InvalidInputError(f"--columns takes names like a,b,c: {error}") from None
        return {**vars(self), "columns": names, "null_handling": str(self.null_handling)}


@dataclasses.dataclass
class DeviceOptions:
    """Where, and how exactly, to compute."""

    precision: Annotated[Precision, _device("Of the real numbers in the output.")] = Precision.float32
    backend: Annotated[
        Backend, _device("auto is CUDA where a GPU works, unless expect or gram is quicker on the CPU.")
    ] = Backend.auto


def parse_observable(text: str) -> dict[str, float]:
    """Return the words and coefficients of a sum such as "0.5 Z0 Z1 - X2"."""
    terms: dict[str, float] = {}
    # A sign parts two terms, unless it is an exponent's.
    parts = re.split(r"(?<![\d.][eE])(?=[+-])", text.strip())
    for part in parts[1:] if len(parts) > 1 and not parts[0] else parts:
        if not (match := re.fullmatch(_TERM, part.rstrip(), re.ASCII)):
            raise InvalidInputError(f"--observable takes a Pauli word or a sum like '0.5 Z0 Z1 - X2', got {text!r}")
        terms[match[3]] = terms.get(match[3], 0.0) + float(match[1] + (match[2] or "1"))
    return terms


Qubits = Annotated[
    int | None,
    _encoding("Qubits in a state.", "--qubits", "-q", min=1, max=MAX_QUBITS, show_default="the fewest that fit"),
]
StartQubits = Annotated[
    int | None,
    _encoding(
        "Qubits of an encoding.", "--qubits", "-q", min=1, max=MAX_CIRCUIT_QUBITS, show_default="the fewest that fit"
    ),
]
StatedQubits = Annotated[
    int | None, _encoding("Qubits of an encoding.", "--qubits", "-q", min=1, max=MAX_CIRCUIT_QUBITS)
]
Seed = Annotated[int | None, typer.Option(min=0, help="Decides the draws.", show_default="a fresh one")]
KernelQubits = Annotated[
    int | None,
    _encoding(
        "Qubits of an encoding. One that is shallow may have more than 30.",
        "--qubits",
        "-q",
        min=1,
        show_default="the fewest that fit",
    ),
]


def parse_scale(text: str) -> list[float]:
    """Return the factors in a list such as 0.1,0.5,2."""
    try:
        factors = [float(part) for part in text.split(",")]
    except ValueError:
        raise InvalidInputError(f"--scale takes a number, or one for each feature like 0.1,2, got {text!r}") from None
    if not all(map(math.isfinite, factors)):
        raise InvalidInputError(f"--scale must be finite, got {text}")
    return factors


def parse_size(text: str) -> int:
    """Return the bytes in a size such as 500MB, 2GiB or 1000000."""
    match = re.fullmatch(r"(\d{1,15}(?:\.\d+)?) ?([kmgt]?)(i?)b?", text.lower())
    if not match:
        raise typer.BadParameter(f"{text!r} is not a size like 500MB or 2GiB")
    size = int(float(match[1]) * (1024 if match[3] else 1000) ** _SIZE_UNITS[match[2]])
    if not 0 < size <= sys.maxsize:
        raise typer.BadParameter(f"{text!r} is not from 1 to {sys.maxsize} bytes")
    return size


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Show typer the fields of each dataclass among a command's parameters, as it has no groups of its own."""
    parameters = inspect.signature(command).parameters
    groups: dict[str, Any] = {n: p.annotation for n, p in parameters.items() if dataclasses.is_dataclass(p.annotation)}
    fields = {name: inspect.signature(group).parameters for name, group in groups.items()}
    flat = [p.replace(kind=p.KEYWORD_ONLY) for n, one in parameters.items() for p in fields.get(n, {n: one}).values()]

    @functools.wraps(command)
    def grouping(**values: Any) -> None:
        made = {name: group(**{field: values.pop(field) for field in fields[name]}) for name, group in groups.items()}
        command(**values, **made)

    grouping.__signature__ = inspect.Signature(flat)  # type: ignore[attr-defined]
    grouping.__annotations__ = {parameter.name: parameter.annotation for parameter in flat}
    return grouping
