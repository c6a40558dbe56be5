"""Writes files that appear whole or not at all."""

import contextlib
import errno
import io
import math
import os
import secrets
import shutil
import stat
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import DTypeLike

from qumat_qdp._errors import InvalidInputError

# The extended attributes in which Linux keeps a file's access control list.
_ACCESS_LISTS = ("system.posix_acl_access", "system.nfs4_acl")


def check_npy_path(path: str | os.PathLike[str], inputs: Iterable[object]) -> None:
    """Refuse to write a .npy file over one of another format, or over those of the `inputs` that are paths."""
    name = os.fspath(path)
    if Path(name).suffix.lower() != ".npy":
        raise InvalidInputError(f"the output is a NumPy file, so its name must end in .npy, got {name}")
    check_not_an_input(name, inputs)


def check_not_an_input(name: str | os.PathLike[str], inputs: Iterable[object]) -> None:
    """Refuse to write over those of the `inputs` that are paths."""
    files = [file for file in inputs if isinstance(file, str | bytes | os.PathLike) and os.path.exists(file)]
    if os.path.exists(name) and any(os.path.samefile(name, file) for file in files):
        raise InvalidInputError(f"{name} is an input: give the output another name")


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield an empty draft beside `path`, which takes its place if the block succeeds and is removed if not."""
    # Through a link it is the file behind it that changes, as it would if it were opened.
    target = Path(os.path.realpath(path))
    if target.exists() and not target.is_file():
        raise InvalidInputError(f"{os.fspath(path)} is a folder or a device: give the name of a file to write")
    if target.exists() and not os.access(target, os.W_OK):
        raise InvalidInputError(f"{os.fspath(path)} is write-protected: give another name")
    draft = target.with_name(f".qdp-{secrets.token_hex(6)}.part{Path(path).suffix}")
    try:
        # Whoever opens a draft can read on after its mode has changed, so it is private from the start.
        draft.touch(0o600 if target.exists() else 0o666, exist_ok=False)
        yield draft
        with draft.open("r+b") as file:
            # Some file systems only report a full disk here.
            os.fsync(file.fileno())
            if target.exists():
                _copy_access(target, file.fileno())
        draft.replace(target)
    except OSError as error:
        if error.errno and error.filename in (None, str(draft)):
            error.filename = os.fspath(path)
        raise
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


def _copy_access(target: Path, draft: int) -> None:
    """Open a private draft to those who may use `target`, and to nobody else."""
    status = target.stat()
    # Only root may give a file away, and others only to a group of their own.
    for owner, group in (-1, status.st_gid), (status.st_uid, -1):
        with contextlib.suppress(OSError):
            os.fchown(draft, owner, group)
    mode, lists = stat.S_IMODE(status.st_mode), _access_lists(target)
    if os.fstat(draft).st_gid != status.st_gid:
        # Anyone may have joined or left the group, so each gets what all had.
        shared = 0 if lists else mode & mode >> 3 & 0o7
        mode, lists = mode & 0o700 | shared << 3 | shared, {}
    # A list that the draft inherited from its folder would come into force with the mode.
    if _ACCESS_LISTS[0] in _access_lists(draft):
        os.removexattr(draft, _ACCESS_LISTS[0])
    for name, entries in lists.items():
        os.setxattr(draft, name, entries)
    os.fchmod(draft, mode)


def _access_lists(file: Path | int) -> dict[str, bytes]:
    try:
        names = os.listxattr(file) if hasattr(os, "listxattr") else []
    except OSError as error:
        if error.errno not in (errno.ENOTSUP, errno.ENOSYS):
            raise
        return {}
    return {name: os.getxattr(file, name) for name in names if name in _ACCESS_LISTS}


def start_npy(file: BinaryIO, shape: tuple[int, ...], dtype: DTypeLike) -> int:
    """Write a .npy header, reserve the room for its values, and return where they start.

    The values are then written, not mapped: on a full disk a memory map kills the process with SIGBUS.
    """
    dtype, header = np.dtype(dtype), io.BytesIO()
    fields: dict[str, Any] = {"descr": np.lib.format.dtype_to_descr(dtype), "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(header, fields)
    start = file.write(header.getvalue())
    _reserve(file, start + math.prod(shape) * dtype.itemsize)
    return start


def _reserve(file: BinaryIO, size: int) -> None:
    # A reservation that is too large takes all the room before it fails, and so makes other programs' writes fail.
    disk = shutil.disk_usage(file.name)
    if disk.total and disk.free < size:
        raise OSError(errno.ENOSPC, f"the file needs {size:,} bytes, but its disk has {disk.free:,} free")
    try:
        if hasattr(os, "posix_fallocate"):
            os.posix_fallocate(file.fileno(), 0, size)
    except OSError as error:
        # Not every file system can reserve room.
        if error.errno not in (errno.EINVAL, errno.EOPNOTSUPP):
            raise
