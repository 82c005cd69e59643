"""What a bare `lock`, `download` or `install` takes."""

import shlex
from pathlib import Path

import pytest

from rocmpin import Progress, UsageError, Wanted
from rocmpin.cli.arguments import parse
from rocmpin.cli.commands.common import wanted_from
from rocmpin.plan.default_project import default_to_current_project
from support.hosts import write
from support.projects import commit, project, write_files
from support.wheels import wheel

NAMED = '[project]\nname = "demo"\nversion = "1"\n'
PROJECT = NAMED + 'dependencies = ["jax"]\n'
HATCH = '[build-system]\nrequires = ["hatchling"]\nbuild-backend = "hatchling.build"\n'
SETUPTOOLS = '[build-system]\nrequires = ["setuptools"]\n'
PACKAGE = {"pyproject.toml": PROJECT + HATCH, "demo/__init__.py": ""}
SETUP = "from setuptools import setup\nsetup(name='demo')\n"
ENVIRONMENT = "dependencies:\n- numpy\n"
GUIDE = "```\npip install -r {}\n```\n"
LIST = {"requirements.txt": "jax"}


@pytest.mark.parametrize(
    ("files", "taken"),
    [
        (PACKAGE | LIST, "-e ."),
        ({"pyproject.toml": PROJECT}, "pyproject.toml"),
        (PACKAGE | {"pyproject.toml": PROJECT + HATCH + "[tool.uv]\npackage = false\n"}, "pyproject.toml"),
        ({"pyproject.toml": "[tool.black]\n", "setup.py": SETUP}, "-e ."),
        ({"pyproject.toml": "[tool.black]\n" + HATCH} | LIST, "requirements.txt"),
        ({"requirements.in": "jax"} | LIST, "requirements.in"),
        # A project that lists nothing does not hide the file that does.
        ({"pyproject.toml": NAMED} | LIST, "requirements.txt"),
        ({"pyproject.toml": NAMED + "[project.optional-dependencies]\ndev = ['ruff']\n"} | LIST, "requirements.txt"),
        (PACKAGE | {"pyproject.toml": NAMED + "dependencies = []\n" + HATCH} | LIST, "-e . requirements.txt"),
        ({"setup.py": SETUP} | LIST, "-e . requirements.txt"),
        ({"setup.py": SETUP.replace(")", ", install_requires=[])")} | LIST, "-e . requirements.txt"),
        ({"setup.py": SETUP.replace(")", ", install_requires=['jax'])")} | LIST, "-e ."),
        ({"setup.py": SETUP, "requirements.txt": "jax\n-e .\n"}, "requirements.txt"),
        ({"setup.py": "print('a launcher')"} | LIST, "requirements.txt"),
        # The guide says what else is needed, unless a lock says that nothing is.
        (PACKAGE | LIST | {"README.md": GUIDE.format("requirements.txt")}, "-e . requirements.txt"),
        (PACKAGE | LIST | {"README.md": GUIDE.format("requirements.txt"), "uv.lock": ""}, "-e ."),
        (PACKAGE | LIST | {"README.md": GUIDE.format("requirements.txt.old")}, "-e ."),
        # A build system that would find no code, or too much.
        ({"pyproject.toml": PROJECT + HATCH, "train.py": ""}, "pyproject.toml"),
        ({"pyproject.toml": PROJECT + SETUPTOOLS, "models/a.py": "", "data/b.yaml": ""}, "pyproject.toml"),
        ({"pyproject.toml": PROJECT + SETUPTOOLS, "models/a.py": "", "tests/b.py": ""}, "-e ."),
        ({"pyproject.toml": PROJECT + SETUPTOOLS + "[tool.setuptools]\npackages = []\n", "a/a": "", "b/b": ""}, "-e ."),
        (PACKAGE | {"pyproject.toml": PROJECT + "[tool.setuptools.packages.find]\n"}, "-e ."),
        (PACKAGE | {"pyproject.toml": PROJECT, "README.md": "Run `pip install -e .` first."}, "-e ."),
        (
            {"setup.py": "setup()", "setup.cfg": "[files]\npackages = a", "a/a": "", "b/b": ""} | LIST,
            "requirements.txt",
        ),
        ({"setup.py": "setup()", "setup.cfg": "[options]\npackages = a", "a/a": "", "b/b": ""}, "-e ."),
        # Other names and places.
        ({"environment.yml": ENVIRONMENT}, "environment.yml"),
        ({"conda_env.yaml": ENVIRONMENT, "env.yaml": "seed: 1\n"}, "conda_env.yaml"),
        ({"requirements.yaml": ENVIRONMENT}, "requirements.yaml"),
        ({"demo.yml": f"channels: [a]\n{ENVIRONMENT}", "Chart.yaml": ENVIRONMENT}, "demo.yml"),
        ({"environment.yml": ENVIRONMENT} | LIST, "requirements.txt"),
        ({"environment.yml": ENVIRONMENT + "- pip:\n  - -r requirements.txt\n"} | LIST, "environment.yml"),
        ({"environment.yml": ENVIRONMENT, "requirements.txt": "# see environment.yml\n"}, "environment.yml"),
        (
            {"requirements-gpu.txt": "jax", "requirements-cpu.txt": "jax", "dev-requirements.txt": "x"},
            "requirements-gpu.txt",
        ),
        ({"requirements_cu121.txt": "jax", "requirements_amd.txt": "jax"}, "requirements_amd.txt"),
        ({"requirements-rocm.txt": "-r requirements.txt\ntorch"} | LIST, "requirements-rocm.txt"),
        (
            {"requirements/base.txt": "a", "requirements/run.txt": "-r base.txt", "requirements/docs.txt": "b"},
            "requirements/run.txt",
        ),
        ({"reqs-a.txt": "a", "reqs-b.txt": "b", "README.md": GUIDE.format("reqs-b.txt")}, "reqs-b.txt"),
        ({"code/requirements.txt": "jax", "docs/requirements.txt": "sphinx"}, "code/requirements.txt"),
        (
            {
                "scripts/gpu_env.yml": ENVIRONMENT,
                "scripts/tpu_env.yml": ENVIRONMENT,
                "README.md": "conda env create -f scripts/gpu_env.yml, or -f scripts/tpu_env.yml.",
            },
            "scripts/gpu_env.yml",
        ),
        ({"lib/setup.py": SETUP}, "-e ./lib"),
        ({"pylock.toml": ""}, "pylock.toml"),
    ],
)
def test_the_project_is_found(files, taken):
    write_files(files)
    wanted = default_to_current_project(Wanted(), None, Progress(), to_lock=True)
    assert " ".join([*wanted.requirements, *wanted.files]) == taken


