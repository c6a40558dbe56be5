"""Seeded random circuits over all gates and channels, with measurements, conditions and postselection."""

import numpy as np

import oracle as encodings
from circuits.generate import NAMES, _pick, random_circuit, random_unitary
from qumat_qdp import Circuit, features, weights

NOISE = ("depolarize", "pauli_error", "amplitude_damp", "phase_damp", "relax", "kraus")
CHANNELS = (*NOISE, "readout_error", "reset")
# The greatest rate of each strength.
STRENGTHS = {"weak": 0.02, "strong": 1.0}
RATES = weights(4, name="rates")


def random_noisy_circuit(
    rng,
    num_qubits,
    steps,
    *,
    channels=CHANNELS,
    strengths=("weak", "weak", "strong"),
    names=NAMES,
    measurements=0,
    postselections=0,
    retire=False,
    start=None,
    order=None,
):
    """Steps of a few gates from `names` and one of the `channels`, between layers that entangle all the qubits.

    Rows have 3 values, or the start's full width. The weights are "weights", for angles, and "rates", from 0 to 1. Once
    there are bits, some steps depend on the latest two, so that few are needed at a time. The last `postselections` of
    the `measurements` postselect, and each keeps a fair share of the runs. With `retire`, each measurement is of the
    highest qubit in use, which no gate uses again.
    """
    circuit = Circuit(num_qubits, start=start, order=order or _pick(rng, ["little", "big"]))
    width = 3 if start is None else encodings.sample(rng, 1, num_qubits, start).shape[1]
    x, w = ([] if _is_discrete(start) else features(width)), weights(2, 3).ravel()

    def in_use():
        return num_qubits - retire * circuit.num_bits

    def entangle():
        for qubit in range(in_use()):
            circuit.rot(rng.uniform(-3, 3), w[qubit % 6], RATES[qubit % 4] + rng.uniform(-3, 3), qubit)
            circuit.rx(x[qubit % width] if len(x) else 0.4, qubit)
        for qubit in range(in_use() - 1):
            circuit.cx(qubit, qubit + 1)

    def add(part, may_depend=True):
        recent = rng.permutation(range(circuit.num_bits)[-2:])[: _pick(rng, [0, 1, 1, 2]) * may_depend]
        circuit.append(part, when={int(bit): int(rng.integers(2)) for bit in recent})

    entangle()
    measured_after = np.sort(rng.integers(0, max(steps - 2, 1), measurements))
    for step in range(steps):
        add(random_circuit(rng, in_use(), int(rng.integers(1, 4)), num_features=len(x), names=names))
        if channels:
            name, most = _pick(rng, channels), STRENGTHS[_pick(rng, strengths)]
            add(add_channel(rng, Circuit(in_use()), name, most, x), name != "readout_error" and rng.random() < 0.5)
        for bit in np.flatnonzero(measured_after == step):
            qubit, part = in_use() - 1 if retire else int(rng.integers(num_qubits)), Circuit(in_use())
            selects = bit >= measurements - postselections
            if selects:
                _even_the_odds(rng, part, qubit, bool(channels))
            part.measure(qubit, postselect=int(rng.integers(2)) if selects else None)
            add(part, not selects and rng.random() < 0.4)
    entangle()
    return circuit


def _is_discrete(start):
    return start is not None and encodings.name_of(start) in ("basis", "BasisEmbedding")


def _even_the_odds(rng, circuit, qubit, may_be_noisy):
    if may_be_noisy:
        circuit.depolarize(0.5, qubit)
        return
    circuit.reset(qubit).ry(rng.uniform(1.2, 1.9), qubit)
    if circuit.num_qubits > 1:
        circuit.cry(0.6, (qubit + 1) % circuit.num_qubits, qubit)


