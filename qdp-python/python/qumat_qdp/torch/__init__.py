"""Differentiable encoding, as a torch operator that works on torch's stream and with its allocator."""

import torch

from qumat_qdp._arguments import precision_name, qubit_count
from qumat_qdp._encodings import EncodingMethod, native_encoding, spec_of
from qumat_qdp._errors import InvalidInputError
from qumat_qdp.torch import _ops

__all__ = ["StateEncoder", "encode"]


def encode(
    x: torch.Tensor,
    num_qubits: int,
    encoding_method: EncodingMethod = "amplitude",
    *,
    precision: str | None = None,
    check: bool = True,
) -> torch.Tensor:
    """Encode each row of `x` as a state on the device of `x`, and carry gradients back to `x`.

    Args:
        x: A tensor on the CPU or a CUDA device. A 1-D tensor is one sample, except for "basis", where it is one
            index per row. Axes after the first are flattened.
        num_qubits: From 1 to 30.
        encoding_method: "amplitude", "angle", "basis", "phase", "iqp", "iqp-z", or a feature map. The basis
            encodings have no gradient, so they refuse a tensor that requires one.
        precision: "float32" for complex64 states, or "float64" for complex128. None is "float64" for a float64 or
            complex128 tensor, and "float32" for any other.
        check: Whether a bad row raises. If False its state and gradient are NaN, the call does not wait for the GPU,
            and it can be captured in a CUDA graph.

    Returns:
        States with the shape (rows, 2**num_qubits).
    """
    if not isinstance(x, torch.Tensor):
        raise InvalidInputError(f"x must be a torch tensor, got {type(x).__name__}: use torch.as_tensor, or QdpEngine")
    if precision is None:
        precision = "float64" if x.dtype in (torch.float64, torch.complex128) else "float32"
    return _ops.encode(x, qubit_count(num_qubits), spec_of(encoding_method), precision_name(precision), bool(check))


class StateEncoder(torch.nn.Module):
    """A layer without parameters that calls `encode` with these arguments."""

    def __init__(
        self,
        num_qubits: int,
        encoding_method: EncodingMethod = "amplitude",
        *,
        precision: str | None = None,
        check: bool = True,
    ) -> None:
        super().__init__()
        self.num_qubits = qubit_count(num_qubits)
        # This refuses an unknown name, or a pair past the last qubit, before the first batch.
        native_encoding(encoding_method).full_width(self.num_qubits)
        self.encoding_method = encoding_method
        self.precision = None if precision is None else precision_name(precision)
        self.check = bool(check)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        """Return the states of the rows of `x`."""
        return encode(x, self.num_qubits, self.encoding_method, precision=self.precision, check=self.check)

    def extra_repr(self) -> str:
        """Return the arguments, as printing a model shows them."""
        return f"{self.num_qubits}, {self.encoding_method!r}, precision={self.precision!r}, check={self.check}"
