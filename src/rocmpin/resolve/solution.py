"""The resolver's answer, and how it is made from a search's pins and judged as a whole."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple, Protocol

from rocmpin.matrix import Matrix, Part, profile_of
from rocmpin.matrix.availability import DEVICE_EXTRA
from rocmpin.model import Distribution, Finding, Location, Requirement
from rocmpin.reasons.candidates import FileYanked, ForNewerGlibc, SdistNotAllowed, UnknownExtra, UnknownExtraOfParent
from rocmpin.resolve.addons import notes_on_variants
from rocmpin.resolve.catalog import Artifact, Catalog
from rocmpin.resolve.dependencies import Dependencies
from rocmpin.resolve.files import for_newer_glibc
from rocmpin.resolve.graph import Dependency, ExtrasCandidate, Key, PackageCandidate, Pins, SetCandidate, package_of
from rocmpin.resolve.held_back import explain_held_back
from rocmpin.resolve.installed import environment_after
from rocmpin.resolve.metadata import report_unmet_minimums
from rocmpin.resolve.request import Request
from rocmpin.resolve.sets import BuildSet
from rocmpin.resolve.state import SearchState
from rocmpin.rules import check, errors_in, finding_for, waive
from rocmpin.rules.addons import is_ruled_out


class Solution(NamedTuple):
    """What to install, or with an error among its findings, why there is nothing."""

    dists: tuple[Distribution, ...] = ()
    artifacts: Mapping[str, Artifact] = {}
    """The file of each distribution that is not installed or locked already."""
    findings: tuple[Finding, ...] = ()
    sets: tuple[BuildSet, ...] = ()

    @property
    def refused(self) -> bool:
        return bool(errors_in(self.findings))


class Solver(Protocol):
    """The resolver, as an improvement sees it."""

    @property
    def matrix(self) -> Matrix: ...

    @property
    def catalog(self) -> Catalog: ...

    def solve(self, request: Request, state: SearchState, *, explore: bool = False) -> Solution: ...


Improvement = Callable[[Solver, Request, SearchState, Solution], Solution]
"""A function from a request, the state that it was solved in and its solution, to a solution that is no worse."""


def solution_from(dependencies: Dependencies, pins: Pins) -> Solution:
    """Turn a search's pins into distributions, with their files and every finding on them."""
    return _SolutionBuilder(dependencies, pins).solution()


