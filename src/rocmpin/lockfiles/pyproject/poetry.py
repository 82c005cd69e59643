"""[tool.poetry]: dependencies in Poetry's own syntax, and indexes by priority."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from rocmpin.files import TextFile
from rocmpin.lockfiles.entries import Table, as_list, as_table
from rocmpin.lockfiles.places import find_line, key_pattern
from rocmpin.lockfiles.pyproject.indexes import NamedIndexes, Source
from rocmpin.lockfiles.selection import Selection
from rocmpin.model import MAIN_INDEX, Requirement, normalize

_ENRICHING_KEYS = {"source", "markers", "develop"}


class _Dependency(NamedTuple):
    """An entry of a dependencies table, or one variant of an entry that lists several."""

    spelling: str
    section: str
    version: str
    extras: Sequence[str]
    source: Source
    is_optional: bool
    only_enriches: bool
    """It says more about a requirement of [project], and asks for nothing by itself."""
    platform: str
    python: str
    marker: str | None

    @classmethod
    def parse(cls, spelling: str, section: str, table: Table) -> _Dependency:
        return cls(
            spelling,
            section,
            version=table.get("version", "*"),
            extras=table.get("extras", ()),
            source=Source.parse(table, "source"),
            is_optional=bool(table.get("optional")),
            only_enriches=table.keys() <= _ENRICHING_KEYS,
            platform=table.get("platform", "linux"),
            python=table.get("python", "*"),
            marker=table.get("markers"),
        )

    @property
    def name(self) -> str:
        return normalize(self.spelling)

    def applies(self, chosen: Collection[str], selection: Selection) -> bool:
        return (
            self.platform == "linux"
            and selection.target.accepts(str(poetry_specifier(self.python)))
            and selection.admits(self.marker, chosen)
        )

    def stands_alone(self, named_by_extras: Collection[str]) -> bool:
        """Whether it is installed even though [project] does not list it."""
        if self.only_enriches:
            return False
        return not self.is_optional or self.name in named_by_extras

    def requirement(self, file: TextFile) -> Requirement:
        place = find_line(file, key_pattern(self.spelling), rf"^\[.*{re.escape(self.section)}")
        extras = frozenset(map(normalize, self.extras))
        return Requirement(self.name, poetry_specifier(self.version), extras, location=place)


class Poetry:
    """Poetry's settings, which are empty in a project that has none."""

    def __init__(self, file: TextFile, table: Table) -> None:
        self._file = file
        self._dependencies: Table = table.get("dependencies", {})
        self._extras: Table = table.get("extras", {})
        self._groups: Table = table.get("group", {})
        self.index_tables: Sequence[Table] = table.get("source", ())

    def extras_and_groups(self) -> list[str]:
        return [*self._extras, *self._groups]

    def with_dependencies(
        self, requirements: Sequence[Requirement], indexes: NamedIndexes, chosen: Sequence[str], selection: Selection
    ) -> list[Requirement]:
        """Poetry's tables list the dependencies, or add sources to the `requirements` that [project] lists."""
        named_by_extras = self._named_by(chosen)
        standard = {requirement.name: requirement for requirement in requirements}
        found: dict[str, Requirement] = {}
        for dependency in self._applicable(chosen, selection):
            name = dependency.name
            if name != "python" and (name in standard or dependency.stands_alone(named_by_extras)):
                own = dependency.requirement(self._file)
                found[name] = indexes.tie(standard.get(name, own), dependency.source)
        untouched = [requirement for requirement in requirements if requirement.name not in found]
        return [*untouched, *found.values()]

    def _named_by(self, extras: Sequence[str]) -> set[str]:
        return {normalize(name) for extra in extras for name in self._extras.get(extra, ())}

    def _applicable(self, chosen: Sequence[str], selection: Selection) -> Iterator[_Dependency]:
        """Of each entry in the main table and the chosen groups, the first variant that applies."""
        for section, table in self._sections(chosen).items():
            for spelling, variants in table.items():
                for variant in as_list(variants):
                    dependency = _Dependency.parse(spelling, section, as_table(variant))
                    if dependency.applies(chosen, selection):
                        yield dependency
                        break

    def _sections(self, chosen: Sequence[str]) -> dict[str, Table]:
        """The tables of dependencies, each by a part of its header that it can be found by."""
        sections = {"tool.poetry.dependencies": self._dependencies}
        for name, group in self._groups.items():
            if name in chosen:
                sections[f"group.{name}"] = group.get("dependencies", {})
        return sections

    def primary_urls(self) -> list[str]:
        return self._urls_with("primary", "default")

    def fallback_urls(self) -> list[str]:
        return self._urls_with("supplemental", "secondary")

    def _urls_with(self, *priorities: str) -> list[str]:
        """A source with no address is the main index."""
        return [index.get("url", MAIN_INDEX) for index in self.index_tables if _priority(index) in priorities]


def _priority(index: Table) -> object:
    """Older projects have `secondary = true` in its place."""
    return index.get("priority", "secondary" if index.get("secondary") else "primary")


def poetry_specifier(text: str) -> SpecifierSet:
    """Poetry's carets and tildes as PEP 440. Of alternatives, the last is the one that a resolver tries first."""
    _, _, last_alternative = text.rpartition("|")
    clauses = []
    for operator, number in re.findall(r"([\^~<>=!]*)\s*([\w.*+!-]+)", last_alternative):
        if number == "*":
            continue
        if operator in ("^", "~"):
            clauses += _compatible_range(operator, Version(number))
        elif operator.strip("="):
            clauses.append(f"{operator}{number}")
        else:
            clauses.append(f"=={number}")
    return SpecifierSet(",".join(clauses))


def _compatible_range(operator: str, version: Version) -> list[str]:
    """A caret holds the first number that is not zero, and a tilde the first two."""
    if version.local:
        return [f"=={version}"]  # PEP 440 allows a local label in no other comparison
    release = version.release
    held = _leading_zeros(release) if operator == "^" else 1
    held = min(held, len(release) - 1)
    ceiling = ".".join(map(str, (*release[:held], release[held] + 1)))
    return [f">={version}", f"<{ceiling}"]


def _leading_zeros(release: Sequence[int]) -> int:
    for position, number in enumerate(release):
        if number:
            return position
    return len(release)
