"""The nearest requests that do work, each proved by resolving it."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice

from rocmpin.errors import RocmpinError
from rocmpin.matrix import Build, Matrix, Part, Runtime
from rocmpin.model import Finding, Override, Requirement, Severity, Waivers
from rocmpin.reasons import candidates, refusals
from rocmpin.resolve.catalog import Catalog
from rocmpin.resolve.cuda import CudaTranslation
from rocmpin.resolve.listed_sets import best_first, series_apart
from rocmpin.resolve.request import Request
from rocmpin.resolve.sets import BuildSet, check_part, is_soft
from rocmpin.resolve.suggest.caveats import CaveatFinder
from rocmpin.resolve.suggest.relax import Alternative, Relaxer, unlikely_builds, with_sdists
from rocmpin.resolve.suggest.trials import Trial, Trials
from rocmpin.rules import check, errors_in
from rocmpin.rules.addons import is_ruled_out
from rocmpin.target import DEFAULT_GLIBC, PYTHONS, Release, Target

_MOST_OFFERED = 3
_TRIES_OF_A_KIND = 3
_TRIES_FOR_AN_ADD_ON = 6
_TRIALS_FOR_RELAXING = 300
_TRIALS_FOR_THE_REST = 40

# What another Python may cure.
_RULES_THAT_VARY_WITH_PYTHON = ("python-unsupported", "rocm-untested")
_REASONS_THAT_VARY_WITH_PYTHON = (
    candidates.NotOffered,
    candidates.ForNewerGlibc,
    candidates.ForOtherPlatform,
    candidates.RequiresPython,
    refusals.NoFileWithHash,
    refusals.OnlyOtherSets,
    refusals.OnlySdist,
)


def find_alternatives(trials: Trials, request: Request, findings: Sequence[Finding]) -> list[Alternative]:
    """Return a few requests that work in place of a refused one.

    Changes to the request come before changes to the machine, and the CPU comes last.
    """
    trials = trials.with_budget(_TRIALS_FOR_THE_REST)
    if other := _on_python_of_projects(trials.catalog, request):
        trial = trials.run(other)
        return [Alternative.of(trial)] if trial.works else find_alternatives(trials, other, trial.errors)
    found, caveats = list(_relaxations(trials, request)), CaveatFinder(trials, request, findings)
    if any(map(is_ruled_out, findings)):
        return _with_a_port(trials, request, findings, found)  # no other Python or ROCm would change the verdict
    proposals = _Proposals(trials, request, findings)
    if proposals.has_no_rocm_build:
        # No other Python or ROCm has it either, and it takes long to try them all.
        return found or _first_that_works(trials, proposals, proposals.on_the_cpu())
    if caveats.have_all(found) and (for_an_add_on := _for_add_ons(trials, request, findings)):
        # Its builds have shown which Python and ROCm will do. Whoever cannot change ROCm may do without it.
        if not found and for_an_add_on[0].request.target.rocm != request.target.rocm:
            found = _first_that_works(trials, proposals, proposals.without_add_ons())
        return [*for_an_add_on, *found]
    for kind in (proposals.without_triton(), proposals.other_pythons(), proposals.other_rocms()):
        if len(found) < _MOST_OFFERED:
            found += _first_that_works(trials, proposals, kind)
    return [*found, *_last_resort(trials, proposals)] if caveats.have_all(found) else found


def _on_python_of_projects(catalog: Catalog, request: Request) -> Request | None:
    """The request on the nearest Python that the user's projects all accept, since no other pin would help them.

    The result is None if they all take this Python, or agree on none.
    """
    target = request.target
    opened = {line.declared_by for line in request.requirements}
    lines = [line for line in request.requirements if line.name in opened]
    trees = [catalog.tree(line.name, line.tree, target) for line in lines if line.tree]
    bounds = list(filter(None, (catalog.metadata(tree, target).requires_python for tree in trees)))
    return None if all(map(target.accepts, bounds)) else _on_nearest_python(request, bounds)


def _last_resort(trials: Trials, proposals: _Proposals) -> list[Alternative]:
    """The alternatives for a request that no single small change makes work."""
    if further := _refusal_behind_the_python(trials, proposals):
        return find_alternatives(trials, further.request, further.errors)
    if (other := proposals.python_with_builds()) and (found := list(_relaxations(trials, other))):
        return found
    for kind in (proposals.other_python_and_rocm(), proposals.without_add_ons(), proposals.on_the_cpu()):
        if found := _first_that_works(trials, proposals, kind):
            return found
    return []


def _relaxations(trials: Trials, request: Request) -> Iterator[Alternative]:
    """Yield the request relaxed with waivers, and then without them if that differs.

    A waiver, or a newer glibc than was assumed, moves no pin and so comes first.
    """
    trials = trials.with_budget(_TRIALS_FOR_RELAXING, on_any_glibc=request.target.glibc is None)
    lenient = Relaxer(trials, request, may_waive=True).alternative()
    if lenient and lenient.request != request:
        yield lenient
    if lenient and (lenient.request.waivers, lenient.request.target) == (request.waivers, request.target):
        return
    if strict := Relaxer(trials.with_budget(trials.left), request, may_waive=False).alternative():
        yield strict


def _refusal_behind_the_python(trials: Trials, proposals: _Proposals) -> Trial | None:
    """The refusal on the Python that a package requires, where that requirement was only the first obstacle."""
    other = proposals.python_that_is_required()
    if other is None:
        return None
    trial = trials.run(other)
    return trial if trial.errors and not _python_bounds_in(trial.errors) else None


def _first_that_works(trials: Trials, proposals: _Proposals, requests: Iterator[Request]) -> list[Alternative]:
    """A list of the first request that resolves, or an empty one. The matrix sifts them first, which costs no fetch."""
    plausible = (other for other in requests if other != proposals.request and all(proposals.best_sets(other)))
    found = []
    for request in islice(plausible, _TRIES_OF_A_KIND):
        trial = with_sdists(trials, request)
        # Another Python is no way round an sdist that has to be built there too.
        if trial.works and proposals.sdists.isdisjoint(trial.request.allow_sdist):
            found.append(Alternative.of(trial))
            if not unlikely_builds(trials.catalog, proposals.request, found[-1]):
                return found[-1:]
    return found[:1]


class _Proposals:
    """Changes to a refused request that are yet to be tried. Each method gives one kind, the smallest first."""

    def __init__(self, trials: Trials, request: Request, findings: Sequence[Finding]) -> None:
        self._trials, self.matrix, self.request, self._findings = trials, trials.matrix, request, findings
        self._blamed = {name for finding in findings for name in finding.packages}
        self.sdists = set(filter(None, map(refusals.sdist_needed, findings)))
        self.has_no_rocm_build = any(isinstance(finding.reason, refusals.NoRocmBuild) for finding in findings)
        self.families = self.matrix.families_of(sorted(self._blamed))

    def best_sets(self, request: Request) -> list[BuildSet | None]:
        """The best set, if any, of each family that is to blame and is not meant for the CPU."""
        families = [family for family in self.families if family.name not in request.waivers.cpu]
        request = CudaTranslation(self.matrix, request.constrained_by_demands_in(self._findings)).request
        return [self._trials.sets(request, family).best() for family in families]

    def without_triton(self) -> Iterator[Request]:
        matrix = self.matrix
        if Part.TRITON in map(matrix.part, self.request.names):
            return
        for name in sorted(self._blamed):
            if matrix.part(name) is Part.TRITON:
                yield self._waiving(Waivers(without=frozenset([name])))

    def without_add_ons(self) -> Iterator[Request]:
        if add_ons := untyped_add_ons(self.matrix, self.request, self._findings) - self.sdists:
            yield self._waiving(Waivers(without=add_ons))

    def on_the_cpu(self) -> Iterator[Request]:
        for family in self.families:
            if family.has_plugins:
                yield self._waiving(Waivers(cpu=frozenset([family.name])))

    def _waiving(self, waivers: Waivers) -> Request:
        return replace(self.request, waivers=self.request.waivers | waivers)

    def other_pythons(self) -> Iterator[Request]:
        others = list(self.request.on_other_pythons())
        if not any(map(self._varies_with_python, self._findings)):
            # A pinned release often has wheels for the Pythons of its time, which are the older ones.
            own = self.request.target.python
            others = [other for other in others if self.sdists and other.target.python < own.series]
        # Only a few are tried, and a pin of years ago has wheels for none of the nearest.
        yield from sorted(others, key=self._lacks_a_wheel)

    def _lacks_a_wheel(self, request: Request) -> bool:
        """Whether one of the user's lines on an ordinary package that is to blame allows no wheel for this Python."""
        for line in request.requirements:
            if line.name in self._blamed and line.specifier and not self.matrix.is_managed(line.name):
                with contextlib.suppress(RocmpinError):  # the trial itself will report that
                    files = self._trials.catalog.listing(line.name, request.target, None).files_in_turn()
                    if not any(file.is_wheel and line.allows(file.version) for file in files):
                        return True
        return False

    def _varies_with_python(self, finding: Finding) -> bool:
        rule = self.matrix.rules[finding.rule]
        if rule.id in _RULES_THAT_VARY_WITH_PYTHON or (rule.python and not rule.needs):
            return True
        return isinstance(refusals.root_cause(finding), _REASONS_THAT_VARY_WITH_PYTHON)

    def python_that_is_required(self) -> Request | None:
        """The request on the nearest Python that will do, where a package says that it needs another."""
        bounds = _python_bounds_in(self._findings)
        return _on_nearest_python(self.request, bounds) if bounds else None

    def python_with_builds(self) -> Request | None:
        """The request on the nearest Python for which this ROCm has any build at all, if it has none for this one."""
        leads = [Requirement(family.lead) for family in self.families]

        def has_builds(request: Request) -> bool:
            return all(self.best_sets(request.overriding(self.matrix, leads)))

        return None if has_builds(self.request) else next(filter(has_builds, self.request.on_other_pythons()), None)

    def other_rocms(self) -> Iterator[Request]:
        own = self.request.target.rocm
        if own is None or not any(map(self.matrix.role, self._blamed)):
            return

        def nearest_then_newer(rocm: Release) -> tuple[int, bool]:
            series_away, is_newer = series_apart(self.matrix, own, rocm)
            return series_away, not is_newer

        others = sorted(self.matrix.series.keys() - {own.series}, key=nearest_then_newer)
        fitting = filter(self._is_known_to_fit, map(self.request.on_rocm, others))
        # Whoever has to get another ROCm anyway is better off with one whose builds have no known fault.
        yield from sorted(fitting, key=self._has_a_known_fault)

    def _has_a_known_fault(self, request: Request) -> bool:
        findings = (finding for best in filter(None, self.best_sets(request)) for finding in best.findings)
        return any(
            finding.severity is Severity.WARNING and self.matrix.rules[finding.rule].when for finding in findings
        )

    def other_python_and_rocm(self) -> Iterator[Request]:
        if self.families and self.request.target.rocm:
            for rocm in reversed(self.matrix.series):
                yield from filter(self._is_known_to_fit, self.request.on_rocm(rocm).on_other_pythons())

    def _is_known_to_fit(self, request: Request) -> bool:
        """Whether the request's builds have no error and no soft finding.

        A pin overrules a soft finding, but nobody should be sent to another ROCm in spite of one.
        """
        if request.locked:
            findings = check(self.matrix, request.target, list(request.locked.values()), request.waivers)
            return not errors_in(findings) and not any(map(is_soft, findings))
        return all(best and not any(map(is_soft, best.findings)) for best in self.best_sets(request))


