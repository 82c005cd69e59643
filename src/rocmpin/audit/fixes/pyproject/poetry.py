"""Poetry's way: dependencies in tables of its own, each of which may name a `[[tool.poetry.source]]`."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from rocmpin.audit.fixes.changes import Add, ReachIndex, Remove, Replace, spelled_range
from rocmpin.audit.fixes.editor import CannotEdit
from rocmpin.audit.fixes.pyproject.platforms import System
from rocmpin.audit.fixes.pyproject.toml import (
    Node,
    add_alternative,
    at,
    inline,
    quoted_like,
    set_key,
    split_row,
    table_at,
)
from rocmpin.audit.fixes.pyproject.tool import Tool
from rocmpin.lockfiles.document import Selection
from rocmpin.lockfiles.pyproject.poetry import variant_applies
from rocmpin.model import Requirement, normalize
from rocmpin.platforms import names_rocm

_CONDITIONS = ("optional", "markers", "platform", "python")


class _Dependency(NamedTuple):
    """An entry of a dependencies table, or one variant of an entry that lists several."""

    section: Node
    key: str
    variant: int | None
    is_read: bool

    @property
    def slot(self) -> tuple[Node, str | int]:
        """What holds its value, and where."""
        return (self.section, self.key) if self.variant is None else (self.section[self.key], self.variant)

    @property
    def table(self) -> Node:
        owner, place = self.slot
        return owner[place] if isinstance(owner[place], dict) else {"version": owner[place]}

    @property
    def marker(self) -> str | None:
        """Its `markers`, or else what its `platform` comes to."""
        platform = self.table.get("platform")
        marker: str | None = self.table.get("markers") or (platform and f"sys_platform == '{platform}'")
        return marker

    def write(self, table: Node) -> None:
        """Only what differs is touched, and a plain version stays plain."""
        owner, place = self.slot
        if not isinstance(owner[place], dict):
            is_plain = set(table) == {"version"}
            owner[place] = quoted_like(owner[place], table["version"]) if is_plain else inline(table)
            return
        for key in set(owner[place]).difference(table):
            del owner[place][key]
        for key, value in table.items():
            set_key(owner, place, key, value)


class Poetry(Tool):
    def change(self, change: Replace | Remove | Add) -> None:
        name = change.beside.name if isinstance(change, Add) else change.old.name
        if self._lists.find(name) or not self._find(name):
            super().change(change)
            if isinstance(change, Replace):
                self._loosen(name)
        elif isinstance(change, Add):
            self._add(change.new, beside=self._find(name)[0])
        else:
            self._set_apart(name)
            for dependency in self._find(name):
                self._put(change.new if isinstance(change, Replace) else None, dependency)

    def reach(self, index: ReachIndex) -> None:
        if index.is_listing:
            raise CannotEdit(f"Poetry cannot take packages from a plain list of files, as {index.address} is")
        for name in index.supplies:
            self._set_apart(name)
        others = [one for one in self._dependencies() if not (one.is_read and normalize(one.key) in index.supplies)]
        settings = {"priority": "supplemental" if index.supplies_more else "explicit"}
        row = self._define("poetry", "source", index, settings, needed=[one.table.get("source") for one in others])
        if index.supplies_more and row.get("priority") == "explicit":
            row["priority"] = "supplemental"
        for name in index.supplies:
            # An explicit source serves only the dependencies that name it.
            if not (self._find(name) or self._lists.find(name)):
                self.change(Add(Requirement(name), beside=Requirement(index.supplies[0])))
            self._tie(name, str(row["name"]))

    def _set_apart(self, name: str) -> None:
        systems = [system for system in self._lists.systems.all if not self._has_rocm_source(name, system)]
        splits = [
            (one, halves) for one in self._find(name) if (halves := self._lists.systems.split(one.marker, systems))
        ]
        is_in_an_extra = any(entry.owner.kind == "extra" for entry in self._lists.find(name))
        # Given a variant for each platform there, Poetry locks two releases of Triton for one of them.
        if (is_in_an_extra and self._systems_to_spare(name)) or any(one.table.get("optional") for one, _ in splits):
            raise CannotEdit(f"Poetry cannot lock an extra that has another {name} for each platform")
        super()._set_apart(name)
        for dependency, halves in splits:
            section, key, variant, _ = dependency
            split_row(section, key, variant or 0, dependency.table, "markers", halves)

    def _has_rocm_source(self, name: str, system: System) -> bool:
        sources = at(self._toml, "tool", "poetry").get("source", [])
        for_rocm = {row["name"]: row.get("priority", "primary") for row in sources if names_rocm(row.get("url", ""))}
        for dependency in self._find(name):
            table = dependency.table
            is_rocm = table.get("source") in for_rocm or names_rocm(f"{name} {table.get('version')} {table.get('url')}")
            if is_rocm and self._lists.systems.admits(dependency.marker, system):
                return True
        return "primary" in for_rocm.values()

    def _dependencies(self) -> Iterator[_Dependency]:
        poetry, active = at(self._toml, "tool", "poetry"), self._lists.active
        groups = [(name, at(group, "dependencies")) for name, group in at(poetry, "group").items()]
        selection = Selection(self._lists.target)
        for group, section in [("", at(poetry, "dependencies")), ("dev", at(poetry, "dev-dependencies")), *groups]:
            for key, value in section.items():
                for variant in range(len(value)) if isinstance(value, list) else [None]:
                    found = _Dependency(section, key, variant, is_read=not group or normalize(group) in active)
                    yield found._replace(is_read=found.is_read and variant_applies(found.table, active, selection))

    def _find(self, name: str) -> list[_Dependency]:
        return [one for one in self._dependencies() if one.is_read and normalize(one.key) == name]

    def _put(self, new: Requirement | None, old: _Dependency) -> None:
        """`new` takes its place. With None it only goes."""
        if new and new.name == normalize(old.key):
            kept = {key: value for key, value in old.table.items() if key not in ("version", "url", "extras")}
            if new.url:
                kept.pop("source", None)
            old.write(_table_of(new) | kept)
            return
        if new:
            self._add(new, beside=old)
        owner, place = old.slot
        del owner[place]
        for names in at(self._toml, "tool", "poetry", "extras").values() if old.variant is None else ():
            if old.key in names:
                names.remove(old.key)

    def _add(self, new: Requirement, beside: _Dependency) -> None:
        if new.name in map(normalize, beside.section):
            raise CannotEdit(f"{new.name} is needed, and the project has it for another platform only")
        table = _table_of(new) | {key: beside.table[key] for key in _CONDITIONS if key in beside.table}
        if halves := self._lists.systems.split(beside.marker, self._lists.systems.all):
            table["markers"] = halves.for_rocm
        beside.section[new.name] = table["version"] if set(table) == {"version"} else inline(table)
        for extra, names in at(self._toml, "tool", "poetry", "extras").items():
            if normalize(extra) in self._lists.active and beside.key in names:
                names.append(new.name)

    def _loosen(self, name: str) -> None:
        """Where [project] has the requirement, a version in Poetry's table would only narrow the new pin."""
        for dependency in self._find(name):
            if "version" in dependency.table:
                dependency.write({**dependency.table, "version": "*"})

    def _tie(self, name: str, source: str) -> None:
        if found := self._find(name):
            for dependency in found:
                dependency.write({**dependency.table, "source": source})
            return
        if self._lists.of_other_users(name):
            raise CannotEdit(f"Poetry would lock {name} for ROCm alone, and the project needs it without that too")
        entry = self._lists.entry_to_tie(name)
        path = ("group", entry.owner.name) if entry.owner.kind == "group" else ()
        section = table_at(self._toml, "tool", "poetry", *path, "dependencies")
        # Poetry applies a row to every entry of that name, and locks for the row's platforms, not the entry's.
        systems = [
            one for one in self._lists.systems.all if not self._lists.systems.admits(entry.requirement.marker, one)
        ]
        marker = self._lists.systems.confined(None, systems)
        add_alternative(section, name, {"source": source, "markers": marker} if marker else {"source": source})


def _table_of(requirement: Requirement) -> dict[str, Node]:
    """Poetry takes a bare version for a pin."""
    table: dict[str, Node] = {"version": spelled_range(requirement).removeprefix("==") or "*"}
    if requirement.url:
        table = {"url": requirement.url}
    return table | {"extras": sorted(requirement.extras)} if requirement.extras else table
