"""An array's labels reach their rows as they are, or are refused."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch

from qumat_qdp import InvalidInputError, QuantumDataLoader


def labels_of(labels, x=((1, 0), (0, 1), (1, 1))):
    ((_, batch),) = QuantumDataLoader(num_qubits=1).device("cpu").source_array(x, labels).as_torch_dataset()
    return batch


@pytest.mark.parametrize("labels", [np.ma.array([1, 2, 3], mask=[0, 1, 0]), [1, np.ma.masked, 3]])
def test_masked_labels_are_refused(labels):
    with pytest.raises(InvalidInputError, match="labels: row 1, column 0 is masked"):
        labels_of(labels)


def test_a_null_among_coded_labels_does_not_become_a_class():
    labels = pa.chunked_array([pa.array([1, None, 2]).dictionary_encode()])
    np.testing.assert_array_equal(labels_of(labels), [1, np.nan, 2])


def test_labels_do_not_lose_a_gradient_unnoticed():
    labels = torch.ones(3, requires_grad=True)
    with pytest.raises(InvalidInputError, match="labels have a gradient"):
        labels_of(labels)
    with torch.no_grad():
        assert labels_of(labels).tolist() == [1, 1, 1]


def test_dates_stay_dates():
    dates = np.array(["2020-01-01", "2021-02-03", "2022-04-05"], "datetime64[ns]")
    np.testing.assert_array_equal(np.array(labels_of(dates)), dates, strict=True)


def test_labels_whose_index_is_in_another_order_are_refused():
    x, y = pd.DataFrame(np.ones((3, 2))).iloc[[2, 0, 1]], pd.Series([5, 6, 7])
    with pytest.raises(InvalidInputError, match="index in another order"):
        labels_of(y, x)
    assert labels_of(y.loc[x.index], x).tolist() == [7, 5, 6]
    assert labels_of(y.to_numpy(), x).tolist() == labels_of(y.set_axis(list("abc")), x).tolist() == [5, 6, 7]
