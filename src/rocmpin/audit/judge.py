"""Audit one file."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from rocmpin.audit.predict import IsMain, predict
from rocmpin.errors import InputError
from rocmpin.files import TextFile
from rocmpin.lockfiles.document import Document, Selection
from rocmpin.lockfiles.reader import read_document
from rocmpin.matrix import Matrix
from rocmpin.model import Distribution, Finding, Location, Severity, Waivers
from rocmpin.releases import Release
from rocmpin.rules import check, errors_in, finding_for, waive


@dataclass(frozen=True)
class Audit:
    document: Document
    dists: Sequence[Distribution]
    findings: Sequence[Finding]
    suits: Sequence[Release] | None = None
    """With no ROCm given, the series on which nothing is wrong or in doubt."""

    @property
    def faults(self) -> tuple[int, int]:
        return len(errors_in(self.findings)), sum(finding.severity is Severity.WARNING for finding in self.findings)


@dataclass(frozen=True)
class Auditor:
    matrix: Matrix
    selection: Selection
    waivers: Waivers
    is_main: IsMain

    def audit(self, file: TextFile) -> Audit:
        document = read_document(file, self.selection)
        if not (document.requirements or document.unpinnable or document.constraints or document.header):
            raise InputError("lists no packages", file.name)
        if not document.requirements and document.constraints:
            document = replace(document, requirements=document.constraints, constraints=())
        dists = predict(self.matrix, document, self.is_main, self.waivers.without)
        # The rest cannot set off any rule, and a lock may have thousands.
        named = {
            c.name
            for rule in self.matrix.rules.values()
            for c in (*rule.when, *rule.beside, *rule.unless, rule.needs)
            if c
        }
        relevant = [dist for dist in dists if dist.name in named or self.matrix.role(dist.name)]
        suits, findings = None, self._check(document, relevant, document.target.rocm)
        if not any(self.matrix.governs(dist.name) for dist in relevant):
            severity = Severity.NOTE if document.closed and (dists or document.header) else Severity.UNKNOWN
            message = "none of JAX, PyTorch and Triton is named" + (
                "" if document.closed else ", though a dependency may bring them"
            )
            findings.append(finding_for(self.matrix, "nothing-to-judge", message, severity=severity))
        elif document.target.rocm is None:
            suits, findings = self._survey(document, relevant, findings)
        findings += [
            finding_for(
                self.matrix,
                "no-solution",
                f"no version is {dist.name}{dist.specifier}",
                packages=[dist.name],
                location=dist.location,
            )
            for dist in relevant
            if dist.specifier and dist.specifier.is_unsatisfiable()
        ]
        findings = [replace(finding, location=finding.location or Location(file.name)) for finding in findings]
        return Audit(document, dists, waive(findings, self.waivers.allow), suits)

    def _check(self, document: Document, dists: Sequence[Distribution], rocm: Release | None) -> list[Finding]:
        target = document.target if rocm == document.target.rocm else replace(document.target, rocm=rocm)
        findings = check(self.matrix, target, dists, self.waivers, closed=document.closed)
        on_lines = {dist.name: document.line_waivers.get(dist.location, frozenset()) for dist in dists if dist.location}
        return [
            waive([finding], frozenset().union(*(on_lines.get(name, ()) for name in finding.packages)))[0]
            for finding in findings
        ]

    def _survey(
        self, document: Document, dists: Sequence[Distribution], anywhere: list[Finding]
    ) -> tuple[list[Release], list[Finding]]:
        """Judge the file on every ROCm. What is wrong on all of them is reported as it is."""
        if errors_in(anywhere):
            return [], anywhere
        general = {finding.rule for finding in anywhere}
        on_each = {series: self._check(document, dists, series) for series in self.matrix.series}
        worst = {
            series: max(
                (f.severity for f in findings if f.rule not in general and not self.matrix.rules[f.rule].remedy),
                default=Severity.NOTE,
            )
            for series, findings in on_each.items()
        }
        least = min(worst.values())
        best = [series for series, severity in worst.items() if severity is least]
        if least is not Severity.ERROR:
            return best, anywhere if least is Severity.NOTE else on_each[best[-1]]
        nearest = min(best, key=lambda series: len(errors_in(on_each[series])))
        message = f"no ROCm release suits this file; the nearest is {nearest}"
        return [], [finding_for(self.matrix, "no-rocm-suits", message), *on_each[nearest]]
