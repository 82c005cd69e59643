"""uv's way: a `[[tool.uv.index]]`, and a row of `[tool.uv.sources]` for each package that comes from it."""

from __future__ import annotations

import re

import tomlkit

from rocmpin.audit.fixes.changes import ReachIndex
from rocmpin.audit.fixes.editor import CannotEdit
from rocmpin.audit.fixes.pyproject.lists import Entry
from rocmpin.audit.fixes.pyproject.platforms import System
from rocmpin.audit.fixes.pyproject.toml import Node, add_alternative, at, inline, set_key, split_row, table_at
from rocmpin.audit.fixes.pyproject.tool import Tool, is_explicit
from rocmpin.lockfiles.document import Selection
from rocmpin.lockfiles.entries import as_list
from rocmpin.model import Requirement, normalize
from rocmpin.platforms import names_rocm

_OTHER_BACK_END = re.compile(r"\b(cu\d*|cuda\d*|cpu|xpu|gpu|nvidia)\b")
_CONDITIONS = ("extra", "group", "marker")


class Uv(Tool):
    def reach(self, index: ReachIndex) -> None:
        self._refuse_to_move_a_shared_source(index)
        if index.supplies_more:
            self._refuse_if_others_would_see(index)
            self._refuse_to_open_to_other_systems(index)
        # The new rows will name a ROCm index, so the platforms to spare are found before there are any.
        spared = {name: self._systems_to_spare(name) for name in index.supplies}
        for name, systems in spared.items():
            self._set_source_apart(name, systems)
        settings = {"explicit": None if index.supplies_more else True, "format": "flat" if index.is_listing else None}
        row = self._define("uv", "index", index, settings, needed=self._indexes_of_others(index))
        if index.supplies_more:
            row.pop("explicit", None)
        if "name" not in row:
            return  # no source can name it, and it is open to every package
        for name in index.supplies:
            # uv applies a source only to a direct dependency, and an explicit index serves nothing else.
            if not self._lists.find(name) and row.get("explicit"):
                self._lists.add(Requirement(name), beside=index.supplies[0])
            if self._lists.find(name):
                self._tie(self._lists.entry_to_tie(name), str(row["name"]), spared[name])
        self._declare_conflicts(index.supplies[0])

    @property
    def _sources(self) -> Node:
        return at(self._toml, "tool", "uv", "sources")

    def _rows_for(self, name: str) -> list[Node]:
        return [row for key, rows in self._sources.items() if normalize(key) == name for row in as_list(rows)]

    def _rocm_indexes(self) -> list[Node]:
        return [row for row in at(self._toml, "tool", "uv").get("index", []) if names_rocm(row["url"])]

    def _is_in_scope(self, row: Node) -> bool:
        scope = _scope_of(row)
        return scope is None or normalize(scope) in self._lists.active

    def _applies(self, row: Node) -> bool:
        return self._is_in_scope(row) and Selection(self._lists.target).admits(row.get("marker"), self._lists.active)

    def _has_rocm_source(self, name: str, system: System) -> bool:
        indexes = self._rocm_indexes()
        for row in self._rows_for(name):
            if self._is_in_scope(row) and self._lists.systems.admits(row.get("marker"), system):
                return names_rocm(row.get("url", "")) or any(one.get("name") == row.get("index", "") for one in indexes)
        return not all(map(is_explicit, indexes))

    def _names_its_build(self, entry: Entry) -> bool:
        scopes = {normalize(_scope_of(row) or "") for row in self._rows_for(entry.requirement.name)}
        return not scopes.isdisjoint(["", normalize(entry.owner.name)]) or super()._names_its_build(entry)

    def _refuse_to_open_to_other_systems(self, index: ReachIndex) -> None:
        """uv takes any package from the first index that has it, even one with no wheel for the platform."""
        if self._lists.systems.all and all(map(is_explicit, self._rocm_indexes())):
            raise CannotEdit(
                f"{index.address} would have to serve every platform, unless tool.uv.environments is x86-64 Linux alone"
            )

    def _set_source_apart(self, name: str, systems: list[System]) -> None:
        """Give these platforms a row of their own, so that they keep the source that the package has now."""
        for key in [key for key in self._sources if normalize(key) == name]:
            rows = as_list(self._sources[key])
            for position in [position for position, row in enumerate(rows) if self._applies(row)]:
                if halves := self._lists.systems.split(rows[position].get("marker"), systems):
                    split_row(self._sources, key, position, rows[position], "marker", halves)

    def _refuse_to_move_a_shared_source(self, index: ReachIndex) -> None:
        """uv lets no extra have a source of its own beside one that is for all."""
        for_rocm = {row.get("name") for row in self._rocm_indexes()}
        for key, rows in self._sources.items():
            if normalize(key) in index.supplies and self._lists.of_other_users(normalize(key)):
                shared = [row for row in as_list(rows) if self._applies(row) and not _scope_of(row)]
                if any(row.get("index") not in for_rocm for row in shared):
                    raise CannotEdit(f"the source of {key} is for all its extras, and ROCm needs one of its own")

    def _indexes_of_others(self, index: ReachIndex) -> set[str]:
        """The names of those that some package, extra or platform goes on using."""
        return {
            row.get("index")
            for name, rows in self._sources.items()
            for row in as_list(rows)
            if normalize(name) not in index.supplies or not self._applies(row)
        }

    def _tie(self, entry: Entry, index_name: str, spared: list[System]) -> None:
        sources = table_at(self._toml, "tool", "uv", "sources")
        key = next((key for key in sources if normalize(key) == entry.requirement.name), entry.requirement.name)
        rows = as_list(sources.get(key, []))
        position = next((position for position, row in enumerate(rows) if self._applies(row)), None)
        if position is None:
            add_alternative(sources, key, {"index": index_name, **self._conditions_of(entry, rows, spared)})
        elif isinstance(sources[key], list):
            _point(sources[key], position, index_name)
        else:
            _point(sources, key, index_name)

    def _conditions_of(self, entry: Entry, other_rows: list[Node], spared: list[System]) -> dict[str, str]:
        """Those that keep a source from other extras, groups and platforms. uv lets no two sources overlap."""
        if not entry.owner.name and any(map(_scope_of, other_rows)):
            raise CannotEdit(f"{entry.requirement.name} has a source for each extra, and none is for ROCm")
        conditions = {entry.owner.kind: entry.owner.name} if entry.owner.name else {}
        marker = entry.requirement.marker if self._lists.on_other_platforms(entry.requirement.name) else None
        elsewhere = "sys_platform == 'linux'" if any("marker" in row for row in other_rows) else None
        if confined := self._lists.systems.confined(marker or elsewhere, spared):
            conditions["marker"] = confined
        return conditions

    def _declare_conflicts(self, name: str) -> None:
        """uv locks all extras at once, and lets two have different builds only if it is told that they conflict."""
        own = [entry.owner for entry in self._lists.find(name) if entry.owner.name][:1]
        others = [entry.owner for entry in self._lists.elsewhere(name) if _OTHER_BACK_END.search(entry.owner.name)]
        if own and others and "conflicts" not in at(self._toml, "tool", "uv"):
            rows = dict.fromkeys(inline({one.kind: one.name}).as_string() for one in (*others, *own))
            table_at(self._toml, "tool", "uv")["conflicts"] = tomlkit.array(f"[[{', '.join(rows)}]]")


def _scope_of(row: Node) -> str | None:
    """The extra or the group that a source is for."""
    scope: str | None = row.get("extra") or row.get("group")
    return scope


def _point(owner: Node, place: str | int, index_name: str) -> None:
    """Make a source name the index. One that gave an address keeps only its conditions."""
    row = owner[place]
    if "index" in row:
        set_key(owner, place, "index", index_name)
    else:
        owner[place] = inline({"index": index_name, **{key: row[key] for key in _CONDITIONS if key in row}})
