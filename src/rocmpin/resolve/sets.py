"""The sets that a family could be installed as, best first, each judged by the rule engine.

This needs no network, so it also answers `matrix show` and gives an audit its replacements.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache
from itertools import filterfalse, takewhile

from packaging.version import Version

from rocmpin.matrix import Family, Matrix, Origin, Part, Role, Rule, Runtime, profile_of, rocm_named_in
from rocmpin.model import MAIN_INDEX, Distribution, Finding, Requirement, Severity, Waivers
from rocmpin.reasons.builds import GpuCodeUnknown, GpuFamilyNotNamed
from rocmpin.resolve.listed_sets import ListedSets, Members
from rocmpin.resolve.request import Request, releases_away
from rocmpin.resolve.state import INITIAL, SearchState
from rocmpin.rules import check, errors_in, finding_for
from rocmpin.target import Target
from rocmpin.urls import filename_of, parse_filename, split_hash

# These soft findings are about the GPU code itself, so that a pin on some other member does not overrule them.
_NEED_THE_ANCHOR_PINNED = ("rocm-unknown", "rocm-too-old")
# These warnings count as soft findings.
_BUILT_FOR_ANOTHER_ROCM = ("rocm-too-old", "bundled-rocm-major", "driver-window")


class BuildSet:
    """One build for each role of a family."""

    def __init__(self, finder: SetFinder, members: Members, *, adapted: bool) -> None:
        self._finder, self._matrix, self._request = finder, finder.matrix, finder.request
        self.family = finder.family
        self.members = members
        self.adapted = adapted
        """Whether it was made to fit a pin, rather than listed in the matrix."""

    @cached_property
    def anchor(self) -> Distribution:
        """The member that holds the GPU code."""
        return _anchor_of(self.family, self.members)

    @property
    def lead(self) -> Distribution:
        """The member that people know the set by."""
        return self.members.get(self._matrix.slot(self.family.lead)) or self.anchor

    @property
    def required(self) -> list[Distribution]:
        """The members that come whether or not anything asks for them."""
        optional = (Part.COMPANION, Part.TRITON)
        return [member for member in self.members.values() if self._matrix.part(member.name) not in optional]

    @property
    def triton(self) -> Distribution | None:
        tritons = (member for member in self.members.values() if self._matrix.part(member.name) is Part.TRITON)
        return next(tritons, None)

    @cached_property
    def in_use(self) -> list[Distribution]:
        """The members that this request is sure to install, and on which the set is therefore judged."""
        matrix = self._matrix
        asked = set(map(matrix.slot, self._request.names))
        left_out = self._request.slots_left_out(matrix)
        return [
            member
            for role, member in self.members.items()
            if role not in left_out and (role in asked or matrix.part(member.name) is not Part.COMPANION)
        ]

    @cached_property
    def missing_companions(self) -> list[str]:
        """The roles of the companions that the request names, and of which this set has no build."""
        asked = set(map(self._matrix.slot, self._request.names)) - self._request.slots_left_out(self._matrix)
        roles = [role.name for role in self.family.roles_of(Part.COMPANION)]
        return [role for role in roles if role in asked and role not in self.members]

    @cached_property
    def findings(self) -> list[Finding]:
        """The findings on the members that are in use."""
        matrix, anchor = self._matrix, self.anchor
        findings = self._finder.check(self.in_use)
        origin = matrix.locate(anchor.index)
        if origin and origin.source.is_by_gpu_family and origin.lacks_directory:
            reason = GpuFamilyNotNamed()
            findings.append(finding_for(matrix, "gfx-missing", reason, subject=str(anchor), packages=[anchor.name]))
        return findings

    @property
    def lacks_triton(self) -> bool:
        """Whether its framework has no Triton for this Python."""
        return any(finding.rule == "no-triton" for finding in self.findings)

    def meets(self, requirements: Iterable[Requirement]) -> bool:
        return _meet_all(self.members, requirements)


class SetFinder:
    """Lists and judges one family's sets for a request.

    `index_has` tells whether a set's index has a companion that the set's row does not name.
    """

    def __init__(
        self,
        matrix: Matrix,
        request: Request,
        family: Family,
        state: SearchState = INITIAL,
        *,
        index_has: Callable[[BuildSet, str], bool] = lambda build_set, role: False,
    ) -> None:
        self.matrix, self.request, self._index_has = matrix, request, index_has
        self.family, self._state = family, state
        self._asked = self._on_members(request.requirements)
        self._constraints = self._on_members(request.constraints)
        self._pins = [wanted for wanted in self.requirements if wanted.url or wanted.pin]
        self._listed = ListedSets(matrix, family, request.target)

    def check(self, dists: Sequence[Distribution]) -> list[Finding]:
        """The findings that hold against these distributions whatever joins them."""
        return check_part(self.matrix, self.request, dists, self._state.facts.absent)

    def _on_members(self, requirements: Iterable[Requirement]) -> list[Requirement]:
        """The requirements on the family's members, less the companions that `--without` leaves out."""
        left_out = {name for name in self.request.waivers.without if self.matrix.part(name) is Part.COMPANION}
        return [line for line in requirements if self._is_member(line.name) and line.name not in left_out]

    def _is_member(self, name: str) -> bool:
        return self.matrix.is_member(name, self.family)

    @property
    def requirements(self) -> list[Requirement]:
        """All that the request says of the family's members."""
        return [*self._asked, *self._constraints]

    @cached_property
    def matching(self) -> list[BuildSet]:
        """The sets that agree with what was asked, whether they can work or not."""
        return [build_set for build_set in self._all if not build_set.missing_companions]

    @cached_property
    def _all(self) -> list[BuildSet]:
        return self._arranged(self._listed.all())

    def usable(self) -> Iterator[BuildSet]:
        """The sets that agree with what was asked and that nothing speaks against, best first."""
        return filter(self._is_usable, self._worth_judging)

    def _is_usable(self, build_set: BuildSet) -> bool:
        if self.objections(build_set):
            return False
        return all(self._index_has(build_set, role) for role in build_set.missing_companions)

    def best(self) -> BuildSet | None:
        return next(self.usable(), None)

    @cached_property
    def first_choice(self) -> BuildSet | None:
        """The listed set that this ROCm would get if no GPU, Python or rule stood in the way. It is not judged."""
        arranged = self._arranged(self._listed.near_rocm())
        return next((build_set for build_set in arranged if not build_set.adapted), None)

    def better_than(self, taken: BuildSet) -> Iterator[BuildSet]:
        """The usable sets that come before this one, and then the first choice if it is not usable."""
        yield from takewhile(lambda build_set: build_set is not taken, self.usable())
        first = self.first_choice
        if first and not taken.adapted and first.members != taken.members and not self._is_usable(first):
            yield first

    @cached_property
    def _worth_judging(self) -> list[BuildSet]:
        """The sets that may be usable. Only a pin or a waiver can bring in a build for another Python or ROCm."""
        if self._pins or self.request.waivers.allow:
            return self._all
        return self._arranged(self._listed.near_target())

    def _arranged(self, listed: Sequence[Members]) -> list[BuildSet]:
        """The sets in order: an installed and unlisted one, the listed ones that match, and the adapted ones."""
        if self._stacked:
            return [BuildSet(self, self._stacked, adapted=False)]
        listed = list(filter(self._avoids_skipped_sources, [*listed, *self._unlisted]))
        exact = sorted(filter(self._may_agree, listed), key=self._preference)
        complete = list(filter(self._agrees, exact))
        candidates = [*self._installed_and_unlisted(), *exact, *self._adapted(listed, complete)]
        unique = {tuple(members.values()): members for members in candidates}
        return [BuildSet(self, members, adapted=members not in exact) for members in unique.values()]

    @cached_property
    def _unlisted(self) -> list[Members]:
        """The family's sets that were found on the sources. They come after the matrix's own."""
        roles = [role.name for role in self.family.anchor_roles]
        return [members for members in self._state.unlisted.sets if any(role in members for role in roles)]

    @cached_property
    def _stacked(self) -> Members:
        """The one set that an add-on which brings this framework allows."""
        members = {slot: dist for slot, dist in (self._state.stack or {}).items() if self._is_member(dist.name)}
        return members if any(role.name in members for role in self.family.anchor_roles) else {}

    def _avoids_skipped_sources(self, members: Members) -> bool:
        skipped = self.request.skip_sources
        origins = (self.matrix.locate(member.index) for member in members.values())
        return not skipped or all(origin and origin.source.id not in skipped for origin in origins)

    def _agrees(self, members: Members) -> bool:
        return _meet_all(members, self._binding_on(members))

    def _may_agree(self, members: Members) -> bool:
        """Whether the set agrees with the request, apart from any unpinned companion that only its index may have."""

        def is_left_to_the_index(wanted: Requirement) -> bool:
            is_companion = self.matrix.part(wanted.name) is Part.COMPANION
            return is_companion and self.matrix.slot(wanted.name) not in members and wanted not in self._pins

        return _meet_all(members, filterfalse(is_left_to_the_index, self._binding_on(members)))

    def _binding_on(self, members: Members) -> list[Requirement]:
        """The requirements and constraints that a set with these members has to meet."""
        names = {member.name for member in members.values()}
        # A constraint on a companion binds only if something brings it, which the resolver will see.
        constraints = [
            constraint
            for constraint in self._constraints
            if constraint.name in names and self.matrix.part(constraint.name) is not Part.COMPANION
        ]
        return [*self._asked, *constraints]

    def _preference(self, members: Members) -> tuple[bool, bool, int, int]:
        """The sort key: a named source first, then the nearest to what was asked, then the most earlier pins kept."""
        named = {origin.url for origin in self.request.named_origins}
        is_from_named = any(member.index in named for member in members.values())
        kept = [member for member in members.values() if self.request.was_pinned(member)]
        keeps_gpu_code = _anchor_of(self.family, members) in kept
        originals = (*self.request.original_requirements, *self._state.facts.original_requirements)
        distance = releases_away(self.matrix, originals, members)
        # A set is no nearer to a companion's pin for having no build of it.
        pinned = {self.matrix.slot(line.name) for line in originals}
        lacks_one = any(role.name in pinned.difference(members) for role in self.family.roles_of(Part.COMPANION))
        return not is_from_named, lacks_one, distance, -len(kept) if keeps_gpu_code else 0

    def _adapted(self, listed: Sequence[Members], exact: Sequence[Members]) -> list[Members]:
        # A framework's pin names its GPU code, so that a listed match is the answer. A pin on a core that has
        # plugins does not: where the listed plugin is ruled out, the one of another set may still pair with it.
        if not self._pins or (exact and not self.family.has_plugins):
            return []
        adapted = _AdaptedSets(self.matrix, self.family, self.request, self._pins).from_listed(listed)
        return list(filter(self._agrees, adapted))

    def _installed_and_unlisted(self) -> list[Members]:
        """The installed set, if it may be a ROCm build that the matrix lacks.

        It stays while nothing speaks against it.
        """
        matrix, members = self.matrix, self._installed_members()
        if not any(role.name in members for role in self.family.anchor_roles):
            return []
        anchor = profile_of(matrix, _anchor_of(self.family, members))
        may_use_rocm = anchor.uses_rocm or anchor.runtime is Runtime.UNKNOWN
        is_in_no_set = anchor.row is None or anchor.row.avoid
        return [members] if is_in_no_set and may_use_rocm and self._agrees(members) else []

    def _installed_members(self) -> Members:
        """The family's installed members that are to be kept if they can be."""
        request = self.request
        names = [name for name in request.installed if name in request.preferred and self._is_member(name)]
        return {self.matrix.slot(name): request.installed[name] for name in names}

    def objections(self, build_set: BuildSet) -> list[Finding]:
        """Why a set is not chosen: its errors, or else the soft findings that the user has not overruled."""
        if errors := errors_in(build_set.findings):
            return errors
        soft = [
            finding for finding in filter(is_soft, build_set.findings) if not self._is_only_unlisted(build_set, finding)
        ]
        if not soft or self._stacked or build_set.anchor is self.request.installed.get(build_set.anchor.name):
            return []
        if self._is_pinned(build_set, soft) and not self._pin_means_a_failed_build(build_set):
            return []
        return soft

    def _is_only_unlisted(self, build_set: BuildSet, finding: Finding) -> bool:
        """Whether the finding only says that the matrix lacks a set which was looked for on that account."""
        if build_set.members not in self._unlisted:
            return False
        if finding.rule == "rocm-unknown":
            built_for, rocm = profile_of(self.matrix, build_set.anchor).built_for, self.request.target.rocm
            return built_for is None or (rocm is not None and built_for.series == rocm.series)
        return finding.rule == "build-unknown" or isinstance(finding.reason, GpuCodeUnknown)

    def _is_pinned(self, build_set: BuildSet, soft: Sequence[Finding]) -> bool:
        """Whether the user has pinned enough of the set to overrule these soft findings."""
        anchor = build_set.anchor
        if any(finding.rule in _NEED_THE_ANCHOR_PINNED for finding in soft):
            return any(pin.name == anchor.name and (pin.url or pin.pin == anchor.version) for pin in self._pins)
        return not {pin.name for pin in self._pins}.isdisjoint(member.name for member in build_set.in_use)

    def _pin_means_a_failed_build(self, build_set: BuildSet) -> bool:
        """Whether the pin also matches a better-known build that has an error.

        It then means that build, and is no permission to try a namesake.
        """
        for earlier in takewhile(lambda other: other.members != build_set.members, self._all):
            is_namesake = str(earlier.anchor) == str(build_set.anchor)
            if is_namesake and not earlier.adapted and errors_in(earlier.findings):
                return True
        return False


