"""Which columns are taken, by name or position, and which are left out."""

import numpy as np
import pandas as pd
import pytest
import torch

from qumat_qdp import InvalidInputError, read

FRAME = pd.DataFrame({"name": ["x", "y"], "a": [3.0, 5.0], "b": [4.0, 12.0], "kind": [7, 8]})
T = [[3, 4], [5, 12]]
WRITERS = {
    "a.csv": lambda path: FRAME.to_csv(path, index=False),
    "closed.csv": lambda path: path.write_text(FRAME.to_csv(index=False, lineterminator=",\n")),
    "a.parquet": FRAME.to_parquet,
    "a.feather": FRAME.to_feather,
}


@pytest.mark.parametrize("name", WRITERS)
def test_a_table_s_columns_go_by_name_or_position_and_the_rest_are_named(tmp_path, name):
    WRITERS[name](path := tmp_path / name)
    for options in {"label": "kind"}, {"label": -1}, {"label": 3, "columns": [-3, 2]}:
        table = read(path, **options)
        assert (table.features.tolist(), table.labels.tolist()) == (T, [7, 8])
        assert (table.columns, table.skipped) == (["a", "b"], ["name"])
    assert read(path, columns=["b"], label="name").skipped == ["a", "kind"]
    with pytest.raises(InvalidInputError, match="there is no column 'Kind': did you mean 'kind'"):
        read(path, label="Kind")
    for position in -5, 5:
        with pytest.raises(InvalidInputError, match=f"there is no column '{position}'"):
            read(path, label=position)


def test_the_last_column_needs_no_header_and_is_never_an_index(tmp_path):
    (tmp_path / "a.data").write_text("3,4,oak\n5,12,elm\n")
    table = read(tmp_path / "a.data", label=-1)
    assert (table.features.tolist(), table.labels.tolist(), table.skipped) == (T, ["oak", "elm"], [])
    FRAME.set_axis(pd.Index([9, 2], name="id")).to_parquet(tmp_path / "a.parquet", index=True)
    table = read(tmp_path / "a.parquet", label=-1)
    assert (table.labels.tolist(), table.skipped) == ([7, 8], ["name", "id"])


def test_a_number_is_a_name_before_it_is_a_position(tmp_path):
    (path := tmp_path / "a.csv").write_text("-1,1,5\n3,4,7\n5,12,8\n")
    assert read(path, header=True, columns=[-1, 1]).features.tolist() == T
    with pytest.raises(InvalidInputError, match="there is no column '2'"):
        read(path, header=True, label=2)


@pytest.mark.parametrize("name", ["a.npz", "a.pt"])
def test_an_archive_names_the_arrays_that_are_left_out(tmp_path, name):
    arrays = {"x": torch.tensor(T), "y": torch.arange(2), "spare": torch.ones(3)}
    np.savez(tmp_path / name, **arrays) if name == "a.npz" else torch.save(arrays, tmp_path / name)
    table = read(tmp_path / name, columns=["x"], label="y")
    assert (table.features.tolist(), table.skipped) == (T, ["spare"])


@pytest.mark.parametrize(
    ("name", "x"),
    [
        ("a.npz", np.array([[3], [5, 12]], object)),
        ("a.npz", np.array(T).astype(str)),
        ("a.npz", np.zeros(2, "f4,f4")),
        ("a.pt", T),
        ("a.pt", list(torch.tensor(T))),
        ("a.pt", {"train": torch.tensor(T)}),
    ],
)
def test_labels_are_not_read_in_place_of_an_array_that_cannot_be(tmp_path, name, x):
    path, arrays = tmp_path / name, {"x": x, "y": torch.tensor([7, 8])}
    np.savez(path, **arrays) if name == "a.npz" else torch.save(arrays, path)
    with pytest.raises(InvalidInputError, match=r"'x'.*columns="):
        read(path)
    assert read(path, columns=["y"]).features.tolist() == [7, 8]


def test_notes_and_dates_beside_an_array_are_left_out(tmp_path):
    others = {"about": {"seed": 1}, "classes": np.array(["a", "b", "c"], object), "days": np.zeros(2, "M8[D]")}
    np.savez(tmp_path / "a.npz", x=T, **others)
    table = read(tmp_path / "a.npz")
    assert (table.features.tolist(), table.skipped) == (T, list(others))


def test_a_folder_names_what_any_part_leaves_out(tmp_path):
    FRAME.to_parquet(tmp_path / "0.parquet")
    FRAME.assign(note="z").to_parquet(tmp_path / "1.parquet")
    assert read(tmp_path, label="kind").skipped == ["name", "note"]


@pytest.mark.parametrize("suffix", [".csv", ".parquet", ".pt"])
def test_control_characters_in_names_are_shown_escaped(tmp_path, suffix):
    path, frame = tmp_path / f"\x1b[2J\n{suffix}", FRAME.rename(columns={"a": "\x1b[31m\x9b"})
    write = {".csv": frame.to_csv, ".parquet": frame.to_parquet}
    write.get(suffix, lambda path: torch.save({name: torch.ones(2) for name in frame}, path))(path)
    with pytest.raises(InvalidInputError) as caught:
        read(path, columns=["no\tsuch"])
    assert str(caught.value).isprintable()
    assert r"\x1b[2J" in str(caught.value)
    assert r"\x1b[31m\x9b" in str(caught.value)
    assert read(path, columns=["b"]).skipped.count("\x1b[31m\x9b") == 1


def test_pandas_numbered_columns_go_before_its_index(tmp_path):
    pd.DataFrame([[7, 3, 4], [8, 5, 12]]).to_csv(path := tmp_path / "a.csv")
    table = read(path, label=0)
    assert (table.features.tolist(), table.labels.tolist()) == (T, [7, 8])
    assert read(path, columns=[0, 1]).features.tolist() == [[7, 3], [8, 5]]


def test_an_error_names_the_column_at_a_position(tmp_path):
    FRAME.to_parquet(tmp_path / "a.parquet")
    with pytest.raises(InvalidInputError, match="column 'name' holds text"):
        read(tmp_path / "a.parquet", columns=[-4])


def test_a_partition_key_is_named_as_left_out_and_no_other_column_stands_in_for_it(tmp_path):
    FRAME.to_parquet(tmp_path, partition_cols=["kind"])
    table = read(tmp_path)
    assert (table.features.tolist(), table.skipped) == (T, ["name", "kind"])
    with pytest.raises(InvalidInputError, match="partitioned by 'kind', so column -1 is unclear"):
        read(tmp_path, label=-1)
    with pytest.raises(InvalidInputError, match="without partitioning it by 'kind'"):
        read(tmp_path, label="kind")


def test_a_partition_key_of_fractions_is_not_passed_over(tmp_path):
    FRAME.assign(dose=[0.5, 1.5]).to_parquet(tmp_path, partition_cols=["dose"])
    with pytest.raises(InvalidInputError, match=r"'dose=0\.5' may be a feature.*columns="):
        read(tmp_path)
    assert read(tmp_path, columns=["a", "b"]).features.tolist() == T


def test_a_partition_key_that_the_parts_hold_too_is_a_column(tmp_path):
    for kind, rows in FRAME.groupby("kind"):
        (tmp_path / f"kind={kind}").mkdir()
        rows.to_parquet(tmp_path / f"kind={kind}" / "0.parquet", index=False)
    table = read(tmp_path, label="kind")
    assert (table.features.tolist(), table.labels.tolist(), table.skipped) == (T, [7, 8], ["name"])
