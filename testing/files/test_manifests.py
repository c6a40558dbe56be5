"""Files from other writers, each with its expected result, where they lie beside the checkout."""

import json

import numpy as np
import pytest

from qumat_qdp import InvalidInputError, read


def check(path, entry):
    if "error" in entry:
        with pytest.raises(InvalidInputError) as caught:
            read(path, **entry["options"])
        message = str(caught.value).replace(str(path), "").lower()
        assert any(word.lower() in message for word in entry["error"]), message
        return
    table = read(path, **entry["options"])
    features = table.features.astype(np.float64)
    if "rows" in entry:
        np.testing.assert_array_equal(features, entry["rows"])
    else:
        assert list(features.shape) == entry["shape"]
        np.testing.assert_allclose(features.sum(axis=0), entry["column_sums"], rtol=1e-12)
    assert (None if table.labels is None else table.labels.tolist()) == entry.get("labels")


@pytest.mark.parametrize("folder", ["files", "parquet-testing"])
def test_every_entry_gives_its_result(shared_data, folder):
    failures = []
    for entry in json.loads((shared_data / folder / "manifest.json").read_text()):
        try:
            check(shared_data / folder / entry["path"], entry)
        except (Exception, pytest.fail.Exception) as error:
            failures.append(f"{entry['path']} {entry['options']}: {error}")
    assert not failures, "\n".join(failures)