class _AdaptedSets:
    """Makes sets with the user's own pins put in, for a request that no listed set matches as it stands."""

    def __init__(self, matrix: Matrix, family: Family, request: Request, pins: Sequence[Requirement]) -> None:
        self._matrix, self._family, self._request = matrix, family, request
        # Of two pins for one role, the first counts; the other then turns the set down.
        self._pins = {matrix.slot(pin.name): pin for pin in reversed(pins)}

    def from_listed(self, listed: Sequence[Members]) -> Iterator[Members]:
        for base in list(self._around_unlisted_anchors(listed)) or listed:
            yield self._with_pins(base)

    def _around_unlisted_anchors(self, listed: Sequence[Members]) -> Iterator[Members]:
        """Yield a set around each build of the GPU code that is pinned and is in no listed set."""
        builder = ListedSets(self._matrix, self._family, self._request.target)
        for role in dict.fromkeys([*self._family.anchor_roles, *self._family.gpu_roles]):
            pin = self._pins.get(role.name)
            if pin is None or any(_meets(members, role.name, pin) for members in listed):
                continue
            for anchor in self._builds_to_try(pin, listed):
                profile = profile_of(self._matrix, anchor)
                if profile.uses_rocm or not self._leaves_gpu_to_plugins(role):
                    yield builder.around(replace(anchor, requires=profile.requires), profile.build)

    def _leaves_gpu_to_plugins(self, role: Role) -> bool:
        return role.part is Part.CORE and self._family.has_plugins

    def _with_pins(self, base: Members) -> Members:
        members = dict(base)
        for role, pin in self._pins.items():
            is_met = _meets(base, role, pin) and base[role].name == pin.name
            if not is_met and (builds := self._builds_to_try(pin, [base])):
                members[role] = builds[0]
        return members

    def _builds_to_try(self, pin: Requirement, nearest: Sequence[Members]) -> list[Distribution]:
        """The pinned build, once for each index that might have it. No index means those that pip would pool."""
        if pin.url:
            return _at_url(pin.name, pin.url)
        version = pin.pin
        assert version
        if self._family.has_plugins:
            return [Distribution(pin.name, version, self._index_in_plugin_family(pin.name, version))]
        named = [origin.url for origin in self._request.named_origins]
        return [Distribution(pin.name, version, index) for index in (*named, *self._likely_indexes(version, nearest))]

    def _index_in_plugin_family(self, name: str, version: Version) -> str | None:
        if version.local:
            return next((origin.url for origin in self._request.named_origins), None)
        return MAIN_INDEX if self._matrix.part(name) is Part.CORE else None

    def _likely_indexes(self, version: Version, nearest: Sequence[Members]) -> list[str | None]:
        if version.local is None:
            return [self._nearest_index(nearest)]
        if directory := self._directory_named_by_label(version):
            return [None, directory.url]
        return [None]

    def _nearest_index(self, nearest: Sequence[Members]) -> str | None:
        """The index of the best listed set. A pin with no label means that release's ROCm build there."""
        for members in nearest:
            index = _anchor_of(self._family, members).index
            origin = self._matrix.locate(index)
            if origin and origin.source.kind == "index":
                return index
        return None

    def _directory_named_by_label(self, version: Version) -> Origin | None:
        """The directory that a plain label such as `rocm6.2` names, on an index with a directory for each ROCm."""
        label = version.local or ""
        if label != f"rocm{rocm_named_in(label)}":
            return None
        for source in self._matrix.sources.values():
            has_this_kind = source.keeps_days if version.is_devrelease else source.is_charted
            if source.kind == "index" and has_this_kind:
                return Origin(source, label)
        return None


