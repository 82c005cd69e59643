"""Read one pip command as a `Document`, with the requirements files and the projects that it names."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from rocmpin.errors import InputError
from rocmpin.files import TextFile, parse_toml, read_text
from rocmpin.lockfiles.document import Document, StatedPython, required_python
from rocmpin.lockfiles.locations import damage_at, find_line, key_pattern
from rocmpin.lockfiles.pipsyntax import BareUrl, parse_requirement
from rocmpin.lockfiles.requirements import RequirementsReader
from rocmpin.lockfiles.selection import Selection
from rocmpin.matrix import Matrix, Origin
from rocmpin.model import MAIN_INDEX, Location, Requirement, normalize
from rocmpin.scripts.commands import Argument
from rocmpin.scripts.reader import Script
from rocmpin.scripts.runs import Step
from rocmpin.scripts.words import UNKNOWN, Excerpt, is_known

INDEX_OPTIONS = ("--index-url", "--extra-index-url", "--find-links")
"""The options that name an index, in the order in which they are read.

In a requirements file the first drops the second, which on a command line it must not.
"""

_NOT_FOLLOWED = ("--config-file", "--override", "--excludes", "--exclude-newer", "--uploaded-prior-to", "--resolution")
_UV_SETTING = re.compile(
    r"^(?:\[+(?:tool\.uv\.)?(?:index|sources)\b|(?:extra-)?index-url|torch-backend|override-dep)", re.MULTILINE
)
_NAME_THEN_UNKNOWN = re.compile(rf"([A-Za-z][A-Za-z0-9._-]*) ?[\[=<>~!@][^{UNKNOWN}]*{UNKNOWN}")
_WILDCARD_PATH = re.compile(r"[^=<>~!]*\*")


class UnknownArgument(NamedTuple):
    """An argument that cannot be worked out without running the script."""

    argument: Argument
    name: str | None = None
    """The package that it asks for, where only the version or an extra is unknown."""
    is_index: bool = False


class InstallCommand(NamedTuple):
    """A pip command whose arguments have been read as a dependency file would be."""

    step: Step
    document: Document
    place: Location
    unreadable: Sequence[UnknownArgument]
    included: frozenset[str]
    """The names of the requirements files that it reads."""
    written: Sequence[tuple[Requirement, Argument]]
    """The requirements that stand in the command itself."""


class ProjectLookup(NamedTuple):
    """Where a command's paths are looked up, and whether the projects there are read."""

    root: Path
    follows_projects: bool = True
    """Whether `pip install .` asks for the dependencies in the pyproject.toml there."""


def read_install(
    matrix: Matrix, script: Script, step: Step, selection: Selection, lookup: ProjectLookup
) -> InstallCommand:
    """Read a step's command. An argument that cannot be worked out is noted in the result, and is no error."""
    return _CommandReader(matrix, script, step, selection, lookup).install()


