"""Reads altered copies of files under a memory cap: `python mutate.py SEED COUNT FILE...`.

It runs in a process of its own, so that an abort or a hang fails one test and the cap binds nothing else.
Each line of output is a copy that gave a wrong result, or an error that is not a QdpError naming the file.
"""

import contextlib
import random
import resource
import signal
import sys
import tokenize
from pathlib import Path

import numpy as np

from qumat_qdp import QdpError, read
from qumat_qdp._files.sources import ArrayRows, open_rows

# A read that takes this much processor time has hung; a busy machine does not count against it.
HUNG_SECONDS = 2
ABSURD = [b"\xff\xff\xff\x7f", b"\xff" * 8, b"\0" * 8, b"\0\0\0\0\0\1\0\0", b"\xfe\xff\xff\xff\x0f", b"9" * 19]


def altered(data, rng):
    data = bytearray(data)
    if rng.random() < 0.1:
        return data[: rng.randrange(len(data))]
    for _ in range(rng.choice([1, 1, 2, 5])):
        at, kind = rng.randrange(len(data)), rng.randrange(5)
        if kind == 0:
            data[at] ^= 1 << rng.randrange(8)
        elif kind == 1:
            data[at] = rng.randrange(256)
        elif kind == 2:
            data[at : at + 1] = rng.choice(ABSURD)
        else:
            patch = rng.choice(ABSURD) if kind == 3 else data[rng.randrange(len(data)) :][:8]
            data[at : at + len(patch)] = patch
    return data


def check(copy, original, options):
    """Most formats have no checksum, so altered values may be read. But they must be those that the file holds."""
    table = read(copy, **options)
    assert table.features.size
    assert options["label"] is None or len(table.labels) == len(table.features)
    if copy.suffix == ".npy":
        with contextlib.suppress(ValueError, SyntaxError, tokenize.TokenError):
            assert np.array_equal(table.features.ravel(), np.load(copy).ravel(), equal_nan=True)
    if original.suffix == ".npz":
        assert np.array_equal(table.features, np.load(original)["x"])
    if not isinstance(file := open_rows(copy, **options), ArrayRows) and file.dtype != "bfloat16":
        # A value that no decoder wrote would show what was in the buffer.
        for filling in (0, 255):
            file.read_all(buffer := np.full(table.features.nbytes, filling, np.uint8))
            assert buffer.tobytes() == table.features.tobytes()


def main(seed, count, *paths):
    if any(path.endswith(".pt") for path in paths):
        import torch  # noqa: F401 - a CUDA build maps more than the cap.
    mapped = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (mapped + (4 << 30),) * 2)
    for path in map(Path, paths):
        data, rng = path.read_bytes(), random.Random(f"{seed} {path.name}")
        copy, refused = path.with_name(f"altered{path.suffix}"), 0
        for index in range(int(count)):
            copy.write_bytes(altered(data, rng))
            label = "y" if index % 2 and path.suffix not in (".npy", ".pb") else None
            signal.setitimer(signal.ITIMER_PROF, HUNG_SECONDS)
            try:
                check(copy, path, {"label": label, "null_handling": rng.choice(["reject", "fill_zero"])})
            except BaseException as error:
                refused += 1
                if not (isinstance(error, QdpError) and str(error).startswith(str(copy))):
                    print(f"{path.name}, copy {index}: {error!r}")
        if not refused:
            print(f"{path.name}: no copy was refused")
    signal.setitimer(signal.ITIMER_PROF, 0)


if __name__ == "__main__":
    main(*sys.argv[1:])
