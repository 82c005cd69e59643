"""The Python that a project's directory asks for: in pyproject.toml, setup.cfg, setup.py or .python-version.

None of the project's code is run, since which Python to run it with is the question.
"""

from __future__ import annotations

import ast
import configparser
import os
import re
import warnings
from contextlib import suppress
from pathlib import Path

from rocmpin.errors import InputError
from rocmpin.files import TextFile, parse_toml, read_text
from rocmpin.lockfiles.document import StatedPython, required_python
from rocmpin.lockfiles.entries import Table
from rocmpin.lockfiles.locations import damage_at, find_line
from rocmpin.model import Location

VERSION_FILE = ".python-version"

_VERSION = re.compile(
    r"""
    (?: (?:cpython|python|cp)[-@]? | miniconda3- )?
    (?P<major>[23]) \.? (?P<minor>\d{1,2}) (?:\.\d{1,3})? (?:(?:a|b|rc)\d{1,2})?
    (?P<free_threaded>t|\+freethreaded)?
    (?: [-+/].* )?  # uv's platform or variant, pyenv's `-dev`, or an environment of pyenv-virtualenv
    """,
    re.VERBOSE,
)
_RANGE = re.compile(r"(?:cpython|python|cp)?@?((?:[<>=!~]=?=? *[23](?:\.[\d*]{1,3}){0,2}[ ,]*)+)")
_ANY_PYTHON = ("system", "any", "default", "3", "python", "python3", "cpython")


# What the project requires


def required_in_directory(directory: Path) -> list[StatedPython]:
    """Return the Python that the project in a directory requires, if one of its files says so outright."""
    readers = {"pyproject.toml": _in_pyproject, "setup.cfg": _in_setup_cfg, "setup.py": _in_setup_script}
    for name, read in readers.items():
        # A faulty file is for its own reader or the build back end to report.
        with suppress(InputError), damage_at(Location(name)):
            if os.path.isfile(directory / name) and (stated := read(read_text(directory / name))):
                return stated
    return []


def required_in_pyproject(file: TextFile, data: Table) -> list[StatedPython]:
    """Return Poetry's `python`, which may be the narrower of the two, or else `requires-python`."""
    if in_poetry := data.get("tool", {}).get("poetry", {}).get("dependencies", {}).get("python"):
        from rocmpin.lockfiles.poetry import python_ranges

        return required_python(find_line(file, r"^python *="), *python_ranges(in_poetry))
    return required_python(find_line(file, r"^requires-python *="), data.get("project", {}).get("requires-python"))


def _in_pyproject(file: TextFile) -> list[StatedPython]:
    return required_in_pyproject(file, parse_toml(file))


def _in_setup_cfg(file: TextFile) -> list[StatedPython]:
    parser = configparser.RawConfigParser(strict=False)
    try:
        parser.read_string(file.text)
    except configparser.Error:
        return []
    return required_python(find_line(file, r"^python_requires"), parser.get("options", "python_requires", fallback=""))


def _in_setup_script(file: TextFile) -> list[StatedPython]:
    """Read a `python_requires` that is a string, or a name which is given a string once."""
    if "python_requires" not in file.raw:
        return []
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of its stray backslashes
            nodes = list(ast.walk(ast.parse(file.text)))
    except (SyntaxError, MemoryError):  # the second is how the parser gives up on deep nesting
        return []
    values = [node.value for node in nodes if isinstance(node, ast.keyword) and node.arg == "python_requires"]
    if len(values) == 1 and isinstance(name := values[0], ast.Name):
        assignments = (node for node in nodes if isinstance(node, ast.Assign))
        values = [node.value for node in assignments if ast.unparse(node.targets[0]) == name.id]
    if len(values) == 1 and isinstance(value := values[0], ast.Constant) and isinstance(value.value, str):
        return required_python(Location(file.name, value.lineno), value.value)
    return []


# .python-version


def find_version_file(directory: Path) -> Path | None:
    """Return the nearest .python-version at or above a directory.

    The search ends at the top of the repository, or outside one at the working directory.
    """
    start = Path(os.path.abspath(directory))
    upwards = [start, *start.parents]
    tops = [parent for parent in upwards if os.path.exists(parent / ".git")] or [Path.cwd()]
    for parent in upwards[: upwards.index(tops[0]) + 1] if tops[0] in upwards else [start]:
        if os.path.isfile(parent / VERSION_FILE):
            return Path(os.path.relpath(parent / VERSION_FILE))
    return None


def read_version_file(file: TextFile) -> list[StatedPython]:
    """Return the first version of CPython that the file names, in any of pyenv's and uv's spellings.

    Raises `InputError` if it names only other things, such as PyPy or its author's own environment.
    """
    lines = [line.partition("#")[0].strip().lower()[:200] for line in file.text.split("\n")]
    for number, line in enumerate(lines, 1):
        place = Location(file.name, number)
        if found := _RANGE.fullmatch(line):
            return [StatedPython((found[1].strip(),), place)]
        if line and (found := _VERSION.fullmatch(line.split()[0])):
            series = f"=={found['major']}.{int(found['minor'])}.*"
            return [StatedPython((series,), place, free_threaded=bool(found["free_threaded"]))]
    for number, line in enumerate(lines, 1):
        if line and line not in _ANY_PYTHON:
            raise InputError(f"{line!r:.80} is no version of CPython", file.name, number)
    return []