def _anchor_of(family: Family, members: Members) -> Distribution:
    """The member that holds the GPU code."""
    roles = (*family.anchor_roles, *family.gpu_roles)
    return next(members[role.name] for role in roles if role.name in members)


def _meet_all(members: Members, requirements: Iterable[Requirement]) -> bool:
    by_name = {member.name: member for member in members.values()}
    return all(wanted.name in by_name and wanted.is_met_by(by_name[wanted.name]) for wanted in requirements)


def _meets(members: Members, role: str, pin: Requirement) -> bool:
    return role in members and pin.is_met_by(members[role])


def _at_url(name: str, url_with_hash: str) -> list[Distribution]:
    url, sha256 = split_hash(url_with_hash)
    filename = filename_of(url)
    parsed = parse_filename(filename)
    if parsed is None:
        return []
    wheels = (filename,) if filename.endswith(".whl") else ()
    return [Distribution(name, parsed[1], url=url, sha256=sha256, wheels=wheels)]


# Judging a part of a solution before the rest is known


def check_part(
    matrix: Matrix, request: Request, dists: Sequence[Distribution], absent: Collection[str] = ()
) -> list[Finding]:
    """The findings that hold against these distributions whatever joins them.

    A rule does not count if one of its `unless` packages may yet come. Those in `absent` are known not to come.
    """
    as_asked_for = tuple(_as_asked_for(matrix, request, dist) for dist in dists)
    findings = _findings_on(matrix, request.target, as_asked_for, request.waivers)
    return [
        finding
        for finding in findings
        if not possible_unless_packages(matrix, request, matrix.rules[finding.rule], absent)
    ]


