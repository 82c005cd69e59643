"""What poetry.lock and pdm.lock share: each is a flat list of packages, with no entry for the project."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path

from rocmpin.files import TextFile, parse_toml, read_text
from rocmpin.model import Requirement, normalize

_LEADING_NAME = re.compile(r"\s*([\w.-]*)")


def name_in(requirement: str) -> str:
    """The name alone. The rest need not be PEP 508: Poetry writes `torch (>=2,<3)`."""
    found = _LEADING_NAME.match(requirement)
    return normalize(found[1]) if found else ""


def one_of_each(requirements: Sequence[Requirement]) -> list[Requirement]:
    """Where an old lock gives no way to tell two entries apart, take the one that is for ROCm, or else the last."""
    kept = {requirement.name: requirement for requirement in sorted(requirements, key=_mentions_rocm)}
    return [requirement for requirement in requirements if kept[requirement.name] is requirement]


def _mentions_rocm(requirement: Requirement) -> bool:
    return "rocm" in f"{requirement.specifier} {requirement.index} {requirement.url}"


def pyproject_beside(lock: TextFile) -> TextFile | None:
    path = Path(lock.name).with_name("pyproject.toml")
    return read_text(path) if path.is_file() else None


def requested_beside(lock: TextFile) -> set[str]:
    """The lock does not say which packages the project asked for itself; the pyproject.toml beside it does."""
    file = pyproject_beside(lock)
    if file is None:
        return set()
    data = parse_toml(file)
    project, poetry = data.get("project", {}), data.get("tool", {}).get("poetry", {})
    requirements = [*project.get("dependencies", ()), *poetry.get("dependencies", ())]
    for extra in project.get("optional-dependencies", {}).values():
        requirements += extra
    return set(map(name_in, requirements))
