"""Where "auto" runs work on host arrays. A second CPU engine stands for the GPU, whose sizes each test makes up."""

import functools
import os
import pickle

import numpy as np
import pytest
import torch

import qumat_qdp
from circuits.models import reference_model
from engine.support import run_python
from qumat_qdp import Circuit, QdpEngine, _gram, _host_calls, _native, _placement, features
from qumat_qdp._circuits.readouts import expectation_spec, samples_spec
from qumat_qdp._cli import main
from qumat_qdp.feature_maps import ZZFeatureMap

# Multiprocessors, and float32's rate over float64's.
LARGE, GAMING, SLOWEST = (132, 2), (46, 64), (1, 1 << 20)


class Machine:
    """Counts how often the card is asked about, and how often it gets work."""

    def __init__(self):
        self.card, self.asked, self.calls = LARGE, 0, 0

    def describe(self, process):
        self.asked += 1
        return self.card

    def engine(self, precision, process=None):
        self.calls += 1
        return QdpEngine(0, precision, "cpu")

    def uses_gpu(self, work):
        before = self.calls
        work()
        return self.calls > before


@pytest.fixture
def machine(monkeypatch):
    machine, open_engine = Machine(), _gram._open_engine
    monkeypatch.setattr(_placement, "_card", machine.describe)
    monkeypatch.setattr(_placement, "_gpu_engine", machine.engine)
    monkeypatch.setattr(
        _gram, "_open_engine", lambda *call: open_engine(*call) if call[1] == "cpu" else machine.engine(call[0])
    )
    return machine


def call_of(circuit, rows, readout=None):
    weights = np.full(np.prod(*circuit.weight_shapes.values()), 0.3) if circuit.weight_shapes else None
    x = np.random.default_rng(0).uniform(0.1, 1, (rows, circuit._builder.row_width))
    return x, circuit, readout or expectation_spec(circuit, None), weights


def is_on_gpu(circuit, rows, readout=None, precision="float64", backward=False):
    engine = _placement.engine_for_host(precision, "auto")
    return _host_calls.placed(engine, *call_of(circuit, rows, readout), backward)[0] is not engine


def test_small_work_does_not_even_ask_the_driver(machine):
    assert not is_on_gpu(reference_model(4, 2), 4)
    assert not machine.uses_gpu(lambda: qumat_qdp.gram(np.ones((8, 2)), num_qubits=2, encoding_method="angle"))
    assert machine.asked == 0


def test_each_kind_of_work_counts(machine):
    circuit = reference_model(8, 4)
    noisy = circuit.with_noise(0.01)
    assert not is_on_gpu(circuit, 4)
    assert is_on_gpu(circuit, 1 << 16)
    assert is_on_gpu(circuit, 1 << 16, backward=True)
    assert is_on_gpu(reference_model(22, 4), 1)
    assert is_on_gpu(noisy, 256)
    assert not is_on_gpu(noisy, 1, expectation_spec(noisy, None, None, 1))
    assert is_on_gpu(noisy, 1, expectation_spec(noisy, None, None, 100_000))
    assert not is_on_gpu(circuit, 4, samples_spec(circuit, 10, None))


def test_a_wide_circuit_costs_what_its_cones_do(machine):
    x, circuit = features(40), Circuit(40)
    for qubit in range(40):
        circuit.ry(x[qubit], qubit)
    assert not is_on_gpu(circuit, 1)


def test_one_deep_and_narrow_row_stays_on_the_cpu(machine):
    assert not is_on_gpu(reference_model(5, 2000), 1)


def test_the_card_and_the_precision_count(machine):
    circuit = reference_model(20, 4)
    times = {}
    for precision in "float32", "float64":
        executable = _host_calls.placed(QdpEngine(0, precision, "cpu"), *call_of(circuit, 64))[1]
        times[precision] = [executable.estimate(64, False, True).on_card(*card) for card in (LARGE, GAMING)]
    assert times["float32"][1] / times["float32"][0] == pytest.approx(132 / 46, rel=0.1)
    assert times["float64"][1] / times["float64"][0] == pytest.approx(32 * 132 / 46, rel=0.1)
    machine.card = SLOWEST
    assert not is_on_gpu(circuit, 64)


def test_the_threads_count():
    program = """
        from qumat_qdp import QdpEngine, _native
        print(QdpEngine(backend="cpu")._compile(_native.Encoding("angle"), 20, 20).estimate(999, False, False).on_cpu())
    """
    one, many = (float(run_python(program, RAYON_NUM_THREADS=count)) for count in ("1", "8"))
    # Threads gain less than their number, as they share caches and memory.
    assert one / many == pytest.approx(8**0.55, rel=0.01)


def test_without_a_gpu_nothing_is_opened(machine):
    machine.card = False
    assert not is_on_gpu(reference_model(22, 4), 1)


