"""What a command takes when it is asked for nothing: the project in the working folder."""

from __future__ import annotations

import shlex
from dataclasses import replace
from pathlib import Path
from typing import Any

from rocmpin.errors import UsageError
from rocmpin.files import parse_toml, read_text
from rocmpin.model import normalize
from rocmpin.plan.settings import Wanted, editable
from rocmpin.progress import Progress

_PYPROJECT = "pyproject.toml"
_REQUIREMENTS = "requirements.txt"
_FILES_TO_INSTALL = (_REQUIREMENTS, "requirements.in", "Pipfile")
_FILES_TO_LOCK = ("requirements.in", _REQUIREMENTS, "Pipfile")
"""Beside a requirements.in, the requirements.txt is what was compiled from it."""


def or_this_project(wanted: Wanted, progress: Progress, *, to_lock: bool = False) -> Wanted:
    """`wanted` if it names anything, and otherwise with the project, which is announced."""
    if not wanted.is_empty:
        return wanted
    wanted = _with_project(wanted, _FILES_TO_LOCK if to_lock else _FILES_TO_INSTALL)
    words = [*wanted.requirements, *(f"-r {shlex.quote(str(file))}" for file in wanted.files)]
    progress.say(f"Taking the project in this folder: {' '.join(words)}")
    if wanted.requirements and Path(_REQUIREMENTS).is_file() and not to_lock:
        progress.say(f"Its {_REQUIREMENTS} is not read; for that too, pass -e . -r {_REQUIREMENTS}")
    return wanted


def _with_project(wanted: Wanted, fallbacks: tuple[str, ...]) -> Wanted:
    pyproject = parse_toml(read_text(_PYPROJECT)) if Path(_PYPROJECT).is_file() else {}
    if _is_a_package(pyproject):
        return _with_package(wanted, pyproject)
    if _lists_dependencies(pyproject):
        return replace(wanted, files=[_PYPROJECT])
    for name in fallbacks:
        if Path(name).is_file():
            return replace(wanted, files=[name])
    if "dependency-groups" in pyproject:
        return replace(wanted, files=[_PYPROJECT])
    raise UsageError(
        f"nothing was asked for, and this folder has no project: no setup.py, {_REQUIREMENTS} "
        f"or {_PYPROJECT} with dependencies",
        hint="name requirements, a file of them with -r, or a folder with -e",
    )


def _with_package(wanted: Wanted, pyproject: dict[str, Any]) -> Wanted:
    """An extra is part of the package's metadata. A group is only in the file, so it stays an option."""
    groups = [*_table(pyproject, "dependency-groups"), *_table(pyproject, "tool", "poetry", "group")]
    groups += _table(pyproject, "tool", "pdm", "dev-dependencies")
    if any("dev-dependencies" in _table(pyproject, "tool", tool) for tool in ("uv", "poetry")):
        groups.append("dev")
    if not set(map(normalize, groups)).isdisjoint(map(normalize, wanted.extras)):
        return replace(wanted, requirements=[editable(".")])
    folder = f".[{','.join(wanted.extras)}]" if wanted.extras else "."
    return replace(wanted, requirements=[editable(folder)], extras=())


def _is_a_package(pyproject: dict[str, Any]) -> bool:
    """As uv, Poetry and PDM tell it. Many a pyproject.toml only configures a formatter, or lists what scripts need."""
    for tool, key in (("uv", "package"), ("poetry", "package-mode"), ("pdm", "distribution")):
        stated = _table(pyproject, "tool", tool).get(key)
        if isinstance(stated, bool):
            return stated
    if Path("setup.py").is_file():
        return True
    has_metadata = "project" in pyproject or _table(pyproject, "tool", "poetry") or Path("setup.cfg").is_file()
    has_backend = "build-system" in pyproject or "dynamic" in _table(pyproject, "project")
    return bool(has_metadata) and has_backend


def _lists_dependencies(pyproject: dict[str, Any]) -> bool:
    project = _table(pyproject, "project")
    if project.get("dependencies") or project.get("optional-dependencies"):
        return True
    return bool(_table(pyproject, "tool", "poetry") or _table(pyproject, "tool", "uv", "workspace"))


def _table(document: dict[str, Any], *keys: str) -> dict[str, Any]:
    """Empty where there is none. A value of the wrong type is for the file's own reader to report."""
    for key in keys:
        value = document.get(key)
        document = value if isinstance(value, dict) else {}
    return document
