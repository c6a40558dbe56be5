"""OpenQASM 3. Qiskit's converter lays out the qubits, and QDP makes the gates.

Qiskit's own gates would take their arguments in the order of their names, only `+ - * /` in an angle, and few
conditions.
"""

import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import openqasm3
from openqasm3 import ast
from qiskit import QuantumCircuit
from qiskit.circuit import (
    CASE_DEFAULT,
    AnnotatedOperation,
    ClassicalRegister,
    Clbit,
    ControlModifier,
    Gate,
    Parameter,
    PowerModifier,
    library,
)
from qiskit.circuit.classical import expr
from qiskit_qasm3_import import ConversionError, types
from qiskit_qasm3_import.converter import ConvertVisitor
from qiskit_qasm3_import.data import Scope, Symbol
from qiskit_qasm3_import.state import LocalScope

from qumat_qdp._circuits.builder import MAX_GATES
from qumat_qdp._circuits.circuit import Circuit
from qumat_qdp._circuits.expressions import Expression, rebuilt, symbols
from qumat_qdp._cli.qasm_angles import CONSTANTS, Value, value_of
from qumat_qdp._cli.qasm_classical import Classical, as_type
from qumat_qdp._errors import InvalidInputError

# Each one's class and number of angles.
_BUILT_IN = {"U": (library.UGate, 3), "gphase": (library.GlobalPhaseGate, 1)}


def read_qasm3(text: str) -> Circuit:
    """Return a program's circuit, whose features are its inputs in the order of their declarations."""
    program = openqasm3.parse(text)
    inputs = [node.identifier.name for node in program.statements if isinstance(node, ast.IODeclaration)]
    converter = _Converter(dict(zip(inputs, symbols(None, (len(inputs),)), strict=True)))
    qc = converter.convert(program).circuit
    # The converter notes the inputs in the global phase.
    qc.global_phase = 0
    angles, circuit = list(converter.angles.values()), Circuit(qc.num_qubits)
    read = Circuit.from_qiskit(qc, converter.angles)._builder
    gates = read.gates_with(rebuilt(read.nodes(), lambda symbol: angles[symbol.offset]))
    circuit._builder.extend(gates, len(inputs))
    return circuit


class _Definition(NamedTuple):
    """A gate that the program defines, the numbers that it can see, and how many gates a call of it makes."""

    node: ast.QuantumGateDefinition
    calls: list[ast.QuantumGate]
    constants: dict[str, Value]
    size: int


