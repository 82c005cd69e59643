"""PDM's table in pyproject.toml, and pdm.lock."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from rocmpin.files import TextFile, parse_toml
from rocmpin.lockfiles.document import Document, cutoff_in, ignored_in, required_python, unread_cutoff
from rocmpin.lockfiles.entries import (
    Edge,
    Table,
    at_stated_url,
    exact_specifier,
    name_in,
    one_of_each,
    pyproject_beside,
    requested_beside,
    with_via,
)
from rocmpin.lockfiles.locations import RowLocations, check_count, damage_at
from rocmpin.lockfiles.selection import Selection
from rocmpin.lockfiles.standard import MAIN_INDEX_NAME, directory_of, parse_requirements
from rocmpin.model import MAIN_INDEX, Location, Override, Requirement, Routing, Tier, normalize, one_by_one, pooled
from rocmpin.urls import as_url, is_url

_NOT_HONOURED = {"no-binary": (), "exclude-newer-override": ()}
_DEFAULT_GROUP = "default"


class PdmConfig:
    """[tool.pdm]: the indexes, the packages that each includes or excludes, and how PDM resolves.

    It is empty in a project that does not use PDM.
    """

    def __init__(self, file: TextFile, table: Table) -> None:
        self._file = file
        self._sources: Sequence[Table] = table.get("source", ())
        self._resolution: Table = table.get("resolution", {})
        self.groups: Mapping[str, Sequence[str]] = table.get("dev-dependencies", {})

    def with_settings(self, document: Document) -> Document:
        """Return the document with PDM's indexes and its settings for resolving."""
        file, resolution = self._file, self._resolution
        return replace(
            self.with_indexes(document),
            overrides=[*document.overrides, *self._overrides()],
            left_out=document.left_out.union(map(normalize, resolution.get("excludes", ()))),
            pre=document.pre or bool(resolution.get("allow-prereleases")),
            exclude_newer=document.exclude_newer or cutoff_in(resolution),
            ignored=[*document.ignored, *ignored_in(file, resolution, _NOT_HONOURED), *unread_cutoff(file, resolution)],
        )

    def with_indexes(self, document: Document) -> Document:
        """Return the document with the routing that [[tool.pdm.source]] describes."""
        if not self._sources:
            return document
        indexes = list(map(self._index_of, self._sources))
        if MAIN_INDEX not in indexes:
            indexes.insert(0, MAIN_INDEX)
        routing = Routing(
            one_by_one(indexes) if self._resolution.get("respect-source-order") else pooled(indexes),
            ties=self._patterns("include_packages"),
            bans=self._patterns("exclude_packages"),
            flat=frozenset(self._index_of(source) for source in self._sources if source.get("type") == "find_links"),
        )
        main = [self._url_of(source) for source in self._sources if _is_main(source) and "url" in source]
        return replace(document, routing=routing, index_url=main[0] if main else MAIN_INDEX)

    def _index_of(self, source: Table) -> str:
        return MAIN_INDEX if _is_main(source) else self._url_of(source)

    def _url_of(self, source: Table) -> str:
        """Return a source's URL.

        A source whose URL is only in the user's own PDM settings is an error, as it cannot be skipped.
        """
        return self._url(source["url"])

    def _url(self, text: str) -> str:
        directory = directory_of(self._file)
        return as_url(text.replace("file:///${PROJECT_ROOT}", as_url(".", directory)), directory)

    def _patterns(self, key: str) -> dict[str, Tier]:
        """Return the indexes that list each pattern of package names under `key`."""
        indexes: dict[str, Tier] = {}
        for source in self._sources:
            for pattern in map(normalize, source.get(key, ())):
                indexes[pattern] = (*indexes.get(pattern, ()), self._index_of(source))
        return indexes

    def _overrides(self) -> list[Override]:
        texts = [self._as_pep_508(name, value) for name, value in self._resolution.get("overrides", {}).items()]
        return [
            Override(requirement, keeps_conditions=True)
            for requirement in parse_requirements(self._file, texts, "overrides")
        ]

    def _as_pep_508(self, name: str, value: str) -> str:
        """Return an override as a requirement. The value is a URL, a version or a range."""
        if is_url(value):
            return f"{name} @ {self._url(value)}"
        return f"{name}=={value}" if value[:1].isdigit() else f"{name}{value}"


def _is_main(source: Table) -> bool:
    return bool(source.get("name") == MAIN_INDEX_NAME)


# pdm.lock


def read_pdm_lock(file: TextFile, data: Table, selection: Selection) -> Document:
    """Read a pdm.lock, in which each package states its groups and its marker."""
    lock = _PdmLock.parse(file, data)
    selection = selection.on_python(next(iter(lock.pythons), None))
    chosen = selection.choose(file, lock.groups)
    requirements, edges = lock.applicable({_DEFAULT_GROUP, *(chosen or lock.groups)}, selection)
    requirements = with_via(one_of_each(requirements), edges, requested_beside(file))
    document = Document(
        file.name,
        "pdm.lock",
        selection.target,
        requirements,
        closed=True,
        chosen=chosen,
        remake="pdm lock",
        python=required_python(Location(file.name), *lock.pythons),
    )
    # The lock names no index: PDM looks for each entry in the project's sources.
    if project := pyproject_beside(file):
        return PdmConfig(project, parse_toml(project).get("tool", {}).get("pdm", {})).with_indexes(document)
    return document


class _PdmLock(NamedTuple):
    pythons: Sequence[str | None]
    """The Python range of each target that it was made for."""
    groups: Sequence[str]
    """Every group but the default one."""
    packages: Sequence[Table]
    places: RowLocations

    @classmethod
    def parse(cls, file: TextFile, data: Table) -> _PdmLock:
        packages, metadata = data.get("package", []), data["metadata"]
        check_count(file, len(packages))
        pythons = [target.get("requires_python") for target in metadata.get("targets", ())]
        groups = [group for group in metadata.get("groups", ()) if group != _DEFAULT_GROUP]
        return cls(pythons, groups, packages, RowLocations(file, "package"))

    def applicable(self, active_groups: set[str], selection: Selection) -> tuple[list[Requirement], list[Edge]]:
        """Return the packages that would be installed, and what each depends on."""
        requirements, edges = [], []
        for row, package in enumerate(self.packages):
            with damage_at(self.places[row]):
                if not _applies(package, active_groups, selection):
                    continue
                name = normalize(package["name"])
                edges += [Edge(name, name_in(dependency)) for dependency in package.get("dependencies", ())]
                # An entry with extras repeats the plain one, and adds only dependencies.
                if not package.get("extras"):
                    requirements.append(_requirement(name, package, self.places[row], selection))
        return requirements, edges


def _applies(package: Table, active_groups: set[str], selection: Selection) -> bool:
    shared_groups = active_groups.intersection(package.get("groups", [_DEFAULT_GROUP]))
    return bool(shared_groups) and selection.admits(package.get("marker"))


def _requirement(name: str, package: Table, place: Location, selection: Selection) -> Requirement:
    requirement = Requirement(name, exact_specifier(package.get("version")), location=place)
    requirement = at_stated_url(requirement, package, Path(place.file).parent)
    # A file has its URL only in a lock made with the static_urls strategy.
    files = [(file.get("url") or file["file"], file.get("hash")) for file in package.get("files", ())]
    return selection.with_best_wheel(requirement, files)
