"""The parts of a pyproject.toml that tools share: [project], [dependency-groups], and indexes that have names."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from packaging.requirements import InvalidRequirement

from rocmpin.errors import InputError
from rocmpin.files import TextFile
from rocmpin.lockfiles.entries import Table, at_stated_url, in_tree, list_at, name_in
from rocmpin.lockfiles.locations import find_line, first_line, key_pattern
from rocmpin.model import MAIN_INDEX, Location, Requirement, TreeKind, extras_tested_in, normalize
from rocmpin.target import Target
from rocmpin.urls import as_url, local_path

if TYPE_CHECKING:
    from rocmpin.wheels import CoreMetadata

MAIN_INDEX_NAME = "pypi"
_MOST_LOCATED = 500
"""Finding an entry's line takes a search of the file, so those of a longer list go without."""

_PROJECT_DIRECTORY = ("file:///${PROJECT_ROOT}", "{root:uri}")

_Entries = Sequence[str | Table]
"""Requirements, and in a dependency group also tables that include another group."""


class Project(NamedTuple):
    """The dependencies, extras and groups that a pyproject.toml lists in its standard tables."""

    file: TextFile
    name: str
    dependencies: _Entries
    extras: Mapping[str, _Entries]
    groups: Mapping[str, _Entries]
    """The groups, keyed like `extras` by the first spelling of each name. An extra and a group may share a name."""
    dynamic: Sequence[str]
    build_requires: _Entries

    @classmethod
    def parse(cls, file: TextFile, data: Table, older_groups: Iterable[Table]) -> Project:
        """Read the standard tables.

        `older_groups` are the tables in which each tool had its groups before there was a standard.
        """
        project = data.get("project", {})
        return cls(
            file,
            name=normalize(project.get("name") or data.get("tool", {}).get("poetry", {}).get("name", "")),
            dependencies=list_at(file, project, "dependencies"),
            extras=merged_lists(file, [project.get("optional-dependencies", {})]),
            groups=merged_lists(file, [data.get("dependency-groups", {}), *older_groups]),
            dynamic=list_at(file, project, "dynamic"),
            build_requires=list_at(file, data.get("build-system", {}), "requires"),
        )

    def with_metadata(self, metadata: CoreMetadata) -> Project:
        """Return the project as if its file listed the dependencies and extras that its build back end gave."""
        dependencies: list[str] = []
        extras: dict[str, list[str]] = {extra: [] for extra in metadata.extras}
        for text in metadata.requires:
            names = extras_tested_in(text)
            for name in names:
                extras.setdefault(name, []).append(text)
            if not names:
                dependencies.append(text)
        return self._replace(name=metadata.name, dependencies=dependencies, extras=extras, dynamic=())

    @property
    def list_names(self) -> list[str]:
        """The names of its groups and extras."""
        return [*self.groups, *self.extras]

    def declared(self) -> Iterator[Requirement]:
        """Yield the requirements of its build and of every extra and group, chosen or not. Invalid ones are skipped."""
        for entries in (*self.extras.values(), *self.groups.values(), self.build_requires):
            for entry in entries:
                if isinstance(entry, str) and name_in(entry) != self.name:
                    with contextlib.suppress(InvalidRequirement):
                        requirement = _parse_requirement(self.file, entry)
                        # The test for its extra, which metadata has, must not keep a tie from holding.
                        marker = None if extras_tested_in(entry) else requirement.marker
                        yield replace(requirement, marker=marker, location=Location(self.file.name))

    def expand(
        self,
        chosen: Collection[str],
        target: Target,
        overridden: Collection[str],
        *,
        extras: Iterable[str] = (),
        groups: Iterable[str] = (),
    ) -> tuple[list[Requirement], set[str]]:
        """Return its requirements with these extras and groups, and the names of all that were included.

        A `chosen` name stands for both an extra and a group. The marker of a requirement on an `overridden` name
        does not count, as uv replaces that too.
        """
        collector = _RequirementCollector(self, target, overridden)
        collector.add_entries(self.dependencies, "dependencies")
        for name in chosen:
            collector.include_extra(name)
            collector.include_group(name)
        for name in sorted(extras):
            collector.include_extra(name)
        for name in sorted(groups):
            collector.include_group(name)
        return collector.requirements, collector.included


def merged_lists(file: TextFile, tables: Iterable[Table]) -> dict[str, _Entries]:
    """Merge the lists of several tables by name. Names that differ only in case or punctuation are one name."""
    spellings: dict[str, str] = {}
    lists: dict[str, _Entries] = {}
    for table in tables:
        for name in table:
            spelling = spellings.setdefault(normalize(name), name)
            lists[spelling] = [*lists.get(spelling, ()), *list_at(file, table, name)]
    return lists


