"""The Sampler primitive."""

import functools
import warnings
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from qiskit.primitives import DataBin, SamplerPubResult, StatevectorSampler
from qiskit.primitives.containers.sampler_pub import SamplerPub

from qumat_qdp._arguments import whole_number
from qumat_qdp._arrays.sizes import check_room
from qumat_qdp._circuits.readouts import probabilities_spec
from qumat_qdp.qiskit._batches import next_seed, spans
from qumat_qdp.qiskit._bit_arrays import ExactBits, ExactResult, QuickBitArray
from qumat_qdp.qiskit._conversion import BY_CLBITS
from qumat_qdp.qiskit._outcomes import Outcomes, registers_of
from qumat_qdp.qiskit._primitive import Primitive
from qumat_qdp.qiskit._pubs import Batch, finished_job


class _Default(int):
    """A number that the caller did not give."""


_DEFAULT_SHOTS = _Default(1024)


class Sampler(Primitive, StatevectorSampler):  # type: ignore[misc]
    """Stands in for `StatevectorSampler`, Aer's `SamplerV2` and `QMLSampler`, and runs all parameter sets together.

    Args:
        default_shots: The number of shots where neither a pub nor `run` has one. None gives exact distributions.
            QDP's `SamplerQNN` and `QuantumKernel` are exact unless it is given.
        seed: An integer, from which the draws of each `run` start afresh, or a NumPy `Generator`.
        noise: An Aer `NoiseModel`, or a backend or `Target` with its calibration.
        trajectories: The number of noisy runs that the outcomes come from.
        options: Those of Aer's `SamplerV2`.
        backend: "cuda", "cpu", or "auto" for whichever should be quicker at each call.
        dtype: The precision of the simulation, "float64" or "float32".
    """

    __module__ = "qumat_qdp.qiskit"

    def __init__(
        self,
        default_shots: int | None = _DEFAULT_SHOTS,
        seed: np.random.Generator | int | None = None,
        *,
        noise: Any = None,
        trajectories: int | None = None,
        options: Mapping[str, Any] | None = None,
        backend: str = "auto",
        dtype: str = "float64",
    ) -> None:
        shots = None if default_shots is None else int(whole_number("default_shots", default_shots, 1))
        super().__init__(default_shots=shots, seed=seed)
        self._has_own_shots = default_shots is not _DEFAULT_SHOTS
        self._set_up(noise, trajectories, options, backend, dtype)

    def __setstate__(self, state: dict[str, Any]) -> None:
        # A pickle that does not say whether the shots were given has only their number to tell by.
        super().__setstate__({"_has_own_shots": state["_default_shots"] != _DEFAULT_SHOTS, **state})

    def run(self, pubs: Iterable[Any], *, shots: int | None = None) -> Any:
        """Return a finished job with each pub's shots, by classical register. `shots` is for pubs that have none."""
        coerced = [SamplerPub.coerce(pub, self.default_shots if shots is None else shots) for pub in pubs]
        if not all(pub.circuit.cregs for pub in coerced):
            warnings.warn("a circuit has no classical register, so its result is empty: measure it", stacklevel=2)
        noise, seed = self._noise_and_seed()
        results_of = functools.partial(self._results_of, np.random.default_rng(seed))
        return finished_job(coerced, results_of, noise, BY_CLBITS, lambda qc: tuple(registers_of(qc).items()))

    def _results_of(self, generator: np.random.Generator, batch: Batch) -> list[Any]:
        registers = registers_of(batch.pubs[0].circuit)
        outcomes = Outcomes(batch.conversion, [clbit for register in registers.values() for clbit in register])
        places: dict[int | None, list[int]] = {}
        for place, pub in enumerate(batch.pubs):
            places.setdefault(pub.shots, []).append(place)
        results = {}
        for shots, alike in places.items():
            sets, seed = np.concatenate([batch.sets_of(batch.pubs[place]) for place in alike]), next_seed(generator)
            if shots is None:
                table = self._probabilities(outcomes, sets, seed)
                held = {name: outcomes.numbers(register) for name, register in registers.items()}
            else:
                held = self._shots(outcomes, sets, seed, shots, registers)
            end = 0
            for place in alike:
                pub, data = batch.pubs[place], dict[str, Any]()
                rows, end = slice(end, end + pub.size), end + pub.size
                metadata = {"shots": shots, "circuit_metadata": pub.circuit.metadata}
                for name, array in held.items():
                    if shots is None:
                        data[name] = ExactBits(table[rows].reshape(*pub.shape, len(array)), array, len(registers[name]))
                    else:
                        data[name] = QuickBitArray(
                            array[rows].reshape(pub.shape + array.shape[1:]), len(registers[name])
                        )
                if shots is None:
                    metadata |= {"exact": True, "names": list(registers)}
                kind = ExactResult if shots is None else SamplerPubResult
                results[place] = kind(DataBin(**data, shape=pub.shape), metadata=metadata)
        return [results[place] for place in range(len(results))]

    def _probabilities(self, outcomes: Outcomes, sets: NDArray[Any], seed: int) -> NDArray[np.float64]:
        model, count = outcomes.model, outcomes.count()
        readout = probabilities_spec(model.circuit, outcomes.sources, None, self.trajectories)
        check_room((len(sets) + 2) * count * 9)
        table = np.empty((len(sets), count))
        for span in spans(len(sets), count):
            table[span] = model.run(self._engine, readout, sets[span], span.start, seed)
        # An outcome that cannot occur is left with a rounding error, which a pure state squares.
        rounding = np.finfo(self._engine.precision).eps * 2
        table[table < (rounding if model.circuit._builder.core.first_channel() else rounding**2)] = 0
        return table

    def _shots(
        self, outcomes: Outcomes, sets: NDArray[Any], seed: int, shots: int, registers: dict[str, tuple[int, ...]]
    ) -> dict[str, NDArray[np.uint8]]:
        widths = {name: -(-len(register) // 8) for name, register in registers.items()}
        check_room(shots * (24 + 3 * len(outcomes.sources) + len(sets) * sum(widths.values())))
        packed = {name: np.empty((len(sets), shots, width), np.uint8) for name, width in widths.items()}
        for span, drawn in outcomes.drawn(self._engine, sets, seed, shots, self.trajectories):
            for name, register in registers.items():
                packed[name][span] = outcomes.packed(register, drawn)
        return packed
