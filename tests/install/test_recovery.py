"""An install is killed, the user changes the environment, and then installs again."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from rocmpin.install import apply
from support.hosts import Env, run, write
from support.wheels import wheel

OLD = {
    "a": wheel("a", "1", files={"a/__init__.py": "1", "a/same.py": "", "a/gone.py": "", "ns/a.py": "1"}),
    "b": wheel("b", "1", files={"b.py": "1", "ns/b.py": "1"}),
}
NEW = {
    "a": wheel("a", "2", files={"a/__init__.py": "2", "a/same.py": "", "a/new.py": "", "ns/a.py": "2"}),
    "b": wheel("b", "2", files={"b/__init__.py": "2", "ns/b.py": "2"}),
}
UPGRADE, RENAMES = "install a==2 b==2 -q", 10
# Runs rocmpin, and kills it just before its Nth change to site-packages, or the removal of the journal.
KILLED_RUN = """
import os, signal, sys
from rocmpin.cli import run
countdown = int(sys.argv.pop(1))
def kill(event, arguments):
    global countdown
    paths = [str(path) for path in arguments[:2]]
    is_live = any("site-packages" in path and ".rocmpin-install" not in path for path in paths)
    if event in ("os.rename", "os.remove") and (is_live or paths[0].endswith("/journal.json")):
        countdown -= 1
        if countdown == -1:
            os.kill(os.getpid(), signal.SIGKILL)
