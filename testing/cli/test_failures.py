"""A run that fails says why in one line, leaves no partial file and harms no existing one."""

import errno
import os
import pickle
import re
import resource
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch

from qumat_qdp import InvalidInputError, QdpEngine, feature_maps
from qumat_qdp._cli import jobs


def contents(folder="."):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


@pytest.mark.parametrize("command", ["encode", "gram"])
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("missing.csv", "missing.csv"),
        ("x.xlsx", "x.xlsx"),
        ("late.npy", "late.npy: row 90, column 1 is nan"),
        ("late.npy -e angle", "late.npy: row 90, column 1 is nan"),
        ("x.npy -q 1", "x.npy: 3 values per row exceeds state vector size 2: use --qubits 2"),
        ("x.npy -q 31", "--qubits"),
        ("x.npy -e zz", "unknown encoding 'zz'"),
        ("x.npy -e RawFeatureVector", "With 2, RawFeatureVector expects 4 values per row, got 3"),
        ("x.npy -e AmplitudeEmbedding --normalize", "--pad-with"),
        ("x.npy -e angle --reps 2", "angle has no option --reps"),
        ("x.npy -e ZFeatureMap --entanglement full", "ZFeatureMap has no option --entanglement"),
        ("x.npy -e IQPEmbedding --pattern 0,1", "--pattern takes pairs of qubits"),
        ("x.npy -e ZZFeatureMap --reps 0", "reps must be an integer from 1 to 1000"),
        ("index.npy -e basis", "index.npy: row 1, column 0 is -1"),
        ("semicolons.csv", "--delimiter ';'"),
        ("nulls.csv", "--null-handling 'fill_zero'"),
        ("nulls.csv --label nope", "nope"),
        ("nulls.csv --columns gr\udcf6", "--columns is not valid text"),
        ("title.csv", "--skip-rows"),
        ("x.npy --precision half", "--precision"),
        ("x.npy --nope", "--nope"),
        ("", "INPUT"),
        ("x.npy -o ./x.npy", "x.npy is an input"),
        ("x.npy -o nulls.csv", "must end in .npy"),
        ("x.npy -o missing/s.npy", "missing/s.npy: No such file or directory"),
    ],
)
def test_bad_input_is_one_line_and_status_2(qdp, command, arguments, message, monkeypatch):
    monkeypatch.setattr(jobs, "_BATCH_BYTES", 256)
    late = np.ones((100, 3))
    np.save("x.npy", late)
    late[90, 1] = np.nan
    np.save("late.npy", late)
    np.save("index.npy", [3, -1])
    texts = {"out.npy": "before", "x.xlsx": "1", "semicolons.csv": "x;1,5\ny;2,5\n", "nulls.csv": "a,b\n1,\n2,3\n"}
    for name, text in (texts | {"title.csv": "My data\n1,2\n"}).items():
        Path(name).write_text(text)
    before = contents()
    status, out, err = qdp(f"{command} -o out.npy {arguments}")
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert err.startswith("qdp: ")
    assert message in err
    assert contents() == before


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("zero.csv", "zero.csv: row 1 has zero norm"),
        ("wide.csv", "x.csv has 2 values per row but wide.csv has 3"),
        ("swapped.csv", "swapped.csv as y, x has the columns 'a', 'b' where y has 'b', 'a'"),
        ("--plot k.bmp", "--plot takes a name that ends in .png"),
        ("--plot missing/k.png", "missing/k.png: No such file or directory"),
        ("--max-memory lots", "'lots' is not a size"),
        ("--max-memory 0", "--max-memory"),
        ("--scale nan", "--scale must be finite"),
    ],
)
def test_gram_refuses_before_it_writes(qdp, arguments, message):
    texts = {"x": "a,b\n1,2\n", "zero": "a,b\n1,2\n0,0\n", "wide": "a,b,c\n1,2,3\n", "swapped": "b,a\n2,1\n"}
    for name, text in texts.items():
        Path(f"{name}.csv").write_text(text)
    before = contents()
    status, _, err = qdp(f"gram x.csv -o k.npy --plot k.png {arguments}")
    assert (status, err.count("\n")) == (2, 1)
    assert message in err
    assert contents() == before


