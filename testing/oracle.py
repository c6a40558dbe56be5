"""The reference for encodings, in complex128, which the tests and the benchmarks share.

`_circuit` defines each encoding by its gates. `states` applies them one by one, and is the ground truth.
`tensor_states` applies the same gates in few passes, for large sizes, GPUs and autograd, and is tested against it.
Nothing here imports QDP or sees a plan. A method is a native name or a feature map.
"""

import itertools

import numpy as np
import torch

NATIVE = ("amplitude", "angle", "basis", "phase", "iqp", "iqp-z")
DENSE = ("amplitude", "AmplitudeEmbedding", "RawFeatureVector")
TOLERANCE = {"float32": 2e-6, "float64": 1e-12}
# The bound on a row's error, relative to the largest row of the gradient or to 1.
GRADIENT_TOLERANCE = {"float32": 2e-5, "float64": 1e-11}
STATE_DTYPE = {"float32": np.complex64, "float64": np.complex128}


def states(x, num_qubits, method):
    """The states of the rows of `x`, with the shape (rows, 2**num_qubits)."""
    name, x = name_of(method), to_numpy(x)
    x = x.reshape(len(x) if x.ndim > 1 or name == "basis" else 1, -1)
    if name in DENSE:
        return _normalised(x, num_qubits, _pad_of(method))
    state = np.zeros((len(x), 2**num_qubits), np.complex128)
    state[:, 0] = 1
    for gate, bits, value in _circuit(x.astype(np.float64), num_qubits, method):
        _apply(state, gate, bits, value)
    return state


def tensor_states(x, num_qubits, method):
    """The states of the rows of a tensor, on its device. It works in place, so that 30 qubits fit on a GPU."""
    x = x.reshape(len(x), -1)
    if name_of(method) in DENSE:
        return _normalised_tensor(x, num_qubits, _pad_of(method))
    x = x.double()
    gates = list(_circuit(x, num_qubits, method))
    opening = list(itertools.takewhile(lambda gate: len(gate[1]) == 1, gates))
    state = x.new_ones((len(x), 2**num_qubits), dtype=torch.complex128)
    _multiply(state, _qubits_after(opening, x, num_qubits))
    for is_diagonal, run in itertools.groupby(gates[len(opening) :], lambda gate: gate[0] in _DIAGONAL):
        if is_diagonal:
            _multiply(state, [(bits, _phases(gate, value)) for gate, bits, value in run])
        else:
            _apply_hadamards(state, list(run))
    return state


def states_and_gradient(x, num_qubits, method, grad_states):
    """A tensor's states, and what `grad_states` carries back to it, both in double precision."""
    x = x.detach().to(torch.promote_types(x.dtype, torch.float64)).requires_grad_()
    result = tensor_states(x, num_qubits, method)
    return result.detach(), torch.autograd.grad(result, x, grad_states.to(torch.complex128))[0]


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


def assert_gradient_close(actual, expected, precision):
    bound = GRADIENT_TOLERANCE[precision] * max(1, torch.linalg.vector_norm(expected, dim=1).max().item())
    assert_rows_within(actual, expected, bound)


def assert_rows_within(actual, expected, bound):
    """As `assert_close`, without leaving the device."""
    assert actual.shape == expected.shape
    errors = torch.linalg.vector_norm(actual.detach() - expected, dim=1)
    worst, row = errors.nan_to_num(torch.inf).max(0)
    assert worst <= bound, f"row {row} of {len(errors)} is off by {errors[row]:.3g}, more than {bound:.3g}"


def name_of(method):
    return method.lower() if isinstance(method, str) else type(method).__name__


def to_numpy(array):
    """A host array with the values of a QuantumTensor, a torch tensor, a CuPy array or anything that NumPy takes."""
    if hasattr(array, "resolve_conj"):
        is_bfloat16 = str(array.dtype) == "torch.bfloat16"
        return (array.float() if is_bfloat16 else array).numpy(force=True)
    return array.get() if type(array).__module__.startswith("cupy") else np.asarray(array)


def _circuit(x, n, method):
    """Yield each gate as its name, the bits of the state's index that it acts on, and its value for each row.

    An X acts in the rows whose value is 1. A rotation's value is half its angle, as twice a row's value may overflow.
    """
    qubits, all_pairs = range(n), list(itertools.combinations(range(n), 2))
    wire = qubits[::-1]  # PennyLane's wire 0 is the highest bit.
    hadamards = [("H", (k,), None) for k in qubits]
    match name := name_of(method):
        case "angle":
            yield from (("RY", (k,), x[:, k]) for k in qubits)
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
            yield from (("R" + method.rotation, (wire[k],), x[:, k] / 2) for k in range(x.shape[1]))
        case "IQPEmbedding":
            for _ in range(method.n_repeats):
                yield from hadamards
                yield from (("RZ", (wire[k],), x[:, k] / 2) for k in qubits)
                for j, k in all_pairs if method.pattern is None else method.pattern:
                    yield "MultiRZ", (wire[j], wire[k]), x[:, j] * x[:, k] / 2
        case "ZFeatureMap" | "ZZFeatureMap":
            for rep in range(method.reps):
                yield from hadamards
                yield from (("P", (k,), method.alpha * x[:, k]) for k in qubits)
                for j, k in _qiskit_pairs(getattr(method, "entanglement", ()), n, rep):
                    yield "CX P CX", (j, k), method.alpha * ((np.pi - x[:, j]) * (np.pi - x[:, k]))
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


