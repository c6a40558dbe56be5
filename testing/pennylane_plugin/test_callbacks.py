"""A jitted QNode with the parameter-shift rule reaches the device from XLA's thread, after its call has returned."""

import subprocess
import sys

from pennylane_plugin.support import import_jax

PROGRAM = """
import jax, numpy as np, pennylane as qml
from qumat_qdp.pennylane import _turns

jax.config.update("jax_platforms", "cpu")
_turns._LONGEST_RECORDING_SECONDS = 0.1
device = qml.device("qdp", wires=1)

def function(angle, read=lambda angle: angle):
    qml.RY(read(angle), 0)
    return qml.expval(qml.Z(0))

@jax.jit
def late_angle(matrix):
    return 0.7 + jax.lax.fori_loop(0, 50, lambda _, a: a @ a, matrix)[0, 0]

jitted, eager = jax.jit(qml.QNode(function, device, diff_method="parameter-shift")), qml.QNode(function, device)
matrix, known = jax.numpy.zeros((500, 500)), jax.numpy.array(0.3)
eager(jitted(late_angle(matrix)).block_until_ready()), eager(known)

np.testing.assert_allclose(eager(jitted(late_angle(matrix))), np.cos(np.cos(0.7)), atol=1e-6)
pending = jitted(late_angle(matrix))
np.testing.assert_allclose([eager(known), pending], np.cos([0.3, 0.7]), atol=1e-6)
try:
    np.testing.assert_allclose(eager(jitted(late_angle(matrix)), read=float), np.cos(np.cos(0.7)), atol=1e-6)
except jax.errors.JaxRuntimeError as error:
    assert "call jax.block_until_ready" in str(error), error
"""


def test_an_eager_qnode_after_a_jitted_one_is_right_or_refused():
    import_jax()
    # A deadlock could not be ended within this process.
    done = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True, timeout=300, check=False)
    assert done.returncode == 0, done.stderr
