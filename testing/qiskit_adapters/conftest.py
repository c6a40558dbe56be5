import importlib.util

import pytest

# Each file's imports need Qiskit.
collect_ignore_glob = [] if importlib.util.find_spec("qiskit") else ["test_*.py"]


@pytest.fixture
def calls(monkeypatch):
    """The number of rows in each call of the core, and of the circuits that were converted."""
    from qumat_qdp._circuits import from_qiskit
    from qumat_qdp.qiskit import _batches

    seen, run, read = {"rows": [], "conversions": 0}, _batches.run, from_qiskit.read

    def counted_run(engine, rows, *rest, **options):
        seen["rows"].append(len(rows))
        return run(engine, rows, *rest, **options)

    def counted_import(*arguments):
        seen["conversions"] += 1
        return read(*arguments)

    monkeypatch.setattr(_batches, "run", counted_run)
    monkeypatch.setattr(from_qiskit, "read", counted_import)
    return seen
