"""Random circuits against the oracle, forward and backward, at every size where the kernels change route.

A state of under 4 qubits is padded. Rows share a warp up to 8 qubits and a block up to 9, and leave several partial
sums from 10. A state takes several tiles from 11, 12 or 13 qubits, as the precision and the card decide. These tests
call the native module, so that they can give each row its own weights and see each gradient by itself.
"""

import itertools
import json

import numpy as np
import pytest
import torch

import oracle as encodings
from circuits import oracle
from circuits.generate import random_circuit
from qumat_qdp import Circuit, InvalidInputError, _native, features, weights
from qumat_qdp import feature_maps as maps

SIZES = [*range(1, 15), 17]
STEP = 1e-6


class Call:
    """One circuit and read-out on an engine's device."""

    def __init__(self, engine, circuit, observables=None, qubits=None):
        self.engine, self.circuit, self.observables, self.qubits = engine._native, circuit, observables, qubits
        self.device, self.real = engine.backend, getattr(torch, engine.precision)
        self.encoding, self.readout = _native.Encoding(circuit._spec), None
        if observables:
            terms = circuit._observable_terms(observables)
            self.readout = _native.Readout(json.dumps({"expectation": {"observables": terms, "shots": None}}))
        elif qubits:
            self.readout = _native.Readout(json.dumps({"probabilities": {"qubits": qubits}}))

    def exact(self, x, w):
        if w.ndim == 2:
            return np.concatenate([self.exact(x[[row]], w[row]) for row in range(len(x))])
        w = w if w.size else None
        if self.observables:
            return oracle.expectation(self.circuit, x, self.observables, w)
        return (
            oracle.probabilities(self.circuit, x, self.qubits, w) if self.qubits else oracle.states(self.circuit, x, w)
        )

    def _compiled(self, x, w):
        executable = self.encoding.compile(self.engine, self.circuit.num_qubits, x.shape[1], self.readout, w.ndim == 2)
        x, w = (torch.as_tensor(array, device=self.device) for array in (x, w))
        return executable, (torch.to_dlpack(x), torch.to_dlpack(w) if w.numel() else None)

    def _poisoned(self, shape, dtype):
        return torch.full(shape, 7e7, dtype=dtype, device=self.device)

    def forward(self, x, w, check=True):
        executable, inputs = self._compiled(x, w)
        dtype, width = executable.output_layout()
        out = self._poisoned((len(x), width), getattr(torch, dtype))
        executable.run(*inputs, torch.to_dlpack(out), 0, check)
        return out.cpu().numpy()

    def backward(self, x, w, upstream):
        executable, inputs = self._compiled(x, w)
        complex_ = self.real.to_complex()
        upstream = torch.as_tensor(upstream, device=self.device).to(self.real if self.readout else complex_)
        of_x, of_w = (
            self._poisoned(x.shape, complex_ if np.iscomplexobj(x) else self.real),
            self._poisoned(w.shape, self.real),
        )
        workspace = self._poisoned((executable.workspace_bytes(len(x), True) // 4 + 4,), torch.float32)
        gradients = *map(torch.to_dlpack, (upstream, of_x)), torch.to_dlpack(of_w) if w.size else None
        executable.backward(*inputs, *gradients, 0, torch.to_dlpack(workspace))
        return of_x.cpu().numpy(), of_w.cpu().numpy()

    def bound(self):
        return 2e-6 + 5e-8 * len(self.circuit) if self.real == torch.float32 else 1e-12 + 1e-15 * len(self.circuit)

    def assert_forward(self, x, w):
        errors = self.forward(x, w) - self.exact(x, w)
        if self.observables:
            sizes = [sum(map(abs, terms.values())) if isinstance(terms, dict) else 1 for terms in self.observables]
            assert (abs(errors) <= 2 * self.bound() * np.array(sizes)).all()
        else:
            assert np.linalg.norm(errors, 1 if self.qubits else 2, axis=1).max() <= self.bound() * (
                2 if self.qubits else 1
            )

    def assert_backward(self, rng, x, w, by_x=True):
        """Compares with central differences of the oracle, along a random direction in each input."""
        exact = self.exact(x, w)
        upstream = rng.standard_normal(exact.shape) + (0 if self.readout else 1j * rng.standard_normal(exact.shape))
        of_x, of_w = self.backward(x, w, upstream)
        tolerance = 2e-4 if self.real == torch.float32 else 2e-7
        along_x = rng.standard_normal(x.shape) + (1j * rng.standard_normal(x.shape) if np.iscomplexobj(x) else 0)
        along_w = rng.standard_normal(w.shape)
        for found, dx, dw in [(of_x.conj() * along_x, along_x, 0)] * by_x + [(of_w * along_w, 0, along_w)] * bool(
            w.size
        ):
            tangent = (self.exact(x + STEP * dx, w + STEP * dw) - self.exact(x - STEP * dx, w - STEP * dw)) / (2 * STEP)
            expected, scale = (upstream.conj() * tangent).real.sum(1), 1 + np.linalg.norm(tangent, axis=1)
            if found.ndim == 1:
                found, expected, scale = found[None], expected.sum(keepdims=True), np.linalg.norm(scale, keepdims=True)
            assert (abs(found.real.sum(1) - expected) <= tolerance * scale).all(), (found.real.sum(1), expected)


def some_observables(rng, n):
    def word(letters, most):
        qubits = rng.permutation(n)[: rng.integers(1, min(n, most) + 1)]
        return " ".join(f"{rng.choice(list(letters))}{qubit}" for qubit in qubits)

    sums = [{"I": 0.5} | {word(letters, 5): rng.uniform(-1, 1) for _ in range(4)} for letters in ("XYZ", "Z")]
    return [*sums, word("XYZ", n), *(f"{letter}{n - 1}" for letter in "XYZ")]


def calls(engine, rng, circuit):
    n = circuit.num_qubits
    qubits = rng.permutation(n)[: rng.integers(1, n + 1)].tolist()
    return Call(engine, circuit), Call(engine, circuit, some_observables(rng, n)), Call(engine, circuit, qubits=qubits)


def spread_circuit(rng, n, gates, **options):
    """Random gates between layers that touch every qubit, so that no amplitude is zero by chance."""
    circuit = random_circuit(rng, n, gates, weight_shapes={"weights": (6,)}, **options)
    x = features(circuit.num_features) if circuit.num_features else [0.4]
    whole = Circuit(n, start=options.get("start"), order=rng.choice(["little", "big"]))
    for k in range(n):
        whole.rot(*rng.uniform(-3, 3, 3), k).ry(x[k % len(x)], k)
    whole.append(random_circuit(rng, n, gates, weight_shapes={"weights": (6,)}, **options | {"start": None}))
    for k in range(n - 1):
        whole.cx(k, k + 1).rx(weights(6)[k % 6], k)
    return whole


def inputs(rng, rows, width=3):
    return rng.uniform(-3, 3, (rows, width)), rng.uniform(-3, 3, 6)


@pytest.mark.parametrize("n", SIZES)
def test_forward(engine, n):
    rng = np.random.default_rng(n)
    for _ in range(3 if n < 10 else 1):
        circuit, (x, w) = spread_circuit(rng, n, 80), inputs(rng, 67 if n < 8 else 19 if n < 11 else 3 if n < 15 else 1)
        for call in calls(engine, rng, circuit):
            call.assert_forward(x, w)


@pytest.mark.parametrize("n", SIZES[:-1])
def test_backward(engine, n):
    rng = np.random.default_rng(100 + n)
    circuit, (x, w) = spread_circuit(rng, n, 50), inputs(rng, 35 if n < 8 else 3 if n < 13 else 2)
    for call in calls(engine, rng, circuit):
        call.assert_backward(rng, x, w)


@pytest.mark.parametrize(
    "names", [("cx", "swap", "rx"), ("h", "cx", "p", "cp", "rzz", "ccz"), ("unitary",), ("cx",)], ids="-".join
)
@pytest.mark.parametrize("n", [5, 14])
def test_circuits_of_few_kinds_of_gate(engine, n, names):
    rng = np.random.default_rng(n)
    circuit = spread_circuit(rng, n, 12 if "unitary" in names else 120, names=names, plain=True)
    (x, w), call = inputs(rng, 2, max(circuit.num_features, 1)), Call(engine, circuit)
    x = x[:, : circuit.num_features]
    call.assert_forward(x, w)
    call.assert_backward(rng, x, w, by_x=bool(x.size))


@pytest.mark.parametrize("terms", [14, 17, 150])
@pytest.mark.parametrize("n", SIZES[3:-1])
def test_long_runs_of_diagonal_gates(engine, n, terms):
    """From 16 terms on, the threads of a warp share them. Some angles are constant, and have no moment."""
    rng, circuit, x, w = np.random.default_rng(n), Circuit(n), features(3), weights(6)
    for _ in range(2):
        for k in range(n):
            circuit.ry(x[k % 3], k).rx(w[k % 6], k).cx(k, (k + 1) % n)
        for mask in rng.choice(2**n - 1, min(terms, 2**n - 1), replace=False) + 1:
            angle = rng.choice([rng.choice(x) * rng.choice(w), rng.choice(w), rng.uniform(-3, 3)]) / 4
            circuit.pauli_rotation(angle, " ".join(f"Z{k}" for k in range(n) if mask >> k & 1))
        circuit.global_phase(x[0])
    x, w = inputs(rng, 35 if n < 8 else 3 if n < 13 else 2)
    for call in calls(engine, rng, circuit)[:2]:
        call.assert_forward(x, w)
        call.assert_backward(rng, x, w)


def plain_circuit(rng, n, qubits, layers):
    """Only one-qubit gates and CNOTs, which have kernels of their own. Some gates are fixed, and have no moments."""
    circuit, x, w = Circuit(n), features(3), weights(6)
    for _ in range(layers):
        for k in qubits:
            if k == qubits[0] or rng.random() < 0.7:
                circuit.ry(rng.choice(x), k).rot(*rng.choice(w, 3), k)
            else:
                circuit.rot(*rng.uniform(-3, 3, 3), k)
        for control, target in itertools.pairwise([*qubits, qubits[0]] if len(qubits) > 1 else qubits):
            circuit.cx(control, target)
    return circuit


@pytest.mark.parametrize("n", SIZES[:-1])
def test_plain_gates(engine, n):
    rng = np.random.default_rng(n)
    circuit, (x, w) = plain_circuit(rng, n, range(n), 3), inputs(rng, 35 if n < 8 else 3 if n < 13 else 2)
    for call in calls(engine, rng, circuit):
        call.assert_forward(x, w)
        call.assert_backward(rng, x, w)


@pytest.mark.parametrize("is_plain", [True, False])
@pytest.mark.parametrize(("n", "reached"), [(10, 2), (12, 7), (14, 3), (17, 13)])
def test_qubits_that_no_gate_reaches(engine, n, reached, is_plain):
    """Most windows and tiles stay zero, and are skipped."""
    rng = np.random.default_rng(n)
    qubits, (x, w) = list(range(n - reached, n)), inputs(rng, 2 if n < 17 else 1)
    circuit = plain_circuit(rng, n, qubits, 2)
    if not is_plain:
        circuit.rzz(features(3)[0], 0, qubits[-1]).crx(weights(6)[1], qubits[0], qubits[1])
    for call in calls(engine, rng, circuit):
        call.assert_forward(x, w)
        call.assert_backward(rng, x, w)


@pytest.mark.parametrize("n", [2, 7, 13])
@pytest.mark.parametrize(
    "start", ["amplitude", "angle", "basis", "iqp", maps.ZZFeatureMap(), maps.AngleEmbedding()], ids=encodings.name_of
)
def test_a_start_is_read_and_differentiated(engine, n, start):
    rng = np.random.default_rng(n)
    x = encodings.sample(rng, 2, n, start).reshape(2, -1).astype(float)
    x = x * np.exp(1j * x) if start == "amplitude" else x
    circuit = spread_circuit(rng, n, 12, start=start, num_features=n if start in ("angle", maps.ZZFeatureMap()) else 0)
    for call in calls(engine, rng, circuit):
        call.assert_forward(x, w := inputs(rng, 1)[1])
        call.assert_backward(rng, x, w, by_x=start != "basis")


@pytest.mark.parametrize("n", [3, 13])
def test_each_row_may_have_its_own_weights(engine, n):
    rng = np.random.default_rng(n)
    call, x, w = (
        Call(engine, spread_circuit(rng, n, 20), some_observables(rng, n)),
        inputs(rng, 3)[0],
        inputs(rng, 3, 6)[0],
    )
    call.assert_forward(x, w)
    call.assert_backward(rng, x, w)


@pytest.mark.parametrize("width", [2, 70])
def test_features_that_come_again_at_other_scales_and_about_other_axes(engine, width):
    rng, circuit, x = np.random.default_rng(width), Circuit(2), features(width)
    for k in [*range(width), *reversed(range(width))]:
        circuit.ry(x[k], 0).rx(x[k], 0).p(x[k], 0).ryy(x[k], 0, 1).rz(x[k], 1).h(1)
    for call in calls(engine, rng, circuit):
        call.assert_forward(rows := inputs(rng, 19, width)[0], np.zeros(0))
        call.assert_backward(rng, rows, np.zeros(0))


@pytest.mark.parametrize("n", [1, 6, 14])
def test_a_circuit_without_gates(engine, n):
    for call in calls(engine, np.random.default_rng(n), Circuit(n)):
        call.assert_forward(np.zeros((2, 0)), np.zeros(0))


def test_many_words_take_several_passes(engine):
    rng, n = np.random.default_rng(0), 13
    words = [f"{a}{j} {b}{k}" for j in range(n) for k in range(j) for a in "XYZ" for b in "XYZ"]
    call = Call(engine, spread_circuit(rng, n, 5), [{word: rng.uniform(-0.01, 0.01) for word in words}])
    x, w = inputs(rng, 1)
    call.assert_forward(x, w)
    call.assert_backward(rng, x, w)


@pytest.mark.parametrize(("n", "rows"), [(4, 150_001), (14, 531)])
def test_a_row_s_bits_depend_on_neither_its_chunk_nor_the_run(engine, n, rows):
    rng = np.random.default_rng(n)
    call, (x, w) = Call(engine, spread_circuit(rng, n, 8), ["Z0", "X1 Y2"]), inputs(rng, 3)
    copies, upstream = np.arange(rows) % 3, rng.standard_normal((3, 2))
    values = call.forward(x[copies], w)
    (of_x, of_w), again = (call.backward(x[copies], w, upstream[copies]) for _ in range(2))
    np.testing.assert_array_equal(of_w, again[1])
    for by_row, of_three in (values, call.forward(x, w)), (of_x, call.backward(x, w, upstream)[0]):
        np.testing.assert_array_equal(by_row, by_row[copies])
        # Three rows may be planned another way, without blocks.
        np.testing.assert_allclose(by_row[:3], of_three, atol=call.bound())
    weighted = call.backward(x, w, upstream * np.bincount(copies)[:, None])[1]
    np.testing.assert_allclose(of_w, weighted, atol=rows * call.bound())


@pytest.mark.parametrize("n", [2, 9, 14])
def test_a_bad_row_is_named_or_all_nan(engine, n):
    x = features(2)
    circuit = Circuit(n).h(0).cx(0, 1).crz(np.arccos(x[0]), 0, n - 1)
    rows, w = np.array([[0.5, 0], [1.2, 0], [0.1, np.inf], [-0.3, 0]]), np.zeros(0)
    for call in calls(engine, np.random.default_rng(n), circuit):
        with pytest.raises(InvalidInputError, match=r"row 1: arccos of 1\.2 in gate 2, crz"):
            call.forward(rows, w)
        with pytest.raises(InvalidInputError, match="row 0, column 1 is inf"):
            call.forward(rows[2:], w)
        found = call.forward(rows, w, check=False)
        assert np.isnan(found[1:3]).all()
        np.testing.assert_allclose(found[::3], call.exact(rows[::3], w), atol=10 * call.bound())


@pytest.mark.parametrize("gate", ["rzz", "cp", "crx", "rxx"])
def test_rounding_that_repeats_stays_within_the_bound(engine, gate):
    x, circuit = features(2), Circuit(2)
    for _ in range(400):
        getattr(circuit.rx(x[0], 0), gate)(x[1], 0, 1)
    Call(engine, circuit).assert_forward(inputs(np.random.default_rng(0), 200, 2)[0], np.zeros(0))


def layers_of(gates, n, layers, entanglers):
    """Applies `gates(circuit, layer, qubit)` in each layer, and then CNOTs between neighbours."""
    circuit = Circuit(n)
    for layer in range(layers):
        for k in range(n):
            gates(circuit, layer, k)
        for k in entanglers:
            circuit.cx(k, (k + 1) % n)
    return circuit


# A rotation by π and one of these has a diagonal of half that. The CPU divides by those from 2^-10 on.
NEAR_HALF_TURNS = np.pi + np.array([0, 1e-12, -1e-7, 1e-4, 1.95e-3, -1.96e-3, 1.96e-3, 0.1])


@pytest.mark.parametrize("is_real", [False, True])
@pytest.mark.parametrize("n", [7, 9, 13])
def test_gates_with_small_diagonals_beside_others(engine, n, is_real):
    rng, x, w = np.random.default_rng(n), features(5), weights(6)

    def gates(circuit, layer, k):
        if (layer, k % 4) == (2, 1):
            return circuit.x(k) if is_real else circuit.y(k)
        circuit.ry(x[(layer + k) % 5], k)
        return circuit.ry(w[k % 6], k) if is_real else circuit.rz(w[k % 6], k)

    circuit, rows = layers_of(gates, n, 4, range(n)), rng.uniform(-3, 3, (19 if n < 13 else 10, 5))
    rows[:8] = NEAR_HALF_TURNS[:, None]
    rows[8:-1, ::2] = rng.choice(NEAR_HALF_TURNS, rows[8:-1, ::2].shape)
    w = np.zeros(6) if is_real else rng.uniform(-3, 3, 6)
    for call in calls(engine, rng, circuit)[:2]:
        call.assert_forward(rows, w)
        call.assert_backward(rng, rows, w)
        together = call.forward(rows, w)
        upstream = rng.standard_normal(together.shape)
        of_rows = call.backward(rows, w, upstream)[0]
        # A large gradient must not overflow on its way through a large ratio.
        np.testing.assert_allclose(call.backward(rows, w, upstream * 2.0**70)[0] / 2.0**70, of_rows, atol=1e-6)
        for row in 0, 5, 8, -1:
            copies = [row] * len(rows)
            assert call.forward(rows[copies], w).tobytes() == together[copies].tobytes()
            assert call.backward(rows[copies], w, upstream[copies])[0].tobytes() == of_rows[copies].tobytes()


@pytest.mark.parametrize("gate", ["ry", "rx"])
@pytest.mark.parametrize("n", [8, 14])
def test_a_bad_row_leaves_the_bits_of_its_neighbours(engine, n, gate):
    x, rows, w = features(2), np.random.default_rng(n).uniform(-1, 1, (5, 2)), np.zeros(0)
    # The last qubits stay 0, so that some tiles hold only zeros.
    circuit = layers_of(lambda it, _, k: k < 12 and getattr(it, gate)(3 * np.arccos(x[k % 2]), k), n, 3, range(7))
    call = Call(engine, circuit)
    expected = call.forward(rows, w)
    assert call.forward(rows[::-1].copy(), w)[::-1].tobytes() == expected.tobytes()
    rows[1, 0], rows[3, 1] = 1.5, np.nan
    found = call.forward(rows, w, check=False)
    assert np.isnan([found[1::2].real, found[1::2].imag]).all()
    assert found[::2].tobytes() == expected[::2].tobytes()


@pytest.mark.parametrize("gate", ["rx", "ry", "u"])
def test_rounding_that_repeats_on_every_qubit_stays_within_the_bound(engine, gate):
    (x,), angles = features(1), 3 if gate == "u" else 1
    circuit = layers_of(lambda it, _, k: getattr(it, gate)(*[x] * angles, k), 8, 100, range(0, 8, 2))
    Call(engine, circuit).assert_forward(np.linspace(0, 2 * np.pi, 201)[:, None], np.zeros(0))


@pytest.mark.parametrize("n", [7, 8])
def test_rounding_that_only_turns_the_phase_stays_within_the_bound(engine, n):
    """Every gate has |+…+⟩ as an eigenstate, so that all the errors in their angles add up."""
    (x,), circuit, angles = features(1), Circuit(n), np.linspace(0, 6.3, 6000)[:, None]
    for k in range(n):
        circuit.h(k)
    for _ in range(200):
        for k in range(n):
            circuit.rx(x, k)
        circuit.pauli_rotation(0.3, " ".join(f"X{k}" for k in range(n)))
    call, expected = Call(engine, circuit), np.exp(-100j * (n * angles.astype(np.longdouble) + 0.3)) / 2 ** (n / 2)
    assert np.linalg.norm(call.forward(angles, np.zeros(0)) - expected, axis=1).max() <= call.bound()


def test_huge_angles_beside_small_ones(engine):
    x, w = features(2), np.zeros(0)
    call = Call(engine, Circuit(2).ry(x[0], 0).rx(x[1], 0).p(x[0], 0).h(0).cx(0, 1).rx(x[0], 1))
    sizes = [0.3, 1e6, 1e9, np.nextafter(1e9, 2e9), -2e9, 2.1e9, 1e15, 0.7, -1e22, 1e300, 5.0]
    rows = np.array([sizes, sizes[::-1]]).T.copy()
    call.assert_forward(rows, w)
    assert call.forward(rows, w).tobytes() == np.concatenate([call.forward(row[None], w) for row in rows]).tobytes()


@pytest.mark.gpu
@pytest.mark.alone
@pytest.mark.parametrize("n", [24, 30])
def test_the_largest_states(n):
    """A GHZ state, turned on its last qubit, has four amplitudes and closed-form read-outs."""
    from qumat_qdp import QdpEngine

    engine, (a,), (b,) = QdpEngine(backend="cuda"), features(1), weights(1)
    circuit = Circuit(n).ry(a, 0)
    for k in range(n - 1):
        circuit.cx(k, k + 1)
    for k in [*range(n), *range(n)]:
        circuit.h(k).cz(k, (k + 1) % n).cz(k, (k + 1) % n)
    circuit.ry(b, n - 1)
    x, w = np.array([[0.7]]), np.array([0.4])
    call = Call(engine, circuit, [f"Z{n - 1}", "Z0"])
    np.testing.assert_allclose(call.forward(x, w), [[np.cos(0.7) * np.cos(0.4), np.cos(0.7)]], atol=2e-5)
    of_x, of_w = call.backward(x, w, np.array([[1.0, 0]]))
    np.testing.assert_allclose(
        [of_x[0, 0], of_w[0]], [-np.sin(0.7) * np.cos(0.4), -np.cos(0.7) * np.sin(0.4)], atol=2e-5
    )
    amplitudes = np.outer([np.cos(0.2), np.sin(0.2)], [np.cos(0.35), np.sin(0.35)])
    expected = [amplitudes[0, 0], amplitudes[1, 1], amplitudes[1, 0], amplitudes[0, 1]]
    np.testing.assert_allclose(
        Call(engine, circuit, qubits=[0, n - 1]).forward(x, w)[0], np.square(expected), atol=2e-5
    )
