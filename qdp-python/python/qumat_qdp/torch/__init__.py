"""Differentiable circuits and encodings, as torch operators that work on torch's stream and with its allocator."""

from qumat_qdp._versions import require

require("torch")

import functools
import math
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

import numpy as np
import torch

from qumat_qdp._arguments import precision_name
from qumat_qdp._arrays.exchange import to_numpy
from qumat_qdp._arrays.sequences import check_flattened_width
from qumat_qdp._arrays.sizes import rows_shape
from qumat_qdp._circuits.circuit import Circuit
from qumat_qdp._circuits.observables import as_words
from qumat_qdp._circuits.readouts import (
    as_matrices,
    density_spec,
    expectation_spec,
    is_drawn,
    outcome_qubits,
    probabilities_spec,
)
from qumat_qdp._circuits.values import weight_blocks
from qumat_qdp._encodings import EncodingMethod, native_encoding, spec_of, state_qubits_and_method
from qumat_qdp._errors import InvalidInputError
from qumat_qdp._fisher import checking_spec
from qumat_qdp._pickles import FORMAT_VERSION, check_version
from qumat_qdp.torch import _ops
from qumat_qdp.torch._fisher import fisher
from qumat_qdp.torch._gram import gram
from qumat_qdp.torch._inputs import constant, operands
from qumat_qdp.torch._seeds import Seeder, checked_seed, next_row_seeds, row_seeds

__all__ = [
    "QuantumLayer",
    "StateEncoder",
    "density_matrices",
    "encode",
    "expectation",
    "gram",
    "probabilities",
    "quantum_fisher",
]

# A circuit's weight shapes, its row width, whether a 1-D input is a column, its qubits and its text. With plain values,
# equal circuits share their compiled code.
_Facts: TypeAlias = tuple[dict[str, tuple[int, ...]], int, bool, int, str]


def encode(
    x: torch.Tensor | None,
    num_qubits: int | Circuit | None = None,
    encoding_method: EncodingMethod = "amplitude",
    *,
    weights: Any = None,
    precision: str | None = None,
    check: bool = True,
) -> torch.Tensor:
    """Encode each row of `x` as a state on the device of `x`, and carry gradients back to `x` and `weights`.

    Args:
        x: A dense CPU or CUDA tensor of any strides. A 1-D tensor is one sample, except for "basis", where it is one
            index per row. Axes after the first are flattened, and no rows give no states. None is for a circuit that
            reads no row: it gives one, or as many as the weights have, on the weights' device.
        num_qubits: From 1 to 30. A circuit needs no number, and may stand in its place.
        encoding_method: "amplitude", "angle", "basis", "phase", "iqp", "iqp-z", a feature map or a circuit. The basis
            encodings have no gradient, so they refuse a tensor that requires one.
        weights: The values of a circuit's weights: a tensor, array or list of the declared shape, or a mapping from
            each block's name to one, such as a `ParameterDict`. A block may have a leading axis with an entry for each
            row. Weights on the host are copied to the device of `x` at each call, so keep them on that device.
        precision: "float32" for complex64 states, or "float64" for complex128. None is "float64" if `x` or a tensor
            of weights is float64 or complex128, and otherwise "float32", also under autocast. Arrays and lists do not
            count. Gradients are computed in this precision, and have the dtype and shape of their input.
        check: Whether a bad row raises. If False its state and gradient are NaN, the call does not wait for the GPU,
            and it can be captured in a CUDA graph.

    Returns:
        States with the shape (rows, 2**num_qubits).
    """
    num_qubits, method = state_qubits_and_method(num_qubits, encoding_method)
    if isinstance(method, Circuit):
        return _run_circuit(x, _facts_of(method), "", weights, precision, check)
    spec = spec_of(method)
    if weights is not None:
        raise InvalidInputError(f"only a circuit has weights, and {method!r} is not one")
    x, _, _, precision, _ = operands(x, None, {}, precision, 1, False, False)
    return _ops.run(x, None, False, num_qubits, spec, "", precision, bool(check))


