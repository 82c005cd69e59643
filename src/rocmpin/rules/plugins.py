"""What is peculiar to JAX: its core is the same everywhere, and without a plugin runs on the CPU and says nothing.

These checks apply to any family that has a role whose part is `plugin`.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from rocmpin.matrix import Family, Part, Profile, Role, Runtime
from rocmpin.matrix.families import other_half
from rocmpin.matrix.profile import predates_plugins
from rocmpin.model import Severity
from rocmpin.reasons import completeness as reasons
from rocmpin.rules.completeness import cuda_packages_of
from rocmpin.rules.environment import Environment
from rocmpin.rules.findings import Violation


def is_rocm_extra(extra: str) -> bool:
    """Such as `jax[rocm]` and `jax[rocm7-local]`, which are meant to bring the plugin."""
    return extra.startswith("rocm")


def check_plugins(environment: Environment) -> Iterator[Violation]:
    for family in environment.families:
        plugin_roles = family.roles_of(Part.PLUGIN)
        if plugins := environment.members(plugin_roles):
            yield from _check_whole(environment, family, plugins[0])
        elif plugin_roles and not environment.backend(family) and not environment.is_left_out(plugin_roles[0]):
            yield from _check_cpu_is_meant(environment, family)


def _check_whole(environment: Environment, family: Family, plugin: Profile) -> Iterator[Violation]:
    """No plugin's metadata asks for the core, and not every one asks for its other half."""
    missing = [
        _name_beside(environment, plugin, role)
        for role in family.roles_of(Part.CORE, Part.PLUGIN)
        if not environment.in_role(role.name) and not environment.is_left_out(role)
    ]
    if missing:
        lead = environment.member(environment.matrix.slot(family.lead))
        yield Violation("half-a-set", plugin, reasons.MembersMissing(tuple(missing), plugin.version), [*missing, lead])


def _name_beside(environment: Environment, plugin: Profile, role: Role) -> str:
    if role.part is Part.PLUGIN and plugin.role:
        return other_half(plugin.name, plugin.role, role) or role.name
    return environment.matrix.usual_package(role)


def _check_cpu_is_meant(environment: Environment, family: Family) -> Iterator[Violation]:
    """There is no ROCm plugin. How grave that is depends on what the file shows of its writer's wishes."""
    core = environment.members(family.roles_of(Part.CORE))
    if not core:
        return
    cuda_plugins = cuda_packages_of(environment, family)
    if cuda_plugins or any(map(_asks_for_cuda, core)):
        reason = reasons.FallsBackToCpu(set_up_for_cuda=True)
        yield Violation("cuda-build", core[0], reason, [*core, *cuda_plugins], _severity(environment, family, core))
    elif _cpu_will_do(environment, family, core):
        yield Violation(family.cpu_rule, core[0], reasons.CpuIsMeant(core[0].dist.via), severity=Severity.NOTE)
    elif own_builds := [member for member in core if _may_hold_gpu_code(environment, member)]:
        yield Violation(family.cpu_rule, own_builds[0], reasons.MayHoldGpuCode(), core, Severity.UNKNOWN)
    else:
        reason = reasons.FallsBackToCpu(set_up_for_cuda=False)
        yield Violation(family.cpu_rule, core[0], reason, core, _severity(environment, family, core))


def _asks_for_cuda(member: Profile) -> bool:
    return member.runtime is Runtime.CUDA or any("cuda" in extra for extra in member.dist.extras)


def _asks_for_rocm(member: Profile) -> bool:
    return any(map(is_rocm_extra, member.dist.extras))


def _cpu_will_do(environment: Environment, family: Family, core: Sequence[Profile]) -> bool:
    if _asks_for_rocm(core[0]):
        return False
    cpu_was_asked_for = "cpu" in core[0].dist.extras and _gpu_is_anothers(environment)
    return cpu_was_asked_for or not _was_asked_for(environment, family, core)


def _severity(environment: Environment, family: Family, core: Sequence[Profile]) -> Severity:
    is_incidental = _gpu_is_anothers(environment) or not _was_asked_for(environment, family, core)
    return Severity.WARNING if is_incidental and not _asks_for_rocm(core[0]) else Severity.ERROR


def _gpu_is_anothers(environment: Environment) -> bool:
    """Another framework here is, or may be, built for ROCm."""
    return any(not framework.runtime.is_not_for_rocm for framework in environment.frameworks)


def _was_asked_for(environment: Environment, family: Family, core: Sequence[Profile]) -> bool:
    """Whoever asks for a library that is built on JAX is asking for JAX."""
    askers = [name for member in core for name in member.dist.via]
    through_a_library = any(family.lead in environment.matrix.depends_on(name) for name in askers)
    return through_a_library or any(member.dist.requested for member in core)


def _may_hold_gpu_code(environment: Environment, member: Profile) -> bool:
    """Before the plugins, a ROCm jaxlib was one wheel, and a site's own build of it need carry no label."""
    if not (member.role and member.role.gpu_code and member.version):
        return False
    is_own_build = member.foreign or (member.build is None and member.version.is_prerelease)
    return is_own_build and predates_plugins(environment.matrix, member.name, member.version)


def check_extras(environment: Environment) -> Iterator[Violation]:
    """The ROCm extra has come and gone and changed its name, and pip does not mind one that is not there."""
    for family in environment.families:
        for lead in environment.in_role(environment.matrix.slot(family.lead)):
            for extra in _absent_rocm_extras(lead):
                severity = Severity.NOTE if environment.backend(family) else Severity.ERROR
                reason = reasons.ExtraMissing(extra)
                yield Violation("extra-missing", lead, reason, severity=severity, evidence=lead.evidence)


def _absent_rocm_extras(lead: Profile) -> list[str]:
    if lead.row is None or lead.row.extras is None:
        return []
    return sorted(extra for extra in lead.dist.extras if "rocm" in extra and extra not in lead.row.extras)
