"""Matrices of fidelities that carry gradients. A large one is made in tiles, which the backward pass makes again."""

# mypy: allow-untyped-calls

import dataclasses
import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from qumat_qdp import _gram
from qumat_qdp._arguments import whole_number
from qumat_qdp._arrays.sizes import check_room, rows_shape
from qumat_qdp._circuits.builder import run_while_tracing
from qumat_qdp._circuits.circuit import Circuit
from qumat_qdp._encodings import EncodingMethod, parse_spec, refuse_discrete_rows, spec_of
from qumat_qdp._errors import InvalidInputError, naming
from qumat_qdp._gram.host import Host
from qumat_qdp._gram.structure import (
    CHECK,
    Factor,
    Job,
    Shape,
    Structure,
    as_real,
    kernel_qubits_and_method,
    structure_of,
)
from qumat_qdp._gram.tiles import refuse_low_limit
from qumat_qdp.torch import _factors, _fidelities, _ops
from qumat_qdp.torch._bad_rows import WithPlainTensors
from qumat_qdp.torch._inputs import constant, operands

_DEFAULT_MEMORY = 1 << 30
_SHARE_FOR_STATES = 0.75
_TILE_ROWS = {"cpu": 512, "cuda": 2048}
# A graph serves batches of any size, so its matrices are planned for this one.
_ROWS_IN_A_GRAPH = 256
# The last fields of a `Job`, as measured for a training step on the CPU and on a GPU.
_RELATIVE_COSTS = (5.0, 0.5, 0.6), (1.2, 0.5, 1.0)


def gram(
    x: Tensor | None,
    y: Tensor | None = None,
    *,
    num_qubits: int | None = None,
    encoding_method: EncodingMethod,
    weights: Any = None,
    precision: str | None = None,
    check: bool = True,
    max_memory: int | None = None,
) -> Tensor:
    """Return K[i, j] = |<ψ(x_i)|ψ(y_j)>|² on the device of `x`, and carry gradients back to `x`, `y` and `weights`.

    For a circuit with channels it is Tr(rho sigma).

    Args:
        x: Rows, as for `encode`, and so are `encoding_method`, `weights` and `check`. Weights for each row of `x`
            cannot go with `y`.
        y: Rows of the same width on the same device. Without them `x` is compared with itself, and the matrix is
            exactly symmetric, with a unit diagonal for pure states.
        num_qubits: As for `qumat_qdp.gram`. A circuit needs none.
        precision: The matrix's dtype. None is "float64" if any of the tensors is of double precision, else "float32".
        max_memory: The bytes to work in, beyond the input, the matrix, their gradients and the workspace of a circuit's
            backward pass. The default is 1 GiB. A matrix that does not fit, or that has over 1,024² entries on the CPU
            or 4,096² on a GPU, is computed in tiles, and the backward pass computes each again. If the states do not
            fit either, the rows are encoded again for each tile. A backward pass that is itself differentiated, as
            with `create_graph` or `torch.func.grad`, keeps all its tiles and is not bound by this limit.
    """
    num_qubits, method = kernel_qubits_and_method(num_qubits, encoding_method)
    max_memory = None if max_memory is None else whole_number("max_memory, in bytes,", max_memory, 1)
    if weights is not None and not isinstance(method, Circuit):
        raise InvalidInputError(f"only a circuit has weights, and {method!r} is not one")
    if not (y is None or isinstance(y, Tensor)):
        raise InvalidInputError(f"y must be a torch tensor, got {type(y).__name__}: use torch.as_tensor")
    if precision is None and y is not None and y.dtype in (torch.float64, torch.complex128):
        precision = "float64"
    shapes, spec = method.weight_shapes if isinstance(method, Circuit) else {}, spec_of(method)
    facts = (method._builder.row_width, method._builder.takes_column) if isinstance(method, Circuit) else (1, False)
    x, flat, by_row, precision, _ = operands(x, weights, shapes, precision, *facts, False)
    left, right = _as_rows(x, spec), None if y is None or y is x else _as_rows(y, spec)
    if right is not None and right.device != left.device:
        raise InvalidInputError(f"x is on {left.device} but y is on {right.device}: move one to the other")
    width = constant(left.shape[1])
    is_compiling = torch.compiler.is_compiling()
    lengths = (_ROWS_IN_A_GRAPH, 0) if is_compiling else (len(left), 0 if right is None else len(right))
    call = spec, constant(num_qubits), width, lengths, left.is_cuda, by_row
    structure = _rebuilt(*_plain_structure(bool(check), *call)) if is_compiling else _structure(*call)
    if right is not None and right.shape[1] != width:
        raise InvalidInputError(f"x has {width} values per row but y has {right.shape[1]}: they must match")

    options: dict[str, Any] = {"num_qubits": num_qubits, "encoding_method": method, "precision": precision}
    if structure.kind == "basis":
        if torch.is_grad_enabled() and (left.requires_grad or (right is not None and right.requires_grad)):
            refuse_discrete_rows(spec)
        matrix: Tensor = _gram.gram(left, right, backend=left.device.type, max_memory=max_memory, **options)
        return matrix
    plan = _Plan(spec, structure, num_qubits, width, precision, bool(check), left.is_cuda)
    if left.is_cuda and precision == "float32" and plan.has_whole_states and _fidelities.are_plain(left, right, flat):
        plan = dataclasses.replace(plan, takes_tensor_cores=not any(factor.is_long for factor in structure.factors))
    if by_row and right is not None:
        raise InvalidInputError(_gram.WEIGHTS_BY_ROW_WITH_Y)
    try:
        if by_row and flat is not None:
            return _matrix(*_with_own_weights(plan, left, flat), None, None, max_memory)
        return _matrix(plan, left, right, flat, max_memory)
    except InvalidInputError:
        tensors = (None if tensor is None else tensor.detach() for tensor in (left, right, flat))
        WithPlainTensors.apply(functools.partial(_name_bad_row, shapes, by_row, options), *tensors)
        raise


