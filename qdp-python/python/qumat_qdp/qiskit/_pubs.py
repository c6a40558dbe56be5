"""What the two primitives share: gathering the pubs of one circuit, and handing back a job."""

from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import Future
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from qiskit.primitives import PrimitiveJob, PrimitiveResult

from qumat_qdp._circuits.from_qiskit import Purpose
from qumat_qdp._circuits.qiskit_noise import Noise
from qumat_qdp._errors import InvalidInputError, naming
from qumat_qdp.qiskit._conversion import Converted, converted_pub


class Batch(NamedTuple):
    """Pubs that share a conversion, and by their ids the angles that are the one row of a bound circuit."""

    conversion: Converted
    pubs: list[Any]
    angles: dict[int, list[float]]

    def sets_of(self, pub: Any) -> NDArray[Any]:
        """Return a pub's parameter values, with a row for each set."""
        bindings, names = pub.parameter_values, self.conversion.names
        if angles := self.angles[id(pub.circuit)]:
            return np.tile(np.array(angles, float), (bindings.size, 1))
        # `as_array` looks up each name, even where they are all in order.
        values: NDArray[Any] = bindings.data[names] if [*bindings.data] == [names] else bindings.as_array(names)
        return values.reshape(bindings.size, len(names))


def finished_job(
    pubs: Sequence[Any],
    results_of: Callable[[Batch], list[Any]],
    noise: Noise | None,
    purpose: Purpose,
    also_equal: Callable[[Any], Hashable] | None = None,
) -> Any:
    """Run the pubs now, so that no later change to a circuit reaches them.

    The circuits of a batch share a conversion, and what `also_equal` gives for them.
    """
    keys: dict[int, tuple[Converted, Hashable]] = {}
    places: dict[tuple[Converted, Hashable], list[int]] = {}
    angles: dict[int, list[float]] = {}
    for place, pub in enumerate(pubs):
        if id(pub.circuit) not in keys:
            with naming(f"pub {place}"):
                conversion, angles[id(pub.circuit)] = converted_pub(pub.circuit, noise, purpose)
            keys[id(pub.circuit)] = conversion, also_equal and also_equal(pub.circuit)
        places.setdefault(keys[id(pub.circuit)], []).append(place)

    results: dict[int, Any] = {}
    for (conversion, _), alike in places.items():
        try:
            batch = Batch(conversion, [pubs[place] for place in alike], angles)
            results.update(zip(alike, results_of(batch), strict=True))
        except InvalidInputError:
            # Alone, the pub at fault has its rows numbered as its user has them.
            for place in alike:
                with naming(f"pub {place}"):
                    results_of(Batch(conversion, [pubs[place]], angles))
            raise
    result = PrimitiveResult([results[place] for place in range(len(pubs))], {"version": 2})
    # Submitting it would start a thread, which takes longer than a small circuit.
    job = PrimitiveJob(None)
    job._future = Future()
    job._future.set_result(result)
    return job
