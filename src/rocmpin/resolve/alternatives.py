"""The nearest requests that do work, each proved by resolving it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice

from rocmpin.matrix import Part
from rocmpin.model import Finding, Waivers
from rocmpin.reasons import candidates, listing, refusals
from rocmpin.releases import Release
from rocmpin.resolve.addon_offers import for_add_ons
from rocmpin.resolve.catalog import Catalog
from rocmpin.resolve.judging import is_doubt
from rocmpin.resolve.listed_sets import series_apart
from rocmpin.resolve.moves import Alternative
from rocmpin.resolve.repair import Repair, with_sdists
from rocmpin.resolve.request import Request
from rocmpin.resolve.sets import BuildSet
from rocmpin.resolve.translation import Translation
from rocmpin.resolve.trials import Trial, Trials
from rocmpin.rules import check, errors_in
from rocmpin.target import PYTHONS

_MOST_OFFERED = 3
_TRIES_OF_A_KIND = 3
_TRIALS_FOR_A_REPAIR = 300
_TRIALS_FOR_THE_REST = 40

# What another Python may cure.
_RULES_THAT_VARY_WITH_PYTHON = ("python-unsupported", "rocm-untested")
_REASONS_THAT_VARY_WITH_PYTHON = (
    candidates.NotOffered,
    listing.ForNewerGlibc,
    listing.ForOtherPlatform,
    listing.RequiresPython,
    refusals.NoFileWithHash,
    refusals.OnlyOtherSets,
    refusals.OnlySdist,
)


def find_alternatives(trials: Trials, request: Request, findings: Sequence[Finding]) -> list[Alternative]:
    """Changes to the request come before changes to the machine, and the CPU comes last."""
    trials = trials.renewed(_TRIALS_FOR_THE_REST)
    if other := _on_python_of_projects(trials.catalog, request):
        trial = trials.run(other)
        return [Alternative.of(trial)] if trial.works else find_alternatives(trials, other, trial.errors)
    found = list(_repairs(trials, request))
    proposals = _Proposals(trials, request, findings)
    if proposals.has_no_rocm_build:
        # No other Python or ROCm has it either, and it takes long to try them all.
        return found or _first_that_works(trials, proposals, proposals.on_the_cpu())
    if not found and (for_an_add_on := for_add_ons(trials, request, findings)):
        return for_an_add_on  # its builds have shown which Python and ROCm will do
    for kind in (proposals.without_triton(), proposals.other_pythons(), proposals.other_rocms()):
        if len(found) < _MOST_OFFERED:
            found += _first_that_works(trials, proposals, kind)
    if found:
        return found
    if further := _refusal_behind_the_python(trials, proposals):
        return find_alternatives(trials, further.request, further.errors)
    return _last_resort(trials, proposals)


def _on_python_of_projects(catalog: Catalog, request: Request) -> Request | None:
    """No pin's move helps a project that needs another Python. None if they all take this one, or agree on none."""
    target = request.target
    opened = {line.declared_by for line in request.requirements}
    trees = [
        catalog.tree(line.name, line.tree, target) for line in request.requirements if line.tree and line.name in opened
    ]
    bounds = list(filter(None, (catalog.metadata(tree, target).requires_python for tree in trees)))
    return None if all(map(target.accepts, bounds)) else _on_nearest_python(request, bounds)


def _last_resort(trials: Trials, proposals: _Proposals) -> list[Alternative]:
    for kind in (proposals.other_python_and_rocm(), proposals.without_add_ons(), proposals.on_the_cpu()):
        if found := _first_that_works(trials, proposals, kind):
            return found
    return []


def _repairs(trials: Trials, request: Request) -> Iterator[Alternative]:
    """A waiver, or a newer glibc than was assumed, moves no pin and so comes first. Then comes a way without them."""
    trials = trials.renewed(_TRIALS_FOR_A_REPAIR, on_any_glibc=request.target.glibc is None)
    lenient = Repair(trials, request, may_waive=True).alternative()
    if lenient and lenient.request != request:
        yield lenient
    if lenient and (lenient.request.waivers, lenient.request.target) == (request.waivers, request.target):
        return
    if strict := Repair(trials.renewed(trials.left), request, may_waive=False).alternative():
        yield strict


def _refusal_behind_the_python(trials: Trials, proposals: _Proposals) -> Trial | None:
    """Where the Python that a package requires was only the first obstacle, what stands in the way on that Python."""
    other = proposals.python_that_is_required()
    if other is None:
        return None
    trial = trials.run(other)
    return trial if trial.errors and not _python_bounds_in(trial.errors) else None


