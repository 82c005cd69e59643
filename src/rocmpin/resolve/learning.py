"""Run one search, and learn from its outcome what the next must know.

Some things show only in a whole answer: a framework that a library brings, an installed package that would break, two
sets that clash, or the absence of a package that a rule's `unless` names. `state.Facts` holds them.
"""

from __future__ import annotations

import logging
from collections.abc import Mapping
from dataclasses import replace

from rocmpin.matrix import Family, Matrix
from rocmpin.model import Distribution, Severity
from rocmpin.resolve.dependencies import Dependencies
from rocmpin.resolve.finder import CandidateFinder
from rocmpin.resolve.graph import PartyPresent, StackReached
from rocmpin.resolve.installed import broken_by, environment_after, extras_in_use
from rocmpin.resolve.search import SearchFailure, search
from rocmpin.resolve.sets import possible_unless_packages
from rocmpin.resolve.solution import Solution, solution_from
from rocmpin.resolve.state import Facts, SearchState
from rocmpin.rules import errors_in

logger = logging.getLogger(__name__)

_MOST_SEARCHES = 50


def search_and_learn(finder: CandidateFinder, most_rounds: int) -> SearchState | Solution | StackReached:
    """Search once, and return the state for the next search, or the solution if this one showed nothing new.

    A search stops short if it reaches an add-on that brings its own framework, and no build of that has been chosen.
    """
    dependencies, facts = Dependencies(finder), finder.state.facts
    if facts.searches == _MOST_SEARCHES:
        return _refusal(dependencies, SearchFailure((), gave_up_after=_MOST_SEARCHES))
    _log_search(dependencies)
    try:
        outcome = search(dependencies, most_rounds)
    except StackReached as reached:
        return reached
    if isinstance(outcome, SearchFailure):
        if not _involves_a_soft_rule(finder.matrix, outcome):
            return _refusal(dependencies, outcome)
        return _next_state(finder.state, facts._replace(heed_soft_rules=False))
    solution = solution_from(dependencies, outcome)
    for learn in (_learn_late_families, _learn_installed_at_risk, _learn_clashes, _learn_about_candidates):
        learnt = learn(dependencies, solution)
        if learnt is not None and learnt != facts:
            return _next_state(finder.state, learnt)
    return solution


def _next_state(state: SearchState, facts: Facts) -> SearchState:
    return replace(state, facts=facts._replace(searches=facts.searches + 1))


def _refusal(dependencies: Dependencies, failure: SearchFailure) -> Solution:
    from rocmpin.resolve.conflicts import explain_failure  # only a refusal needs that module

    return Solution(findings=tuple(explain_failure(dependencies, failure)))


def _log_search(dependencies: Dependencies) -> None:
    if logger.isEnabledFor(logging.DEBUG):
        facts = dependencies.facts
        logger.debug(
            "search %d: families %s, protected %s, %d clashes, soft rules %s",
            facts.searches + 1,
            [family.name for family in dependencies.families],
            sorted(facts.protected),
            len(facts.clashes),
            "heeded" if facts.heed_soft_rules else "ignored",
        )


def _involves_a_soft_rule(matrix: Matrix, failure: SearchFailure) -> bool:
    """Whether a rule of severity `unknown` stood in the way. Such a rule steers, and never refuses."""
    dependencies = [cause.requirement for causes in failure.conflicts for cause in causes]
    rules = {dependency.exclusion.rule for dependency in dependencies if isinstance(dependency, PartyPresent)}
    return any(matrix.rules[rule].severity is Severity.UNKNOWN for rule in filter(None, rules))


# Each `_learn_` function returns the facts with one kind of thing added, or None if the solution shows none of it.


def _learn_late_families(dependencies: Dependencies, solution: Solution) -> Facts | None:
    """Learn the families that only a library brought, if one of them did not get its best set.

    The library was pinned before its framework came up, which must not cost the framework its best set.
    """
    late = [build_set for build_set in solution.sets if build_set.family not in dependencies.families]
    if all(build_set is dependencies.finder.sets(build_set.family).best() for build_set in late):
        return None
    return dependencies.facts._replace(families=_families_reached(dependencies, solution))


