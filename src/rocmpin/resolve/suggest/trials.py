"""Resolve variants of a refused request: within a budget, and without running code that the user has not allowed."""

from __future__ import annotations

from collections.abc import Callable
from copy import copy
from dataclasses import replace
from functools import partial
from typing import NamedTuple, TypeVar

from rocmpin.errors import NetworkError, RocmpinError
from rocmpin.matrix import Family, Matrix, Origin
from rocmpin.model import Finding, Requirement, SourceTree
from rocmpin.reasons.candidates import CouldNotBeRead
from rocmpin.reasons.refusals import glibc_needed
from rocmpin.resolve.catalog import Artifact, Catalog, Listing, Metadata
from rocmpin.resolve.request import Request
from rocmpin.resolve.resolver import resolve
from rocmpin.resolve.sets import SetFinder
from rocmpin.resolve.solution import Solution
from rocmpin.resolve.state import INITIAL, SearchState, Unlisted
from rocmpin.rules import errors_in, finding_for
from rocmpin.target import DEFAULT_GLIBC, Target

T = TypeVar("T")

_MOST_ROUNDS = 1000
_ROUNDS_FOR_A_REQUIREMENT = 4


class Trial(NamedTuple):
    request: Request
    """As it was resolved, which may be without a source that is down."""
    solution: Solution | None
    """None if nothing was learnt."""
    minimums_kept: frozenset[str] = frozenset()
    """The packages whose minimum versions held in it, whatever an override says."""

    @property
    def works(self) -> bool:
        return self.solution is not None and not self.solution.refused

    @property
    def errors(self) -> list[Finding]:
        return errors_in(self.solution.findings) if self.solution else []

    @property
    def is_impossible(self) -> bool:
        """A search that gave up has not shown that."""
        return bool(self.errors) and all(error.rule != "gave-up" for error in self.errors)


class Trials:
    """Resolves variants of one refused request, until its budget is spent."""

    def __init__(
        self,
        matrix: Matrix,
        catalog: Catalog,
        refused: Request,
        *,
        most: int,
        unlisted: Unlisted = INITIAL.unlisted,
        offline: bool = False,
    ) -> None:
        """`unlisted` is what the sources offered for the request itself. Its variants make do with that."""
        self.matrix, self.catalog, self.left = matrix, _TrialCatalog(matrix, catalog, refused), most
        self._state, self._offline, self._on_any_glibc = SearchState(unlisted=unlisted), offline, False
        self._most_rounds = _MOST_ROUNDS + _ROUNDS_FOR_A_REQUIREMENT * len(refused.requirements)

    def renewed(self, most: int, *, on_any_glibc: bool = False) -> Trials:
        """The same trials with a budget of their own.

        `on_any_glibc` is for a target whose glibc was only assumed. A trial then takes the oldest that has its wheels.
        """
        trials = copy(self)
        trials.left, trials._on_any_glibc = most, on_any_glibc
        return trials

    def sets(self, request: Request, family: Family) -> SetFinder:
        """The sets that a trial of this request would choose from."""
        return SetFinder(self.matrix, request, family, self._state)

    def run(self, request: Request, minimums_kept: frozenset[str] = frozenset()) -> Trial:
        trial = self._resolve(request, minimums_kept)._replace(minimums_kept=minimums_kept)
        tried = request.target.glibc or DEFAULT_GLIBC
        needed = max(filter(None, map(glibc_needed, trial.errors)), default=tried) if self._on_any_glibc else tried
        if needed > tried:
            return self.run(replace(request, target=replace(request.target, glibc=needed)), minimums_kept)
        return trial

    def _resolve(self, request: Request, minimums_kept: frozenset[str]) -> Trial:
        if self.left <= 0:
            return Trial(request, None)
        self.left -= 1
        # The age of libraries, and what is installed, have no bearing on whether there is an answer.
        plain = replace(request, newest_libraries=True, externally_managed=())
        state = replace(self._state, minimums_kept=minimums_kept)
        try:
            solution = resolve(self.matrix, self.catalog, plain, state, most_rounds=self._most_rounds, explore=False)
        except NetworkError as error:
            if self._offline:
                return self._by_the_matrix_alone(request)
            return self._without_source(request, minimums_kept, error.address)
        except RocmpinError:
            return Trial(request, None)
        return Trial(request, solution)

    def _by_the_matrix_alone(self, request: Request) -> Trial:
        families = request.sure_families(self.matrix) if request.target.rocm else []
        sets = [self.sets(request, family).best() for family in families]
        if not sets or not all(sets):
            return Trial(request, None)
        members = [member for best in sets if best for member in best.members.values()]
        return Trial(request, Solution(tuple(members)))

    def _without_source(self, request: Request, minimums_kept: frozenset[str], failed_url: str) -> Trial:
        """An alternative must run as printed, so one that needs a source which is down is tried without it."""
        origin = self.matrix.locate(failed_url)
        if origin and origin.source.id not in request.skip_sources:
            trial = self.run(replace(request, skip_sources=request.skip_sources | {origin.source.id}), minimums_kept)
            if trial.works:  # a failure may be due to the outage, and so shows nothing
                return trial
        return Trial(request, None)


