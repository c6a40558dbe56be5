"""The engine: arrays and tensors in, batches of states or their read-outs out."""

import math
import os
import sys
import warnings
from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar, overload

import numpy as np

from qumat_qdp import _fisher, _native
from qumat_qdp._arguments import MAX_QUBITS, backend_name, chosen_seed, precision_name, whole_number
from qumat_qdp._arrays.exchange import borrow, borrow_out, to_rows
from qumat_qdp._arrays.results import new_result
from qumat_qdp._arrays.sequences import check_flattened_width
from qumat_qdp._arrays.sparse import SparseRows, is_sparse
from qumat_qdp._arrays.streams import (
    keep_until_run,
    release_all_finished,
    release_finished,
    stream_handle,
    torch_stream,
)
from qumat_qdp._arrays.tensors import is_torch_tensor, readable
from qumat_qdp._circuits.axes import Axes, check_weight_axes, kept_axes, weight_axes
from qumat_qdp._circuits.circuit import Circuit
from qumat_qdp._circuits.readouts import (
    WORD_BITS,
    as_matrices,
    density_spec,
    expectation_spec,
    is_drawn,
    outcome_qubits,
    parse_readout,
    probabilities_spec,
    samples_spec,
)
from qumat_qdp._circuits.values import constant_blocks, joined
from qumat_qdp._encodings import EncodingMethod, native_encoding, parse_spec, state_qubits_and_method
from qumat_qdp._errors import InvalidInputError, OutOfMemoryError, QdpError
from qumat_qdp._files.sources import ArrayRows, in_memory, native_rows, open_rows
from qumat_qdp._native import QuantumTensor
from qumat_qdp._pickles import public

_T = TypeVar("_T")
_PATHS = (str, bytes)
# An executable, its rows and weights, the axes that count the rows, and whether the arrays must be held until the
# stream has read them. A named tuple would add a tenth to a small call.
_Call: TypeAlias = tuple[_native.Executable, object, object, Axes, bool]


