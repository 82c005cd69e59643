"""Directories, editable directories, workspaces and git URLs, in `lock`, `install` and `download`."""

import json
import os
import shutil
import sys
from pathlib import Path

import pytest

from rocmpin.model import SourceTree, TreeKind
from support.hosts import UV, Env, run, write
from support.projects import BACKEND, commit, git, project
from support.wheels import wheel

HASH = "a" * 40
WITH_MODES = """
import zipfile

build_without_modes = build_wheel

def build_wheel(directory, config_settings=None, metadata_directory=None):
    name = build_without_modes(directory)
    with zipfile.ZipFile(f"{directory}/{name}") as old:
        members = [(member, old.read(member)) for member in old.infolist()]
    with zipfile.ZipFile(f"{directory}/{name}", "w") as new:
        for member, data in members:
            if member.filename.endswith(".py"):
                member.external_attr = os.stat(f"src/{member.filename}").st_mode << 16
            new.writestr(member, data)
    return name
"""


@pytest.fixture
def packages(index):
    index.add(wheel("a", "1"), wheel("b", "1"), wheel("lib", "9"))
    return index


@pytest.fixture
def tool(tmp_path):
    """A repository, and its URL."""
    directory = project(tmp_path / "tool", "tool", ["b"])
    commit(directory)
    return directory, f"git+{directory.as_uri()}"


def direct_url(env, name):
    return json.loads(next(env.site.glob(f"{name}-*.dist-info/direct_url.json")).read_text())


@pytest.mark.parametrize(
    ("url", "address", "revision", "subdirectory", "pinned"),
    [
        ("git+ssh://git@host/r.git", "git+ssh://git@host/r.git", None, None, None),
        ("git+ssh://git@host/r@fix/x#egg=r&subdirectory=py", "git+ssh://git@host/r", "fix/x", "py", None),
        (f"git+https://host/r@{HASH}", "git+https://host/r", HASH, None, HASH),
        (f"git+https://host/r?subdirectory=a%2Fb&tag=v1#{HASH}", "git+https://host/r", "v1", "a/b", HASH),
    ],
)
def test_git_urls(url, address, revision, subdirectory, pinned):
    assert SourceTree.at(url) == SourceTree(TreeKind.CHECKOUT, address, revision, subdirectory, pinned)


def test_static_metadata_runs_no_code(rocmpin, packages):
    write(project(".", "demo", ["a"], extras={"more": ["b"]}) / "broken")
    assert rocmpin("lock . --format json").versions == {"a": "1", "demo": "1.0"}
    assert rocmpin("lock .[more] --format json").versions == {"a": "1", "b": "1", "demo": "1.0"}


@pytest.mark.slow
def test_a_directory_is_installed_with_its_extras(rocmpin, packages, env):
    directory = project("demo", "demo", ["a"], extras={"more": ["b"]}, static=False)
    assert rocmpin("install ./demo[more]").status == 0
    assert env.versions == {"a": "1", "b": "1", "demo": "1.0"}
    assert direct_url(env, "demo") == {"url": directory.as_uri(), "dir_info": {}}
    before = env.snapshot()
    assert "Nothing to do" in rocmpin("install ./demo[more]").out
    assert env.snapshot() == before


@pytest.mark.slow
@pytest.mark.parametrize("place", ["demo/source", "demo/.hidden", "demo/build", "elsewhere"])
def test_a_directory_is_built_from_what_it_reads_now(rocmpin, packages, env, tmp_path, place):
    directory = project("demo", "demo")
    source = (directory / "src").rename(tmp_path / "moved").rename(Path(place).absolute())
    (directory / "src").symlink_to(source)
    rocmpin("install ./demo")
    write(source / "demo.py", "VALUE = 2")
    other = Env(tmp_path / "other")
    assert (rocmpin("install ./demo").status, rocmpin(f"install ./demo --venv {other.path}").status) == (0, 0)
    assert [one.evaluate("demo.VALUE", "demo") for one in (env, other)] == ["2", "2"]


