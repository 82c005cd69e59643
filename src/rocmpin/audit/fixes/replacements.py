"""The working sets that a file could take, nearest to what it has first."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from packaging.specifiers import SpecifierSet

from rocmpin.audit.file import Audit
from rocmpin.audit.fixes.changes import ReachIndex
from rocmpin.audit.requirements import family_of
from rocmpin.matrix import (
    Build,
    Family,
    Matrix,
    Origin,
    PairedBy,
    Part,
    Profile,
    Rule,
    Runtime,
    Source,
    profile_of,
    public,
)
from rocmpin.model import Distribution, Finding, Requirement, Severity, Waivers
from rocmpin.reasons.pairing import BindsNewerRocm
from rocmpin.resolve.listed_sets import Members, best_first
from rocmpin.resolve.request import Request
from rocmpin.resolve.sets import BuildSet, SetFinder, is_soft
from rocmpin.resolve.versions import Distance, distance
from rocmpin.rules import check, errors_in
from rocmpin.rules.conditions import concerns_target, meets_any, speaks_of, triggers
from rocmpin.target import Platform, Target, platform_named


class Replacement(NamedTuple):
    """What a file should have of one family: the roles that it fills now, and those that it lacks."""

    family: Family
    members: Members
    """One with no version is pinned by another member's metadata, and the file must leave it open."""
    triton: Distribution | None = None
    """The one that the framework brings, whether or not the file has to name it."""
    has_warning: bool = False


def replacements_by_family(matrix: Matrix, waivers: Waivers, audit: Audit) -> list[Iterator[Replacement]]:
    """For each family that the faults blame, the sets that work."""
    if audit.document.target.rocm is None:
        return []
    # A broken bound is mended on the bounded package's line, and is no reason to take another set.
    faults = [fault for fault in audit.faults if not matrix.rules[fault.rule].needs]
    blamed = [family_of(matrix, name) for fault in faults for name in fault.packages]
    families = [family for family in matrix.families.values() if family in blamed]
    return [_SetSearch(matrix, waivers, audit, family).nearest_first() for family in families]


