"""The engine's expectation values, probabilities and samples."""

import itertools
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import oracle as encodings
from circuits import oracle
from circuits.generate import random_circuit, random_inputs
from circuits.support import assert_states, assert_values
from engine.support import assert_interrupted
from qumat_qdp import Circuit, InvalidInputError, OutOfMemoryError, QdpEngine, feature_maps, features, weights

OBSERVABLES = ["Z0", "X1 Y2", "I", {"Z0 Z2": 0.5, "Y1": -0.25, "I": 0.25}]
SHAPES = {"b": (2, 2), "a": (3,)}
STARTS = [*encodings.NATIVE, *(getattr(feature_maps, name)() for name in feature_maps.__all__)]


def model(rows=5, seed=0, **options):
    rng = np.random.default_rng(seed)
    circuit = random_circuit(rng, 3, 30, **{"weight_shapes": SHAPES, **options})
    return circuit, *random_inputs(rng, circuit, rows)


def assert_works(engine):
    circuit, x, w = model()
    values = engine.expectation(x, circuit, OBSERVABLES, weights=w)
    assert_values(values, oracle.expectation(circuit, x, OBSERVABLES, w), circuit, engine.precision)


@pytest.mark.parametrize("order", ["little", "big"])
def test_values_and_every_marginal(engine, order):
    circuit, x, w = model(order=order)
    for observables in None, OBSERVABLES, tuple(OBSERVABLES):
        values = engine.expectation(x, circuit, observables, weights=w)
        assert type(values) is np.ndarray
        assert_values(values, oracle.expectation(circuit, x, observables, w), circuit, engine.precision)
    for qubits in None, *(chosen for size in (1, 2, 3) for chosen in itertools.permutations(range(3), size)):
        values = engine.probabilities(x, circuit, qubits, weights=w)
        assert_values(values, oracle.probabilities(circuit, x, qubits, w), circuit, engine.precision)


@pytest.mark.parametrize("order", ["little", "big"])
@pytest.mark.parametrize("start", STARTS, ids=encodings.name_of)
def test_every_start(engine, start, order):
    rng = np.random.default_rng(1)
    x = encodings.sample(rng, 4, 3, start)
    uses_row = random_circuit(rng, 3, 12, num_features=x.shape[1], weight_shapes={}, start=start, order=order)
    for circuit in Circuit(3, start=start, order=order), uses_row:
        assert_states(engine.encode(x, circuit), oracle.states(circuit, x), circuit, engine.precision)
        values = engine.expectation(x, circuit, OBSERVABLES)
        assert_values(values, oracle.expectation(circuit, x, OBSERVABLES), circuit, engine.precision)
        values = engine.probabilities(x, circuit, [2, 0])
        assert_values(values, oracle.probabilities(circuit, x, [2, 0]), circuit, engine.precision)


def test_a_basis_start_takes_a_column(engine):
    np.testing.assert_array_equal(engine.sample([2, 0, 3], Circuit(2, start="basis").x(0), 2), [[3, 3], [1, 1], [2, 2]])


def test_any_data_gives_the_same_bits(engine, tmp_path):
    circuit, x, w = model()
    np.save(tmp_path / "x.npy", x)
    np.savetxt(tmp_path / "x.csv", np.c_[np.arange(5), x], delimiter=";", header="y;a;b;c", comments="")
    torch.save(torch.from_numpy(x), tmp_path / "x.pt")
    arrays = [x.tolist(), np.asfortranarray(x), x[:, :, None], tmp_path / "x.npy", str(tmp_path / "x.pt")]
    for read in (
        lambda data, **options: engine.expectation(data, circuit, weights=w, **options),
        lambda data, **options: engine.probabilities(data, circuit, weights=w, **options),
        lambda data, **options: engine.sample(data, circuit, 9, weights=w, seed=1, **options),
        lambda data, **options: engine.encode(data, circuit, weights=w, **options).to_numpy(),
    ):
        expected = read(x)
        for data in arrays:
            np.testing.assert_array_equal(read(data), expected, strict=True)
        np.testing.assert_array_equal(read(tmp_path / "x.csv", delimiter=";", label="y"), expected)
        np.testing.assert_array_equal(read(x[0]), expected[:1])
        with pytest.raises(TypeError, match="no argument 'label' unless data is a path"):
            read(x, label="y")


