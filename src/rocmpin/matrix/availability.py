"""What the matrix knows of a source without asking it: which builds it lacks, and what the SDK's sdist requires."""

from __future__ import annotations

import datetime
from collections.abc import Iterable

from packaging.specifiers import Specifier
from packaging.version import Version

from rocmpin.matrix.lookup import Matrix, Origin
from rocmpin.matrix.profile import label_of, names_back_end, names_sdk_preview, public, rocm_named_in
from rocmpin.matrix.rows import Package, Part, Source
from rocmpin.model import Distribution
from rocmpin.target import Release, Target

DEVICE_EXTRA = "device-"
"""The prefix that, followed by a GPU, names the extra that brings the kernels for it."""

ALL_DEVICES = f"{DEVICE_EXTRA}all"
OWN_DEVICE = "device"
"""The SDK's extra for the GPU of the machine that builds it."""

_DATED_NIGHTLY = 2000_00_00
"""The development number above which it is a date, as in 2.6.0.dev20241014."""
_LAST_NUMBER = 9999


# Builds that a source lacks
# Where the matrix cannot be sure, these do not call a build absent.


def never_listed(matrix: Matrix, origin: Origin, dist: Distribution) -> bool:
    """Whether the matrix lists all that this source has of the package, and nothing in it matches."""
    package = matrix.package(dist.name)
    held = filter(origin.holds, matrix.builds(dist.name))
    if package is None or any(_matches(dist, build.version) for build in held):
        return False
    if origin.source.is_main:
        return _absent_from_main_index(matrix, package, dist)
    if origin.source.serves:
        return False  # its directories go by the add-on's release, and no row lists all that is in one
    if _is_for_another_rocm(matrix, origin, dist):
        return True
    is_one_rocms_index = origin.source.kind == "index" and origin.source.has_channels and bool(origin.channel)
    return is_one_rocms_index and _absent_from_directory(matrix, origin, dist)


def _is_for_another_rocm(matrix: Matrix, origin: Origin, dist: Distribution) -> bool:
    """Whether the label names a ROCm that this origin is not for. That holds however new the release is."""
    labelled = rocm_named_in(label_of(dist.version))
    if labelled is None:
        return False
    if origin.source.kind == "listing" and (directory := rocm_named_in(origin.channel)):
        return directory.series != labelled.series
    series = matrix.series_of(labelled)
    is_sdk_index = any(row.sdk_source == origin.source.id for row in matrix.series.values())
    series_has_no_sdk = series is not None and not series.sdk_source
    return is_sdk_index and series_has_no_sdk and not names_sdk_preview(label_of(dist.version))


def _absent_from_main_index(matrix: Matrix, package: Package, dist: Distribution) -> bool:
    if label_of(dist.version):
        return True  # it takes no labelled versions
    if dist.version and dist.version.is_postrelease:
        # A release may be built again at any time, however old its number.
        known = [build.version for build in matrix.builds(dist.name) if matrix.on_main_index(build)]
        if _is_next_in_line(dist.version, known, shared=len(dist.version.release)):
            return False
    listed = package.listed
    return listed is not None and any(listed.contains(ceiling, prereleases=False) for ceiling in _ceilings(dist))


def _absent_from_directory(matrix: Matrix, origin: Origin, dist: Distribution) -> bool:
    part, label = matrix.part(dist.name), label_of(dist.version)
    if part is Part.SDK:
        return False  # the directory links to these, and no row lists them
    # A build's label is its directory's name. Triton's files are the same in every directory, so its label is no guide.
    if label and label != origin.channel and part is not Part.TRITON and names_back_end(origin.channel):
        return True
    if _may_be_newer_than_matrix(matrix, origin, dist) or not _is_listed_in_full(matrix, origin):
        return False
    known = [public(build.version) for build in matrix.builds(dist.name) if build.row.source == origin.source.id]
    return _is_no_newer(dist, max(known)) if known else part is not Part.TRITON


def _may_be_newer_than_matrix(matrix: Matrix, origin: Origin, dist: Distribution) -> bool:
    """Whether the build may have been published after the matrix was written."""
    if _is_later_than_every_row(matrix, origin):
        return True
    if matrix.is_add_on(dist.name) and label_of(dist.version):
        return True  # it may be the add-on's first build for this directory
    # Or it may be a new patch release of a series that the directory holds.
    held = [public(build.version) for build in matrix.builds(dist.name) if origin.holds(build)]
    return dist.version is not None and _is_next_in_line(public(dist.version), held, shared=2)


def _is_later_than_every_row(matrix: Matrix, origin: Origin) -> bool:
    rocm = rocm_named_in(origin.channel)
    return rocm is not None and all(known < rocm for known in _rocms_with_rows(matrix, origin.source))


