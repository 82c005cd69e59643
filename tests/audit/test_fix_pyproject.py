"""`--fix` in a pyproject.toml, for each tool."""

import subprocess
from pathlib import Path

import pytest
import tomli

from support.audits import PT
from support.fixing import closed_mirror, on_mirror
from support.hosts import UV, write

PROJECT = '[project]\nname = "demo"\nversion = "0"\nrequires-python = "==3.11.*"\n'
X86_LINUX = "sys_platform == 'linux' and platform_machine == 'x86_64'"
THE_REST = "sys_platform != 'linux' or platform_machine != 'x86_64'"
FOR_UV = f"""{PROJECT}dependencies = [
    'torch==2.5.1',  # the model
    "torchvision; sys_platform == 'linux'",
]

[tool.uv]
package = false

# Lint
[tool.ruff]
line-length = 100
"""
FOR_UV_FIXED = f"""{PROJECT}dependencies = [
    'torch==2.5.1',  # the model
    "pytorch-triton-rocm ; {X86_LINUX}",
    "torchvision; sys_platform == 'linux'",
]

[tool.uv]
package = false

[[tool.uv.index]]
name = "pytorch-rocm6.2"
url = "{PT}/rocm6.2"
explicit = true

[tool.uv.sources]
torch = {{ index = "pytorch-rocm6.2", marker = "{X86_LINUX}" }}
torchvision = {{ index = "pytorch-rocm6.2", marker = "platform_machine == 'x86_64'" }}
pytorch-triton-rocm = {{ index = "pytorch-rocm6.2" }}

# Lint
[tool.ruff]
line-length = 100
"""
ON_LINUX_ALONE = FOR_UV.replace("package = false", f'environments = ["{X86_LINUX}"]')
WITH_EXTRAS = f"""{PROJECT}dependencies = ["torch>=2.4"]

[project.optional-dependencies]
cuda = ["torch==2.5.1"]
rocm = []

[tool.uv]
package = false
"""
IN_A_GROUP = f"""{PROJECT}
[dependency-groups]
rocm = ["torch==2.5.1"]

[tool.uv.sources]
torch = [{{ index = "old", group = "rocm" }}]  # ours

[[tool.uv.index]]
name = "old"
url = "{PT}/rocm6.0"
explicit = true
"""
ONE_FOR_MACOS = f"""{PROJECT}dependencies = ["torch==2.5.1", "pytorch-triton-rocm; sys_platform == 'darwin'"]

[tool.uv.sources]
torch = {{ index = "other", marker = "sys_platform == 'darwin'" }}
pytorch-triton-rocm = {{ index = "other", marker = "sys_platform == 'darwin'" }}

[[tool.uv.index]]
name = "other"
url = "{PT}/rocm6.1"
explicit = true
"""
FOR_POETRY = f"""[tool.poetry.dependencies]
python = "~3.11"
torch = "~2.5"  # the model
torchvision = {{ version = "*", source = "cuda" }}

# Indexes
[[tool.poetry.source]]
name = "cuda"
url = "{PT}/cu121"
priority = "explicit"
"""
FOR_POETRY_FIXED = f"""[tool.poetry.dependencies]
python = "~3.11"
torch = [
    {{ version = "~2.5", markers = "{X86_LINUX}", source = "pytorch-rocm6.2" }},
    {{ version = "~2.5", markers = "{THE_REST}" }},
]  # the model
torchvision = [
    {{ version = "*", source = "pytorch-rocm6.2", markers = "{X86_LINUX}" }},
    {{ version = "*", source = "cuda", markers = "{THE_REST}" }},
]
pytorch-triton-rocm = {{ version = "*", markers = "{X86_LINUX}", source = "pytorch-rocm6.2" }}

# Indexes
[[tool.poetry.source]]
name = "cuda"
url = "{PT}/cu121"
priority = "explicit"
[[tool.poetry.source]]
name = "pytorch-rocm6.2"
url = "{PT}/rocm6.2"
priority = "explicit"
"""


def fix(rocmpin, text, options="--rocm 6.2"):
    path = write(Path("pyproject.toml"), text.encode())
    result = rocmpin(f"audit pyproject.toml --fix --format json {options}")
    return result, path.read_bytes().decode()


@pytest.mark.parametrize(
    ("before", "after"), [(FOR_UV, FOR_UV_FIXED), (FOR_POETRY, FOR_POETRY_FIXED)], ids=["uv", "poetry"]
)
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_comments_order_quotes_and_line_ends_stay(rocmpin, before, after, newline):
    result, text = fix(rocmpin, before.replace("\n", newline))
    assert (result.status, text) == (0, after.replace("\n", newline))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("text", "options", "builds"),
    [
        (FOR_UV, "--rocm 6.2", {"2.5.1+rocm6.2"}),
        (IN_A_GROUP, "--rocm 6.2", {"2.5.1+rocm6.2"}),
        (ONE_FOR_MACOS, "--rocm 6.2", {"2.5.1+rocm6.2"}),
        (WITH_EXTRAS, "--rocm 6.3", {"2.5.1", "2.9.1+rocm6.3"}),
        (ON_LINUX_ALONE.replace("2.5.1", "2.13.0"), "--rocm 10.0 --gfx gfx942", {"2.13.0+rocm10.0.0"}),
    ],
    ids=["dependencies", "group", "platforms", "extras", "sdk"],
)
def test_uv_locks_the_fixed_project(rocmpin, replica, monkeypatch, text, options, builds):
    result, fixed = fix(rocmpin, text, options)
    assert result.status == 0, result.out
    monkeypatch.delenv("UV_NO_CONFIG")
    monkeypatch.setenv("ROCM_SDK_TARGET_FAMILY", "gfx942")
    with closed_mirror(replica) as mirror:
        write(Path("pyproject.toml"), on_mirror(mirror, fixed))
        done = subprocess.run([UV, "lock", "--default-index", f"{mirror.url}/simple/"], capture_output=True, text=True)
    if "no interpreter found" in done.stderr.lower():
        pytest.skip("uv needs a Python 3.11 to lock for it")
    assert done.returncode == 0, done.stderr
    locked = tomli.loads(Path("uv.lock").read_text())["package"]
    assert builds <= {package["version"] for package in locked if package["name"] == "torch"}


