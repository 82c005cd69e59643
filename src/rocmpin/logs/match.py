"""Match an error log against the matrix's rules, and word what each match means."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from typing import NamedTuple

from rocmpin.logs.patterns import NEAR, Haystack, LogPattern, Passage, split_passages
from rocmpin.matrix import Matrix, Rule, Runtime
from rocmpin.matrix.rows import Library
from rocmpin.model import Finding, Location, Reason, Severity
from rocmpin.rules.findings import finding_for
from rocmpin.text import join_words
from rocmpin.wheels import library_stem

_SONAME = re.compile(r"lib[\w+-]{1,80}\.so(?:\.\d+){0,3}")
# What stands after or before a library that is missing. Names are found first, as a search for "lib" is quick.
_NOT_FOUND_AFTER = re.compile(r"(?i)['\"]?(?:: cannot open shared object file| => not found|: No such file)")
_NOT_FOUND_BEFORE = re.compile(r"(?i)(?:could not (?:load|open)|failed to load)[\w ]{0,30}:? ['\"]?\Z")
_LONGEST_BEFORE = 50
# How ROCm names its libraries, for those that have no row.
_ROCM_NAMES = re.compile(
    r"lib(?:(?:hip|roc)(?:blas|fft|rand|solver|sparse|tensor|rtc|tx|m|prof|decode|jpeg|alution)|amd_|hsa-|migraphx)"
)
_MAX_LIBRARIES = 50
_FAILURE = LogPattern(r"Traceback \(most recent call last\)|Error: |Segmentation fault|core dumped")

_MAX_DISTINCT_ERRORS = 100
"""How many different matches of a pattern are judged, so that a log full of errors takes no longer than another."""
_LONGEST_QUOTE = 160


class LogReading(NamedTuple):
    """What a log was found to show."""

    findings: list[Finding]
    is_explained: bool
    """Whether the cause is known. It is not if the program failed and every finding is harmless."""


def explain_log(matrix: Matrix, chunks: Iterable[str], name: str) -> LogReading:
    """Return the findings that a log shows, in the order of its lines.

    Each of the `chunks` holds whole lines, so that a log of any size is read in constant memory.
    """
    reader = _LogReader(matrix)
    for passage in split_passages(chunks):
        reader.read(passage)
    errors = reader.addon_errors.errors
    findings = list(_blame_addons(matrix, errors, name))
    for rule, match in reader.matched_rules():
        findings.append(_finding_from_log(matrix, rule, _RuleMeaning(rule, match.text), Location(name, match.line)))
    accounted_for = _missing_libraries_in(errors)
    for soname, line in reader.missing_libraries.items():
        if soname not in accounted_for:
            findings.append(_missing_library_finding(matrix, soname, Location(name, line)))
    findings.sort(key=lambda finding: finding.location or ())
    has_cause = any(finding.severity > Severity.NOTE for finding in findings)
    return LogReading(findings, is_explained=has_cause or (bool(findings) and not reader.shows_failure))


def describe_rule(matrix: Matrix, rule_id: str) -> Finding:
    """Return a finding that says what a rule means, with no log to quote."""
    rule = matrix.rules[rule_id]
    return finding_for(matrix, rule_id, _RuleMeaning(rule), packages=rule.subjects)


class _LogMatch(NamedTuple):
    line: int
    text: str


class _LogReader:
    """Notes the add-ons' errors, then the first match of each other pattern and of each missing ROCm library."""

    def __init__(self, matrix: Matrix) -> None:
        self._matrix = matrix
        self._groups = [(rule, group) for rule in matrix.rules.values() if not rule.blames for group in rule.logs]
        self._unseen = {pattern: LogPattern(pattern) for _, group in self._groups for pattern in group}
        self._line = 1
        self._matches: dict[str, _LogMatch] = {}
        self.addon_errors = _AddonErrorFinder(rule for rule in matrix.rules.values() if rule.blames)
        self.missing_libraries: dict[str, int] = {}
        self.shows_failure = False

    def read(self, passage: Passage) -> None:
        self._line = passage.first_line
        haystack = Haystack(passage.text)
        chunk = self.addon_errors.extract(passage, haystack)
        for written, pattern in list(self._unseen.items()):
            if pattern.may_be_in(haystack) and (found := pattern.search(chunk)):
                self._matches[written] = _LogMatch(self._line_of(found), found[0])
                del self._unseen[written]
        self._note_missing_libraries(chunk)
        if not self.shows_failure and _FAILURE.may_be_in(haystack):
            self.shows_failure = _FAILURE.search(chunk) is not None

    def _note_missing_libraries(self, chunk: str) -> None:
        for found in _SONAME.finditer(chunk):
            soname = found[0]
            is_new = soname not in self.missing_libraries and len(self.missing_libraries) < _MAX_LIBRARIES
            if is_new and _is_rocm_library(self._matrix, soname) and _is_reported_missing(found):
                self.missing_libraries[soname] = self._line_of(found)

    def _line_of(self, found: re.Match[str]) -> int:
        return self._line + found.string.count("\n", 0, found.start())

    def matched_rules(self) -> Iterator[tuple[Rule, _LogMatch]]:
        """Yield each rule that matched, once, with the match of its first pattern.

        A group of patterns counts only when all of it has been seen, and then it beats its first pattern alone.
        """
        seen = [(rule, group) for rule, group in self._groups if all(pattern in self._matches for pattern in group)]
        narrowed = {group[0] for _, group in seen if len(group) > 1}
        reported: set[str] = set()
        for rule, group in seen:
            if rule.id not in reported and (len(group) > 1 or group[0] not in narrowed):
                reported.add(rule.id)
                yield rule, self._matches[group[0]]


