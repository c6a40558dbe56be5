"""The oracle's products and plain light cones, against the whole state."""

import pytest

from circuits import oracle as pure
from circuits.models import assert_close
from noise import oracle as mixed
from wide import oracle
from wide.generate import NOISY, UNITARY
from wide.support import random_case


@pytest.mark.parametrize("most_qubits", [0, 8], ids=["cones", "parts"])
@pytest.mark.parametrize(
    ("seed", "layers"),
    [(0, ("matrix", UNITARY)), (1, (UNITARY, UNITARY)), (2, ("measure", NOISY)), (3, ("postselect", NOISY))],
)
def test_it_gives_what_the_whole_density_matrix_does(seed, layers, most_qubits):
    case = random_case(seed, (4, 2), layers, reach=2, prepares=seed == 0)
    given = case.circuit, case.x, case.weights, mixed.bits_in(case.read_outs)
    ours, whole = oracle.Run(*given, dict.fromkeys([False, True], most_qubits)), mixed.Run(*given)
    assert_close(ours.acceptance, whole.acceptance, 1e-13)
    for name, of in case.read_outs.items():
        assert_close(getattr(ours, name)(of), getattr(whole, name)(of), 1e-13)


def test_it_gives_what_the_whole_state_vector_does():
    case = random_case(0, (7, 4), (UNITARY,) * 3)
    for name in "expectation", "probabilities":
        expected = getattr(pure, name)(case.circuit, case.x, case.read_outs[name], case.weights)
        assert_close(case.exact(name), expected, 1e-13)
