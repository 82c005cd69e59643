"""Checks that each build has code for the target's Python, glibc and GPUs."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase

from rocmpin.matrix import Build, Matrix, Part, Profile, Runtime, public
from rocmpin.matrix.availability import ALL_DEVICES, DEVICE_EXTRA
from rocmpin.matrix.profile import has_same_builder
from rocmpin.matrix.rows import Gpu
from rocmpin.model import Finding, Reason, Severity
from rocmpin.reasons import builds as reasons
from rocmpin.reasons.pairing import DeviceWheelAbsent, DifferentBuilds
from rocmpin.rules.findings import Environment, Violation
from rocmpin.target import DEFAULT_GLIBC, Release, Target

_NEWEST_GLIBC = Release((2, 99))


# Python and glibc


def check_python_and_glibc(environment: Environment) -> Iterator[Violation]:
    for profile in environment.with_a_role:
        if profile.part is not Part.CUDA:
            yield from _check_python(environment.matrix, environment.target, profile)
            yield from _check_glibc(environment.target, profile)


def _check_python(matrix: Matrix, target: Target, profile: Profile) -> Iterator[Violation]:
    """Check a build's Pythons by the wheels that a lock lists, which are better evidence, or else by its row."""
    row, wheels, python = profile.row, profile.dist.wheels, target.python.series
    if wheels:
        if not _suits_any(target, wheels):
            yield Violation("python-unsupported", profile, reasons.NoListedWheelFits(python, wheels))
    elif row and row.python and row.lacks_python(python):
        # For a Python that is newer than the matrix, an open requirement may well find a release that is so too.
        is_partial = "python" in row.partial or (profile.dist.is_open and _is_newer_than_rows(matrix, python))
        reason = reasons.NoWheelForPython(python, row.python, is_partial)
        severity = Severity.UNKNOWN if is_partial else None
        yield Violation("python-unsupported", profile, reason, severity=severity, evidence=[row.evidence])


def _is_newer_than_rows(matrix: Matrix, python: Release) -> bool:
    return all(row.python.ranges[-1][1] < python for row in matrix.build_rows if row.python)


def _suits_any(target: Target, wheels: tuple[str, ...]) -> bool:
    if any(target.wheel_rank(wheel) is not None for wheel in wheels):
        return True
    # A glibc that nobody stated is only a default, and rules nothing out.
    return target.glibc is None and _suits_any(replace(target, glibc=_NEWEST_GLIBC), wheels)


def _check_glibc(target: Target, profile: Profile) -> Iterator[Violation]:
    row = profile.row
    if row and row.glibc and (target.glibc or DEFAULT_GLIBC) < row.glibc:
        severity = Severity.ERROR if target.glibc else Severity.NOTE
        reason = reasons.NeedsNewerGlibc(row.glibc, target.glibc)
        yield Violation("glibc-too-old", profile, reason, severity=severity, evidence=[row.evidence])


# GPU code and compilers


def check_gpus(environment: Environment) -> Iterator[Violation]:
    """Check that each build has code for each of the target's GPUs, and that its compiler accepts them."""
    for gfx in environment.target.gfx:
        violations = list(_check_gpu(environment, gfx))
        yield from violations
        # The override that one package needs holds for the whole process, so the SDK must serve that target too.
        for other in sorted(
            _override_targets(violation.reason for violation in violations) - {*environment.target.gfx}
        ):
            yield from _check_sdk_kernels(environment, other)
            yield from _check_wheels_for(environment, other)


def override_targets_in(findings: Iterable[Finding]) -> list[str]:
    """Return what the GPUs will pass for, once the overrides that these findings ask for are set."""
    return sorted(_override_targets(finding.reason for finding in findings))


def _override_targets(found: Iterable[Reason | None]) -> set[str]:
    return {reason.passes_for for reason in found if isinstance(reason, reasons.RunsWithOverride)}


def _check_gpu(environment: Environment, gfx: str) -> Iterator[Violation]:
    for profile in environment.with_a_role:
        lacks = list(_check_code(environment, profile, gfx)) if _has_gpu_code(profile) else []
        # A lack of code that is certain says it all, and one that is uncertain gives way to a compiler's refusal.
        is_settled = any(lack.rule == "gfx-override" or lack.severity is Severity.ERROR for lack in lacks)
        refusal = None if is_settled else _check_compiler(environment, profile, gfx)
        yield from [refusal] if refusal else lacks
    yield from _check_sdk_kernels(environment, gfx)


