"""Findings, verdicts and refusals, for people."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable

from rocmpin.cli.layout import lines_text
from rocmpin.model import Finding, Report, Severity
from rocmpin.wording import counted, join_words

_LINK = re.compile(r"https?://[^\s;,]*[^\s;,.:)]")
# Their evidence says where a build was seen, often in a thread about something else, which would explain nothing.
_CITING_ONLY_BUILDS = (
    "hip-major",
    "rocm-too-old",
    "rocm-untested",
    "gfx-missing",
    "gfx-refused",
    "python-unsupported",
    "glibc-too-old",
)


def findings_text(findings: Iterable[Finding], *, verbose: bool) -> str:
    return "\n".join(_finding_text(finding, verbose=verbose) for finding in findings)


def _finding_text(finding: Finding, *, verbose: bool) -> str:
    place = f"{finding.location}: " if finding.location else ""
    lines = [f"{place}{finding.severity}: {finding.message} [{finding.rule}]"]
    lines.append(f"  fix: {finding.fix}")
    if verbose:
        lines += [f"  {cited}" for cited in finding.evidence]
    elif finding.severity > Severity.NOTE and (link := _first_link([finding])):
        lines.append(f"  see: {link}")
    return lines_text(lines)


def _first_link(findings: Iterable[Finding]) -> str | None:
    """A finding's first evidence is for the fault itself. The rest is for the builds that have it."""
    for finding in findings:
        if finding.evidence and finding.rule not in _CITING_ONLY_BUILDS and (link := _LINK.search(finding.evidence[0])):
            return link[0]
    return None


def shown_findings(report: Report, *, notes: bool) -> list[Finding]:
    return [finding for finding in report.findings if notes or finding.severity > Severity.NOTE]


def verdict_text(report: Report) -> str:
    """Such as `found 1 error and 2 warnings`."""
    if not report.findings:
        return "ok"
    counts = Counter(finding.severity for finding in report.findings)
    tally = join_words(counted(counts[severity], str(severity)) for severity in sorted(counts, reverse=True))
    return f"ok, with {tally}" if report.severity is Severity.NOTE else f"found {tally}"


def refusal_text(report: Report, *, verbose: bool) -> str:
    """What was asked, why it cannot work, where to read more, and what to do instead."""
    from rocmpin.reasons.refusals import sdists_together

    errors = sdists_together([finding for finding in report.findings if finding.severity is Severity.ERROR])
    rules = ", ".join(dict.fromkeys(finding.rule for finding in errors))
    lines = [f"error: {report.refusal} [{rules}]"]
    for finding in errors:
        if cause := _beyond_the_headline(finding):
            lines.append(f"  {cause}")
        if verbose:
            lines += [f"    {cited}" for cited in finding.evidence]
    if not verbose and (link := _first_link(errors)):
        lines.append(f"  see: {link}")
    lines += [f"hint: {hint}" for hint in report.hints]
    return lines_text([*lines, *_alternatives_lines(report)])


def _beyond_the_headline(finding: Finding) -> str:
    """That a release has no ROCm build is the headline itself, which lacks only who asked for it."""
    from rocmpin.reasons.refusals import NoRocmBuild

    if isinstance(finding.reason, NoRocmBuild):
        return "" if finding.reason.demand.is_typed else str(finding.reason.demand)
    return finding.message


def _alternatives_lines(report: Report) -> list[str]:
    if not report.alternatives:
        return []
    heading = "this works:" if len(report.alternatives) == 1 else "these work:"
    lines = [heading]
    for command in report.alternatives:
        # As comments, they do no harm if they are pasted with it.
        lines += [f"  {command}", *(f"    # {why}" for why in report.explanations.get(command, ()))]
    return lines
