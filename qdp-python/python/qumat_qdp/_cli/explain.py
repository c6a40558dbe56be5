"""The work of `qdp explain`."""

from qumat_qdp._circuits.circuit import Circuit
from qumat_qdp._circuits.readouts import expectation_spec, parse_readout
from qumat_qdp._cli.options import DeviceOptions, NoiseOptions, parse_observable
from qumat_qdp._encodings import EncodingMethod, native_encoding, qubits_and_method
from qumat_qdp._engine import QdpEngine
from qumat_qdp._errors import InvalidInputError


def explained(
    method: EncodingMethod,
    noise: NoiseOptions,
    qubits: int | None,
    sums: list[str] | None,
    rows: int,
    forms: bool,
    device: DeviceOptions,
) -> str:
    """Say how a circuit will run, and with `forms` how it was compiled."""
    if isinstance(method, Circuit):
        qubits, circuit = qubits_and_method(qubits, method)[0], noise.added_to(method)
    elif qubits is None:
        raise InvalidInputError("give a --circuit, or an --encoding and its --qubits")
    else:
        circuit = noise.added_to(Circuit(qubits, start=method))
    engine = QdpEngine(0, device.precision, device.backend)
    observables = [parse_observable(" ".join(text.split())) for text in sums] if sums else None
    text = engine.explain(circuit, observables, rows=rows)
    if not forms:
        return text
    readout = parse_readout(expectation_spec(circuit, observables))
    listing = native_encoding(circuit).listing(engine._native, qubits, circuit._builder.row_width, readout)
    return "\n\n".join(filter(None, [text, listing, engine._kernel_listing(circuit, rows)[1]]))