def expectation(
    x: torch.Tensor | None,
    circuit: Circuit,
    observables: Any = None,
    *,
    weights: Any = None,
    shots: int | None = None,
    trajectories: int | None = None,
    seed: int | None = None,
    precision: str | None = None,
    check: bool = True,
) -> torch.Tensor:
    """Return real expectation values with the shape (rows, observables), without holding the rows' states.

    Args:
        x: As for `encode`, and so are `weights`, `precision` and `check`. If its last axis is a whole row of the
            circuit, the result keeps the axes before it.
        circuit: The circuit.
        observables: A list of Pauli words such as "X0 Z3" or "M0 Z1", dicts of words and coefficients, or Qiskit's or
            PennyLane's operators. The default is `circuit.observables`, else Z on each qubit.
        shots: The number of draws that each word is estimated from. The derivatives are those of the estimate's mean.
        trajectories: As for `QdpEngine.expectation`.
        seed: An integer gives the engine's draws for that seed, at every call. None gives new draws from torch's
            generator, as dropout has: `torch.manual_seed` repeats them, and `vmap` needs its `randomness`.
    """
    readout = expectation_spec(circuit, constant(observables), shots, trajectories)
    return _run_circuit(x, _facts_of(circuit), readout, weights, precision, check, _seeder(readout, seed))


def probabilities(
    x: torch.Tensor | None,
    circuit: Circuit,
    qubits: Iterable[int | str] | None = None,
    *,
    weights: Any = None,
    shots: int | None = None,
    trajectories: int | None = None,
    seed: int | None = None,
    precision: str | None = None,
    check: bool = True,
) -> torch.Tensor:
    """Return the probability of each outcome of `qubits`, with the shape (rows, 2**len(qubits)).

    `qubits`, the outcomes and `shots` are as in `QdpEngine.probabilities`, and the other arguments are as for
    `expectation`.
    """
    readout = _spec_of_qubits(probabilities_spec, circuit, qubits, shots, trajectories)
    return _run_circuit(x, _facts_of(circuit), readout, weights, precision, check, _seeder(readout, seed))


def density_matrices(
    x: torch.Tensor | None,
    circuit: Circuit,
    qubits: Iterable[int] | None = None,
    *,
    weights: Any = None,
    trajectories: int | None = None,
    seed: int | None = None,
    precision: str | None = None,
    check: bool = True,
) -> torch.Tensor:
    """Return the matrices of `QdpEngine.density_matrices`, with gradients. The arguments are as for `expectation`."""
    readout = _spec_of_qubits(density_spec, circuit, qubits, trajectories)
    return as_matrices(_run_circuit(x, _facts_of(circuit), readout, weights, precision, check, _seeder(readout, seed)))


def quantum_fisher(
    x: torch.Tensor | None, circuit: Circuit, *, weights: Any = None, precision: str | None = None, check: bool = True
) -> torch.Tensor:
    """Return the matrices of `QdpEngine.quantum_fisher`, with gradients. The arguments are as for `expectation`."""
    if torch.compiler.is_compiling():
        # The compiler would unroll the loops that bound the memory.
        outside: Any = torch.compiler.disable(quantum_fisher)  # type: ignore[no-untyped-call]
        return outside(x, circuit, weights=weights, precision=precision, check=check)  # type: ignore[no-any-return]
    checking_spec(circuit)
    shapes, row_width, takes_column, _, _ = _facts_of(circuit)
    x, weights, by_row, precision, kept = operands(x, weights, shapes, precision, row_width, takes_column, True)
    check_flattened_width(x.shape, native_encoding(circuit), circuit.num_qubits)
    x = x.reshape(rows_shape(x.shape, takes_column))
    weights = weights.reshape(len(x) if by_row else 1, sum(map(math.prod, shapes.values())))
    result = fisher(circuit, x, weights, precision, bool(check))
    return torch.unflatten(result, 0, kept) if kept else result


def _facts_of(circuit: Circuit) -> _Facts:
    builder = circuit._builder
    return circuit.weight_shapes, builder.row_width, builder.takes_column, circuit.num_qubits, circuit._spec


def _spec_of_qubits(spec: Callable[..., str], circuit: Circuit, qubits: Any, *options: int | None) -> str:
    if torch.compiler.is_compiling() and isinstance(qubits, (torch.Tensor, np.ndarray)):
        # The compiler would keep the first values that it saw in an array.
        outside: Callable[..., str] = torch.compiler.disable(spec)  # type: ignore[no-untyped-call]
        return outside(circuit, qubits, *options)
    return spec(circuit, constant(qubits), *options)


def _seeder(readout: str, seed: Any) -> Seeder | None:
    seed = checked_seed(seed)
    return functools.partial(row_seeds, seed) if is_drawn(readout) else None


