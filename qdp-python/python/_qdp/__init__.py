"""The import path that programs written for Apache Mahout's `qumat-qdp` use."""

from qumat_qdp import QdpEngine, QuantumTensor

__all__ = ["QdpEngine", "QuantumTensor"]
