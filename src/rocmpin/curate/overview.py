"""What can I have on my ROCm? Answered by the resolver's own choice of sets."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from rocmpin.matrix import Matrix, profile_of, public
from rocmpin.model import MAIN_INDEX, Severity
from rocmpin.releases import Release
from rocmpin.resolve.request import Request
from rocmpin.resolve.sets import BuildSet, SetFinder
from rocmpin.target import Target

_LEGENDS = {
    "jax": "* some of its wheels are not on the main index",
    "torch": "~ built for a neighbouring ROCm; - no Triton for that Python",
}


def overview(matrix: Matrix, target: Target, pythons: Sequence[Release]) -> list[dict[str, Any]]:
    """A cell for each family, ROCm and Python: the best set, or with one ROCm every set."""
    cells = []
    for family in matrix.families.values():
        for rocm in [target.rocm] if target.rocm else matrix.series:
            for python in pythons:
                usable = SetFinder(matrix, Request((), replace(target, rocm=rocm, python=python)), family).usable()
                options = list(usable) if target.rocm else [option for option in [next(usable, None)] if option]
                sets = [_describe(matrix, option, rocm) for option in options]
                cells.append({"family": family.name, "rocm": str(rocm), "python": str(python), "sets": sets})
    return cells


def _describe(matrix: Matrix, option: BuildSet, rocm: Release) -> dict[str, Any]:
    anchor = profile_of(matrix, option.anchor)
    assert option.lead.version
    if not option.family.has_plugins:
        mark = "~" * (anchor.built_for is None or anchor.built_for.series != rocm.series)
        mark += "-" * option.lacks_triton
    else:
        mark = "*" * any(member.index != MAIN_INDEX for member in option.members.values())
    return {
        "label": f"{public(option.lead.version)}{mark}",
        "members": {member.name: str(member.version) for member in option.members.values()},
        "source": anchor.origin.label if anchor.origin else None,
        "evidence": anchor.row.evidence.kind if anchor.row else None,
        "warnings": [finding.rule for finding in option.findings if finding.severity is Severity.WARNING],
    }


def grids(cells: Sequence[dict[str, Any]]) -> Iterator[tuple[str, list[list[str]], str]]:
    """For each family its name, a table with a row for each ROCm, and the key to its marks."""
    pythons = list(dict.fromkeys(cell["python"] for cell in cells))
    for family in dict.fromkeys(cell["family"] for cell in cells):
        rows: dict[str, list[str]] = {}
        for cell in (cell for cell in cells if cell["family"] == family):
            rows.setdefault(cell["rocm"], [cell["rocm"]]).append(cell["sets"][0]["label"] if cell["sets"] else ".")
        yield (
            family,
            [["ROCm", *(f"Py {python}" for python in pythons)], *rows.values()],
            f"{_LEGENDS.get(family, _LEGENDS['torch'])}; . none known",
        )