class _Converter(ConvertVisitor):
    def __init__(self, inputs: dict[str, Value]) -> None:
        super().__init__()
        # Qiskit gets a parameter of its own for each angle that depends on the inputs.
        self.angles: dict[Any, Expression] = {}
        self._inputs, self._constants = inputs, dict[str, Value](CONSTANTS)
        self._names, self._size = dict(self._constants), 0

    def visit_IODeclaration(self, node: ast.IODeclaration, context: Any) -> Any:
        self._names[node.identifier.name] = self._inputs[node.identifier.name]
        return super().visit_IODeclaration(node, context)

    def visit_ConstantDeclaration(self, node: ast.ConstantDeclaration, context: Any) -> Any:
        is_whole, name = isinstance(node.type, ast.IntType | ast.UintType), node.identifier.name
        if context.scope is not Scope.GLOBAL or not (is_whole or isinstance(node.type, ast.FloatType)):
            raise ConversionError("only global constants of the types int, uint and float are supported", node)
        value = (int if is_whole else float)(value_of(node.init_expression, self._constants, is_angle=not is_whole))
        kind = types.Int(const=True) if is_whole else types.Float(const=True)
        context.symbol_table.insert(Symbol(name, value, kind, Scope.GLOBAL, node))
        self._names[name] = self._constants[name] = value
        return context

    def visit_QuantumGateDefinition(self, node: ast.QuantumGateDefinition, context: Any) -> Any:
        for names in node.arguments, node.qubits:
            if len({name.name for name in names}) < len(names):
                raise ConversionError(f"'{node.name.name}' has two arguments of one name", node)
        calls = [_as_call(statement) for statement in node.body if not isinstance(statement, ast.QuantumBarrier)]
        size = 1 + sum(_size_of(call, context) for call in calls)
        definition: Any = _Definition(node, calls, dict(self._constants), size)
        return self._define_gate(node.name.name, definition, len(node.arguments), len(node.qubits), node, context)

    def visit_QuantumGate(self, node: ast.QuantumGate | ast.QuantumPhase, context: Any) -> Any:
        call = _as_call(node)
        self._count(_size_of(call, context))
        operands = [self._resolve_qarg(operand, context) for operand in list[Any](call.qubits)]
        operation = self._operation(call, self._names, context)
        for qubits in self._broadcast_gate(operands, call) if operation.num_qubits else [()]:
            context.circuit.append(operation, qubits, copy=False)
        return context

    visit_QuantumPhase = visit_QuantumGate

    def visit_ForInLoop(self, node: ast.ForInLoop, context: Any) -> Any:
        if not isinstance(node.type, ast.IntType | ast.UintType):
            raise ConversionError("only loops over integers are supported", node)
        name, outer = node.identifier.name, self._names
        with LocalScope(context) as inner:
            # Leaving a scope looks at all the circuit's parameters, so the rounds share one.
            local: Any = inner.symbol_table[-1].symbols
            for index in self._indices(node.set_declaration):
                self._names = outer | {name: index}
                local.clear()
                local[name] = Symbol(name, index, types.Int(const=True), Scope.LOCAL, node)
                for statement in node.block:
                    self.visit(statement, inner)
        self._names = outer
        return context

    def visit_BreakStatement(self, node: ast.BreakStatement | ast.ContinueStatement, context: Any) -> Any:
        raise ConversionError("break and continue are not supported", node)

    visit_ContinueStatement = visit_BreakStatement

    def visit_ClassicalDeclaration(self, node: ast.ClassicalDeclaration, context: Any) -> Any:
        name, first = node.identifier, node.init_expression
        if isinstance(node.type, ast.BitType):
            is_measured = isinstance(first, ast.QuantumMeasurement)
            node.init_expression, first = (first, None) if is_measured else (None, first)
            context = super().visit_ClassicalDeclaration(node, context)
        else:
            if context.scope is not Scope.GLOBAL:
                raise ConversionError("only global declarations are supported", node)
            variable = expr.Var.new(name.name, self._classical(context).type_of(node.type))
            context.circuit.add_var(variable, as_type(expr.lift(False), variable.type))
            context.symbol_table.insert(Symbol(name.name, variable, types.Never(), Scope.GLOBAL, node))
        return context if first is None else self._assign(name, first, context)

    def visit_ClassicalAssignment(self, node: ast.ClassicalAssignment, context: Any) -> Any:
        if node.op.name != "=":
            raise ConversionError(f"the assignment {node.op.name} is not supported", node)
        return self._assign(node.lvalue, node.rvalue, context)

    def _assign(self, target: Any, source: Any, context: Any) -> Any:
        place = self._resolve_generic(target, context, strict=True)[0]
        if not isinstance(place, Clbit | ClassicalRegister | expr.Var):
            raise ConversionError("only a bit, a whole register or a variable can be assigned to", target)
        context.circuit.store(place, as_type(self._classical(context).value(source), expr.lift(place).type))
        return context

    def visit_SwitchStatement(self, node: ast.SwitchStatement, context: Any) -> Any:
        cases: list[tuple[list[Any], Any]] = [
            ([value_of(label, self._names, is_angle=False) for label in labels], block) for labels, block in node.cases
        ]
        if node.default is not None:
            cases.append(([CASE_DEFAULT], node.default))
        with context.circuit.switch(self._classical(context).value(node.target)) as case:
            for labels, block in cases:
                with case(*labels), LocalScope(context) as inner:
                    for statement in block.statements:
                        self.visit(statement, inner)
        return context

    def _resolve_condition(self, node: ast.Expression, context: Any) -> Any:
        return self._classical(context).truth(node)

    def _classical(self, context: Any) -> Classical:
        return Classical(self._names, lambda node: self._resolve_generic(node, context, strict=True)[0])

    def _indices(self, node: Any) -> Iterable[int]:
        def whole(item: Any) -> int:
            if item is None or not isinstance(value := value_of(item, self._names, is_angle=False), int):
                raise ConversionError("a loop takes a range or a set of constant integers", node)
            return value

        if isinstance(node, ast.DiscreteSet):
            self._count(len(node.values))
            return [*map(whole, node.values)]
        start, end = (whole(getattr(node, name, None)) for name in ("start", "end"))
        if not (step := 1 if node.step is None else whole(node.step)):
            raise ConversionError("a range's step cannot be 0", node)
        # A range includes its end.
        self._count(count := max((end - start) // step + 1, 0))
        return range(start, start + count * step, step)

    def _count(self, size: int) -> None:
        self._size += size
        if self._size > 2 * MAX_GATES:
            raise InvalidInputError(f"a circuit holds at most {MAX_GATES:,} gates")

    def _operation(self, call: ast.QuantumGate, names: Mapping[str, Value], context: Any) -> Any:
        gate, count = _gate_of(call, context)
        if call.duration is not None:
            raise ConversionError("gates with durations are not supported", call)
        values = [value_of(argument, names) for argument in call.arguments]
        if len(values) != count:
            raise ConversionError(f"the angles of '{call.name.name}' must number {count}, got {len(values)}", call)
        if isinstance(gate, _Definition):
            operation = self._defined(gate, values, context)
        else:
            operation = gate(*map(self._parameter, values))
        for modifier in reversed(call.modifiers):
            operation = _modified(operation, modifier, names)
        # A phase without controls may name the qubits that it is global to.
        if operation.num_qubits not in (0, len(call.qubits)):
            raise ConversionError(f"the gate acts on {operation.num_qubits} qubits, got {len(call.qubits)}", call)
        return operation

    def _defined(self, definition: _Definition, values: list[Value], context: Any) -> Any:
        node, names = definition.node, dict(definition.constants)
        for name, value in zip(node.arguments, values, strict=True):
            names[name.name] = float(value) if isinstance(value, int) else value
        places = {qubit.name: k for k, qubit in enumerate(node.qubits)}
        gate, body = Gate(node.name.name, len(places), []), QuantumCircuit(len(places))
        for call in definition.calls:
            qubits = [places.get(qubit.name) if isinstance(qubit, ast.Identifier) else None for qubit in call.qubits]
            if None in qubits:
                raise ConversionError(f"'{node.name.name}' can only act on its own qubits", call)
            operation = self._operation(call, names, context)
            body.append(operation, qubits[: operation.num_qubits], copy=False)
        gate.definition = body
        return gate

    def _parameter(self, value: Value) -> Any:
        if not isinstance(value, Expression):
            return float(value)
        # An input's name cannot have a space.
        self.angles[parameter := Parameter(f"angle {len(self.angles)}")] = value
        return parameter


def _as_call(node: ast.Statement) -> ast.QuantumGate:
    if isinstance(node, ast.QuantumGate):
        return node
    if not isinstance(node, ast.QuantumPhase):
        raise ConversionError(f"{type(node).__name__} is not supported in a gate", node)
    call = ast.QuantumGate(node.modifiers, ast.Identifier("gphase"), [node.argument], node.qubits)
    call.span = node.span
    return call


def _gate_of(call: ast.QuantumGate, context: Any) -> tuple[_Definition | Callable[..., Any], int]:
    """Return what makes the gate that is called, and its number of angles."""
    if (name := call.name.name) in _BUILT_IN:
        return _BUILT_IN[name]
    symbol = context.symbol_table.get(name, call)
    if symbol is None or not isinstance(symbol.type, types.Gate):
        raise ConversionError(f"the gate '{name}' is not defined", call)
    return symbol.data, symbol.type.n_classical


def _size_of(call: ast.QuantumGate, context: Any) -> int:
    gate = _gate_of(call, context)[0]
    return gate.size if isinstance(gate, _Definition) else 1


def _modified(operation: Any, modifier: ast.QuantumGateModifier, names: Mapping[str, Value]) -> Any:
    if (kind := modifier.modifier.name) == "inv":
        return operation.inverse(annotated=True)
    number = 1 if modifier.argument is None else value_of(modifier.argument, names, is_angle=kind == "pow")
    if isinstance(number, Expression) or not math.isfinite(number):
        raise ConversionError(f"'{kind}' takes a finite constant", modifier)
    if kind in ("ctrl", "negctrl"):
        if not (isinstance(number, int) and 0 < number < 64):
            raise ConversionError(f"'{kind}' takes a number of qubits, got {number}", modifier)
        return AnnotatedOperation(operation, ControlModifier(number, None if kind == "ctrl" else 0))
    if float(number).is_integer() or type(operation).power is Gate.power:
        return AnnotatedOperation(operation, PowerModifier(number))
    # A rotation's root has a fraction of its angle, which need not be a constant.
    return operation.power(number)
