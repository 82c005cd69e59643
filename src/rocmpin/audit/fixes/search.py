"""Find the fewest changes that make a file pass, by auditing each attempt."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from itertools import islice, product
from typing import NamedTuple

from rocmpin.audit.fixes.changes import Add, Change, Replace
from rocmpin.audit.fixes.editor import CannotEdit, EditedFile, UnsureEdit
from rocmpin.audit.fixes.proposal import Proposal, propose
from rocmpin.audit.fixes.replacement import Replacement, replacements_by_family
from rocmpin.audit.judge import Audit
from rocmpin.errors import InputError
from rocmpin.matrix import Matrix
from rocmpin.model import Finding, Location, Severity, Waivers
from rocmpin.rules import finding_for

Attempt = Callable[[Sequence[Change]], tuple[Sequence[EditedFile], Audit]]
"""Makes changes in memory, and gives the edited files with the audit of the result. Raises `CannotEdit`."""

_MOST_SETS = 6
"""How many sets of a family are tried. An error that outlasts them lies elsewhere."""


class Fix(NamedTuple):
    changes: Sequence[Change]
    files: Sequence[EditedFile]
    audit: Audit
    """Of the files as they would be."""


class Outcome(NamedTuple):
    fix: Fix | None
    """None if no change leaves the file without errors and better than it was."""
    remarks: Sequence[Finding] = ()
    """What is left for the user to do, or why the file could not take a fix."""


class Search:
    """Among the fixes of one document. All is tried in memory."""

    def __init__(self, matrix: Matrix, waivers: Waivers, audit: Audit, attempt: Attempt) -> None:
        self._matrix, self._waivers, self._audit = matrix, waivers, audit
        self._make = attempt
        self._obstacles: list[CannotEdit] = []

    def least_fix(self) -> Outcome:
        if self._passing is None:
            name = self._audit.document.name
            return Outcome(None, [not_made(self._matrix, name, str(why)) for why in self._obstacles[:1]])
        _, full = self._passing
        if _badness(full.audit) >= _badness(self._audit):
            return Outcome(None)  # a warning that a release brings with it is no reason to leave that release
        fix = self._pared_down(full)
        return Outcome(fix, list(_options_to_pass(self._matrix, fix)))

    def passing_proposal(self) -> Proposal | None:
        return self._passing[0] if self._passing else None

    @cached_property
    def _passing(self) -> tuple[Proposal, Fix] | None:
        """That of the nearest sets, unless they leave an error or cannot be written in this file."""
        for replacements in _nearest_first(replacements_by_family(self._matrix, self._waivers, self._audit)):
            proposal = propose(self._matrix, self._audit, replacements)
            fix = self._attempt(_all_of(proposal))
            if fix and not fix.audit.tally(Severity.ERROR):
                return proposal, fix
            if any(isinstance(obstacle, UnsureEdit) for obstacle in self._obstacles):
                break
        return None

    def _attempt(self, changes: Sequence[Change]) -> Fix | None:
        """None if the changes cannot be written, or their result does not parse or cannot be judged."""
        try:
            fix = Fix(changes, *self._make(changes))
        except CannotEdit as obstacle:
            self._obstacles.append(obstacle)
        except InputError as error:
            self._obstacles.append(CannotEdit(f"the result could not be read: {error.fault}"))
        else:
            if (unknown := _unknown_in(fix, self._audit)) is None:
                return fix
            self._obstacles.append(CannotEdit(f"the result could not be judged: {unknown.message}"))
        return None

    def _pared_down(self, best: Fix) -> Fix:
        """Leave out each change that the file is as good without. The last go first, so that the core's pin stays."""
        optional = [change for change in best.changes if not change.essential]
        for change in reversed(optional):
            leaner = self._attempt([other for other in best.changes if other is not change])
            if leaner and is_no_worse(leaner.audit, than=best.audit):
                best = leaner
        return best


def not_made(matrix: Matrix, file: str, why: str) -> Finding:
    """The warning that a file was left alone. Its other findings say which change it needs."""
    return _warning(matrix, "no-solution", f"--fix could not make the change: {why}", file, "make the change by hand")


def is_no_worse(audit: Audit, than: Audit) -> bool:
    """Whether it has no graver faults, and no more that is unknown."""
    return _badness(audit) <= _badness(than) and audit.tally(Severity.UNKNOWN) <= than.tally(Severity.UNKNOWN)


def _unknown_in(fix: Fix, before: Audit) -> Finding | None:
    """A finding that keeps a fix from counting as judged: one that is new, or is on a package that it changes."""
    changed = {change.new.name for change in fix.changes if isinstance(change, Replace | Add)}
    earlier = Counter((one.rule, one.packages) for one in before.findings if one.severity is Severity.UNKNOWN)
    for finding in fix.audit.findings:
        if finding.severity is Severity.UNKNOWN:
            earlier[finding.rule, finding.packages] -= 1
            if earlier[finding.rule, finding.packages] < 0 or not changed.isdisjoint(finding.packages):
                return finding
    return None


def _all_of(proposal: Proposal) -> list[Change]:
    return [change for changes in proposal.values() for change in changes]


def _nearest_first(families: Sequence[Iterator[Replacement]]) -> list[list[Replacement]]:
    """Each way to take one set of every family that has any."""
    choices = [list(enumerate(islice(replacements, _MOST_SETS))) for replacements in families]
    ways = sorted(product(*filter(None, choices)), key=lambda way: sum(rank for rank, _ in way))
    return [[replacement for _, replacement in way] for way in ways]


def _options_to_pass(matrix: Matrix, fix: Fix) -> Iterator[Finding]:
    for file in fix.files:
        if file.install_options:
            message = "this file cannot name an index, and pip will not find its ROCm builds without one"
            advice = f"pass {' '.join(file.install_options)} to pip install"
            yield _warning(matrix, "not-on-index", message, file.after.name, advice)


def _warning(matrix: Matrix, rule: str, message: str, file: str, advice: str) -> Finding:
    return finding_for(matrix, rule, message, fix=advice, severity=Severity.WARNING, location=Location(file))


def _badness(audit: Audit) -> tuple[int, int]:
    """One error outweighs any number of warnings."""
    return audit.tally(Severity.ERROR), audit.tally(Severity.WARNING)
