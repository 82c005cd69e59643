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

from rocmpin.audit.fixes.changes import CannotEdit, spelled
from rocmpin.audit.fixes.requirements import LINE, NEWLINE, marker_of
from rocmpin.files import TextFile
from rocmpin.lockfiles.document import Document
from rocmpin.lockfiles.entries import as_list
from rocmpin.lockfiles.selection import Selection
from rocmpin.lockfiles.standard import Project
from rocmpin.model import Requirement, holds, normalize
from rocmpin.target import Target, names_rocm

# Small steps with tomlkit, which keeps comments and layout.


Node = Any
"""A table, an array or a value. The file has been read before, so each has the shape that it should."""


def at(toml: Node, *keys: str) -> Node:
    """Empty if there is no such table."""
    for key in keys:
        toml = toml.get(key, {})
    return toml


def table_at(toml: Node, *keys: str) -> Node:
    """It is made if it is not there, and gets a header only once it has a value of its own."""
    for key in keys:
        if key not in toml:
            toml[key] = tomlkit.inline_table() if isinstance(toml, InlineTable) else tomlkit.table()
        toml = toml[key]
    return toml


def append_row(table: Node, key: str, row: Mapping[str, object]) -> None:
    """To an array of tables, which is made if it is not there."""
    if key not in table:
        table[key] = [inline(row)] if isinstance(table, InlineTable) else [dict(row)]
    else:
        table[key].append(dict(row) if isinstance(table[key], AoT) else inline(row))


def inline(row: Mapping[str, object]) -> InlineTable:
    """With the spaces inside the braces that uv and Poetry write."""
    pairs = ", ".join(f"{key} = {tomlkit.item(value).as_string()}" for key, value in row.items())
    table = tomlkit.value(f"{{ {pairs} }}")
    assert isinstance(table, InlineTable)
    return table


def add_alternative(table: Node, key: str, row: Mapping[str, object]) -> None:
    """For a key that takes one table, or a list of them for different extras and platforms."""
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
    """In the table at `owner[place]`. An inline one is written anew for a new key, which tomlkit would space badly."""
    table = owner[place]
    if isinstance(table, InlineTable) and key not in table:
        owner[place] = inline({**table, key: value})
    elif table.get(key) != value:
        table[key] = quoted_like(table.get(key), value) if isinstance(value, str) else value


def quoted_like(model: Node, text: str) -> String:
    is_literal = isinstance(model, String) and model.as_string().startswith("'")
    return tomlkit.string(text, literal=is_literal and "'" not in text)


# Put right what tomlkit does not keep: line ends, and the comments above a table's header.


def laid_out_like(file: TextFile, text: str) -> str:
    """`text` is the file's after an edit. A line that stays has its own end, and a new one that of the first."""
    found = NEWLINE.search(file.raw)
    newline = found[0] if found else "\n"
    raw, before, after = map(LINE.findall, (file.raw, file.with_line_feeds, text))
    lines: list[str] = []
    for kind, start, end, new_start, new_end in difflib.SequenceMatcher(None, before, after, False).get_opcodes():
        new = [line.replace("\n", newline) for line in after[new_start:new_end]]
        if kind == "equal":
            lines += raw[start:end]
        elif kind == "insert" and start < len(before) and before[start].startswith("["):
            lines = _inserted_before_header(lines, new, newline)
        else:
            lines += new
    return "".join(lines)


def _inserted_before_header(lines: list[str], new: list[str], newline: str) -> list[str]:
    """tomlkit takes the comments above a header for the end of the table before, and adds to that below them."""
    end = len(lines)
    while end and lines[end - 1].strip()[:1] in ("", "#"):
        end -= 1
    if end == len(lines):
        return [*lines, *new]
    body = "".join(new).strip(newline) + newline
    return [*lines[:end], *([newline] if body.startswith("[") else []), *LINE.findall(body), *lines[end:]]


# The markers that keep a fix to x86-64 Linux, as a project's one file serves its users on every platform.


class System(NamedTuple):
    """A platform that the ROCm builds are not for, by the values that markers see there."""

    sys_platform: str
    platform_system: str
    platform_machine: str
    os_name: str = "posix"


_LINUX_ON_ARM = System("linux", "Linux", "aarch64")
_SYSTEMS = (
    System("darwin", "Darwin", "arm64"),
    System("darwin", "Darwin", "x86_64"),
    System("win32", "Windows", "AMD64", "nt"),
    _LINUX_ON_ARM,
)


