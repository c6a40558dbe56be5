"""Opens an HDF5 file that the program may already have open."""

import contextlib
import io
import os
from typing import Any

from qumat_qdp._errors import InvalidInputError


def open_for_reading(h5py: Any, file: str | io.BytesIO) -> Any:
    """Return an `h5py.File`, which can be closed without harm to the program's own."""
    try:
        return h5py.File(file, "r")
    except OSError as error:
        # HDF5 opens a file twice only with the same driver and locking.
        if isinstance(file, str) and (root := _reopened(h5py, os.stat(file))) is not None:
            return root
        if isinstance(error, BlockingIOError) or "already open for write" in str(error):
            raise InvalidInputError(f"another program is writing the file, or did not close it: {error}") from None
        raise


def _reopened(h5py: Any, wanted: os.stat_result) -> Any:
    # A dataset or a group keeps its file open after the `File` is gone. The lock keeps other threads from closing it.
    with h5py._objects.phil:
        for item in h5py.h5f.get_obj_ids(types=h5py.h5f.OBJ_FILE | h5py.h5f.OBJ_GROUP | h5py.h5f.OBJ_DATASET):
            file = h5py.h5i.get_file_id(item)
            # The name may be relative to a folder that the program has left.
            has_descriptor = file.get_access_plist().get_driver() == h5py.h5fd.SEC2
            with contextlib.suppress(OSError):
                if os.path.samestat(os.stat(file.get_vfd_handle() if has_descriptor else file.name), wanted):
                    return h5py.File(file.reopen())
    return None
