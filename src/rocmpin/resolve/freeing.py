"""`--override jax`: free a whole family from what is asked of it, and stay as near to that as ROCm allows."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace

from packaging.version import InvalidVersion, Version

from rocmpin.matrix import Family, Matrix, Part
from rocmpin.model import ANY_VERSION, Distribution, Override, Requirement


def is_bare(override: Override) -> bool:
    requirement = override.requirement
    return override.is_given and not (requirement.specifier or requirement.url or requirement.marker)


def is_freed(matrix: Matrix, families: Collection[Family], name: str) -> bool:
    """Triton goes with the framework that names its own."""
    if matrix.part(name) is Part.TRITON:
        return any(family.brings_triton for family in families)
    return bool(families) and matrix.family(name) in families and not matrix.is_add_on(name)


def freed(matrix: Matrix, requirement: Requirement) -> Requirement:
    """It still asks for the package, and a hash on it still counts."""
    family = matrix.family(requirement.name)
    if family and matrix.part(requirement.name) is Part.PLUGIN and not requirement.hashes:
        # The ROCm in a plugin's name is a pin too.
        return Requirement(family.lead, marker=requirement.marker, location=requirement.location)
    return replace(requirement, specifier=ANY_VERSION, url=None, tree=None, hashes=requirement.all_hashes)


def releases_away(matrix: Matrix, former: Iterable[Requirement], members: Mapping[str, Distribution]) -> int:
    """How far a set is from the requirements that its family was freed of, in all."""
    total = 0
    for requirement in former:
        member = members.get(matrix.slot(requirement.name))
        if member and member.version and matrix.part(member.name) is not Part.TRITON:
            total += _releases_between(matrix, requirement, Version(member.version.base_version))
    return total


def _releases_between(matrix: Matrix, requirement: Requirement, release: Version) -> int:
    """Counted in known releases, since the numbers themselves jump: 0.5.0 follows 0.4.38."""
    bounds = set(_versions_in(requirement))
    known = {Version(build.version.base_version) for build in matrix.builds(requirement.name)}
    releases = sorted({release, *known, *bounds})
    wanted = [place for place, one in enumerate(releases) if requirement.allows(one) or one in bounds]
    return min((abs(place - releases.index(release)) for place in wanted), default=0)


def _versions_in(requirement: Requirement) -> Iterable[Version]:
    """Those that its clauses ask for, which the matrix may not know."""
    for clause in requirement.specifier:
        if clause.operator in ("==", "===", "~=", ">=", "<="):
            try:
                yield Version(Version(clause.version.removesuffix(".*")).base_version)
            except InvalidVersion:
                continue
