"""A torch layer that traces its QNode where it can, and otherwise calls it."""

import contextlib
import functools
import itertools
from collections.abc import Mapping
from typing import Any

import pennylane as qml
import torch

from qumat_qdp import torch as functions
from qumat_qdp._errors import InvalidInputError
from qumat_qdp._pickles import FORMAT_VERSION, check_version
from qumat_qdp.pennylane._libraries import STATES, Readout, Torch, flat
from qumat_qdp.pennylane._simulators import is_exact
from qumat_qdp.pennylane._tracing.traces import BATCH, BATCH_OF_ONE, ROW, Attempt, Given, Trace, Traces
from qumat_qdp.pennylane._untraced import NoBroadcastError, call_by_rows, call_on_qdp, pennylane_forward


class TorchLayer(qml.qnn.TorchLayer):  # type: ignore[misc]
    """`qml.qnn.TorchLayer`, with its parameters and results, that calls the QNode's function only when it has to.

    A function of its inputs, its weights and constants is traced, and traced again if anything that it read changes.
    Any other is called each time. If the QNode's device is an exact simulator, QDP takes its place: the circuit runs
    where the inputs are, in complex128 if they are float64 and otherwise in complex64.

    Args:
        qnode: A QNode with an argument `inputs` and one for each block of weights.
        weight_shapes: The shape of each block by its argument's name.
        init_method: A function of `torch.nn.init`, or a dict of such functions or of tensors by name. The default is
            uniform in [0, 2π).
    """

    __module__ = "qumat_qdp.pennylane"

    def __init__(self, qnode: Any, weight_shapes: Mapping[str, Any], init_method: Any = None) -> None:
        super().__init__(qnode, weight_shapes, init_method)
        self._traces, self._first_weights = Traces(), dict(self.qnode_weights)

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        """Return the results for one row, or for each row along the last axis."""
        if type(self)._evaluate_qnode is not qml.qnn.TorchLayer._evaluate_qnode:
            # A subclass calls the QNode in its own way.
            return super().forward(inputs)  # type: ignore[no-any-return]
        if not isinstance(inputs, torch.Tensor) or (inputs.ndim > 1 and not inputs.shape[-1]):
            got = tuple(inputs.shape) if isinstance(inputs, torch.Tensor) else type(inputs).__name__
            raise InvalidInputError(f"inputs must be a torch tensor with a row's values along its last axis, got {got}")
        weights = {name: self._weights(name) for name in self.qnode_weights}
        trace = _uncompiled(self._trace)(inputs, weights)
        if trace is not None:
            try:
                return _run(trace, inputs, weights)
            except InvalidInputError:
                # PennyLane has a result for some values that the core refuses, such as NaN.
                pass
        result: torch.Tensor = _uncompiled(self._call_qnode)(inputs, weights)
        return result

    def _weights(self, name: str) -> Any:
        # PennyLane's layer reads only `qnode_weights`, which goes stale when torch replaces a parameter.
        if (listed := self.qnode_weights[name]) is not self._first_weights.get(name):
            return listed
        # An attribute is looked for in the QNode first, which takes long. Pruning moves a parameter.
        return self._parameters[name] if name in self._parameters else getattr(self, name)

    def _attempt(self, inputs: torch.Tensor, weights: dict[str, Any], given: Given) -> Attempt:
        shapes = {name: block.shape for name, block in weights.items()}
        attempt: Attempt = self._traces.find(self.qnode, self.input_arg, shapes, inputs, given)
        return attempt

    def _trace(self, inputs: torch.Tensor, weights: dict[str, Any]) -> Trace | None:
        if not inputs.ndim or not is_exact(self.qnode):
            return None
        length, given = _batch_of(inputs)
        attempt = self._attempt(inputs, weights, given)
        return (self._attempt(inputs, weights, ROW) if length in attempt.refused_lengths else attempt).trace

    def _call_qnode(self, inputs: torch.Tensor, weights: dict[str, Any]) -> Any:
        qnode, argument = self.qnode, self.input_arg
        is_replaced = is_exact(qnode)
        call: Any = functools.partial(call_on_qdp, qnode, _precision(inputs)) if is_replaced else lambda a: qnode(**a)
        forward = functools.partial(pennylane_forward, call, argument, weights)
        has_rows = is_replaced and inputs.ndim > 1
        if has_rows and self._would_be_transposed(forward, inputs, weights):
            with contextlib.suppress(NoBroadcastError, InvalidInputError):
                return self._by_rows(call, inputs, weights)
        try:
            return forward(inputs)
        except NoBroadcastError as refusal:
            error: Any = refusal.__cause__
        if has_rows:
            with contextlib.suppress(NoBroadcastError, InvalidInputError):
                return self._by_rows(call, inputs, weights)
        raise error

    def _by_rows(self, call: Any, inputs: torch.Tensor, weights: dict[str, Any]) -> Any:
        length, given = _batch_of(inputs)
        attempt, argument = self._attempt(inputs, weights, given), self.input_arg
        if attempt.trace is None and (trace := self._attempt(inputs, weights, ROW).trace):
            attempt.refused_lengths.add(length)
            with contextlib.suppress(InvalidInputError):
                return _run(trace, inputs, weights)
        result = pennylane_forward(functools.partial(call_by_rows, call, argument), argument, weights, inputs)
        if attempt.trace is None:
            attempt.refused_lengths.add(length)
        return result

    def _would_be_transposed(self, forward: Any, inputs: torch.Tensor, weights: dict[str, Any]) -> bool:
        """Return whether `inputs[k]` could pass for a feature of this batch, and a longer batch has no result."""
        length, width = _batch_of(inputs)[0], inputs.shape[-1]
        if not length or width % length:
            return False
        attempt = self._attempt(inputs, weights, BATCH)
        if attempt.takes_long_batches or not (attempt.reads_rows or attempt.refused_lengths):
            return False
        rows = inputs.detach().reshape(-1, width)
        try:
            with torch.random.fork_rng([rows.device] if rows.is_cuda else []):
                forward(rows[torch.arange(width + 1) % length])
        except NoBroadcastError:
            return True
        attempt.takes_long_batches = True
        return False

    def __getstate__(self) -> dict[str, Any]:
        state = {**super().__getstate__(), "_traces": {}, "_format_version": FORMAT_VERSION}
        first = state.pop("_first_weights")
        listed = {name: block for name, block in self.qnode_weights.items() if block is not first.get(name)}
        return state | {"_parameters": self._parameters | listed}

    def __setstate__(self, state: dict[str, Any]) -> None:
        check_version(state["_format_version"])
        super().__setstate__({name: value for name, value in state.items() if name != "_format_version"})
        self._traces, self._first_weights = Traces(), dict(self.qnode_weights)


