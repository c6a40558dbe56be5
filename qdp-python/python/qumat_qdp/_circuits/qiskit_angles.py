"""Reads Qiskit's `ParameterExpression`."""

import functools
from collections.abc import Mapping
from typing import Any

from qiskit.circuit import Parameter, ParameterExpression

from qumat_qdp._circuits.expressions import Angle, apply, as_angle
from qumat_qdp._errors import InvalidInputError

_SYMPY_FUNCTIONS = {name: name for name in ("sin", "cos", "tan", "exp", "log", "sign")} | {
    "asin": "arcsin",
    "acos": "arccos",
    "atan": "arctan",
    "Abs": "abs",
    "Add": "add",
    "Mul": "mul",
    "Pow": "pow",
}


def angle_of(value: Any, symbols: Mapping[Any, Angle]) -> Angle:
    """Return a gate's parameter as an angle, given the symbol of each `Parameter`."""
    if not isinstance(value, ParameterExpression):
        return as_angle(value)
    if strangers := [parameter for parameter in value.parameters if parameter not in symbols]:
        raise InvalidInputError(f"its definition has the parameter {strangers[0]}, which the circuit lacks")
    if not value.parameters:
        return as_angle(value.numeric())
    if isinstance(value, Parameter):
        return symbols[value]
    # The only public tree: the text of an expression drops parentheses that matter. Where all but one parameter
    # cancel, as in a - a + b, `sympify` gives any one of them.
    tree = (value + 1).sympify() - 1 if value.is_symbol() else value.sympify()
    return _from_sympy(tree, {parameter.name: symbols[parameter] for parameter in value.parameters})


class AsWritten:
    """An expression that is compared as it is written. Qiskit's `==` first multiplies it out, which is slow."""

    def __init__(self, expression: Any) -> None:
        self._expression = expression

    def __hash__(self) -> int:
        # Qiskit's own hash overflows where the parameters cancel and leave a negative number.
        return int(self._expression.num_parameters)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, AsWritten) and bool(self._expression.structurally_equal(other._expression))


def _from_sympy(root: Any, symbols_by_name: dict[str, Any]) -> Angle:
    values: dict[Any, Angle] = {}
    pending = [root]
    while pending:
        node = pending.pop()
        if node in values:
            continue
        if node.is_Symbol:
            values[node] = symbols_by_name[node.name]
        elif not node.args:
            number = complex(node)
            values[node] = as_angle(number if number.imag else number.real)
        elif missing := [operand for operand in node.args if operand not in values]:
            pending += [node, *missing]
        else:
            values[node] = _sympy_call(type(node).__name__, [values[operand] for operand in node.args])
    return values[root]


def _sympy_call(name: str, operands: list[Angle]) -> Angle:
    # sympy takes symbols to be complex, and brings in these when it rewrites a formula such as abs(exp(x)).
    if name in ("conjugate", "re", "im"):
        return 0.0 if name == "im" else operands[0]
    if name in ("cosh", "sinh") and isinstance(operands[0], float):
        return apply(name, operands[0])
    if name not in _SYMPY_FUNCTIONS:
        raise InvalidInputError(f"an angle uses the function {name}, which QDP lacks")
    operation = functools.partial(apply, _SYMPY_FUNCTIONS[name])
    return operation(*operands) if len(operands) == 1 else functools.reduce(operation, operands)
