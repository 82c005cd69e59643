"""Edit the standard tables of a pyproject.toml with tomlkit, keeping its comments and layout."""

from __future__ import annotations

import contextlib
import difflib
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import tomlkit
from packaging.markers import Marker
from packaging.requirements import InvalidRequirement
from tomlkit.items import AoT, InlineTable, String

from rocmpin.audit.fixes.changes import CannotEdit, format_requirement
from rocmpin.audit.fixes.requirements import LINE, NEWLINE, marker_of
from rocmpin.files import TextFile
from rocmpin.lockfiles.document import Document
from rocmpin.lockfiles.entries import as_list
from rocmpin.lockfiles.selection import Selection
from rocmpin.lockfiles.standard import Project
from rocmpin.model import Requirement, marker_holds, normalize
from rocmpin.target import Target, names_rocm

# Small steps with tomlkit, which keeps comments and layout


Node = Any
"""A table, an array or a value. The file has been read before, so each has the shape that it should."""


def get_table(toml: Node, *keys: str) -> Node:
    """Return the table at a path of keys, or an empty one."""
    for key in keys:
        toml = toml.get(key, {})
    return toml


def ensure_table(toml: Node, *keys: str) -> Node:
    """Return the table at a path of keys, making it if need be. It gets a header once it has a value of its own."""
    for key in keys:
        if key not in toml:
            toml[key] = tomlkit.inline_table() if isinstance(toml, InlineTable) else tomlkit.table()
        toml = toml[key]
    return toml


def append_row(table: Node, key: str, row: Mapping[str, object]) -> None:
    """Append a row to an array of tables, which is made if it is not there."""
    if key not in table:
        table[key] = [inline(row)] if isinstance(table, InlineTable) else [dict(row)]
    else:
        table[key].append(dict(row) if isinstance(table[key], AoT) else inline(row))


def inline(row: Mapping[str, object]) -> InlineTable:
    """Return an inline table, with the spaces inside the braces that uv and Poetry write."""
    pairs = ", ".join(f"{key} = {tomlkit.item(value).as_string()}" for key, value in row.items())
    table = tomlkit.value(f"{{ {pairs} }}")
    assert isinstance(table, InlineTable)
    return table


def add_alternative(table: Node, key: str, row: Mapping[str, object]) -> None:
    """Add a row under a key that takes one table, or a list of them for different extras and platforms."""
    if key not in table:
        table[key] = inline(row)
    elif isinstance(table[key], list):
        append_row(table, key, row)
    else:
        table[key] = tomlkit.array(f"[{inline(table[key]).as_string()}, {inline(row).as_string()}]")


def split_row(table: Node, key: str, position: int, row: Node, setting: str, values: Sequence[str]) -> None:
    """Repeat a row for each value of a setting. The key holds that row, or a list with it at `position`."""
    first, *others = ({**row, setting: value} for value in values)
    if isinstance(table[key], list):
        set_key(table[key], position, setting, first[setting])
    else:
        table[key] = tomlkit.array(f"[{inline(first).as_string()}]").multiline(True)
    for other in others:
        append_row(table, key, other)


def set_key(owner: Node, place: str | int, key: str, value: object) -> None:
    """Set a key of `owner[place]`. An inline table is written anew for a new key, which tomlkit would space badly."""
    table = owner[place]
    if isinstance(table, InlineTable) and key not in table:
        owner[place] = inline({**table, key: value})
    elif table.get(key) != value:
        table[key] = quoted_like(table.get(key), value) if isinstance(value, str) else value


def quoted_like(model: Node, text: str) -> String:
    """Return a TOML string with the same kind of quotes as another, where it can have them."""
    is_literal = isinstance(model, String) and model.as_string().startswith("'")
    return tomlkit.string(text, literal=is_literal and "'" not in text)


# What tomlkit does not keep: line ends, and the comments above a table's header