def add_channel(rng, circuit, name, most, x=()):
    """Rates are up to `most`, and are constant, trained, or functions of the row `x`."""

    def share():
        kind = rng.random()
        if kind < 0.35:
            return rng.uniform(0.05, 0.95)
        if kind < 0.75 or not len(x):
            return _pick(rng, RATES)
        return 0.5 + 0.45 * np.sin(_pick(rng, x) * _pick(rng, [1, *RATES]))

    def rate(limit=1):
        return share() if most * limit == 1 else most * limit * share()

    def some(limit):
        return rng.permutation(circuit.num_qubits)[: rng.integers(1, limit + 1)].tolist()

    (qubit,) = some(1)
    match name:
        case "depolarize":
            qubits = some(_pick(rng, [1, 2, 5]))
            circuit.depolarize(rate(_pick(rng, [1, 1 / (1 - 0.25 ** len(qubits))])), qubits)
        case "pauli_error":
            qubits = some(_pick(rng, [1, 2, 7]))
            words = [" ".join(f"{_pick(rng, 'IXXYYZZ')}{k}" for k in qubits) for _ in range(rng.integers(1, 5))]
            circuit.pauli_error({word: rate(1 / len(words)) for word in words})
        case "amplitude_damp":
            circuit.amplitude_damp(rate(), qubit, _pick(rng, [0, share()]))
        case "phase_damp":
            circuit.phase_damp(rate(), qubit)
        case "relax":
            t1 = 20 + 50 * share()
            circuit.relax(t1, t1 * (0.2 + 1.8 * share()), rate(100), qubit, _pick(rng, [0, share()]))
        case "kraus":
            qubits = some(3)
            circuit.kraus(random_kraus(rng, len(qubits), most), qubits)
        case "readout_error":
            circuit.readout_error(rate(0.4), rate(0.4), qubit)
        case "reset":
            circuit.reset(qubit)
    return circuit


def random_kraus(rng, num_qubits, strength=1):
    """The matrices of a random channel, mixed with a unitary if its strength is below 1."""
    count, size = rng.integers(2, 5), 2**num_qubits
    isometry = np.linalg.qr(rng.standard_normal((count * size, size, 2)) @ [1, 1j])[0].reshape(count, size, size)
    return [*np.sqrt(strength) * isometry, np.sqrt(1 - strength) * random_unitary(rng, num_qubits)]


def random_inputs(rng, circuit, rows):
    """Rows and a dict of weights, which single precision holds exactly."""
    if circuit.start is None:
        x = rng.uniform(-2, 2, (rows, circuit.num_features))
    else:
        x = encodings.sample(rng, rows, circuit.num_qubits, circuit.start)
    blocks = {
        name: _rounded(rng.uniform(*((0.05, 0.95) if name == "rates" else (-2, 2)), shape))
        for name, shape in circuit.weight_shapes.items()
    }
    return x if _is_discrete(circuit.start) else _rounded(x), blocks


def _rounded(values):
    return values.astype(np.float32).astype(np.float64)


def random_read_outs(rng, circuit, num_bits, n):
    """What each read-out is of, by its name. Each depends on the first n qubits, and names the same few bits."""
    bits = [f"M{bit}" for bit in rng.permutation(circuit.num_bits)[:num_bits]]

    def qubits(most):
        return rng.permutation([n - 1, *rng.permutation(n - 1)[: rng.integers(most)]]).tolist()

    def word(most):
        return " ".join(f"{_pick(rng, 'XYZ')}{qubit}" for qubit in qubits(most))

    observables = [f"{_pick(rng, 'XYZ')}{qubit}" for qubit in range(n)]
    observables += [word(n), {"I": 0.25} | {word(3): rng.uniform(-0.25, 0.25) for _ in range(3)}]
    observables += [" ".join(bits), *(f"{bit} {word(2)}" for bit in bits)] if bits else []
    places = [*qubits(n), *bits]
    return {
        "expectation": observables,
        "probabilities": [places[k] for k in rng.permutation(len(places))],
        "density_matrices": qubits(4),
    }
