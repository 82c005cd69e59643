"""The results of `matrix rules`, `check`, `verify` and `draft`."""

from __future__ import annotations

import datetime
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from rocmpin.logs.match import describe_rule
from rocmpin.matrix import Matrix, MatrixError
from rocmpin.model import Report, Severity
from rocmpin.rules import finding_for


class RuleSummary(NamedTuple):
    """One line of `matrix rules`."""

    id: str
    severity: Severity
    summary: str
    evidence: str
    """The kind of its evidence, such as `measured`."""


@dataclass(frozen=True, kw_only=True)
class RulesReport(Report):
    rules: tuple[RuleSummary, ...]

    @classmethod
    def of(cls, matrix: Matrix) -> RulesReport:
        summaries = (
            RuleSummary(rule.id, rule.severity, describe_rule(matrix, rule.id).message, rule.evidence.kind)
            for rule in matrix.rules.values()
        )
        return cls(rules=tuple(sorted(summaries)))

    def _details(self) -> dict[str, Any]:
        return {"rules": [rule._asdict() | {"severity": str(rule.severity)} for rule in self.rules]}


@dataclass(frozen=True, kw_only=True)
class MatrixCheckReport(Report):
    """The result of `matrix check`. A matrix with faults does not load, so its report has only `findings`."""

    matrix_date: datetime.date | None = None
    row_counts: Mapping[str, int] = field(default_factory=dict)

    @classmethod
    def of_sound(cls, matrix: Matrix) -> MatrixCheckReport:
        counts = {
            "ROCm series": len(matrix.series),
            "builds": len(matrix.build_rows),
            "sets": len(matrix.sets),
            "rules": len(matrix.rules),
        }
        return cls(matrix_date=matrix.date, row_counts=counts)

    @classmethod
    def of_faulty(cls, error: MatrixError, shipped: Matrix) -> MatrixCheckReport:
        """Report each fault as a finding. The shipped matrix lends the rule that they are reported under."""
        findings = (finding_for(shipped, "matrix-fault", fault, location=place) for place, fault in error.faults)
        return cls(findings=tuple(findings))

    def _details(self) -> dict[str, Any]:
        if self.matrix_date is None:
            return {}
        return {"date": str(self.matrix_date), "rows": dict(self.row_counts)}


@dataclass(frozen=True, kw_only=True)
class VerifyReport(Report):
    compared: int
    """The number of builds whose sources answered."""

    def _details(self) -> dict[str, Any]:
        return {"compared": self.compared}


@dataclass(frozen=True, kw_only=True)
class DraftReport(Report):
    """The result of `matrix draft`.

    `text` has the rows as TOML, and `packages` the wheels, if they were drafted from files.
    """

    def _details(self) -> dict[str, Any]:
        return {"rows": self.text}
