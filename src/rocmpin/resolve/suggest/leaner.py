"""Variants of an alternative that do without a troublesome package: an sdist to build, or an add-on for CUDA."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace

from rocmpin.model import Distribution, Requirement, Waivers
from rocmpin.resolve.catalog import Artifact
from rocmpin.resolve.library_age import is_cap
from rocmpin.resolve.request import Request
from rocmpin.resolve.suggest.caveats import warnings_of_no_kernels
from rocmpin.resolve.suggest.relax import Alternative, pinned, unlikely_builds, with_sdists
from rocmpin.resolve.suggest.trials import Trials

_MOST_ROUNDS = 3


def with_later_wheels(trials: Trials, asked: Request, building: Alternative) -> Alternative | None:
    """Return `building`, with each release that is unlikely to compile overridden by the nearest that has a wheel.

    The result is None if there is no such release, or that does not work.
    """
    alternative = building
    for _ in range(_MOST_ROUNDS):
        sdists = {file.name: file for file in unlikely_builds(trials.catalog, asked, alternative)}
        # What only the others require may well go with them.
        outermost = [dist.name for dist in alternative.solution.dists if sdists.keys().isdisjoint(dist.via)]
        pins = [_next_wheel(trials, alternative.request, sdists[name]) for name in outermost if name in sdists]
        overrides = list(filter(None, pins))
        if not pins or len(overrides) < len(pins):
            break
        request = replace(alternative.request.overriding(trials.matrix, overrides), allow_sdist=asked.allow_sdist)
        trial = with_sdists(trials, request)
        if not trial.works or not trial.solution:
            break
        forced = (*alternative.forced, *(pin.name for pin in overrides))
        alternative = alternative._replace(request=trial.request, solution=trial.solution, forced=forced)
    return None if alternative is building or unlikely_builds(trials.catalog, asked, alternative) else alternative


def _next_wheel(trials: Trials, request: Request, sdist: Artifact) -> Requirement | None:
    """Return a pin on the last release of the nearest later series that has wheels, unless the user's lines bind it."""
    if trials.matrix.is_managed(sdist.name) or request.locked or any(map(is_cap, request.lines_on(sdist.name))):
        return None
    files = trials.catalog.listing(sdist.name, request.target, None).files
    later = [file.version for file in files if file.is_wheel and file.version > sdist.version]
    later = [version for version in later if not version.is_prerelease]
    if not later:
        return None
    return pinned(sdist.name, max(version for version in later if version.release[:2] == min(later).release[:2]))


def without_listed_sdists(trials: Trials, asked: Request, building: Alternative) -> Alternative | None:
    """Return `building`, which works by allowing sdists, less those that only files and projects ask for.

    A project often runs without its flash-attn. The result is None if there is no such sdist, or it does not work.
    """
    built = building.request.allow_sdist - asked.allow_sdist
    names = built & _only_listed(asked, building.solution.dists)
    # What only those need goes with them, unless it is listed too.
    names |= built.intersection(asked.names) & _only_listed(asked, building.solution.dists, left_out=names)
    return _without(trials, asked, building, names)


def without_cuda_add_ons(trials: Trials, asked: Request, fuller: Alternative) -> Alternative | None:
    """Return `fuller` less the add-ons that only files and projects ask for, and that have no kernels for this GPU.

    Code that has a fallback takes it only if the import fails, so such a build is worse than none.
    """
    # One that stands alone, as ONNX Runtime does, takes the CPU by itself.
    faults = warnings_of_no_kernels(trials.matrix, fuller.solution)
    names = {fault.packages[0] for fault in faults if trials.matrix.family(fault.packages[0])}
    return _without(trials, asked, fuller, frozenset(names & _only_listed(asked, fuller.solution.dists)))


def _without(trials: Trials, asked: Request, fuller: Alternative, names: frozenset[str]) -> Alternative | None:
    if not names:
        return None
    waivers = fuller.request.waivers | Waivers(without=names)
    leaner = replace(fuller.request.without_overrides_on(names), waivers=waivers, allow_sdist=asked.allow_sdist)
    # The other releases were chosen by their age, which would take long to do again.
    trial = with_sdists(trials, replace(leaner, preferred={dist.name: dist for dist in fuller.solution.dists}))
    if not trial.works or not trial.solution or not trial.solution.dists:
        return None
    return fuller._replace(
        request=replace(trial.request, preferred=leaner.preferred),
        solution=trial.solution,
        causes={name: cause for name, cause in fuller.causes.items() if name not in names},
        faults=tuple(fault for fault in fuller.faults if names.isdisjoint(fault.packages)),
    )


def _only_listed(asked: Request, dists: Sequence[Distribution], left_out: Iterable[str] = ()) -> set[str]:
    """The packages that only the user's files and projects ask for, or those that are `left_out`.

    What was typed is surely wanted, and a library would break without what it requires.
    """
    typed = {line.name for line in asked.requirements if not line.location}
    projects = {dist.name for dist in dists if dist.tree and dist.requested}
    return {dist.name for dist in dists if projects.union(left_out).issuperset(dist.via)} - typed