def _run_circuit(
    x: Any, facts: _Facts, readout: str, weights: Any, precision: str | None, check: bool, seeder: Seeder | None = None
) -> torch.Tensor:
    shapes, row_width, takes_column, num_qubits, spec = facts
    x, weights, by_row, precision, kept = operands(
        x, weights, shapes, precision, row_width, takes_column, readout != ""
    )
    seeds = None if seeder is None else seeder(rows_shape(x.shape, takes_column)[0], x.device)
    result = _ops.run(x, weights, by_row, num_qubits, spec, readout, precision, bool(check), seeds)
    return torch.unflatten(result, 0, kept) if kept else result


class StateEncoder(torch.nn.Module):
    """A layer without parameters that calls `encode` with these arguments. A circuit's weights must be bound."""

    def __init__(
        self,
        num_qubits: int | Circuit | None = None,
        encoding_method: EncodingMethod = "amplitude",
        *,
        precision: str | None = None,
        check: bool = True,
    ) -> None:
        super().__init__()
        self.num_qubits, encoding_method = state_qubits_and_method(num_qubits, encoding_method)
        if isinstance(encoding_method, Circuit):
            if encoding_method.weight_shapes:
                raise InvalidInputError("a StateEncoder has no weights: bind the circuit's, or use a QuantumLayer")
            encoding_method = encoding_method.copy()
        # This refuses an unknown name, or a pair past the last qubit, before the first batch.
        native_encoding(encoding_method).full_width(self.num_qubits)
        self.encoding_method = encoding_method
        self.precision = None if precision is None else precision_name(precision)
        self.check = bool(check)

    def forward(self, x: torch.Tensor | None = None) -> torch.Tensor:
        """Return the states of the rows of `x`."""
        return encode(x, self.num_qubits, self.encoding_method, precision=self.precision, check=self.check)

    def extra_repr(self) -> str:
        """Return the arguments, as printing a model shows them."""
        return f"{self.num_qubits}, {self.encoding_method!r}, precision={self.precision!r}, check={self.check}"