def test_only_what_the_rocm_extra_reads_is_touched(rocmpin):
    _, text = fix(rocmpin, WITH_EXTRAS)
    project, uv = tomli.loads(text)["project"], tomli.loads(text)["tool"]["uv"]
    assert (project["dependencies"], project["optional-dependencies"]["cuda"]) == (["torch>=2.4"], ["torch==2.5.1"])
    assert {source["extra"] for source in uv["sources"].values()} == {"rocm"}
    assert [index["explicit"] for index in uv["index"]] == [True]


@pytest.mark.parametrize(
    ("text", "rocm"),
    [
        (WITH_EXTRAS.replace("torch>=2.4", "torch==2.5.1"), "7.2"),
        (WITH_EXTRAS.replace("[tool.uv]\npackage", "[tool.pdm]\ndistribution"), "6.2"),
        (WITH_EXTRAS + f'sources.torch = {{ index = "a" }}\nindex = [{{ name = "a", url = "{PT}/cu121" }}]\n', "6.2"),
        (f'{PROJECT}dependencies = ["torch==2.5.1"]\n[tool]\nuv.package = false\nruff.fix = true\n', "6.2"),
        (WITH_EXTRAS.replace("[tool.uv]\npackage", "[tool.poetry]\npackage-mode"), "6.2"),
        (f'{PROJECT}optional-dependencies.rocm = ["torch==2.5.1"]\n[tool.poetry]\npackage-mode = false\n', "6.2"),
    ],
    ids=["shared pin", "pooled index", "shared source", "dotted keys", "shared with a Poetry extra", "a Poetry extra"],
)
def test_a_fix_that_would_change_something_else_is_not_made(rocmpin, text, rocm):
    result, after = fix(rocmpin, text, f"--rocm {rocm}")
    assert (result.status, after) == (1, text)
    assert "could not make the change" in result.finding("no-solution")["message"]


def test_an_index_stays_explicit_beside_a_group_that_has_no_source(rocmpin):
    text = IN_A_GROUP.replace("rocm = [", 'cpu = ["torch==2.5.1"]\nrocm = [')
    result, fixed = fix(rocmpin, text, "--rocm 10.0 --gfx gfx942")
    assert (result.status, [index["explicit"] for index in tomli.loads(fixed)["tool"]["uv"]["index"]]) == (0, [True])


def test_a_plain_project_gets_the_pin_and_is_told_the_index(rocmpin):
    result, text = fix(rocmpin, f'{PROJECT}dependencies = ["torch[opt-einsum]>=2.4,<2.6"]\n')
    assert tomli.loads(text)["project"]["dependencies"] == [
        f"torch[opt-einsum]==2.5.1+rocm6.2 ; {X86_LINUX}",
        f"torch[opt-einsum]>=2.4,<2.6 ; {THE_REST}",
    ]
    assert (result.status, f"--extra-index-url {PT}/rocm6.2" in result.finding("not-on-index")["fix"]) == (0, True)


def test_pdm_gets_a_source(rocmpin):
    _, text = fix(
        rocmpin, f'{PROJECT}dependencies = ["torch==2.5.1; {X86_LINUX}"]\n\n[tool.pdm]\ndistribution = false\n'
    )
    data = tomli.loads(text)
    assert data["project"]["dependencies"] == [f"torch==2.5.1+rocm6.2; {X86_LINUX}"]
    assert data["tool"]["pdm"]["source"] == [{"name": "pytorch-rocm6.2", "url": f"{PT}/rocm6.2"}]


def test_a_poetry_source_for_a_standard_dependency_is_for_linux_alone(rocmpin):
    _, text = fix(rocmpin, f'{PROJECT}dependencies = ["torch==2.5.1"]\n\n[tool.poetry]\npackage-mode = false\n')
    data, row = tomli.loads(text), {"source": "pytorch-rocm6.2", "markers": X86_LINUX}
    assert data["tool"]["poetry"]["dependencies"] == {"torch": row, "pytorch-triton-rocm": row}
    assert f"torch==2.5.1 ; {THE_REST}" in data["project"]["dependencies"]


def test_poetry_is_given_an_index_and_never_a_listing(rocmpin):
    result, text = fix(rocmpin, FOR_POETRY.replace("~2.5", "2.7.1"), "--rocm 7.1")
    poetry = tomli.loads(text)["tool"]["poetry"]
    assert (result.status, [source["url"] for source in poetry["source"]]) == (0, [f"{PT}/cu121", f"{PT}/rocm7.1"])
    assert [variant["version"] for variant in poetry["dependencies"]["torch"]] == ["2.10.0+rocm7.1", "2.7.1"]