def _uncompiled(function: Any) -> Any:
    return torch.compiler.disable(function) if torch.compiler.is_compiling() else function  # type: ignore[no-untyped-call]


def _batch_of(inputs: torch.Tensor) -> tuple[int, Given]:
    if inputs.ndim == 1:
        return 1, ROW
    length = inputs.numel() // inputs.shape[-1]
    return length, BATCH_OF_ONE if length == 1 else BATCH


def _precision(inputs: torch.Tensor) -> str:
    return "float64" if inputs.dtype in (torch.float64, torch.complex128) else "float32"


def _run(trace: Trace, inputs: torch.Tensor, weights: dict[str, Any]) -> torch.Tensor:
    *batch, width = inputs.shape
    rows = inputs if inputs.ndim == 2 else inputs.reshape(-1, width)
    if not trace.uses_inputs:
        rows = rows.detach()
    blocks: Any = {name: weights[name].to(rows.device) for name in trace.blocks} or None
    precision = _precision(rows)
    # One block of the rows' type implies the precision, and needs the fewest checks.
    is_usual = len(trace.blocks) == 1 and blocks[trace.blocks[0]].dtype is rows.dtype
    options = {"weights": blocks[trace.blocks[0]]} if is_usual else {"weights": blocks, "precision": precision}

    def run(readout: Readout) -> Any:
        function = getattr(functions, readout.function)
        result = flat(function(rows, trace.circuit, *readout.arguments, **options))
        if not trace.keeps_norm:
            return result
        # The norm shows in the gradient even where it is 1.
        squared_norms = (rows * rows.conj()).real.sum(1, keepdim=True)
        return result * (squared_norms.sqrt() if readout is STATES else squared_norms)

    if trace.measurements.are_words and trace.groups is not None and len(trace.groups) == 1:
        outputs = [run(trace.measurements.words)]
    else:
        outputs = _side_by_side(trace.measurements.results(Torch([rows], precision, "auto"), run), trace.groups)
    if len(batch) != 1:
        outputs = [output.reshape((*batch, *output.shape[1:])) for output in outputs]
    result: torch.Tensor = outputs[0] if len(outputs) == 1 else torch.stack(outputs)
    return result.to(inputs.dtype) if inputs.is_floating_point() or inputs.is_complex() else result


def _side_by_side(results: list[Any], groups: tuple[int, ...] | None) -> list[Any]:
    if groups is None:
        return results
    columns = (result.flatten(1) if result.ndim > 1 else result[:, None] for result in results)
    return [torch.cat(list(itertools.islice(columns, count)), 1) for count in groups]
