"""The editor for pyproject.toml, and each tool's own way to name an index there."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import tomlkit
from packaging.markers import InvalidMarker
from tomlkit.exceptions import TOMLKitError

from rocmpin.audit.fixes.changes import (
    Add,
    CannotEdit,
    Change,
    EditedFile,
    ReachIndex,
    Remove,
    Replace,
    same_url,
    spelled_range,
)
from rocmpin.audit.fixes.tables import (
    Entry,
    Lists,
    Node,
    System,
    add_alternative,
    append_row,
    at,
    inline,
    laid_out_like,
    quoted_like,
    set_key,
    split_row,
    table_at,
)
from rocmpin.files import TextFile
from rocmpin.lockfiles.document import Document
from rocmpin.lockfiles.entries import as_list
from rocmpin.lockfiles.locations import first_line
from rocmpin.lockfiles.poetry import variant_applies
from rocmpin.lockfiles.selection import Selection
from rocmpin.matrix import Matrix
from rocmpin.model import Requirement, normalize
from rocmpin.target import names_rocm

# What the tools that install a project have in common, and pip, which has no table of its own.


_NAMES_A_BUILD = re.compile(r"\d|cu|cpu|xpu")


class Tool(ABC):
    """It edits one parsed file, and is used once."""

    def __init__(self, matrix: Matrix, toml: Node, lists: Lists) -> None:
        self._matrix, self._toml, self._lists = matrix, toml, lists
        self.install_options: list[str] = []

    def change(self, change: Replace | Remove | Add) -> None:
        if not isinstance(change, Add):
            self._set_apart(change.old.name)
        match change:
            case Replace(old, new):
                self._lists.replace(old, new)
            case Remove(old):
                self._lists.remove(old)
            case Add(new, beside):
                self._lists.add(new, beside.name)

    @abstractmethod
    def reach(self, index: ReachIndex) -> None: ...

    def _set_apart(self, name: str) -> None:
        """Leave the other platforms that use a package with what they have, whatever then becomes of it."""
        self._lists.set_apart(name, self._systems_to_spare(name))

    def _systems_to_spare(self, name: str) -> list[System]:
        """Those that use the package. One that is given a ROCm build already has nothing to lose."""
        return [system for system in self._lists.users_without_rocm(name) if not self._has_rocm_source(name, system)]

    def _has_rocm_source(self, name: str, system: System) -> bool:
        """Whether the tool's own tables take the package from a ROCm index there."""
        return False

    def _define(self, tool: str, key: str, index: ReachIndex, settings: Node, needed: Collection[str] = ()) -> Node:
        """The index's row in the tool's list, which is added if need be.

        A former row is not reused if its name is `needed`, or if every platform gets other builds than ROCm's from it.
        A setting of None is one that the row must not have.
        """
        rows = at(self._toml, "tool", tool).get(key, [])
        if row := next((one for one in rows if self._matrix.locate(one.get("url")) == index.origin), None):
            return row
        name = _name_for(index, taken=[one.get("name") for one in rows])
        former = next((one for one in rows if same_url(one.get("url", ""), index.instead_of)), None)
        if former is None or former.get("name") in needed or not (is_explicit(former) or names_rocm(former["url"])):
            stated = {setting: value for setting, value in settings.items() if value is not None}
            append_row(table_at(self._toml, "tool", tool), key, {"name": name, "url": index.url, **stated})
            return at(self._toml, "tool", tool, key)[-1]
        _repoint(former, index.url, name, settings)
        return former

    def _refuse_if_others_would_see(self, index: ReachIndex) -> None:
        """For an index that is open to the whole project. Its builds would outrank those that the others mean."""
        for name in index.supplies:
            for entry in self._lists.of_other_users(name):
                if not self._names_its_build(entry):
                    owner = entry.owner
                    other = f"the {owner.kind} {owner.name}" if owner.name else "an install with no extra"
                    raise CannotEdit(f"with {index.url} in it, {other} would get a ROCm {name} too")

    def _names_its_build(self, entry: Entry) -> bool:
        requirement = entry.requirement
        return bool(requirement.url or (requirement.pin and requirement.pin.local))


def is_explicit(row: Node) -> bool:
    """Whether an index serves only the packages that name it, in uv's words or Poetry's."""
    return bool(row.get("explicit") or row.get("priority") == "explicit")


def _repoint(row: Node, url: str, name: str, settings: Node) -> None:
    """The settings that say how the index is read follow the URL. The user's own choice of priority stays."""
    row["url"] = quoted_like(row["url"], url)
    if _NAMES_A_BUILD.search(row.get("name", "")):
        row["name"] = quoted_like(row["name"], name)  # it would say what is no longer so
    for setting, value in settings.items():
        if value is None:
            row.pop(setting, None)
        elif setting in ("format", "type"):
            row[setting] = value


