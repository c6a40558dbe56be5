"""Pickles of every format version open, and give what they gave when they were written.

data/pickles/N holds the samples of version N. To write those of a new version with the installed build:

    python testing/test_pickles.py testing/data/pickles/N
"""

import copy
import functools
import io
import os
import pickle
import subprocess
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import sklearn.svm
import torch

import qumat_qdp as qdp
from qumat_qdp import feature_maps as maps

SAMPLES = Path(__file__).parent / "data" / "pickles"
X = np.sin(np.arange(1, 41) ** 2).reshape(10, 4)
CLASSES = np.arange(10) % 2
CSV = "a;b;kind\n3,0;4,0;oak\n;2,5;elm\n1,5;-2,0;ash\n7,0;1,0;oak\n0,5;0,5;yew\n"
CSV_OPTIONS = {"label": "kind", "delimiter": ";", "decimal": ",", "null_handling": "fill_zero"}

pytestmark = pytest.mark.filterwarnings("ignore:Trying to unpickle estimator")


def array_loader():
    loader = qdp.QuantumDataLoader(num_qubits=4, batch_size=2, encoding_method=maps.ZFeatureMap(reps=3), seed=7)
    return loader.device("cpu").dtype("float64").shuffle().set_epoch(2).shard(1, 2).source_array(X, np.arange(10))


def file_loader(streaming):
    loader = qdp.QuantumDataLoader(num_qubits=1, batch_size=2).device("cpu").shuffle().set_epoch(1)
    # A loader keeps its file's absolute path, which must not be one of the writer's machine.
    with mock.patch("os.getcwd", return_value="."):
        return loader.source_file("rows.csv", streaming, **CSV_OPTIONS)


def fitted_svc():
    kernel = qdp.FidelityKernel(4, maps.ZZFeatureMap(reps=1), 0.5, precision="float64", backend="cpu")
    return sklearn.svm.SVC(kernel=kernel).fit(X, CLASSES)


def model():
    return torch.nn.Sequential(torch.nn.Linear(4, 3).double(), qdp.torch.StateEncoder(3, maps.IQPEmbedding(2)))


def epoch(batches):
    """The states and the labels of an epoch, and each batch's length."""
    states, labels = zip(*(batch if isinstance(batch, tuple) else (batch, []) for batch in batches), strict=True)
    assert len(states) == len(batches)
    return [np.concatenate(states), np.concatenate(labels).astype(str), [len(batch) for batch in states]]


def encoding(x, qubits):
    return lambda method: [qdp.QdpEngine(0, "float64", "cpu").encode(x, qubits, method), repr(method)]


def decisions(svc):
    # scikit-learn's own private state need not serve its other versions.
    return [svc.kernel(X[::-1] / 2, X[svc.support_]) @ svc.dual_coef_[0] + svc.intercept_, repr(svc.kernel)]


def table_values(table):
    return [table.features, table.labels.astype(str), table.columns]


def timed_rows(benchmark):
    result = benchmark.run_throughput()
    return [round(result.duration_sec * result.vectors_per_sec)]


# How each sample is made, and the arrays that it gives.
KINDS = {
    "engine": (lambda: qdp.QdpEngine(0, "float64", "cpu"), lambda engine: [engine.encode(X, 2), repr(engine)]),
    "AmplitudeEmbedding": (lambda: maps.AmplitudeEmbedding(pad_with=0.5j), encoding(X, 3)),
    "AngleEmbedding": (lambda: maps.AngleEmbedding(rotation="Y"), encoding(X, 4)),
    "BasisEmbedding": (maps.BasisEmbedding, encoding(X > 0, 4)),
    "IQPEmbedding": (lambda: maps.IQPEmbedding(n_repeats=2, pattern=[(0, 2), (1, 3)]), encoding(X, 4)),
    "RawFeatureVector": (maps.RawFeatureVector, encoding(X, 2)),
    "ZFeatureMap": (lambda: maps.ZFeatureMap(reps=3, alpha=1.5), encoding(X, 4)),
    "ZZFeatureMap": (lambda: maps.ZZFeatureMap(reps=4, entanglement="circular", alpha=0.7), encoding(X, 4)),
    "synthetic_loader": (lambda: qdp.QuantumDataLoader(0, 2, 3, 2, "angle", 5).device("cpu"), epoch),
    "array_loader": (array_loader, epoch),
    "file_loader": (lambda: file_loader(False), epoch),
    "stream_loader": (lambda: file_loader(True), epoch),
    "array_dataset": (lambda: array_loader().as_torch_dataset(), epoch),
    "file_dataset": (lambda: file_loader(False).as_torch_dataset(), epoch),
    "table": (lambda: qdp.read("rows.csv", **CSV_OPTIONS), table_values),
    "reader": (lambda: functools.partial(qdp.read, **CSV_OPTIONS), lambda read: table_values(read("rows.csv"))),
    "gram": (lambda: functools.partial(qdp.gram, num_qubits=2, backend="cpu"), lambda gram: [gram(X)]),
    "benchmark": (lambda: qdp.QdpBenchmark().qubits(2).batches(3, 5).warmup(1).device("cpu"), timed_rows),
    "results": (lambda: [qdp.ThroughputResult(0.5, 30.0), qdp.LatencyResult(0.25, 4.0)], lambda both: [repr(both)]),
    "svc": (fitted_svc, decisions),
    "model": (model, lambda model: [model(torch.tensor(X)).detach(), repr(model[1])]),
}


