"""poetry.lock. Since lock-version 2.1 each package states its groups and markers; before, they must be worked out."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from rocmpin.files import TextFile
from rocmpin.lockfiles.damage import check_count, damage_at
from rocmpin.lockfiles.document import Document, Selection
from rocmpin.lockfiles.entries import Edge, Table, as_list, as_table, exactly, with_via
from rocmpin.lockfiles.flatlock import name_in, one_of_each, requested_beside
from rocmpin.lockfiles.places import Places
from rocmpin.lockfiles.pyproject.poetry import poetry_specifier
from rocmpin.lockfiles.trees import at_path, in_checkout
from rocmpin.model import MAIN_INDEX, Location, Requirement, normalize

_MAIN_GROUP = "main"
_OTHER_HARDWARE = {"cpu", "cuda"}


def read_poetry_lock(file: TextFile, data: Table, selection: Selection) -> Document:
    lock = _PoetryLock.parse(file, data)
    selection = selection.on_python(lock.requires_python)
    chosen = selection.choose(file, [*lock.extras, *sorted(lock.groups)])
    packages = lock.applicable(chosen, selection)
    edges = [edge for package in packages for edge in package.edges(selection)]
    requested = requested_beside(file)
    if not lock.states_groups:
        reached = _reachable(lock.roots(chosen, requested), edges)
        packages = [package for package in packages if package.name in reached]
    requirements = one_of_each([package.requirement(selection) for package in packages])
    return Document(
        file.name,
        "poetry.lock",
        selection.target,
        with_via(requirements, edges, requested),
        closed=True,
        chosen=chosen,
        remake="poetry lock",
    )


class _Package(NamedTuple):
    """What it takes to tell whether an entry applies. The rest of `table` is read only if it does."""

    groups: Sequence[str] | None
    markers: str | Mapping[str, str] | None
    """One for all its groups, or one for each."""
    is_optional: bool
    place: Location
    table: Table

    @classmethod
    def parse(cls, table: Table, place: Location) -> _Package:
        return cls(table.get("groups"), table.get("markers"), bool(table.get("optional")), place, table)

    @property
    def name(self) -> str:
        return normalize(self.table["name"])

    def applies(self, active_groups: set[str], extras: Collection[str], selection: Selection) -> bool:
        own_groups = [_MAIN_GROUP] if self.groups is None else self.groups
        return any(selection.admits(self._marker(group), extras) for group in active_groups.intersection(own_groups))

    def _marker(self, group: str) -> str | None:
        return self.markers.get(group) if isinstance(self.markers, Mapping) else self.markers

    def dependency_names(self) -> set[str]:
        """On any platform."""
        return set(map(normalize, self.table.get("dependencies", {})))

    def edges(self, selection: Selection) -> Iterator[Edge]:
        """The lock does not say which of a package's own extras are wanted, so all count as on."""
        extras = self.table.get("extras", ())
        for name, variants in self.table.get("dependencies", {}).items():
            if any(selection.admits(as_table(variant).get("markers"), extras) for variant in as_list(variants)):
                yield Edge(self.name, normalize(name))

    def requirement(self, selection: Selection) -> Requirement:
        with damage_at(self.place):
            requirement = self._at_source(Requirement(self.name, exactly(self.table["version"]), location=self.place))
            files = [(file["file"], file.get("hash")) for file in self.table.get("files", ())]
            return selection.with_best_wheel(requirement, files)

    def _at_source(self, requirement: Requirement) -> Requirement:
        source = self.table.get("source", {})
        match source.get("type", "legacy"):
            case "legacy":  # Poetry's word for a simple index
                return replace(requirement, index=source.get("url", MAIN_INDEX))
            case "git":
                return in_checkout(requirement, source["url"], source)
            case "directory" | "file":
                folder = Path(self.place.file).parent
                return at_path(requirement, source["url"], folder, editable=bool(self.table.get("develop")))
        return replace(requirement, url=source["url"])


class _PoetryLock(NamedTuple):
    requires_python: str | None
    packages: Sequence[_Package]
    extras: Mapping[str, Sequence[str]]
    groups: set[str]
    """All but the main one."""

    @classmethod
    def parse(cls, file: TextFile, data: Table) -> _PoetryLock:
        tables, places = data.get("package", []), Places(file, "package")
        check_count(file, len(tables))
        python = str(poetry_specifier(data["metadata"].get("python-versions", "")))
        packages = [_Package.parse(table, places[row]) for row, table in enumerate(tables)]
        groups = {group for table in tables for group in table.get("groups", ())}
        return cls(python, packages, data.get("extras", {}), groups - {_MAIN_GROUP})

    @property
    def states_groups(self) -> bool:
        return any(package.groups is not None for package in self.packages)

    def applicable(self, chosen: Sequence[str], selection: Selection) -> list[_Package]:
        """With nothing chosen, take every group but those that are evidently for other hardware."""
        active_groups = {_MAIN_GROUP, *(chosen or self.groups - _OTHER_HARDWARE)}
        return [package for package in self.packages if package.applies(active_groups, chosen, selection)]

    def roots(self, chosen: Iterable[str], requested: set[str]) -> set[str]:
        """Where to start in an old lock: its markers are on the edges, and only `optional` tells an extra's packages.

        What no other package depends on must have been asked for by the project.
        """
        indirect = {name for package in self.packages for name in package.dependency_names()} - requested
        roots = {package.name for package in self.packages if not package.is_optional} - indirect
        for extra in chosen:
            roots.update(map(name_in, self.extras.get(extra, ())))
        return roots


def _reachable(roots: set[str], edges: Sequence[Edge]) -> set[str]:
    reached = set(roots)
    while more := {edge.child for edge in edges if edge.parent in reached} - reached:
        reached |= more
    return reached
