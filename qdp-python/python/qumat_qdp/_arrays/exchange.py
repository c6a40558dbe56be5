"""Exchanges arrays with torch, NumPy, CuPy, JAX and any other DLPack library, importing none but NumPy."""

import contextlib
import math
import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from qumat_qdp._arrays.host import check_room_for_nested, host_array, readable_dtype
from qumat_qdp._arrays.sizes import check_room
from qumat_qdp._arrays.sparse import SparseRows, check_indices, densified, is_sparse
from qumat_qdp._arrays.streams import torch_stream
from qumat_qdp._arrays.tensors import has_tangent, is_torch_tensor, readable, refuse_unless_dense, without_grad
from qumat_qdp._errors import InvalidInputError, QdpError

DL_CUDA = (2, 13)  # Plain and managed memory.
DL_LEGACY_STREAM = 1


def is_on_gpu(data: Any) -> bool:
    """Return whether `data` is an array in CUDA memory."""
    if is_torch_tensor(data):
        return bool(data.is_cuda)
    try:
        return data.__dlpack_device__()[0] in DL_CUDA
    except (AttributeError, BufferError, TypeError, ValueError):
        # Arrow arrays and sharded JAX arrays have the method but may have no answer.
        return False


def borrow(data: Any, stream: int, as_column: bool = False, call: str = "encode") -> tuple[object, bool]:
    """Return `data` as a NumPy array or a DLPack capsule that `stream` may read.

    The second value says whether it must be kept until that stream has read it. `call` is as for `without_grad`.
    """
    if type(data) is np.ndarray:
        return host_array(data, as_column), False
    if is_torch_tensor(data):
        return _borrow_tensor(without_grad(data, call) if data.requires_grad or has_tangent(data) else data, stream)
    if is_on_gpu(data):
        is_float8 = str(getattr(data, "dtype", "")).startswith("float8")
        return _capsule(data.astype("float32") if is_float8 else data, stream or DL_LEGACY_STREAM), True
    if _has_only_dlpack(data):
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
        if not out.is_complex() or out.itemsize < 8:
            raise InvalidInputError(f"out must be complex64 or complex128, got {str(out.dtype).removeprefix('torch.')}")
        if out.requires_grad or out.is_conj() or out.is_neg():
            raise InvalidInputError("out must not require grad, or be a conjugated or negated view")
        if not out.is_inference():
            # Autograd then notices if it had saved the old values.
            sys.modules["torch"].autograd.graph.increment_version(out)
        return _borrow_tensor(out, stream)
    if not hasattr(out, "__dlpack__") or type(out).__module__.startswith("jax"):
        raise InvalidInputError(f"out must be a writable NumPy, torch or CuPy array, got {type(out).__name__}")
    on_gpu = is_on_gpu(out)
    return _capsule(out, (stream or DL_LEGACY_STREAM) if on_gpu else None), on_gpu


def to_numpy(data: Any, as_column: bool = False) -> NDArray[Any]:
    """Return any data as a NumPy array of numbers, with no copy where the host holds one already."""
    return host_array(to_host(without_grad(data)), as_column)


def to_rows(data: Any, as_column: bool = False) -> NDArray[Any] | SparseRows:
    """As `to_numpy`, but a sparse matrix stays sparse, unless it is a single vector or column."""
    if isinstance(data, SparseRows):
        return data
    if not is_sparse(data) or math.prod(data.shape[1:]) <= 1:
        return to_numpy(data, as_column)
    check_indices(data)
    return SparseRows(data, readable_dtype(data.dtype))


def to_host(data: Any) -> Any:
    """Return `data` in a form that `np.asarray` takes, whether or not it holds numbers."""
    if is_torch_tensor(data):
        refuse_unless_dense(data)
        tensor = readable(data.detach())
        if not tensor.is_cpu or str(tensor.dtype) == "torch.bfloat16":
            check_room(tensor.numel() * max(tensor.itemsize, 4))
            tensor = tensor.cpu()
        # NumPy has no bfloat16.
        try:
            return (tensor.float() if str(tensor.dtype) == "torch.bfloat16" else tensor).numpy()
        except (TypeError, RuntimeError) as error:
            raise InvalidInputError(f"a tensor of {tensor.dtype} cannot be read: {error}") from error
    if _has_only_dlpack(data):
        return _from_dlpack(data)
    if is_on_gpu(data):
        check_room(getattr(data, "nbytes", 0))
        return data.get() if hasattr(data, "get") else np.asarray(data)
    if is_sparse(data):
        check_indices(data)
        return densified(data, data.dtype)
    check_room_for_nested(data)
    return data


def to_tensor(data: Any, as_column: bool) -> Any:
    """Return any data as a torch tensor. A tensor keeps its device and its gradient."""
    if is_torch_tensor(data):
        refuse_unless_dense(data)
        return data
    array = to_numpy(data, as_column)
    # torch takes neither read-only arrays nor negative strides.
    check_room(array.nbytes)
    return sys.modules["torch"].from_numpy(array.copy())


def _has_only_dlpack(data: object) -> bool:
    return hasattr(data, "__dlpack__") and not hasattr(data, "__array__")


def _from_dlpack(data: Any) -> Any:
    try:
        with contextlib.suppress(BufferError, RuntimeError, TypeError):
            return np.from_dlpack(data, device="cpu" if is_on_gpu(data) else None)
        # NumPy has no bfloat16, and an older producer cannot copy to the host.
        import torch

        tensor = torch.utils.dlpack.from_dlpack(data)
    except (BufferError, ImportError, RuntimeError, TypeError, ValueError) as error:
        raise InvalidInputError(f"the {type(data).__name__} cannot be read through DLPack: {error}") from error
    return to_host(tensor)


def _borrow_tensor(tensor: Any, stream: int) -> tuple[object, bool]:
    torch = sys.modules["torch"]
    try:
        tensor = readable(tensor)
        if not tensor.is_cuda or stream == torch_stream(tensor.get_device()):
            # On its current stream torch orders writes, reads and reuse by itself.
            return torch.to_dlpack(tensor), False
        with torch.cuda.device(tensor.device):
            return tensor.__dlpack__(stream=stream or DL_LEGACY_STREAM), True
    except QdpError:
        raise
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
