"""Exchanges arrays with torch, NumPy, CuPy, JAX and any other DLPack library, importing none but NumPy."""

import contextlib
import sys
from typing import TYPE_CHECKING, Any

import numpy as np

from qumat_qdp._arrays.host import host_array
from qumat_qdp._arrays.streams import torch_stream
from qumat_qdp._errors import InvalidInputError

if TYPE_CHECKING:
    import torch

    from qumat_qdp._native import QuantumTensor

_DL_CUDA = (2, 13)  # Plain and managed memory.
_DL_LEGACY_STREAM = 1


def is_torch_tensor(data: object) -> bool:
    """Return whether `data` is a torch tensor."""
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(data, torch.Tensor)


def is_on_gpu(data: Any) -> bool:
    """Return whether `data` is an array in CUDA memory."""
    if is_torch_tensor(data):
        return bool(data.is_cuda)
    try:
        return data.__dlpack_device__()[0] in _DL_CUDA
    except (AttributeError, BufferError, TypeError, ValueError):
        # Arrow arrays and sharded JAX arrays have the method but may have no answer.
        return False


def refuse_grad(tensor: "torch.Tensor") -> None:
    """Refuse a tensor whose gradient would be lost."""
    if tensor.requires_grad and sys.modules["torch"].is_grad_enabled():
        raise InvalidInputError(
            "the tensor requires grad, which this call would drop: use qumat_qdp.torch.encode, or detach it"
        )


def refuse_hollow(tensor: "torch.Tensor") -> None:
    """Refuse a view whose storage is gone. torch adds the offset to its null address, which then looks real."""
    if tensor.storage_offset() and tensor.numel() and not tensor.untyped_storage().data_ptr():
        raise InvalidInputError("the tensor has a shape but holds no data")


def borrow(data: Any, stream: int, as_column: bool = False) -> tuple[object, bool]:
    """Return `data` as a NumPy array or a DLPack capsule that `stream` may read.

    The second value says whether it must be kept until that stream has read it.
    """
    if type(data) is np.ndarray:
        return host_array(data, as_column), False
    if is_torch_tensor(data):
        if data.requires_grad:
            refuse_grad(data)
            data = data.detach()
        # DLPack has no place for torch's lazy conjugation and negation.
        return _borrow_tensor(data.resolve_conj().resolve_neg() if data.is_conj() or data.is_neg() else data, stream)
    if is_on_gpu(data):
        return _capsule(data, stream or _DL_LEGACY_STREAM), True
    if hasattr(data, "__dlpack__") and not hasattr(data, "__array__"):
        return _capsule(data, None), False
    return host_array(data, as_column), False


def borrow_out(out: Any, stream: int) -> tuple[object, bool]:
    """As `borrow`, for a buffer to fill, which must never be a copy."""
    if isinstance(out, np.ndarray):
        if out.dtype not in (np.complex64, np.complex128):
            raise InvalidInputError(f"out must be an array of complex64 or complex128, got {out.dtype}")
        if not out.ndim:
            raise InvalidInputError("out must have the shape (rows, 2**num_qubits), got ()")
        return out, False
    if is_torch_tensor(out):
        if out.requires_grad or out.is_conj() or out.is_neg():
            raise InvalidInputError("out must not require grad, or be a conjugated or negated view")
        if not out.is_inference():
            # Autograd then notices if it had saved the old values.
            sys.modules["torch"].autograd.graph.increment_version(out)
        return _borrow_tensor(out, stream)
    if not hasattr(out, "__dlpack__") or type(out).__module__.startswith("jax"):
        raise InvalidInputError(f"out must be a writable NumPy, torch or CuPy array, got {type(out).__name__}")
    on_gpu = is_on_gpu(out)
    return _capsule(out, (stream or _DL_LEGACY_STREAM) if on_gpu else None), on_gpu


def to_host(data: Any) -> Any:
    """Return `data`, or a host copy of it if it is on a GPU."""
    if is_torch_tensor(data):
        return data.detach().cpu()
    if not is_on_gpu(data):
        return data
    return data.get() if hasattr(data, "get") else np.asarray(data)


def to_torch(states: "QuantumTensor") -> "torch.Tensor":
    """Return a torch tensor over `states`, as `torch.from_dlpack` does but in less time."""
    import torch

    device_type, device_id = states.__dlpack_device__()
    stream = (torch_stream(device_id) or _DL_LEGACY_STREAM) if device_type in _DL_CUDA else None
    return torch.utils.dlpack.from_dlpack(states.__dlpack__(stream=stream))


def _borrow_tensor(tensor: Any, stream: int) -> tuple[object, bool]:
    torch = sys.modules["torch"]
    try:
        refuse_hollow(tensor)
        if not tensor.is_cuda or stream == torch_stream(tensor.get_device()):
            # On its current stream torch orders writes, reads and reuse by itself.
            return torch.to_dlpack(tensor), False
        with torch.cuda.device(tensor.device):
            return tensor.__dlpack__(stream=stream or _DL_LEGACY_STREAM), True
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise InvalidInputError(
            f"a {tensor.layout} tensor of {tensor.dtype} on {tensor.device} cannot be read: {error}"
        ) from error


def _capsule(array: Any, stream: int | None) -> object:
    try:
        # DLPack has consumers try again without the keyword, for producers from before version 1.
        with contextlib.suppress(TypeError):
            return array.__dlpack__(stream=stream, max_version=(1, 0))
        return array.__dlpack__(stream=stream)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise InvalidInputError(f"the {type(array).__name__} cannot be read through DLPack: {error}") from error
