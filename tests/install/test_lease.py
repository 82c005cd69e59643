"""A lock file that was left behind, and an install that is suspended until another takes over."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from rocmpin.install import lease
from rocmpin.install.journal import Journal
from rocmpin.progress import Progress
from support.hosts import Env, write
from support.wheels import wheel

LEASE_SECONDS = 0.3
# Runs rocmpin, which stops as at Ctrl-Z just before the Nth audit event of a kind whose arguments hold some text.
SUSPENDED_RUN = f"""
import os, signal, sys
from rocmpin.cli import run
from rocmpin.install import lease
lease.LEASE_SECONDS = {LEASE_SECONDS}
kind, text, countdown = sys.argv.pop(1), sys.argv.pop(1), int(sys.argv.pop(1))
def suspend(event, arguments):
    global countdown
    if event == kind and text in str(arguments):
        countdown -= 1
        if countdown == -1:
            os.kill(os.getpid(), signal.SIGSTOP)
sys.addaudithook(suspend)
run()
"""
MOMENTS = {
    "before unpacking": ("os.mkdir", "/draft-", 0),
    "while staging": ("open", "/.rocmpin.json.", 0),
    "before the journal": ("os.mkdir", "/backup", 0),
    "at the first rename": ("os.rename", "/backup/0", 0),
    "between the renames": ("os.rename", "/backup/1", 0),
    "before the commit": ("os.remove", "/journal.json", 0),
}


@pytest.fixture(autouse=True)
def packages(index, monkeypatch):
    monkeypatch.setattr(lease, "LEASE_SECONDS", LEASE_SECONDS)
    for version in "123":
        index.add(wheel("a", version, files={"a/__init__.py": version, f"a/only{version}.py": ""}))


@pytest.fixture
def suspend():
    """Starts a command line, and returns its process once that has stopped."""
    processes = []

    def start(moment, line):
        command = [sys.executable, "-c", SUSPENDED_RUN, *map(str, moment), *line.split(), "-q", "--no-compile"]
        processes.append(process := subprocess.Popen(command, stderr=subprocess.PIPE, text=True))
        assert os.WIFSTOPPED(os.waitpid(process.pid, os.WUNTRACED)[1]), process.stderr.read()
        return process

    yield start
    for process in processes:
        with process:
            process.kill()


def resume(process):
    process.send_signal(signal.SIGCONT)
    error = process.communicate()[1]
    return process.returncode, "has lost its lease" in error


@pytest.mark.slow
@pytest.mark.parametrize("contents", ["", "\0" * 80, "half a rec"], ids=["empty", "zeros", "cut"])
def test_a_lock_file_with_no_holder_in_it_is_taken_over(rocmpin, env, monkeypatch, contents):
    monkeypatch.setattr(lease, "EMPTY_SECONDS", 0.1)
    lock = write(env.path / lease.LOCK_FILE, contents)
    result = rocmpin("install a")
    assert (result.status, str(lock) in result.err, env.versions, lock.exists()) == (0, True, {"a": "3"}, False)


def test_a_lock_file_that_cannot_be_used_is_named(rocmpin, env):
    (env.path / lease.LOCK_FILE).mkdir()
    result = rocmpin("install a")
    assert (result.status, lease.LOCK_FILE in result.err) == (3, True)


@pytest.mark.slow
@pytest.mark.parametrize("moment", MOMENTS.values(), ids=MOMENTS)
def test_an_install_that_has_lost_its_lease_changes_nothing(rocmpin, env, suspend, moment):
    rocmpin("install a==1")
    first = suspend(moment, "install a==2")
    assert rocmpin("install a==3 --no-compile").status == 0
    after_the_second = env.snapshot()
    assert (resume(first), env.snapshot()) == ((3, True), after_the_second)
    assert (env.versions, sorted(os.listdir(env.site / "a"))) == ({"a": "3"}, ["__init__.py", "only3.py"])


@pytest.mark.slow
@pytest.mark.parametrize("moment", [("os.mkdir", "/seeds/", 0), ("os.mkdir", "/stage/", 0)], ids=["pip", "staging"])
def test_it_does_not_discard_the_venv_that_it_began(rocmpin, suspend, moment):
    first = suspend(moment, "install a==2")
    assert rocmpin("install a==3 --no-compile").status == 0
    env = Env(Path(".venv"), make=False)
    after_the_second = env.snapshot()
    assert (resume(first), env.snapshot()) == ((3, True), after_the_second)


@pytest.mark.slow
def test_it_leaves_the_swap_of_the_install_that_took_over_alone(rocmpin, env, suspend):
    rocmpin("install a==1")
    first = suspend(MOMENTS["while staging"], "install a==2")
    second = suspend(MOMENTS["between the renames"], "install a==3")
    assert (resume(first), Journal(env.path).unfinished) == ((3, True), True)
    assert (resume(second), env.versions) == ((0, False), {"a": "3"})


@pytest.mark.slow
def test_a_stage_that_is_still_whole_is_not_swapped_in_either(rocmpin, env, suspend):
    rocmpin("install a==1")
    before, first = env.snapshot(), suspend(MOMENTS["before the journal"], "install a==2")
    with lease.lease_on(env.path, Progress()):
        assert resume(first) == (3, True)
    assert env.snapshot() == before


@pytest.mark.slow
def test_a_recovery_that_has_lost_its_lease_stops_too(rocmpin, env, suspend):
    rocmpin("install a==1")
    killed = suspend(MOMENTS["before the commit"], "install a==2")
    killed.kill()
    killed.wait()
    recovering = suspend(("open", "only2.py", 0), "install a==1")
    assert rocmpin("install a==2 --no-compile").status == 0
    after_the_second = env.snapshot()
    assert (resume(recovering), env.snapshot()) == ((3, True), after_the_second)


def test_a_suspended_install_goes_on_if_nobody_took_over(env, suspend):
    assert (resume(suspend(MOMENTS["while staging"], "install a==2")), env.versions) == ((0, False), {"a": "2"})
