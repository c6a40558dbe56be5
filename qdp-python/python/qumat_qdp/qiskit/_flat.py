"""A quick look at a circuit of standard gates and measurements, which is what most pubs hold."""

import math
from collections.abc import Hashable
from typing import Any, NamedTuple

from qiskit.circuit import Barrier, Measure, Parameter, ParameterExpression, ParameterVector, Reset

from qumat_qdp._circuits.qiskit_angles import AsWritten


class Flat(NamedTuple):
    """All that decides a circuit's results. One without parameters has its `angles` apart from the `marks`."""

    marks: tuple[Hashable, ...]
    angles: list[float]


def flat(qc: Any) -> Flat | None:
    """Return None for a circuit with other instructions, or with an angle that is not finite."""
    marks: list[Hashable] = [tuple(qc.qubits), tuple(qc.clbits)]
    is_bound, angles = not qc.num_parameters, list[Any]()
    for item in qc.data:
        if not item.is_standard_gate() and getattr(item.operation, "base_class", None) not in (Measure, Barrier, Reset):
            return None
        marks.append((item.name, item.label, item.qubits, item.clbits))
        angles += item.params
    if not is_bound:
        return Flat((*marks, tuple(map(comparable, angles))), [])
    is_finite = all(isinstance(one, float | int) for one in angles) and math.isfinite(sum(angles))
    return Flat(tuple(marks), angles) if is_finite else None


def comparable(angle: Any) -> Hashable:
    """Return an angle in a form that is quick to hash and to compare."""
    is_formula = isinstance(angle, ParameterExpression) and not isinstance(angle, Parameter)
    return AsWritten(angle) if is_formula else angle


def unbound(qc: Any) -> Any:
    """Return a circuit with a parameter for each of its angles, in their order."""
    parameters = iter(ParameterVector("angle", sum(len(item.params) for item in qc.data)))
    template = qc.copy_empty_like()
    for item in qc.data:
        template._append(item.replace(params=[next(parameters) for _ in item.params]) if item.params else item)
    return template