def untyped_add_ons(matrix: Matrix, request: Request, findings: Sequence[Finding]) -> frozenset[str]:
    """The blamed add-ons that may be left out. A project often runs without them, but a typed one is wanted."""
    typed = {line.name for line in request.requirements if not line.location}
    return frozenset(name for finding in findings for name in finding.packages if matrix.is_add_on(name)) - typed


def _python_bounds_in(findings: Sequence[Finding]) -> list[str]:
    causes = map(refusals.root_cause, findings)
    return [cause.specifier for cause in causes if isinstance(cause, candidates.RequiresPython)]


def _on_nearest_python(request: Request, bounds: Sequence[str]) -> Request | None:
    return next((other for other in request.on_other_pythons() if all(map(other.target.accepts, bounds))), None)


# For a refused add-on: another of its variants, or the nearest target that it was built for


def _with_a_port(
    trials: Trials, request: Request, findings: Sequence[Finding], found: Sequence[Alternative]
) -> list[Alternative]:
    """Add an alternative that takes a port of what is ruled out. It comes first if it keeps the target."""
    base = found[0] if found else Alternative(request)
    ports = [
        port._replace(retyped={**base.retyped, **port.retyped}, forced=base.forced, faults=base.faults)
        for port in _for_add_ons(trials, base.request, list(filter(is_ruled_out, findings)))
    ]
    return sorted([*ports, *found], key=lambda alternative: alternative.request.target != request.target)


