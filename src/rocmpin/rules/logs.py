"""From the lines of an error log to the rules that explain it."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from rocmpin.elf import library_stem
from rocmpin.matrix import Matrix, Rule, Runtime
from rocmpin.model import Finding, Location, Severity
from rocmpin.reasons.logs import LibraryNotFound, RuleMeaning
from rocmpin.rules.findings import finding_for

_ESCAPES = re.compile(r"\x1b\[[0-9;?]*[ -/]*[@-~]")
_SONAME = r"(lib[\w+-]{1,80}\.so(?:\.\d+){0,3})"
_MISSING_LIBRARY = re.compile(
    rf"{_SONAME}['\"]?(?:: cannot open shared object file| => not found|: No such file)"
    rf"|(?:could not (?:load|open)|failed to load)[\w ]{{0,30}}:? ['\"]?{_SONAME}",
    re.IGNORECASE,
)
# How ROCm names its libraries, for those that have no row.
_ROCM_NAMES = re.compile(
    r"lib(?:(?:hip|roc)(?:blas|fft|rand|solver|sparse|tensor|rtc|tx|m|prof|decode|jpeg|alution)|amd_|hsa-)"
)
_MOST_LIBRARIES = 50


class _Sighting(NamedTuple):
    line: int
    text: str


class _LogReader:
    """Notes the first sighting of each of the rules' patterns, and of each ROCm library that was not found."""

    def __init__(self, matrix: Matrix) -> None:
        self._matrix = matrix
        patterns = (pattern for rule in matrix.rules.values() for group in rule.logs for pattern in group)
        self._unseen = {pattern: re.compile(pattern) for pattern in patterns}
        self._line = 1
        self.sightings: dict[str, _Sighting] = {}
        self.missing_libraries: dict[str, int] = {}

    def read(self, chunk: str) -> None:
        if "\x1b" in chunk:
            chunk = _ESCAPES.sub("", chunk)
        for pattern, compiled in list(self._unseen.items()):
            if found := compiled.search(chunk):
                self.sightings[pattern] = _Sighting(self._line_of(found), found[0])
                del self._unseen[pattern]
        if ".so" in chunk:
            self._note_missing_libraries(chunk)
        self._line += chunk.count("\n")

    def _note_missing_libraries(self, chunk: str) -> None:
        for found in _MISSING_LIBRARY.finditer(chunk):
            soname = found[1] or found[2]
            is_new = soname not in self.missing_libraries and len(self.missing_libraries) < _MOST_LIBRARIES
            if is_new and (self._matrix.is_rocm_library(soname) or _ROCM_NAMES.match(soname)):
                self.missing_libraries[soname] = self._line_of(found)

    def _line_of(self, found: re.Match[str]) -> int:
        return self._line + found.string.count("\n", 0, found.start())

    def sighting_of(self, rule: Rule) -> _Sighting | None:
        """A group of patterns counts only when all of it has been seen."""
        for group in rule.logs:
            if all(pattern in self.sightings for pattern in group):
                return self.sightings[group[0]]
        return None


def explain_log(matrix: Matrix, chunks: Iterable[str], name: str) -> list[Finding]:
    """`chunks` are runs of whole lines, so that a log of any size is read in constant memory."""
    reader = _LogReader(matrix)
    for chunk in chunks:
        reader.read(chunk)
    findings = list(_rules_sighted(matrix, reader, name))
    for soname, line in reader.missing_libraries.items():
        findings.append(_trace_library(matrix, soname, Location(name, line)))
    return sorted(findings, key=lambda finding: finding.location or ())


def _rules_sighted(matrix: Matrix, reader: _LogReader, name: str) -> Iterator[Finding]:
    for rule in matrix.rules.values():
        if sighting := reader.sighting_of(rule):
            yield finding_for(
                matrix,
                rule.id,
                RuleMeaning(rule, sighting.text),
                packages=[condition.name for condition in rule.when],
                severity=max(rule.severity, Severity.WARNING),  # a note is a risk, and this one has come true
                location=Location(name, sighting.line),
            )


def describe_rule(matrix: Matrix, rule_id: str) -> Finding:
    rule = matrix.rules[rule_id]
    return finding_for(matrix, rule_id, RuleMeaning(rule), packages=[condition.name for condition in rule.when])


def _trace_library(matrix: Matrix, soname: str, location: Location) -> Finding:
    versions = [row for row in matrix.libraries.values() if library_stem(row.soname) == library_stem(soname)]
    rows = [row for row in versions if row.soname == soname] or versions
    linkers = _packages_linking(matrix, soname)
    return finding_for(
        matrix,
        "soname-missing",
        LibraryNotFound(soname, tuple(rows), linkers),
        packages=linkers,
        evidence=[row.evidence for row in rows],
        location=location,
    )


def _packages_linking(matrix: Matrix, soname: str) -> tuple[str, ...]:
    builds = [build for role in matrix.roles.values() if role.gpu_code for build in matrix.builds_in(role)]
    linking = [build for build in builds if build.row.runtime is Runtime.HOST and soname in build.row.sonames]
    return tuple(dict.fromkeys(build.name for build in linking))
