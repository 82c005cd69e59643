"""[project] and [dependency-groups], which mean the same to every tool."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from packaging.requirements import InvalidRequirement

from rocmpin.errors import InputError
from rocmpin.files import TextFile
from rocmpin.lockfiles.damage import first_line
from rocmpin.lockfiles.entries import Table
from rocmpin.lockfiles.places import find_line, key_pattern
from rocmpin.model import Location, Requirement, normalize
from rocmpin.target import Target

_MOST_LOCATED = 500
"""Finding an entry's line takes a search of the file, so those of a longer list go without."""

_Entries = Sequence[str | Table]
"""Requirements, and in a dependency group also tables that include another group."""


class Project(NamedTuple):
    file: TextFile
    name: str
    requires_python: str | None
    dependencies: _Entries
    lists: Mapping[str, _Entries]
    """Its extras and dependency groups, by name as written."""
    dynamic: Sequence[str]

    @classmethod
    def parse(cls, file: TextFile, data: Table) -> Project:
        project = data.get("project", {})
        return cls(
            file,
            name=normalize(project.get("name", "")),
            requires_python=project.get("requires-python"),
            dependencies=project.get("dependencies", ()),
            lists={**data.get("dependency-groups", {}), **project.get("optional-dependencies", {})},
            dynamic=project.get("dynamic", ()),
        )

    def expand(self, chosen: Iterable[str], target: Target) -> tuple[list[Requirement], set[str]]:
        """What it needs with these extras and groups, and the names of all those that were taken in."""
        expansion = _Expansion(self, target)
        expansion.add_entries(self.dependencies, "dependencies")
        for name in chosen:
            expansion.include(name)
        return expansion.requirements, expansion.included


class _Expansion:
    """Gathers extras and dependency groups, which can include each other. Each is taken once, which ends cycles."""

    def __init__(self, project: Project, target: Target) -> None:
        self.requirements: list[Requirement] = []
        self.included: set[str] = set()
        self._project = project
        self._target = target
        self._spellings = {normalize(name): name for name in project.lists}

    def include(self, name: str) -> None:
        key = normalize(name)
        if key in self._spellings and key not in self.included:
            self.included.add(key)
            spelling = self._spellings[key]
            self.add_entries(self._project.lists[spelling], spelling)

    def add_entries(self, entries: _Entries, list_name: str) -> None:
        texts = []
        for entry in entries:
            if isinstance(entry, Mapping):
                self._include_group(entry["include-group"], list_name)
            else:
                texts.append(entry)
        for requirement in parse_requirements(self._project.file, texts, list_name):
            if requirement.applies(self._target, self.included):
                self._add(requirement)

    def _include_group(self, group: str, list_name: str) -> None:
        if normalize(group) not in self._spellings:
            raise InputError(f"{list_name} includes the group {group}, which does not exist", self._project.file.name)
        self.include(group)

    def _add(self, requirement: Requirement) -> None:
        if requirement.name != self._project.name:
            self.requirements.append(replace(requirement, marker=None))
            return
        # An extra includes others by depending on the project itself.
        for extra in sorted(requirement.extras):
            self.include(extra)


def parse_requirements(file: TextFile, texts: Iterable[str], key: str) -> Iterator[Requirement]:
    """Read the list of PEP 508 requirements that the file has under `key`, and find the line of each."""
    if isinstance(texts, str):
        raise InputError(f"{key} must be a list", *find_line(file, rf"^{re.escape(key)} *="))
    for count, text in enumerate(texts):
        # A double quote may be escaped in the file, so look only for what comes before one.
        pattern = "[\"']" + re.escape(text.partition('"')[0][:80])
        place = find_line(file, pattern, key_pattern(key)) if count < _MOST_LOCATED else Location(file.name)
        try:
            requirement = Requirement.parse(text)
        except InvalidRequirement as error:
            raise InputError(f"{text[:200]!r} is not a requirement: {first_line(error)}", *place) from None
        yield replace(requirement, location=place)
