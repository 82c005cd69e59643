"""Look beyond the matrix for a request that its rows cannot meet.

The matrix is what is known, and not all that exists. So after a refusal the sources are asked, one origin at a time,
and the search is run again with what each offers.
"""

from __future__ import annotations

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from urllib.parse import urlsplit

from packaging.version import Version

from rocmpin.errors import NetworkError
from rocmpin.matrix import Family, Matrix, Origin, Source, profile_of, public, rocm_named_in
from rocmpin.matrix.profile import label_of
from rocmpin.model import MAIN_INDEX, Finding, Reason, Requirement, Severity
from rocmpin.reasons.builds import index_name
from rocmpin.reasons.refusals import NothingUnlistedFound, SourceNotAsked, TriedUnlisted, sdist_needed
from rocmpin.resolve.catalog import Catalog
from rocmpin.resolve.listed_sets import Members, series_apart
from rocmpin.resolve.request import Request
from rocmpin.resolve.sets import BuildSet, SetFinder
from rocmpin.resolve.solution import Solution
from rocmpin.resolve.state import SearchState, Unlisted
from rocmpin.resolve.unlisted_sets import UnlistedSets
from rocmpin.resolve.versions import bounds_of
from rocmpin.rules import errors_in, finding_for
from rocmpin.target import Release

logger = logging.getLogger(__name__)

_FIXED_BY_ANOTHER_BUILD = ("python-unsupported", "gfx-missing", "gfx-refused", "not-on-index")


class SourceExplorer:
    """Gives the resolver more builds after each refusal, for as long as the sources have any that may help."""

    def __init__(self, matrix: Matrix, catalog: Catalog, request: Request, start: SearchState) -> None:
        self._matrix, self._state = matrix, start
        self._finder = _UnlistedFinder(matrix, catalog, request)
        self._refusals: list[Solution] = []
        """The refusals so far, of which the first is of the listed builds alone."""

    def add_builds_or_refuse(self, refusal: Solution) -> SearchState | Solution:
        """Return a state with the builds of the next origin that has any, or else the refusal that stands."""
        matrix = self._matrix
        self._refusals.append(refusal)
        if found := self._finder.next_find(refusal):
            self._state = replace(self._state, unlisted=self._state.unlisted.joined(found))
            return self._state
        first, asked = self._refusals[0], self._finder.asked
        if _blamed(matrix, refusal).keys() >= _blamed(matrix, first).keys():
            return _with_note(matrix, first, NothingUnlistedFound(asked)) if asked else first
        # A build was found, and what is in the way now is something else.
        return _with_note(matrix, refusal, TriedUnlisted(*self._state.unlisted))

    def are_needed(self) -> bool:
        """Whether only the sources could answer the request, so that an outage of one must not pass for a refusal."""
        return self._finder.is_past_the_matrix(self._refusals[-1])

    def refuse_despite(self, outage: NetworkError) -> Solution:
        """The refusal of the listed builds, with a note that a source could not be asked."""
        return _with_note(self._matrix, self._refusals[0], SourceNotAsked(outage.address))


def _with_note(matrix: Matrix, refusal: Solution, reason: Reason) -> Solution:
    note = finding_for(matrix, "source-unchecked", reason, packages=[], severity=Severity.NOTE)
    return refusal._replace(findings=(*refusal.findings, note))


def _blamed(matrix: Matrix, solution: Solution) -> dict[str, Family | None]:
    """The blamed packages that another build might help with: add-ons by their names, and families by their leads'."""
    errors = [error for error in errors_in(solution.findings) if error.rule != "gave-up" and not sdist_needed(error)]
    blamed: dict[str, Family | None] = {}
    for name in (name for error in errors for name in error.packages):
        if matrix.is_add_on(name):
            blamed[name] = None
        elif family := matrix.family(name):
            blamed[family.lead] = family
    return blamed


