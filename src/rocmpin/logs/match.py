"""From the lines of an error log to the rules that explain it."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from typing import NamedTuple

from rocmpin.logs.patterns import NEAR, Haystack, LogPattern, Passage, passages_of
from rocmpin.matrix import Matrix, Rule, Runtime
from rocmpin.matrix.rows import Library
from rocmpin.model import Finding, Location, Reason, Severity
from rocmpin.rules.findings import finding_for
from rocmpin.text import join_words
from rocmpin.wheels import library_stem

_SONAME = re.compile(r"lib[\w+-]{1,80}\.so(?:\.\d+){0,3}")
# What stands after or before a library that is missing. Names are found first, as a search for "lib" is quick.
_MISSED_AFTER = re.compile(r"(?i)['\"]?(?:: cannot open shared object file| => not found|: No such file)")
_MISSED_BEFORE = re.compile(r"(?i)(?:could not (?:load|open)|failed to load)[\w ]{0,30}:? ['\"]?\Z")
_LONGEST_BEFORE = 50
# How ROCm names its libraries, for those that have no row.
_ROCM_NAMES = re.compile(
    r"lib(?:(?:hip|roc)(?:blas|fft|rand|solver|sparse|tensor|rtc|tx|m|prof|decode|jpeg|alution)|amd_|hsa-|migraphx)"
)
_MOST_LIBRARIES = 50
_FAILURE = LogPattern(r"Traceback \(most recent call last\)|Error: |Segmentation fault|core dumped")


class LogReading(NamedTuple):
    findings: list[Finding]
    is_explained: bool
    """False if nothing in it is known, or if the program failed and all that is known is harmless."""


class _Sighting(NamedTuple):
    line: int
    text: str


class _LogReader:
    """Notes the add-ons' errors, then the first sighting of each other pattern and of each missing ROCm library."""

    def __init__(self, matrix: Matrix) -> None:
        self._matrix = matrix
        self._groups = [(rule, group) for rule in matrix.rules.values() if not rule.blames for group in rule.logs]
        self._unseen = {pattern: LogPattern(pattern) for _, group in self._groups for pattern in group}
        self._line = 1
        self._sightings: dict[str, _Sighting] = {}
        self.addon_errors = AddonErrors(rule for rule in matrix.rules.values() if rule.blames)
        self.missing_libraries: dict[str, int] = {}
        self.shows_failure = False

    def read(self, passage: Passage) -> None:
        self._line = passage.first_line
        haystack = Haystack(passage.text)
        chunk = self.addon_errors.take_from(passage, haystack)
        for written, pattern in list(self._unseen.items()):
            if pattern.may_be_in(haystack) and (found := pattern.search(chunk)):
                self._sightings[written] = _Sighting(self._line_of(found), found[0])
                del self._unseen[written]
        self._note_missing_libraries(chunk)
        if not self.shows_failure and _FAILURE.may_be_in(haystack):
            self.shows_failure = _FAILURE.search(chunk) is not None

    def _note_missing_libraries(self, chunk: str) -> None:
        for found in _SONAME.finditer(chunk):
            soname = found[0]
            is_new = soname not in self.missing_libraries and len(self.missing_libraries) < _MOST_LIBRARIES
            if is_new and _is_of_rocm(self._matrix, soname) and _is_missed(found):
                self.missing_libraries[soname] = self._line_of(found)

    def _line_of(self, found: re.Match[str]) -> int:
        return self._line + found.string.count("\n", 0, found.start())

    def rules_sighted(self) -> Iterator[tuple[Rule, _Sighting]]:
        """A group of patterns counts only when all of it has been seen, and then it beats its first pattern alone."""
        seen = [(rule, group) for rule, group in self._groups if all(pattern in self._sightings for pattern in group)]
        narrowed = {group[0] for _, group in seen if len(group) > 1}
        told: set[str] = set()
        for rule, group in seen:
            if rule.id not in told and (len(group) > 1 or group[0] not in narrowed):
                told.add(rule.id)
                yield rule, self._sightings[group[0]]


