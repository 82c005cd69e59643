"""From what the checks report to findings: merged, worded, given their rule's defaults, and waived."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from rocmpin.matrix import Evidence, Matrix, Profile
from rocmpin.matrix.rows import Indirect
from rocmpin.model import Finding, Location, Reason, Severity
from rocmpin.wording import join_words


class Violation(NamedTuple):
    """One package's breach of one rule. What it leaves unsaid comes from the rule's row."""

    rule: str
    subject: Profile | None
    reason: Reason
    others: Sequence[Profile | str | None] = ()
    """The other parties: a package that is there, or the name of one that is not."""
    severity: Severity | None = None
    evidence: Sequence[Evidence | str] = ()

    def says_the_same_as(self, other: Violation) -> bool:
        same_kind = (self.rule, self.severity, type(self.reason)) == (other.rule, other.severity, type(other.reason))
        return same_kind and self.reason == other.reason


def findings_from(matrix: Matrix, violations: Iterable[Violation]) -> list[Finding]:
    """One finding for each distinct reason, so that a plugin's two halves are not told of twice."""
    groups: list[list[Violation]] = []
    for violation in _eased_where_indirect(matrix, violations):
        for group in groups:
            if group[0].says_the_same_as(violation):
                group.append(violation)
                break
        else:
            groups.append([violation])
    return [_merged(matrix, group) for group in groups]


def _eased_where_indirect(matrix: Matrix, violations: Iterable[Violation]) -> Iterator[Violation]:
    """A library may bring a package that the user's own code never reaches."""
    for violation in violations:
        indirect = matrix.rules[violation.rule].indirect
        if indirect is None or violation.subject is None or violation.subject.dist.requested:
            yield violation
        elif indirect is Indirect.WARNING:
            yield violation._replace(severity=Severity.WARNING)


def _merged(matrix: Matrix, group: Sequence[Violation]) -> Finding:
    subjects: list[Profile] = []
    others: list[Profile | str] = []
    for violation in group:
        if violation.subject and violation.subject not in subjects:
            subjects.append(violation.subject)
        others += filter(None, violation.others)
    parties = [*subjects, *others]
    return finding_for(
        matrix,
        group[0].rule,
        group[0].reason,
        subject=join_words(subjects),
        packages=[*map(_name_of, parties), *_askers_of(subjects)],
        severity=group[0].severity,
        evidence=[cited for violation in group for cited in violation.evidence],
        location=_first_location(parties),
    )


def _name_of(party: Profile | str) -> str:
    return party if isinstance(party, str) else party.name


def _askers_of(subjects: Iterable[Profile]) -> list[str]:
    """A package that no line of the file names can be changed only through the one that brings it."""
    return [name for subject in subjects if subject.dist.implied for name in subject.dist.via]


def _first_location(parties: Iterable[Profile | str]) -> Location | None:
    for party in parties:
        if isinstance(party, Profile) and party.dist.location:
            return party.dist.location
    return None


def finding_for(
    matrix: Matrix,
    rule_id: str,
    why: Reason | str,
    *,
    subject: str = "",
    packages: Iterable[str] = (),
    severity: Severity | None = None,
    fix: str = "",
    evidence: Iterable[Evidence | str] = (),
    location: Location | None = None,
) -> Finding:
    """A finding whose severity, fix and evidence default to those of its rule.

    A remark on the host or on a command's own work, which no code acts on, may be a plain text.
    """
    rule = matrix.rules[rule_id]
    message, reason = (why, None) if isinstance(why, str) else (why.describe(subject), why)
    return Finding(
        rule_id,
        rule.severity if severity is None else severity,
        message,
        tuple(dict.fromkeys(packages)),
        fix or getattr(reason, "fix", "") or rule.fix,
        tuple(dict.fromkeys(map(str, evidence))) or (str(rule.evidence),),
        location,
        reason,
    )


def waive(findings: Iterable[Finding], allowed: frozenset[str]) -> list[Finding]:
    """Turn the allowed findings into notes, and put the worst first."""
    kept = []
    for finding in findings:
        if finding.rule in allowed and finding.severity > Severity.NOTE:
            finding = replace(finding, severity=Severity.NOTE, message=f"{finding.message} (allowed)")
        kept.append(finding)
    return sorted(kept, key=lambda finding: -finding.severity)


def errors_in(findings: Iterable[Finding]) -> list[Finding]:
    return [finding for finding in findings if finding.severity is Severity.ERROR]
