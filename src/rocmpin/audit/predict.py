"""What an installer would make of a file, as far as the matrix can tell.

Only the governed packages are chosen and followed. The others are taken as the file writes them.
"""

from __future__ import annotations

from collections import deque
from dataclasses import replace

from rocmpin.audit.choice import Chooser
from rocmpin.audit.indexes import Indexes, IsMain
from rocmpin.audit.written import as_written, constrained, dependencies_of, is_exact, merged_requirements
from rocmpin.lockfiles.document import Document
from rocmpin.matrix import Matrix, Origin, Part, profile_of
from rocmpin.model import MAIN_INDEX, Distribution, Requirement


def predict(matrix: Matrix, document: Document, is_main: IsMain, left_out: frozenset[str]) -> list[Distribution]:
    """The distributions by name. `left_out` names those that are not to come as dependencies."""
    return _Prediction(matrix, document, is_main, left_out).run()


class _Prediction:
    def __init__(self, matrix: Matrix, document: Document, is_main: IsMain, left_out: frozenset[str]) -> None:
        self._matrix, self._document = matrix, document
        self._left_out = {*map(matrix.slot, left_out), *document.left_out}
        self._requirements = merged_requirements(matrix, document)
        self._indexes = Indexes(matrix, document, is_main)
        self._chosen: dict[str, Distribution] = {}
        self._chooser = Chooser(matrix, document, self._indexes, self._requirements, self._chosen)

    def run(self) -> list[Distribution]:
        dists: list[Distribution] = []
        governed: list[Requirement] = []
        for requirement in self._requirements.values():
            if self._matrix.governs(requirement.name):
                governed.append(requirement)
            else:
                dists.append(as_written(self._matrix, requirement))

        for requirement in sorted(governed, key=self._order_of_choice):
            self._chosen[requirement.name] = self._chooser.choose(requirement, self._indexes.addresses_for(requirement))
        if not self._document.closed:
            self._follow_dependencies()
            dists += self._left_unbounded()
        return sorted([*dists, *self._chosen.values()], key=lambda dist: dist.name)

    def _order_of_choice(self, requirement: Requirement) -> tuple[bool, int, int]:
        """Pins go first, since the open requirements must fit round them. Then a core goes before its companions."""
        roles = list(self._matrix.roles.values())
        role = self._matrix.role(requirement.name)
        assert role
        return not is_exact(requirement), list(Part).index(role.part), roles.index(role)

    def _follow_dependencies(self) -> None:
        waiting = deque(self._chosen.values())
        while waiting:
            parent = waiting.popleft()
            for dependency in dependencies_of(self._matrix, self._document, parent):
                name = dependency.name
                if name in self._chosen:
                    self._note_asker(self._chosen[name], parent)
                elif self._leaves_framework_open(parent, name):
                    continue
                elif self._left_out.isdisjoint((name, self._matrix.slot(name))):
                    self._chosen[name] = replace(self._choose_dependency(dependency, parent), implied=True)
                    waiting.append(self._chosen[name])

    def _leaves_framework_open(self, parent: Distribution, name: str) -> bool:
        """A file that has an ordinary add-on and not its framework is, as a rule, installed on top of one."""
        matrix = self._matrix
        return matrix.is_add_on(parent.name) and matrix.dictates(name) and parent.index in (None, MAIN_INDEX)

    def _note_asker(self, dist: Distribution, parent: Distribution) -> None:
        """A finding on Triton says whether its framework requires it, also where the file names it too."""
        if self._matrix.part(dist.name) is Part.TRITON and parent.name not in dist.via:
            self._chosen[dist.name] = replace(dist, via=(*dist.via, parent.name))

    def _brought_by(self, parent: Distribution, dependency: Requirement) -> Requirement:
        """It has no line of its own, so a finding on it points at its parent's."""
        requirement = replace(dependency, via=(parent.name,), location=parent.location, marker=None)
        return constrained(self._matrix, self._document, requirement)

    def _choose_dependency(self, dependency: Requirement, parent: Distribution) -> Distribution:
        requirement = self._brought_by(parent, dependency)
        if not self._indexes.pool:
            # The file names no source, so take it that this comes from wherever its parent did.
            origin = profile_of(self._matrix, parent).origin
            if requirement.pin and not _needs_no_index_option(parent, origin):
                return self._beside_parent(requirement, origin)
            if origin and not parent.url:
                return self._chooser.choose(requirement, [origin.address])
        return self._chooser.choose(requirement, self._indexes.addresses_for(requirement) or [MAIN_INDEX])

    def _beside_parent(self, requirement: Requirement, origin: Origin | None) -> Distribution:
        """The build that the parent's source has. The source is a guess, so nothing is to be held against it."""
        places = [origin.address] if origin else []
        if known := next(self._indexes.known_candidates(requirement, places), None):
            return replace(known, index=None)
        return as_written(self._matrix, requirement)

    def _left_unbounded(self) -> list[Distribution]:
        """Dependencies that the matrix has bounds for and the file leaves open, such as NumPy under an old framework.

        Not where it names no source: that may be a few lines of a freeze, whose NumPy is as it should be.
        """
        if not self._names_a_source():
            return []
        bounded = {rule.needs.name for rule in self._matrix.rules.values() if rule.needs}
        unnamed = bounded.difference(self._requirements)
        brought = {}
        for parent in self._chosen.values():
            for name in unnamed.intersection(self._matrix.depends_on(parent.name)):
                brought[name] = as_written(self._matrix, self._brought_by(parent, Requirement(name)))
        return [replace(dist, implied=True) for dist in brought.values()]

    def _names_a_source(self) -> bool:
        return bool(self._indexes.pool) or any(dist.url for dist in self._chosen.values())


def _needs_no_index_option(dist: Distribution, origin: Origin | None) -> bool:
    """It comes by its address or from the main index, so there is no sign of an index that the file omits."""
    if dist.url and dist.url.startswith("http"):
        return True
    return origin is not None and origin.source.is_main