def laid_out_like(file: TextFile, text: str) -> str:
    """Give a file's edited text the original's layout.

    A line that stays keeps its own line end, and a new one gets that of the first.
    """
    found = NEWLINE.search(file.raw)
    newline = found[0] if found else "\n"
    raw, before, after = map(LINE.findall, (file.raw, file.with_line_feeds, text))
    lines: list[str] = []
    for kind, start, end, new_start, new_end in difflib.SequenceMatcher(None, before, after, False).get_opcodes():
        new = [line.replace("\n", newline) for line in after[new_start:new_end]]
        if kind == "equal":
            lines += raw[start:end]
        elif kind == "insert" and start < len(before) and before[start].startswith("["):
            lines = _insert_before_header(lines, new, newline)
        else:
            lines += new
    return "".join(lines)


def _insert_before_header(lines: list[str], new: list[str], newline: str) -> list[str]:
    """Insert lines above the comments that precede a header. tomlkit takes those for the end of the table before."""
    end = len(lines)
    while end and lines[end - 1].strip()[:1] in ("", "#"):
        end -= 1
    if end == len(lines):
        return [*lines, *new]
    body = "".join(new).strip(newline) + newline
    return [*lines[:end], *([newline] if body.startswith("[") else []), *LINE.findall(body), *lines[end:]]


# Markers that keep a fix to x86-64 Linux, as a project's one file serves every platform


class OtherPlatform(NamedTuple):
    """A platform that the ROCm builds are not for, by the values that markers see there."""

    sys_platform: str
    platform_system: str
    platform_machine: str
    os_name: str = "posix"


_LINUX_ON_ARM = OtherPlatform("linux", "Linux", "aarch64")
_OTHER_PLATFORMS = (
    OtherPlatform("darwin", "Darwin", "arm64"),
    OtherPlatform("darwin", "Darwin", "x86_64"),
    OtherPlatform("win32", "Windows", "AMD64", "nt"),
    _LINUX_ON_ARM,
)


class _SplitMarker(NamedTuple):
    """A marker cut in two: for x86-64 Linux, and for the other platforms."""

    for_rocm: str
    for_others: str


class _OtherPlatforms:
    """The platforms beside x86-64 Linux that a project is for, within any `environments` that limit it."""

    def __init__(self, target: Target, extras: Collection[str], environments: Sequence[str]) -> None:
        self._target, self._extras = target, extras
        self.all = [
            platform
            for platform in _OTHER_PLATFORMS
            if any(self.admits(marker, platform) for marker in environments or [""])
        ]

    def admits(self, marker: Marker | str | None, platform: OtherPlatform) -> bool:
        """Whether a marker holds on a platform. Raises `InvalidMarker`."""
        if not marker:
            return True
        parsed = Marker(str(marker))
        return any(
            marker_holds(parsed, self._target, extra=extra, **platform._asdict()) for extra in ("", *self._extras)
        )

    def split(self, marker: Marker | str | None, platforms: Iterable[OtherPlatform]) -> _SplitMarker | None:
        """Take these platforms out of a marker. None if it holds on none of them."""
        leaving = [platform for platform in platforms if self.admits(marker, platform)]
        names = {platform.sys_platform for platform in leaving} - {"linux"}
        # Each test that keeps some of them out, with its opposite.
        tests = [(f"sys_platform != '{name}'", f"sys_platform == '{name}'") for name in names]
        if len(names) > 1:
            tests = [("sys_platform == 'linux'", "sys_platform != 'linux'")]
        if _LINUX_ON_ARM in leaving:
            tests.append(("platform_machine == 'x86_64'", "platform_machine != 'x86_64'"))
        if not tests:
            return None
        keeping_out, letting_in = zip(*tests, strict=True)
        return _SplitMarker(
            _and_markers(marker, " and ".join(keeping_out)), _and_markers(marker, " or ".join(letting_in))
        )

    def without_platforms(self, marker: Marker | str | None, platforms: Iterable[OtherPlatform]) -> str:
        """Return the marker without these platforms. Empty if there is none, and none is needed."""
        halves = self.split(marker, platforms)
        return halves.for_rocm if halves else _format_marker(marker)


def _and_markers(marker: Marker | str | None, condition: str) -> str:
    if not marker:
        return condition
    return " and ".join(f"({part})" if " or " in part else part for part in (_format_marker(marker), condition))


def _format_marker(marker: Marker | str | None) -> str:
    """Return a marker's text, with the single quotes that suit a TOML string."""
    return str(marker or "").replace('"', "'")


