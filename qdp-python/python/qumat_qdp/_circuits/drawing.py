"""A circuit as text."""

from qumat_qdp._circuits.program import Gate, Program
from qumat_qdp._circuits.tape import formulas

_MAX_GATES = 1000
_WIDTH = 120
_LONGEST_ANGLE = 40

# The gates whose last qubit is the target and whose others are controls.
_CONTROLLED = {"cx", "cy", "cz", "ch", "cs", "csdg", "csx", "crx", "cry", "crz", "cp", "cu", "ccx", "ccz", "mcx", "mcp"}


def draw(program: Program) -> str:
    """Return a line for each qubit, folded to the width of a page."""
    gates, qubits = program.gates[:_MAX_GATES], range(program.num_qubits)
    needed = 1 + max((node for gate in gates for node in gate.angles), default=0)
    angles = formulas(program.tape.nodes[:needed], "{:.4g}".format, _LONGEST_ANGLE)
    columns: list[dict[int, str]] = []
    first_free = [0 for _ in qubits]
    for gate in gates:
        labels = _labels(gate, [angles[node] for node in gate.angles])
        span = range(min(labels), max(labels) + 1)
        column = max(first_free[qubit] for qubit in span)
        if column == len(columns):
            columns.append({})
        for qubit in span:
            columns[column][qubit], first_free[qubit] = labels.get(qubit, "┼"), column + 1

    margins = [f"{qubit:>{len(str(qubits[-1]))}}: ─" for qubit in qubits]
    pages = [margins]
    for cells in columns:
        width = max(map(len, cells.values()))
        if pages[-1] is not margins and len(pages[-1][0]) + width + 2 > _WIDTH:
            pages.append(margins)
        pages[-1] = [f"{pages[-1][qubit]}{cells.get(qubit, ''):─<{width}}──" for qubit in qubits]
    heading = "" if program.start is None else f"start: {program.start}\n"
    left_out = len(program.gates) - len(gates)
    return heading + "\n\n".join(map("\n".join, pages)) + (f"\n… and {left_out:,} more" if left_out else "")


def _labels(gate: Gate, angles: list[str]) -> dict[int, str]:
    """Return what stands on each qubit's line. Brackets on the left join the qubits of one gate."""
    name, targets, controls = gate.name, gate.qubits, dict(gate.controls)
    if name in _CONTROLLED or name == "cswap":
        count = 1 if name == "cswap" else len(targets) - 1
        controls |= dict.fromkeys(targets[:count], True)
        name, targets = name.lstrip("mc"), targets[count:]
    title = f"R{gate.word or 'I'}" if name == "pauli_rotation" else name.upper()
    title += "†" * gate.inverted + (f"({', '.join(angles)})" if angles else "")
    labels = {qubit: "●" if value else "○" for qubit, value in controls.items()}
    labels |= {qubit: title + (f":{k}" if len(targets) > 1 else "") for k, qubit in enumerate(targets)}
    if not targets:
        # A phase has no qubit of its own.
        last = max(labels, default=0)
        labels[last] = labels.get(last, "") + title
    if len(labels) == 1:
        return labels
    brackets = {min(labels): "╭", max(labels): "╰"}
    return {qubit: brackets.get(qubit, "├") + label for qubit, label in labels.items()}
