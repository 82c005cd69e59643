"""The nearest requests that work on a host with no ROCm. Each is proved as it will be run: with none stated."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice

from rocmpin.matrix import Family
from rocmpin.model import Override, Requirement, Waivers
from rocmpin.resolve.no_system_rocm import Picked, best_set, pick_rocm, releases_to_try, standalone_releases
from rocmpin.resolve.request import Request
from rocmpin.resolve.solution import Solution
from rocmpin.resolve.suggest.relax import Alternative, Repair, pinned, with_sdists
from rocmpin.resolve.suggest.trials import Trials
from rocmpin.target import PYTHONS, Release

_MOST_RELEASES_TRIED = 4
_MOST_PYTHONS_TRIED = 2


class _NothingLearnt(Exception):
    """A trial ran out of its budget, or met a source that is down."""


class StandaloneAlternatives:
    def __init__(self, trials: Trials, families: Sequence[Family], *, on_wsl: bool) -> None:
        """`families` are those that the request is known to reach."""
        self._trials, self._matrix, self._families, self._on_wsl = trials, trials.matrix, families, on_wsl

    def find(self, request: Request) -> list[Alternative]:
        """Other versions come before another Python, and the CPU comes last."""
        found = self._first_that_works(self._repairs(request))
        if not self._releases(request):
            found += self._first_that_works(self._as_it_is(_on_other_pythons(request)))
        if not found:
            hopeful = (other for other in _on_other_pythons(request) if self._releases(self._freed(other)))
            others = islice(hopeful, _MOST_PYTHONS_TRIED)
            found = self._first_that_works(repair for other in others for repair in self._repairs(other))
        return found or self._first_that_works(self._on_the_cpu(request))

    def works(self, request: Request) -> bool:
        def solve(rocm: Release | None, *more: Requirement) -> Solution:
            variant = replace(_on_rocm(request, rocm), requirements=(*request.requirements, *more))
            trial = self._trials.run(variant)
            if trial.solution is None or trial.request != variant:
                raise _NothingLearnt
            return trial.solution

        try:
            if request.target.rocm is None:
                return not solve(None).refused
            picked = pick_rocm(self._matrix, request, solve, on_wsl=self._on_wsl)
            if not isinstance(picked, Picked):
                return False
            return picked.sdk is None or not solve(picked.rocm, Requirement.parse(picked.sdk)).refused
        except _NothingLearnt:
            return False

    def _first_that_works(self, alternatives: Iterable[Alternative]) -> list[Alternative]:
        return list(islice((one for one in alternatives if self.works(one.request)), 1))

    def _repairs(self, request: Request) -> Iterator[Alternative]:
        """No doubt is waived, since a build that is in doubt for the GPU is never picked."""
        releases = dict.fromkeys(filter(None, [request.target.rocm, *self._releases(self._freed(request))]))
        for rocm in islice(releases, _MOST_RELEASES_TRIED):
            yield from self._repair(_on_rocm(request, rocm))
        # The build nearest to a pin may bring another ROCm than the one that a second framework needs.
        unpinned = replace(self._freed(request), original_requirements=())
        for rocm in self._releases(unpinned)[:1]:
            yield from self._repair(self._repinned(_on_rocm(request, rocm), unpinned, rocm))

    def _repair(self, request: Request) -> Iterator[Alternative]:
        if repair := Repair(self._trials, request, may_waive=False).alternative():
            yield repair

    def _repinned(self, request: Request, unpinned: Request, rocm: Release) -> Request:
        """Each family that cannot bring this ROCm as it is pinned gets the version that does."""
        for family in self._families:
            best = best_set(self._matrix, unpinned, family, rocm)
            if best and rocm not in standalone_releases(self._matrix, request, [family]):
                lines = [Requirement(family.lead), pinned(family.lead, best.lead.version)]
                request = request.with_overrides(self._matrix, _as_overrides(lines))
        return request

    def _as_it_is(self, requests: Iterable[Request]) -> Iterator[Alternative]:
        for request in requests:
            for rocm in self._releases(request)[:1]:
                if (trial := with_sdists(self._trials, _on_rocm(request, rocm))).works:
                    yield Alternative.of(trial)

    def _on_the_cpu(self, request: Request) -> Iterator[Alternative]:
        names = frozenset(family.name for family in self._families if family.has_plugins)
        request = replace(request, waivers=request.waivers | Waivers(cpu=names))
        others = [family for family in self._families if family.name not in names]
        releases = releases_to_try(self._matrix, request, others, on_wsl=self._on_wsl)[:1] if others else [None]
        for rocm in releases if names else ():
            yield from self._repair(_on_rocm(request, rocm))

    def _releases(self, request: Request) -> list[Release]:
        return releases_to_try(self._matrix, request, self._families, on_wsl=self._on_wsl)

    def _freed(self, request: Request) -> Request:
        """Its releases are ranked by how near their builds are to the pins."""
        return request.with_overrides(self._matrix, _as_overrides(Requirement(one.lead) for one in self._families))


def _as_overrides(lines: Iterable[Requirement]) -> list[Override]:
    return [Override(line, keeps_conditions=True, is_given=True) for line in lines]


def _on_rocm(request: Request, rocm: Release | None) -> Request:
    return replace(request, target=replace(request.target, rocm=rocm))


def _on_other_pythons(request: Request) -> Iterator[Request]:
    """The nearest first, and of two equally near the newer."""
    own_minor = request.target.python[1]
    for python in sorted(PYTHONS, key=lambda python: (abs(python[1] - own_minor), -python[1]))[1:]:
        target = replace(request.target, rocm=None, python=python, free_threaded=False)
        yield replace(request, target=target, installed={}, preferred={})