class _SetSearch:
    """Among the sets of one family, for one file."""

    def __init__(self, matrix: Matrix, waivers: Waivers, audit: Audit, family: Family) -> None:
        self._matrix, self._waivers, self._family = matrix, waivers, family
        self._target, self._dists = audit.document.target, audit.dists
        self._present = [dist for dist in audit.dists if family_of(matrix, dist.name) is family]
        self._slots = {matrix.slot(dist.name) for dist in self._present}
        self._has_framework = any(
            matrix.family(dist.name) and matrix.has_fixed_source(dist.name) for dist in self._present
        )
        self._excuses = self._excuses_in_file()

    def nearest_first(self) -> Iterator[Replacement]:
        serves_another = any(self._matrix.family(dist.name) not in (None, self._family) for dist in self._dists)
        if self._present_as(Part.TRITON) and serves_another and not self._has_framework:
            return  # it serves another framework here, and these sets say nothing of that
        bringer = next(filter(self._brings_its_framework, self._present), None)
        candidates = self._stacks(bringer) if bringer else self._listed_sets()
        # The sort is stable, so that of equally near sets the matrix's favourite wins.
        for candidate in sorted(candidates, key=lambda one: self._gap(one.members, has_warning=one.has_warning)):
            if self._is_excused(candidate.members):
                yield candidate

    def _gap(self, members: Members, *, has_warning: bool = False) -> Gap:
        return gap_between(self._matrix, self._present, members, has_warning=has_warning)

    def _present_as(self, part: Part) -> list[Distribution]:
        return [dist for dist in self._present if self._matrix.part(dist.name) is part]

    # The family's own sets

    def _listed_sets(self) -> Iterator[Replacement]:
        # Only names are asked for: the file's versions are what is wrong, and count only towards nearness.
        asked = [*self._present_as(Part.COMPANION), *self._excuses]
        request = Request(tuple(Requirement(dist.name) for dist in asked), self._target, waivers=self._waivers)
        for build_set in SetFinder(self._matrix, request, self._family).usable():
            if members := self._with_add_ons(self._members_to_name(build_set)):
                triton = build_set.triton if self._has_framework else None
                yield Replacement(self._family, members, triton, any(map(self._is_lasting, build_set.findings)))

    def _is_lasting(self, finding: Finding) -> bool:
        """A warning that no bound on another package does away with."""
        return finding.severity is Severity.WARNING and not self._matrix.rules[finding.rule].needs

    def _members_to_name(self, build_set: BuildSet) -> Members:
        """A file with Triton or add-ons alone is not told to take a framework."""
        required = build_set.required if self._has_framework else []
        return {slot: dist for slot, dist in build_set.members.items() if slot in self._slots or dist in required}

    # An add-on that brings its own framework

    def _brings_its_framework(self, dist: Distribution) -> bool:
        """Not one that the user builds, which goes with any."""
        if self._matrix.own_source(dist.name) is None:
            return False
        return profile_of(self._matrix, dist).uses_rocm or bool(self._errors_of(dist, {}))

    def _stacks(self, add_on: Distribution) -> Iterator[Replacement]:
        """Each build of such an add-on pins its framework, so that no other set will do beside it."""
        source = self._matrix.own_source(add_on.name)
        assert source
        for build in best_first(self._matrix, self._family, self._target, self._matrix.builds(add_on.name)):
            if build.row.source == source.id and (members := self._stack_of(build, source)):
                yield Replacement(self._family, members)

    def _stack_of(self, build: Build, source: Source) -> Members | None:
        """The build, and what it has in place of the file's own lines. None if it does not work here."""
        matrix = self._matrix
        add_on = matrix.distribution(build, self._target.gfx)
        pinned = {
            matrix.slot(needed.name): Distribution(needed.name, needed.pin, add_on.index)
            for needed in add_on.needs(self._target)
            if needed.name in source.supplies
        }
        if self._objections({**pinned, add_on.name: add_on}, against=[add_on]):
            return None
        members = {matrix.slot(add_on.name): add_on}
        for dist in self._dists:
            slot = matrix.slot(dist.name)
            if not dist.implied and (slot in pinned or dist.name in source.supplies):
                members[slot] = pinned.get(slot) or Distribution(dist.name, None, add_on.index)
        return members

    # Other add-ons

    def _with_add_ons(self, members: Members) -> Members | None:
        """No set lists its add-ons. Each stays as it is, or gives way to a build that goes with this set."""
        for add_on in self._present_as(Part.EXTENSION):
            if self._matrix.own_source(add_on.name):
                continue  # none of its builds goes with a listed set
            if not self._errors_of(add_on, members) and not self._may_pin_another_release(add_on, members):
                continue
            slot = self._matrix.slot(add_on.name)
            extended = [{**members, slot: build} for build in self._builds_in_place_of(add_on)]
            if working := [one for one in extended if not self._objections(one, against=[one[slot]])]:
                members = min(working, key=self._gap)
            elif extended or not self._errors_of(add_on, {}):
                return None  # another set may suit it
        return members

    def _may_pin_another_release(self, add_on: Distribution, members: Members) -> bool:
        """Its metadata pins its framework, and has no row. It is then known to go only with the file's own release."""
        profile = profile_of(self._matrix, add_on)
        slot = profile.role.partner_by(PairedBy.METADATA) if profile.role else None
        if add_on.is_open or add_on.url or profile.requires or slot is None or slot not in members:
            return False
        return not self._is_pinned_release(members[slot]) and bool(self._builds_in_place_of(add_on))

    def _is_pinned_release(self, member: Distribution) -> bool:
        pins = [dist.version for dist in self._present if dist.name == member.name and not dist.is_open]
        return member.version is not None and public(member.version) in map(public, filter(None, pins))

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

    # Judging

    def _excuses_in_file(self) -> list[Distribution]:
        """The packages that some rule's `unless` names, and that stay whichever set is taken."""
        matrix = self._matrix
        conditions = [condition for rule in matrix.rules.values() for condition in rule.unless]
        named = [dist for dist in self._dists if any(speaks_of(matrix, one, dist.name) for one in conditions)]
        return [dist for dist in named if dist not in self._present]

    def _is_excused(self, members: Members) -> bool:
        """`SetFinder` skips a rule whose `unless` may yet be met. A file shows whether it is."""
        objections = self._objections(members, against=list(members.values()))
        return not any(self._matrix.rules[finding.rule].unless for finding in objections)

    def _objections(self, members: Members, against: Sequence[Distribution]) -> list[Finding]:
        """The errors and doubts that these members would have in the file."""
        names = {dist.name for dist in against}
        findings = check(self._matrix, self._target, [*members.values(), *self._excuses], self._waivers, closed=False)
        grave = [finding for finding in findings if finding.severity is Severity.ERROR or is_soft(finding)]
        return [finding for finding in grave if names.intersection(finding.packages)]


