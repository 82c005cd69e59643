"""A fixed project gives the other platforms just what it gave them before, as the real uv resolves it."""

import json
import re
import subprocess
from pathlib import Path

import pytest

from support.audits import PT
from support.fixing import closed_mirror, on_mirror
from support.hosts import UV, write
from support.server import Index
from support.wheels import wheel

LINUX = "x86_64-manylinux_2_28"
OTHERS = ["macos", "windows", "aarch64-manylinux_2_28"]
PROJECT = '[project]\nname = "demo"\nversion = "0"\nrequires-python = ">=3.11"\n'
UV_TABLE = "[tool.uv]\npackage = false\n"


def project(*dependencies, more=UV_TABLE):
    return f"{PROJECT}dependencies = {json.dumps(dependencies)}\n{more}"


def index_row(name, url, setting="explicit = true"):
    return f'[[tool.uv.index]]\nname = "{name}"\nurl = "{url}"\n{setting}\n'


def source(row):
    return f"[tool.uv.sources]\ntorch = {row}\n"


@pytest.fixture
def uv(replica, monkeypatch):
    """Runs uv on a project. Unlike the replica's ROCm indexes, its main and CUDA ones have wheels for any platform."""
    monkeypatch.delenv("UV_NO_CONFIG")
    main, cuda = Index(), Index()
    main.add(*(wheel("torch", version, ["filelock"]) for version in ("2.3.1", "2.5.1")))
    main.add(wheel("torchvision", "0.20.1", ["torch==2.5.1"]), wheel("triton", "3.1.0"), wheel("filelock", "3.16.1"))
    main.add(wheel("numpy", "1.26.4"), wheel("numpy", "2.2.6"))
    cuda.add(wheel("torch", "2.5.1+cu121"))
    with closed_mirror(replica) as mirror:

        def run(text, *arguments):
            write(Path("pyproject.toml"), on_mirror(mirror, text.replace(f"{PT}/cu121", cuda.simple)))
            Path("uv.lock").unlink(missing_ok=True)
            command = [UV, *arguments, "--default-index", main.simple]
            done = subprocess.run(command, capture_output=True, text=True)
            if "no interpreter found" in done.stderr.lower():
                pytest.skip("uv needs a Python 3.11 to lock for it")
            assert done.returncode == 0, f"{text}\n{done.stderr}"
            return done.stdout

        yield run
    main.close()
    cuda.close()


def pins_on(uv, text, platform, extra):
    options = ["--python-platform", platform, "--python-version", "3.11", *(["--extra", extra] if extra else [])]
    return set(re.findall(r"(?m)^[\w-]+==\S+", uv(text, "pip", "compile", "pyproject.toml", *options)))


PROJECTS = {
    "a pin": (project("torch==2.5.1", "torchvision"), "6.2", "2.5.1+rocm6.2"),
    "a range": (project("torch>=2.4,<2.6 ; python_version >= '3.9' or os_name == 'nt'"), "6.2", "2.5.1+rocm6.2"),
    "another release": (project("torch==2.3.1", "numpy"), "5.7", "2.2.2+rocm5.7"),
    "a Triton": (project("torch==2.5.1", "triton==3.1.0 ; sys_platform == 'linux'"), "6.2", "2.5.1+rocm6.2"),
    "a CUDA source": (
        project("torch==2.5.1", more=source('{ index = "cuda" }') + index_row("cuda", f"{PT}/cu121")),
        "6.2",
        "2.5.1+rocm6.2",
    ),
    "a CUDA source off macOS": (
        project(
            "torch==2.5.1",
            more=source("""[{ index = "cuda", marker = "sys_platform != 'darwin'" }]""")
            + index_row("cuda", f"{PT}/cu121"),
        ),
        "6.2",
        "2.5.1+rocm6.2",
    ),
    "a CUDA index for all": (
        project("torch==2.5.1", more=index_row("cuda", f"{PT}/cu121", setting="")),
        "6.2",
        "2.5.1+rocm6.2",
    ),
    "an extra": (
        project("torch>=2.4,<2.6", more=f"[project.optional-dependencies]\nrocm = []\n{UV_TABLE}"),
        "6.2",
        "2.5.1+rocm6.2",
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", PROJECTS)
def test_other_platforms_get_what_they_got_before(rocmpin, uv, name):
    before, rocm, torch = PROJECTS[name]
    path, extra = write(Path("pyproject.toml"), before), "rocm" if "rocm = " in before else None
    assert rocmpin(f"audit pyproject.toml --fix --rocm {rocm} --python-version 3.11").status == 0
    after = path.read_text()
    assert f"torch=={torch}" in pins_on(uv, after, LINUX, extra), after
    for platform in OTHERS:
        assert pins_on(uv, after, platform, extra) == pins_on(uv, before, platform, extra), after
    # A lock is for all platforms at once, and must have a wheel of everything that each one gets.
    uv(after, "lock")
    uv(after, "sync", "--dry-run", "--all-extras", "--python-platform", "macos")


@pytest.mark.slow
def test_an_older_rocm_source_for_linux_gives_way_and_macos_keeps_its_release(rocmpin, uv):
    tables = source("""{ index = "amd", marker = "sys_platform == 'linux'" }""") + index_row("amd", f"{PT}/rocm5.7")
    path = write(Path("pyproject.toml"), project("torch==2.3.1", more=tables))
    assert rocmpin("audit pyproject.toml --fix --rocm 5.7 --python-version 3.11").status == 0
    after = path.read_text()
    assert "torch==2.2.2+rocm5.7" in pins_on(uv, after, LINUX, None)
    assert pins_on(uv, after, "macos", None) == {"torch==2.3.1", "filelock==3.16.1"}
    uv(after, "lock")


def test_a_project_with_no_tool_keeps_its_line_for_the_others(rocmpin, uv):
    path = write(Path("pyproject.toml"), project("torch==2.5.1", more=""))
    assert rocmpin("audit pyproject.toml --fix --rocm 6.2 --python-version 3.11").status == 0
    assert pins_on(uv, path.read_text(), "macos", None) == {"torch==2.5.1", "filelock==3.16.1"}


def test_a_build_whose_index_cannot_be_explicit_is_not_taken(rocmpin):
    path = write(Path("pyproject.toml"), project("torch==2.13.0"))
    assert rocmpin("audit pyproject.toml --fix --rocm 10.0 --gfx gfx942 --python-version 3.11").status == 0
    assert index_row("pytorch-rocm7.2", f"{PT}/rocm7.2") in path.read_text()


@pytest.mark.parametrize(
    ("text", "options", "why"),
    [
        (project("torch==2.5.1", more="[tool.pdm]\ndistribution = false\n"), "--rocm 6.2", "PDM locks one torch"),
        (project("torch==2.5.1", more=f'{UV_TABLE}environments = ["linux"]\n'), "--rocm 6.2", "marker that is not"),
    ],
    ids=["PDM", "a bad marker"],
)
def test_a_project_is_left_alone_if_the_fix_cannot_be_kept_to_linux(rocmpin, text, options, why):
    path = write(Path("pyproject.toml"), text)
    result = rocmpin(f"audit pyproject.toml --fix --python-version 3.12 --format json {options}")
    assert (result.status, path.read_text()) == (1, text)
    assert why in result.finding("no-solution")["message"]