class QuantumLayer(torch.nn.Module):
    """A layer that calls `expectation` or `probabilities` with its own weights, and its own copy of the circuit.

    Each block of weights is a parameter of the same name. A name that a module already uses, such as "training", is
    refused. As in `torch.nn.Linear`, the last axis of the input is a row, and the others are kept.

    Args:
        circuit: The circuit.
        observables: As for `expectation`, and so are `shots`, `trajectories`, `precision` and `check`.
        probabilities: Give probabilities instead of expectation values: of a list of qubits, or with True of those that
            `probabilities` takes by default.
        weights: The initial values of the weights, which are copied. A tensor of floats keeps its dtype and device. The
            default is uniform in [0, 2π).
        seed: Starts a sequence of draws of the layer's own, which goes on from call to call. None draws from torch's
            generator, which activation checkpointing needs.
    """

    _rows_drawn: torch.Tensor

    def __init__(
        self,
        circuit: Circuit,
        observables: Any = None,
        *,
        probabilities: bool | Iterable[int | str] = False,
        weights: Any = None,
        shots: int | None = None,
        trajectories: int | None = None,
        seed: int | None = None,
        precision: str | None = None,
        check: bool = True,
    ) -> None:
        super().__init__()
        if probabilities is None:
            raise InvalidInputError("probabilities must be True, False or a list of qubits, got None")
        probabilities = bool(probabilities) if isinstance(probabilities, np.bool_) else probabilities
        if probabilities is not False and observables is not None:
            raise InvalidInputError("a layer gives expectation values or probabilities: leave out one of the two")
        self._qubits: tuple[int | str, ...] | None = None
        if probabilities is not False:
            self._qubits = outcome_qubits(circuit, None if probabilities is True else probabilities)
        self._shots, self._trajectories, self._seed = shots, trajectories, checked_seed(seed)
        self._hold(circuit, observables)
        if seed is not None:
            self.register_buffer("_rows_drawn", torch.zeros((), dtype=torch.int64), persistent=False)
        self.precision = None if precision is None else precision_name(precision)
        self.check = bool(check)
        shapes = circuit.weight_shapes
        blocks = map(torch.empty, shapes.values()) if weights is None else weight_blocks(shapes, weights)
        for name, block in zip(shapes, blocks, strict=True):
            if hasattr(self, name) or "." in name:
                raise InvalidInputError(
                    f"a layer cannot have a parameter named {name!r}: give the weights another name"
                )
            self.register_parameter(name, torch.nn.Parameter(_first_values(block, self.precision)))
        if weights is None:
            self.reset_parameters()

    def _hold(self, circuit: Circuit, observables: Any) -> None:
        draws = self._shots, self._trajectories
        if self._qubits is None:
            readout, terms = expectation_spec(circuit, observables, *draws), circuit._observable_terms(observables)
        else:
            readout, terms = probabilities_spec(circuit, self._qubits, *draws), ()
        self._circuit, self._observables = circuit.copy(), [as_words(words, circuit.num_qubits) for words in terms]
        self._call = _facts_of(circuit), readout, is_drawn(readout)

    @property
    def shots(self) -> int | None:
        """The number of draws that the outputs are estimated from. Set it to None for exact values."""
        return self._shots

    @shots.setter
    def shots(self, shots: int | None) -> None:
        expectation_spec(self._circuit, ["I"], shots)
        self._shots = shots
        self._hold(self._circuit, self._observables)

    @property
    def trajectories(self) -> int | None:
        """The number of trajectories that the outputs are the mean of. Set it to None for exact values."""
        return self._trajectories

    @trajectories.setter
    def trajectories(self, trajectories: int | None) -> None:
        expectation_spec(self._circuit, ["I"], None, trajectories)
        self._trajectories = trajectories
        self._hold(self._circuit, self._observables)

    @property
    def circuit(self) -> Circuit:
        """A copy of the layer's circuit."""
        return self._circuit.copy()

    @property
    def observables(self) -> list[dict[str, float]]:
        """The observable of each output, as words and coefficients. There are none if it gives probabilities."""
        return [dict(words) for words in self._observables]

    def reset_parameters(self) -> None:
        """Draw the weights again, and start the sequence of the layer's seed again."""
        for name in self._circuit.weight_shapes:
            torch.nn.init.uniform_(getattr(self, name), 0, 2 * math.pi)
        # A layer that was made on the meta device has no count yet.
        if self._seed is not None:
            self.get_buffer("_rows_drawn").zero_()

    def forward(self, x: torch.Tensor | None = None) -> torch.Tensor:
        """Return the expectation values or probabilities for the rows of `x`, along a last axis."""
        facts, readout, draws = self._call
        blocks = {name: getattr(self, name) for name in facts[0]}
        # One block alone needs the fewest checks.
        weights = blocks.popitem()[1] if len(blocks) == 1 else blocks
        return _run_circuit(x, facts, readout, weights, self.precision, self.check, self._seeds if draws else None)

    def _seeds(self, rows: int, device: torch.device) -> torch.Tensor:
        if self._seed is None:
            return row_seeds(None, rows, device)
        return next_row_seeds(self._seed, self._rows_drawn, rows, device)

    def extra_repr(self) -> str:
        """Return the circuit and the arguments, as printing a model shows them."""
        outputs = len(self._observables) if self._qubits is None else 2 ** len(self._qubits)
        draws = {"shots": self._shots, "trajectories": self._trajectories, "seed": self._seed}
        given = "".join(f", {name}={value}" for name, value in draws.items() if value is not None)
        return f"{self._circuit!r}, outputs={outputs}{given}, precision={self.precision!r}, check={self.check}"

    def __getstate__(self) -> dict[str, Any]:
        state: dict[str, Any] = super().__getstate__()  # type: ignore[no-untyped-call]
        del state["_call"]
        return {**state, "_format_version": FORMAT_VERSION}

    def __setstate__(self, state: dict[str, Any]) -> None:
        defaults = dict.fromkeys(["_qubits", "_shots", "_trajectories", "_seed"])
        super().__setstate__(defaults | state)  # type: ignore[no-untyped-call]
        check_version(vars(self).pop("_format_version"))
        self._hold(self._circuit, self._observables)


def _first_values(block: Any, precision: str | None) -> torch.Tensor:
    if isinstance(block, torch.Tensor) and block.is_floating_point():
        return block.detach().clone(memory_format=torch.contiguous_format)
    dtype = torch.float64 if precision == "float64" else torch.get_default_dtype()
    return torch.tensor(np.array(to_numpy(block), np.float64), dtype=dtype).reshape(block.shape)
