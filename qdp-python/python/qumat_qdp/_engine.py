"""The engine: arrays and tensors in, batches of states out."""

import os
import sys
import warnings
from collections.abc import Callable
from typing import Any, TypeVar, overload

from qumat_qdp import _native
from qumat_qdp._arguments import backend_name, precision_name, qubit_count, whole_number
from qumat_qdp._arrays.exchange import borrow, borrow_out
from qumat_qdp._arrays.streams import (
    keep_until_run,
    release_all_finished,
    release_finished,
    stream_handle,
    torch_stream,
)
from qumat_qdp._encodings import EncodingMethod, native_encoding
from qumat_qdp._errors import InvalidInputError, OutOfMemoryError, QdpError
from qumat_qdp._files.sources import native_rows, open_rows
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
        num_qubits: int,
        encoding_method: EncodingMethod = ...,
        *,
        out: None = ...,
        stream: Any = ...,
        check: bool = ...,
        **read_options: Any,
    ) -> QuantumTensor: ...

    @overload
    def encode(
        self,
        data: Any,
        num_qubits: int,
        encoding_method: EncodingMethod = ...,
        *,
        out: _T,
        stream: Any = ...,
        check: bool = ...,
        **read_options: Any,
    ) -> _T: ...

    def encode(
        self,
        data: Any,
        num_qubits: int,
        encoding_method: EncodingMethod = "amplitude",
        *,
        out: Any = None,
        stream: Any = None,
        check: bool = True,
        **read_options: Any,
    ) -> Any:
        """Encode each row of `data` as a state of `num_qubits` qubits.

        Args:
            data: Nested lists, or an array or tensor on the host or this engine's GPU. A 1-D input is one
                sample, except for "basis", where it is one index per row. Axes after the first are flattened.
                Or a path or URL, whose rows are streamed: only the states are ever held whole.
            num_qubits: From 1 to 30.
            encoding_method: "amplitude", "angle", "basis", "phase", "iqp", "iqp-z", or a feature map.
            out: A contiguous buffer on this engine's device to fill. Its content is unspecified after an error.
            stream: The CUDA stream to work on, as a torch or CuPy stream or a handle. The default is torch's
                current stream where torch is using CUDA. The CPU backend has no use for it.
            check: Whether a bad row raises. If False it becomes NaN, and the call does not wait for the GPU.
            **read_options: For a path, the options of `read`, such as `columns`. A `label` column is left out.

        Returns:
            States with the shape (rows, 2**num_qubits): `out` if it was given, else a `QuantumTensor`.
        """
        num_qubits, encoding, check = qubit_count(num_qubits), native_encoding(encoding_method), bool(check)
        handle = self._stream_handle(stream)
        release_finished()
        if isinstance(data, _PATHS) or hasattr(data, "__fspath__"):
            data = native_rows(open_rows(data, **read_options))
        elif read_options:
            raise TypeError(f"encode() takes no argument {min(read_options)!r} unless data is a path or URL")
        is_file = isinstance(data, _native.FileSource)
        rows, keep_rows = (data, False) if is_file else borrow(data, handle, encoding.takes_column)
        target, keep_target = (None, False) if out is None else borrow_out(out, handle)
        arguments, wait = (rows, num_qubits, encoding), check
        try:
            if is_file:
                states = self._making_room(_native.encode_file, self._native, *arguments, target, handle, check)
            elif out is None:
                states = self._making_room(self._native.encode, *arguments, handle, check)
            else:
                self._making_room(self._native.encode_into, *arguments, target, handle, check)
        except BaseException as error:
            # Ctrl-C does not wait for the work that is already queued.
            wait = check and isinstance(error, QdpError)
            raise
        finally:
            if keep_rows or keep_target:
                keep_until_run(self._native, handle, (rows, target), wait)
        return states if out is None else out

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


@public
def is_cuda_available() -> bool:
    """Return whether an engine can run on a GPU in this process."""
    return _native.why_no_gpu() is None


@public
def estimate_memory(
    encoding_method: EncodingMethod, num_qubits: int, batch_size: int, precision: str = "float32"
) -> int:
    """Return the bytes that a batch takes on its device: the states, and the widest rows that they take."""
    batch_size, precision = whole_number("batch_size", batch_size, 1), precision_name(precision)
    return _native.estimate_memory(native_encoding(encoding_method), qubit_count(num_qubits), batch_size, precision)
