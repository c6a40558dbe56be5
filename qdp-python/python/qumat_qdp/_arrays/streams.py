"""Which CUDA stream a call runs on, and what must stay alive until that stream has run it."""

import collections
import sys
from typing import TYPE_CHECKING, Any

from qumat_qdp._arguments import whole_number
from qumat_qdp._errors import InvalidInputError

if TYPE_CHECKING:
    from qumat_qdp import _native

_in_flight: collections.deque[tuple["_native.Completion", object]] = collections.deque()


def torch_stream(device_id: int) -> int | None:
    """Return the handle of torch's current stream, if torch is using CUDA."""
    torch = sys.modules.get("torch")
    if torch is None or not torch.cuda.is_initialized():
        return None
    # The public way builds a Stream object, which takes as long as a launch.
    handle: int = torch._C._cuda_getCurrentRawStream(device_id)
    return handle


def stream_handle(stream: Any, device_id: int) -> int:
    """Return the handle of `stream`; for None, of torch's current stream, else CuPy's, else the default."""
    if stream is None:
        if (handle := torch_stream(device_id)) is not None:
            return handle
        cupy = sys.modules.get("cupy")
        return 0 if cupy is None else int(cupy.cuda.get_current_stream(device_id).ptr)
    owner = getattr(stream, "device_index", getattr(stream, "device_id", -1))
    if owner not in (device_id, -1):
        raise InvalidInputError(f"the stream is on cuda:{owner} but the engine's device is cuda:{device_id}")
    if hasattr(stream, "__cuda_stream__"):
        stream = stream.__cuda_stream__()[1]
    stream = getattr(stream, "cuda_stream", getattr(stream, "ptr", stream))
    return whole_number("stream, unless it is a torch or CuPy stream,", stream, 0)


def keep_until_run(engine: "_native.Engine", stream: int, arrays: object, wait: bool) -> None:
    """Hold `arrays` until the work now queued on `stream` has run, so that their owner does not reuse them.

    With `wait` the call lasts as long, so that the caller may go on to use them on any stream.
    """
    if (completion := engine.completion(stream)) is None:
        return
    try:
        if wait:
            completion.wait()
    finally:
        # Ctrl-C ends the wait, but not the work.
        if not (wait and completion.is_reached()):
            _in_flight.append((completion, arrays))


def release_finished() -> None:
    """Let go of the arrays whose work has run."""
    # Entries are taken out before they are looked at, so that threads need no lock.
    for _ in range(min(len(_in_flight), 8)):
        try:
            entry = _in_flight.popleft()
        except IndexError:
            return
        if not entry[0].is_reached():
            _in_flight.append(entry)


def release_all_finished() -> None:
    """As `release_finished`, however many there are."""
    for _ in range(0, len(_in_flight), 8):
        release_finished()
