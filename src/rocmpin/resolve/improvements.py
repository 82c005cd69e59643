"""Improvements on a solution. Each resolves a stricter request, and keeps the result if it is better.

`resolver.IMPROVEMENTS` gives their order. Those that go by the age of libraries have modules of their own.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial

from packaging.specifiers import SpecifierSet

from rocmpin.matrix import Build, Matrix, Rule
from rocmpin.matrix.names import overlapping
from rocmpin.model import Distribution, Finding, Requirement, Severity
from rocmpin.reasons.notes import AddedForMove, BelowMinimum, FromBeforeAChange
from rocmpin.reasons.pairing import HoldsBack, KnownFault
from rocmpin.resolve.comparing import has_same_builds, unless_worse
from rocmpin.resolve.cuda import for_rocm
from rocmpin.resolve.held_back import HELD_BACK, notes_on
from rocmpin.resolve.library_age import LIBRARY_AGE, is_cap
from rocmpin.resolve.request import Request
from rocmpin.resolve.sets import BuildSet, SetFinder, check_part
from rocmpin.resolve.solution import Solution, Solver
from rocmpin.resolve.state import INITIAL, SearchState
from rocmpin.resolve.versions import bounds_of
from rocmpin.rules import finding_for
from rocmpin.rules.conditions import rules_naming


def keep_minimum_versions(solver: Solver, request: Request, state: SearchState, solution: Solution) -> Solution:
    """Where `--override` takes a framework back, take back each library that has a release for that one."""
    tried: set[str] = set()
    while libraries := _libraries_left_ahead(solver.matrix, request, solution) - tried:
        library = min(libraries)
        tried.add(library)
        stricter = replace(state, minimums_kept=state.minimums_kept | {library})
        closer = solver.solve(request, stricter)
        if not closer.refused:
            state, solution = stricter, closer
    return solution


def _libraries_left_ahead(matrix: Matrix, request: Request, solution: Solution) -> set[str]:
    """The libraries that need a later framework than `--override` gave them.

    A file's overrides do not count, since they keep their tool's meaning.
    """
    moved = matrix.families_of(override.requirement.name for override in request.overrides if override.is_given)
    unmet = [finding.reason for finding in solution.findings if isinstance(finding.reason, BelowMinimum)]
    parents = {minimum.asker for minimum in unmet if matrix.family(minimum.requirement.name) in moved}
    return {name for name in parents if not matrix.family(name)}


def prefer_rocm_kernels(solver: Solver, request: Request, state: SearchState, solution: Solution) -> Solution:
    """Try another set for an add-on that came without its ROCm kernels.

    A family's set is decided first, and an add-on's candidates are ranked for the best one. So an add-on that merely
    allows the set may have been taken, in place of a ROCm build that was made for this set or for an older one.
    """
    matrix = solver.matrix
    warnings = _warnings_on_add_ons(matrix, solution)
    if solution.refused or not warnings:
        return solution
    for taken in solution.sets:
        for anchor, notes in _anchors_to_try(SetFinder(matrix, request, taken.family, state), solution, taken):
            stricter = request.constrained_by([Requirement.pinning(anchor.name, anchor.version)])
            other = solver.solve(stricter, state)
            if not other.refused and _warnings_on_add_ons(matrix, other) < warnings:
                return other._replace(findings=(*other.findings, *notes))
    return solution


def _anchors_to_try(
    sets: SetFinder, solution: Solution, taken: BuildSet
) -> Iterator[tuple[Distribution, list[Finding]]]:
    """The framework builds to pin, each with what the user is to be told if it is taken."""
    matrix, request = sets.matrix, sets.request
    if (best := sets.best()) and best.anchor != taken.anchor:
        # Some library forced this set. Once it is pinned, a search no longer tells why.
        yield taken.anchor, notes_on(taken.anchor, solution.findings)
    if taken.anchor.name in request.preferred:
        return  # a framework that is installed or locked is not exchanged for an add-on's sake
    # Kernels are what such an add-on is asked for, so a build that has them is worth an older framework.
    for add_on in solution.dists:
        if matrix.is_add_on(add_on.name) and matrix.family(add_on.name) is taken.family:
            made_for = _best_set_with_a_build(matrix, request, sets, add_on.name)
            if made_for and made_for.anchor != taken.anchor:
                reason, parties = HoldsBack(taken.anchor, made_for.anchor), [add_on.name, taken.anchor.name]
                yield made_for.anchor, [finding_for(matrix, HELD_BACK, reason, subject=add_on.name, packages=parties)]


def _best_set_with_a_build(matrix: Matrix, request: Request, sets: SetFinder, name: str) -> BuildSet | None:
    """The best usable set for which the matrix lists a build of this add-on that the request allows."""
    lines = request.lines_on(name)
    builds = [build for build in matrix.builds(name) if all(line.allows(build.version) for line in lines)]
    for build_set in sets.usable():
        if any(_is_made_for(matrix, request, build, build_set) for build in builds):
            return build_set
    return None


def _is_made_for(matrix: Matrix, request: Request, build: Build, build_set: BuildSet) -> bool:
    """Whether the build pins this set, and nothing speaks against the two on this target."""
    pins = [line for line in map(Requirement.parse, build.requires) if line.pin]
    if not pins or not build_set.meets(pins):
        return False
    findings = check_part(matrix, request, [*build_set.required, matrix.distribution(build)])
    return all(finding.severity is Severity.NOTE for finding in findings)


def _warnings_on_add_ons(matrix: Matrix, solution: Solution) -> int:
    warnings = [finding for finding in solution.findings if finding.severity is Severity.WARNING]
    return sum(any(map(matrix.is_add_on, finding.packages)) for finding in warnings)


def add_what_a_move_needs(solver: Solver, request: Request, state: SearchState, solution: Solution) -> Solution:
    """Add the `unless` package of each rule with `adds_on_move`, if the rule fires only because its package moved.

    A project that was written for an earlier release had no reason to ask for it. If only its age says so, it gets
    such a release instead where one fits, since what would be added may need more of the system.
    """
    dists = {dist.name: dist for dist in solution.dists}
    for rule in [] if solution.refused else rules_naming(solver.matrix, dists):
        if rule.adds_on_move and (parent := _moved_package(solver.matrix, request, rule, dists)):
            earlier = _from_before(solver, request, state, solution, rule, parent)
            solution = earlier or _with_added(solver, request, state, solution, rule, parent)
    return solution


def _from_before(
    solver: Solver, request: Request, state: SearchState, solution: Solution, rule: Rule, parent: Distribution
) -> Solution | None:
    """The answer with a release from before the rule's range, for a project of that time. What is in place stays."""
    matrix = solver.matrix
    is_in_place = any(request.was_pinned(dist) for dist in solution.dists if matrix.is_managed(dist.name))
    first = min((bound for when in rule.when if when.name == parent.name for bound in bounds_of(when)), default=None)
    if is_in_place or first is None or not _predates(request, rule):
        return None
    stricter = request.constrained_by([Requirement.parse(f"{parent.name}<{first}")])
    earlier = unless_worse(lambda: solver.solve(stricter, state), solution) or Solution()
    taken = next((dist for dist in earlier.dists if dist.name == parent.name), None)
    if taken is None:
        return None
    reason = FromBeforeAChange(parent, rule.summary)
    note = finding_for(matrix, LIBRARY_AGE, reason, subject=str(taken), packages=[taken.name])
    return earlier._replace(findings=(*earlier.findings, note))


