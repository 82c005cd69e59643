"""[tool.pdm]: indexes, and the packages that each is the only source of."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from rocmpin.lockfiles.entries import Table


class Pdm(NamedTuple):
    """PDM's settings, which are empty in a project that has none."""

    table: Table

    @property
    def index_tables(self) -> Sequence[Table]:
        tables: Sequence[Table] = self.table.get("source", ())
        return tables

    def routes(self) -> Iterator[tuple[str, str]]:
        """Each pattern of names, with the index that it is tied to."""
        for index in self.index_tables:
            for pattern in index.get("include_packages", ()):
                yield pattern, index["url"]
