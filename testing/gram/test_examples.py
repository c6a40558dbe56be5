"""The examples learn the digits far better than chance, which is 0.1."""

import re
import runpy
import sys
from pathlib import Path

import matplotlib.image
import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def accuracies(backend, tmp_path, monkeypatch, capsys):
    def run(name, *arguments):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", [name, "--backend", backend, *arguments])
        runpy.run_path(str(EXAMPLES / name), run_name="__main__")
        return [float(figure) for figure in re.findall(r"accuracy (\d\.\d+)", capsys.readouterr().out)]

    return run


def test_quantum_kernel_svm(accuracies):
    quantum, classical = accuracies("quantum_kernel_svm.py")
    assert min(quantum, classical) > 0.9
    assert matplotlib.image.imread("kernel.png").std() > 0.1


def test_variational_classifier(accuracies):
    assert accuracies("variational_classifier.py", "--epochs", "3")[-1] > 0.7
