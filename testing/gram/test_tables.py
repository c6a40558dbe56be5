"""Frames, tables, files and sparse matrices: named columns must match, and sparse rows are never all dense."""

import tracemalloc

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.sparse
from sklearn.svm import SVC

import qumat_qdp
from gram.support import assert_matrix, expected
from qumat_qdp import FidelityKernel, InvalidInputError, Table
from qumat_qdp import feature_maps as maps
from qumat_qdp.sklearn import FidelityGPKernel, PauliFeatures

ROWS = np.array([[3.0, 4.0, 1.0], [5.0, 12.0, 2.0], [1.0, 0.0, 7.0], [0.0, 2.0, 9.0]])
FRAME, MATRIX = pd.DataFrame(ROWS, columns=list("abc")), expected(ROWS, None, 2, "amplitude")


@pytest.fixture(params=["pandas", "polars", "arrow", "batch", "Table", "csv", "parquet"])
def convert(request, tmp_path):
    def converted(frame):
        path, columns = tmp_path / f"{'-'.join(frame)}.{request.param}", frame.to_dict("list")
        match request.param:
            case "pandas":
                return frame
            case "polars":
                return pytest.importorskip("polars").DataFrame(columns)
            case "arrow" | "batch":
                return (pa.table if request.param == "arrow" else pa.record_batch)(columns)
            case "Table":
                return Table(frame.to_numpy(), None, list(frame))
        getattr(frame, f"to_{request.param}")(path, index=False)
        return path

    return converted


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (FRAME[["b", "a", "c"]], "x has the columns 'a', 'b' where y has 'b', 'a': select"),
        (FRAME.rename(columns={"c": "id"}), "only x has 'c', and only y has 'id'"),
        (FRAME.assign(label=1.0), "different columns: only y has 'label'"),
    ],
    ids=["order", "name", "more"],
)
def test_unlike_columns_are_refused(convert, other, message):
    kernel = FidelityKernel(2, scale=2)
    for call in lambda x, y: qumat_qdp.gram(x, y, num_qubits=2), kernel, kernel.evaluate, FidelityGPKernel(2):
        for x in convert(FRAME), FRAME:
            with pytest.raises(InvalidInputError, match=message):
                call(x, convert(other))
        assert np.abs(call(convert(FRAME), convert(FRAME.copy())) - MATRIX).max() < 5e-5
        assert np.abs(call(ROWS, convert(FRAME)) - MATRIX).max() < 5e-5


@pytest.mark.parametrize("convert", ["pandas", "polars", "arrow"], indirect=True)
def test_an_svc_refuses_them_too(convert):
    model = SVC(kernel=FidelityKernel(2)).fit(convert(FRAME), [0, 0, 1, 1])
    assert model.predict(convert(FRAME[::-1])).tolist() == [1, 1, 0, 0]
    with pytest.raises(InvalidInputError, match="x has the columns 'c', 'a' where y has 'a', 'c'"):
        model.predict(convert(FRAME[["c", "b", "a"]]))


def test_what_is_no_name_of_a_feature_matches_any(tmp_path):
    np.savez(tmp_path / "train.npz", x_train=ROWS)
    np.savez(tmp_path / "test.npz", x_test=ROWS)
    np.savetxt(tmp_path / "bare.csv", ROWS, delimiter=",")
    for x, y in [
        (tmp_path / "train.npz", tmp_path / "test.npz"),
        (tmp_path / "bare.csv", FRAME),
        (FRAME, pd.DataFrame(ROWS)),
    ]:
        assert_matrix(qumat_qdp.gram(x, y, num_qubits=2), MATRIX)
    assert_matrix(qumat_qdp.gram(FRAME.iloc[1], FRAME, num_qubits=2), MATRIX[1:2])
    indices = pd.Series([0, 3], ["first", "second"])
    assert qumat_qdp.gram(indices, indices[::-1], num_qubits=2, encoding_method="basis").tolist() == [[0, 1], [1, 0]]


def test_numbered_columns_single_columns_and_single_rows_are_compared():
    numbered, wide = pd.DataFrame(ROWS), pd.DataFrame(np.ones((1, 9))).add_prefix("p")
    for x, y, message in [
        (numbered, numbered[[1, 0, 2]], "'0', '1' where y has '1', '0'"),
        (FRAME[["a"]], FRAME[["b"]], "only x has 'a', and only y has 'b'"),
        (FRAME.iloc[0][::-1], FRAME, "'c', 'a' where y has 'a', 'c'"),
        (wide, wide.add_suffix("\x1b"), r"only y has 'p0\\x1b', .* and 5 more"),
    ]:
        with pytest.raises(InvalidInputError, match=message):
            qumat_qdp.gram(x, y, num_qubits=4)


@pytest.mark.parametrize("kind", [scipy.sparse.csr_matrix, scipy.sparse.csc_array, scipy.sparse.coo_matrix])
@pytest.mark.parametrize("method", ["amplitude", "angle", maps.AmplitudeEmbedding(0.5), maps.ZZFeatureMap()], ids=str)
def test_sparse_rows_give_the_dense_matrix(gram, kind, method):
    x = np.random.default_rng(0).integers(0, 3, (23, 4)) + np.array([0, 0, 1, 0])
    options = {"num_qubits": 4, "encoding_method": method, "scale": [0.1, 0.2, 0.3, 0.4], "max_memory": 15_000}
    wanted = expected(x * options["scale"], None, 4, method)
    assert_matrix(gram(kind(x), **options), wanted)
    assert_matrix(gram(x[:5], kind(x), **options), wanted[:5])


def test_an_svc_never_holds_sparse_rows_dense():
    rows, width, limit = 300, 20_000, 6 << 20
    labels = np.arange(rows) % 2
    noise = scipy.sparse.random_array((rows, width), density=1e-3, rng=0)
    x = (noise + scipy.sparse.coo_array((np.full(rows, 3.0), (np.arange(rows), labels)), (rows, width))).tocsr()
    model = SVC(kernel=FidelityKernel(15, backend="cpu", max_memory=limit))
    tracemalloc.start()
    try:
        predicted = model.fit(x[:200], labels[:200]).predict(x[200:])
        assert tracemalloc.get_traced_memory()[1] < limit + (1 << 20) < rows * width * 8 / 6
    finally:
        tracemalloc.stop()
    np.testing.assert_array_equal(predicted, labels[200:])
    overlaps = (x[:9] @ x[:9].T).toarray()
    assert_matrix(model.kernel(x[:9]), overlaps**2 / np.outer(overlaps.diagonal(), overlaps.diagonal()))


def test_a_scale_with_names_must_follow_the_columns():
    scale = pd.Series({"a": 1.0, "b": 2.0, "c": 3.0})
    assert_matrix(qumat_qdp.gram(FRAME, num_qubits=2, scale=scale), expected(ROWS * [1, 2, 3], None, 2, "amplitude"))
    z = PauliFeatures("angle", scale=scale).fit_transform(FRAME)[:, 2::3]
    np.testing.assert_allclose(z, np.cos(2 * ROWS * [1, 2, 3]), atol=1e-10)
    for call in FidelityKernel(2, scale=scale[::-1]), PauliFeatures("angle", scale=scale[::-1]).fit:
        with pytest.raises(InvalidInputError, match="x has the columns 'a', 'c' where scale has 'c', 'a'"):
            call(FRAME)
