"""Is each framework there whole, and as a ROCm build?"""

from __future__ import annotations

from rocmpin.matrix import Profile, Role, Runtime
from rocmpin.matrix.profile import predates_plugins
from rocmpin.model import Severity, join_words
from rocmpin.rules.agreement import own_triton
from rocmpin.rules.scene import Scene, evidence_of

_NOT_ROCM = {Runtime.CUDA: "a CUDA build", Runtime.CPU: "a build with no ROCm support"}


def check_completeness(scene: Scene, *, closed: bool) -> None:
    _check_jax(scene)
    _check_torch(scene, closed)
    for profile in scene.all_in(Role.JAX):
        _check_extras(scene, profile)


def _check_jax(scene: Scene) -> None:
    jax, jaxlib = scene.one_in(Role.JAX), scene.one_in(Role.JAXLIB)
    plugin, pjrt = scene.one_in(Role.PLUGIN), scene.one_in(Role.PJRT)
    if plugin or pjrt:
        present = plugin or pjrt
        assert present
        stem = present.name.rpartition("-")[0]
        members = {Role.JAX: "jax", Role.JAXLIB: "jaxlib", Role.PLUGIN: f"{stem}-plugin", Role.PJRT: f"{stem}-pjrt"}
        missing = [name for role, name in members.items() if not scene.one_in(role) and not scene.left_out(role)]
        if missing:
            version = f"=={present.version.base_version}" if present.version else ""
            fix = f"add {join_words(name + version for name in missing)}"
            message = f"{{subject}} cannot work without {join_words(missing)}"
            scene.add("half-a-set", present, message, others=[*missing, jax], fix=fix)
    elif (jax or jaxlib) and not scene.jax_backend and not scene.left_out(Role.PLUGIN):
        _report_jax_without_rocm(scene, [profile for profile in (jax, jaxlib) if profile])


def _report_jax_without_rocm(scene: Scene, present: list[Profile]) -> None:
    first, jaxlib = present[0], scene.one_in(Role.JAXLIB)
    cuda = [p for p in scene.all_in(Role.CUDA) if p.name.startswith("jax-")]
    wants_cuda = cuda or any(p.runtime is Runtime.CUDA or any("cuda" in e for e in p.dist.extras) for p in present)
    torch = scene.one_in(Role.TORCH)
    beside_rocm_torch = torch is not None and torch.runtime not in _NOT_ROCM
    wants_rocm = any(extra.startswith("rocm") for extra in first.dist.extras)
    askers = (scene.matrix.packages.get(name) for profile in present for name in profile.dist.via)
    # Whoever asks for a library that is built on JAX is asking for JAX.
    asked = any(p.dist.requested for p in present) or any(asker and "jax" in asker.depends_on for asker in askers)
    if not wants_rocm and not wants_cuda and (not asked or (beside_rocm_torch and "cpu" in first.dist.extras)):
        reason = f"only {join_words(first.dist.via)} asks for it" if first.dist.via else "as asked"
        scene.add("cpu-jax", first, f"{{subject}} runs on the CPU; {reason}", severity=Severity.NOTE)
    elif not wants_cuda and jaxlib and _may_hold_gpu_code(scene, jaxlib):
        message = "{subject} has no plugin beside it, and it is not known whether this build holds the ROCm code itself"
        scene.add("cpu-jax", jaxlib, message, others=present, severity=Severity.UNKNOWN)
    else:
        severity = Severity.WARNING if (beside_rocm_torch or not asked) and not wants_rocm else Severity.ERROR
        kind = "is set up for CUDA" if wants_cuda else "has no ROCm plugin beside it"
        rule = "cuda-build" if wants_cuda else "cpu-jax"
        scene.add(
            rule, first, f"{{subject}} {kind}, so it runs on the CPU", others=[*present, *cuda], severity=severity
        )


def _may_hold_gpu_code(scene: Scene, jaxlib: Profile) -> bool:
    """Before the plugins, a ROCm jaxlib was one wheel, and a site's own build of it need carry no label."""
    own_build = jaxlib.foreign or (jaxlib.build is None and bool(jaxlib.version and jaxlib.version.is_prerelease))
    return bool(own_build and jaxlib.version and predates_plugins(scene.matrix, jaxlib.name, jaxlib.version))


