"""Do the members of a set belong together?"""

from __future__ import annotations

from packaging.version import Version

from rocmpin.matrix import Build, Profile, Role, Runtime, public
from rocmpin.model import Requirement, Severity, join_words
from rocmpin.rules.scene import Scene, evidence_of

_EXCLUSIVE = (Role.JAXLIB, Role.PLUGIN, Role.PJRT, Role.TRITON)


def check_agreement(scene: Scene) -> None:
    for role in _EXCLUSIVE:
        _check_rivals(scene, role)
    jax, jaxlib, torch = scene.one_in(Role.JAX), scene.one_in(Role.JAXLIB), scene.one_in(Role.TORCH)
    if jax and jaxlib:
        _check_jax_and_jaxlib(scene, jax, jaxlib)
    plugins, pjrts = scene.all_in(Role.PLUGIN), scene.all_in(Role.PJRT)
    for plugin in plugins or pjrts:
        if jaxlib:
            _check_plugin_and_jaxlib(scene, plugin, jaxlib)
    if len(plugins) == len(pjrts) == 1:
        _check_plugin_and_pjrt(scene, plugins[0], pjrts[0])
    if torch:
        for companion in scene.all_in(Role.TORCHVISION, Role.TORCHAUDIO):
            _check_companion_version(scene, companion, torch)
            _check_companion_rocm(scene, companion, torch)
        for triton in scene.all_in(Role.TRITON):
            _check_triton(scene, triton, torch)


def _check_rivals(scene: Scene, role: Role) -> None:
    rivals = list({profile.name: profile for profile in scene.all_in(role)}.values())
    if len(rivals) < 2:
        return
    first, *rest = sorted(rivals, key=lambda profile: profile.dist.implied)
    # A file that names no source may be a freeze of an environment from which the implied one was removed.
    doubtful = any(rival.dist.implied and not first.dist.index for rival in rest)
    severity = Severity.WARNING if doubtful else Severity.ERROR
    if role in (Role.PLUGIN, Role.PJRT):
        message = f"{{subject}} and {join_words(rest)} register the same device, and only one of them can"
        scene.add("two-plugins", first, message, others=rest, severity=severity)
    else:
        message = f"{{subject}} and {join_words(rest)} install the same folder, {role}/, and overwrite each other"
        scene.add("same-folder", first, message, others=rest, severity=severity)


def _listed_together(scene: Scene, first: Profile, second: Profile) -> bool:
    """Whether a set, or one row of builds, shows that the two releases work together."""
    assert first.version and second.version
    groups = [row.members for row in scene.matrix.sets]
    if first.origin is None or not first.origin.source.complete:
        groups += [build.row.packages for build in scene.matrix.builds(first.name)]
    else:
        groups += [build.row.packages for build in scene.matrix.builds(first.name, first.version)]
    return any(
        all(p.version and p.name in group and group[p.name].release == p.version.release for p in (first, second))
        for group in groups
    )


def _stated_need(scene: Scene, profile: Profile, name: str) -> tuple[Requirement, Build] | None:
    """What the upstream release of a package requires of another, however it was built."""
    assert profile.version
    for build in scene.matrix.builds(profile.name, public(profile.version)):
        for need in map(Requirement.parse, (*build.requires, *build.row.enforces.get(build.name, ()))):
            if need.name == name and need.marker is None:
                return need, build
    return None


def _check_jax_and_jaxlib(scene: Scene, jax: Profile, jaxlib: Profile) -> None:
    if not (jax.version and jaxlib.version and jaxlib.name == "jaxlib"):
        return
    # jax compares the leading numbers only, so a development build counts as its release.
    release = Version(".".join(map(str, jaxlib.version.release)))
    stated = _stated_need(scene, jax, jaxlib.name)
    if stated and not stated[0].allows(release):
        message = f"{{subject}} requires {stated[0]}, not {jaxlib}"
        scene.add("jaxlib-skew", jax, message, others=[jaxlib], evidence=[stated[1].row.evidence])
    elif not stated and release.release[:3] > jax.version.release[:3]:
        scene.add("jaxlib-skew", jax, f"{{subject}} refuses to start with the newer {jaxlib}", others=[jaxlib])
    elif not stated and release.release[:3] < jax.version.release[:3]:
        message = f"it is not known whether {{subject}} accepts the older {jaxlib}"
        scene.add("jaxlib-skew", jax, message, others=[jaxlib], severity=Severity.UNKNOWN)


