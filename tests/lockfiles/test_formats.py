"""What is peculiar to each format, seen in the document that its reader returns."""

import json
from pathlib import Path

import pytest

from rocmpin.errors import InputError
from rocmpin.files import TextFile
from rocmpin.lockfiles.reader import read_document
from rocmpin.lockfiles.selection import Selection
from rocmpin.target import Release, Target

TARGET = Target(rocm=Release.parse("6.2"), python=Release.parse("3.11"))


def read(text, *extras):
    return read_document(TextFile("input", text), Selection(TARGET, extras, python_is_given=False))


def via(document):
    return {requirement.name: requirement.via for requirement in document.requirements}


@pytest.mark.parametrize(
    "text",
    [
        "dependencies:\n  - python=3.12\n",
        "python=3.12.1=h1_0\n",
        "@EXPLICIT\nhttps://conda.example/linux-64/python-3.12.1-h1_0.conda\n",
        json.dumps([{"name": "python", "version": "3.12.1", "build_string": "h1_0"}]),
        '[workspace]\nchannels = []\n[dependencies]\npython = "3.12.*"\n',
        "environments:\n  default:\n    packages:\n      linux-64:\n      - conda: python-3.12.1-h1_0.conda\n",
    ],
    ids=["environment", "export", "explicit", "json", "pixi.toml", "pixi.lock"],
)
def test_every_conda_format_gives_its_python(text):
    assert str(read(text).target.python.series) == "3.12"


def uv_package(name, more=""):
    return f'[[package]]\nname = "{name}"\nversion = "1"\nsource = {{ registry = "https://index.example" }}\n{more}\n'


def uv_script_lock(requirement, *packages):
    return f"version = 1\n[manifest]\nrequirements = [{requirement}]\n" + "".join(packages)


def test_a_uv_lock_is_walked_through_extras_and_cycles():
    text = uv_script_lock(
        '{ name = "a", extra = ["x"] }',
        uv_package("a", 'optional-dependencies = { x = [{ name = "b" }], y = [{ name = "c" }] }'),
        uv_package("b", 'dependencies = [{ name = "a" }, { name = "c", marker = "os_name == \'nt\'" }]'),
        uv_package("c"),
    )
    assert via(read(text)) == {"a": (), "b": ("a",)}


def test_damage_in_a_uv_lock_counts_only_where_it_is_reached():
    packages = uv_package("sound"), uv_package("damaged", "wheels = 1")
    assert via(read(uv_script_lock('{ name = "sound" }', *packages))) == {"sound": ()}
    with pytest.raises(InputError, match="input:10: is damaged"):
        read(uv_script_lock('{ name = "damaged" }', *packages))
    with pytest.raises(InputError, match="the project depends on gone, which the lock does not hold"):
        read(uv_script_lock('{ name = "gone" }', *packages))


def test_the_pyproject_beside_a_flat_lock_tells_what_was_requested():
    text = '[metadata]\nlock_version = "4"\n[[package]]\nname = "a"\ndependencies = ["B>=1"]\n[[package]]\nname = "b"\n'
    assert via(read(text)) == {"a": (), "b": ("a",)}
    Path("pyproject.toml").write_text('[project]\ndependencies = ["a", "b (>=1)"]\n')
    assert via(read(text)) == {"a": (), "b": ()}


def test_extras_and_groups_include_each_other_once():
    text = """
        [project]
        name = "p"
        optional-dependencies = { one = ["a", "p[two]"], two = ["b", "p[one]"] }
        [dependency-groups]
        test = [{ include-group = "lint" }, "c"]
        lint = ["d"]
        broken = [{ include-group = "gone" }]
    """
    assert [requirement.name for requirement in read(text, "one", "test").requirements] == ["a", "b", "d", "c"]
    with pytest.raises(InputError, match="broken includes the group gone, which does not exist"):
        read(text, "broken")


def test_pixis_features_add_their_indexes_and_their_bounds():
    text = """
        [workspace]
        channels = []
        pypi-options.extra-index-urls = ["https://one.example"]
        [pypi-dependencies]
        a = ">=1"
        [feature.new]
        pypi-dependencies.a = "<2"
        pypi-options.extra-index-urls = ["https://two.example"]
    """
    document = read(text, "new")
    assert list(map(str, document.requirements)) == ["a>=1", "a<2"]
    assert document.routing.shared == ["https://two.example", "https://one.example", "default"]


@pytest.mark.parametrize(
    ("notes", "parents"),
    [
        ("  # via A_b, c", ("a-b", "c")),
        ("\n    # via\n    #   -c limits.txt\n    #   c\n    # from https://index.example", ("c",)),
        ("\n    # via\n    #   -r requirements.in\n    #   c", ()),
        ("  # via c, project (pyproject.toml)", ()),
        ("\n# via c", ()),
    ],
)
def test_the_notes_under_a_requirement_say_what_brought_it(notes, parents):
    assert via(read(f"numpy==1.26.4{notes}\n")) == {"numpy": parents}
