"""What the formats that Python decodes have in common: how they are opened, and which arrays are the features."""

import contextlib
import errno
import io
import os
import stat
from collections.abc import Iterator, Sequence

from qumat_qdp import _native
from qumat_qdp._errors import InvalidInputError, Message, Option, OutOfMemoryError, QdpError, naming, printable
from qumat_qdp._files.table import ReadOptions

_MOST_LISTED = 40


def path_or_content(path: str) -> str | io.BytesIO:
    """Return a local file's path, or all the bytes of an object in a store."""
    if "://" in path:
        return io.BytesIO(_native.fetch(path))
    # A library would wait on a pipe for ever.
    if not stat.S_ISREG(os.stat(path).st_mode):
        raise InvalidInputError("this is not a regular file")
    return path


@contextlib.contextmanager
def decoding(format_name: str) -> Iterator[None]:
    """Turn a library's errors into the package's. Bad bytes raise errors of a dozen kinds."""
    try:
        yield
    except (QdpError, MemoryError, FileNotFoundError):
        raise
    except Exception as error:
        # A damaged offset makes a seek fail with EINVAL.
        if isinstance(error, OSError) and error.errno not in (None, errno.EINVAL):
            raise QdpError(str(error)) from None
        raise InvalidInputError(f"not a valid {format_name} file, or truncated or corrupt: {error}") from error


@contextlib.contextmanager
def opening(path: str, options: ReadOptions) -> Iterator[None]:
    """Refuse the options of text files, and name the file in errors."""
    try:
        with naming(path):
            if options != ReadOptions(options.columns, options.label, options.null_handling):
                three = Message(Option("delimiter"), ", ", Option("decimal"), ", ", Option("skip_rows"))
                raise InvalidInputError(
                    Message(three, " and ", Option("header"), " apply only to .csv and other text files")
                )
            yield
    except MemoryError as error:
        raise OutOfMemoryError(f"{printable(path)}: {error}") from None


def refuse_names(options: ReadOptions) -> None:
    """Refuse the options that choose among arrays, for a file that is one array."""
    if options.columns is not None or options.label is not None:
        raise InvalidInputError("the file is one array with no names, so columns and label do not apply")


def feature_names(options: ReadOptions, candidates: list[str], names: Sequence[str]) -> list[str]:
    """Return the arrays that `columns` names, or else the one candidate. `names` are those of all the arrays."""
    if options.columns is None and len(candidates) > 1:
        cause = f"several arrays could be the features: choose among {candidates[:_MOST_LISTED]} with "
        raise InvalidInputError(Message(cause, Option("columns", "[...]")))
    if chosen := candidates if options.columns is None else options.columns:
        return chosen
    raise InvalidInputError(f"no numeric array is left for the features among {names[:_MOST_LISTED]}")


def no_such_array(name: str, names: Sequence[str]) -> InvalidInputError:
    """Return the error for a name that is not among `names`."""
    return InvalidInputError(f"there is no array {name!r}: the arrays are {names[:_MOST_LISTED]}")


def check_lengths(lengths: list[tuple[str, int]]) -> None:
    """Refuse named arrays that differ in their numbers of rows."""
    for name, length in lengths:
        if length != lengths[0][1]:
            raise InvalidInputError(f"{lengths[0][0]!r} has {lengths[0][1]} rows, but {name!r} has {length}")
