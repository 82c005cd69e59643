"""However a project is named, rocmpin takes the packages that the project's own tool takes, from the same sources.

Set TEST_SEEDS to a range, such as `100-200`, to try other projects.
"""

import os
from pathlib import Path
from random import Random

import pytest

from rocmpin.model import SourceTree
from support import random_projects as generators
from support.hosts import write
from support.projects import commit

SEEDS = range(*map(int, os.environ.get("TEST_SEEDS", "0-5").split("-")))


@pytest.fixture
def indexes(index, monkeypatch, tmp_path):
    monkeypatch.delenv("UV_NO_CONFIG")
    write(tmp_path / "home/.config/uv/uv.toml", f'index-url = "{index.simple}"')
    indexes = generators.Indexes(index)
    yield indexes
    indexes.close()


def namings(case, tool):
    """Each is the directory to run in, and the arguments."""
    directory, chosen = case.directory, [word for name in case.chosen for word in ("--extra", name)]
    yield directory, chosen
    yield directory, ["-e", ".", *chosen]
    yield directory, ["-r", "pyproject.toml", *chosen]
    yield directory.parent, ["./demo", *chosen]
    if (directory / tool.LOCK).exists():
        yield directory, ["-r", tool.LOCK, *chosen]
    # These two install a package as pip would, and so have no groups.
    if not case.has_default_groups:
        yield directory.parent, [f"git+{directory.as_uri()}", *chosen]
        if not case.chosen:
            yield directory.parent, ["-r", write(directory.parent / "requirements.txt", "-e ./demo")]


def answer_of(outcome, indexes, directory):
    """As a generator's `answer`. A part of the project is the same whether it is named in its directory or in git."""
    if outcome.status == 1:
        return None
    answer = {}
    for package in outcome.json["packages"]:
        tree = SourceTree.at(package["url"])
        if tree is None:
            place = indexes.label(package["url"])
        elif tree.base_url == f"git+{directory.as_uri()}":
            place = f"./{tree.subdirectory or '.'}"
        elif tree.commit:
            place = f"{tree.commit} {tree.subdirectory or ''}"
        else:
            place = f"./{os.path.relpath(tree.base_url, directory.as_uri())}"
        answer[package["name"]] = f"{package['version']} {place}"
    return answer


def without_the_project(answer):
    """`-r` leaves it out, and so do some tools' locks."""
    return answer and {name: place for name, place in answer.items() if not place.endswith(" ./.")}


@pytest.mark.slow
@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("generator", [generators.Uv, generators.UvWorkspace, generators.Poetry, generators.Pdm])
def test_every_way_of_naming_a_project_gives_what_its_tool_gives(rocmpin, indexes, monkeypatch, generator, seed):
    tool = generator(Random(seed), indexes, Path("demo").absolute())
    case = tool.write()
    commit(case.directory)
    expected = without_the_project(tool.answer(case))
    assert expected, "the generator made a project that its tool refuses"
    for directory, arguments in namings(case, tool):
        monkeypatch.chdir(directory)
        outcome = rocmpin("lock --format json", *arguments)
        assert without_the_project(answer_of(outcome, indexes, case.directory)) == expected, arguments