class _UnlistedFinder:
    """Looks through the sources for builds of the packages that a refusal blames."""

    def __init__(self, matrix: Matrix, catalog: Catalog, request: Request) -> None:
        self._matrix, self._catalog, self._request = matrix, catalog, request
        self._finds: dict[str, Iterator[Unlisted]] = {}
        self._searched: list[Origin] = []

    @property
    def asked(self) -> tuple[str, ...]:
        """The hosts that have been searched for a framework."""
        hosts = (urlsplit(origin.url).hostname or index_name(origin.url) for origin in self._searched)
        return tuple(dict.fromkeys(hosts))

    def next_find(self, refusal: Solution) -> Unlisted | None:
        """The builds at the next origin that has any for a package which is to blame, or None if no origin is left."""
        request = self._request
        if request.target.rocm is None:
            return None
        for name, family in _blamed(self._matrix, refusal).items():
            if name in request.locked or name in request.waivers.cpu:
                continue
            if name not in self._finds:
                self._finds[name] = self._of_family(family, refusal) if family else self._of_add_on(name)
            if found := next(self._finds[name], None):
                return found
        return None

    def _of_family(self, family: Family, refusal: Solution) -> Iterator[Unlisted]:
        matrix, request = self._matrix, self._request.constrained_by_demands_in(errors_in(refusal.findings))
        if self._is_known_to_fail(SetFinder(matrix, request, family)):
            return
        rocm = _rocm_sought(matrix, request, family)
        offered = UnlistedSets(matrix, self._catalog, self._request, family, rocm)
        for name in _anchor_names(matrix, family, rocm):
            for origin in _origins_to_search(matrix, request, name, rocm):
                logger.debug("looking for an unlisted %s at %s", name, origin.label)
                self._searched.append(origin)
                if sets := [members for members in offered.at(origin, name) if self._is_new(members)]:
                    yield Unlisted(sets=tuple(sets))

    def _is_new(self, members: Members) -> bool:
        """Whether the set has a build, or a wheel for this Python, that the matrix does not list."""
        return any(member.wheels or not profile_of(self._matrix, member).row for member in members.values())

    def _of_add_on(self, name: str) -> Iterator[Unlisted]:
        """Yield each origin that has unlisted builds of an add-on.

        One that brings its own framework is left to `stacks`.
        """
        matrix, request = self._matrix, self._request
        if matrix.own_source(name):
            return
        for origin in _origins_to_search(matrix, request, name, _rocm_sought(matrix, request, matrix.family(name))):
            if origin not in request.named_origins and self._has_unlisted(name, origin):
                yield Unlisted(add_ons=((name, origin),))

    def _has_unlisted(self, name: str, origin: Origin) -> bool:
        files = self._catalog.listing(name, self._request.target, origin).files
        return any(profile_of(self._matrix, file.distribution).row is None for file in files)

    # What the matrix can tell without asking

    def _is_known_to_fail(self, sets: SetFinder) -> bool:
        """Whether the very release that is pinned was built for this ROCm, and a rule says why it cannot work."""
        if not any(line.pin and line.name == sets.family.lead for line in sets.requirements):
            return False
        own = [build_set for build_set in sets.matching if not build_set.adapted and self._is_for_this_rocm(build_set)]
        return bool(own) and all(_has_a_fault_of_its_own(build_set.findings) for build_set in own)

    def _is_for_this_rocm(self, build_set: BuildSet) -> bool:
        built_for, rocm = profile_of(self._matrix, build_set.anchor).built_for, self._request.target.rocm
        return bool(built_for and rocm and built_for.series == rocm.series)

    def is_past_the_matrix(self, refusal: Solution) -> bool:
        """Whether the rows have nothing to say of what is asked, so that only the sources could refuse it."""
        matrix, request = self._matrix, self._request.constrained_by_demands_in(errors_in(refusal.findings))
        if not matrix.series_of(request.target.rocm):
            return True
        blamed = _blamed(matrix, refusal)
        families = list(filter(None, blamed.values()))
        at_fault = [line for line in request.lines if line.name in blamed or matrix.family(line.name) in families]
        return any(map(self._is_past_its_rows, at_fault)) or any(map(self._is_python_too_new, families))

    def _is_past_its_rows(self, line: Requirement) -> bool:
        matrix = self._matrix
        if line.pin and line.pin.local:
            return "rocm" in line.pin.local and not matrix.builds(line.name, line.pin)
        known = _releases_for_rocm(matrix, line.name)
        if not known or line.url or any(map(line.allows, known)):
            return False
        return any(bound >= max(known) for bound in bounds_of(line))

    def _is_python_too_new(self, family: Family) -> bool:
        rows = [build.row for role in family.anchor_roles for build in self._matrix.builds_in(role)]
        newest = [row.python.ranges[-1][1] for row in rows if row.python and row.runtime.uses_rocm]
        return bool(newest) and self._request.target.python.series > max(newest)


def _releases_for_rocm(matrix: Matrix, name: str) -> list[Version]:
    """The package's releases that the rows list for ROCm. A family with plugins is numbered as its plugins are."""
    family = matrix.family(name) if matrix.has_fixed_source(name) else None
    builds = matrix.builds_in(family.anchor_roles[0]) if family and family.has_plugins else matrix.builds(name)
    return [public(build.version) for build in builds if build.row.runtime.uses_rocm]


def _has_a_fault_of_its_own(findings: Sequence[Finding]) -> bool:
    return any(error.rule not in _FIXED_BY_ANOTHER_BUILD for error in errors_in(findings))