def _check_plugin_and_jaxlib(scene: Scene, plugin: Profile, jaxlib: Profile) -> None:
    if not (plugin.version and jaxlib.version):
        return
    if plugin.version.release != jaxlib.version.release and not _listed_together(scene, plugin, jaxlib):
        origin = f" (which {join_words(jaxlib.dist.via)} would bring)" if jaxlib.dist.implied else ""
        message = f"{{subject}} was built for jaxlib {plugin.version.base_version}, not for {jaxlib}{origin}"
        scene.add("plugin-skew", plugin, message, others=[jaxlib, scene.one_in(Role.JAX)])


def _check_plugin_and_pjrt(scene: Scene, plugin: Profile, pjrt: Profile) -> None:
    if not (plugin.version and pjrt.version):
        return
    stated = [Requirement.parse(text) for text in plugin.requires]
    evidence = evidence_of(plugin) if stated else []
    if plugin.name.rpartition("-")[0] != pjrt.name.rpartition("-")[0] or plugin.version.release != pjrt.version.release:
        scene.add("pjrt-skew", plugin, f"{{subject}} and {pjrt} are halves of different plugins", others=[pjrt])
    elif unmet := [need for need in stated if need.name == pjrt.name and not need.allows(pjrt.version)]:
        scene.add("pjrt-skew", plugin, f"{{subject}} requires {unmet[0]}, not {pjrt}", others=[pjrt], evidence=evidence)
    elif plugin.version.local != pjrt.version.local and not any(need.pin == pjrt.version for need in stated):
        message = f"{{subject}} and {pjrt} come from different builds"
        scene.add("pjrt-skew", plugin, message, others=[pjrt], severity=Severity.WARNING)


def _check_companion_version(scene: Scene, companion: Profile, torch: Profile) -> None:
    if not (companion.version and torch.version) or companion.version.is_prerelease or torch.version.is_prerelease:
        return
    stated = _stated_need(scene, companion, torch.name)
    if not stated or stated[0].allows(public(torch.version)) or _listed_together(scene, companion, torch):
        return
    need, build = stated
    # Vendors rebuild a companion for each patch release of torch without changing its number.
    rebuilt = companion.version.local and not (companion.origin and companion.origin.source.complete)
    if rebuilt and need.pin and need.pin.release[:2] == torch.version.release[:2]:
        return
    message = f"{{subject}} goes with {need}, not with {torch}"
    scene.add("companion-skew", companion, message, others=[torch], evidence=[build.row.evidence])


def _check_companion_rocm(scene: Scene, companion: Profile, torch: Profile) -> None:
    if companion.built_for and torch.built_for and companion.built_for.series != torch.built_for.series:
        message = f"{{subject}} was built for ROCm {companion.built_for}, and {torch} for {torch.built_for}"
        severity = Severity.WARNING if companion.hip == torch.hip else Severity.ERROR
        scene.add("companion-skew", companion, message, others=[torch], severity=severity)


def _check_triton(scene: Scene, triton: Profile, torch: Profile) -> None:
    if not (triton.version and torch.version) or torch.runtime in (Runtime.CUDA, Runtime.CPU):
        return
    own = own_triton(scene, torch)
    if own and not torch.version.is_prerelease and not _is_release_of(own, triton.version):
        message = f"{torch} was built for Triton {own.pin.base_version if own.pin else own.specifier}, not {{subject}}"
        scene.add("triton-skew", triton, message, others=[torch], evidence=evidence_of(torch))
    elif triton.runtime is Runtime.FOLLOWS and triton.built_for and torch.hip not in (None, triton.hip):
        scene.add("triton-skew", triton, f"{{subject}} was built for another HIP than {torch}", others=[torch])


def own_triton(scene: Scene, torch: Profile) -> Requirement | None:
    needs = map(Requirement.parse, torch.kin.requires if torch.kin else ())
    return next((need for need in needs if scene.matrix.role(need.name) is Role.TRITON), None)


def _is_release_of(need: Requirement, version: Version) -> bool:
    """Labels and patch numbers differ between builders of one Triton, so only the series is compared."""
    return need.pin.release[:2] == version.release[:2] if need.pin else need.allows(Version(version.base_version))
