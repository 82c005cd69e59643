"""A file that `--fix` or `lock -o` writes again stays the same file, and is never left half written."""

import errno
import os
import stat
import struct
from pathlib import Path

import pytest

from rocmpin.errors import InstallError
from rocmpin.files import save, write_atomically
from support.audits import PT
from support.hosts import write
from support.wheels import wheel

BEFORE = f"-i {PT}/rocm5.7\nnumpy<2\ntorch==2.3.1\n"
AFTER = BEFORE.replace("2.3.1", "2.2.2+rocm5.7")
FIX = "audit --fix --rocm 5.7 --python-version 3.11"
as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")


def identity(path):
    status = path.stat()
    return status.st_uid, status.st_gid, stat.S_IMODE(status.st_mode)


def failing(code):
    def call(*arguments):
        raise OSError(code, os.strerror(code))

    return call


def set_attribute(path, name, value):
    try:
        os.setxattr(path, name, value)
    except OSError:
        pytest.skip(f"this file system has no {name}")


def acl_for(user):
    """The owner and this user may read and write, as the kernel stores that."""
    nobody = 0xFFFFFFFF
    entries = [(0x01, 6, nobody), (0x02, 6, user), (0x04, 4, nobody), (0x10, 6, nobody), (0x20, 0, nobody)]
    return struct.pack("<I", 2) + b"".join(struct.pack("<HHI", *entry) for entry in entries)


@as_root
def test_root_does_not_take_over_a_file(rocmpin):
    path = write(Path("r.txt"), BEFORE)
    os.chown(path, 1234, 5678)
    path.chmod(0o6750)
    assert rocmpin(FIX, path).status == 0
    assert (path.read_text(), identity(path)) == (AFTER, (1234, 5678, 0o6750))


@as_root
def test_a_lock_keeps_its_owner_and_its_other_name(rocmpin, index):
    index.add(wheel("a", "1"), wheel("b", "1"))
    assert rocmpin("lock a -o lock.txt").status == 0
    os.chown("lock.txt", 1234, 5678)
    os.link("lock.txt", "other.txt")
    assert rocmpin("lock b -o lock.txt").status == 0
    assert ("b==1" in Path("other.txt").read_text(), identity(Path("lock.txt"))[:2]) == (True, (1234, 5678))


@as_root
def test_a_file_that_cannot_be_given_back_to_its_owner_is_written_in_place(monkeypatch):
    path = write(Path("r.txt"), "old")
    os.chown(path, 1234, 5678)
    monkeypatch.setattr(os, "chown", failing(errno.EPERM))  # as for a member of the file's group
    save(path, b"new")
    assert (path.read_text(), identity(path)[:2], os.listdir()) == ("new", (1234, 5678), ["r.txt"])


def test_symbolic_and_hard_links_stay(rocmpin):
    real = write(Path("real/r.txt"), BEFORE)
    os.link(real, "real/hard.txt")
    Path("soft.txt").symlink_to(real)
    assert rocmpin(FIX, "soft.txt").status == 0
    assert (Path("soft.txt").is_symlink(), real.samefile("real/hard.txt"), real.read_text()) == (True, True, AFTER)
    assert sorted(os.listdir("real")) == ["hard.txt", "r.txt"]


@pytest.mark.parametrize(
    ("name", "value"), [("user.origin", b"here"), ("system.posix_acl_access", acl_for(1234))], ids=["user", "acl"]
)
def test_extended_attributes_stay(name, value):
    path = write(Path("r.txt"), "old")
    set_attribute(path, name, value)
    save(path, b"new")
    assert (path.read_text(), os.getxattr(path, name)) == ("new", value)


def test_a_file_does_not_gain_its_directorys_default_acl():
    path = write(Path("r.txt"), "old")
    set_attribute(".", "system.posix_acl_default", acl_for(1234))
    save(path, b"new")
    assert (path.read_text(), "system.posix_acl_access" in os.listxattr(path)) == ("new", False)


def test_a_file_that_is_a_mount_point_is_written_in_place(monkeypatch):
    path = write(Path("r.txt"), "the old text")
    monkeypatch.setattr(os, "replace", failing(errno.EBUSY))
    save(path, b"new")
    assert (path.read_text(), os.listdir()) == ("new", ["r.txt"])


@pytest.mark.parametrize("is_linked", [False, True])
def test_a_full_disk_at_any_point_leaves_the_old_text(monkeypatch, is_linked):
    path = write(Path("r.txt"), "old")
    if is_linked:
        os.link(path, "other.txt")
    names, flush = sorted(os.listdir()), os.fsync
    for flushes_that_work in range(2 if is_linked else 1):
        outcomes = iter([*[flush] * flushes_that_work, failing(errno.ENOSPC), flush])
        monkeypatch.setattr(os, "fsync", lambda descriptor, outcomes=outcomes: next(outcomes)(descriptor))
        with pytest.raises(InstallError, match=r"r\.txt: cannot be written: No space left"):
            save(path, b"a longer text")
        assert (path.read_text(), sorted(os.listdir())) == ("old", names)


def test_a_copy_is_kept_if_the_old_text_cannot_be_put_back(monkeypatch):
    path = write(Path("r.txt"), "old")
    os.link(path, "other.txt")
    outcomes = iter([os.fsync, failing(errno.EIO), failing(errno.EIO)])
    monkeypatch.setattr(os, "fsync", lambda descriptor: next(outcomes)(descriptor))
    with pytest.raises(InstallError, match="its old content is in") as raised:
        save(path, b"new")
    assert Path(str(raised.value).rpartition(" ")[2]).read_text() == "old"


def test_our_own_files_are_never_written_through_a_hard_link():
    """An installed file may be linked to the store, and so to other environments."""
    path = write(Path("RECORD"), "old")
    os.link(path, "stored")
    write_atomically(path, b"new")
    assert (path.read_text(), Path("stored").read_text()) == ("new", "old")


def test_a_fix_of_two_files_is_written_to_both_or_to_neither(rocmpin, monkeypatch):
    files = {"a.txt": f"-i {PT}/rocm5.7\ntorch==2.3.1\n-r b.txt\n", "b.txt": "numpy==2.1.0\n"}
    for name, text in files.items():
        write(Path(name), text)
    rename = os.replace
    refuse = failing(errno.EIO)
    monkeypatch.setattr(os, "replace", lambda old, new: (refuse if Path(new).name == "b.txt" else rename)(old, new))
    result = rocmpin(FIX, "a.txt")
    assert (result.status, "b.txt: cannot be written" in result.err) == (3, True)
    assert {name: Path(name).read_text() for name in os.listdir()} == files
