"""Lost files are noticed and put back, and an edit is undone only on request."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import rocmpin as api
from rocmpin.host import installed
from support.hosts import run, write
from support.projects import project
from support.wheels import wheel

FILES = {
    "a/__init__.py": "def main(): print('ran')",
    "a/edited.py": "value = 1",
    "a/sub/module.py": "value = 2",
    "a/py.typed": "",
    "a-1.data/data/share/a/table": "rows",
}
A = wheel("a", "1", ["b"], files=FILES, entry_points="tool = a:main")
B = wheel("b", "1")
COMMANDS = ["install a", "sync lock.txt"]
LOSSES = {
    "its directory": lambda env: shutil.rmtree(env.site / "a"),
    "a module": lambda env: (env.site / "a/sub/module.py").unlink(),
    "an emptied module": lambda env: write(env.site / "a/sub/module.py"),
    "an empty file": lambda env: (env.site / "a/py.typed").unlink(),
    "a script": lambda env: write(env.path / "bin/tool"),
    "data": lambda env: shutil.rmtree(env.path / "share"),
    "of a dependency": lambda env: shutil.rmtree(env.site / "b"),
    "RECORD": lambda env: (env.site / "a-1.dist-info/RECORD").unlink(),
    "an emptied RECORD": lambda env: write(env.site / "a-1.dist-info/RECORD"),
    "METADATA": lambda env: (env.site / "a-1.dist-info/METADATA").unlink(),
    "all emptied": lambda env: [write(path) for path in env.site.rglob("*") if path.is_file()],
}


@pytest.fixture
def whole(rocmpin, index, env):
    """Installs a and b with a command, and returns how the environment is then."""
    index.add(A, B)
    rocmpin("lock a -o lock.txt")

    def install(command="install a"):
        assert rocmpin(command).status == 0
        return env.snapshot()

    return install


def damage_found(rocmpin):
    findings = rocmpin("doctor --format json").json["findings"]
    return {finding["severity"] for finding in findings if finding["rule"] == "files-damaged"}


@pytest.mark.slow
@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize("lose", LOSSES.values(), ids=LOSSES)
def test_lost_files_are_noticed_and_put_back(rocmpin, whole, env, command, lose):
    before = whole(command)
    lose(env)
    assert damage_found(rocmpin) == {"error"}
    result = rocmpin(command)
    assert (result.status, env.snapshot(), damage_found(rocmpin)) == (0, before, set()), result.err
    assert "Nothing to do" in rocmpin(command).out


def test_a_repair_is_told_and_needs_no_network(rocmpin, whole, env, index):
    before = whole()
    LOSSES["a module"](env)
    assert rocmpin("install a --dry-run --format json").json["repair"] == ["a"]
    index.requests.clear()
    out = rocmpin("install a").out
    assert ("(puts back lost files)" in out, "Put back the lost files of 1 package" in out) == (True, True)
    assert (env.snapshot(), index.requests) == (before, [])


def test_looking_for_lost_files_reads_none(rocmpin, whole, monkeypatch):
    whole()
    monkeypatch.setattr(installed, "sha256_of", lambda path: pytest.fail(f"read {path}"))
    assert "Nothing to do" in rocmpin("install a").out


def edit(env):
    write(env.site / "a/edited.py", "value = 7")  # at the same size
    write(env.site / "a/__init__.py", "def main(): print('patched')")
    write(env.site / "a/notes.txt", "mine")
    (env.site / "a/py.typed").chmod(0o600)
    with open(env.site / "a-1.dist-info/METADATA", "a") as stream:
        stream.write("Summary: edited\n")
    return env.snapshot()


@pytest.mark.slow
@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize("loss", ["a module", "an emptied module", "a script"])
def test_edits_outlast_an_install_and_a_repair(rocmpin, whole, env, command, loss):
    whole(command)
    edited = edit(env)
    assert ("Nothing to do" in rocmpin(command).out, damage_found(rocmpin)) == (True, {"warning"})
    LOSSES[loss](env)
    assert (rocmpin(command).status, env.snapshot()) == (0, edited)
    assert (run([env.path / "bin/tool"]), (env.site / "a/py.typed").stat().st_mode & 0o777) == ("patched\n", 0o600)


@pytest.mark.parametrize("loss", ["RECORD", "METADATA"])
def test_an_edit_outlasts_the_loss_of_metadata(rocmpin, whole, env, loss):
    whole()
    write(env.site / "a/edited.py", "mine")
    edited = env.snapshot()
    LOSSES[loss](env)
    assert (rocmpin("install a").status, env.snapshot()) == (0, edited)


def test_a_directory_that_the_user_has_linked_in_is_left_alone(rocmpin, whole, env, tmp_path):
    whole()
    checkout = write(tmp_path / "checkout/renamed.py").parent
    shutil.rmtree(env.site / "a/sub")
    (env.site / "a/sub").symlink_to(checkout)
    linked = env.snapshot()
    assert "Nothing to do" in rocmpin("install a").out
    (env.site / "a/edited.py").unlink()
    assert (rocmpin("install a").status, env.snapshot(), os.listdir(checkout)) == (0, linked, ["renamed.py"])


@pytest.mark.parametrize("replacement", [None, "the host's runtime"], ids=["removed", "replaced"])
def test_the_fix_for_wsl_outlasts_a_repair(rocmpin, index, env, sysroot, replacement):
    write(sysroot / "dev/dxg")
    index.add(wheel("a", "1", files={"a/__init__.py": "1", "a/lib/libhsa-runtime64.so": "bundled"}))
    rocmpin("install a")
    runtime = env.site / "a/lib/libhsa-runtime64.so"
    runtime.unlink()
    if replacement:
        write(runtime, replacement)
    fixed = env.snapshot()
    assert "Nothing to do" in rocmpin("install a").out
    (env.site / "a/__init__.py").unlink()
    assert (rocmpin("install a").status, env.snapshot()) == (0, fixed)


def test_an_edit_to_a_gpu_package_stays_too(rocmpin, replica, env):
    rocmpin("install torch --rocm 6.3 --no-compile")
    edited = write(env.site / "triton/__init__.py", "# patched, and of another size")
    assert ("Nothing to do" in rocmpin("install torch").out, "patched" in edited.read_text()) == (True, True)


def test_a_shared_file_that_one_package_has_empty_is_not_lost(rocmpin, index, env):
    index.add(wheel("a", "1", files={"ns/__init__.py": "# a"}), wheel("b", "1", files={"ns/__init__.py": ""}))
    rocmpin("install a")
    rocmpin("install b")
    assert "Nothing to do" in rocmpin("install a b").out
    assert "error" not in damage_found(rocmpin)


@pytest.mark.slow
def test_what_pip_installed_is_repaired_from_the_same_wheel(rocmpin, index, env):
    index.add(A, B)
    env.pip("install", "a")
    write(env.site / "a/edited.py", "mine")
    LOSSES["a module"](env)
    assert rocmpin("install a").status == 0
    assert [(env.site / name).read_text() for name in ("a/edited.py", "a/sub/module.py")] == ["mine", "value = 2"]
    assert run([env.path / "bin/tool"]) == "ran\n"


@pytest.mark.parametrize("source", ["a namesake", "nowhere", "a wheel that is gone"])
def test_no_other_build_supplies_the_lost_files(rocmpin, index, env, source):
    own = wheel("b", "1", files={"b/__init__.py": "private", "b/lost.py": "private"})
    if source == "a wheel that is gone":
        rocmpin("install", own.save(Path("wheels").absolute()))
        shutil.rmtree("wheels")
    else:
        env.unpack(own)
    index.add(A, *([] if source == "nowhere" else [wheel("b", "1", files={"b/__init__.py": "", "b/lost.py": "other"})]))
    (env.site / "b/lost.py").unlink()
    finding = rocmpin("install a --format json").finding("files-damaged")
    assert (finding["severity"], "b/lost.py" in finding["message"], "wheel" in finding["fix"]) == (
        "warning",
        True,
        True,
    )
    assert (env.versions, (env.site / "b/lost.py").exists()) == ({"a": "1", "b": "1"}, False)


KILLED_RUN = """
import os, signal, sys
from rocmpin.cli import run
countdown = int(sys.argv.pop(1))
def kill(event, arguments):
    global countdown
    if event in ("os.rename", "os.remove") and os.path.exists(".venv/.rocmpin-install/journal.json"):
        countdown -= 1
        if countdown == -1:
            os.kill(os.getpid(), signal.SIGKILL)
