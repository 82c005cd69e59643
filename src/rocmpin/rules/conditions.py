"""The matrix's own rules: `when` a package is there, on a certain target, it `needs` or suffers something."""

from __future__ import annotations

from packaging.version import Version

from rocmpin.matrix import Matrix, Profile, Role, Rule
from rocmpin.model import Requirement, Severity
from rocmpin.releases import Release
from rocmpin.rules.scene import Scene
from rocmpin.target import Target

_FAR_FUTURE = Version("9999")


def names(matrix: Matrix, need: Requirement, name: str) -> bool:
    """Whether a condition speaks of this package. `triton` stands for Triton under any name."""
    return need.name == name or (need.name == Role.TRITON.value and matrix.role(name) is Role.TRITON)


def meets(matrix: Matrix, need: Requirement, profile: Profile) -> bool:
    if not names(matrix, need, profile.name):
        return False
    return need.allows(profile.version) if profile.version else not need.specifier


def concerns_target(rule: Rule, target: Target, rocm: Release | None) -> bool:
    facts = ((rule.rocm, rocm), (rule.python, target.python), (rule.glibc, target.glibc))
    in_range = all(span is None or (value is not None and value in span) for span, value in facts)
    return in_range and (not rule.gfx or any(gfx in rule.gfx for gfx in target.gfx))


def triggers(matrix: Matrix, rule: Rule, profile: Profile) -> bool:
    return (
        any(meets(matrix, condition, profile) for condition in rule.when)
        and (not rule.runtime or profile.runtime in rule.runtime)
        and (not rule.sources or _source_of(profile) in rule.sources)
        and (not rule.built_for or (profile.built_for is not None and profile.built_for in rule.built_for))
    )


def offends(matrix: Matrix, rule: Rule, profile: Profile) -> bool:
    """Whether this is the other party to a rule about two packages."""
    if rule.needs:
        return names(matrix, rule.needs, profile.name) and not meets(matrix, rule.needs, profile)
    return any(meets(matrix, condition, profile) for condition in rule.beside)


def _source_of(profile: Profile) -> str | None:
    if profile.origin:
        return profile.origin.source.id
    return profile.row.source if profile.row else None


def check_conditions(scene: Scene) -> None:
    matrix = scene.matrix
    by_slot: dict[str, list[Profile]] = {}
    for profile in scene.profiles:
        by_slot.setdefault(matrix.slot(profile.name), []).append(profile)

    def near(conditions: tuple[Requirement, ...]) -> list[Profile]:
        return [p for slot in dict.fromkeys(matrix.slot(c.name) for c in conditions) for p in by_slot.get(slot, ())]

    for rule in matrix.rules.values():
        if not rule.when or not concerns_target(rule, scene.target, scene.rocm):
            continue
        subjects = [profile for profile in near(rule.when) if triggers(matrix, rule, profile)]
        beside = [p for p in near(rule.beside) if any(meets(matrix, condition, p) for condition in rule.beside)]
        excused = any(meets(matrix, condition, p) for condition in rule.unless for p in near(rule.unless))
        if excused or (rule.beside and not beside):
            continue
        for subject in subjects:
            if rule.needs is None:
                scene.add(rule.id, subject, f"{{subject}}: {rule.summary}", others=beside)
                continue
            for other in near((rule.needs,)):
                if offends(matrix, rule, other) and (severity := _severity_of_unmet(rule, other)) is not None:
                    message = f"{subject} needs {rule.needs}, not {{subject}}: {rule.summary}"
                    scene.add(rule.id, other, message, others=[subject], severity=severity)


def _severity_of_unmet(rule: Rule, other: Profile) -> Severity | None:
    """For an open requirement pip takes the newest release, unless some other package holds it back."""
    assert rule.needs
    if other.version:
        return rule.severity
    if other.dist.specifier.is_disjoint(rule.needs.specifier):
        return rule.severity
    if rule.needs.allows(_FAR_FUTURE) or other.dist.specifier.is_subset(rule.needs.specifier):
        return None
    return min(rule.severity, Severity.WARNING)
