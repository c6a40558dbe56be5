"""A loader as a torch dataset: in DataLoader workers, and over ranks."""

import copy
import json
import pickle
import re
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, IterableDataset

import oracle
from loader.support import SOURCES, joined, numbered, row_numbers, run_program, save_parquet, torchrun
from qumat_qdp import QuantumDataLoader

pytestmark = pytest.mark.filterwarnings("ignore:.*fork", "ignore:This DataLoader will create")


def test_states_and_labels_are_tensors_on_one_device(backend):
    x = np.random.default_rng(0).random((10, 4))
    loader = QuantumDataLoader(num_qubits=2, batch_size=4).device(backend).shuffle()
    dataset = loader.source_array(x, np.arange(10, dtype=">i8")).as_torch_dataset()
    assert isinstance(dataset, IterableDataset)
    batches = list(DataLoader(dataset, batch_size=None))
    assert len(dataset) == len(batches) == 3
    for states, labels in batches:
        assert (states.device.type, labels.device.type, labels.dtype) == (backend, backend, torch.int64)
        oracle.assert_close(states, oracle.states(x[labels.tolist()], 2, "amplitude"), "float32")


@pytest.mark.parametrize(("source", "kind"), [*((source, "rust") for source in SOURCES), ("array", "pytorch")])
@pytest.mark.parametrize(("rows", "workers"), [(10, 2), (41, 3), (3, 3)])
def test_forked_workers_share_out_the_same_batches(source, kind, rows, workers, tmp_path):
    loader = numbered(rows, 4, "cpu", source, tmp_path).backend(kind).shuffle().set_epoch(1).shard(1, 2)
    alone = row_numbers(loader)
    data = DataLoader(loader.as_torch_dataset(), None, num_workers=workers, multiprocessing_context="fork", timeout=60)
    arrange = sorted if source == "stream" else list
    assert arrange(row_numbers(data)) == arrange(alone)


def stored_by_version_1(_):
    dataset = pickle.loads((Path(__file__).parents[1] / "data" / "pickles" / "1" / "array_dataset.pickle").read_bytes())
    dataset._loader.qubits(5).encoding("basis").batches(None, 4).seed(0).shard(0, 1).source_array(np.arange(20))
    return dataset


@pytest.mark.parametrize(
    "twin", [lambda same: same, copy.deepcopy, lambda dataset: pickle.loads(pickle.dumps(dataset)), stored_by_version_1]
)
def test_set_epoch_reaches_persistent_workers(twin):
    dataset = twin(numbered(20, 4).shuffle().as_torch_dataset())
    loader = dataset._loader
    data = DataLoader(dataset, None, num_workers=2, persistent_workers=True, multiprocessing_context="fork", timeout=60)
    for epoch, holder in enumerate([loader, loader, dataset]):
        holder.set_epoch(epoch)
        assert row_numbers(data) == row_numbers(numbered(20, 4).shuffle().set_epoch(epoch))


def test_set_epoch_reaches_a_spawned_persistent_worker():
    dataset = copy.deepcopy(numbered(20, 4).shuffle().as_torch_dataset())
    data = DataLoader(dataset, None, num_workers=1, persistent_workers=True, multiprocessing_context="spawn")
    for epoch in range(2):
        dataset.set_epoch(epoch)
        assert row_numbers(data) == row_numbers(numbered(20, 4).shuffle().set_epoch(epoch))


def test_a_copy_has_an_epoch_of_its_own():
    dataset = numbered(20, 4).shuffle().set_epoch(1).as_torch_dataset()
    with torch.inference_mode():
        twin = copy.deepcopy(dataset)
    twin.set_epoch(2)
    for epoch, batches in [(1, dataset), (2, twin)]:
        assert row_numbers(batches) == row_numbers(numbered(20, 4).shuffle().set_epoch(epoch))


def test_set_epoch_works_after_a_dataset_was_made_in_inference_mode():
    loader = numbered(20, 4).shuffle()
    with torch.inference_mode():
        dataset = loader.as_torch_dataset()
    dataset.set_epoch(3)
    assert row_numbers(dataset) == row_numbers(numbered(20, 4).shuffle().set_epoch(3))