def _check_code(environment: Environment, profile: Profile, gfx: str) -> Iterator[Violation]:
    if _is_on_sdk(environment, profile):
        yield from _check_sdk_serves(environment, profile, gfx)
    elif violation := _check_own_code(environment, profile, gfx):
        yield violation


def _has_gpu_code(profile: Profile) -> bool:
    is_for_rocm = profile.uses_rocm or profile.runtime is Runtime.FOLLOWS
    return is_for_rocm and profile.role is not None and profile.role.gpu_code


def _is_on_sdk(environment: Environment, profile: Profile) -> bool:
    """Whether a build runs on the pip SDK. A framework with no row is taken to, if its own ROCm's SDK is beside it."""
    if profile.build or profile.part is not Part.CORE or not (environment.sdk_kernels and profile.built_for):
        return profile.runtime is Runtime.SDK
    rocm = environment.rocm
    return profile.runtime is Runtime.SDK or (rocm is not None and rocm.series == profile.built_for.series)


def _check_own_code(environment: Environment, profile: Profile, gfx: str) -> Violation | None:
    matrix = environment.matrix
    model = _model_for_gpus(matrix, profile)
    if model and matrix.covers(model.row.gfx, gfx):
        if not _may_predate_support(matrix, profile, model, gfx):
            return None
        added_later = reasons.GpuCodeAddedLater(gfx, matrix.distribution(model))
        return _lack_of_code(profile, added_later, Severity.WARNING)
    if model and model.row.gfx and "gfx" not in model.row.partial:
        return _absent_from_list(matrix, profile, model, gfx)
    if _is_supported_by(matrix, profile.built_for or environment.rocm, gfx):
        return None
    return _report_unknown_code(matrix, profile, gfx)


def _report_unknown_code(matrix: Matrix, profile: Profile, gfx: str) -> Violation:
    unknown = reasons.GpuCodeUnknown(gfx)
    gpu = _gpu_with_override(matrix, profile, profile.build, gfx)
    # The code may be there after all, so an override that is itself only inferred is not worth its risk.
    if gpu and gpu.is_override_confirmed_for(_family_of(profile)):
        return _runs_with_override(profile, unknown, gpu)
    return _lack_of_code(profile, unknown, Severity.UNKNOWN)


def _model_for_gpus(matrix: Matrix, profile: Profile) -> Build | None:
    """Return the build whose list of GPUs stands for this one's.

    One builder's bundled builds of a release have the same GPUs. Others are known only by their own row.
    """
    similar = profile.similar
    if profile.build is None and profile.runtime is Runtime.BUNDLED and similar:
        return similar if has_same_builder(matrix, profile, similar) else None
    return profile.build


def _absent_from_list(matrix: Matrix, profile: Profile, model: Build, gfx: str) -> Violation:
    gpu = _gpu_with_override(matrix, profile, model, gfx)
    if model is not profile.build:
        # An override can hang a machine, so a borrowed list never leads to one.
        borrowed = reasons.SimilarBuildLacksGpuCode(gfx, matrix.distribution(model))
        return _lack_of_code(profile, borrowed, Severity.WARNING if gpu else Severity.ERROR)
    lack = reasons.NoGpuCode(gfx, model.row.gfx)
    return _runs_with_override(profile, lack, gpu) if gpu else _lack_of_code(profile, lack, Severity.ERROR)


def _is_supported_by(matrix: Matrix, rocm: Release | None, gfx: str) -> bool:
    """Whether a ROCm release supports a GPU. AMD's own builds for it can then be taken to cover that GPU."""
    series = matrix.series_of(rocm)
    return series is not None and gfx in series.gpus


def _may_predate_support(matrix: Matrix, profile: Profile, release: Build, gfx: str) -> bool:
    """Whether this is a nightly on the way to the first release that has code for the GPU."""
    if profile.version is None or not profile.version.is_devrelease:
        return False
    series = release.version.release[:2]
    older = [build for build in matrix.builds(release.name) if build.row.gfx and build.version.release[:2] < series]
    previous = max(older, key=lambda build: build.version.release, default=None)
    return previous is not None and not matrix.covers(previous.row.gfx, gfx)


def _lack_of_code(profile: Profile, lack: Reason, severity: Severity) -> Violation:
    return Violation("gfx-missing", profile, lack, severity=severity, evidence=profile.evidence)


