"""Is each build one that the matrix knows, and does its source have it?"""

from __future__ import annotations

import datetime

from packaging.version import Version

from rocmpin.matrix import Matrix, Origin, Profile, Role, Runtime, public, rocm_named_in
from rocmpin.model import MAIN_INDEX, Distribution, Requirement
from rocmpin.rules.scene import Scene

_DATED_NIGHTLY = 2000_00_00


def check_provenance(scene: Scene) -> None:
    for profile in scene.governed:
        if profile.role is Role.CUDA or _check_availability(scene, profile):
            continue
        row = profile.row
        if row and row.broken and not _repaired(scene, profile):
            scene.add("uninstallable", profile, f"{{subject}}: {row.broken}", evidence=[row.evidence])
        elif row and row.yanked:
            scene.add("yanked", profile, "{subject}: withdrawn from the index", evidence=[row.evidence])
        elif _is_unknown(scene, profile):
            where = " from an address that it does not know" if profile.foreign else ""
            scene.add("build-unknown", profile, f"the matrix has no row for {{subject}}{where}")
        if profile.dist.pooled and profile.role is Role.TORCH and profile.runtime not in (Runtime.CUDA, Runtime.CPU):
            message = "{subject} wins only while no other index in the file has a higher match, and only with pip"
            scene.add("pooled-indexes", profile, message)


def _repaired(scene: Scene, profile: Profile) -> bool:
    """A wheel whose index lacks its other half works once that half is supplied from elsewhere."""
    needs = [Requirement.parse(text) for text in profile.requires]
    listed = [p for p in scene.governed if p.version and not p.dist.implied and p.dist.index != MAIN_INDEX]
    return bool(needs) and all(
        any(p.name == n.name and p.version and n.allows(p.version) for p in listed) for n in needs
    )


def _is_unknown(scene: Scene, profile: Profile) -> bool:
    if profile.build or profile.runtime in (Runtime.CUDA, Runtime.CPU, Runtime.NEUTRAL):
        return False
    if profile.role is Role.SDK:
        return False
    # What came with a known torch, from the same place, is as good as known.
    torch = scene.one_in(Role.TORCH)
    escorted = torch and torch.build and profile.role in (Role.TORCHVISION, Role.TORCHAUDIO, Role.TRITON)
    return not (escorted and torch and profile.origin and profile.origin == torch.origin)


def _check_availability(scene: Scene, profile: Profile) -> bool:
    """Report a version that its index does not have. A file's own address is taken on trust."""
    dist, origin = profile.dist, profile.origin
    if dist.url or not dist.index or origin is None or (profile.build and origin.holds(profile.build)):
        return False
    if origin.source.keeps_days and _is_pruned(scene.matrix, dist, origin.source.keeps_days):
        reason = f"keeps builds for about {origin.source.keeps_days} days, and no longer has"
    elif never_listed(scene.matrix, origin, dist):
        reason = "does not have"
    else:
        return False
    place = "the main index" if dist.index == MAIN_INDEX else dist.index
    asker = f", which {dist.via[0]} requires" if dist.implied and dist.via else ""
    message = f"{place} {reason} {{subject}}{asker}"
    scene.add("not-on-index", profile, message, evidence=[origin.source.evidence])
    return True


def never_listed(matrix: Matrix, origin: Origin, dist: Distribution) -> bool:
    """Whether the matrix lists all that this source has of the package, and nothing in it matches."""
    package, version, source = matrix.package(dist.name), dist.version, origin.source
    held = [build for build in matrix.builds(dist.name) if origin.holds(build)]
    if package is None or any(_matches(dist, build.version) for build in held):
        return False
    label = version.local if version else None
    if source.kind == "main":
        listed = package.listed
        return bool(label) or (listed is not None and any(listed.contains(top, False) for top in _ceilings(dist)))
    if package.role is Role.SDK or source.kind != "index" or "{channel}" not in source.url or not origin.channel:
        return False
    if label and label != origin.channel and package.role is not Role.TRITON:
        return True
    folder = rocm_named_in(origin.channel)
    folders = [row.built_for for row in matrix.build_rows if row.source == source.id and row.built_for]
    if not (source.complete and folder and folders and min(folders) <= folder <= max(folders)):
        return False
    known = [public(build.version) for build in matrix.builds(dist.name) if build.row.source == source.id]
    if not known:
        return package.role is not Role.TRITON
    # A release after the newest known one may have come since the matrix was written.
    floors = [Version(clause.version) for clause in dist.specifier if clause.operator in (">", ">=")]
    return all(public(asked) <= max(known) for asked in (*floors, *_ceilings(dist)[:1]))


def _matches(dist: Distribution, version: Version) -> bool:
    if dist.version is None:
        return dist.specifier.contains(version, prereleases=True)
    return dist.version in (version, public(version))


def _ceilings(dist: Distribution) -> list[Version]:
    """The version, or those that cap an open requirement."""
    if dist.version:
        return [dist.version]
    return [Version(c.version.removesuffix(".*")) for c in dist.specifier if c.operator in ("<", "<=", "==", "~=")]


def _is_pruned(matrix: Matrix, dist: Distribution, keeps_days: int) -> bool:
    if dist.version and dist.version.dev and dist.version.dev > _DATED_NIGHTLY:
        return dist.version.dev < int((matrix.date - datetime.timedelta(days=keeps_days)).strftime("%Y%m%d"))
    # Nightlies lead up to the next release, so a range that ends below the newest one is past.
    newest = max((build.version.release[:2] for build in matrix.builds(dist.name)), default=None)
    return newest is not None and any(top.release[:2] < newest for top in _ceilings(dist))
