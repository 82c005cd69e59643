"""Git checkouts in the cache: large files, damage, and what git itself writes down."""

import os
import shutil
from pathlib import Path

import pytest

from support.hosts import write
from support.projects import commit, git, project
from support.server import Reply, Server

TOKEN = "s3cr3t-t0k3n"
DAMAGE = {
    "a file is gone": lambda checkout: (checkout / "src/other.py").unlink(),
    "the project's file is gone": lambda checkout: (checkout / "pyproject.toml").unlink(),
    "a file is changed": lambda checkout: write(checkout / "src/other.py", "VALUE = 6"),
    "git's objects are gone": lambda checkout: shutil.rmtree(checkout / ".git/objects"),
    "all files are gone": lambda checkout: [path.unlink() for path in checkout.rglob("*") if path.is_file()],
}


@pytest.fixture
def tool(tmp_path, index):
    directory = project(tmp_path / "tool", "tool")
    write(directory / "src/other.py", "VALUE = 5")
    return directory


def cached_checkout(tmp_path):
    (checkout,) = tmp_path.glob("cache/*/checkouts/*")
    return checkout


@pytest.mark.slow
@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_checkout_is_cloned_again(rocmpin, tool, env, tmp_path, damage):
    url = f"git+{tool.as_uri()}@{commit(tool)}"
    assert rocmpin("lock", url).status == 0
    assert "Cloning" not in rocmpin("lock", url).err
    DAMAGE[damage](cached_checkout(tmp_path))
    outcome = rocmpin("install", url)
    assert (outcome.status, "Cloning" in outcome.err, env.evaluate("other.VALUE", "other")) == (0, True, "5")


@pytest.mark.slow
def test_a_build_leaves_the_cached_checkout_as_it_was(rocmpin, tool, env, tmp_path):
    write(tool / "backend.py", f"open('litter', 'w')\n{(tool / 'backend.py').read_text()}")
    url = f"git+{tool.as_uri()}@{commit(tool)}"
    assert rocmpin("install", url).status == 0
    assert not (cached_checkout(tmp_path) / "litter").exists()
    assert "Cloning" not in rocmpin("lock", url).err


@pytest.fixture
def with_large_file(tool):
    """`other.py` is in Git LFS, which the user has never set up."""
    if not shutil.which("git-lfs"):
        pytest.skip("git-lfs is not installed")
    git(tool, "init", "--quiet", "--initial-branch=main")
    git(tool, "lfs", "install", "--local")
    git(tool, "lfs", "track", "src/other.py")
    commit(tool)
    return f'[tool.uv.sources]\ntool = {{ git = "{tool.as_uri()}", lfs = LFS }}'


@pytest.mark.slow
def test_large_files_are_fetched_where_a_source_asks_for_them(rocmpin, with_large_file, env, monkeypatch, tmp_path):
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    project(".", "demo", ["tool"], more=with_large_file.replace("LFS", "false"))
    assert rocmpin("install").status == 0
    assert "oid sha256:" in (env.site / "other.py").read_text()

    project(".", "demo", ["tool"], more=with_large_file.replace("LFS", "true"))
    assert rocmpin("install").status == 0
    assert env.evaluate("other.VALUE", "other") == "5"
    assert "Nothing to do" in rocmpin("install").out

    assert rocmpin("lock -o lock.txt").status == 0
    assert Path("lock.txt").read_text().startswith("# rocmpin lock, format 3\n")
    shutil.rmtree(tmp_path / "cache")
    assert rocmpin("sync lock.txt --venv other").status == 0
    assert next(Path("other").rglob("other.py")).read_text() == "VALUE = 5"


def test_large_files_need_git_lfs(rocmpin, tool, monkeypatch, tmp_path):
    commit(tool)
    write(tmp_path / "bin/git-lfs", "#!/bin/sh\nexit 127").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}{os.pathsep}{os.environ['PATH']}")
    outcome = rocmpin(f"lock git+{tool.as_uri()}#lfs=true")
    assert (outcome.status, "Git LFS is not installed" in outcome.err) == (3, True)


@pytest.mark.slow
@pytest.mark.parametrize("written", ["${TOKEN}", TOKEN])
def test_git_leaves_no_token_in_the_cache(rocmpin, tool, env, monkeypatch, tmp_path, written):
    part = project(tmp_path / "part", "part")
    commit(part)
    commit(tool)
    git(tool, "-c", "protocol.file.allow=always", "submodule", "add", "--quiet", "../part", "part")
    commit(tool)
    server = Server()
    for directory in (tool, part):  # git's "dumb" protocol needs only a repository's files
        git(directory, "update-server-info")
        for path in filter(Path.is_file, (directory / ".git").rglob("*")):
            server.routes[f"/{TOKEN}/{directory.name}/{path.relative_to(directory / '.git')}"] = Reply(
                path.read_bytes()
            )
    monkeypatch.setenv("TOKEN", TOKEN)
    outcomes = [rocmpin(f"{line} git+{server.url}/{written}/tool -vv") for line in ("lock -o lock.txt", "install")]
    server.close()
    assert [outcome.status for outcome in outcomes] == [0, 0], outcomes
    assert (cached_checkout(tmp_path) / "part/src/part.py").exists()
    files = [path for path in tmp_path.rglob("*") if path.is_file() and not path.is_symlink()]
    assert [path for path in files if TOKEN.encode() in path.read_bytes()] == []
    assert TOKEN not in str(outcomes)