def _families_reached(dependencies: Dependencies, solution: Solution) -> tuple[Family, ...]:
    return tuple(dict.fromkeys([*dependencies.families, *(build_set.family for build_set in solution.sets)]))


def _learn_installed_at_risk(dependencies: Dependencies, solution: Solution) -> Facts | None:
    """Learn the installed packages that the solution bears on. They join the next search, and so keep working."""
    matrix, request, facts = dependencies.matrix, dependencies.request, dependencies.facts
    planned = frozenset(dist.name for dist in solution.dists)
    after = environment_after(matrix, request, solution.dists)
    broken = broken_by(matrix, request, after)
    moving = dependencies.finder.state.moving & after.keys()
    at_risk = (broken | moving | _installed_packages_concerned(matrix, solution, after)) - planned
    extras = _with_extras_of(broken, dependencies, after)
    if at_risk or extras != facts.extras:
        families = _families_reached(dependencies, solution)
        return facts._replace(families=families, protected=facts.protected | at_risk, reached=planned, extras=extras)
    if (facts.protected or facts.extras) and planned - facts.reached - facts.protected:
        return facts._replace(reached=facts.reached | planned)
    return None


def _installed_packages_concerned(matrix: Matrix, solution: Solution, after: Mapping[str, Distribution]) -> set[str]:
    """The packages that the solution sets an error on, or whose family it chooses a set for."""
    families = [build_set.family for build_set in solution.sets]
    members = {name for name in after if matrix.family(name) in families and not matrix.is_add_on(name)}
    return members | _blamed(solution).intersection(after)


def _with_extras_of(
    broken: set[str], dependencies: Dependencies, after: Mapping[str, Distribution]
) -> Mapping[str, frozenset[str]]:
    """The extras that are known to be in use, and those of the packages that would break."""
    if not broken:
        return dependencies.facts.extras
    extras = dict(dependencies.facts.extras)
    for name, in_use in extras_in_use(dependencies.matrix, dependencies.request, after).items():
        if in_use and name in broken:
            extras[name] = extras.get(name, frozenset()) | in_use
    return extras


def _learn_clashes(dependencies: Dependencies, solution: Solution) -> Facts | None:
    """Learn which sets work alone and have an error together. The next search keeps them apart."""
    facts, families = dependencies.facts, dependencies.matrix.families_of(_blamed(solution))
    clashing = tuple(build_set.members for build_set in solution.sets if build_set.family in families)
    return facts._replace(clashes=(*facts.clashes, clashing)) if len(clashing) > 1 else None


def _blamed(solution: Solution) -> set[str]:
    return {name for finding in errors_in(solution.findings) for name in finding.packages}


def _learn_about_candidates(dependencies: Dependencies, solution: Solution) -> Facts | None:
    """Learn which `unless` packages are absent, and what libraries require of an unpinned family.

    These change which builds are usable and their order, so all the other facts have to be learnt again.
    """
    facts = dependencies.facts
    absent = _missing_unless_packages(dependencies, solution)
    known = (*dependencies.request.original_requirements, *facts.original_requirements)
    found = dependencies.reader.original_requirements(solution.dists)
    originals = [requirement for requirement in found if requirement not in known]
    if not absent and not originals:
        return None
    logger.debug("searching again, without %s, and near to %s", sorted(absent), list(map(str, originals)))
    return Facts(absent=facts.absent | absent, original_requirements=(*facts.original_requirements, *originals))


def _missing_unless_packages(dependencies: Dependencies, solution: Solution) -> set[str]:
    """The `unless` packages that were assumed to come, where their rule has fired without them."""
    matrix, request, absent = dependencies.matrix, dependencies.request, dependencies.facts.absent
    assumed: set[str] = set()
    for finding in solution.findings:
        if finding.severity in (Severity.ERROR, Severity.UNKNOWN):
            rule = matrix.rules[finding.rule]
            assumed.update(package.name for package in possible_unless_packages(matrix, request, rule, absent))
    return assumed.difference(dist.name for dist in solution.dists)
