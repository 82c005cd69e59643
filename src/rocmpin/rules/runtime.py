"""Does each build get the ROCm libraries that it needs: from the host, from itself or from the SDK?"""

from __future__ import annotations

from rocmpin.matrix import Profile, Role, Runtime, rocm_named_in
from rocmpin.model import Severity, join_words
from rocmpin.releases import Release
from rocmpin.rules.scene import Scene, evidence_of, release_of


def check_runtimes(scene: Scene) -> None:
    matrix, rocm = scene.matrix, scene.rocm
    builds = [p for p in scene.all_in(Role.JAXLIB, Role.PLUGIN, Role.PJRT, Role.TORCH) if p.uses_rocm]
    if rocm and builds and rocm.series not in matrix.series:
        scene.add("rocm-unknown", None, f"the matrix of {matrix.date} has no row for ROCm {rocm}", others=builds)
    for profile in builds:
        if profile.runtime is Runtime.HOST and rocm:
            _check_host_build(scene, profile, rocm)
        elif profile.runtime is not Runtime.HOST and scene.target.rocm:
            _check_own_runtime(scene, profile, scene.target.rocm)
    for triton in scene.all_in(Role.TRITON):
        _check_triton(scene, triton)
    _check_sdk_agrees(scene)
    _check_shared_process(scene)


def _check_host_build(scene: Scene, profile: Profile, rocm: Release) -> None:
    matrix, row, built_for = scene.matrix, profile.row, profile.built_for
    hip = matrix.hip_major(rocm)
    evidence = evidence_of(profile) if row else []
    # A build that the matrix lacks is held to its kin's libraries only if nothing says that it was built otherwise.
    model = row or (
        profile.kin.row if profile.kin and not built_for and profile.kin.row.runtime is Runtime.HOST else None
    )
    missing = [soname for soname in (model.sonames if model else ()) if matrix.lacks(rocm, soname)]
    if hip and profile.hip and hip != profile.hip:
        message = f"{{subject}} cannot load on ROCm {rocm}, which has HIP {hip}: libamdhip64.so.{profile.hip} is needed"
        scene.add("hip-major", profile, message, evidence=evidence)
    elif missing:
        message = f"{{subject}} cannot load on ROCm {rocm}, which lacks {join_words(missing)}"
        cited = [*evidence_of(profile), *(matrix.libraries[soname].evidence for soname in missing)]
        scene.add("soname-missing", profile, message, evidence=cited)
    elif (row and row.rocm and rocm in row.rocm) or rocm.series not in matrix.series:
        return
    elif built_for and built_for.series > rocm.series:
        # A label is the builder's own word on what the wheel is for; a compiler's version is only a clue.
        labelled = profile.version and rocm_named_in(profile.version.local or "")
        message = f"ROCm {rocm} is older than the {built_for} that {{subject}} was built against"
        severity = Severity.ERROR if labelled else Severity.WARNING
        scene.add("rocm-too-old", profile, message, severity=severity, evidence=evidence)
    elif row or (built_for and built_for.series < rocm.series):
        known = row.rocm if row and row.rocm else built_for
        message = f"nothing is known of {{subject}} on ROCm {rocm}" + (f", only on {known}" if known else "")
        scene.add("rocm-untested", profile, message, evidence=evidence)


def _check_own_runtime(scene: Scene, profile: Profile, host: Release) -> None:
    """A build that brings its ROCm along is limited only by the host's kernel driver."""
    matrix, built_for = scene.matrix, profile.built_for
    series = matrix.series.get(host.series)
    if built_for is None or built_for.series == host.series:
        return
    hip = matrix.hip_major(host)
    crosses = bool(hip and profile.hip and hip != profile.hip)
    # AMD's table says nothing of releases that came after it.
    tabled = max((row.driver_window.ranges[-1][1] for row in matrix.series.values() if row.driver_window), default=host)
    if series and series.driver_window and min(built_for.series, tabled) not in series.driver_window:
        message = (
            f"{{subject}} brings ROCm {built_for}, and the driver that came with ROCm {host} "
            f"serves only {series.driver_window}"
        )
        # Within a major, an older runtime is in wide use on newer drivers.
        severity = Severity.ERROR if crosses else Severity.WARNING if built_for > host else Severity.NOTE
        scene.add("driver-window", profile, message, severity=severity)
    elif crosses:
        scene.add("bundled-rocm-major", profile, f"{{subject}} brings ROCm {built_for} to a host with ROCm {host}")


def _check_triton(scene: Scene, triton: Profile) -> None:
    rocm = scene.target.rocm
    hip = scene.matrix.hip_major(rocm) if rocm else None
    if triton.runtime is not Runtime.BUNDLED or not hip or not triton.hip or hip == triton.hip:
        return
    torch = scene.one_in(Role.TORCH)
    asker = torch if torch and torch.name in triton.dist.via else None
    lead = f"{asker} requires {{subject}}, which carries" if asker else "{subject} carries"
    message = f"{lead} the ROCm {triton.hip} runtime (libamdhip64.so.{triton.hip}); ROCm {rocm} has HIP {hip}"
    scene.add("triton-hip-major", triton, message, others=[asker], evidence=evidence_of(triton))


def _check_sdk_agrees(scene: Scene) -> None:
    versions = {release_of(p.version): p for p in scene.sdk if p.version}
    if len(versions) > 1:
        first, *rest = versions.values()
        scene.add("sdk-skew", first, f"{{subject}} and {join_words(rest)} are parts of different SDKs", others=rest)
    torch = scene.one_in(Role.TORCH)
    if torch and torch.runtime is Runtime.SDK and torch.built_for:
        for release, part in versions.items():
            if release.series != torch.built_for.series:
                message = f"{{subject}} was built for the ROCm {torch.built_for} SDK, not for {part}"
                scene.add("sdk-skew", torch, message, others=[part])


def _check_shared_process(scene: Scene) -> None:
    jax, torch, rocm = scene.jax_backend, scene.one_in(Role.TORCH), scene.rocm
    if not (jax and torch and torch.runtime is Runtime.BUNDLED and torch.built_for):
        return
    if jax.hip and torch.hip and jax.hip != torch.hip:
        message = f"{{subject}} bundles HIP {torch.hip} and {jax} loads HIP {jax.hip}: they cannot share a process"
        scene.add("mixed-hip", torch, message, others=[jax])
    elif rocm and torch.built_for.series != rocm.series:
        message = f"{{subject}} bundles ROCm {torch.built_for} and {jax} loads {rocm}; the first one imported wins"
        scene.add("mixed-hip", torch, message, others=[jax], severity=Severity.NOTE)
