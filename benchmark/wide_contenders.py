"""The wide circuits other than brickwork, in QDP and its peers."""

import collections
import functools
import runpy
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

import qumat_qdp
import reference
from cases import Case
from circuits import FEW_ROWS, worst_error
from contenders import Call, engine

ISING = runpy.run_path(str(Path(__file__).resolve().parents[1] / "examples" / "kicked_ising.py"))
SHOTS = 1024
# Aer takes one row at a time, so this many are timed and the time is scaled.
AER_ROWS = 4
_AER_THREADS = {"max_parallel_threads": 2}
_AER_CHAINS = _AER_THREADS | {"method": "matrix_product_state"}


class Trial(NamedTuple):
    """A contender's call, the error of its result, and the number of rows that it takes if not all."""

    call: Call
    error: Callable[[Any], float]
    rows: int | None = None


def _ising_trial(model: Callable[[Tensor], Tensor], case: Case, rows: int | None = None) -> Trial:
    """The curve is checked at 0, at π/2 and at the published angles. One row alone is at π/4."""
    eighths = np.linspace(0, 4, case.rows) if rows is None else np.array([2.0])
    angles = torch.tensor(eighths * np.pi / 8, dtype=torch.float32, device=case.backend)
    is_known = eighths % 1 == 0
    wanted = torch.tensor(np.array([1, *ISING["PUBLISHED"][ISING["MEAN"]], 0])[eighths[is_known].astype(int)])
    return Trial(lambda: model(angles), lambda curve: worst_error((curve[is_known],), (wanted,)), rows)


def ising_in_qdp(case: Case) -> Trial:
    """The mean as one observable."""
    circuit, mean = ISING["kicked_ising"](), [ISING["OBSERVABLES"][ISING["MEAN"]]]
    return _ising_trial(lambda angles: qumat_qdp.torch.expectation(angles[:, None], circuit, mean)[:, 0], case)


def ising_in_torch(case: Case) -> Trial:
    """On the CPU, one angle is timed."""
    return _ising_trial(ising_cones(case.backend), case, 1 if case.backend == "cpu" else None)


def ising_cones(backend: str) -> Callable[[Tensor], Tensor]:
    """An expert's cones: each shape once, with only the gates that matter, and RX on four qubits at a time."""
    shapes = collections.Counter(map(_ising_cone, range(ISING["QUBITS"])))
    with torch.device(backend):
        phases = {shape: [_ising_phases(*layer) for layer in shape] for shape in shapes}

    def mean(angles: Tensor) -> Tensor:
        cos, sin = (angles / 2).cos() + 0j, -1j * (angles / 2).sin()
        powers = [None, torch.stack([cos, sin, sin, cos], 1).reshape(-1, 2, 2)]
        for _ in range(3):
            powers.append(torch.einsum("rab,rcd->racbd", powers[-1], powers[1]).flatten(1, 2).flatten(2))
        total = 0
        for shape, count in shapes.items():
            sizes, state = [size for size, _ in shape], cos.new_ones(len(angles), 1)
            for done in range(0, sizes[0], 4):
                state = (powers[min(4, sizes[0] - done)][:, :, :1] * state[:, None]).flatten(1)
            for size, table in zip([*sizes[1:], 1], phases[shape], strict=True):
                state = state.reshape(len(angles), len(table), -1) * table[:, None]
                for done in range(0, size, 4):
                    u = powers[min(4, size - done)]
                    state = u[:, None] @ state.reshape(len(angles), 2**done, u.shape[1], -1)
            halves = torch.view_as_real(state).reshape(len(angles), 2, -1).square().sum(2)
            total = total + count * (halves[:, 0] - halves[:, 1])
        return total / ISING["QUBITS"]

    return mean


def _ising_cone(qubit: int) -> tuple[tuple[int, tuple[tuple[int, int], ...]], ...]:
    """Return the number of qubits and the edges of each step but the last. Nearer qubits are numbered first."""
    edges, order, layers = _edges(), [qubit], []
    for _ in range(ISING["STEPS"] - 1):
        touching = [(near, sum(edge) - near) for near in order for edge in edges if near in edge]
        order = list(dict.fromkeys([*order, *(far for _, far in touching)]))
        layers.append((len(order), tuple(sorted({tuple(sorted(map(order.index, edge))) for edge in touching}))))
    return tuple(reversed(layers))


_edges = functools.cache(ISING["heavy_hexagons"])


def _ising_phases(size: int, edges: tuple[tuple[int, int], ...]) -> Tensor:
    """Return the diagonal of a step's RZZ gates. The first qubit is the highest bit."""
    index = torch.arange(2**size, dtype=torch.int32)
    unequal = sum((index >> size - 1 - j ^ index >> size - 1 - k) & 1 for j, k in edges)
    return torch.exp(-0.5j * np.pi * (unequal % 4))


