"""`matrix show`: what can be had on each ROCm and Python, by the resolver's own choice of sets."""

from __future__ import annotations

import datetime
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice, product
from typing import Any, NamedTuple

from packaging.version import Version

from rocmpin.matrix import Family, Matrix, PairedBy, Part, profile_of, public
from rocmpin.model import MAIN_INDEX, Distribution, Finding, Report, Severity
from rocmpin.reasons.builds import RocmNotInMatrix
from rocmpin.resolve.request import Request
from rocmpin.resolve.sets import BuildSet, SetFinder
from rocmpin.rules import finding_for
from rocmpin.target import Release, Target


class _Mark(NamedTuple):
    """What follows a version in the grid, to qualify it."""

    sign: str
    meaning: str


_OFF_MAIN_INDEX = _Mark("*", "some of its wheels are not on PyPI")
_FOR_NEARBY_ROCM = _Mark("~", "built for a nearby ROCm release")
_NO_TRITON = _Mark("-", "no Triton for that Python")
_NO_SET = _Mark(".", "none known")


class SetSummary(NamedTuple):
    """What `matrix show` says of one set."""

    label: str
    """The version that people know the set by, with its marks."""
    version: Version
    """The same version without the marks."""
    members: tuple[Distribution, ...]
    key_members: tuple[Distribution, ...]
    """The members that tell one set from another. The versions of the rest follow from theirs."""
    source: str | None
    evidence: str | None
    warnings: tuple[str, ...]
    """The ids of the rules that warn of it."""

    def to_json(self) -> dict[str, Any]:
        return {
            "label": self.label,
            "members": {member.name: str(member.version) for member in self.members},
            "source": self.source,
            "evidence": self.evidence,
            "warnings": list(self.warnings),
        }


class Cell(NamedTuple):
    """The sets of one family for one ROCm and one Python."""

    family: Family
    rocm: Release
    python: Release
    sets: tuple[SetSummary, ...]
    """The usable sets, the best first."""

    @property
    def label(self) -> str:
        return self.sets[0].label if self.sets else _NO_SET.sign

    def to_json(self) -> dict[str, Any]:
        sets = [summary.to_json() for summary in self.sets]
        return {"family": self.family.name, "rocm": str(self.rocm), "python": str(self.python), "sets": sets}


class Grid(NamedTuple):
    """One family's table of ROCm releases and Pythons."""

    family: str
    rows: list[list[str]]
    """A heading, then a row for each ROCm, with a column for each Python."""
    legend: str


@dataclass(frozen=True, kw_only=True)
class OverviewReport(Report):
    matrix_date: datetime.date
    cells: tuple[Cell, ...]

    def grids(self) -> Iterator[Grid]:
        """Yield a grid for each family."""
        for family in dict.fromkeys(cell.family for cell in self.cells):
            cells = [cell for cell in self.cells if cell.family is family]
            legend = "; ".join(f"{mark.sign} {mark.meaning}" for mark in (*_possible_marks(family), _NO_SET))
            yield Grid(family.name, _rows(cells), legend)

    def _details(self) -> dict[str, Any]:
        return {"date": str(self.matrix_date), "cells": [cell.to_json() for cell in self.cells]}


def _rows(cells: Sequence[Cell]) -> list[list[str]]:
    pythons = dict.fromkeys(cell.python for cell in cells)
    rows: dict[Release, list[str]] = {}
    for cell in cells:
        rows.setdefault(cell.rocm, [str(cell.rocm)]).append(cell.label)
    return [["ROCm", *(f"Py {python}" for python in pythons)], *rows.values()]


def overview(matrix: Matrix, target: Target, pythons: Sequence[Release]) -> OverviewReport:
    """Find the best set for each family, ROCm and Python. For a target that names its ROCm, find every set."""
    releases = [target.rocm] if target.rocm else list(matrix.series)
    most_sets = None if target.rocm else 1
    cells = []
    for family, rocm, python in product(matrix.families.values(), releases, pythons):
        request = Request((), replace(target, rocm=rocm, python=python))
        usable = islice(SetFinder(matrix, request, family).usable(), most_sets)
        cells.append(Cell(family, rocm, python, tuple(_summary(matrix, build_set, rocm) for build_set in usable)))
    findings = tuple(_check_rocm_is_known(matrix, target.rocm))
    return OverviewReport(target, findings=findings, matrix_date=matrix.date, cells=tuple(cells))


def _check_rocm_is_known(matrix: Matrix, rocm: Release | None) -> Iterator[Finding]:
    if rocm and rocm.series not in matrix.series:
        yield finding_for(matrix, "rocm-unknown", RocmNotInMatrix(rocm, matrix.date))


def _summary(matrix: Matrix, build_set: BuildSet, rocm: Release) -> SetSummary:
    anchor = profile_of(matrix, build_set.anchor)
    applies = {
        _OFF_MAIN_INDEX: any(member.index != MAIN_INDEX for member in build_set.members.values()),
        _FOR_NEARBY_ROCM: anchor.built_for is None or anchor.built_for.series != rocm.series,
        _NO_TRITON: build_set.lacks_triton,
    }
    signs = "".join(mark.sign for mark in _possible_marks(build_set.family) if applies[mark])
    assert build_set.lead.version  # a listed build has one
    return SetSummary(
        label=f"{public(build_set.lead.version)}{signs}",
        version=public(build_set.lead.version),
        members=tuple(build_set.members.values()),
        key_members=_key_members(matrix, build_set),
        source=anchor.origin.label if anchor.origin else None,
        evidence=anchor.row.evidence.kind if anchor.row else None,
        warnings=tuple(finding.rule for finding in build_set.findings if finding.severity is Severity.WARNING),
    )


def _key_members(matrix: Matrix, build_set: BuildSet) -> tuple[Distribution, ...]:
    """Return the members other than the companions and the other half of a package that is built in two."""
    other_halves = {role.partner_by(PairedBy.SAME_BUILD) for role in matrix.roles.values()}
    return tuple(
        member
        for role, member in build_set.members.items()
        if role not in other_halves and matrix.part(member.name) is not Part.COMPANION
    )


def _possible_marks(family: Family) -> list[_Mark]:
    """Return the marks that a family's sets can have.

    A plugin serves a range of releases and may be on the main index. Other builds are made for one release.
    """
    marks = [_OFF_MAIN_INDEX if family.has_plugins else _FOR_NEARBY_ROCM]
    if family.brings_triton:
        marks.append(_NO_TRITON)
    return marks
