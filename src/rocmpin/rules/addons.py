"""Checks of add-ons: each is a build for ROCm, a binding suits its library, and one that brings a framework has it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from rocmpin.matrix import Matrix, Part, Profile, Runtime, Verdict
from rocmpin.model import Finding, Requirement, Severity
from rocmpin.reasons import pairing as reasons
from rocmpin.reasons.pairing import CudaBuild, KnownFault, RequirementUnmet
from rocmpin.rules.conditions import triggers
from rocmpin.rules.findings import Environment, Violation, release_of
from rocmpin.target import Release


def check_add_ons(environment: Environment) -> Iterator[Violation]:
    """Check that no add-on is a CUDA build, and that each binding suits the ROCm library that it binds."""
    for add_on in environment.of_part(Part.EXTENSION):
        if add_on.verdict not in (None, Verdict.WORKS):
            yield _advise(environment.matrix, str(add_on.verdict), add_on)
        elif add_on.runtime is Runtime.CUDA:
            yield _report_cuda_build(environment.matrix, add_on)
        if environment.rocm:
            yield from _check_binding(environment.matrix, add_on, environment.rocm)


def is_cuda_add_on(matrix: Matrix, profile: Profile) -> bool:
    """Whether it is an add-on's CUDA build, by its row, name or label, or because its `cuda_rule` names the release."""
    if profile.role is None or profile.part is not Part.EXTENSION:
        return False
    rule = matrix.rules.get(profile.role.cuda_rule or "")
    return profile.runtime is Runtime.CUDA or (rule is not None and triggers(matrix, rule, profile))


def _report_cuda_build(matrix: Matrix, add_on: Profile) -> Violation:
    assert add_on.role
    if rule := matrix.rules.get(add_on.role.cuda_rule or ""):
        reason = reasons.RunsOnCpu if rule.severity is Severity.NOTE else KnownFault
        return Violation(rule.id, add_on, reason(rule.summary))
    if add_on.role.packages:
        return _advise(matrix, "cuda-wheel", add_on)
    return Violation("cuda-build", add_on, CudaBuild(add_on.dist.pooled), evidence=add_on.evidence)


def _advise(matrix: Matrix, rule: str, add_on: Profile) -> Violation:
    """Report a rule that many add-ons share, with this one's own advice and evidence."""
    assert add_on.role
    reason = reasons.Ruled(matrix.rules[rule].summary, add_on.role.advice, add_on.dist.via)
    return Violation(rule, add_on, reason, evidence=[add_on.role.evidence])


def is_ruled_out(finding: Finding) -> bool:
    """Whether a finding is the error that an add-on has no way to run here, whichever release is taken."""
    is_ruled = isinstance(finding.reason, reasons.Ruled) and finding.rule in set(map(str, Verdict))
    return is_ruled and finding.severity is Severity.ERROR


def _check_binding(matrix: Matrix, add_on: Profile, rocm: Release) -> Iterator[Violation]:
    package = matrix.package(add_on.name)
    if not (package and package.binds_rocm and add_on.version):
        return
    bound = release_of(add_on.version).series
    if bound not in matrix.series:
        return  # the copy that comes with ROCm itself is numbered in another way
    if bound > rocm.series:
        yield Violation("binding-skew", add_on, reasons.BindsNewerRocm(add_on.name, bound, rocm.series))
    elif bound < rocm.series:
        yield Violation("binding-skew", add_on, reasons.BindsOlderRocm(bound, rocm.series), severity=Severity.NOTE)


# Stacks


def check_stacks(environment: Environment) -> Iterator[Violation]:
    """Check that an add-on that brings its own framework, as vLLM does, has the very builds that it pins."""
    for add_on in _add_ons_with_stacks(environment):
        for pinned in _pins_of(environment, add_on):
            for member in environment.in_role(environment.matrix.slot(pinned.name)):
                if member.version and not _may_meet_pin(pinned, member):
                    rule = "triton-skew" if member.part is Part.TRITON else "companion-skew"
                    reason = RequirementUnmet(pinned, member.dist)
                    yield Violation(rule, add_on, reason, others=[member], evidence=add_on.evidence)


def _may_meet_pin(pinned: Requirement, member: Profile) -> bool:
    """Whether a package may be the pinned build. Some locks leave a version's label out, for the source to imply."""
    assert pinned.pin and member.version
    if pinned.allows(member.version):
        return True
    return not member.label and _is_from_a_stacks_source(member) and member.version.public == pinned.pin.public


def drop_violations_within_stacks(environment: Environment, violations: Iterable[Violation]) -> list[Violation]:
    """Drop the violations that concern only packages of a stack.

    The add-on's makers rebuild and pair these in their own way, so what is known of their namesakes does not apply. The
    framework is judged all the same, as its rows say what it links and which GPUs it has code for.
    """
    pins = [pinned for add_on in _add_ons_with_stacks(environment) for pinned in _pins_of(environment, add_on)]

    def is_vouched_for(violation: Violation) -> bool:
        subject = violation.subject
        if subject is None or subject.part is Part.CORE or environment.matrix.rules[violation.rule].in_stacks:
            return False
        return all(_is_in_a_stack(party, pins) for party in (subject, *violation.others))

    return [violation for violation in violations if not is_vouched_for(violation)]


def _is_in_a_stack(party: Profile | str | None, pins: Iterable[Requirement]) -> bool:
    if not isinstance(party, Profile):
        return party is None
    is_pinned = any(pinned.name == party.name and pinned.pin == party.version for pinned in pins)
    return is_pinned or _is_from_a_stacks_source(party)


def _is_from_a_stacks_source(profile: Profile) -> bool:
    return profile.origin is not None and profile.name in profile.origin.source.supplies


def _add_ons_with_stacks(environment: Environment) -> list[Profile]:
    return [
        add_on
        for add_on in environment.of_part(Part.EXTENSION)
        if environment.matrix.own_source(add_on.name) and not add_on.runtime.is_not_for_rocm
    ]


def _pins_of(environment: Environment, add_on: Profile) -> list[Requirement]:
    """Return the pins of an add-on's stack, from its own metadata where that has been read, and else from its row."""
    source = environment.matrix.own_source(add_on.name)
    requirements = add_on.dist.needs(environment.target) or map(Requirement.parse, add_on.requires)
    return [need for need in requirements if source and need.pin and need.name in source.supplies]
