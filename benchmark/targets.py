"""The speed and memory that QDP aims for, on an H100 and on two CPU cores. Times are in microseconds."""

from cases import IN_JAX, MIB, Case

ALLOWANCE = 40  # For Python, a launch and a wait.
ONE_SAMPLE = 50
HOST_ROWS_PER_MIB = 30_000 / 512

_PRODUCTS = ("angle", "basis", "phase", "iqp-z", "AngleEmbedding")
_ONE_PASS = (*_PRODUCTS, "IQPEmbedding")

# Multiples of the floor, by the most qubits that they hold for. These two have the allowance on top.
_AT_ANY_SIZE = {
    "float32": {"amplitude": {16: 1.1, 28: 1.4}, "iqp": {12: 1.3, 16: 2, 24: 3.3}}
    | {name: {28: 1.1} for name in _ONE_PASS},
    "float64": {"amplitude": {28: 1.5}, "iqp": {12: 2.6, 16: 4, 24: 6.6}} | {name: {28: 1.25} for name in _ONE_PASS},
}
# These have none.
_HEADLINE = {"amplitude": {16: 1.3, 20: 1.6}, "iqp": {12: 1.6, 16: 3, 20: 4}, "ZZFeatureMap": {12: 2, 16: 3.5}} | {
    name: {20: 1.3} for name in _ONE_PASS
}

Times = dict[str, float]


def sweep(case: Case, times: Times) -> list[float]:
    """Return the times that QDP must not exceed, given the floor's and the peers'. So do the others here."""
    return [limit + ALLOWANCE for limit in _over_floor(_AT_ANY_SIZE[case.precision], case, times)]


def headline(case: Case, times: Times) -> list[float]:
    """The sweep's target, and one with no allowance."""
    return sweep(case, times) + _over_floor(_HEADLINE, case, times)


def calls(case: Case, times: Times) -> list[float]:
    """Fixed times for NumPy input."""
    return [ONE_SAMPLE if case.rows == 1 else HOST_ROWS_PER_MIB * case.rows * case.width * 8 / MIB]


def gradients(case: Case, times: Times) -> list[float]:
    """Twice as fast as autograd, and five times for the layered encodings."""
    return _faster_than("torch", 2 if case.encoding in ("amplitude", *_PRODUCTS) else 5, times)


def peers(case: Case, times: Times) -> list[float]:
    """No slower than any hand-written array code."""
    return [times[peer] + ALLOWANCE for peer in ("torch", "torch.compile", "jax.jit") if peer in times]


def cpu(case: Case, times: Times) -> list[float]:
    """Four times NumPy's speed where there is a transform; else twice, and near the floor."""
    if case.encoding in ("iqp", "ZZFeatureMap"):
        return _faster_than("NumPy", 4, times)
    return _faster_than("NumPy", 2, times) + _over_floor({n: {30: 1.3} for n in ("amplitude", *_PRODUCTS)}, case, times)


def circuits(case: Case, times: Times) -> list[float]:
    """The reference model, beside every peer. Small batches with gradients are all overhead, and need only be level."""
    if case.backend == "cpu" or case.encoding == IN_JAX:
        factor = 3.0
    elif case.backward:
        factor = 1 if case.qubits <= 8 and case.rows <= 256 else 2
    else:
        factor = 1.5
    return [time / factor for name, time in times.items() if name != "QDP"]


def deeper_circuit_bytes(shallow: int) -> int:
    """Return the memory that gradients may take at ten times the depth. A GPU's is given out 2 MiB at a time."""
    return shallow + 2 * MIB


def readout_bytes(case: Case) -> int:
    """Return the memory that a read-out may take beyond its output: the usual allowance, and four states."""
    return extra_bytes(case) + 4 * case.output_bytes // case.rows


def extra_bytes(case: Case) -> int:
    """Return the GPU memory that a call may take beyond its output."""
    return 2 * case.output_bytes if case.backward else 64 * MIB


def _over_floor(ratios: dict[str, dict[int, float]], case: Case, times: Times) -> list[float]:
    holding = [ratio for most, ratio in ratios.get(case.encoding, {}).items() if case.qubits <= most]
    return [holding[0] * times["floor"]] if holding and "floor" in times else []


def _faster_than(peer: str, factor: float, times: Times) -> list[float]:
    return [times[peer] / factor] if peer in times else []
