"""Times a training step of the reference model in a PennyLane program, before and after one line is swapped for QDP's.

Exits with 1 if a value is wrong. A missed target is reported, and does not change the exit status.
"""

import argparse
import statistics
import sys
from collections.abc import Callable
from typing import Any

import pennylane as qml
import torch
from torch import Tensor

import measure
from circuit_contenders import on_the_rows_device, pennylane_model
from circuits import exact_step, keep_to_two_cores, random_inputs, size
from contenders import Call, engine
from qumat_qdp.pennylane import TorchLayer

DEVICE_SPEEDUP = 4
LAYER_SPEEDUP = {"cpu": 20, "cuda": 200}
# The device's time over that of one that does nothing, by the number of qubits.
OVER_NOTHING = {4: 1.3, 8: 1.5}
# The quick programs are timed in turns, so that a change in the machine's load falls on all of them.
TURNS = 3
SECONDS = {"cuda": 0.1, "cpu": 0.5}


class Zeros(torch.autograd.Function):
    """Gives zeros, and gradients that are zeros, all made beforehand."""

    @staticmethod
    def forward(ctx: Any, zeros: dict[int, Tensor], count: int, *parameters: Tensor) -> tuple[Tensor, ...]:
        ctx.gradients = [zeros[parameter.ndim] for parameter in parameters]
        return tuple(zeros[1].detach() for _ in range(count))

    @staticmethod
    def backward(ctx: Any, *_: Tensor) -> tuple[Tensor | None, ...]:
        return None, None, *ctx.gradients


class Nothing(qml.devices.Device):
    """Leaves what no device can save: PennyLane's making of the tape, and torch's gradients of the slices."""

    def __init__(self, wires: int, x: Tensor) -> None:
        super().__init__(wires)
        self.zeros = {0: x.new_zeros(()), 1: x.new_zeros(len(x))}

    def supports_derivatives(self, execution_config: Any = None, circuit: Any = None) -> bool:
        return True

    def setup_execution_config(self, config: Any = None, circuit: Any = None) -> Any:
        return qml.devices.ExecutionConfig(gradient_method="backprop", interface=config.interface)

    def execute(self, circuits: Any, execution_config: Any = None) -> Any:
        (tape,) = circuits
        return (
            Zeros.apply(self.zeros, len(tape.measurements), *[value for op in tape.operations for value in op.data]),
        )


class QNodeModel(torch.nn.Module):
    """The program that calls a QNode with torch tensors."""

    def __init__(self, device: Any, w: Tensor) -> None:
        super().__init__()
        self.qnode, self.w = qml.QNode(pennylane_model, device), torch.nn.Parameter(w.clone())

    def forward(self, x: Tensor) -> Tensor:
        return torch.stack(self.qnode(x, self.w), 1).float()


def layer_model(kind: type, w: Tensor) -> torch.nn.Module:
    """The program that has the QNode in a layer."""
    qnode = qml.QNode(lambda inputs, w: pennylane_model(inputs, w), qml.device("default.qubit", wires=w.shape[1]))
    return kind(qnode, {"w": w.shape}, {"w": w.clone()})


def training_step(model: torch.nn.Module, x: Tensor, target: Tensor) -> Call:
    """Return a step of gradient descent. As within a larger network, the inputs get a gradient too."""
    x, (w,) = x.clone().requires_grad_(), model.parameters()

    def step() -> tuple[Tensor, ...]:
        x.grad = w.grad = None
        values = model(x)
        torch.nn.functional.mse_loss(values, target).backward()
        with torch.no_grad():
            w.sub_(w.grad, alpha=0.1)
        return values, x.grad, w.grad

    return step


