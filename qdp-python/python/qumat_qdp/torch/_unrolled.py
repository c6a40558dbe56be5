"""A circuit as a function of its angles and its start's amplitudes."""

import functools
import json
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from qumat_qdp._circuits.shifts import shift_rule
from qumat_qdp._encodings import discrete_name, parse_spec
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
        is_circuit = parse_spec(spec).name == "circuit"
        fields: dict[str, Any] = json.loads(spec) if is_circuit else {"start": spec, "nodes": [], "gates": []}
        self._nodes, self._gates, start = fields["nodes"], fields["gates"], fields["start"]
        self._roots = [node for gate in self._gates for node in gate["angles"]]
        self._is_smooth = start is not None and not discrete_name(start)
        self.makes_start = through_rows and self._is_smooth
        self._form = form_of(start, num_qubits) if self.makes_start else None
        self._has_start, self._big_endian = start is not None, fields.get("big_endian")
        self.size = len(self._nodes) + len(self._roots) + (self.makes_start << num_qubits)
        numbers = iter(range(len(self._roots)))
        self.spec = json.dumps(
            {
                "name": "Circuit",
                "num_qubits": num_qubits,
                "big_endian": bool(self._big_endian),
                "start": "amplitude" if self.makes_start else start,
                "num_features": 0,
                "num_weights": len(self._roots),
                "nodes": [{"weight": number} for number in range(len(self._roots))],
                "gates": [gate | {"angles": [next(numbers) for _ in gate["angles"]]} for gate in self._gates],
            }
        )

    def inputs(self, x: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
        """Return the rows and the weights of `spec`, given weights for each row. All are in double precision."""
        features, by_number = x.real.unbind(1) if self._nodes else (), weights.unbind(1)

        def leaf(kind: str, value: Any) -> Any:
            if kind in ("feature", "weight"):
                return (features if kind == "feature" else by_number)[value]
            return value if kind == "exponent" else weights.new_full((len(x),), value)

        values = self._evaluate(leaf, lambda name, *operands: getattr(torch, name)(*operands))
        angles = torch.stack(values, dim=1) if values else weights[:, :0]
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
        moves = self._evaluate(lambda kind, _: kind in moving, lambda _, *operands: any(operands))
        places = [(gate, position) for gate in self._gates for position in range(len(gate["angles"]))]
        return [
            Shift(angle, *term)
            for angle, (gate, position) in enumerate(places)
            if moves[angle]
            for term in shift_rule(gate["gate"], position, "controls" in gate, is_read_out)
        ]

    def _evaluate(self, leaf: Callable[..., Any], apply: Callable[..., Any]) -> list[Any]:
        """Return the value of each of the gates' angles."""
        values: list[Any] = []
        for node in self._nodes:
            ((kind, content),) = node.items()
            if kind == "binary" and content[0] == "pow" and "constant" in (exponent := self._nodes[content[2]]):
                # With a tensor as the exponent, torch's higher derivatives of x**2 are NaN at 0.
                values.append(apply("pow", values[content[1]], leaf("exponent", exponent["constant"])))
            elif kind in ("unary", "binary"):
                values.append(apply(content[0], *[values[operand] for operand in content[1:]]))
            else:
                values.append(leaf(kind, content))
        return [values[root] for root in self._roots]


unrolled = functools.lru_cache(maxsize=16)(Unrolled)
