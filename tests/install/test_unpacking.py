"""A wheel ends up as pip would have installed it, however it was packed."""

import csv
import io
import os
import random
import signal
import sys
import threading
import zipfile
import zlib
from pathlib import Path

import pytest

from rocmpin.files import sha256_of
from rocmpin.store import unpack
from rocmpin.store.wheels import Store
from rocmpin.wheels import record_hash
from support.hosts import Env, run
from support.wheels import wheel

LARGE = random.Random(0).randbytes(400_000) + bytes(2_000_000)
FILES = {
    "my_kit/__init__.py": "def main(): print('ran')\nclass Tool:\n    main = main\n",
    "my_kit/python2.py": "print 'no bytecode for this'\n",
    "my_kit/with, comma é.txt": "text",
    "my_kit/large.bin": LARGE,
    "my_kit/empty": "",
    "my_kit/helper.sh": "#!/bin/sh\n",
    "my_kit.pth": "# nothing\n",
    "my_kit-1.data/purelib/pure.py": "",
    "my_kit-1.data/platlib/plat.py": "",
    "my_kit-1.data/purelib/my_kit/twice.txt": "this one stays",
    "my_kit/twice.txt": "though this one comes later",
    "my_kit-1.data/headers/kit.h": "",
    "my_kit-1.data/data/share/kit/notes": "notes",
    "my_kit-1.data/scripts/shipped.sh": "#!python -u\nprint('ran')\n",
    "my_kit-1.data/scripts/shell.sh": "#!/bin/sh\necho ran\n",
    "my_kit-1.data/scripts/kit-script.py": "what setuptools once made of an entry point",
    "my_kit-1.dist-info/licenses/LICENSE": "free",
}
ENTRY_POINTS = "kit = my_kit:main\n[gui_scripts]\nkit-gui = my_kit:Tool.main [extra]"
if sys.version_info >= (3, 11):  # before that, pip reads them with pkg_resources, which refuses these
    ENTRY_POINTS += "\n[other]\nx = 100%\nx = twice"
LAUNCHERS = ("bin/kit", "bin/kit-gui")
INSTALLERS_OWN = ("RECORD", "INSTALLER", "direct_url.json", "rocmpin.json")


def packed(method=zipfile.ZIP_DEFLATED, *, edit=lambda name, data: data, files=FILES, entry_points=ENTRY_POINTS):
    file, buffer = wheel("my-kit", "1", files=files, entry_points=entry_points), io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(file.data)) as plain, zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("my_kit/folder/", "")
        for member in plain.infolist():
            data = edit(member.filename, plain.read(member))
            member.external_attr = (0o100755 if member.filename.endswith(".sh") else 0o100644) << 16
            archive.writestr(member, data, method)
    file.data = buffer.getvalue()
    return file.save(Path("wheels").absolute())


def tree(env):
    """Each file's mode and contents. Those of bytecode, launchers and the installer's own files may differ."""
    found = {}
    for path in env.path.rglob("*"):
        name = str(path.relative_to(env.path))
        if path.is_file() and not path.name.startswith(("rocmpin", "activate", "Activate", "python3", "pyvenv")):
            may_differ = path.suffix == ".pyc" or path.name in INSTALLERS_OWN or name in LAUNCHERS or path.is_symlink()
            contents = None if may_differ else path.read_bytes().replace(bytes(env.path), b"ENV")
            found[name] = (oct(path.stat().st_mode), contents)
    return found


def record(env):
    with open(env.site / "my_kit-1.dist-info/RECORD", newline="", encoding="utf-8") as stream:
        return {path: (digest, size) for path, digest, size in csv.reader(stream)}


@pytest.mark.slow
@pytest.mark.parametrize("options", [[], ["--no-compile"]])
def test_the_tree_equals_pips(rocmpin, options):
    path, theirs = packed(), Env(Path("pip").absolute())
    theirs.pip("install", "--no-index", path, *options)
    for name, mode in {"moved": "copy", "stored": "hardlink", "linked": "hardlink", "copied": "copy"}.items():
        ours = Env(Path(name).absolute())
        assert rocmpin(f"install --no-index --link-mode {mode} --venv {name}", path, *options).status == 0
        assert tree(ours) == tree(theirs)
        installed_by_pip = {listed for listed in record(theirs) if (theirs.site / listed).exists()}
        assert record(ours).keys() == {*installed_by_pip, "my_kit-1.dist-info/rocmpin.json"}
        for listed, (digest, size) in record(ours).items():
            file = ours.site / listed
            assert (digest, size) in [("", ""), (record_hash(sha256_of(file)), str(file.stat().st_size))]
        for script in (*LAUNCHERS, "bin/shipped.sh"):
            assert run([ours.path / script]) == "ran\n"


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA])
def test_every_compression_and_plain_zlib(rocmpin, env, monkeypatch, method):
    monkeypatch.setattr(unpack, "zlib", zlib)
    assert rocmpin("install --no-index --no-compile", packed(method)).status == 0
    assert (env.site / "my_kit/large.bin").read_bytes() == LARGE


class Pipe(io.BytesIO):
    """zipfile cannot go back in it, and so writes each member's sizes after the data."""

    def seek(self, *arguments):
        raise OSError


