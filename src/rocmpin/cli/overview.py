"""The pages of `matrix show`: a grid for each family and, for one ROCm, every set."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from rocmpin.cli.layout import escape_markdown, markdown_table, paragraphs, table
from rocmpin.curate.overview import Cell, OverviewReport, SetSummary
from rocmpin.releases import Release


class _SetRow(NamedTuple):
    """A set as it is shown. Those of several Pythons that look the same share a row."""

    members: str
    source: str
    evidence: str
    warnings: str

    @classmethod
    def of(cls, summary: SetSummary) -> _SetRow:
        members = ", ".join(map(str, summary.telling_members))
        return cls(members, summary.source or "", summary.evidence or "", " ".join(summary.warnings))


def overview_markdown(report: OverviewReport) -> str:
    parts = []
    for grid in report.grids():
        parts += [f"## {grid.family}", markdown_table(grid.rows), escape_markdown(grid.legend)]
    return paragraphs(parts)


def overview_text(report: OverviewReport) -> str:
    parts = []
    for grid in report.grids():
        heading = f"{grid.family}: what `rocmpin install {grid.family}` takes"
        parts.append(f"{heading}\n{table(grid.rows, '  ')}\n  {grid.legend}")
        if report.target and report.target.rocm:
            parts.append(_sets_text([cell for cell in report.cells if cell.family.name == grid.family]))
    return paragraphs(parts)


def _sets_text(cells: Sequence[Cell]) -> str:
    """Every set of one family that suits one ROCm."""
    pythons: dict[_SetRow, set[Release]] = {}
    for python, summary in _preferred_first(cells):
        pythons.setdefault(_SetRow.of(summary), set()).add(python)
    if not pythons:
        return ""
    rows = [["set", "Python", "source", "evidence", "warnings"]]
    for row, releases in pythons.items():
        rows.append([row.members, " ".join(map(str, sorted(releases))), row.source, row.evidence, row.warnings])
    return table(rows, "  ")


def _preferred_first(cells: Sequence[Cell]) -> Iterator[tuple[Release, SetSummary]]:
    """The best set for each Python, then the second best for each, and so on."""
    for rank in range(max(len(cell.sets) for cell in cells)):
        for cell in cells:
            if rank < len(cell.sets):
                yield cell.python, cell.sets[rank]
