"""Times a training step of the reference model in a CUDA graph, and follows the memory of many noisy steps.

Exits with 1 if a value is wrong. A missed target is reported, and does not change the exit status.
"""

import functools
import sys
import time

import psutil
import torch
from torch import Tensor

import measure
import noise_contenders
import targets
from cases import MIB, REFERENCE, Case
from circuit_contenders import Model, qdp_model
from circuit_expert import InTorch
from circuits import SECONDS, attempt, exact_step, fault_of, inputs_of, judged, parser_of, set_up, size, worst_error
from contenders import Call
from measure import Result
from report import print_table

SIZES = {"graph": (8, 256), "soak": (4, 256)}
RATE = 1.0
REPORTS = 10


class Training:
    """Gradient descent on a mean squared error, with gradients for x too, as a layer before the circuit needs."""

    def __init__(self, case: Case, model: Model) -> None:
        self.case, self.model, self.inputs = case, model, inputs_of(case)
        self.x, self.w = (tensor.clone().requires_grad_() for tensor in self.inputs[:2])
        self.labels = self.inputs.incoming.tanh()

    def step(self) -> tuple[Tensor, ...]:
        """Update w, and return the values and both gradients."""
        values = self.model(self.x, self.w)
        gradients = torch.autograd.grad(torch.nn.functional.mse_loss(values, self.labels), (self.x, self.w))
        self.w.detach().sub_(gradients[1], alpha=RATE)
        return values.detach(), *gradients

    def first_step(self, step: Call) -> tuple[Tensor, ...]:
        """Return what `step` gives from the first weights, and then the new weights."""
        self.w.detach().copy_(self.inputs.w)
        return tuple(tensor.detach().clone() for tensor in (*step(), self.w))

    def error(self, results: tuple[Tensor, ...], is_noisy: bool = False) -> float:
        """Return how far a first step is from the reference's."""
        wanted = exact_step(self.inputs.x, self.inputs.w, self.labels, is_noisy)
        return worst_error(results, (*wanted, self.inputs.w - RATE * wanted[2]))


def captured(step: Call) -> Call:
    """Return a call that replays `step` as a CUDA graph. torch asks for a warm-up on another stream."""
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(3):
            step()
    with torch.cuda.graph(graph, stream=stream):
        results = step()

    def replay() -> tuple[Tensor, ...]:
        graph.replay()
        return results

    return replay


def time_step(name: str, case: Case) -> Result:
    """Time a contender's step, if it is right. All but "QDP eager" are captured, where there is a GPU."""
    in_graph = case.backend == "cuda" and name != "QDP eager"
    training = Training(case, InTorch(case) if name == "torch" else qdp_model(case, check=not in_graph))
    step = captured(training.step) if in_graph else training.step
    error = training.error(training.first_step(step))
    return fault_of(name, error) or {"us": measure.wall_us(step, case.backend, SECONDS[case.backend])}


def print_graph(cases: list[Case]) -> bool:
    """Print the time of a step. Return whether every value was right."""
    on_gpu, cells = cases[0].backend == "cuda", []
    for case in cases:
        names = ("QDP", "QDP eager", "torch") if on_gpu else ("QDP", "torch")
        results = {name: attempt(name, functools.partial(time_step, name, case)) for name in names}
        cells.append(judged(case, results, targets.graphed_step))
    title = "a training step in a CUDA graph" if on_gpu else "a training step, not captured on the CPU"
    print_table({"name": "graph", "title": title, "lead": True}, cells)
    return not any("failed" in result for cell in cells for result in cell["results"].values())


def memory(backend: str) -> dict[str, int]:
    """Return the bytes in use."""
    on_gpu = {"device": measure.device_bytes(), "torch": torch.cuda.memory_allocated()} if backend == "cuda" else {}
    return {"host": psutil.Process().memory_info().rss} | on_gpu


def print_soak(case: Case, steps: int) -> bool:
    """Print the memory along checked noisy steps. Return whether the first was right, and the same after them."""
    print(f"\nsoak: {steps:,} noisy training steps on {case.rows} rows of {case.qubits} qubits; MiB in use")
    training = Training(case, noise_contenders.qdp_model(case))
    first = training.first_step(training.step)
    if fault := fault_of("QDP", training.error(first, is_noisy=True)):
        print(f"QDP failed ({fault['failed']})")
        return False
    print(*(f"{word:>9}" for word in ("steps", "µs a step", "loss", *memory(case.backend))))
    done, history = 0, []
    for report in range(1, REPORTS + 1):
        count, start = steps * report // REPORTS - done, time.perf_counter()
        for _ in range(count):
            values = training.step()[0]
        loss = torch.nn.functional.mse_loss(values, training.labels).item()
        done, us = done + count, (time.perf_counter() - start) / count * 1e6
        history.append(memory(case.backend))
        sizes = (f"{used / MIB:9.1f}" for used in history[-1].values())
        print(f"{done:9} {us:9.0f} {loss:9.5f}", *sizes, flush=True)
    for name, settled in history[0].items():
        peak = max(used[name] for used in history)
        verdict = "flat" if peak <= targets.soaked_bytes(settled) else "NOT FLAT!"
        print(f"{name} memory grew by {(peak - settled) / MIB:.1f} MiB after the first tenth: {verdict}")
    is_same = all(map(torch.equal, first, training.first_step(training.step)))
    print(f"the first step, taken again, gives {'the same' if is_same else 'OTHER'} bits")
    return is_same


def main() -> int:
    """Run the command and return its exit status."""
    parser = parser_of(__doc__)
    add = parser.add_argument
    add("table", nargs="?", choices=SIZES, help="by default both")
    add("--sizes", nargs="+", type=size, metavar="QUBITSxROWS", help="instead of 8x256, and 4x256 for the soak")
    add("--steps", type=int, default=100_000, help="of the soak (default: %(default)s)")
    options = parser.parse_args()
    if options.steps < REPORTS:
        parser.error(f"--steps must be at least {REPORTS}")

    backend = set_up(options)
    graph, soak = (
        [Case(REFERENCE, *each, backend, backward=True) for each in options.sizes or [usual]]
        for usual in SIZES.values()
    )
    verdicts = [] if options.table == "soak" else [print_graph(graph)]
    verdicts += [] if options.table == "graph" else [print_soak(case, options.steps) for case in soak]
    return int(not all(verdicts))


if __name__ == "__main__":
    sys.exit(main())
