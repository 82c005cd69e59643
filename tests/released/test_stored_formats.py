"""Files that a release wrote still open, and mean what they meant. README.md says how they were made."""

import gzip
import hashlib
import json
import shutil
from pathlib import Path

import pytest

from support.hosts import PYTHON, Env, rocm_tree, write
from support.server import Index, Reply, anchor, html_page
from support.wheels import File, wheel

RELEASED = Path(__file__).parent / "a7d98d1"
MAIN = "https://main.example"
PYTORCH = "https://download.pytorch.org/whl/rocm5.7/"
TORCH_WHEEL = "torch-2.3.1%2Brocm5.7-cp311-cp311-linux_x86_64.whl"
LOCKS = ["requirements.txt", "pylock.toml", "lock.json"]
TARGET = {"rocm": "5.7", "gfx": ["gfx1201"], "python": "3.11"}
LOCKED = {
    "filelock": "3.16.1",
    "jax": "0.4.35",
    "jaxlib": "0.4.35",
    "numpy": "2.2.6",
    "scipy": "1.15.3",
    "torch": "2.3.1+rocm5.7",
    "torchvision": "0.18.1+rocm5.7",
}
needs_python_3_11 = pytest.mark.skipif(PYTHON != "3.11", reason="the released files are for Python 3.11")


def released_wheels():
    return [File(path.name, path.read_bytes()) for path in sorted(RELEASED.glob("wheelhouse/*.whl"))]


def hashes_in(result):
    return {package["name"]: package["sha256"] for package in result.json["packages"]}


def assert_waivers_are_honoured(result):
    """The set has no Triton, no JAX plugin and no code for its GPU. Each is an error or a warning unless waived."""
    assert "gfx-missing" in result.rules("note")
    assert result.rules("error", "warning") == set()


@pytest.fixture(autouse=True)
def copies(isolated):
    shutil.copytree(RELEASED, ".", dirs_exist_ok=True)
    write(Path("compat_matrix.toml"), gzip.decompress(Path("compat_matrix.toml.gz").read_bytes()))


@pytest.fixture
def hosts(monkeypatch):
    """Serves the very wheels that were locked, at their addresses. The replica's change with the matrix."""
    server = Index()
    for file in released_wheels():
        if "+rocm" in file.filename:
            server.routes[f"/whl/rocm5.7/{file.project}/"] = html_page([anchor(file, "../")])
            server.routes[f"/whl/rocm5.7/{file.filename}"] = Reply(file.data)
        else:
            server.add(file)
    mirrors = [
        f"{MAIN}/simple={server.url}/simple",
        f"{MAIN}/files={server.url}/files",
        f"https://download.pytorch.org/whl={server.url}/whl",
        f"https://download-r2.pytorch.org={server.url}",
        f"https://site.example={server.url}/site",
    ]
    monkeypatch.setenv("PIP_INDEX_URL", f"{MAIN}/simple/")
    monkeypatch.setenv("ROCMPIN_MIRROR", " ".join(mirrors))
    yield server
    server.close()


@pytest.mark.parametrize("name", [*LOCKS, "wheelhouse/requirements.txt", "constraints.txt", "uv/pyproject.toml"])
def test_an_audit_reads_the_pins_the_target_and_the_waivers(rocmpin, hosts, name):
    result = rocmpin(f"audit {name} --format json")
    assert result.json["target"] == TARGET
    assert result.versions["torch"] == "2.3.1+rocm5.7"
    assert result.versions["jaxlib"] == "0.4.35"
    assert_waivers_are_honoured(result)


@pytest.mark.parametrize("name", LOCKS)
def test_a_lock_downloads_the_files_that_it_names(rocmpin, hosts, name):
    result = rocmpin(f"download -r {name} -d wheels --format json")
    assert hashes_in(result) == {file.project: file.sha256 for file in released_wheels()}
    assert {path.name for path in Path("wheels").glob("*.whl")} == {file.filename for file in released_wheels()}


