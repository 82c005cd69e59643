"""Choose the build of an add-on that brings its own framework, as vLLM does.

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
from rocmpin.resolve.metadata import RequirementReader, UnusableCandidate
from rocmpin.resolve.sets import is_soft
from rocmpin.resolve.solution import Solution
from rocmpin.resolve.state import SearchState
from rocmpin.rules import errors_in


class StackChooser:
    """Gives the resolver one stack after another, until a search accepts one.

    Any library may lead to an add-on that needs a stack, so only a search shows that there is a choice to make.
    """

    def __init__(self) -> None:
        self._stacks: _StackOptions | None = None
        """The options of the choice that is open, if one is."""

    def accept_or_choose(
        self, finder: CandidateFinder, searched: SearchState | Solution | StackReached
    ) -> SearchState | Solution:
        """Return a state with the next stack if the search needs one or has refused the last, and else `searched`.

        Once there is no stack left to try, the result is the refusal that says most.
        """
        if isinstance(searched, SearchState):
            return searched
        if isinstance(searched, StackReached):
            self._stacks = _StackOptions(finder, searched)
        elif self._stacks is None or self._stacks.accepts(searched):
            return searched
        if state := next(self._stacks.states, None):
            return state
        refusal, self._stacks = self._stacks.refusal(), None
        return refusal


class _StackOptions:
    """The stacks for one add-on, best first, and what came of those that were tried."""

    def __init__(self, finder: CandidateFinder, reached: StackReached) -> None:
        self._start = finder.state.without_facts()
        self._finder = CandidateFinder(finder.matrix, finder.catalog, finder.request, self._start)
        self._matrix, self._request, self._reader = finder.matrix, finder.request, RequirementReader(self._finder)
        self._name, self._source, self._reached_by = reached.requirement.name, reached.source, reached.requirement
        self._refusals: list[Solution] = []
        self._objections: dict[bool, list[Finding]] = {}
        """The errors of the best build from the add-on's own source (True), and of the best from elsewhere (False)."""
        self._is_trying_unrequested = False
        self.states = (replace(self._start, stack=stack) for stack in self._in_order())

    def accepts(self, solution: Solution) -> bool:
        """Whether the last stack has worked. One that nobody asked for must at least be in the solution."""
        if solution.refused:
            self._refusals.append(solution)
            return False
        return not self._is_trying_unrequested or any(dist.name == self._name for dist in solution.dists)

    def refusal(self) -> Solution:
        """The refusal of the best stack, or else the reasons why none was worth trying."""
        if self._refusals:
            return self._refusals[0]
        return Solution(findings=tuple(finding for findings in self._objections.values() for finding in findings))

    def _in_order(self) -> Iterator[Mapping[str, Distribution]]:
        """Yield the stacks to try, best first. An empty stack lets the add-on resolve as any other does."""
        users_own = self._request.lines_on(self._name)
        wanted = [self._reached_by, *users_own]
        if any(requirement.tree for requirement in wanted):
            yield {}
            return
        yield from self._stacks_of(self._worth_trying(wanted))
        # Another release of the library that asked for it may ask for a build that there is.
        self._is_trying_unrequested = True
        others = self._worth_trying([Requirement(self._name), *users_own])
        is_typed = self._name in self._request.names
        unrequested = (other for other in others if not is_typed and not self._reached_by.is_met_by(other.dist))
        yield from self._stacks_of(unrequested)
        if not self._refusals and not self._objections:
            self._is_trying_unrequested = False
            yield {}

    def _stacks_of(self, candidates: Iterable[PackageCandidate]) -> Iterator[Mapping[str, Distribution]]:
        for candidate in candidates:
            try:
                yield self._stack_of(candidate)
            except UnusableCandidate as error:
                self._refusals.append(Solution(findings=(error.finding,)))

    # The add-on's builds

    def _worth_trying(self, wanted: Sequence[Requirement]) -> Iterator[PackageCandidate]:
        """Yield the builds with no error of their own. One with a soft finding comes last, unless the user names it."""
        named = list(self._named_by_user(wanted))
        others = () if any(requirement.url for requirement in wanted) else self._finder.add_ons.all(self._name, wanted)
        with_soft_findings = []
        for candidate in _unique_builds(chain(named, others, self._unlisted(wanted))):
            findings = self._finder.add_ons.findings(candidate.dist)
            if errors := errors_in(findings):
                self._objections.setdefault(self._directory_of(candidate.dist) is not None, errors)
            elif candidate in named or not any(map(is_soft, findings)):
                yield candidate
            else:
                with_soft_findings.append(candidate)
        yield from with_soft_findings

    def _named_by_user(self, wanted: Sequence[Requirement]) -> Iterator[PackageCandidate]:
        """Yield the builds that the user points to: by a URL, by an installed or locked pin, or by an index URL."""
        if url := next(filter(None, (requirement.url for requirement in wanted)), None):
            file = file_at(self._name, url)
            yield self._finder.pool.candidate(file.distribution, file)
            return
        directories = [
            origin for origin in self._request.named_origins if origin.source is self._source and origin.channel
        ]
        yield from self._preferred(wanted)
        yield from self._files_in(directories, wanted)

    def _preferred(self, wanted: Sequence[Requirement]) -> Iterator[PackageCandidate]:
        earlier = self._request.preferred.get(self._name)
        if earlier is None or not all(requirement.is_met_by(earlier) for requirement in wanted):
            return
        if earlier is self._request.installed.get(self._name):
            yield self._finder.pool.candidate(earlier)
        if earlier.version and earlier.version.local:
            yield from self._files_in([self._directory(earlier.version, earlier.version.local)], wanted)

    def _unlisted(self, wanted: Sequence[Requirement]) -> Iterator[PackageCandidate]:
        """Yield the source's matching builds, if no row of the matrix matches.

        A pin is looked for under the known labels, and a range at the top of the source.
        """
        builds = self._matrix.builds(self._name)
        if any(all(line.allows(build.version) and not line.url for line in wanted) for build in builds):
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
        """Return the build and what it pins, by slot, or raise `UnusableCandidate`.

        The stack is empty for a build from elsewhere, which resolves as any add-on does.
        """
        requirements = self._reader.requirements(candidate)
        add_on, directory = candidate.dist, self._directory_of(candidate.dist)
        if directory is None:
            return {}
        supplied = [requirement for requirement in requirements if _is_supplied(self._source, requirement)]
        members = [self._member(requirement, candidate, directory) for requirement in supplied]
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
        """The directory in which the add-on's source keeps this build, or None if it is from elsewhere.

        A file's own URL, or a copy that pip installed, may not show the directory.
        """
        profile = profile_of(self._matrix, add_on)
        origin = self._matrix.locate(add_on.index or add_on.url)
        is_from_source = origin is not None and origin.source is self._source
        if origin and is_from_source and add_on.index:
            return origin
        if add_on.version and add_on.version.local and (is_from_source or profile.build):
            return self._directory(add_on.version, add_on.version.local)
        return None


def _is_supplied(source: Source, requirement: Requirement) -> bool:
    """Whether the requirement pins a package that the source keeps beside the add-on."""
    return requirement.pin is not None and requirement.name in source.supplies


def _unique_builds(candidates: Iterable[PackageCandidate]) -> Iterator[PackageCandidate]:
    seen = set()
    for candidate in candidates:
        build = (candidate.dist.version, candidate.dist.index, candidate.present)
        if build not in seen:
            seen.add(build)
            yield candidate
