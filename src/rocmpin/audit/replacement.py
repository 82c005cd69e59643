"""The working set that is nearest to what a file has."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from packaging.specifiers import SpecifierSet

from rocmpin.audit.judge import Audit
from rocmpin.matrix import Family, Matrix, Part, profile_of, public
from rocmpin.model import Distribution, Finding, Requirement, Severity, Waivers
from rocmpin.resolve.judging import is_doubt
from rocmpin.resolve.listed_sets import Members, best_first
from rocmpin.resolve.request import Request
from rocmpin.resolve.sets import BuildSet, SetFinder
from rocmpin.rules import check, errors_in
from rocmpin.rules.conditions import speaks_of
from rocmpin.rules.triton import family_followed


class Replacement(NamedTuple):
    """What a file should have of one family: the roles that it fills now, and those that it lacks."""

    family: Family
    members: Members


def family_of(matrix: Matrix, name: str) -> Family | None:
    """The family with which a package is replaced. Triton belongs to none, but goes with the one that it follows."""
    return family_followed(matrix) if matrix.part(name) is Part.TRITON else matrix.family(name)


def replacements_for(matrix: Matrix, waivers: Waivers, audit: Audit, faults: Iterable[Finding]) -> list[Replacement]:
    """One for each family that the faults blame and for which some set works."""
    if audit.document.target.rocm is None:
        return []
    blamed = [family_of(matrix, name) for fault in faults for name in fault.packages]
    replacements = []
    for family in matrix.families.values():
        if family in blamed and (members := _Search(matrix, waivers, audit, family).nearest()):
            replacements.append(Replacement(family, members))
    return replacements


class _Change(NamedTuple):
    """How far a set is from a file. The fields count in this order, and less is better."""

    given_up: int
    """The file's own releases and ranges that the set does not meet, each by its weight."""
    pins_changed: int
    """These include a pin that only gets another label."""


class _Search:
    """Among the sets of one family, for one file."""

    def __init__(self, matrix: Matrix, waivers: Waivers, audit: Audit, family: Family) -> None:
        self._matrix, self._waivers, self._family = matrix, waivers, family
        self._target, self._dists = audit.document.target, audit.dists
        self._present = [dist for dist in audit.dists if family_of(matrix, dist.name) is family]
        self._slots = {matrix.slot(dist.name) for dist in self._present}
        self._has_framework = any(matrix.family(dist.name) and matrix.dictates(dist.name) for dist in self._present)
        self._excuses = self._excuses_in_file()

    def nearest(self) -> Members | None:
        serves_another = any(self._matrix.family(dist.name) not in (None, self._family) for dist in self._dists)
        if self._present_as(Part.TRITON) and serves_another and not self._has_framework:
            return None  # it serves another framework here, and these sets say nothing of that
        # The sort is stable, so that of equally near sets the matrix's favourite wins.
        return next(filter(self._is_excused, sorted(self._candidates(), key=self._change)), None)

    def _candidates(self) -> Iterator[Members]:
        # Only names are asked for: the file's versions are what is wrong, and count only towards nearness.
        asked = [*self._present_as(Part.COMPANION), *self._excuses]
        request = Request(tuple(Requirement(dist.name) for dist in asked), self._target, waivers=self._waivers)
        for build_set in SetFinder(self._matrix, request, self._family).usable():
            if members := self._with_add_ons(self._members_to_name(build_set)):
                yield members

    def _present_as(self, part: Part) -> list[Distribution]:
        return [dist for dist in self._present if self._matrix.part(dist.name) is part]

    def _members_to_name(self, build_set: BuildSet) -> Members:
        """A file with Triton or add-ons alone is not told to take a framework."""
        required = build_set.required if self._has_framework else []
        return {slot: dist for slot, dist in build_set.members.items() if slot in self._slots or dist in required}

    def _with_add_ons(self, members: Members) -> Members | None:
        """No set lists its add-ons. Each stays as it is, or gives way to a build that goes with this set."""
        for add_on in self._present_as(Part.EXTENSION):
            if not self._errors_of(add_on, members):
                continue
            slot = self._matrix.slot(add_on.name)
            extended = [{**members, slot: build} for build in self._builds_in_place_of(add_on)]
            if working := [one for one in extended if not self._objections(one, against=[one[slot]])]:
                members = min(working, key=self._change)
            elif extended or not self._errors_of(add_on, {}):
                return None  # another set may suit it
        return members

    def _errors_of(self, add_on: Distribution, members: Members) -> list[Finding]:
        return errors_in(self._objections({**members, add_on.name: add_on}, against=[add_on]))

    def _builds_in_place_of(self, add_on: Distribution) -> list[Distribution]:
        """Those that a pin can name. One with no label needs its source to be the file's already."""
        matrix, origin = self._matrix, profile_of(self._matrix, add_on).origin
        builds = [
            build
            for build in best_first(matrix, self._family, self._target, matrix.builds(add_on.name))
            if build.version.local or matrix.on_main_index(build) or (origin and origin.holds(build))
        ]
        return [matrix.distribution(build, self._target.gfx) for build in builds]

    def _excuses_in_file(self) -> list[Distribution]:
        """The packages that some rule's `unless` names, and that stay whichever set is taken."""
        matrix = self._matrix
        conditions = [condition for rule in matrix.rules.values() for condition in rule.unless]
        named = [dist for dist in self._dists if any(speaks_of(matrix, one, dist.name) for one in conditions)]
        return [dist for dist in named if dist not in self._present]

    def _is_excused(self, members: Members) -> bool:
        """`SetFinder` passes over a rule whose `unless` may yet be met. A file shows whether it is."""
        objections = self._objections(members, against=list(members.values()))
        return not any(self._matrix.rules[finding.rule].unless for finding in objections)

    def _objections(self, members: Members, against: Sequence[Distribution]) -> list[Finding]:
        """The errors and doubts that these members would have in the file."""
        names = {dist.name for dist in against}
        findings = check(self._matrix, self._target, [*members.values(), *self._excuses], self._waivers, closed=False)
        grave = [finding for finding in findings if finding.severity is Severity.ERROR or is_doubt(finding)]
        return [finding for finding in grave if names.intersection(finding.packages)]

    def _change(self, members: Members) -> _Change:
        offered = {dist.name: dist.version for dist in members.values()}
        given_up = pins_changed = 0
        for dist in self._present:
            if dist.implied or (self._matrix.is_add_on(dist.name) and dist.name not in offered):
                continue
            version = offered.get(dist.name)
            if version is None or not _releases_asked_for(dist).contains(version, prereleases=True):
                given_up += self._weight(dist)
            if not dist.is_open and version != dist.version:
                pins_changed += 1
        return _Change(given_up, pins_changed)

    def _weight(self, dist: Distribution) -> int:
        """People choose a framework's release, and take the Triton or the extension that goes with it."""
        return 1 if self._matrix.part(dist.name) in (Part.TRITON, Part.EXTENSION) else 2


def _releases_asked_for(dist: Distribution) -> SpecifierSet:
    """A pin is kept by any build of its release, whatever the label."""
    if dist.is_open or dist.version is None:
        return dist.specifier
    return SpecifierSet(f"=={public(dist.version)}")
