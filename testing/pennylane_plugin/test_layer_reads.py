"""`TorchLayer` against PennyLane's, as what the function reads changes, and when the function changes things itself."""

import collections
import copy
import dataclasses
import enum
import functools
import gc
import itertools
import math
import random
import time
import types

import numpy as np
import pytest
import torch

qml = pytest.importorskip("pennylane")

from pennylane_plugin.layer_support import (  # noqa: E402
    KINDS,
    WIRES,
    assert_layers_agree,
    both,
    calls_of,
    is_traced,
    qnode_of,
    rows,
    values_and_gradients,
)
from pennylane_plugin.support import assert_same  # noqa: E402
from qumat_qdp import Circuit  # noqa: E402

Pair = collections.namedtuple("Pair", "first second")


class Mode(enum.Enum):
    SMALL = 0.25
    LARGE = 2.0


@dataclasses.dataclass
class Settings:
    angle: float = 0.5
    inner: object = None

    @property
    def twice(self):
        return 2 * self.angle

    def method(self):
        return self.angle

    def __call__(self):
        return self.twice

    def __getitem__(self, factor):
        return factor * self.angle


def holding(value, use):
    return lambda: use(value)


def setter(owner, name="angle", value=2.0):
    return lambda: setattr(owner, name, value)


# Each gives a function that reads an angle, and one that changes that angle.
READS = {}


def reads(case):
    READS[case.__name__] = case
    return case


@reads
def a_closure():
    angle = 0.5

    def change():
        nonlocal angle
        angle = 2.0

    return lambda: angle, change


@reads
def a_global():
    scope = {"ANGLE": 0.5}
    exec("def inner(): return ANGLE\ndef read(): return sum(inner() for _ in range(2))", scope)
    return scope["read"], lambda: scope.update(ANGLE=2.0)


@reads
def a_builtin_that_a_global_hides():
    scope = {}
    return eval("lambda: abs(0.5)", scope), lambda: scope.update(abs=lambda value: 2.0)


@reads
def a_default():
    def read(angle=0.5):
        return angle

    return read, setter(read, "__defaults__", (2.0,))


@reads
def a_keyword_s_default():
    def read(*, angle=0.5):
        return angle

    return read, lambda: read.__kwdefaults__.update(angle=2.0)


@reads
def reloaded_code():
    def read():
        return 0.5

    return read, setter(read, "__code__", (lambda: 2.0).__code__)


@reads
def a_chain_of_attributes():
    outer = Settings(inner=types.SimpleNamespace(angle=0.5))
    return lambda: outer.inner.angle, setter(outer.inner)


@reads
def an_attribute_that_is_missing():
    settings = Settings()
    return lambda: getattr(settings, "extra", 0.5), setter(settings, "extra")


@reads
def a_class_s_attribute():
    kind = type("Kind", (), {"angle": 0.5, "read": classmethod(lambda cls: cls.angle)})
    return lambda: kind.read() + kind.angle, setter(kind)


@reads
def a_module_s_attribute():
    module = types.ModuleType("settings")
    module.angle = 0.5
    return lambda: module.angle, setter(module)


@reads
def an_import():
    def read():
        from math import tau

        import numpy

        return numpy.sin(tau / settings.angle / 8)

    settings = Settings()
    return read, setter(settings)


for _name, _read in {
    "a_property": lambda settings: lambda: settings.twice,
    "a_bound_method": lambda settings: settings.method,
    "a_callable_object": lambda settings: settings,
    "an_object_s_items": lambda settings: lambda: settings[3],
    "a_partial": lambda settings: functools.partial(Settings.method, self=settings),
    "an_object_in_containers": lambda settings: holding(
        {"key": [Pair(1, settings)]}, lambda table: table["key"][0].second.angle
    ),
}.items():
    READS[_name] = lambda read=_read: (read(settings := Settings()), setter(settings))


@reads
def a_replaced_method():
    settings = Settings()
    return lambda: settings.method(), setter(settings, "method", lambda: 2.0)


