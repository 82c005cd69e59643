"""[tool.uv]: sources, indexes, constraints, and what is overridden away."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from rocmpin.files import TextFile
from rocmpin.lockfiles.entries import Table, as_list
from rocmpin.lockfiles.pyproject.indexes import NamedIndexes, SharedIndexes, Source
from rocmpin.lockfiles.pyproject.standard import parse_requirements
from rocmpin.lockfiles.selection import Selection
from rocmpin.model import Requirement, normalize
from rocmpin.target import Target

_TORCH_BACKEND_PATTERNS = ("torch", "torchvision", "torchaudio", "*triton*")


class _ConditionalSource(NamedTuple):
    """A row of [tool.uv.sources], which can be for one extra, group or platform only."""

    source: Source
    extra_or_group: str | None
    marker: str | None

    @classmethod
    def parse(cls, table: Table) -> _ConditionalSource:
        return cls(Source.parse(table, "index"), table.get("extra") or table.get("group"), table.get("marker"))

    def applies(self, active: Collection[str], selection: Selection) -> bool:
        if self.extra_or_group is not None and normalize(self.extra_or_group) not in active:
            return False
        return selection.admits(self.marker, active)


class Uv:
    """uv's settings, which are empty in a project that has none."""

    def __init__(self, file: TextFile, table: Table) -> None:
        self._file = file
        self._table = table
        self._sources = {normalize(name): as_list(rows) for name, rows in table.get("sources", {}).items()}
        self.index_tables: Sequence[Table] = table.get("index", ())
        self.first_index_wins = bool(table) and table.get("index-strategy") != "unsafe-best-match"

    def rocm_extras(self, indexes: NamedIndexes) -> list[str]:
        """The extras and groups that take some package from a ROCm index."""
        names = []
        for rows in self._sources.values():
            for row in rows:
                is_rocm = "rocm" in indexes.urls.get(row.get("index"), "")
                if is_rocm and ("extra" in row or "group" in row):
                    names.append(row.get("extra") or row["group"])
        return names

    def with_sources(
        self, requirements: Iterable[Requirement], indexes: NamedIndexes, active: Iterable[str], selection: Selection
    ) -> list[Requirement]:
        """Tie each requirement to the first of its sources that applies with the `active` extras and groups."""
        active = set(map(normalize, active))
        tied = []
        for requirement in requirements:
            source = self._source_of(requirement.name, active, selection)
            tied.append(indexes.tie(requirement, source) if source else requirement)
        return tied

    def _source_of(self, name: str, active: Collection[str], selection: Selection) -> Source | None:
        for row in map(_ConditionalSource.parse, self._sources.get(name, ())):
            if row.applies(active, selection):
                return row.source
        return None

    def left_out(self, target: Target) -> frozenset[str]:
        """The names that are excluded, or overridden with a marker that does not hold, which was the older way."""
        overrides = list(self._requirements("override-dependencies"))
        overridden = {override.name for override in overrides}
        kept = {override.name for override in overrides if override.applies(target)}
        excluded = {normalize(name) for name in self._table.get("exclude-dependencies", ()) if isinstance(name, str)}
        return frozenset((overridden - kept) | excluded)

    def constraints(self) -> list[Requirement]:
        return list(self._requirements("constraint-dependencies"))

    def _requirements(self, key: str) -> Iterator[Requirement]:
        return parse_requirements(self._file, self._table.get(key, ()), key)

    def shared_indexes(self) -> SharedIndexes:
        """Those given by the keys that are named after pip's options."""
        table = self._table
        return SharedIndexes(table.get("index-url"), table.get("extra-index-url", ()), table.get("find-links", ()))

    def routes(self) -> list[tuple[str, str]]:
        """`torch-backend` sends PyTorch's own packages to the index for that back end."""
        backend = self._table.get("torch-backend") or self._table.get("pip", {}).get("torch-backend")
        if not backend:
            return []
        index = "the index that uv picks for the machine" if backend == "auto" else f"source: pytorch {backend}"
        return [(pattern, index) for pattern in _TORCH_BACKEND_PATTERNS]
