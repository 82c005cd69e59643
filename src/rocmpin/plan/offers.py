"""The commands that a refusal offers: find them, fit each to the project, and put them in order."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from packaging.version import Version

from rocmpin.errors import RocmpinError
from rocmpin.hook.machine import Machine
from rocmpin.index.catalog import IndexCatalog
from rocmpin.matrix import Family, Matrix
from rocmpin.model import Caveat, Finding
from rocmpin.plan.command import Invocation
from rocmpin.plan.compilers import check_for_compiler
from rocmpin.plan.fixes import LibraryMover
from rocmpin.plan.inputs import Inputs
from rocmpin.plan.readiness import PlannedInstallation
from rocmpin.project.code import ProjectCode
from rocmpin.reasons.refusals import NeedsSystemRocm, sdist_needed
from rocmpin.resolve.request import Request
from rocmpin.resolve.state import Unlisted
from rocmpin.resolve.suggest.alternatives import find_alternatives
from rocmpin.resolve.suggest.caveats import LACKS_A_COMPILER, CaveatFinder, as_it_would_run
from rocmpin.resolve.suggest.kept_pins import on_a_rocm_of_its_time, on_a_rocm_with_its_names
from rocmpin.resolve.suggest.leaner import with_later_wheels, without_cuda_add_ons, without_listed_sdists
from rocmpin.resolve.suggest.no_system_rocm import NoSystemRocmAlternatives
from rocmpin.resolve.suggest.outgrown import is_a_fault
from rocmpin.resolve.suggest.relax import Alternative, with_sdists
from rocmpin.resolve.suggest.trials import ErrorRecordingCatalog, Trials
from rocmpin.target import Release, Target
from rocmpin.text import join_words, with_verb

TRIALS_TO_EXPLAIN = 60
_TRIALS_TO_OFFER = 400
_MOST_OFFERED = 3


class Offers(NamedTuple):
    """What the search for alternatives found. All of it has been resolved."""

    alternatives: Sequence[Alternative] = ()
    caveats: Sequence[Sequence[Caveat]] = ()
    """Each alternative's caveats, in the same order."""
    system_releases: Sequence[Release] = ()
    """The ROCm releases that would serve a request which is refused for want of one."""
    fetch_errors: Sequence[Finding] = ()
    """The errors that may have kept the search from finding any alternative."""
    builds_in_vain: bool = False
    """Whether the request would be refused again if its sdists were allowed."""

    @property
    def working(self) -> list[Alternative]:
        return [found for found, caveats in zip(self.alternatives, self.caveats, strict=True) if not caveats]


def search_offers(
    inputs: Inputs,
    catalog: IndexCatalog,
    invocation: Invocation,
    request: Request,
    findings: Sequence[Finding],
    families: Sequence[Family],
    unlisted: Unlisted,
) -> Offers:
    """Return the alternatives to offer, with those that have a caveat last."""
    matrix, recording, offline = inputs.matrix, ErrorRecordingCatalog(catalog), catalog.transport.offline
    trials = Trials(matrix, recording, request, most=_TRIALS_TO_OFFER, unlisted=unlisted, offline=offline)
    no_system = NoSystemRocmAlternatives(trials, families, on_wsl=Machine().is_wsl) if inputs.lacks_rocm else None
    found = no_system.find(request, findings) if no_system else find_alternatives(trials, request, findings)
    if request.locked and _names_its_python(inputs):
        found = [alternative for alternative in found if alternative.request.target.python == request.target.python]
    wants_a_rocm = any(isinstance(finding.reason, NeedsSystemRocm) for finding in findings)
    releases = no_system.system_releases(request) if no_system and wants_a_rocm else []
    if not found:
        return Offers(system_releases=releases, fetch_errors=recording.fetch_errors(matrix))
    caveats = CaveatFinder(trials, request, findings)
    if with_wheels := with_later_wheels(trials.with_budget(TRIALS_TO_EXPLAIN), request, found[0]):
        found = [with_wheels, *found]  # it is sure to install, where an old sdist may take long to fail
    found = [as_it_would_run(trials, alternative) for alternative in found]
    found = caveats.last_if_any(_with_kept_pins_first(inputs, request, found))
    found = _with_leaner_ones(trials, caveats, request, found, no_system)
    hold = partial(_held_against_code, inputs, catalog, invocation, trials)
    offered = _fitted_to_project(inputs, trials, caveats, request, found, hold)[:_MOST_OFFERED]
    offered = sorted(_with_their_builds_checked(inputs, catalog, invocation, request, offered), key=_how_sure_to_fail)
    in_vain = _would_build_in_vain(trials, request, findings, offered[0])
    return Offers(offered, list(map(caveats.of, offered)), releases, builds_in_vain=in_vain)