@pytest.mark.parametrize("shapes", [SHAPES, {"weights": (2, 3)}], ids=["two blocks", "one block"])
def test_tensors_and_weights_on_either_device(engine, shapes, tmp_path):
    circuit, x, w = model(weight_shapes=shapes)
    expected = oracle.expectation(circuit, x, None, w)
    np.save(tmp_path / "x.npy", x)
    for of_rows, of_weights in itertools.product({"cpu", engine.backend}, repeat=2):
        rows = torch.tensor(x, device=of_rows)
        strided = {name: torch.tensor(np.stack([w[name]] * 2, -1), device=of_weights)[..., 1] for name in sorted(w)}
        values = engine.expectation(rows, circuit, weights=strided)
        assert values.device == rows.device
        assert_values(values, expected, circuit, engine.precision)
        outcomes = engine.sample(rows, circuit, 4, weights=strided, seed=0)
        assert (outcomes.device, outcomes.dtype) == (rows.device, torch.int64)
        assert outcomes.tolist() == engine.sample(x, circuit, 4, weights=w, seed=0).tolist()
        for data in x, tmp_path / "x.npy":
            assert_values(engine.expectation(data, circuit, weights=strided), expected, circuit, engine.precision)


@pytest.mark.gpu
def test_cupy_rows_and_weights_give_numpy():
    cupy = pytest.importorskip("cupy")
    circuit, x, w = model(weight_shapes={"weights": (2, 3)})
    values = QdpEngine(backend="cuda").expectation(cupy.asarray(x), circuit, weights=cupy.asarray(w["weights"]))
    assert type(values) is np.ndarray
    assert_values(values, oracle.expectation(circuit, x, None, w), circuit, "float32")


def test_a_gradient_is_not_dropped(engine):
    circuit = Circuit(1).ry(features(1)[0] * weights(1)[0], 0)
    plain, trained = torch.ones(1), torch.ones(1, requires_grad=True)
    for x, w in (plain, trained), (trained, plain):
        for name in "encode", "expectation", "probabilities":
            with pytest.raises(InvalidInputError, match=f"requires grad.*qumat_qdp.torch.{name}"):
                getattr(engine, name)(x, circuit, weights=w)
        with torch.no_grad():
            assert_values(engine.expectation(x, circuit, weights=w), [[np.cos(1)]], circuit, engine.precision)


def test_nothing_that_changes_is_stale(engine):
    circuit, observables, w = Circuit(2).ry(weights(1)[0], 0), [{"Z0": 1.0}], np.array([0.5])

    def check():
        values = engine.expectation(None, circuit, observables, weights=w)
        assert_values(values, oracle.expectation(circuit, None, observables, w), circuit, engine.precision)

    for change in (
        lambda: None,
        lambda: circuit.h(0),
        lambda: observables[0].update(Z0=-0.5),
        lambda: observables.append("X0"),
        lambda: w.fill(2),
    ):
        change()
        check()


@pytest.mark.parametrize("order", ["little", "big"])
def test_samples_follow_the_probabilities(engine, order):
    (circuit, x, w), shots = model(order=order), 20_000
    for qubits in None, [2, 0]:
        p = oracle.probabilities(circuit, x, qubits, w)
        outcomes = engine.sample(x, circuit, shots, qubits, weights=w, seed=3)
        assert (outcomes.shape, outcomes.dtype) == ((5, shots), np.int64)
        counts = np.array([np.bincount(row, minlength=p.shape[1]) for row in outcomes])
        assert (np.abs(counts - shots * p) <= 5 * np.sqrt(shots * p * (1 - p)) + 1).all()


