"""The engine: arrays and tensors in, batches of states or their read-outs out."""

import os
import sys
import warnings
from collections.abc import Callable
from typing import Any, TypeVar, overload

import numpy as np

from qumat_qdp import _native
from qumat_qdp._arguments import backend_name, chosen_seed, precision_name, whole_number
from qumat_qdp._arrays.exchange import borrow, borrow_out
from qumat_qdp._arrays.results import new_result
from qumat_qdp._arrays.sequences import check_flattened_width
from qumat_qdp._arrays.sparse import is_sparse
from qumat_qdp._arrays.streams import (
    keep_until_run,
    release_all_finished,
    release_finished,
    stream_handle,
    torch_stream,
)
from qumat_qdp._circuits.circuit import Circuit
from qumat_qdp._circuits.readouts import expectation_spec, parse_readout, probabilities_spec, samples_spec
from qumat_qdp._circuits.values import constant_blocks, joined
from qumat_qdp._encodings import EncodingMethod, native_encoding, qubits_and_method
from qumat_qdp._errors import InvalidInputError, OutOfMemoryError, QdpError
from qumat_qdp._files.sources import ArrayRows, native_rows, open_rows
from qumat_qdp._native import QuantumTensor
from qumat_qdp._pickles import public

_T = TypeVar("_T")
_PATHS = (str, bytes)