def _check_extras(scene: Scene, profile: Profile) -> None:
    offered = profile.row.extras if profile.row else None
    for extra in sorted(profile.dist.extras):
        if offered is not None and "rocm" in extra and extra not in offered:
            message = f"{{subject}} has no extra {extra!r}: pip warns, installs no plugin for it, and exits with 0"
            severity = Severity.NOTE if scene.jax_backend else Severity.ERROR
            scene.add("extra-missing", profile, message, severity=severity, evidence=evidence_of(profile))


def _check_torch(scene: Scene, closed: bool) -> None:
    torch = scene.one_in(Role.TORCH)
    for profile in scene.all_in(Role.TORCH, Role.TORCHVISION, Role.TORCHAUDIO, Role.TRITON):
        if profile.runtime in _NOT_ROCM:
            _report_not_rocm(scene, profile, torch)
    if torch is None:
        return
    if torch.runtime is Runtime.UNKNOWN and not (torch.version and torch.version.local):
        libraries = [p for p in scene.all_in(Role.CUDA) if p.name.startswith(("nvidia-cudnn", "nvidia-cublas"))]
        if any(not library.dist.via or torch.name in library.dist.via for library in libraries):
            scene.add("cuda-build", torch, f"{{subject}} comes with {libraries[0].name}, so it is a CUDA build")
    if torch.runtime is Runtime.SDK:
        _check_sdk_is_whole(scene, torch, closed)
    own = own_triton(scene, torch)
    if own and torch.uses_rocm and not scene.one_in(Role.TRITON) and (closed or not own.applies(scene.target)):
        message = "{subject} has no Triton beside it, so torch.compile cannot make GPU kernels"
        scene.add("no-triton", torch, message, others=[own.name])


def _report_not_rocm(scene: Scene, profile: Profile, torch: Profile | None) -> None:
    severity = Severity.ERROR
    torch_is_rocm = torch is not None and torch.uses_rocm
    if torch and torch is not profile and torch.runtime is Runtime.UNKNOWN:
        severity = Severity.WARNING  # built from source beside it, a companion has no label either
    elif scene.jax_backend and not torch_is_rocm and profile.role is not Role.TRITON:
        # JAX projects often take torch only for its data loaders.
        if profile.runtime is Runtime.CPU:
            severity = Severity.NOTE
        elif not (torch or profile).dist.requested:
            severity = Severity.WARNING
    elif profile.role is Role.TRITON and torch and not torch_is_rocm:
        return  # it comes and goes with that torch
    where = ", which outranks the ROCm index's" if profile.dist.pooled and profile.runtime is Runtime.CUDA else ""
    rule = "cuda-build" if profile.runtime is Runtime.CUDA else "cpu-build"
    message = f"{{subject}}: {_NOT_ROCM[profile.runtime]}{where}"
    others = [torch] if torch_is_rocm else []
    scene.add(rule, profile, message, others=others, severity=severity, evidence=evidence_of(profile))


def _check_sdk_is_whole(scene: Scene, torch: Profile, closed: bool) -> None:
    if scene.left_out(Role.SDK):
        return
    # In an open file, only an extra would bring the kernels from an index that serves every GPU.
    from_file = torch.dist.location and (torch.dist.index or torch.dist.url)
    needs_extra = from_file and torch.origin and torch.origin.source.device_extras
    if closed and not scene.sdk:
        message = "{subject} takes its libraries from the rocm package, which is absent"
        scene.add("half-a-set", torch, message, others=["rocm"])
    elif not scene.sdk_kernels and (torch.build if closed else needs_extra):
        extra = f"device-{scene.target.gfx[0] if scene.target.gfx else 'all'}"
        message = "{subject} has no GPU's package of the SDK beside it: it imports, and its kernels fail"
        scene.add(
            "half-a-set", torch, message, others=scene.sdk, fix=f"ask for torch[{extra}]", evidence=evidence_of(torch)
        )
