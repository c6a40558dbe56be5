"""The bounds that a circuit's results are held to."""

import numpy as np

from oracle import STATE_DTYPE, to_numpy


def bound(circuit, precision):
    return 2e-6 + 5e-8 * len(circuit) if precision == "float32" else 1e-12 + 1e-15 * len(circuit)


def assert_states(actual, expected, circuit, precision):
    actual = to_numpy(actual)
    assert (actual.dtype, actual.shape) == (STATE_DTYPE[precision], np.shape(expected))
    assert np.linalg.norm(actual - expected, axis=1).max() <= bound(circuit, precision)


def assert_values(actual, expected, circuit, precision, norm=1):
    """An error of e in a state moves the value of an observable by up to 2e times its norm."""
    actual = to_numpy(actual)
    assert (actual.dtype, actual.shape) == (np.dtype(precision), np.shape(expected))
    np.testing.assert_allclose(actual, expected, rtol=0, atol=2 * norm * bound(circuit, precision), equal_nan=False)