def _feature_rows(case: Case) -> tuple[np.ndarray, Tensor]:
    """Return rows, and X, Y and Z of each qubit in float64. Each depends on the qubits up to two places away."""
    few, values = np.random.default_rng(0).uniform(0, np.pi, (FEW_ROWS, case.qubits)), []
    for k in range(case.qubits):
        window = few[:, max(0, k - 2) : k + 3]
        state = reference.oracle.states(window, window.shape[1], _linear_map()).reshape(FEW_ROWS, -1, 2, 2 ** min(k, 2))
        rho = np.einsum("rhal,rhbl->abr", state, state.conj())
        values += [2 * rho[1, 0].real, 2 * rho[1, 0].imag, (rho[0, 0] - rho[1, 1]).real]
    each = np.arange(case.rows) % FEW_ROWS
    return few[each], torch.tensor(np.stack(values, 1)[each])


def _linear_map() -> Any:
    return qumat_qdp.feature_maps.ZZFeatureMap(entanglement="linear")


def features_in_qdp(case: Case) -> Trial:
    """X, Y and Z of each qubit, from NumPy and in double precision, as Aer gives them."""
    (x, wanted), circuit = _feature_rows(case), qumat_qdp.Circuit(case.qubits, start=_linear_map())
    words = [f"{letter}{k}" for k in range(case.qubits) for letter in "XYZ"]
    call = functools.partial(engine(case.backend, "float64").expectation, x, circuit, words)
    return Trial(call, lambda values: worst_error((values,), (wanted,)))


def _aer_trial(case: Case, model: Callable[[np.ndarray], np.ndarray]) -> Trial:
    x, wanted = (values[:AER_ROWS] for values in _feature_rows(case))
    rows = len(x) if len(x) < case.rows else None
    return Trial(lambda: model(x), lambda values: worst_error((values,), (wanted,)), rows)


def features_in_aer(case: Case) -> Trial:
    """Aer's estimator on matrix product states, with all the words in one pub."""
    from qiskit.circuit.library import zz_feature_map
    from qiskit.quantum_info import SparsePauliOp
    from qiskit_aer.primitives import EstimatorV2

    n, estimator = case.qubits, EstimatorV2(options={"backend_options": _AER_CHAINS})
    qc = zz_feature_map(n, entanglement="linear")
    words = [SparsePauliOp.from_sparse_list([(letter, [k], 1)], n) for k in range(n) for letter in "XYZ"]
    return _aer_trial(case, lambda x: estimator.run([(qc, words, x[:, None])]).result()[0].data.evs)


def features_by_aer_s_matrices(case: Case) -> Trial:
    """An expert's use of the same simulator, which saves each qubit's density matrix."""
    from qiskit.circuit.library import zz_feature_map
    from qiskit_aer import AerSimulator

    simulator, qc = AerSimulator(**_AER_CHAINS), zz_feature_map(case.qubits, entanglement="linear")
    for k in range(case.qubits):
        qc.save_density_matrix([k], label=f"q{k}")

    def model(x: np.ndarray) -> np.ndarray:
        result = simulator.run(qc, shots=1, parameter_binds=[dict(zip(qc.parameters, x.T, strict=True))]).result()
        rho = np.array([[result.data(row)[f"q{k}"].data for k in range(case.qubits)] for row in range(len(x))])
        lower, z = 2 * rho[..., 1, 0], (rho[..., 0, 0] - rho[..., 1, 1]).real
        return np.stack([lower.real, lower.imag, z], 2).reshape(len(x), -1)

    return _aer_trial(case, model)


def primitive(in_aer: bool, case: Case) -> Trial:
    """A run of an estimator or a sampler, of four qubits that were transpiled for IBM's heavy hexagons."""
    from qiskit import transpile
    from qiskit.circuit.library import real_amplitudes
    from qiskit.quantum_info import SparsePauliOp, Statevector

    if in_aer:
        from qiskit_aer import primitives

        ours = getattr(primitives, f"{case.encoding}V2")(options={"backend_options": _AER_THREADS})
    else:
        ours = getattr(qumat_qdp.qiskit, case.encoding)(backend=case.backend)
    qc, coupling = real_amplitudes(4, reps=2), [list(edge[::step]) for edge in _edges() for step in (1, -1)]
    sets = np.random.default_rng(0).uniform(0, 1, (case.rows, qc.num_parameters))
    states = [Statevector(qc.assign_parameters(values)) for values in sets]
    place = functools.partial(transpile, coupling_map=coupling, basis_gates=["rz", "sx", "x", "cx"], seed_transpiler=0)

    if case.encoding == "Estimator":
        placed, observable = place(qc), SparsePauliOp(["ZZII", "IXXI", "IIIZ"], [1, 0.5, 2])
        pub, wanted = (
            (placed, observable.apply_layout(placed.layout), sets),
            [s.expectation_value(observable) for s in states],
        )
        return Trial(lambda: ours.run([pub]).result()[0].data.evs, lambda evs: float(abs(evs - wanted).max()))

    def past_chance(outcomes: np.ndarray) -> float:
        shares, exact = (outcomes == np.arange(16)).mean(1), np.array([state.probabilities() for state in states])
        return float((abs(shares - exact) - 6 * np.sqrt(exact / SHOTS) - 6 / SHOTS).clip(0).max())

    pub = place(qc.measure_all(inplace=False)), sets
    return Trial(lambda: ours.run([pub], shots=SHOTS).result()[0].data.meas.array, past_chance)
