"""s3:// and gs:// against moto's server on loopback, through a proxy that counts and breaks responses."""

import http.client
import json
import multiprocessing
import os
import socket
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.sparse
import torch
from numpy.testing import assert_array_equal

from files.writers import LOGS, save_safetensors, save_tensor_proto, save_to_disk
from qumat_qdp import InvalidInputError, QdpError, read

moto_server = pytest.importorskip("moto.server")
boto3 = pytest.importorskip("boto3")

X = np.random.default_rng(0).normal(size=(3000, 8))
FRAME = pd.DataFrame(X, columns=list("abcdefgh"))
WRITERS = {
    "wide.parquet": lambda path: FRAME.to_parquet(path, row_group_size=1000),
    "rosé 100%.parquet": lambda path: pd.DataFrame({"x": list(X)}).to_parquet(path),
    "a.feather": FRAME.to_feather,
    "a.npy": lambda path: np.save(path, X),
    "a.npz": lambda path: np.savez_compressed(path, X),
    "a.safetensors": lambda path: save_safetensors(path, {"x": X}),
    "a.csv": FRAME.to_csv,
    "a.pb": lambda path: save_tensor_proto(path, X.shape, X, listed=False),
    "a.pt": lambda path: torch.save(torch.tensor(X), path),
    "a.h5": lambda path: save_hdf5(path, X),
    "sparse.npz": lambda path: scipy.sparse.save_npz(path, scipy.sparse.csr_array(X)),
}


def save_hdf5(path, x):
    with pytest.importorskip("h5py").File(path, "w") as file:
        file["x"] = x


