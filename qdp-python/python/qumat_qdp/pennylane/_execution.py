"""Runs a device's tapes. Those that differ only in their numbers, as parameter-shift's do, run as one batch."""

import collections
import dataclasses
import functools
import math
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pennylane as qml
from pennylane.devices import DefaultQubit, preprocess
from pennylane.math import Interface
from pennylane.measurements import CountsMP, ExpectationMP, ProbabilityMP, SampleMP, StateMP, VarianceMP

from qumat_qdp._arguments import MAX_QUBITS
from qumat_qdp._circuits.builder import MAX_UNITARY_QUBITS
from qumat_qdp._circuits.constants import is_traced
from qumat_qdp._circuits.from_pennylane import default_wires, with_readout_errors
from qumat_qdp._circuits.pennylane_channels import is_noise
from qumat_qdp._errors import InvalidInputError
from qumat_qdp.pennylane._libraries import HOST_VALUES, Draws, Host, Jax, Library, Torch
from qumat_qdp.pennylane._measurements import Measurements, is_constant
from qumat_qdp.pennylane._plans import Labels
from qumat_qdp.pennylane._refusals import refuse_a_gradient_of_draws
from qumat_qdp.pennylane._runs import runner
from qumat_qdp.pennylane._shadows import SHADOWS, shadow
from qumat_qdp.pennylane._shots import Sampler, of_rows
from qumat_qdp.pennylane._tapes import Operations, Postselection, wires_to_simulate

# These take a batch, whoever defines them.
_BY_ROW = (CountsMP, ExpectationMP, ProbabilityMP, SampleMP, StateMP, VarianceMP)
# Tapes share a call while its rows have no more values than this, counting parameters, amplitudes and draws.
_MOST_VALUES = 1 << 21
# After a start, or several measurements, the core postselects a density matrix. On more wires than this, that is slow.
MOST_POSTSELECTED_WIRES = 5
_SMALL_STATE_BITS = 22


class _Job(NamedTuple):
    """A tape that has been read."""

    tape: Any
    operations: Operations
    labels: Labels
    library: Library


