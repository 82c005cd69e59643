"""What it means to move a pin: for the search, a bound less; for the user, another argument or an `--override`."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from packaging.version import Version

from rocmpin.matrix import Family, Part, public
from rocmpin.model import ANY_VERSION, Finding, Override, Requirement, Waivers
from rocmpin.resolve.freeing import freed
from rocmpin.resolve.request import Request
from rocmpin.resolve.translation import for_rocm
from rocmpin.resolve.trials import Trial, Trials


class Concessions(NamedTuple):
    loosened: tuple[str, ...] = ()
    """Packages, and families by their lead, on which the user's own bounds are dropped. Other packages' still hold."""
    forced: tuple[Override, ...] = ()
    """These set aside what other packages require too."""
    waived: frozenset[str] = frozenset()
    left_out: frozenset[str] = frozenset()
    sdists: frozenset[str] = frozenset()
    causes: Mapping[str, Finding] = {}
    """For those of `loosened` that ended a conflict by themselves, that conflict."""

    def loosening(self, *names: str) -> Concessions:
        return self._replace(loosened=(*self.loosened, *names))


class Alternative(NamedTuple):
    """A request that has been resolved, with what a command needs to say it."""

    request: Request
    findings: Sequence[Finding] = ()
    """Those of its solution, among which are the waived ones."""
    retyped: Mapping[str, Requirement] = {}
    """What takes the place of the command line's requirement on each name."""
    forced: tuple[str, ...] = ()
    """The names on which it goes against other packages' requirements."""
    causes: Mapping[str, Finding] = {}
    """For a package whose pin it moves, the conflict that the pin was in."""
    omitted: tuple[str, ...] = ()
    """What the user's files ask for, and it does without."""
    added: tuple[Requirement, ...] = ()
    """What the command line asks for as well."""

    @staticmethod
    def of(trial: Trial) -> Alternative:
        return Alternative(trial.request, trial.solution.findings if trial.solution else ())


def pinned(name: str, version: Version | None) -> Requirement:
    assert version
    return Requirement.pinning(name, public(version))


def as_retyped(line: Requirement, new: Requirement) -> Requirement:
    extras = line.extras if new.name == line.name else frozenset()
    return replace(line, name=new.name, specifier=new.specifier, extras=extras)


