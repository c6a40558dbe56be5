"""The values of OpenQASM 3's expressions."""

import functools
import math
import operator
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from openqasm3 import ast
from qiskit_qasm3_import import ConversionError

from qumat_qdp._circuits.expressions import Expression, apply

Value: TypeAlias = int | float | Expression

CONSTANTS = {"pi": math.pi, "π": math.pi, "tau": math.tau, "τ": math.tau, "euler": math.e, "ℇ": math.e}

_OPERATORS = {"+": "add", "-": "sub", "*": "mul", "/": "div", "**": "pow"}
# Qiskit writes asin, acos, atan, abs, sign and conj, which the language lacks.
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: functools.partial(apply, name) for name in ("sin", "cos", "tan", "exp", "log", "sqrt", "abs", "sign")},
    **{arc + name: functools.partial(apply, "arc" + name) for arc in ("a", "arc") for name in ("sin", "cos", "tan")},
    "conj": operator.pos,
}
_OF_CONSTANTS: dict[str, Callable[..., Any]] = {
    "floor": lambda value: float(math.floor(value)),
    "ceiling": lambda value: float(math.ceil(value)),
    "mod": math.fmod,
}


def value_of(node: ast.Expression, names: Mapping[str, Value], is_angle: bool = True) -> Value:
    """Return an expression's value. Integers stay integers, as they divide without a remainder."""
    match node:
        case ast.IntegerLiteral() | ast.FloatLiteral():
            return node.value
        case ast.Identifier():
            if node.name not in names:
                raise ConversionError(f"'{node.name}' is not defined as a number", node)
            return names[node.name]
        case ast.UnaryExpression() if node.op.name == "-":
            return -value_of(node.expression, names, is_angle)
        case ast.Cast(type=ast.FloatType()):
            return apply("mul", 1.0, _real(value_of(node.argument, names, is_angle)))
        case ast.BinaryExpression() if node.op.name in (*_OPERATORS, "%"):
            left, right = (value_of(side, names, is_angle) for side in (node.lhs, node.rhs))
            return _binary(node, left, right, is_angle)
        case ast.FunctionCall():
            return _called(node, node.name.name, [value_of(item, names, is_angle) for item in node.arguments])
    what = f"the operator {node.op.name}" if hasattr(node, "op") else type(node).__name__
    raise ConversionError(f"{what} is not supported in an angle", node)


def _binary(node: ast.BinaryExpression, left: Value, right: Value, is_angle: bool) -> Value:
    sign = node.op.name
    if sign == "%":
        return _called(node, "mod", [left, right])
    result = apply(_OPERATORS[sign], _real(left), _real(right))
    if not (isinstance(left, int) and isinstance(right, int) and math.isfinite(result)):
        return result
    if sign == "/" and left % right and is_angle:
        # People and programs that write this mean the fraction.
        raise ConversionError(
            f"{left}/{right} divides integers, which drops the remainder: write {left}.0/{right}", node
        )
    return result if sign == "**" and right < 0 else int(result)


def _called(node: ast.Expression, name: str, arguments: list[Value]) -> Value:
    if name not in _FUNCTIONS and name not in _OF_CONSTANTS:
        raise ConversionError(f"the function '{name}' is not supported", node)
    if len(arguments) != (count := 2 if name == "mod" else 1):
        raise ConversionError(f"'{name}' takes {count} argument{'s' * (count > 1)}, got {len(arguments)}", node)
    if name in _OF_CONSTANTS and any(isinstance(argument, Expression) for argument in arguments):
        raise ConversionError(f"'{name}' is supported for constants, and not for inputs", node)
    result: Value = (_FUNCTIONS | _OF_CONSTANTS)[name](*map(_real, arguments))
    return int(result) if name == "mod" and all(isinstance(argument, int) for argument in arguments) else result


def _real(value: Value) -> float | Expression:
    return value if isinstance(value, Expression) else float(value)
