"""Circuits in OpenQASM and QPY files, which Qiskit reads."""

import contextlib
import io
import re
from pathlib import Path

from qumat_qdp._circuits.circuit import Circuit
from qumat_qdp._errors import InvalidInputError, QdpError, naming
from qumat_qdp._versions import require

_QPY_START = b"QISKIT"
_QASM2_LIBRARY = "qelib1.inc"


def read_circuit(path: Path) -> Circuit:
    """Return a file's circuit, all of whose parameters are features."""
    if path.exists() and not (path.is_file() or path.is_fifo()):
        raise InvalidInputError(f"{path} is a folder or a device: give an OpenQASM or QPY file")
    content, form = path.read_bytes(), "QPY"
    # The parser of OpenQASM 3 prints what it finds wrong, and raises an error that does not say it.
    with naming(str(path)), contextlib.redirect_stderr(io.StringIO()) as printed:
        try:
            require("qiskit")
            if content.startswith(_QPY_START):
                return _from_qpy(content)
            require("openqasm3", "qiskit_qasm3_import")
            text = _text_of(content)
            if _is_qasm2(text):
                form = "OpenQASM 2"
                return _from_qasm2(text, path.parent)
            from qumat_qdp._cli.qasm3 import read_qasm3

            form = "OpenQASM 3"
            return read_qasm3(text)
        except ImportError as error:
            raise QdpError(f"--circuit needs Qiskit ({error}): pip install qiskit qiskit-qasm3-import sympy") from None
        except (QdpError, MemoryError, KeyboardInterrupt, SystemExit):
            raise
        except BaseException as error:  # A panic in Qiskit's Rust is no Exception.
            cause = printed.getvalue().strip() or _syntax_error(error) or getattr(error, "message", None) or str(error)
            raise InvalidInputError(f"Qiskit cannot read it as {form}: {cause or type(error).__name__}") from None


def _text_of(content: bytes) -> str:
    # A comment may be in any encoding. Elsewhere the parser refuses what is replaced.
    return content.decode("utf-8-sig", "replace")


def _from_qpy(content: bytes) -> Circuit:
    from qiskit import qpy

    circuits = qpy.load(io.BytesIO(content))
    if len(circuits) != 1:
        raise InvalidInputError(f"it holds {len(circuits)} circuits, but must hold one")
    return Circuit.from_qiskit(circuits[0])


def _is_qasm2(text: str) -> bool:
    from openqasm3.parser import parse_version

    version = parse_version(text)
    return version[0] == 2 if version else f'"{_QASM2_LIBRARY}"' in text


def _from_qasm2(text: str, folder: Path) -> Circuit:
    from qiskit import qasm2

    # Files use gates that only IBM's later qelib1.inc has. Qiskit would also put them in the place of a file's own.
    taken = _declared_names(text, folder)
    qc = qasm2.loads(
        text,
        include_path=[folder],
        custom_instructions=[gate for gate in qasm2.LEGACY_CUSTOM_INSTRUCTIONS if gate.name not in taken],
        custom_classical=qasm2.LEGACY_CUSTOM_CLASSICAL,
    )
    return Circuit.from_qiskit(qc)


def _declared_names(text: str, folder: Path) -> set[str]:
    """Return the gates and registers that an OpenQASM 2 program declares, with those of the files that it includes."""
    code = re.sub("//.*", "", text)
    names = set(re.findall(r"\b(?:gate|[qc]reg)\s+(\w+)", code))
    for name in set(re.findall(r'\binclude\s*"(.*?)"', code)) - {_QASM2_LIBRARY}:
        if (folder / name).is_file():
            names |= _declared_names(_text_of((folder / name).read_bytes()), folder)
    return names


def _syntax_error(error: BaseException) -> str:
    """Say where the parser stopped, if it did. It keeps that in the first argument of the error's cause."""
    token = getattr(next(iter(getattr(error.__cause__, "args", ())), None), "offendingToken", None)
    return "" if token is None else f"line {token.line}: {token.text!r} is not expected"