@needs_python_3_11
@pytest.mark.parametrize("name", LOCKS)
def test_a_lock_installs_as_it_is(rocmpin, hosts, env, name):
    hosts.add(wheel("filelock", "99"))
    result = rocmpin(f"install -r {name} --no-compile --format json")
    assert env.versions == LOCKED
    assert result.json["target"] == TARGET
    assert_waivers_are_honoured(result)


@pytest.mark.parametrize("name", [*LOCKS, "constraints.txt"])
def test_locking_again_keeps_the_pins_and_the_target(rocmpin, hosts, name):
    hosts.add(wheel("filelock", "99"))
    assert rocmpin(f"lock torch==2.3.1 torchvision jax==0.4.35 -o {name}").status == 0
    result = rocmpin(f"audit {name} --format json")
    assert (result.versions, result.json["target"]) == (LOCKED, TARGET)


def test_constraints_hold_a_new_request_back(rocmpin, hosts):
    hosts.add(wheel("filelock", "99"))
    assert rocmpin("lock filelock -c constraints.txt --format json").versions == {"filelock": "3.16.1"}


def test_uv_settings_lock_to_the_same_set(rocmpin, hosts):
    assert rocmpin("lock -r uv/pyproject.toml --format json").versions == LOCKED


@needs_python_3_11
def test_a_wheelhouse_installs_with_no_index(rocmpin, env):
    result = rocmpin("install --wheelhouse wheelhouse --no-compile --format json")
    assert env.versions == LOCKED
    assert_waivers_are_honoured(result)


def test_project_settings_are_applied(rocmpin, hosts, monkeypatch):
    monkeypatch.delenv("PIP_INDEX_URL")
    monkeypatch.chdir("project")
    result = rocmpin("lock -r pyproject.toml --format json")
    assert (result.versions, result.json["target"]) == (LOCKED, TARGET)
    assert result.json["lock"]["glibc"] == "2.31"
    assert_waivers_are_honoured(result)
    assert "the first kernel" in rocmpin("explain site-slow-start").out, "`matrix` is relative to the file"
    environment = Env(Path("env").absolute())
    assert rocmpin("env --format json").json["environment"] == str(environment.path)


@needs_python_3_11
def test_an_installed_package_remembers_its_file_and_its_waivers(rocmpin, hosts, env):
    env.unpack(*released_wheels())
    shutil.copytree("installed", env.site, dirs_exist_ok=True)
    result = rocmpin("doctor --rocm 5.7 --gfx gfx1201 --format json")
    torch = next(package for package in result.json["packages"] if package["name"] == "torch")
    assert torch["url"] == PYTORCH + TORCH_WHEEL
    assert torch["sha256"] == hashlib.sha256(next(Path("wheelhouse").glob("torch-*")).read_bytes()).hexdigest()
    assert_waivers_are_honoured(result)


@needs_python_3_11
def test_an_interrupted_install_is_rolled_back(rocmpin, index, env):
    """The upgrade of a and b from 1 to 2 was killed before the last of its eight renames."""
    for path, text in json.loads(Path("interrupted/files.json").read_text()).items():
        write(env.path / path, text)
    shutil.copy("interrupted/journal.json", env.path / ".rocmpin-install")
    assert env.versions == {"a": "2"}
    assert rocmpin("install a b --format json").json["outcome"] == "unchanged"
    assert env.versions == {"a": "1", "b": "1"}
    assert env.evaluate("a.__version__, b.__version__", "a, b") == "1 1"
    assert not (env.path / ".rocmpin-install").exists()


@pytest.mark.parametrize("name", ["overlay.toml", "compat_matrix.toml"])
def test_a_schema_1_matrix_passes_the_linter(rocmpin, name):
    result = rocmpin(f"matrix check {name}")
    assert result.status == 0, result.out


SITE = "--matrix overlay.toml --rocm 99.0 --glibc 2.28"
SITE_SET = "jax==0.4.35\njaxlib==0.4.35\nfilelock==3.16.1\nnumpy==2.2.6\n" + "".join(
    f"jax-rocm99-{half} @ https://site.example/files/v1/jax_rocm99_{half}-0.4.35-py3-none-any.whl\n"
    for half in ("plugin", "pjrt")
)