def explain_log(matrix: Matrix, chunks: Iterable[str], name: str) -> LogReading:
    """`chunks` are runs of whole lines, so that a log of any size is read in constant memory."""
    reader = _LogReader(matrix)
    for passage in passages_of(chunks):
        reader.read(passage)
    claims = reader.addon_errors.claims
    findings = list(_blame_addons(matrix, claims, name))
    for rule, sighting in reader.rules_sighted():
        findings.append(_sighted(matrix, rule, RuleMeaning(rule, sighting.text), Location(name, sighting.line)))
    accounted_for = _libraries_missed_in(claims)
    for soname, line in reader.missing_libraries.items():
        if soname not in accounted_for:
            findings.append(_trace_library(matrix, soname, Location(name, line)))
    findings.sort(key=lambda finding: finding.location or ())
    has_cause = any(finding.severity > Severity.NOTE for finding in findings)
    return LogReading(findings, is_explained=has_cause or (bool(findings) and not reader.shows_failure))


def _blame_addons(matrix: Matrix, claims: Sequence[Claim], name: str) -> Iterator[Finding]:
    """One finding for each rule, at its first error, which also says whose library the add-on missed."""
    for rule_id in dict.fromkeys(claim.rule.id for claim in claims):
        own = [claim for claim in claims if claim.rule.id == rule_id]
        rule, line, text = own[0]
        libraries = filter(None, (_whose_library(matrix, soname) for soname in _libraries_missed_in(own)))
        reason = AddonFault(RuleMeaning(rule, text), None if rule.harmless else next(libraries, None))
        yield _sighted(matrix, rule, reason, Location(name, line))


def _sighted(matrix: Matrix, rule: Rule, reason: Reason, location: Location) -> Finding:
    # A note is a risk, and this one has come true.
    severity = Severity.NOTE if rule.harmless else max(rule.severity, Severity.WARNING)
    return finding_for(matrix, rule.id, reason, packages=_packages_of(rule), severity=severity, location=location)


def _packages_of(rule: Rule) -> list[str]:
    return [*rule.blames, *(condition.name for condition in rule.when)]


def describe_rule(matrix: Matrix, rule_id: str) -> Finding:
    rule = matrix.rules[rule_id]
    return finding_for(matrix, rule_id, RuleMeaning(rule), packages=_packages_of(rule))


def _libraries_missed_in(claims: Iterable[Claim]) -> list[str]:
    return [found[0] for claim in claims for found in _SONAME.finditer(claim.text) if _is_missed(found)]


def _is_missed(soname: re.Match[str]) -> bool:
    log, (start, end) = soname.string, soname.span()
    return bool(_MISSED_AFTER.match(log, end) or _MISSED_BEFORE.search(log, max(start - _LONGEST_BEFORE, 0), start))


def _is_of_rocm(matrix: Matrix, soname: str) -> bool:
    return matrix.is_rocm_library(soname) or _ROCM_NAMES.match(soname) is not None


def _whose_library(matrix: Matrix, soname: str) -> Reason | None:
    if platform := matrix.platform_of(soname):
        return ForeignLibraryNotFound(soname, platform.name)
    return LibraryNotFound(soname, _rows_for(matrix, soname)) if _is_of_rocm(matrix, soname) else None


def _rows_for(matrix: Matrix, soname: str) -> tuple[Library, ...]:
    versions = [row for row in matrix.libraries.values() if library_stem(row.soname) == library_stem(soname)]
    return tuple([row for row in versions if row.soname == soname] or versions)


def _trace_library(matrix: Matrix, soname: str, location: Location) -> Finding:
    rows = _rows_for(matrix, soname)
    linkers = _packages_linking(matrix, soname)
    return finding_for(
        matrix,
        "soname-missing",
        LibraryNotFound(soname, rows, linkers),
        packages=linkers,
        evidence=[row.evidence for row in rows],
        location=location,
    )


def _packages_linking(matrix: Matrix, soname: str) -> tuple[str, ...]:
    builds = [build for role in matrix.roles.values() if role.gpu_code for build in matrix.builds_in(role)]
    linking = [build for build in builds if build.row.runtime is Runtime.HOST and soname in build.row.sonames]
    return tuple(dict.fromkeys(build.name for build in linking))


# The errors in a log that are an add-on's. They are read first, so that no general rule explains them as well.


_MOST_DISTINCT = 100
"""Of one pattern's matches, the rest go unread, so that a log that is all errors takes no longer than another."""


class Claim(NamedTuple):
    """An error that is an add-on's."""

    rule: Rule
    line: int
    text: str


class _Claimant(NamedTuple):
    rule: Rule
    signs: Sequence[LogPattern]
    """What must stand near the error for it to be this rule's."""

    def distance_from(self, error: re.Match[str]) -> int | None:
        """Of its farthest sign. None if one is not near."""
        distances = [_distance(sign, error) for sign in self.signs]
        return None if None in distances else max(filter(None, distances), default=0)


