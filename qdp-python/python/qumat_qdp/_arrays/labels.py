"""The labels of an array's rows."""

import sys
from typing import Any

from numpy.typing import NDArray

from qumat_qdp._arrays.exchange import to_host
from qumat_qdp._arrays.host import unmasked_array
from qumat_qdp._arrays.tensors import has_tangent, needs_grad
from qumat_qdp._errors import InvalidInputError, naming


def to_labels(labels: Any, rows: Any) -> NDArray[Any]:
    """Return labels of any type as a NumPy array, unless that would lose their mask, their gradient or their rows."""
    if needs_grad(labels) or has_tangent(labels):
        raise InvalidInputError("the labels have a gradient, which a loader would drop: detach them")
    if _is_indexed_in_another_order(labels, rows):
        raise InvalidInputError(
            "the labels have the rows' pandas index in another order: use labels.loc[x.index] to pair them by index, "
            "or labels.to_numpy() to pair them by position"
        )
    with naming("labels"):
        return unmasked_array(to_host(labels), as_column=True)


def _is_indexed_in_another_order(a: Any, b: Any) -> bool:
    pandas = sys.modules.get("pandas")
    if pandas is None or not all(isinstance(side, pandas.Series | pandas.DataFrame) for side in (a, b)):
        return False
    return len(a) == len(b) and not a.index.equals(b.index) and set(a.index) == set(b.index)
