"""`PauliFeatures` of noisy circuits that are too wide for a density matrix."""

import numpy as np
import pytest

pytest.importorskip("sklearn")

from qumat_qdp import Circuit, InvalidInputError, features
from qumat_qdp.sklearn import PauliFeatures


def test_a_light_cone_and_trajectories_pass_15_qubits(backend):
    circuit, x = Circuit(16).ry(features(1)[0], 0), np.array([[0.7], [1.1]])
    for qubit in range(15):
        circuit.cx(qubit, qubit + 1).phase_damp(0.2, qubit)
    near = PauliFeatures(circuit.with_noise(readout=0.1), observables=["Z1"], backend=backend)
    np.testing.assert_allclose(near.fit_transform(x), 0.8 * np.cos(x), atol=1e-12)
    # Each trajectory has the same Z, since dephasing leaves it alone.
    far = PauliFeatures(circuit, observables=["Z15"], trajectories=2, backend=backend)
    np.testing.assert_allclose(far.fit_transform(x), np.cos(x), atol=1e-12)
    with pytest.raises(InvalidInputError, match="got 2"):
        far.fit(np.ones((1, 2)))