@lru_cache(maxsize=4096)
def _findings_on(matrix: Matrix, target: Target, dists: tuple[Distribution, ...], waivers: Waivers) -> list[Finding]:
    """Check the distributions, with a cache: each further search and each trial judges the same sets."""
    return check(matrix, target, dists, waivers, closed=False)


def _as_asked_for(matrix: Matrix, request: Request, dist: Distribution) -> Distribution:
    """Mark whether an add-on was requested. A candidate does not know who wants it, and some rules depend on that."""
    return replace(dist, requested=dist.name in request.names) if matrix.is_add_on(dist.name) else dist


def is_soft(finding: Finding) -> bool:
    """Whether the finding keeps a build from being chosen unasked, but not from someone who pins it."""
    if finding.severity is Severity.WARNING:
        return finding.rule in _BUILT_FOR_ANOTHER_ROCM
    return finding.severity is Severity.UNKNOWN


def possible_unless_packages(
    matrix: Matrix, request: Request, rule: Rule, absent: Collection[str]
) -> list[Requirement]:
    """The conditions of a rule's `unless` whose packages may turn out to be in the solution.

    Only a whole solution shows that a package is absent. So the resolver first assumes that these will come,
    and tries again without the assumption if they do not.
    """
    not_ruled_out = (package for package in rule.unless if package.name not in absent)
    return [package for package in not_ruled_out if _may_be_brought(matrix, request, package.name)]


def _may_be_brought(matrix: Matrix, request: Request, name: str) -> bool:
    """Whether the request may lead to this package.

    Any package may bring an ordinary one. A framework comes only with its own family, or with a library.
    """
    starts = [*request.names, *request.installed, *request.locked]
    family = matrix.family(name)
    if family is None:
        return bool(starts)
    return any(matrix.family(start) is family or not matrix.has_fixed_source(start) for start in starts)