def test_estimates_have_the_mean_and_variance_of_independent_draws(engine):
    rows, shots, circuit = 4000, 50, Circuit(2).ry(features(1)[0], 0).h(1)
    observables = ["Z0", "X0", "Z1", {"Z0": 2, "X0": -1, "I": 3}, "X1"]
    values = engine.expectation(np.ones((rows, 1)), circuit, observables, shots=shots, seed=5).astype(float)
    z, x = np.cos(1), np.sin(1)
    means, variances = [z, x, 0, 2 * z - x + 3, 1], np.array([x * x, z * z, 1, 4 * x * x + z * z, 0]) / shots
    assert (np.abs(values.mean(0) - means) <= 5 * np.sqrt(variances / rows) + 1e-6).all()
    np.testing.assert_allclose(values.var(0), variances, rtol=5 * np.sqrt(2 / rows), atol=1e-9)
    assert np.abs(np.corrcoef(values[:, :3].T) - np.eye(3)).max() < 5 / np.sqrt(rows)
    ups = (values[:, 0] + 1) * shots / 2
    np.testing.assert_allclose(ups, ups.round(), atol=1e-4)


def test_draws_depend_only_on_the_seed_and_the_row_s_number(engine, tmp_path):
    parquet, pa = pytest.importorskip("pyarrow.parquet"), pytest.importorskip("pyarrow")
    circuit, x, w = model(rows=3000)
    parquet.write_table(pa.table(dict(zip("abc", x.T, strict=True))), tmp_path / "x.parquet", row_group_size=77)
    for draw in (
        lambda data, seed: engine.sample(data, circuit, 20, weights=w, seed=seed),
        lambda data, seed: engine.probabilities(data, circuit, weights=w, shots=20, seed=seed),
        lambda data, seed: engine.expectation(data, circuit, OBSERVABLES, weights=w, shots=20, seed=seed),
    ):
        drawn = draw(x, 2**64 - 1)
        np.testing.assert_array_equal(draw(tmp_path / "x.parquet", 2**64 - 1), drawn)
        np.testing.assert_array_equal(draw(x[:13], 2**64 - 1), drawn[:13])
        assert len({draw(x, seed).tobytes() for seed in (0, 1, 2**32, None, None)}) == 5


