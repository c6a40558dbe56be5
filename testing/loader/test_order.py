"""Which rows come, and in what order."""

import itertools

import numpy as np
import pytest

from loader.support import SOURCES, all_states, joined, numbered, row_numbers
from qumat_qdp import InvalidInputError, QuantumDataLoader


@pytest.mark.parametrize("source", SOURCES)
def test_without_shuffling_the_order_is_the_sources(backend, source, tmp_path):
    loader = numbered(10, 4, backend, source, tmp_path).seed(5).set_epoch(3)
    assert row_numbers(loader) == [[0, 1, 2, 3], [4, 5, 6, 7], [8, 9]]
    assert row_numbers(loader.batches(1, size=3)) == [[0, 1, 2]]
    assert row_numbers(loader.batches(99, size=99)) == [list(range(10))]
    assert row_numbers(loader.batches(None, size=4).drop_last()) == [[0, 1, 2, 3], [4, 5, 6, 7]]
    assert row_numbers(loader.batches(None, size=11)) == []


@pytest.mark.parametrize("source", SOURCES)
def test_the_order_is_a_function_of_seed_and_epoch(backend, source, tmp_path):
    loader, orders = numbered(100, 8, backend, source, tmp_path).shuffle(), set()
    for seed, epoch in itertools.product([0, 1, 2**64 - 1], [0, 1]):
        order = joined(row_numbers(numbered(100, 100).shuffle().seed(seed).set_epoch(epoch)))
        assert sorted(order) == list(range(100))
        orders.add(tuple(order))
        for depth, size in [(0, 8), (1, 3), (5, 64)]:
            loader.seed(seed).set_epoch(epoch).prefetch(depth).batches(None, size)
            assert joined(row_numbers(loader)) == order
    assert len(orders) == 6


def test_shuffling_favours_no_order():
    loader = numbered(4, 4).shuffle()
    orders = [row_numbers(loader.set_epoch(epoch))[0] for epoch in range(1200)]
    _, counts = np.unique(orders, axis=0, return_counts=True)
    # One chi-squared value in a thousand, with 23 degrees of freedom, is above 49.7.
    assert len(counts) == 24
    assert ((counts - 50) ** 2 / 50).sum() < 49.7


@pytest.mark.parametrize(("source", "kind"), [("array", "rust"), ("stream", "rust"), ("stream", "pytorch")])
@pytest.mark.parametrize("rows", [5, 9, 10, 12, 13, 17, 33])
def test_ranks_get_every_row_once_in_equal_numbers_of_batches(source, kind, rows, tmp_path):
    loader = numbered(rows, 1, "cpu", source, tmp_path).backend(kind).shuffle().set_epoch(0)
    order = joined(row_numbers(loader))
    for ranks, size, drop_last, cap in itertools.product([1, 2, 3], [2, 4], [False, True], [None, 3]):
        loader.batches(cap, size).drop_last(drop_last)
        shards = [row_numbers(loader.shard(rank, ranks)) for rank in range(ranks)]
        kept = rows if cap is None else min(rows, cap * size)
        kept -= kept % (ranks * size) if drop_last else 0
        assert joined(joined(shards)) == order[:kept]
        for batches in shards:
            sizes = [len(batch) for batch in batches]
            assert len(sizes) == len(loader) == -(-kept // (ranks * size))
            assert sizes == sorted(sizes, reverse=True)
            assert set(sizes if drop_last else sizes[:-2]) <= {size}


@pytest.mark.parametrize(("rows", "size", "ranks"), [(2, 4, 3), (5, 1, 2)])
@pytest.mark.parametrize("use", [len, iter])
def test_shares_that_cannot_be_even_are_refused_on_every_rank(rows, size, ranks, use):
    for rank in range(ranks):
        with pytest.raises(InvalidInputError, match="drop_last"):
            use(numbered(rows, size).shard(rank, ranks))


def test_synthetic_rows_are_sharded_and_shuffled_like_any_others():
    loader = QuantumDataLoader(num_qubits=3, batch_size=4, total_batches=6).device("cpu")
    whole, shuffled = all_states(loader), all_states(loader.shuffle())
    assert not np.array_equal(whole, shuffled)
    np.testing.assert_array_equal(np.unique(whole, axis=0), np.unique(shuffled, axis=0))
    np.testing.assert_array_equal(all_states(joined(loader.shard(rank, 2) for rank in (0, 1))), shuffled)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_a_stream_longer_than_the_shuffle_buffer(backend, save, tmp_path):
    rows = 2_300_000
    save(tmp_path / "long.npz", x=(np.arange(rows) % 3 % 2)[:, None], y=np.arange(rows, dtype=np.int32))
    loader = QuantumDataLoader(num_qubits=1, batch_size=50_000, encoding_method="basis").device(backend).shuffle()
    loader.set_epoch(0)
    loader.source_file(tmp_path / "long.npz", streaming=True, label="y")

    def order():
        states, labels = zip(*loader, strict=True)
        labels = np.concatenate(labels)
        np.testing.assert_array_equal(all_states(states)[:, 1], labels % 3 % 2)
        return labels

    whole = order()
    np.testing.assert_array_equal(np.sort(whole), np.arange(rows))
    assert np.median(np.abs(np.diff(whole))) > 100_000
    np.testing.assert_array_equal(np.concatenate([(loader.shard(rank, 3), order())[1] for rank in range(3)]), whole)
