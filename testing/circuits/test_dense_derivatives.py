"""Matrices and prepared states in seeded circuits, to the third order, against autograd on a simulator in torch."""

import itertools

import numpy as np
import pytest

from circuits.generate import random_unitary
from qumat_qdp import Circuit, features, weights

torch = pytest.importorskip("torch")
from qumat_qdp import torch as qt  # noqa: E402

ANGLES = 4


def parts(matrix):
    return np.stack([matrix.real, matrix.imag], -1)


class Model:
    """A seeded circuit, as steps whose entries are functions of a row and the weights, be they symbols or tensors."""

    def __init__(self, seed, n, rows, largest=3, by_row=False):
        self.rng, self.n, self.rows, self.largest = np.random.default_rng(seed), n, rows, largest
        self.order, self.by_row, self.steps = ["little", "big"][seed % 2], by_row, []
        self.inputs = [self.rng.uniform(-2, 2, (count, ANGLES)) for count in (rows, rows if by_row else 1)]
        untouched = self.rng.permutation(n).tolist()
        self.add_gates(untouched[-1:])
        for kind in self.rng.permutation(4)[:3].tolist():
            if count := min(self.rng.integers(1, largest + 1), len(untouched) - 1):
                self.add_preparation(kind, untouched[:count], [(untouched[-1], bool(seed % 3))] * (kind == seed % 5))
                del untouched[:count]
        for kind in self.rng.permutation(6):
            self.add_matrix(kind)
            self.add_gates(self.rng.permutation(n)[: self.rng.integers(4)].tolist())

    def run_of(self, kind, make):
        """Adds inputs for each row's numbers, and returns a function that picks them."""
        values, first = np.stack([make() for _ in self.inputs[kind]]), self.inputs[kind].shape[1]
        self.inputs[kind] = np.concatenate([self.inputs[kind], values.reshape(len(values), -1)], 1)
        return lambda xp, *inputs: inputs[kind][first : first + values[0].size].reshape(values.shape[1:])

    def add_gates(self, qubits):
        for qubit in qubits:
            self.steps.append(("ry", lambda xp, x, w, k=qubit % ANGLES: x[k] * w[k] + 1, [qubit], [], False))
        for control, target in itertools.pairwise(qubits):
            self.steps.append(("x", None, [target], [(control, True)], False))

    def add_preparation(self, kind, qubits, controls):
        shape = (self.rng.integers(2 ** len(qubits) // 2, 2 ** len(qubits)) + 1, 2)[: self.rng.integers(1, 3)]
        constants = self.rng.standard_normal(shape)

        def with_a_zero():
            return self.rng.standard_normal(shape) * (np.arange(constants.size) != 1).reshape(shape)

        if kind < 2:
            entries = self.run_of(kind, with_a_zero)
        elif kind == 2:
            entries = lambda xp, x, w: xp.asarray(constants)  # noqa: E731
        else:
            picks = self.rng.integers(ANGLES, size=shape)
            entries = lambda xp, x, w: xp.sin(x[picks]) * w[picks[::-1].copy()] + xp.asarray(constants)  # noqa: E731
        self.steps.append(("prepare", entries, qubits, controls, False))

    def add_matrix(self, kind):
        count = self.rng.integers(1, min(self.n, self.largest if kind in (1, 2) else 3) + 1)
        count = min(self.n, self.largest) if kind == 1 and self.largest > 3 else count
        constant = random_unitary(self.rng, count)
        picks = self.rng.integers(ANGLES, size=2**count)

        def with_phases(xp, x, w):
            angles = w[picks] * (x[picks] if kind == 3 else 2)
            re, im, cosines, sines = (
                xp.asarray(constant.real.copy()),
                xp.asarray(constant.imag.copy()),
                xp.cos(angles),
                xp.sin(angles),
            )
            return xp.stack([re * cosines - im * sines, re * sines + im * cosines], -1)

        if kind < 2:
            entries = self.run_of(kind, lambda: parts(random_unitary(self.rng, count)))
        else:
            entries = (lambda xp, x, w: xp.asarray(parts(constant))) if kind == 2 else with_phases
        for _ in range(self.rng.integers(1, 3)):
            qubits = self.rng.permutation(self.n).tolist()
            controls = [(qubit, bool(self.rng.integers(2))) for qubit in qubits[count : count + self.rng.integers(3)]]
            self.steps.append(("unitary", entries, qubits[:count], controls, bool(self.rng.integers(2))))
        # An angle that is also an entry takes the gradients of both.
        if kind < 2 and count < 3 and self.rng.integers(2):
            self.steps.append(("ry", lambda xp, x, w: entries(xp, x, w)[1, 0, 1], [0], [], False))

    def circuit(self):
        circuit = Circuit(self.n, order=self.order)
        symbols = features(self.inputs[0].shape[1]), weights(self.inputs[1].shape[1])
        for name, entries, qubits, controls, inverted in self.steps:
            gate, own = Circuit(len(qubits)), range(len(qubits))
            getattr(gate, name)(*([entries(np, *symbols)] if entries else []), 0 if name in ("x", "ry") else own)
            places, values = zip(*controls, strict=True) if controls else ((), ())
            circuit.append(gate.inverse() if inverted else gate, qubits, controls=places, control_values=values)
        return circuit

    def states(self, x, w):
        return torch.stack([self.state(row, w[index] if self.by_row else w) for index, row in enumerate(x)])

    def state(self, x, w):
        state = torch.eye(1, 2**self.n, dtype=torch.complex128).reshape([2] * self.n)
        for name, entries, qubits, controls, inverted in self.steps:
            matrix = matrix_of(name, entries and entries(torch, x, w), 2 ** len(qubits))
            front = list(range(len(qubits)))
            moved = state.movedim(qubits[::-1], front)
            product = (matrix.mH if inverted else matrix) @ moved.reshape(len(matrix), -1)
            acts = torch.ones([2] * self.n, dtype=torch.bool)
            for qubit, value in controls:
                acts.select(qubit, int(not value)).fill_(False)
            state = torch.where(acts, product.reshape(moved.shape).movedim(front, qubits[::-1]), state)
        return (state if self.order == "big" else state.permute(*reversed(range(self.n)))).reshape(-1)


def matrix_of(name, entries, size):
    if name == "x":
        return torch.tensor([[0, 1], [1, 0]], dtype=torch.complex128)
    if name == "ry":
        cosine, sine = torch.cos(entries / 2), torch.sin(entries / 2)
        return torch.stack([cosine, -sine, sine, cosine]).reshape(2, 2) + 0j
    entries = entries + 0j if entries.ndim == 1 else entries[..., 0] + 1j * entries[..., 1]
    if name == "unitary":
        return entries
    column = torch.cat([entries / (entries * entries.conj()).sum().sqrt(), torch.zeros(size - len(entries))])
    return column[:, None] * torch.eye(1, size)


def read_outs(model, kind, precision):
    """Ours and the reference, as functions of the rows and the weights."""
    circuit, n = model.circuit(), model.n
    if kind == "states":
        return (
            lambda x, w: torch.view_as_real(qt.encode(x, circuit, weights=w, precision=precision)),
            lambda x, w: torch.view_as_real(model.states(x, w)),
        )
    if kind == "probabilities":
        return (
            lambda x, w: qt.probabilities(x, circuit, weights=w, precision=precision),
            lambda x, w: torch.view_as_real(model.states(x, w)).square().sum(-1),
        )

    def reference(x, w):
        states = model.states(x, w)
        halves = [states.reshape(len(x), 2, -1), states.reshape(len(x), -1, 2).mT]
        first, last = halves if model.order == "big" else halves[::-1]
        z = (first[:, 0] * first[:, 0].conj() - first[:, 1] * first[:, 1].conj()).real.sum(1)
        return torch.stack([z, 2 * (last[:, 0].conj() * last[:, 1]).imag.sum(1)], 1)

    return lambda x, w: qt.expectation(x, circuit, ["Z0", f"Y{n - 1}"], weights=w, precision=precision), reference


def derivatives(function, model, device, order):
    """The value, and the gradients of each order. Each is of the last one's product with a seeded direction."""
    rng = np.random.default_rng(0)
    x, w = (torch.tensor(array, device=device) for array in model.inputs)
    inputs = x.requires_grad_(), (w if model.by_row else w[0]).requires_grad_()
    results = [[function(*inputs)]]
    for left in reversed(range(order)):
        directions = [rng.standard_normal(part.shape) / np.sqrt(part.numel()) for part in results[-1]]
        total = sum(
            (part * torch.tensor(d, device=device)).sum() for part, d in zip(results[-1], directions, strict=True)
        )
        results.append(torch.autograd.grad(total, inputs, create_graph=left > 0))
    return [part.detach().cpu().numpy() for parts in results for part in parts]


def assert_agrees(model, kind, backend, precision, order):
    ours, reference = read_outs(model, kind, precision)
    tolerance = 2e-5 if precision == "float32" else 1e-12
    for found, expected in zip(
        derivatives(ours, model, backend, order), derivatives(reference, model, "cpu", order), strict=True
    ):
        np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance * max(0.1, np.abs(expected).max()))


@pytest.mark.parametrize("seed", range(12))
def test_three_orders(seed, backend):
    model = Model(seed, 2 + seed % 6, rows=2, by_row=seed % 4 == 3)
    kind = ["expectation", "states", "probabilities"][seed % 3]
    assert_agrees(model, kind, backend, "float32" if seed % 5 == 1 else "float64", 3)


@pytest.mark.parametrize(
    ("seed", "n", "largest", "order"), [(0, 9, 6, 3), (1, 11, 8, 2), (2, 14, 5, 2), (3, 13, 10, 1)]
)
def test_states_on_both_sides_of_a_tile(seed, n, largest, order, backend):
    model = Model(seed, n, rows=1 + seed % 2, largest=largest)
    assert_agrees(model, ["expectation", "states"][seed // 2], backend, ["float32", "float64"][seed % 2], order)


@pytest.mark.parametrize("by_row", [False, True])
def test_many_rows(by_row, backend, precision):
    assert_agrees(Model(5, 4, rows=37, by_row=by_row), "expectation", backend, precision, 1)


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_forward_mode_three_times(backend):
    model = Model(7, 4, rows=1)
    rng = np.random.default_rng(1)
    point = [model.inputs[0], model.inputs[1][0]]
    directions = [[rng.standard_normal(array.shape) / 4 for array in point] for _ in range(3)]

    def third(function, device):
        def tensors(arrays):
            return tuple(torch.tensor(array, device=device) for array in arrays)

        for direction in directions:
            function = lambda x, w, f=function, d=direction: torch.func.jvp(f, (x, w), tensors(d))[1]  # noqa: E731
        return function(*tensors(point)).cpu()

    ours, reference = read_outs(model, "states", "float64")
    torch.testing.assert_close(third(ours, backend), third(reference, "cpu"), rtol=1e-10, atol=1e-10)


def test_a_shared_matrix_s_gradient_is_summed_over_all_chunks(backend):
    rng = np.random.default_rng(0)
    matrix, x = random_unitary(rng, 2), rng.uniform(-2, 2, (3000, 1))
    circuit = Circuit(11).ry(features(1)[0], 0).unitary(weights(4, 4, 2), [0, 10])
    w = torch.tensor(parts(matrix), device=backend, requires_grad=True)
    qt.expectation(torch.tensor(x, device=backend), circuit, ["Z10"], weights=w, precision="float64").sum().backward()
    before = np.concatenate([np.cos(x / 2), np.sin(x / 2), 0 * x, 0 * x], 1)
    expected = 2 * np.diag([1, 1, -1, -1]) @ matrix @ before.T @ before
    np.testing.assert_allclose(w.grad.cpu(), parts(expected), atol=1e-9)


def test_a_start_from_amplitudes_beside_a_matrix_of_the_same_row(backend):
    matrix = random_unitary(np.random.default_rng(0), 1)
    circuit = Circuit(3, start="amplitude").unitary(features(8).reshape(2, 2, 2), [0])

    def reference(x):
        after = (x / x.norm() + 0j).reshape(4, 2) @ torch.view_as_complex(x.reshape(2, 2, 2)).T
        return (after[:, 0] * after[:, 0].conj() - after[:, 1] * after[:, 1].conj()).real.sum()

    def ours(x):
        return qt.expectation(x[None], circuit, ["Z0"], precision="float64").sum()

    x = torch.tensor(parts(matrix).ravel())
    for transform in torch.autograd.functional.jacobian, torch.autograd.functional.hessian:
        torch.testing.assert_close(transform(ours, x.to(backend)).cpu(), transform(reference, x))