def _blame_addons(matrix: Matrix, errors: Sequence[_AddonError], name: str) -> Iterator[Finding]:
    """Yield a finding for each rule at its first error. It also says whose library the add-on could not find."""
    for rule_id in dict.fromkeys(error.rule.id for error in errors):
        own = [error for error in errors if error.rule.id == rule_id]
        rule, line, text = own[0]
        libraries = filter(None, (_library_reason(matrix, soname) for soname in _missing_libraries_in(own)))
        reason = _AddonFault(_RuleMeaning(rule, text), None if rule.harmless else next(libraries, None))
        yield _finding_from_log(matrix, rule, reason, Location(name, line))


def _finding_from_log(matrix: Matrix, rule: Rule, reason: Reason, location: Location) -> Finding:
    # A note is a risk, and this one has come true.
    severity = Severity.NOTE if rule.harmless else max(rule.severity, Severity.WARNING)
    return finding_for(matrix, rule.id, reason, packages=rule.subjects, severity=severity, location=location)


def _missing_libraries_in(errors: Iterable[_AddonError]) -> list[str]:
    return [found[0] for error in errors for found in _SONAME.finditer(error.text) if _is_reported_missing(found)]


def _is_reported_missing(soname: re.Match[str]) -> bool:
    log, (start, end) = soname.string, soname.span()
    return bool(
        _NOT_FOUND_AFTER.match(log, end) or _NOT_FOUND_BEFORE.search(log, max(start - _LONGEST_BEFORE, 0), start)
    )


def _is_rocm_library(matrix: Matrix, soname: str) -> bool:
    return matrix.is_rocm_library(soname) or _ROCM_NAMES.match(soname) is not None


def _library_reason(matrix: Matrix, soname: str) -> Reason | None:
    """Return what is known of a missing library, if it is ROCm's or another GPU vendor's."""
    if platform := matrix.platform_of(soname):
        return _ForeignLibraryNotFound(soname, platform.name)
    return _LibraryNotFound(soname, _rows_for(matrix, soname)) if _is_rocm_library(matrix, soname) else None


def _rows_for(matrix: Matrix, soname: str) -> tuple[Library, ...]:
    """Return the library's own row, or else the rows of its other versions."""
    versions = [row for row in matrix.libraries.values() if library_stem(row.soname) == library_stem(soname)]
    return tuple([row for row in versions if row.soname == soname] or versions)


def _missing_library_finding(matrix: Matrix, soname: str, location: Location) -> Finding:
    rows = _rows_for(matrix, soname)
    linkers = _packages_linking(matrix, soname)
    return finding_for(
        matrix,
        "soname-missing",
        _LibraryNotFound(soname, rows, linkers),
        packages=linkers,
        evidence=[row.evidence for row in rows],
        location=location,
    )


def _packages_linking(matrix: Matrix, soname: str) -> tuple[str, ...]:
    builds = [build for role in matrix.roles.values() if role.gpu_code for build in matrix.builds_in(role)]
    linking = [build for build in builds if build.row.runtime is Runtime.HOST and soname in build.row.sonames]
    return tuple(dict.fromkeys(build.name for build in linking))


# Errors that belong to an add-on


class _AddonError(NamedTuple):
    """An error in a log that one of an add-on's rules accounts for."""

    rule: Rule
    line: int
    text: str


class _AddonSignature(NamedTuple):
    """An add-on's rule, with what tells its error from the same error in another package."""

    rule: Rule
    signs: Sequence[LogPattern]
    """The patterns that must match near the error for it to be this rule's."""

    def distance_from(self, error: re.Match[str]) -> int | None:
        """Return the distance from the error to the farthest sign, or None if a sign is not near it."""
        distances = [_distance(sign, error) for sign in self.signs]
        return None if None in distances else max(filter(None, distances), default=0)


def _distance(sign: LogPattern, error: re.Match[str]) -> int | None:
    """Return how far a sign is from an error, or None if it is not near.

    A traceback comes before its error, so any sign before the error is nearer than one after it.
    """
    log = error.string
    if before := [found.end() for found in sign.finditer(log, max(error.start() - NEAR, 0), error.end())]:
        return max(error.start() - before[-1], 0)
    after = sign.search(log, error.end(), error.end() + NEAR)
    return NEAR + after.start() - error.end() if after else None


