"""Give a project the releases that have the names which its code uses, or say which name is lacking and where."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain

from rocmpin.index.build.source_trees import SourceTrees
from rocmpin.matrix.rows import Api
from rocmpin.model import Distribution, Finding, Location, Requirement, Severity, TreeKind
from rocmpin.plan.inputs import Inputs
from rocmpin.project.code import ProjectCode
from rocmpin.project.usage import calls_with_default, uses_lacking_in
from rocmpin.reasons.projects import NamesLacking, TakenForNames, Use
from rocmpin.resolve.catalog import Catalog
from rocmpin.resolve.comparing import has_same_builds, unless_worse
from rocmpin.resolve.project_age import WINDOW
from rocmpin.resolve.request import Request
from rocmpin.resolve.resolver import resolve
from rocmpin.resolve.solution import Solution
from rocmpin.rules import finding_for
from rocmpin.text import join_first


class NameFitter:
    """Fits a solution to some projects' code. `request` and `solution` are the best so far."""

    def __init__(
        self,
        inputs: Inputs,
        catalog: Catalog,
        trees: SourceTrees,
        codes: Sequence[ProjectCode],
        request: Request,
        solution: Solution,
    ) -> None:
        self._inputs, self._matrix, self._catalog, self._own_codes = inputs, inputs.matrix, catalog, codes
        self.request, self.solution = request, solution
        # A git dependency is often taken at its newest commit, whatever the framework's age.
        located = [trees.locate(file.tree) for file in solution.artifacts.values() if file.tree]
        checkouts = [at for at in located if at.tree.kind is TreeKind.CHECKOUT]
        self._shown_as = {ProjectCode(self._matrix, at.directory, is_dependency=True): at.shown for at in checkouts}
        self._codes = [*codes, *self._shown_as]

    def fit(self) -> list[Finding]:
        """Move each package that lacks a name, where that costs nothing else. Return what is to be said."""
        packages = list(dict.fromkeys(row.package for row in self._matrix.apis))
        notes = [note for name in packages for note in self._move(name)]
        lacking = [finding for name in packages for finding in self._on_what_is_lacking(name)]
        return [*notes, *lacking, *(finding for row in self._matrix.apis for finding in self._on_new_default(row))]

    def _move(self, name: str) -> Iterator[Finding]:
        first, uses = _find(self.solution, name), self._uses_lacking(self.solution, name)
        if first is None or not uses or self.request.locked or self._builds_on_a_framework(first):
            return
        lacking, is_framework = uses, self._matrix.has_fixed_source(name)
        for bound in NamesLacking(uses).bounds:
            if bound not in NamesLacking(lacking).bounds:
                continue  # an earlier move has met it
            stricter = self.request.constrained_by([bound])
            moved = unless_worse(partial(resolve, self._matrix, self._catalog, stricter, explore=False), self.solution)
            if not moved or not (is_framework or has_same_builds(self._matrix, moved, self.solution)):
                continue  # one of NumPy's names, perhaps in a wrapper that is never called, is not worth an older JAX
            # Code that uses both a removed name and a later one has a stale file, and no release suits all of it.
            if set(self._uses_lacking(moved, name)) < set(lacking):
                self.request, self.solution, lacking = stricter, moved, self._uses_lacking(moved, name)
        if met := tuple(use for use in uses if use not in lacking):
            reason, taken = TakenForNames(first.version, met), str(_find(self.solution, name))
            yield finding_for(self._matrix, "name-needed", reason, subject=taken, packages=[name])

    def _on_what_is_lacking(self, name: str) -> Iterator[Finding]:
        uses = self._uses_lacking(self.solution, name)
        severity = None if uses else Severity.NOTE
        if uses := uses or self._uses_lacking(self.solution, name, in_side_scripts=True):
            dist, reason = _find(self.solution, name), NamesLacking(uses)
            assert dist
            yield finding_for(
                self._matrix,
                "name-lacking",
                # Given the reason itself, the search for a fix would offer the release that `_move` does not take.
                reason.describe(str(dist)) if self._builds_on_a_framework(dist) else reason,
                subject=str(dist),
                packages=[name],
                severity=severity,
                location=uses[0].location,
            )

    def _on_new_default(self, row: Api) -> Iterator[Finding]:
        """Tell code from before a change of a default. That moves no release, since most such calls still work."""
        dist = _find(self.solution, row.package)
        if row.rule is None or row.keyword is None or dist is None or not self._is_from_before(row):
            return
        for code in self._own_codes:
            if uses := calls_with_default(code, row, dist):
                yield finding_for(
                    self._matrix,
                    row.rule,
                    f"the code calls {join_first(uses)} with no {row.keyword}, and {dist} has changed what that does",
                    packages=[dist.name],
                    severity=Severity.NOTE if code.is_side_script(uses[0].location.file) else Severity.WARNING,
                    location=uses[0].location,
                )

    def _is_from_before(self, row: Api) -> bool:
        """Whether the project's last commit, or its own pin or lock, is from before a row's change had got round."""
        written, as_written = self.request.last_commit, (file.requirements for file in self._inputs.documents)
        lines = chain(self.request.original_requirements, *as_written)
        pins = [line.pin for line in lines if line.name == row.package and line.pin and line.location]
        is_pinned_before = any(pin in releases for pin in pins for releases in row.names)
        return is_pinned_before or bool(written and row.since and written < row.since + WINDOW)

    def _uses_lacking(self, solution: Solution, name: str, *, in_side_scripts: bool = False) -> tuple[Use, ...]:
        dist = _find(solution, name)
        if dist is None or self._is_projects_own_choice(dist):
            return ()
        return tuple(
            use._replace(location=self._shown(code, use.location))
            for code in self._codes
            for use in uses_lacking_in(self._matrix, code, dist)
            if code.is_side_script(use.location.file) == in_side_scripts
        )

    def _builds_on_a_framework(self, dist: Distribution) -> bool:
        """Whether it is a library such as flax, whose old releases accept a framework that they fail on."""
        is_framework = self._matrix.has_fixed_source
        return not is_framework(dist.name) and any(is_framework(line.name) for line in dist.needs(self.request.target))

    def _is_projects_own_choice(self, dist: Distribution) -> bool:
        """Whether the project pins or locks this release. What it lacks is then in code that its authors never run."""
        if any(override.is_given and override.requirement.name == dist.name for override in self.request.overrides):
            return False
        is_locked = bool(self._inputs.followed_locks) and self.request.was_pinned(dist)
        return is_locked or any(map(_is_a_files_pin, self.request.lines_on(dist.name)))

    def _shown(self, code: ProjectCode, place: Location) -> Location:
        """Return a place in a git dependency by its URL, and not by its checkout in the cache."""
        url = self._shown_as.get(code)
        return place._replace(file=f"{url}/{os.path.relpath(place.file, code.directory)}") if url else place


def _find(solution: Solution, name: str) -> Distribution | None:
    return next((dist for dist in solution.dists if dist.name == name), None)


def _is_a_files_pin(line: Requirement) -> bool:
    return bool(line.pin and line.location)