@pytest.fixture(autouse=True)
def _beside_the_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("rows.csv").write_text(CSV)


@pytest.mark.parametrize("name", KINDS)
@pytest.mark.parametrize("version", ["1", "2", "3"])
@pytest.mark.filterwarnings("error::UserWarning:qumat_qdp")
def test_a_stored_pickle_gives_what_it_gave(version, name):
    stored = pickle.loads((SAMPLES / version / f"{name}.pickle").read_bytes())
    for value in stored, copy.deepcopy(stored), pickle.loads(pickle.dumps(stored)):
        with np.load(SAMPLES / version / "results.npz") as results:
            for index, actual in enumerate(map(np.asarray, KINDS[name][1](value))):
                expected = results[f"{name}.{index}"]
                if expected.dtype.kind in "fc":
                    tolerance = 100 * np.finfo(expected.dtype).eps
                    np.testing.assert_allclose(actual, expected, tolerance, tolerance, strict=True)
                else:
                    np.testing.assert_array_equal(actual, expected, strict=True)


def named_modules(data):
    modules = set()

    class Recorder(pickle.Unpickler):
        def find_class(self, module, name):
            modules.add(module)
            return super().find_class(module, name)

    Recorder(io.BytesIO(data)).load()
    return modules


@pytest.mark.parametrize("name", KINDS)
def test_a_new_pickle_names_only_public_modules(name):
    for value in KINDS[name][0](), pickle.loads((SAMPLES / "1" / f"{name}.pickle").read_bytes()):
        ours = {module for module in named_modules(pickle.dumps(value)) if module.startswith("qumat_qdp")}
        assert ours
        assert ours <= {"qumat_qdp", "qumat_qdp.feature_maps", "qumat_qdp.torch"}


@pytest.mark.parametrize("name", ["array_loader", "table", "benchmark"])
def test_a_pickle_of_a_later_version_is_refused(name, monkeypatch):
    with monkeypatch.context() as later:
        later.setattr("qumat_qdp._pickles.FORMAT_VERSION", 99)
        data = pickle.dumps(KINDS[name][0]())
    with pytest.raises(qdp.QdpError, match=r"format version 99.* upgrade"):
        pickle.loads(data)


def test_old_pickles_open_in_a_fresh_process_without_torch_or_their_files():
    os.remove("rows.csv")
    paths = [SAMPLES / "1" / f"{name}.pickle" for name in ("results", "file_loader", "table", "engine")]
    program = """
import pickle, sys
print(*(type(pickle.load(open(path, "rb"))).__name__ for path in sys.argv[1:]), "torch" in sys.modules)
"""
    printed = subprocess.check_output([sys.executable, "-c", program, *paths], text=True)
    assert printed == "list QuantumDataLoader Table QdpEngine False\n"


@pytest.mark.parametrize("version", ["1", "2", "3"])
def test_a_dataset_opens_without_its_file(version):
    os.remove("rows.csv")
    dataset = pickle.loads((SAMPLES / version / "file_dataset.pickle").read_bytes())
    with pytest.raises(FileNotFoundError, match=r"rows\.csv"):
        iter(dataset)


def write_samples(folder):
    folder.mkdir(parents=True)
    os.chdir(folder)
    Path("rows.csv").write_text(CSV)
    results = {}
    for name, (make, give) in KINDS.items():
        value = make()
        Path(f"{name}.pickle").write_bytes(pickle.dumps(value))
        results |= {f"{name}.{index}": np.asarray(result) for index, result in enumerate(give(value))}
    np.savez_compressed("results.npz", **results)
    os.remove("rows.csv")


if __name__ == "__main__":
    write_samples(Path(sys.argv[1]))
