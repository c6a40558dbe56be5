"""Programs that torch and JAX saved with an earlier release open, and give what they gave then.

They hold circuits and read-outs as text. data/exported/N has the samples of that text's version N. To write those of a
new version with the installed build, and with the oldest torch and JAX that QDP admits:

    PYTHONPATH=testing python testing/test_exported.py testing/data/exported/N
"""

import pickle
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
import torch

import qumat_qdp.jax
import qumat_qdp.torch
from circuits.generate import FORMULAS
from circuits.oracle import GATES, num_angles
from qumat_qdp import Circuit, features, weights
from qumat_qdp import feature_maps as maps

SAMPLES = Path(__file__).parent / "data" / "exported"
VERSIONS = sorted(folder.name for folder in SAMPLES.glob("*"))
X = np.sin(np.arange(1, 16, dtype=np.float32) ** 2).reshape(5, 3)
WEIGHTS = {"weights": np.cos(np.arange(6, dtype=np.float32)).reshape(2, 3), "t": np.float32(0.4)}
OBSERVABLES = ["Z0", {"X0 Y2": 0.5, "I": -1, "Z1 Y0": 2}]
ENCODINGS = (
    "amplitude",
    "iqp-z",
    maps.AngleEmbedding(rotation="Y"),
    maps.AmplitudeEmbedding(pad_with=0.5j),
    maps.IQPEmbedding(n_repeats=2, pattern=[(0, 2)]),
    maps.ZFeatureMap(reps=3, alpha=1.5),
    maps.ZZFeatureMap(reps=2, entanglement="circular", alpha=0.7),
)


def circuit(**start):
    """Every gate and function of the first version."""
    x, w, t = features(3), weights(2, 3).ravel(), weights(name="t")[()]
    angles = [formula(x[k % 3], w[k % 6]) for k, formula in enumerate(FORMULAS)] + [0.3]
    inner = Circuit(2).pauli_rotation(t, "Y0 X1").unitary([[0, 1j], [1, 0]], [1]).global_phase(x[1])
    whole = Circuit(3, **start).mcx([0, 1], 2).mcp(w[4], [2], 0)
    for k, (name, (size, _)) in enumerate(GATES.items()):
        getattr(whole, name)(*(angles[(k + j) % 16] for j in range(num_angles(name))), *np.roll(range(3), k)[:size])
    return whole.append(inner.inverse(), [2, 0], controls=[1], control_values=[0])


def noisy_circuit():
    """Every channel, field and kind of matrix of the second version."""
    x, w, t = features(3), weights(2, 3).ravel(), weights(name="t")[()]
    turn = [[[np.cos(t), 0], [0, np.sin(t)]], [[0, np.sin(t)], [np.cos(t), 0]]]
    whole = Circuit(5).prepare(x, [0, 1]).prepare([1, 2j], [2]).prepare(w[:4].reshape(2, 2), [3]).unitary(turn, [4])
    whole.readout_error(0.05, t, 1).depolarize(t, [2, 0]).pauli_error({"X0 Y2": 0.1, "Z1": w[1] ** 2})
    whole.amplitude_damp(x[0] ** 2 / 2, 0, 0.2).phase_damp(0.3, 2).relax(50, 80, 30 * t, 1, 0.1)
    whole.kraus([[[1, 0], [0, 0.8]], [[0, 0.6j], [0, 0]]], [2]).unitary(np.roll(np.eye(32), 3, 0), range(5))
    whole.append(Circuit(1).ry(w[5], 0), when={whole.measure(1): 1}).reset(1).ry(1.2, 1).cx(0, 1)
    whole.measure(1, postselect=1)
    return whole


def results(library, x, values, circuits):
    little, big, *later = circuits
    first = (
        *(library.encode(x, 3, method) for method in ENCODINGS),
        library.encode(x, little, weights=values),
        library.expectation(x, big, OBSERVABLES, weights=values),
        library.probabilities(x, big, [2, 0], weights=values),
    )
    if not later:
        return first
    # The last circuit's outcomes are certain, so that the samples do not fix how QDP draws.
    noisy, certain = later
    return (
        *first,
        library.expectation(x, noisy, [*OBSERVABLES, "M0 Z4"], weights=values),
        library.probabilities(x, noisy, [2, "M0", 3], weights=values),
        library.density_matrices(x, noisy, [4], weights=values)[:, 0],
        library.expectation(x, certain, ["Z1"], shots=8, seed=1),
        library.probabilities(x, certain, [1], shots=8, trajectories=4, seed=1),
    )


