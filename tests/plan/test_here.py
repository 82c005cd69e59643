"""What a bare `lock` or `install` takes."""

from pathlib import Path

import pytest

from rocmpin import Progress, UsageError, Wanted
from rocmpin.cli.arguments import parse
from rocmpin.cli.commands.common import wanted_from
from rocmpin.plan.inputs import default_to_current_project

PROJECT = '[project]\nname = "demo"\nversion = "1"\ndependencies = ["jax"]\n'
BACKEND = '[build-system]\nrequires = ["hatchling"]\n'


@pytest.mark.parametrize(
    ("files", "taken"),
    [
        ({"pyproject.toml": PROJECT + BACKEND, "requirements.txt": ""}, "-e ."),
        ({"pyproject.toml": PROJECT}, "pyproject.toml"),
        ({"pyproject.toml": PROJECT + BACKEND + "[tool.uv]\npackage = false\n"}, "pyproject.toml"),
        ({"pyproject.toml": "[tool.black]\n", "setup.py": ""}, "-e ."),
        ({"pyproject.toml": "[tool.black]\n" + BACKEND, "requirements.txt": ""}, "requirements.txt"),
        ({"requirements.in": "", "requirements.txt": ""}, "requirements.in"),
    ],
)
def test_the_project_is_found(files, taken, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in files.items():
        Path(name).write_text(text)
    wanted = default_to_current_project(Wanted(), Progress(), to_lock=True)
    assert [*wanted.requirements, *wanted.files] == [taken]


def test_a_directory_with_no_project_is_bad_usage(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UsageError, match="this directory has no project"):
        default_to_current_project(Wanted(), Progress())


def test_an_editable_is_one_requirement():
    assert wanted_from(parse(["install", "-e", ".[dev]", "jax"])).requirements == ["jax", "-e .[dev]"]