class _SolutionBuilder:
    def __init__(self, dependencies: Dependencies, pins: Pins) -> None:
        self._dependencies, self._reader = dependencies, dependencies.reader
        self._matrix, self._request = dependencies.matrix, dependencies.request
        self._state = dependencies.finder.state
        self._asked = set(map(self._matrix.slot, self._request.names))
        self._requested = set(map(self._matrix.slot, self._request.requested))
        self._packages: list[PackageCandidate] = []
        self._sets: list[BuildSet] = []
        self._extras: dict[Key, set[str]] = {}
        self._parents: dict[Key, set[str]] = {}
        self._parents_of_extras: dict[tuple[Key, str], Distribution] = {}
        for candidate in pins.values():
            if isinstance(candidate, PackageCandidate):
                self._packages.append(candidate)
            elif isinstance(candidate, SetCandidate):
                self._sets.append(candidate.build_set)
            elif isinstance(candidate, ExtrasCandidate):
                self._extras.setdefault(candidate.base.key, set()).update(candidate.key.extras)
            if parent := package_of(candidate):
                self._record_parent(parent, dependencies.of(candidate))
        self._packages.sort(key=lambda package: package.dist.name)

    def _record_parent(self, parent: PackageCandidate, dependencies: Iterable[Dependency]) -> None:
        for dependency in dependencies:
            if dependency.key != parent.key:
                self._parents.setdefault(dependency.key, set()).add(parent.dist.name)
            for extra in dependency.key.extras:
                self._parents_of_extras.setdefault((dependency.key.base, extra), parent.dist)

    def solution(self) -> Solution:
        dists, artifacts = [], {}
        findings: list[Finding] = []
        for package in self._packages:
            dist = self._described(package)
            dists.append(dist)
            if package.artifact and not package.present:
                artifacts[dist.name] = package.artifact
                findings += self._remarks_on(package, package.artifact, dist)
        findings += [
            *self._ruled_out(dists),
            *self._verdict(dists),
            *report_unmet_minimums(self._matrix, self._reader, dists),
            *self._request.remarks,
        ]
        findings += notes_on_variants(self._matrix, self._request, dists)
        for build_set in self._sets:
            findings += self._dependencies.finder.replacements.notes(build_set, self._packages)
            if note := explain_held_back(self._dependencies, dists, build_set):
                findings.append(note)
        findings = waive(findings, self._request.waivers.allow)
        return Solution(tuple(dists), artifacts, tuple(findings), tuple(self._sets))

    def _described(self, package: PackageCandidate) -> Distribution:
        """The package's distribution, with its requirements, its extras and who brought it filled in."""
        if package.dist.name in self._request.locked:
            return package.dist
        # A project's dependency groups are not in its metadata, so nothing else accounts for what they list.
        is_only_listed = package.key.name in self._asked and package.key not in self._parents
        return replace(
            package.dist,
            requires=self._reader.metadata(package).requires,
            extras=self._reader.device_extras(package).union(self._extras.get(package.key, ())),
            via=tuple(sorted(self._brought_by(package))),
            requested=package.key.name in self._requested or is_only_listed,
            wheels=package.dist.wheels or self._wheels_seen(package),
        )

    def _wheels_seen(self, package: PackageCandidate) -> tuple[str, ...]:
        """The file that its source was seen to have, where the build's row knows of none for this Python."""
        dist, request = package.dist, self._request
        row = profile_of(self._matrix, dist).row if self._state.unlisted.sets else None
        if not row or not row.lacks_python(request.target.python):
            return ()
        file = package.artifact or self._dependencies.finder.pool.files.file_of(replace(dist, url=None))
        return (file.filename,) if file and file.is_wheel else ()

    def _brought_by(self, package: PackageCandidate) -> set[str]:
        """The names of the package's parents. A member that only its set brings is put down to the set's lead."""
        if package.key in self._parents or package.key.name in self._asked:
            return self._parents.get(package.key, set())
        family = self._matrix.family(package.dist.name)
        return {build_set.lead.name for build_set in self._sets if build_set.family is family} - {package.dist.name}

    def _remarks_on(self, package: PackageCandidate, file: Artifact, dist: Distribution) -> Iterator[Finding]:
        matrix, subject = self._matrix, str(dist)
        is_unbuilt = self._request.needs_build_permission(matrix, file)
        if is_unbuilt:
            reason = SdistNotAllowed(file.name, file.version, file.filename, dist.via, self._wheel_beside(file))
            yield finding_for(matrix, "sdist-not-allowed", reason, subject=subject, packages=[dist.name])
        if file.yanked is not None:
            yield finding_for(matrix, "yanked", FileYanked(file.yanked), subject=subject, packages=[dist.name])
        if not is_unbuilt:  # what an unbuilt sdist says of itself may not be all
            yield from self._unknown_extras(package, dist)

    def _unknown_extras(self, package: PackageCandidate, dist: Distribution) -> Iterator[Finding]:
        by_parent: dict[Distribution | Location | None, tuple[str, ...]] = {}
        unknown = dist.extras - self._reader.metadata(package).extras
        if self._matrix.part(dist.name) is Part.SDK and not (package.artifact and package.artifact.is_wheel):
            # An index for one family of GPUs has their kernels in the libraries, and no extra for each.
            unknown = frozenset(extra for extra in unknown if not extra.startswith(DEVICE_EXTRA))
        for extra in sorted(unknown):
            parent = self._who_asked_for(package, extra)
            by_parent[parent] = (*by_parent.get(parent, ()), extra)
        for parent, extras in by_parent.items():
            reason = UnknownExtraOfParent(extras, parent) if parent else UnknownExtra(extras)
            yield finding_for(self._matrix, "unknown-extra", reason, subject=str(dist), packages=[dist.name])

    def _who_asked_for(self, package: PackageCandidate, extra: str) -> Distribution | Location | None:
        """The package or the line of a file that asked for an extra, or None if it was typed."""
        for line in self._request.requirements:
            if line.name == package.dist.name and extra in line.extras:
                return line.location
        return self._parents_of_extras.get((package.key, extra))

    def _wheel_beside(self, sdist: Artifact) -> ForNewerGlibc | None:
        """The glibc that a wheel of the sdist's release needs, if only that keeps the target from it."""
        if sdist.index is None or self._matrix.has_fixed_source(sdist.name):
            return None  # it was not chosen from the ordinary indexes
        target = self._request.target
        listing = self._dependencies.finder.catalog.listing(sdist.name, target, None)
        wheel = for_newer_glibc(listing, target, lambda version: version == sdist.version)
        return wheel[1] if wheel else None

    def _ruled_out(self, dists: Sequence[Distribution]) -> list[Finding]:
        """The errors on what the answer requires and the search went on without."""
        request, seen = self._request, self._dependencies.ruled_out
        if not seen:
            return []
        found: dict[str, Distribution] = {}
        # The needs of the user's own projects are among the request's, and those of what stays are not its affair.
        projects = {line.declared_by for line in request.requirements}
        libraries = [dist for dist, package in zip(dists, self._packages, strict=True) if not package.present]
        askers: list[tuple[tuple[str, ...], Sequence[Requirement]]] = [((), request.requirements)]
        askers += [((dist.name,), dist.needs(request.target)) for dist in libraries if dist.name not in projects]
        for via, requirements in askers:
            for dist in filter(None, map(seen.get, map(self._reader.for_this_target, requirements))):
                earlier = found.get(dist.name, dist)
                found[dist.name] = replace(earlier, via=(*earlier.via, *via), implied=bool(earlier.via or via))
        findings = check(self._matrix, request.target, list(found.values()), request.waivers, closed=False)
        return list(filter(is_ruled_out, findings))

    def _verdict(self, dists: list[Distribution]) -> list[Finding]:
        """The findings on the environment as it would be, less those on packages that this request leaves alone."""
        matrix, request = self._matrix, self._request
        concerned = {package.dist.name for package in self._packages if not self._dependencies.is_protected(package)}
        after = environment_after(matrix, request, dists)
        findings = check(matrix, request.target, list(after.values()), request.waivers)
        return [finding for finding in findings if concerned.intersection(finding.packages)]
