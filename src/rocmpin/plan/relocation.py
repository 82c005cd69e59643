"""Restate a command's relative paths for another folder. A header gives them as seen from its lock."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from rocmpin.addresses import SDIST_SUFFIXES, is_url
from rocmpin.plan.settings import RECORDED, Kind, Settings, Wanted, as_list

Move = Callable[[str], str]

_REQUIREMENT = re.compile(
    r"(?P<lead>-e\s+|[\w.-]+(?:\[[^\]]*\])?\s*@\s*)?(?P<path>[^;]+?)(?P<rest>(?:\[[^\]]*\])?\s*(?:;.*)?)", re.DOTALL
)
_ARCHIVES = (".whl", *SDIST_SUFFIXES)


def seen_from(folder: Path) -> Move:
    """From the working folder's point of view to `folder`'s."""
    return lambda path: os.path.relpath(path, os.path.realpath(folder))


def found_from(folder: Path) -> Move:
    """The reverse. Older headers give a path as it was typed, which was usually in a folder above the lock."""
    start = Path(os.path.realpath(folder))

    def move(path: str) -> str:
        for base in (start, *start.parents, Path()):
            if os.path.exists(base / path):
                return os.path.relpath(base / path)
        return os.path.relpath(start / path)

    return move


def wanted_moved(wanted: Wanted, move: Move) -> Wanted:
    return replace(
        wanted,
        requirements=[_requirement_moved(text, move) for text in wanted.requirements],
        files=[_moved(str(file), move) for file in wanted.files],
        constraint_files=[_moved(str(file), move) for file in wanted.constraint_files],
    )


def settings_moved(settings: Settings, move: Move) -> Settings:
    moved: dict[str, Any] = {}
    for setting in RECORDED:
        if (setting.is_path or setting.is_index) and (value := getattr(settings, setting.name)):
            paths = [_moved(path, move) for path in as_list(value)]
            moved[setting.name] = paths if setting.kind is Kind.LIST else paths[0]
    return replace(settings, **moved)


def _is_relative(path: str) -> bool:
    return path not in ("", "-") and not is_url(path) and not path.startswith(("/", "~", "$", "file:", "git+"))


def _moved(path: str, move: Move) -> str:
    return move(path) if _is_relative(path) else path


def _requirement_moved(text: str, move: Move) -> str:
    parts = _REQUIREMENT.fullmatch(text)
    if parts is None or not _is_relative(parts["path"]):
        return text
    lead, path = parts["lead"] or "", parts["path"]
    if not (lead or path.startswith(".") or "/" in path or path.endswith(_ARCHIVES)):
        return text  # a package's name
    path = move(path)
    if path.split("/")[0] not in (".", ".."):
        path = f"./{path}"  # or it could pass for a name
    return f"{lead}{path}{parts['rest']}"
