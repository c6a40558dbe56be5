"""Files that `scipy.sparse.save_npz` wrote."""

import zipfile
from typing import Any

from numpy.typing import NDArray

from qumat_qdp import _native
from qumat_qdp._arrays.exchange import to_rows
from qumat_qdp._arrays.sizes import check_room
from qumat_qdp._arrays.sparse import SparseRows
from qumat_qdp._errors import InvalidInputError, QdpError, printable
from qumat_qdp._files.archives import decoding, opening, path_or_content, refuse_names
from qumat_qdp._files.table import ReadOptions

_SIGNATURE = {"format.npy", "shape.npy", "data.npy"}


def read_sparse_file(path: str, options: ReadOptions) -> SparseRows | NDArray[Any] | None:
    """Return the sparse matrix that a .npz file holds, or None if it is any other archive."""
    try:
        # This spares an ordinary archive in a store from being fetched.
        _native.FileSource(path, ReadOptions(["shape"]))
    except InvalidInputError:
        return None
    with opening(path, options), decoding("sparse .npz"):
        file = path_or_content(path)
        with zipfile.ZipFile(file) as archive:
            if not _SIGNATURE.issubset(archive.namelist()):
                return None
            refuse_names(options)
            check_room(sum(member.file_size for member in archive.infolist()))
        try:
            from scipy.sparse import load_npz
        except ImportError:
            raise QdpError(f"{printable(path)} holds a sparse matrix, which needs SciPy: pip install scipy") from None
        if not isinstance(file, str):
            file.seek(0)
        matrix = load_npz(file)
        if not all(matrix.shape):
            raise InvalidInputError(f"there are no rows in the matrix, whose shape is {matrix.shape}")
        return to_rows(matrix)
