"""A circuit as a function of its angles and its start's amplitudes."""

import functools
import itertools
import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from qumat_qdp import _native
from qumat_qdp._circuits.tape import Symbol, evaluate
from qumat_qdp._encodings import native_encoding, parse_spec, shared_spec
from qumat_qdp.torch_ref._states import form_of


class Shift(NamedTuple):
    """A term of the derivative by an angle: `factor` times the value where that angle is greater by `step`."""

    angle: int
    step: float
    factor: float


class Unrolled:
    """An encoding or circuit, split into what torch differentiates and what the kernels run.

    torch turns rows and weights into every gate's angles. The kernels run `spec`, whose weights are those angles. If
    `makes_start`, torch also makes the start's amplitudes, which are then the rows of `spec`.
    """

    def __init__(self, spec: str, num_qubits: int, through_rows: bool) -> None:
        encoding = parse_spec(spec)
        own = _native.Circuit.of(encoding)
        self._circuit = _native.Circuit(num_qubits, False, encoding) if own is None else own
        start, self._nodes, blocks = self._circuit.start, self._circuit.nodes(), dict(self._circuit.blocks(0))
        self._roots = [node for node, _ in self._circuit.shift_rules(False)]
        self._first_weights = dict(
            zip(blocks, itertools.accumulate(map(math.prod, blocks.values()), initial=0), strict=False)
        )
        self._is_smooth = start is not None and not start.discrete_name
        self.makes_start = through_rows and self._is_smooth
        self._form = form_of(start.text(), num_qubits) if start is not None and self.makes_start else None
        self._has_start, self._big_endian = start is not None, None if own is None else own.big_endian
        self.size = len(self._nodes) + len(self._roots) + (self.makes_start << num_qubits)
        free = self._circuit.with_a_weight_for_each_angle(native_encoding("amplitude") if self.makes_start else start)
        self._held = shared_spec(free.encoding().text(), free.encoding())
        self.spec = self._held.text

    def inputs(self, x: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
        """Return the rows and the weights of `spec`, given weights for each row. All are in double precision."""
        features, by_number = x.real.unbind(1) if self._nodes else (), weights.unbind(1)

        def leaf(symbol: Symbol) -> Any:
            if symbol.block is None:
                return features[symbol.offset]
            return by_number[self._first_weights[symbol.block] + symbol.offset]

        def as_tensor(value: Any) -> Any:
            return weights.new_full((len(x),), value) if isinstance(value, float) else value

        def apply(name: str, first: Any, *others: Any) -> Any:
            # With a tensor as the exponent, torch's higher derivatives of x**2 are NaN at 0.
            return getattr(torch, name)(as_tensor(first), *(others if name == "pow" else map(as_tensor, others)))

        values = evaluate(self._nodes, float, leaf, apply)
        angles = (
            torch.stack([as_tensor(values[root]) for root in self._roots], dim=1) if self._roots else weights[:, :0]
        )
        if self._is_smooth:
            return self._start(x) if self.makes_start else x, angles
        return x.detach()[:, : None if self._has_start else 0], angles

    def _start(self, x: Tensor) -> Tensor:
        assert self._form is not None
        states = self._form.unchecked_states(x)
        if self._form.big_endian is None or self._big_endian in (None, self._form.big_endian):
            return states
        reversed_bits = torch.zeros(1, dtype=torch.int64, device=x.device)
        for _ in range(self._form.num_qubits):
            reversed_bits = torch.cat([2 * reversed_bits, 2 * reversed_bits + 1])
        return states[:, reversed_bits]

    def shifts(self, moving: set[str], is_read_out: bool) -> list[Shift]:
        """Return the terms for each angle that depends on the `moving` kinds of symbol, "feature" or "weight"."""

        def is_moving(symbol: Symbol) -> bool:
            return ("feature" if symbol.block is None else "weight") in moving

        moves = evaluate(self._nodes, lambda _: False, is_moving, lambda _, *operands: any(operands))
        rules = enumerate(self._circuit.shift_rules(is_read_out))
        return [Shift(angle, *term) for angle, (node, rule) in rules if moves[node] for term in rule]


unrolled = functools.lru_cache(maxsize=16)(Unrolled)
