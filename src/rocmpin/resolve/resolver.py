"""The resolver's procedure: search until nothing new is learnt, and then try each improvement on the answer."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from rocmpin.errors import NetworkError
from rocmpin.matrix import Matrix
from rocmpin.resolve.catalog import Catalog
from rocmpin.resolve.cuda import CudaTranslation
from rocmpin.resolve.finder import CandidateFinder
from rocmpin.resolve.framework_age import steer_framework_back
from rocmpin.resolve.improvements import (
    add_what_a_move_needs,
    align_overlapping,
    keep_installed,
    keep_minimum_versions,
    prefer_rocm_kernels,
)
from rocmpin.resolve.learning import search_and_learn
from rocmpin.resolve.library_holds import hold_back_libraries
from rocmpin.resolve.library_pins import move_libraries_with_framework
from rocmpin.resolve.overridden import go_back_with_overrides
from rocmpin.resolve.project_age import hold_majors_for_old_pins, hold_to_project_age
from rocmpin.resolve.request import Request
from rocmpin.resolve.search import MOST_ROUNDS
from rocmpin.resolve.solution import Improvement, Solution
from rocmpin.resolve.stacks import StackChooser
from rocmpin.resolve.state import INITIAL, SearchState
from rocmpin.rules import waive

if TYPE_CHECKING:
    from rocmpin.resolve.unlisted import SourceExplorer

logger = logging.getLogger(__name__)

IMPROVEMENTS: Sequence[Improvement] = (
    keep_minimum_versions,  # libraries go back with a framework that `--override` has taken back
    prefer_rocm_kernels,  # an add-on's ROCm kernels are worth an older framework
    hold_back_libraries,  # an old framework gets libraries of its own time
    move_libraries_with_framework,  # a framework that moves takes along the earlier pins that would fail on it
    steer_framework_back,  # a pinned old library gets a framework of its own time
    hold_to_project_age,  # an old project gets the releases that it was written with
    hold_majors_for_old_pins,  # a project's old pins get NumPy 1, whenever its code last changed
    go_back_with_overrides,  # tensorflow-text goes back with a tensorflow that `--override` has taken back
    add_what_a_move_needs,  # an old project keeps a torchaudio that needs no torchcodec, or else gets that too
    align_overlapping,  # opencv-python and opencv-python-headless are of one release
    keep_installed,  # conda's packages and editable installs stay
)
"""The improvements in order. Each resolves a stricter request, and keeps the result if it is better.

Where two conflict, the later one wins.
"""


def resolve(
    matrix: Matrix,
    catalog: Catalog,
    request: Request,
    state: SearchState = INITIAL,
    *,
    most_rounds: int = MOST_ROUNDS,
    explore: bool = True,
) -> Solution:
    """Resolve a request into a solution that the rules have judged, or into a refusal.

    Without `explore`, no source is searched for builds that the matrix lacks.
    """
    logger.debug("resolving for %s", request.target)
    translation = CudaTranslation(matrix, request.without_inapplicable_lines())
    solution = _Resolver(matrix, catalog, IMPROVEMENTS, most_rounds).solve(translation.request, state, explore=explore)
    if solution.refused:
        return solution
    added = [dist for dist in solution.dists if dist.name in solution.artifacts]
    findings = waive([*translation.findings(added), *solution.findings], request.waivers.allow)
    return solution._replace(findings=tuple(findings))


@dataclass(frozen=True)
class _Resolver:
    """The procedure, with what stays the same from one search to the next."""

    matrix: Matrix
    catalog: Catalog
    improvements: Sequence[Improvement]
    most_rounds: int

    def solve(self, request: Request, state: SearchState, *, explore: bool = False) -> Solution:
        """Search until there is an answer or a final refusal, and then try to improve on it.

        After each search, the first of these that applies gives the state for the next one:

        1. The result shows a new fact, such as an installed package that would break. Search again knowing it.
        2. The search reached an add-on that brings its own framework, or refused that *stack*. Try the next stack.
        3. The request is refused. With `explore`, add the builds that the next source has and the matrix lacks.

        If none applies, the result stands. Each improvement then solves a stricter request by this same method.
        """
        start, stacks, sources = state, StackChooser(), None
        outcome: SearchState | Solution = state  # a state means "search again", and a solution ends the loop
        while isinstance(outcome, SearchState):
            state = outcome
            finder = CandidateFinder(self.matrix, self.catalog, request, state)
            try:
                searched = search_and_learn(finder, self.most_rounds)
                outcome = stacks.accept_or_choose(finder, searched)
                if isinstance(outcome, Solution) and outcome.refused and explore:
                    sources = sources or self._source_explorer(request, start)
                    outcome = sources.add_builds_or_refuse(outcome)
            except NetworkError as outage:
                # If the matrix alone can refuse the request, a source that is down only adds a note to that refusal.
                if sources is None or sources.are_needed():
                    raise
                return sources.refuse_despite(outage)

        # An improvement starts from the choices that gave the answer. After a refusal, no stack has been chosen.
        solution = outcome
        chosen = replace(state.without_facts(), stack=start.stack if solution.refused else state.stack)
        for position, improve in enumerate(self.improvements):
            # A stricter request may bring other packages, so the improvements before this one are made on it too.
            solver = replace(self, improvements=self.improvements[:position])
            solution = improve(solver, request, chosen, solution)
        return solution

    def _source_explorer(self, request: Request, state: SearchState) -> SourceExplorer:
        from rocmpin.resolve.unlisted import SourceExplorer  # only a refusal needs that module

        return SourceExplorer(self.matrix, self.catalog, request, state)