def _would_build_in_vain(trials: Trials, asked: Request, errors: Sequence[Finding], best: Alternative) -> bool:
    """Whether the errors call for sdists that the best offer does without, and allowing them would not be enough."""
    sdists = set(filter(None, map(sdist_needed, errors)))
    if sdists <= best.request.allow_sdist:
        return False
    return with_sdists(trials.with_budget(TRIALS_TO_EXPLAIN), asked).is_impossible


def _fitted_to_project(
    inputs: Inputs,
    trials: Trials,
    caveats: CaveatFinder,
    asked: Request,
    found: Sequence[Alternative],
    held_against_code: Callable[[Sequence[Alternative]], list[Alternative]],
) -> list[Alternative]:
    """Cure what can be cured in each offer, and add another ROCm where the framework of this one does not suit."""
    of_its_time = held_against_code(on_a_rocm_of_its_time(trials, caveats, asked, found, lacks_rocm=inputs.lacks_rocm))
    offers = held_against_code([_with_libraries_moved(inputs, trials, offer) for offer in found])
    # Another ROCm needs an administrator, so it comes after a command that works without.
    place = 0 if caveats.have_all(offers) else 1
    offers[place:place] = [offer for offer in of_its_time if not caveats.frameworks_in_doubt(offer)]
    offers[1:1] = held_against_code(on_a_rocm_with_its_names(trials, asked, offers, lacks_rocm=inputs.lacks_rocm))
    return caveats.last_if_any(offers)


def _with_libraries_moved(inputs: Inputs, trials: Trials, offer: Alternative) -> Alternative:
    """Move the pinned libraries that would fail on an offer's framework, as its own warnings would go on to advise."""
    faults = list(filter(is_a_fault, offer.solution.findings))
    mover = LibraryMover(inputs.matrix, trials.catalog, offer.request, offer.solution)
    if offer.request.locked or not (cure := mover.moving(faults)):
        return offer
    before = {dist.name: dist.version for dist in offer.solution.dists}
    moved = {dist.name for dist in cure.solution.dists if dist.version != before.get(dist.name)}
    causes = {name: fault for fault in faults for name in fault.packages if name in moved}
    left = tuple(fault for fault in offer.faults if causes.keys().isdisjoint(fault.packages))
    return offer._replace(request=cure.request, solution=cure.solution, faults=left, causes={**offer.causes, **causes})


def _with_their_builds_checked(
    inputs: Inputs, catalog: IndexCatalog, invocation: Invocation, asked: Request, offers: Sequence[Alternative]
) -> list[Alternative]:
    """Say what each offer would compile, and where this machine has no compiler for that."""
    offers = [_with_what_compiles(inputs.matrix, catalog, asked, offer) for offer in offers]
    if invocation.verb != "install" or inputs.lacks_rocm:  # with no ROCm, the compiler comes with the wheels
        return offers
    return [_with_compilers_lacking(inputs.matrix, catalog, asked, offer) for offer in offers]


def _how_sure_to_fail(offer: Alternative) -> tuple[int, bool]:
    """The sort key. A compiler can be had, but nothing makes up for a package that the code starts with."""
    imports = [name for fault in offer.faults if fault.rule == "import-missing" for name in fault.packages]
    return len(imports), any(fault.rule in LACKS_A_COMPILER for fault in offer.faults)


def _with_what_compiles(matrix: Matrix, catalog: IndexCatalog, asked: Request, alternative: Alternative) -> Alternative:
    new = alternative.request.allow_sdist - asked.allow_sdist
    compiles = []
    for file in alternative.solution.artifacts.values():
        if file.name in new and not file.is_wheel and not matrix.is_managed(file.name):
            with contextlib.suppress(RocmpinError):  # the command itself will say that it cannot be read
                compiles += [file.name] if catalog.source(file).contents.has_extension else []
    if not compiles:
        return alternative
    have = with_verb(join_words(compiles), "has")
    remark = f"{have} code to compile, which was not tried and may need libraries of the system"
    return alternative._replace(remarks=(*alternative.remarks, remark))


