"""state_dict and load_state_dict: by hand, and through torchdata's StatefulDataLoader."""

import copy
import io
import itertools
import json
import pickle
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

import oracle
from loader.support import SOURCES, all_states, joined, numbered, row_numbers, run_program, torchrun
from qumat_qdp import InvalidInputError, QdpError, QuantumDataLoader

pytestmark = pytest.mark.filterwarnings("ignore:.*fork", "ignore:This DataLoader will create", "ignore:.*set_vital")


def state_after(batches, count):
    iterator = iter(batches)
    for _ in range(count):
        next(iterator)
    return batches.state_dict()


def loaded(batches, state):
    batches.load_state_dict(state)
    return batches


@pytest.mark.parametrize("kind", ["rust", "pytorch"])
@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("shuffle", [False, True])
def test_the_remaining_batches_come_once_and_in_order(backend, kind, source, shuffle, tmp_path):
    first = numbered(37, 4, backend, source, tmp_path).backend(kind).shuffle(shuffle).seed(5).shard(1, 2)

    def fresh():
        return copy.deepcopy(first)

    whole = row_numbers(fresh().set_epoch(3))
    assert len(whole) == 5
    for done in range(6):
        resumed = loaded(fresh(), json.loads(json.dumps(state_after(fresh().set_epoch(3), done))))
        assert row_numbers(resumed) == whole[done:]
        assert (row_numbers(resumed), len(resumed)) == (row_numbers(fresh().set_epoch(4)), 5)


@pytest.mark.parametrize("kind", ["rust", "pytorch", "no native module"])
def test_synthetic_rows_resume(kind):
    def fresh():
        loader = QuantumDataLoader(num_qubits=3, batch_size=4, total_batches=6, seed=2).device("cpu").shuffle()
        return loader.backend("rust" if kind == "rust" else "pytorch")

    failure = ImportError("gone") if kind == "no native module" else None
    with mock.patch("qumat_qdp._loader.epochs.native_failure", return_value=failure):
        state = state_after(fresh(), 2)
        np.testing.assert_array_equal(all_states(loaded(fresh(), state)), all_states(fresh())[8:])
    if failure:
        with pytest.raises(InvalidInputError, match="native module"):
            fresh().load_state_dict(state)


def test_a_stream_of_several_shuffle_buffers_resumes(tmp_path):
    rows = 2_300_000
    x = np.arange(rows, dtype=np.int32)[:, None]
    np.save(tmp_path / "x.npy", x)
    np.savez_compressed(tmp_path / "one block.npz", np.zeros_like(x))

    def fresh(name="x.npy"):
        loader = QuantumDataLoader(batch_size=100_000).device("cpu").rows_only().shuffle()
        return loader.source_file(tmp_path / name, streaming=True)

    whole = torch.cat(list(fresh())).ravel()
    assert whole.sort().values.equal(torch.arange(rows, dtype=torch.int32))
    state = state_after(fresh(), 12)
    assert torch.cat(list(loaded(fresh(), state))).ravel().equal(whole[1_200_000:])
    with pytest.raises(InvalidInputError, match="saved differently"):
        fresh("one block.npz").load_state_dict(state)


@pytest.mark.parametrize("kind", ["rust", "pytorch"])
def test_skipped_batches_are_not_even_read(backend, kind):
    x = np.random.default_rng(0).random((12, 2))
    loader = QuantumDataLoader(num_qubits=1, batch_size=4).device(backend).backend(kind).source_array(x)
    state = state_after(loader, 2)
    x[:8] = np.nan
    oracle.assert_close(all_states(loaded(loader, state)), oracle.states(x[8:], 1, "amplitude"), "float32")
    endless = QuantumDataLoader(num_qubits=1, total_batches=10**12).device(backend).backend(kind)
    assert sum(1 for _ in loaded(endless, {**endless.state_dict(), "batches_done": 10**12 - 2})) == 2


def test_a_resumed_epoch_can_be_saved_again_after_break_or_an_error():
    whole, loader = row_numbers(numbered(20, 4).shuffle()), numbered(20, 4).shuffle()
    for expected in whole:
        loader = loaded(numbered(20, 4).shuffle(), loader.state_dict())
        loader = loaded(numbered(20, 4).shuffle(), loader.state_dict())
        for states in loader:
            assert row_numbers([states]) == [expected]
            break
    loader.shuffle(False).source_array([0, 1, 2, 3, 4, -1])
    with pytest.raises(InvalidInputError, match="row 5"):
        list(loader)
    assert loader.state_dict()["batches_done"] == 1


