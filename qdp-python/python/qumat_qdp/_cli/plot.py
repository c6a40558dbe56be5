"""The heat map of a kernel matrix."""

import importlib.util
import os
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from qumat_qdp._errors import InvalidInputError, printable

_FORMATS = (".png", ".pdf", ".svg")
_MOST_PIXELS = 2000


def check_can_draw(path: Path) -> None:
    """Refuse a picture that could not be drawn, before the matrix is computed."""
    if path.suffix.lower() not in _FORMATS:
        raise InvalidInputError(f"--plot takes a name that ends in {', '.join(_FORMATS)}, got {path}")
    if importlib.util.find_spec("matplotlib") is None:
        raise InvalidInputError("--plot needs matplotlib: pip install matplotlib")


def draw(matrix: NDArray[Any], path: Path, title: str, inputs: list[str]) -> None:
    """Save a heat map in the format of the path's suffix. Of a large matrix it shows evenly spaced rows and columns."""
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator

    rows, columns = matrix.shape
    shown = np.array(matrix[:: -(-rows // _MOST_PIXELS), :: -(-columns // _MOST_PIXELS)])
    figure = Figure(figsize=(7, 6), dpi=150, layout="constrained")
    axes = figure.subplots()
    image = axes.imshow(shown, vmin=0, vmax=1, aspect="auto", extent=(-0.5, columns - 0.5, rows - 0.5, -0.5))
    figure.colorbar(image, label="fidelity")
    axes.set_title(title)
    for axis, source in [(axes.yaxis, inputs[0]), (axes.xaxis, inputs[-1])]:
        name = Path(os.fsencode(source).decode(errors="replace")).name
        axis.set_label_text(f"row of {printable(name)}", parse_math=False)
        axis.set_major_locator(MaxNLocator("auto", integer=True))
    figure.savefig(path)
