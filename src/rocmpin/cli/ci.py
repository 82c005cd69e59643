"""Findings for CI: SARIF 2.1.0, and GitHub's workflow commands."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any
from urllib.parse import quote

from rocmpin import __version__
from rocmpin.matrix import Matrix, Rule
from rocmpin.model import Finding, Location, Report, Severity

_SARIF_LEVELS = {Severity.ERROR: "error", Severity.WARNING: "warning", Severity.UNKNOWN: "note", Severity.NOTE: "note"}
_GITHUB_LEVELS = {Severity.ERROR: "error", Severity.WARNING: "warning", Severity.UNKNOWN: "notice"}


def sarif(report: Report, matrix: Matrix) -> dict[str, Any]:
    """Return the findings as a SARIF log."""
    examples = {finding.rule: finding for finding in report.findings}
    rules = [_sarif_rule(example, matrix.rules.get(rule)) for rule, example in examples.items()]
    results = [_sarif_result(finding, list(examples).index(finding.rule)) for finding in report.findings]
    return {
        "$schema": "https://json.schemastore.org/sarif-2.1.0.json",
        "version": "2.1.0",
        "runs": [{"tool": {"driver": {"name": "rocmpin", "version": __version__, "rules": rules}}, "results": results}],
    }


def _sarif_rule(example: Finding, row: Rule | None) -> dict[str, Any]:
    """Describe a rule. A rule from one file's own overlay has no row here, so its finding speaks for it."""
    summary, fix = (row.summary, row.fix) if row else (example.message, example.fix)
    return {
        "id": example.rule,
        "shortDescription": {"text": summary},
        "fullDescription": {"text": f"{summary}. Fix: {fix}."},
        "help": {"text": f"{fix}. `rocmpin explain {example.rule}` says more."},
        "defaultConfiguration": {"level": _SARIF_LEVELS[row.severity if row else example.severity]},
    }


def _sarif_result(finding: Finding, rule_index: int) -> dict[str, Any]:
    return {
        "ruleId": finding.rule,
        "ruleIndex": rule_index,
        "level": _SARIF_LEVELS[finding.severity],
        "message": {"text": _message(finding)},
        "locations": [{"physicalLocation": _sarif_place(finding.location)}] if finding.location else [],
        "properties": {"packages": list(finding.packages), "severity": str(finding.severity)},
    }


def _sarif_place(location: Location) -> dict[str, Any]:
    path = _relative(location)
    uri = path.as_uri() if path.is_absolute() else quote(os.fsencode(path.as_posix()))
    return {"artifactLocation": {"uri": uri}, "region": {"startLine": location.line or 1}}


def github(report: Report) -> str:
    """Return a workflow command that annotates each finding but the notes."""
    return "\n".join(_annotation(finding) for finding in report.findings if finding.severity in _GITHUB_LEVELS)


def _annotation(finding: Finding) -> str:
    properties = {}
    if finding.location:
        properties["file"] = _relative(finding.location).as_posix()
        properties["line"] = str(finding.location.line or 1)
    properties["title"] = f"rocmpin {finding.rule}"
    listed = ",".join(f"{key}={_escape_property(value)}" for key, value in properties.items())
    return f"::{_GITHUB_LEVELS[finding.severity]} {listed}::{_escape(_message(finding))}"


def _escape_property(value: str) -> str:
    """Escape the value of a workflow command's property, which a colon or a comma would end."""
    return _escape(value).replace(":", "%3A").replace(",", "%2C")


def _escape(text: str) -> str:
    return text.replace("%", "%25").replace("\r", "%0D").replace("\n", "%0A")


def _message(finding: Finding) -> str:
    return "\n".join([finding.message, *finding.evidence, f"fix: {finding.fix}"])


def _relative(location: Location) -> Path:
    """Return a file's path from the working directory.

    CI runs at the repository's root, from which code hosts match paths.
    """
    path = Path(os.path.abspath(location.file))
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