def milliseconds(qubits: int, rows: int, backend: str) -> dict[str, float] | str:
    """Return the time of each program's step, or which one gave wrong values."""
    x, w, target = random_inputs(qubits, rows, backend)
    models: dict[str, Callable[[], torch.nn.Module]] = {
        "default.qubit": lambda: QNodeModel(qml.device("default.qubit", wires=qubits), w),
        "qml.qnn": lambda: layer_model(qml.qnn.TorchLayer, w),
        "qdp": lambda: QNodeModel(qml.device("qdp", wires=qubits), w),
        "nothing": lambda: QNodeModel(Nothing(qubits, x), w),
        "QDP's": lambda: layer_model(TorchLayer, w),
    }
    steps, expected = (
        {name: training_step(make(), x, target) for name, make in models.items()},
        exact_step(x, w, target),
    )
    steps |= {name: on_the_rows_device(steps[name], x) for name in ("default.qubit", "qml.qnn")}
    for name, step in steps.items():
        results = step()
        for result, exact in zip(results, expected, strict=True) if name != "nothing" else ():
            error = (torch.dist(result.detach().double(), exact) / exact.norm()).item()
            if not error <= measure.QDP_GRADIENT_TOLERANCE:
                return f"{name} gave wrong values at {qubits} qubits, by {error:.1e}"
    times: dict[str, list[float]] = {name: [] for name in steps}
    for name in ["default.qubit", "qml.qnn", *["qdp", "nothing", "QDP's"] * TURNS]:
        times[name].append(measure.wall_us(steps[name], backend, SECONDS[backend]) / 1e3)
    return {name: statistics.median(samples) for name, samples in times.items()}


def print_row(*entries: object) -> None:
    """Print one line of a table."""
    print(*(f"{entry:>13.3f}" if isinstance(entry, float) else f"{entry:>13}" for entry in entries))


def print_tables(times: dict[tuple[int, int], dict[str, float]], backend: str) -> None:
    """Print a table for each swap, and count the targets."""
    verdicts = []

    def judged(ratio: float, sign: str, target: float | None) -> list[str]:
        if target is None:
            return [f"{ratio:.2f}x", "-"]
        verdicts.append(ratio >= target if sign == ">=" else ratio <= target)
        return [f"{ratio:.2f}x", f"{sign} {target} {'yes' if verdicts[-1] else 'NO!'}"]

    print('\ndevice: qml.device("default.qubit") to qml.device("qdp"), both in complex128; ms a step')
    print_row("qubits", "rows", "default.qubit", "qdp", "does nothing", "speed-up", "target", "over nothing", "target")
    for (qubits, rows), ms in times.items():
        speedup = judged(ms["default.qubit"] / ms["qdp"], ">=", DEVICE_SPEEDUP)
        overhead = judged(ms["qdp"] / ms["nothing"], "<=", OVER_NOTHING.get(qubits))
        print_row(qubits, rows, ms["default.qubit"], ms["qdp"], ms["nothing"], *speedup, *overhead)
    print("\nlayer: qml.qnn.TorchLayer to QDP's, which works in complex64 on these float32 inputs; ms a step")
    print_row("qubits", "rows", "qml.qnn", "QDP's", "speed-up", "target")
    for (qubits, rows), ms in times.items():
        theirs, ours = ms["qml.qnn"], ms["QDP's"]
        print_row(qubits, rows, theirs, ours, *judged(theirs / ours, ">=", LAYER_SPEEDUP[backend]))
    print(f"\n{sum(verdicts)} of {len(verdicts)} targets met")


def main() -> int:
    """Run the command and return its exit status."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", choices=("auto", "cuda", "cpu"), default="auto")
    parser.add_argument("--sizes", nargs="+", type=size, default=[(4, 1), (8, 256), (12, 256)], metavar="QUBITSxROWS")
    options = parser.parse_args()

    backend = engine(options.backend).backend
    if backend == "cpu":
        keep_to_two_cores()
    machine = torch.cuda.get_device_name() if backend == "cuda" else "Two CPU threads"
    print(f"{machine}; PennyLane {qml.__version__}; forward, mean squared error, backward and update", flush=True)
    times = {}
    for qubits, rows in options.sizes:
        result = milliseconds(qubits, rows, backend)
        if isinstance(result, str):
            print(result)
            return 1
        times[qubits, rows] = result
    print_tables(times, backend)
    return 0


if __name__ == "__main__":
    sys.exit(main())