@pytest.mark.slow
def test_a_file_that_became_executable_is_installed_again(rocmpin, packages, env):
    directory = project("demo", "demo")
    script = directory / "src/demo.py"
    write(directory / "backend.py", BACKEND + WITH_MODES)
    rocmpin("install ./demo")
    assert not os.access(env.site / "demo.py", os.X_OK)
    script.chmod(0o755)
    assert rocmpin("install ./demo").status == 0
    assert os.access(env.site / "demo.py", os.X_OK)


@pytest.mark.slow
def test_an_editable_directory_that_is_too_large_to_look_at_is_built_again(rocmpin, packages, env, monkeypatch):
    monkeypatch.setattr("rocmpin.index.build.static_metadata._MOST_FILES", 2)
    project("demo", "demo")
    assert [rocmpin("install -e ./demo --format json").json["outcome"] for _ in range(2)] == ["installed"] * 2


@pytest.mark.slow
def test_reinstall_package_builds_a_checkout_again(rocmpin, packages, env, tool):
    rocmpin(f"install {tool[1]}")
    assert "Building" not in rocmpin(f"install {tool[1]} --reinstall").err
    assert "Building" in rocmpin(f"install {tool[1]} --reinstall-package tool").err


@pytest.mark.slow
def test_an_editable_install_is_as_pip_leaves_it(rocmpin, packages, env, tmp_path):
    directory = project(".", "demo", ["a"])
    assert rocmpin("install -e .").status == 0
    other = Env(tmp_path / "other")
    other.pip("install", "-e", ".")
    assert env.pip("freeze") == other.pip("freeze")
    assert direct_url(env, "demo") == direct_url(other, "demo")
    assert run([env.path / "bin/demo"]) == "ran\n"

    write(directory / "src/demo.py", "VALUE = 22")
    assert "Nothing to do" in rocmpin("install -e .").out
    assert env.evaluate("demo.VALUE", "demo") == "22"
    project(".", "demo", ["a", "b"])
    assert rocmpin("install -e .").status == 0
    assert "Requires-Dist: b" in (env.site / "demo-1.0.dist-info/METADATA").read_text()


@pytest.mark.slow
@pytest.mark.parametrize(("asked", "static"), [("-e .", True), (".", True), (".", False)])
def test_a_failed_build_changes_nothing(rocmpin, packages, env, asked, static):
    write(project(".", "demo", ["a"], static=static) / "broken")
    before = env.snapshot()
    outcome = rocmpin(f"install {asked}")
    assert (outcome.status, env.snapshot()) == (3, before)
    assert "the compiler is on fire" in outcome.err


@pytest.mark.slow
def test_a_build_does_not_get_the_main_indexs_torch(rocmpin, index, env):
    index.add(wheel("torch", "2.8.0"), wheel("helper", "1", ["torch"]))
    project(".", "demo", build_requires=["torch"], static=False)
    assert "no ROCm was found" in rocmpin("install .").err
    project(".", "demo", build_requires=["torch"])
    assert "no ROCm was found" in rocmpin("install .").err
    project(".", "demo", build_requires=["helper"])
    assert (rocmpin("install .").status, env.versions, index.hits("torch-2.8.0")) == (3, {}, [])


@pytest.mark.slow
@pytest.mark.parametrize("directory", [".", "-e ."])
def test_a_directory_is_built_against_the_plans_torch(rocmpin, replica, env, tmp_path, directory):
    backend = project(".", "demo", ["torch"], build_requires=["torch"]) / "backend.py"
    record = f"open({str(tmp_path / 'seen')!r}, 'w').write(__import__('torch').BUILD)"
    write(backend, f"{record}\n{backend.read_text()}")
    assert rocmpin(f"install {directory} --rocm 6.3 --no-compile").status == 0
    assert ("+rocm6.3" in (tmp_path / "seen").read_text(), env.evaluate("demo.VALUE", "demo")) == (True, "1")