@reads
def an_inherited_method():
    class More(Settings):
        def method(self):
            return 2 * super().method()

    settings = More()
    return settings.method, setter(settings)


@reads
def a_graph():
    graph = pytest.importorskip("networkx").path_graph(3)
    return lambda: sum(a * b for a, b in graph.edges) / 4, lambda: graph.add_edge(2, 3)


@reads
def an_enum():
    settings = Settings(Mode.SMALL)
    return lambda: settings.angle.value + (settings.angle == Mode.LARGE), setter(settings, value=Mode.LARGE)


@reads
def a_list():
    angles = [0.5]
    return lambda: math.fsum(angles), lambda: angles.append(1.0)


@reads
def a_set():
    wires = {0}
    return lambda: 0.5 + (1 in wires), lambda: wires.add(1)


@reads
def a_dict():
    table = {}
    return lambda: table.get("angle", 0.5), lambda: table.update(angle=2.0)


@reads
def an_array():
    array = np.array([0.5, 0.25])
    return lambda: np.linalg.norm(array) + array.max(), lambda: array.fill(2)


@reads
def pennylane_s_array():
    array = qml.numpy.array([0.5, 0.25], requires_grad=False)
    return lambda: float(qml.numpy.sum(array) * qml.numpy.pi), lambda: array.fill(0.1)


@reads
def the_length_of_a_large_array():
    settings = Settings(np.zeros((1 << 21, 1)))
    return lambda: settings.angle.shape[1] / 2, setter(settings, value=np.eye(2))


for _name, _write in {
    "in_place": lambda tensor: tensor.add_(1),
    "through_data": lambda tensor: tensor.data.add_(1),
    "through_numpy": lambda tensor: tensor.numpy().fill(2),
    "with_other_data": lambda tensor: setattr(tensor, "data", torch.ones(2)),
}.items():

    def _tensor(write=_write):
        tensor = torch.tensor([0.5, 0.25])
        return lambda: tensor[1].double(), lambda: write(tensor)

    READS[f"a_tensor_changed_{_name}"] = _tensor


@reads
def a_submodule():
    class Angle(torch.nn.Module):
        def forward(self):
            return 0.5 if self.training else 2.0

    model = torch.nn.Module()
    model.angle = Angle()
    return lambda: model.angle(), model.eval


@pytest.mark.parametrize("name", READS)
def test_what_the_function_reads_may_change(name):
    read, change = READS[name]()
    ours, theirs = both(qnode_of(lambda x: qml.AngleEmbedding(x * read(), WIRES)))
    x, results = rows(4, 3), []
    for _ in range(2):
        results.append(values_and_gradients(ours, x))
        assert_same(results[-1], values_and_gradients(theirs, x))
        assert is_traced(ours, x)
        change()
    assert not torch.allclose(results[0][0], results[1][0])


class Model(torch.nn.Module):
    def __init__(self, kind, angle):
        super().__init__()
        self.angle = angle
        self.register_buffer("b", torch.zeros(()))
        self.s = torch.nn.Parameter(torch.tensor(0.25))
        self.layer = kind(qml.QNode(self.circuit, qml.device("default.qubit")), {})

    def circuit(self, inputs):
        qml.RY(inputs[..., 0], 0)
        qml.RY(self.angle(self), 0)
        return qml.expval(qml.Z(0))

    def forward(self, x):
        return self.layer(x)


def test_a_buffer_after_load_state_dict(backend):
    model, x = Model(KINDS[0], lambda self: self.b).to(backend), torch.tensor([[0.3]], device=backend)
    assert model(x).item() == pytest.approx(0.955336, abs=1e-5)
    twin = copy.deepcopy(model)
    model.load_state_dict(model.state_dict() | {"b": torch.tensor(2.0)})
    assert [model(x).item(), twin(x).item()] == pytest.approx([-0.666276, 0.955336], abs=1e-5)
    assert is_traced(model.layer, x)
    each = torch.vmap(lambda b: torch.func.functional_call(model, {"b": b}, x))(torch.tensor([2.0, 1.0]).to(x))
    assert each.ravel().tolist() == pytest.approx([math.cos(2.3), math.cos(1.3)], abs=1e-5)
    slope = torch.func.jacfwd(lambda b: torch.func.functional_call(model, {"b": b}, x))(model.b)
    assert slope.item() == pytest.approx(-math.sin(2.3), abs=1e-5)


