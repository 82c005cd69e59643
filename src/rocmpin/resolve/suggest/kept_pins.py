"""Find the ROCm that has the framework which a project was written for, where its own ROCm has only another."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import islice

from rocmpin.matrix import Family, public
from rocmpin.model import Requirement
from rocmpin.reasons.projects import NamesLacking
from rocmpin.resolve.cuda import CudaTranslation, for_rocm
from rocmpin.resolve.listed_sets import series_apart
from rocmpin.resolve.no_system_rocm import runs_without_system_rocm, unpinning
from rocmpin.resolve.request import Request
from rocmpin.resolve.sets import BuildSet, is_soft
from rocmpin.resolve.suggest.caveats import CaveatFinder, as_it_would_run
from rocmpin.resolve.suggest.outgrown import bounds_that_cure
from rocmpin.resolve.suggest.relax import Alternative, Relaxer, with_sdists
from rocmpin.resolve.suggest.trials import Trials
from rocmpin.resolve.versions import Distance, distance
from rocmpin.target import Release

_MOST_ROCMS_TRIED = 2
_MOST_TRIALS = 40


def on_a_rocm_of_its_time(
    trials: Trials, caveats: CaveatFinder, asked: Request, offered: Sequence[Alternative], *, lacks_rocm: bool
) -> list[Alternative]:
    """Return a list of the request on another ROCm, if each of the `offered` has a framework that may not suit it.

    The list is empty if one of them will do, or if no ROCm is better. The matrix sifts the ROCms, which costs no fetch.
    """
    if asked.locked or not caveats.have_all(offered):
        return []
    trials = trials.with_budget(_MOST_TRIALS)
    for family in caveats.frameworks_in_doubt(offered[0]):
        bounds = bounds_that_cure(trials.matrix, offered[0].solution, offered[0].faults)
        search = _RocmSearch(trials, asked, bounds, family, lacks_rocm)
        for rocm in islice(search.rocms(), _MOST_ROCMS_TRIED):
            found = search.alternative_on(rocm)
            if found and not caveats.frameworks_in_doubt(found):
                return [found._replace(needs_system_rocm=lacks_rocm)]
    return []


def on_a_rocm_with_its_names(
    trials: Trials, asked: Request, offered: Sequence[Alternative], *, lacks_rocm: bool
) -> list[Alternative]:
    """Return a list of the request on another ROCm, if each of the `offered` lacks a name that the project uses.

    That one may still be in doubt for its age, while these are sure to fail.
    """
    bounds = list(map(_bounds_for_names, offered))
    if asked.locked or not all(bounds):
        return []
    for family in trials.matrix.families_of(bound.name for bound in bounds[0]):
        search = _RocmSearch(trials.with_budget(_MOST_TRIALS), asked, bounds[0], family, lacks_rocm)
        for rocm in search.rocms()[:1] if any(bound.name == family.lead for bound in bounds[0]) else ():
            if found := search.alternative_on(rocm):
                return [found._replace(needs_system_rocm=lacks_rocm)]
    return []


def _bounds_for_names(offer: Alternative) -> list[Requirement]:
    return [bound for fault in offer.faults if isinstance(fault.reason, NamesLacking) for bound in fault.reason.bounds]


class _RocmSearch:
    """Looks for a build of one family that is within some `bounds`, and is the project's pin or a later patch."""

    def __init__(
        self, trials: Trials, asked: Request, bounds: Sequence[Requirement], family: Family, lacks_rocm: bool
    ) -> None:
        self._trials, self._matrix, self._family, self._lacks_rocm = trials, trials.matrix, family, lacks_rocm
        self._asked, self._bounds = asked, bounds
        lines = [for_rocm(self._matrix, line) for line in asked.lines_on(family.lead) if line.applies(asked.target)]
        self._lines = [Requirement(line.name, line.specifier) for line in lines if line.specifier]

    def rocms(self) -> list[Release]:
        """Return the other ROCms that have such a build: the nearest to the pin first, and then to the user's ROCm."""
        own = self._asked.target.rocm
        others = [rocm for rocm in reversed(self._matrix.series) if self._lacks_rocm or not own or rocm != own.series]
        if own:
            others.sort(key=partial(series_apart, self._matrix, own))
        distances = {rocm: min(map(self._distance, sets)) for rocm in others if (sets := self._sets_on(rocm))}
        return sorted(distances, key=distances.__getitem__)

    def alternative_on(self, rocm: Release) -> Alternative | None:
        request = self._asked.on_rocm(rocm)
        if any(build_set.meets(self._lines) for build_set in self._sets_on(rocm)):
            trial = with_sdists(self._trials, request)
            found = Alternative.of(trial) if trial.works else None
        else:
            found = Relaxer(self._trials, request, may_waive=False, suits=self._suits).alternative()
        return found and as_it_would_run(self._trials, found)

    def _sets_on(self, rocm: Release) -> list[BuildSet]:
        translated = CudaTranslation(self._matrix, self._asked.on_rocm(rocm).without_inapplicable_lines()).request
        request = replace(unpinning(self._matrix, translated, [self._family]), installed={}, preferred={})
        sets = list(filter(self._suits, self._trials.sets(request, self._family).usable()))
        if not self._lacks_rocm:
            return sets
        # Those that bring their ROCm have been tried already.
        return [build_set for build_set in sets if not runs_without_system_rocm(self._matrix, build_set.anchor, rocm)]

    def _suits(self, build_set: BuildSet) -> bool:
        """Whether it is within the bounds. For a pin, a later patch will do. An earlier one may lack what is used."""
        assert build_set.lead.version
        version = public(build_set.lead.version)

        def is_kept(line: Requirement) -> bool:
            is_later_patch = line.pin and line.pin.release[:2] == version.release[:2] and line.pin < version
            return bool(is_later_patch) or line.allows(version)

        is_cure = all(bound.allows(version) for bound in self._bounds if bound.name == self._family.lead)
        return is_cure and all(map(is_kept, self._lines)) and not any(map(is_soft, build_set.findings))

    def _distance(self, build_set: BuildSet) -> list[Distance]:
        assert build_set.lead.version
        return [distance(line, public(build_set.lead.version)) for line in self._lines]
