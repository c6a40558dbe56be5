"""Times a physics-informed step and forward mode on the reference model, beside expert code in eager torch.

The step takes the second derivative by one feature, and then its gradient by the weights. Forward mode moves all the
features, and is also timed beside QDP's own forward pass. Exits with 1 if a value is wrong. A missed target is
reported, and does not change the exit status.
"""

import functools
import sys
import warnings

import torch
from torch import Tensor

import measure
import reference
from cases import REFERENCE, Case
from circuit_contenders import Inputs, Model, qdp_model
from circuit_expert import InTorch
from circuits import fault_of, inputs_of, parser_of, set_up, size, worst_error

SECONDS = {"cuda": 0.3, "cpu": 1.0}
SIZES = {"cuda": [(4, 1024), (8, 1024), (12, 256)], "cpu": [(4, 4), (4, 256), (8, 4), (8, 256), (12, 4), (12, 256)]}
# Where kernels are most of the time, forward mode should take at most so many forward passes.
LARGE_SIZES = {"cuda": [(8, 262_144), (12, 16_384), (16, 1024)], "cpu": [(8, 4096), (12, 256)]}
MOST_PASSES = 4
# The reference is slow, so only these first rows are compared, and the others have no part in the loss.
CHECKED_ROWS = 3


def physics_informed_step(model: Model, inputs: Inputs) -> tuple[Tensor, ...]:
    """Return the second derivative by the first feature, and the gradient of a loss on it."""
    x, w = (tensor.detach().requires_grad_() for tensor in (inputs.x, inputs.w))
    (first,) = torch.autograd.grad(model(x, w).sum(), x, create_graph=True)
    (second,) = torch.autograd.grad(first[:, 0].sum(), x, create_graph=True)
    checked = second[:CHECKED_ROWS, 0]
    return checked.detach(), torch.autograd.grad(checked.square().mean(), w)[0]


def forward_mode(model: Model, inputs: Inputs) -> tuple[Tensor, ...]:
    """Return the derivative along a direction of the rows."""
    return (torch.func.jvp(lambda x: model(x, inputs.w), (inputs.x,), (inputs.incoming,))[1][:CHECKED_ROWS],)


WORK = {"physics-informed": physics_informed_step, "forward mode": forward_mode}


def target_of(work: str, case: Case) -> int | None:
    """Return the lead over the peer that is aimed for."""
    if work == "forward mode":
        return 10 if (case.backend, case.qubits) == ("cuda", 8) else None
    return 3 if (case.backend, case.qubits) == ("cuda", 4) else 5


def print_case(work: str, case: Case) -> bool:
    """Print a line of the table, and return whether its values were right."""
    inputs, times = inputs_of(case), []
    few = Inputs(inputs.x[:CHECKED_ROWS].double(), inputs.w.double(), inputs.incoming[:CHECKED_ROWS].double())
    wanted = WORK[work](reference.circuit_expectations, few)
    for name, model in {"QDP": qdp_model(case), "torch": InTorch(case)}.items():
        call = functools.partial(WORK[work], model, inputs)
        if fault := fault_of(name, worst_error(call(), wanted)):
            print(f"{work}, {case.qubits} x {case.rows}: {name} has {fault['failed']}")
            return False
        times.append(measure.wall_us(call, case.backend, SECONDS[case.backend]) / 1e3)
    lead, target = times[1] / times[0], target_of(work, case)
    verdict = "" if target is None else f"{target} {'yes' if lead >= target else 'NO!'}"
    print_line(work, case.qubits, case.rows, *(f"{ms:,.2f}" for ms in times), f"{lead:.1f}x", verdict)
    return True


def print_passes(case: Case) -> None:
    """Print how many forward passes the time of forward mode is worth."""
    model, inputs = qdp_model(case), inputs_of(case)
    calls = functools.partial(forward_mode, model, inputs), functools.partial(model, inputs.x, inputs.w)
    times = [measure.wall_us(call, case.backend, SECONDS[case.backend]) / 1e3 for call in calls]
    passes = times[0] / times[1]
    verdict = f"{MOST_PASSES} {'yes' if passes <= MOST_PASSES else 'NO!'}"
    print_line("forward mode", case.qubits, case.rows, *(f"{ms:,.2f}" for ms in times), f"{passes:.1f}", verdict)


def print_line(work: str, *cells: object) -> None:
    """Print the cells in columns."""
    print(f"{work:<17}", *(f"{cell:>9}" for cell in cells), flush=True)


def main() -> int:
    """Run the command and return its exit status."""
    parser = parser_of(__doc__)
    parser.add_argument("--sizes", nargs="+", type=size, metavar="QUBITSxROWS", help="such as 8x256")
    options = parser.parse_args()
    backend = set_up(options)
    warnings.filterwarnings("ignore", ".*torch.jit.script")
    print_line("", "qubits", "rows", "QDP ms", "torch ms", "lead", "target")
    cases = [Case(REFERENCE, *each, backend) for each in options.sizes or SIZES[backend]]
    if False in [print_case(work, case) for work in WORK for case in cases]:
        return 1
    print_line("", "qubits", "rows", "QDP ms", "a pass ms", "passes", "at most")
    for each in options.sizes or LARGE_SIZES[backend]:
        print_passes(Case(REFERENCE, *each, backend))
    return 0


if __name__ == "__main__":
    sys.exit(main())
