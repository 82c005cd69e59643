"""The matrix's rules, put to resolvelib as exclusions so that no answer breaks one."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from rocmpin.matrix import Matrix, Profile, Rule
from rocmpin.model import Requirement, Severity
from rocmpin.resolve.graph import Exclusion, Key, Kind, PartyPresent
from rocmpin.resolve.judging import possible_unless_packages
from rocmpin.resolve.request import Request
from rocmpin.resolve.state import Facts
from rocmpin.rules.conditions import concerns_target, falls_short, rules_naming, stands_beside, triggers


class SteeringRule(NamedTuple):
    """A rule fires exactly when every one of its parties is there. The first is the one that `when` names."""

    rule: Rule
    parties: list[Callable[[Profile], bool]]
    is_excusable: bool

    def concerns(self, profile: Profile) -> bool:
        return self.parties[0](profile)

    def roles_played_by(self, profile: Profile) -> Iterator[PartyPresent]:
        exclusion = Exclusion(Key(Kind.EXCLUSION, self.rule.id), len(self.parties), self.rule.id)
        for number, is_party in enumerate(self.parties):
            if is_party(profile):
                yield PartyPresent(exclusion, number)


def steering_rules(matrix: Matrix, request: Request, facts: Facts, name: str) -> list[SteeringRule]:
    """Those that a package may be a party to.

    Warnings and notes never steer. Rules of severity `unknown` do, while there is a way to heed them.
    """
    severities = (Severity.ERROR, Severity.UNKNOWN) if facts.heed_soft_rules else (Severity.ERROR,)
    return [
        _steering_rule(matrix, rule, possible_unless_packages(matrix, request, rule, facts.absent))
        for rule in rules_naming(matrix, [name])
        if rule.when and rule.severity in severities and rule.id not in request.waivers.allow
        if concerns_target(rule, request.target, request.target.rocm) and _steers(matrix, rule)
    ]


def _steers(matrix: Matrix, rule: Rule) -> bool:
    """A doubt about an add-on only ranks its candidates, so that it cannot cost a framework its best set."""
    is_about_add_ons = all(matrix.is_add_on(condition.name) for condition in rule.when)
    return not rule.leave_out and (rule.severity is Severity.ERROR or not is_about_add_ons)


def _steering_rule(matrix: Matrix, rule: Rule, unless: Sequence[Requirement]) -> SteeringRule:
    parties: list[Callable[[Profile], bool]] = [partial(triggers, matrix, rule)]
    if rule.needs:
        parties.append(partial(falls_short, matrix, rule.needs))
    if rule.beside:
        parties.append(partial(stands_beside, matrix, rule))
    # A package that is assumed to come excuses the rule, unless it comes in a version that does not.
    parties += [partial(falls_short, matrix, package) for package in unless]
    return SteeringRule(rule, parties, is_excusable=bool(unless))