@public
class QdpEngine:
    """Encodes rows of numbers as state vectors, on one device and in one precision.

    An engine may be shared between threads, and pickles as its arguments.

    Args:
        device_id: The GPU's ordinal.
        precision: "float32" for complex64 states, or "float64" for complex128.
        backend: "cuda", "cpu", or "auto" for CUDA where a GPU works and else the CPU.
    """

    def __init__(self, device_id: int = 0, precision: str = "float32", backend: str = "auto") -> None:
        self._device_id = whole_number("device_id", device_id, 0)
        self._requested_backend, precision = backend_name(backend), precision_name(precision)
        on_gpu = self._open_gpu(precision)
        self._on_gpu = on_gpu is not None
        self._native = on_gpu or _native.Engine(None, precision)

    def _open_gpu(self, precision: str) -> _native.Engine | None:
        if self._requested_backend != "auto":
            return _native.Engine(self._device_id, precision) if self._requested_backend == "cuda" else None
        reason, gpu_is_there = _native.why_no_gpu() or (None, True)
        if reason is None:
            try:
                return _native.Engine(self._device_id, precision)
            except InvalidInputError:
                raise
            except QdpError as error:
                reason = str(error)
        if gpu_is_there:
            warnings.warn(f"QDP is using the CPU, as the GPU is unusable: {reason}", RuntimeWarning, stacklevel=3)
        return None

    @property
    def backend(self) -> str:
        """The backend in use: "cuda" or "cpu"."""
        return "cuda" if self._on_gpu else "cpu"

    @property
    def precision(self) -> str:
        """The precision of the states: "float32" or "float64"."""
        return self._native.precision

    @property
    def device_id(self) -> int:
        """The GPU's ordinal."""
        return self._device_id

    @overload
    def encode(
        self,
        data: Any,
        num_qubits: int | Circuit | None = ...,
        encoding_method: EncodingMethod = ...,
        *,
        weights: Any = ...,
        out: None = ...,
        stream: Any = ...,
        check: bool = ...,
        **read_options: Any,
    ) -> QuantumTensor: ...

    @overload
    def encode(
        self,
        data: Any,
        num_qubits: int | Circuit | None = ...,
        encoding_method: EncodingMethod = ...,
        *,
        weights: Any = ...,
        out: _T,
        stream: Any = ...,
        check: bool = ...,
        **read_options: Any,
    ) -> _T: ...

    def encode(
        self,
        data: Any,
        num_qubits: int | Circuit | None = None,
        encoding_method: EncodingMethod = "amplitude",
        *,
        weights: Any = None,
        out: Any = None,
        stream: Any = None,
        check: bool = True,
        **read_options: Any,
    ) -> Any:
        """Encode each row of `data` as a state of `num_qubits` qubits.

        Args:
            data: Nested lists, or an array or tensor on the host or this engine's GPU. A 1-D input is one
                sample, except for "basis", where it is one index per row. Axes after the first are flattened.
                Or a SciPy sparse matrix, a path or a URL, whose rows are streamed: only the states are ever held whole.
                None is one row for a circuit without features.
            num_qubits: From 1 to 30. A circuit needs none, and may be given in its place.
            encoding_method: "amplitude", "angle", "basis", "phase", "iqp", "iqp-z", a feature map or a circuit.
            weights: The values of a circuit's weights: an array of their shape, or a mapping of arrays by name.
            out: A contiguous buffer on this engine's device to fill. Its content is unspecified after an error.
            stream: The CUDA stream to work on, as a torch or CuPy stream or a handle. The default is torch's
                current stream where torch is using CUDA. The CPU backend has no use for it.
            check: Whether a bad row raises. If False it becomes NaN, and the call does not wait for the GPU.
            **read_options: For a path, the options of `read`, such as `columns`. A `label` column is left out.

        Returns:
            States with the shape (rows, 2**num_qubits): `out` if it was given, else a `QuantumTensor`.
        """
        num_qubits, encoding_method = qubits_and_method(num_qubits, encoding_method)
        encoding, handle = native_encoding(encoding_method), self._stream_handle(stream)
        rows, keep = _rows(data, num_qubits, encoding_method, encoding, handle, read_options, "encode")
        stages = None
        if isinstance(encoding_method, Circuit) or weights is not None:
            values, keep_values = self._weights(encoding_method, weights, rows, handle, "encode")
            stages, keep = (values, None, 0), keep or keep_values
        target, keep_target = (None, False) if out is None else borrow_out(out, handle)
        states = self._run(rows, num_qubits, encoding, target, handle, bool(check), stages, keep or keep_target)
        return states if out is None else out

    def expectation(
        self,
        data: Any,
        circuit: Circuit,
        observables: Any = None,
        *,
        weights: Any = None,
        shots: int | None = None,
        seed: int | None = None,
        check: bool = True,
        **read_options: Any,
    ) -> Any:
        """Return the expectation value of each observable in each row's state, holding only a few states at a time.

        Args:
            data: As for `encode`, like `weights`, `check` and `read_options`.
            circuit: The circuit. For an encoding alone, use `Circuit(num_qubits, start=encoding)`.
            observables: A list. Each is a Pauli word such as "X0 Z3", a dict of words and real coefficients, a Qiskit
                `Pauli` or `SparsePauliOp`, or a Hermitian PennyLane operator. The default is `circuit.observables`,
                else Z on each qubit.
            shots: The number of draws that each word is estimated from. None gives exact values.
            seed: From 0 to 2**64 - 1. With a row's number it decides that row's draws. None takes a fresh one.

        Returns:
            Real numbers with the shape (rows, observables): a tensor on the same device if `data` is a torch tensor,
            else a NumPy array.
        """
        spec = expectation_spec(circuit, observables, shots)
        seed = 0 if shots is None and seed is None else chosen_seed(seed)
        return self._read_out("expectation", data, circuit, spec, weights, seed, check, read_options)

    def probabilities(
        self,
        data: Any,
        circuit: Circuit,
        qubits: Any = None,
        *,
        weights: Any = None,
        check: bool = True,
        **read_options: Any,
    ) -> Any:
        """Return the probability of each outcome of measuring `qubits`, with the shape (rows, 2**len(qubits)).

        The first of `qubits` is an outcome's lowest bit, or its highest if the circuit's order is "big". None is all
        the qubits. The other arguments, and the kind of array, are as for `expectation`.
        """
        spec = probabilities_spec(circuit, qubits)
        return self._read_out("probabilities", data, circuit, spec, weights, 0, check, read_options)

    def sample(
        self,
        data: Any,
        circuit: Circuit,
        shots: int,
        qubits: Any = None,
        *,
        weights: Any = None,
        seed: int | None = None,
        **read_options: Any,
    ) -> Any:
        """Return outcomes of measuring `qubits`, as int64 with the shape (rows, shots).

        Outcomes are numbered as in `probabilities`. The other arguments, and the kind of array, are as for
        `expectation`. A bad row always raises.
        """
        spec = samples_spec(circuit, shots, qubits)
        return self._read_out("sample", data, circuit, spec, weights, chosen_seed(seed), True, read_options)

    def _read_out(
        self, name: str, data: Any, circuit: Circuit, spec: str, weights: Any, seed: int, check: bool, options: Any
    ) -> Any:
        encoding, readout, handle = native_encoding(circuit), parse_readout(spec), self._stream_handle()
        rows, keep = _rows(data, circuit.num_qubits, circuit, encoding, handle, options, name)
        values, keep_values = self._weights(circuit, weights, rows, handle, name)
        count, width = _native.sample_shape(rows, encoding)
        stages, num_qubits = (values, readout, seed), circuit.num_qubits
        dtype, columns = encoding.output_layout(num_qubits, width, self.precision, stages)
        result, target = new_result(data, (count, columns), dtype)
        self._run(rows, num_qubits, encoding, target, handle, bool(check), stages, keep or keep_values)
        return result

    def _weights(self, method: EncodingMethod, values: Any, rows: Any, handle: int, name: str) -> tuple[object, bool]:
        """As `borrow`, for a circuit's weights. The threads that check a file's rows need them on the host."""
        blocks = constant_blocks(method, values, name)
        if not blocks:
            return None, False
        return borrow(joined(blocks, self._on_gpu and not isinstance(rows, _native.FileSource)), handle)

    def _run(
        self,
        rows: object,
        num_qubits: int,
        encoding: _native.Encoding,
        target: object,
        handle: int,
        check: bool,
        stages: "_native._Stages",
        keep: bool,
    ) -> Any:
        """Fill `target`, or else return new states. With `keep`, hold the arrays until the stream has run."""
        release_finished()
        engine, wait = self._native, check
        try:
            if isinstance(rows, _native.FileSource):
                return self._making_room(
                    _native.encode_file, engine, rows, num_qubits, encoding, target, handle, check, stages
                )
            if target is None:
                return self._making_room(engine.encode, rows, num_qubits, encoding, handle, check, stages)
            return self._making_room(engine.encode_into, rows, num_qubits, encoding, target, handle, check, stages)
        except BaseException as error:
            # Ctrl-C does not wait for the work that is already queued.
            wait = check and isinstance(error, QdpError)
            raise
        finally:
            if keep:
                keep_until_run(engine, handle, (rows, target, stages), wait)

    def encode_from_tensorflow(
        self, path: str | os.PathLike[str], num_qubits: int, encoding_method: EncodingMethod = "amplitude"
    ) -> QuantumTensor:
        """Encode the rows of a .pb file that holds a TensorProto. This is Apache Mahout's name for `encode(path)`."""
        return self.encode(os.fspath(path), num_qubits, encoding_method)

    def empty_cache(self) -> None:
        """Return the GPU and host memory that QDP keeps for reuse to the system."""
        self._native.empty_cache()
        release_all_finished()

    def _stream_handle(self, stream: Any = None) -> int:
        return stream_handle(stream, self._device_id) if self._on_gpu else 0

    def _making_room(self, work: Callable[..., _T], *arguments: Any) -> _T:
        """Call `work`, and once more if torch's cache may have held the GPU memory that it lacked."""
        try:
            return work(*arguments)
        except OutOfMemoryError:
            if not self._on_gpu or torch_stream(self._device_id) is None:
                raise
        release_all_finished()
        sys.modules["torch"].cuda.empty_cache()
        return work(*arguments)

    def __reduce__(self) -> tuple[type["QdpEngine"], tuple[int, str, str]]:
        return type(self), (self._device_id, self.precision, self._requested_backend)

    def __repr__(self) -> str:
        return f"QdpEngine(device_id={self._device_id}, precision={self.precision!r}, backend={self.backend!r})"


