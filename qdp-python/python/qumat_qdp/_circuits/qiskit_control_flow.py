"""Takes Qiskit's blocks, branches and loops apart. A branch becomes steps that act only when measured bits say so."""

import functools
import operator
from collections.abc import Generator, Iterable, Iterator, Mapping
from copy import deepcopy
from typing import Any, NamedTuple

from qiskit import circuit as kinds
from qiskit.circuit import library

from qumat_qdp._circuits.builder import MAX_GATES, Controls, Gate
from qumat_qdp._circuits.importing import Part, Step
from qumat_qdp._circuits.qiskit_classical import Memory, Scope, Table, combined, constant
from qumat_qdp._errors import InvalidInputError

CONTROL_FLOW = kinds.ControlFlowOp, kinds.BreakLoopOp, kinds.ContinueLoopOp, kinds.Store

_MAX_WHILE_ROUNDS = 10_000
_ON_AN_OUTCOME = "QDP does not run a loop that depends on an outcome: repeat an if_test a fixed number of times"


class Context(NamedTuple):
    """What an instruction has beside its qubits. One that `is_ideal` is part of another, which has the noise."""

    clbits: tuple[int, ...]
    scope: Scope
    is_ideal: bool


class ControlFlow:
    """Follows a circuit's classical state. Its steps must be asked for in the order in which they run.

    A condition is a list of measured bits, so a block is repeated for each way in which it can come to run, and each
    copy measures bits of its own. A `spare` qubit stops that growth: it is flipped for each way, and measured once.
    """

    def __init__(self, num_clbits: int, spare: int | None) -> None:
        self.memory, self._spare = Memory(num_clbits), spare
        self._loops: list[Step] = []
        # The break or continue that has been met. Until its loop has seen it, no instruction runs.
        self.jump: Any = None

    def contents(self, qc: Any, step: Step) -> list[Step]:
        """Return the steps of a circuit that takes the place of `step`."""
        places, scope = dict(zip(qc.qubits, step.qubits, strict=True)), dict(zip(qc.clbits, step.context.clbits))  # noqa: B905
        plain = Context((), scope, step.context.is_ideal)
        steps = [
            Step(
                item.operation,
                tuple([places[qubit] for qubit in item.qubits]),
                context=plain._replace(clbits=tuple([scope[bit] for bit in item.clbits])) if item.clbits else plain,
            )
            for item in qc.data
        ]
        if qc.global_phase != 0:
            steps.insert(0, Step(library.GlobalPhaseGate(qc.global_phase), (), context=plain))
        return steps

    def parts_of(self, step: Step) -> Iterable[Part]:
        """Return the parts of an instruction that is in `CONTROL_FLOW`."""
        op = step.operation
        if isinstance(op, kinds.IfElseOp):
            truth = combined(bool, self._value(op.condition, step))
            return self._branches(zip([truth, combined(operator.not_, truth)], op.blocks, strict=False), step)
        if isinstance(op, kinds.SwitchCaseOp):
            return self._branches(_cases(self._value(op.target, step), op), step)
        if isinstance(op, kinds.ForLoopOp | kinds.WhileLoopOp):
            return self._loop(self._counted(step) if isinstance(op, kinds.ForLoopOp) else self._while(step), step)
        if isinstance(op, kinds.Store):
            self.memory.store(op.lvalue, self._value(op.rvalue, step), step.context.scope, step.when)
        elif isinstance(op, kinds.BreakLoopOp | kinds.ContinueLoopOp):
            if not self._loops or self._loops[-1].when != step.when:
                raise InvalidInputError(_ON_AN_OUTCOME if self._loops else "it is in no loop")
            self.jump = op
        elif isinstance(op, kinds.BoxOp) and not op.annotations:
            return self.contents(op.body, step)
        else:
            raise InvalidInputError("QDP does not know what this block or its annotations do")
        return []

    def _value(self, node: Any, step: Step) -> Table:
        return self.memory.value(node, step.context.scope, step.when)

    def _branches(self, branches: Iterable[tuple[Table, Any]], step: Step) -> Iterator[Part]:
        for truth, block in branches:
            steps = self.contents(block, step)
            cases = list(self.memory.cases(truth, step.when)) if steps else []
            if self._spare is not None and len(cases) > 1 and any(inner.context.clbits for inner in steps):
                flag = yield from self._as_one_bit(cases, step.when)
                cases = list(self.memory.cases(flag, step.when))
            for when in cases:
                yield from (inner._replace(when=when) for inner in steps)
        for place in [] if self._spare is None else self.memory.tangled(step.when):
            cases = list(self.memory.cases(self.memory.get(place, step.when), step.when))
            self.memory.put(place, (yield from self._as_one_bit(cases, step.when)), step.when)

    def _as_one_bit(self, cases: Iterable[Controls], when: Controls) -> Generator[Part, None, Table]:
        spare: Any = (self._spare,)
        yield from (Gate("x", (), spare, when=case) for case in cases)
        yield from (Gate("measure", (), spare), Gate("reset", (), spare))
        return self.memory.next_bit(when)

    def _loop(self, rounds: Iterable[list[Step]], step: Step) -> Iterator[Part]:
        self._loops.append(step)
        for steps in rounds:
            yield from steps
            jump, self.jump = self.jump, None
            if isinstance(jump, kinds.BreakLoopOp):
                break
        self._loops.pop()

    def _counted(self, step: Step) -> Iterator[list[Step]]:
        indices, counter, body = step.operation.params
        if not isinstance(indices, range | tuple):
            raise InvalidInputError("QDP runs a for loop only over a constant range or list")
        if len(indices) * max(len(body), 1) > MAX_GATES:
            raise InvalidInputError(f"a circuit holds at most {MAX_GATES:,} gates")
        steps = self.contents(body, step)
        for index in indices:
            if isinstance(counter, kinds.Parameter):
                steps = self.contents(assigned(body, {counter: index}), step)
            elif counter is not None:
                self.memory.store(counter, constant(index), {}, step.when)
            yield steps

    def _while(self, step: Step) -> Iterator[list[Step]]:
        steps = self.contents(step.operation.blocks[0], step)
        for _ in range(_MAX_WHILE_ROUNDS):
            if (truth := combined(bool, self._value(step.operation.condition, step))).bits:
                raise InvalidInputError(_ON_AN_OUTCOME)
            if not truth.values:
                return
            yield steps
        raise InvalidInputError(f"it has not ended after {_MAX_WHILE_ROUNDS:,} rounds")


def detached(qc: Any) -> Any:
    """Return a copy that shares no operation. Qiskit's copies share those in blocks, and binding changes them all."""
    if not qc.has_control_flow_op():
        return qc.copy()
    copy = qc.copy_empty_like()
    for item in qc.data:
        op = item.operation
        own = op.replace_blocks(list(map(detached, op.blocks))) if item.is_control_flow() else deepcopy(op)
        copy._append(kinds.CircuitInstruction(own, item.qubits, item.clbits))
    return copy


def assigned(qc: Any, values: Mapping[Any, Any]) -> Any:
    """Return a copy with these values for those of the parameters that it has."""
    copy = detached(qc)
    copy.assign_parameters(values, inplace=True, strict=False)
    return copy


def _cases(value: Table, switch: Any) -> Iterator[tuple[Table, Any]]:
    """Yield where each of a switch's blocks runs."""
    listed = {label for label in switch.cases() if label is not kinds.CASE_DEFAULT}

    def is_among(labels: Any, number: int) -> bool:
        return (number if number in listed else kinds.CASE_DEFAULT) in labels

    for labels, block in switch.cases_specifier():
        yield combined(functools.partial(is_among, labels), value), block