class Execution:
    """One call of a `QdpDevice`."""

    def __init__(self, device: Any, config: Any) -> None:
        self._device, self._config = device, config
        self._postselect_mode = config.mcm_config.postselect_mode
        # Whether PennyLane has made the parameters NumPy's.
        self._is_converted = config.convert_to_numpy and config.interface is not Interface.NUMPY

    def results(self, tapes: Sequence[Any]) -> tuple[Any, ...]:
        """Return each tape's results."""
        if len(tapes) == 1:
            return (self._result(self._begun(tapes[0]), self._device.wires),)
        results: dict[int, Any] = {}
        waiting: dict[Hashable, dict[int, _Job]] = collections.defaultdict(dict)
        # A long sum is read once.
        meanings = {id(item): item for tape in tapes for item in tape.measurements}
        meanings = {key: _meaning(item) for key, item in meanings.items()}
        for position, tape in enumerate(map(self._begun, tapes)):
            job = None if _has_shadows(tape) else self._job(tape, self._device.wires)
            if job is None or (key := _structure(job, meanings)) is None:
                results[position] = self._result(tape, self._device.wires, job)
            else:
                alike = waiting[key]
                # With one copy of the entries, Python's collector has far fewer objects to go through.
                job.operations.gates[0].entries = next(iter(alike.values()), job).operations.gates[0].entries
                alike[position] = job
        for jobs in waiting.values():
            positions = [*jobs]
            step = max(1, _MOST_VALUES // _values_of(jobs[positions[0]]))
            for first in range(0, len(jobs), step):
                some = positions[first : first + step]
                results.update(zip(some, self._together([jobs[position] for position in some]), strict=True))
        return tuple(results[position] for position in range(len(tapes)))

    def _begun(self, tape: Any) -> Any:
        """Return a tape with wires in the place of those that it allocates, after taking its snapshots."""
        device = self._device
        if qml.allocation.Allocate in map(type, tape.operations):
            method = self._config.mcm_config.mcm_method
            resets = bool(tape.shots) if method is None else method != "deferred"
            (tape,), _ = preprocess.device_resolve_dynamic_wires(tape, wires=device.wires, allow_resets=resets)
        if device._debugger is not None and device._debugger.active:
            wires = device.wires or qml.wires.Wires([wire for wire in default_wires(tape) if wire in tape.op_wires])
            # This makes a noisy circuit's states matrices from the start.
            idle = [qml.BitFlip(0.0, wires[:1])] if any(map(is_noise, tape.operations)) else []
            for position, op in enumerate(tape.operations):
                if isinstance(op, qml.Snapshot):
                    item, shots = op.hyperparameters["measurement"], op.hyperparameters["shots"]
                    earlier = qml.tape.QuantumScript(
                        tape.operations[:position] + idle, [item], tape.shots if shots == "workflow" else shots
                    )
                    _record(device._debugger.snapshots, op.tag, self._result(earlier, wires))
        return tape

    def _result(self, tape: Any, wires: Any, job: _Job | None = None) -> Any:
        if _has_shadows(tape):
            return self._with_shadows(tape, wires)
        return self._run([job or self._job(tape, wires)])[0]

    def _together(self, jobs: list[_Job]) -> list[Any]:
        try:
            return self._run(jobs)
        except InvalidInputError:
            # Alone, a tape's error has its own row's number.
            return [self._run([job])[0] for job in jobs]

    def _job(self, tape: Any, wires: Any, postselection: Postselection | None = None) -> _Job:
        device, in_jax = self._device, self._device._draws_in_jax(self._config)
        if tape.shots and (self._config.gradient_method == "backprop" or not (in_jax or self._is_converted)):
            if is_traced(tape.get_parameters(trainable_only=False)):
                refuse_a_gradient_of_draws()
            (tape,), _ = qml.transforms.convert_to_numpy_parameters(tape)
        ops = tape.operations
        if device.readout_err:
            ops = with_readout_errors(ops, wires_to_simulate(tape, tape.op_wires, wires), device.readout_err)
        discards = tape.shots and self._postselect_mode != "fill-shots"
        operations = Operations(ops, postselection or (Postselection.CALLER if discards else Postselection.CORE))
        labels = wires_to_simulate(tape, operations.wires, wires)
        if len(labels) + len(operations.spares) > MAX_QUBITS:
            operations.start_with_a_gate()
        if tape.shots:
            library: Library = Jax(device._precision) if in_jax else Host(device._engine)
        else:
            observed = [value for item in tape.measurements if item.obs is not None for value in item.obs.data]
            start = [] if operations.start is None else [operations.start]
            library = self._library(operations.values() + observed + start, tape)
        library.draws = Draws(device._next_seed, device._trajectories if operations.is_mixed else None)
        return _Job(tape, operations, labels, library)

    def _library(self, values: Sequence[Any], tape: Any) -> Library:
        device, config = self._device, self._config
        samples = dict(zip(map(type, values), values, strict=True))
        if arrays := [value for value in samples.values() if not isinstance(value, HOST_VALUES)]:
            name = qml.math.get_interface(*arrays)
        else:
            name = Interface(config.interface).get_like() if config.gradient_method == "backprop" else "numpy"
        if name == "torch":
            return Torch(values, device._precision, device._backend)
        if name == "jax":
            return Jax(device._precision)
        if name != "autograd" and qml.numpy.tensor not in samples:
            return Host(device._engine)
        # `default.qubit`'s first state requires a gradient, unless it is made from a tensor that does not.
        first = tape.operations[0].data[0] if tape.operations and isinstance(tape[0], qml.StatePrep) else None
        is_frozen = not getattr(first, "requires_grad", True)
        return Host(device._engine, not is_frozen or bool(arrays) or any(map(qml.math.requires_grad, values)))

    def _run(self, jobs: list[_Job]) -> list[Any]:
        """Return the results of tapes that have one structure."""
        tape, operations, labels, library = jobs[0]
        size, misreads = operations.batch_size(), self._device.readout_err
        rows = [k if size is None else slice(k * size, (k + 1) * size) for k in range(len(jobs))]
        reader: Sampler | Measurements
        if tape.shots:
            wanted = operations.postselected if operations.postselection is Postselection.CALLER else {}
            pads = self._postselect_mode == "pad-invalid-samples" or self._config.interface is Interface.JAX_JIT
            reader = Sampler(tape.measurements, labels, operations.bits, wanted, pads, _has_few_shots(jobs[0]))
        else:
            is_mixed = operations.is_mixed or misreads is not None
            reader = Measurements(tape.measurements, labels, operations.bits, is_mixed, bool(misreads))
        has_vector = len(labels) <= MAX_QUBITS
        if has_vector and not operations.has_noise and not misreads and _needs_a_vector(jobs[0], reader):
            return [(self._on_default_qubit if tape.shots else self._deferred)(job) for job in jobs]
        if operations.matrices and (operations.is_mixed or not has_vector):
            where = "beside noise or a readout error and a measurement" if has_vector else f"past {MAX_QUBITS} wires"
            raise InvalidInputError(
                f"{where}, each matrix must be unitary and on at most "
                f"{MAX_UNITARY_QUBITS} wires, and the one on the wires {list(operations.matrices[0].wires)} is not"
            )
        if isinstance(reader, Sampler):
            return self._sampled(jobs, rows, reader)
        results = reader.results(library, runner([job.operations for job in jobs], labels, library))
        results = [*map(library.returned, results)]
        if self._config.interface is Interface.JAX_JIT and isinstance(library, Host):
            # PennyLane has told JAX to expect its callback's results in double precision.
            results = [result.astype(np.promote_types(result.dtype, np.float64)) for result in results]
        if operations.start is not None and isinstance(library, Torch):
            results = _as_narrow_as_the_start(results, tape, library.xp)
        if len(jobs) == 1:
            return [_nested(results)]
        return [_nested([result[own] for result in results]) for own in rows]

    def _sampled(self, jobs: list[_Job], rows: Sequence[slice | int], sampler: Sampler) -> list[Any]:
        tape, _, labels, library = jobs[0]
        run = runner([job.operations for job in jobs], labels, library, keeps_axis=True)
        results = sampler.results(library, run, tape.shots)
        if sampler.ran_dry:
            # This refuses an outcome that is impossible, and not just rare.
            for job in jobs:
                exact = job.tape.copy(measurements=[ExpectationMP(qml.Z([labels[0]]))], shots=None)
                self._result(exact, qml.wires.Wires(labels))

        def of_tape(own: slice | int) -> Any:
            pick = functools.partial(of_rows, own)
            copies = [_nested([*map(pick, one, tape.measurements)]) for one in results]
            return tuple(copies) if tape.shots.has_partitioned_shots else copies[0]

        return [*map(of_tape, rows)]

    def _with_shadows(self, tape: Any, wires: Any) -> Any:
        if tape.batch_size is not None:
            rows, stack = qml.transforms.broadcast_expand(tape)
            return stack([self._with_shadows(row, wires) for row in rows])
        if Operations(tape.operations).batch_size() is not None:
            raise InvalidInputError("a classical shadow takes no batch of a channel's rates: call the QNode for each")

        def sample(measured: Any, gates: Sequence[Any], shots: int) -> Any:
            turned = qml.tape.QuantumScript([*tape.operations, *gates], [qml.sample(wires=measured)], shots)
            return np.asarray(self._run([self._job(turned, wires, Postselection.CORE)])[0])

        others = [item for item in tape.measurements if not isinstance(item, SHADOWS)]
        copies = []
        for shots in tape.shots:
            results = self._result(tape.copy(measurements=others, shots=shots), wires) if others else ()
            rest = iter([results] if len(others) == 1 else results)
            own = [
                shadow(item, shots, functools.partial(sample, item.wires)) if isinstance(item, SHADOWS) else next(rest)
                for item in tape.measurements
            ]
            copies.append(_nested(own))
        return tuple(copies) if tape.shots.has_partitioned_shots else copies[0]

    def _deferred(self, job: _Job) -> Any:
        """Return exact results from a state vector, in which measured values are further wires."""
        wires = qml.wires.Wires(job.labels)
        tape = job.tape.copy(operations=[part for op in job.tape.operations for part in _with_a_projector(op)])
        (tape,), _ = qml.defer_measurements(preprocess.validate_device_wires(tape, wires)[0][0])
        return self._run([self._job(tape, wires + tape.wires, Postselection.LIBRARY)])[0]

    def _on_default_qubit(self, job: _Job) -> Any:
        own, tape = self._device, job.tape
        (tape,), _ = preprocess.validate_device_wires(tape, own.wires, name=own.name)
        # Without wires of its own, it has as many as deferred measurements take.
        device = DefaultQubit(seed=own._rng if own._prng_key is None else own.get_prng_keys()[0])
        config = self._config
        if self._postselect_mode == "fill-shots":
            # It fills shots by no other method.
            config = dataclasses.replace(config, mcm_config=qml.devices.MCMConfig("deferred", "fill-shots"))
        config = device.setup_execution_config(config, tape)
        rows, stack = qml.transforms.broadcast_expand(tape)
        tapes, joined = device.preprocess_transforms(config)(rows)
        return stack(joined(device.execute(tapes, config)))


def _needs_a_vector(job: _Job, reader: Sampler | Measurements) -> bool:
    """Return whether a tape without noise is beyond the core's measurements, or far slower with them."""
    tape, operations, labels, _ = job
    is_wide = reader.widest > MAX_UNITARY_QUBITS
    if not operations.is_mixed:
        return is_wide and bool(tape.shots)
    if StateMP in map(type, tape.measurements):
        # Projectors alone leave a state vector.
        return not operations.bits.numbers
    if operations.matrices or is_wide:
        return True
    postselects = bool(operations.postselected) and operations.postselection is Postselection.CORE
    # `default.qubit` draws for one row at a time.
    most_wires = 2 * MOST_POSTSELECTED_WIRES if tape.shots else MOST_POSTSELECTED_WIRES
    return postselects and len(labels) > max(most_wires, len(operations.bits.numbers))


def _with_a_projector(op: Any) -> list[Any]:
    """PennyLane splits a batch into its rows to defer a measurement that postselects."""
    if not isinstance(op, qml.ops.MidMeasure) or op.postselect is None:
        return [op]
    return [qml.Projector([op.postselect], op.wires), qml.ops.MidMeasure(op.wires, op.reset, meas_uid=op.meas_uid)]


def _has_few_shots(job: _Job) -> bool:
    """Return whether a state vector for each shot may be less than the one state that gives all the probabilities."""
    tape, operations, labels, library = job
    more = len(labels) if operations.has_noise else min(len(labels), operations.bits.count)
    if not more or len(labels) + more <= _SMALL_STATE_BITS or (library.draws and library.draws.trajectories):
        return False
    return bool(len(labels) + more > MAX_QUBITS or tape.shots.total_shots < 2**more)


def _has_shadows(tape: Any) -> bool:
    return bool(tape.shots) and any(isinstance(item, SHADOWS) for item in tape.measurements)


def _meaning(item: Any) -> Any:
    """Return what is equal for measurements that give the same results, or None for one that may take no batch."""
    kind, observable = type(item), item.obs
    if kind not in _BY_ROW or (observable is not None and observable.batch_size):
        return None
    if item.mv is not None or item._eigvals is not None:
        return id(item)
    settings = kind, item.wires, getattr(item, "all_outcomes", None), getattr(item, "_dtype", None)
    if observable is None:
        return settings
    # PennyLane's own hash rounds the coefficients.
    if not is_constant(observable) or observable.pauli_rep is None:
        return id(item)
    return settings, type(observable), frozenset((word, complex(k)) for word, k in observable.pauli_rep.items())


def _structure(job: _Job, meanings: dict[int, Any]) -> Hashable | None:
    """Return what tapes have in common if they can share a call, or None if this one cannot."""
    tape, operations, labels, library = job
    measurements = tuple([meanings.get(id(item)) for item in tape.measurements])
    if not (isinstance(library, Host) and library.requires_grad is None) or operations.matrices or None in measurements:
        return None
    start = operations.start_wires, operations.unnormalised is None, operations.batch_size()
    bits = (*operations.bits.numbers.items(), *operations.postselected.items())
    return (*operations.gates[0].entries,), start, bits, labels, measurements, tape.shots


def _values_of(job: _Job) -> int:
    """Return how many values a tape's rows may take."""
    tape, operations, labels, _ = job
    batched, _, numbers = operations.gates[0].values
    parameters: int = sum(math.prod(value.shape[1:]) for value in batched) + sum(map(np.size, numbers))
    keeps_draws = any(type(item) in (CountsMP, SampleMP) for item in tape.measurements)
    shots: int = tape.shots.total_shots or 0
    has_vector = len(labels) <= MAX_QUBITS
    draws: int = shots * len(labels) if keeps_draws or not has_vector else shots * tape.shots.has_partitioned_shots
    if has_vector:
        amplitudes = 1 << len(labels) * (1 + operations.is_mixed)
    else:
        of_words = (item.obs is not None and item.obs.pauli_rep is not None for item in tape.measurements)
        sizes = (4 ** min(len(item.wires), MAX_QUBITS) for item in tape.measurements)
        amplitudes = sum(1 if is_sum or tape.shots else size for is_sum, size in zip(of_words, sizes, strict=True))
    return (operations.batch_size() or 1) * (parameters + amplitudes + draws)


def _nested(results: Sequence[Any]) -> Any:
    return results[0] if len(results) == 1 else tuple(results)


def _as_narrow_as_the_start(results: list[Any], tape: Any, torch: Any) -> list[Any]:
    """`default.qubit` keeps a state in single precision until a gate widens it. A next layer may need that."""
    narrow = {torch.float64: torch.float32, torch.complex128: torch.complex64}
    for op in tape.operations:
        if not op.data and not isinstance(op, qml.CNOT | qml.X):
            return results
        if any(getattr(value, "dtype", None) not in narrow.values() for value in op.data):
            return results
    return [
        result.to(narrow.get(result.dtype, result.dtype))
        if type(item) in (qml.measurements.ProbabilityMP, qml.measurements.StateMP) and item.obs is None
        else result
        for item, result in zip(tape.measurements, results, strict=True)
    ]


def _record(snapshots: dict[Any, Any], tag: Any, result: Any) -> None:
    """Add a snapshot. The results of a tag that comes again are a list."""
    tag = len(snapshots) if tag is None else tag
    if tag in snapshots:
        result = [*snapshots[tag], result] if isinstance(snapshots[tag], list) else [snapshots[tag], result]
    snapshots[tag] = result
