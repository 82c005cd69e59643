"""Cure an import that the probe saw fail, by trying it again with a missing package, or with other releases.

Metadata does not say which release of a library has a name, and the matrix knows that of a few libraries only.
"""

from __future__ import annotations

import contextlib
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, islice, zip_longest
from pathlib import Path

from packaging.version import Version

from rocmpin.doctor.imports import FailedImport
from rocmpin.errors import RocmpinError
from rocmpin.host.probe import Prober, Probes
from rocmpin.index.catalog import IndexCatalog
from rocmpin.install.installer import Installer
from rocmpin.matrix.names import known_provider, overlapping
from rocmpin.model import Distribution, Finding, Requirement, Severity
from rocmpin.plan.command import CommandWriter
from rocmpin.plan.planner import Planner
from rocmpin.progress import Progress
from rocmpin.project.usage import Reached, names_lacking_in
from rocmpin.resolve.catalog import Artifact
from rocmpin.resolve.comparing import has_same_builds, unless_worse
from rocmpin.resolve.request import Request
from rocmpin.resolve.resolver import resolve
from rocmpin.resolve.solution import Solution
from rocmpin.resolve.suggest.relax import Alternative
from rocmpin.text import join_words
from rocmpin.wheels import BadWheel, open_wheel

_MOST_TRIALS = 14
"""For one failure."""
_LARGEST_TRIAL = 100 * 1000 * 1000
"""The bytes of wheels that one trial may download."""


def with_cures(probed: Probes, prober: Prober, new_installer: Callable[[], Installer], progress: Progress) -> Probes:
    """Return the probe's result, with one command as the fix of all the failed imports that other releases cure."""
    failures = [finding.reason for finding in probed.findings if isinstance(finding.reason, FailedImport)]
    if not failures:
        return probed
    # The install is done, so whatever goes wrong from here on costs only some advice.
    with contextlib.suppress(RocmpinError), new_installer().planning() as planning:
        if planning:
            finder = _CureFinder(*planning, prober, progress)
            finder.cure(failures, probed.names_found)
            return probed._replace(findings=tuple(map(finder.with_fix, probed.findings)), cure=finder.free_cure)
    return probed