def _moved_package(
    matrix: Matrix, request: Request, rule: Rule, dists: Mapping[str, Distribution]
) -> Distribution | None:
    """Return the package that has moved to where the rule fires, unless the user has settled what it needs."""
    needed = rule.unless[0].name if rule.unless else None
    is_settled = needed in {None, *dists, *request.installed, *request.waivers.without}
    if is_settled or rule.id in request.waivers.allow:
        return None
    # A lock that is made again keeps what the move added to it.
    is_known_to_have_moved = needed in request.preferred or _predates(request, rule)
    for when in rule.when:
        dist = dists.get(when.name)
        if dist is None or not when.is_met_by(dist) or dist.name in request.locked:
            continue
        if is_known_to_have_moved or _was_moved_into(matrix, request, when, dist):
            return dist
    return None


def _predates(request: Request, rule: Rule) -> bool:
    return bool(request.last_commit and rule.since and request.last_commit < rule.since)


def _was_moved_into(matrix: Matrix, request: Request, when: Requirement, dist: Distribution) -> bool:
    """Whether an earlier pin was outside the range, or `--override` has set aside what the project asked."""
    earlier = request.preferred.get(dist.name)
    if version := earlier.version if earlier else request.upgraded_from.get(dist.name):
        return not when.allows(version)
    family = matrix.family(dist.name)
    if family in request.unpinned_families:
        # A pin of the framework is a pin of its companions too.
        caps = [line for line in request.original_requirements if matrix.family(line.name) is family and is_cap(line)]
        own = [line for line in caps if line.name == dist.name]
        return any(line.specifier.is_disjoint(when.specifier) for line in own) if own else bool(caps)
    # An override with a version leaves no trace of the line that it has replaced.
    overridden = [override.requirement.name for override in request.overrides if override.is_given]
    return family is not None and any(matrix.is_member(name, family) for name in overridden)


