"""Turn wheels into rows: for review, or as they stand for a site's overlay."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from packaging.version import Version

from rocmpin.curate.listed import pythons_of
from rocmpin.curate.rowtext import DraftRow, as_shipped_rows, as_site_overlay
from rocmpin.errors import InputError
from rocmpin.inspection import InspectedWheel
from rocmpin.matrix import Family, Matrix, Part, Runtime, rocm_named_in
from rocmpin.model import Requirement
from rocmpin.releases import Release, describe_runs
from rocmpin.rules.linkage import hip_major_in

_SITE = "site"
_ROCM_IN_SUMMARY = re.compile(r"ROCm:? ?(\d+\.\d+(?:\.\d+)?)")


def draft_rows(matrix: Matrix, wheels: Sequence[InspectedWheel], source: str | None, channel: str, url: str) -> str:
    """With no `source` of the matrix's, the rows describe a flat listing at `url`."""
    for wheel in wheels:
        if not matrix.governs(wheel.dist.name):
            raise InputError(f"{wheel.dist.name} is not a package that the matrix covers", str(wheel.path))
    builds = [_row_of_files(matrix, files, source or _SITE, channel) for files in _by_build(wheels)]
    rows = [*vocabulary_rows(matrix, wheels), *builds]
    if source:
        return as_shipped_rows(rows)
    listing = {"id": _SITE, "kind": "listing", "url": url.rstrip("/") + "/"}
    site = DraftRow("source", listing, ["where the wheels were read"])
    return as_site_overlay([site, *rows, *_site_sets(matrix, wheels)])


def vocabulary_rows(matrix: Matrix, wheels: Sequence[InspectedWheel]) -> Iterator[DraftRow]:
    """Rows for the libraries and GPUs that the matrix lacks, without which a build's row would not load."""
    sonames: set[str] = set()
    gpus: set[str] = set()
    for wheel in wheels:
        sonames.update(wheel.binaries.from_host)
        gpus.update(gfx for gfx in wheel.binaries.gfx if "generic" not in gfx)
        gpus.update(wheel.binaries.accepts)
    for soname in sorted(sonames - matrix.libraries.keys()):
        yield DraftRow("library", {"soname": soname}, ["a wheel links it", "add the releases that have it"])
    for gfx in sorted(gpus - matrix.gpus.keys()):
        yield DraftRow("gpu", {"gfx": gfx}, ["a wheel has code for it, or its compiler takes it"])


def _by_build(wheels: Sequence[InspectedWheel]) -> list[list[InspectedWheel]]:
    """One build has a wheel for each Python."""
    builds: dict[tuple[str, Version | None], list[InspectedWheel]] = {}
    for wheel in wheels:
        builds.setdefault((wheel.dist.name, wheel.dist.version), []).append(wheel)
    return list(builds.values())


def _row_of_files(matrix: Matrix, files: Sequence[InspectedWheel], source: str, channel: str) -> DraftRow:
    wheel = files[-1]
    pythons = pythons_of(file.path.name for file in files)
    # There may be wheels for other Pythons than those that were given.
    partial = ["python"] if pythons else []
    python = ", ".join(map(str, pythons))
    return build_row(matrix, wheel, source, channel=channel, python=python, partial=partial)


def build_row(
    matrix: Matrix,
    wheel: InspectedWheel,
    source: str,
    *,
    python: str,
    channel: str = "",
    glibc: Release | None = None,
    partial: Sequence[str] = (),
    yanked: bool = False,
) -> DraftRow:
    """What the wheel shows, with what the caller knows of its release."""
    name, binaries = wheel.dist.name, wheel.binaries
    built_for = _built_for(wheel)
    runtime = _runtime_of(matrix, wheel)
    rocm = _rocm_range(matrix, wheel)
    requirements = _governed_requirements(matrix, wheel)
    if binaries.gfx_unread or binaries.has_spirv:  # SPIR-V is compiled for whichever GPU is there
        partial = [*partial, "gfx"]
    keys: dict[str, Any] = {
        "packages": {name: str(wheel.dist.version)},
        "source": source,
        "channel": channel,
        "runtime": str(runtime),
        "built_for": built_for and str(built_for),
        "rocm": rocm,
        "hip": hip_major_in(binaries.bundled),
        "python": python,
        "glibc": glibc and str(glibc),
        "gfx": binaries.gfx,
        "accepts": binaries.accepts,
        "partial": partial,
        "sonames": binaries.from_host if runtime is Runtime.HOST else None,
        "requires": {name: requirements} if requirements else None,
        "yanked": yanked,
    }
    cite = [f"the wheel, sha256 {wheel.dist.sha256!s:.12}"]
    if rocm:
        cite.append("its ROCm range is inferred")
    return DraftRow("build", _without_empty_values(keys), cite)


