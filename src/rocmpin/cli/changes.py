"""What an install is about to add, replace and remove, for people."""

from __future__ import annotations

from rocmpin.cli.layout import Row, one_line, table
from rocmpin.install.report import InstallReport
from rocmpin.model import Distribution
from rocmpin.wording import format_size


def changes_text(report: InstallReport) -> str:
    removed = {dist.name: dist for dist in report.removed}
    additions = []
    for dist in report.added:
        # A package that is replaced gets one row, so it is taken off the removals.
        additions.append(_addition(report, dist, replaced=removed.pop(dist.name, None)))
    removals = [["-", dist.name, str(dist.version), "", ""] for dist in removed.values()]
    rows = [*removals, *additions]
    heading = one_line(f"Plan for {report.target}, in {report.environment}:")
    if not rows:
        return f"{heading} nothing to change"
    return f"{heading}\n{table(rows, '  ')}"


def _addition(report: InstallReport, dist: Distribution, replaced: Distribution | None) -> Row:
    size = format_size(dist.size).rjust(8) if dist.size else ""
    if replaced is None:
        note = ""
    elif str(replaced.version) != str(dist.version):
        note = f"(replaces {replaced.version})"
    elif dist.name in report.repaired:
        note = "(puts back lost files)"
    elif dist.name in report.reinstalled:
        note = "(reinstalls)"
    else:
        note = "(replaces another build)"
    return ["+", dist.name, str(dist.version), size, note]
