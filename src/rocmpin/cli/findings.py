"""Findings, verdicts and refusals, for people."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable

from rocmpin.cli.layout import lines_text
from rocmpin.model import Finding, Report, Severity
from rocmpin.wording import counted


def findings_text(findings: Iterable[Finding], *, verbose: bool) -> str:
    return "\n".join(_finding_text(finding, verbose=verbose) for finding in findings)


def _finding_text(finding: Finding, *, verbose: bool) -> str:
    place = f"{finding.location}: " if finding.location else ""
    lines = [f"{place}{finding.severity}: {finding.message} [{finding.rule}]"]
    if verbose or finding.severity > Severity.NOTE:  # a note's evidence is for those who ask
        lines += [f"  {cited}" for cited in finding.evidence]
    lines.append(f"  fix: {finding.fix}")
    return lines_text(lines)


def shown_findings(report: Report, *, notes: bool) -> list[Finding]:
    return [finding for finding in report.findings if notes or finding.severity > Severity.NOTE]


def verdict_text(report: Report) -> str:
    """Such as `error: 1 error, 2 warnings`."""
    if not report.findings:
        return "ok"
    counts = Counter(finding.severity for finding in report.findings)
    tally = ", ".join(counted(counts[severity], str(severity)) for severity in sorted(counts, reverse=True))
    return f"{report.verdict}: {tally}"


def refusal_text(report: Report) -> str:
    """What was asked, why it cannot work and how that is known, and what to do instead."""
    from rocmpin.reasons.refusals import sdists_together

    errors = sdists_together([finding for finding in report.findings if finding.severity is Severity.ERROR])
    rules = ", ".join(dict.fromkeys(finding.rule for finding in errors))
    lines = [f"error: {report.refusal} [{rules}]"]
    for finding in errors:
        lines.append(f"  {finding.message}")
        lines += [f"    {cited}" for cited in finding.evidence]
    lines += [f"hint: {hint}" for hint in report.hints]
    return lines_text([*lines, *_alternatives_lines(report)])


def _alternatives_lines(report: Report) -> list[str]:
    if not report.alternatives:
        return []
    heading = "this works:" if len(report.alternatives) == 1 else "these work:"
    lines = [heading]
    for command in report.alternatives:
        # As comments, they do no harm if they are pasted with it.
        lines += [f"  {command}", *(f"    # {why}" for why in report.explanations.get(command, ()))]
    return lines