def test_what_cannot_be_had_is_named(rocmpin, packages, tool, monkeypatch):
    _, url = tool
    write(Path("empty/README"))
    assert "does not exist" in rocmpin("lock ./absent").err
    assert "neither a pyproject.toml nor a setup.py" in rocmpin("lock ./empty").err
    assert "has no branch, tag or commit nope" in rocmpin(f"lock {url}@nope").err
    assert "git ls-remote failed" in rocmpin(f"lock {url}-absent").err
    assert "its project is tool" in rocmpin("lock", f"other @ {url}").err
    monkeypatch.setenv("PATH", "")
    assert "needs git" in rocmpin(f"lock {url}").err


@pytest.mark.parametrize("upgrade", ["--upgrade", "-P tool"])
@pytest.mark.parametrize("name", ["", "tool@"])
def test_a_relock_keeps_the_commit(rocmpin, packages, tool, name, upgrade):
    directory, url = tool
    line, first = f"lock {name}{url}@main -o lock.txt --rocm 6.2", git(directory, "rev-parse", "HEAD")
    assert rocmpin(line).status == 0
    second = commit(project(directory, "tool", version="2.0"))
    assert rocmpin(line).status == 0
    assert first in Path("lock.txt").read_text()
    assert rocmpin(f"{line} {upgrade}").status == 0
    assert second in Path("lock.txt").read_text()


def test_tags_short_hashes_and_subdirectories(rocmpin, packages, tool):
    directory, url = tool
    first = git(directory, "rev-parse", "HEAD")
    git(directory, "tag", "--annotate", "v1", "--message", "One")
    project(directory / "sub", "inner")
    commit(project(directory, "tool", version="2.0"))
    for revision in ("v1", first[:8], first):
        assert rocmpin(f"lock {url}@{revision} --format json").json["lock"]["trees"][0]["commit"] == first
    assert rocmpin(f"lock {url}#subdirectory=sub --format json").versions == {"inner": "1.0"}


@pytest.mark.slow
def test_a_git_url_in_metadata(rocmpin, packages, tool, env, tmp_path):
    directory, url = tool
    packages.add(wheel("user", "1", [f"tool @ {url}@main"]))
    assert rocmpin("install user").status == 0
    other = Env(tmp_path / "other")
    other.pip("install", "user")
    assert (env.pip("freeze"), direct_url(env, "tool")) == (other.pip("freeze"), direct_url(other, "tool"))
    commit(project(directory, "tool", version="2.0"))
    assert "Nothing to do" in rocmpin("install user").out
    assert rocmpin("install user -P tool").status == 0
    assert env.versions["tool"] == "2.0"


@pytest.mark.slow
@pytest.mark.parametrize("asked", ["-e .", "-r pyproject.toml"])
def test_members_of_a_workspace(rocmpin, packages, env, asked):
    uv = '[tool.uv.workspace]\nmembers = ["libs/*"]\n[tool.uv.sources]\nlib = { workspace = true }'
    project(".", "demo", ["lib"], more=uv)
    project("libs/lib", "lib", ["deep"], more="[tool.uv.sources]\ndeep = { workspace = true }")
    deep = project("libs/deep", "deep", ["a"])
    assert rocmpin(f"install {asked}").status == 0
    assert (env.versions["lib"], env.versions["a"]) == ("1.0", "1")
    assert direct_url(env, "deep") == {"url": deep.as_uri(), "dir_info": {"editable": True}}


@pytest.mark.slow
def test_the_trees_of_a_uv_lock(rocmpin, packages, tool, env):
    directory, _ = tool
    sources = f'[tool.uv.sources]\nlib = {{ workspace = true }}\ntool = {{ git = "{directory.as_uri()}" }}'
    project(".", "demo", ["lib", "tool"], more=f'[tool.uv.workspace]\nmembers = ["lib"]\n{sources}')
    project("lib", "lib", ["a"])
    env.uv("lock", "--default-index", packages.simple, UV_NO_CONFIG="0")
    commit(project(directory, "tool", version="2.0"))
    assert rocmpin("install -r uv.lock").status == 0
    assert env.versions == {"a": "1", "b": "1", "lib": "1.0", "tool": "1.0"}