def _check_compiler(environment: Environment, profile: Profile, gfx: str) -> Violation | None:
    """Check a GPU against the build's compiler. XLA and Triton each have a list of GPUs, and refuse any other."""
    matrix = environment.matrix
    model = _model_for_compiler(matrix, profile, gfx)
    if model is None or gfx in model.row.accepts:
        return None
    like = None if model is profile.build else matrix.distribution(model)
    refusal = reasons.CompilerRefusesGpu(gfx, model.row.accepts, like)
    if gpu := _gpu_with_override(matrix, profile, model, gfx):
        return _runs_with_override(profile, refusal, gpu)
    return Violation("gfx-refused", profile, refusal, evidence=[model.row.evidence])


def _model_for_compiler(matrix: Matrix, profile: Profile, gfx: str) -> Build | None:
    """Return the build whose compiler's list stands for this one's."""
    if profile.build and profile.build.row.accepts:
        return profile.build
    if profile.row and profile.row.gfx:
        return None  # its row names its GPUs, and a site may well have patched the list
    return _nearest_plugin_with_list(matrix, profile, gfx)


def _nearest_plugin_with_list(matrix: Matrix, profile: Profile, gfx: str) -> Build | None:
    """Return the build of a plugin's release, or of the last one before, whose compiler's list is known.

    XLA's list is in its source, so builds of one release share it. Of a release that is newer than any whose list is
    known, nothing is assumed.
    """
    if not (profile.role and profile.part is Part.PLUGIN and profile.uses_rocm and profile.version):
        return None
    release = profile.version.release
    known = [build for build in matrix.builds_in(profile.role) if build.row.accepts]
    later = [build for build in known if build.version.release >= release]
    if not later or _may_be_backported(matrix, profile, gfx, later):
        return None
    earlier = [build for build in known if build.version.release <= release]
    return max(earlier, key=lambda build: (build.version.release, build.name == profile.name), default=None)


def _may_be_backported(matrix: Matrix, profile: Profile, gfx: str, later: Sequence[Build]) -> bool:
    """Whether AMD may have added the GPU to this build of an old release, as it does once the ROCm supports it."""
    return _is_supported_by(matrix, profile.built_for, gfx) and any(gfx in build.row.accepts for build in later)


def _runs_with_override(profile: Profile, lack: Reason, gpu: Gpu) -> Violation:
    assert gpu.override and gpu.passes_for
    is_confirmed = gpu.is_override_confirmed_for(_family_of(profile))
    reason = reasons.RunsWithOverride(lack, gpu.gfx, gpu.override, gpu.passes_for, is_confirmed)
    # What the GPU's row cites is about the families for which the override is not merely inferred.
    cited = [gpu.evidence] if _family_of(profile) in gpu.override_for else []
    return Violation("gfx-override", profile, reason, evidence=[*cited, *profile.evidence])


def _gpu_with_override(matrix: Matrix, profile: Profile, model: Build | None, gfx: str) -> Gpu | None:
    """Return the GPU's row, if its override is for this family and ROCm and names a target that the model runs on."""
    gpu = matrix.gpus.get(gfx)
    if not (gpu and gpu.passes_for and model and gpu.has_override_for(_family_of(profile))):
        return None
    if gpu.override_rocm and not (profile.built_for and profile.built_for in gpu.override_rocm):
        return None
    return gpu if matrix.runs_on(model.row, gpu.passes_for) else None


def _family_of(profile: Profile) -> str | None:
    return profile.role.family if profile.role else None


# The pip SDK, whose packages' names say which GPUs are served


def _check_sdk_serves(environment: Environment, profile: Profile, gfx: str) -> Iterator[Violation]:
    """Check a build on the SDK against a GPU: by its directory, or by its ROCm where no package of kernels tells."""
    matrix, origin = environment.matrix, profile.origin
    series = matrix.series_of(profile.built_for)
    if origin and origin.channel and origin.source.is_by_gpu_family:
        own_directory = _gpu_family(matrix, gfx)
        if own_directory and not _serves(matrix, origin.channel, gfx):
            yield Violation("gfx-missing", profile, reasons.IndexForOtherGpus(origin.channel, gfx, own_directory))
    elif series and series.gpus and gfx not in series.gpus and gfx not in environment.sdk_kernel_packages:
        reason = reasons.SdkMayLackGpu(series.series, gfx)
        yield Violation("gfx-missing", profile, reason, severity=Severity.UNKNOWN, evidence=[series.evidence])


