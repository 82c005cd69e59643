"""Installed packages that another tool or the user looks after: conda's, and editable installs."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from rocmpin.host.installed import Installed
from rocmpin.matrix import Matrix
from rocmpin.model import Distribution, Finding
from rocmpin.reasons.environments import ReplacesCondas, ReplacesEditable
from rocmpin.resolve.request import Request
from rocmpin.rules import finding_for


def externally_managed(installed: Sequence[Installed], prefix: Path) -> tuple[str, ...]:
    """The names of the editable installs, and then of conda's packages."""
    editable = [package for package in installed if package.is_editable]
    condas = [package for package in installed if package.is_from_conda(prefix)]
    return tuple(dict.fromkeys(package.dist.name for package in (*editable, *condas)))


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