def test_the_epoch_s_number():
    def fresh(epoch=0):
        return numbered(20, 4).shuffle().set_epoch(epoch)

    whole = [row_numbers(fresh(epoch)) for epoch in range(5)]
    midway, ended, left = state_after(fresh(2), 3), fresh(2), fresh(2)
    assert row_numbers(loaded(fresh(4), midway)) == whole[2][3:]
    assert row_numbers(loaded(fresh(), midway).set_epoch(2)) == whole[2][3:]
    assert row_numbers(loaded(fresh(), midway).set_epoch(3)) == whole[3]
    list(ended)
    assert row_numbers(loaded(fresh(), ended.state_dict())) == whole[2]
    assert row_numbers(loaded(fresh(3), ended.state_dict())) == whole[3]
    running = iter(left)
    next(running)
    assert row_numbers(loaded(fresh(), left.set_epoch(3).state_dict())) == whole[2][1:]
    running.close()
    assert row_numbers(loaded(fresh(), left.state_dict())) == whole[3]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda loader: loader.batches(None, 5), "batch_size=4, but this loader has 5"),
        (lambda loader: loader.batches(3, 4), "total_batches=None"),
        (lambda loader: loader.seed(1), "seed=0"),
        (lambda loader: loader.shuffle(False), "shuffle=True"),
        (lambda loader: loader.drop_last(), "drop_last=False"),
        (lambda loader: loader.shard(0, 3), "world_size=2"),
        (lambda loader: loader.shard(1, 2), "rank=0.*each rank"),
        (lambda loader: loader.source_array(np.arange(21)), "rows=20"),
        (lambda loader: loader.source_array(np.ones((20, 2))).encoding("amplitude"), "width=1"),
        (lambda loader: loader.source_synthetic(), "source='memory'"),
    ],
)
def test_a_state_from_other_settings_is_refused_with_the_cause(change, words):
    def fresh():
        return numbered(20, 4).shuffle().shard(0, 2)

    state = state_after(fresh(), 1)
    with pytest.raises(InvalidInputError, match=words):
        change(fresh()).load_state_dict(state)
    with pytest.raises(InvalidInputError, match=words):
        iter(change(loaded(fresh(), state)))


def test_what_does_not_decide_the_batches_may_change(tmp_path):
    state = state_after(numbered(20, 4).shuffle(), 2)
    other = numbered(20, 4, "auto", "file", tmp_path).shuffle().dtype("float64").prefetch(1).backend("pytorch")
    assert row_numbers(loaded(other, state)) == row_numbers(numbered(20, 4).shuffle())[2:]


def test_a_bad_state_is_refused_and_changes_nothing():
    loader = numbered(20, 4)
    state = state_after(numbered(20, 4).set_epoch(1), 2)
    for bad, words in [
        (None, "state_dict"),
        ({"_num_yielded": 2}, "state_dict"),
        ({"version": 1}, "lacks the key 'epoch'"),
        ({**state, "batches_done": 6}, "batches_done must be an integer from 0 to 5"),
        ({**state, "epoch": -1}, "epoch must be"),
        ({**state, "version": 2}, r"version 2.* upgrade"),
    ]:
        with pytest.raises(QdpError, match=words):
            loader.load_state_dict(bad)
    assert loader.state_dict() == numbered(20, 4).state_dict()


def test_the_stored_state_of_version_1():
    stored = json.loads((Path(__file__).parents[1] / "data" / "loader-state-v1.json").read_text())
    loader = numbered(20, 3).shuffle().seed(7).shard(1, 2)
    assert row_numbers(loaded(loader, stored["state"])) == stored["remaining_rows"]