@pytest.mark.parametrize("reserves_room", [True, False])
@pytest.mark.parametrize("command", ["encode -q 10", "gram"])
def test_a_write_that_fails_is_one_line(qdp, command, reserves_room, monkeypatch):
    np.save("x.npy", np.ones((2100, 2)))
    Path("out.npy").write_text("before")
    if not reserves_room:
        monkeypatch.delattr(os, "posix_fallocate", raising=False)
    before, limits = contents(), resource.getrlimit(resource.RLIMIT_FSIZE)
    # Writes past this limit fail as they do on a full disk. It is high, as it also binds pytest's own log.
    resource.setrlimit(resource.RLIMIT_FSIZE, (16 << 20, limits[1]))
    try:
        status, _, err = qdp(f"{command} x.npy -o out.npy")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (status, err.count("\n")) == (1, 1)
    assert err.startswith("qdp: out.npy: File too large")
    assert contents() == before


@pytest.mark.parametrize(
    ("command", "stop"),
    [
        ("gram --plot k.png", signal.SIGINT),
        ("gram", signal.SIGXCPU),
        *(("encode", stop) for stop in (signal.SIGINT, signal.SIGTERM, signal.SIGQUIT, signal.SIGUSR1, signal.SIGALRM)),
    ],
)
def test_a_signal_midway_leaves_nothing_behind(tmp_path, command, stop):
    np.save(tmp_path / "x.npy", np.ones((2000, 14)))
    (tmp_path / "out.npy").write_text("before")
    before = contents(tmp_path)
    slow = f"{command} x.npy -o out.npy -e ZZFeatureMap --reps 300 --backend cpu"
    with subprocess.Popen(
        [sys.executable, "-m", "qumat_qdp", *slow.split()],
        cwd=tmp_path,
        stderr=subprocess.PIPE,
        # A test run in the background would otherwise pass on its deafness to SIGINT.
        preexec_fn=lambda: signal.signal(stop, signal.SIG_DFL),
    ) as process:
        while process.poll() is None and not any(draft.stat().st_size for draft in tmp_path.glob(".*")):
            time.sleep(0.01)
        process.send_signal(stop)
        assert (process.stderr.read(), process.wait()) == (b"", 128 + stop)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("command", ["encode -q 30", "gram"])
def test_an_output_larger_than_the_disk_takes_no_room(qdp, command, monkeypatch):
    np.save("x.npy", np.ones((100, 2)))
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(total=10**6, free=1000))
    monkeypatch.setattr(os, "posix_fallocate", lambda *_: pytest.fail("room was reserved"), raising=False)
    status, _, err = qdp(f"{command} x.npy -o out.npy")
    size = 128 + 100 * (400 if command == "gram" else 2**33)
    assert (status, err) == (1, f"qdp: out.npy: the file needs {size:,} bytes, but its disk has 1,000 free\n")
    assert os.listdir() == ["x.npy"]


def test_a_file_system_need_not_reserve_room(qdp, monkeypatch):
    np.save("x.npy", np.eye(2))
    monkeypatch.setattr(os, "posix_fallocate", mock.Mock(side_effect=OSError(errno.EOPNOTSUPP, "no")), raising=False)
    assert qdp("gram x.npy -o k.npy").status == 0
    np.testing.assert_array_equal(np.load("k.npy"), np.eye(2))


def test_a_picture_that_cannot_be_written_harms_no_earlier_matrix(qdp, monkeypatch):
    np.save("x.npy", np.eye(2))
    for name in ("k.npy", "k.png"):
        Path(name).write_text("before")
    before = contents()
    monkeypatch.setattr(jobs, "draw", mock.Mock(side_effect=OSError(errno.ENOSPC, "No space left on device")))
    assert qdp("gram x.npy -o k.npy --plot k.png") == (1, "", "qdp: k.png: No space left on device\n")
    assert contents() == before


@pytest.mark.parametrize("command", ["encode", "gram"])
@pytest.mark.parametrize("path", ["label=cat/x.csv", "num_qubits=2 pad_with.csv", "x: header=True.csv"])
def test_the_user_s_own_words_are_not_taken_for_arguments(qdp, command, path):
    os.mkdir("label=cat")
    Path(path).write_text("a,max_memory\n1,\n2,3\n")
    err = qdp(f"{command} -o out.npy", path).err
    assert err == f"qdp: {path}: row 0, column 'max_memory' is null: --null-handling 'fill_zero' reads nulls as 0\n"