@public
class QdpEngine:
    """Runs encodings and circuits over rows of numbers, on one device and in one precision.

    An engine may be shared between threads, and pickles as its arguments.

    Args:
        device_id: The GPU's ordinal.
        precision: "float32" for complex64 states, or "float64" for complex128. "f32", "float", "f64" and "double" also
            work, here and wherever QDP takes a precision.
        backend: "auto" is CUDA where a GPU works and else the CPU, with a warning if a GPU is present but unusable.
            "cuda" raises instead, and "cpu" never uses a GPU.
    """

    # Whether `_host_calls` may give a call to a GPU's engine instead. `_placement.py` makes such engines.
    _chooses = False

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
                None is for a circuit that reads no row: it gives one, or as many as the weights have.
            num_qubits: From 1 to 30. A circuit needs none, and may be given in its place.
            encoding_method: "amplitude", "angle", "basis", "phase", "iqp", "iqp-z", a feature map or a circuit.
            weights: The values of a circuit's weights: an array of their shape, or a mapping of arrays by name. An
                array may have a leading axis with an entry for each row.
            out: A contiguous NumPy, torch or CuPy array on this engine's device, to fill. After an error, its content
                is unspecified.
            stream: The CUDA stream to work on, as a torch or CuPy stream or a handle. The default is torch's
                current stream if torch is using CUDA, else CuPy's, else CUDA's default stream. The CPU ignores it.
            check: Whether a bad row raises. If False it becomes NaN, and the call does not wait for the GPU.
            **read_options: For a path, the options of `read`, such as `columns`. A `label` column is left out.

        Returns:
            States with the shape (rows, 2**num_qubits): `out` if it was given, else a `QuantumTensor`.
        """
        num_qubits, encoding_method = state_qubits_and_method(num_qubits, encoding_method)
        handle = self._stream_handle(stream)
        call = self._prepare("encode", data, num_qubits, encoding_method, "", weights, handle, read_options)
        if out is None:
            return self._run(call, handle, None, bool(check), 0, False)
        target, keep = borrow_out(out, handle)
        self._run(call, handle, target, bool(check), 0, keep)
        return out

    def expectation(
        self,
        data: Any,
        circuit: Circuit,
        observables: Any = None,
        *,
        weights: Any = None,
        shots: int | None = None,
        trajectories: int | None = None,
        seed: int | None = None,
        check: bool = True,
        **read_options: Any,
    ) -> Any:
        """Return the expectation value of each observable in each row's state, holding only a few states at a time.

        Args:
            data: As for `encode`, and so are `weights`, `check` and `read_options`. If its last axis is a whole row of
                the circuit, the result keeps the axes before it.
            circuit: The circuit. For an encoding alone, use `Circuit(num_qubits, start=encoding)`.
            observables: A list. Each is a Pauli word such as "X0 Z3", a dict of words and real coefficients, a Qiskit
                `Pauli`, `SparsePauliOp` or `SparseObservable`, or a Hermitian PennyLane operator. The default is
                `circuit.observables`, else Z on each qubit. In a word, "M0" is measured bit 0: 1 for the outcome 0, and
                -1 for 1.
            shots: The number of draws that each word is estimated from. None gives exact values.
            trajectories: The number of random pure states that a circuit's channels are estimated from. None simulates
                them exactly. It changes nothing for a circuit without channels.
            seed: From 0 to 2**64 - 1. With a row's number it decides that row's draws. None takes a random one.

        Returns:
            Real numbers with the shape (rows, observables): a tensor on the same device if `data` is a torch tensor,
            else a NumPy array. They are in the engine's precision.
        """
        spec = expectation_spec(circuit, observables, shots, trajectories)
        return self._read_out("expectation", data, circuit, spec, weights, seed, check, read_options)

    def probabilities(
        self,
        data: Any,
        circuit: Circuit,
        qubits: Any = None,
        *,
        weights: Any = None,
        shots: int | None = None,
        trajectories: int | None = None,
        seed: int | None = None,
        check: bool = True,
        **read_options: Any,
    ) -> Any:
        """Return the probability of each outcome of measuring `qubits`, with the shape (rows, 2**len(qubits)).

        The first of `qubits` is an outcome's lowest bit, or its highest if the circuit's order is "big". None is all
        the qubits, or those that an imported function measures. A measured bit is listed as "M0". With `shots`, the
        result is the share of them that gave each outcome. The other arguments, and the kind of array, are as for
        `expectation`.
        """
        spec = probabilities_spec(circuit, qubits, shots, trajectories)
        return self._read_out("probabilities", data, circuit, spec, weights, seed, check, read_options)

    def sample(
        self,
        data: Any,
        circuit: Circuit,
        shots: int,
        qubits: Any = None,
        *,
        weights: Any = None,
        trajectories: int | None = None,
        seed: int | None = None,
        **read_options: Any,
    ) -> Any:
        """Return outcomes of measuring up to 63 `qubits`, as int64 with the shape (rows, shots).

        Outcomes are numbered as in `probabilities`. The other arguments, and the kind of array, are as for
        `expectation`. A bad row always raises.
        """
        is_wide = isinstance(circuit, Circuit) and circuit.num_qubits + circuit.num_bits > WORD_BITS
        if is_wide and len(qubits := outcome_qubits(circuit, qubits)) > WORD_BITS:
            raise InvalidInputError(
                f"a sample is of at most {WORD_BITS} qubits, got {len(qubits)}: list fewer in qubits"
            )
        spec = samples_spec(circuit, shots, qubits, trajectories)
        return self._read_out("sample", data, circuit, spec, weights, seed, True, read_options)

    def density_matrices(
        self,
        data: Any,
        circuit: Circuit,
        qubits: Any = None,
        *,
        weights: Any = None,
        trajectories: int | None = None,
        seed: int | None = None,
        check: bool = True,
        **read_options: Any,
    ) -> Any:
        """Return the complex density matrix of k `qubits` in each row's state, with the shape (rows, 2**k, 2**k).

        The other qubits are traced out. None is all, and k may be up to 15. A matrix is indexed as the outcomes of
        `probabilities` are. The other arguments, and the kind of array, are as for `expectation`.
        """
        spec = density_spec(circuit, qubits, trajectories)
        return as_matrices(self._read_out("density_matrices", data, circuit, spec, weights, seed, check, read_options))

    def quantum_fisher(
        self, data: Any, circuit: Circuit, *, weights: Any = None, check: bool = True, **read_options: Any
    ) -> Any:
        """Return the quantum Fisher matrix of each row's state, with the shape (rows, W, W).

        It is four times the Fubini-Study metric, over the circuit's W weights, flattened in the order of
        `weight_shapes`. A file's rows are read whole. The arguments, and the kind of array, are as for `expectation`.
        """
        name, spec, handle = "quantum_fisher", _fisher.checking_spec(circuit), self._stream_handle()
        if _is_path(data):
            data, read_options = in_memory(open_rows(data, **read_options), os.fsdecode(data)).features, {}
            data = data.matrix if isinstance(data, SparseRows) else data
        encoding, shapes, blocks = (
            native_encoding(circuit),
            circuit.weight_shapes,
            constant_blocks(circuit, weights, name),
        )
        by_name = dict(zip(shapes, blocks, strict=True))
        call = self._prepare(name, data, circuit.num_qubits, circuit, spec, by_name, handle, read_options)
        shape = _native.sample_shape(call[1], encoding)
        values, in_torch = joined(shapes, blocks, weight_axes(shapes, blocks), False), is_torch_tensor(data)
        operations = _fisher.TorchOperations(sys.modules["torch"], data.device) if in_torch else _fisher.Operations()
        operations.check_room(shape[0], values.shape[1], self.precision)
        checked, target = new_result(data, (shape[0], 1), self.precision)
        self._run(call, handle, target, bool(check), 0, False)

        def states(spec: str, num_qubits: int, rows: Any, weights: Any) -> Any:
            executable = self._compile(parse_spec(spec), num_qubits, rows.shape[1], "", len(weights) != 1)
            (rows, keep), (weights, keep_weights) = borrow(rows, handle), borrow(weights, handle)
            result = self._run((executable, rows, weights, (), keep or keep_weights), handle, None, False, 0, False)
            return operations.array(result.to_torch() if in_torch else result.to_numpy())

        data = np.empty(shape) if data is None else data
        rows = readable(data.detach()) if in_torch else to_rows(data, encoding.takes_column)
        point = rows if isinstance(rows, SparseRows) else rows.reshape(shape), operations.array(values)
        result = _fisher.fisher(operations, states, (circuit._spec, circuit.num_qubits, self.precision), point, checked)
        return result.reshape(*call[3], *result.shape[1:])

    def explain(self, circuit: Circuit, observables: Any = None, *, rows: int = 1) -> str:
        """Say how a circuit will run: its qubits, the method, any light cones, the passes over memory and the memory.

        A last line says what `gram` would keep of each row.

        Args:
            circuit: The circuit, which is compiled as it would be for `expectation`, but not run.
            observables: As for `expectation`.
            rows: The number of rows, on which the method and the memory may depend.
        """
        # An imported function that returns other things has no default observables.
        if observables is None and isinstance(circuit, Circuit) and (dropped := circuit._builder.dropped):
            measured = {qubit for _, qubits in dropped for qubit in qubits or () if qubit < circuit.num_qubits}
            qubits = sorted(measured) or range(circuit.num_qubits)
            is_few = len(qubits) <= MAX_QUBITS
            readout = probabilities_spec(circuit, qubits) if is_few else samples_spec(circuit, 1, qubits)
        else:
            readout = expectation_spec(circuit, observables)
        rows, width = whole_number("rows", rows, 1), circuit._builder.row_width
        try:
            text = self._compile(native_encoding(circuit), circuit.num_qubits, width, readout).explain(rows)
        except InvalidInputError as error:
            # A circuit may be meant for a kernel matrix alone.
            if observables is not None or not width:
                raise
            text = f"The default read-out is refused: {error}"
        kept = self._kernel_listing(circuit, rows)[0]
        return f"{text}\nKept of each row for a kernel matrix: {kept}" if kept else text

    def _kernel_listing(self, circuit: Circuit, rows: int) -> tuple[str, str]:
        """Return what `gram` would keep of each row, and the forms that chose it."""
        from qumat_qdp import _native

        sizes = circuit.num_qubits, circuit._builder.row_width, rows
        try:
            return _native.structure_listing(native_encoding(circuit), self._native, *sizes) if sizes[1] else ("", "")
        except InvalidInputError as error:
            return f"nothing, as it is refused ({error})", ""

    def _read_out(
        self, name: str, data: Any, circuit: Circuit, spec: str, weights: Any, seed: Any, check: bool, options: Any
    ) -> Any:
        handle, seed = self._stream_handle(), chosen_seed(seed) if seed is not None or is_drawn(spec) else 0
        call = self._prepare(name, data, circuit.num_qubits, circuit, spec, weights, handle, options)
        (dtype, columns), axes = call[0].output_layout(), call[3]
        result, target = new_result(data, (math.prod(axes), columns), dtype)
        self._run(call, handle, target, bool(check), seed, False)
        return result if len(axes) == 1 else result.reshape(*axes, columns)

    def _compile(
        self, encoding: _native.Encoding, num_qubits: int, width: int, readout: str = "", by_row: bool = False
    ) -> _native.Executable:
        """Return the executable for rows of a width. The encoding keeps it, so it is made once."""
        return encoding.compile(self._native, num_qubits, width, parse_readout(readout), by_row)

    def _prepare(
        self,
        name: str,
        data: Any,
        num_qubits: int,
        method: EncodingMethod,
        readout: str,
        weights: Any,
        handle: int,
        options: dict[str, Any],
    ) -> _Call:
        """Check and borrow the arguments of the method `name`."""
        encoding = native_encoding(method)
        if not isinstance(method, Circuit):
            if weights is not None:
                constant_blocks(method, weights, name)
            rows, keep, _ = _rows(data, num_qubits, encoding, None, handle, options, name)
            count, width = _native.sample_shape(rows, encoding)
            return encoding.compile(self._native, num_qubits, width), rows, None, (count,), keep
        shapes, row_width = method._builder.weight_shapes, method._builder.row_width
        blocks = constant_blocks(method, weights, name)
        own_axes = weight_axes(shapes, blocks)
        if data is None and not options:
            if row_width:
                raise InvalidInputError("data is None, but the circuit has features or a start, so it needs rows")
            rows, keep, kept = np.empty((math.prod(own_axes), 0)), False, own_axes
        else:
            rows, keep, kept = _rows(data, num_qubits, encoding, row_width if readout else None, handle, options, name)
        count, width = _native.sample_shape(rows, encoding)
        if own_axes:
            check_weight_axes(shapes, blocks, count, kept)
        # The threads that check a file's rows need the weights on the host.
        may_stay = self._on_gpu and not isinstance(rows, _native.FileSource)
        values, keep_values = borrow(joined(shapes, blocks, own_axes, may_stay), handle) if blocks else (None, False)
        executable = self._compile(encoding, num_qubits, width, readout, bool(own_axes))
        return executable, rows, values, kept or (count,), keep or keep_values

    def _run(self, call: _Call, handle: int, target: object, check: bool, seed: int, keep_target: bool) -> Any:
        """Fill `target`, or else return new states."""
        release_finished()
        (executable, rows, weights, _, keep), wait = call, check
        try:
            if target is None:
                return self._making_room(executable.encode, rows, weights, handle, check)
            return self._making_room(executable.run, rows, weights, target, handle, check, seed)
        except BaseException as error:
            # Ctrl-C does not wait for the work that is already queued.
            wait = check and isinstance(error, QdpError)
            raise
        finally:
            if keep or keep_target:
                keep_until_run(self._native, handle, (rows, target, weights), wait)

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

    def __reduce__(self) -> tuple[Any, ...]:
        if self._chooses:
            return type(self), (0, self.precision, "cpu"), {"_chooses": True, "_requested_backend": "auto"}
        return type(self), (self._device_id, self.precision, self._requested_backend)

    def __repr__(self) -> str:
        return f"QdpEngine(device_id={self._device_id}, precision={self.precision!r}, backend={self.backend!r})"


def _is_path(data: Any) -> bool:
    return isinstance(data, _PATHS) or hasattr(data, "__fspath__")


def _rows(
    data: Any,
    num_qubits: int,
    encoding: _native.Encoding,
    row_width: int | None,
    handle: int,
    options: dict[str, Any],
    name: str,
) -> tuple[object, bool, Axes]:
    """As `borrow`, for all that the engine's method `name` takes as data. A file or a sparse matrix is streamed.

    A read-out gives its circuit's `row_width`, and gets back the axes that it keeps.
    """
    if _is_path(data):
        data = native_rows(open_rows(data, **options))
    elif options:
        raise TypeError(f"{name}() takes no argument {min(options)!r} unless data is a path or URL")
    elif is_sparse(data):
        data = native_rows(ArrayRows.of(data))
    if isinstance(data, _native.FileSource):
        return data, False, ()
    rows, keep = borrow(data, handle, encoding.takes_column, name)
    array = rows if type(rows) is np.ndarray else data
    if getattr(array, "ndim", 0) > 2:
        if row_width is not None and hasattr(array, "reshape") and (kept := kept_axes(array.shape, row_width)):
            return *borrow(array.reshape(math.prod(kept), row_width), handle, False, name), kept
        check_flattened_width(array.shape, encoding, num_qubits)
    return rows, keep, ()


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
    num_qubits, encoding_method = state_qubits_and_method(num_qubits, encoding_method)
    batch_size, precision = whole_number("batch_size", batch_size, 1), precision_name(precision)
    return _native.estimate_memory(native_encoding(encoding_method), num_qubits, batch_size, precision)
