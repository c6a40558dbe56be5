"""The encodings in plain torch operations: much slower than the engine, but they need no native module.

Each function takes rows as `QdpEngine.encode` does, and returns a tensor of the shape (rows, 2**num_qubits) on
`device`, by default that of `data`. It is complex128 for float64 and complex128 data, and otherwise complex64.
Gradients flow through it.
"""

from typing import Any

import torch

from qumat_qdp._arrays.exchange import to_tensor
from qumat_qdp._arrays.sizes import check_room_for_copy, rows_shape
from qumat_qdp._encodings import EncodingMethod, qubits_and_method, spec_of
from qumat_qdp._errors import InvalidInputError
from qumat_qdp.torch_ref._states import lower

__all__ = ["amplitude_encode", "angle_encode", "basis_encode", "encode", "iqp_encode", "phase_encode"]

_Device = torch.device | str | None


def encode(
    data: Any,
    num_qubits: int,
    encoding_method: EncodingMethod = "amplitude",
    *,
    device: _Device = None,
    enable_zz: bool = True,
) -> torch.Tensor:
    """Encode each row by an encoding's name or a feature map. Without `enable_zz`, "iqp" is "iqp-z"."""
    num_qubits, encoding_method = qubits_and_method(num_qubits, encoding_method)
    if not enable_zz and not isinstance(encoding_method, str):
        raise InvalidInputError("enable_zz=False applies to 'iqp': give a feature map its pairs as an argument")
    if not enable_zz and spec_of(encoding_method) == "iqp":
        encoding_method = "iqp-z"
    form = lower(encoding_method, num_qubits)
    x = to_tensor(data, form.name == "basis").to(device)
    if not x.numel():
        raise InvalidInputError(f"the data is empty: its shape is {tuple(x.shape)}")
    check_room_for_copy(x, x.itemsize)
    rows = x.reshape(rows_shape(x.shape, form.name == "basis"))
    return form.states(rows, torch.complex128 if x.dtype in (torch.float64, torch.complex128) else torch.complex64)


def amplitude_encode(data: Any, num_qubits: int, *, device: _Device = None) -> torch.Tensor:
    """Each row, padded with zeros, over its norm."""
    return encode(data, num_qubits, "amplitude", device=device)


def angle_encode(data: Any, num_qubits: int, *, device: _Device = None) -> torch.Tensor:
    """The product of (cos x_k, sin x_k) over the qubits."""
    return encode(data, num_qubits, "angle", device=device)


def basis_encode(data: Any, num_qubits: int, *, device: _Device = None) -> torch.Tensor:
    """The basis state of each index."""
    return encode(data, num_qubits, "basis", device=device)


def phase_encode(data: Any, num_qubits: int, *, device: _Device = None) -> torch.Tensor:
    """The product of (1, exp(i x_k)) / sqrt(2) over the qubits."""
    return encode(data, num_qubits, "phase", device=device)


def iqp_encode(data: Any, num_qubits: int, *, device: _Device = None, enable_zz: bool = True) -> torch.Tensor:
    """H, a phase for each qubit and, if `enable_zz`, for each pair, then H."""
    return encode(data, num_qubits, "iqp", device=device, enable_zz=enable_zz)
