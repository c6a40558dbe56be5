"""The parts of Python and of the libraries whose results depend on their arguments alone, and that change nothing."""

import builtins
import cmath
import functools
import itertools
import math
import operator
import sys
from typing import Any

import numpy as np
import pennylane as qml
import torch

_LIBRARIES = {"autograd", "autoray", "jax", "numpy", "pennylane", "scipy", "torch", *sys.stdlib_module_names}
IMMUTABLE = frozenset(
    {type(None), type(...), bool, int, float, complex, str, bytes, range, torch.dtype, torch.device, torch.Size}
    | {np.dtype(code).type for code in "?" + np.typecodes["AllInteger"] + np.typecodes["AllFloat"] + "U"}
    | {type(np.dtype(code)) for code in "?" + np.typecodes["AllInteger"] + np.typecodes["AllFloat"]}
)


def names(text: str) -> frozenset[str]:
    """Return the words of a text."""
    return frozenset(text.split())


def _members(module: Any, wanted: Any) -> dict[int, Any]:
    members = (getattr(module, name, None) for name in wanted if not name.startswith("_"))
    return {id(member): member for member in members if callable(member)}


_BUILTINS = names(
    "abs all any bool chr complex dict divmod enumerate filter float format frozenset getattr hasattr int iter list "
    "map max min next ord pow range repr reversed round set slice sorted str sum super tuple zip bin"
)
# These reach a proxy only through its operators, so they can be given one.
NATIVE = _members(builtins, _BUILTINS) | _members(functools, ["partial", "reduce"])
for _module in math, cmath, itertools, operator:
    NATIVE |= _members(_module, dir(_module))

# NumPy's functions of these names mean the same as torch's, between which `qml.math` chooses by an array's class.
ON_SYMBOLS = names(
    "abs absolute acos add arccos arcsin arctan array asarray asin atan column_stack concatenate cos cumsum deg2rad "
    "divide dot einsum exp expand_dims hstack log matmul mean moveaxis multiply ndim negative outer power prod ravel "
    "reshape shape sin sqrt square squeeze stack subtract sum swapaxes tan tanh tensordot tile transpose vstack"
)
_ON_CONSTANTS = ON_SYMBOLS | names(
    "all allclose any append arange arccosh arcsinh arctan2 arctanh argmax argmin argsort argwhere as_tensor atan2 "
    "binary_repr block_diag broadcast_to cat ceil chunk clamp clip clone conj cosh cumprod diag diagonal diff div eig "
    "eigh eigvalsh expm1 eye flatten flip floor from_numpy full full_like identity imag inv isclose kron linspace "
    "log10 log1p log2 logspace matrix_exp matrix_power max maximum min minimum mod mul neg nonzero norm numel ones "
    "ones_like pad permute pow qr rad2deg radians real relu repeat repeat_interleave roll round sigmoid sign sinh "
    "size softmax sort split std sub svd t tensor trace tril tril_indices triu triu_indices unbind unique unsqueeze "
    "var vector_norm where zeros zeros_like float32 float64 int32 int64 complex64 complex128 Tensor FloatTensor"
)
# The id of each function of arrays, with the function and its name.
ARRAY_FUNCTIONS = {
    key: (function, name)
    for module in (np, np.linalg, qml.numpy, qml.numpy.linalg, qml.math, torch, torch.linalg)
    for name in sorted(_ON_CONSTANTS, key=ON_SYMBOLS.__contains__)
    for key, function in _members(module, [name]).items()
}
TORCH_FUNCTIONS = frozenset(_members(torch, _ON_CONSTANTS) | _members(torch.linalg, _ON_CONSTANTS))
# On a tensor these are `torch.tensor`, which drops the gradient.
DETACHING = frozenset(_members(qml.math, ["array", "asarray"]))
# An array's `sort` works in place.
ARRAY_ATTRIBUTES = (_ON_CONSTANTS - {"sort"}) | names(
    "T astype contiguous copy cpu data detach device dim double dtype expand float int item long mT numpy to "
    "tolist view"
)

# What is called or read on operations, their classes and wires. None of it tells a batch's length.
PENNYLANE_ATTRIBUTES = names(
    "adjoint base coeffs compute_decomposition compute_matrix decomposition index indices labels map_wires matrix name "
    "num_params num_wires operands ops queue shape simplify stop_recording subset terms tolist wires"
)
_PENNYLANE_FUNCTIONS = (
    _members(
        qml,
        names(
            "QueuingManager adjoint apply broadcast change_op_basis cond ctrl density_matrix dot evolve exp expval "
            "for_loop layer map_wires matrix measure mutual_info pow probs prod purity s_prod simplify state sum var "
            "vn_entropy"
        ),
    )
    | _members(qml.pauli, ["string_to_pauli_word"])
    | _members(qml.qaoa, ["cost_layer", "mixer_layer", "x_mixer"])
    | _members(qml.wires, ["Wires"])
)


def is_library(module_name: object) -> bool:
    """Return whether a module is a library's, whose code may be used only as these lists allow."""
    return str(module_name).partition(".")[0] in _LIBRARIES


def builds_circuits(value: Any) -> bool:
    """Return whether a value is one of PennyLane's operations, or a function that makes them or measurements."""
    if isinstance(value, type) and issubclass(value, qml.operation.Operator):
        return value.__module__.startswith("pennylane.")
    return id(value) in _PENNYLANE_FUNCTIONS
