"""What a file itself says of each package, and what each is likely to require, without asking any index."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from rocmpin.lockfiles.document import Document
from rocmpin.matrix import Family, Matrix, PairedBy, Part, Profile, Role, profile_of, public
from rocmpin.matrix.rows import other_half
from rocmpin.model import ANY_VERSION, Distribution, Requirement, apply_overrides
from rocmpin.rules.pairing import triton_family
from rocmpin.target import Target
from rocmpin.urls import filename_of, parse_filename, split_hash


def merged_requirements(matrix: Matrix, document: Document) -> dict[str, Requirement]:
    """Return one requirement for each name that applies to the target, with the file's constraints folded in."""
    conda_names = {alias: package.name for package in matrix.packages.values() for alias in package.conda}
    merged: dict[str, Requirement] = {}
    for requirement in _apply_overrides(document, document.requirements):
        if not requirement.applies(document.target):
            continue
        if requirement.variant and requirement.name in conda_names:
            requirement = replace(requirement, name=conda_names[requirement.name])
        merged[requirement.name] = _merge(merged.get(requirement.name), requirement)
    return {name: constrained(matrix, document, requirement) for name, requirement in merged.items()}


def dependencies_of(matrix: Matrix, document: Document, dist: Distribution) -> list[Requirement]:
    """Return what a distribution is likely to require of the managed packages, after the file's overrides."""
    return _apply_overrides(document, _likely_requirements(matrix, document.target, dist))


def family_of(matrix: Matrix, name: str) -> Family | None:
    """Return the family that a package is installed and replaced with. For Triton, that is the one it follows."""
    return triton_family(matrix) if matrix.part(name) is Part.TRITON else matrix.family(name)


def _apply_overrides(document: Document, requirements: Iterable[Requirement]) -> list[Requirement]:
    return [new for old in requirements for new in apply_overrides(old, document.overrides)]


def _merge(earlier: Requirement | None, later: Requirement) -> Requirement:
    if earlier is None:
        return later
    if bool(earlier.variant) == bool(later.variant):
        return intersection(earlier, later)
    # Only conda's requirements have a variant, and what pip installs there replaces conda's package.
    return later if earlier.variant else earlier


def constrained(matrix: Matrix, document: Document, requirement: Requirement) -> Requirement:
    """Apply the file's constraints to a requirement. They narrow the version, but never ask for a package."""
    if requirement.pin and not matrix.is_managed(requirement.name):
        return requirement  # a clash between two pins of an ordinary package is the installer's to report
    for constraint in document.constraints:
        if constraint.name == requirement.name and constraint.applies(document.target):
            narrowed = intersection(requirement, constraint)
            requirement = replace(narrowed, via=requirement.via, extras=requirement.extras)
    return requirement


def intersection(first: Requirement, second: Requirement) -> Requirement:
    """Return the requirement that meets both, located at the one that fixes the version: the line to blame."""
    decisive = second if is_exact(second) and not is_exact(first) else first
    # No `via` means that the package was asked for, which stays so whatever else brings it.
    via = (*first.via, *second.via) if first.via and second.via else ()
    specifier, extras = first.specifier & second.specifier, first.extras | second.extras
    index = decisive.index or first.index or second.index
    return replace(decisive, specifier=specifier, extras=extras, index=index, via=via)


def is_exact(requirement: Requirement) -> bool:
    """Whether it names one version or one file, and so leaves an installer no choice of release."""
    return bool(requirement.pin or requirement.url)


def as_written(matrix: Matrix, requirement: Requirement, index: str | None = None) -> Distribution:
    """Return the distribution of which nothing is known but the requirement, and perhaps where it is looked for."""
    url, sha256 = split_hash(requirement.url) if requirement.url else (None, None)
    filename = filename_of(url) if url else ""
    return Distribution(
        requirement.name,
        _stated_version(matrix, requirement, filename),
        index,
        url,
        sha256 or requirement.hashes.sha256,
        extras=requirement.extras,
        via=requirement.via,
        requested=not requirement.via,
        specifier=_remaining_specifier(requirement),
        wheels=_wheel_names(requirement, filename),
        variant=requirement.variant,
        is_open=not is_exact(requirement),
        location=requirement.location,
    )


def _stated_version(matrix: Matrix, requirement: Requirement, filename: str) -> Version | None:
    """Return the version in a requirement's pin or filename.

    A filename may have a label that the pin lacks. It is parsed only where that matters, as a lock has thousands.
    """
    pin = requirement.pin
    if filename and (pin is None or matrix.is_managed(requirement.name)) and (parsed := parse_filename(filename)):
        return parsed[1]
    return pin


def _remaining_specifier(requirement: Requirement) -> SpecifierSet:
    """Return the specifier to keep beside the version. A pin needs none, unless there is a contradiction to report."""
    if requirement.pin and not requirement.specifier.is_unsatisfiable():
        return ANY_VERSION
    return requirement.specifier


def _wheel_names(requirement: Requirement, filename: str) -> tuple[str, ...]:
    if not requirement.wheels and filename.endswith(".whl"):
        return (filename,)
    return requirement.wheels


# What a distribution requires of the other managed packages, without its metadata at hand


def _likely_requirements(matrix: Matrix, target: Target, dist: Distribution) -> list[Requirement]:
    """Return the requirements in its own row, else the upstream release's, else those that its role implies."""
    profile = profile_of(matrix, dist)
    # A variant marks a conda package, whose dependencies are not the wheel's.
    if dist.variant or profile.role is None:
        return []
    if dist.version is None:
        return _partners(matrix, dist.name, profile.role) if dist.is_open else []
    requires = _requires(matrix, profile, profile.role, dist.version)
    return replace(dist, requires=requires).needs(target)


def _partners(matrix: Matrix, name: str, role: Role) -> list[Requirement]:
    """Return what every release of a package brings, whichever an installer takes."""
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
    is_rebuilt = profile.label and not profile.pairs_as_listed  # a vendor's companions need not pair as upstream's do
    return () if upstream is None or is_rebuilt else upstream.requires


def _second_half(matrix: Matrix, name: str, role: Role) -> str | None:
    """Return the name of the package that this one pins, if it is the first half of a build in two."""
    partner = role.partner_by(PairedBy.SAME_BUILD)
    return other_half(name, role, matrix.roles[partner]) if partner else None
