"""Refuses to compare two tables whose columns are not the same ones."""

import itertools
import sys
from typing import Any

from qumat_qdp._errors import InvalidInputError
from qumat_qdp._files.table import Table

_SHOWN = 4


def column_names(data: Any) -> list[str] | None:
    """Return the names of the columns of a `Table`, or of a frame of pandas, polars or Arrow."""
    if isinstance(data, Table):
        # The name of the one array or list column that holds whole rows says nothing of their values.
        return data.columns if len(data.columns) > 1 or data.features.shape[1:] == (1,) else None
    pandas = sys.modules.get("pandas")
    if pandas and isinstance(data, pandas.Series):
        # One row of a frame has the columns' names as its index.
        return list(data.index) if len(data) and all(isinstance(name, str) for name in data.index) else None
    names = data.column_names if hasattr(type(data), "column_names") else getattr(data, "columns", None)
    return None if names is None else [str(name) for name in names]


def refuse_unlike_columns(x: list[str] | None, y: list[str] | None, other: str = "y") -> None:
    """Refuse names that differ or come in another order. Positions in the place of names match any names.

    `other` is the argument that `y` has the names of.
    """
    if not x or not y or x == y or ((_are_positions(x) or _are_positions(y)) and set(x).isdisjoint(y)):
        return
    only_x, only_y = _missing(x, y), _missing(y, x)
    if only_x or only_y:
        causes = [f"only {side} has {_listed(names)}" for side, names in (("x", only_x), (other, only_y)) if names]
        raise InvalidInputError(
            f"x and {other} have different columns: {', and '.join(causes)}. Select the same ones, or rename them"
        )
    unlike = [pair for pair in itertools.zip_longest(x, y) if pair[0] != pair[1]]
    ours, theirs = (_listed(list(names)) for names in zip(*unlike, strict=True))
    raise InvalidInputError(
        f"x has the columns {ours} where {other} has {theirs}: select the columns of both in the same order"
    )


def _are_positions(names: list[str]) -> bool:
    return any(names == [f"{stem}{number}" for number in range(len(names))] for stem in ("", "column_"))


def _missing(names: list[str], others: list[str]) -> list[str]:
    known = set(others)
    return [name for name in names if name not in known]


def _listed(names: list[str]) -> str:
    return ", ".join(map(repr, names[:_SHOWN])) + (f" and {len(names) - _SHOWN} more" if len(names) > _SHOWN else "")
