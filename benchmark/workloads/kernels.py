"""Programs that make kernel matrices with `gram`."""

import chains
from cases import Case
from contenders import Call
from qumat_qdp import gram
from qumat_qdp.feature_maps import ZZFeatureMap
from workloads import models
from workloads.libraries import Library, Torch, plain
from workloads.program import QDP, Ways, program


@program(10, 2048, gpu_rows=16_384, summary=lambda matrix: matrix[:: 1 + len(matrix) // 64])
def zz_kernel(case: Case) -> Ways:
    """Kernel matrix of the ZZ map."""
    x, options = models.zz_rows(case), {"num_qubits": case.qubits, "backend": case.backend}

    def peer(library: Library) -> Call:
        kernel = models.zz_kernel(library, case)
        return library.call(lambda x: (kernel(x),), x)

    return {
        QDP: lambda: Torch(case.backend).call(lambda x: (gram(x, encoding_method=ZZFeatureMap(), **options),), x),
        **plain(case, peer, has_gates=False),
    }


@program(chains.QUBITS, 400, gpu_rows=1600, tiny=(40, 6))
def chain_kernel(case: Case) -> Ways:
    """Kernel matrix of a long chain."""
    x, circuit = chains.random_rows(case.rows, case.qubits), chains.circuit_of(case.qubits)
    return {
        QDP: lambda: Torch(case.backend).call(lambda x: (gram(x, encoding_method=circuit, backend=case.backend),), x),
        "torch": lambda: Torch(case.backend).call(lambda x: (chains.expert_torch(x),), x),
    }
