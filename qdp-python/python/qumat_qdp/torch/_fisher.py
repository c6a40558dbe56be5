"""The quantum Fisher matrix of tensors."""

import torch
from torch import Tensor

from qumat_qdp import _fisher
from qumat_qdp._circuits.circuit import Circuit
from qumat_qdp.torch import _ops


def fisher(
    circuit: Circuit, x: Tensor, weights: Tensor, precision: str, check: bool, chosen: list[int] | None = None
) -> Tensor:
    """As `_fisher.fisher`, with the checks."""
    readout, operations = _fisher.checking_spec(circuit), _fisher.TorchOperations(torch, x.device)
    operations.check_room(len(x), len(chosen) if chosen else weights.shape[1], precision)

    def run(spec: str, num_qubits: int, x: Tensor, weights: Tensor, readout: str = "", check: bool = False) -> Tensor:
        return _ops.run(x, weights, len(weights) != 1, num_qubits, spec, readout, precision, check)

    spec, num_qubits = circuit._spec, circuit.num_qubits
    checked = run(spec, num_qubits, x.detach(), weights.detach(), readout, check)
    result: Tensor = _fisher.fisher(operations, run, (spec, num_qubits, precision), (x, weights), checked, chosen)
    return result
