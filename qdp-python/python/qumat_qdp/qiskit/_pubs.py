"""What the two primitives share: gathering the pubs of one circuit, and handing back a job."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

from numpy.typing import NDArray
from qiskit.primitives import PrimitiveJob, PrimitiveResult

from qumat_qdp._errors import InvalidInputError, naming
from qumat_qdp.qiskit._conversion import Converted


class Batch(NamedTuple):
    """Pubs whose circuits are equal."""

    conversion: Converted
    pubs: list[Any]

    def sets_of(self, pub: Any) -> NDArray[Any]:
        """Return a pub's parameter values, with a row for each set."""
        bindings, parameters = pub.parameter_values, self.conversion.parameters
        values: NDArray[Any] = bindings.as_array(parameters).reshape(bindings.size, len(parameters))
        return values


def finished_job(
    pubs: Sequence[Any],
    results_of: Callable[[Batch], list[Any]],
    convert: Callable[[Any], Converted],
    also_equal: Callable[[Any], Hashable] | None = None,
) -> Any:
    """Run the pubs now, so that no later change to a circuit reaches them.

    The circuits of a batch are equal, and so is what `also_equal` gives for them.
    """
    keys: dict[int, tuple[Converted, Hashable]] = {}
    places: dict[tuple[Converted, Hashable], list[int]] = {}
    for place, pub in enumerate(pubs):
        if id(pub.circuit) not in keys:
            with naming(f"pub {place}"):
                keys[id(pub.circuit)] = convert(pub.circuit), also_equal and also_equal(pub.circuit)
        places.setdefault(keys[id(pub.circuit)], []).append(place)

    results: dict[int, Any] = {}
    for (conversion, _), alike in places.items():
        try:
            results.update(zip(alike, results_of(Batch(conversion, [pubs[place] for place in alike])), strict=True))
        except InvalidInputError:
            # Alone, the pub at fault has its rows numbered as its user has them.
            for place in alike:
                with naming(f"pub {place}"):
                    results_of(Batch(conversion, [pubs[place]]))
            raise
    job = PrimitiveJob(PrimitiveResult, [results[place] for place in range(len(pubs))], {"version": 2})
    job._submit()
    job.result()
    return job
