"""A circuit wherever an encoding's name goes."""

import gc
import pickle
import weakref

import numpy as np
import pytest
import torch

from circuits import oracle
from circuits.generate import random_circuit, random_inputs
from circuits.support import assert_states
from gram.support import assert_matrix
from qumat_qdp import (
    Circuit,
    FidelityKernel,
    InvalidInputError,
    QdpBenchmark,
    QuantumDataLoader,
    _encodings,
    estimate_memory,
    features,
    gram,
    torch_ref,
)

RNG = np.random.default_rng(0)
CIRCUIT = random_circuit(RNG, 4, 40)
X, W = random_inputs(RNG, CIRCUIT, 30)
BOUND, STATES = CIRCUIT.bind(W), oracle.states(CIRCUIT, X, W)


def fidelities(a, b):
    return np.abs(a.conj() @ b.T) ** 2


def epoch(batches):
    return np.concatenate([batch.to_numpy() for batch in batches])


def test_each_way_to_call_encode(engine):
    out = torch.empty(30, 16, dtype=getattr(torch, engine.precision).to_complex(), device=engine.backend)
    for states in (
        engine.encode(X, 4, BOUND),
        engine.encode(X, encoding_method=BOUND),
        engine.encode(X, BOUND),
        engine.encode(X, CIRCUIT, weights=W),
        engine.encode(X, CIRCUIT, weights=W["weights"].tolist(), out=out),
    ):
        assert_states(states, STATES, CIRCUIT, engine.precision)
    bell = Circuit(2).h(0).cx(0, 1)
    assert_states(engine.encode(None, bell), [[0.5**0.5, 0, 0, 0.5**0.5]], bell, engine.precision)


@pytest.mark.parametrize("streaming", [False, True])
def test_the_loader_and_its_pickle(backend, precision, streaming, tmp_path):
    np.save(tmp_path / "x.npy", X)
    loader = QuantumDataLoader(batch_size=7).encoding(Circuit(2)).device(backend).dtype(precision)
    loader.source_file(tmp_path / "x.npy", streaming)
    for one in loader, pickle.loads(pickle.dumps(loader)):
        assert_states(epoch(one.encoding(BOUND)), STATES, BOUND, precision)
    assert_states(torch.cat(list(loader.as_torch_dataset())), STATES, BOUND, precision)
    assert_states(epoch(pickle.loads(pickle.dumps(loader))), STATES, BOUND, precision)
    assert next(iter(loader.encoding("amplitude"))).num_qubits == 16


def test_a_change_to_a_circuit_waits_for_the_next_epoch(backend):
    circuit = BOUND.copy()
    loader = QuantumDataLoader(batch_size=2, encoding_method=circuit).source_array(X).device(backend).prefetch(1)
    begun = iter(loader)
    circuit.h(0)
    assert_states(epoch(begun), STATES, circuit, "float32")
    assert_states(epoch(loader), oracle.states(circuit, X), circuit, "float32")


def test_what_the_loader_refuses(backend):
    with pytest.raises(InvalidInputError, match="num_qubits is 16, but the circuit has 4"):
        QuantumDataLoader(num_qubits=16, encoding_method=BOUND)
    arccos = Circuit(1).ry(np.arccos(features(1)[0]), 0)
    for message, change in {
        "num_qubits is 3, but the circuit has 4": lambda loader: loader.qubits(3).encoding(BOUND),
        r"use circuit\.bind": lambda loader: loader.encoding(CIRCUIT),
        "cannot run a Circuit": lambda loader: loader.encoding(BOUND).backend("pytorch"),
        "row 5: arccos of 2": lambda loader: loader.encoding(arccos).source_array([[0]] * 5 + [[2]]),
    }.items():
        with pytest.raises(InvalidInputError, match=message):
            list(change(QuantumDataLoader(batch_size=2).device(backend)))


def test_torch_ref_refuses_a_circuit():
    for arguments in (4, BOUND), (BOUND,):
        with pytest.raises(InvalidInputError, match="cannot run a Circuit: use QdpEngine"):
            torch_ref.encode(X, *arguments)


