"""HSA_OVERRIDE_GFX_VERSION makes every GPU pass for another. With a node's number at its end, it applies to one."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from rocmpin.doctor.advice import Remedy
from rocmpin.doctor.environment import GFX_OVERRIDE, HostEnvironment, gfx_in
from rocmpin.host.gpus import ROCR_DEVICES, GpuNode, hip_selector, selected_by
from rocmpin.matrix import Runtime, profile_of
from rocmpin.model import Finding, Severity
from rocmpin.reasons.platform import RunsWithOverride
from rocmpin.rules import finding_for

_Needs = Mapping[str, Remedy]
"""By GPU, the override that it needs, as if it were the only one."""


def check_override(host: HostEnvironment) -> Iterator[Finding]:
    for name, value in host.variables.items():
        if name.startswith(GFX_OVERRIDE) and gfx_in(value) is None:
            message = (
                f"{name} is {value[:40]!r}; anything but three numbers, as in 10.3.0, stops the runtime from starting"
            )
            yield finding_for(host.matrix, "gfx-override-wrong", message, severity=Severity.ERROR)
    for gfx in host.target.gfx:
        override = host.override_of(gfx)
        if override and host.passes_for(gfx) != gfx and not _suits(host, gfx, override[1]):
            message = f"{override[0]} makes {gfx} pass for {host.passes_for(gfx)}, which is not known to work"
            yield finding_for(host.matrix, "gfx-override-wrong", message)


def _suits(host: HostEnvironment, gfx: str, value: str) -> bool:
    """Whether the value names this very GPU, or is the usual one for it."""
    gpu = host.matrix.gpus.get(gfx)
    return gfx == gfx_in(value) or (gpu is not None and str(gpu.override) == value)


def remedies(host: HostEnvironment) -> Iterator[Remedy]:
    if any(name.startswith(GFX_OVERRIDE) for name in host.variables):
        return  # the user's choice stands
    needs = {
        finding.reason.gfx: Remedy(GFX_OVERRIDE, str(finding.reason.override), finding.message)
        for finding in reversed(host.findings)
        if isinstance(finding.reason, RunsWithOverride)
    }
    if not needs:
        return
    nodes = selected_by(host.variables.get(ROCR_DEVICES), host.gpus)
    if for_all := _one_for_all(host, needs, [*host.target.gfx, *(node.gfx for node in nodes)]):
        yield for_all
    elif _knows_overrides_by_node(host):
        for node in nodes:
            if node.gfx in needs:
                yield needs[node.gfx]._replace(variable=f"{GFX_OVERRIDE}_{node.number}")
    else:
        yield from _with_the_others_hidden(host, needs, nodes)


def _one_for_all(host: HostEnvironment, needs: _Needs, gpus: Sequence[str]) -> Remedy | None:
    remedy = next(iter(needs.values()))
    return remedy if all(_suits(host, gfx, remedy.value) for gfx in gpus) else None


def _knows_overrides_by_node(host: HostEnvironment) -> bool:
    """Every runtime here must: the host's, and any that a wheel carries."""
    profiles = [profile_of(host.matrix, package.dist) for package in host.governed]
    runtimes = [one.built_for for one in profiles if one.runtime is Runtime.BUNDLED and one.built_for]
    if host.target.rocm and (host.host_linked or not runtimes):
        runtimes.append(host.target.rocm)
    knowing = host.matrix.rules["gfx-override"].rocm
    return bool(runtimes) and knowing is not None and all(release in knowing for release in runtimes)


def _with_the_others_hidden(host: HostEnvironment, needs: _Needs, nodes: Sequence[GpuNode]) -> Iterator[Remedy]:
    """An older runtime overrides every GPU that it shows, so it must not show one that the packages are not for."""
    remedy = _one_for_all(host, needs, host.target.gfx)
    # HIP's own variable counts among the GPUs that are shown, and would then mean others.
    if remedy is None or hip_selector(host.variables) in host.variables:
        return
    yield remedy
    shown = [str(host.gpus.index(node)) for node in nodes if node.gfx in host.target.gfx]
    if shown:
        yield Remedy(ROCR_DEVICES, ",".join(shown), f"this ROCm would apply {GFX_OVERRIDE} to the integrated GPU too")