def _check_sdk_kernels(environment: Environment, gfx: str) -> Iterator[Violation]:
    """Check that the SDK's kernels here include those for a GPU."""
    matrix, kernels = environment.matrix, environment.sdk_kernels
    if matrix.sdk and kernels and not any(_serves(matrix, group, gfx) for group in kernels):
        gpu_family = _gpu_family(matrix, gfx) or gfx
        reason = reasons.SdkKernelsForOtherGpus(tuple(kernels), gfx, gpu_family, matrix.sdk.package)
        parties = [*kernels.values(), *environment.frameworks]
        yield Violation("gfx-missing", None, reason, others=parties, evidence=[matrix.sdk.evidence])


def _gpu_family(matrix: Matrix, gfx: str) -> str | None:
    gpu = matrix.gpus.get(gfx)
    return gpu.sdk_family if gpu else None


def _serves(matrix: Matrix, group: str, gfx: str) -> bool:
    """Whether kernels under this name, a GPU's or a family's such as gfx110X-dgpu, include those for the GPU."""
    gpu, group = matrix.gpus.get(gfx), group.lower()
    discrete_suffix = matrix.sdk.discrete_suffix if matrix.sdk else ""
    if gpu and gpu.integrated and discrete_suffix and group.endswith(discrete_suffix):
        return False
    stem = _stem(group)
    if stem in ("all", _stem(_gpu_family(matrix, gfx) or gfx)):
        return True
    return fnmatchcase(gfx, f"{stem[:-1]}?" if stem.endswith("x") else stem)


def _stem(group: str) -> str:
    """Return a GPU family's name without its suffix. That changes between releases: gfx110X-dgpu became gfx110X-all."""
    return group.lower().partition("-")[0]


def check_device_wheels(environment: Environment) -> Iterator[Violation]:
    """Check the wheels in which a multi-arch framework keeps its own kernels: one for each GPU, of the same build."""
    for framework in environment.frameworks:
        wheels = environment.device_wheels(framework)
        for wheel in wheels.values():
            if _is_of_another_build(wheel, framework):
                yield Violation("sdk-skew", wheel, DifferentBuilds(framework.dist), others=[framework])
    yield from _check_wheels_for(environment, *environment.target.gfx)


def _check_wheels_for(environment: Environment, *gpus: str) -> Iterator[Violation]:
    for framework in environment.frameworks:
        if not _is_multi_arch(environment, framework):
            continue
        for gfx in _gpus_without_wheel(environment, framework, gpus):
            name = environment.device_wheel_prefix(framework) + gfx
            if name not in environment.waivers.without:
                reason = DeviceWheelAbsent(framework.name, name, f"{DEVICE_EXTRA}{gfx}")
                evidence = [environment.matrix.sdk.evidence] if environment.matrix.sdk else []
                yield Violation("half-a-set", framework, reason, others=[name], evidence=evidence)


def _is_of_another_build(wheel: Profile, framework: Profile) -> bool:
    if wheel.version is None or framework.version is None:
        return False
    if wheel.label and framework.label:
        return wheel.version != framework.version
    return public(wheel.version) != public(framework.version)


def _is_multi_arch(environment: Environment, framework: Profile) -> bool:
    """Whether a framework keeps its kernels in device wheels, by its metadata, its source or its label."""
    prefix, origin = environment.device_wheel_prefix(framework), framework.origin
    if framework.runtime is not Runtime.SDK or not prefix:
        return False
    if (metadata := framework.dist.requires) and metadata != framework.requires:
        return any(text.lower().replace("_", "-").startswith(prefix) for text in metadata)
    if origin and origin.source.device_extras:
        return True
    # PyTorch's own builds on the SDK hold their kernels, and their labels have no patch number.
    is_amds = framework.built_for is not None and len(framework.built_for) > 2
    has_device_packages = any(DEVICE_EXTRA in part.name for part in environment.sdk_kernel_packages.values())
    return framework.build is None and is_amds and has_device_packages


def _gpus_without_wheel(environment: Environment, framework: Profile, gpus: Sequence[str]) -> list[str]:
    """Return the GPUs that the SDK serves here and that lack a device wheel. With no `gpus`, any one wheel will do."""
    served = environment.sdk_kernels.keys() - {"all"}
    present = set(environment.device_wheels(framework))
    if not environment.closed:
        if ALL_DEVICES in framework.dist.extras:
            return []
        present |= {gfx for gfx in served if f"{DEVICE_EXTRA}{gfx}" in framework.dist.extras}
    if gpus:
        return [gfx for gfx in gpus if gfx not in present and (gfx in served or "all" in environment.sdk_kernels)]
    return [] if present else sorted(served & environment.matrix.gpus.keys())[:1]