def test_a_file_is_found_however_it_was_saved():
    Path("requirements-gpu.txt").write_bytes("-r base-requirements.txt\r\njax\r\n".encode("utf-16"))
    write(Path("base-requirements.txt"), "numpy")
    assert default_to_current_project(Wanted(), None, Progress()).files == ["requirements-gpu.txt"]


@pytest.mark.parametrize(
    "files", [{}, {"requirements-dev.txt": "ruff"}, {"clone/.git/HEAD": "", "clone/setup.py": SETUP}]
)
def test_a_directory_with_no_project_is_bad_usage(files):
    write_files(files)
    with pytest.raises(UsageError, match="this directory has no project"):
        default_to_current_project(Wanted(), None, Progress())


def test_the_files_that_are_passed_over_are_named(rocmpin, replica):
    write_files({"requirements.txt": "numpy", "requirements-app.txt": "scipy", "requirements-dev.txt": "ruff"})
    result = rocmpin("lock --rocm 6.4")
    assert result.status == 0
    assert "requirements-app.txt is not read" in result.err


@pytest.mark.parametrize("command", ["lock", "install --dry-run", "download -d wheels"])
def test_each_of_several_files_is_offered_as_a_command_that_works(command, rocmpin, replica):
    write_files({"requirements-a.txt": "numpy", "requirements-b.txt": "jax==0.5.3"})
    result = rocmpin(f"{command} --rocm 6.3 --format json")
    assert (result.status, result.rules()) == (1, {"project-unclear"})
    first, second = map(shlex.split, result.json["alternatives"])
    assert "requirements-a.txt" in first
    assert {"requirements-b.txt", "--override"} < set(second)
    assert [rocmpin("", *words[1:]).status for words in (first, second)] == [0, 0]