class Proxy(BaseHTTPRequestHandler):
    """Passes requests on. `server.fault(length)` may say "cut" or give a status for a ranged response,
    and `server.refuse(path)` may give a status for any request.
    """

    def forward(self):
        if status := self.server.refuse(self.path):
            self.send_error(status)
            return
        store = http.client.HTTPConnection("127.0.0.1", self.server.store_port)
        store.request(self.command, self.path, headers=dict(self.headers))
        response = store.getresponse()
        body = response.read()
        store.close()
        fault = None
        if "Range" in self.headers:
            self.server.sent.append(len(body))
            fault = self.server.fault(len(body))
        if isinstance(fault, int):
            self.send_error(fault)
            return
        self.send_response_only(response.status)
        for name, value in response.getheaders():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body[: len(body) // 2] if fault == "cut" else body)

    do_GET = do_HEAD = forward

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def server():
    store = moto_server.ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    store.start()
    proxy = ThreadingHTTPServer(("127.0.0.1", 0), Proxy)
    proxy.store_port = store.get_host_and_port()[1]
    threading.Thread(target=proxy.serve_forever, daemon=True).start()
    endpoint = f"http://127.0.0.1:{proxy.server_port}"
    # With explicit credentials and endpoints, no client looks for them anywhere else.
    account = dict.fromkeys(["private_key", "private_key_id", "client_email"], "dummy")
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.upper().startswith(("AWS_", "GOOGLE_", "SERVICE_ACCOUNT")) or name.upper().endswith("_PROXY"):
                patch.delenv(name)
        patch.setenv("AWS_ACCESS_KEY_ID", "dummy")
        patch.setenv("AWS_SECRET_ACCESS_KEY", "dummy")
        patch.setenv("AWS_ENDPOINT_URL", endpoint)
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv(
            "GOOGLE_SERVICE_ACCOUNT_KEY", json.dumps({**account, "gcs_base_url": endpoint, "disable_oauth": True})
        )
        proxy.client = boto3.client("s3", "us-east-1", endpoint_url=f"http://127.0.0.1:{proxy.store_port}")
        proxy.client.create_bucket(Bucket="data")
        yield proxy
    proxy.shutdown()
    proxy.server_close()
    store.stop()


@pytest.fixture
def upload(server, tmp_path):
    server.sent, server.fault, server.refuse = [], lambda _: None, lambda _: None

    def upload(key, write=None):
        (write or WRITERS[key])(tmp_path / os.path.basename(key))
        body = (tmp_path / os.path.basename(key)).read_bytes()
        server.client.put_object(Bucket="data", Key=key, Body=body, ACL="public-read")
        return f"s3://data/{key}"

    return upload


@pytest.mark.parametrize("name", WRITERS)
def test_every_format(upload, name):
    assert_array_equal(read(upload(name)).features, X)


def test_google_storage_requests(upload):
    assert_array_equal(read(upload("wide.parquet").replace("s3:", "gs:")).features, X)


def test_a_folder(upload):
    for part, key in enumerate(["set/a=1/part-2.parquet", "set/a=1/part-10.parquet", "set/b.parquet"]):
        upload(key, FRAME[1000 * part : 1000 * part + 1000].to_parquet)
    for key in ["set/_temporary/0.parquet", "set-2/0.parquet"]:
        upload(key, FRAME.to_parquet)
    for url in ["s3://data/set", "s3://data/set/"]:
        assert_array_equal(read(url).features, X)


@pytest.mark.parametrize(("format_name", "log"), LOGS)
def test_a_table_with_a_log_is_refused_from_any_folder(upload, tmp_path, format_name, log):
    lake = f"{tmp_path.name}/lake"
    part = upload(f"{lake}/table/data/year=1/0.parquet", FRAME.to_parquet)
    upload(f"{lake}/table/{log}", lambda path: path.write_text("{}"))
    for folder in "", "/table", "/table/", "/table/data", "/table/data/year=1":
        with pytest.raises(InvalidInputError, match=f"{format_name} table"):
            read(f"s3://data/{lake}{folder}")
    assert_array_equal(read(part).features, X)
    upload(f"{lake}/plain/0.parquet", FRAME.to_parquet)
    for other in "plain/_old", "snapshot":
        upload(f"{lake}/{other}/{log}", lambda path: path.write_text("{}"))
    assert_array_equal(read(f"s3://data/{lake}/plain").features, X)


def test_a_folder_needs_no_access_to_those_above_it(upload, server):
    upload("granted/set/0.parquet", FRAME.to_parquet)
    server.refuse = lambda path: 403 if "list-type" in path and "set" not in path else None
    assert_array_equal(read("s3://data/granted/set").features, X)


def test_only_the_chosen_columns_are_fetched(upload, server, tmp_path):
    assert_array_equal(read(upload("wide.parquet"), columns=["c"]).features, X[:, 2:3])
    metadata = pq.read_metadata(tmp_path / "wide.parquet")
    chunks = [metadata.row_group(group).column(2).total_compressed_size for group in range(3)]
    assert sorted(server.sent) == sorted([8, metadata.serialized_size, *chunks])


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("one.parquet", pd.DataFrame.to_parquet),
        ("many.parquet", lambda frame, path: frame.to_parquet(path, row_group_size=10)),
        ("lz4.feather", pd.DataFrame.to_feather),
        ("plain.feather", lambda frame, path: frame.to_feather(path, compression="uncompressed")),
    ],
)
def test_neighbouring_columns_are_fetched_together(upload, server, name, write):
    x = np.random.default_rng(0).random((100, 784))
    frame = pd.DataFrame(x).add_prefix("x").assign(y=np.arange(100))
    table = read(upload(name, lambda path: write(frame, path)), label="y")
    assert_array_equal(table.features, x)
    assert_array_equal(table.labels, np.arange(100))
    assert len(server.sent) <= 8


def test_a_saved_dataset(upload, tmp_path):
    save_to_disk(tmp_path / "saved", {"b.arrow": pa.table(FRAME[:1000]), "a.arrow": pa.table(FRAME[1000:])})
    for file in sorted((tmp_path / "saved").iterdir()):
        upload(f"saved/{file.name}", file.rename)
    assert_array_equal(read("s3://data/saved").features, X)


@pytest.mark.parametrize("url", ["s3://data/missing.npy", "s3://data/missing.pt", "s3://missing/a.npy"])
def test_a_missing_object(upload, url):
    with pytest.raises(FileNotFoundError, match=url):
        read(url)


@pytest.mark.parametrize("name", ["wide.parquet", "a.npy", "a.csv"])
@pytest.mark.parametrize("fault", ["cut", 503])
def test_a_passing_fault_is_retried(upload, server, name, fault):
    faults = [fault] * 2
    server.fault = lambda length: faults.pop() if length > 8000 and faults else None
    assert_array_equal(read(upload(name)).features, X)
    assert not faults


