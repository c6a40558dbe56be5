"""s3:// and gs:// against moto's server on loopback, through a proxy that counts and breaks responses."""

import http.client
import json
import multiprocessing
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
import scipy.sparse
import torch
from numpy.testing import assert_array_equal

from files.writers import save_safetensors, save_tensor_proto
from qumat_qdp import QdpError, read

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
    """Passes requests on. `server.fault(length)` may say "cut" or give a status for a ranged response."""

    def forward(self):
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
    server.sent, server.fault = [], lambda _: None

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


def test_only_the_chosen_columns_are_fetched(upload, server, tmp_path):
    assert_array_equal(read(upload("wide.parquet"), columns=["c"]).features, X[:, 2:3])
    metadata = pq.read_metadata(tmp_path / "wide.parquet")
    chunks = [metadata.row_group(group).column(2).total_compressed_size for group in range(3)]
    assert sorted(server.sent) == sorted([8, metadata.serialized_size, *chunks])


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


def test_responses_that_are_always_cut_short_raise(upload, server):
    server.fault = lambda length: "cut" if length > 1000 else None
    with pytest.raises(QdpError, match=r"a\.npy"):
        read(upload("a.npy"))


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
