"""Each pass over a shuffled loader is the next epoch, however the pass is made. The reference is `set_epoch`."""

import copy
import itertools
import json
import pickle
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from torch.utils.data import DataLoader, IterableDataset

from loader.support import SOURCES, joined, numbered, row_numbers, run_program, torchrun
from qumat_qdp import InvalidInputError

pytestmark = pytest.mark.filterwarnings("ignore:.*fork", "ignore:This DataLoader will create")


def shuffled(rank=0, ranks=1):
    return numbered(96, 4).shuffle().shard(rank, ranks)


def epochs(*numbers, rank=0, ranks=1):
    return [row_numbers(shuffled(rank, ranks).set_epoch(number)) for number in numbers]


def passes(batches, count):
    return [row_numbers(batches) for _ in range(count)]


def in_workers(dataset, workers=2, **options):
    return DataLoader(dataset, None, num_workers=workers, multiprocessing_context="fork", timeout=60, **options)


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("kind", ["rust", "pytorch"])
def test_each_pass_is_the_next_epoch(backend, source, kind, tmp_path):
    loader = numbered(96, 4, backend, source, tmp_path).backend(kind).shuffle()
    seen = passes(loader, 2) + passes(loader.as_torch_dataset(), 1) + passes(loader.as_torch_dataset(), 1)
    assert seen == epochs(0, 1, 2, 3)
    assert len({tuple(joined(batches)) for batches in seen}) == 4


def test_set_epoch_fixes_the_order_and_seed_restarts_the_count():
    loader = shuffled()
    assert passes(loader, 2) + passes(loader.seed(0), 2) + passes(loader.set_epoch(0), 2) == epochs(0, 1, 0, 1, 0, 0)


def test_a_pass_counts_if_it_is_shuffled_and_asked_for_a_batch():
    loader = shuffled()
    iter(loader), len(loader), loader.state_dict(), list(loader.shuffle(False))
    loader.shuffle()
    assert [row_numbers([next(iter(loader))]) for _ in range(6)] == [batches[:1] for batches in epochs(*range(6))]


@pytest.mark.parametrize("ranks", [1, 2])
def test_passes_side_by_side_are_different_epochs(ranks):
    loader = shuffled(0, ranks)
    side_by_side = list(map(row_numbers, zip(*zip(loader, loader, loader, strict=True), strict=True)))
    assert side_by_side + passes(loader, 1) == epochs(0, 1, 2, 3, ranks=ranks)


def test_threads_take_different_epochs():
    loader = shuffled()
    with ThreadPoolExecutor(4) as threads:
        assert sorted(threads.map(row_numbers, [loader] * 16)) == sorted(epochs(*range(16)))


@pytest.mark.parametrize("twin", [copy.copy, copy.deepcopy, lambda loader: pickle.loads(pickle.dumps(loader))])
def test_a_copy_goes_on_counting_by_itself(twin):
    loader = shuffled()
    list(in_workers(loader.as_torch_dataset()))
    assert passes(in_workers(twin(loader).as_torch_dataset()), 2) + passes(loader, 1) == epochs(1, 2, 1)
    assert passes(twin(loader.set_epoch(0)), 2) == epochs(0, 0)


def test_stored_loaders_count_unless_their_epoch_was_set():
    data = Path(__file__).parents[1] / "data"
    assert passes(pickle.loads((data / "loader-passes-v2.pickle").read_bytes()), 2) == epochs(2, 3)
    for version, (name, numbers) in itertools.product("12", [("synthetic_loader", (0, 1)), ("array_loader", (2, 2))]):
        loader = pickle.loads((data / "pickles" / version / f"{name}.pickle").read_bytes())
        loader.qubits(7).encoding("basis").batches(None, 4).seed(0).shard(0, 1).shuffle().source_array(range(96))
        assert passes(loader, 2) == epochs(*numbers)


@pytest.mark.parametrize("persistent", [False, True])
@pytest.mark.parametrize("ranks", [1, 2])
def test_workers_agree_on_each_pass(persistent, ranks):
    loader = shuffled(0, ranks)
    data = in_workers(loader.as_torch_dataset(), 3, persistent_workers=persistent)
    seen = passes(data, 2) + passes(loader, 1) + passes(in_workers(loader.as_torch_dataset()), 1) + passes(data, 1)
    assert seen == epochs(0, 1, 2, 3, 4, ranks=ranks)


class Wrapper(IterableDataset):
    def __init__(self, batches):
        self.batches = batches

    def __iter__(self):
        yield from self.batches


def delay_worker_0(worker):
    time.sleep(0.2 if worker == 0 else 0)


def delay_worker_1(worker):
    time.sleep(0.2 * worker)


@pytest.mark.parametrize("persistent", [False, True])
def test_workers_agree_after_a_pass_that_one_never_began_though_torch_is_seeded_alike(persistent):
    data = in_workers(Wrapper(shuffled().as_torch_dataset()), persistent_workers=persistent)
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        data.worker_init_fn = delay_worker_1
        next(iter(data))
        data.worker_init_fn = delay_worker_0
        assert [(torch.manual_seed(0), row_numbers(data))[1] for _ in range(2)] == epochs(1, 2)