class _RequirementCollector:
    """Gathers extras and dependency groups, which can include each other. Each is taken once, which ends cycles."""

    def __init__(self, project: Project, target: Target, overridden: Collection[str]) -> None:
        self.requirements: list[Requirement] = []
        self.included: set[str] = set()
        self._project = project
        self._target = target
        self._overridden = overridden
        self._extras_left = {normalize(name): name for name in project.extras}
        self._groups_left = {normalize(name): name for name in project.groups}

    def include_extra(self, name: str) -> None:
        if spelling := self._extras_left.pop(normalize(name), None):
            self.included.add(normalize(name))
            self.add_entries(self._project.extras[spelling], spelling)

    def include_group(self, name: str) -> None:
        if spelling := self._groups_left.pop(normalize(name), None):
            self.included.add(normalize(name))
            self.add_entries(self._project.groups[spelling], spelling)

    def add_entries(self, entries: _Entries, list_name: str) -> None:
        texts = []
        for entry in entries:
            if isinstance(entry, Mapping):
                self._follow_include(entry["include-group"], list_name)
            else:
                texts.append(entry)
        for requirement in parse_requirements(self._project.file, texts, list_name):
            if requirement.name in self._overridden or requirement.applies(self._target, self.included):
                self._add(requirement)

    def _follow_include(self, group: str, list_name: str) -> None:
        if normalize(group) not in map(normalize, self._project.groups):
            raise InputError(f"{list_name} includes the group {group}, which does not exist", self._project.file.name)
        self.include_group(group)

    def _add(self, requirement: Requirement) -> None:
        if requirement.name != self._project.name:
            self.requirements.append(replace(requirement, marker=None))
            return
        # An extra includes others by depending on the project itself.
        for extra in sorted(requirement.extras):
            self.include_extra(extra)


def parse_requirements(file: TextFile, texts: Iterable[str], key: str) -> Iterator[Requirement]:
    """Read the list of PEP 508 requirements that the file has under `key`, and find the line of each."""
    if isinstance(texts, str):
        raise InputError(f"{key} must be a list", *find_line(file, rf"^{re.escape(key)} *="))
    for count, text in enumerate(texts):
        # A double quote may be escaped in the file, so look only for what comes before one.
        pattern = "[\"']" + re.escape(text.partition('"')[0][:80])
        place = find_line(file, pattern, key_pattern(key)) if count < _MOST_LOCATED else Location(file.name)
        try:
            requirement = _parse_requirement(file, text)
        except InvalidRequirement as error:
            raise InputError(f"{text[:200]!r} is not a requirement: {first_line(error)}", *place) from None
        yield replace(requirement, location=place)


def _parse_requirement(file: TextFile, text: str) -> Requirement:
    """Read PEP 508, with the ways in which PDM and Hatch name the project's directory, and PDM's `-e`."""
    if "file:" not in text and "{root:" not in text and not text.startswith("-e"):
        return Requirement.parse(text)
    root = as_url(".", Path(file.name).parent)
    for placeholder in _PROJECT_DIRECTORY:
        text = text.replace(placeholder, root)
    is_editable, text = text.startswith("-e"), text.removeprefix("-e").strip()
    if by_egg := re.fullmatch(r"(\S+://\S+?)#egg=([^&\s]+)&?(.*)", text):
        url, name, options = by_egg.groups()
        text = f"{name} @ {url}#{options}"
    requirement = Requirement.parse(text)
    tree = requirement.tree
    if tree is None or tree.kind is not TreeKind.DIRECTORY:
        return requirement
    directory = as_url(str(local_path(tree.base_url)))  # with no `..` left, so that each directory has one URL
    return in_tree(requirement, tree._replace(base_url=directory, kind=TreeKind.EDITABLE if is_editable else tree.kind))


# Named indexes


def directory_of(file: TextFile) -> Path:
    return Path(file.name).parent


def url_in(file: TextFile, value: object) -> str:
    """Return an index's URL, which the file may give as a path from its own directory."""
    if not isinstance(value, str):
        raise InputError(f"is damaged: {value!r:.80} is not a URL", file.name)
    return as_url(value, directory_of(file))


class NamedIndexes:
    """The indexes that a file defines, which a package's source can refer to by name."""

    def __init__(self, file: TextFile, tables: Iterable[Table]) -> None:
        self._file = file
        self.urls: dict[str, str] = {}
        for table in tables:
            if "name" in table and "url" in table:
                self.urls.setdefault(table["name"].lower(), url_in(file, table["url"]))

    def tie(self, requirement: Requirement, source: Table, index_key: str) -> Requirement:
        """Return the requirement tied to its source. The tools differ only in the key that names an index."""
        if index_key in source:
            return replace(requirement, index=self._url_of(source[index_key], requirement))
        return at_stated_url(requirement, source, directory_of(self._file))

    def _url_of(self, name: str, requirement: Requirement) -> str:
        if name.lower() in self.urls:
            return self.urls[name.lower()]
        if name.lower() == MAIN_INDEX_NAME:
            return MAIN_INDEX
        place = requirement.location or Location(self._file.name)
        raise InputError(f"{requirement.name} names the index {name!r}, which is not defined", *place)