def _with_own_weights(plan: "_Plan", rows: Tensor, weights: Tensor) -> tuple["_Plan", Tensor]:
    """Return rows that end in their weights, so that each tile takes its own, and the plan that parts them again."""
    is_discrete = _ops.is_discrete(plan.spec)
    if is_discrete and torch.is_grad_enabled() and rows.requires_grad:
        refuse_discrete_rows(plan.spec)
    dtype = torch.complex128 if rows.is_complex() else torch.float64
    joined = torch.cat([rows.to(dtype), weights.reshape(rows.shape[0], math.prod(weights.shape[1:])).to(dtype)], 1)
    return dataclasses.replace(plan, ends_in_weights=True, is_discrete=is_discrete), joined


def _name_bad_row(
    shapes: dict[str, tuple[int, ...]],
    by_row: bool,
    options: dict[str, Any],
    x: Tensor,
    y: Tensor | None,
    flat: Tensor | None,
) -> None:
    """Refuse a bad value by its side, its row and its column. The operator sees only blocks and groups of values."""
    axes = (len(x),) if by_row else ()
    blocks = () if flat is None else flat.reshape(*axes, -1).split([math.prod(shape) for shape in shapes.values()], -1)
    weights = {name: block.reshape((*axes, *shapes[name])) for name, block in zip(shapes, blocks, strict=True)} or None
    for sides in [(x, None if by_row else x[:1])] + ([] if y is None else [(x[:1], y)]):
        _gram.gram(*sides, weights=weights, backend=x.device.type, **options)


def _as_rows(x: Tensor, spec: str) -> Tensor:
    return x if x.ndim == 2 else x.reshape(rows_shape(x.shape, _takes_column(spec)))


@run_while_tracing
def _takes_column(spec: str) -> bool:
    return parse_spec(spec).takes_column


