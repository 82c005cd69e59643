"""Pipfile and Pipfile.lock: a table of packages for each category, such as `default` and `develop`."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from packaging.specifiers import SpecifierSet

from rocmpin.errors import InputError
from rocmpin.files import TextFile
from rocmpin.hashes import Hash, Hashes
from rocmpin.lockfiles.document import Document, preferred_python
from rocmpin.lockfiles.entries import Table, as_table, at_stated_url, list_at
from rocmpin.lockfiles.locations import check_count, find_line, key_pattern, lines_of
from rocmpin.lockfiles.selection import Selection
from rocmpin.model import MAIN_INDEX, Location, Requirement, Routing, normalize

_DEFAULT_CATEGORY = "default"
_MARKER_VARIABLES = ("os_name", "sys_platform", "platform_", "python_", "implementation_")
_NOT_CATEGORIES = ("source", "requires", "pipenv", "scripts")


def read_pipfile_lock(file: TextFile, data: Table, selection: Selection) -> Document:
    meta = data["_meta"]
    categories = {name: packages for name, packages in data.items() if name != "_meta"}
    lines = _lines_by_entry(file)
    pipfile = _Pipfile(
        file,
        meta.get("requires", {}),
        _index_urls(meta.get("sources", ())),
        categories,
        place_of=lambda category, name: Location(file.name, lines.get((category, name))),
    )
    return replace(pipfile.document(_DEFAULT_CATEGORY, selection), format="Pipfile.lock", closed=True)


def read_pipfile(file: TextFile, data: Table, selection: Selection) -> Document:
    pipfile = _Pipfile(
        file,
        data.get("requires", {}),
        _index_urls(list_at(file, data, "source")),
        {name: packages for name, packages in data.items() if name not in _NOT_CATEGORIES},
        place_of=lambda category, name: find_line(file, key_pattern(name), rf"^\[{re.escape(category)}\]"),
    )
    return replace(pipfile.document("packages", selection), pre=bool(data.get("pipenv", {}).get("allow_prereleases")))


def _index_urls(sources: Iterable[Table]) -> dict[str, str]:
    return {source["name"]: source["url"] for source in sources}


class _Pipfile(NamedTuple):
    """What the manifest and the lock have in common."""

    file: TextFile
    requires: Table
    index_urls: Mapping[str, str]
    categories: Mapping[str, Table]
    place_of: Callable[[str, str], Location]
    """Finds an entry's location from its category and its package."""

    def document(self, main_category: str, selection: Selection) -> Document:
        """Read the main category and the chosen ones. An entry that names no index comes from the first source only."""
        version = self.requires.get("python_version") or self.requires.get("python_full_version")
        python = f"=={version}.*" if version else None
        selection = selection.on_python(python)
        chosen = selection.choose(self.file, [name for name in self.categories if name != main_category])
        by_name: dict[str, Requirement] = {}
        for category in (main_category, *chosen):
            by_name |= self._requirements_in(category, selection)
        return Document(
            self.file.name,
            "Pipfile",
            selection.target,
            list(by_name.values()),
            index_url=next(iter(self.index_urls.values()), None),
            routing=Routing(((MAIN_INDEX,),)),
            chosen=chosen,
            remake="pipenv lock",
            python=preferred_python(self.file, python),
        )

    def _requirements_in(self, category: str, selection: Selection) -> dict[str, Requirement]:
        packages = self.categories.get(category, {})
        check_count(self.file, len(packages))
        requirements = {}
        for name, value in packages.items():
            entry = as_table(value)
            if all(map(selection.admits, _markers_of(entry))):
                requirements[name] = self._requirement(name, entry, self.place_of(category, name))
        return requirements

    def _requirement(self, name: str, entry: Table, place: Location) -> Requirement:
        if "index" in entry and entry["index"] not in self.index_urls:
            raise InputError(f"{name} names the index {entry['index']!r}, which is not defined", *place)
        requirement = Requirement(
            normalize(name),
            SpecifierSet(entry.get("version", "").removeprefix("*")),
            frozenset(map(normalize, list_at(self.file, entry, "extras"))),
            hashes=Hashes.any_of(map(Hash.parse, entry.get("hashes", ()))),
            index=self.index_urls.get(entry.get("index", "")),
            location=place,
        )
        return at_stated_url(requirement, entry, Path(self.file.name).parent)


def _markers_of(entry: Table) -> list[str | None]:
    """Return an entry's markers. A Pipfile may also have a variable as a key, as in `sys_platform = "== 'linux'"`."""
    return [
        entry.get("markers"),
        *(f"{key} {value}" for key, value in entry.items() if key.startswith(_MARKER_VARIABLES)),
    ]


def _lines_by_entry(file: TextFile) -> dict[tuple[str, str], int]:
    """Return the line of each entry of a Pipfile.lock, by category and package.

    Pipenv indents by four, so depth shows in the margin: a category is at four, and a package at eight.
    """
    texts = file.text.split("\n")
    lines = {}
    category = ""
    for number in lines_of(file, r' {4}(?: {4})?"[^"\n]+": \{'):
        margin, key, _ = texts[number - 1].split('"', 2)
        if len(margin) == 4:
            category = key
        else:
            lines[category, key] = number
    return lines