def test_an_overlay_adds_a_rocm_a_gpu_a_source_and_a_set(rocmpin, hosts):
    for file in (wheel("jax-rocm99-plugin", "0.4.35", ["jax-rocm99-pjrt==0.4.35"]), wheel("jax-rocm99-pjrt", "0.4.35")):
        hosts.routes[f"/site/files/v1/{file.filename}"] = Reply(file.data)
    result = rocmpin(f"lock jax {SITE} --python-version 3.11 --format json --gfx", "Site One")
    urls = {package["name"]: package["url"] for package in result.json["packages"]}
    assert result.json["target"]["gfx"] == ["gfx9901"]
    assert urls["jax-rocm99-pjrt"] == "https://site.example/files/v1/jax_rocm99_pjrt-0.4.35-py3-none-any.whl"
    assert result.versions["filelock"] == "3.16.1", "the rule with `adds` brings it"


@pytest.mark.parametrize(
    ("options", "more", "rules"),
    [
        ("--gfx gfx9901", "", {"site-slow-start"}),
        ("--gfx gfx9901", "site-patch==1", set()),
        ("--gfx gfx9901 --glibc 2.17", "", {"glibc-too-old"}),
        ("--gfx gfx9902", "", {"gfx-override"}),
        ("--gfx gfx90a", "", {"gfx-missing"}),
        ("--rocm 7.2", "", {"hip-major"}),
    ],
)
def test_an_overlays_rows_are_judged_by(rocmpin, options, more, rules):
    result = rocmpin(f"audit - {SITE} {options} --python-version 3.11 --format json", stdin=SITE_SET + more)
    assert result.rules("error", "warning") == rules


def test_an_overlays_rule_explains_a_log_and_sets_its_remedy(rocmpin, env, sysroot):
    explained = rocmpin("explain - --matrix overlay.toml --format json", stdin="site watchdog fired after 90 s")
    assert explained.rules() == {"site-slow-start"}
    rocm_tree(sysroot / "opt/rocm", "99.0.0")
    env.unpack(wheel("numpy", "2.2.6"), wheel("jax-rocm99-pjrt", "0.4.35"))
    origin = {"url": "https://site.example/files/v1/jax_rocm99_pjrt-0.4.35-py3-none-any.whl", "archive_info": {}}
    write(env.site / "jax_rocm99_pjrt-0.4.35.dist-info/direct_url.json", json.dumps(origin))
    assert "export SITE_EAGER=1" in rocmpin(f"env {SITE} --gfx gfx9901").out


def test_the_whole_old_matrix_as_an_overlay_gives_the_released_lock(rocmpin, hosts):
    released = json.loads(Path("lock.json").read_text())
    request = released["lock"]["command"].removeprefix("rocmpin ").removesuffix(" -o lock.json")
    result = rocmpin(f"{request} --matrix compat_matrix.toml --format json")
    assert hashes_in(result) == {package["name"]: package["sha256"] for package in released["packages"]}


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("jax --rocm 5.7", {"jax": "0.4.23", "numpy": "1.26.4", "scipy": "1.12.0"}),
        ("flax --rocm 6.0", {"flax": "0.10.4", "jaxlib": "0.4.35", "jax-rocm60-pjrt": "0.4.35"}),
        ("jax jax-triton --rocm 7.2", {"jax-rocm7-plugin": "0.10.0", "triton": "3.6.0"}),
        ("torch --rocm 5.7", {"torch": "2.2.2+rocm5.7", "pytorch-triton-rocm": "2.2.0"}),
        ("timm torchaudio --rocm 6.2", {"torchvision": "0.22.1+rocm6.2.4", "torchaudio": "2.7.1+rocm6.2.4"}),
        ("jax torch --rocm 7.14 --gfx gfx942", {"jax-rocm7-pjrt": "0.10.0+rocm7.14.0", "rocm-sdk-core": "7.14.0"}),
    ],
)
def test_the_whole_old_matrix_as_an_overlay_gives_its_sets(rocmpin, replica, line, expected):
    result = rocmpin(f"lock {line} --python-version 3.11 --matrix compat_matrix.toml --format json")
    assert expected.items() <= result.versions.items()
