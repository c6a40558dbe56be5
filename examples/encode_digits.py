"""Encodes scikit-learn's digits with each of the six native encodings, and checks the states that torch receives.

The reference is written here in NumPy, from each encoding's formula.
"""

import argparse
import sys

import numpy as np
import torch
from sklearn.datasets import load_digits

from qumat_qdp import QdpEngine

BOUND = {"float32": 2e-6, "float64": 1e-12}


def inputs() -> dict[str, tuple[np.ndarray, int]]:
    """Return the rows and the number of qubits for each encoding, made from 1,797 images of 8 x 8 pixels."""
    images = load_digits().images
    # The ink in each line of an image, as an angle from 0 to pi.
    lines = np.pi * images.mean(2) / 16
    j, k = np.triu_indices(8, 1)
    return {
        "amplitude": (images, 6),
        "angle": (lines, 8),
        "basis": ((images[:, 3] > 7) @ 2 ** np.arange(8), 8),
        "phase": (lines, 8),
        "iqp": (np.hstack([lines, lines[:, j] * lines[:, k]]), 8),
        "iqp-z": (lines, 8),
    }


def reference(x: np.ndarray, n: int, name: str) -> np.ndarray:
    """Return the states in double precision."""
    bits = np.arange(2**n)[:, None] >> np.arange(n) & 1
    if name == "amplitude":
        flat = x.reshape(len(x), -1)
        return flat / np.linalg.norm(flat, axis=1, keepdims=True)
    if name == "basis":
        return np.eye(2**n)[x]
    if name == "angle":
        return np.where(bits, np.sin(x)[:, None], np.cos(x)[:, None]).prod(2)
    j, k = np.triu_indices(n, 1)
    terms = np.hstack([bits, bits[:, j] * bits[:, k]]) if name == "iqp" else bits
    states = np.exp(1j * (x @ terms.T)) / 2 ** (n / 2)
    hadamards = (-1.0) ** (bits @ bits.T) / 2 ** (n / 2)
    return states if name == "phase" else states @ hadamards


def main() -> dict[str, torch.Tensor]:
    """Print each encoding's device and the 2-norm of its worst row's error, and return the states."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", choices=("auto", "cuda", "cpu"), default="auto")
    parser.add_argument("--precision", choices=BOUND, default="float32")
    options = parser.parse_args()

    engine, encoded = QdpEngine(precision=options.precision, backend=options.backend), {}
    for name, (x, n) in inputs().items():
        states = encoded[name] = torch.from_dlpack(engine.encode(x, n, name))
        error = np.linalg.norm(states.cpu().numpy() - reference(x, n, name), axis=1).max()
        print(f"{name:9}  {len(states)} x {2**n:3}  {states.dtype} on {states.device}  worst error {error:.1e}")
        if not error <= BOUND[options.precision]:
            sys.exit(f"{name} is wrong: its error must be at most {BOUND[options.precision]}")
    return encoded


if __name__ == "__main__":
    main()
