"""Seeded draws over encoding, source, dtype, layout and precision."""

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import oracle
from engine import sources
from engine.support import METHODS, assert_close, per_backend
from qumat_qdp import InvalidInputError, QdpEngine

seeded = settings(max_examples=200, derandomize=True, database=None, deadline=None, phases=[Phase.generate])
each_backend = pytest.mark.parametrize(
    ("backend", "names"), per_backend(cpu=[sources.ON_HOST], cuda=[sources.ON_HOST + sources.ON_GPU])
)


def draw_case(data, backend, names, dtypes):
    def choose(label, options):
        return data.draw(st.sampled_from(list(options)), label)

    engine = QdpEngine(precision=choose("precision", ["float32", "float64"]), backend=backend)
    method, n, source = choose("method", METHODS), choose("qubits", range(1, 10)), choose("source", names)
    dtype = choose("dtype", (dtype for dtype in dtypes if sources.exists(source, dtype, method=method)))
    layout = choose("layout", (layout for layout in sources.LAYOUTS if sources.exists(source, dtype, layout)))
    rng = np.random.default_rng(choose("seed", range(1000)))
    x = sources.values(rng, choose("rows", range(1, 41)), n, method, dtype)
    if method == "amplitude":
        x = x[:, : choose("width", range(2**n, 0, -1))]
    return engine, method, n, x, lambda: sources.make(x, source, layout)


@each_backend
@seeded
@given(data=st.data())
def test_any_input_gives_the_oracles_states(backend, names, data):
    engine, method, n, x, make = draw_case(data, backend, names, sources.DTYPES)
    states = engine.encode(make(), n, method, check=data.draw(st.booleans(), "check"))
    assert_close(states, oracle.states(x, n, method), engine.precision)


@each_backend
@seeded
@given(data=st.data())
def test_any_bad_value_is_found_and_spoils_only_its_row(backend, names, data):
    engine, method, n, x, make = draw_case(data, backend, names, sources.INEXACT)
    expected = oracle.states(x, n, method)
    cells = st.tuples(st.integers(0, len(x) - 1), st.integers(0, x.shape[1] - 1))
    spoiled = sorted(data.draw(st.sets(cells, min_size=1, max_size=3), "bad cells"))
    for row, column in spoiled:
        x[row, column], expected[row] = data.draw(st.sampled_from([np.nan, np.inf, -np.inf])), np.nan
    with pytest.raises(InvalidInputError, match="^row {}, column {} is".format(*spoiled[0])):
        engine.encode(make(), n, method)
    assert_close(engine.encode(make(), n, method, check=False), expected, engine.precision)
