"""The same rows in each library, dtype and memory layout."""

import jax
import ml_dtypes
import numpy as np
import pandas as pd
import torch

import oracle

INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
INEXACT = ["float16", "bfloat16", "float32", "float64", "complex64", "complex128"]
DTYPES = ["bool", *INTEGERS, *INEXACT]
ON_HOST = ["list", "numpy", "numpy-swapped", "numpy-misaligned", "pandas", "torch", "jax"]
ON_GPU = ["torch-cuda", "cupy", "jax-cuda"]
# These copy into a layout of their own, so they are given the finished view.
COPYING = ("list", "pandas", "jax", "jax-cuda")


def values(rng, rows, n, method, dtype):
    """Valid rows of `dtype`, as a NumPy array."""
    x = oracle.sample(rng, rows, n, method)
    if method == "basis":
        x %= 2 if dtype == "bool" else 128
    elif dtype == "bool":
        x = (x > 0) | (np.arange(x.shape[1]) == 0)
    elif dtype in INTEGERS:
        x = rng.integers(max(np.iinfo(dtype).min, -(2**40)), min(np.iinfo(dtype).max, 2**40), x.shape) | 1
    elif dtype.startswith("complex"):
        x = x + 1j * rng.standard_normal(x.shape)
    return x.astype(ml_dtypes.bfloat16 if dtype == "bfloat16" else dtype)


def exists(source, dtype, layout="packed", method="amplitude"):
    """Whether there is such an input."""
    return not (
        (dtype.startswith("complex") and method != "amplitude")
        or (dtype == "bfloat16" and not source.startswith(("torch", "jax")) and source != "numpy")
        or (layout == "reversed" and source.startswith("torch"))
        or (layout == "permuted" and source == "pandas")
    )


def make(x, source, layout="packed"):
    """The 2-D array `x` as `source` holds it."""
    base, view = LAYOUTS[layout](x)
    return _hand_over(view(base), source) if source in COPYING else view(_hand_over(base, source))


def _hand_over(x, source):
    match source:
        case "list":
            return x.tolist()
        case "numpy":
            return x
        case "numpy-swapped":
            return x.astype(x.dtype.newbyteorder())
        case "numpy-misaligned":
            return np.frombuffer(b"\0" + x.tobytes(), x.dtype, offset=1).reshape(x.shape)
        case "pandas":
            return pd.DataFrame(x)
        case "torch" | "torch-cuda":
            narrow = x.dtype == ml_dtypes.bfloat16
            tensor = torch.from_numpy(x.view(np.int16)).view(torch.bfloat16) if narrow else torch.from_numpy(x)
            return tensor.cuda() if source == "torch-cuda" else tensor
        case "jax" | "jax-cuda":
            with jax.enable_x64(True):
                return jax.device_put(x.copy(), jax.devices("gpu" if source == "jax-cuda" else "cpu")[0])
        case "cupy":
            import cupy

            return cupy.asarray(x)


def _within(x, shape, view):
    """A packed array of `shape` whose `view` is `x`, and whose other values would spoil a state."""
    base = np.full(shape, 77 if x.dtype.kind in "biu" else np.nan).astype(x.dtype)
    view(base)[...] = x.reshape(view(base).shape)
    return base, view


def _permuted(x):
    rows, width = x.shape
    outer = next(factor for factor in (2, 3, 5, width) if width % factor == 0)
    return _within(x, (width // outer, outer, rows), lambda base: base.swapaxes(0, 2))


LAYOUTS = {
    "packed": lambda x: (x.copy(), lambda base: base),
    "column-major": lambda x: (x.T.copy(), lambda base: base.T),
    "one-in": lambda x: _within(x, x.size + 1, lambda base: base[1:].reshape(x.shape)),
    "window": lambda x: _within(x, (len(x) + 2, x.shape[1] + 3), lambda base: base[1:-1, 1:-2]),
    "alternate-rows": lambda x: _within(x, (2 * len(x), x.shape[1]), lambda base: base[::2]),
    "alternate-columns": lambda x: _within(x, (len(x), 2 * x.shape[1]), lambda base: base[:, ::2]),
    "reversed": lambda x: _within(x, x.shape, lambda base: base[::-1, ::-1]),
    "permuted": _permuted,
}
