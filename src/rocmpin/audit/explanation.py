"""`explain`: from an error log, or from a rule's id, to causes and fixes."""

from __future__ import annotations

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from rocmpin.audit.logfile import log_name, read_log
from rocmpin.errors import InputError
from rocmpin.matrix import Matrix
from rocmpin.model import Report, Severity
from rocmpin.plan.config import names_among
from rocmpin.rules.logs import describe_rule, explain_log


@dataclass(frozen=True, kw_only=True)
class ExplainReport(Report):
    """A finding for each cause that a log shows, or one note that describes a rule."""

    rule_severity: Severity | None = None
    """How grave the rule is when it applies. None for a log."""
    is_explained: bool = True
    """False for a log whose cause was not found."""

    @property
    def severity(self) -> Severity:
        """A log that nothing explains has not been shown to be fine."""
        return super().severity if self.is_explained else Severity.UNKNOWN

    def _details(self) -> dict[str, Any]:
        return {} if self.rule_severity is None else {"severity": str(self.rule_severity)}


def causes_in_log(matrix: Matrix, path: str | Path) -> ExplainReport:
    reading = explain_log(matrix, read_log(path), log_name(path))
    return ExplainReport(findings=tuple(reading.findings), is_explained=reading.is_explained)


def meaning_of_rule(matrix: Matrix, typed: str) -> ExplainReport:
    """`typed` is what the user gave, which names no file that exists."""
    if _is_meant_as_a_path(typed):
        raise InputError("cannot be read: No such file or directory", typed)
    # An id may be pasted with its brackets from a finding, or typed as words.
    spelled = typed.strip("[]").replace(" ", "-").replace(",", "-")
    (rule_id,) = names_among([spelled], matrix.rules, "file or a rule")
    finding = describe_rule(matrix, rule_id)
    # Asking about a rule is no fault, so the finding must not fail the command.
    return ExplainReport(findings=(replace(finding, severity=Severity.NOTE),), rule_severity=finding.severity)


def _is_meant_as_a_path(typed: str) -> bool:
    """A rule's id may hold a version's dot, so only an ending of letters counts as a file's."""
    has_file_ending = Path(typed).suffix[1:].isalpha()
    is_blank = not typed.strip("[], ")
    return os.sep in typed or has_file_ending or is_blank
