"""Circuits in OpenQASM 3 and QPY files, which Qiskit reads."""

import contextlib
import io
from pathlib import Path
from typing import Any

from qumat_qdp._circuits.circuit import Circuit
from qumat_qdp._errors import InvalidInputError, QdpError, naming

_QPY_START = b"QISKIT"


def read_circuit(path: Path) -> Circuit:
    """Return a file's circuit, all of whose parameters are features."""
    if path.exists() and not (path.is_file() or path.is_fifo()):
        raise InvalidInputError(f"{path} is a folder or a device: give an OpenQASM 3 or QPY file")
    content = path.read_bytes()
    is_qpy = content.startswith(_QPY_START)
    with naming(str(path)):
        # The parser of OpenQASM prints what it finds wrong, and raises an error that does not say it.
        printed = io.StringIO()
        try:
            with contextlib.redirect_stderr(printed):
                qc, features = _from_qpy(content) if is_qpy else _from_qasm(content.decode("utf-8-sig"))
        except ImportError as error:
            raise QdpError(f"--circuit needs Qiskit ({error}): pip install qiskit qiskit-qasm3-import sympy") from None
        except (InvalidInputError, MemoryError):
            raise
        except Exception as error:
            cause = printed.getvalue().strip() or _syntax_error(error) or str(error) or type(error).__name__
            raise InvalidInputError(f"Qiskit cannot read it as {'QPY' if is_qpy else 'OpenQASM 3'}: {cause}") from None
        return Circuit.from_qiskit(qc, features)


def _from_qpy(content: bytes) -> tuple[Any, None]:
    from qiskit import qpy

    circuits = qpy.load(io.BytesIO(content))
    if len(circuits) != 1:
        raise InvalidInputError(f"it holds {len(circuits)} circuits, but must hold one")
    return circuits[0], None


def _from_qasm(text: str) -> tuple[Any, list[Any]]:
    """Return the circuit, and its inputs as they are declared. Qiskit would sort them as text, with x10 before x2."""
    import openqasm3
    import qiskit_qasm3_import
    from qiskit.circuit import Parameter

    program = openqasm3.parse(text)
    qc = qiskit_qasm3_import.convert(program)
    used = {parameter.name: parameter for parameter in qc.parameters}
    inputs = [
        statement.identifier.name
        for statement in program.statements
        if isinstance(statement, openqasm3.ast.IODeclaration) and statement.io_identifier.name == "input"
    ]
    return qc, [used[name] if name in used else Parameter(name) for name in inputs]


def _syntax_error(error: BaseException) -> str:
    """Say where the parser stopped, if it did. It keeps that in the first argument of the error's cause."""
    token = getattr(next(iter(getattr(error.__cause__, "args", ())), None), "offendingToken", None)
    return "" if token is None else f"line {token.line}: {token.text!r} is not expected"
