"""No file that rocmpin did not write is replaced or deleted, and no package goes because a lock is damaged."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from support.hosts import UV, write
from support.projects import project
from support.wheels import wheel

MINE = wheel("a", "1", files={"a/patched.py": ""})


@pytest.fixture(autouse=True)
def packages(index):
    index.add(wheel("a", "1"), wheel("app", "1", ["base"]), wheel("base", "2.10"))
    return index


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("requirements.txt", "a==1  # the one that works\n"),
        ("requirements.txt", "# I got these via a colleague\na==1\n"),
        ("environment.yml", "dependencies:\n  - python=3.11\n"),
        ("train.py", "print('hello')\n"),
        ("config.json", "{}"),
        ("constraints.txt", "a<2\n"),
        ("uv.lock", "version = 1\n"),
        ("pylock.toml", "# notes\n"),
        ("pyproject.toml", "[tool.black]\n"),
    ],
)
def test_only_a_lock_is_overwritten(rocmpin, name, text):
    outcome = rocmpin("lock a -o", write(Path(name), text))
    assert (outcome.status, Path(name).read_text()) == (2, text)
    assert "would be overwritten\nhint: " in outcome.err


@pytest.mark.parametrize("command", ["compile", "compile --no-header", "compile --generate-hashes", None])
def test_an_empty_file_or_a_compiled_one_is_overwritten(rocmpin, packages, command):
    write(Path("out.txt"), "\n")
    write(Path("in.txt"), "app")
    if command:
        options = ["in.txt", "-o", "out.txt", "--python", sys.executable, "--index-url", packages.simple]
        subprocess.run([UV, "pip", *command.split(), *options], check=True, capture_output=True)
    assert rocmpin("lock -r in.txt -o out.txt").status == 0
    assert Path("out.txt").read_text().startswith("# rocmpin lock")


@pytest.mark.parametrize("asked", ["-r base.txt", "-r includes.in", "-r limits.in", "a -c link.txt", "a"])
def test_an_input_is_not_overwritten_even_if_it_is_a_lock(rocmpin, monkeypatch, asked):
    assert rocmpin("lock app -o base.txt").status == 0
    before = Path("base.txt").read_text()
    write(Path("includes.in"), "a\n-r deep/more.in")
    write(Path("deep/more.in"), "-r ../base.txt")
    write(Path("limits.in"), "a\n-c base.txt")
    os.link("base.txt", "link.txt")
    if asked == "a":
        monkeypatch.setenv("PIP_CONSTRAINT", "base.txt")
    outcome = rocmpin(f"lock {asked} -o base.txt")
    assert (outcome.status, "is an input too" in outcome.err, Path("base.txt").read_text()) == (2, True, before)


def test_a_project_with_our_block_merged_in_is_not_overwritten(rocmpin):
    assert [rocmpin("lock a -o pyproject.toml").status for _ in range(2)] == [0, 0]
    merged = write(Path("pyproject.toml"), Path("pyproject.toml").read_text() + "\n[tool.ruff]\n").read_text()
    assert (rocmpin("lock a -o pyproject.toml").status, Path("pyproject.toml").read_text()) == (2, merged)


@pytest.mark.slow
def test_a_download_does_not_replace_another_wheel_of_the_name(rocmpin):
    path = MINE.save(Path("house"))
    outcome = rocmpin("download a app -d house")
    assert (outcome.status, os.listdir("house"), path.read_bytes()) == (2, [path.name], MINE.data)
    assert f"{path} is not a file that rocmpin wrote" in outcome.err


@pytest.mark.parametrize("whose", ["there before", "the source", "changed since", "of another tag"])
def test_a_download_deletes_only_what_it_wrote(rocmpin, whose):
    files = {
        "there before": wheel("a", "1"),
        "the source": wheel("a", "2"),
        "of another tag": wheel("a", "1", tag="py2-none-any"),
    }
    file = files.get(whose, MINE)
    if whose != "changed since":
        file.save(Path("house"))
    options = "--find-links house" if whose == "the source" else ""
    for _ in range(2):
        assert rocmpin(f"download a app -d house {options}").status == 0
    path = file.save(Path("house"))
    assert rocmpin("download base -d house").status == 0
    assert sorted(os.listdir("house")) == [path.name, "base-2.10-py3-none-any.whl", "requirements.txt"]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["lock.txt", "pylock.toml", "lock.json"])
def test_no_part_of_a_lock_passes_for_the_whole(rocmpin, env, name):
    assert rocmpin(f"lock a app -o {name}").status == rocmpin("sync", name).status == 0
    text, before = Path(name).read_text().rstrip(), env.snapshot()
    line_ends = [end for end in range(len(text)) if text[end] == "\n"]
    for end in [*line_ends, text.index("2.10") + 3]:
        write(Path(name), text[:end])
        assert (rocmpin("sync", name).status, env.snapshot()) == (2, before), text[:end]


def test_a_lock_that_was_cut_off_is_named_wherever_it_is_read(rocmpin):
    assert rocmpin("lock a app -o lock.txt").status == 0
    whole = Path("lock.txt").read_text()
    write(Path("lock.txt"), whole.partition("base==")[0])
    write(Path("more.txt"), "-r lock.txt")
    for line in ("install -r lock.txt", "install -r more.txt", "audit lock.txt", "lock -o lock.txt"):
        assert "lock.txt: is cut off" in rocmpin(line).err
    assert (rocmpin("lock --upgrade -o lock.txt").status, Path("lock.txt").read_text()) == (0, whole)


def test_a_lock_with_no_last_line_is_still_current_and_shows_a_cut_by_its_notes(rocmpin, packages, env):
    packages.add(wheel("z", "1", ["a"]))
    assert rocmpin("lock z -o lock.txt").status == 0
    older = "".join(line for line in Path("lock.txt").read_text().splitlines(True) if "end of lock" not in line)
    write(Path("lock.txt"), older)
    assert rocmpin("lock --check").status == rocmpin("sync lock.txt").status == 0
    for first_lost in ("a==1", "z==1"):
        write(Path("lock.txt"), older.partition(first_lost)[0])
        assert ("may have been cut off" in rocmpin("sync lock.txt").err, env.versions) == (True, {"a": "1", "z": "1"})


@pytest.mark.slow
def test_sync_keeps_the_project_of_a_uv_lock(rocmpin, packages, env):
    project(".", "demo", ["a"])
    env.uv("lock", "--default-index", packages.simple)
    assert rocmpin("install -e . app").status == rocmpin("sync uv.lock").status == 0
    assert env.versions == {"a": "1", "demo": "1.0"}


@pytest.mark.slow
def test_sync_keeps_the_project_beside_a_poetry_lock(rocmpin, env):
    project(".", "demo", ["a"])
    file = wheel("a", "1")
    files = f'files = [{{ file = "{file.filename}", hash = "sha256:{file.sha256}" }}]'
    write(Path("poetry.lock"), f'[metadata]\ncontent-hash = ""\n[[package]]\nname = "a"\nversion = "1"\n{files}')
    assert rocmpin("install -e . app").status == rocmpin("sync poetry.lock").status == 0
    assert env.versions == {"a": "1", "demo": "1.0"}