class _CureFinder:
    """Looks for one command that cures a probe's failed imports. `planner` has the environment as it stands."""

    def __init__(
        self, planner: Planner, catalog: IndexCatalog, writer: CommandWriter, prober: Prober, progress: Progress
    ) -> None:
        self._matrix, self._solution = planner.inputs.matrix, planner.solution
        self._catalog, self._writer, self._prober, self._progress = catalog, writer, prober, progress
        # A followed lock's hashes hold only for the releases that stay.
        self._asked = replace(planner.request, lock_entries=())
        self._locked = {entry.name for lock in planner.inputs.followed_locks for entry in lock.requirements}
        self._deadline = time.monotonic() + prober.seconds
        self._pins: dict[str, Version] = {}
        """The releases that have cured something so far."""
        self._working: set[str] = set()
        """The names that can be imported with those."""
        self._undeclared: set[str] = set()
        """The packages that a planned library imports and does not require."""
        self.free_cure: tuple[Requirement, ...] = ()

    def cure(self, failures: Sequence[FailedImport], names_found: Sequence[str]) -> None:
        self._working = set(names_found)
        names = [*names_found, *(name for failure in failures for name in failure.names)]
        for failure in sorted(failures, key=lambda failure: failure.reached):
            if not self._working.issuperset(failure.names):
                self._cure(failure, names)
            if failure.reached is not Reached.MAYBE and all(map(self._is_free_choice, self._pins)):
                self.free_cure = self._taking(self._pins).added

    def _is_free_choice(self, name: str) -> bool:
        """Whether the plan needs the package, and the resolver might as well have taken the release that cures."""
        is_needed = self._is_planned(name) or (name in self._undeclared and name not in self._asked.installed)
        is_allowed = all(line.allows(self._pins[name]) for line in self._asked.lines_on(name))
        return is_needed and is_allowed and name not in self._locked

    def _is_planned(self, name: str) -> bool:
        return any(dist.name == name for dist in self._solution.dists)

    def with_fix(self, finding: Finding) -> Finding:
        failure = finding.reason
        if not isinstance(failure, FailedImport):
            return finding
        if not self._working.issuperset(failure.names):
            return self._with_another_framework(finding, failure.answer.missing_name)
        cure = self._taking(self._pins)
        # That another release has the name shows that the code was written for it, and is not merely stale.
        severity = max(finding.severity, Severity.WARNING)
        releases = join_words(f"{name} {version}" for name, version in self._pins.items())
        remark = f"there is no such failure with {releases}"
        if overridden := sorted(self._pins.keys() - {line.name for line in cure.added}):
            remark += f", though that goes against what is asked of {join_words(overridden)}"
        return replace(finding.with_remark(remark, severity), fix=self._writer.for_alternative(cure))

    def _with_another_framework(self, finding: Finding, name: str | None) -> Finding:
        """Give as the fix a release of the framework that has a name. It is too large to try, but the matrix knows."""
        frameworks = [dist for dist in self._solution.dists if self._matrix.has_fixed_source(dist.name)]
        bounds = [bound for dist in frameworks if (bound := names_lacking_in(self._matrix, dist).get(name or ""))]
        request = replace(self._asked, requirements=(*self._asked.requirements, *bounds))
        if not bounds or self._asked.locked or not self._solved(request):
            return finding
        fix = self._writer.for_alternative(Alternative(request, added=tuple(bounds)))
        return replace(finding.with_remark(f"{join_words(bounds)} has {name}", finding.severity), fix=fix)

    def _cure(self, failure: FailedImport, names: Sequence[str]) -> None:
        for name, version in islice(chain(self._additions(failure), self._moves(failure)), _MOST_TRIALS):
            if time.monotonic() > self._deadline:
                return
            pins = {**self._pins, name: version}
            if working := self._try(pins, failure, names):
                self._pins, self._working = pins, working
                return

    def _additions(self, failure: FailedImport) -> Iterator[tuple[str, Version]]:
        """Yield the package of a module that is missing, if the matrix knows it. A name alone is only a guess."""
        line = known_provider(self._matrix, failure.answer.missing_module or "")
        if line and not (self._asked.locked or line.name in self._asked.waivers.without):
            added = self._solved(replace(self._asked, requirements=(*self._asked.requirements, line)))
            if file := added and added.artifacts.get(line.name):
                # What the project's own code misses is for the user to add.
                if self._is_planned(failure.package.dist.name) and not failure.package.dist.is_users_project:
                    self._undeclared.add(line.name)
                yield line.name, file.version

    def _moves(self, failure: FailedImport) -> Iterator[tuple[str, Version]]:
        suspects = [dist for dist in failure.suspects if self._may_move(dist, failure)]
        if suspects:
            self._progress.say(f"Trying other releases of {join_words(dist.name for dist in suspects)}")
        yield from filter(None, chain.from_iterable(zip_longest(*map(self._other_releases, suspects))))

    def _may_move(self, dist: Distribution, failure: FailedImport) -> bool:
        if dist.tree or self._matrix.is_managed(dist.name) or self._asked.locked:
            return False
        if any(dist.name in group for group in overlapping(self._matrix, [each.name for each in self._solution.dists])):
            return False  # unpacked aside it would work, and installed it would be mixed with the other's files again
        # What the project's own pin lacks, in a place that may never run, its authors have done without too.
        is_pinned = any(line.pin for line in self._asked.lines_on(dist.name))
        return not (is_pinned and failure.reached is Reached.MAYBE)

    def _other_releases(self, dist: Distribution) -> list[tuple[str, Version]]:
        """Return pins to try: the last release of the series that are 1, 2, 4 and so on before or after its own."""
        assert dist.version
        try:
            files = self._catalog.listing(dist.name, self._asked.target, None).files
        except RocmpinError:
            return []
        ordinary = (file for file in files if file.is_wheel and file.yanked is None and not file.version.is_prerelease)
        last_of_series = {
            _series(version, dist.version): version for version in sorted(file.version for file in ordinary)
        }
        older = [version for version in reversed(last_of_series.values()) if version < dist.version]
        newer = [version for version in last_of_series.values() if version > dist.version]
        versions = chain.from_iterable(zip_longest(_ever_further(older), _ever_further(newer)))
        return [(dist.name, version) for version in versions if version]

    def _try(self, pins: Mapping[str, Version], failure: FailedImport, names: Sequence[str]) -> set[str] | None:
        """Return the names that can be imported with these pins, if that cures the failure and breaks nothing.

        The environment stays as it is. The other releases are unpacked aside, and come first on the import path.
        """
        wheels = self._wheels_for(pins)
        if not wheels:
            return None
        with tempfile.TemporaryDirectory(prefix="rocmpin-", ignore_cleanup_errors=True) as directory:
            try:
                for wheel in wheels:
                    with open_wheel(self._catalog.verified_wheel(wheel, self._asked.target).path) as archive:
                        archive.extractall(directory)
            except (RocmpinError, BadWheel, OSError):
                return None
            prober = self._prober.with_first_on_path(Path(directory))
            # Most trials fail, which the failure's own names show soonest. A decorator that only hides it is no cure.
            if not _imported(prober._replace(follow_wrapped=True), failure.names).issuperset(failure.names):
                return None
            working = _imported(prober, names)
        return working if working.issuperset([*self._working, *failure.names]) else None

    def _wheels_for(self, pins: Mapping[str, Version]) -> list[Artifact]:
        """Return what would be installed for these pins. There is nothing if that is refused, or is no small change."""
        solution = self._solved(self._taking(pins).request)
        if solution is None or not has_same_builds(self._matrix, solution, self._solution):
            return []
        files = [file for file in solution.artifacts.values() if not file.tree]
        is_small = sum(file.size or 0 for file in files) <= _LARGEST_TRIAL
        return files if is_small and all(file.is_wheel for file in files) else []

    def _solved(self, request: Request) -> Solution | None:
        return unless_worse(partial(resolve, self._matrix, self._catalog, request, explore=False), self._solution)

    def _taking(self, pins: Mapping[str, Version]) -> Alternative:
        """Return the request with these pins: as requirements, or as overrides where the user's lines rule them out."""
        asked, added, overrides = self._asked, list[Requirement](), list[Requirement]()
        for name, version in pins.items():
            is_allowed = all(line.allows(version) for line in asked.lines_on(name))
            (added if is_allowed else overrides).append(Requirement.pinning(name, version))
        request = replace(asked, requirements=(*asked.requirements, *added))
        return Alternative(request.overriding(self._matrix, overrides), added=tuple(added))


def _imported(prober: Prober, names: Sequence[str]) -> set[str]:
    return {name for name, answer in prober.import_each(names).items() if not answer.error}


def _series(version: Version, installed: Version) -> tuple[int, ...]:
    """Return what a release shares with its patches. Before 1.0, the installed series' own may add or drop a name."""
    is_apart = version.major == 0 and version.minor in (0, installed.minor)
    return version.release if is_apart else version.release[:2]


def _ever_further(versions: Sequence[Version]) -> Iterator[Version]:
    """Yield the first, the second, the fourth and so on. A name may have gone many releases ago."""
    place = 1
    while place <= len(versions):
        yield versions[place - 1]
        place *= 2