def test_an_unusable_gpu_warns_once_that_it_would_have_been_used(monkeypatch, recwarn):
    monkeypatch.setattr(_native, "card", lambda device_id: None)
    monkeypatch.setattr(_native, "why_no_gpu", lambda: ("the driver is too old", True))
    # As in a forked child, nothing that was cached holds.
    monkeypatch.setattr(os, "getpid", lambda: -1)
    engine = _placement.engine_for_host("float64", "auto")
    for rows, warnings in (1, 0), (1 << 17, 1), (1 << 17, 1):
        assert _host_calls.run(engine, *call_of(reference_model(6, 2), rows)).shape == (rows, 6)
        assert sum("the driver is too old" in str(warning.message) for warning in recwarn) == warnings


def test_a_named_backend_is_kept(machine):
    engine = _placement.engine_for_host("float64", "cpu")
    assert _host_calls.placed(engine, *call_of(reference_model(22, 4), 1))[0] is engine
    assert not machine.uses_gpu(lambda: qumat_qdp.gram(np.ones((2000, 256)), num_qubits=8, backend="cpu"))


def by_pennylane(n, rows):
    qml = pytest.importorskip("pennylane")

    @qml.qnode(qml.device("qdp", wires=n))
    def model(x):
        qml.AngleEmbedding(x, range(n))
        qml.StronglyEntanglingLayers(np.ones((4, n, 3)), range(n))
        return qml.expval(qml.Z(0))

    return model(np.ones((rows, n)))


def by_estimator(n, rows):
    library, adapters = pytest.importorskip("qiskit.circuit.library"), pytest.importorskip("qumat_qdp.qiskit")
    circuit, estimator = library.efficient_su2(n), pickle.loads(pickle.dumps(adapters.Estimator()))
    return estimator.run([(circuit, "Z" * n, np.ones((rows, circuit.num_parameters)))]).result()


def by_features(n, rows):
    adapters = pytest.importorskip("qumat_qdp.sklearn")
    return adapters.PauliFeatures(ZZFeatureMap(), n).fit_transform(np.ones((rows, n)))


def by_gram(n, rows):
    return qumat_qdp.gram(torch.ones(rows, n), num_qubits=n, encoding_method=ZZFeatureMap())


@pytest.mark.parametrize("work", [by_pennylane, by_estimator, by_features, by_gram])
def test_each_interface_chooses_for_each_call(machine, work):
    for sizes, expected in ((4, 2), False), ((14, 500), True), ((4, 2), False):
        assert machine.uses_gpu(functools.partial(work, *sizes)) == expected


def test_the_command_chooses(machine, tmp_path):
    for rows, qubits, expected in (2, 4, False), (20_000, 10, True):
        np.save(tmp_path / "x.npy", np.ones((rows, qubits)))
        line = ["expect", str(tmp_path / "x.npy"), "-e", "ZZFeatureMap", "-o", str(tmp_path / f"{rows}.npy")]
        assert machine.uses_gpu(functools.partial(main, line)) == expected


@pytest.mark.gpu
def test_the_card_is_described():
    multiprocessors, double_ratio = _native.card(0)
    assert multiprocessors == torch.cuda.get_device_properties(0).multi_processor_count
    assert double_ratio in (2, 32, 64)


@pytest.mark.gpu
def test_only_large_work_creates_a_context():
    program = """
        import ctypes, numpy as np
        from qumat_qdp import Circuit, _host_calls, _placement, gram
        from qumat_qdp._circuits.readouts import expectation_spec

        def run(qubits, rows):
            circuit = Circuit(qubits, start="amplitude").h(0)
            engine, readout = _placement.engine_for_host("float32", "auto"), expectation_spec(circuit, None)
            _host_calls.run(engine, np.ones((rows, 2)), circuit, readout, None)
            driver, flags, is_active = ctypes.CDLL("libcuda.so.1"), ctypes.c_uint(), ctypes.c_int()
            assert driver.cuInit(0) == 0
            assert driver.cuDevicePrimaryCtxGetState(0, ctypes.byref(flags), ctypes.byref(is_active)) == 0
            print(is_active.value, end=" ")

        gram(np.ones((20, 4)), num_qubits=4, encoding_method="angle")
        run(4, 8), run(20, 512)
    """
    assert run_python(program) == "0 1"


@pytest.mark.gpu
@pytest.mark.parametrize(("shots", "trajectories"), [(None, None), (100, None), (None, 8)])
def test_the_choice_changes_no_result(shots, trajectories):
    circuit = reference_model(5, 2).with_noise(0.05)
    call = call_of(circuit, 8192, expectation_spec(circuit, None, shots, trajectories))
    engines = [_placement.engine_for_host("float64", backend) for backend in ("auto", "cpu")]
    assert _host_calls.placed(engines[0], *call)[0].backend == "cuda"
    np.testing.assert_allclose(*(_host_calls.run(engine, *call, 7) for engine in engines), rtol=0, atol=1e-10)
    grad = np.ones((8192, 5))
    for chosen, on_cpu in zip(*(_host_calls.pull_back(engine, *call, grad, 7) for engine in engines), strict=True):
        np.testing.assert_allclose(chosen, on_cpu, rtol=1e-9, atol=1e-9)