# The lists of PEP 508 requirements in a project: its dependencies, extras and groups


class _RequirementList(NamedTuple):
    """One array of requirements in the file."""

    kind: str
    """`extra`, `group` or `constraint`; empty for the dependencies that every install has."""
    name: str
    array: Node

    def entries(self, name: str) -> Iterator[ListEntry]:
        for position, text in enumerate(self.array):
            if isinstance(text, str):
                with contextlib.suppress(InvalidRequirement):  # it is in a list that the audit did not read
                    if (requirement := Requirement.parse(str(text))).name == name:
                        yield ListEntry(self, position, requirement)


class ListEntry(NamedTuple):
    """One requirement, with its position in a list."""

    owner: _RequirementList
    position: int
    requirement: Requirement

    def written(self, new: Requirement) -> Node:
        """Return another requirement as a TOML string, with this one's quotes and marker."""
        text = self.owner.array[self.position]
        return quoted_like(text, format_requirement(new) + (marker_of(text, new) if self.requirement.marker else ""))

    def with_marker(self, marker: str) -> Node:
        """Return this requirement as it is written, with another marker."""
        text = self.owner.array[self.position]
        own = marker_of(text, Requirement(self.requirement.name)) if self.requirement.marker else ""
        return quoted_like(text, f"{text.removesuffix(own)} ; {marker}")