class Mover:
    def __init__(self, trials: Trials, request: Request) -> None:
        self._trials, self._matrix, self._asked = trials, trials.matrix, request
        self._flat = self._with_projects_opened(request)

    def _with_projects_opened(self, request: Request) -> Request:
        """A project's dependencies are the user's own lines, and can move without setting aside any library's."""
        lines = [for_rocm(self._matrix, line) for line in request.requirements if line.applies(request.target)]
        opened = {line.declared_by for line in lines}
        projects = [line for line in lines if line.tree and line.name in opened]
        requirements = [line for line in lines if line not in projects]
        constraints = [for_rocm(self._matrix, one) for one in request.constraints if one.applies(request.target)]
        addresses = [replace(project, extras=frozenset()) for project in projects]
        return replace(request, requirements=tuple(requirements), constraints=(*constraints, *addresses))

    def family(self, name: str) -> Family | None:
        """The family that a package moves with."""
        family = self._matrix.family(name)
        if family is None or family.name in self._asked.waivers.cpu or self._matrix.part(name) is Part.EXTENSION:
            return None
        return family

    def unit(self, name: str) -> str:
        family = self.family(name)
        return family.lead if family else name

    def lines_on(self, unit: str) -> list[Requirement]:
        return [line for line in self._flat.lines if self.unit(line.name) == unit and self._can_move(line)]

    def movable(self, request: Request) -> list[str]:
        return list(dict.fromkeys(self.unit(line.name) for line in request.lines if self._can_move(line)))

    def _can_move(self, line: Requirement) -> bool:
        """A hash or an address is the user's word on which file it must be, and another would go against that."""
        is_bound = bool(line.specifier) or self._matrix.part(line.name) is Part.PLUGIN
        return is_bound and not (line.url or line.hashes)

    def may_override(self, name: str) -> bool:
        lines = [line for line in self._flat.lines if self.unit(line.name) == self.unit(name)]
        return name not in self._asked.locked and not any(line.url or line.hashes for line in lines)

    def conceding(self, concessions: Concessions, request: Request | None = None) -> Request:
        """The request for the search, or a part of it, with the concessions made."""
        request = request or self._flat

        def loosened(line: Requirement) -> Requirement:
            if self.unit(line.name) not in concessions.loosened or not self._can_move(line):
                return line
            is_tied = self._asked.routing.tied_to(line.name)
            return replace(line, specifier=ANY_VERSION) if is_tied else freed(self._matrix, line)

        overrides = [one for one in request.overrides if loosened(one.requirement) is one.requirement]
        request = replace(
            request,
            requirements=tuple(map(loosened, request.requirements)),
            constraints=tuple(map(loosened, request.constraints)),
            overrides=tuple(overrides),
        )
        return _permitting(concessions, request).with_overrides(self._matrix, concessions.forced)

    def minimums_kept(self, concessions: Concessions) -> frozenset[str]:
        """The members of each loosened family. A project's overrides were written for the release that it pinned."""
        return frozenset().union(*map(self._members_moving_with, concessions.loosened))

    def _members_moving_with(self, unit: str) -> set[str]:
        family = self.family(unit)
        return {name for name in self._matrix.packages if family and self.family(name) is family}

    @staticmethod
    def version_in(trial: Trial, name: str) -> Version | None:
        assert trial.solution
        return {dist.name: dist.version for dist in trial.solution.dists}.get(name)

    def as_alternative(self, concessions: Concessions, found: Trial) -> Alternative | None:
        """Say what the search found in terms of the request as it was made, and prove that too."""
        retyped: dict[str, Requirement] = {}
        overrides = [override.requirement for override in concessions.forced]
        for name, new in self._moves(concessions, found).items():
            if self._is_only_typed(name):
                retyped[name] = new
            else:
                overrides += self._overrides_that_move(name, new)
        request = replace(
            _permitting(concessions, self._asked),
            requirements=tuple(_retyping(self._asked.requirements, retyped)),
            skip_sources=found.request.skip_sources,
        )
        trial = self._trials.run(self._overriding(request, list(dict.fromkeys(overrides))))
        if not trial.works:
            return None
        forced = tuple(override.requirement.name for override in concessions.forced)
        causes = {name: cause for name, cause in concessions.causes.items() if name in concessions.loosened}
        return Alternative.of(trial)._replace(retyped=retyped, forced=forced, causes=causes)

    def _moves(self, concessions: Concessions, found: Trial) -> dict[str, Requirement]:
        """For each name whose lines the solution does not meet, the pin that it does."""
        moves = {}
        for unit in concessions.loosened:
            for line in self.lines_on(unit):
                version = self.version_in(found, line.name)
                if version and not line.allows(version):
                    moves[line.name] = pinned(line.name, version)
                elif version is None and line.name in self._flat.names:  # the plugin of another ROCm
                    moves[line.name] = (
                        pinned(unit, self.version_in(found, unit)) if unit != line.name else Requirement(unit)
                    )
        return moves

    def _is_only_typed(self, name: str) -> bool:
        """Whether all its bounds are arguments of the command, which can simply be given otherwise."""
        is_overridden = any(override.requirement.name == name for override in self._asked.overrides)
        is_limited = any(one.name == name and self._can_move(one) for one in self._flat.constraints)
        lines = [line for line in self._flat.requirements if line.name == name and self._can_move(line)]
        return not is_overridden and not is_limited and not any(line.location for line in lines)

    def _overrides_that_move(self, name: str, new: Requirement) -> Iterator[Requirement]:
        """Only a bare name lifts a constraint, or exchanges a plugin."""
        for line in self._flat.lines_on(name):
            if line.url:
                yield Requirement(name, url=line.url)  # any other override would drop the address
                return
        if (self._is_constrained(name) or new.name != name) and self.may_override(name):
            yield Requirement(self.unit(name))
        yield new

    def _is_constrained(self, name: str) -> bool:
        """An override is among the constraints too, but gives way to the next."""
        overrides = [override.requirement for override in self._asked.overrides]
        return any(one.name == name and one.specifier and one not in overrides for one in self._asked.constraints)

    def _overriding(self, request: Request, requirements: Sequence[Requirement]) -> Request:
        """As on the command line, these take the place of earlier overrides of their names."""
        names = {requirement.name for requirement in requirements}
        replaced = [override.requirement for override in request.overrides if override.requirement.name in names]
        request = replace(
            request,
            overrides=tuple(override for override in request.overrides if override.requirement not in replaced),
            constraints=tuple(constraint for constraint in request.constraints if constraint not in replaced),
        )
        overrides = [Override(requirement, keeps_conditions=True, is_given=True) for requirement in requirements]
        return request.with_overrides(self._matrix, overrides)


def _permitting(concessions: Concessions, request: Request) -> Request:
    waivers = request.waivers | Waivers(allow=concessions.waived, without=concessions.left_out)
    return replace(request, waivers=waivers, allow_sdist=request.allow_sdist | concessions.sdists)


def _retyping(lines: Iterable[Requirement], retyped: Mapping[str, Requirement]) -> Iterator[Requirement]:
    for line in lines:
        is_retyped = line.name in retyped and not (line.location or line.url or line.hashes)
        yield as_retyped(line, retyped[line.name]) if is_retyped else line
