"""The parameter-shift rule, which gives the exact derivative by a gate's angle from results at other angles."""

import math


def shift_rule(name: str, position: int, has_controls: bool, is_read_out: bool) -> list[tuple[float, float]]:
    """Return steps and factors. The derivative is the sum of each factor times the result after that step.

    `position` counts the gate's angles, and `has_controls` tells whether it has controls beyond its own.
    """
    frequency, count = _frequencies(name, position, has_controls, is_read_out)
    # This is the derivative of the trigonometric polynomial through evenly spaced points.
    points = [(2 * k + 1) * math.pi / (2 * count) for k in range(2 * count)]
    return [(x / frequency, (-1) ** k * frequency / (4 * count * math.sin(x / 2) ** 2)) for k, x in enumerate(points)]


def _frequencies(name: str, position: int, has_controls: bool, is_read_out: bool) -> tuple[float, int]:
    """Return ω and R, where a result is a sum of sines and cosines of 0, ωθ, ..., Rωθ in the angle θ.

    A state has the frequencies of the gate's entries, and a read-out has their differences.
    """
    if name in ("p", "cp", "mcp", "global_phase") or (name in ("u", "cu") and position):
        return 1, 1  # The entries have 0 and 1.
    if name == "r" and position:
        return 1, 1 + is_read_out  # They have -1, 0 and 1.
    if name.startswith("c") or has_controls:
        return 0.5, 1 + is_read_out  # They have -1/2, 0 and 1/2.
    return 1 if is_read_out else 0.5, 1  # They have -1/2 and 1/2.