def _with_compilers_lacking(matrix: Matrix, catalog: IndexCatalog, asked: Request, offer: Alternative) -> Alternative:
    """Add to an offer's faults each build that it allows, and that this machine has no compiler for."""
    new, target = offer.request.allow_sdist - asked.allow_sdist, offer.request.target
    files = [file for file in offer.solution.artifacts.values() if file.name in new]
    dists = {dist.name: dist for dist in offer.solution.dists}
    # Another ROCm has yet to be installed, and the pip SDK is given its compiler once the command is run.
    if target.rocm != asked.target.rocm or any(map(matrix.is_sdk_core, dists)):
        return offer
    lacks: list[Finding] = []
    with contextlib.suppress(RocmpinError):  # the command itself will say that it cannot be read
        lacks = list(check_for_compiler(matrix, catalog, files, dists, target))
    if not lacks:
        return offer
    names = tuple(lack.packages[0] for lack in lacks)
    others = f", so {join_words(names[1:])} cannot be built either" if names[1:] else ""
    return offer._replace(faults=(*offer.faults, replace(lacks[0], packages=names, message=lacks[0].message + others)))


def _held_against_code(
    inputs: Inputs, catalog: IndexCatalog, invocation: Invocation, trials: Trials, found: Sequence[Alternative]
) -> list[Alternative]:
    """Add to each alternative what the project's code imports, and to its faults what the code would still lack."""
    if not (inputs.code_directories and found):
        return list(found)

    codes, held = [ProjectCode(inputs.matrix, directory) for directory in inputs.code_directories], []
    for offer in found:
        planned = PlannedInstallation(inputs, catalog, invocation, (), offer.request, offer.solution, trials.catalog)
        held.append(planned.completing(offer, codes))
    return held


def _with_leaner_ones(
    trials: Trials,
    caveats: CaveatFinder,
    asked: Request,
    found: list[Alternative],
    no_system: NoSystemRocmAlternatives | None,
) -> list[Alternative]:
    """Add the first alternative over again, without the CUDA add-ons and the sdists that only the user's files list."""

    def works(leaner: Alternative) -> bool:
        return not no_system or leaner.needs_system_rocm or no_system.works(leaner.request)

    if (leaner := without_cuda_add_ons(trials, asked, found[0])) and works(leaner):
        found = [leaner, *found]
    if caveats.frameworks_in_doubt(found[0]):
        return found  # doing without an sdist is no cure for that
    if (leaner := without_listed_sdists(trials, asked, found[0])) and works(leaner):
        # A second command for another ROCm must not crowd out the one for the user's own.
        place = 1 if leaner.request.target.rocm == asked.target.rocm else len(found)
        found = [*found[:place], leaner, *found[place:]]
    return found


def _with_kept_pins_first(inputs: Inputs, asked: Request, found: Sequence[Alternative]) -> list[Alternative]:
    """Put another Python before a far move of a pin. A Python is quickly had, and the code was written for the pins."""
    matrix, first = inputs.matrix, found[0]

    def machine(alternative: Alternative) -> Target:
        target = replace(alternative.request.target, python=asked.target.python)
        # A ROCm that the wheels bring asks nothing of the machine.
        return replace(target, rocm=None) if inputs.lacks_rocm and not alternative.needs_system_rocm else target

    if any(far_moves(matrix, asked, first)):
        for other in found[1:]:
            is_as_easy = machine(other) == machine(first) and other.request.waivers == asked.waivers
            if is_as_easy and not any(far_moves(matrix, asked, other)):
                return [other, *(rest for rest in found if rest is not other)]
    return list(found)


def _names_its_python(inputs: Inputs) -> bool:
    """Whether a lock among the inputs records its Python, and so is refused by every other."""
    return any(lock.header and "python" in lock.header.values for lock in inputs.locks)


def far_moves(matrix: Matrix, asked: Request, alternative: Alternative) -> Iterator[tuple[str, Version]]:
    """Yield the pins of the user's files that an alternative takes a library, or a framework, far away from."""
    leads = [family.lead for family in matrix.families.values()]
    for dist in alternative.solution.dists:
        pin = next((line.pin for line in asked.lines_on(dist.name) if line.location and line.pin), None)
        if pin is None or dist.version is None or (matrix.is_managed(dist.name) and dist.name not in leads):
            continue
        # From 1.0 on, a framework's minor releases keep old code running.
        breaks_by_minor = dist.name not in leads or pin.major == 0
        if pin.major != dist.version.major or (breaks_by_minor and abs(pin.minor - dist.version.minor) > 1):
            yield dist.name, pin
