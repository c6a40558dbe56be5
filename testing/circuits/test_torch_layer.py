"""`QuantumLayer` as a torch module."""

import copy
import io
import math
import pickle
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from circuits import oracle
from circuits.models import assert_close, reference_model, two_blocks
from qumat_qdp import Circuit, InvalidInputError, QdpError, weights
from qumat_qdp.torch import QuantumLayer

OBSERVABLES = [{"X0": 1.0}, {"Z0 Y1": 0.5, "I": -2.0}]
WEIGHTS = {"a": [0.5, -1.25], "b": [[2.0, 0.75]]}
X = torch.tensor([[0.25, 0.5], [-1.0, 2.0], [3.0, 0.0], [1.5, -0.75]], dtype=torch.float64)


def sample():
    layer = QuantumLayer(two_blocks(), OBSERVABLES, precision="float64", check=False)
    layer.load_state_dict({name: torch.tensor(block) for name, block in WEIGHTS.items()})
    return layer


def assert_is_the_sample(layer, device="cpu"):
    assert (layer.circuit, layer.observables) == (two_blocks(), OBSERVABLES)
    assert_close(layer(X.float().to(device)), oracle.expectation(two_blocks(), X, OBSERVABLES, WEIGHTS), 1e-12)


def test_parameters_start_uniform():
    torch.manual_seed(0)
    ((name, block),) = QuantumLayer(Circuit(1).ry(weights(50, 100, name="theta")[0, 0], 0)).named_parameters()
    assert (name, block.shape, block.dtype) == ("theta", (50, 100), torch.float32)
    quantiles = block.detach().flatten().sort().values
    assert 0 <= quantiles[0] <= quantiles[-1] < 2 * math.pi
    assert_close(quantiles, torch.linspace(0, 2 * math.pi, 5000), 0.15)


def test_moving_and_casting(backend):
    assert_is_the_sample(sample().to(backend, torch.bfloat16), backend)
    layer, x = QuantumLayer(reference_model(2, 1)).to(backend), X.float().to(backend)
    assert (layer(x).dtype, layer.double()(x).dtype) == (torch.float32, torch.float64)


def test_a_layer_without_rows_finds_a_ground_state(backend):
    layer = QuantumLayer(Circuit(1).ry(weights(1)[0], 0), [{"X0": 3, "Z0": 4}]).to(backend)
    torch.nn.init.zeros_(layer.weights)
    optimizer = torch.optim.SGD(layer.parameters(), 0.2)
    for _ in range(20):
        optimizer.zero_grad()
        layer().backward()
        optimizer.step()
    assert_close(layer(), [[-5]], 1e-5)


def test_the_layer_keeps_its_own_circuit_and_observables():
    circuit, observables = two_blocks(), copy.deepcopy(OBSERVABLES)
    layer = QuantumLayer(circuit, observables, precision="float64")
    layer.load_state_dict(sample().state_dict())
    for changed in (circuit, layer.circuit):
        changed.h(0)
    for changed in (observables, layer.observables):
        changed[0]["X0"] = 5
    assert_is_the_sample(layer)
    assert_is_the_sample(copy.deepcopy(layer))


def test_copies_are_whole_and_independent(backend):
    layer, file = sample().to(backend), io.BytesIO()
    assert list(layer.state_dict()) == ["a", "b"]
    torch.save(layer, file)
    file.seek(0)
    copies = copy.deepcopy(layer), pickle.loads(pickle.dumps(layer)), torch.load(file, weights_only=False)
    layer.reset_parameters()
    for other in copies:
        assert_is_the_sample(other, backend)


def test_the_committed_pickle_opens():
    layer = pickle.loads((Path(__file__).parents[1] / "data" / "layer-v2.pickle").read_bytes())
    assert_is_the_sample(layer)
    assert layer.check is False


def test_the_committed_pickle_of_probabilities_opens():
    layer = pickle.loads((Path(__file__).parents[1] / "data" / "layer-v3.pickle").read_bytes())
    assert_close(layer(X), oracle.probabilities(two_blocks(), X, [1, 0], WEIGHTS), 1e-12)


def test_a_later_format_is_refused():
    with pytest.raises(QdpError, match="upgrade QDP"):
        QuantumLayer.__new__(QuantumLayer).__setstate__({**sample().__getstate__(), "_format_version": 99})


@pytest.mark.parametrize("name", ["forward", "training", "check", "circuit"])
def test_a_name_that_a_module_needs_is_refused(name):
    with pytest.raises(InvalidInputError, match=f"parameter named '{name}'"):
        QuantumLayer(Circuit(1).ry(weights(1, name=name)[0], 0))


def test_misshapen_parameters_are_refused():
    with pytest.raises(InvalidInputError, match=r"'b' must have the shape \(1, 2\)"):
        torch.func.functional_call(sample(), {"b": torch.ones(2, 1)}, X)


RANK = """
import pathlib, sys, torch, torch.distributed.nn  # examples/ddp_training.py says why.
folder, rank = sys.argv[1], int(sys.argv[2])
layer, x = torch.load(f"{folder}/inputs.pt", weights_only=False)
torch.distributed.init_process_group("gloo", init_method=f"file://{folder}/store", rank=rank, world_size=2)
if rank:
    layer.reset_parameters()
model = torch.nn.parallel.DistributedDataParallel(layer)
for _ in range(2):
    model.zero_grad()
    model(x[rank::2]).square().mean().backward()
torch.save([layer.a.grad, layer.b.grad], f"{folder}/{rank}.pt")
del model  # It would keep gloo's threads alive, and they can abort the process at exit.
torch.distributed.destroy_process_group()
assert not any("gloo" in name.read_text() for name in pathlib.Path("/proc/self/task").glob("*/comm"))
"""


def test_two_ranks_get_the_whole_batch_s_gradient(backend, tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    layer, x = sample().to(backend), X.to(backend)
    torch.save((layer, x), tmp_path / "inputs.pt")
    ranks = [subprocess.Popen([sys.executable, "-c", RANK, tmp_path, str(rank)]) for rank in range(2)]
    try:
        assert [rank.wait(200) for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.kill()
    layer(x).square().mean().backward()
    for rank in range(2):
        torch.testing.assert_close(torch.load(tmp_path / f"{rank}.pt"), [layer.a.grad, layer.b.grad])


def test_resetting_draws_only_the_circuit_s_weights():
    layer = QuantumLayer(Circuit(1).ry(weights(1)[0], 0))
    layer.head = torch.nn.Linear(1, 1)
    torch.nn.init.constant_(layer.weights, -1)
    torch.nn.init.constant_(layer.head.weight, -1)
    layer.reset_parameters()
    assert layer.head.weight.item() == -1 < layer.weights.item()