def _rows(
    data: Any,
    num_qubits: int,
    method: EncodingMethod,
    encoding: _native.Encoding,
    handle: int,
    options: dict[str, Any],
    name: str,
) -> tuple[object, bool]:
    """As `borrow`, for all that the engine's method `name` takes as data. A file or a sparse matrix is streamed."""
    if isinstance(data, _PATHS) or hasattr(data, "__fspath__"):
        data = native_rows(open_rows(data, **options))
    elif options:
        raise TypeError(f"{name}() takes no argument {min(options)!r} unless data is a path or URL")
    elif data is None and isinstance(method, Circuit):
        if method.num_features or method.start is not None:
            raise InvalidInputError("data is None, but the circuit has features or a start, so it needs rows")
        data = np.empty((1, 0))
    elif is_sparse(data):
        data = native_rows(ArrayRows.of(data))
    if isinstance(data, _native.FileSource):
        return data, False
    borrowed = borrow(data, handle, encoding.takes_column, name)
    array = borrowed[0] if type(borrowed[0]) is np.ndarray else data
    if getattr(array, "ndim", 0) > 2:
        check_flattened_width(array.shape, encoding, num_qubits)
    return borrowed


@public
def is_cuda_available() -> bool:
    """Return whether an engine can run on a GPU in this process."""
    return _native.why_no_gpu() is None


@public
def estimate_memory(
    encoding_method: EncodingMethod,
    num_qubits: int | None = None,
    batch_size: int | None = None,
    precision: str = "float32",
) -> int:
    """Return the bytes that a batch takes on its device: the states, and the widest rows that they take.

    `batch_size` is always needed. `num_qubits` may be left out for a circuit.
    """
    num_qubits, encoding_method = qubits_and_method(num_qubits, encoding_method)
    batch_size, precision = whole_number("batch_size", batch_size, 1), precision_name(precision)
    return _native.estimate_memory(native_encoding(encoding_method), num_qubits, batch_size, precision)
