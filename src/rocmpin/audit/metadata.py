"""What a distribution requires of the other governed packages, told without its metadata at hand."""

from __future__ import annotations

from dataclasses import replace

from packaging.version import Version

from rocmpin.matrix import Matrix, PairedBy, Profile, Role, profile_of, public
from rocmpin.matrix.families import other_half
from rocmpin.model import Distribution, Requirement
from rocmpin.target import Target


def likely_requirements(matrix: Matrix, target: Target, dist: Distribution) -> list[Requirement]:
    """Those of its own row, else those of the upstream release, else what its role's pairings imply."""
    profile = profile_of(matrix, dist)
    # A variant marks a conda package, whose dependencies are not the wheel's.
    if dist.variant or profile.role is None:
        return []
    if dist.version is None:
        return _partners(matrix, dist.name, profile.role) if dist.is_open else []
    requires = _requires(matrix, profile, profile.role, dist.version)
    return replace(dist, requires=requires).needs(target)


def _partners(matrix: Matrix, name: str, role: Role) -> list[Requirement]:
    """What every release brings, whichever an installer takes."""
    capped = role.partner_by(PairedBy.NOT_NEWER)
    partner = matrix.usual_package(matrix.roles[capped]) if capped else _second_half(matrix, name, role)
    return [Requirement(partner)] if partner else []


def _requires(matrix: Matrix, profile: Profile, role: Role, version: Version) -> tuple[str, ...]:
    upstream = next(filter(matrix.on_main_index, matrix.builds(profile.name, public(version))), None)
    if partner := role.partner_by(PairedBy.NOT_NEWER):
        # Such a package caps its partner at its own release whoever builds it, so the newest allowed is that one.
        if upstream is None:
            return (f"{matrix.usual_package(matrix.roles[partner])}=={version.base_version}",)
        return profile.requires or upstream.requires
    if profile.requires:
        return profile.requires
    if half := _second_half(matrix, profile.name, role):
        return (f"{half}=={version}",)
    if upstream is None or _is_rebuilt(profile):
        return ()
    return upstream.requires


def _second_half(matrix: Matrix, name: str, role: Role) -> str | None:
    """Of a build in two halves, the first pins the second."""
    partner = role.partner_by(PairedBy.SAME_BUILD)
    return other_half(name, role, matrix.roles[partner]) if partner else None


def _is_rebuilt(profile: Profile) -> bool:
    """By a vendor, whose companions need not pair as upstream's do."""
    return bool(profile.label) and not profile.pairs_as_listed