sys.addaudithook(kill)
run()
"""


def killed(step, line=UPGRADE):
    return subprocess.run([sys.executable, "-c", KILLED_RUN, str(step), *line.split()]).returncode == -signal.SIGKILL


@pytest.fixture
def old(index, env):
    env.unpack(*OLD.values())
    index.add(*OLD.values(), *NEW.values(), wheel("c", "1"))
    return env


def code_in(site):
    return {str(path.relative_to(site)): path.read_text() for path in site.rglob("*.py")}


def assert_holds_exactly(env, *files):
    expected = env.path.with_name("expected")
    shutil.rmtree(expected, ignore_errors=True)
    env.unpack(*files, site=expected)
    assert code_in(env.site) == code_in(expected)
    # An empty directory would be imported as a namespace package.
    assert set(os.listdir(env.site)) - {"__pycache__"} == set(os.listdir(expected))
    assert not list(env.path.glob(".rocmpin*"))


@pytest.mark.slow
@pytest.mark.parametrize("step", range(RENAMES + 1))
def test_what_pip_or_uv_has_mended_stays_and_the_rest_is_put_back(rocmpin, old, index, tmp_path, step):
    assert killed(step)
    saved = shutil.copytree(old.path, tmp_path / "cut", symlinks=True)
    pip = (old.pip, "install", "--force-reinstall", "--no-compile")
    uv = (old.uv, "pip", "install", "--reinstall", "--index-url", index.simple)
    for (tool, *command), pins, expected in [
        (pip, ["a==1", "b==1"], [OLD["a"], OLD["b"]]),
        (pip, ["a==2"], [NEW["a"], OLD["b"]]),
        (uv, ["a==2", "b==2"], [NEW["a"], NEW["b"]]),
        (uv, ["b==1"], [OLD["a"], OLD["b"]]),
    ]:
        shutil.rmtree(old.path)
        shutil.copytree(saved, old.path, symlinks=True)
        tool(*command, *pins)
        result = rocmpin("install a b")
        assert result.status == 0, result.err
        assert_holds_exactly(old, *expected)


@pytest.mark.slow
def test_the_user_is_told_what_was_left(rocmpin, old):
    killed(RENAMES - 1)
    old.pip("install", "--force-reinstall", "a==2")
    notes = write(old.site / "b/notes.txt", "mine")
    result = rocmpin("install c")
    assert "installed or removed since as it is: a" in result.err
    assert f"Keeping 1 file of no package, such as {notes}" in result.err
    assert (old.versions, notes.read_text()) == ({"a": "2", "b": "1", "c": "1"}, "mine")


@pytest.mark.slow
def test_recovery_around_a_mended_package_can_be_killed_at_every_step(rocmpin, old, tmp_path):
    killed(RENAMES - 1)
    old.pip("install", "--force-reinstall", "a==1")
    saved = shutil.copytree(old.path, tmp_path / "cut", symlinks=True)
    step = 0
    while killed(step, "install a b -q"):
        assert rocmpin("install a b").status == 0
        assert_holds_exactly(old, *OLD.values())
        shutil.rmtree(old.path)
        shutil.copytree(saved, old.path, symlinks=True)
        step += 1
    assert step > 3


@pytest.mark.slow
@pytest.mark.parametrize(("step", "gone", "staying"), [(1, "b", "a"), (RENAMES, "a", "b")])
def test_what_was_uninstalled_since_does_not_come_back(rocmpin, old, step, gone, staying):
    killed(step)
    old.pip("uninstall", "--yes", gone)
    assert rocmpin(f"install {staying}").status == 0
    assert_holds_exactly(old, OLD[staying])


@pytest.mark.slow
def test_a_rival_that_took_the_directory_since_stays(rocmpin, old):
    killed(5)
    rival = wheel("rival", "1", files={"b.py": "rival"})
    old.unpack(rival)
    assert rocmpin("install a").status == 0
    assert_holds_exactly(old, OLD["a"], rival)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["a/__init__.py", "a/new.py", "b.py"])
def test_a_file_that_was_written_by_hand_stops_the_recovery(rocmpin, old, name):
    killed(RENAMES - 1)
    edited = write(old.site / name, "mine")
    (old.path / ".rocmpin-lock").unlink()
    before = old.snapshot()
    result = rocmpin("install c")
    assert (result.status, str(edited) in result.err, old.snapshot()) == (3, True, before)
    edited.unlink()
    assert rocmpin("install a b").status == 0
    assert_holds_exactly(old, *OLD.values())


def test_a_journal_is_not_followed_through_a_linked_directory(rocmpin, old, tmp_path):
    precious = write(tmp_path / "outside/precious", "mine")
    (old.path / "linked").symlink_to(precious.parent)
    write(old.path / ".rocmpin-install/1", "planted")
    for move in ([".rocmpin-install/0", "linked/precious"], ["linked/new", ".rocmpin-install/1"]):
        write(old.path / ".rocmpin-install/journal.json", json.dumps({"format": 1, "moves": [move]}))
        result = rocmpin("install c")
        assert (result.status, "outside the environment" in result.err) == (3, True)
        assert list(precious.parent.iterdir()) == [precious]


@pytest.mark.parametrize(
    "moves", [None, 1, {"ab": 1}, ["ab"], [["a"]], [[1, 2]], [["a\0", "b"]], [["\ud800", "b"]], [["mine", "bin"]]]
)
def test_a_journal_of_another_shape_changes_nothing(rocmpin, old, moves):
    for text in (json.dumps({"format": 1, "moves": moves}), json.dumps(moves), "[" * 100_000):
        write(old.path / ".rocmpin-install/journal.json", text)
        before = old.snapshot()
        result = rocmpin("install c")
        assert (result.status, "journal.json is damaged" in result.err, old.snapshot()) == (3, True, before)


def test_a_newer_journal_is_left_for_a_newer_rocmpin(rocmpin, old):
    write(old.path / ".rocmpin-install/journal.json", '{"format": 2}')
    assert "upgrade rocmpin" in rocmpin("install c").err


# A venv that was being made

KILLED_BEFORE_THE_MARK_GOES = """
import os, sys
sys.addaudithook(lambda event, paths: event == "os.remove" and "being-made" in str(paths) and os.kill(os.getpid(), 9))
import rocmpin.__main__
"""


@pytest.fixture
def half_made(index):
    """The install was killed when the venv had its pip and its Python, and no `activate` yet."""
    index.add(wheel("c", "1"))
    subprocess.run([sys.executable, "-c", KILLED_BEFORE_THE_MARK_GOES, "install", "c", "-q", "--no-compile"])
    Path(".venv/bin/activate").unlink()
    assert Path(".venv/.rocmpin-install/being-made").exists()
    return Env(Path(".venv").absolute(), make=False)


@pytest.mark.slow
@pytest.mark.parametrize("is_finished", [True, False])
def test_a_venv_that_the_user_went_on_to_fill_is_kept(rocmpin, half_made, is_finished):
    if is_finished:
        run([sys.executable, "-m", "venv", "--without-pip", half_made.path])
    half_made.unpack(OLD["a"])
    notes = write(half_made.path / "notes.txt", "mine")
    result = rocmpin("install c")
    assert (result.status, f"Keeping {half_made.path}" in result.err) == (0, True)
    assert (notes.read_text(), half_made.versions["a"], half_made.versions["c"]) == ("mine", "1", "1")


@pytest.mark.slow
def test_a_venv_that_nobody_touched_is_made_again(rocmpin, half_made):
    assert rocmpin("install c").status == 0
    assert ((half_made.path / "bin/activate").exists(), "pip" in half_made.versions) == (True, True)


@pytest.mark.parametrize("ours", ["being-made", "leftover"])
def test_a_directory_is_not_ours_for_holding_our_work_directory(rocmpin, index, ours):
    index.add(wheel("c", "1"))
    write(Path("data/.rocmpin-install", ours))
    results = write(Path("data/lib/results.csv"), "1")
    result = rocmpin("install c --venv data")
    assert (result.status, "not a virtual environment" in result.err, results.exists()) == (2, True, True)


@pytest.mark.slow
@pytest.mark.parametrize("during", ["check_space", "run_transaction"])
def test_what_appears_during_an_install_that_fails_is_not_discarded(rocmpin, index, monkeypatch, during):
    index.add(wheel("c", "1", files={"c-1.data/data/pyvenv.cfg": ""}))  # refused at the last step
    step, notes = getattr(apply, during), Path(".venv/notes.txt")

    def interfering(*arguments, **options):
        write(notes, "mine")
        return step(*arguments, **options)

    monkeypatch.setattr(apply, during, interfering)
    assert (rocmpin("install c").status, notes.exists()) == (3, True)
