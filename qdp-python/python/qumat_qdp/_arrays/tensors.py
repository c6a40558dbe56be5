"""The torch tensors that QDP can read, and the versions of torch that it can use. torch is imported only on request."""

import functools
import sys
from typing import IO, TYPE_CHECKING, Any

from qumat_qdp._arrays.sizes import check_room_for_copy
from qumat_qdp._errors import InvalidInputError, QdpError

if TYPE_CHECKING:
    import torch


def is_torch_tensor(data: object) -> bool:
    """Return whether `data` is a torch tensor."""
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(data, torch.Tensor)


def needs_grad(data: Any) -> bool:
    """Return whether `data` is a tensor whose operations autograd is recording."""
    return is_torch_tensor(data) and data.requires_grad and sys.modules["torch"].is_grad_enabled()


def has_tangent(data: Any) -> bool:
    """Return whether `data` is a dual tensor of forward-mode differentiation, which does not require grad."""
    torch = sys.modules.get("torch")
    if torch is None or torch.autograd.forward_ad._current_level < 0 or not isinstance(data, torch.Tensor):
        return False
    # A tensor under `vmap` cannot be unpacked. It has no memory to read either, and is refused for that.
    is_batched = torch._C._functorch.is_batchedtensor(data)
    return not is_batched and torch.autograd.forward_ad.unpack_dual(data).tangent is not None


def without_grad(data: Any, call: str = "encode") -> Any:
    """Return `data`, detached if it is a tensor, or refuse one whose gradient would be lost in `call`."""
    if not is_torch_tensor(data):
        return data
    if (has_grad := data.requires_grad and needs_grad(data)) or has_tangent(data):
        twin, fault = "probabilities" if call == "sample" else call, "requires grad" if has_grad else "has a tangent"
        raise InvalidInputError(
            f"the tensor {fault}, which this call would drop: use qumat_qdp.torch.{twin}, or detach it"
        )
    return data.detach() if data.requires_grad else data


def refuse_unless_dense(tensor: "torch.Tensor") -> None:
    """Refuse a tensor that is not a strided array in memory."""
    if tensor.layout != sys.modules["torch"].strided or tensor.is_meta or tensor.is_nested or tensor.is_quantized:
        kind = "nested" if tensor.is_nested else tensor.layout
        raise InvalidInputError(
            f"a {kind} tensor of {tensor.dtype} on {tensor.device} is not a dense tensor of numbers"
        )


def readable(tensor: "torch.Tensor") -> "torch.Tensor":
    """Return a dense tensor in a form that the core can read, which is `tensor` itself if possible."""
    # torch adds a view's offset to the null address of a freed storage, which then looks real.
    if tensor.storage_offset() and tensor.numel() and not tensor.untyped_storage().data_ptr():
        raise InvalidInputError("the tensor has a shape but holds no data")
    dtype = _readable_dtype(tensor.dtype)
    # DLPack has no place for torch's lazy conjugation and negation.
    if dtype is tensor.dtype and not (tensor.is_conj() or tensor.is_neg()):
        return tensor
    check_room_for_copy(tensor, dtype.itemsize)
    try:
        return tensor.to(dtype).resolve_conj().resolve_neg()
    except NotImplementedError:
        raise InvalidInputError(f"the tensor has the unsupported type {tensor.dtype}") from None


@functools.cache
def _readable_dtype(dtype: "torch.dtype") -> "torch.dtype":
    import torch

    is_float8 = dtype.is_floating_point and dtype.itemsize == 1
    return torch.float32 if is_float8 else torch.complex64 if dtype is torch.complex32 else dtype


def import_torch(oldest: str, purpose: str) -> Any:
    """Return the torch module, or say that `purpose` needs it in the version `oldest` or later."""
    try:
        import torch
    except ImportError:
        found = "torch is not installed"
    else:
        if _is_at_least(str(torch.__version__), oldest):
            return torch
        found = f"torch {torch.__version__} is installed"
    raise QdpError(f"{purpose} needs torch {oldest} or later, but {found}: pip install 'torch>={oldest}'")


@functools.cache
def _is_at_least(version: str, oldest: str) -> bool:
    return bool(sys.modules["torch"].torch_version.TorchVersion(version) >= oldest)


def load_tensors(file: str | IO[bytes]) -> object:
    """Return what `torch.save` wrote, on the CPU. Before torch 2.10 a crafted file could run code even so."""
    return import_torch("2.10", "reading .pt and .pth files safely").load(file, map_location="cpu", weights_only=True)
