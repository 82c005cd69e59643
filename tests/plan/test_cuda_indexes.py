"""An index that is there for NVIDIA's sake is asked only for a package that cannot do without it.

One loopback server plays those hosts, through --mirror.
"""

from pathlib import Path

import pytest

from support.hosts import write
from support.server import Index, Reply, anchor, html_page
from support.wheels import sdist, wheel

NVIDIA = "https://pypi.nvidia.com"
PYG = "https://data.pyg.org/whl/torch-2.4.0+cu121.html"
JAX_PAGES = "https://storage.googleapis.com/jax-releases"
TARGET = "--rocm 6.2 --python-version 3.11"
UV_INDEX = f'[[tool.uv.index]]\nname = "nvidia"\nurl = "{NVIDIA}"\n'
POETRY_SOURCE = f'[[tool.poetry.source]]\nname = "nvidia"\nurl = "{NVIDIA}"\n'


@pytest.fixture
def theirs(replica, monkeypatch):
    server = Index()
    hosts = (NVIDIA, "https://pypi.ngc.nvidia.com", "https://developer.download.nvidia.com/compute/redist")
    mirrors = [f"{host}={server.url}/simple" for host in hosts]
    mirrors += [f"https://data.pyg.org={server.url}/pyg", f"{JAX_PAGES}={server.url}/jax"]
    mirrors += [f"{NVIDIA}/files={server.url}/files"]
    monkeypatch.setenv("ROCMPIN_MIRROR", " ".join([*replica.mirrors, *mirrors]))
    yield server
    server.close()


@pytest.fixture
def down(theirs):
    theirs.fallback = lambda path: Reply(status=503)
    return theirs


def asked(server):
    return {path.split("/")[2] for path, _ in server.requests if path.startswith("/simple/")}


def lock(rocmpin, text, options=""):
    name = "pyproject.toml" if text.startswith("[") else "requirements.txt"
    return rocmpin(f"lock --format json {TARGET} {options} -r", write(Path(name), text))


def project(*requirements):
    return f'[project]\nname = "mine"\nversion = "1"\ndependencies = {list(requirements)}\n'


def poetry(dependencies):
    return f'[tool.poetry]\npackage-mode = false\n[tool.poetry.dependencies]\npython = "^3.10"\n{dependencies}\n'


WANTED = ("torch", "scipy", "numpy<2", "nvidia-cublas-cu12", "tensorrt")
LINES = "\n".join(WANTED)
IN_POETRY = poetry('torch = "*"\nscipy = "*"\nnumpy = "<2"\nnvidia-cublas-cu12 = "*"\ntensorrt = "*"')


@pytest.mark.parametrize(
    "text",
    [
        f"--extra-index-url {NVIDIA}\n{LINES}",
        f"--index-url {NVIDIA}/\n{LINES}",
        f"--extra-index-url https://pypi.ngc.nvidia.com\n{LINES}",
        f"--extra-index-url https://developer.download.nvidia.com/compute/redist\n{LINES}",
        f"--find-links {NVIDIA}/tensorrt/\n{LINES}",
        f"--find-links {PYG}\n{LINES}",
        project(*WANTED) + UV_INDEX,
        project(*WANTED) + UV_INDEX + "default = true\n",
        project(*WANTED) + UV_INDEX + '[tool.uv.sources]\ntensorrt = { index = "nvidia" }\n',
        project(*WANTED) + UV_INDEX + '[tool.uv.sources]\nnvidia-cublas-cu12 = { index = "nvidia" }\n',
        project(*WANTED) + UV_INDEX + '[tool.uv.sources]\ntorch = { index = "nvidia" }\n',
        IN_POETRY + POETRY_SOURCE,
        IN_POETRY + POETRY_SOURCE + 'priority = "supplemental"\n',
    ],
)
def test_an_index_for_what_is_left_out_is_not_asked(rocmpin, down, text):
    result = lock(rocmpin, text, "--without tensorrt")
    assert (result.status, down.requests) == (0, [])
    assert result.err.count("is asked only for what the other indexes lack") == 1
    assert "+rocm" in result.versions["torch"]
    assert result.versions["numpy"] == "1.26.4"


def test_nor_is_one_in_pips_own_settings(rocmpin, down, monkeypatch):
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", NVIDIA)
    assert (lock(rocmpin, "scipy").status, down.requests) == (0, [])


