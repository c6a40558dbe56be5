"""OpenQASM 3's conditions and assignments as Qiskit's expressions. Qiskit's converter takes only a few comparisons."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

from openqasm3 import ast
from qiskit.circuit import ClassicalRegister, Clbit
from qiskit.circuit.classical import expr, types
from qiskit_qasm3_import import ConversionError

from qumat_qdp._cli.qasm_angles import Value, value_of

_ON_NUMBERS: dict[str, Callable[..., Any]] = {
    "==": expr.equal,
    "!=": expr.not_equal,
    "<": expr.less,
    "<=": expr.less_equal,
    ">": expr.greater,
    ">=": expr.greater_equal,
    "&": expr.bit_and,
    "|": expr.bit_or,
    "^": expr.bit_xor,
}
_ON_TRUTHS: dict[str, Callable[..., Any]] = {"&&": expr.logic_and, "||": expr.logic_or}
_UNSIZED = 64


class Classical:
    """Reads expressions in bits and variables. `bits_of` gives what a name or an indexed name stands for."""

    def __init__(self, constants: Mapping[str, Value], bits_of: Callable[[Any], Any]) -> None:
        self._constants, self._bits_of = constants, bits_of

    def truth(self, node: ast.Expression) -> Any:
        """Return an expression of the type Bool."""
        return as_type(self.value(node), types.Bool())

    def value(self, node: ast.Expression, may_be_signed: bool = False) -> Any:
        """Return an expression of the type Bool or Uint. Equality does not depend on a sign, so it takes an int[n]."""
        match node:
            case ast.BooleanLiteral():
                return expr.lift(node.value)
            case ast.BitstringLiteral():
                return expr.lift(node.value, types.Uint(node.width))
            case ast.UnaryExpression() if node.op.name == "!":
                return expr.logic_not(self.truth(node.expression))
            case ast.UnaryExpression() if node.op.name == "~":
                return expr.bit_not(self.value(node.expression))
            case ast.BinaryExpression() if node.op.name in _ON_TRUTHS:
                return _ON_TRUTHS[node.op.name](self.truth(node.lhs), self.truth(node.rhs))
            case ast.BinaryExpression() if node.op.name in _ON_NUMBERS:
                sides = [self.value(side, node.op.name in ("==", "!=")) for side in (node.lhs, node.rhs)]
                kind = types.Uint(max(getattr(side.type, "width", 1) for side in sides))
                return _ON_NUMBERS[node.op.name](*(as_type(side, kind) for side in sides))
            case ast.Cast():
                return as_type(self.value(node.argument), self.type_of(node.type, may_be_signed))
            case ast.IndexExpression() | ast.Identifier() if getattr(node, "name", None) not in self._constants:
                return _lifted(self._bits_of(node), node)
        try:
            number = value_of(node, self._constants, is_angle=False)
        except ConversionError:
            number = None
        if not isinstance(number, int) or number < 0:
            raise ConversionError("bits take only comparisons and logic, with constant integers of at least 0", node)
        return expr.lift(number)

    def type_of(self, node: ast.ClassicalType, may_be_signed: bool = False) -> Any:
        """Return the type that holds a value of the language's type."""
        size = getattr(node, "size", None)
        if isinstance(node, ast.BoolType) or (isinstance(node, ast.BitType) and size is None):
            return types.Bool()
        is_signed = isinstance(node, ast.IntType) and size is not None and not may_be_signed
        if is_signed or not isinstance(node, ast.IntType | ast.UintType | ast.BitType):
            raise ConversionError("only the types bit, bool, uint, and int without a size are supported here", node)
        return types.Uint(_UNSIZED if size is None else value_of(size, self._constants, is_angle=False))


def as_type(value: Any, kind: Any) -> Any:
    """Return an expression, cast if it has another type."""
    return value if value.type == kind else expr.cast(value, kind)


def _lifted(bits: Any, node: ast.Expression) -> Any:
    if isinstance(bits, Clbit | ClassicalRegister | expr.Var):
        return expr.lift(bits)
    if not (isinstance(bits, list) and bits and all(isinstance(bit, Clbit) for bit in bits)):
        raise ConversionError("a bit, a register of bits or a variable is needed", node)
    shifted = (expr.shift_left(expr.cast(bit, types.Uint(len(bits))), k) for k, bit in enumerate(bits))
    return functools.reduce(expr.bit_or, shifted)