def _with_added(
    solver: Solver, request: Request, state: SearchState, solution: Solution, rule: Rule, parent: Distribution
) -> Solution:
    """The answer with the rule's `unless` package, or with a warning if that would cost it its framework."""
    matrix, needed = solver.matrix, rule.unless[0]
    with_needed = replace(request, requirements=(*request.requirements, needed))
    fuller = unless_worse(lambda: solver.solve(with_needed, state), solution) or Solution()
    added = next((dist for dist in fuller.dists if dist.name == needed.name), None)
    others = tuple(dist for dist in fuller.dists if dist is not added)
    if added is None or not has_same_builds(matrix, Solution(others), solution):
        fault, parties = KnownFault(rule.summary), [parent.name, needed.name]
        warning = finding_for(matrix, rule.id, fault, subject=str(parent), packages=parties, severity=Severity.WARNING)
        unrelated = [finding for finding in solution.findings if finding.rule != rule.id]
        return solution._replace(findings=(*unrelated, warning))
    brought = replace(added, requested=False, via=(parent.name,))
    dists = tuple(brought if dist is added else dist for dist in fuller.dists)
    reason, parties = AddedForMove(added, rule.summary), [added.name, parent.name]
    note = finding_for(matrix, rule.id, reason, subject=str(parent), packages=parties)
    return fuller._replace(dists=dists, findings=(*fuller.findings, *([] if request.was_pinned(added) else [note])))


def align_overlapping(solver: Solver, request: Request, state: SearchState, solution: Solution) -> Solution:
    """Take one release of the packages that install the same module. A mixture of two releases' files does not import.

    Many a project pins opencv-python, while one of its libraries brings opencv-python-headless.
    """
    versions = {dist.name: dist.version for dist in solution.dists if dist.version}
    kept = {dist.name for dist in solution.dists if request.was_pinned(dist)}
    for names in () if solution.refused else overlapping(solver.matrix, versions):
        if len({versions[name] for name in names}) == 1 or kept.issuperset(names):
            continue
        # What is installed or locked stays, and the others come to it.
        for release in sorted({versions[name] for name in kept.intersection(names) or names}):
            stricter = request.constrained_by(Requirement.pinning(name, release) for name in names)
            aligned = unless_worse(partial(solver.solve, stricter, state), solution)
            if aligned and has_same_builds(solver.matrix, aligned, solution):
                request, solution = stricter, aligned
                break
    return solution


def keep_installed(solver: Solver, request: Request, state: SearchState, solution: Solution) -> Solution:
    """Pin, one at a time, each externally managed package that the solution would replace."""
    tried: set[str] = set()
    while not solution.refused:
        replaced = [name for name in _replaced_by(solution, request) if name not in tried]
        if not replaced:
            break
        dist = request.installed[replaced[0]]
        tried.add(dist.name)
        pin = for_rocm(solver.matrix, Requirement(dist.name, SpecifierSet(f"=={dist.version}")))
        stricter = request.constrained_by([pin])
        # It may take another stack, or an unlisted build, to keep the package. So every choice is made again.
        other = solver.solve(stricter, INITIAL, explore=True)
        # Another build of the same version meets the pin too, and keeps nothing.
        if not other.refused and dist.name not in other.artifacts:
            request, solution = stricter, other
    return solution


def _replaced_by(solution: Solution, request: Request) -> list[str]:
    """The externally managed packages that the solution has a file for, less those that the user asked to upgrade."""
    files = {name for name, artifact in solution.artifacts.items() if artifact.tree is None}
    return [name for name in request.not_ours_to_replace if name in files and name in request.preferred]
