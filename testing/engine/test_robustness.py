"""Threads, forks, exits and long runs."""

import contextlib
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest
import torch

import oracle
from engine.support import METHODS, assert_close, per_backend, run_python, sample
from qumat_qdp import InvalidInputError, QdpEngine


def test_eight_threads_share_one_engine(engine):
    on_gpu, start = engine.backend == "cuda", threading.Barrier(8, timeout=60)

    def work(thread):
        method, n = (*METHODS, "amplitude", "iqp")[thread], 6 + thread
        with torch.cuda.stream(torch.cuda.Stream()) if on_gpu and thread % 2 else contextlib.nullcontext():
            x = sample(method, n, 33, engine.backend, seed=thread)
            expected, spoiled = oracle.tensor_states(x, n, method), x.clone()
            spoiled[thread, 0] = torch.nan
            inputs = [x, x.cpu().numpy()]
            start.wait()
            for turn in range(12):
                states = engine.encode(inputs[turn % 2], n, method, check=turn % 3 > 0)
                with pytest.raises(InvalidInputError, match=f"^row {thread}, column 0"):
                    engine.encode(spoiled, n, method)
                if turn == thread:
                    engine.empty_cache()
                assert_close(states, expected, engine.precision, f"thread {thread}, {method}, turn {turn}")

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))


def test_work_runs_without_the_gil(backend):
    engine, x = QdpEngine(backend=backend), np.ones((64, 2**14))
    engine.encode(x, 14)
    calls, interrupted = [], threading.Event()

    def work():
        while len(calls) < 500 and not interrupted.is_set():
            calls.append(engine.encode(x, 14).shape)

    # With no forced switches, this thread only runs again before the other ends if a call lets go of the GIL.
    worker, interval = threading.Thread(target=work), sys.getswitchinterval()
    sys.setswitchinterval(100)
    try:
        worker.start()
        interrupted.set()
        worker.join()
    finally:
        sys.setswitchinterval(interval)
    assert len(calls) < 500


def test_a_forked_child_uses_the_cpu_and_is_told_about_cuda(backend):
    program = """
        import os, signal, sys, warnings, numpy as np, qumat_qdp
        warnings.simplefilter("ignore", DeprecationWarning)
        x = np.ones((64, 4**7))
        def works(engine):
            return np.allclose(engine.encode(x, 14), 2.0**-7)
        cpu, engine = qumat_qdp.QdpEngine(backend="cpu"), qumat_qdp.QdpEngine(backend=sys.argv[1])
        states = engine.encode(x, 14)
        assert works(cpu)
        if not (child := os.fork()):
            signal.alarm(30)
            assert works(cpu)
            if engine.backend == "cuda":
                for call in (lambda: works(engine), states.to_numpy, lambda: qumat_qdp.QdpEngine(backend="cuda")):
                    try:
                        call()
                        sys.exit("CUDA was not refused")
                    except qumat_qdp.QdpError as error:
                        assert "spawn" in str(error), error
                assert not qumat_qdp.is_cuda_available()
            del states
            engine.empty_cache()
            sys.exit()
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), works(engine), np.allclose(states, 2.0**-7))
    """
    assert run_python(program, backend) == "0 True True"


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forking_dataloader_encodes_on_the_cpu():
    engine, x = QdpEngine(backend="cpu"), sample("amplitude", 14, 32).numpy()
    expected = engine.encode(x, 14).to_numpy()
    loader = torch.utils.data.DataLoader(
        [x[:16], x[16:]],
        batch_size=None,
        collate_fn=lambda rows: engine.encode(rows, 14).to_numpy(),
        num_workers=1,
        multiprocessing_context="fork",
        timeout=60,
    )
    np.testing.assert_array_equal(np.concatenate(list(loader)), expected)


def test_exit_with_live_states_exports_and_a_busy_thread(backend):
    program = """
        import sys, threading, numpy as np, torch, qumat_qdp
        engine, x, busy = qumat_qdp.QdpEngine(backend=sys.argv[1]), np.ones((64, 4096)), threading.Event()
        states = engine.encode(x, 12, check=False)
        cycle = [states.to_torch(), states.to_numpy(), states.__dlpack__(), states.__dlpack__(max_version=(1, 0))]
        cycle.append(cycle)
        if engine.backend == "cuda":
            queued = engine.encode(cycle[0], 12, stream=torch.cuda.Stream(), check=False)
        def work():
            while True:
                engine.encode(x, 12)
                busy.set()
        threading.Thread(target=work, daemon=True).start()
        print(busy.wait(30))
    """
    assert run_python(program, backend) == "True"


def growth(engine, step, times):
    """The MiB of host and of GPU memory that are still in use after many steps."""

    def used():
        engine.empty_cache()
        free_on_gpu = torch.cuda.mem_get_info()[0] if engine.backend == "cuda" else 0
        return np.array([psutil.Process().memory_info().rss, -free_on_gpu]) / 2**20

    for _ in range(50):
        step()
    before = used()
    for _ in range(times):
        step()
    return used() - before


EXPORTS = {
    "none": lambda states: None,
    "unconsumed": lambda states: (states.__dlpack__(), states.__dlpack__(max_version=(1, 0), copy=True)),
    "torch": lambda states: (torch.from_dlpack(states), states.to_torch()),
    "numpy": np.asarray,
}


@pytest.mark.alone
@pytest.mark.parametrize("export", EXPORTS)
def test_exports_do_not_leak(backend, export):
    engine = QdpEngine(backend=backend)
    # Were they kept, these states would take 600 MiB.
    assert growth(engine, lambda: EXPORTS[export](engine.encode([0, 1], 17, "basis")), 300).max() < 100


@pytest.mark.alone
@pytest.mark.parametrize(("backend", "on_side"), per_backend(cpu=[False], cuda=[False, True]))
def test_imports_do_not_leak(backend, on_side):
    engine, stream = QdpEngine(backend=backend), torch.cuda.Stream() if on_side else None

    def step():
        # A view keeps all 64 KiB, so these tensors would take 625 MiB.
        engine.encode(torch.ones(2**14, device=backend)[:2], 1, stream=stream, check=False)

    assert growth(engine, step, 10_000).max() < 100


@pytest.mark.alone
def test_refusals_do_not_leak(backend):
    engine = QdpEngine(backend=backend)

    def step():
        with pytest.raises(InvalidInputError):
            engine.encode(torch.zeros(1, 2**18, device=backend), 18)

    assert growth(engine, step, 300).max() < 100
