"""`VQC` and `VQR` against Qiskit's own. To write the sample of a new format version:

cd testing && python -m qiskit_adapters.test_models data/qiskit-models-vN.pickle
"""

import copy
import inspect
import pickle
import pickletools
import sys
from pathlib import Path

import numpy as np
import pytest

pytest.importorskip("qiskit_machine_learning")

import dill
from qiskit import QuantumCircuit
from qiskit.circuit import Measure, ParameterVector
from qiskit.circuit.library import real_amplitudes, zz_feature_map
from qiskit.primitives import BackendEstimatorV2, BackendSamplerV2, StatevectorEstimator, StatevectorSampler
from qiskit.providers.basic_provider import BasicSimulator
from qiskit.quantum_info import SparsePauliOp
from qiskit.transpiler import InstructionProperties, Target, generate_preset_pass_manager
from qiskit_machine_learning import QiskitMachineLearningError, algorithms
from qiskit_machine_learning.circuit.library import raw_feature_vector
from qiskit_machine_learning.optimizers import COBYLA, SLSQP, SPSA
from qiskit_machine_learning.utils import algorithm_globals

from qiskit_adapters.support import assert_close, random
from qumat_qdp import InvalidInputError, QdpError
from qumat_qdp.qiskit import VQC, VQR, Estimator, Sampler

X, NEW, W = random(4, 2), random(3, 2), np.array([0.3, -0.5, 0.9, 1.6])
TWO, THREE, TARGETS = np.array([0, 1, 1, 0]), np.array([5, 2, 9, 2]), np.array([0.5, -0.2, 0.1, 0.8])
STORED = Path(__file__).parents[1] / "data" / "qiskit-models-v3.pickle"
both = pytest.mark.parametrize(("kind", "y"), [(VQC, TWO), (VQR, TARGETS)], ids=["VQC", "VQR"])


def made(kind, **changes):
    parts = {"feature_map": zz_feature_map(2, reps=1), "ansatz": real_amplitudes(2, reps=1), "initial_point": W}
    return kind(**parts | {"optimizer": SLSQP(2)} | changes)


def qiskit_s(kind):
    return getattr(algorithms, kind.__name__)


def outputs(fitted, x=NEW):
    return getattr(fitted, "predict_proba", fitted.predict)(x)


def assert_same_fit(ours, theirs, x=NEW):
    # Qiskit rounds each probability to a count out of about 2**40.
    assert_close(ours.weights, theirs.weights, 1e-8)
    assert_close(ours.fit_result.fun, theirs.fit_result.fun, 1e-8)
    assert_close(outputs(ours, x), outputs(theirs, x), 1e-8)


@pytest.mark.parametrize("kind", [VQC, VQR])
def test_the_arguments_and_attributes_are_qiskit_s(kind):
    def arguments(one):
        return [(p.name, p.kind, p.default) for p in inspect.signature(one).parameters.values()]

    assert arguments(kind) == arguments(qiskit_s(kind))
    feature_map = zz_feature_map(3)
    ours, theirs = (one(None, feature_map) for one in (kind, qiskit_s(kind)))
    assert (ours.feature_map is feature_map, ours.num_qubits) == (True, 3)
    assert vars(ours).keys() - {"_counts_classes"} == vars(theirs).keys()
    assert (type(ours.optimizer), type(ours.loss)) == (type(theirs.optimizer), type(theirs.loss))
    assert_close(*(one.neural_network.forward(random(2, 3), random(12)) for one in (ours, theirs)), 1e-10)
    with pytest.raises(QiskitMachineLearningError, match="not been fitted"):
        ours.predict(X)
    with pytest.raises(QiskitMachineLearningError, match="number of qubits"):
        kind()


