"""Who may open an output file, and its draft."""

import errno
import os
import stat
import struct

import numpy as np
import pytest

from loader.support import run_program
from qumat_qdp import gram
from qumat_qdp._files.output import replacing

ACCESS_LIST = "system.posix_acl_access"
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")


@pytest.fixture
def target(tmp_path):
    mask = os.umask(0o022)
    (tmp_path / "out.npy").write_text("old")
    yield tmp_path / "out.npy"
    os.umask(mask)


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def replace(target):
    with replacing(target) as draft:
        assert mode(draft) == 0o600
        draft.write_text("new")
    assert target.read_text() == "new"


def let_read(path, user, name=ACCESS_LIST):
    """Give the owner and one other user access, as Linux stores that: the owner, users, the group, the mask, others."""
    entries = [(0x01, 7, -1), (0x02, 4, user), (0x04, 0, -1), (0x10, 4, -1), (0x20, 0, -1)]
    try:
        os.setxattr(path, name, struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries))
    except (AttributeError, OSError):
        pytest.skip("the file system has no access control lists")


@pytest.mark.parametrize("old", [0o600, 0o640, 0o666])
def test_a_draft_is_private_until_it_takes_the_file_s_mode(target, old):
    target.chmod(old)
    replace(target)
    assert mode(target) == old


def test_a_new_file_follows_the_umask(target):
    target.unlink()
    with replacing(target):
        pass
    assert mode(target) == 0o644


@pytest.mark.parametrize("job", ["encode", "gram"])
def test_the_command_creates_every_draft_private(target, tmp_path, job):
    np.save(tmp_path / "x.npy", np.eye(2))
    target.chmod(0o600)
    program = f"""
        import os, runpy, sys

        def watch(event, arguments):
            if event == "open" and ".qdp-" in str(arguments[0]) and os.path.exists(arguments[0]):
                print("draft", oct(os.stat(arguments[0]).st_mode & 0o777))

        sys.addaudithook(watch)
        sys.argv = ["qdp", "{job}", "x.npy", "-o", "out.npy"]
        runpy.run_module("qumat_qdp", run_name="__main__")
    """
    assert {line for line in run_program(tmp_path, program).stdout.splitlines() if "draft" in line} == {"draft 0o600"}
    assert (mode(target), np.load(target).shape) == (0o600, (2, 2))


@needs_root
def test_the_owner_and_the_group_stay(target):
    os.chown(target, 1234, 5678)
    target.chmod(0o640)
    gram(np.eye(2), num_qubits=1, backend="cpu", out=target)
    assert (target.stat().st_uid, target.stat().st_gid, mode(target)) == (1234, 5678, 0o640)


@needs_root
@pytest.mark.parametrize(("old", "new"), [(0o660, 0o600), (0o664, 0o644), (0o604, 0o600)])
def test_another_group_gets_only_what_everyone_had(target, monkeypatch, old, new):
    def refuse(*_):
        raise PermissionError(errno.EPERM, "not a member")

    os.chown(target, -1, 5678)
    target.chmod(old)
    monkeypatch.setattr(os, "fchown", refuse)
    replace(target)
    assert mode(target) == new


def test_an_access_control_list_stays(target):
    let_read(target, 1234)
    before = os.getxattr(target, ACCESS_LIST)
    replace(target)
    assert os.getxattr(target, ACCESS_LIST) == before


def test_the_folder_s_default_list_lets_nobody_new_in(target):
    target.chmod(0o640)
    let_read(target.parent, 1234, "system.posix_acl_default")
    replace(target)
    assert (ACCESS_LIST in os.listxattr(target), mode(target)) == (False, 0o640)