def _matrix(gate, value, xp):
    """The rows of a one-qubit gate's matrix. `xp` is the module that `value` belongs to."""
    if gate == "H":
        return (0.5**0.5, 0.5**0.5), (0.5**0.5, -(0.5**0.5))
    if gate == "X":
        return (1 - value, value), (value, 1 - value)
    cos, sin = xp.cos(value), xp.sin(value)
    upper, lower = {"RX": (-1j * sin, -1j * sin), "RY": (-sin, sin)}[gate]
    return (cos, upper), (lower, cos)


# A diagonal gate's phases in units of its value, for 0 and 1, or for 00, 01, 10 and 11. Each is symmetric in its bits.
_DIAGONAL = {"P": (0, 1), "RZ": (-1, 1), "CP": (0, 0, 0, 1), "MultiRZ": (-1, 1, 1, -1), "CX P CX": (0, 1, 1, 0)}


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
    if gate in _DIAGONAL:
        for values, share in zip(itertools.product((0, 1), repeat=len(bits)), _DIAGONAL[gate], strict=True):
            if share:
                part(*values)[...] *= np.exp(1j * (share * value))
    else:
        zero, one = part(0), part(1)
        zero[...], one[...] = [a * zero + b * one for a, b in _matrix(gate, value, np)]


def _pad_of(method):
    return getattr(method, "pad_with", None) or 0


def _normalised(x, num_qubits, pad):
    padded = np.full((len(x), 2**num_qubits), pad, np.complex128)
    padded[:, : x.shape[1]] = x
    parts = padded.view(np.float64)
    # Scaling first keeps the squares from overflowing or vanishing.
    parts /= np.abs(parts).max(axis=1, keepdims=True)
    parts /= np.sqrt(np.square(parts).sum(axis=1, keepdims=True))
    return padded


def _normalised_tensor(x, num_qubits, pad):
    padded = x.new_full((len(x), 2**num_qubits), pad, dtype=torch.complex128)
    padded[:, : x.shape[1]] = x
    parts = torch.view_as_real(padded).flatten(1)
    parts /= torch.linalg.vector_norm(parts.detach(), torch.inf, dim=1, keepdim=True)
    # Two levels keep the rounding of a long sum small, and blocks the memory for its squares.
    blocks = parts.view(-1, min(1024, parts.shape[1])).split(2**16)
    norms = torch.cat([block.square().sum(1) for block in blocks]).view(len(x), -1).sum(1, keepdim=True).sqrt()
    # Autograd needs the parts as they were squared.
    parts = parts / norms if parts.requires_grad else parts.div_(norms)
    return torch.view_as_complex(parts.view(len(x), -1, 2))


def _phases(gate, value):
    """A diagonal gate's entries for each row."""
    angles = torch.outer(value, torch.tensor(_DIAGONAL[gate], dtype=value.dtype, device=value.device))
    return torch.complex(angles.cos(), angles.sin())


def _qubits_after(gates, x, n):
    """Each qubit's bit and its two amplitudes, after gates on single qubits."""
    qubits = [(x.new_ones(len(x)), x.new_zeros(len(x)))] * n
    for gate, (bit,), value in gates:
        zero, one = qubits[bit]
        if gate in _DIAGONAL:
            a, b = _phases(gate, value).unbind(1)
            qubits[bit] = a * zero, b * one
        else:
            qubits[bit] = [a * zero + b * one for a, b in _matrix(gate, value, torch)]
    return [((bit,), torch.stack(qubit, 1)) for bit, qubit in enumerate(qubits)]


def _multiply(state, factors):
    """Multiply by factors that each depend on one or two bits, in at most three passes over the state.

    The bits are cut into thirds. A factor leaves out some third, so it joins a small table over the other two.
    """
    rows, n = len(state), state.shape[1].bit_length() - 1
    thirds = [range(n * k // 3, n * (k + 1) // 3) for k in (2, 1, 0)]
    tables = {}
    for bits, factor in factors:
        left_out = next(third for third in thirds if not any(bit in third for bit in bits))
        if left_out not in tables:
            tables[left_out] = state.new_ones(rows, 2 ** (n - len(left_out)))
        places = [bit - len(left_out) * (bit >= left_out.start) for bit in bits]
        high, low = max(places), min(places)
        # Each of the factor's bits becomes an axis.
        split = tables[left_out].reshape(rows, -1, 2, *[2 ** (high - low - 1), 2] * (high > low), 2**low)
        tables[left_out] = split * factor.view(rows, 1, *[2, 1] * len(bits))
    for left_out, table in tables.items():
        below = 2**left_out.start
        state.view(rows, -1, 2 ** len(left_out), below).mul_(table.reshape(rows, -1, 1, below))


def _apply_hadamards(state, gates):
    state.mul_(0.5 ** (len(gates) / 2))
    for gate, (bit,), _ in gates:
        assert gate == "H", f"after a gate on two qubits, {gate} can only be applied by `states`"
        pairs = state.view(-1, 2, 2**bit)
        zero, one = pairs[:, 0], pairs[:, 1]
        zero.add_(one)
        one.mul_(-2).add_(zero)