def circuits(version):
    first = circuit(start="angle"), circuit(start=maps.ZZFeatureMap(reps=1), order="big")
    return (
        first if version == "1" else (*first, noisy_circuit(), Circuit(2).rx(features(3)[0], 0).pauli_error({"X1": 1}))
    )


class Model(torch.nn.Module):
    def __init__(self, version):
        super().__init__()
        self.circuits, self.layer = circuits(version), qumat_qdp.torch.QuantumLayer(circuit(), OBSERVABLES)
        self.layer.load_state_dict({name: torch.tensor(block) for name, block in WEIGHTS.items()})

    def forward(self, x):
        return *results(qumat_qdp.torch, x, dict(self.layer.named_parameters()), self.circuits), self.layer(x)


def of_torch(model):
    x = torch.tensor(X, requires_grad=True)
    outputs = model(x)
    loss = sum((output.real * torch.arange(output.shape[1])).sum() for output in outputs)
    return [value.detach().numpy() for value in (*outputs, *torch.autograd.grad(loss, [x, *model.parameters()]))]


def of_jax(function):
    def loss(x, values):
        return sum((output.real * np.arange(output.shape[1])).sum() for output in function(x, values))

    with jax.default_device(jax.devices("cpu")[0]), jax.enable_x64(False):
        return jax.tree.leaves((function(X, WEIGHTS), jax.grad(loss, (0, 1))(X, WEIGHTS)))


def assert_stored(actual, version, name):
    with np.load(SAMPLES / version / f"{name}.npz") as stored:
        for value, expected in zip(actual, stored.values(), strict=True):
            np.testing.assert_allclose(value, expected, rtol=0, atol=1e-5 * np.abs(expected).max(), strict=True)


@pytest.mark.parametrize("version", VERSIONS)
def test_a_program_of_torch_export_gives_what_it_gave(version):
    assert_stored(of_torch(torch.export.load(SAMPLES / version / "model.pt2").module()), version, "torch")


@pytest.mark.parametrize("version", VERSIONS)
def test_a_program_of_jax_export_gives_what_it_gave(version):
    exported = jax.export.deserialize(bytearray((SAMPLES / version / "function.jax").read_bytes()))
    assert_stored(of_jax(exported.call), version, "jax")


@pytest.mark.parametrize("version", VERSIONS)
def test_a_model_that_was_pickled_whole_gives_what_it_gave(version):
    layer, *stored = pickle.loads((SAMPLES / version / "model.pickle").read_bytes())
    model = Model(version)
    assert [layer.circuit, *stored] == [model.layer.circuit, *model.circuits]
    model.layer, model.circuits = layer, stored
    assert_stored(of_torch(model), version, "torch")


def curvature(x):
    """Its program holds the text of derivatives."""
    model = Circuit(1, start="angle").ry(features(1)[0] ** 2, 0)
    return jax.jacfwd(jax.jacfwd(lambda x: qumat_qdp.jax.expectation(x[None], model).sum()))(x)


@pytest.mark.parametrize("version", VERSIONS)
def test_a_stored_derivative_gives_its_formula(version):
    exported = jax.export.deserialize(bytearray((SAMPLES / version / "derivative.jax").read_bytes()))
    with jax.default_device(jax.devices("cpu")[0]):
        result = exported.call(np.float32(0.3))
    angle = 2 * 0.3 + 0.3**2
    assert result == pytest.approx(-np.cos(angle) * 2.6**2 - 2 * np.sin(angle), abs=1e-5)


def write_samples(folder):
    folder.mkdir(parents=True)
    model = Model(folder.name)
    program = torch.export.export(model, (torch.tensor(X),))
    # The samples must not name the writer's files.
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)
        node.meta.pop("from_node", None)
    jax.config.update("jax_traceback_in_locations_limit", 0)
    torch.export.save(program, folder / "model.pt2")
    (folder / "model.pickle").write_bytes(pickle.dumps((model.layer, *model.circuits)))
    np.savez_compressed(folder / "torch.npz", *of_torch(model))

    function = jax.jit(lambda x, values: results(qumat_qdp.jax, x, values, model.circuits))
    unchecked = [jax.export.DisabledSafetyCheck.custom_call("qumat_qdp_run")]
    exported = jax.export.export(function, platforms=["cpu"], disabled_checks=unchecked)(X, WEIGHTS)
    (folder / "function.jax").write_bytes(exported.serialize(vjp_order=1))
    np.savez_compressed(folder / "jax.npz", *of_jax(function))
    exported = jax.export.export(jax.jit(curvature), platforms=["cpu"], disabled_checks=unchecked)(np.float32(0))
    (folder / "derivative.jax").write_bytes(exported.serialize())


if __name__ == "__main__":
    write_samples(Path(sys.argv[1]))
