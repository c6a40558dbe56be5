"""Rows that are spread over several devices. JAX fixes their number when it starts, so a new process has them."""

import os
import subprocess
import sys

import numpy as np
import pytest

from qumat_qdp import Circuit, features, weights

jax = pytest.importorskip("jax")


def test_values_and_gradients_on_a_mesh():
    settings = {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "2", "JAX_ENABLE_X64": "1"}
    run = subprocess.run([sys.executable, __file__], env=os.environ | settings, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr


def compare_with_the_formula():
    from qumat_qdp.jax import expectation

    a, b = weights(2)
    circuit, rows, whole = Circuit(1).ry(a * features(1)[0] + b**2, 0), jax.P("d"), jax.P()
    x, w = np.linspace(0, 1, 4)[:, None], np.array([0.7, -0.4])
    explicit = jax.make_mesh((2,), ("d",), axis_types=(jax.sharding.AxisType.Explicit,))
    auto = jax.make_mesh((2,), ("d",), axis_types=(jax.sharding.AxisType.Auto,))

    def step(f):
        return jax.value_and_grad(lambda x, w: (f(x, w) ** 2).sum(), (0, 1))

    def mapped(f):
        return jax.shard_map(f, mesh=auto, in_specs=(rows, whole), out_specs=rows)

    def placed(mesh, of_x, of_w=whole):
        return jax.device_put((x, w), (jax.NamedSharding(mesh, of_x), jax.NamedSharding(mesh, of_w)))

    def penalty(f):
        def changes(x, w):
            return jax.jvp(lambda x, w: step(f)(x, w)[1][0], (x, w), (x, w))[1]

        return step(changes)

    def check(name, transform, inputs, formula=step):
        ours = transform(lambda x, w: expectation(x, circuit, weights=w))(*inputs)
        wanted = formula(lambda x, w: jax.numpy.cos(w[0] * x + w[1] ** 2))(x, w)
        for result, right in zip(jax.tree.leaves(ours), jax.tree.leaves(wanted), strict=True):
            np.testing.assert_allclose(result, right, atol=1e-12, err_msg=name)

    check("automatic", lambda f: jax.jit(step(f)), placed(auto, rows))
    check("shard_map", lambda f: jax.jit(step(mapped(f))), (x, w))
    check("vmap in shard_map", lambda f: jax.jit(step(mapped(jax.vmap(f, (0, None))))), (x, w))
    check("third order in shard_map", lambda f: jax.jit(penalty(mapped(f))), (x, w), penalty)
    check("explicit, with no mesh set", lambda f: jax.jit(step(f)), placed(explicit, rows))
    with jax.set_mesh(explicit):
        check("eager", step, placed(explicit, rows))
        for specs in (rows, whole), (whole, whole), (whole, rows):
            check(f"explicit {specs}", lambda f: jax.jit(step(f)), placed(explicit, *specs))
        check("third order, explicit", lambda f: jax.jit(penalty(f)), placed(explicit, rows), penalty)
        sharded_x, same_w = placed(explicit, rows)
        assert expectation(sharded_x, circuit, weights=same_w).addressable_shards[0].data.shape == (2, 1)

    def drawn(x, key):
        return expectation(x, circuit, weights=w, shots=1000, seed=key)

    key = jax.random.key(0)
    for mesh in auto, explicit:
        np.testing.assert_array_equal(jax.jit(drawn)(placed(mesh, rows)[0], key), drawn(x, key))
    with jax.set_mesh(explicit):
        in_shards = jax.jit(drawn)(sharded_x, key)
    np.testing.assert_array_equal(in_shards, drawn(x, key))
    keys = jax.random.split(key)
    own_keys = jax.shard_map(lambda keys: drawn(x, keys[0]), mesh=auto, in_specs=rows, out_specs=rows)
    np.testing.assert_array_equal(own_keys(keys), np.concatenate([drawn(x, key) for key in keys]))


if __name__ == "__main__":
    compare_with_the_formula()