def _structure(spec: str, num_qubits: int, width: int, lengths: Any, on_gpu: bool, by_row: bool) -> Structure:
    # Only whole states use the tensor cores here, so the parts are weighed as in float64.
    with naming("x"):
        return structure_of(spec, num_qubits, width, Job(lengths, on_gpu, "float64", by_row, *_RELATIVE_COSTS[on_gpu]))


@run_while_tracing
def _plain_structure(check: bool, *call: Any) -> tuple[Any, ...]:
    """Return a graph's structure as plain tuples, which alone the compiler takes for constants."""
    structure = _structure(*call)
    factors = tuple((factor.kind, tuple(map(tuple, factor.shapes)), *factor[2:]) for factor in structure.factors)
    # Nothing catches a graph's error to name the row, so it checks whole rows first.
    return factors, tuple(structure._replace(checks_rows=structure.checks_rows and not check)[:-1])


def _rebuilt(factors: tuple[Any, ...], fields: Any) -> Structure:
    own = [Factor(kind, tuple([Shape(*shape) for shape in shapes]), *rest) for kind, shapes, *rest in factors]
    fields = (*fields, tuple(own))
    return Structure(*fields)


@run_while_tracing
def _may_round_to_tf32() -> bool:
    return getattr(torch.backends.cuda.matmul, "fp32_precision", "tf32") == "tf32"


