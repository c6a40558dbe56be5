"""The speed and memory that QDP aims for, on an H100 and on two CPU cores. Times are in microseconds."""

import math

from cases import IN_JAX, MIB, SHAPES, Case

ALLOWANCE = 40  # For Python, a launch and a wait.
ONE_SAMPLE = 50
HOST_ROWS_PER_MIB = 30_000 / 512
ZZ_GRADIENTS = 1300  # For 512 MiB at 16 qubits.
SMALL_GRADIENTS = 250  # For 256 rows of 8 qubits.
GRAPHED_STEP = 100  # For 256 rows of 8 qubits.
LOADER_STATES_A_SECOND = 110_000  # For amplitude, in batches of 64 rows of 16 qubits.

# The reference model by qubits and rows: on a GPU, forward and with gradients,
REFERENCE_US = {
    (4, 256): (60, 450),
    (8, 256): (60, 450),
    (8, 65536): (400, 1900),
    (12, 256): (90, 550),
    (12, 4096): (720, 3200),
    (16, 256): (1200, 5000),
    (20, 16): (1500, 6500),
}
# and on the CPU with gradients, as times the speed of expert torch.
OVER_TORCH = {(4, 256): 20, (8, 256): 20, (12, 256): 6, (16, 16): 4}
# The most that the time for each amplitude and gate may grow from one size to the next.
CLIFF = 1.5
# The most that the time may grow with ten times the rows or the layers.
TENFOLD = 11

_PRODUCTS = ("angle", "basis", "phase", "iqp-z", "AngleEmbedding")
_ONE_PASS = (*_PRODUCTS, "IQPEmbedding")

# Multiples of the floor, by the most qubits that they hold for. These two have the allowance on top.
_AT_ANY_SIZE = {
    "float32": {"amplitude": {16: 1.1, 28: 1.4}, "iqp": {12: 1.3, 16: 2, 24: 3.3}}
    | {name: {28: 1.1} for name in _ONE_PASS},
    "float64": {"amplitude": {28: 1.5}, "iqp": {12: 2.6, 16: 4, 24: 6.6}} | {name: {28: 1.25} for name in _ONE_PASS},
}
# These have none.
_HEADLINE = {
    "amplitude": {16: 1.3, 20: 1.6},
    "iqp": {16: 1.6, 20: 4},
    "ZZFeatureMap": {12: 1.4, 16: 2, 20: 3.2},
} | {name: {20: 1.3} for name in _ONE_PASS}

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
    fixed = [ZZ_GRADIENTS] if case.encoding == "ZZFeatureMap" and _on_gpu(case, 16, 1024) else []
    return fixed + _faster_than("torch", 2 if case.encoding in ("amplitude", *_PRODUCTS) else 5, times)


def small(case: Case, times: Times) -> list[float]:
    """A fixed time for a small batch with gradients."""
    return [SMALL_GRADIENTS] if _on_gpu(case, 8, 256) else []


def peers(case: Case, times: Times) -> list[float]:
    """No slower than any hand-written array code."""
    return [times[peer] + ALLOWANCE for peer in ("torch", "torch.compile", "jax.jit") if peer in times]


def cpu(case: Case, times: Times) -> list[float]:
    """Four times NumPy's speed where there is a transform; else twice, and near the floor."""
    if case.encoding in ("iqp", "ZZFeatureMap"):
        return _faster_than("NumPy", 4, times)
    return _faster_than("NumPy", 2, times) + _over_floor({n: {30: 1.3} for n in ("amplitude", *_PRODUCTS)}, case, times)


def circuits(case: Case, times: Times) -> list[float]:
    """A circuit beside every peer, and the reference model's own targets at the sizes that have them."""
    peers, size = {name: time for name, time in times.items() if name != "QDP"}, (case.qubits, case.rows)
    if case.encoding in (IN_JAX, *SHAPES):
        return [time / 3 for time in peers.values()]
    if case.backend == "cpu":
        factors = {"torch": OVER_TORCH.get(size, 3), "jax.jit": 1}
        return [time / factors.get(name, 3) for name, time in peers.items()]
    # Small batches with gradients are all overhead, and need only be level.
    factor = 1.5 if not case.backward else 1 if case.qubits <= 8 and case.rows <= 256 else 2
    fixed = [REFERENCE_US[size][case.backward]] if size in REFERENCE_US else []
    return fixed + [time / factor for time in peers.values()]


def graphed_step(case: Case, times: Times) -> list[float]:
    """A fixed time for a training step in a CUDA graph."""
    return [GRAPHED_STEP] if _on_gpu(case, 8, 256) else []


def large_state(case: Case, times: Times) -> list[float]:
    """A pass for every ten qubits of a layer, or part of ten, at 80% of the rate of the floor, which is one copy."""
    return [case.layers * math.ceil(case.qubits / 10) * times["floor"] / 0.8] if case.backend == "cuda" else []


def soaked_bytes(settled: int) -> int:
    """Return the memory that a long training run may end with, on the host or the GPU, given that after a tenth."""
    return settled + 2 * MIB


def deeper_circuit_bytes(shallow: int) -> int:
    """Return the memory that gradients may take at ten times the depth. A GPU's is given out 2 MiB at a time."""
    return shallow + 2 * MIB


def readout_bytes(case: Case) -> int:
    """Return the memory that a read-out may take beyond its output: the usual allowance, and four states."""
    return extra_bytes(case) + 4 * case.output_bytes // case.rows


def extra_bytes(case: Case) -> int:
    """Return the GPU memory that a call may take beyond its output."""
    return 2 * case.output_bytes if case.backward else 64 * MIB


def _on_gpu(case: Case, qubits: int, rows: int) -> bool:
    return (case.backend, case.qubits, case.rows) == ("cuda", qubits, rows)


def _over_floor(ratios: dict[str, dict[int, float]], case: Case, times: Times) -> list[float]:
    holding = [ratio for most, ratio in ratios.get(case.encoding, {}).items() if case.qubits <= most]
    return [holding[0] * times["floor"]] if holding and "floor" in times else []


def _faster_than(peer: str, factor: float, times: Times) -> list[float]:
    return [times[peer] / factor] if peer in times else []
