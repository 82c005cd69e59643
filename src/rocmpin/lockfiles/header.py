"""What a rocmpin lock records about itself. docs/locks.md describes the format."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from rocmpin.errors import InputError
from rocmpin.lockfiles.lockedtrees import LockedTree
from rocmpin.model import Waivers
from rocmpin.target import Target

FORMAT = 1
FORMAT_WITH_TREES = 2
"""A reader of format 1 would install such a lock without its folders and checkouts."""
_FIRST_LINE = re.compile(r"^# rocmpin (lock|wheelhouse|constraints|uv settings), format (\d{1,9})\s*$", re.MULTILINE)
_LISTS = ("gfx", "without", "allow", "cpu")
_VALUES = ("command", "matrix", "rocm", "python", "glibc")


@dataclass(frozen=True)
class Header:
    """The record at the top of a file that rocmpin wrote, which later commands take their defaults from."""

    kind: str = "lock"
    values: Mapping[str, Any] = field(default_factory=dict)
    """`command`, `matrix`, and the settings that it was made with."""
    trees: tuple[LockedTree, ...] = ()

    @property
    def format(self) -> int:
        """A wheelhouse holds its trees as wheels, and records them only to keep their commits."""
        return FORMAT_WITH_TREES if self.trees and self.kind != "wheelhouse" else FORMAT

    @classmethod
    def of(cls, kind: str, command: str, matrix_date: object, target: Target, waivers: Waivers) -> Header:
        values = {
            "command": command,
            "matrix": str(matrix_date),
            "rocm": str(target.rocm or ""),
            "gfx": list(target.gfx),
            "python": target.python_label,
            "glibc": str(target.glibc or ""),
            "without": sorted(waivers.without),
            "allow": sorted(waivers.allow),
            "cpu": sorted(waivers.cpu),
        }
        return cls(kind, {key: value for key, value in values.items() if value})

    def comment(self) -> list[str]:
        """The lines that `header_in_comments` reads back."""
        lines = [f"rocmpin {self.kind}, format {self.format}"]
        lines += [f"{key}: {' '.join(value) if key in _LISTS else value}" for key, value in self.values.items()]
        lines += [f"tree: {json.dumps(tree.table())}" for tree in self.trees]
        return [as_comment(line) for line in lines]

    def table(self) -> dict[str, Any]:
        """The table that `header_in_table` reads back, for formats whose comments a tool may drop."""
        trees = {"trees": [tree.table() for tree in self.trees]} if self.trees else {}
        return {"format": self.format, **self.values, **trees}


def as_comment(text: str) -> str:
    """Whatever the text holds, it stays on its line, and does not run on into the next."""
    return ("# " + "".join(char if char.isprintable() else " " for char in text)).rstrip(" \\")


def header_in_comments(text: str, name: str) -> Header | None:
    """Read the block of `# key: value` lines near the top of the file called `name`, if it has one."""
    first = _FIRST_LINE.search(text, 0, 4096)
    if first is None:
        return None
    kind, format_number = first.groups()
    _check_format(int(format_number), name)
    values: dict[str, Any] = {}
    trees = []
    for line in text[first.end() : first.end() + 65536].lstrip("\n").split("\n"):
        if not line.startswith("#"):
            break
        key, _, value = line.removeprefix("# ").partition(":")
        if key in _LISTS:
            values[key] = value.split()
        elif key in _VALUES:
            values[key] = value.strip()
        elif key == "tree":
            trees.append(_tree_in(value, name))
    return Header(kind, values, tuple(trees))


def _tree_in(text: str, name: str) -> LockedTree:
    try:
        return LockedTree.parse(json.loads(text))
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        raise InputError("is damaged: a `tree` line of its header cannot be read", name) from None


def header_in_table(table: Any, name: str) -> Header | None:
    """Read the table that a pylock or a JSON lock keeps its header in. One with no `format` is someone else's."""
    if not isinstance(table, dict) or "format" not in table:
        return None
    _check_format(table["format"], name)
    values = {key: str(table[key]) for key in _VALUES if key in table}
    lists = {key: list(map(str, table[key])) for key in _LISTS if key in table}
    return Header("lock", {**values, **lists}, tuple(map(LockedTree.parse, table.get("trees", ()))))


def _check_format(number: object, name: str) -> None:
    if number not in (FORMAT, FORMAT_WITH_TREES):
        message = f"is in format {number}, and this rocmpin reads formats {FORMAT} and {FORMAT_WITH_TREES}"
        raise InputError(message, name, hint="upgrade rocmpin")
