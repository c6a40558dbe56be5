"""One of two ranks under torchrun. It saves what it got, for test_distributed.py to check."""

import json
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import torch
import torch.distributed as dist

import qumat_qdp
from qumat_qdp._gram.forms import States
from qumat_qdp.feature_maps import ZZFeatureMap

folder, backend = Path(sys.argv[1]), sys.argv[2]
dist.init_process_group("gloo")
rank, x = dist.get_rank(), np.load(folder / "x.npy")


def gram(*sides, **options):
    usual = {"num_qubits": 5, "encoding_method": ZZFeatureMap(), "max_memory": 40_000, "distributed": True}
    return qumat_qdp.gram(*sides, backend=backend, **usual | options)


def refusal(*sides, **options):
    try:
        gram(*sides, **options)
    except (qumat_qdp.QdpError, OSError) as error:
        return str(error)


def tiles_computed(**options):
    with mock.patch.object(States, "fidelities", autospec=True, side_effect=States.fidelities) as spy:
        gram(x, **options)
    return spy.call_count


report = {"shared": tiles_computed(), "alone": tiles_computed(distributed=False)}
report["different rows"] = refusal(x + rank)
circuit = qumat_qdp.Circuit(5, start="angle").ry(qumat_qdp.weights(1)[0] * qumat_qdp.features(5)[0], 0)
report["different weights"] = refusal(x, encoding_method=circuit, weights=[rank])
report["bad row"] = refusal(x * (np.nan if rank else 1))
report["no folder"] = refusal(x, out=folder / "missing" / "k.npy")
with mock.patch.object(States, "fidelities", autospec=True, side_effect=OSError("gone") if rank else States.fidelities):
    report["midway"] = refusal(x, out=folder / "old.npy")
(folder / f"report-{rank}.json").write_text(json.dumps(report))
np.savez(
    folder / f"matrices-{rank}.npz",
    square=gram(x),
    circuit=gram(x, encoding_method=circuit, weights=[2]),
    unequal_limits=gram(x, max_memory=40_000 << 3 * rank),
    tensor=gram(torch.tensor(x, device=backend), x[:17], distributed=dist.group.WORLD).cpu(),
    shots=gram(x, shots=100, seed=5, out=folder / "shots.npy"),
    unseeded=gram(x, shots=100),
    mapped=gram(x, out=folder / "k.npy"),
)
dist.destroy_process_group()
