"""QDP and its peers. Each takes a case and its rows, and returns the call to time."""

import contextlib
import functools
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch

from cases import FEATURE_MAPS, NATIVE, Case
from expert import EagerTorch, Expert, RealPairs, TunedNumPy

Call = Callable[[], Any]


class NotRun(Exception):
    """The contender has no part in this case."""


@functools.cache
def engine(backend: str, precision: str = "float32") -> Any:
    """Return QDP's engine. The import waits until here, as Mahout's package has the same name."""
    import qumat_qdp

    return qumat_qdp.QdpEngine(precision=precision, backend=backend)


def qdp(case: Case, x: Any) -> Call:
    """QDP, with its check of the rows."""
    import qumat_qdp

    n, name = case.qubits, case.encoding
    method = getattr(qumat_qdp.feature_maps, name)() if name in FEATURE_MAPS else name
    if case.backward:
        return functools.partial(qumat_qdp.torch.encode, x, n, method)
    encode = engine(case.backend, case.precision).encode
    return lambda: torch.from_dlpack(encode(x, n, method))


def eager_torch(case: Case, x: Any) -> Call:
    """Expert code in eager torch."""
    expert = EagerTorch(case)
    tables = _torch_tables(expert, case)
    if case.from_numpy:
        dtype = torch.int64 if case.encoding == "basis" else torch.float32
        return lambda: expert.encode(torch.from_numpy(x).to(case.backend).to(dtype), tables)
    return lambda: expert.encode(x, tables)


def compiled_torch(case: Case, x: Any) -> Call:
    """Expert code under torch.compile, which makes no kernels for complex tensors."""
    from torch._inductor.test_operators import realize

    torch.compiler.reset()
    expert = RealPairs(case, torch, realize)
    encode, tables = torch.compile(expert.encode, fullgraph=True, dynamic=False), _torch_tables(expert, case)
    return lambda: encode(x, tables).view(torch.complex64)


def jitted_jax(case: Case, x: Any) -> Call:
    """Expert code under jax.jit. Its result stays a JAX array."""
    import jax

    # The default on a GPU is TF32, which keeps three digits.
    jax.config.update("jax_default_matmul_precision", "highest")
    device = jax.devices(case.backend)[0]
    expert = RealPairs(case, jax.numpy, jax.lax.optimization_barrier)
    encode, arguments = jax.jit(expert.encode), jax.device_put((x.cpu().numpy(), expert.tables()), device)
    return lambda: encode(*arguments).block_until_ready()


def tuned_numpy(case: Case, x: Any) -> Call:
    """Expert code in NumPy."""
    expert = TunedNumPy(case)
    return functools.partial(expert.encode, x.numpy(), expert.tables())


def pennylane(case: Case, x: Any) -> Call:
    """PennyLane's own templates, on the whole batch as one tensor."""
    options = {"amplitude": {"normalize": True}, "AngleEmbedding": {}, "IQPEmbedding": {}}.get(case.encoding)
    if options is None:
        raise NotRun("no such encoding")
    import pennylane as qml

    template = qml.AmplitudeEmbedding if case.encoding == "amplitude" else getattr(qml, case.encoding)

    @qml.qnode(qml.device("default.qubit", wires=case.qubits), interface="torch")
    def circuit(features: Any) -> Any:
        template(features, wires=range(case.qubits), **options)
        return qml.state()

    def call() -> torch.Tensor:
        # PennyLane makes its first state on torch's default device.
        with torch.no_grad(), x.device:
            return circuit(x).reshape(len(x), -1)

    return call


def qiskit(case: Case, x: Any) -> Call:
    """Qiskit's own circuit and Statevector, on the CPU."""
    if case.encoding != "ZZFeatureMap":
        raise NotRun("no such encoding")
    if case.qubits > 16:
        raise NotRun("too slow past 16 qubits")
    from qiskit.circuit.library import zz_feature_map
    from qiskit.quantum_info import Statevector

    circuit, rows = zz_feature_map(case.qubits), x.tolist()
    return lambda: np.stack([Statevector(circuit.assign_parameters(row)).data for row in rows])


def mahout(case: Case, x: Any) -> Call:
    """Apache Mahout's package, on the first form of the rows that it takes, from the cheapest to the dearest."""
    if case.encoding not in NATIVE:
        raise NotRun("no such encoding")
    if case.backend != "cuda":
        raise NotRun("needs a GPU")
    encode = _mahout_engine().encode

    def call(rows: Any) -> torch.Tensor:
        return torch.from_dlpack(encode(rows, case.qubits, case.encoding))

    for rows in () if case.from_numpy else (x, x.double()):
        with contextlib.suppress(RuntimeError, TypeError, ValueError):
            call(rows)
            return functools.partial(call, rows)
    return functools.partial(call, np.asarray(x if case.from_numpy else x.cpu().numpy(), np.float64))


@functools.cache
def _mahout_engine() -> Any:
    folder = os.environ.get("MAHOUT_FOLDER")
    if not folder or not Path(folder, "qumat_qdp").is_dir():
        raise NotRun("not installed: see --mahout")
    sys.path.insert(0, folder)
    import qumat_qdp

    if not Path(qumat_qdp.__file__).is_relative_to(folder):
        raise RuntimeError(f"{qumat_qdp.__file__} was imported instead")
    return qumat_qdp.QdpEngine(0)


def _torch_tables(expert: Expert, case: Case) -> dict[str, torch.Tensor]:
    return {name: torch.from_numpy(table).to(case.backend) for name, table in expert.tables().items()}


CONTENDERS = {
    "QDP": qdp,
    "torch": eager_torch,
    "torch.compile": compiled_torch,
    "jax.jit": jitted_jax,
    "PennyLane": pennylane,
    "Qiskit": qiskit,
    "Mahout": mahout,
    "NumPy": tuned_numpy,
    "NumPy-pooled": tuned_numpy,
}
# Qiskit takes one row at a time, so a few are timed and the time is scaled.
MOST_ROWS = {"Qiskit": 2}