@pytest.mark.parametrize("is_frozen_first", [False, True])
def test_an_outside_parameter_gets_its_gradient(is_frozen_first, backend):
    model, x = Model(KINDS[0], lambda self: 2 * self.s).to(backend), torch.tensor([[0.3]], device=backend)
    model.requires_grad_(not is_frozen_first)
    with torch.no_grad():
        model(x)
    model.requires_grad_()
    model(x).sum().backward()
    assert model.s.grad.item() == pytest.approx(-2 * math.sin(0.8), abs=1e-5)


def test_an_angle_that_is_drawn_only_in_training():
    results = []
    for kind in KINDS:
        model = Model(kind, lambda self: torch.rand(()) if self.training else 0.5)
        torch.manual_seed(0)
        results.append([model.train(mode)(rows(2, 1)) for mode in (False, True, True, False, True)] + [torch.rand(1)])
    assert_same(*results, 1e-6)
    model = Model(KINDS[0], model.angle)
    assert [is_traced(model.train(mode).layer, rows(2, 1)) for mode in (True, False)] == [False, True]


def counts_in_a_closure():
    count = 0

    def angle():
        nonlocal count
        count += 1
        return count / 10

    return angle


def counts_in_a_global():
    scope = {"count": 0}
    exec("def angle():\n global count\n count += 1\n return count / 10", scope)
    return scope["angle"]


def counts_in_an_attribute():
    def angle():
        angle.count += 1
        return angle.count / 10

    angle.count = 0
    return angle


def counts_in(counts):
    def angle():
        counts[0] += 1
        return float(counts[0]) / 10

    return angle


class Counting:
    count = 0

    def __getattr__(self, name):
        self.count += 1
        return self.count / 10


def catches_an_error():
    try:
        return float(torch.rand(()))
    except BaseException:
        return 0.5


IMPURE = {
    "torch.rand": lambda: lambda: torch.rand(()).double(),
    "a tensor's method": lambda: lambda: torch.zeros(()).normal_().double(),
    "bernoulli": lambda: lambda: torch.full((9,), 0.5).bernoulli().sum().double(),
    "dropout": lambda: holding(torch.nn.Dropout(), lambda drop: drop(torch.ones(9)).sum().double()),
    "np.random": lambda: lambda: np.random.rand(),
    "pennylane's random": lambda: lambda: float(qml.numpy.random.rand()),
    "a generator": lambda: np.random.default_rng(0).random,
    "random": lambda: random.random,
    "an iterator": lambda: holding(itertools.count(), lambda numbers: next(numbers) / 10),
    "a closure": counts_in_a_closure,
    "a global": counts_in_a_global,
    "an attribute": counts_in_an_attribute,
    "a list": lambda: counts_in([0]),
    "a Counter": lambda: counts_in(collections.Counter()),
    "an array": lambda: counts_in(np.zeros(1)),
    "a tensor": lambda: counts_in(torch.zeros(1)),
    "out": lambda: holding(np.zeros(1), lambda total: np.add(total, 0.5, total)[0]),
    "a default": lambda: lambda seen=[]: seen.append(0) or len(seen) / 10,
    "__getattr__": lambda: holding(Counting(), lambda counting: counting.next),
    "try": lambda: catches_an_error,
}


@pytest.mark.parametrize("name", IMPURE)
def test_an_impure_function_is_called_once_for_each_call(name):
    results = []
    for k in 0, 1:
        angle = IMPURE[name]()
        layer = both(qnode_of(lambda x, angle=angle: qml.AngleEmbedding(x * angle(), WIRES)))[k]
        for seed in random.seed, np.random.seed:
            seed(0)
        results.append([values_and_gradients(layer, rows(4, 3)) for _ in range(3)])
        results[-1].append([angle(), random.random(), np.random.rand(), torch.rand(1)])
    assert_same(*results)