@pytest.mark.parametrize("lines", ["scipy==1.12.0\nnumpy==2.2.6", "torch==2.99"])
def test_an_outage_does_not_hide_a_refusal(rocmpin, down, lines):
    result = lock(rocmpin, f"--extra-index-url {NVIDIA}\n{lines}")
    assert "search-cut-short" not in result.rules()
    assert result.status == 1


@pytest.mark.parametrize(
    "text",
    [
        f"-f {JAX_PAGES}/jax_cuda_releases.html\njax[cuda12_pip]==0.4.35",
        f"-f {JAX_PAGES}/libtpu_releases.html\njax[tpu]",
        f"-f {JAX_PAGES}/libtpu_releases.html\njax==0.4.99",
        f"-f {JAX_PAGES}/jax_cuda_releases.html\njaxlib==0.4.23+cuda12.cudnn89",
        poetry('jax = "*"\njaxlib = { version = "*", source = "jax" }')
        + f'[[tool.poetry.source]]\nname = "jax"\nurl = "{JAX_PAGES}/jax_cuda_releases.html"\npriority = "explicit"\n',
        "--extra-index-url https://download.pytorch.org/whl/cu121\ntorch==2.5.1+cu121\nscipy",
        "--index-url https://download.pytorch.org/whl/cu121\ntorch==2.99",
    ],
)
def test_other_vendors_pages_for_cuda_and_tpus_are_not_asked(rocmpin, down, replica, text):
    assert lock(rocmpin, text).status in (0, 1)
    assert [path for path, _ in replica.requests if "cu121" in path] == []
    assert down.requests == []


@pytest.mark.parametrize("header", [f"--extra-index-url {NVIDIA}\n", None])
@pytest.mark.parametrize(
    ("requirement", "name", "version"),
    [("only-theirs", "only-theirs", "1"), ("filelock>=4.dev0", "filelock", "4.dev1"), ("lib-cu12", "lib-cu12", "1")],
    ids=["absent elsewhere", "no such release elsewhere", "only a placeholder elsewhere"],
)
def test_what_the_other_indexes_lack_comes_from_there(rocmpin, theirs, replica, header, requirement, name, version):
    theirs.add(wheel("only-theirs", "1", ["numpy"]), wheel("filelock", "4.dev1"), wheel("lib-cu12", "1"))
    replica.routes["/simple/lib-cu12/"] = html_page([anchor(sdist("lib-cu12", "1"), "/nowhere/")])
    result = lock(rocmpin, header + requirement if header else project(requirement) + UV_INDEX)
    assert (result.status, result.versions[name], asked(theirs)) == (0, version, {name})


def test_a_lock_whose_hash_is_of_their_file_gets_it(rocmpin, theirs, env):
    file = theirs.add(wheel("filelock", "3.16.1", files={"theirs.py": ""}))
    write(Path("lock.txt"), f"--extra-index-url {NVIDIA}\nfilelock==3.16.1 --hash=sha256:{file.sha256}\n")
    assert rocmpin("install -r lock.txt").status == 0
    assert theirs.hits(file.filename)


def test_a_tied_name_never_comes_from_elsewhere(rocmpin, down):
    result = lock(rocmpin, project("filelock") + UV_INDEX + '[tool.uv.sources]\nfilelock = { index = "nvidia" }\n')
    assert (result.status, asked(down), "--without" in result.err) == (3, {"filelock"}, True)


def test_a_project_that_does_without_the_main_index_still_does(rocmpin, theirs, replica):
    own = Index()
    own.add(wheel("internal", "1"))
    source = f'[[tool.poetry.source]]\nname = "own"\nurl = "{own.simple}"\n'
    result = lock(rocmpin, poetry('internal = "*"\nfilelock = "*"') + POETRY_SOURCE + source)
    own.close()
    assert (result.status, replica.hits("/filelock/")) == (1, [])


def test_it_is_not_asked_for_a_conda_package_that_the_index_lacks(rocmpin, down):
    text = f"dependencies:\n- unheard=0.1\n- pip:\n  - --find-links {PYG}\n  - scipy\n"
    result = rocmpin(f"lock --format json {TARGET} -r", write(Path("environment.yml"), text))
    assert (result.status, down.requests, "conda-left-out" in result.rules()) == (0, [], True)


def test_it_is_mentioned_once_however_often_it_is_left_aside(rocmpin, down):
    text = f"dependencies:\n- numpy\n- pip:\n  - --find-links {PYG}\n  - torch==1.0\n"
    result = rocmpin(f"lock {TARGET} -r", write(Path("environment.yml"), text))
    assert result.err.count("is asked only for what the other indexes lack") == 1