class RequirementLists:
    """Finds and edits a project's requirements, leaving what its other extras and platforms get as it is."""

    def __init__(self, toml: Node, file: TextFile, document: Document) -> None:
        self.target = document.target
        older_groups = [
            {"dev": get_table(toml, "tool", "uv").get("dev-dependencies", [])},
            get_table(toml, "tool", "pdm", "dev-dependencies"),
        ]
        project = Project.parse(file, toml.unwrap(), older_groups)
        _, included = project.expand(document.chosen, document.target, ())
        self.active = {*map(normalize, document.chosen), *included}
        environments = as_list(get_table(toml, "tool", "uv").get("environments", []))
        self.platforms = _OtherPlatforms(self.target, self.active, environments)
        every = list(_lists_in(toml, older_groups))
        self._read = [owner for owner in every if self._is_read(owner)]
        self._unread = [owner for owner in every if not self._is_read(owner)]
        named_for_rocm = Selection(document.target, guess_extra=True).choose
        rocm_lists = (owner for owner in self._read if owner.name and named_for_rocm(file, [owner.name]))
        self._rocm_list = next(rocm_lists, None)
        self._renamed: dict[str, str] = {}

    def _is_read(self, owner: _RequirementList) -> bool:
        return owner.kind in ("", "constraint") or normalize(owner.name) in self.active

    def _read_entries(self, name: str) -> list[ListEntry]:
        """Return a package's entries in the lists that the audit read, whatever their markers."""
        return [entry for owner in self._read for entry in owner.entries(name)]

    def find(self, name: str) -> list[ListEntry]:
        """Return the entries that the audit read. Those of an extra or a group come first."""
        applying = [entry for entry in self._read_entries(name) if entry.requirement.applies(self.target, self.active)]
        return sorted(applying, key=lambda entry: not entry.owner.name)

    def elsewhere(self, name: str) -> list[ListEntry]:
        """Return the entries of the extras and groups that the audit did not read."""
        return [entry for owner in self._unread for entry in owner.entries(name)]

    def on_other_platforms(self, name: str) -> bool:
        return len(self._read_entries(name)) > len(self.find(name))

    def users_without_rocm(self, name: str) -> list[OtherPlatform]:
        """Return the other platforms on which the lists ask for the package, and not for a ROCm build of it."""
        asked = [entry.requirement for entry in self._read_entries(name)]
        markers = [line.marker for line in asked if not names_rocm(str(replace(line, extras=frozenset())))]
        others = self.platforms
        return [platform for platform in others.all if any(others.admits(marker, platform) for marker in markers)]

    def split_off(self, name: str, platforms: Sequence[OtherPlatform]) -> None:
        """Give these platforms entries of their own, which no edit then touches."""
        for entry in reversed(self.find(name)):
            if not self._is_shared(entry) and (halves := self.platforms.split(entry.requirement.marker, platforms)):
                entry.owner.array.insert(entry.position + 1, entry.with_marker(halves.for_others))
                entry.owner.array[entry.position] = entry.with_marker(halves.for_rocm)

    def replace(self, old: Requirement, new: Requirement) -> None:
        self._renamed[old.name] = new.name
        for entry in self._entries_of(old):
            if self._is_shared(entry):
                self._narrow_for_rocm(entry, new)
            else:
                entry.owner.array[entry.position] = entry.written(new)

    def remove(self, old: Requirement) -> None:
        for entry in reversed(self._entries_of(old)):
            if self._is_shared(entry):
                raise CannotEdit(f"{old.name} has to go, and the project needs it without its ROCm extra too")
            del entry.owner.array[entry.position]

    def add(self, new: Requirement, beside: str) -> None:
        entries = self.find(beside) or self.find(self._renamed.get(beside, beside))
        if not entries:
            raise CannotEdit(f"there is no list in it that {new.name} could join")
        entry = entries[0]
        if self._rocm_list and self._is_shared(entry):
            self._rocm_list.array.append(self._entry_for_rocm(new, like=entry))
        else:
            entry.owner.array.insert(entry.position + 1, self._entry_for_rocm(new, like=entry))

    def entry_to_tie(self, name: str) -> ListEntry:
        """Return the entry to give an index. A shared one is repeated in the ROCm extra, which alone gets the index."""
        first = self.find(name)[0]
        if self._rocm_list and self._is_shared(first):
            self._rocm_list.array.append(self._entry_for_rocm(Requirement(name), like=first))
        return self.find(name)[0]

    def of_other_users(self, name: str) -> list[ListEntry]:
        """Return the entries that an install without the ROCm extra reads. With no such extra, all is for ROCm."""
        shared = [entry for entry in self.find(name) if self._is_shared(entry) and entry.owner.kind != "constraint"]
        return [*self.elsewhere(name), *shared] if self._rocm_list else []

    def _entry_for_rocm(self, new: Requirement, like: ListEntry) -> Node:
        """Return a new entry, which applies where another does, but on no other platform."""
        halves = self.platforms.split(like.requirement.marker, self.platforms.all)
        if halves is None:
            return like.written(new)
        return quoted_like(like.owner.array[like.position], f"{format_requirement(new)} ; {halves.for_rocm}")

    def _entries_of(self, old: Requirement) -> list[ListEntry]:
        """Return a requirement's entries, or all of its name if a tool's own table has narrowed its range."""
        named = self.find(old.name)
        return [entry for entry in named if entry.requirement.specifier == old.specifier] or named

    def _is_shared(self, entry: ListEntry) -> bool:
        """Whether the project has an extra for ROCm, and this entry is for its other users too."""
        return self._rocm_list is not None and not entry.owner.name

    def _narrow_for_rocm(self, shared: ListEntry, new: Requirement) -> None:
        """Give the ROCm extra the narrower requirement, and leave the shared entry as it is."""
        assert self._rocm_list
        old = shared.requirement
        is_compatible = old.allows(new.pin) if new.pin else not old.specifier.is_disjoint(new.specifier)
        if old.name != new.name or old.url or not is_compatible:
            needed, current = format_requirement(new), format_requirement(old)
            raise CannotEdit(f"ROCm needs {needed}, and the project has {current} for its other users too")
        if not any(entry.owner.name for entry in self.find(new.name)):
            narrower = replace(new, extras=new.extras - old.extras)
            self._rocm_list.array.append(self._entry_for_rocm(narrower, like=shared))


def _lists_in(toml: Node, older_groups: list[Node]) -> Iterator[_RequirementList]:
    yield _RequirementList("", "", get_table(toml, "project").get("dependencies", []))
    yield _RequirementList("constraint", "", get_table(toml, "tool", "uv").get("constraint-dependencies", []))
    for name, array in get_table(toml, "project", "optional-dependencies").items():
        yield _RequirementList("extra", name, array)
    for table in (get_table(toml, "dependency-groups"), *older_groups):
        for name, array in table.items():
            yield _RequirementList("group", name, array)
