"""The indexes that a package's source can name."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from rocmpin.addresses import as_url
from rocmpin.errors import InputError
from rocmpin.files import TextFile
from rocmpin.lockfiles.entries import Table
from rocmpin.lockfiles.trees import at_stated_address
from rocmpin.model import MAIN_INDEX, Location, Requirement

MAIN_INDEX_NAME = "pypi"


def folder_of(file: TextFile) -> Path:
    return Path(file.name).parent


def address_in(file: TextFile, value: object) -> str:
    """An index's address, or a path from the file's folder."""
    if not isinstance(value, str):
        raise InputError(f"is damaged: {value!r:.80} is not an address", file.name)
    return as_url(value, folder_of(file))


class NamedIndexes:
    def __init__(self, file: TextFile, tables: Iterable[Table]) -> None:
        self._file = file
        self.urls: dict[str, str] = {}
        for table in tables:
            if "name" in table and "url" in table:
                self.urls.setdefault(table["name"].lower(), address_in(file, table["url"]))

    def tie(self, requirement: Requirement, source: Table, index_key: str) -> Requirement:
        """The requirement, held to its source. The tools differ only in the key that names an index."""
        if index_key in source:
            return replace(requirement, index=self._url_of(source[index_key], requirement))
        return at_stated_address(requirement, source, folder_of(self._file))

    def _url_of(self, name: str, requirement: Requirement) -> str:
        if name.lower() in self.urls:
            return self.urls[name.lower()]
        if name.lower() == MAIN_INDEX_NAME:
            return MAIN_INDEX
        place = requirement.location or Location(self._file.name)
        raise InputError(f"{requirement.name} names the index {name!r}, which is not defined", *place)
