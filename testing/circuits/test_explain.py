"""`engine.explain` says how a circuit will run."""

import re
import tracemalloc
from pathlib import Path

import pytest

from qumat_qdp import Circuit, InvalidInputError, QdpEngine, features, weights
from qumat_qdp import feature_maps as maps
from qumat_qdp._circuits.readouts import expectation_spec, parse_readout
from qumat_qdp._encodings import native_encoding


def layers(num_qubits, start=None):
    circuit, x = Circuit(num_qubits, start=start), features(num_qubits)
    for layer in weights(2, num_qubits):
        for k in range(num_qubits):
            circuit.ry(x[k] + layer[k], k)
        for k in range(num_qubits - 1):
            circuit.cx(k, k + 1)
    return circuit


def sizes(text):
    units = {"bytes": 0, "KiB": 10, "MiB": 20, "GiB": 30, "TiB": 40}
    return [float(number) * 2 ** units[unit] for number, unit in re.findall(rf"([\d.]+) ({'|'.join(units)})", text)]


def test_a_small_circuit(engine):
    qubits, method, passes, memory, kept = engine.explain(layers(4, "angle"), ["Z0", "X1"], rows=1024).splitlines()
    assert qubits == "Qubits: 4, with 14 gates after the start angle, 4 values in a row and 8 weights"
    dtype, place = {"float32": "complex64", "float64": "complex128"}[engine.precision], engine.backend
    assert method.startswith(f"Method: the whole state vector of each row, 16 amplitudes in {dtype}, on ")
    assert kept == "Kept of each row for a kernel matrix: its whole state"
    assert place in method.lower()
    assert passes == "Passes over memory: 1 after the start's own, since a whole state fits in one tile"
    assert memory.startswith(f"Memory for 1,024 rows: {8 if engine.precision == 'float32' else 16} KiB for the results")


def test_a_wide_circuit_s_kernel_matrix(engine):
    assert "a chain of" in engine.explain(layers(100), rows=1000).splitlines()[-1]
    assert "bond" in engine.explain(Circuit(100, start=maps.IQPEmbedding()), ["I"]).partition("it is refused")[2]


def test_a_large_circuit_takes_several_passes_and_its_states_but_is_not_run(engine):
    tracemalloc.start()
    text = engine.explain(layers(30), rows=10**9)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    real = 4 if engine.precision == "float32" else 8
    assert 3 <= int(re.search(r"Passes over memory: (\d+), in tiles of", text)[1]) <= 8
    results, forward, backward = sizes(text)
    assert results == pytest.approx(30e9 * real, rel=0.005)
    # One state forward, and with it its gradient backward.
    assert 1 <= forward / (2 * real * 2**30) < 1.1
    assert 2 <= backward / (2 * real * 2**30) < 2.2
    assert peak < 1 << 20


@pytest.mark.parametrize(
    ("arguments", "rows", "message"),
    [
        (["angle"], 1, "takes a Circuit"),
        ([Circuit(1), ["Z1"]], 1, "observable 0: a qubit"),
        ([Circuit(1)], 0, "rows must be an integer of at least 1"),
    ],
)
def test_bad_arguments_are_named(arguments, rows, message):
    with pytest.raises(InvalidInputError, match=message):
        QdpEngine(backend="cpu").explain(*arguments, rows=rows)


def test_the_manual_s_worked_example_shows_what_each_pass_makes():
    page = (Path(__file__).parents[2] / "docs" / "architecture.md").read_text(encoding="utf-8")
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], names := {})
    readout = parse_readout(expectation_spec(names["circuit"], ["Z1"]))
    listing = native_encoding(names["circuit"]).listing(QdpEngine(backend="cpu")._native, 2, 1, readout)
    shown = re.findall(r"\*\*`(\w+)`\*\*.*?```text\n(.*?)```", page, re.DOTALL)
    assert "\n".join(f"After {name}:\n{form}" for name, form in shown) == listing + "\n"
