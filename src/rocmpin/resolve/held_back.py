"""Say why an answer does not have a family's best set.

The cause is read from the answer and from what the search has already learnt, so nothing is resolved again.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

from rocmpin.matrix import Matrix, Part
from rocmpin.model import Distribution, Finding, Reason, Requirement
from rocmpin.reasons import notes as reasons
from rocmpin.reasons.pairing import HoldsBack
from rocmpin.resolve.cuda import for_rocm
from rocmpin.resolve.dependencies import Dependencies
from rocmpin.resolve.graph import Dependency, Obstacle, OnPackage, PackageCandidate
from rocmpin.resolve.sets import BuildSet, SetFinder
from rocmpin.rules import errors_in, finding_for
from rocmpin.text import join_words

HELD_BACK = "held-back"


def explain_held_back(dependencies: Dependencies, dists: Sequence[Distribution], taken: BuildSet) -> Finding | None:
    """Return the note for an answer that skipped a better set, unless the user chose the one that it has."""
    sets = dependencies.finder.sets(taken.family)
    for best in sets.better_than(taken):
        skipped = SkippedSet(sets, best, taken, dists)
        if skipped.needs_a_note:
            return skipped.note(_SearchRecord(dependencies, skipped).causes())
    return None


def notes_on(taken: Distribution, findings: Iterable[Finding]) -> list[Finding]:
    """The notes among an answer's findings that say why it has this anchor, and not a better one."""
    kinds = (reasons.SetSkipped, HoldsBack)
    return [note for note in findings if isinstance(note.reason, kinds) and note.reason.taken == taken]


def have_same_cause(note: Finding, other: Finding) -> bool:
    """Whether two notes give the same cause, so that one of them is enough."""
    if isinstance(note.reason, reasons.SetSkipped) and isinstance(other.reason, reasons.SetSkipped):
        return note.reason.cause == other.reason.cause
    return type(note.reason) is type(other.reason) and note.packages == other.packages


class SkippedSet:
    """A better set that was skipped, beside the answer that has another in its place."""

    def __init__(self, sets: SetFinder, best: BuildSet, taken: BuildSet, dists: Sequence[Distribution]) -> None:
        self._matrix, self._request, self._sets = sets.matrix, sets.request, sets
        self.best, self._taken = best, taken
        matrix = self._matrix
        self.slots = {matrix.slot(dist.name) for dist in dists}
        """The slots that the answer fills. A companion that nothing needs is no reason to skip a set."""
        self.others = [dist for dist in dists if not _comes_with_a_set(matrix, dist, taken)]
        """The packages that would be there with either set."""

    @property
    def needs_a_note(self) -> bool:
        """Whether the answer has other GPU code, and neither the user's lines nor an earlier choice are why."""
        if str(self.best.anchor) == str(self._taken.anchor) or self._sets.request.was_pinned(self._taken.anchor):
            return False
        return not any(map(self._excludes_a_member, self._request.lines))

    def note(self, seen: Iterable[Reason]) -> Finding:
        """The note with the plainest cause. `seen` holds the causes that only a search can show."""
        best, taken = self.best.anchor, self._taken.anchor
        if objections := self._sets.objections(self.best):
            return self._note_for(reasons.RejectedByFinding(objections[0]))
        if add_ons := self._add_ons_against_it():
            names = [*(add_on.name for add_on in add_ons), taken.name]
            subject = join_words(add_ons, "or")
            return finding_for(self._matrix, HELD_BACK, HoldsBack(best, taken), subject=subject, packages=names)
        causes = chain(self._bounds_against_it(), seen, self._rules_against_it())
        return self._note_for(next(causes, reasons.ConflictsWithTheRest()))

    def _note_for(self, cause: Reason) -> Finding:
        taken = self._taken.anchor
        reason = reasons.SetSkipped(self.best.anchor, taken, cause)
        evidence = cause.finding.evidence if isinstance(cause, reasons.RejectedByFinding) else ()
        return finding_for(self._matrix, HELD_BACK, reason, packages=[*_parties(cause), taken.name], evidence=evidence)

    def _excludes_a_member(self, requirement: Requirement) -> bool:
        slot = self._matrix.slot(requirement.name)
        member = self.best.members.get(slot)
        return member is not None and slot in self.slots and not for_rocm(self._matrix, requirement).is_met_by(member)

    def _add_ons_against_it(self) -> list[Distribution]:
        matrix, family = self._matrix, self.best.family
        add_ons = [dist for dist in self.others if matrix.is_add_on(dist.name) and matrix.family(dist.name) is family]
        return list(filter(self._does_not_work_with, add_ons))

    def _does_not_work_with(self, add_on: Distribution) -> bool:
        if any(map(self._excludes_a_member, add_on.needs(self._request.target))):
            return True
        findings = self._sets.check([*self.best.in_use, add_on])
        return any(add_on.name in finding.packages for finding in errors_in(findings))

    def _bounds_against_it(self) -> Iterator[Reason]:
        return (bound for bound in self.requirements_of_others() if self._excludes_a_member(bound.requirement))

    def requirements_of_others(self) -> Iterator[reasons.RequiredBy]:
        for dist in self.others:
            for requirement in dist.needs(self._request.target):
                yield reasons.RequiredBy(requirement, dist)

    def _rules_against_it(self) -> Iterator[Reason]:
        """Yield the errors that the set would have beside the other packages. Other versions of them may have none."""
        members = [member for slot, member in self.best.members.items() if slot in self.slots]
        names = {member.name for member in members}
        for error in errors_in(self._sets.check([*members, *self.others])):
            if names.intersection(error.packages):
                yield reasons.RejectedByFinding(error)


