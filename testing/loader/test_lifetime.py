"""Threads and memory: teardown, Ctrl-C, fork, exit and long runs. Each runs in a process of its own."""

import os
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest

import oracle
from loader.support import run_program
from qumat_qdp import QdpError, QuantumDataLoader

PRELUDE = """
        import os, signal, sys, threading, time, numpy as np, psutil
        from qumat_qdp import QdpEngine, QuantumDataLoader, read

        device, process = sys.argv[1], psutil.Process()
        synthetic = QuantumDataLoader(num_qubits=12, total_batches=10**9).device(device)
        streamed = QuantumDataLoader(num_qubits=10).device(device).source_file(sys.argv[2], streaming=True)

        def threads():
            # The kernel may list a thread for a moment after it was joined.
            time.sleep(0.2)
            return process.num_threads()
"""


@pytest.fixture(scope="module")
def rows_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("lifetime") / "x.npy"
    np.save(path, np.random.default_rng(0).random((20_000, 1024), np.float32))
    return path


@pytest.fixture
def run(backend, rows_file, tmp_path):
    return lambda program: run_program(tmp_path, PRELUDE + program, backend, rows_file)


def test_leaving_an_epoch_ends_its_threads_and_returns_its_memory(run):
    run("""
        def leave_epochs():
            for loader in (synthetic, streamed):
                for depth in (1, 0):
                    for _ in loader.prefetch(depth):
                        break
                    iter(loader)
                    unfinished = iter(loader)
                    next(unfinished)
                    unfinished.close()
            QdpEngine(backend=device).empty_cache()
            return threads(), process.memory_info().rss

        before = [leave_epochs() for _ in range(3)][-1]
        after = [leave_epochs() for _ in range(8)][-1]
        assert after[0] == before[0] and after[1] < before[1] + (32 << 20), (before, after)
    """)


@pytest.mark.alone
@pytest.mark.parametrize("source", ["source_array(x, y)", "source_file('rows.npz', streaming=True, label='y')"])
def test_100_000_batches_keep_memory_and_threads_flat(run, source):
    run(f"""
        x, y = np.random.default_rng(0).random((4000, 4)), np.arange(4000)
        np.savez("rows.npz", x=x, y=y)
        loader = QuantumDataLoader(num_qubits=4, batch_size=4, encoding_method="angle").device(device).shuffle()
        loader.{source}

        def free_on_gpu():
            if device == "cpu":
                return 0
            import torch

            return torch.cuda.mem_get_info()[0]

        def soak(epochs):
            assert sum(1 for epoch in epochs for _ in loader.set_epoch(epoch)) == 1000 * len(epochs)
            gpu = -free_on_gpu()
            return dict(gpu=gpu, host=process.memory_info().rss, threads=threads(), files=process.num_fds())

        free_on_gpu()
        before, after = soak(range(10)), soak(range(100))
        slack = dict(gpu=8 << 20, host=8 << 20, threads=0, files=0)
        assert all(after[name] <= before[name] + slack[name] for name in slack), (before, after)
    """)


def test_a_file_far_larger_than_the_buffers_streams_in_flat_memory(run):
    run("""
        # A sparse file of 2 GiB, whose rows of zeros are valid once they are padded.
        from qumat_qdp.feature_maps import AmplitudeEmbedding

        np.lib.format.open_memmap("large.npy", "w+", np.complex128, (2**31 // (16 * 1023), 1023))
        loader = streamed.encoding(AmplitudeEmbedding(pad_with=1)).source_file("large.npy", streaming=True)
        next(iter(synthetic))
        before = process.memory_info().rss
        for shuffle in (False, True):
            sizes = [process.memory_info().rss for _ in loader.shuffle(shuffle)]
            assert len(sizes) == len(loader) and max(sizes) - before < 768 << 20, (before, max(sizes))
    """)


@pytest.fixture
def store(rows_file, monkeypatch):
    """An S3 server on loopback. Halfway through any object it falls silent if the key has "stalls", or refuses."""
    content, finished = rows_file.read_bytes(), threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self, status=200, body=content, extra=()):
            self.send_response(status)
            headers = {"Content-Length": len(body), "ETag": '"1"', "Last-Modified": self.date_time_string(0)}
            for header in [*headers.items(), *extra]:
                self.send_header(*header)
            self.end_headers()

        def do_GET(self):
            first, last = map(int, re.findall(r"\d+", self.headers["Range"]))
            if first < len(content) // 2:
                body = content[first : last + 1]
                self.do_HEAD(206, body, [("Content-Range", f"bytes {first}-{last}/{len(content)}")])
                self.wfile.write(body)
            elif "stalls" in self.path:
                finished.wait()
            else:
                self.send_error(403)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            monkeypatch.delenv(name)
        monkeypatch.setenv("AWS_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", "dummy")
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "dummy")
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        threading.Thread(target=server.serve_forever).start()
        yield
        finished.set()
        server.shutdown()


