"""What the matrix can say that a source does not have. Where it cannot be sure, the answer is no."""

from __future__ import annotations

import datetime

from packaging.version import Version

from rocmpin.matrix.families import Part
from rocmpin.matrix.labels import label_of, public, rocm_named_in
from rocmpin.matrix.lookup import Matrix
from rocmpin.matrix.origins import Origin
from rocmpin.matrix.rows import Package
from rocmpin.model import Distribution

_DATED_NIGHTLY = 2000_00_00
"""A development number above this is a date, as in 2.6.0.dev20241014."""


def never_listed(matrix: Matrix, origin: Origin, dist: Distribution) -> bool:
    """Whether the matrix lists all that this source has of the package, and nothing in it matches."""
    package = matrix.package(dist.name)
    held = filter(origin.holds, matrix.builds(dist.name))
    if package is None or any(_matches(dist, build.version) for build in held):
        return False
    if origin.source.is_main:
        return _absent_from_main_index(package, dist)
    if origin.source.serves:
        return False  # its folders go by the add-on's release, and no row lists all that is in one
    is_one_rocms_index = origin.source.kind == "index" and origin.source.has_channels and bool(origin.channel)
    return is_one_rocms_index and _absent_from_folder(matrix, origin, dist)


def _absent_from_main_index(package: Package, dist: Distribution) -> bool:
    if label_of(dist.version):
        return True  # it takes no labelled versions
    listed = package.listed
    return listed is not None and any(listed.contains(ceiling, prereleases=False) for ceiling in _ceilings(dist))


def _absent_from_folder(matrix: Matrix, origin: Origin, dist: Distribution) -> bool:
    part, label = matrix.part(dist.name), label_of(dist.version)
    if part is Part.SDK:
        return False  # the folder links to these, and no row lists them
    # A build's label is its folder's name. Triton's files are the same in every folder, so its label is no guide.
    if label and label != origin.channel and part is not Part.TRITON:
        return True
    if not _is_listed_in_full(matrix, origin):
        return False
    known = [public(build.version) for build in matrix.builds(dist.name) if build.row.source == origin.source.id]
    return _is_no_newer(dist, max(known)) if known else part is not Part.TRITON


def _is_listed_in_full(matrix: Matrix, origin: Origin) -> bool:
    """Rows vouch for the folders of a build plan, or on a complete source for those from their first to their last."""
    source, rocm = origin.source, rocm_named_in(origin.channel)
    if source.build_plan and rocm:
        return rocm in source.build_plan
    if not source.complete or rocm is None:
        return False
    covered = [row.built_for for row in matrix.build_rows if row.source == source.id and row.built_for]
    return bool(covered) and min(covered) <= rocm <= max(covered)


def _is_no_newer(dist: Distribution, newest_known: Version) -> bool:
    """A release after the newest known one may have come since the matrix was written."""
    floors = [Version(clause.version) for clause in dist.specifier if clause.operator in (">", ">=")]
    return all(public(asked) <= newest_known for asked in (*floors, *_ceilings(dist)[:1]))


def is_left_behind(matrix: Matrix, origin: Origin, name: str) -> bool:
    """Whether the source has gone on to build the package's newer releases only in other folders."""
    builds = [build for build in matrix.builds(name) if build.row.source == origin.source.id]
    newest = max((public(build.version) for build in builds), default=None)
    is_current = any(origin.holds(build) for build in builds if public(build.version) == newest)
    return _is_listed_in_full(matrix, origin) and not is_current


def is_pruned(matrix: Matrix, origin: Origin, dist: Distribution) -> bool:
    """Whether a source of nightlies has dropped this one by the matrix's date."""
    keeps_days = origin.source.keeps_days
    if not keeps_days:
        return False
    if dist.version and (dist.version.dev or 0) > _DATED_NIGHTLY:
        oldest_kept = matrix.date - datetime.timedelta(days=keeps_days)
        return (dist.version.dev or 0) < int(oldest_kept.strftime("%Y%m%d"))
    # Nightlies lead up to the next release, so a range that ends below the newest one is past.
    newest = max((build.version.release[:2] for build in matrix.builds(dist.name)), default=())
    return any(ceiling.release[:2] < newest for ceiling in _ceilings(dist))


def _matches(dist: Distribution, version: Version) -> bool:
    if dist.version is None:
        return dist.specifier.contains(version, prereleases=True)
    return dist.version in (version, public(version))


def _ceilings(dist: Distribution) -> list[Version]:
    """The version, or those that cap an open requirement."""
    if dist.version:
        return [dist.version]
    caps = [clause for clause in dist.specifier if clause.operator in ("<", "<=", "==", "~=")]
    return [Version(clause.version.removesuffix(".*")) for clause in caps]