# How much a set would change of what a file asks for.


class Gap(NamedTuple):
    """The fields count in this order, and less is better."""

    leaders_moved: int
    """People choose a framework's release, or vLLM's, and take the rest to go with it."""
    has_warning: bool
    """A release that has to be left is not left for one with a known fault."""
    leaders_distance: list[Distance]
    others_moved: int
    others_distance: list[Distance]
    pins_changed: int
    """These include a pin that only gets another label."""


def gap_between(matrix: Matrix, present: Sequence[Distribution], members: Members, *, has_warning: bool) -> Gap:
    """`present` is what the file has of the family."""
    written = [dist for dist in present if _is_at_stake(matrix, dist, members)]
    leaders = _leaders_among(matrix, written)
    leaders_moves = _moves(matrix, leaders, members)
    others_moves = _moves(matrix, [dist for dist in written if dist not in leaders], members)
    offered = {(member.name, member.version) for member in members.values()}
    pins_changed = sum(not dist.is_open and (dist.name, dist.version) not in offered for dist in written)
    return Gap(len(leaders_moves), has_warning, leaders_moves, len(others_moves), others_moves, pins_changed)


def _is_at_stake(matrix: Matrix, dist: Distribution, members: Members) -> bool:
    """The file itself asks for it, and it is no add-on that stays as it is."""
    return not dist.implied and (matrix.slot(dist.name) in members or not matrix.is_add_on(dist.name))


def _leaders_among(matrix: Matrix, dists: Sequence[Distribution]) -> list[Distribution]:
    """An add-on that brings its own framework, or else the framework."""
    bringers = [dist for dist in dists if matrix.own_source(dist.name)]
    return bringers or [dist for dist in dists if matrix.part(dist.name) is Part.CORE]


def _moves(matrix: Matrix, dists: Sequence[Distribution], members: Members) -> list[Distance]:
    """How far each goes that does not keep its release or stay in its range. One that is dropped goes no way."""
    moves: list[Distance] = []
    for dist in dists:
        member = members.get(matrix.slot(dist.name))
        if member is None or member.version is None:
            moves.append(())
        elif not (asked := _releases_asked_for(dist)).allows(member.version):
            moves.append(distance(asked, member.version))
    return moves


def _releases_asked_for(dist: Distribution) -> Requirement:
    """A pin is kept by any build of its release, whatever the label."""
    if dist.is_open or dist.version is None:
        return Requirement(dist.name, dist.specifier)
    return Requirement(dist.name, SpecifierSet(f"=={public(dist.version)}"))


# The bounds that the matrix's rules would put on a file's other packages, once it has its replacements.


class Bound(NamedTuple):
    requirement: Requirement
    subject: str
    """The package that calls for it."""
    wants_a_line: bool
    """A replacement calls for it, and the package would be installed even if the file does not name it."""


def bounds_after(matrix: Matrix, audit: Audit, replacements: Sequence[Replacement]) -> Iterator[Bound]:
    """Only those that it is an error to break."""
    members = [dist for replacement in replacements for dist in replacement.members.values()]
    outcome = [profile_of(matrix, dist) for dist in outcome_of(matrix, audit, replacements)]
    for rule in matrix.rules.values():
        if rule.needs is None or rule.severity is not Severity.ERROR:
            continue
        if subject := _subject_of(matrix, rule, audit.document.target, outcome):
            comes_anyway = rule.adds or _is_brought(matrix, rule.needs.name, outcome)
            yield Bound(rule.needs, subject.name, wants_a_line=comes_anyway and subject.dist in members)
    yield from _caps_on_bindings(audit)


def narrowed(own: SpecifierSet, bound: SpecifierSet) -> SpecifierSet:
    """The bound, with each of the user's clauses that can hold beside it and still says something."""
    if own.is_subset(bound):
        return own
    clauses = [SpecifierSet(str(clause)) for clause in own]
    for clause in clauses:
        if not clause.is_disjoint(bound) and not bound.is_subset(clause):
            bound &= clause
    return bound


def _caps_on_bindings(audit: Audit) -> Iterator[Bound]:
    for fault in audit.faults:
        if isinstance(fault.reason, BindsNewerRocm):
            yield Bound(fault.reason.cap, fault.packages[0], wants_a_line=False)