@pytest.mark.usefixtures("store")
def test_ctrl_c_interrupts_a_wait_for_rows(run):
    run("""
        import pytest

        # A test run in the background would otherwise pass on its deafness to SIGINT.
        signal.signal(signal.SIGINT, signal.default_int_handler)
        url, engine = "s3://bucket/stalls.npy", QdpEngine(backend=device)
        first = next(iter(streamed)).to_numpy()
        loader = QuantumDataLoader(num_qubits=10).device(device).source_file(url, streaming=True)
        # Parquet's footer is at its end, so that file stalls as it is opened.
        for work in (
            lambda: list(loader),
            lambda: engine.encode(url, 10),
            lambda: read(url),
            lambda: read("s3://bucket/stalls.parquet"),
        ):
            start = time.monotonic()
            with pytest.raises(KeyboardInterrupt):
                threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT)).start()
                work()
            # The client would give up a request after 30 s.
            assert time.monotonic() - start < 10
        assert np.array_equal(next(iter(streamed)).to_numpy(), first)
    """)


def test_ctrl_c_interrupts_a_local_read_which_can_then_be_repeated(rows_file, tmp_path):
    program = """
        import pytest

        def interrupted_seconds(work):
            signal.signal(signal.SIGALRM, signal.default_int_handler)
            start = time.process_time()
            with pytest.raises(KeyboardInterrupt):
                signal.setitimer(signal.ITIMER_REAL, 0.01)
                work()
            return time.process_time() - start

        with open("rows.csv", "w") as file:
            file.write("1.5,2.5,3.5,4.5\\n" * 6_000_000)
        loader, start = QuantumDataLoader(num_qubits=2).device(device), time.process_time()
        loader.source_file("rows.csv")
        opening = time.process_time() - start
        assert interrupted_seconds(lambda: read("rows.csv")) < opening / 2
        interrupted_seconds(lambda: iter(loader))
        np.testing.assert_allclose(next(iter(loader)).to_numpy()[0], np.array([3, 5, 7, 9]) / 164**0.5, atol=1e-6)
    """
    run_program(tmp_path, PRELUDE + program, "cpu", rows_file)


def test_ctrl_c_ends_a_long_shuffle_and_frees_the_threads_that_sort(rows_file, tmp_path):
    program = """
        import pytest

        loader = QuantumDataLoader(num_qubits=1).device(device).shuffle()
        loader.source_array(np.broadcast_to([3.0, 4.0], (40_000_000, 2)))
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        start = time.process_time()
        next(iter(loader))
        whole, start = time.process_time() - start, time.process_time()
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, 0.05)
            next(iter(loader))
        np.testing.assert_allclose(next(iter(loader.source_array([[3, 4]] * 9))).to_numpy()[0], [0.6, 0.8], atol=1e-6)
        time.sleep(1)
        assert time.process_time() - start < whole / 2
    """
    run_program(tmp_path, PRELUDE + program, "cpu", rows_file)


@pytest.mark.usefixtures("store")
def test_a_remote_read_that_fails_midway_raises_after_the_good_batches(backend, rows_file):
    loader = QuantumDataLoader(num_qubits=10).device(backend).source_file("s3://bucket/fails.npy", streaming=True)
    good = []
    with pytest.raises(QdpError, match="403"):
        good.extend(loader)
    assert len(loader) // 2 - 1 <= len(good) < len(loader)
    rows = np.load(rows_file)[: 64 * len(good)]
    oracle.assert_close(good[-1], oracle.states(rows[-64:], 10, "amplitude"), "float32")


@pytest.mark.parametrize("ending", ["pass", "sys.exit()"])
def test_exit_with_live_epochs_is_quiet(run, ending):
    done = run(f"""
        def consume():
            for _ in synthetic:
                started.set()

        started, live = threading.Event(), [iter(synthetic), iter(streamed), iter(streamed.shuffle())]
        states = next(live[0]), next(live[1])
        threading.Thread(target=consume, daemon=True).start()
        started.wait()
        {ending}
    """)
    assert done.stderr == ""


def test_a_forked_child_starts_its_own_epochs_and_leaves_its_parents_alone(run):
    run("""
        import pytest

        expected = [states.to_numpy() for states in streamed.batches(40)]
        inherited = iter(streamed)
        next(inherited)
        if (child := os.fork()) == 0:
            with pytest.raises(RuntimeError, match="forked child"):
                next(inherited)
            np.testing.assert_allclose([states.to_numpy() for states in streamed.device("cpu")], expected, atol=1e-6)
            sys.exit()
        assert np.array_equal([states.to_numpy() for states in inherited], expected[1:])
        assert os.waitpid(child, 0)[1] == 0
    """)
