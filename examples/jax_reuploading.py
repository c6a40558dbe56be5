"""Trains a data re-uploading classifier in JAX, with optax, to tell the points inside a ring from the others.

Each layer turns both qubits by weighted sums of a point's two coordinates, and then entangles them. A whole epoch is
one compiled `scan` over the batches. It needs jax and optax.
"""

import argparse
import time
from typing import Any

import jax
import jax.numpy as jnp
import optax

from qumat_qdp import Circuit, features, weights
from qumat_qdp.jax import expectation

QUBITS, BATCHES, BATCH_ROWS = 2, 32, 64


def reuploading_circuit(layers: int) -> Circuit:
    """Return the circuit, whose weights are the blocks "scales" and "biases"."""
    point, circuit = features(2), Circuit(QUBITS)
    scales, biases = weights(layers, QUBITS, 2, 2, name="scales"), weights(layers, QUBITS, 2, name="biases")
    for angles in scales @ point + biases:
        for qubit, (about_z, about_y) in enumerate(angles):
            circuit.rz(about_z, qubit).ry(about_y, qubit)
        circuit.cz(0, 1)
    return circuit


def points_and_labels(key: jax.Array, *shape: int) -> tuple[jax.Array, jax.Array]:
    """Return points in a square, and whether each lies in the ring that covers about half of it."""
    points = jax.random.uniform(key, (*shape, 2), minval=-1, maxval=1)
    radii = jnp.linalg.norm(points, axis=-1)
    return points, (radii > 0.45) & (radii < 0.92)


def main() -> None:
    """Print the loss as it falls, the accuracy on new points, and the time of a step."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=30)
    parser.add_argument("--layers", type=int, default=6)
    options = parser.parse_args()
    if min(options.epochs, options.layers) < 1:
        parser.error("--epochs and --layers must be at least 1")
    circuit, optimiser = reuploading_circuit(options.layers), optax.adam(0.03)

    def scores(values: dict[str, jax.Array], points: jax.Array) -> jax.Array:
        return 6 * expectation(points, circuit, ["Z0"], weights=values)[:, 0]

    def loss(values: dict[str, jax.Array], points: jax.Array, labels: jax.Array) -> jax.Array:
        return optax.sigmoid_binary_cross_entropy(scores(values, points), labels).mean()

    def step(state: Any, batch: Any) -> tuple[Any, jax.Array]:
        values, moments = state
        batch_loss, gradients = jax.value_and_grad(loss)(values, *batch)
        updates, moments = optimiser.update(gradients, moments)
        return (optax.apply_updates(values, updates), moments), batch_loss

    train_key, test_key, *keys = jax.random.split(jax.random.key(0), 4)
    shapes = circuit.weight_shapes
    values = {name: 0.5 * jax.random.normal(key, shapes[name]) for name, key in zip(shapes, keys, strict=True)}
    state, batches = (values, optimiser.init(values)), points_and_labels(train_key, BATCHES, BATCH_ROWS)
    run_epoch = jax.jit(lambda state, batches: jax.lax.scan(step, state, batches)).lower(state, batches).compile()

    start = time.perf_counter()
    for epoch in range(1, options.epochs + 1):
        state, losses = run_epoch(state, batches)
        if epoch % 5 == 0 or epoch == options.epochs:
            print(f"epoch {epoch:2}: loss {losses.mean():.3f}")
    milliseconds = 1000 * (time.perf_counter() - start) / (options.epochs * BATCHES)
    points, labels = points_and_labels(test_key, 2000)
    print(f"test accuracy {((scores(state[0], points) > 0) == labels).mean():.3f}")
    print(f"a step on {jax.default_backend()}: {milliseconds:.2f} ms")


if __name__ == "__main__":
    main()