def outcome_of(matrix: Matrix, audit: Audit, replacements: Sequence[Replacement]) -> list[Distribution]:
    """What the file would have with the replacements. An add-on stays unless one has a member in its place."""
    members = {slot: dist for replacement in replacements for slot, dist in replacement.members.items()}
    replaced = [replacement.family for replacement in replacements]
    others = [dist for dist in audit.dists if matrix.slot(dist.name) not in members]
    kept = [dist for dist in others if matrix.is_add_on(dist.name) or family_of(matrix, dist.name) not in replaced]
    return [*members.values(), *kept]


def _subject_of(matrix: Matrix, rule: Rule, target: Target, outcome: Sequence[Profile]) -> Profile | None:
    """The package that sets the rule off, unless the target or another package spares it."""
    if not concerns_target(rule, target, target.rocm):
        return None
    if any(meets_any(matrix, rule.unless, profile) for profile in outcome):
        return None
    return next((profile for profile in outcome if triggers(matrix, rule, profile)), None)


def _is_brought(matrix: Matrix, name: str, outcome: Sequence[Profile]) -> bool:
    return any(name in matrix.depends_on(profile.name) for profile in outcome)


# The indexes that a file must reach for its replacements, and those of its own that give way to them.


class IndexChanges:
    def __init__(self, matrix: Matrix, audit: Audit, outcome: Sequence[Distribution]) -> None:
        """`outcome` is all that the file would have after the fix."""
        self._matrix, self._document = matrix, audit.document
        self._settled = {(dist.name, dist.version) for dist in audit.dists if not dist.pooled}
        self._tied = [one.index for one in self._document.requirements if one.index]
        self._in_use = [matrix.locate(dist.index) for dist in outcome]

    def to_reach(self, replacement: Replacement, needed_by: Requirement) -> Iterator[ReachIndex]:
        dists = [*replacement.members.values(), *filter(None, [replacement.triton])]
        for index in dict.fromkeys(dist.index for dist in dists):
            origin = self._matrix.locate(index)
            if origin is None or not origin.has_pages:
                continue
            supplied = [dist for dist in dists if dist.index == index]
            yield ReachIndex(
                origin,
                needed_by,
                supplies=tuple(dict.fromkeys(dist.name for dist in supplied)),
                supplies_more=any(self._needs_more(origin, dist, replacement) for dist in supplied),
                instead_of=self._take_place_for(origin),
                essential=any(map(self._is_new, supplied)),
            )

    def _is_new(self, dist: Distribution) -> bool:
        """A file that has a build and no index for it gets that some other way, and so its Triton too."""
        return self._matrix.part(dist.name) is not Part.TRITON and (dist.name, dist.version) not in self._settled

    def _needs_more(self, origin: Origin, dist: Distribution, replacement: Replacement) -> bool:
        """The packages of the SDK, those of an add-on's stack, or a vendor's Triton that no row names."""
        runtime = profile_of(self._matrix, dist).runtime
        lacks_triton = replacement.family.brings_triton and replacement.triton is None
        return runtime is Runtime.SDK or bool(origin.source.serves) or (runtime is Runtime.HOST and lacks_triton)

    def _take_place_for(self, wanted: Origin) -> str | None:
        """A source that nothing comes from any more gives way, as the two would compete for each package."""
        document = self._document
        listed = [*document.extra_index_urls, *document.find_links, *document.routing.shared, *document.routing.tied]
        own = {url: self._matrix.locate(url) for url in filter(None, [*self._tied, document.index_url, *listed])}
        unused = {url: origin for url, origin in own.items() if origin and origin not in (wanted, *self._in_use)}
        yielding = [url for url, origin in unused.items() if self._gives_way(url, origin, wanted)]
        if not yielding:
            return None
        # Another directory of the same source goes first.
        url = min(yielding, key=lambda one: unused[one].source is not wanted.source)
        self._in_use.append(unused[url])  # its place is taken now
        return url

    def _gives_way(self, url: str, origin: Origin, wanted: Origin) -> bool:
        if url == self._document.index_url:
            # All else comes from there too, and only another directory of the same index is sure to have that.
            return (origin.source.publisher, origin.source.kind) == (wanted.source.publisher, wanted.source.kind)
        if url in self._tied:
            return not origin.source.is_main
        # An extra index for CUDA or the CPU stays: another platform's line may need it.
        is_for_rocm = origin.source.label or origin.source.serves or origin.source.keeps_days
        return bool(is_for_rocm) and platform_named(origin.channel) is not Platform.OTHER
