"""Find what a repository's README, install guide and set-up scripts tell people to install."""

from __future__ import annotations

import contextlib
import math
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from packaging.requirements import InvalidRequirement

from rocmpin.errors import InputError
from rocmpin.files import TextFile, read_text
from rocmpin.lockfiles.conda import parse_match_spec
from rocmpin.lockfiles.document import StatedPython
from rocmpin.matrix import Matrix
from rocmpin.matrix.names import from_conda
from rocmpin.matrix.profile import names_cuda
from rocmpin.model import Location, Requirement, SourceTree, normalize
from rocmpin.resolve.cuda import for_rocm
from rocmpin.scripts.kinds import kind_by_name
from rocmpin.scripts.words import UNKNOWN

_PLACES = (".", "docs", "doc", "scripts")
_GUIDE = re.compile(r"(readme|install(ation)?|setup|get(ting)?[-_]started)\.(md|rst)|.*(install|setup).*\.sh")
_CONDA_INSTALL = re.compile(r"(?m)^[$ \t]*(?:conda|mamba|micromamba) +install +((?:\\\n|[^\n#&;])*)")
_NEW_ENVIRONMENT = re.compile(
    r"(?m)(?:(?:conda|mamba) +create\b.{0,200}?\bpython==?|uv +venv\b.{0,200}?--python[ =])(3\.\d+)"
)
_CONDA_OPTION = re.compile(r"(?<!\S)(?:(?:-[cnp]|--channel|--name|--prefix|--file) +|-)\S+")
_FENCED_BLOCK = re.compile(r"(?s)```.*?```")
_INDEX_OPTIONS = ("--index-url", "--extra-index-url", "--index", "--find-links")
_PIPS_OWN = ("pip", "setuptools", "wheel", "uv")


class Record(NamedTuple):
    """One place where the project names a package."""

    name: str
    """The package's name, or for a git URL that of its repository."""
    text: str
    """How to ask rocmpin for it."""
    location: Location
    has_own_index: bool = False
    """Whether it comes from an index that the project names. By its name alone, it would be some other package."""


def names_own_index(matrix: Matrix, name: str, urls: Iterable[str | None]) -> bool:
    """Whether a package may come from one of these indexes, leaving out those that are only there for CUDA."""
    return not matrix.is_managed(name) and any(url and not (matrix.locate(url) or names_cuda(url)) for url in urls)


def read_guides(matrix: Matrix, directory: Path) -> list[Record]:
    """Return the packages that the guides install. Of a package's several lines, which are alternatives, the first."""
    first: dict[str, Record] = {}
    for path in _guides_in(directory):
        with contextlib.suppress(InputError):  # a guide is only evidence, and need not be readable
            file = read_text(path)
            lines = [*_pip_lines(matrix, file), *_conda_lines(matrix, file)]
            for line in sorted(lines, key=lambda line: line.location.line or 0):
                first.setdefault(line.name, line)
    return [line for line in first.values() if line.name not in _PIPS_OWN]


def python_in_guides(directory: Path) -> list[StatedPython]:
    """Return the Python with which the guides make an environment, if they agree on one."""
    found: dict[str, Path] = {}
    for path in _guides_in(directory):
        with contextlib.suppress(InputError):
            for series in _NEW_ENVIRONMENT.findall(read_text(path).text):
                found.setdefault(series, path)
    return [StatedPython((f"=={series}.*",), Location(str(path))) for series, path in found.items() if len(found) == 1]


def in_first_section(lines: Sequence[Record]) -> list[Record]:
    """Return the lines under the same heading as the first. Later sections are mostly for what is optional."""
    if not lines:
        return []
    file, start = lines[0].location.file, lines[0].location.line or 0
    text = read_text(file).text
    prose = _FENCED_BLOCK.sub(lambda block: "\n" * block[0].count("\n"), text) if file.endswith(".md") else ""
    headings = (number for number, line in enumerate(prose.split("\n"), 1) if number > start and line.startswith("#"))
    end = next(headings, math.inf)
    return [line for line in lines if line.location.file == file and (line.location.line or 0) < end]


def _guides_in(directory: Path) -> Iterator[Path]:
    for place in _PLACES:
        paths = [path for path in (directory / place).glob("*") if _GUIDE.fullmatch(path.name.lower())]
        paths = list(filter(os.path.isfile, paths))
        yield from sorted(paths, key=lambda path: (path.stem.lower() != "readme", path.name))


def _pip_lines(matrix: Matrix, file: TextFile) -> Iterator[Record]:
    from rocmpin.scripts.reader import read_script  # that brings in the parsers of Markdown and of shell

    kind = kind_by_name(Path(file.name).name, "")
    assert kind
    script = read_script(file, kind, matrix.families)
    for command in dict.fromkeys(step.command for run in script.runs for step in run.commands):
        for operand in command.operands if command.action == "install" else ():
            if line := _parse_operand(matrix, operand.value.text, script.place_of(operand.word)):
                urls = [option.value for option in command.options if option.name in _INDEX_OPTIONS]
                yield line._replace(has_own_index=names_own_index(matrix, line.name, urls))


def _parse_operand(matrix: Matrix, text: str, location: Location) -> Record | None:
    """Read a requirement or a git URL. A path or a variable means nothing outside its guide."""
    if UNKNOWN in text or text.endswith((".whl", ".txt")):
        return None
    if text.startswith("git+"):
        repository, _ = SourceTree.in_repository(text).place
        return Record(normalize(repository.rpartition("/")[2].removesuffix(".git")), text, location)
    try:
        requirement = for_rocm(matrix, Requirement.parse(text))
    except InvalidRequirement:
        return None
    return Record(requirement.name, str(requirement), location)


def _conda_lines(matrix: Matrix, file: TextFile) -> Iterator[Record]:
    for command in _CONDA_INSTALL.finditer(file.text):
        location = Location(file.name, file.text.count("\n", 0, command.start(1)) + 1)
        for word in _CONDA_OPTION.sub("", command[1]).split():
            with contextlib.suppress(InputError):
                if requirement := from_conda(matrix, parse_match_spec(word.strip("\"'"), location)):
                    yield Record(requirement.name, str(requirement), location)
