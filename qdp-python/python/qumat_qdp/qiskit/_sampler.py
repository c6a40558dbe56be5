"""The Sampler primitive."""

import functools
import warnings
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from qiskit.primitives import BitArray, DataBin, SamplerPubResult, StatevectorSampler
from qiskit.primitives.containers.sampler_pub import SamplerPub

from qumat_qdp._arguments import whole_number
from qumat_qdp._arrays.sizes import check_room
from qumat_qdp._circuits.readouts import probabilities_spec
from qumat_qdp._pickles import Versioned
from qumat_qdp.qiskit._batches import spans
from qumat_qdp.qiskit._conversion import Sources, measured_qubits, open_engine, registers_of
from qumat_qdp.qiskit._pubs import Batch, finished_job


class _Default(int):
    """A number that the caller did not give."""


_DEFAULT_SHOTS = _Default(1024)


class Sampler(Versioned, StatevectorSampler):  # type: ignore[misc]
    """Stands in for `StatevectorSampler`, and runs all the parameter sets of a circuit together.

    Args:
        default_shots: The number of shots where neither a pub nor `run` has one. QDP's `SamplerQNN` is exact
            unless it is given.
        seed: An integer, from which the draws of each `run` start afresh, or a NumPy `Generator`.
        backend: "cuda", "cpu", or "auto" for CUDA where a GPU works.
        dtype: The precision of the simulation, "float64" or "float32".
    """

    __module__ = "qumat_qdp.qiskit"

    def __init__(
        self,
        default_shots: int = _DEFAULT_SHOTS,
        seed: np.random.Generator | int | None = None,
        *,
        backend: str = "auto",
        dtype: str = "float64",
    ) -> None:
        super().__init__(default_shots=int(whole_number("default_shots", default_shots, 1)), seed=seed)
        self._has_own_shots = default_shots is not _DEFAULT_SHOTS
        self._engine = open_engine(backend, dtype)

    def __setstate__(self, state: dict[str, Any]) -> None:
        # A pickle that does not say whether the shots were given has only their number to tell by.
        super().__setstate__({"_has_own_shots": state["_default_shots"] != _DEFAULT_SHOTS, **state})

    def run(self, pubs: Iterable[Any], *, shots: int | None = None) -> Any:
        """Return a finished job with each pub's shots, by classical register. `shots` is for pubs that have none."""
        coerced = [SamplerPub.coerce(pub, self.default_shots if shots is None else shots) for pub in pubs]
        if not all(pub.circuit.cregs for pub in coerced):
            warnings.warn("a circuit has no classical register, so its result is empty: measure it", stacklevel=2)
        results_of = functools.partial(self._results_of, np.random.default_rng(self.seed))
        return finished_job(coerced, results_of, lambda qc: tuple(registers_of(qc).items()))

    def _results_of(self, generator: np.random.Generator, batch: Batch) -> list[Any]:
        registers = registers_of(batch.pubs[0].circuit)
        qubits = measured_qubits(registers.values())
        check_room(sum(pub.size * pub.shots for pub in batch.pubs) * (12 + batch.pubs[0].circuit.num_clbits // 8))
        distributions, results = self._cumulative_probabilities(batch, qubits), []
        # Drawing as Qiskit does, and not in the core, gives Qiskit's own shots for a generator.
        for pub in batch.pubs:
            outcomes = np.empty((pub.size, pub.shots), np.uint32)
            for row, cumulative in zip(outcomes, distributions, strict=False):
                row[:] = cumulative.searchsorted(generator.random(pub.shots), side="right")
            outcomes = outcomes.reshape(*pub.shape, pub.shots)
            data = {name: _bits(outcomes, qubits, sources) for name, sources in registers.items()}
            metadata = {"shots": pub.shots, "circuit_metadata": pub.circuit.metadata}
            results.append(SamplerPubResult(DataBin(**data, shape=pub.shape), metadata=metadata))
        return results

    def _cumulative_probabilities(self, batch: Batch, qubits: list[int]) -> Iterator[NDArray[np.float64]]:
        model, sets = batch.conversion, np.concatenate([batch.sets_of(pub) for pub in batch.pubs])
        readout = probabilities_spec(model.circuit, qubits or [0])
        for span in spans(len(sets), 2 ** len(qubits)):
            sums = model.run(self._engine, readout, sets[span], span.start).astype(np.float64, copy=False)
            np.cumsum(sums, axis=1, out=sums)
            sums /= sums[:, -1:].copy()
            yield from sums


def _bits(outcomes: NDArray[np.uint32], qubits: list[int], sources: Sources) -> Any:
    """Return a register's shots. Bit k of an outcome is `qubits[k]`."""
    packed = np.zeros((*outcomes.shape, -(-len(sources) // 8)), np.uint8)
    for bit, qubit in enumerate(sources):
        if qubit is not None:
            packed[..., -1 - bit // 8] |= (outcomes >> qubits.index(qubit) & 1).astype(np.uint8) << bit % 8
    return _QuickBitArray(packed, len(sources))


class _QuickBitArray(BitArray):  # type: ignore[misc]
    """Counts in NumPy. Qiskit's loop over the shots would take most of the time of a `VQC`."""

    def get_int_counts(self, loc: Any = None) -> dict[int, int]:
        shots = self.array.reshape(-1, self.array.shape[-1]) if loc is None and self.num_bits else self.array[loc]
        if not 0 < self.num_bits < 64 or shots.ndim != 2:
            return dict(super().get_int_counts(loc))
        numbers = np.zeros(len(shots), np.int64)
        for byte in shots.T:
            numbers = numbers << 8 | byte
        numbers, firsts, counts = np.unique(numbers & (1 << self.num_bits) - 1, return_index=True, return_counts=True)
        order = firsts.argsort()
        return dict(zip(numbers[order].tolist(), counts[order].tolist(), strict=True))

    def get_counts(self, loc: Any = None) -> dict[str, int]:
        form = f"0{self.num_bits}b"
        return {format(number, form): count for number, count in self.get_int_counts(loc).items()}

    def __reduce__(self) -> tuple[Any, ...]:
        return BitArray, (self.array, self.num_bits)