def _for_add_ons(trials: Trials, request: Request, findings: Sequence[Finding]) -> list[Alternative]:
    """A list of the first proposal for a blamed add-on that works, or an empty one.

    A change to the request comes before a change to the machine.
    """
    matrix = trials.matrix
    blamed = dict.fromkeys(name for error in errors_in(findings) for name in error.packages if matrix.is_add_on(name))
    for name in () if request.locked else blamed:
        for proposal in islice(_proposals_for_add_on(matrix, request, name), _TRIES_FOR_AN_ADD_ON):
            trial = with_sdists(trials, proposal.request)
            if trial.works and trial.solution:
                return [proposal._replace(request=trial.request, solution=trial.solution)]
    return []


def _proposals_for_add_on(matrix: Matrix, request: Request, name: str) -> Iterator[Alternative]:
    role = matrix.role(name)
    assert role
    builds = best_first(matrix, None, request.target, matrix.builds_in(role))
    builds += [port.build() for port in matrix.ports if matrix.slot(port.package) == matrix.slot(name)]
    changes = dict.fromkeys(_changes_for(matrix, request, builds))

    def cost(change: tuple[str, Target]) -> tuple[object, ...]:
        variant, target = change
        return _distance(request.target, target), variant != name

    for variant, target in sorted(changes, key=cost):
        moved = request.moved_to(target)
        if variant != name:
            for proposal in _with_variant(moved, name, variant):
                yield proposal
                yield from _with_its_framework(matrix, proposal, variant)
            continue
        if target != request.target:
            yield Alternative(moved)
        if matrix.own_source(name):
            yield unpinned_with_framework(matrix, moved, name)


