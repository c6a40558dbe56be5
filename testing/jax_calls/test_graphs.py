"""The calls that XLA may capture in its CUDA graphs, which it calls command buffers."""

import re

import numpy as np
import pytest

from circuits.models import reference_model
from engine.support import run_python
from qumat_qdp import _native

jax = pytest.importorskip("jax")
jnp, qdp = jax.numpy, pytest.importorskip("qumat_qdp.jax")
_calls, _handlers = qdp._calls, qdp._handlers

CIRCUIT = reference_model(3, 2)
X, W = np.random.default_rng(0).uniform(-1, 1, (5, 3)), np.random.default_rng(1).uniform(-1, 1, (2, 3, 3))


def step(**options):
    return jax.jit(jax.value_and_grad(lambda x, w: qdp.expectation(x, CIRCUIT, weights=w, **options).sum(), (0, 1)))


def targets(text):
    return sorted(re.findall(r"custom_call @qumat_qdp_(\w+)", text))


@pytest.fixture
def cpu_as_gpu(monkeypatch):
    engine = _native.Engine
    monkeypatch.setattr(_native, "Engine", lambda _, precision: engine(None, precision))
    monkeypatch.setattr(_calls, "local_gpu", lambda: 0)
    yield
    jax.clear_caches()


@pytest.mark.parametrize(("check", "expected"), [(False, ["launch", "launch"]), (True, ["launch", "run"])])
def test_only_a_checked_forward_pass_stays_outside(cpu_as_gpu, check, expected):
    traced = step(check=check).trace(X, W)
    assert targets(traced.lower(lowering_platforms=("cuda",)).as_text()) == expected
    assert set(targets(traced.lower(lowering_platforms=("cpu",)).as_text())) == {"run"}


def test_an_exported_program_is_sized_for_no_card(cpu_as_gpu):
    unchecked = [jax.export.DisabledSafetyCheck.custom_call("qumat_qdp_run")]
    exported = jax.export.export(step(check=False), platforms=["cuda"], disabled_checks=unchecked)(X, W)
    assert targets(exported.mlir_module()) == ["run", "run"]


@pytest.mark.parametrize("workspace", [0, 512])
@pytest.mark.parametrize("shots", [None, 100])
def test_the_handler_for_graphs_reads_its_arrays_alike(cpu_as_gpu, monkeypatch, shots, workspace):
    options = {"check": False, "shots": shots, "seed": jax.random.key(3)}
    with jax.default_device(jax.devices("cpu")[0]):
        expected = step(**options)(X, W)
        target, evaluate = f"qumat_qdp_launch_{shots}_{workspace}", _calls._evaluate
        jax.ffi.register_ffi_target(target, _native.xla_handler(False, True), platform="cpu")
        monkeypatch.setattr(_handlers, "_TARGET_FOR_GRAPHS", target)
        monkeypatch.setattr(_native, "xla_workspace_bytes", lambda *call: workspace)
        monkeypatch.setattr(
            _calls, "_evaluate", lambda form, *leaves: evaluate(form._replace(call=form.call._replace(gpu=0)), *leaves)
        )
        jax.clear_caches()
        assert step(**options).lower(X, W).as_text().count(target) == 2
        jax.tree.map(np.testing.assert_array_equal, step(**options)(X, W), expected)


@pytest.mark.gpu
@pytest.mark.parametrize(("qubits", "rows", "noise"), [(3, 5, 0), (13, 7, 0), (4, 70_000, 0), (3, 5, 0.05)])
@pytest.mark.parametrize("check", [False, True])
def test_a_replay_is_right_for_new_inputs(qubits, rows, noise, check):
    circuit = reference_model(qubits, 2)
    circuit = circuit.with_noise(noise) if noise else circuit

    def loss(x, w):
        return jnp.sin(qdp.expectation(2 * x, circuit, weights=w, check=check)).mean()

    captured = jax.jit(jax.value_and_grad(loss, (0, 1)), compiler_options={"xla_gpu_graph_min_graph_size": 1})
    rng, held = np.random.default_rng(0), []
    for _ in range(6):
        x, w = (jnp.asarray(rng.uniform(-1, 1, shape), "float32") for shape in ((rows, qubits), (2, qubits, 3)))
        results = jax.tree.map(np.array, captured(x, w))
        # Memory that a graph still used would be written over here, or would spoil these.
        held.append(jnp.full(1 << 22, 7.0))
        for result, expected in zip(
            *map(jax.tree.leaves, (results, jax.value_and_grad(loss, (0, 1))(x, w))), strict=True
        ):
            np.testing.assert_allclose(result, expected, rtol=1e-4, atol=1e-5 / rows)
    assert all((array == 7).all() for array in held)


@pytest.mark.gpu
def test_a_first_call_may_be_inside_a_command_buffer(tmp_path):
    program = """
        import jax, jax.numpy as jnp
        from qumat_qdp import Circuit, features, weights
        from qumat_qdp.jax import expectation

        circuit = Circuit(1).ry(features(1)[0] + weights(1)[0], 0)
        step = jax.jit(jax.value_and_grad(lambda w, x: expectation(x, circuit, weights=w, check=False).sum()))
        for angle in 0.1, 0.2, 0.3, 0.4:
            value, slope = step(jnp.array([angle]), jnp.full((4, 1), angle))
            print(float(value), float(slope[0]))
    """
    flags = f"--xla_gpu_graph_min_graph_size=1 --xla_dump_to={tmp_path}"
    printed = np.array(run_python(program, XLA_FLAGS=flags, TF_CPP_MIN_LOG_LEVEL="3").split(), float).reshape(4, 2)
    angles = 2 * np.array([0.1, 0.2, 0.3, 0.4])
    np.testing.assert_allclose(printed, 4 * np.stack([np.cos(angles), -np.sin(angles)], 1), atol=1e-5)
    # XLA lists what it will run, and indents what a command buffer holds.
    listings = "".join(path.read_text() for path in tmp_path.glob("*thunk_sequence*.txt"))
    buffers = re.findall(r"kCommandBuffer.*(?:\n[ \t].*)+", listings)
    assert any(buffer.count(": kCustomCall") == 2 for buffer in buffers), listings