def test_a_guides_line_is_offered_for_rocm_with_the_companions_that_the_code_imports(rocmpin, replica):
    guide = """# Demo
```sh
pip install --upgrade pip
pip install torch==2.8.0+cu128 numpy --index-url https://download.pytorch.org/whl/cu128
pip install torch==2.3.1 ./wheels/x.whl $MORE
conda install -c conda-forge scipy=1.15 ffmpeg cudatoolkit=11.8
```
"""
    write_files({"README.md": guide, "train.py": "import torch, torchvision\nimport guessed\n"})
    result = rocmpin("install --rocm 6.4 --format json")
    assert result.json["alternatives"] == ["rocmpin install torch==2.8.0 numpy 'scipy==1.15.*' torchvision --rocm 6.4"]
    assert (result.finding("project-unclear")["file"], result.finding("project-unclear")["line"]) == ("README.md", 4)
    assert not Path(".venv").exists()


def test_an_offer_says_which_of_a_guides_pins_it_moves(rocmpin, replica):
    write_files({"README.md": "```sh\npip install jax==0.4.27 'numpy>=1.24,<3' scipy\n```\n"})
    (caveat,) = rocmpin("install --rocm 7.1 --format json").json["caveats"]
    assert (caveat["kind"], caveat["message"]) == ("moves-pins", "does not keep the guide's jax==0.4.27")


def test_the_names_in_a_clone_with_no_dependency_file_count(rocmpin, replica):
    write_files({"README.md": "```sh\npip install numpy\n```\n", "train.py": "import numpy\nnumpy.float_"})
    commit(Path())
    assert rocmpin("lock numpy --rocm 6.4 --python-version 3.11 --format json").versions["numpy"] == "1.26.4"


def test_the_guides_main_line_is_offered_before_its_optional_ones(rocmpin, replica):
    guide = (
        "```\npip install numpy\n# and\n```\n```\npip install filelock\n```\n## More\n```\npip install scipy jax\n```"
    )
    write_files({"README.md": guide, "train.py": "import scipy"})
    result = rocmpin("install --rocm 6.4 --format json")
    assert result.json["alternatives"] == [
        "rocmpin install numpy filelock scipy --rocm 6.4",
        "rocmpin install numpy filelock scipy jax --rocm 6.4",
    ]
    assert "README.md:10 say what" in result.finding("project-unclear")["message"]


@pytest.mark.slow
@pytest.mark.parametrize("arguments", ["", "-e ."])
def test_a_downloaded_project_is_installed_as_editable_with_no_network(arguments, rocmpin, index, env):
    index.add(wheel("dependency", "1"), wheel("tool", "1", ["helper"]), wheel("helper", "1"), wheel("linker", "1"))
    project(".", "demo", ["dependency"], build_requires=["tool"])
    hook = "\ndef get_requires_for_build_editable(config_settings=None): return ['linker']\n"
    write(Path("backend.py"), "import tool, helper\n" + Path("backend.py").read_text() + hook)
    assert rocmpin("download -d ../wheels --rocm 6.4").status == 0
    index.requests.clear()

    result = rocmpin(f"install --wheelhouse ../wheels {arguments}")
    assert result.status == 0, result.err
    write(Path("src/demo.py"), "VALUE = 2\n")
    assert (env.evaluate("demo.VALUE", "demo"), index.requests) == ("2", [])
    assert "dependency" in env.versions
    assert "tool" not in env.versions


def test_an_editable_is_one_requirement():
    assert wanted_from(parse(["install", "-e", ".[dev]", "jax"])).requirements == ["jax", "-e .[dev]"]