def _rocms_with_rows(matrix: Matrix, source: Source) -> list[Release]:
    return [row.built_for for row in matrix.build_rows if row.source == source.id and row.built_for]


def _is_next_in_line(version: Version, known: Iterable[Version], *, shared: int) -> bool:
    """Whether it is later than all the known versions that share its first numbers, and there are some."""
    line = [other for other in known if other.release[:shared] == version.release[:shared]]
    return bool(line) and version > max(line)


def _is_listed_in_full(matrix: Matrix, origin: Origin) -> bool:
    """Whether the rows list every build in this directory.

    They do for the directories of a build plan, and on a complete source for those from their first to their last.
    """
    source, rocm = origin.source, rocm_named_in(origin.channel)
    if source.build_plan and rocm:
        return rocm in source.build_plan
    if not source.complete or rocm is None:
        return False
    covered = _rocms_with_rows(matrix, source)
    return bool(covered) and min(covered) <= rocm <= max(covered)


def _is_no_newer(dist: Distribution, newest_known: Version) -> bool:
    """Whether the request stays at or below the newest known release. A later one may have been published since."""
    if not _ceilings(dist) and not dist.specifier.contains(newest_known, prereleases=True):
        return False  # it turns the newest one down, and so waits for the next
    floors = [Version(clause.version) for clause in dist.specifier if clause.operator in (">", ">=")]
    return all(public(asked) <= newest_known for asked in (*floors, *_ceilings(dist)[:1]))


def is_left_behind(matrix: Matrix, origin: Origin, name: str) -> bool:
    """Whether the source has gone on to build the package's newer releases only in other directories."""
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
    """Return the version, or those that cap an open requirement."""
    if dist.version:
        return [dist.version]
    caps = [clause for clause in dist.specifier if clause.operator in ("<", "<=", "==", "~=")]
    return list(map(_highest_allowed, caps))


def _highest_allowed(cap: Specifier) -> Version:
    """Return the highest version that a clause allows.

    `==2.15.*` and `~=2.15.0` reach every 2.15.x, future ones too.
    """
    if cap.operator == "~=":
        stem = Version(cap.version).release[:-1]
    elif cap.version.endswith(".*"):
        stem = Version(cap.version.removesuffix(".*")).release
    else:
        return Version(cap.version)
    return Version(".".join(map(str, (*stem, _LAST_NUMBER))))


def is_newer_than_rows(matrix: Matrix, dist: Distribution) -> bool:
    """Whether its release is later than any of its role that the matrix has a row for."""
    role = matrix.role(dist.name)
    known = [build.version.release for build in matrix.builds_in(role)] if role else []
    return dist.version is not None and bool(known) and dist.version.release > max(known)


# The SDK's sdist
# The matrix states its requirements, so that resolving it runs none of its code.


def stated_requirements(matrix: Matrix, dist: Distribution, target: Target) -> tuple[str, ...]:
    """Return an sdist's requirements, from its package row's templates.

    One that has `{gfx}` stands once for each GPU.
    """
    package = matrix.package(dist.name)
    if package is None:
        return ()
    directory = _gpu_family_directory(matrix, dist)
    # An index for one GPU family has its kernels in the libraries, and no package for each GPU.
    suffix, gpus = (f"-{directory}", ()) if directory else ("", _gpus(matrix, dist, target))
    requirements = []
    for template in package.sdist_requires:
        text = template.replace("{version}", str(dist.version)).replace("{-family}", suffix)
        requirements += [text.replace("{gfx}", gfx) for gfx in gpus] if "{gfx}" in text else [text]
    return tuple(requirements)


def build_variables(matrix: Matrix, dist: Distribution, target: Target) -> dict[str, str]:
    """Return the variables to set while building an sdist.

    Without them it looks for a GPU on the machine that builds.
    """
    package = matrix.package(dist.name)
    if package is None:
        return {}
    family = _gpu_family_directory(matrix, dist) or next(iter(_gpus(matrix, dist, target)), "")
    return {name: value.replace("{family}", family) for name, value in package.sdist_variables.items()}


def _gpu_family_directory(matrix: Matrix, dist: Distribution) -> str:
    origin = matrix.locate(dist.index or dist.url)
    return origin.channel if origin and origin.source.is_by_gpu_family else ""


def _gpus(matrix: Matrix, dist: Distribution, target: Target) -> tuple[str, ...]:
    """Return the target's GPUs, then those that this release of the SDK is known to serve, or else all."""
    series = matrix.series.get(Release(dist.version.release[:2])) if dist.version else None
    served = series.gpus if series and series.gpus else matrix.gpus
    return tuple(dict.fromkeys((*target.gfx, *served)))