@pytest.mark.parametrize(("stream", "zip64"), [(io.BytesIO, True), (Pipe, False)], ids=["zip64", "late sizes"])
def test_other_forms_of_header(rocmpin, env, stream, zip64):
    path, buffer = packed(), stream()
    with zipfile.ZipFile(path) as plain, zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name in plain.namelist():
            with archive.open(name, "w", force_zip64=zip64) as member:
                member.write(plain.read(name))
    path.write_bytes(buffer.getvalue())
    assert rocmpin("install --no-index --no-compile", path).status == 0
    assert (env.site / "my_kit/large.bin").read_bytes() == LARGE


def test_a_huge_file_does_not_wait_for_the_small_ones(rocmpin, env, monkeypatch):
    is_written, write_member = threading.Event(), unpack.write_member

    def small_ones_last(member, *arguments):
        assert member.size >= len(LARGE) or is_written.wait(60)
        write_member(member, *arguments)
        is_written.set()

    monkeypatch.setattr(unpack, "HUGE", len(LARGE))
    monkeypatch.setattr(unpack, "usable_cores", lambda: 1)
    monkeypatch.setattr(unpack, "write_member", small_ones_last)
    assert rocmpin("install --no-index --no-compile", packed()).status == 0
    assert (env.site / "my_kit/large.bin").read_bytes() == LARGE


def test_a_second_signal_does_not_cut_the_cleaning_up_short(rocmpin, env, monkeypatch):
    close = Store.close
    monkeypatch.setattr(Store, "close", lambda store: signal.raise_signal(signal.SIGINT) or close(store))
    assert (rocmpin("install --no-index --no-compile", packed()).status, list(env.path.glob(".rocmpin*"))) == (0, [])


def test_a_wrong_hash_in_record_does_no_harm(rocmpin, env, monkeypatch):
    """As when a library has been patched in a finished wheel."""
    patched = LARGE[::-1]
    path = packed(edit=lambda name, data: patched if data == LARGE else data)
    monkeypatch.setenv("ROCMPIN_LINK_MODE", "hardlink")
    assert rocmpin("install --no-index --no-compile", path).status == 0
    os.utime(env.site / "my_kit/large.bin")
    second = Env(Path("second"))
    assert rocmpin("install --no-index --no-compile --venv second", path).status == 0
    assert (second.site / "my_kit/large.bin").read_bytes() == patched


@pytest.mark.parametrize("method", [zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA])
def test_a_damaged_stream_is_named(rocmpin, env, method):
    path = packed(method)
    data = path.read_bytes()
    start = data.index(b"my_kit/large.bin") + 30
    path.write_bytes(data[:start] + b"\xff" * 64 + data[start + 64 :])
    before, result = env.snapshot(), rocmpin("install --no-index", path)
    assert (result.status, f"{path.name} cannot be unpacked" in result.err, env.snapshot()) == (3, True, before)
    assert list(Path(os.environ["ROCMPIN_CACHE_DIR"]).glob("v1/unpacked/*/*")) == []


@pytest.mark.parametrize(
    ("fault", "told"),
    [
        ({"files": {"my_kit-1.data/elsewhere/a": ""}}, "in none of the directories"),
        ({"files": {"other-1.dist-info/INSTALLER": ""}}, "one .dist-info directory"),
        ({"files": {"a": "", "a/b/c": ""}}, "a both as a file and as a directory"),
        ({"entry_points": "kit = my_kit"}, "name = module:function"),
        ({"edit": lambda name, data: data.replace(b"Wheel-Version: 1.0", b"Wheel-Version: 2.0")}, "only 1.x"),
    ],
)
def test_what_pip_refuses_is_refused(rocmpin, env, fault, told):
    before, result = env.snapshot(), rocmpin("install --no-index", packed(**fault))
    assert (result.status, told in result.err, env.snapshot()) == (3, True, before), result.err


def test_two_wheels_that_both_ship_their_docs_are_not_named(rocmpin, env):
    wheels = [wheel(name, "1", files={"docs/conf.py": name}).save(Path("wheels").absolute()) for name in "ab"]
    assert rocmpin("install --no-index --format json", *wheels).rules() == set()
    later = wheel("c", "1", files={"docs/conf.py": "c"}).save(Path("wheels").absolute())
    assert rocmpin("install --no-index --format json", later).rules() == set()
    assert "files-damaged" not in rocmpin("doctor --format json").rules()


@pytest.mark.parametrize("name", ["shared/module.py", "b-1.data/purelib/shared/module.py"])
@pytest.mark.parametrize("source", ["first = 1", "second = 2"])
def test_two_wheels_that_disagree_on_a_file_are_named(rocmpin, env, name, source):
    first = wheel("a", "1", files={"shared/module.py": "first = 1"}).save(Path("wheels").absolute())
    second = wheel("b", "1", files={name: source}).save(Path("wheels").absolute())
    result = rocmpin("install --no-index", first, second)
    assert (result.status, (env.site / "shared/module.py").read_text()) == (0, source)
    assert (f"a 1 and b 1 both hold {name}" in result.out + result.err) == (source != "first = 1")


@pytest.mark.parametrize(("version", "is_named"), [("4", False), ("5", True)])
def test_two_builds_of_one_opencv_release_may_disagree(rocmpin, env, version, is_named):
    builds = [("opencv-python", "4"), ("opencv-python-headless", version)]
    files = [wheel(*build, files={"cv2/config.py": build[0]}).save(Path("wheels").absolute()) for build in builds]
    assert ("files-overlap" in rocmpin("install --no-index --format json", *files).rules()) == is_named
