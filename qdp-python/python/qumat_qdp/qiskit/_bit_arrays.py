"""What the Sampler gives for a classical register: its shots, or its exact distribution."""

import dataclasses
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from qiskit.primitives import BitArray, SamplerPubResult

# Exact counts are out of this many, or of a smaller power of two that gives the same shares.
_WHOLE = 2**40


class QuickBitArray(BitArray):  # type: ignore[misc]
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


@dataclasses.dataclass(frozen=True, eq=False)
class ExactBits:
    """A register's distribution for each parameter set, with the methods of what `QMLSampler` gives."""

    # Its last axis has the outcomes of all the registers together, for each of which `numbers` has this one's value.
    probabilities: NDArray[np.float64]
    numbers: NDArray[Any]
    num_bits: int
    num_shots: None = None

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the parameter sets."""
        return self.probabilities.shape[:-1]

    def __getitem__(self, loc: Any) -> "ExactBits":
        index = (*loc, slice(None)) if isinstance(loc, tuple) else (loc, slice(None))
        return dataclasses.replace(self, probabilities=self.probabilities[index])

    def get_probabilities(self, loc: Any = None) -> Any:
        """Return each bit string's probability, or an array of such dicts for several parameter sets."""
        if not (chosen := self if loc is None else self[loc]).shape:
            return self._by_text(self._summed(chosen.probabilities))
        each = np.empty(chosen.shape, object)
        for index in np.ndindex(chosen.shape):
            each[index] = chosen.get_probabilities(index)
        return each

    def get_int_counts(self, loc: Any = None, shots: int | None = None) -> dict[int, int]:
        """Return counts in proportion to the probabilities, summed over the sets. Each set has about `shots`."""
        if not self.shape and isinstance(loc, int):
            loc, shots = None, loc
        shares = (self if loc is None else self[loc]).probabilities.reshape(-1, len(self.numbers))
        if shots is not None:
            return {number: round(share * shots) for number, share in self._summed(shares.sum(0)).items()}
        counts = np.rint(shares * _WHOLE).astype(np.int64)
        counts[np.arange(len(counts)), counts.argmax(1)] += _WHOLE - counts.sum(1)
        common = int(np.bitwise_or.reduce(counts, None, initial=_WHOLE))
        return self._summed((counts // (common & -common)).sum(0))

    def get_counts(self, loc: Any = None, shots: int | None = None) -> dict[str, int]:
        """As `get_int_counts`, by bit strings."""
        return self._by_text(self.get_int_counts(loc, shots))

    def _summed(self, amounts: NDArray[Any]) -> dict[int, Any]:
        sums: dict[int, Any] = {}
        occurs = amounts > 0
        for number, amount in zip(self.numbers[occurs].tolist(), amounts[occurs].tolist(), strict=True):
            sums[number] = sums.get(number, 0) + amount
        return sums

    def _by_text(self, amounts: dict[int, Any]) -> dict[str, Any]:
        form = f"0{self.num_bits}b"
        return {format(number, form): amount for number, amount in amounts.items()}


class ExactResult(SamplerPubResult):  # type: ignore[misc]
    """A result whose registers are `ExactBits`."""

    def join_data(self, names: Iterable[str] | None = None) -> ExactBits:
        """Return the joint distribution of some registers or of all, with the first as the lowest bits."""
        names = list(self.data if names is None else names)
        if not names or any(name not in self.data for name in names):
            raise ValueError(f"names must be some of the registers {list(self.data)}, got {names}")
        joined, *others = (self.data[name] for name in names)
        for other in others:
            numbers = joined.numbers.astype(object) + (other.numbers.astype(object) << joined.num_bits)
            joined = ExactBits(joined.probabilities, numbers, joined.num_bits + other.num_bits)
        return joined  # type: ignore[no-any-return]
