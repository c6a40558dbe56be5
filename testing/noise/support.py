"""A circuit with its inputs and the oracle's results, and the bounds that QDP's are held to."""

import functools
import re

import numpy as np
import torch

import qumat_qdp.torch
from circuits.generate import NAMES
from circuits.models import assert_close
from circuits.support import bound
from noise import oracle
from noise.generate import CHANNELS, NOISE, STRENGTHS, random_inputs, random_noisy_circuit, random_read_outs
from oracle import GRADIENT_TOLERANCE, NATIVE, name_of, to_numpy
from qumat_qdp import feature_maps as maps

STARTS = (
    *NATIVE,
    maps.AmplitudeEmbedding(normalize=True),
    maps.AngleEmbedding("X"),
    maps.BasisEmbedding(),
    maps.IQPEmbedding(),
    maps.ZZFeatureMap(reps=1),
)


def real(result):
    return torch.view_as_real(result.resolve_conj()) if result.is_complex() else result


class Case:
    """The oracle runs once, for both backends and both precisions. `read_outs` says what each read-out is of."""

    def __init__(self, circuit, x, weights, read_outs):
        self.circuit, self.x, self.weights, self.read_outs = circuit, np.asarray(x), weights, read_outs

    def leaves(self, device="cpu", precision="float64", picks=None, by_row=False):
        """The rows and each block of weights. `picks` are the numbers of the rows to take."""
        x, dtype = self.x if picks is None else self.x[picks], getattr(torch, precision)
        blocks = [np.asarray(block) for block in self.weights.values()]
        blocks = [np.broadcast_to(block, (len(x), *block.shape)) for block in blocks] if by_row else blocks
        return [
            torch.tensor(values, dtype=dtype, device=device, requires_grad=True)
            if values.dtype.kind == "f"
            else torch.tensor(values, device=device)
            for values in (x, *blocks)
        ]

    def ours(self, name, x, *blocks):
        return getattr(qumat_qdp.torch, name)(x, self.circuit, self.read_outs[name], weights=self.named(blocks))

    def named(self, blocks):
        return dict(zip(self.weights, blocks, strict=True)) or None

    def reference(self, x, *blocks):
        """Each read-out's result, and each row's share of runs that pass postselection."""
        run = oracle.Run(self.circuit, x, self.named(blocks), oracle.bits_in(self.read_outs))
        return {name: getattr(run, name)(of) for name, of in self.read_outs.items()}, run.acceptance

    @functools.cached_property
    def _values(self):
        with torch.no_grad():
            return self.reference(*self.leaves())

    def exact(self, name):
        return self._values[0][name]

    def upstream(self, name):
        """A gradient for the result's real numbers, such that each row's loss is about 1."""
        shape = real(self.exact(name)).shape
        scale = 1 if name == "probabilities" else shape[1] ** -0.5
        return torch.tensor(scale * np.random.default_rng(0).standard_normal(shape))

    @functools.cached_property
    def _gradients(self):
        """By read-out, each row's own gradient for its values and for each block."""
        leaves = self.leaves(by_row=True)
        results, acceptance = self.reference(*leaves)
        self._values = {name: result.detach() for name, result in results.items()}, acceptance.detach()
        return {name: gradients(real(result), leaves, self.upstream(name)) for name, result in results.items()}

    def tolerance(self, precision):
        """A state's bound moves a value by up to twice as much, and postselection divides that by what it keeps."""
        return 2 * bound(self.circuit, precision) / self._values[1].min().item()

    def assert_derivative(self, actual, expected, precision):
        relative = GRADIENT_TOLERANCE[precision] / self._values[1].min().item() + self.tolerance(precision)
        assert_close(actual, expected, relative * max(1, expected.abs().max().item()))

    def check_values(self, engine, names=None):
        for name in names or self.read_outs:
            result = getattr(engine, name)(self.x, self.circuit, self.read_outs[name], weights=self.weights or None)
            result = to_numpy(result)
            assert result.real.dtype == engine.precision
            assert_close(result, self.exact(name), self.tolerance(engine.precision))

    def check_gradients(self, backend, precision, names=None, rows=None, by_row=False):
        """With `rows`, that many are drawn from the case's own, each with a factor of its own in the loss."""
        rng, count = np.random.default_rng(1), len(self.x)
        picks = np.arange(count) if rows is None else rng.integers(0, count, rows)
        factors = torch.tensor(rng.uniform(0.5, 1, len(picks)))

        def spread(values):
            return (values[picks].movedim(0, -1) * factors).movedim(-1, 0)

        for name in names or self.read_outs:
            wanted, leaves = self._gradients[name], self.leaves(backend, precision, picks, by_row)
            result = self.ours(name, *leaves)
            assert_close(result, self.exact(name)[picks], self.tolerance(precision))
            found = gradients(real(result), leaves, spread(self.upstream(name)).to(real(result)))
            for position, gradient in found.items():
                expected = spread(wanted[position])
                self.assert_derivative(gradient, expected if by_row or not position else expected.sum(0), precision)