@pytest.mark.parametrize(
    ("day", "options", "jax", "is_warned"),
    [
        ("2025-09-01", "", "0.7.1", False),
        ("2023-01-01", "", "0.7.1", True),
        ("2023-01-01", "--newest-libraries", "0.10.0", False),
        ("2026-12-01", "", "0.10.0", False),
    ],
)
def test_a_clone_gets_the_jax_of_its_last_commit(day, options, jax, is_warned, rocmpin, replica, monkeypatch):
    write_files({"requirements.txt": "jax>=0.2", "train.py": "import jax"})
    monkeypatch.setenv("GIT_COMMITTER_DATE", f"{day}T12:00:00Z")
    commit(".")
    write_files({"README.md": "A later change to the words alone."})
    monkeypatch.setenv("GIT_COMMITTER_DATE", "2026-12-20T12:00:00Z")
    commit(".")
    result = rocmpin(f"lock --rocm 7.2 --python-version 3.12 --format json {options}")
    assert (result.versions["jax"], "library-too-old" in result.rules()) == (jax, is_warned)
    assert not is_warned or f"code of {day} may fail" in result.finding("library-too-old")["message"]


def test_no_code_is_run_to_try_a_file_that_has_not_been_chosen(rocmpin, replica):
    setup = "open(__file__ + '.ran', 'w')"
    write_files({"requirements-a.txt": "-e ./pkg", "requirements-b.txt": "numpy", "pkg/setup.py": setup})
    result = rocmpin("install --rocm 6.4")
    assert (result.status, list(Path().rglob("*.ran"))) == (1, [])
    assert "-r requirements-a.txt --rocm 6.4` may be what you want" in result.err


@pytest.mark.parametrize(
    ("files", "named"),
    [
        ({"app/requirements.txt": "numpy", "app/environment.yml": ENVIRONMENT}, "app/environment.yml"),
        (
            LIST | {"requirements_extra.txt": "a", "README.md": GUIDE.format("requirements_extra.txt")},
            "requirements_extra.txt",
        ),
        (
            PACKAGE | LIST | {"pyproject.toml": PROJECT + HATCH + "[tool.x]\nignore = ['requirements.txt']"},
            "requirements.txt",
        ),
        (PACKAGE | {"uv.lock": "", "poetry.lock": ""}, "poetry.lock"),
    ],
)
def test_whatever_is_passed_over_is_named(files, named):
    write_files(files)
    said = []
    progress = type("Listener", (Progress,), {"say": lambda self, message: said.append(message)})()
    default_to_current_project(Wanted(), None, progress)
    assert said[1].startswith(f"{named} is not read")


def test_a_repository_with_only_code_is_offered_what_the_matrix_knows_of_its_imports(rocmpin, replica):
    write_files({".git/HEAD": "", "train.py": "import torch, numpy, unheard"})
    result = rocmpin("install --rocm 6.4 --format json").json
    assert result["alternatives"] == ["rocmpin install torch numpy --rocm 6.4"]
    assert [caveat["packages"] for caveat in result["caveats"]] == [["unheard"]]


def built_project(requires):
    """A project whose dependencies only its build can tell, with a list beside it."""
    project(".", "demo", requires, static=False)
    write_files({"setup.py": SETUP.replace(")", ", install_requires=read())"), "requirements.txt": "a"})


@pytest.mark.slow
@pytest.mark.parametrize("verb", ["lock", "install --dry-run"])
@pytest.mark.parametrize(
    ("requires", "typed", "expected"), [([], "", {"a", "demo"}), (["b"], "", {"b", "demo"}), ([], "-e .", {"demo"})]
)
def test_a_build_that_states_no_dependencies_does_not_hide_the_list(rocmpin, index, verb, requires, typed, expected):
    index.add(wheel("a", "1"), wheel("b", "1"))
    built_project(requires)
    assert rocmpin(f"{verb} {typed} --rocm 6.4 --format json").versions.keys() == expected