def test_the_benchmark(backend):
    result = QdpBenchmark().encoding(BOUND).batches(3, 5).device(backend).run_throughput()
    assert result.vectors_per_sec * result.duration_sec == pytest.approx(15)


def test_estimate_memory():
    assert estimate_memory(BOUND, batch_size=10) == estimate_memory(BOUND, 4, 10)
    # The rows of both have three values, and the states differ by eight amplitudes.
    assert estimate_memory(BOUND, batch_size=10) - estimate_memory("angle", 3, 10) == 10 * 8 * 8
    with pytest.raises(InvalidInputError, match="num_qubits is 10, but the circuit has 4"):
        estimate_memory(BOUND, 10)


def test_gram(backend, precision, tmp_path):
    options, expected = {"backend": backend, "precision": precision}, fidelities(STATES, STATES)
    assert_matrix(gram(X, encoding_method=BOUND, **options), expected, precision)
    options.update(encoding_method=CIRCUIT, weights=torch.tensor(W["weights"], device=backend))
    assert_matrix(gram(X, X[:7], num_qubits=4, max_memory=20_000, **options), expected[:, :7], precision)
    assert_matrix(gram(X, out=tmp_path / "k.npy", **options), expected, precision)


@pytest.mark.parametrize("start", ["amplitude", "angle", "basis"])
def test_gram_of_gates_after_a_start(backend, start):
    x = np.random.default_rng(0).integers(1, 4, (9, 1 if start == "basis" else 2))
    for circuit in Circuit(2, start=start), Circuit(2, start=start).ry(features(x.shape[1])[0], 1).cx(1, 0):
        states = oracle.states(circuit, x)
        assert_matrix(gram(x, encoding_method=circuit, backend=backend), fidelities(states, states))


def test_what_gram_refuses(backend):
    arccos = Circuit(1).ry(np.arccos(features(1)[0]), 0)
    for message, x, options in (
        ("weights need values", X, {"encoding_method": CIRCUIT}),
        ("requires grad", X, {"encoding_method": CIRCUIT, "weights": torch.ones(2, 3, requires_grad=True)}),
        ("only a Circuit takes weights", X, {"num_qubits": 3, "weights": W}),
        ("x: row 1: arccos of 2", [[0], [2]], {"encoding_method": arccos}),
    ):
        with pytest.raises(InvalidInputError, match=message):
            gram(x, backend=backend, **options)


def test_a_kernel_is_cloned_pickled_and_searched(backend):
    pytest.importorskip("sklearn")
    from sklearn.base import clone
    from sklearn.model_selection import GridSearchCV
    from sklearn.svm import SVC

    halved = oracle.states(BOUND, X / 2)
    for kernel in FidelityKernel(BOUND, scale=0.5), FidelityKernel(encoding_method=BOUND, scale=0.5):
        for copy in kernel, clone(kernel), pickle.loads(pickle.dumps(kernel)):
            assert_matrix(copy.set_params(backend=backend)(X), fidelities(halved, halved))
    blind, seeing = (Circuit(n).ry(features(3)[k], 0) for n, k in ((1, 1), (2, 0)))
    grid = {"kernel__encoding_method": [blind, seeing]}
    search = GridSearchCV(SVC(kernel=FidelityKernel(backend=backend)), grid, cv=2, error_score="raise")
    assert search.fit(X, X[:, 0] > 0).best_params_ == {"kernel__encoding_method": seeing}


def test_a_circuit_keeps_its_plans_and_a_long_one_takes_them_with_it():
    def long(angle):
        return Circuit(1).append(block).rx(angle, 0)

    block = Circuit(1)
    for _ in range(7000):
        block.h(0)
    circuit = long(0)
    encoding, held = _encodings.native_encoding(circuit), weakref.ref(_encodings.shared_spec(circuit._spec))
    for angle in 1, 2:
        _encodings.native_encoding(long(angle))
    assert _encodings._HELD[circuit._spec].encoding is encoding
    del circuit
    gc.collect()
    assert held() is None
