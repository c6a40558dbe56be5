"""The library's remedies are arguments of Python functions. On the command line they are flags."""

import re
from collections.abc import Sequence

_FLAGS = {
    "num_qubits=": "--qubits ",
    "header=True": "--header",
    "header=False": "--no-header",
    "normalize=True": "--normalize",
    "columns=[...]": "--columns",
    "delimiter and decimal": "--delimiter and --decimal",
    **{f"{name}=": f"--{name} " for name in ("backend", "columns", "decimal", "delimiter", "label")},
    **{
        name + sign: f"--{name.replace('_', '-')}{' ' if sign else ''}"
        for name in ("max_memory", "null_handling", "pad_with", "skip_rows")
        for sign in ("=", "")
    },
}
_ARGUMENT = r"\b(?:{})".format("|".join(map(re.escape, _FLAGS)))
_QUOTED_OR_PATH = r"(?<!\w)'[^']*'|\S*/\S*"


def in_flags(message: str, arguments: Sequence[str]) -> str:
    """Reword a message, but not the user's own text in it, such as the folder `label=cat`."""
    own = [rf"\S*{re.escape(argument)}" for argument in arguments if re.search(_ARGUMENT, argument)]
    pattern = f"(?:{'|'.join([*own, _QUOTED_OR_PATH])})|({_ARGUMENT})"
    return re.sub(pattern, lambda found: _FLAGS[found[1]] if found[1] else found[0], message)
