"""Pipenv's Pipfile.lock: a table of packages for each category, such as `default` and `develop`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from packaging.specifiers import SpecifierSet

from rocmpin.files import TextFile
from rocmpin.hashes import Hash, Hashes
from rocmpin.lockfiles.damage import check_count
from rocmpin.lockfiles.document import Document, Selection
from rocmpin.lockfiles.entries import Table
from rocmpin.lockfiles.places import lines_of
from rocmpin.model import Location, Requirement, normalize

_DEFAULT_CATEGORY = "default"


def read_pipfile_lock(file: TextFile, data: Table, selection: Selection) -> Document:
    lock = _PipfileLock.parse(file, data)
    selection = selection.on_python(lock.requires_python)
    chosen = selection.choose(file, [name for name in lock.categories if name != _DEFAULT_CATEGORY])
    by_name: dict[str, Requirement] = {}
    for category in (_DEFAULT_CATEGORY, *chosen):
        by_name |= lock.requirements_in(category, selection)
    requirements = list(by_name.values())
    return Document(
        file.name, "Pipfile.lock", selection.target, requirements, closed=True, chosen=chosen, remake="pipenv lock"
    )


class _PipfileLock(NamedTuple):
    file: TextFile
    requires_python: str | None
    index_urls: Mapping[str | None, str]
    categories: Mapping[str, Table]
    lines: Mapping[tuple[str, str], int]
    """By category and package."""

    @classmethod
    def parse(cls, file: TextFile, data: Table) -> _PipfileLock:
        meta = data["_meta"]
        python = meta.get("requires", {}).get("python_version")
        return cls(
            file,
            requires_python=f"=={python}.*" if python else None,
            index_urls={source["name"]: source["url"] for source in meta.get("sources", ())},
            categories={name: packages for name, packages in data.items() if name != "_meta"},
            lines=_lines_by_entry(file),
        )

    def requirements_in(self, category: str, selection: Selection) -> dict[str, Requirement]:
        packages = self.categories.get(category, {})
        check_count(self.file, len(packages))
        return {
            name: self._requirement(category, name, entry)
            for name, entry in packages.items()
            if selection.admits(entry.get("markers"))
        }

    def _requirement(self, category: str, name: str, entry: Table) -> Requirement:
        return Requirement(
            normalize(name),
            SpecifierSet(entry.get("version", "").removeprefix("*")),
            frozenset(map(normalize, entry.get("extras", ()))),
            url=entry.get("file") or entry.get("git"),
            hashes=Hashes.any_of(map(Hash.parse, entry.get("hashes", ()))),
            index=self.index_urls.get(entry.get("index")),
            location=Location(self.file.name, self.lines.get((category, name))),
        )


def _lines_by_entry(file: TextFile) -> dict[tuple[str, str], int]:
    """Pipenv indents by four, so depth shows in the margin: a category is at four, and a package at eight."""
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
