"""The examples, run as scripts. The classifiers learn the digits far better than chance."""

import re
import runpy
import sys
from pathlib import Path

import matplotlib.image
import pytest
import torch

import oracle

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Loads an example, to be run in an empty folder with the arguments of this command line."""
    monkeypatch.chdir(tmp_path)

    def names_of(line):
        monkeypatch.setattr(sys, "argv", line.split())
        return runpy.run_path(str(EXAMPLES / sys.argv[0]))

    return names_of


def figures(label, printed):
    return [float(figure) for figure in re.findall(rf"{label} (\S+)", printed)]


def test_encode_digits(load, backend, precision, capsys):
    example = load(f"encode_digits.py --backend {backend} --precision {precision}")
    encoded, printed = example["main"](), capsys.readouterr().out
    assert tuple(encoded) == oracle.NATIVE
    for name, (x, n) in example["inputs"]().items():
        assert (len(encoded[name]), encoded[name].device.type) == (1797, backend)
        oracle.assert_close(encoded[name], oracle.states(x, n, name), precision)
    assert printed.count(f" on {backend}") == len(figures("worst error", printed)) == 6
    assert max(figures("worst error", printed)) < (2e-6 if precision == "float32" else 1e-12)


def test_quantum_kernel_svm(load, backend, capsys):
    load(f"quantum_kernel_svm.py --backend {backend}")["main"]()
    quantum, classical = figures("accuracy", capsys.readouterr().out)
    assert min(quantum, classical) > 0.9
    assert matplotlib.image.imread("kernel.png").std() > 0.1


def test_wide_kernel_svm(load, backend, capsys):
    load(f"wide_kernel_svm.py --backend {backend} --rows 400")["main"]()
    quantum, classical = figures("accuracy", capsys.readouterr().out)
    assert min(quantum, classical) > 0.95


def test_kernel_alignment(load, backend, capsys):
    load(f"kernel_alignment.py --backend {backend} --steps 50 --batch-size 100")["main"]()
    printed = capsys.readouterr().out
    (before, after), accuracies = figures("alignment", printed), figures("accuracy", printed)
    assert after > 0.6 > 0.4 > before
    assert accuracies[1] > max(accuracies[0], 0.85)
    assert matplotlib.image.imread("alignment.png").std() > 0.1


def test_variational_classifier(load, backend, capsys):
    load(f"variational_classifier.py --backend {backend} --epochs 3")["main"]()
    assert figures("accuracy", capsys.readouterr().out)[-1] > 0.7


def test_hybrid_network(load):
    pytest.importorskip("pennylane")
    before, after = map(load("hybrid_network.py")["train"], (0, 4))
    assert after["accuracy"] > 0.8 > before["accuracy"]
    assert not torch.equal(before["model"].features[0].weight, after["model"].features[0].weight)


def test_physics_informed(load, backend, capsys):
    load(f"physics_informed.py --backend {backend} --steps 60")["main"]()
    assert figures("greatest error", capsys.readouterr().out)[0] < 0.02
    assert matplotlib.image.imread("oscillator.png").std() > 0


def test_reuploading_classifier(load, backend, capsys):
    pytest.importorskip("pennylane")
    load(f"reuploading_classifier.py --backend {backend} --epochs 4 --layers 2 --pennylane-steps 4")["main"]()
    printed = capsys.readouterr().out
    assert figures("accuracy", printed)[0] > 0.8
    assert figures("by at most", printed)[0] < 1e-4
    assert re.search(rf"a step on {backend}: QDP \S+ ms, PennyLane \S+ ms", printed)


def test_jax_reuploading(load, backend, capsys):
    pytest.importorskip("optax")
    jax = pytest.importorskip("jax")
    with jax.default_device(jax.devices(backend)[0]):
        load("jax_reuploading.py --epochs 10")["main"]()
    assert figures("accuracy", capsys.readouterr().out)[0] > 0.9


def test_natural_gradient(load, backend, capsys):
    load(f"natural_gradient.py --backend {backend} --qubits 4 --steps 100")["main"]()
    plain, natural = figures("error", capsys.readouterr().out)
    assert abs(natural) < 1e-8 < 1e-3 < plain
    assert matplotlib.image.imread("natural_gradient.png").std() > 0.05


def test_noisy_classifier(load, backend, capsys):
    pytest.importorskip("qiskit")
    load(f"noisy_classifier.py --backend {backend} --epochs 8 --runs 1 --factors 1 30")["main"]()
    ideal, *as_it_is, unaware, aware = figures("accuracy", capsys.readouterr().out)
    assert min(ideal, *as_it_is) > 0.9
    assert aware > 0.85 > 0.7 > unaware
    assert matplotlib.image.imread("noisy_classifier.png").std() > 0.05


def test_kicked_ising(load, backend, capsys):
    assert load(f"kicked_ising.py --backend {backend} --points 1")["main"]() == 0
    assert figures("QDP", capsys.readouterr().out.replace(",", "")) == pytest.approx([0.9048, 0.4528, 0.0373], abs=1e-4)
    assert matplotlib.image.imread("kicked_ising.png").std() > 0.05


def test_published_table(load, backend, capsys):
    assert load(f"published_table.py --backend {backend} --features 2 4 6")["main"]() == 0
    rows = re.findall(r"^ +(\d+) +\d+  ([\d ]{14})  \2  same$", capsys.readouterr().out, re.MULTILINE)
    assert rows == [("2", "60 60 58 60 60"), ("4", "59 60 60 60 50"), ("6", "59 60 60 59 57")]
