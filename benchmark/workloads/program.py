"""What a program is: its ways to do one piece of work, its sizes, and how their results are compared."""

import dataclasses
from collections.abc import Callable
from typing import Any

from cases import REFERENCE, Case
from contenders import Call

QDP = "QDP"
# A way sets up, which is not timed, and returns the call that is. The call gives a tuple of arrays.
Way = Callable[[], Call]
Ways = dict[str, Way]


@dataclasses.dataclass(frozen=True)
class Program:
    """One piece of work. Its title is the first line of the docstring of `ways`."""

    ways: Callable[[Case], Ways]
    qubits: int
    rows: int
    layers: int = 4
    gpu_rows: int | None = None
    tiny: tuple[int, int] = (3, 6)  # The qubits and rows of a test.
    tolerance: float = 2e-4  # For the relative error of each array, in the 2-norm.
    summary: Callable[[Any], Any] = lambda array: array  # What is compared of each array.
    # These peers take one row at a time, so they are timed on this many and the time is scaled.
    most_rows: dict[str, int] = dataclasses.field(default_factory=dict)

    @property
    def name(self) -> str:
        """The name on the command line."""
        return self.ways.__name__.replace("_", "-")

    @property
    def title(self) -> str:
        """What the program does."""
        return self.ways.__doc__.splitlines()[0].rstrip(".")

    def case(self, backend: str, is_tiny: bool) -> Case:
        """Return the program's size."""
        if is_tiny:
            return Case(REFERENCE, *self.tiny, backend, layers=min(self.layers, 2))
        rows = self.gpu_rows if backend == "cuda" and self.gpu_rows else self.rows
        return Case(REFERENCE, self.qubits, rows, backend, layers=self.layers)


def program(*size: int, **settings: Any) -> Callable[[Callable[[Case], Ways]], Program]:
    """Make a `Program` of a function."""
    return lambda ways: Program(ways, *size, **settings)


def left_to_qdp(case: Case) -> str:
    """Return the `backend` of a program whose data is in NumPy. Its user would not name a GPU."""
    return "auto" if case.backend == "cuda" else "cpu"
