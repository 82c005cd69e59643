"""Large files are unpacked during the download, and are used only if the verified wheel holds the same bytes."""

import dataclasses
import io
import logging
import os
import random
import shutil
import signal
import struct
import zipfile
import zlib
from pathlib import Path

import pytest

from rocmpin.store.headstart import HeadStart
from rocmpin.store.unzip import Unzipper
from rocmpin.store.wheels import Store
from support.server import Reply
from support.wheels import wheel

LIBRARY = random.Random(0).randbytes(5_000_000)
PROGRAM = bytes(2_000_000)
FILES = {"a/__init__.py": "", "a/library.bin": LIBRARY, "a/program": PROGRAM}
ROUTE = "/files/a-1-py3-none-any.whl"


class Pipe(io.BytesIO):
    """zipfile cannot go back in it, and so writes each member's sizes after the data."""

    def seek(self, *arguments):
        raise OSError


def packed(method=zipfile.ZIP_DEFLATED, *, zip64=False, stream=io.BytesIO, files=FILES):
    file, buffer = wheel("a", "1", files=files), stream()
    with zipfile.ZipFile(io.BytesIO(file.data)) as plain, zipfile.ZipFile(buffer, "w") as archive:
        for name in plain.namelist():
            member = zipfile.ZipInfo(name)
            member.compress_type = method
            member.external_attr = (0o100755 if name == "a/program" else 0o100644) << 16
            with archive.open(member, "w", force_zip64=zip64) as writing:
                writing.write(plain.read(name))
    return dataclasses.replace(file, data=buffer.getvalue())


def with_same_checksum(data):
    """Other bytes of the same length and CRC. Adding the CRC's own polynomial leaves it unchanged."""
    polynomial = (0x1DB710641).to_bytes(5, "little")
    forged = bytes(one ^ other for one, other in zip(data, polynomial, strict=False)) + data[5:]
    assert (forged != data, zlib.crc32(forged)) == (True, zlib.crc32(data))
    return forged


def drafts():
    in_the_cache = Path(os.environ["ROCMPIN_CACHE_DIR"]).glob("v1/unpacked/*/draft-*")
    return [*in_the_cache, *Path().glob(".venv/.rocmpin-install/*/draft-*")]


@pytest.fixture(autouse=True, params=["copy", "hardlink"])
def link_mode(request, monkeypatch):
    """One unpacks in the environment, and the other in the cache."""
    monkeypatch.setenv("ROCMPIN_LINK_MODE", request.param)


@pytest.fixture(autouse=True)
def slow_link(monkeypatch):
    """The head start gets as far as it can. On loopback the download would be over first."""
    hand_over = HeadStart.hand_over
    monkeypatch.setattr(HeadStart, "hand_over", lambda self: self._thread.join() or hand_over(self))


@pytest.fixture
def install(rocmpin, env, caplog):
    """Checks the files, and returns the names of those that had a head start."""
    caplog.set_level(logging.DEBUG, logger="rocmpin")

    def checked():
        result = rocmpin("install a --no-compile")
        assert result.status == 0, result.err
        library, program = env.site / "a/library.bin", env.site / "a/program"
        assert (library.read_bytes() == LIBRARY, program.read_bytes() == PROGRAM) == (True, True)
        assert (library.stat().st_mode & 0o111, os.access(program, os.X_OK), drafts()) == (0, True, [])
        return {line.split()[0] for line in caplog.messages if line.endswith("was unpacked during the download")}

    return checked


@pytest.mark.parametrize("form", [{}, {"method": zipfile.ZIP_STORED}, {"zip64": True}], ids=str)
def test_large_files_have_a_head_start(install, index, form):
    index.add(packed(**form), metadata=True)
    assert install() == {"a/library.bin", "a/program"}


@pytest.mark.parametrize("form", [{"stream": Pipe}, {"method": zipfile.ZIP_BZIP2}], ids=["late sizes", "bzip2"])
def test_a_wheel_that_cannot_be_followed_is_unpacked_afterwards(install, index, form):
    index.add(packed(**form), metadata=True)
    assert install() == set()


def test_it_lasts_through_a_download_that_is_resumed(install, index):
    file = index.add(packed(), metadata=True)
    index.routes[ROUTE] = [Reply(file.data, cut_at=4_500_000), Reply(file.data)]
    assert install() == {"a/library.bin", "a/program"}


def test_nothing_is_kept_from_a_download_that_began_again(install, index):
    """The first answer's library has the right size and CRC, so only the wheel's hash tells that it is wrong."""
    file = index.add(packed(zipfile.ZIP_STORED), metadata=True)
    forged = file.data.replace(LIBRARY, with_same_checksum(LIBRARY))
    index.routes[ROUTE] = [Reply(forged, cut_at=len(forged) - 100), Reply(file.data)]
    assert install() == set()


def test_nothing_is_left_of_a_wheel_with_the_wrong_hash(rocmpin, index, env):
    file = index.add(packed(zipfile.ZIP_STORED), metadata=True)
    index.routes[ROUTE] = Reply(file.data.replace(LIBRARY, with_same_checksum(LIBRARY)))
    before, result = env.snapshot(), rocmpin("install a")
    assert (result.status, "sha256" in result.err, env.snapshot()) == (3, True, before)
    assert list(Path(os.environ["ROCMPIN_CACHE_DIR"]).glob("v1/unpacked/*/*")) == []


def test_the_directory_counts_where_a_header_differs(install, index):
    """This header describes only the library's first part, and does so truthfully."""
    file, part = packed(zipfile.ZIP_STORED), LIBRARY[:2_000_000]
    whole = struct.pack("<III", zlib.crc32(LIBRARY), len(LIBRARY), len(LIBRARY))
    file.data = file.data.replace(whole, struct.pack("<III", zlib.crc32(part), len(part), len(part)), 1)
    index.add(file, metadata=True)
    assert install() == set()


def test_a_lost_head_start_gives_its_room_back_before_the_wheel_is_unpacked(install, index, monkeypatch):
    file = index.add(packed(), metadata=True)
    index.routes[ROUTE] = [Reply(file.data, cut_at=len(file.data) - 100), Reply(file.data, ranges=False)]
    extract, seen = Unzipper.extract, []
    monkeypatch.setattr(Unzipper, "extract", lambda *args, **named: seen.append(drafts()) or extract(*args, **named))
    assert (install(), len(seen[0])) == (set(), 1)


def test_a_second_signal_does_not_cut_the_cleaning_up_short(rocmpin, index, monkeypatch):
    index.add(packed(), metadata=True)
    close = Store.close
    monkeypatch.setattr(Store, "close", lambda store: signal.raise_signal(signal.SIGINT) or close(store))
    assert (rocmpin("install a --no-compile").status, drafts()) == (0, [])


def test_an_unverified_download_cannot_fill_the_disk(install, index, monkeypatch):
    """There is room for either file, and not for both."""
    index.add(packed(), metadata=True)
    usage = shutil.disk_usage(".")
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage._replace(free=2 * len(LIBRARY) + len(PROGRAM)))
    assert install() == {"a/library.bin"}