def _first_that_works(trials: Trials, proposals: _Proposals, requests: Iterator[Request]) -> list[Alternative]:
    """The matrix sifts them first, as that costs no request."""
    plausible = (one for one in requests if one != proposals.request and all(proposals.best_sets(one)))
    for request in islice(plausible, _TRIES_OF_A_KIND):
        trial = with_sdists(trials, request)
        # Another Python is no way round an sdist that has to be built there too.
        if trial.works and proposals.sdists.isdisjoint(trial.request.allow_sdist):
            return [Alternative.of(trial)]
    return []


class _Proposals:
    """Each method gives one kind of change to the refused request, the smallest first."""

    def __init__(self, trials: Trials, request: Request, findings: Sequence[Finding]) -> None:
        self._trials, self.matrix, self.request, self._findings = trials, trials.matrix, request, findings
        self._blamed = {name for finding in findings for name in finding.packages}
        self.sdists = set(filter(None, map(refusals.sdist_needed, findings)))
        self.has_no_rocm_build = any(isinstance(finding.reason, refusals.NoRocmBuild) for finding in findings)
        self.families = self.matrix.families_of(sorted(self._blamed))

    def best_sets(self, request: Request) -> list[BuildSet | None]:
        """For each family that is to blame, and is not meant for the CPU."""
        families = [family for family in self.families if family.name not in request.waivers.cpu]
        request = Translation(self.matrix, request.as_demanded_in(self._findings)).request
        return [self._trials.sets(request, family).best() for family in families]

    def without_triton(self) -> Iterator[Request]:
        matrix = self.matrix
        if Part.TRITON in map(matrix.part, self.request.names):
            return
        for name in sorted(self._blamed):
            if matrix.part(name) is Part.TRITON:
                yield self._waiving(Waivers(without=frozenset([name])))

    def without_add_ons(self) -> Iterator[Request]:
        """A project often runs without them. One that was typed is surely wanted."""
        typed = {line.name for line in self.request.requirements if not line.location}
        if add_ons := set(filter(self.matrix.is_add_on, self._blamed)) - typed - self.sdists:
            yield self._waiving(Waivers(without=frozenset(add_ons)))

    def on_the_cpu(self) -> Iterator[Request]:
        for family in self.families:
            if family.has_plugins:
                yield self._waiving(Waivers(cpu=frozenset([family.name])))

    def _waiving(self, waivers: Waivers) -> Request:
        return replace(self.request, waivers=self.request.waivers | waivers)

    def other_pythons(self) -> Iterator[Request]:
        if any(map(_varies_with_python, self._findings)):
            yield from _on_other_pythons(self.request)

    def python_that_is_required(self) -> Request | None:
        """The nearest that will do, where a package says that it needs another."""
        bounds = _python_bounds_in(self._findings)
        return _on_nearest_python(self.request, bounds) if bounds else None

    def other_rocms(self) -> Iterator[Request]:
        own = self.request.target.rocm
        if own is None or not any(map(self.matrix.role, self._blamed)):
            return

        def nearest_then_newer(rocm: Release) -> tuple[int, bool]:
            series_away, is_newer = series_apart(self.matrix, own, rocm)
            return series_away, not is_newer

        others = sorted(self.matrix.series.keys() - {own.series}, key=nearest_then_newer)
        yield from filter(self._is_known_to_fit, map(self._on_rocm, others))

    def other_python_and_rocm(self) -> Iterator[Request]:
        if self.families and self.request.target.rocm:
            for rocm in reversed(self.matrix.series):
                yield from filter(self._is_known_to_fit, _on_other_pythons(self._on_rocm(rocm)))

    def _on_rocm(self, rocm: Release) -> Request:
        return self.request.moved_to(replace(self.request.target, rocm=rocm))

    def _is_known_to_fit(self, request: Request) -> bool:
        """A pin overrules doubts, but nobody should be sent to another ROCm on a doubt."""
        if request.locked:
            findings = check(self.matrix, request.target, list(request.locked.values()), request.waivers)
            return not errors_in(findings) and not any(map(is_doubt, findings))
        return all(best and not any(map(is_doubt, best.findings)) for best in self.best_sets(request))


def _varies_with_python(finding: Finding) -> bool:
    if finding.rule in _RULES_THAT_VARY_WITH_PYTHON:
        return True
    return isinstance(refusals.root_cause(finding), _REASONS_THAT_VARY_WITH_PYTHON)


def _python_bounds_in(findings: Sequence[Finding]) -> list[str]:
    causes = map(refusals.root_cause, findings)
    return [cause.specifier for cause in causes if isinstance(cause, listing.RequiresPython)]


def _on_nearest_python(request: Request, bounds: Sequence[str]) -> Request | None:
    return next((one for one in _on_other_pythons(request) if all(map(one.target.accepts, bounds))), None)


def _on_other_pythons(request: Request) -> Iterator[Request]:
    """The nearest first, and of two equally near the newer."""
    own_minor = request.target.python[1]
    for python in sorted(PYTHONS, key=lambda python: (abs(python[1] - own_minor), -python[1]))[1:]:
        yield request.moved_to(request.target.with_python(python))