@pytest.mark.slow
@pytest.mark.parametrize(
    ("listed", "offered"),
    [("numpy", "torch -r requirements.txt"), ("torch==1.7.0", "-r requirements.txt"), ("absent", None)],
)
def test_a_project_that_does_not_build_is_offered_its_list(rocmpin, replica, listed, offered):
    built_project([])
    write_files({"broken": "", "requirements.txt": listed, "train.py": "import torch"})
    result = rocmpin("install --dry-run --rocm 6.4")
    assert (result.status, "the compiler is on fire" in result.err) == (3, True)
    assert f"`rocmpin install {offered} --rocm 6.4" in result.err if offered else "`rocmpin" not in result.err


def test_a_subproject_gets_the_list_that_the_guide_installs_in_its_directory():
    guide = "```\ncd core\npip install -e .\npip install -r requirements.txt\n```\n"
    write_files({"README.md": guide, "core/requirements.txt": "jax"})
    write_files({"core/setup.py": "from setuptools import setup\nsetup(install_requires=['zmq'])"})
    wanted = default_to_current_project(Wanted(), None, Progress())
    assert (wanted.requirements, list(map(Path, wanted.files))) == (["-e ./core"], [Path("core/requirements.txt")])


def test_a_project_table_with_no_dependencies_voids_those_of_setup_py():
    write_files({"pyproject.toml": "[project]\nname = 'a'\n[build-system]", "requirements.txt": "jax"})
    write_files({"setup.py": "from setuptools import setup\nsetup(install_requires=read('requirements.txt'))"})
    assert default_to_current_project(Wanted(), None, Progress()).files == ["requirements.txt"]


FREEZE = "\n".join(["torch==2.8.0", "camera==1", "lazy==1", "gone==1", *(f"unused{number}" for number in range(9))])


@pytest.fixture
def frozen(replica, tmp_path, monkeypatch):
    """A clone with a freeze that cannot be installed, since one package of it is on no index."""
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path / "wheels"))
    for name in ("camera", "lazy", *(f"unused{number}" for number in range(9))):
        wheel(name, "1").save(tmp_path / "wheels")
    write_files({"requirements.txt": FREEZE, "train.py": "import torch, camera\ndef show():\n    import lazy"})


def test_a_freeze_that_cannot_be_had_gets_an_offer_of_what_the_code_imports(rocmpin, frozen):
    report = rocmpin("install --rocm 6.4 --dry-run --format json").json
    offer, (caveat,) = report["alternatives"][0], report["caveats"][-1:]
    assert offer.startswith("rocmpin install camera==1 lazy==1 torch==2.8.0 --rocm 6.4")
    assert (caveat["alternative"], caveat["kind"], len(caveat["packages"])) == (offer, "loses-package", 10)
    assert rocmpin("", *shlex.split(offer)[1:]).status == 0


@pytest.mark.parametrize("text", [FREEZE.partition("unused")[0], f"--find-links wheels\n{FREEZE}"])
def test_a_list_that_is_mostly_imported_or_has_its_own_source_gets_no_such_offer(text, rocmpin, frozen):
    Path("wheels").mkdir(exist_ok=True)
    write(Path("requirements.txt"), text)
    report = rocmpin("install --rocm 6.4 --dry-run --format json").json
    assert not [offer for offer in report["alternatives"] if "-r requirements.txt" not in offer]


@pytest.mark.parametrize(("typed", "is_for_it"), [("torch camera lazy", True), ("torch camera unused1", False)])
def test_a_command_that_names_all_that_the_code_imports_is_for_the_project(typed, is_for_it, rocmpin, frozen):
    write(Path("old.py"), "import numpy\nnumpy.float_")
    commit(Path())
    assert ("name-needed" in rocmpin(f"lock {typed} numpy --rocm 6.4 --format json").rules()) == is_for_it


def test_a_clone_of_notebooks_is_offered_what_they_import(rocmpin, replica):
    write_files({"heat/solve.ipynb": '{"cells": [{"source": [\n"import torch\\n",\n"from scipy import linalg"\n]}]}'})
    commit(Path())
    (offer,) = rocmpin("lock --rocm 6.4 --format json").json["alternatives"]
    assert offer.startswith("rocmpin lock torch scipy --rocm 6.4")
