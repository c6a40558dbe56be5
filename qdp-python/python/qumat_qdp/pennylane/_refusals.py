"""What the device refuses of a tape, and of the way in which it is differentiated."""

from typing import Any, NoReturn

import pennylane as qml
from pennylane.devices import preprocess

from qumat_qdp._circuits.from_pennylane import refuse_if_foreign
from qumat_qdp._errors import InvalidInputError
from qumat_qdp.pennylane._shadows import SHADOWS


def postselects(tape: Any) -> bool:
    """Return whether a tape keeps only one outcome of a measurement."""
    return any(
        isinstance(op, qml.Projector) or (isinstance(op, qml.ops.MidMeasure) and op.postselect is not None)
        for op in tape.operations
    )


@qml.transform  # type: ignore[untyped-decorator]
def no_rule_for_postselection(tape: Any, **options: Any) -> NoReturn:
    """Stand in for a gradient transform, so that the refusal comes only when a gradient is asked for."""
    raise InvalidInputError(
        "parameter shift and the Hadamard test give a wrong gradient after postselection: use diff_method='best' "
        "without shots, or 'finite-diff'"
    )


def refuse_a_gradient_of_draws() -> NoReturn:
    """Refuse traced parameters in a tape with shots."""
    raise InvalidInputError("draws have no gradient of their own: with shots, use diff_method='parameter-shift'")


class _NotAGateError(InvalidInputError, qml.exceptions.DeviceError):  # type: ignore[misc]
    """PennyLane's tools find out what a device supports by catching its own error."""


@qml.transform  # type: ignore[untyped-decorator]
def check(tape: Any) -> Any:
    """Refuse the operations and measurements that the device does not run."""
    for op in dict(zip(map(type, tape.operations), tape.operations, strict=True)).values():
        try:
            refuse_if_foreign(op)
        except InvalidInputError as error:
            raise _NotAGateError(f"{op.name}: {error}") from None
    kinds = qml.measurements.SampleMeasurement, *SHADOWS
    return preprocess.validate_measurements(tape, sample_measurements=lambda item: isinstance(item, kinds), name="qdp")
