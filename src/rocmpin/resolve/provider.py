"""Tell resolvelib about packages, and about ROCm."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from resolvelib import AbstractProvider
from resolvelib.structs import RequirementInformation

from rocmpin.matrix import Matrix, Origin, Role, Rule, profile_of
from rocmpin.model import Distribution, Finding, Requirement, Severity
from rocmpin.resolve.dependencies import Dependencies, Unusable
from rocmpin.resolve.finder import Finder
from rocmpin.resolve.nodes import (
    Choice,
    Package,
    SetChoice,
    Switch,
    Want,
    WithExtras,
    impossible,
    package_of,
    set_key,
    switch_key,
)
from rocmpin.resolve.options import Option, satisfies
from rocmpin.rules.conditions import concerns_target, offends, triggers

Cause = RequirementInformation[Want, Choice]
_PROMOTE_AFTER_CONFLICTS = 5
_LOOK_AHEAD = 16


@dataclass(frozen=True)
class Steering:
    """What one attempt has learnt from those before it."""

    heed_doubts: bool = True
    """Whether rules of severity `unknown` steer too."""
    families: tuple[str, ...] = ()
    """Families that the request turned out to reach, whose sets are then decided first."""
    apart: tuple[tuple[Option, Option], ...] = ()
    bystanders: frozenset[str] = frozenset()
    """Installed packages that nobody asked for and that must keep working."""
    touched: frozenset[str] = frozenset()
    """The packages that the request itself reaches."""


class Provider(AbstractProvider[Want, Choice, str]):
    def __init__(self, finder: Finder, dependencies: Dependencies, steering: Steering) -> None:
        self.finder, self.dependencies, self.steering = finder, dependencies, steering
        self.matrix: Matrix = finder.matrix
        self.request = finder.request
        self._order = {self.matrix.slot(need.name): place for place, need in enumerate(self.request.requirements)}
        self._left_out = {self.matrix.slot(name) for name in self.request.waivers.without}
        self._choices: dict[object, Choice] = {}
        self._wants_of: dict[Choice, list[Want]] = {}
        self._conflicts: Counter[str] = Counter()
        self._tried: Counter[str] = Counter()
        self._expected: set[str] = set()

    def roots(self) -> list[Want]:
        wants = [Want(set_key(family), lambda _: True) for family in self.steering.families]
        needs = [
            *self.request.requirements,
            *map(Requirement, self.request.locked),
            *map(Requirement, sorted(self.steering.bystanders)),
        ]
        return wants + self._wants(needs, None)

    def identify(self, requirement_or_candidate: Want | Choice) -> str:
        return requirement_or_candidate.key

    def is_satisfied_by(self, requirement: Want, candidate: Choice) -> bool:
        return requirement.accepts(candidate)

    def narrow_requirement_selection(
        self,
        identifiers: Iterable[str],
        resolutions: Mapping[str, Choice],
        candidates: Mapping[str, Iterator[Choice]],
        information: Mapping[str, Iterator[Cause]],
        backtrack_causes: Sequence[Cause],
    ) -> Iterable[str]:
        identifiers = list(identifiers)
        blamed = {party.key for cause in backtrack_causes for party in cause if party is not None}
        self._conflicts.update(key for key in blamed if key not in resolutions)
        virtual = [key for key in identifiers if key.startswith("<")]
        return virtual or [key for key in identifiers if key in blamed] or identifiers

    def get_preference(
        self,
        identifier: str,
        resolutions: Mapping[str, Choice],
        candidates: Mapping[str, Iterator[Choice]],
        information: Mapping[str, Iterator[Cause]],
        backtrack_causes: Sequence[Cause],
    ) -> Any:
        """pip's order, after the members of a set and what is installed. Triton waits to hear from torch."""
        slot = identifier.partition("[")[0]
        needs = [cause.requirement.need for cause in information[identifier] if cause.requirement.need]
        clauses = [clause for need in needs for clause in need.specifier]
        return (
            slot == Role.TRITON.value,
            not any(self.finder.family(need.name) for need in needs),
            self._conflicts[identifier] < _PROMOTE_AFTER_CONFLICTS,
            slot not in self.steering.bystanders,
            not any(need.url for need in needs),
            not any(need.pin for need in needs),
            not any(clause.operator in ("<", "<=", "~=", "==") for clause in clauses),
            self._order.get(slot, len(self._order)),
            not clauses,
            identifier,
        )

    def find_matches(
        self,
        identifier: str,
        requirements: Mapping[str, Iterator[Want]],
        incompatibilities: Mapping[str, Iterator[Choice]],
    ) -> Callable[[], Iterator[Choice]]:
        wants = list(requirements[identifier])
        refused = set(incompatibilities[identifier])
        slot = identifier.partition("[")[0]
        on_base = list(requirements.get(slot, ())) if slot != identifier and not identifier.startswith("<") else []

        def matches() -> Iterator[Choice]:
            for choice in self._choices_for(identifier, wants, on_base):
                if choice not in refused and all(want.accepts(choice) for want in wants):
                    yield choice

        return matches

    def _choices_for(self, key: str, wants: list[Want], on_base: list[Want]) -> Iterator[Choice]:
        if not wants or wants[0].obstacle:
            return
        if key.startswith("<rule "):
            yield from (self._choices.setdefault((key, on), Switch(key, on)) for on in (False, True))
        elif key.startswith("<"):
            options = self.finder.options(key[1:].partition(" ")[0]).usable()
            yield from (self._choices.setdefault(option, SetChoice(key, option)) for option in options)
        elif "[" in key:
            extras = frozenset(key.partition("[")[2][:-1].split(","))
            for base in self._packages_for([*wants, *on_base]):
                if all(want.accepts(base) for want in on_base):
                    yield self._choices.setdefault((key, base), WithExtras(key, base, extras))
        else:
            yield from self._packages_for(wants)

    def _packages_for(self, wants: list[Want]) -> Iterable[Package]:
        name = next((want.need.name for want in wants if want.need), "")
        if self._is_untouchable(name):
            return [self.finder.package(self.request.installed[name])]
        return self.finder.candidates(wants)

    def _is_untouchable(self, name: str) -> bool:
        """An installed framework that the request does not reach is not ours to turn into another build."""
        family = self.finder.family(name)
        return name in self.steering.bystanders and family is not None and family not in self.steering.families

    def get_dependencies(self, candidate: Choice) -> list[Want]:
        if candidate not in self._wants_of:
            try:
                self._wants_of[candidate] = list(self._dependencies_of(candidate))
            except Unusable as error:
                self._wants_of[candidate] = [impossible(error.finding)]
        return self._wants_of[candidate]

    def _dependencies_of(self, choice: Choice) -> Iterator[Want]:
        if isinstance(choice, SetChoice):
            yield from self._members_of(choice.option)
        elif isinstance(choice, WithExtras):
            base = choice.base
            yield Want(base.key, _only(base), Requirement(base.dist.name), self._origin_of(base))
            yield from self._wants(self.dependencies.of(base, choice.extras), base)
        elif isinstance(choice, Package):
            self._look_ahead(choice)
            needs = self.dependencies.of(choice)
            yield from self._wants(self._binding(choice, needs), choice)
            yield from self._membership(choice)
            yield from self._rule_wants(choice)

    def _binding(self, package: Package, needs: list[Requirement]) -> list[Requirement]:
        """Of a bystander's needs, only those count that hold now and that this request could upset."""
        if not (package.present and package.dist.name in self.steering.bystanders):
            return needs
        return [need for need in needs if need.name in self.steering.touched and is_met(need, self.request.installed)]

    def _look_ahead(self, package: Package) -> None:
        """A project that keeps being turned down is being walked back through, so fetch its next releases at once."""
        self._tried[package.key] += 1
        if (
            self._tried[package.key] % (_LOOK_AHEAD // 2) == 2
            and package.artifact
            and not self.matrix.role(package.dist.name)
        ):
            older = Requirement.parse(f"{package.dist.name}<={package.artifact.version.public}")
            self.finder.catalog.expect(older, self.request.target, None, depth=_LOOK_AHEAD)

    def _members_of(self, option: Option) -> Iterator[Want]:
        for role in option.required:
            package = self.finder.package(option.members[role])
            if package.key not in self._left_out:
                self._expect(package.dist)
                yield Want(package.key, _only(package), Requirement(package.dist.name))
        if Role.TRITON in option.members and Role.TRITON.value not in self._left_out:
            self._expect(option.members[Role.TRITON])
        for place, pair in enumerate(self.steering.apart):
            if option in pair:
                yield _switch(f"apart {place}", on=option is pair[0])

    def _expect(self, dist: Distribution) -> None:
        self.finder.expect(dist)
        self._expect_usual(dist.name)

    def _expect_usual(self, name: str) -> None:
        """Ask at once for the projects that the matrix says this one will lead to."""
        row = self.matrix.packages.get(name)
        if row is None or name in self._expected:
            return
        self._expected.add(name)
        for other in (*row.depends_on, *row.prefetch):
            if self.matrix.role(other) is None:
                self.finder.catalog.expect(Requirement(other), self.request.target, None)
            self._expect_usual(other)

    def _membership(self, package: Package) -> Iterator[Want]:
        name = package.dist.name
        family, role = self.finder.family(name), self.matrix.role(name)
        if family and role and not self._is_untouchable(name):

            def includes(choice: Choice) -> bool:
                member = choice.option.members.get(role) if isinstance(choice, SetChoice) else None
                return member is not None and self.finder.package(member) is package

            yield Want(set_key(family), includes)

    @cached_property
    def steering_rules(self) -> list[Rule]:
        """Rules that no answer may break. One with `unless` is left to the last check."""
        request = self.request
        return [
            rule
            for rule in self.matrix.rules.values()
            if rule.when and not rule.unless and rule.id not in request.waivers.allow
            if rule.severity is Severity.ERROR or (rule.severity is Severity.UNKNOWN and self.steering.heed_doubts)
            if concerns_target(rule, request.target, request.target.rocm)
        ]

    def _rule_wants(self, package: Package) -> Iterator[Want]:
        profile = profile_of(self.matrix, package.dist)
        for rule in self.steering_rules:
            paired = bool(rule.needs or rule.beside)
            if triggers(self.matrix, rule, profile):
                if rule.needs and rule.beside:
                    continue  # three parties, which one switch cannot hold
                if paired:
                    yield _switch(rule.id, on=True)
                if rule.adds and rule.needs and package.dist.name not in self.request.locked:
                    yield from self._wants([rule.needs], package)
                if not paired and (found := self._own_fault(rule, package)):
                    yield impossible(found)
            elif paired and offends(self.matrix, rule, profile):
                yield _switch(rule.id, on=False)

    def _own_fault(self, rule: Rule, package: Package) -> Finding | None:
        return next((f for f in self.finder.objections(package.dist, ()) if f.rule == rule.id), None)

    def _wants(self, needs: Iterable[Requirement], parent: Package | None) -> list[Want]:
        wants = []
        for need in needs:
            key, role = self.matrix.slot(need.name), self.matrix.role(need.name)
            if key in self._left_out:
                continue
            need = self.dependencies.for_this_target(need)
            from_torch = parent is not None and self.matrix.role(parent.dist.name) is Role.TORCH
            tied = role is Role.SDK or (role is Role.TRITON and from_torch)
            origin = self._origin_of(parent) if parent and tied else None
            accepts = _accepting(need, any_name=role is Role.TRITON and origin is None)
            wants.append(Want(key, accepts, replace(need, extras=frozenset()), origin))
            if need.extras:
                wants.append(Want(f"{key}[{','.join(sorted(need.extras))}]", accepts, need, origin))
            if (role is None or origin) and not need.url and need.name not in self.request.locked:
                self.finder.catalog.expect(need, self.request.target, origin)
            self._expect_usual(need.name)
        return wants

    def _origin_of(self, package: Package) -> Origin | None:
        """The ROCm source that a package came from, if that is one with an index."""
        origin = profile_of(self.matrix, package.dist).origin
        whole = (
            origin and origin.source.kind in ("index", "listing") and (origin.channel or "{" not in origin.source.url)
        )
        return origin if whole and (package.dist.index or package.dist.url) else None


def _accepting(need: Requirement, *, any_name: bool) -> Callable[[Choice], bool]:
    def accepts(choice: Choice) -> bool:
        package = package_of(choice)
        return package is not None and (any_name or package.dist.name == need.name) and satisfies(package.dist, need)

    return accepts


def _only(wanted: Choice) -> Callable[[Choice], bool]:
    return lambda choice: choice is wanted


def _switch(name: str, *, on: bool) -> Want:
    return Want(switch_key(name), lambda choice: isinstance(choice, Switch) and choice.on is on)


def is_met(need: Requirement, dists: Mapping[str, Distribution]) -> bool:
    dist = dists.get(need.name)
    return dist is not None and dist.version is not None and need.allows(dist.version)
