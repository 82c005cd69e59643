"""HSA_OVERRIDE_GFX_VERSION makes every GPU pass for another, whose code a wheel does have."""

from __future__ import annotations

from collections.abc import Iterator

from rocmpin.doctor.advice import Remedy
from rocmpin.doctor.environment import GFX_OVERRIDE, HostEnvironment
from rocmpin.model import Finding, Severity
from rocmpin.releases import Release
from rocmpin.rules import finding_for


def check_override(host: HostEnvironment) -> Iterator[Finding]:
    value = host.variables.get(GFX_OVERRIDE)
    if value is None:
        return
    if host.overridden_gfx is None:
        message = (
            f"{GFX_OVERRIDE} is {value[:40]!r}; "
            "anything but three numbers, as in 10.3.0, stops the runtime from starting"
        )
        yield finding_for(host.matrix, "gfx-override-wrong", message, severity=Severity.ERROR)
        return
    for gfx in host.target.gfx:
        if gfx != host.overridden_gfx and not _is_usual_for(host, gfx, value):
            message = f"{GFX_OVERRIDE} makes {gfx} pass for {host.overridden_gfx}, which is not known to work"
            yield finding_for(host.matrix, "gfx-override-wrong", message)


def _is_usual_for(host: HostEnvironment, gfx: str, value: str) -> bool:
    gpu = host.matrix.gpus.get(gfx)
    return gpu is not None and str(gpu.override) == value


def remedies(host: HostEnvironment) -> Iterator[Remedy]:
    # With a node's number at its end, the variable applies to that GPU alone. The user's choice stands either way.
    if any(name.startswith(GFX_OVERRIDE) for name in host.variables):
        return
    needing = [finding for finding in host.findings if finding.rule == "gfx-override"]
    if needing and (override := _override_for_all_gpus(host)):
        yield Remedy(GFX_OVERRIDE, str(override), needing[0].message)


def _override_for_all_gpus(host: HostEnvironment) -> Release | None:
    """It applies to every GPU, so they must be of one generation and want the same value."""
    gpus = [host.matrix.gpus[gfx] for gfx in host.target.gfx if gfx in host.matrix.gpus]
    overrides = {gpu.override for gpu in gpus if gpu.override}
    generations = {gpu.generic for gpu in gpus}
    return overrides.pop() if len(overrides) == len(generations) == 1 else None