ARCCOS = Circuit(2).h(1).ry(np.arccos(features(2)[0]), 0)
WEIGHTED = Circuit(2).ry(features(2)[0], 0).rx(np.log(weights(2)[1]), 1)
ROWS, BAD_ROWS = np.zeros((5, 2)), np.array([[0, 0]] * 3 + [[1.2, 0], [0.5, 0]])
REFUSALS = [
    ("row 3: arccos of 1.2 in gate 1, ry", lambda e: e.expectation(BAD_ROWS, ARCCOS)),
    ("row 3: arccos of 1.2 in gate 1, ry", lambda e: e.probabilities(BAD_ROWS, ARCCOS)),
    ("row 3: arccos of 1.2 in gate 1, ry", lambda e: e.sample(BAD_ROWS, ARCCOS, 3)),
    ("row 3: arccos of 1.2 in gate 1, ry", lambda e: e.encode(BAD_ROWS, ARCCOS)),
    ("row 1, column 1 is nan", lambda e: e.expectation([[0, 0], [0, np.nan]], ARCCOS)),
    ("row 0", lambda e: e.expectation([0, 0], Circuit(1, start="amplitude"))),
    ("complex", lambda e: e.expectation([1j, 0], ARCCOS)),
    ("2 values.*got 3", lambda e: e.expectation(np.zeros((4, 3)), ARCCOS)),
    ("got 2", lambda e: e.expectation(ROWS, Circuit(2))),
    ("empty", lambda e: e.expectation(ROWS[:0], ARCCOS)),
    ("data is None, but the circuit has features", lambda e: e.expectation(None, ARCCOS)),
    ("data is None, but the circuit has features or a start", lambda e: e.encode(None, Circuit(1, start="angle"))),
    ("weights need values", lambda e: e.expectation(ROWS, WEIGHTED)),
    ("weights need values", lambda e: e.encode(ROWS, WEIGHTED)),
    (
        r"must have the shape \(2,\), or \(5, 2\) with an entry for each row, got \(1, 2\)",
        lambda e: e.expectation(ROWS, WEIGHTED, weights=[[1, 2]]),
    ),
    ("weights.*masked", lambda e: e.expectation(ROWS, WEIGHTED, weights=np.ma.array([1.0, 2], mask=[0, 1]))),
    ("must be real", lambda e: e.expectation(ROWS, WEIGHTED, weights=[1j, 2])),
    ("no weights named 'w'", lambda e: e.expectation(ROWS, WEIGHTED, weights={"w": [1, 2]})),
    ("log of -1.* in gate 1, rx", lambda e: e.expectation(ROWS, WEIGHTED, weights=[1, -1])),
    ("weight.*nan", lambda e: e.expectation(ROWS, WEIGHTED, weights=[1, np.nan])),
    ("has no weights", lambda e: e.expectation(ROWS, ARCCOS, weights=[1])),
    ("only a Circuit takes weights", lambda e: e.encode(ROWS, 2, "angle", weights=[1])),
    ("observable 1: .*0 to 1, got 2", lambda e: e.expectation(ROWS, ARCCOS, ["Z0", "Z2"])),
    ("qubit 0 is used twice", lambda e: e.expectation(ROWS, ARCCOS, ["Z0 X0"])),
    ("complex coefficient", lambda e: e.expectation(ROWS, ARCCOS, [{"Z0": 1j}])),
    ("opposite orders", lambda e: e.expectation(ROWS, ARCCOS, ["ZZ"])),
    ("must be a list", lambda e: e.expectation(ROWS, ARCCOS, "Z0")),
    ("must be a list", lambda e: e.expectation(ROWS, ARCCOS, [])),
    ("0 to 1, got 2", lambda e: e.probabilities(ROWS, ARCCOS, [2])),
    ("qubit 1 is used twice", lambda e: e.sample(ROWS, ARCCOS, 1, [1, 1])),
    ("at least one qubit", lambda e: e.probabilities(ROWS, ARCCOS, [])),
    ("shots must be an integer from 1 to 4294967295, got 0", lambda e: e.sample(ROWS, ARCCOS, 0)),
    ("shots must be an integer from 1 to 4294967295, got 9", lambda e: e.sample(ROWS, ARCCOS, 2**63)),
    ("shots must be an integer from 1 to 4294967295, got True", lambda e: e.expectation(ROWS, ARCCOS, shots=True)),
    ("seed must be an integer", lambda e: e.sample(ROWS, ARCCOS, 1, seed=-1)),
    (r"use Circuit\(num_qubits, start='angle'\)", lambda e: e.expectation(ROWS, "angle")),
    (r"use Circuit\(num_qubits, start=ZFeatureMap", lambda e: e.sample(ROWS, feature_maps.ZFeatureMap(), 1)),
    ("must be a qumat_qdp.Circuit, got int", lambda e: e.probabilities(ROWS, 2)),
    ("num_qubits is 3, but the circuit has 2", lambda e: e.encode(ROWS, 3, ARCCOS)),
    ("encoding_method cannot be 'angle'", lambda e: e.encode(ROWS, ARCCOS, "angle")),
    ("only a circuit needs none", lambda e: e.encode(ROWS, encoding_method="angle")),
]


@pytest.mark.parametrize(("message", "call"), REFUSALS, ids=[message for message, _ in REFUSALS])
def test_bad_input_is_named_and_the_engine_works_after_it(backend, message, call):
    engine = QdpEngine(backend=backend)
    with pytest.raises(InvalidInputError, match=message):
        call(engine)
    assert_works(engine)


def test_a_qiskit_observable_of_the_wrong_width(engine):
    with pytest.raises(InvalidInputError, match="observable 0: it is 3 qubits wide, but the circuit has 2"):
        engine.expectation(ROWS, ARCCOS, [pytest.importorskip("qiskit.quantum_info").Pauli("ZZI")])


def test_a_bad_row_in_a_file_or_on_the_device(engine, tmp_path):
    np.save(tmp_path / "x.npy", BAD_ROWS)
    for data in tmp_path / "x.npy", torch.tensor(BAD_ROWS, device=engine.backend):
        with pytest.raises(InvalidInputError, match=r"row 3: arccos of 1\.2 in gate 1, ry"):
            engine.expectation(data, ARCCOS)
        for values in (
            engine.expectation(data, ARCCOS, ["Z0", "X1", "I"], check=False),
            engine.expectation(data, ARCCOS, shots=5, check=False),
            engine.probabilities(data, ARCCOS, [1], check=False),
        ):
            assert np.isnan(encodings.to_numpy(values)).mean(1).tolist() == [0, 0, 0, 1, 0]


