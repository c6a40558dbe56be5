"""The commands and their help. Each imports what it needs only when it runs, so that help comes at once."""

import importlib.metadata
from pathlib import Path
from typing import Annotated

import typer

from qumat_qdp._cli.options import (
    DeviceOptions,
    EncodingOptions,
    FileOptions,
    KernelQubits,
    NoiseOptions,
    Qubits,
    Seed,
    StartQubits,
    StatedQubits,
    parse_scale,
    parse_size,
    with_groups,
)
from qumat_qdp._encodings import native_encoding
from qumat_qdp._errors import QdpError, printable

app = typer.Typer(
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode="markdown",
    context_settings={"help_option_names": ["-h", "--help"]},
)

_FORMATS = "text, Parquet, Arrow, npy, npz, HDF5, safetensors, TensorProto or torch file, or an s3:// or gs:// URL"
# A URL is no Path, which would fold its two slashes into one.
Input = Annotated[str, typer.Argument(metavar="INPUT", help=f"A {_FORMATS}.")]
OptionalInput = Annotated[
    str | None, typer.Argument(metavar="INPUT", help=f"A {_FORMATS}. A --circuit without inputs takes none.")
]
Output = Annotated[
    Path, typer.Option("--output", "-o", metavar="FILE.npy", help="Where to write. It appears whole or not at all.")
]
Observables = Annotated[
    list[str] | None,
    typer.Option(
        "--observable",
        "-O",
        metavar="SUM",
        help="A Pauli word such as 'X0 Z3', or a sum such as '0.5 Z0 - X1'. M0 is measured bit 0. Repeat it for more.",
        show_default="Z on each qubit",
    ),
]


def _show_version(wanted: bool) -> None:
    if wanted:
        from qumat_qdp import _native

        print("qdp", _native.__version__)
        raise typer.Exit


@app.callback()
def _top(
    version: Annotated[bool, typer.Option("--version", help="Show the version.", callback=_show_version)] = False,
) -> None:
    """Run a quantum circuit or an encoding over the rows of a file, for states, expectation values or a kernel."""


@app.command(epilog="Example: `qdp encode digits.csv --label digit -o states.npy`")
@with_groups
def encode(
    *,
    path: OptionalInput = None,
    output: Output,
    qubits: Qubits = None,
    encoding: EncodingOptions,
    file: FileOptions,
    device: DeviceOptions,
) -> None:
    """Encode each row of a file as a state vector.

    The output is a complex array with a row for each state. Both files are streamed, so they may be larger than memory.
    """
    from qumat_qdp._cli.jobs import encode_file

    _report(output, encode_file(path, output, qubits, encoding.method(), file.for_read(), device))


@app.command(epilog="Example: `qdp expect rows.csv --circuit model.qasm -O Z0 -O 'X0 X1' -o values.csv`")
@with_groups
def expect(
    *,
    path: OptionalInput = None,
    output: Annotated[
        Path,
        typer.Option("--output", "-o", metavar="FILE", help="A .npy or .csv file. It appears whole or not at all."),
    ],
    observables: Observables = None,
    shots: Annotated[
        int | None, typer.Option(min=1, help="Estimate each word from this many draws.", show_default="exact")
    ] = None,
    trajectories: Annotated[
        int | None, typer.Option(min=1, help="Estimate a noisy circuit from this many runs.", show_default="exact")
    ] = None,
    seed: Seed = None,
    qubits: StartQubits = None,
    encoding: EncodingOptions,
    noise: NoiseOptions,
    file: FileOptions,
    device: DeviceOptions,
) -> None:
    """Compute expectation values in the state of each row of a file.

    The output has a column for each observable. Both files are streamed, so they may be larger than memory.
    """
    from qumat_qdp._cli.expect import Draws, expect_file

    method, options, draws = encoding.method(), file.for_read(), Draws(shots, trajectories, seed)
    _report(output, expect_file(path, output, qubits, method, noise, options, device, observables, draws))


@app.command(epilog="Example: `qdp explain --circuit model.qasm --rows 1000`")
@with_groups
def explain(
    *,
    observables: Observables = None,
    rows: Annotated[int, typer.Option(min=1, help="The number of rows that the memory is given for.")] = 1,
    forms: Annotated[bool, typer.Option("--forms", help="Also list what each of the compiler's passes makes.")] = False,
    qubits: StatedQubits = None,
    encoding: EncodingOptions,
    noise: NoiseOptions,
    device: DeviceOptions,
) -> None:
    """Say how a circuit or an encoding will run, without running it.

    It gives the qubits, the method, the passes over memory and the memory that `qdp expect` needs.
    """
    from qumat_qdp._cli.explain import explained

    print(explained(encoding.method(), noise, qubits, observables, rows, forms, device))


