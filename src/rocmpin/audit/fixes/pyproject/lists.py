"""The lists of PEP 508 requirements in a project: its dependencies, extras and groups."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from packaging.requirements import InvalidRequirement

from rocmpin.audit.fixes.changes import spelled
from rocmpin.audit.fixes.editor import CannotEdit
from rocmpin.audit.fixes.lines import marker_of
from rocmpin.audit.fixes.pyproject.platforms import OtherSystems, System
from rocmpin.audit.fixes.pyproject.toml import Node, at, quoted_like
from rocmpin.files import TextFile
from rocmpin.lockfiles.document import Document, Selection
from rocmpin.lockfiles.entries import as_list
from rocmpin.lockfiles.pyproject.standard import Project
from rocmpin.model import Requirement, normalize
from rocmpin.platforms import names_rocm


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
