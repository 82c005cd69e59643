"""Installed packages that another tool or the user looks after: conda's, and editable installs."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from packaging.specifiers import SpecifierSet

from rocmpin.host.installed import Installed
from rocmpin.matrix import Matrix
from rocmpin.model import Distribution, Finding, Requirement
from rocmpin.reasons.environments import ReplacesCondas, ReplacesEditable
from rocmpin.resolve.request import Request
from rocmpin.resolve.solution import Solution, Solve
from rocmpin.rules import finding_for


def solve_keeping(solve: Solve, request: Request, installed: Sequence[Installed], prefix: Path) -> Solution:
    """The best solution, unless that changes such a package and another does not. Each is tried in turn."""
    solution = solve(request)
    tried: set[str] = set()
    while not solution.refused:
        changed = [old for old in _changed_by(solution, request, installed) if old.dist.name not in tried]
        worth_keeping = [old for old in changed if old.is_editable or old.is_from_conda(prefix)]
        if not worth_keeping:
            break
        dist = max(worth_keeping, key=lambda old: old.is_editable).dist
        tried.add(dist.name)
        pin = Requirement(dist.name, SpecifierSet(f"=={dist.version}"))
        stricter = replace(request, constraints=(*request.constraints, pin))
        attempt = solve(stricter)
        # Another build of the same version meets the pin too, and keeps nothing.
        if not attempt.refused and dist.name not in attempt.artifacts:
            request, solution = stricter, attempt
    return solution


def _changed_by(solution: Solution, request: Request, installed: Sequence[Installed]) -> list[Installed]:
    """Less those that the user asked to upgrade."""
    files = {name for name, artifact in solution.artifacts.items() if artifact.tree is None}
    return [old for old in installed if old.dist.name in files and old.dist.name in request.preferred]


def _stays_editable(old: Distribution, new: Distribution | None) -> bool:
    """It is only built again, from the same folder."""
    tree = new.tree if new else None
    return tree is not None and old.tree is not None and tree.is_editable and tree.is_met_by(old.tree)


def remarks_on_removed(
    matrix: Matrix, request: Request, removed: Sequence[Installed], after: Mapping[str, Distribution], prefix: Path
) -> Iterator[Finding]:
    asked = set(map(matrix.slot, (*request.requested, *request.locked)))
    successors = {matrix.slot(name): str(dist) for name, dist in after.items()}
    for old in removed:
        name, subject = old.dist.name, str(old.dist)
        successor = successors.get(matrix.slot(name))
        if old.is_editable and matrix.slot(name) not in asked and not _stays_editable(old.dist, after.get(name)):
            reason = ReplacesEditable(old.dist.url or str(old.info), successor)
            yield finding_for(matrix, "editable-replaced", reason, subject=subject, packages=[name])
        elif old.is_from_conda(prefix):
            yield finding_for(matrix, "conda-replaced", ReplacesCondas(successor), subject=subject, packages=[name])