@pytest.mark.parametrize(
    "embed",
    [
        lambda x: qml.RX(time.time() * 0, 0),
        lambda x: qml.RandomLayers(np.zeros((1, 2)), [0], seed=None),
        lambda x: qml.QubitUnitary(qml.matrix(qml.RandomLayers(np.zeros((1, 2)), [0], seed=None)), 0),
        lambda x: qml.adjoint(qml.RandomLayers)(np.zeros((1, 2)), [0], seed=None),
    ],
)
def test_clocks_and_drawn_gates_are_not_traced(embed):
    assert_layers_agree(qnode_of(embed), rows(4, 3), traced=False)


def test_tracing_leaves_no_mark(capsys):
    log, settings = [], Settings()
    for embed in log.append, lambda x: log.append(x), lambda x: setattr(settings, "inner", x), lambda x: print("call"):
        both(qnode_of(embed))[0](rows(2, 3))
    assert_same([*log, settings.inner], [rows(2, 3)] * 3)
    assert capsys.readouterr().out == "call\n"


def test_changes_in_place():
    def sums(x):
        total, scales = 0, np.zeros(3)
        for k in range(3):
            scales[k] += k
            total += x[:, k] * scales[k]
        alias = total
        total *= 2
        qml.RX(alias, 0)

    def after_a_gate(x):
        angle = x[:, 0] + 1
        qml.RX(angle, 0)
        angle += 1

    def of_the_inputs(x):
        x *= 2

    assert_layers_agree(qnode_of(sums), rows(4, 3))
    assert_layers_agree(qnode_of(after_a_gate), rows(4, 3), traced=False)
    inputs = [rows(4, 3), rows(4, 3)]
    assert_same(*[[layer(x), x] for layer, x in zip(both(qnode_of(of_the_inputs)), inputs, strict=True)])


def test_a_function_sees_tensors():
    def embed(x):
        assert isinstance(x, torch.Tensor)
        qml.AngleEmbedding(x if torch.is_tensor(x) and not isinstance(x, np.ndarray) and x.dim() == 2 else -x, WIRES)

    assert_layers_agree(qnode_of(embed), rows(4, 3))


def test_pennylane_s_own_constants_and_functions():
    device, flip = qml.device("default.qubit", WIRES), qml.X("a")
    hamiltonian = qml.Hamiltonian([0.5, 2.0], [qml.Z(0) @ qml.X("a"), qml.Y("b")])
    observables = [hamiltonian, qml.Z(0), 2 * qml.X(0) + qml.Z("b"), qml.Hermitian(np.diag([1.0, 3.0]), 0)]

    def block(angle, wires):
        for wire in wires:
            qml.RY(angle, wire)

    def embed(x):
        qml.apply(flip)
        qml.adjoint(block)(x[:, 1], device.wires)
        qml.ctrl(functools.partial(block, wires=device.wires[1:]), "b")(x[:, 2])
        qml.layer(block, 2, [0.5, 0.25], wires=WIRES)
        qml.cond(len(device.wires) > 2, qml.RZ)(x[:, 0], 0)
        qml.for_loop(2)(lambda k: qml.RX(x[:, k], 0) and None)()
        with qml.QueuingManager.stop_recording():
            qml.X(0)
        qml.RandomLayers(np.ones(qml.RandomLayers.shape(1, 3)), WIRES)

    assert_layers_agree(qnode_of(embed, lambda: [*map(qml.expval, observables)]), rows(4, 3))


def test_an_operator_may_change():
    angle, matrix = np.array(0.5), np.diag([1.0, 3.0])
    gate, other, observable = qml.RX(angle, 0), qml.RY(0.5, 0), qml.Hermitian(matrix, 0)
    ours, theirs = both(qnode_of(lambda x: [qml.apply(gate), qml.apply(other)], lambda: qml.expval(observable)))
    for change in lambda: None, lambda: angle.fill(2), setter(other, "data", (2.0,)), lambda: matrix.fill(1):
        change()
        assert_same(ours(rows(2, 3)), theirs(rows(2, 3)))
        assert is_traced(ours, rows(2, 3))


