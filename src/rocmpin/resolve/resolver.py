"""Resolve a request, and pass the answer through the rule engine before anyone sees it."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from resolvelib import BaseReporter, ResolutionImpossible, ResolutionTooDeep, Resolver
from resolvelib.resolvers import Criterion
from resolvelib.structs import State

from rocmpin.matrix import Matrix, Role, Runtime, profile_of
from rocmpin.model import Distribution, Finding, Severity, join_words
from rocmpin.resolve.catalog import Artifact, Catalog
from rocmpin.resolve.dependencies import Dependencies
from rocmpin.resolve.finder import Finder
from rocmpin.resolve.nodes import Choice, Package, SetChoice, Want, WithExtras, package_of, switch_key
from rocmpin.resolve.options import Option
from rocmpin.resolve.provider import Cause, Provider, Steering, is_met
from rocmpin.resolve.recheck import search_exhaustively
from rocmpin.resolve.refusal import explain_failure
from rocmpin.resolve.request import Request
from rocmpin.rules import check, errors_in, finding_for, waive

MOST_ROUNDS = 20_000
_MOST_ATTEMPTS = 50
_ROUNDS_FOR_A_STEP = 10
_MOST_REMEMBERED = 200


@dataclass(frozen=True)
class Solution:
    """The plan, or with an error among its findings, why there is none."""

    dists: tuple[Distribution, ...] = ()
    artifacts: Mapping[str, Artifact] = field(default_factory=dict)
    """The file of each distribution that is not installed or locked already."""
    findings: tuple[Finding, ...] = ()
    options: Mapping[str, Option] = field(default_factory=dict)

    @property
    def refused(self) -> bool:
        return bool(errors_in(self.findings))


class _Witness(BaseReporter[Want, Choice, str]):
    def __init__(self) -> None:
        self.conflicts: list[list[Cause]] = []
        """The last conflict often hides the rule that started it, so those along the way are kept."""
        self.pins: Mapping[str, Choice] = {}
        self.pinned = 0

    def rejecting_candidate(self, criterion: Criterion[Want, Choice], candidate: Choice) -> None:
        if len(self.conflicts) < _MOST_REMEMBERED:
            self.conflicts.append(list(criterion.information))

    def pinning(self, candidate: Choice) -> None:
        self.pinned += 1

    def ending(self, state: State[Want, Choice, str]) -> None:
        self.pins = state.mapping


def _search(provider: Provider, most_rounds: int) -> dict[str, Choice] | list[list[Cause]] | None:
    """The choices; or the conflicts that rule any out, the final one first; or None for giving up."""
    witness, conflicts = _Witness(), None
    try:
        # In a cycle that it has dropped, resolvelib's closing walk never ends. The pins are known by then.
        with contextlib.suppress(RecursionError):
            Resolver(provider, witness).resolve(provider.roots(), max_rounds=most_rounds)
        if (chosen := _reachable(provider, witness.pins)) is not None:
            return chosen
    except ResolutionTooDeep:
        pass
    except ResolutionImpossible as error:
        conflicts = [list(error.causes), *witness.conflicts]
    pins = search_exhaustively(provider, most_rounds // _ROUNDS_FOR_A_STEP) if witness.pinned else None
    return conflicts if pins is None else _reachable(provider, pins)


def _reachable(provider: Provider, pins: Mapping[str, Choice]) -> dict[str, Choice] | None:
    """The choices that the roots lead to, or None if one of their wants is not met."""
    chosen: dict[str, Choice] = {}
    pending = [want for want in provider.roots() if want.need]
    while pending:
        want = pending.pop()
        choice = pins.get(want.key)
        if choice is None or not want.accepts(choice):
            return None
        if want.key not in chosen:
            chosen[want.key] = choice
            pending += provider.get_dependencies(choice)
    return chosen


def resolve(matrix: Matrix, catalog: Catalog, request: Request, *, most_rounds: int = MOST_ROUNDS) -> Solution:
    target = request.target
    request = replace(
        request,
        requirements=tuple(need for need in request.requirements if need.applies(target)),
        constraints=tuple(need for need in request.constraints if need.applies(target)),
    )
    finder = Finder(matrix, catalog, request)
    dependencies = Dependencies(finder)
    left_out = {matrix.slot(name) for name in request.waivers.without}
    asked = (finder.family(need.name) for need in request.requirements if matrix.slot(need.name) not in left_out)
    steering = Steering(families=tuple(dict.fromkeys(filter(None, asked))))
    for _ in range(_MOST_ATTEMPTS):
        provider = Provider(finder, dependencies, steering)
        outcome = _search(provider, most_rounds)
        if outcome is None:
            break
        if isinstance(outcome, list):
            doubts = {switch_key(rule.id) for rule in provider.steering_rules if rule.severity is Severity.UNKNOWN}
            if not any(cause.requirement.key in doubts for causes in outcome for cause in causes):
                return Solution(findings=tuple(explain_failure(provider, outcome)))
            steering = replace(steering, heed_doubts=False)
            continue
        solution = _solution_of(provider, outcome)
        steering = _revise(provider, solution)
        if steering == provider.steering:
            return solution
    message = f"gave up after {most_rounds} rounds of backtracking; that does not show that there is no solution"
    names = [need.name for need in request.requirements]
    return Solution(findings=(finding_for(matrix, "gave-up", message, packages=names),))


def _solution_of(provider: Provider, chosen: Mapping[str, Choice]) -> Solution:
    matrix, request, dependencies = provider.matrix, provider.request, provider.dependencies
    via: dict[str, set[str]] = {}
    extras: dict[str, frozenset[str]] = {}
    for choice in chosen.values():
        parent = package_of(choice)
        if isinstance(choice, WithExtras):
            extras[choice.base.key] = extras.get(choice.base.key, frozenset()) | choice.extras
        for want in provider.get_dependencies(choice):
            if parent and want.key != parent.key:
                via.setdefault(want.key, set()).add(parent.dist.name)

    options = {key[1:].partition(" ")[0]: c.option for key, c in chosen.items() if isinstance(c, SetChoice)}
    asked = {matrix.slot(need.name) for need in request.requirements}
    packages = [choice for choice in chosen.values() if isinstance(choice, Package)]
    dists, findings = [], []
    for package in sorted(packages, key=lambda package: package.dist.name):
        dist, family = package.dist, matrix.family(package.dist.name)
        if dist.name not in request.locked:
            askers = via.get(package.key, set())
            if not askers and package.key not in asked and family in options:
                askers = {options[family].lead.name} - {dist.name}
            dist = replace(
                dist,
                requires=dependencies.metadata(package).requires,
                extras=extras.get(package.key, frozenset()) | dependencies.device_extras(package),
                via=tuple(sorted(askers)),
                requested=package.key in asked,
            )
            findings += _remarks_on(provider, package, dist)
        dists.append(dist)

    active = {p.dist.name for p in packages if not (p.present and p.dist.name in provider.steering.bystanders)}
    judged = check(matrix, request.target, list(environment_after(matrix, request, dists).values()), request.waivers)
    findings += [finding for finding in judged if active.intersection(finding.packages)]
    artifacts = {
        package.dist.name: package.artifact for package in packages if package.artifact and not package.present
    }
    return Solution(tuple(dists), artifacts, tuple(waive(findings, request.waivers.allow)), options)


def _remarks_on(provider: Provider, package: Package, dist: Distribution) -> list[Finding]:
    artifact, findings = package.artifact, []
    if artifact and artifact.yanked is not None:
        message = f"{dist} is yanked" + (f": {artifact.yanked}" if artifact.yanked else "")
        findings.append(finding_for(provider.matrix, "yanked", message, packages=[dist.name]))
    unknown = dist.extras - provider.dependencies.metadata(package).extras
    if artifact and artifact.is_wheel and unknown:
        message = f"{dist} has no extra {join_words(sorted(unknown), 'or')}"
        findings.append(finding_for(provider.matrix, "unknown-extra", message, packages=[dist.name]))
    return findings


def environment_after(matrix: Matrix, request: Request, dists: Sequence[Distribution]) -> dict[str, Distribution]:
    """What would be installed: the plan, and what it leaves in place."""
    planned = {dist.name: dist for dist in dists}
    taken = set(map(matrix.slot, planned))
    kept = {name: dist for name, dist in request.installed.items() if matrix.slot(name) not in taken}
    return {name: dist for name, dist in kept.items() if not _is_displaced(matrix, request, dist, planned)} | planned


def _is_displaced(matrix: Matrix, request: Request, old: Distribution, planned: Mapping[str, Distribution]) -> bool:
    """Whether an installed member of a set, with no successor in the plan, would only do harm beside it."""

    def changes(name: str) -> bool:
        return (
            name in planned and name in request.installed and planned[name].version != request.installed[name].version
        )

    role = matrix.role(old.name)
    if role in (Role.PLUGIN, Role.PJRT):
        return changes(Role.JAXLIB.value)
    if role is Role.TRITON and Role.TRITON.value in map(matrix.slot, request.waivers.without):
        return bool(errors_in(check(matrix, request.target, [old], request.waivers, closed=False)))
    if role is Role.SDK and changes(Role.TORCH.value):
        # It came for the torch that is leaving. One of the new SDK's own release is still of use.
        sdk = {dist.version for name, dist in planned.items() if matrix.role(name) is Role.SDK}
        return profile_of(matrix, request.installed[Role.TORCH.value]).runtime is Runtime.SDK and old.version not in sdk
    return False


def _revise(provider: Provider, solution: Solution) -> Steering:
    """Steering for another attempt, or the same if this answer stands."""
    matrix, request, steering = provider.matrix, provider.request, provider.steering
    reached = [family for family in solution.options if family not in steering.families]
    if any(solution.options[family] is not next(provider.finder.options(family).usable()) for family in reached):
        return replace(steering, families=(*steering.families, *reached))

    planned = {dist.name for dist in solution.dists}
    after = environment_after(matrix, request, solution.dists)
    blamed = {name for finding in errors_in(solution.findings) for name in finding.packages}
    changed = {
        name for name, dist in request.installed.items() if name not in after or after[name].version != dist.version
    }
    upset = {
        name
        for name, dist in after.items()
        if name not in planned
        and (
            name in blamed
            or matrix.family(name) in solution.options
            or (changed and _is_broken(matrix, request, dist, after, changed))
        )
    }
    if upset:
        families = (*steering.families, *reached)
        return replace(steering, families=families, bystanders=steering.bystanders | upset, touched=frozenset(planned))
    if planned - steering.touched - steering.bystanders and steering.bystanders:
        return replace(steering, touched=steering.touched | planned)

    if len(solution.options) == 2 and len({matrix.family(name) for name in blamed} - {None}) == 2:
        first, second = solution.options.values()
        return replace(steering, apart=(*steering.apart, (first, second)))
    return steering


def _is_broken(
    matrix: Matrix, request: Request, dist: Distribution, after: Mapping[str, Distribution], changed: set[str]
) -> bool:
    """Whether a requirement of an installed package holds now and would not afterwards."""
    by_slot = {matrix.slot(name): other for name, other in after.items()}
    for need in dist.needs(request.target):
        if need.name in changed and is_met(need, request.installed):
            successor = by_slot.get(matrix.slot(need.name))
            if not (successor and successor.version and need.allows(successor.version)):
                return True
    return False