# Where an unlisted build may be: which directories of which sources, and under which names


def _rocm_sought(matrix: Matrix, request: Request, family: Family | None) -> Release:
    """The ROCm to find builds for: the one in a pin's label, as in `torch==2.11.0+rocm7.13.0`, or else the target's."""
    lines = [line for line in request.lines if matrix.family(line.name) is family]
    labelled = (rocm_named_in(label_of(line.pin)) for line in lines if matrix.has_fixed_source(line.name))
    rocm = next(filter(None, labelled), request.target.rocm)
    assert rocm
    return rocm


def _anchor_names(matrix: Matrix, family: Family, rocm: Release) -> list[str]:
    """What the package that holds the family's GPU code is called on this ROCm. A plugin is named for its major."""
    role = family.anchor_roles[0]
    patterns = [row.name for row in matrix.packages.values() if row.role == role.name and "*" in row.name]
    if not patterns:
        return [matrix.usual_package(role)]
    builds = matrix.builds_in(role)
    known = [build.name for build in builds if build.row.built_for and build.row.built_for.major == rocm.major]
    return list(dict.fromkeys(known)) or [pattern.replace("*", str(rocm.major)) for pattern in patterns]


def _origins_to_search(matrix: Matrix, request: Request, name: str, rocm: Release) -> list[Origin]:
    """The origins that the user named, then those for this ROCm, then the directories of its nearest neighbours."""
    sources = _sources_of(matrix, name)
    origins = [origin for origin in request.named_origins if origin.has_pages]
    if _main_index_has_rocm_builds(matrix, name) and (main := matrix.locate(MAIN_INDEX)):
        origins.append(main)
    for source in sources:
        origins += _directories_for(matrix, source, rocm, request.target.gfx)
    for source in sources:
        origins += _neighbouring_directories(matrix, source, name, rocm)
    return _unique_and_usable(origins, request)


def _unique_and_usable(origins: Sequence[Origin], request: Request) -> list[Origin]:
    usable = (
        origin for origin in origins if not origin.lacks_directory and origin.source.id not in request.skip_sources
    )
    return list({origin.url: origin for origin in usable}.values())


def _main_index_has_rocm_builds(matrix: Matrix, name: str) -> bool:
    package = matrix.package(name)
    return package is not None and package.untagged.uses_rocm and not matrix.is_add_on(name)


def _sources_of(matrix: Matrix, name: str) -> list[Source]:
    """The sources to search for a package. One with a directory for each ROCm counts only for what it publishes."""
    role = matrix.role(name)
    assert role
    publishers = {build.row.source for build in matrix.builds_in(role)}
    searched = [source for source in matrix.sources.values() if source.label]
    if matrix.is_add_on(name):
        return [source for source in searched if source.id in publishers]
    return [source for source in searched if source.id in publishers or not source.has_channels]


def _directories_for(matrix: Matrix, source: Source, rocm: Release, gfx: Sequence[str]) -> Iterator[Origin]:
    if source.has_channels:
        # A directory may be named for a series or for one of its patch releases.
        spelled = [source.channel.format(rocm=release) for release in (rocm, rocm.series)]
        channels = (*spelled, *_listed_directories(matrix, source, rocm))
        yield from (Origin(source, channel) for channel in channels if channel)
    elif _may_have_an_sdk(matrix, rocm):
        yield matrix.origin_for_gpus(source, gfx)


def _listed_directories(matrix: Matrix, source: Source, rocm: Release) -> list[str]:
    rows = (row for row in matrix.build_rows if row.source == source.id)
    return [row.channel for row in rows if row.built_for and row.built_for.agrees_with(rocm)]


def _may_have_an_sdk(matrix: Matrix, rocm: Release) -> bool:
    """Whether this ROCm may have a pip SDK. An index with no directory for each ROCm holds that and its builds."""
    series = matrix.series_of(rocm)
    return series.sdk_source is not None if series else rocm > min(matrix.series, default=())


def _neighbouring_directories(matrix: Matrix, source: Source, name: str, rocm: Release) -> list[Origin]:
    """The source's directories for ROCms of the same HIP, nearest first. A build that brings its ROCm runs on those."""
    if source.kind != "index" or not matrix.series_of(rocm):
        return []
    directories = {
        build.row.channel: build.row.built_for
        for build in matrix.builds(name)
        if build.row.source == source.id and build.row.channel and build.row.built_for
    }
    near = [channel for channel in directories if matrix.hip_major(directories[channel]) == matrix.hip_major(rocm)]
    near.sort(key=lambda channel: series_apart(matrix, rocm, directories[channel]))
    return [Origin(source, channel) for channel in near]