class _TrialCatalog:
    """A trial only proves a request, so it builds and downloads no more than it must.

    It may allow an sdist that the user has not. That is then taken at its word.
    """

    def __init__(self, matrix: Matrix, catalog: Catalog, refused: Request) -> None:
        self._matrix, self._catalog, self._refused = matrix, catalog, refused

    def listing(self, name: str, target: Target, origin: Origin | None) -> Listing:
        return self._catalog.listing(name, target, origin)

    def supplied(self, name: str, target: Target) -> Listing:
        return self._catalog.supplied(name, target)

    def tree(self, name: str, tree: SourceTree, target: Target) -> Artifact:
        return self._catalog.tree(name, tree, target)

    def metadata(self, artifact: Artifact, target: Target) -> Metadata:
        if artifact.is_read_whole or self._refused.needs_build_permission(self._matrix, artifact):
            return self.stated_metadata(artifact)
        return self._catalog.metadata(artifact, target)

    def stated_metadata(self, file: Artifact) -> Metadata:
        return self._catalog.stated_metadata(file)

    def expect(self, requirement: Requirement, target: Target, origin: Origin | None, *, depth: int = 1) -> None:
        # A vendor's wheels may have no hash, and to read ahead in one would be to download gigabytes.
        is_a_vendors = origin is not None and not origin.source.is_main
        self._catalog.expect(requirement, target, origin, depth=0 if is_a_vendors else depth)


# Keep what could not be fetched or read during the trials, which themselves only learn nothing from it.


_MOST_TOLD = 3


class ErrorRecordingCatalog:
    """A catalog that remembers the first failure of each package."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._failures: dict[str, RocmpinError] = {}

    def fetch_errors(self, matrix: Matrix) -> list[Finding]:
        return [
            finding_for(
                matrix, "search-cut-short", CouldNotBeRead(str(error)), subject=name, packages=[name], fix=error.hint
            )
            for name, error in list(self._failures.items())[:_MOST_TOLD]
        ]

    def listing(self, name: str, target: Target, origin: Origin | None) -> Listing:
        return self._watch_listing(name, partial(self._catalog.listing, name, target, origin))

    def supplied(self, name: str, target: Target) -> Listing:
        return self._watch_listing(name, partial(self._catalog.supplied, name, target))

    def tree(self, name: str, tree: SourceTree, target: Target) -> Artifact:
        return self._watch(name, partial(self._catalog.tree, name, tree, target))

    def metadata(self, artifact: Artifact, target: Target) -> Metadata:
        return self._watch(artifact.name, partial(self._catalog.metadata, artifact, target))

    def stated_metadata(self, file: Artifact) -> Metadata:
        return self._watch(file.name, partial(self._catalog.stated_metadata, file))

    def expect(self, requirement: Requirement, target: Target, origin: Origin | None, *, depth: int = 1) -> None:
        self._catalog.expect(requirement, target, origin, depth=depth)

    def _watch_listing(self, name: str, fetch: Callable[[], Listing]) -> Listing:
        """Its fallback is fetched later, and can fail too."""
        listing = self._watch(name, fetch)
        if listing.fallback is None:
            return listing
        return listing._replace(fallback=partial(self._watch_listing, name, listing.fallback))

    def _watch(self, name: str, fetch: Callable[[], T]) -> T:
        try:
            return fetch()
        except RocmpinError as error:
            self._failures.setdefault(name, error)
            raise
