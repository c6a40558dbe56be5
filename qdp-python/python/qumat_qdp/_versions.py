"""The versions of other libraries that QDP works with. The extras admit no others, but a user may not use those."""

import importlib
import sys
import warnings

from packaging.version import Version

# By each module, its package and the oldest version that passes the tests.
OLDEST = {
    "jax": ("jax", "0.10"),
    "openqasm3": ("openqasm3", "1.0.2"),
    "pennylane": ("pennylane", "0.45.1"),
    # Earlier versions give wrong angles for some expressions.
    "qiskit": ("qiskit", "2.6.3"),
    "qiskit_machine_learning": ("qiskit-machine-learning", "0.9"),
    "qiskit_qasm3_import": ("qiskit-qasm3-import", "0.6"),
    "sklearn": ("scikit-learn", "1.6"),
    "torch": ("torch", "2.10"),
}


def require(*modules: str) -> None:
    """Import each module, or raise `ImportError` if it is too old."""
    for module in modules:
        package, oldest = OLDEST[module]
        found = importlib.import_module(module).__version__
        if _is_before(found, oldest):
            raise ImportError(
                f"QDP needs {package} {oldest} or later, but {found} is installed: pip install '{package}>={oldest}'"
            )


def warn_if_pennylane_cannot_use_jax() -> None:
    """Name the versions, since PennyLane fails before it calls a device. Its other interfaces still work."""
    pennylane, jax = (getattr(sys.modules.get(module), "__version__", None) for module in ("pennylane", "jax"))
    if pennylane and jax and _is_before(pennylane, "0.46") and not _is_before(jax, "0.11"):
        warnings.warn(
            f"PennyLane {pennylane} cannot use JAX {jax}, on any device: for QNodes of JAX, pip install 'jax<0.11'",
            stacklevel=2,
        )


def _is_before(version: str, other: str) -> bool:
    # A vendor's build of a release is often numbered as its pre-release.
    return Version(Version(version).base_version) < Version(other)
