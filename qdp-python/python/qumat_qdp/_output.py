"""Writes files that appear whole or not at all."""

import contextlib
import io
import math
import os
import secrets
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import DTypeLike

from qumat_qdp._errors import InvalidInputError


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield an empty draft beside `path`, which takes its place if the block succeeds and is removed if not."""
    # Through a link it is the file behind it that changes, as it would if it were opened.
    target = Path(os.path.realpath(path))
    if target.exists() and not target.is_file():
        raise InvalidInputError(f"{os.fspath(path)} is a folder or a device: give the name of a file to write")
    if target.exists() and not os.access(target, os.W_OK):
        raise InvalidInputError(f"{os.fspath(path)} is write-protected: give another name")
    draft = target.with_name(f".qdp-{secrets.token_hex(6)}.part")
    try:
        draft.touch(exist_ok=False)
        yield draft
        with draft.open("r+b") as file:
            # Some file systems only report a full disk here.
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
    except OSError as error:
        if error.errno and error.filename in (None, str(draft)):
            error.filename = os.fspath(path)
        raise
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


def start_npy(file: BinaryIO, shape: tuple[int, ...], dtype: DTypeLike) -> int:
    """Write a .npy header, reserve the room for its values, and return where they start.

    The values are then written, not mapped: on a full disk a memory map kills the process with SIGBUS.
    """
    dtype, header = np.dtype(dtype), io.BytesIO()
    fields: dict[str, Any] = {"descr": np.lib.format.dtype_to_descr(dtype), "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(header, fields)
    start = file.write(header.getvalue())
    size = start + math.prod(shape) * dtype.itemsize
    try:
        if hasattr(os, "posix_fallocate"):
            os.posix_fallocate(file.fileno(), 0, size)
    except OSError as error:
        raise OSError(error.errno, f"{error.strerror} ({size:,} bytes are needed)") from None
    return start
