"""Where a project's packages come from, in the terms that uv, Poetry and PDM have in common."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from rocmpin.addresses import as_url
from rocmpin.errors import InputError
from rocmpin.files import TextFile
from rocmpin.lockfiles.entries import Table
from rocmpin.model import MAIN_INDEX, Location, Requirement

_MAIN_INDEX_NAME = "pypi"


class Source(NamedTuple):
    """What one package is tied to: an index, an address or neither."""

    index_name: str | None
    address: str | None
    """A URL, or a path from the project's folder."""

    @classmethod
    def parse(cls, table: Table, index_key: str) -> Source:
        """The tools differ only in the key that names an index."""
        return cls(table.get(index_key), _address_in(table))


def _address_in(table: Table) -> str | None:
    address: str | None = table.get("url") or table.get("path")
    if address:
        return address
    if "git" in table:
        return f"git+{table['git']}"
    return "." if table.get("workspace") else None


class NamedIndexes:
    """The indexes that a package's source can name."""

    def __init__(self, file: TextFile, tables: Iterable[Table]) -> None:
        self._filename = file.name
        self.urls: dict[str, str] = {
            table["name"]: table["url"] for table in tables if "name" in table and "url" in table
        }

    def tie(self, requirement: Requirement, source: Source) -> Requirement:
        """The requirement, held to its source."""
        if source.index_name is not None:
            return replace(requirement, index=self._url_of(source.index_name, requirement))
        if source.address:
            return replace(requirement, url=as_url(source.address, Path(self._filename).parent))
        return requirement

    def _url_of(self, name: str, requirement: Requirement) -> str:
        if name in self.urls:
            return self.urls[name]
        if name.lower() == _MAIN_INDEX_NAME:
            return MAIN_INDEX
        place = requirement.location or Location(self._filename)
        raise InputError(f"{requirement.name} names the index {name!r}, which is not defined", *place)


class SharedIndexes:
    """The indexes that any package may come from: the main one, the others, and flat listings."""

    def __init__(self, main: str | None, extra: Iterable[str], flat: Iterable[str]) -> None:
        self.main = main
        self.extra = list(extra)
        self.flat = list(flat)

    def add(self, index: Table) -> None:
        """Take in a row of [[tool.uv.index]] or [[tool.pdm.source]]."""
        if _replaces_main(index):
            self.main = index["url"]
        elif "url" not in index or index.get("explicit"):
            return  # only for the packages that name it
        elif index.get("format") == "flat" or index.get("type") == "find_links":
            self.flat.append(index["url"])
        else:
            self.extra.append(index["url"])


def _replaces_main(index: Table) -> bool:
    """uv marks such an index as the default, and PDM gives it the main index's name."""
    if index.get("default"):
        return True
    return index.get("name", "").lower() == _MAIN_INDEX_NAME and "url" in index
