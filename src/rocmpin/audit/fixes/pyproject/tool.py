"""What the tools that install a project have in common, and pip, which has no table of its own."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Collection

from rocmpin.audit.fixes.changes import Add, ReachIndex, Remove, Replace, same_address
from rocmpin.audit.fixes.editor import CannotEdit
from rocmpin.audit.fixes.pyproject.lists import Entry, Lists
from rocmpin.audit.fixes.pyproject.platforms import System
from rocmpin.audit.fixes.pyproject.toml import Node, append_row, at, quoted_like, table_at
from rocmpin.matrix import Matrix
from rocmpin.platforms import names_rocm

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
        former = next((one for one in rows if same_address(one.get("url", ""), index.instead_of)), None)
        if former is None or former.get("name") in needed or not (is_explicit(former) or names_rocm(former["url"])):
            stated = {setting: value for setting, value in settings.items() if value is not None}
            append_row(table_at(self._toml, "tool", tool), key, {"name": name, "url": index.address, **stated})
            return at(self._toml, "tool", tool, key)[-1]
        _repoint(former, index.address, name, settings)
        return former

    def _refuse_if_others_would_see(self, index: ReachIndex) -> None:
        """For an index that is open to the whole project. Its builds would outrank those that the others mean."""
        for name in index.supplies:
            for entry in self._lists.of_other_users(name):
                if not self._names_its_build(entry):
                    owner = entry.owner
                    other = f"the {owner.kind} {owner.name}" if owner.name else "an install with no extra"
                    raise CannotEdit(f"with {index.address} in it, {other} would get a ROCm {name} too")

    def _names_its_build(self, entry: Entry) -> bool:
        requirement = entry.requirement
        return bool(requirement.url or (requirement.pin and requirement.pin.local))


def is_explicit(row: Node) -> bool:
    """Whether an index serves only the packages that name it, in uv's words or Poetry's."""
    return bool(row.get("explicit") or row.get("priority") == "explicit")


def _repoint(row: Node, address: str, name: str, settings: Node) -> None:
    """The settings that say how the index is read follow the address. The user's own choice of priority stays."""
    row["url"] = quoted_like(row["url"], address)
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
        self.install_options.append(f"{flag} {index.address}")