def gradients(result, leaves, upstream):
    """By the position of each leaf that can have one."""
    wanted = {position: leaf for position, leaf in enumerate(leaves) if leaf.requires_grad}
    found = torch.autograd.grad(result, list(wanted.values()), upstream, retain_graph=True, materialize_grads=True)
    return dict(zip(wanted, found, strict=True))


@functools.cache
def random_case(seed, num_qubits, steps, *, rows=3, bits=2, **options):
    """`bits` is the number of measured bits that are read out. The options are those of `random_noisy_circuit`."""
    rng = np.random.default_rng(seed)
    circuit = random_noisy_circuit(rng, num_qubits, steps, **options)
    kept = num_qubits - circuit.num_bits * options.get("retire", False)
    return Case(circuit, *random_inputs(rng, circuit, rows), random_read_outs(rng, circuit, bits, kept))


def _families():
    for seed, name in enumerate(CHANNELS):
        for strength in STRENGTHS if name != "reset" else ["strong"]:
            options = {"channels": (name,), "strengths": (strength,), "names": ("u", "cx")}
            yield f"channel-{name}-{strength}", seed, 3, 6, options
    for seed, name in enumerate(NAMES):
        yield (
            f"gate-{name}",
            seed,
            4,
            3,
            {"names": (name,), "strengths": ("weak",), "channels": NOISE, "measurements": 1},
        )
    for seed, start in enumerate(STARTS):
        for order in "little", "big":
            yield (
                f"start-{name_of(start)}-{order}",
                seed,
                3,
                3,
                {"start": start, "order": order, "measurements": seed % 2},
            )
    for seed in range(6):
        n, weak = 1 + (seed + 2) % 5, {"strengths": ("weak",), "channels": NOISE}
        yield f"channels-{seed}", 100 + seed, n, 14, {}
        yield f"measurements-{seed}", 200 + seed, n, 12, {"measurements": 4}
        yield f"postselection-{seed}", 300 + seed, n, 8, {"measurements": 3, "postselections": 1 + seed % 2}
        yield f"noiseless-{seed}", 400 + seed, n, 8, {"channels": (), "measurements": 3, "postselections": seed % 2}
        yield (
            f"last-use-{seed}",
            500 + seed,
            3 + seed % 3,
            8,
            {"measurements": 2, "retire": True} | (weak if seed % 2 else {"channels": ()}),
        )
    for start in "amplitude", "iqp":
        yield f"postselection-after-{start}", 0, 3, 4, {"start": start, "measurements": 1, "postselections": 1}
    yield "long-words", 0, 6, 8, {"channels": ("pauli_error", "depolarize"), "strengths": ("weak",), "rows": 2}
    yield "40-bits", 0, 2, 40, {"measurements": 40, "channels": NOISE, "strengths": ("weak",), "names": ("ry", "cx")}
    yield "70-bits-without-noise", 1, 3, 50, {"measurements": 70, "channels": (), "names": ("ry", "cx", "crx")}


# Each makes a case, by its name.
FAMILIES = {name: functools.partial(random_case, *sizes, **options) for name, *sizes, options in _families()}


def assert_drawn_from(outcomes, probabilities):
    """Each row's counts are within what chance gives once in about a billion, and nothing impossible is drawn."""
    outcomes, probabilities = to_numpy(outcomes), to_numpy(probabilities).clip(0, 1)
    counts = np.stack([np.bincount(row, minlength=probabilities.shape[1]) for row in outcomes])
    expected = outcomes.shape[1] * probabilities
    assert counts.shape == expected.shape
    assert not counts[probabilities < 1e-14].any()
    assert (abs(counts - expected) <= 6.5 * np.sqrt(expected * (1 - probabilities)) + 14).all()


def workspace_in(explanation):
    """The bytes that a call works in, forward and with gradients, as `engine.explain` gives them."""
    sizes = re.findall(r"([\d.]+) (\w+) (?:to work in|for gradients)", explanation)
    return np.array([float(size) * 1024 ** ["bytes", "KiB", "MiB", "GiB"].index(unit) for size, unit in sizes])