sys.addaudithook(kill)
run()
"""


@pytest.mark.slow
def test_a_repair_can_be_killed_at_every_step(rocmpin, whole, env):
    whole("install a --no-compile")
    write(env.site / "a/edited.py", "mine")
    edited = env.snapshot()
    for step in range(100):
        shutil.rmtree(env.site / "a/sub")
        write(env.site / "a/__init__.py")
        done = subprocess.run([sys.executable, "-c", KILLED_RUN, str(step), "install", "a", "--no-compile", "-q"])
        result = rocmpin("install a --no-compile")
        assert (result.status, env.snapshot()) == (0, edited), result.err
        if done.returncode != -signal.SIGKILL:
            break
    assert step > 5


# On request


@pytest.mark.slow
@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize(("option", "names"), [("--reinstall", ["a", "b"]), ("--reinstall-package A", ["a"])])
def test_reinstall_undoes_edits_and_keeps_the_versions(rocmpin, whole, index, env, command, option, names):
    before = whole(command)
    index.add(wheel("a", "2"), wheel("b", "2"))
    edit(env)
    (env.site / "a/notes.txt").unlink()
    assert rocmpin(f"{command} {option} --dry-run").out.count("(reinstalls)") == len(names)
    added = rocmpin(f"{command} {option} --refresh --format json").json["add"]
    assert (sorted(package["name"] for package in added), env.snapshot()) == (names, before)


def test_reinstall_through_the_api(whole, env):
    whole()
    reports = [
        api.install_requirements(api.Wanted(["a"], reinstall_packages=["b"])),
        api.sync_lock("lock.txt", reinstall_packages=["a"]),
        api.sync_lock("lock.txt", reinstall=True),
    ]
    assert [sorted(dist.name for dist in report.added) for report in reports] == [["b"], ["a"], ["a", "b"]]


def test_reinstall_unshares_an_environment(rocmpin, whole, env):
    whole("install a --link-mode hardlink")
    assert (env.site / "a/edited.py").stat().st_nlink == 2
    rocmpin("install a --reinstall")
    assert {path.stat().st_nlink for path in env.site.rglob("*") if path.is_file()} == {1}


def test_a_name_that_would_not_be_reinstalled_is_bad_usage(rocmpin, whole):
    whole()
    result = rocmpin("install b --reinstall-package a")
    assert (result.status, "--reinstall-package names a" in result.err) == (2, True)


@pytest.mark.slow
@pytest.mark.parametrize(("line", "lost"), [("./tool", "tool.py"), ("-e ./tool", "tool.pth")])
def test_a_project_is_repaired_and_reinstalled_too(rocmpin, index, env, line, lost):
    project("tool", "tool")
    index.add(wheel("user", "1", ["tool"]))
    rocmpin(f"install {line}")
    (env.site / lost).unlink()
    assert "files-damaged" in rocmpin("install user --format json").rules("warning"), "it is not built unasked"
    assert rocmpin(f"install {line} --format json").json["repair"] == ["tool"]
    assert run([env.path / "bin/tool"]) == "ran\n"
    write(env.site / lost, "# edited")
    assert (rocmpin("install user --reinstall").status, run([env.path / "bin/tool"])) == (0, "ran\n")