@pytest.mark.gpu
def test_a_forked_worker_refuses_cuda_and_suggests_spawn():
    loader = numbered(10, 4, "cuda")
    expected = row_numbers(loader)
    with pytest.raises(RuntimeError, match="spawn"):
        list(DataLoader(loader.as_torch_dataset(), None, num_workers=1, multiprocessing_context="fork", timeout=60))
    assert row_numbers(loader) == expected


@pytest.mark.gpu
def test_a_spawned_worker_sends_states_from_the_gpu(tmp_path):
    program = """
        import numpy as np, torch
        from qumat_qdp import QuantumDataLoader

        if __name__ == "__main__":
            loader = QuantumDataLoader(num_qubits=4, batch_size=4, encoding_method="basis").device("cuda")
            dataset = loader.source_array(np.arange(10)).as_torch_dataset()
            options = dict(num_workers=1, multiprocessing_context="spawn", persistent_workers=True, timeout=60)
            data = torch.utils.data.DataLoader(dataset, None, **options)
            print([(states.device.type, states.abs().argmax(1).tolist()) for states in data])
    """
    expected = [("cuda", [0, 1, 2, 3]), ("cuda", [4, 5, 6, 7]), ("cuda", [8, 9])]
    assert run_program(tmp_path, program).stdout.strip() == str(expected)


def test_two_ranks_with_workers_see_every_row_once(tmp_path):
    save_parquet(tmp_path / "rows.parquet", np.arange(17)[:, None], y=np.arange(17))
    program = """
        import json, pathlib, numpy as np, torch, torch.distributed as dist
        from qumat_qdp import QuantumDataLoader

        def rows(dataset, **options):
            batches = list(torch.utils.data.DataLoader(dataset, batch_size=None, **options))
            assert len(batches) == len(dataset)
            assert all(states.abs().argmax(1).equal(labels) for states, labels in batches)
            return [labels.tolist() for _, labels in batches]

        if __name__ == "__main__":
            loader = QuantumDataLoader(num_qubits=5, batch_size=4, encoding_method="basis").device("cpu").shuffle()
            dataset = loader.source_file("rows.parquet", streaming=True, label="y").as_torch_dataset()
            dist.init_process_group("gloo")
            seen = [
                rows(dataset),
                rows(dataset, num_workers=2, multiprocessing_context="fork"),
                rows(dataset, num_workers=1, multiprocessing_context="spawn"),
                rows(loader.source_array(np.arange(17), np.arange(17)).as_torch_dataset(), num_workers=2),
            ]
            pathlib.Path(f"{dist.get_rank()}.json").write_text(json.dumps(seen))
            dist.destroy_process_group()
    """
    run_program(tmp_path, program, launcher=torchrun(2))
    seen = [json.loads((tmp_path / f"{rank}.json").read_text()) for rank in (0, 1)]
    assert len(seen[0]) == 4
    for first, second in zip(*seen, strict=True):
        assert len(first) == len(second) == 3
        assert sorted(joined(first + second)) == list(range(17))


def test_a_stored_dataset_does_not_keep_the_rank_that_stored_it():
    with mock.patch.multiple(torch.distributed, is_initialized=lambda: True, get_rank=int, get_world_size=lambda: 2):
        dataset = numbered(8, 4).as_torch_dataset()
        stored = pickle.dumps(dataset)
        assert row_numbers(dataset) == row_numbers(pickle.loads(stored)) == [[0, 1, 2, 3]]
    assert row_numbers(pickle.loads(stored)) == [[0, 1, 2, 3], [4, 5, 6, 7]]


def test_the_ddp_example_learns(tmp_path):
    example = Path(__file__).parents[2] / "examples" / "ddp_training.py"
    # A thread of gloo's that outlives the program could abort it at exit.
    threads = "import glob; print(*(open(name).read() for name in glob.glob('/proc/self/task/*/comm')))"
    output = run_program(tmp_path, example.read_text() + threads, "--epochs", 3, launcher=torchrun(2)).stdout
    assert "gloo" not in output
    assert re.findall(r"(\d+) rows over 2 ranks", output) == ["1500"] * 3
    assert float(re.search(r"test accuracy ([\d.]+)", output)[1]) > 0.8