def test_a_stored_state_of_version_1_in_numpy_s_order():
    stored = json.loads((Path(__file__).parents[1] / "data" / "loader-state-v1-numpy.json").read_text())
    loader = numbered(20, 3).backend("pytorch").shuffle().seed(7).shard(1, 2)
    with pytest.raises(InvalidInputError, match="native module"):
        loader.load_state_dict(stored["state"])
    following = row_numbers(copy.deepcopy(loader).set_epoch(stored["state"]["epoch"] + 1))
    with mock.patch("qumat_qdp._loader.epochs.native_failure", return_value=ImportError("gone")):
        saved_again = state_after(loaded(loader, stored["state"]), 1)
        assert row_numbers(loaded(loader, stored["state"])) == stored["remaining_rows"]
        assert row_numbers(loaded(loader, saved_again)) == stored["remaining_rows"][1:]
        assert row_numbers(loader) == following


def test_a_state_survives_a_checkpoint_and_a_copy():
    loader, file = numbered(20, 4).shuffle().seed(2**64 - 1).set_epoch(0), io.BytesIO()
    whole = row_numbers(loader)
    torch.save(state_after(loader, 2), file)
    assert row_numbers(copy.deepcopy(loader)) == whole
    loader.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    assert row_numbers(pickle.loads(pickle.dumps(loader))) == whole[2:]


def test_plain_workers_refuse_a_state_that_was_loaded_outside_them():
    dataset = loaded(numbered(20, 4).as_torch_dataset(), state_after(numbered(20, 4), 2))
    with pytest.raises(InvalidInputError, match="StatefulDataLoader"):
        list(DataLoader(dataset, None, num_workers=1, multiprocessing_context="fork", timeout=60))


def stateful(loader, workers, **options):
    kind = pytest.importorskip("torchdata.stateful_dataloader").StatefulDataLoader
    options |= {"num_workers": workers, "multiprocessing_context": "fork", "timeout": 60} if workers else {}
    return kind(loader.as_torch_dataset(), batch_size=None, **options)


@pytest.mark.parametrize(
    ("source", "kind", "workers"),
    [*itertools.product(SOURCES, ["rust"], [0, 2]), ("stream", "pytorch", 3), ("synthetic", "rust", 3)],
)
def test_torchdata_resumes_at_every_batch(source, kind, workers, tmp_path):
    first = numbered(31, 4, "cpu", "array" if source == "synthetic" else source, tmp_path)
    first = (first.source_synthetic(8) if source == "synthetic" else first).backend(kind).shuffle().shard(1, 2)
    data = stateful(copy.deepcopy(first).set_epoch(1), workers)
    whole, states = zip(*((row_numbers([batch])[0], copy.deepcopy(data.state_dict())) for batch in data), strict=True)
    assert sorted(whole) == sorted(row_numbers(copy.deepcopy(first).set_epoch(1)))
    for done, state in enumerate(states, 1):
        assert row_numbers(loaded(stateful(copy.deepcopy(first), workers), state)) == list(whole[done:])


def test_torchdata_does_not_replay_a_worker_whose_share_had_ended():
    def fresh():
        return numbered(12, 4).shuffle().set_epoch(1)

    data = stateful(fresh(), 2)
    whole, state = row_numbers(data), copy.deepcopy(data.state_dict())
    snapshots = state["_snapshot"]["_worker_snapshots"]
    # What a snapshot holds if the second worker ends while the first is still at its second batch.
    snapshots["worker_0"]["dataset_state"]["batches_done"], state["_iterator_finished"] = 1, False
    snapshots["worker_1"]["dataset_state"]["batches_done"] = None
    assert row_numbers(loaded(stateful(fresh().set_epoch(5), 2), state)) == whole[2:]


@pytest.mark.parametrize(("workers", "options"), [(0, {}), (2, {}), (2, {"persistent_workers": True})])
@pytest.mark.parametrize("done", [2, 5, "after the loop"])
def test_torchdata_goes_on_to_later_epochs(workers, options, done):
    def epochs(data, first):
        for epoch in range(first, 3):
            data.dataset.set_epoch(epoch)
            yield from row_numbers(data)

    whole = joined(row_numbers(numbered(20, 4).shuffle().set_epoch(epoch)) for epoch in range(3))
    data = stateful(numbered(20, 4).shuffle().set_epoch(1), workers, **options)
    state = (list(data), data.state_dict())[1] if done == "after the loop" else state_after(data, done)
    resumed = loaded(stateful(numbered(20, 4).shuffle(), workers, **options), state)
    first, skipped = (2, 10) if done == "after the loop" else (1, 5 + done)
    assert list(epochs(resumed, first)) == whole[skipped:]