@pytest.mark.slow
@pytest.mark.parametrize("filename", ["lock.txt", "pylock.toml", "lock.json"])
def test_a_lock_installs_wherever_it_is_moved(rocmpin, packages, tool, tmp_path, monkeypatch, filename):
    project(".", "demo", ["a"])
    project("libs/lib", "lib")
    write(Path("requirements.in"), f"-e .\nlibs/lib\n{tool[1]}")
    assert rocmpin(f"lock -r requirements.in --rocm 6.2 -o {filename}").status == 0
    moved = Path(shutil.move(Path.cwd(), tmp_path / "moved"))
    monkeypatch.chdir(tmp_path)
    expected = {"a": "1", "b": "1", "demo": "1.0", "lib": "1.0", "tool": "1.0"}
    assert rocmpin(f"audit moved/{filename} --format json").versions == expected

    env = Env(tmp_path / "ours")
    assert rocmpin(f"install -r moved/{filename} --venv ours").status == 0
    assert env.versions == expected
    assert env.evaluate("demo.__file__", "demo") == str(moved / "src/demo.py")
    assert "Nothing to do" in rocmpin(f"install -r moved/{filename} --venv ours").out

    lines = (moved / filename).read_text().splitlines()
    commands = [line.removeprefix("#   ") for line in lines if line.startswith(("#   pip", "#   uv"))]
    assert len(commands) == (0 if filename.endswith(".json") else 2)
    for number, command in enumerate(commands):
        other = Env(tmp_path / f"other-{number}")
        tools = f'pip() {{ {sys.executable} -m pip --python {other.python} "$@"; }}; uv() {{ {UV} "$@"; }}'
        run(["sh", "-c", f"{tools}; {command}"], cwd=moved, VIRTUAL_ENV=str(other.path))
        assert other.versions == expected
        assert direct_url(other, "demo") == direct_url(env, "demo")


def test_only_a_lock_with_trees_has_the_newer_format(rocmpin, packages):
    project(".", "demo", ["a"])
    assert rocmpin("lock a").out.startswith("# rocmpin lock, format 1\n")
    text = rocmpin("lock .").out
    assert text.startswith("# rocmpin lock, format 2\n")
    write(Path("lock.txt"), text.replace('"path"', '"pth"'))
    assert "is damaged" in rocmpin("install -r lock.txt").err


@pytest.mark.slow
def test_a_wheelhouse_holds_built_wheels(rocmpin, packages, tool, env):
    directory = project("demo", "demo", ["a"])
    write(Path("requirements.in"), f"-e demo\n{tool[1]}")
    assert rocmpin("download -r requirements.in -d house").status == 0
    assert Path("house/requirements.txt").read_text().startswith("# rocmpin wheelhouse, format 1\n")
    shutil.rmtree(directory)
    shutil.rmtree(tool[0])
    assert rocmpin("install --wheelhouse house").status == 0
    assert env.versions == {"a": "1", "b": "1", "demo": "1.0", "tool": "1.0"}


def test_a_projects_framework_gets_its_rocm_build(rocmpin, replica):
    project(".", "demo", ["torch"])
    outcome = rocmpin("lock -e . --rocm 6.2 --python-version 3.11 --format json")
    assert "+rocm6.2" in outcome.versions["torch"]


def test_a_hash_on_a_directory_is_not_passed_over(rocmpin, packages):
    project(".", "demo")
    write(Path("requirements.in"), f". --hash=sha256:{'a' * 64}")
    assert "a hash is stated for demo" in rocmpin("lock -r requirements.in").err
