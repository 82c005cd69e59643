"""Checks that each build gets the ROCm libraries that it needs: from the host, from itself or from the SDK."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import combinations

from rocmpin.matrix import Matrix, Profile, Runtime, rocm_named_in
from rocmpin.model import Severity
from rocmpin.reasons import builds as reasons
from rocmpin.rules.findings import Environment, Violation, release_of
from rocmpin.target import Release


def check_each_build(environment: Environment) -> Iterator[Violation]:
    """Check each build that has GPU code against the ROCm that it would run on."""
    matrix, rocm, host = environment.matrix, environment.rocm, environment.target.rocm
    builds = [profile for profile in environment.with_a_role if _has_rocm_code(profile)]
    if builds and rocm and not matrix.series_of(rocm):
        yield Violation("rocm-unknown", None, reasons.RocmNotInMatrix(rocm, matrix.date), others=builds)
    for build in builds:
        if build.runtime is Runtime.HOST:
            yield from _check_host_build(matrix, build, rocm)
        else:
            yield from _check_own_runtime(matrix, build, host)


def _has_rocm_code(profile: Profile) -> bool:
    return profile.role is not None and profile.role.gpu_code and profile.uses_rocm


def _check_host_build(matrix: Matrix, build: Profile, rocm: Release | None) -> Iterator[Violation]:
    """Report the gravest fault of a build that links the host's ROCm.

    A wrong HIP implies missing libraries, and those an unsuitable ROCm.
    """
    if rocm is None:
        return
    hip = matrix.hip_major(rocm)
    missing = tuple(soname for soname in _sonames_of(build) if matrix.lacks(rocm, soname))
    if hip and build.hip and hip != build.hip:
        yield Violation("hip-major", build, reasons.LinksOtherHip(build.hip, rocm, hip), evidence=_own_evidence(build))
    elif missing:
        cited = [*build.evidence, *(matrix.libraries[soname].evidence for soname in missing)]
        yield Violation("soname-missing", build, reasons.LibrariesAbsent(missing, rocm), evidence=cited)
    elif matrix.series_of(rocm):
        yield from _check_rocm_range(build, rocm)


def _sonames_of(build: Profile) -> tuple[str, ...]:
    """Return the libraries that a build links.

    One that the matrix lacks borrows a similar one's only if nothing says that it was built otherwise.
    """
    if build.row:
        return build.row.sonames
    if build.similar and build.similar.row.runtime is Runtime.HOST and not build.built_for:
        return build.similar.row.sonames
    return ()


def _own_evidence(build: Profile) -> list[str]:
    """Return the evidence of the build's own row.

    Without a row, the verdict rests on the build's name and label, and so on the rule's evidence.
    """
    return [str(build.row.evidence)] if build.row else []


def _check_rocm_range(build: Profile, rocm: Release) -> Iterator[Violation]:
    row, built_for = build.row, build.built_for
    if row and row.fits(rocm):
        return
    evidence = _own_evidence(build)
    if built_for and built_for.series > rocm.series:
        # A label is the builder's own word on what the wheel is for; a compiler's version is only a clue.
        severity = Severity.ERROR if rocm_named_in(build.label) else Severity.WARNING
        too_old = reasons.BuiltForNewerRocm(built_for, rocm)
        yield Violation("rocm-too-old", build, too_old, severity=severity, evidence=evidence)
    elif row:
        untested = reasons.UntestedOnRocm(rocm, str(row.rocm or built_for or ""))
        yield Violation("rocm-untested", build, untested, evidence=evidence)
    elif built_for and built_for.series < rocm.series:
        yield Violation("rocm-untested", build, reasons.UntestedOnRocm(rocm, str(built_for)))


def _check_own_runtime(matrix: Matrix, build: Profile, host: Release | None) -> Iterator[Violation]:
    """Check a build that brings its ROCm along, which is limited only by the host's kernel driver."""
    brought = build.built_for
    if host is None or brought is None or brought.series == host.series:
        return
    other_major = _majors_differ(matrix.hip_major(host), build.hip)
    series = matrix.series_of(host)
    window = series.driver_window if series else None
    if window and _clamped_to_table(matrix, brought) not in window:
        severity = _severity_outside_window(other_major, brings_newer=brought > host)
        yield Violation("driver-window", build, reasons.OutsideDriverWindow(brought, host, window), severity=severity)
    elif other_major:
        yield Violation("bundled-rocm-major", build, reasons.BringsOtherMajor(brought, host))


def _majors_differ(first: int | None, second: int | None) -> bool:
    """Whether two HIP majors are both known, and not the same."""
    return bool(first and second and first != second)


def _clamped_to_table(matrix: Matrix, release: Release) -> Release:
    """Cap a release at the last in AMD's table of drivers, which says nothing of later ones."""
    windows = [row.driver_window for row in matrix.series.values() if row.driver_window]
    return min(release.series, max(window.ranges[-1][1] for window in windows))


def _severity_outside_window(other_major: bool, *, brings_newer: bool) -> Severity:
    if other_major:
        return Severity.ERROR
    # Within a major, an older runtime is in wide use on newer drivers.
    return Severity.WARNING if brings_newer else Severity.NOTE


def check_sdk_agrees(environment: Environment) -> Iterator[Violation]:
    """Check that the SDK's packages are of one release, and that each framework was built for its series."""
    parts = {release_of(part.version): part for part in environment.sdk if part.version}
    if len(parts) > 1:
        first, *rest = parts.values()
        yield Violation("sdk-skew", first, reasons.MixedSdks(tuple(part.dist for part in rest)), others=rest)
    for framework in environment.frameworks:
        yield from _check_built_for_sdk(framework, parts)


def _check_built_for_sdk(framework: Profile, parts: dict[Release, Profile]) -> Iterator[Violation]:
    built_for = framework.built_for
    if framework.runtime is not Runtime.SDK or built_for is None:
        return
    for release, part in parts.items():
        if release.series != built_for.series:
            yield Violation("sdk-skew", framework, reasons.BuiltForOtherSdk(built_for, part.dist), others=[part])


def check_shared_process(environment: Environment) -> Iterator[Violation]:
    """Check that a framework that bundles ROCm can share a process with the others. A process has room for one HIP."""
    for first, second in combinations(environment.backends_beside(None), 2):
        bundler, other = (second, first) if second.runtime is Runtime.BUNDLED else (first, second)
        if bundler.runtime is Runtime.BUNDLED and bundler.built_for:
            loaded = other.built_for if other.runtime is Runtime.BUNDLED else environment.rocm
            yield from _check_two_runtimes(bundler, bundler.built_for, other, loaded)


def _check_two_runtimes(
    bundler: Profile, bundled: Release, other: Profile, loaded: Release | None
) -> Iterator[Violation]:
    if bundler.hip and other.hip and bundler.hip != other.hip:
        clash = reasons.TwoHipsInOneProcess(bundler.hip, other.dist, other.hip)
        yield Violation("mixed-hip", bundler, clash, others=[other])
    elif loaded and bundled.series != loaded.series:
        rivalry = reasons.TwoRocmsInOneProcess(bundled, other.dist, loaded)
        yield Violation("mixed-hip", bundler, rivalry, others=[other], severity=Severity.NOTE)
