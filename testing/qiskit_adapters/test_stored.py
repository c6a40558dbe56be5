"""Pickles and dill files of the stand-ins. To write the sample of a new format version:

cd testing && python -m qiskit_adapters.test_stored data/qiskit-vN.pickle
"""

import copy
import pickle
import pickletools
import sys
from pathlib import Path

import numpy as np
import pytest

pytest.importorskip("qiskit_machine_learning")

import dill
from qiskit.circuit import Measure
from qiskit.circuit.library import CXGate, real_amplitudes, zz_feature_map
from qiskit.providers import QubitProperties
from qiskit.quantum_info import Pauli
from qiskit.transpiler import InstructionProperties, Target
from qiskit_machine_learning.algorithms import QSVC, VQC, NeuralNetworkClassifier
from qiskit_machine_learning.optimizers import COBYLA

from qiskit_adapters.support import assert_close, classes, model, random
from qumat_qdp import QdpError
from qumat_qdp.qiskit import Estimator, EstimatorQNN, QuantumKernel, Sampler, SamplerQNN

DATA = Path(__file__).parents[1] / "data"
X, W = np.array([[0.1, 0.7], [1.2, 0.4]]), np.array([0.3, -0.5, 0.9, 1.6])


def sample():
    parts = model()
    kernel = QuantumKernel(feature_map=parts["circuit"].reverse_ops(), training_parameters=parts["weight_params"])
    kernel.assign_training_parameters(W)
    return [
        Estimator(default_precision=0.25, seed=3, backend="cpu"),
        Sampler(16, 4, backend="cpu", dtype="float32"),
        kernel,
        EstimatorQNN(**parts, observables=[Pauli("XZ"), Pauli("IY")], input_gradients=True),
        SamplerQNN(**parts),
        SamplerQNN(**parts, interpret=int.bit_count, output_shape=3),
    ]


def noisy_sample():
    parts, target = model(), Target(qubit_properties=[QubitProperties(5e-5, 7e-5)] * 2)
    target.add_instruction(CXGate(), {(0, 1): InstructionProperties(duration=4e-6, error=0.1)})
    target.add_instruction(Measure(), {(1,): InstructionProperties(error=0.05)})
    estimator = Estimator(noise=target, options={"default_precision": 0.25, "run_options": {"seed_simulator": 3}})
    sampler = Sampler(None, noise=target, backend="cpu")
    kernel = QuantumKernel(feature_map=zz_feature_map(2), sampler=sampler, evaluate_duplicates="all")
    networks = EstimatorQNN(**parts, estimator=estimator), SamplerQNN(**parts, sampler=sampler)
    return [estimator, Sampler(16, 4, noise=target, trajectories=8), kernel, *networks]


def results(estimator, sampler, kernel, *networks):
    qc, values = model()["circuit"], np.r_[X[0], W]
    arrays = [
        estimator.run([(qc, "ZX", values)]).result()[0].data.evs,
        kernel.evaluate(X),
        *(array for network in networks for array in (network.forward(X, W), *network.backward(X, W))),
    ]
    return np.concatenate([array for array in arrays if array is not None], axis=None)


def draws(sampler):
    qc = model()["circuit"].measure_all(inplace=False)
    return sampler.run([(qc, np.r_[X[0], W])]).result()[0].data.meas


def test_the_stored_sample_gives_what_it_gave():
    stored, expected = pickle.loads((DATA / "qiskit-v2.pickle").read_bytes())
    # It also holds 16 shots that NumPy drew.
    expected = np.delete(expected, range(1, 17))
    for objects in stored, sample(), copy.deepcopy(stored), pickle.loads(pickle.dumps(stored)), dill.copy(stored):
        assert_close(results(*objects), expected, 1e-10)
        assert draws(objects[1]) == draws(Sampler(16, 4, backend="cpu", dtype="float32"))


def test_the_stored_noisy_sample_gives_what_it_gave():
    stored, expected = pickle.loads((DATA / "qiskit-v3.pickle").read_bytes())
    for objects in stored, noisy_sample(), dill.copy(stored):
        assert_close(results(*objects), expected, 1e-10)
        assert draws(objects[1]) == draws(noisy_sample()[1])


def test_a_network_uses_the_shots_of_a_stored_sampler():
    sampler = pickle.loads((DATA / "qiskit-v2.pickle").read_bytes())[0][1]
    counts = 16 * SamplerQNN(**model(), sampler=sampler).forward(X, W)
    assert_close(counts, np.round(counts))


@pytest.mark.parametrize("module", [pickle, dill])
def test_a_pickle_names_only_public_modules_and_a_later_one_is_refused(module, monkeypatch):
    objects, noisy = sample(), noisy_sample()
    results(*objects), results(*noisy)
    words = {word for _, word, _ in pickletools.genops(module.dumps(objects + noisy)) if isinstance(word, str)}
    assert {word for word in words if word.startswith("qumat_qdp")} == {"qumat_qdp", "qumat_qdp.qiskit"}
    for one in objects[:2]:
        with monkeypatch.context() as later:
            later.setattr("qumat_qdp._pickles.FORMAT_VERSION", 99)
            data = module.dumps(one)
        with pytest.raises(QdpError, match="format version 99"):
            module.loads(data)


def test_fitted_models_are_saved_with_dill(tmp_path):
    x, options = random(6, 2), {"optimizer": COBYLA(6), "initial_point": W}
    for fitted, method in [
        (QSVC(quantum_kernel=sample()[2]), "decision_function"),
        (VQC(ansatz=real_amplitudes(2, reps=1), sampler=Sampler(seed=1), **options), "predict_proba"),
        (
            NeuralNetworkClassifier(SamplerQNN(**model(), interpret=lambda k: k % 2, output_shape=2), **options),
            "predict_proba",
        ),
    ]:
        fitted.fit(x, classes(x)).to_dill(tmp_path / "model")
        assert_close(*(getattr(one, method)(X) for one in (type(fitted).from_dill(tmp_path / "model"), fitted)))


if __name__ == "__main__":
    Path(sys.argv[1]).write_bytes(pickle.dumps((noisy_sample(), results(*noisy_sample()).tolist())))
