"""Times the work that the compiler can shorten, beside the shortcut that a user could write in torch."""

import argparse
import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Iterator

import torch
from torch import Tensor

import measure
from qumat_qdp import Circuit, features, weights
from qumat_qdp.feature_maps import ZZFeatureMap
from qumat_qdp.torch import encode, expectation, gram
from workloads.models import entangling_layers, ring

Model = Callable[[Tensor, Tensor], Tensor]


@dataclasses.dataclass
class Work:
    """A function of rows and weights, twice over. The targets are an H100's in µs, forward and with gradients."""

    name: str
    shapes: tuple[tuple[int, ...], tuple[int, ...]]
    ours: Model
    peer: Model
    targets: tuple[int | None, int]


def _ansatz(n: int, layers: int, start: str) -> Circuit:
    return entangling_layers(Circuit(n, start=start), weights(layers, n, 3))


def _reference_model(n: int, axes: str = "zyz") -> Circuit:
    x, circuit = features(n), Circuit(n)
    for layer in weights(4, n, 3):
        for k in range(n):
            circuit.ry(x[k], k)
            for axis, angle in zip(axes, layer[k], strict=False):
                getattr(circuit, f"r{axis}")(angle, k)
        ring(circuit)
    return circuit


def _values(circuit: Circuit) -> Model:
    return lambda x, w: expectation(x, circuit, weights=w if circuit.weight_shapes else None)


def _block(n: int, layers: int, rows: int, targets: tuple[int, int], device: str) -> Work:
    """The peer runs the ansatz on the basis states, and multiplies the real rows by the real form of that matrix."""
    on_basis, index = _ansatz(n, layers, "basis"), torch.arange(2**n, device=device)
    signs = (1.0 - 2 * (index[:, None] >> torch.arange(n, device=device) & 1)).repeat_interleave(2, 0)

    def peer(x: Tensor, w: Tensor) -> Tensor:
        matrix = torch.view_as_real(encode(index, on_basis, weights=w)).flatten(1)
        return (x @ matrix).square() @ signs / x.square().sum(1, keepdim=True)

    name, shapes = f"Amplitudes, then {layers} layers, {n} x {rows:,}", ((rows, 2**n), (layers, n, 3))
    return Work(name, shapes, _values(_ansatz(n, layers, "amplitude")), peer, targets)


def _real(n: int, rows: int) -> Work:
    """The peer is the same circuit after a gate that hides that it is real."""
    real = _reference_model(n, "y")
    hidden = Circuit(n).rz(0.5, 0).append(real)
    return Work(f"RY and CNOT, {n} x {rows:,}", ((rows, n), (4, n, 3)), _values(real), _values(hidden), (250, 1050))


def _feature_map(n: int, rows: int) -> Work:
    """The peer is QDP's own encoding, read out in torch."""
    x, circuit = features(n), Circuit(n)
    for _ in range(2):
        for k in range(n):
            circuit.h(k).p(2 * x[k], k)
        for j, k in itertools.combinations(range(n), 2):
            circuit.cx(j, k).p(2 * (math.pi - x[j]) * (math.pi - x[k]), k).cx(j, k)

    def peer(x: Tensor, w: Tensor) -> Tensor:
        squares = torch.view_as_real(encode(x, num_qubits=n, encoding_method=ZZFeatureMap())).flatten(1).square()
        return squares @ signs(x.device)

    @functools.cache
    def signs(device: torch.device) -> Tensor:
        bits = torch.arange(2**n, device=device)[:, None] >> torch.arange(n, device=device) & 1
        return (1.0 - 2 * bits).repeat_interleave(2, 0)

    return Work(f"A ZZ feature map in gates, {n} x {rows:,}", ((rows, n), (1,)), _values(circuit), peer, (None, 400))


def _gram(n: int, rows: int, targets: tuple[int, int]) -> Work:
    """The peer multiplies QDP's states in torch."""
    circuit = _reference_model(n)

    def ours(x: Tensor, w: Tensor) -> Tensor:
        return gram(x, encoding_method=circuit, weights=w)

    def peer(x: Tensor, w: Tensor) -> Tensor:
        states = encode(x, circuit, weights=w)
        return torch.view_as_real(states @ states.mH).square().sum(2)

    return Work(f"`torch.gram`, {n} x {rows:,}", ((rows, n), (4, n, 3)), ours, peer, targets)


def all_work(device: str, divisor: int) -> Iterator[Work]:
    """Yield each kind of work, with its rows divided."""
    blocks = (4, 10, 1 << 20, (200, 900)), (6, 20, 1 << 18, (250, 950)), (8, 20, 1 << 16, (350, 1300))
    for n, layers, rows, targets in (*blocks, (10, 50, 1 << 14, (1050, 3800))):
        yield _block(n, layers, rows // divisor, targets, device)
    yield _real(12, 4096 // divisor)
    yield _feature_map(14, max(1, 256 // divisor))
    yield _gram(8, 1024 // math.isqrt(divisor), (110, 450))
    yield _gram(12, 2048 // math.isqrt(divisor), (1000, 4400))


def timed(work: Work, device: str, seconds: float) -> list[list[float]]:
    """Return the times of QDP and of its peer, forward and with gradients, once their results agree."""
    x, w = (torch.rand(shape, device=device).requires_grad_() for shape in work.shapes)
    plain = x.detach(), w.detach()
    incoming = torch.randn_like(work.ours(*plain))

    def step(model: Model) -> tuple[Tensor, ...]:
        result = model(x, w)
        return result, *torch.autograd.grad(result, (x, w), incoming, materialize_grads=True)

    for ours, theirs in zip(step(work.ours), step(work.peer), strict=True):
        if not (ours - theirs).norm() <= measure.PEER_TOLERANCE * theirs.norm():
            raise AssertionError(f"{work.name}: the results differ")
    calls = [(functools.partial(model, *plain), functools.partial(step, model)) for model in (work.ours, work.peer)]
    return [[measure.wall_us(call, device, seconds) for call in pair] for pair in calls]


def main() -> None:
    """Print the table."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", choices=("auto", "cuda", "cpu"), default="auto")
    parser.add_argument("--divide-rows", type=int, help="the default is 1 on a GPU, and 16 on the CPU")
    parser.add_argument("--seconds", type=float, default=0.2, help="how long each time is sampled")
    options = parser.parse_args()
    device = measure.machine(options.backend)["backend"]
    torch.autograd.set_multithreading_enabled(False)
    print("| Work, µs forward / with gradients | QDP | Peer | H100's target |\n|---|--:|--:|--:|")
    for work in all_work(device, options.divide_rows or (1 if device == "cuda" else 16)):
        pairs = [*timed(work, device, options.seconds), work.targets]
        print("", work.name, *(" / ".join(f"{one:,.0f}" for one in pair if one) for pair in pairs), "", sep=" | ")


if __name__ == "__main__":
    main()