def _distance(sign: LogPattern, error: re.Match[str]) -> int | None:
    """A traceback comes before its error, so any sign before the error is nearer than one after it."""
    log = error.string
    if before := [found.end() for found in sign.finditer(log, max(error.start() - NEAR, 0), error.end())]:
        return max(error.start() - before[-1], 0)
    after = sign.search(log, error.end(), error.end() + NEAR)
    return NEAR + after.start() - error.end() if after else None


class AddonErrors:
    def __init__(self, rules: Iterable[Rule]) -> None:
        self._claimants: dict[LogPattern, list[_Claimant]] = {}
        pattern_for = cache(LogPattern)  # rules that state the same error compete for it
        for rule in rules:
            for group in rule.logs:
                error, *signs = map(pattern_for, group)
                self._claimants.setdefault(error, []).append(_Claimant(rule, signs))
        self._judged: dict[LogPattern, dict[str, Claim | None]] = {error: {} for error in self._claimants}

    @property
    def claims(self) -> list[Claim]:
        claims = [claim for by_text in self._judged.values() for claim in by_text.values() if claim]
        return sorted(claims, key=lambda claim: claim.line)

    def take_from(self, passage: Passage, haystack: Haystack) -> str:
        """Note the add-ons' errors, and give back the rest of the passage with its lines where they were."""
        taken = [
            found.span()
            for pattern in self._claimants
            if pattern.may_be_in(haystack)
            for found in pattern.finditer(passage.text, passage.start, passage.end)
            if self._claim(pattern, found, passage)
        ]
        return passage.without(taken)

    def _claim(self, pattern: LogPattern, error: re.Match[str], passage: Passage) -> Claim | None:
        """Every rank of a job prints the same error, and it is judged once."""
        judged = self._judged[pattern]
        if error[0] not in judged and len(judged) < _MOST_DISTINCT:
            rule = self._nearest_claimant(pattern, error)
            judged[error[0]] = Claim(rule, passage.line_at(error.start()), error[0]) if rule else None
        return judged.get(error[0])

    def _nearest_claimant(self, pattern: LogPattern, error: re.Match[str]) -> Rule | None:
        """Where one add-on imports another, the traceback names both, and the one at fault last."""
        near = [
            (distance, claimant.rule)
            for claimant in self._claimants[pattern]
            if (distance := claimant.distance_from(error)) is not None
        ]
        return min(near, key=lambda pair: pair[0])[1] if near else None


# What a line of an error log means.


_LONGEST_QUOTE = 160


class RuleMeaning(NamedTuple):
    rule: Rule
    log_says: str | None = None

    def describe(self, subject: str) -> str:
        rule, scope = self.rule, ""
        if rule.when:
            bound = f" needs {rule.needs}" if rule.needs else ""
            scope = f"{join_words(rule.when, 'or')}{bound}: "
        quote = "" if self.log_says is None else f" (the log says: {self.log_says[:_LONGEST_QUOTE]})"
        return f"{scope}{rule.summary}{quote}"


class AddonFault(NamedTuple):
    meaning: RuleMeaning
    library: Reason | None
    """What is known of the library that it could not find, if the log names one."""

    def describe(self, subject: str) -> str:
        return ". ".join(part.describe(subject) for part in (self.meaning, self.library) if part)


class ForeignLibraryNotFound(NamedTuple):
    soname: str
    platform: str

    def describe(self, subject: str) -> str:
        return f"It needs {self.soname}, so this build of it is for {self.platform}"


class LibraryNotFound(NamedTuple):
    soname: str
    rows: tuple[Library, ...]
    """Its own row, or else those of its other versions."""
    linked_by: tuple[str, ...] = ()

    def describe(self, subject: str) -> str:
        linkers = f". Builds of {join_words(self.linked_by)} link it" if self.linked_by else ""
        return f"{self.soname} was not found. {self._where_it_is()}{self._where_it_is_not()}{linkers}"

    def _where_it_is(self) -> str:
        if not self.rows:
            return "It is a ROCm library that rocmpin does not know"
        if self.rows[0].soname == self.soname and self.rows[0].present:
            return f"It comes with ROCm {self.rows[0].present}"
        homes = [f"{row.soname} comes with ROCm {row.present}" for row in self.rows if row.present]
        return join_words(homes) or "No ROCm release is known to have it"

    def _where_it_is_not(self) -> str:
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
