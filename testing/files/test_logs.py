"""Tables whose log tells which of their Parquet files count."""

import pandas as pd
import pytest

from files.writers import LOGS
from qumat_qdp import InvalidInputError, QuantumDataLoader, read


def save(path, value=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("{}") if value is None else pd.DataFrame({"a": [value]}).to_parquet(path)
    return path


@pytest.mark.parametrize(("format_name", "log"), LOGS)
def test_a_table_is_refused_from_any_folder_in_it_or_above_it(tmp_path, format_name, log):
    table = tmp_path / "lake" / "table"
    save(table / log)
    save(table / "data/year=1/replaced.parquet", 1)
    current = save(table / "data/year=1/current.parquet", 2)
    (links := tmp_path / "links").mkdir()
    (links / "year").symlink_to(current.parent)
    for folder in table, table / "data", current.parent, table.parent, links, links / "year":
        with pytest.raises(InvalidInputError, match=f"{format_name} table, whose files may hold replaced.*its log"):
            read(folder)
    with pytest.raises(InvalidInputError, match=format_name):
        QuantumDataLoader(num_qubits=1).source_file(table, streaming=True)
    with pytest.raises(FileNotFoundError):
        read(current.with_name("*.parquet"))
    assert read(current).features.tolist() == [[2]]


def test_ducklake_s_files_are_known_by_their_names(tmp_path):
    save(tmp_path / "ducklake-0197a1b2-delete.parquet", 1)
    with pytest.raises(InvalidInputError, match="DuckLake"):
        read(tmp_path)


@pytest.mark.parametrize("log", [log for _, log in LOGS])
def test_a_plain_folder_beside_a_table_is_read(tmp_path, log):
    for other in "table", "snapshot", "plain/_old":
        save(tmp_path / other / log)
    for note in "metadata/about.metadata.json", "plain/metadata/about.json", "plain/snapshot/snapshot-1.png":
        save(tmp_path / note)
    save(tmp_path / "plain/0.parquet", 2)
    assert read(tmp_path / "plain").features.tolist() == [[2]]