class Halves(NamedTuple):
    """A marker cut in two."""

    for_rocm: str
    for_others: str


class OtherSystems:
    """The platforms beside x86-64 Linux that a project is for."""

    def __init__(self, target: Target, extras: Collection[str], environments: Sequence[str]) -> None:
        """`environments` are the markers that the project is limited to, if it has any."""
        self._target, self._extras = target, extras
        self.all = [one for one in _SYSTEMS if any(self.admits(marker, one) for marker in environments or [""])]

    def admits(self, marker: Marker | str | None, system: System) -> bool:
        """Raises `InvalidMarker`."""
        if not marker:
            return True
        parsed = Marker(str(marker))
        return any(holds(parsed, self._target, extra=extra, **system._asdict()) for extra in ("", *self._extras))

    def split(self, marker: Marker | str | None, systems: Iterable[System]) -> Halves | None:
        """Take these systems out of a marker. None if it holds on none of them."""
        leaving = [system for system in systems if self.admits(marker, system)]
        names = {system.sys_platform for system in leaving} - {"linux"}
        # Each test that keeps some of them out, with its opposite.
        tests = [(f"sys_platform != '{name}'", f"sys_platform == '{name}'") for name in names]
        if len(names) > 1:
            tests = [("sys_platform == 'linux'", "sys_platform != 'linux'")]
        if _LINUX_ON_ARM in leaving:
            tests.append(("platform_machine == 'x86_64'", "platform_machine != 'x86_64'"))
        if not tests:
            return None
        keeping_out, letting_in = zip(*tests, strict=True)
        return Halves(_both(marker, " and ".join(keeping_out)), _both(marker, " or ".join(letting_in)))

    def confined(self, marker: Marker | str | None, systems: Iterable[System]) -> str:
        """The marker without these systems. Empty if there is none, and none is needed."""
        halves = self.split(marker, systems)
        return halves.for_rocm if halves else _spelled(marker)


def _both(marker: Marker | str | None, condition: str) -> str:
    if not marker:
        return condition
    return " and ".join(f"({part})" if " or " in part else part for part in (_spelled(marker), condition))


def _spelled(marker: Marker | str | None) -> str:
    """With the single quotes that suit a TOML string."""
    return str(marker or "").replace('"', "'")


# The lists of PEP 508 requirements in a project: its dependencies, extras and groups.


class RequirementList(NamedTuple):
    kind: str
    """`extra`, `group` or `constraint`; empty for the dependencies that every install has."""
    name: str
    array: Node

    def entries(self, name: str) -> Iterator[Entry]:
        for position, text in enumerate(self.array):
            if isinstance(text, str):
                with contextlib.suppress(InvalidRequirement):  # it is in a list that the audit did not read
                    if (requirement := Requirement.parse(str(text))).name == name:
                        yield Entry(self, position, requirement)


class Entry(NamedTuple):
    owner: RequirementList
    position: int
    requirement: Requirement

    def written(self, new: Requirement) -> Node:
        """Another requirement, with this one's quotes and marker."""
        text = self.owner.array[self.position]
        return quoted_like(text, spelled(new) + (marker_of(text, new) if self.requirement.marker else ""))

    def with_marker(self, marker: str) -> Node:
        """This requirement as it is written, with another marker."""
        text = self.owner.array[self.position]
        own = marker_of(text, Requirement(self.requirement.name)) if self.requirement.marker else ""
        return quoted_like(text, f"{text.removesuffix(own)} ; {marker}")