@app.command(epilog="Example: `qdp gram iris.csv -e ZZFeatureMap --scale 0.1 -o k.npy --plot k.png`")
@with_groups
def gram(
    *,
    path: Input,
    other: Annotated[str | None, typer.Argument(metavar="OTHER", help="The file to compare INPUT with.")] = None,
    output: Output,
    plot: Annotated[Path | None, typer.Option(metavar="FILE.png", help="Draw a heat map: png, pdf or svg.")] = None,
    scale: Annotated[
        str, typer.Option(metavar="FACTORS", help="The factor of every value, or a list with one for each feature.")
    ] = "1.0",
    max_memory: Annotated[
        int | None,
        typer.Option(parser=parse_size, metavar="SIZE", help="The memory to work in, such as 500MB or 2GiB."),
    ] = None,
    shots: Annotated[
        int | None, typer.Option(min=1, help="Estimate each entry from this many draws.", show_default="exact")
    ] = None,
    seed: Seed = None,
    qubits: KernelQubits = None,
    encoding: EncodingOptions,
    file: FileOptions,
    device: DeviceOptions,
) -> None:
    """Compute the fidelity of each pair of rows: a quantum kernel matrix.

    The matrix is written tile by tile, so it may be larger than memory. Under torchrun the ranks share the tiles.
    """
    from qumat_qdp._cli.jobs import gram_files

    paths = [path] if other is None else [path, other]
    method, options = encoding.method(), file.for_read()
    settings = {"max_memory": max_memory, "shots": shots, "seed": seed}
    if summary := gram_files(paths, output, plot, qubits, method, options, device, parse_scale(scale), **settings):
        _report(output, summary)


@app.command(epilog="Example: `qdp bench -q 16 -e angle`")
@with_groups
def bench(
    *,
    qubits: Annotated[
        int | None,
        typer.Option("--qubits", "-q", min=1, max=30, help="Qubits in a state.", show_default="16, or a circuit's"),
    ] = None,
    batches: Annotated[int, typer.Option(min=1, help="Batches to time.")] = 100,
    batch_size: Annotated[int, typer.Option(min=1, help="Rows in a batch.")] = 64,
    warmup: Annotated[int, typer.Option(min=0, help="Batches to run first, untimed.")] = 5,
    encoding: EncodingOptions,
    device: DeviceOptions,
) -> None:
    """Time the loader on this machine, from random host rows to finished states."""
    from qumat_qdp._engine import QdpEngine
    from qumat_qdp._loader.benchmark import QdpBenchmark

    method, engine = encoding.method(), QdpEngine(0, device.precision, device.backend)
    benchmark = QdpBenchmark().qubits(qubits).encoding(method).batches(batches, batch_size).warmup(warmup)
    benchmark.dtype(engine.precision).device(engine.backend)
    _table(
        encoding=f"{native_encoding(method).name}, {benchmark._loader._settings.num_qubits} qubits, {engine.precision}",
        batches=f"{batches} of {batch_size} rows",
        device=engine._native.device_name,
        throughput=f"{benchmark.run_throughput().vectors_per_sec:,.0f} states/s",
        latency=f"{benchmark.run_latency().latency_ms_per_vector * batch_size:.3g} ms a batch",
    )


@app.command()
def info() -> None:
    """Show the backend, the device and the driver, and why no GPU is in use if none is."""
    from qumat_qdp import _native
    from qumat_qdp._engine import QdpEngine

    try:
        engine, why_not = QdpEngine(backend="cuda"), {}
    except QdpError as error:
        engine, why_not = QdpEngine(backend="cpu"), {"no GPU": (_native.why_no_gpu() or [str(error)])[0]}
    try:
        torch = importlib.metadata.version("torch")
    except importlib.metadata.PackageNotFoundError:
        torch = "not installed; gram needs it to use a GPU"
    _table(
        version=_native.__version__,
        backend=engine.backend,
        device=engine._native.device_name,
        driver=_native.driver_version() or "none",
        **why_not,
        torch=torch,
    )


def _report(output: Path, summary: str) -> None:
    print(printable(f"{output}: {summary}"))


def _table(**rows: object) -> None:
    for name, value in rows.items():
        print(f"{name + ':':12}{value}")
