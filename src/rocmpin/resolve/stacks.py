"""An add-on that brings its own framework, as vLLM does.

Each of its builds lies in a directory with the one torch that it was compiled for, and its metadata pins that and some
other packages there. So the build is chosen first, and the search runs with that *stack* fixed.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain

from packaging.version import Version

from rocmpin.matrix import Origin, Source, profile_of
from rocmpin.model import Distribution, Finding, Requirement
from rocmpin.resolve.files import file_at
from rocmpin.resolve.finder import CandidateFinder
from rocmpin.resolve.graph import PackageCandidate, StackReached
from rocmpin.resolve.metadata import MetadataReader, Unusable
from rocmpin.resolve.sets import is_soft
from rocmpin.resolve.solution import Solution
from rocmpin.resolve.state import SearchState
from rocmpin.rules import errors_in


class StackChooser:
    """Gives the resolver one stack after another, until a search accepts one.

    Any library may lead to an add-on that needs a stack, so only a search shows that there is a choice to make.
    """

    def __init__(self) -> None:
        self._stacks: _Stacks | None = None
        """None while no choice is open."""

    def accept_or_choose(
        self, finder: CandidateFinder, searched: SearchState | Solution | StackReached
    ) -> SearchState | Solution:
        """A state with the next stack if the search needs one, or has refused the last. Any other outcome passes.

        Once there is no stack left to try, the result is the refusal that says most.
        """
        if isinstance(searched, SearchState):
            return searched
        if isinstance(searched, StackReached):
            self._stacks = _Stacks(finder, searched)
        elif self._stacks is None or self._stacks.accepts(searched):
            return searched
        if state := next(self._stacks.states, None):
            return state
        refusal, self._stacks = self._stacks.refusal(), None
        return refusal


class _Stacks:
    """The stacks for one add-on, best first, and what came of those that were tried."""

    def __init__(self, finder: CandidateFinder, reached: StackReached) -> None:
        self._start = finder.state.without_facts()
        self._finder = CandidateFinder(finder.matrix, finder.catalog, finder.request, self._start)
        self._matrix, self._request, self._reader = finder.matrix, finder.request, MetadataReader(self._finder)
        self._name, self._source, self._reached_by = reached.requirement.name, reached.source, reached.requirement
        self._refusals: list[Solution] = []
        self._objections: dict[bool, list[Finding]] = {}
        """Against the best of its own source's builds, and against the best of the others."""
        self._is_past_those_asked_for = False
        self.states = (replace(self._start, stack=stack) for stack in self._in_order())

    def _in_order(self) -> Iterator[Mapping[str, Distribution]]:
        """An empty stack lets the add-on resolve as any other does."""
        users_own = self._request.lines_on(self._name)
        wanted = [self._reached_by, *users_own]
        if any(requirement.tree for requirement in wanted):
            yield {}
            return
        yield from self._stacks_of(self._worth_trying(wanted))
        # Another release of the library that asked for it may ask for a build that there is.
        self._is_past_those_asked_for = True
        others = self._worth_trying([Requirement(self._name), *users_own])
        is_typed = self._name in self._request.names
        yield from self._stacks_of(one for one in others if not is_typed and not self._reached_by.is_met_by(one.dist))
        if not self._refusals and not self._objections:
            self._is_past_those_asked_for = False
            yield {}

    def _stacks_of(self, candidates: Iterable[PackageCandidate]) -> Iterator[Mapping[str, Distribution]]:
        for candidate in candidates:
            try:
                yield self._stack_of(candidate)
            except Unusable as error:
                self._refusals.append(Solution(findings=(error.finding,)))

    def accepts(self, solution: Solution) -> bool:
        """Whether the last stack has worked. One that nobody asked for must at least be in the solution."""
        if solution.refused:
            self._refusals.append(solution)
            return False
        return not self._is_past_those_asked_for or any(dist.name == self._name for dist in solution.dists)

    def refusal(self) -> Solution:
        """The refusal of the best stack, or else the reasons why none was worth trying."""
        if self._refusals:
            return self._refusals[0]
        return Solution(findings=tuple(finding for findings in self._objections.values() for finding in findings))

    # The add-on's builds

    def _worth_trying(self, wanted: Sequence[Requirement]) -> Iterator[PackageCandidate]:
        """Those with no error of their own. One that raises a doubt comes last, unless the user points to it."""
        pointed_to = list(self._pointed_to(wanted))
        others = () if any(one.url for one in wanted) else self._finder.add_ons.all(self._name, wanted)
        doubted = []
        for candidate in _each_once(chain(pointed_to, others, self._unlisted(wanted))):
            findings = self._finder.add_ons.findings(candidate.dist)
            if errors := errors_in(findings):
                self._objections.setdefault(self._directory_of(candidate.dist) is not None, errors)
            elif candidate in pointed_to or not any(map(is_soft, findings)):
                yield candidate
            else:
                doubted.append(candidate)
        yield from doubted

    def _pointed_to(self, wanted: Sequence[Requirement]) -> Iterator[PackageCandidate]:
        """By a URL, by what is installed or was locked before, or by naming its directory as an index."""
        if url := next(filter(None, (requirement.url for requirement in wanted)), None):
            file = file_at(self._name, url)
            yield self._finder.pool.candidate(file.distribution, file)
            return
        directories = [
            origin for origin in self._request.named_origins if origin.source is self._source and origin.channel
        ]
        yield from self._kept(wanted)
        yield from self._files_in(directories, wanted)

    def _kept(self, wanted: Sequence[Requirement]) -> Iterator[PackageCandidate]:
        earlier = self._request.preferred.get(self._name)
        if earlier is None or not all(requirement.is_met_by(earlier) for requirement in wanted):
            return
        if earlier is self._request.installed.get(self._name):
            yield self._finder.pool.candidate(earlier)
        if earlier.version and earlier.version.local:
            yield from self._files_in([self._directory(earlier.version, earlier.version.local)], wanted)

    def _unlisted(self, wanted: Sequence[Requirement]) -> Iterator[PackageCandidate]:
        """What is asked for and has no row: a pin is looked for under the known labels, and a range at the top."""
        builds = self._matrix.builds(self._name)
        if any(all(one.allows(build.version) and not one.url for one in wanted) for build in builds):
            return
        directories = [Origin(self._source)]
        if pin := next(filter(None, (requirement.pin for requirement in wanted)), None):
            labels = [pin.local] if pin.local else [build.version.local for build in reversed(builds)]
            directories = [self._directory(pin, label) for label in dict.fromkeys(filter(None, labels))]
        yield from self._files_in(directories, wanted)

    def _directory(self, release: Version, label: str) -> Origin:
        return Origin(self._source, self._source.folder.format(release=release.public, label=label))

    def _files_in(self, directories: Iterable[Origin], wanted: Sequence[Requirement]) -> Iterator[PackageCandidate]:
        for directory in directories if self._source.id not in self._request.skip_sources else ():
            for file in self._finder.pool.files.matching(self._name, wanted, directory):
                yield self._finder.pool.candidate(file.distribution, file)

    # What a build brings

    def _stack_of(self, candidate: PackageCandidate) -> dict[str, Distribution]:
        """By slot. It is empty for a build from elsewhere, which resolves as any add-on does. Raises `Unusable`."""
        requirements = self._reader.requirements(candidate)
        add_on, directory = candidate.dist, self._directory_of(candidate.dist)
        if directory is None:
            return {}
        members = [self._member(one, candidate, directory) for one in requirements if _is_supplied(self._source, one)]
        if candidate.present or add_on.index:
            members.append(add_on if candidate.present else Distribution(add_on.name, add_on.version, add_on.index))
        return {self._matrix.slot(member.name): member for member in members}

    def _member(self, pinned: Requirement, add_on: PackageCandidate, directory: Origin) -> Distribution:
        installed = self._request.installed.get(pinned.name)
        # Beside another add-on, a version with no label could be a namesake from the main index.
        if installed and installed.version == pinned.pin and add_on.present:
            return installed
        return Distribution(pinned.name, pinned.pin, directory.url)

    def _directory_of(self, add_on: Distribution) -> Origin | None:
        """Where its source keeps it. A file's own URL, or a copy that pip installed, may not show that."""
        profile = profile_of(self._matrix, add_on)
        origin = self._matrix.locate(add_on.index or add_on.url)
        is_from_source = origin is not None and origin.source is self._source
        if origin and is_from_source and add_on.index:
            return origin
        if add_on.version and add_on.version.local and (is_from_source or profile.build):
            return self._directory(add_on.version, add_on.version.local)
        return None


def _is_supplied(source: Source, requirement: Requirement) -> bool:
    return requirement.pin is not None and requirement.name in source.supplies


def _each_once(candidates: Iterable[PackageCandidate]) -> Iterator[PackageCandidate]:
    seen = set()
    for candidate in candidates:
        build = (candidate.dist.version, candidate.dist.index, candidate.present)
        if build not in seen:
            seen.add(build)
            yield candidate