@pytest.mark.parametrize(
    ("y", "changes"),
    [
        (TWO, {}),
        (np.array(["b", "a", "a", "b"]), {"loss": "squared_error"}),
        (np.eye(2)[TWO], {"interpret": lambda outcome: outcome.bit_count() % 2, "output_shape": 2}),
        (THREE, {"output_shape": 3}),
    ],
    ids=["numbers", "words", "one-hot", "three"],
)
def test_a_classifier_fits_as_qiskit_s(backend, y, changes, calls):
    ours = made(VQC, sampler=Sampler(backend=backend), **changes).fit(X, y)
    assert (calls["conversions"], set(calls["rows"])) == (1, {len(X)})
    theirs = made(algorithms.VQC, **changes).fit(X, y)
    assert np.abs(ours.weights - W).max() > 0.01
    assert_same_fit(ours, theirs)
    np.testing.assert_array_equal(ours.predict(NEW), theirs.predict(NEW), strict=True)
    assert (ours.score(X, y), ours.num_classes) == (theirs.score(X, y), theirs.num_classes)


@pytest.mark.parametrize("changes", [{}, {"observable": SparsePauliOp(["XZ", "IY"], [2, 1]), "loss": "absolute_error"}])
def test_a_regressor_fits_as_qiskit_s(backend, changes):
    ours = made(VQR, estimator=Estimator(backend=backend), **changes).fit(X, TARGETS)
    theirs = made(algorithms.VQR, **changes).fit(X, TARGETS)
    assert_same_fit(ours, theirs)
    assert_close(ours.score(X, TARGETS), theirs.score(X, TARGETS), 1e-8)


@both
@pytest.mark.parametrize("by_scipy", [True, False])
def test_a_seeded_start_callbacks_and_a_warm_start(kind, y, by_scipy):
    def history(one):
        algorithm_globals.random_seed, seen = 4, []
        optimizer = SLSQP(1) if by_scipy else SPSA(2, learning_rate=0.2, perturbation=0.1)
        options = {"optimizer": optimizer, "callback": lambda *given: seen.append(np.hstack(given))}
        fitted = made(one, initial_point=None, warm_start=True, **options).fit(X, y).fit(X[:2], y[:2])
        return fitted, np.array(seen)

    (ours, our_calls), (theirs, their_calls) = history(kind), history(qiskit_s(kind))
    assert len(our_calls) >= 4
    assert_close(our_calls, their_calls, 1e-8)
    assert_same_fit(ours, theirs)


def test_amplitudes_as_the_feature_map():
    x, options = random(4, 4), {"feature_map": raw_feature_vector(4), "optimizer": COBYLA(7)}
    assert_same_fit(*(made(kind, **options).fit(x, TWO) for kind in (VQC, algorithms.VQC)), x)


@pytest.mark.parametrize("options", [{}, {"interpret": lambda outcome: min(outcome, 2)}], ids=["default", "interpret"])
def test_the_labels_give_the_number_of_classes(options):
    assert_same_fit(made(VQC, **options).fit(X, THREE), made(algorithms.VQC, **options, output_shape=3).fit(X, THREE))


def test_too_few_classes_for_the_outputs_are_refused():
    with pytest.raises(InvalidInputError, match="no place in the output_shape"):
        made(VQC, output_shape=3).fit(X, TWO)


@pytest.mark.parametrize(
    ("kind", "y", "changes"),
    [(VQC, THREE, {"output_shape": 3}), (VQR, TARGETS, {}), (VQR, TARGETS, {"observable": SparsePauliOp("XZ")})],
)
def test_a_pass_manager_changes_no_value(kind, y, changes):
    layout = {"coupling_map": [[0, 1], [1, 2], [2, 3]], "initial_layout": [3, 1], "seed_transpiler": 1}
    manager = generate_preset_pass_manager(1, basis_gates=["rz", "sx", "cx"], **layout)
    ours = made(kind, pass_manager=manager, **changes).fit(X, y)
    assert ours.neural_network.circuit.num_qubits == 4
    assert_same_fit(ours, made(qiskit_s(kind), **changes).fit(X, y))