def _without_empty_values(keys: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in keys.items() if value}


def _built_for(wheel: InspectedWheel) -> Release | None:
    """By its label, else by the compiler's note in its binaries, else by its Summary."""
    label = wheel.dist.version.local if wheel.dist.version else None
    if release := rocm_named_in(label or "") or wheel.binaries.compiler_rocm:
        return release
    summary = _ROCM_IN_SUMMARY.search(wheel.summary)
    return rocm_named_in(f"rocm{summary[1]}") if summary else None


def _governed_requirements(matrix: Matrix, wheel: InspectedWheel) -> list[str]:
    unconditional = [text for text in wheel.dist.requires if "extra" not in text.partition(";")[2]]
    return [text for text in unconditional if matrix.governs(Requirement.parse(text).name)]


def _runtime_of(matrix: Matrix, wheel: InspectedWheel) -> Runtime:
    required = [Requirement.parse(text).name for text in _governed_requirements(matrix, wheel)]
    if _built_for(wheel) and any(matrix.part(name) is Part.SDK for name in required):
        return Runtime.SDK
    if hip_major_in(wheel.binaries.bundled):
        return Runtime.BUNDLED
    if wheel.binaries.from_host:
        return Runtime.HOST
    return Runtime.FOLLOWS if matrix.part(wheel.dist.name) is Part.TRITON else Runtime.NEUTRAL


def _rocm_range(matrix: Matrix, *wheels: InspectedWheel) -> str:
    """The releases that all of these are likely to work on, as a row writes them. Empty if none uses the host's."""
    likely = [set(series) for wheel in wheels if (series := _likely_series(matrix, wheel))]
    return describe_runs(set.intersection(*likely), list(matrix.series), "..") if likely else ""


def _likely_series(matrix: Matrix, wheel: InspectedWheel) -> Sequence[Release]:
    if _runtime_of(matrix, wheel) is not Runtime.HOST:
        return ()
    # The headers only rule releases out. Of the rest, those from the one that it was built on are likely.
    likely = wheel.fits
    if built_for := _built_for(wheel):
        likely = [series for series in likely if series >= built_for.series and series.major == built_for.major]
    return likely


def _site_sets(matrix: Matrix, wheels: Sequence[InspectedWheel]) -> Iterator[DraftRow]:
    """A plugin needs a set, which joins it to its upstream core and puts it before the shipped sets."""
    for family in matrix.families.values():
        own = [wheel for wheel in wheels if matrix.family(wheel.dist.name) is family]
        if family.has_plugins and (row := _site_set(matrix, family, own)):
            yield row


def _site_set(matrix: Matrix, family: Family, wheels: Sequence[InspectedWheel]) -> DraftRow | None:
    rocm = _rocm_range(matrix, *wheels)
    if not rocm:
        return None
    own = {wheel.dist.name: str(wheel.dist.version) for wheel in wheels}
    release = Version(str(wheels[0].dist.version)).base_version
    cores = [matrix.usual_package(role) for role in family.roles_of(Part.CORE)]
    upstream = {name: release for name in cores if matrix.builds(name, Version(release))}
    members = upstream | own
    if not members.keys() >= set(cores) or _has_part_of_a_plugin(matrix, family, members):
        return None
    keys = {
        "id": f"{_SITE}-{family.name}",
        "rocm": rocm,
        "members": members,
        "sources": dict.fromkeys(own, _SITE),
    }
    return DraftRow("set", keys, ["the site's own wheels go first"], evidence="inferred")


def _has_part_of_a_plugin(matrix: Matrix, family: Family, names: Iterable[str]) -> bool:
    """A set has the whole plugin, or none if its core holds the GPU code itself."""
    filled = set(map(matrix.slot, names))
    present = [role.name in filled for role in family.roles_of(Part.PLUGIN)]
    return any(present) and not all(present)