@pytest.mark.parametrize("name", WRITERS)
def test_a_lasting_fault_is_raised_and_not_blamed_on_the_file(upload, server, name):
    server.fault = lambda length: 403 if length > 8000 else None
    with pytest.raises(QdpError, match="403") as caught:
        read(upload(name))
    assert not isinstance(caught.value, ValueError)


def test_a_busy_store_is_waited_for(upload, server):
    """An address that never answers gets six retries, and a store that does gets more, from its first request on."""
    url, refusals = upload("a.npy"), [503] * 9
    server.refuse = lambda _: refusals.pop() if refusals else None
    assert_array_equal(read(url).features, X)
    faults = [503] * 7
    server.fault = lambda length: faults.pop() if length > 8000 and faults else None
    assert_array_equal(read(url).features, X)
    assert not faults


def test_retries_end_when_their_time_is_up(upload, server, monkeypatch):
    monkeypatch.setenv("QDP_RETRY_SECONDS", "1")
    server.fault, start = lambda _: 503, time.monotonic()
    with pytest.raises(QdpError, match="503"):
        read(upload("a.npy"))
    assert 1 < time.monotonic() - start < 30


def test_a_refused_listing_is_not_a_missing_file(upload, server):
    server.refuse = lambda path: 403 if "list-type" in path else None
    for url in ["s3://data/set", "gs://data/set"]:
        with pytest.raises(QdpError, match=r"listing it failed.*403") as caught:
            read(url)
        assert not isinstance(caught.value, FileNotFoundError)


def test_a_wrong_address_is_soon_reported_with_its_cause(upload, monkeypatch):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{closed.getsockname()[1]}")
        start = time.monotonic()
        with pytest.raises(QdpError, match="Connection refused"):
            read("s3://data/a.npy")
    assert time.monotonic() - start < 30


def test_federated_google_credentials_are_refused_by_name(upload, server, monkeypatch, tmp_path):
    """The client is never built, so it makes no request."""
    url, key = upload("a.npy").replace("s3:", "gs:"), os.environ["GOOGLE_SERVICE_ACCOUNT_KEY"]
    (tmp_path / "credentials.json").write_text(json.dumps({"type": "external_account", "audience": "dummy"}))
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(tmp_path / "credentials.json"))
    monkeypatch.setenv("GOOGLE_BASE_URL", os.environ["AWS_ENDPOINT_URL"])
    monkeypatch.delenv("GOOGLE_SERVICE_ACCOUNT_KEY")
    with pytest.raises(QdpError, match="external_account are not supported: set GOOGLE_SERVICE_ACCOUNT_KEY"):
        read(url)
    monkeypatch.setenv("GOOGLE_SERVICE_ACCOUNT_KEY", key)
    assert_array_equal(read(url).features, X)


def test_responses_that_are_always_cut_short_raise(upload, server, monkeypatch):
    monkeypatch.setenv("QDP_RETRY_SECONDS", "1")
    # The client asks again for the rest. Once past the header every response is cut, so the last byte never comes.
    server.fault = lambda _: "cut" if max(server.sent) > 1000 else None
    with pytest.raises(QdpError, match=r"a\.npy"):
        read(upload("a.npy"))


def test_a_cut_response_is_resumed_where_it_ended(upload, server):
    server.fault = lambda length: "cut" if length > X.nbytes // 8 else None
    assert_array_equal(read(upload("a.npy")).features, X)
    assert server.sent[-4:] == [X.nbytes >> halvings for halvings in range(4)]


def test_a_cut_response_is_not_resumed_from_another_version(upload, server):
    url = upload("a.npy")
    server.fault = lambda length: (
        upload("a.npy", lambda path: np.save(path, X + 1)) and "cut" if length > 1000 else None
    )
    with pytest.raises(QdpError, match="precondition"):
        read(url)


def test_an_object_that_is_replaced_midway_raises(upload, server):
    url = upload("a.npy")
    server.fault = lambda _: upload("a.npy", lambda path: np.save(path, X + 1)) and None
    with pytest.raises(QdpError, match="precondition"):
        read(url)


def read_and_compare(url):
    assert_array_equal(read(url).features, X)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_reads_too(upload):
    url = upload("a.npy")
    read(url)
    child = multiprocessing.get_context("fork").Process(target=read_and_compare, args=[url], daemon=True)
    child.start()
    child.join(60)
    assert child.exitcode == 0