def test_an_ansatz_with_control_flow_is_left_as_it_was():
    w, ansatz = ParameterVector("w", 2), QuantumCircuit(2, 2)
    ansatz.ry(w[0], 1), ansatz.measure(1, 1)
    with ansatz.if_test((1, 1)):
        ansatz.ry(w[1], 0)
    ansatz.measure(0, 0)
    for _ in range(2):
        network = VQC(feature_map=QuantumCircuit(2), ansatz=ansatz).neural_network
        assert_close(network.forward(None, [1, 2])[0, 1], (np.sin(0.5) * np.sin(1)) ** 2)


def test_shots_a_precision_and_noise_are_honoured():
    def forward(kind, **primitive):
        return made(kind, **primitive).neural_network.forward(random(400, 2), W)

    chances, values = forward(VQC), forward(VQR)
    for sampler in Sampler(50, 1), StatevectorSampler(default_shots=50, seed=1):
        shares = forward(VQC, sampler=sampler)
        assert_close(shares * 50, np.round(shares * 50))
        assert np.sum((shares - chances) ** 2) == pytest.approx(np.sum(chances * (1 - chances)) / 50, rel=0.25)
    for estimator in Estimator, StatevectorEstimator:
        errors = forward(VQR, estimator=estimator(default_precision=0.1, seed=1)) - values
        assert errors.std() == pytest.approx(0.1, rel=0.15)
    target = Target(num_qubits=2)
    target.add_instruction(Measure(), {(0,): InstructionProperties(error=0.1), (1,): None})
    assert_close(forward(VQC, sampler=Sampler(noise=target)), 0.1 + 0.8 * chances)
    assert_close(forward(VQR, estimator=Estimator(noise=target)), 0.8 * values)


def test_a_primitive_of_unknown_noise_is_refused():
    with pytest.raises(InvalidInputError, match="BackendSamplerV2"):
        made(VQC, sampler=BackendSamplerV2(backend=BasicSimulator()))
    with pytest.raises(InvalidInputError, match="BackendEstimatorV2"):
        made(VQR, estimator=BackendEstimatorV2(backend=BasicSimulator()))


@both
def test_either_class_opens_what_the_other_saved(kind, y, tmp_path):
    for writer, reader in (kind, kind), (kind, qiskit_s(kind)), (qiskit_s(kind), kind):
        fitted = made(writer, optimizer=SLSQP(1), warm_start=True).fit(X, y)
        fitted.to_dill(tmp_path / "model")
        opened = reader.from_dill(tmp_path / "model")
        assert type(opened) is writer
        assert_same_fit(opened.fit(X, y), fitted.fit(X, y))
    with pytest.raises(TypeError, match="Loaded model"):
        (VQR if kind is VQC else VQC).from_dill(tmp_path / "model")


def sample(classifier=VQC, regressor=VQR):
    return [made(classifier, output_shape=3).fit(X, THREE), made(regressor).fit(X, TARGETS)]


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
def test_the_stored_sample_is_what_qiskit_fits():
    stored, theirs = pickle.loads(STORED.read_bytes()), sample(algorithms.VQC, algorithms.VQR)
    for models in stored, copy.deepcopy(stored), dill.copy(stored):
        assert models[0].predict(NEW).tolist() == theirs[0].predict(NEW).tolist()
        for pair in zip(models, theirs, strict=True):
            assert_same_fit(*pair)


@pytest.mark.parametrize("module", [pickle, dill])
def test_a_pickle_names_only_public_modules_and_a_later_one_is_refused(module, monkeypatch):
    models = sample()
    words = {word for _, word, _ in pickletools.genops(module.dumps(models)) if isinstance(word, str)}
    assert {word for word in words if word.startswith("qumat_qdp")} == {"qumat_qdp", "qumat_qdp.qiskit"}
    for one in models:
        with monkeypatch.context() as later:
            later.setattr("qumat_qdp._pickles.FORMAT_VERSION", 99)
            data = module.dumps(one)
        with pytest.raises(QdpError, match="format version 99"):
            module.loads(data)


if __name__ == "__main__":
    Path(sys.argv[1]).write_bytes(pickle.dumps(sample()))
