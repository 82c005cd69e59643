"""Draft rows for releases on the main index, from its listing and their METADATA.

A wheel is downloaded only where the row states what its binaries link and target.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from packaging.requirements import InvalidRequirement

from rocmpin.curate.draft import build_row, vocabulary_rows
from rocmpin.curate.listed import ListedRelease, is_new, releases_in
from rocmpin.curate.metadata import Described, metadata_rows, usual_runtime
from rocmpin.curate.rowtext import DraftRow, as_shipped_rows
from rocmpin.errors import UsageError
from rocmpin.index.catalog import IndexCatalog
from rocmpin.index.workers import in_parallel
from rocmpin.inspection import InspectedWheel
from rocmpin.matrix import Matrix, Origin, Runtime
from rocmpin.model import MAIN_INDEX, Requirement
from rocmpin.releases import Release
from rocmpin.resolve.catalog import Artifact
from rocmpin.target import PYTHONS, Target

_THREADS = 4
_ANY_GLIBC = Release((2, 99))
_MANYLINUX = re.compile(r"manylinux_2_(\d+)_")
_WITHOUT_ROCM_CODE = (Runtime.NEUTRAL, Runtime.CUDA, Runtime.CPU)


class _Downloaded(NamedTuple):
    release: ListedRelease
    wheel: InspectedWheel


def draft_published(matrix: Matrix, catalog: IndexCatalog, arguments: Sequence[str]) -> str:
    """Rows for the releases that the requirements allow. A bare name means those that have no row yet."""
    requirements = [_parse_argument(matrix, argument) for argument in arguments]
    origin = matrix.locate(MAIN_INDEX)
    if origin is None:
        raise UsageError("the matrix has no [[source]] row for the main index")
    releases: dict[str, ListedRelease] = {}
    for requirement in requirements:
        releases |= {str(release): release for release in _matching(matrix, catalog, origin, requirement)}
    if not releases:
        return "# The matrix has a row for every release of these.\n"

    def read(release: ListedRelease) -> Described | _Downloaded:
        file, target = _newest_wheel(catalog, origin, release)
        if usual_runtime(matrix, release.name) in _WITHOUT_ROCM_CODE:
            return Described(release, _parse_all(release, catalog.metadata(file, target).requires))
        return _Downloaded(release, InspectedWheel.read(matrix, catalog.file(file).path))

    results = list(in_parallel(read, list(releases.values()), _THREADS))
    return as_shipped_rows(_rows(matrix, origin.source.id, results))


def _parse_argument(matrix: Matrix, argument: str) -> Requirement:
    try:
        requirement = Requirement.parse(argument)
    except InvalidRequirement:
        raise UsageError(f"{argument!r} is neither a wheel nor a requirement") from None
    if requirement.url:
        raise UsageError(f"{requirement.name} is given by its address", hint="download the wheel, and give its path")
    if not matrix.governs(requirement.name):
        hint = "give it a [[package]] row with a role first"
        raise UsageError(f"{requirement.name} is not a package that the matrix governs", hint=hint)
    return requirement


def _matching(matrix: Matrix, catalog: IndexCatalog, origin: Origin, requirement: Requirement) -> list[ListedRelease]:
    releases = releases_in(catalog.links(requirement.name, origin), requirement.name)
    allowed = [releases[version] for version in requirement.specifier.filter(releases)]
    with_wheels = [release for release in allowed if release.has_wheel]
    if not with_wheels:
        raise UsageError(f"the main index has no wheel of {requirement}")
    if requirement.specifier:
        return with_wheels
    return [release for release in with_wheels if is_new(matrix, release, origin)]


def _newest_wheel(catalog: IndexCatalog, origin: Origin, release: ListedRelease) -> tuple[Artifact, Target]:
    """The wheel for the newest Python, and a target that it suits. The other wheels are taken to say the same."""
    for python in reversed(PYTHONS):
        target = Target(python, glibc=_ANY_GLIBC)
        for file in catalog.listing(release.name, target, origin).files:
            if file.version == release.version and file.is_wheel:
                return file, target
    raise UsageError(f"{release} has no wheel for Python {PYTHONS[0]} to {PYTHONS[-1]}", hint="leave it out")


def _parse_all(release: ListedRelease, texts: Iterable[str]) -> list[Requirement]:
    try:
        return [Requirement.parse(text) for text in texts]
    except InvalidRequirement as error:
        raise UsageError(f"the METADATA of {release} is invalid: {str(error).splitlines()[0]}") from None


def _rows(matrix: Matrix, source: str, results: Sequence[Described | _Downloaded]) -> list[DraftRow]:
    described = [result for result in results if isinstance(result, Described)]
    downloaded = [result for result in results if isinstance(result, _Downloaded)]
    rows = list(vocabulary_rows(matrix, [result.wheel for result in downloaded]))
    rows += metadata_rows(matrix, source, described)
    for release, wheel in downloaded:
        glibc = _glibc_of(wheel)
        rows.append(build_row(matrix, wheel, source, python=release.python_range, glibc=glibc, yanked=release.yanked))
    return rows


def _glibc_of(wheel: InspectedWheel) -> Release | None:
    """The oldest that its tags admit, unless its binaries need a newer one."""
    tags = [Release((2, int(minor))) for minor in _MANYLINUX.findall(wheel.path.name)]
    floors = [min(tags)] if tags else []
    if newest_symbol := wheel.binaries.highest("GLIBC"):
        floors.append(newest_symbol.series)
    return max(floors, default=None)
