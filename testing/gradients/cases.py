"""Every continuous encoding and feature map, with the kinds of row that it takes."""

import dataclasses
from collections.abc import Callable

import numpy as np
import torch

import oracle
from qumat_qdp.feature_maps import (
    AmplitudeEmbedding,
    AngleEmbedding,
    IQPEmbedding,
    RawFeatureVector,
    ZFeatureMap,
    ZZFeatureMap,
)


@dataclasses.dataclass(frozen=True)
class Case:
    label: str
    method_for: Callable
    short: bool = False
    complex: bool = False

    def __str__(self):
        return self.label + "-short" * self.short + "-complex" * self.complex

    @property
    def fewest_qubits(self):
        return 2 if isinstance(self.method_for(2), ZZFeatureMap) else 1

    def sample(self, rows, n, device):
        """Rows in double precision whose values single precision holds too."""
        x = torch.from_numpy(oracle.sample(np.random.default_rng(n), rows, n, self.method_for(n))).to(device).float()
        if self.short:
            x = x[:, : (2 * x.shape[1] + 1) // 3].contiguous()
        return torch.complex(x, x.roll(1)).cdouble() if self.complex else x.double()


def _fixed(method, **kind):
    return Case(str(method).replace(" ", ""), lambda n: method, **kind)


def _chain(n):
    """Neighbours in descending order, and the first and last wire twice."""
    return [(k + 1, k) for k in range(n - 1)] + [(0, n - 1)] * 2 * (n > 1)


# Beyond two repetitions the pairs are few, as the reference's time goes with its gates.
CASES = [
    *(_fixed(name) for name in oracle.NATIVE if name != "basis"),
    _fixed("amplitude", short=True),
    _fixed("amplitude", short=True, complex=True),
    _fixed(AmplitudeEmbedding()),
    _fixed(AmplitudeEmbedding(normalize=True), complex=True),
    _fixed(AmplitudeEmbedding(pad_with=0.5 - 1j), short=True),
    _fixed(AmplitudeEmbedding(pad_with=0.3), short=True, complex=True),
    _fixed(RawFeatureVector()),
    *(_fixed(AngleEmbedding(rotation)) for rotation in "XYZ"),
    _fixed(AngleEmbedding(), short=True),
    *(_fixed(ZFeatureMap(reps=reps, alpha=alpha)) for reps, alpha in [(1, 2), (2, 2), (3, -0.7), (4, 1)]),
    *(_fixed(method) for reps in (1, 2) for method in (IQPEmbedding(reps), ZZFeatureMap(reps=reps))),
    Case("IQPEmbedding(3,chain)", lambda n: IQPEmbedding(3, _chain(n))),
    Case("IQPEmbedding(4,one-pair)", lambda n: IQPEmbedding(4, _chain(n)[-1:])),
    _fixed(ZZFeatureMap(3, "sca", 0.7)),
    _fixed(ZZFeatureMap(4, "linear")),
]


def in_precision(tensor, precision):
    real = getattr(torch, precision)
    return tensor.to(real.to_complex() if tensor.is_complex() else real)


def random_grad(rows, n, device):
    """A gradient with respect to states, in complex64."""
    generator = torch.Generator(device).manual_seed(n)
    return torch.randn(rows, 2**n, dtype=torch.complex64, device=device, generator=generator)