@dataclasses.dataclass(frozen=True)
class _Plan:
    """How rows become tiles, in operations that autograd can follow."""

    spec: str
    structure: Structure
    num_qubits: int
    width: int
    precision: str
    check: bool
    on_gpu: bool
    rows_are_states: bool = False
    ends_in_weights: bool = False
    is_discrete: bool = False
    workspace: int = 0
    """The bytes that a GPU's kernels for chains may work in."""
    takes_tensor_cores: bool = False

    @property
    def has_whole_states(self) -> bool:
        """Whether a row stands for one pure state. That may be a circuit's only part, without gates that cancel."""
        if self.structure.kind != "factors":
            return self.structure.kind != "mixed"
        return [(factor.kind, factor.shapes[0].members) for factor in self.structure.factors] == [("states", 1)]

    @property
    def needs_check(self) -> bool:
        """Whether the factors would let a bad row through."""
        return not (self.structure.checks_rows and self.structure.factors)

    @property
    def is_mixed(self) -> bool:
        """Whether any part of a row stands for a density matrix, as real values."""
        return self.structure.kind == "mixed" or "densities" in [factor.kind for factor in self.structure.factors]

    @property
    def sizes(self) -> list[int]:
        """The numbers that each factor has for a row. A last one may be the check of the row, which is 1 or NaN."""
        structure = self.structure
        if structure.kind != "factors":
            return [structure.amplitudes if self.is_mixed else 1 << structure.qubits]
        ends_in_check = self.needs_check and not self.has_whole_states
        return [_factors.size_of(factor) for factor in structure.factors] + [1] * ends_in_check

    @property
    def in_float64(self) -> bool:
        """Whether products in float32 would miss the error bound. Autocast would narrow those of real values."""
        factors = self.structure.factors
        lengths = [1 << factor.shapes[0].num_qubits for factor in factors if not factor.chain]
        longest = max([self.structure.amplitudes, *lengths])
        is_long = self.is_mixed or longest > Host.slab_columns or True in [factor.is_long for factor in factors]
        return self.precision == "float64" or is_long or (self.on_gpu and longest > 0 and _may_round_to_tf32())

    @property
    def dtype(self) -> torch.dtype:
        """That of the products."""
        if self.structure.kind == "mixed":
            return torch.float64
        return torch.complex128 if self.in_float64 else torch.complex64

    def states(self, rows: Tensor, weights: Tensor | None) -> Tensor:
        """Return what stands for each row's state."""
        if self.rows_are_states:
            return rows
        structure, spec, joined = self.structure, self.spec, rows
        if self.ends_in_weights:
            rows, weights = rows[:, : self.width], rows[:, self.width :].real
            rows = rows.detach() if self.is_discrete else rows
        if structure.kind == "factors":
            return self._factor_states(rows, weights, joined)
        if structure.pads:
            rows = rows.to(torch.complex128 if rows.is_complex() or structure.pad.imag else torch.float64)
            pad = rows.new_full((rows.shape[0], 1), structure.pad if rows.is_complex() else structure.pad.real)
            rows, spec = torch.cat((rows / math.sqrt(structure.pads), pad), 1), "amplitude"
        call = structure.qubits, spec, structure.readout, self.precision, self.check
        states = _ops.run(rows, weights, self.ends_in_weights, *call)
        return as_real(states) if self.is_mixed else states

    def _factor_states(self, rows: Tensor, weights: Tensor | None, joined: Tensor) -> Tensor:
        structure, checked = self.structure, []
        if self.needs_check:
            call = self.num_qubits, structure.circuit, CHECK, "float64", self.check
            checked = [_ops.run(rows, weights, self.ends_in_weights, *call)]
        inputs = _factors.inputs_beside(joined, None if self.ends_in_weights else weights, structure.constants)
        states = [
            _factors.states_of(
                factor, shape, inputs, "float64" if factor.is_long else self.precision, self.check and not checked
            )
            for factor in structure.factors
            for shape in factor.shapes
        ]
        if self.has_whole_states:
            return states[0] * checked[0].to(states[0].dtype) if checked else states[0]
        states = [one.to(self.dtype) for one in states + checked]
        return torch.cat(states, 1) if len(states) > 1 else states[0]

    def tile(self, x: Tensor, y: Tensor | None, weights: Tensor | None) -> Tensor:
        """Return the fidelities of two blocks of rows, or of one with itself."""
        a, b = self.states(x, weights), None if y is None else self.states(y, weights)
        if self.has_whole_states and _fidelities.are_plain(a, b):
            return _fidelities.of_states(a, b, self)
        return self.tile_of_states(a, b)

    def tile_of_states(self, left: Tensor, right: Tensor | None) -> Tensor:
        a = left.to(self.dtype)
        b = a if right is None else right.to(self.dtype)
        if self.structure.kind == "factors":
            return self.finished(self._product(a, b, right is None), right is None)
        return self.finished(a @ b.T if self.is_mixed else _factors.squares(a @ b.mH), right is None)

    def finished(self, tile: Tensor, is_symmetric: bool) -> Tensor:
        """Return the tile without the rounding errors that would break its symmetry, its diagonal or its range."""
        if is_symmetric:
            tile = 0.5 * (tile + tile.T)
        if is_symmetric and not self.is_mixed:
            diagonal = torch.eye(tile.shape[0], dtype=torch.bool, device=tile.device)
            # A bad row that was not checked stays NaN.
            tile = tile.masked_fill(diagonal if self.check else diagonal & (tile == tile), 1)
        # Clamping would also take the curvature from two equal rows.
        return (tile - (tile.detach() - 1).relu()).to(getattr(torch, self.precision))

    def _product(self, a: Tensor, b: Tensor, is_symmetric: bool) -> Tensor:
        sizes, tiles = self.sizes, []
        lefts, rights = (side.split(sizes, 1) if len(sizes) > 1 else (side,) for side in (a, b))
        for index, factor in enumerate(self.structure.factors):
            tiles += _factors.fidelities(factor, lefts[index], None if is_symmetric else rights[index], self.workspace)
        if len(sizes) > len(self.structure.factors):
            tiles.append(lefts[-1].real * rights[-1].real.T)
        # The derivative of `prod` would divide by the factors, and wait for the GPU to look for zeros.
        tile, *others = tiles
        for other in others:
            tile = tile * other
        return tile