@pytest.mark.parametrize(("workers", "options"), [(0, {}), (2, {}), (2, {"persistent_workers": True})])
@pytest.mark.parametrize("done", [0, 2, 5, "after the loop"])
@pytest.mark.parametrize("ranks", [1, 2])
def test_torchdata_goes_on_counting_passes(workers, options, done, ranks):
    def fresh():
        return numbered(20 * ranks, 4).shuffle().shard(0, ranks)

    whole = joined(row_numbers(fresh().set_epoch(epoch)) for epoch in range(4))
    data = stateful(fresh(), workers, **options)
    list(data)
    state = (list(data), data.state_dict())[1] if done == "after the loop" else state_after(data, done)
    resumed = loaded(stateful(fresh(), workers, **options), state)
    passes, skipped = (2, 10) if done == "after the loop" else (3, 5 + done)
    assert joined(row_numbers(resumed) for _ in range(passes)) == whole[skipped:]


class Wrapper(torch.utils.data.IterableDataset):
    """Starts its dataset only when it is asked for a batch."""

    def __init__(self, loader):
        self.inner = loader.as_torch_dataset()
        self.state_dict, self.load_state_dict = self.inner.state_dict, self.inner.load_state_dict

    def __iter__(self):
        yield from self.inner

    def as_torch_dataset(self):
        return self


@pytest.mark.parametrize("done", [0, 1, 3])
def test_torchdata_keeps_the_share_of_a_worker_that_had_not_begun(done):
    first, second = (stateful(Wrapper(numbered(20, 4).shuffle()), 2) for _ in range(2))
    assert row_numbers(loaded(second, state_after(first, done))) == row_numbers(numbered(20, 4).shuffle())[done:]


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("taken", [1, None])
def test_torchdata_keeps_that_share_in_a_persistent_worker_s_later_pass(shuffle, taken):
    first, second = (stateful(Wrapper(numbered(60, 4).shuffle(shuffle)), 2, persistent_workers=True) for _ in range(2))
    list(itertools.islice(first, taken))
    whole = row_numbers(numbered(60, 4).shuffle(shuffle).set_epoch(1))
    assert row_numbers(loaded(second, state_after(first, 1))) == whole[1:]


def test_a_state_takes_the_count_of_passes_back_or_on():
    whole = [row_numbers(numbered(20, 4).shuffle().set_epoch(epoch)) for epoch in range(3)]
    loader = numbered(20, 4).shuffle()
    list(loader)
    between, midway = loader.state_dict(), state_after(loader, 2)
    for target in loader, numbered(20, 4).shuffle():
        assert [row_numbers(loaded(target, between)), row_numbers(target)] == whole[1:]
        assert [row_numbers(loaded(target, midway).seed(0)), row_numbers(target)] == [whole[1][2:], whole[2]]


def test_two_ranks_restart_in_mid_epoch(tmp_path):
    pytest.importorskip("torchdata")
    np.savez(tmp_path / "rows.npz", x=np.arange(33)[:, None], y=np.arange(33))
    program = """
        import itertools, json, pathlib, torch, torch.distributed as dist
        from torchdata.stateful_dataloader import StatefulDataLoader
        from qumat_qdp import QuantumDataLoader

        def start():
            loader = QuantumDataLoader(num_qubits=6, batch_size=4, encoding_method="basis").device("cpu").shuffle()
            dataset = loader.source_file("rows.npz", streaming=True, label="y").as_torch_dataset()
            return StatefulDataLoader(dataset, batch_size=None, num_workers=2, multiprocessing_context="fork")

        dist.init_process_group("gloo")
        rank, before, after = dist.get_rank(), start(), start()
        batches = list(itertools.islice(before, 3))
        torch.save(before.state_dict(), f"{rank}.pt")
        after.load_state_dict(torch.load(f"{rank}.pt"))
        rows = [[labels.tolist() for _, labels in epoch] for epoch in (batches + list(after), start())]
        pathlib.Path(f"{rank}.json").write_text(json.dumps(rows))
        dist.destroy_process_group()
    """
    run_program(tmp_path, program, launcher=torchrun(2))
    resumed, whole = zip(*(json.loads((tmp_path / f"{rank}.json").read_text()) for rank in (0, 1)), strict=True)
    assert resumed == whole
    assert sorted(joined(joined(resumed))) == list(range(33))