class Lists:
    def __init__(self, toml: Node, file: TextFile, document: Document) -> None:
        self.target = document.target
        older_groups = [
            {"dev": at(toml, "tool", "uv").get("dev-dependencies", [])},
            at(toml, "tool", "pdm", "dev-dependencies"),
        ]
        project = Project.parse(file, toml.unwrap(), older_groups)
        _, included = project.expand(document.chosen, document.target, ())
        self.active = {*map(normalize, document.chosen), *included}
        environments = as_list(at(toml, "tool", "uv").get("environments", []))
        self.systems = OtherSystems(self.target, self.active, environments)
        every = list(_lists_in(toml, older_groups))
        self._read = [one for one in every if one.kind in ("", "constraint") or normalize(one.name) in self.active]
        self._unread = [one for one in every if not any(one is read for read in self._read)]
        named_for_rocm = Selection(document.target, guess_extra=True).choose
        self._rocms_own = next((one for one in self._read if one.name and named_for_rocm(file, [one.name])), None)
        self._renamed: dict[str, str] = {}

    def find(self, name: str) -> list[Entry]:
        """The entries that the audit read. Those of an extra or a group come first."""
        entries = [entry for one in self._read for entry in one.entries(name)]
        applying = [entry for entry in entries if entry.requirement.applies(self.target, self.active)]
        return sorted(applying, key=lambda entry: not entry.owner.name)

    def elsewhere(self, name: str) -> list[Entry]:
        """The entries of the extras and groups that the audit did not read."""
        return [entry for one in self._unread for entry in one.entries(name)]

    def on_other_platforms(self, name: str) -> bool:
        return sum(1 for one in self._read for _ in one.entries(name)) > len(self.find(name))

    def users_without_rocm(self, name: str) -> list[System]:
        """The other platforms on which the lists ask for the package, and not for a ROCm build of it."""
        asked = [entry.requirement for one in self._read for entry in one.entries(name)]
        plain = [one for one in asked if not names_rocm(str(replace(one, extras=frozenset())))]
        return [system for system in self.systems.all if any(self.systems.admits(one.marker, system) for one in plain)]

    def set_apart(self, name: str, systems: Sequence[System]) -> None:
        """Give these platforms entries of their own, which no edit then touches."""
        for entry in reversed(self.find(name)):
            if not self._is_shared(entry) and (halves := self.systems.split(entry.requirement.marker, systems)):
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
        if self._rocms_own and self._is_shared(entry):
            self._rocms_own.array.append(self._for_rocm_alone(new, like=entry))
        else:
            entry.owner.array.insert(entry.position + 1, self._for_rocm_alone(new, like=entry))

    def entry_to_tie(self, name: str) -> Entry:
        """The one to give an index. A shared one is repeated in the ROCm extra, so that the index is for that alone."""
        first = self.find(name)[0]
        if self._rocms_own and self._is_shared(first):
            self._rocms_own.array.append(self._for_rocm_alone(Requirement(name), like=first))
        return self.find(name)[0]

    def of_other_users(self, name: str) -> list[Entry]:
        """The entries that an install without the ROCm extra reads. A project with no such extra is all for ROCm."""
        shared = [entry for entry in self.find(name) if self._is_shared(entry) and entry.owner.kind != "constraint"]
        return [*self.elsewhere(name), *shared] if self._rocms_own else []

    def _for_rocm_alone(self, new: Requirement, like: Entry) -> Node:
        """A new entry, which applies where another does, but on no other platform."""
        halves = self.systems.split(like.requirement.marker, self.systems.all)
        if halves is None:
            return like.written(new)
        return quoted_like(like.owner.array[like.position], f"{spelled(new)} ; {halves.for_rocm}")

    def _entries_of(self, old: Requirement) -> list[Entry]:
        """A tool's own table may have narrowed the requirement, so that no entry has its very range."""
        named = self.find(old.name)
        return [entry for entry in named if entry.requirement.specifier == old.specifier] or named

    def _is_shared(self, entry: Entry) -> bool:
        """The project has an extra for ROCm, and this entry is for its other users too."""
        return self._rocms_own is not None and not entry.owner.name

    def _narrow_for_rocm(self, shared: Entry, new: Requirement) -> None:
        """The shared entry stays as it is, and the ROCm extra gets the narrower one."""
        assert self._rocms_own
        old = shared.requirement
        is_compatible = old.allows(new.pin) if new.pin else not old.specifier.is_disjoint(new.specifier)
        if old.name != new.name or old.url or not is_compatible:
            raise CannotEdit(f"ROCm needs {spelled(new)}, and the project has {spelled(old)} for its other users too")
        if not any(entry.owner.name for entry in self.find(new.name)):
            self._rocms_own.array.append(
                self._for_rocm_alone(replace(new, extras=new.extras - old.extras), like=shared)
            )


def _lists_in(toml: Node, older_groups: list[Node]) -> Iterator[RequirementList]:
    yield RequirementList("", "", at(toml, "project").get("dependencies", []))
    yield RequirementList("constraint", "", at(toml, "tool", "uv").get("constraint-dependencies", []))
    for name, array in at(toml, "project", "optional-dependencies").items():
        yield RequirementList("extra", name, array)
    for table in (at(toml, "dependency-groups"), *older_groups):
        for name, array in table.items():
            yield RequirementList("group", name, array)