class _AddonErrorFinder:
    """Finds the add-ons' errors. They are taken out first, so that no general rule explains them as well."""

    def __init__(self, rules: Iterable[Rule]) -> None:
        self._signatures: dict[LogPattern, list[_AddonSignature]] = {}
        pattern_for = cache(LogPattern)  # rules that state the same error compete for it
        for rule in rules:
            for group in rule.logs:
                error, *signs = map(pattern_for, group)
                self._signatures.setdefault(error, []).append(_AddonSignature(rule, signs))
        self._judged: dict[LogPattern, dict[str, _AddonError | None]] = {error: {} for error in self._signatures}

    @property
    def errors(self) -> list[_AddonError]:
        errors = [error for by_text in self._judged.values() for error in by_text.values() if error]
        return sorted(errors, key=lambda error: error.line)

    def extract(self, passage: Passage, haystack: Haystack) -> str:
        """Note the add-ons' errors, and return the rest of the passage with its lines where they were."""
        taken = [
            found.span()
            for pattern in self._signatures
            if pattern.may_be_in(haystack)
            for found in pattern.finditer(passage.text, passage.start, passage.end)
            if self._attribute(pattern, found, passage)
        ]
        return passage.without(taken)

    def _attribute(self, pattern: LogPattern, error: re.Match[str], passage: Passage) -> _AddonError | None:
        """Attribute an error to an add-on, if one fits. Every rank of a job prints it, and it is judged once."""
        judged = self._judged[pattern]
        if error[0] not in judged and len(judged) < _MAX_DISTINCT_ERRORS:
            rule = self._nearest_rule(pattern, error)
            judged[error[0]] = _AddonError(rule, passage.line_at(error.start()), error[0]) if rule else None
        return judged.get(error[0])

    def _nearest_rule(self, pattern: LogPattern, error: re.Match[str]) -> Rule | None:
        """Return the rule whose signs are nearest to the error.

        Where one add-on imports another, the traceback names both, and the one at fault last.
        """
        near = [
            (distance, signature.rule)
            for signature in self._signatures[pattern]
            if (distance := signature.distance_from(error)) is not None
        ]
        return min(near, key=lambda pair: pair[0])[1] if near else None


# Reasons: the wording of what a log shows


class _RuleMeaning(NamedTuple):
    """A rule's summary, with the text of the log that matched it."""

    rule: Rule
    log_says: str | None = None

    def describe(self, subject: str) -> str:
        rule, scope = self.rule, ""
        if rule.when:
            bound = f" needs {rule.needs}" if rule.needs else ""
            scope = f"{join_words(rule.when, 'or')}{bound}: "
        quote = "" if self.log_says is None else f" (the log says: {self.log_says[:_LONGEST_QUOTE]})"
        return f"{scope}{rule.summary}{quote}"


class _AddonFault(NamedTuple):
    """An add-on's error, with the library behind it."""

    meaning: _RuleMeaning
    library: Reason | None
    """What is known of the library that it could not find, if the log names one."""

    def describe(self, subject: str) -> str:
        return ". ".join(part.describe(subject) for part in (self.meaning, self.library) if part)


class _ForeignLibraryNotFound(NamedTuple):
    """A missing library that shows a build to be for another vendor's GPUs."""

    soname: str
    platform: str

    def describe(self, subject: str) -> str:
        return f"It needs {self.soname}, so this build of it is for {self.platform}"


class _LibraryNotFound(NamedTuple):
    """A missing ROCm library, with the releases that have it."""

    soname: str
    rows: tuple[Library, ...]
    """The library's own row, or else those of its other versions."""
    linked_by: tuple[str, ...] = ()

    def describe(self, subject: str) -> str:
        linkers = f". Builds of {join_words(self.linked_by)} link it" if self.linked_by else ""
        return f"{self.soname} was not found. {self._describe_presence()}{self._describe_absence()}{linkers}"

    def _describe_presence(self) -> str:
        if not self.rows:
            return "It is a ROCm library that rocmpin does not know"
        if self.rows[0].soname == self.soname and self.rows[0].present:
            return f"It comes with ROCm {self.rows[0].present}"
        homes = [f"{row.soname} comes with ROCm {row.present}" for row in self.rows if row.present]
        return join_words(homes) or "No ROCm release is known to have it"

    def _describe_absence(self) -> str:
        for row in self.rows:
            if row.soname == self.soname and row.absent:
                return f", and not with ROCm {row.absent}" if row.present else f"; ROCm {row.absent} lacks it"
        return ""

    @property
    def fix(self) -> str:
        return (
            "run `rocmpin doctor`. If your ROCm has the library, start the program with `rocmpin run`; "
            "if not, `rocmpin install` takes builds for the ROCm that you have"
        )
