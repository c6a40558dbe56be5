"""Values and gradients at every size where the kernels change route.

A mixed state has two bits for each qubit, and one for each measured bit that is still needed. A window has 4 bits, a
warp 9, and a tile from 10 to 14.
"""

import functools
import itertools

import numpy as np
import pytest
import torch

from noise import oracle
from noise.generate import CHANNELS, NOISE, random_inputs, random_noisy_circuit
from noise.support import Case, random_case
from oracle import to_numpy
from qumat_qdp import Circuit, features, weights


def sized(bits):
    n, measured = divmod(bits, 2)
    return random_case(bits, n, 10 if n < 7 else 6, rows=3 if n < 7 else 2 if n < 9 else 1, measurements=measured)


@pytest.mark.parametrize("bits", range(2, 19))
def test_gradients(backend, precision, bits):
    sized(bits).check_gradients(
        backend, precision, rows=67 if bits < 10 else 19 if bits < 13 else 3 if bits < 17 else 1
    )


@pytest.mark.parametrize("bits", range(2, 19))
def test_values(engine, bits):
    sized(bits).check_values(engine)


@pytest.mark.parametrize(("n", "bits"), [(1, 5), (2, 6), (4, 4), (5, 5)])
def test_many_bits_at_once(backend, precision, n, bits):
    case = random_case(n, n, 7, rows=2, measurements=bits, bits=bits, postselections=n % 2, names=("u", "cx", "cry"))
    case.check_gradients(backend, precision, ["expectation", "probabilities"])


@pytest.mark.parametrize("n", [5, 7])
def test_a_whole_density_matrix(backend, precision, n):
    case = sized(2 * n)
    Case(case.circuit, case.x, case.weights, {"density_matrices": None}).check_gradients(backend, precision)


@functools.cache
def reference_case(n):
    """The benchmark's model, whose one-qubit gates and CNOTs may have kernels of their own."""
    rng, x, circuit = np.random.default_rng(n), features(n), Circuit(n)
    for layer in weights(2, n, 3):
        for k in range(n):
            circuit.ry(x[k], k).rot(*layer[k], k).depolarize(0.001, k).amplitude_damp(0.002, k)
        for k in range(n):
            circuit.cx(k, (k + 1) % n).depolarize(0.01, [k, (k + 1) % n])
    return Case(circuit, *random_inputs(rng, circuit, 2 if n < 8 else 1), {"expectation": [f"Z{k}" for k in range(n)]})


@pytest.mark.parametrize("n", range(2, 9))
def test_the_reference_model(backend, precision, n):
    reference_case(n).check_gradients(backend, precision, rows=37 if n < 7 else 3)


@pytest.mark.parametrize("by_row", [False, True], ids=["shared", "by-row"])
@pytest.mark.parametrize("bits", [4, 9, 12, 16])
def test_rows_that_span_several_chunks(backend, precision, bits, by_row):
    state_bytes = np.dtype(precision).itemsize << max(bits, 8)
    rows = (140 if backend == "cuda" else 2) * 2**20 // state_bytes + 3
    sized(bits).check_gradients(backend, precision, ["expectation"], rows, by_row)


class Joined(Case):
    """Independent circuits on shuffled qubits, and then a chain of CNOTs through the first qubit of each.

    Z at the chain's end is the product of Z along it, so the oracle needs only the parts.
    """

    def __init__(self, seed, sizes, **options):
        rng, circuit = np.random.default_rng(seed), Circuit(sum(sizes), order=["little", "big"][seed % 2])
        self.parts = [random_noisy_circuit(rng, size, 5, **options) for size in sizes]
        places = np.split(rng.permutation(sum(sizes)), np.cumsum(sizes)[:-1])
        # For each observable, the letter and the number of its factors in each part.
        factors = [[[("Z", 0)]] * len(sizes), [[("M", 0)] * bool(part.num_bits) for part in self.parts]]
        for at, size in enumerate(sizes):
            for qubit in range(1, size):
                factors.append([[(rng.choice(list("XYZ")), qubit)] * (at == other) for other in range(len(sizes))])
        self.words = [[" ".join(f"{letter}{k}" for letter, k in word) for word in words] for words in factors]
        observables = [f"Z{places[-1][0]}"] + ["I0"] * (len(factors) - 1)
        for at, (part, qubits) in enumerate(zip(self.parts, places, strict=True)):
            for column, words in enumerate(factors[1:], 1):
                for letter, k in words[at]:
                    number = circuit.num_bits + k if letter == "M" else qubits[k]
                    observables[column] = f"{observables[column].removeprefix('I0')} {letter}{number}"
            circuit.append(part, qubits)
        for before, after in itertools.pairwise(places):
            circuit.cx(before[0], after[0])
        super().__init__(circuit, *random_inputs(rng, circuit, 1), {"expectation": observables})

    def reference(self, x, *blocks):
        runs = [oracle.Run(part, x, self.named(blocks), [0]) for part in self.parts]
        values = [run.expectation(words) for run, words in zip(runs, zip(*self.words, strict=True), strict=True)]
        return {"expectation": torch.stack(values).prod(0)}, torch.stack([run.acceptance for run in runs]).prod(0)


joined = functools.cache(Joined)


@pytest.mark.parametrize(
    "sizes", [(3, 4), *(pytest.param(sizes, marks=pytest.mark.gpu) for sizes in [(5, 5), (6, 5), (6, 6)])], ids=str
)
@pytest.mark.parametrize("measurements", [0, 1])
def test_wide_noisy_circuits(backend, precision, sizes, measurements):
    if backend == "cpu" and sum(sizes) > 9:
        pytest.skip("too slow on the CPU")
    channels = NOISE if measurements else tuple(name for name in CHANNELS if name != "readout_error")
    case = joined(sum(sizes), sizes, channels=channels, measurements=measurements)
    case.check_gradients(backend, precision, rows=2)


@pytest.mark.parametrize(
    ("sizes", "options"),
    [
        ((5, 5), {"measurements": 2}),
        ((4, 4, 4), {"measurements": 1, "postselections": 1}),
        ((5, 6, 5), {"measurements": 1}),
    ],
    ids=str,
)
def test_wide_circuits_with_measurements_but_no_noise(backend, precision, sizes, options):
    joined(0, sizes, channels=(), **options).check_gradients(backend, precision)


def test_20_qubits_that_are_measured_along_the_way(engine):
    """A GHZ state's last 17 qubits are measured in the X basis, and the sign that each leaves is corrected."""
    (angle,), circuit = features(1), Circuit(20)
    circuit.ry(angle, 0)
    for qubit in range(19):
        circuit.cx(qubit, qubit + 1)
    for qubit in range(3, 20):
        circuit.append(Circuit(1).z(0), when={circuit.h(qubit).measure(qubit): 1})
    result = engine.expectation([[0.75]], circuit, ["X0 X1 X2", "Z1", "M16", "M3 X0 X1 X2"])
    np.testing.assert_allclose(to_numpy(result), [[np.sin(0.75), np.cos(0.75), 0, 0]], atol=1e-5)


def test_noise_that_cannot_reach_the_read_out_is_left_out(engine):
    circuit = Circuit(30).ry(features(1)[0], 0).cx(0, 1)
    for qubit in range(1, 29):
        circuit.depolarize(0.25, qubit).cx(qubit, qubit + 1)
    result = engine.expectation([[0.75]], circuit, ["Z2"])
    np.testing.assert_allclose(to_numpy(result), [[0.75**2 * np.cos(0.75)]], atol=1e-5)