def _matrix(plan: _Plan, x: Tensor, y: Tensor | None, weights: Tensor | None, max_memory: int | None) -> Tensor:
    lengths = x.shape[0], (x if y is None else y).shape[0]
    if plan.takes_tensor_cores and _fidelities.fits_tensor_cores(lengths, plan.sizes[0], max_memory or _DEFAULT_MEMORY):
        return plan.tile(x, y, weights)
    factors, real_bytes = plan.structure.factors, 8 if plan.in_float64 else 4
    groups = max(1, sum([1 if factor.chain else factor.shapes[0].members for factor in factors]))
    # Shapes are run in float64, on rows of their own.
    inputs = sum([len(shape.columns) for factor in factors for shape in factor.shapes])
    state_bytes = 2 * (8 if factors else real_bytes) * sum(plan.sizes) + 8 * inputs

    def needed(rows: int, columns: int) -> int:
        # A state has a gradient, and torch copies each to conjugate or widen it. An entry has such terms too.
        return 5 * (rows + columns) * state_bytes + rows * columns * real_bytes * (12 * groups + 8)

    budget = max(_DEFAULT_MEMORY, needed(1, 1)) if max_memory is None else max_memory
    refuse_low_limit(budget, needed(1, 1))
    if plan.takes_tensor_cores and budget >= needed(1, 1) + 2 * _fidelities.PARTIAL_BYTES:
        budget -= _fidelities.PARTIAL_BYTES
    elif plan.takes_tensor_cores:
        plan = dataclasses.replace(plan, takes_tensor_cores=False)
    if plan.on_gpu and "chain" in [factor.kind for factor in factors]:
        plan = dataclasses.replace(plan, workspace=(budget - needed(1, 1)) // 2)
        budget -= plan.workspace
    rows = _TILE_ROWS["cuda" if plan.on_gpu else "cpu"]
    if lengths[0] * lengths[1] <= 4 * rows * rows and (needed(*lengths) <= budget or not lengths[0] * lengths[1]):
        return plan.tile(x, y, weights)
    if not plan.on_gpu:
        check_room(lengths[0] * lengths[1] * (4 if plan.precision == "float32" else 8))
    # If all the states fit, with their gradients in parts and whole, no row is encoded twice.
    kept = 4 * (lengths[0] if y is None else sum(lengths)) * state_bytes
    if kept + needed(1, 1) <= budget * _SHARE_FOR_STATES:
        x, y = plan.states(x, weights), None if y is None else plan.states(y, weights)
        plan, weights, budget = dataclasses.replace(plan, rows_are_states=True), None, budget - kept
    while needed(min(rows, lengths[0]), min(rows, lengths[1])) > budget:
        rows //= 2
    matrix: Tensor = _apply_tiled(x, y, weights, plan, rows)
    return matrix


def _tiles(x: Tensor, y: Tensor | None, size: int) -> Iterator[tuple[slice, slice, Tensor, Tensor | None]]:
    """Yield each tile's rows and columns and their blocks. Without `y`, those below the diagonal are left out."""
    other = x if y is None else y
    for top in range(0, len(x), size):
        for left in range(top if y is None else 0, len(other), size):
            rows, columns = slice(top, top + size), slice(left, left + size)
            yield rows, columns, x[rows], None if y is None and left == top else other[columns]


def _assembled(x: Tensor, y: Tensor | None, size: int, make_tile: Callable[..., Tensor]) -> Any:
    """Return the matrix of what `make_tile` gives for each item of `_tiles`."""
    matrix = None
    for rows, columns, a, b in _tiles(x, y, size):
        tile = make_tile(rows, columns, a, b)
        if matrix is None:
            # Under `vmap`, this has the tile's batch axis.
            matrix = tile.new_empty((len(x), len(x if y is None else y)))
        matrix[rows, columns] = tile
        if y is None and b is not None:
            matrix[columns, rows] = tile.T
    return matrix


class _Tiled(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(x: Tensor, y: Tensor | None, weights: Tensor | None, plan: _Plan, size: int) -> Any:
        return _assembled(x, y, size, lambda rows, columns, a, b: plan.tile(a, b, weights))

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: object) -> None:
        if ctx.needs_input_grad[0] or ctx.needs_input_grad[1]:
            refuse_discrete_rows("amplitude" if inputs[3].rows_are_states else inputs[3].spec)
        ctx.save_for_backward(*inputs[:3])
        ctx.save_for_forward(*inputs[:3])
        ctx.set_materialize_grads(False)
        # The rows have been checked.
        ctx.plan, ctx.size = dataclasses.replace(inputs[3], check=False), inputs[4]

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None) -> tuple[Tensor | None, ...]:
        if grad is None:
            return (None,) * 5
        x, y, weights = ctx.saved_tensors
        # The gradients of the blocks of x and of y, and of the weights, each by its first row.
        sums: list[dict[int, Tensor]] = [{}, {}, {}]
        for rows, columns, a, b in _tiles(x, y, ctx.size):
            of_tile = grad[rows, columns]
            if y is None and b is not None:
                of_tile = of_tile + grad[columns, rows].T
            owners = {"x": (0, rows.start), "y": (0 if y is None else 1, columns.start), "weights": (2, 0)}
            inputs = {"x": a, "y": b, "weights": weights}
            wanted = [name for name in inputs if inputs[name] is not None and ctx.needs_input_grad[owners[name][0]]]
            for name, part in _pull_back(ctx.plan, inputs, wanted, of_tile).items():
                blocks, first = sums[owners[name][0]], owners[name][1]
                blocks[first] = blocks[first] + part if first in blocks else part
        of_x, of_y = (torch.cat([blocks[first] for first in sorted(blocks)]) if blocks else None for blocks in sums[:2])
        return of_x, of_y, sums[2].get(0), None, None

    @staticmethod
    def jvp(ctx: Any, dx: Tensor | None, dy: Tensor | None, dweights: Tensor | None, *_: None) -> Any:
        def change(rows: slice, columns: slice, a: Tensor, b: Tensor | None) -> Tensor:
            of_b = None if b is None else dx if y is None else dy
            parts = {"x": (dx, rows), "y": (of_b, columns), "weights": (dweights, slice(None))}
            direction = {name: whole[part] for name, (whole, part) in parts.items() if whole is not None}
            inputs = {"x": a, "y": b, "weights": weights}
            moving = {name: inputs[name] for name in direction}
            tile, pull_back, *_ = torch.func.vjp(lambda some: ctx.plan.tile(**inputs | some), moving)
            # The pull-back of a pull-back pushes forward, and unlike forward mode it can be nested in anything.
            result: Tensor = torch.func.vjp(pull_back, torch.zeros_like(tile))[1]((direction,))[0]
            return result

        with _ops._tangents_of_outer_levels(ctx) as (x, y, weights):
            return _assembled(x, y, ctx.size, change)


def _pull_back(plan: _Plan, inputs: dict[str, Any], wanted: list[str], grad: Tensor) -> dict[str, Tensor]:
    """Return the gradients of some of a tile's inputs. Autograd can follow this too, for second derivatives."""
    # A narrow type would round the sum over the tiles at each step.
    moving = {name: inputs[name].to(torch.promote_types(inputs[name].dtype, grad.dtype)) for name in wanted}
    if _fidelities.is_last_derivative(grad):
        with torch.enable_grad():
            leaves = {name: tensor.detach().requires_grad_() for name, tensor in moving.items()}
            fixed: dict[str, Any] = {name: None if one is None else one.detach() for name, one in inputs.items()}
            tile = plan.tile(**fixed | leaves)
        found = torch.autograd.grad(tile, list(leaves.values()), grad, materialize_grads=True)
        return dict(zip(leaves, found, strict=True))
    gradients: dict[str, Tensor] = torch.func.vjp(lambda some: plan.tile(**inputs | some), moving)[1](grad)[0]
    return gradients


def _apply_tiled(*inputs: Any) -> Any:
    # The compiler would unroll the loops over the tiles.
    return (torch.compiler.disable(_Tiled.apply) if torch.compiler.is_compiling() else _Tiled.apply)(*inputs)
