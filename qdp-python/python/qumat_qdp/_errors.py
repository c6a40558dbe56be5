"""The package's exceptions."""


class QdpError(RuntimeError):
    """The base of QDP's errors."""

    __module__ = "qumat_qdp"


class InvalidInputError(QdpError, ValueError):
    """An argument, a value or a file's content is not acceptable."""

    __module__ = "qumat_qdp"


class OutOfMemoryError(QdpError, MemoryError):
    """Host or GPU memory cannot hold what was asked for."""

    __module__ = "qumat_qdp"
