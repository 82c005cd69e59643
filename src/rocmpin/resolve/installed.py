"""What a solution does to the packages that are installed already."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from rocmpin.matrix import Matrix, Part, Runtime, profile_of
from rocmpin.model import Distribution, Requirement
from rocmpin.resolve.request import Request
from rocmpin.rules import check, errors_in


def is_met(requirement: Requirement, dists: Mapping[str, Distribution]) -> bool:
    """Whether these distributions, by name, include a version that the requirement allows."""
    return _allows(requirement, dists.get(requirement.name))


def _allows(requirement: Requirement, dist: Distribution | None) -> bool:
    return dist is not None and dist.version is not None and requirement.allows(dist.version)


def environment_after(matrix: Matrix, request: Request, dists: Sequence[Distribution]) -> dict[str, Distribution]:
    """Return what would be installed afterwards, by name: the plan, and what it leaves in place."""
    planned = {dist.name: dist for dist in dists}
    taken = set(map(matrix.slot, planned))
    kept = {
        name: old
        for name, old in request.installed.items()
        if matrix.slot(name) not in taken and not _is_displaced(matrix, request, old, planned)
    }
    return kept | planned


def _is_displaced(matrix: Matrix, request: Request, old: Distribution, planned: Mapping[str, Distribution]) -> bool:
    """Whether an installed member of a set, with no successor in the plan, would only do harm beside it."""
    part = matrix.part(old.name)
    if part is Part.PLUGIN:
        leaving = _cores_leaving(matrix, request, planned)
        return any(matrix.family(core.name) is matrix.family(old.name) for core in leaving)
    if part is Part.TRITON and matrix.slot(old.name) in request.slots_left_out(matrix):
        return bool(errors_in(check(matrix, request.target, [old], request.waivers, closed=False)))
    if part is Part.SDK:
        return _came_for_a_leaving_core(matrix, request, old, planned)
    return False


def _cores_leaving(matrix: Matrix, request: Request, planned: Mapping[str, Distribution]) -> list[Distribution]:
    """The installed cores with GPU code, such as jaxlib and torch, that the plan has in another version."""
    leaving = []
    for name, new in planned.items():
        role, old = matrix.role(name), request.installed.get(name)
        if role and role.part is Part.CORE and role.gpu_code and old and old.version != new.version:
            leaving.append(old)
    return leaving


def _came_for_a_leaving_core(
    matrix: Matrix, request: Request, sdk_part: Distribution, planned: Mapping[str, Distribution]
) -> bool:
    """Whether an installed part of the SDK served a core that the plan replaces."""
    new_releases = {dist.version for name, dist in planned.items() if matrix.part(name) is Part.SDK}
    if sdk_part.version in new_releases:
        return False  # a part of the new SDK's own release is still of use
    return any(profile_of(matrix, core).runtime is Runtime.SDK for core in _cores_leaving(matrix, request, planned))


def broken_by(matrix: Matrix, request: Request, after: Mapping[str, Distribution]) -> set[str]:
    """The packages with a requirement that holds now and would not afterwards."""
    installed = request.installed
    changed = {name for name, old in installed.items() if name not in after or after[name].version != old.version}
    if not changed:
        return set()
    by_slot = {matrix.slot(name): dist for name, dist in after.items()}

    def breaks(requirement: Requirement) -> bool:
        held = requirement.name in changed and is_met(requirement, installed)
        return held and not _allows(requirement, by_slot.get(matrix.slot(requirement.name)))

    extras = extras_in_use(matrix, request, after)
    return {name for name, dist in after.items() if any(map(breaks, _needs(dist, extras[name], request)))}


def extras_in_use(matrix: Matrix, request: Request, after: Mapping[str, Distribution]) -> dict[str, frozenset[str]]:
    """The extras of each package that the user has asked for, now or earlier, or that the others ask of it."""
    extras = {name: dist.extras for name, dist in after.items()}
    for name in extras.keys() & request.installed.keys():
        extras[name] |= request.installed[name].extras
    pending = list(after)
    while pending:
        parent = pending.pop()
        for requirement in _needs(after[parent], extras[parent], request):
            name = requirement.name
            # The extras of a managed package, such as jax[cuda12], choose a back end, and its set stands in for them.
            if name in after and not requirement.extras <= extras[name] and not matrix.has_fixed_source(name):
                extras[name] |= requirement.extras
                pending.append(name)
    return extras


def _needs(dist: Distribution, extras: frozenset[str], request: Request) -> list[Requirement]:
    return replace(dist, extras=extras).needs(request.target)
