"""Find the fewest changes that make a file pass, by auditing each attempt."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import cached_property
from itertools import islice, product
from typing import NamedTuple

from rocmpin.audit.file import Audit
from rocmpin.audit.fixes.changes import (
    CUDA_EXTRA,
    Add,
    CannotEdit,
    Change,
    EditedFile,
    Editor,
    Remove,
    Replace,
    UnsureEdit,
    pin_for,
)
from rocmpin.audit.fixes.replacements import (
    Bound,
    IndexChanges,
    Replacement,
    bounds_after,
    narrowed,
    outcome_of,
    replacements_by_family,
)
from rocmpin.audit.fixes.requirements import RequirementsEditor
from rocmpin.audit.requirements import family_of
from rocmpin.errors import InputError
from rocmpin.files import TextFile
from rocmpin.lockfiles.document import Document
from rocmpin.matrix import Family, Matrix, PairedBy, Part
from rocmpin.model import Distribution, Finding, Location, Requirement, Severity, Waivers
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


# Every change that would put the replacements into a document. `search` then drops those it can do without.


Proposal = Mapping[str, Sequence[Change]]
"""Changes by the name of the family that calls for them, which is empty for a package of none."""


def propose(matrix: Matrix, audit: Audit, replacements: Sequence[Replacement]) -> Proposal:
    proposer = _Proposer(matrix, audit, IndexChanges(matrix, audit, outcome_of(matrix, audit, replacements)))
    changes = {one.family.name: list(proposer.put_in_set(one)) for one in replacements}
    for bound in _merged(bounds_after(matrix, audit, replacements)):
        family = family_of(matrix, bound.subject)
        name = family.name if family else ""
        changes.setdefault(name, []).extend(proposer.put_in_bound(bound, name))
    return changes


def _merged(bounds: Iterable[Bound]) -> Iterable[Bound]:
    """One for each package, as it has one line."""
    merged: dict[str, Bound] = {}
    for bound in bounds:
        first = merged.setdefault(bound.requirement.name, bound)
        both = replace(first.requirement, specifier=narrowed(first.requirement.specifier, bound.requirement.specifier))
        leading = first if first.wants_a_line else bound
        merged[both.name] = leading._replace(requirement=both)
    return merged.values()


class _Proposer:
    def __init__(self, matrix: Matrix, audit: Audit, sources: IndexChanges) -> None:
        self._matrix, self._dists, self._sources = matrix, audit.dists, sources
        document = audit.document
        self._target = document.target
        self._requirements = [one for one in document.requirements if one.applies(self._target)]
        self._constraints = [one for one in document.constraints if one.applies(self._target)]
        self._claimed: list[Requirement] = []
        self._last_asked: dict[str, Requirement] = {}

    def put_in_set(self, replacement: Replacement) -> Iterator[Change]:
        """Pin each member where its role is asked for, or else anew, and remove the family's other requirements."""
        asked = self._going_with(replacement, self._requirements)
        if not asked:
            return
        self._claimed += asked
        self._last_asked[replacement.family.name] = asked[-1]
        constraints = self._going_with(replacement, self._constraints)
        unused = list(asked)
        for slot, member in replacement.members.items():
            own = self._requirements_for(slot, member, asked)
            for old in (*own, *self._requirements_for(slot, member, constraints)):
                yield self._repin(old, member)
            if not own:
                yield self._add(member, asked, essential=self._would_drift(replacement.family, slot))
            unused = [one for one in unused if one not in own]
        # A constraint may stay, since it installs nothing.
        yield from map(Remove, unused)
        yield from self._sources.to_reach(replacement, needed_by=asked[0])

    def _add(self, member: Distribution, others: Sequence[Requirement], *, essential: bool) -> Add:
        """After the family's other requirements, and for the same platforms."""
        marker = next((one.marker for one in others if one.marker), None)
        return Add(replace(pin_for(self._matrix, self._target, member), marker=marker), others[-1], essential=essential)

    def _going_with(self, replacement: Replacement, among: Sequence[Requirement]) -> list[Requirement]:
        return [one for one in among if self._goes_with(replacement, one.name)]

    def _goes_with(self, replacement: Replacement, name: str) -> bool:
        """A CUDA plugin is replaced along with its family. NVIDIA's libraries stay, as others may need them."""
        family = replacement.family
        if self._matrix.slot(name) in replacement.members:
            return True
        if family.has_plugins and self._matrix.part(name) is Part.CUDA:
            return any(fnmatchcase(name, pattern) for pattern in family.cuda_packages)
        return family_of(self._matrix, name) is family and not self._matrix.is_add_on(name)

    def _requirements_for(self, slot: str, member: Distribution, among: Sequence[Requirement]) -> list[Requirement]:
        """All that name the member, or else the first that has its role under another name."""
        named = [one for one in among if one.name == member.name]
        in_role = [one for one in among if self._matrix.slot(one.name) == slot]
        return named or in_role[:1]

    def _repin(self, old: Requirement, member: Distribution) -> Replace:
        new = pin_for(self._matrix, self._target, member, old.extras)
        # Beside a ROCm plugin a CUDA extra is no fault, but it would still bring gigabytes of CUDA.
        brings_cuda = any(extra.startswith(CUDA_EXTRA) for extra in old.extras)
        # The rules ask for a framework's kernels, and not for those of a companion.
        gains_kernels = bool(new.extras - old.extras)
        # An add-on's metadata may pin more than its row tells.
        is_for_an_add_on = member.version is None or (
            self._matrix.is_add_on(old.name) and not old.allows(member.version)
        )
        return Replace(old, new, essential=brings_cuda or gains_kernels or is_for_an_add_on)

    def _would_drift(self, family: Family, slot: str) -> bool:
        """No plugin's metadata holds the core that it must match, so a later one would come in under it."""
        if all(plugin.partner_by(PairedBy.SAME_RELEASE) != slot for plugin in family.roles_of(Part.PLUGIN)):
            return False
        core = self._matrix.usual_package(self._matrix.roles[slot])
        return all(dist.name != core for dist in self._dists)

    def put_in_bound(self, bound: Bound, family: str) -> list[Change]:
        """Narrow the requirement on the package, or add one beside the pins of the set that calls for it."""
        if old := self._requirement_to_bound(bound.requirement):
            specifier = narrowed(old.specifier, bound.requirement.specifier)
            # A requirement that a set has claimed keeps the set's pin.
            if old in self._claimed or specifier == old.specifier:
                return []
            return [Replace(old, Requirement(old.name, specifier, old.extras))]
        beside = self._last_asked.get(family)
        return [Add(bound.requirement, beside, essential=True)] if beside and bound.wants_a_line else []

    def _requirement_to_bound(self, bound: Requirement) -> Requirement | None:
        """The last to ask for the package. A framework's version is for its set to decide."""
        slot = self._matrix.slot(bound.name)
        for one in reversed(self._requirements):
            if self._matrix.slot(one.name) == slot:
                return None if self._matrix.family(one.name) and self._matrix.has_fixed_source(one.name) else one
        return None


# Which files can be edited, and what to do about the others.


def editor_for(matrix: Matrix, file: TextFile, document: Document, *, spares_shared: bool) -> Editor | None:
    """None for a file that a tool made. Hashes cannot be worked out offline, and that tool can."""
    if document.header or any(requirement.hashes for requirement in document.requirements):
        return None
    if document.is_requirements_file:
        return RequirementsEditor(matrix, file, spares_shared=spares_shared)
    if document.format == "pyproject.toml":
        # tomlkit is slow to import.
        from rocmpin.audit.fixes.pyproject import PyprojectEditor

        return PyprojectEditor(matrix, file, document)
    return None


def remake_command(document: Document) -> str:
    """What to run for a file that cannot be rewritten."""
    for_target = f"--rocm {document.target.rocm}"
    recorded = document.header.values.get("command") if document.header else None
    if not recorded:
        return document.remake or f"rocmpin lock -r requirements.in {for_target} -o {document.name}"
    # Of two --rocm options, the later one counts.
    return str(recorded) if f"{for_target} " in recorded else f"{recorded} {for_target}"
