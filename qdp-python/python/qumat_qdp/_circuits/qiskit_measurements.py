"""Drops an imported circuit's final measurements, for which the read-out stands, and adds the noise of measuring."""

from collections.abc import Mapping
from typing import TypeAlias

import numpy as np

from qumat_qdp._circuits.builder import Gate
from qumat_qdp._circuits.importing import qubits_of
from qumat_qdp._circuits.qiskit_noise import Flips, Noise
from qumat_qdp._errors import InvalidInputError

# Where a read-out finds a measurement's outcome: on its qubit if it was dropped, or else in a bit such as "M0".
Source: TypeAlias = int | str


def measured(
    gates: list[Gate], num_qubits: int, noise: Noise, misread: Mapping[int, list[Flips]], only_clbits: bool
) -> tuple[list[Gate], tuple[Source, ...]]:
    """Return the circuit's gates, and the source of each measurement.

    Args:
        gates: They have all the measurements, and their conditions count them all.
        num_qubits: The circuit's own. A spare one after them has no noise.
        noise: Its errors for "measure" and its readout errors are added.
        misread: What the circuit's own roerror instructions do to each measurement.
        only_clbits: Whether no qubit will be read out but in the place of a final measurement.
    """
    readouts = noise.readout_errors(num_qubits)
    is_noisy = bool(readouts or misread or "measure" in noise.errors)
    final = _final_measurements(gates, is_noisy)
    if misread.keys() - final:
        raise InvalidInputError("roerror: QDP runs it only on the clbit of a final measurement")
    kept: list[Gate] = []
    sources: list[Source] = []
    numbers: dict[int, int] = {}
    # Each qubit's final measurement, and the qubits whose readout error has been added.
    last: dict[int, int] = {}
    declared: dict[int, Flips] = {}
    for gate in gates:
        if gate.when:
            gate = gate._replace(when=tuple([(numbers[bit], value) for bit, value in gate.when]))
        if gate.name != "measure":
            kept.append(gate)
        elif len(sources) in final:
            last[gate.qubits[0]] = len(sources)
            sources.append(gate.qubits[0])
        else:
            qubit = gate.qubits[0]
            if qubit < num_qubits:
                kept += [error._replace(when=gate.when) for error in noise.gates("measure", gate.qubits)]
            if qubit in readouts:
                declared[qubit] = readouts.pop(qubit)
                kept.append(Gate("readout_error", declared[qubit], gate.qubits))
            kept.append(gate)
            numbers[len(sources)] = len(numbers)
            sources.append(f"M{len(numbers) - 1}")
    for qubit in sorted(last) if only_clbits else range(num_qubits):
        flips = _after(noise.misreading(qubit), declared.get(qubit))
        if flips is None and qubit not in last:
            raise InvalidInputError(
                f"the noise model's error for measure on qubit {qubit} is no readout error, so it holds only for Z: "
                "end the circuit with a measurement of that qubit"
            )
        kept += noise.gates("measure", (qubit,)) if flips is None else []
        for each in flips, readouts.get(qubit), *misread.get(last.get(qubit, -1), ()):
            kept += [Gate("readout_error", each, (qubit,))] if each and any(each) else []
    return kept, tuple(sources)


def _final_measurements(gates: list[Gate], is_noisy: bool) -> set[int]:
    """Return the measurements that are always made, and on whose qubit and outcome nothing later depends."""
    bit, final = sum(gate.name == "measure" for gate in gates), set()
    used: set[int] = set()
    needed: set[int] = set()
    for gate in reversed(gates):
        if not bit:
            break
        if gate.name == "measure":
            bit -= 1
            if not (gate.when or gate.qubits[0] in used or bit in needed):
                final.add(bit)
                # Without noise, measuring again gives the same outcome.
                if not is_noisy:
                    continue
        used.update(qubits_of(gate))
        needed.update(earlier for earlier, _ in gate.when)
    return final


def _after(flips: Flips | None, declared: Flips | None) -> Flips | None:
    """Return the flips that do after the declared ones what `flips` do before them, if there are any such."""
    if flips is None or declared is None or not any(flips):
        return flips
    # Flips scale Z by 1 - up - down, and then shift it by down - up.
    scale, shift = 1 - sum(flips), flips[1] - flips[0]
    shift = shift * (1 - sum(declared)) + (declared[1] - declared[0]) * (1 - scale)
    rates = np.array([1 - scale - shift, 1 - scale + shift]) / 2
    up, down = rates.clip(0, 1).tolist()
    return (up, down) if np.allclose(rates, [up, down], rtol=0, atol=1e-15) else None
