"""The exact derivatives of a matrix of fidelities by the logarithms of its scales."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from qumat_qdp._circuits.circuit import Circuit
from qumat_qdp._encodings import EncodingMethod, discrete_name, native_encoding, spec_of
from qumat_qdp._engine import QdpEngine
from qumat_qdp._errors import InvalidInputError
from qumat_qdp._gram.host import Host
from qumat_qdp._gram.rows import Rows
from qumat_qdp._gram.structure import Job, Structure, as_real, structure_of
from qumat_qdp._gram.tiles import refuse_low_limit
from qumat_qdp._host_calls import run
from qumat_qdp.feature_maps import AmplitudeEmbedding
from qumat_qdp.sklearn._factors import fill_for_factors
from qumat_qdp.sklearn._tangents import Tangents, Values, of_amplitudes, of_circuit, of_densities

_CANNOT_FIT = "the scale cannot be fitted, so use scale_bounds='fixed': "
# Each scale has a product of its own, beside which passes over the entries are nothing. A chain needs its gradient.
_RELATIVE_COSTS = 1.0, 0.0, 10.0
# The most arrays of a block's states that making a tangent holds at once.
_COPIES = 12


def fill_derivatives(
    out: Values, rows: Rows, num_qubits: int, method: EncodingMethod, engine: QdpEngine, max_memory: int | None
) -> None:
    """Write a matrix for each scale, of which `out` has one or one for each column. The rows have been checked."""
    is_mixed = native_encoding(method).is_mixed
    if isinstance(method, Circuit) and not method.num_features and method.start is not None and not is_mixed:
        # Gates that are the same for every row change no fidelity, though channels do.
        method = method.start
    _refuse_fixed_rows(method.start if isinstance(method, Circuit) else method)
    job = Job((len(rows) * len(out), len(rows)), False, "float64", False, *_RELATIVE_COSTS)
    structure = structure_of(spec_of(method), num_qubits, rows.width, job)
    budget = Host(engine).default_memory() if max_memory is None else max_memory
    with np.errstate(all="ignore"):
        if structure.kind == "factors":
            fill_for_factors(out, structure, rows.width, engine, budget, functools.partial(_widened, rows))
        else:
            circuit = method if isinstance(method, Circuit) else Circuit(num_qubits, start=method)
            size = structure.amplitudes if is_mixed else 1 << structure.qubits
            row_bytes = 16 * _COPIES * size + 48 * len(rows) + 32 * len(circuit._builder.nodes())
            refuse_low_limit(budget, 0 if max_memory is None else row_bytes)
            spans = list(rows.spans(max(1, budget // row_bytes)))
            _fill_for_states(
                out, spans, is_mixed, lambda span: _block(engine, circuit, structure, _widened(rows, span))
            )
    for matrix in out:
        if not is_mixed:
            np.fill_diagonal(matrix, 0)
        if not (is_finite := np.isfinite(matrix)).all():
            row = is_finite.sum(1).argmin()
            raise InvalidInputError(f"{_CANNOT_FIT}row {row} has an angle whose derivative is not finite")


def _refuse_fixed_rows(start: EncodingMethod | None) -> None:
    if start is not None and (name := discrete_name(spec_of(start))):
        raise InvalidInputError(f"{_CANNOT_FIT}{name} takes whole numbers, and bits must be 0 or 1")
    if start == AmplitudeEmbedding():
        raise InvalidInputError(f"{_CANNOT_FIT}AmplitudeEmbedding takes rows of norm 1, unless normalize=True")


def _widened(rows: Rows, span: slice) -> Values:
    return np.asarray(rows.on_host(span), complex if rows.is_complex else float)


def _block(
    engine: QdpEngine, circuit: Circuit, structure: Structure, rows: Values
) -> tuple[Values, Callable[[], Tangents]]:
    """Return the states of some rows, and what prepares their tangents."""
    if structure.kind == "mixed":
        return as_real(run(engine, rows, circuit, structure.readout, None)), lambda: of_densities(engine, circuit, rows)
    if structure.kind != "dense":
        states = run(engine, rows, circuit, "", None)
        return states, lambda: of_circuit(engine, circuit, rows, states)
    values: Any = rows
    if structure.pads:
        values = np.column_stack([rows / math.sqrt(structure.pads), np.full(len(rows), structure.pad)])
    states = run(engine, values, Circuit(structure.qubits, start="amplitude"), "", None)[:, : structure.amplitudes]
    states = np.ascontiguousarray(states if states.imag.any() else states.real)
    return states, lambda: of_amplitudes(states, rows.shape[1])


def _fill_for_states(
    out: Values, spans: list[slice], is_mixed: bool, block_of: Callable[[slice], tuple[Values, Callable[[], Tangents]]]
) -> None:
    """Add up 2 Re(<a|b><b|a'>), which is the change of |<a|b>|² as `a` moves, for both rows of each pair.

    For density matrices the change is <b|a'> alone.
    """
    bras = functools.lru_cache(1)(lambda number: block_of(spans[number])[0].conj().T)
    for span in spans:
        states, prepare = block_of(span)
        tangents_of = prepare()
        if is_mixed:
            overlaps = np.ones((1, out.shape[1]))
        else:
            overlaps = 2 * np.hstack([states @ bras(number) for number in range(len(spans))]).conj()
        for scale, matrix in enumerate(out):
            tangents = tangents_of(slice(None) if len(out) == 1 else slice(scale, scale + 1))
            for number, others in enumerate(spans):
                matrix[span, others] = ((tangents @ bras(number)) * overlaps[:, others]).real
    for matrix in out:
        matrix += matrix.T
