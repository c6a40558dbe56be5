"""The tests' reference: each encoding's circuit, applied gate by gate in complex128.

It shares nothing with the closed forms that the backends use. A method is a native name or a feature map.
"""

import itertools

import numpy as np

NATIVE = ("amplitude", "angle", "basis", "phase", "iqp", "iqp-z")
DENSE = ("amplitude", "AmplitudeEmbedding", "RawFeatureVector")
TOLERANCE = {"float32": 2e-6, "float64": 1e-12}
STATE_DTYPE = {"float32": np.complex64, "float64": np.complex128}


def states(x, num_qubits, method):
    """The states of the rows of `x`, with the shape (rows, 2**num_qubits)."""
    name, x = name_of(method), to_numpy(x)
    x = x.reshape(len(x) if x.ndim > 1 or name == "basis" else 1, -1)
    if name in DENSE:
        return _normalised(x, num_qubits, getattr(method, "pad_with", None) or 0)
    state = np.zeros((len(x), 2**num_qubits), np.complex128)
    state[:, 0] = 1
    for gate, bits, value in circuit(x.astype(np.float64), num_qubits, method):
        _apply(state, gate, bits, value)
    return state


def sample(rng, rows, num_qubits, method):
    """Random valid input of the greatest width: float64, or int64 for the basis encodings."""
    name, n = name_of(method), num_qubits
    if name == "basis":
        return rng.integers(0, 2**n, (rows, 1))
    if name == "BasisEmbedding":
        return rng.integers(0, 2, (rows, n))
    if name in DENSE:
        x = rng.standard_normal((rows, 2**n))
        needs_unit_norm = name == "AmplitudeEmbedding" and method.pad_with is None and not method.normalize
        return x / np.linalg.norm(x, axis=1, keepdims=True) if needs_unit_norm else x
    return rng.uniform(-2 * np.pi, 2 * np.pi, (rows, n * (n + 1) // 2 if name == "iqp" else n))


def assert_close(actual, expected, precision):
    """Assert that `actual` has the precision's dtype, and that each row is within its bound in the 2-norm."""
    actual, expected = to_numpy(actual), np.atleast_2d(to_numpy(expected))
    assert actual.dtype == STATE_DTYPE[precision], f"{precision} states have the dtype {actual.dtype}"
    assert actual.shape == expected.shape, f"the shape is {actual.shape}, not {expected.shape}"
    errors = np.linalg.norm(actual - expected.astype(np.complex128, copy=False), axis=1)
    wrong = np.flatnonzero(~(errors <= TOLERANCE[precision]))
    assert not wrong.size, f"{wrong.size} of {len(errors)} rows are wrong; row {wrong[0]} by {errors[wrong[0]]:.3g}"


def name_of(method):
    return method.lower() if isinstance(method, str) else type(method).__name__


def to_numpy(array):
    """A host array with the values of a QuantumTensor, a torch tensor, a CuPy array or anything that NumPy takes."""
    if hasattr(array, "resolve_conj"):
        is_bfloat16 = str(array.dtype) == "torch.bfloat16"
        return (array.float() if is_bfloat16 else array).numpy(force=True)
    return array.get() if type(array).__module__.startswith("cupy") else np.asarray(array)


def circuit(x, n, method):
    """Yield each gate as its name, the bits of the state's index that it acts on, and its value for each row.

    An X acts in the rows whose value is 1. `x` may be a torch tensor, so that autograd can follow the same circuit.
    """
    qubits, all_pairs = range(n), list(itertools.combinations(range(n), 2))
    wire = qubits[::-1]  # PennyLane's wire 0 is the highest bit.
    hadamards = [("H", (k,), None) for k in qubits]
    match name := name_of(method):
        case "angle":
            yield from (("RY", (k,), 2 * x[:, k]) for k in qubits)
        case "BasisEmbedding" if x.shape[1] == n:
            yield from (("X", (wire[k],), x[:, k]) for k in qubits)
        case "basis" | "BasisEmbedding":
            yield from (("X", (k,), x[:, 0] // 2**k % 2) for k in qubits)
        case "phase" | "iqp-z" | "iqp":
            yield from hadamards
            yield from (("P", (k,), x[:, k]) for k in qubits)
            if name == "iqp":
                yield from (("CP", pair, x[:, n + i]) for i, pair in enumerate(all_pairs))
            if name != "phase":
                yield from hadamards
        case "AngleEmbedding":
            yield from (("R" + method.rotation, (wire[k],), x[:, k]) for k in range(x.shape[1]))
        case "IQPEmbedding":
            for _ in range(method.n_repeats):
                yield from hadamards
                yield from (("RZ", (wire[k],), x[:, k]) for k in qubits)
                for j, k in all_pairs if method.pattern is None else method.pattern:
                    yield "MultiRZ", (wire[j], wire[k]), x[:, j] * x[:, k]
        case "ZFeatureMap" | "ZZFeatureMap":
            for rep in range(method.reps):
                yield from hadamards
                yield from (("P", (k,), method.alpha * x[:, k]) for k in qubits)
                for j, k in _qiskit_pairs(getattr(method, "entanglement", ()), n, rep):
                    yield "CX", (j, k), None
                    yield "P", (k,), method.alpha * ((np.pi - x[:, j]) * (np.pi - x[:, k]))
                    yield "CX", (j, k), None
        case _:
            raise ValueError(f"no circuit for {method!r}")


def _qiskit_pairs(entanglement, n, rep):
    """The (control, target) pairs of one repetition, in Qiskit's order."""
    linear = [(k, k + 1) for k in range(n - 1)]
    circular = [(n - 1, 0), *linear] if n > 2 else linear
    shifted = circular[-rep % len(circular) :] + circular[: -rep % len(circular)] if circular else []
    named = {
        "full": itertools.combinations(range(n), 2),
        "linear": linear,
        "reverse_linear": linear[::-1],
        "pairwise": linear[::2] + linear[1::2],
        "circular": circular,
        "sca": [pair[::-1] for pair in shifted] if rep % 2 else shifted,
    }
    return named[entanglement] if isinstance(entanglement, str) else entanglement


def matrix(gate, value, xp=np):
    """The rows of a one-qubit gate's matrix. `xp` is the module that `value` belongs to."""
    if gate == "H":
        return (0.5**0.5, 0.5**0.5), (0.5**0.5, -(0.5**0.5))
    if gate == "X":
        return (1 - value, value), (value, 1 - value)
    cos, sin = xp.cos(value / 2), xp.sin(value / 2)
    off_diagonal = {"RX": (-1j * sin, -1j * sin), "RY": (-sin, sin)}[gate]
    return (cos, off_diagonal[0]), (off_diagonal[1], cos)


# A diagonal gate's phases, in units of its angle, by the values of its qubits.
DIAGONAL = {
    "P": {(1,): 1.0},
    "CP": {(1, 1): 1.0},
    "RZ": {(0,): -0.5, (1,): 0.5},
    "MultiRZ": {(0, 0): -0.5, (0, 1): 0.5, (1, 0): 0.5, (1, 1): -0.5},
}


def _apply(state, gate, bits, value):
    def part(*values):
        """A view of the amplitudes in which `bits` have these values."""
        n = state.shape[1].bit_length() - 1
        index = [slice(None)] * (n + 1)
        for bit, bit_value in zip(bits, values, strict=True):
            index[n - bit] = bit_value
        return state.reshape(len(state), *[2] * n)[tuple(index)]

    if value is not None:
        value = value.reshape(-1, *[1] * (part(*[0] * len(bits)).ndim - 1))
    if gate in DIAGONAL:
        for values, share in DIAGONAL[gate].items():
            part(*values)[...] *= np.exp(1j * (share * value))
    elif gate == "CX":
        zero, one = part(1, 0), part(1, 1)
        zero[...], one[...] = one.copy(), zero.copy()
    else:
        zero, one = part(0), part(1)
        zero[...], one[...] = [a * zero + b * one for a, b in matrix(gate, value)]


def _normalised(x, num_qubits, pad):
    padded = np.full((len(x), 2**num_qubits), pad, np.complex128)
    padded[:, : x.shape[1]] = x
    parts = padded.view(np.float64)
    # Scaling first keeps the squares from overflowing or vanishing.
    parts /= np.abs(parts).max(axis=1, keepdims=True)
    parts /= np.sqrt(np.square(parts).sum(axis=1, keepdims=True))
    return padded