class _SearchRecord:
    """What a search met when it tried a set's members, and the packages that they take from their own source."""

    def __init__(self, dependencies: Dependencies, skipped: SkippedSet) -> None:
        self._dependencies, self._finder, self._skipped = dependencies, dependencies.finder, skipped
        self._matrix, self._request = dependencies.matrix, dependencies.request
        self._seen: set[PackageCandidate] = set()

    def causes(self) -> Iterator[Reason]:
        best = self._skipped.best
        for role in best.family.roles:
            if role.name not in self._skipped.slots or role.part is Part.EXTENSION:
                continue
            if replacement := self._finder.replacements.find(best, role.name):
                yield from self._bounds_on(replacement.dist)
                yield from self._in_the_way_of(replacement)
            elif role.name in best.members:
                yield from self._in_the_way_of(self._finder.pool.candidate(best.members[role.name]))
            elif role.part is Part.COMPANION:
                yield reasons.NoCompanion(self._matrix.usual_package(role), self._request.target)

    def _bounds_on(self, dist: Distribution) -> Iterator[Reason]:
        return (other for other in self._others_on(dist.name) if not other.requirement.is_met_by(dist))

    def _in_the_way_of(self, package: PackageCandidate) -> Iterator[Reason]:
        if package not in self._seen:
            self._seen.add(package)
            for dependency in self._dependencies.seen_of(package):
                yield from self._why_unmet(dependency, package)

    def _why_unmet(self, dependency: Dependency, parent: PackageCandidate) -> Iterator[Reason]:
        if isinstance(dependency, Obstacle):
            yield reasons.RejectedByFinding(dependency.finding)
        elif isinstance(dependency, OnPackage) and not dependency.key.extras and not dependency.requirement.url:
            yield from self._why_requirement_unmet(dependency, parent)

    def _why_requirement_unmet(self, dependency: OnPackage, parent: PackageCandidate) -> Iterator[Reason]:
        wanted, origin = dependency.requirement, dependency.origin
        own = reasons.RequiredBy(wanted, parent.dist)
        member = self._skipped.best.members.get(dependency.key.name)
        if member and origin is None:  # the set decides its version, as it does not that of its Triton
            if not wanted.is_met_by(member):
                yield own
            return
        for other in self._others_on(wanted.name):
            if other.requirement.specifier.is_disjoint(wanted.specifier):
                yield reasons.DependencyConflicts(own, other)
        candidate = next(self._finder.pool.from_index(wanted.name, [wanted], origin), None)
        if candidate is None:
            yield reasons.DependencyNotOffered(own, origin.url if origin else None, self._request.target)
        elif origin:
            yield from self._in_the_way_of(candidate)

    def _others_on(self, name: str) -> list[reasons.RequiredBy]:
        """What the user and the other packages require of a package, under any of its names."""
        typed = (reasons.RequiredBy(line, None) for line in self._request.lines)
        every = chain(typed, self._skipped.requirements_of_others())
        return [other for other in every if self._matrix.slot(other.requirement.name) == self._matrix.slot(name)]


def _comes_with_a_set(matrix: Matrix, dist: Distribution, build_set: BuildSet) -> bool:
    part = matrix.part(dist.name)
    is_member = matrix.is_member(dist.name, build_set.family)
    return is_member or part is Part.SDK or (part is Part.TRITON and build_set.family.brings_triton)


def _parties(cause: Reason) -> Sequence[str]:
    """The names of the packages that a cause is about."""
    match cause:
        case reasons.RejectedByFinding(finding):
            return finding.packages
        case reasons.RequiredBy(requirement, parent):
            return [parent.name, requirement.name] if parent else [requirement.name]
        case reasons.DependencyConflicts(own, other):
            return [*_parties(other), *_parties(own)]
        case reasons.DependencyNotOffered(own):
            return _parties(own)
        case reasons.NoCompanion(name):
            return [name]
    return []