def test_a_result_that_cannot_fit_is_refused_at_once(engine):
    circuit = Circuit(30).ry(features(1)[0], 0)
    for x in np.zeros((10**5, 1)), torch.zeros(10**5, 1, device=engine.backend):
        with pytest.raises(OutOfMemoryError, match="a result of 100000 x 1073741824 values"):
            engine.probabilities(x, circuit)
        with pytest.raises((OutOfMemoryError, InvalidInputError), match=r"a result of|shots"):
            engine.sample(x, circuit, 2**62)
    assert_works(engine)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_host_memory_does_not_grow_with_the_rows(backend):
    program = """
import re, sys, numpy as np, qumat_qdp as q
def peak():
    return int(re.search(r"VmHWM:\\s+(\\d+)", open("/proc/self/status").read())[1]) * 1024
engine, circuit = q.QdpEngine(backend=sys.argv[1]), q.Circuit(16).ry(q.features(1)[0], 0).cx(0, 15)
for rows in 192, 768:
    x = np.ones((rows, 1))
    assert np.allclose(engine.expectation(x, circuit, ["Z15"]), np.cos(1))
    assert np.allclose(engine.probabilities(x, circuit, [15])[:, 0], np.cos(0.5) ** 2)
    assert set(engine.sample(x, circuit, 3, [0, 15]).ravel()) == {0, 3}
    print(peak())
"""
    few, many = map(int, subprocess.check_output([sys.executable, "-c", program, backend], timeout=180).split())
    # The states are made 64 MiB at a time, which is 128 rows. The further rows' states would take 288 MiB.
    assert many - few < 32 << 20


@pytest.mark.gpu
@pytest.mark.alone
def test_gpu_memory_does_not_grow_with_the_rows():
    engine, circuit = QdpEngine(backend="cuda"), Circuit(20).ry(features(1)[0], 0).cx(0, 19)
    engine.expectation([1], circuit)
    free = torch.cuda.mem_get_info()[0]
    assert_values(engine.expectation(np.ones((2000, 1)), circuit, ["Z19"]), [[np.cos(1)]] * 2000, circuit, "float32")
    assert free - torch.cuda.mem_get_info()[0] < 256 << 20


def test_threads_share_an_engine_and_a_circuit(engine):
    circuit, x, w = model(rows=200, seed=77)
    scaled = [{name: k * block for name, block in w.items()} for k in range(16)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda values: engine.expectation(x, circuit, OBSERVABLES, weights=values), scaled))
    for values, result in zip(scaled, results, strict=True):
        assert_values(result, oracle.expectation(circuit, x, OBSERVABLES, values), circuit, engine.precision)


def deep(n):
    circuit, (x,) = Circuit(n), features(1)
    for k in range(4000):
        circuit.ry(x, k % n).cz(k % n, (k + 1) % n)
    return circuit


@pytest.mark.parametrize(("rows", "n"), [(1, 23), (2**18, 10)])
def test_ctrl_c_ends_a_long_circuit(rows, n):
    engine, circuit = QdpEngine(backend="cpu"), deep(n)
    assert_interrupted(lambda: engine.expectation(np.ones((rows, 1)), circuit))
    assert_works(engine)


def test_ctrl_c_ends_many_draws():
    engine = QdpEngine(backend="cpu")
    assert_interrupted(lambda: engine.sample(np.ones(21), Circuit(21, start="angle"), 2 * 10**7))
    assert_works(engine)


def test_a_pandas_series_of_weights_is_an_array_and_not_a_mapping(engine):
    series = pytest.importorskip("pandas").Series([0.5, 0.6])
    expected = oracle.expectation(WEIGHTED, ROWS, weights=[0.5, 0.6])
    np.testing.assert_allclose(engine.expectation(ROWS, WEIGHTED, weights=series), expected, atol=1e-5)


def test_the_same_words_are_read_for_each_circuit_s_own_qubits_and_bits(engine):
    for n in 2, 3:
        circuit = Circuit(n).x(0)
        circuit.measure(0)
        assert engine.expectation(None, circuit, ["M0", "Z1"]).tolist() == [[-1, 1]]
    for circuit in Circuit(3), Circuit(1):
        with pytest.raises(InvalidInputError, match="observable 0"):
            engine.expectation(None, circuit, ["M0", "Z1"])