def test_a_user_s_operation():
    settings = Settings()

    class Turn(qml.operation.Operation):
        def __init__(self, angles, wires, repeats=1):
            self._hyperparameters = {"repeats": repeats}
            super().__init__(angles, wires=wires)

        @property
        def num_params(self):
            return 1

        @staticmethod
        def compute_decomposition(angles, wires, repeats):
            return [
                qml.RY(settings.angle * angles[..., k], wire) for _ in range(repeats) for k, wire in enumerate(wires)
            ]

    class Swap(qml.operation.Operation):
        @staticmethod
        def compute_matrix():
            return np.eye(2)[:: 1 if settings.angle < 1 else -1].copy()

    ours, theirs = both(qnode_of(lambda x: (Turn(x, WIRES, repeats=2), Swap(wires=0))))
    for change in lambda: None, setter(settings), setter(Swap, "compute_matrix", staticmethod(lambda: np.eye(2))):
        change()
        assert_same(values_and_gradients(ours, rows(4, 3)), values_and_gradients(theirs, rows(4, 3)))
        assert is_traced(ours, rows(4, 3))


@pytest.mark.parametrize("asks_its_class", [False, True])
def test_an_operation_whose_class_is_made_by_a_call(asks_its_class):
    settings = Settings()
    members = {"compute_decomposition": staticmethod(lambda wires: [qml.RY(settings.angle, wires)])}
    kind = type("Made", (qml.operation.Operation,), members)

    def embed(x):
        op = kind(wires=0)
        qml.RX(1.0 if asks_its_class and isinstance(op, kind) else 2.0, 0)

    ours, theirs = both(qnode_of(embed))
    for settings.angle in 0.5, 2.0:
        assert_same(ours(rows(2, 3)), theirs(rows(2, 3)))


def test_an_operation_with_a_registered_decomposition():
    settings = Settings()

    class Registered(qml.operation.Operation):
        pass

    rule = qml.register_resources({qml.RY: 1})(lambda wires: qml.RY(settings.angle, wires))
    qml.add_decomps(Registered, rule)
    ours, theirs = both(qnode_of(lambda x: Registered(wires=0)))
    for settings.angle in 0.5, 2.0:
        assert_same(ours(rows(2, 3)), theirs(rows(2, 3)))


def test_a_hook_on_a_module_that_the_function_calls():
    read, _ = a_submodule()
    ours, theirs = both(qnode_of(lambda x: qml.AngleEmbedding(x * read(), WIRES)))
    ours(rows(2, 3))
    read.__closure__[0].cell_contents.angle.register_forward_hook(lambda *_: 3.0)
    assert_same(ours(rows(2, 3)), theirs(rows(2, 3)))


def test_equal_constants_that_are_made_again_keep_the_trace():
    settings = Settings()
    ours, _ = both(qnode_of(lambda x: qml.AngleEmbedding(x * settings.angle, settings.inner)))

    def call():
        settings.angle, settings.inner = float("0.25"), [*WIRES]
        ours(rows(2, 3))

    call()
    assert calls_of(ours.qnode.func, call) == 0


def test_a_constant_that_always_changes_costs_few_traces_and_no_memory():
    model, x, steps = Model(KINDS[0], lambda self: self.b), rows(2, 1), 200

    def circuits():
        gc.collect()
        return sum(type(item) is Circuit for item in gc.get_objects())

    def run():
        for _ in range(steps):
            model.b += 0.01
            assert_same(model(x), torch.cos(x[:, 0] + model.b))

    before = circuits()
    assert calls_of(Model.circuit, run) < 1.1 * steps
    assert circuits() - before <= 6
    for _ in range(64):
        model(x)
    assert is_traced(model.layer, x)