def _name_for(index: ReachIndex, taken: Collection[str | None]) -> str:
    name = re.sub(r"[ /]", "-", index.origin.label).lower()
    while name in taken:
        name += "-rocm"
    return name


class Pip(Tool):
    """The standard has no place for an index. A labelled pin at least fails plainly without it, and takes no CUDA."""

    def reach(self, index: ReachIndex) -> None:
        flag = "--find-links" if index.is_listing else "--extra-index-url"
        self.install_options.append(f"{flag} {index.url}")


# uv's way: a `[[tool.uv.index]]`, and a row of `[tool.uv.sources]` for each package that comes from it.


_OTHER_BACK_END = re.compile(r"\b(cu\d*|cuda\d*|cpu|xpu|gpu|nvidia)\b")
_UV_CONDITIONS = ("extra", "group", "marker")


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
                f"{index.url} would have to serve every platform, unless tool.uv.environments is x86-64 Linux alone"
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
    """Make a source name the index. One that gave a URL keeps only its conditions."""
    row = owner[place]
    if "index" in row:
        set_key(owner, place, "index", index_name)
    else:
        owner[place] = inline({"index": index_name, **{key: row[key] for key in _UV_CONDITIONS if key in row}})


# Poetry's way: dependencies in tables of its own, each of which may name a `[[tool.poetry.source]]`.


_POETRY_CONDITIONS = ("optional", "markers", "platform", "python")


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
            raise CannotEdit(f"Poetry cannot take packages from a plain list of files, as {index.url} is")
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
        table = _table_of(new) | {key: beside.table[key] for key in _POETRY_CONDITIONS if key in beside.table}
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


# PDM's way: a `[[tool.pdm.source]]`, pooled with the others, so that a labelled pin picks the build.


class Pdm(Tool):
    def reach(self, index: ReachIndex) -> None:
        self._refuse_if_others_would_see(index)
        for name in index.supplies:
            self._set_apart(name)
        row = self._define("pdm", "source", index, {"type": "find_links" if index.is_listing else None})
        for other in at(self._toml, "tool", "pdm", "source"):
            if other["name"] != row["name"]:
                # A package that a source includes comes from nowhere else.
                included = other.get("include_packages", [])
                for name in [name for name in included if normalize(name) in index.supplies]:
                    included.remove(name)

    def _set_apart(self, name: str) -> None:
        if self._systems_to_spare(name):
            raise CannotEdit(f"PDM locks one {name} for all platforms, and the project has it for others than ROCm's")

    def _has_rocm_source(self, name: str, system: System) -> bool:
        return any(names_rocm(row.get("url", "")) for row in at(self._toml, "tool", "pdm").get("source", []))


# The editor for pyproject.toml. `lists` has the standard tables, and each tool has its own way to name an index.


class PyprojectEditor:
    def __init__(self, matrix: Matrix, file: TextFile, document: Document) -> None:
        self._matrix, self._file, self._document = matrix, file, document

    def apply(self, changes: Sequence[Change]) -> list[EditedFile]:
        try:
            return [self._edited(changes)]
        except TOMLKitError as error:
            raise CannotEdit(f"its TOML cannot be edited in place: {error}") from None
        except InvalidMarker as error:
            raise CannotEdit(f"it has a marker that is not valid: {first_line(error)}") from None

    def _edited(self, changes: Sequence[Change]) -> EditedFile:
        toml = tomlkit.parse(self._file.with_line_feeds)
        if at(toml, "tool", "uv", "pip").get("no-index"):
            raise CannotEdit("it sets no-index for uv pip, so the new wheels must first be put where that looks")
        tool = self._tool_of(toml)(self._matrix, toml, Lists(toml, self._file, self._document))
        for change in changes:
            if isinstance(change, ReachIndex):
                tool.reach(change)
            else:
                tool.change(change)
        after = self._file._replace(raw=laid_out_like(self._file, tomlkit.dumps(toml)))
        # Beside dotted keys, tomlkit may write a new table under the wrong header.
        if tomlkit.parse(after.with_line_feeds).unwrap() != toml.unwrap():
            raise CannotEdit("its tables are laid out in a way that cannot be edited in place")
        return EditedFile(self._file, after, tuple(tool.install_options))

    def _tool_of(self, toml: tomlkit.TOMLDocument) -> type[Tool]:
        """The one that installs the project. A table that only sets up a build back end says nothing of that."""
        signs: dict[type[Tool], tuple[str, list[str]]] = {
            Uv: ("uv", ["index", "sources"]),
            Poetry: ("poetry", ["dependencies", "group", "source", "package-mode"]),
            Pdm: ("pdm", ["source", "resolution", "dev-dependencies", "distribution"]),
        }
        for tool, (name, keys) in signs.items():
            if any(key in at(toml, "tool", name) for key in keys):
                return tool
        for tool, (name, _) in signs.items():
            if Path(self._file.name).with_name(f"{name}.lock").is_file():
                return tool
        return Uv if "uv" in at(toml, "tool") else Pip
