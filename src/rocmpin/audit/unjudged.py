"""What an audit cannot judge. It says so, lest silence be taken for a pass."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from rocmpin.addresses import without_secrets
from rocmpin.lockfiles.document import Document, Unnamed
from rocmpin.matrix import Matrix, Part
from rocmpin.model import Distribution, Finding, Severity, TreeKind, normalize
from rocmpin.reasons import unjudged as reasons
from rocmpin.rules import finding_for, waive
from rocmpin.wording import join_words


def unnamed_lines(matrix: Matrix, document: Document) -> Iterator[Finding]:
    """Only fetching or building one would tell which package it is."""
    for line in document.unpinnable:
        if not line.requirement.name and line.requirement.applies(document.target):
            hinted = _governed_name_in(matrix, line)
            # A folder, or the checkout of some other project, is as a rule no framework.
            severity = Severity.NOTE if line.requirement.tree and not hinted else Severity.UNKNOWN
            reason = reasons.NamesNoPackage(without_secrets(line.address), hinted)
            packages = [hinted] if hinted else []
            found = finding_for(
                matrix, "unnamed-line", reason, packages=packages, severity=severity, location=line.place
            )
            yield from waive([found], document.line_waivers.get(line.place, frozenset()))


def _governed_name_in(matrix: Matrix, line: Unnamed) -> str | None:
    """The first part of its path that is such a name, as a repository's often is."""
    tree = line.requirement.tree
    if tree and tree.kind is not TreeKind.CHECKOUT:
        return None
    path = line.address.partition("://")[2].partition("/")[2]
    names = [normalize(part.removesuffix(".git")) for part in re.split(r"[/@#?]", path)]
    # The SDK's name is also that of AMD's own account.
    return next((name for name in names if matrix.governs(name) and matrix.part(name) is not Part.SDK), None)


def windows_finding(matrix: Matrix, dists: Sequence[Distribution]) -> Finding | None:
    """None unless the file is evidently for Windows. One stray wheel among Linux builds is a fault like any other."""
    governed = [dist for dist in dists if matrix.governs(dist.name) and not dist.implied]
    deciding = [dist for dist in governed if matrix.dictates(dist.name)] or governed
    if not _only_for("win", deciding) or _only_for("linux", deciding):
        return None
    for_windows = _only_for("win", governed)
    return finding_for(
        matrix,
        "windows-not-judged",
        reasons.ForWindows(),
        subject=join_words(for_windows),
        packages=[dist.name for dist in for_windows],
        location=for_windows[0].location,
    )


def _only_for(system: str, dists: Sequence[Distribution]) -> list[Distribution]:
    """Those whose wheels are known, and all have this in their platform tags."""
    return [dist for dist in dists if dist.wheels and all(system in name.rpartition("-")[2] for name in dist.wheels)]