class _CommandReader:
    def __init__(self, matrix: Matrix, script: Script, step: Step, selection: Selection, lookup: ProjectLookup) -> None:
        self._matrix = matrix
        self._script, self._step, self._selection, self._lookup = script, step, selection, lookup
        self._command = step.command
        self._reader = RequirementsReader(selection.edited)
        self._unreadable: list[UnknownArgument] = []
        self._included: set[str] = set()
        self._pythons: list[StatedPython] = []
        self._written: list[tuple[Requirement, Argument]] = []

    def install(self) -> InstallCommand:
        self._read_indexes()
        self._read_packages()
        place = self._script.place_of(self._command.words[0])
        return InstallCommand(self._step, self._document(), place, self._unreadable, self._files_read(), self._written)

    def _read_indexes(self) -> None:
        for name in INDEX_OPTIONS:
            for argument in self._arguments_of(name):
                self._read_index(name, argument)
        for argument in self._arguments_of("--torch-backend"):
            self._read_torch_backend(argument)
        self._unreadable += [UnknownArgument(argument, is_index=True) for argument in self._settings_not_followed()]

    def _settings_not_followed(self) -> Iterator[Argument]:
        """Yield what may change the installer's choice, in a way that is not worked out here."""
        for name in _NOT_FOLLOWED:
            yield from self._arguments_of(name)
        takes_a_project = any(argument.value.text.startswith(".") for argument in self._command.arguments)
        if self._command.tool == "uv" and (takes_a_project or not self._names_an_index()):
            for name in ("uv.toml", "pyproject.toml"):
                with suppress(InputError):  # a fault in that file is reported when the file itself is audited
                    if (file := self._find(name)) and _UV_SETTING.search(file.text):
                        word = Excerpt.synthetic(f"uv's settings in {name}")
                        yield Argument(word, word)

    def _read_packages(self) -> None:
        for argument in self._arguments_of("--constraint"):
            self._read_file(argument, as_constraints=True)
        for argument in self._arguments_of("--requirement"):
            self._read_file(argument)
        read_operand = self._read_file if self._command.action == "sync" else self._read_package
        for argument in (*self._command.operands, *self._arguments_of("--editable")):
            read_operand(argument)

    def _files_read(self) -> frozenset[str]:
        """Return the names of its requirements files, and of those that they include.

        A pyproject.toml is not among them, as pip reads only a part of it.
        """
        lines = (*self._reader.requirements, *self._reader.constraints)
        names = {*self._included, *(line.location.file for line in lines if line.location)} - {self._script.file.name}
        return frozenset(name for name in names if not name.endswith(".toml"))

    def _arguments_of(self, name: str) -> list[Argument]:
        return [option.argument for option in self._command.options if option.name == name and option.argument]

    def _read_index(self, option: str, argument: Argument) -> None:
        if not self._read_line(f"{option} {shlex.quote(argument.value.text)}", argument):
            self._unreadable.append(UnknownArgument(argument, is_index=True))

    def _read_torch_backend(self, argument: Argument) -> None:
        """Read uv's name for a directory of PyTorch's index. With `auto`, uv looks at the machine."""
        source = self._matrix.torch_backend_source
        if source is None or argument.value.text == "auto" or not is_known(argument.value):
            self._unreadable.append(UnknownArgument(argument, is_index=True))
        else:
            self._reader.extra_index_urls.insert(0, Origin(source, argument.value.text).url)

    def _read_line(self, line: str, argument: Argument) -> bool:
        """Read an argument as a line of a requirements file, and return whether that worked."""
        if not is_known(argument.value):
            return False
        try:
            self._reader.read_line(line, self._script.place_of(argument.word))
        except InputError:
            return False
        return True

    def _find(self, path: str) -> TextFile | None:
        """Return the repository's file at a path, as edited so far. Raises `InputError` if it is unreadable."""
        found = self._step.paths.find(path, Path(self._script.file.name), self._lookup.root)
        return None if found is None else self._selection.edited.get(str(found)) or read_text(found)

    def _read_file(self, argument: Argument, *, as_constraints: bool = False) -> None:
        try:
            if file := self._find(argument.value.text):
                self._reader.read_file(file, as_constraints=as_constraints)
                self._included.add(file.name)
                return
        except InputError:
            pass  # a fault in that file is reported when the file itself is audited
        self._unreadable.append(UnknownArgument(argument))

    def _read_package(self, argument: Argument) -> None:
        text = argument.value.text
        if is_known(argument.value) and self._read_project(argument):
            return
        count = len(self._reader.requirements)
        # An index beside a directory is there for that project's dependencies, which could not be read.
        is_unread_project = text.startswith(".") and not text.endswith(".whl") and self._names_an_index()
        if not (is_unread_project or _WILDCARD_PATH.match(text)) and self._read_line(text, argument):
            self._written += [(requirement, argument) for requirement in self._reader.requirements[count:]]
        else:
            named = _NAME_THEN_UNKNOWN.match(text)
            self._unreadable.append(UnknownArgument(argument, normalize(named[1]) if named else None))

    def _names_an_index(self) -> bool:
        return any(map(self._command.has, INDEX_OPTIONS))

    def _read_project(self, argument: Argument) -> bool:
        """Read a local project's dependencies. Return whether the argument names a project that writes them out."""
        directory = BareUrl.parse(argument.value.text)
        if directory is None or not self._lookup.follows_projects:
            return False
        try:
            file = self._find(f"{directory.url}/pyproject.toml")
            dependencies = _project_dependencies(file, directory.extras) if file else None
            if file and dependencies is not None and not self._command.has("--ignore-requires-python"):
                bound = str(parse_toml(file)["project"].get("requires-python", ""))
                self._pythons += required_python(self._script.place_of(argument.word), bound)
        except InputError:
            return False
        self._reader.requirements += dependencies or ()
        return dependencies is not None

    def _document(self) -> Document:
        script, command = self._script, self._command
        document = self._reader.document(script.file.name, script.kind.value, self._selection)
        if not self._pools_indexes():
            document = document.with_first_index_winning()
        # A requirements file may get its index from whoever installs it. A command has only those that it names.
        if not document.names_a_source and self._pins_local_version():
            document = replace(document, index_url=MAIN_INDEX)
        return replace(
            document,
            python=self._pythons,
            pre=document.pre or command.has("--pre") or command.last("--prerelease") == "allow",
            no_index=document.no_index or command.has("--no-index"),
            line_waivers={**document.line_waivers, **self._waivers()},
        )

    def _pools_indexes(self) -> bool:
        """Whether the best version on any index wins, as with pip. uv's default is the first index with the project."""
        strategy = self._command.last("--index-strategy") or ""
        return self._command.tool == "pip" or strategy.startswith("unsafe")

    def _pins_local_version(self) -> bool:
        return any(requirement.pin and requirement.pin.local for requirement, _ in self._written)

    def _waivers(self) -> dict[Location, frozenset[str]]:
        """Return the waivers for each line of the command. A comment on any of them, or above them, counts for all."""
        places = [self._script.place_of(word) for word in self._command.words]
        start = self._script.start_of_statement(places[0])
        written = self._script.waivers
        allowed = frozenset().union(*(written.get(place, ()) for place in (start, *places)))
        above = start._replace(line=(start.line or 1) - 1)
        if self._script.line(above).lstrip().startswith("#"):
            allowed |= written.get(above, frozenset())
        return dict.fromkeys(places, allowed) if allowed else {}


def _project_dependencies(pyproject: TextFile, extras: str) -> list[Requirement] | None:
    """Return what `pip install .` asks for, or None if only a build would tell.

    They are as pip sees them, with none of uv's or Poetry's sources.
    """
    with damage_at(Location(pyproject.name)):
        project = parse_toml(pyproject).get("project")
        if project is None or "dependencies" in project.get("dynamic", ()):
            return None
        optional = {normalize(name): texts for name, texts in project.get("optional-dependencies", {}).items()}
        listed = [(text, "dependencies") for text in project.get("dependencies", ())]
        waiting = set(parse_requirement(f"project{extras}").extras)
        while waiting:
            extra = waiting.pop()
            for text in optional.pop(extra, ()):
                requirement = parse_requirement(text)
                if requirement.name == normalize(project["name"]):
                    waiting |= requirement.extras
                else:
                    listed.append((text, extra))
        return [replace(parse_requirement(text), location=_find_quoted(text, key, pyproject)) for text, key in listed]


def _find_quoted(text: str, key: str, file: TextFile) -> Location:
    """Return the line of an entry in one list. Several extras may have the same one."""
    return find_line(file, f"""["']{re.escape(text)}["']""", key_pattern(key))
