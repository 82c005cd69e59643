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
    Remove,
    Replace,
    UseIndex,
    format_specifier,
    same_url,
)
from rocmpin.audit.fixes.tables import (
    ListEntry,
    Node,
    OtherPlatform,
    RequirementLists,
    add_alternative,
    append_row,
    ensure_table,
    get_table,
    inline,
    laid_out_like,
    quoted_like,
    set_key,
    split_row,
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

_NAMES_A_BUILD = re.compile(r"\d|cu|cpu|xpu")
_OTHER_BACK_END = re.compile(r"\b(cu\d*|cuda\d*|cpu|xpu|gpu|nvidia)\b")
_UV_CONDITIONS = ("extra", "group", "marker")
_POETRY_CONDITIONS = ("optional", "markers", "platform", "python")


class PyprojectEditor:
    """Edits a pyproject.toml: its standard tables, and those of the tool that installs the project."""

    def __init__(self, matrix: Matrix, file: TextFile, document: Document) -> None:
        self._matrix, self._file, self._document = matrix, file, document

    def apply(self, changes: Sequence[Change]) -> list[EditedFile]:
        try:
            return [self._edit(changes)]
        except TOMLKitError as error:
            raise CannotEdit(f"its TOML cannot be edited in place: {error}") from None
        except InvalidMarker as error:
            raise CannotEdit(f"it has a marker that is not valid: {first_line(error)}") from None

    def _edit(self, changes: Sequence[Change]) -> EditedFile:
        toml = tomlkit.parse(self._file.with_line_feeds)
        if get_table(toml, "tool", "uv", "pip").get("no-index"):
            raise CannotEdit("it sets no-index for uv pip, so the new wheels must first be put where that looks")
        tool = self._tool_of(toml)(self._matrix, toml, RequirementLists(toml, self._file, self._document))
        for change in changes:
            if isinstance(change, UseIndex):
                tool.use_index(change)
            else:
                tool.change(change)
        after = self._file._replace(raw=laid_out_like(self._file, tomlkit.dumps(toml)))
        # Beside dotted keys, tomlkit may write a new table under the wrong header.
        if tomlkit.parse(after.with_line_feeds).unwrap() != toml.unwrap():
            raise CannotEdit("its tables are laid out in a way that cannot be edited in place")
        return EditedFile(self._file, after, tuple(tool.install_options))

    def _tool_of(self, toml: tomlkit.TOMLDocument) -> type[_ToolEditor]:
        """Return the editor for the tool that installs the project. A build back end's table says nothing of that."""
        signs: dict[type[_ToolEditor], tuple[str, list[str]]] = {
            _UvEditor: ("uv", ["index", "sources"]),
            _PoetryEditor: ("poetry", ["dependencies", "group", "source", "package-mode"]),
            _PdmEditor: ("pdm", ["source", "resolution", "dev-dependencies", "distribution"]),
        }
        for tool, (name, keys) in signs.items():
            if any(key in get_table(toml, "tool", name) for key in keys):
                return tool
        for tool, (name, _) in signs.items():
            if Path(self._file.name).with_name(f"{name}.lock").is_file():
                return tool
        return _UvEditor if "uv" in get_table(toml, "tool") else _PipEditor


# What the tools that install a project have in common


class _ToolEditor(ABC):
    """Makes changes in one parsed file, in a tool's own way. Each instance is used once."""

    def __init__(self, matrix: Matrix, toml: Node, lists: RequirementLists) -> None:
        self._matrix, self._toml, self._lists = matrix, toml, lists
        self.install_options: list[str] = []

    def change(self, change: Replace | Remove | Add) -> None:
        if not isinstance(change, Add):
            self._split_off(change.old.name)
        match change:
            case Replace(old, new):
                self._lists.replace(old, new)
            case Remove(old):
                self._lists.remove(old)
            case Add(new, beside):
                self._lists.add(new, beside.name)

    @abstractmethod
    def use_index(self, index: UseIndex) -> None: ...

    def _split_off(self, name: str) -> None:
        """Leave the other platforms that use a package with what they have, whatever then becomes of it."""
        self._lists.split_off(name, self._platforms_to_spare(name))

    def _platforms_to_spare(self, name: str) -> list[OtherPlatform]:
        """Return the other platforms that use the package. One that has a ROCm build already has nothing to lose."""
        return [
            platform for platform in self._lists.users_without_rocm(name) if not self._has_rocm_source(name, platform)
        ]

    def _has_rocm_source(self, name: str, platform: OtherPlatform) -> bool:
        """Whether the tool's own tables take the package from a ROCm index there."""
        return False

    def _define_index(self, tool: str, key: str, index: UseIndex, settings: Node, needed: Collection[str] = ()) -> Node:
        """Return the index's row in the tool's list, which is added if need be.

        The row that it replaces is reused, unless its name is still `needed`. A setting of None is one that the row
        must not have.
        """
        rows = get_table(self._toml, "tool", tool).get(key, [])
        for row in rows:
            if self._matrix.locate(row.get("url")) == index.origin:
                return row
        name = _name_for(index, taken=[row.get("name") for row in rows])
        replaced = next((row for row in rows if same_url(row.get("url", ""), index.instead_of)), None)
        if replaced is not None and _is_reusable(replaced, needed):
            _repoint(replaced, index.url, name, settings)
            return replaced
        stated = {setting: value for setting, value in settings.items() if value is not None}
        append_row(ensure_table(self._toml, "tool", tool), key, {"name": name, "url": index.url, **stated})
        return get_table(self._toml, "tool", tool, key)[-1]

    def _check_other_extras_unaffected(self, index: UseIndex) -> None:
        """Raise `CannotEdit` if an index that is open to the whole project would outrank another extra's builds."""
        for name in index.supplies:
            for entry in self._lists.of_other_users(name):
                if not self._names_its_build(entry):
                    owner = entry.owner
                    other = f"the {owner.kind} {owner.name}" if owner.name else "an install with no extra"
                    raise CannotEdit(f"with {index.url} in it, {other} would get a ROCm {name} too")

    def _names_its_build(self, entry: ListEntry) -> bool:
        requirement = entry.requirement
        return bool(requirement.url or (requirement.pin and requirement.pin.local))


def _is_explicit(row: Node) -> bool:
    """Whether an index serves only the packages that name it, in uv's words or Poetry's."""
    return bool(row.get("explicit") or row.get("priority") == "explicit")


def _is_reusable(row: Node, needed: Collection[str]) -> bool:
    """Whether an index's row may get another URL. It may not if every platform gets other builds than ROCm's there."""
    return row.get("name") not in needed and (_is_explicit(row) or names_rocm(row["url"]))


def _repoint(row: Node, url: str, name: str, settings: Node) -> None:
    """Give an index's row a new URL, and the settings that say how to read it. The user's priority stays."""
    row["url"] = quoted_like(row["url"], url)
    if _NAMES_A_BUILD.search(row.get("name", "")):
        row["name"] = quoted_like(row["name"], name)  # it would say what is no longer so
    for setting, value in settings.items():
        if value is None:
            row.pop(setting, None)
        elif setting in ("format", "type"):
            row[setting] = value


def _name_for(index: UseIndex, taken: Collection[str | None]) -> str:
    name = re.sub(r"[ /]", "-", index.origin.label).lower()
    while name in taken:
        name += "-rocm"
    return name


class _PipEditor(_ToolEditor):
    """For pip, which has no table: the index is left to its command line.

    A labelled pin at least fails plainly without the index, and takes no CUDA build.
    """

    def use_index(self, index: UseIndex) -> None:
        self.install_options.append(f"{index.flag} {index.url}")


# uv


class _UvEditor(_ToolEditor):
    """Writes a `[[tool.uv.index]]`, and a row of `[tool.uv.sources]` for each package that comes from it."""

    def use_index(self, index: UseIndex) -> None:
        self._check_source_not_shared(index)
        if index.supplies_more:
            self._check_other_extras_unaffected(index)
            self._check_other_platforms_unaffected(index)
        # The new rows will name a ROCm index, so the platforms to spare are found before there are any.
        spared = {name: self._platforms_to_spare(name) for name in index.supplies}
        for name, platforms in spared.items():
            self._split_off_source(name, platforms)
        settings = {"explicit": None if index.supplies_more else True, "format": "flat" if index.is_listing else None}
        row = self._define_index("uv", "index", index, settings, needed=self._indexes_of_others(index))
        if index.supplies_more:
            row.pop("explicit", None)
        # No source can name an index that has no name, and it is open to every package.
        if "name" in row:
            self._tie_all(index, row, spared)
            self._declare_conflicts(index.supplies[0])

    def _tie_all(self, index: UseIndex, row: Node, spared: dict[str, list[OtherPlatform]]) -> None:
        """Give each package that comes from an index a source that names the index's row."""
        for name in index.supplies:
            # uv applies a source only to a direct dependency, and an explicit index serves nothing else.
            if not self._lists.find(name) and row.get("explicit"):
                self._lists.add(Requirement(name), beside=index.supplies[0])
            if self._lists.find(name):
                self._tie(self._lists.entry_to_tie(name), str(row["name"]), spared[name])

    @property
    def _sources(self) -> Node:
        return get_table(self._toml, "tool", "uv", "sources")

    def _rows_for(self, name: str) -> list[Node]:
        return [row for key, rows in self._sources.items() if normalize(key) == name for row in as_list(rows)]

    def _rocm_indexes(self) -> list[Node]:
        return [row for row in get_table(self._toml, "tool", "uv").get("index", []) if names_rocm(row["url"])]

    def _is_in_scope(self, row: Node) -> bool:
        scope = _scope_of(row)
        return scope is None or normalize(scope) in self._lists.active

    def _applies(self, row: Node) -> bool:
        return self._is_in_scope(row) and Selection(self._lists.target).admits(row.get("marker"), self._lists.active)

    def _has_rocm_source(self, name: str, platform: OtherPlatform) -> bool:
        indexes = self._rocm_indexes()
        for row in self._rows_for(name):
            if self._is_in_scope(row) and self._lists.platforms.admits(row.get("marker"), platform):
                return names_rocm(row.get("url", "")) or any(
                    index.get("name") == row.get("index", "") for index in indexes
                )
        return not all(map(_is_explicit, indexes))

    def _names_its_build(self, entry: ListEntry) -> bool:
        scopes = {normalize(_scope_of(row) or "") for row in self._rows_for(entry.requirement.name)}
        return not scopes.isdisjoint(["", normalize(entry.owner.name)]) or super()._names_its_build(entry)

    def _check_other_platforms_unaffected(self, index: UseIndex) -> None:
        """Raise `CannotEdit` if an open index would serve other platforms.

        uv takes any package from the first index that has it, even one with no wheel for the platform.
        """
        if self._lists.platforms.all and all(map(_is_explicit, self._rocm_indexes())):
            raise CannotEdit(
                f"{index.url} would have to serve every platform, unless tool.uv.environments is x86-64 Linux alone"
            )

    def _split_off_source(self, name: str, platforms: list[OtherPlatform]) -> None:
        """Give these platforms a row of their own, so that they keep the source that the package has now."""
        for key in [key for key in self._sources if normalize(key) == name]:
            rows = as_list(self._sources[key])
            for position in [position for position, row in enumerate(rows) if self._applies(row)]:
                if halves := self._lists.platforms.split(rows[position].get("marker"), platforms):
                    split_row(self._sources, key, position, rows[position], "marker", halves)

    def _check_source_not_shared(self, index: UseIndex) -> None:
        """Raise `CannotEdit` if a source is for all extras. uv lets no extra have its own beside such a one."""
        for_rocm = {row.get("name") for row in self._rocm_indexes()}
        for key, rows in self._sources.items():
            if normalize(key) in index.supplies and self._lists.of_other_users(normalize(key)):
                shared = [row for row in as_list(rows) if self._applies(row) and not _scope_of(row)]
                if any(row.get("index") not in for_rocm for row in shared):
                    raise CannotEdit(f"the source of {key} is for all its extras, and ROCm needs one of its own")

    def _indexes_of_others(self, index: UseIndex) -> set[str]:
        """Return the names of the indexes that some package, extra or platform goes on using."""
        return {
            row.get("index")
            for name, rows in self._sources.items()
            for row in as_list(rows)
            if normalize(name) not in index.supplies or not self._applies(row)
        }

    def _tie(self, entry: ListEntry, index_name: str, spared: list[OtherPlatform]) -> None:
        sources = ensure_table(self._toml, "tool", "uv", "sources")
        key = next((key for key in sources if normalize(key) == entry.requirement.name), entry.requirement.name)
        rows = as_list(sources.get(key, []))
        position = next((position for position, row in enumerate(rows) if self._applies(row)), None)
        if position is None:
            add_alternative(sources, key, {"index": index_name, **self._conditions_of(entry, rows, spared)})
        elif isinstance(sources[key], list):
            _point_at_index(sources[key], position, index_name)
        else:
            _point_at_index(sources, key, index_name)

    def _conditions_of(self, entry: ListEntry, other_rows: list[Node], spared: list[OtherPlatform]) -> dict[str, str]:
        """Return the keys that keep a source from other extras, groups and platforms. uv lets no two overlap."""
        if not entry.owner.name and any(map(_scope_of, other_rows)):
            raise CannotEdit(f"{entry.requirement.name} has a source for each extra, and none is for ROCm")
        conditions = {entry.owner.kind: entry.owner.name} if entry.owner.name else {}
        marker = entry.requirement.marker if self._lists.on_other_platforms(entry.requirement.name) else None
        elsewhere = "sys_platform == 'linux'" if any("marker" in row for row in other_rows) else None
        if confined := self._lists.platforms.without_platforms(marker or elsewhere, spared):
            conditions["marker"] = confined
        return conditions

    def _declare_conflicts(self, name: str) -> None:
        """Declare that the extras for different back ends conflict, as uv otherwise locks one build for all."""
        own = [entry.owner for entry in self._lists.find(name) if entry.owner.name][:1]
        others = [entry.owner for entry in self._lists.elsewhere(name) if _OTHER_BACK_END.search(entry.owner.name)]
        if own and others and "conflicts" not in get_table(self._toml, "tool", "uv"):
            rows = dict.fromkeys(inline({owner.kind: owner.name}).as_string() for owner in (*others, *own))
            ensure_table(self._toml, "tool", "uv")["conflicts"] = tomlkit.array(f"[[{', '.join(rows)}]]")


def _scope_of(row: Node) -> str | None:
    """Return the extra or the group that a source is for."""
    scope: str | None = row.get("extra") or row.get("group")
    return scope


def _point_at_index(owner: Node, place: str | int, index_name: str) -> None:
    """Make a source name the index. One that gave a URL keeps only its conditions."""
    row = owner[place]
    if "index" in row:
        set_key(owner, place, "index", index_name)
    else:
        owner[place] = inline({"index": index_name, **{key: row[key] for key in _UV_CONDITIONS if key in row}})


# Poetry


class _PoetryEntry(NamedTuple):
    """An entry of a dependencies table, or one variant of an entry that lists several."""

    section: Node
    key: str
    variant: int | None
    is_read: bool

    @property
    def slot(self) -> tuple[Node, str | int]:
        """The table or list that holds its value, and the key or position there."""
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
        """Set its value. Only what differs is touched, and a plain version stays plain."""
        owner, place = self.slot
        if not isinstance(owner[place], dict):
            is_plain = set(table) == {"version"}
            owner[place] = quoted_like(owner[place], table["version"]) if is_plain else inline(table)
            return
        for key in set(owner[place]).difference(table):
            del owner[place][key]
        for key, value in table.items():
            set_key(owner, place, key, value)


class _PoetryEditor(_ToolEditor):
    """Edits Poetry's own tables of dependencies, each of which may name a `[[tool.poetry.source]]`."""

    def change(self, change: Replace | Remove | Add) -> None:
        name = change.beside.name if isinstance(change, Add) else change.old.name
        if self._lists.find(name) or not self._find(name):
            super().change(change)
            if isinstance(change, Replace):
                self._loosen(name)
        elif isinstance(change, Add):
            self._add(change.new, beside=self._find(name)[0])
        else:
            self._split_off(name)
            for dependency in self._find(name):
                self._replace_entry(change.new if isinstance(change, Replace) else None, dependency)

    def use_index(self, index: UseIndex) -> None:
        if index.is_listing:
            raise CannotEdit(f"Poetry cannot take packages from a plain list of files, as {index.url} is")
        for name in index.supplies:
            self._split_off(name)
        settings = {"priority": "supplemental" if index.supplies_more else "explicit"}
        row = self._define_index("poetry", "source", index, settings, needed=self._sources_of_others(index))
        if index.supplies_more and row.get("priority") == "explicit":
            row["priority"] = "supplemental"
        for name in index.supplies:
            # An explicit source serves only the dependencies that name it.
            if not (self._find(name) or self._lists.find(name)):
                self.change(Add(Requirement(name), beside=Requirement(index.supplies[0])))
            self._tie(name, str(row["name"]))

    def _sources_of_others(self, index: UseIndex) -> list[str]:
        """Return the names of the sources that some package, group or platform goes on using."""
        return [
            entry.table.get("source")
            for entry in self._dependencies()
            if not (entry.is_read and normalize(entry.key) in index.supplies)
        ]

    def _split_off(self, name: str) -> None:
        splits = list(self._splits_of(name))
        is_in_an_extra = any(entry.owner.kind == "extra" for entry in self._lists.find(name))
        is_optional = any(dependency.table.get("optional") for dependency, _ in splits)
        # Given a variant for each platform there, Poetry locks two releases of Triton for one of them.
        if (is_in_an_extra and self._platforms_to_spare(name)) or is_optional:
            raise CannotEdit(f"Poetry cannot lock an extra that has another {name} for each platform")
        super()._split_off(name)
        for dependency, halves in splits:
            section, key, variant, _ = dependency
            split_row(section, key, variant or 0, dependency.table, "markers", halves)

    def _splits_of(self, name: str) -> Iterator[tuple[_PoetryEntry, Sequence[str]]]:
        """Yield each entry that also serves a platform with no ROCm source, and the two halves of its marker."""
        platforms = [platform for platform in self._lists.platforms.all if not self._has_rocm_source(name, platform)]
        for dependency in self._find(name):
            if halves := self._lists.platforms.split(dependency.marker, platforms):
                yield dependency, halves

    def _has_rocm_source(self, name: str, platform: OtherPlatform) -> bool:
        sources = get_table(self._toml, "tool", "poetry").get("source", [])
        for_rocm = {row["name"]: row.get("priority", "primary") for row in sources if names_rocm(row.get("url", ""))}
        for dependency in self._find(name):
            table = dependency.table
            is_rocm = table.get("source") in for_rocm or names_rocm(f"{name} {table.get('version')} {table.get('url')}")
            if is_rocm and self._lists.platforms.admits(dependency.marker, platform):
                return True
        return "primary" in for_rocm.values()

    def _dependencies(self) -> Iterator[_PoetryEntry]:
        poetry, active = get_table(self._toml, "tool", "poetry"), self._lists.active
        groups = [(name, get_table(group, "dependencies")) for name, group in get_table(poetry, "group").items()]
        selection = Selection(self._lists.target)
        for group, section in [
            ("", get_table(poetry, "dependencies")),
            ("dev", get_table(poetry, "dev-dependencies")),
            *groups,
        ]:
            for key, value in section.items():
                for variant in range(len(value)) if isinstance(value, list) else [None]:
                    found = _PoetryEntry(section, key, variant, is_read=not group or normalize(group) in active)
                    yield found._replace(is_read=found.is_read and variant_applies(found.table, active, selection))

    def _find(self, name: str) -> list[_PoetryEntry]:
        return [entry for entry in self._dependencies() if entry.is_read and normalize(entry.key) == name]

    def _replace_entry(self, new: Requirement | None, old: _PoetryEntry) -> None:
        """Put `new` in an entry's place, or with None only remove the entry."""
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
        for names in get_table(self._toml, "tool", "poetry", "extras").values() if old.variant is None else ():
            if old.key in names:
                names.remove(old.key)

    def _add(self, new: Requirement, beside: _PoetryEntry) -> None:
        if new.name in map(normalize, beside.section):
            raise CannotEdit(f"{new.name} is needed, and the project has it for another platform only")
        table = _table_of(new) | {key: beside.table[key] for key in _POETRY_CONDITIONS if key in beside.table}
        if halves := self._lists.platforms.split(beside.marker, self._lists.platforms.all):
            table["markers"] = halves.for_rocm
        beside.section[new.name] = table["version"] if set(table) == {"version"} else inline(table)
        for extra, names in get_table(self._toml, "tool", "poetry", "extras").items():
            if normalize(extra) in self._lists.active and beside.key in names:
                names.append(new.name)

    def _loosen(self, name: str) -> None:
        """Allow any version in Poetry's table, where one would only narrow the new pin in `[project]`."""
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
        section = ensure_table(self._toml, "tool", "poetry", *path, "dependencies")
        # Poetry applies a row to every entry of that name, and locks for the row's platforms, not the entry's.
        platforms = [
            platform
            for platform in self._lists.platforms.all
            if not self._lists.platforms.admits(entry.requirement.marker, platform)
        ]
        marker = self._lists.platforms.without_platforms(None, platforms)
        add_alternative(section, name, {"source": source, "markers": marker} if marker else {"source": source})


def _table_of(requirement: Requirement) -> dict[str, Node]:
    """Return a requirement as Poetry writes it, where a bare version is a pin."""
    table: dict[str, Node] = {"version": format_specifier(requirement).removeprefix("==") or "*"}
    if requirement.url:
        table = {"url": requirement.url}
    return table | {"extras": sorted(requirement.extras)} if requirement.extras else table


# PDM


class _PdmEditor(_ToolEditor):
    """Writes a `[[tool.pdm.source]]`. PDM pools it with the others, so a labelled pin picks the build."""

    def use_index(self, index: UseIndex) -> None:
        self._check_other_extras_unaffected(index)
        for name in index.supplies:
            self._split_off(name)
        row = self._define_index("pdm", "source", index, {"type": "find_links" if index.is_listing else None})
        for other in get_table(self._toml, "tool", "pdm", "source"):
            if other["name"] != row["name"]:
                # A package that a source includes comes from nowhere else.
                included = other.get("include_packages", [])
                for name in [name for name in included if normalize(name) in index.supplies]:
                    included.remove(name)

    def _split_off(self, name: str) -> None:
        if self._platforms_to_spare(name):
            raise CannotEdit(f"PDM locks one {name} for all platforms, and the project has it for others than ROCm's")

    def _has_rocm_source(self, name: str, platform: OtherPlatform) -> bool:
        return any(names_rocm(row.get("url", "")) for row in get_table(self._toml, "tool", "pdm").get("source", []))