def on_targets_of_builds(matrix: Matrix, request: Request, name: str) -> list[Request]:
    """Return the request for each ROCm, Python and glibc that an add-on was built for.

    Builds that bring their ROCm come first, and otherwise the newest.
    """
    targets: list[Target] = []
    newest_first = best_first(matrix, None, request.on_rocm(None).target, matrix.builds(name))
    for build in sorted(newest_first, key=lambda build: build.row.runtime is Runtime.HOST):
        if build.row.built_for:
            on_its_rocm = request.on_rocm(build.row.built_for.series)
            targets += [target for _, target in _changes_for(matrix, on_its_rocm, [build])]
    return list(map(request.moved_to, dict.fromkeys(targets)))


def _changes_for(matrix: Matrix, request: Request, builds: Iterable[Build]) -> Iterator[tuple[str, Target]]:
    """Each ROCm build's name with the nearest target on which nothing speaks against it."""
    for build in builds:
        for target in _targets_for(build, request.target) if build.row.runtime.uses_rocm else ():
            findings = check_part(matrix, replace(request, target=target), [matrix.distribution(build)])
            if not errors_in(findings) and not any(map(is_soft, findings)):
                yield build.name, target
                break


def _targets_for(build: Build, target: Target) -> Iterator[Target]:
    """Yield the target with the build's Python and glibc: on the user's ROCm, and then on the build's own.

    A glibc that was stated is a fact, and stays.
    """
    row = build.row
    if row.lacks_python(target.python):
        pythons = [python for python in PYTHONS if not row.lacks_python(python)]
        nearest = min(pythons, key=lambda python: abs(python[1] - target.python[1]), default=target.python)
        target = target.with_python(nearest)
    if target.glibc is None and row.glibc and row.glibc > DEFAULT_GLIBC:
        target = replace(target, glibc=row.glibc)
    yield target
    if row.built_for and target.rocm:
        yield replace(target, rocm=row.built_for.series)


def _distance(asked: Target, offered: Target) -> tuple[bool, bool, tuple[int, ...]]:
    """The sort key of a change of target.

    Another ROCm needs an administrator, and another Python does not. The oldest glibc is the safest guess.
    """
    return offered.rocm != asked.rocm, offered.python != asked.python, offered.glibc or DEFAULT_GLIBC


def unpinned_with_framework(matrix: Matrix, request: Request, name: str) -> Alternative:
    """The alternative that unpins an add-on and the framework that it brings, which can only move together."""
    names = [name, *(family.lead for family in matrix.families_of([name]))]
    overrides = [Override(requirement, keeps_conditions=True, is_given=True) for requirement in map(Requirement, names)]
    return Alternative(request.with_overrides(matrix, overrides), forced=tuple(names))


def _with_its_framework(matrix: Matrix, proposal: Alternative, variant: str) -> Iterator[Alternative]:
    """Yield the proposal with the pins of the variant's port, since a build of little evidence is taken only so."""
    request = proposal.request
    ports = [port for port in matrix.ports_of(variant) if port.build().row.fits(request.target.rocm)]
    if pins := tuple(Requirement.parse(text) for port in ports for text in port.build().row.enforces[variant]):
        pinned = replace(request, requirements=(*request.requirements, *pins))
        yield proposal._replace(request=pinned, added=(*proposal.added, *pins))


def _with_variant(request: Request, name: str, variant: str) -> Iterator[Alternative]:
    new = Requirement(variant)
    typed = [line for line in request.requirements if line.name == name and not (line.location or line.url)]
    request = replace(request, requirements=(*(line for line in request.requirements if line not in typed), new))
    if typed:
        yield Alternative(request, retyped={name: new})
        return
    # Typed beside a file, it stands in for the file's variant. Where that one's pin is in the way, it is left out.
    yield Alternative(request, added=(new,))
    yield Alternative(replace(request, waivers=request.waivers | Waivers(without=frozenset([name]))), added=(new,))
