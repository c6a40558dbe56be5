"""Times the reference model, forward and backward, in each way that people run it, and draws the README's chart.

Exits with 1 if a value is wrong.
"""

import dataclasses
import sys
from pathlib import Path

import pennylane as qml
import torch

import chart
from cases import IN_JAX, REFERENCE, Case
from circuit_contenders import eager_torch, jitted_jax, on_the_rows_device, pennylane_model, qdp, torch_call
from circuits import check_and_time, inputs_of, parser_of, set_up, size
from contenders import Call


def calls_of(case: Case) -> dict[str, Call]:
    """Return each way's call, with the peers first."""
    inputs = inputs_of(case)

    def on_device(name: str) -> Call:
        qnode = qml.QNode(pennylane_model, qml.device(name, wires=case.qubits))
        return torch_call(lambda x, w: torch.stack(qnode(x, w), 1).float(), case, inputs)

    return {
        "PennyLane, default.qubit": on_the_rows_device(on_device("default.qubit"), inputs.x),
        "A simulator written in torch": eager_torch(case, inputs),
        "A simulator written in JAX": jitted_jax(case, inputs)(),
        "QDP as PennyLane's device": on_device("qdp"),
        "QDP in torch": qdp(case, inputs),
        "QDP in JAX": qdp(dataclasses.replace(case, encoding=IN_JAX), inputs),
    }


def main() -> int:
    """Run the command and return its exit status."""
    parser = parser_of(__doc__)
    parser.add_argument("--sizes", nargs="+", type=size, default=[(8, 256), (12, 256)], metavar="QUBITSxROWS")
    parser.add_argument("--plot", type=Path, metavar="FILE.png")
    options = parser.parse_args()
    backend, panels = set_up(options), {}
    for qubits, rows in options.sizes:
        case = Case(REFERENCE, qubits, rows, backend, backward=True)
        times = panels[f"{rows} rows of {qubits} qubits"] = {}
        for name, call in calls_of(case).items():
            result = check_and_time(name, case, call)
            if "failed" in result:
                print(f"{name}: {result['failed']}")
                return 1
            times[name] = result["us"] / 1e3
            print(f"{qubits:2} x {rows}  {name:30} {times[name]:10.3f} ms, error {result['error']:.0e}", flush=True)
    if options.plot:
        hardware = torch.cuda.get_device_name() if backend == "cuda" else "two CPU threads"
        chart.times_by_name(panels, f"A training step, forward and backward, on {hardware}").savefig(
            options.plot, dpi=130
        )
    return 0


if __name__ == "__main__":
    sys.exit(main())