# A file, the command's arguments, and the remedy as the library and as the command give it.
HINTS = [
    ("1,2,3\n4,5,6", "-q 1", "use num_qubits=2", "use --qubits 2"),
    ("1,2\n4,5", "-e AmplitudeEmbedding", "use normalize=True", "use --normalize"),
    ("1,2,3\n4,5,6", "-q 2 -e RawFeatureVector", "or pad_with,", "or --pad-with,"),
    ("x;1,5\ny;2,5", "", "pass delimiter=',' or delimiter=';'", "pass --delimiter ',' or --delimiter ';'"),
    ("Title\n1,2", "", "is a title, pass skip_rows;", "is a title, pass --skip-rows;"),
    ("Title\n1,2", "", "one number, pass decimal=','", "one number, pass --decimal ','"),
    ("Title,\n1,2\n3,4", "", "skip_rows, or else header=True", "--skip-rows, or else --header"),
    (
        "a,2\n1,2\n3,4",
        "",
        "header=True if it names the columns, or header=False",
        "--header if it names the columns, or --no-header",
    ),
    (
        "a,b\n1,\n2,",
        "",
        "columns=[...], or pass null_handling='fill_zero'",
        "--columns, or pass --null-handling 'fill_zero'",
    ),
    ('a,b\n1,"2,5"\n2,3', "", "pass decimal=','", "pass --decimal ','"),
    ("a,b\n1,12%\n2,3", "", "features with columns=[...]", "features with --columns"),
    (
        "a,b\n1,oops\n2,3",
        "",
        "columns=[...]; if the file begins with a title, pass skip_rows",
        "--columns; if the file begins with a title, pass --skip-rows",
    ),
    (
        "a\nb\nc",
        "",
        "pass delimiter; if this is a title, skip_rows",
        "pass --delimiter; if this is a title, --skip-rows",
    ),
]


@pytest.mark.parametrize(("text", "arguments", "in_python", "as_flags"), HINTS)
def test_a_hint_is_an_argument_in_python_and_a_flag_in_the_command(qdp, text, arguments, in_python, as_flags):
    Path("x.csv").write_text(text + "\n")
    for command in ("encode", "gram"):
        assert as_flags in qdp(f"{command} x.csv -o out.npy {arguments}").err
    flags = dict(zip(*[iter(arguments.split())] * 2, strict=True))
    method = getattr(feature_maps, flags["-e"])() if "-e" in flags else "amplitude"
    with pytest.raises(InvalidInputError, match=re.escape(in_python)) as caught:
        QdpEngine(backend="cpu").encode("x.csv", int(flags.get("-q", 1)), method)
    assert "\0" not in str(caught.value)
    assert pickle.loads(pickle.dumps(caught.value)).args == (str(caught.value),)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("two.npz", "with --columns"),
        ("two.pt", "with --columns"),
        ("parts", "choose with --columns"),
        ("x.npy --skip-rows 1", "--delimiter, --decimal, --skip-rows and --header apply"),
        ("two.pt --skip-rows 1", "--delimiter, --decimal, --skip-rows and --header apply"),
        ("x.npy -e AmplitudeEmbedding --pad-with nan", "--pad-with must be a finite number"),
        ("x.npy --max-memory 1", "--max-memory is 1 bytes"),
    ],
)
def test_the_hints_of_other_files_and_options_are_flags(qdp, arguments, words):
    np.save("x.npy", np.eye(2))
    np.savez("two.npz", a=np.eye(2), b=np.eye(2))
    torch.save({"a": torch.eye(2), "b": torch.eye(2)}, "two.pt")
    os.mkdir("parts")
    for name in "ab":
        pq.write_table(pa.table({name: [1.0]}), f"parts/{name}.parquet")
    assert words in qdp(f"gram -o out.npy {arguments}").err


@pytest.mark.parametrize("fault", ["closed", "unread"])
@pytest.mark.parametrize(
    ("arguments", "status"),
    [
        ("encode x.npy -o out.npy", 0),
        ("gram x.npy -o out.npy", 0),
        ("encode no.npy -o s.npy", 2),
        ("info", 0),
        ("-h", 0),
    ],
)
def test_the_status_does_not_depend_on_who_listens(tmp_path, fault, arguments, status):
    np.save(tmp_path / "x.npy", np.eye(2))
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer) as pipe:
        streams = {"stdout": pipe, "stderr": pipe} if fault == "unread" else {"preexec_fn": lambda: os.closerange(0, 3)}
        done = subprocess.run([sys.executable, "-m", "qumat_qdp", *arguments.split()], cwd=tmp_path, **streams)
    assert done.returncode == status
    if "out.npy" in arguments:
        np.testing.assert_array_equal(np.load(tmp_path / "out.npy"), np.eye(2))