def test_data_loaders_side_by_side_are_different_epochs():
    data = in_workers(shuffled().as_torch_dataset())
    assert sorted(map(row_numbers, zip(*zip(data, data, strict=True), strict=True))) == sorted(epochs(0, 1))


def test_a_loader_in_another_dataset_s_worker_counts():
    assert passes(in_workers(Wrapper(shuffled().backend("pytorch")), 1), 2) == epochs(0, 1)


@pytest.mark.parametrize("method", ["spawn", "forkserver"])
def test_spawned_workers_agree(method):
    dataset = shuffled().as_torch_dataset()
    data = DataLoader(dataset, None, num_workers=2, multiprocessing_context=method, persistent_workers=True)
    assert passes(dataset, 1) + passes(data, 2) + passes(dataset, 1) == epochs(0, 1, 2, 3)


def test_ranks_agree_when_one_looks_at_a_batch():
    first, second = shuffled(0, 2), shuffled(1, 2)
    looks = [iter(first), iter(first)]
    next(looks[0])
    for epoch, taken in enumerate([None, 12, None]):
        next(iter(second))
        ours, theirs = row_numbers(itertools.islice(first, taken)), row_numbers(second)
        assert ours == epochs(epoch, ranks=2)[0][:taken]
        assert [theirs] == epochs(epoch, rank=1, ranks=2)


@pytest.mark.parametrize("taken", [2, 11])
def test_a_shard_refuses_to_guess_after_a_pass_was_left(taken):
    loader = shuffled(0, 2)
    batches = iter(loader)
    for _ in range(taken):
        next(batches)
    next(iter(loader))
    for again in loader, in_workers(loader.as_torch_dataset()):
        with pytest.raises(InvalidInputError, match=r"left early.* set_epoch"):
            list(again)
    assert passes(loader.set_epoch(1), 1) == epochs(1, ranks=2)


def test_a_shard_refuses_to_give_its_first_batch_for_ever():
    loader = shuffled(0, 2)
    for _ in range(4):
        next(iter(loader))
    with pytest.raises(InvalidInputError, match=r"4 passes took one batch each.* set_epoch"):
        iter(loader)
    assert passes(loader.set_epoch(1), 1) == epochs(1, ranks=2)


@pytest.mark.parametrize("persistent", [False, True])
def test_a_shard_s_workers_refuse_to_guess_after_a_pass_was_left(persistent):
    dataset = shuffled(0, 2).as_torch_dataset()
    data = in_workers(dataset, persistent_workers=persistent)
    next(iter(data))
    with pytest.raises(InvalidInputError, match=r"left early.* set_epoch"):
        list(data)
    dataset.set_epoch(1)
    next(iter(data))
    assert passes(data, 1) == epochs(1, ranks=2)


def test_processes_that_are_given_one_dataset_count_apart(tmp_path):
    program = """
        import json, multiprocessing, pathlib, torch
        from qumat_qdp import QuantumDataLoader

        def run(dataset, name):
            data = torch.utils.data.DataLoader(dataset, None, num_workers=2, multiprocessing_context="fork")
            seen = [[states.abs().argmax(1).tolist() for states in batches] for batches in (data, dataset, data)]
            pathlib.Path(name).write_text(json.dumps(seen))

        if __name__ == "__main__":
            loader = QuantumDataLoader(num_qubits=7, batch_size=4, encoding_method="basis").device("cpu").shuffle()
            dataset = loader.source_array(range(96)).as_torch_dataset()
            list(dataset)
            for method in "fork", "spawn":
                process = multiprocessing.get_context(method).Process(target=run, args=(dataset, method))
                process.start()
                process.join()
            run(dataset, "parent")
    """
    run_program(tmp_path, program)
    for name in "fork", "spawn", "parent":
        assert json.loads((tmp_path / name).read_text()) == epochs(1, 2, 3)


def test_two_ranks_of_a_process_group_agree(tmp_path):
    program = """
        import json, pathlib, torch, torch.distributed as dist
        from qumat_qdp import QuantumDataLoader

        loader = QuantumDataLoader(num_qubits=7, batch_size=4, encoding_method="basis").device("cpu").shuffle()
        dataset = loader.source_array(range(96)).as_torch_dataset()
        dist.init_process_group("gloo")
        if dist.get_rank() == 0:
            next(iter(dataset)), list(loader)
        data = torch.utils.data.DataLoader(dataset, None, num_workers=2, multiprocessing_context="fork")
        seen = [[states.abs().argmax(1).tolist() for states in batches] for batches in (dataset, data, data)]
        pathlib.Path(f"{dist.get_rank()}.json").write_text(json.dumps(seen))
        dist.destroy_process_group()
    """
    run_program(tmp_path, program, launcher=torchrun(2))
    for rank in 0, 1:
        assert json.loads((tmp_path / f"{rank}.json").read_text()) == epochs(0, 1, 2, rank=rank, ranks=2)
