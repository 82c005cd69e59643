"""What the matrix states about an sdist that it authorises, so that resolving it runs none of its code."""

from __future__ import annotations

from rocmpin.matrix.lookup import Matrix
from rocmpin.model import Distribution
from rocmpin.releases import Release
from rocmpin.target import Target

DEVICE_EXTRA = "device-"
"""Followed by a GPU, this names the extra that brings the kernels for it."""
ALL_DEVICES = f"{DEVICE_EXTRA}all"
OWN_DEVICE = "device"
"""The SDK's extra for the GPU of the machine that builds it."""


def stated_requirements(matrix: Matrix, dist: Distribution, target: Target) -> tuple[str, ...]:
    """The package row's templates, filled in. One that has `{gfx}` stands once for each GPU."""
    package = matrix.package(dist.name)
    if package is None:
        return ()
    folder = _gpu_family_folder(matrix, dist)
    # An index for one GPU family has its kernels in the libraries, and no package for each GPU.
    suffix, gpus = (f"-{folder}", ()) if folder else ("", _gpus(matrix, dist, target))
    requirements = []
    for template in package.sdist_requires:
        text = template.replace("{version}", str(dist.version)).replace("{-family}", suffix)
        requirements += [text.replace("{gfx}", gfx) for gfx in gpus] if "{gfx}" in text else [text]
    return tuple(requirements)


def build_variables(matrix: Matrix, dist: Distribution, target: Target) -> dict[str, str]:
    """What to set while building it. Left alone, it would look for a GPU on the machine that builds."""
    package = matrix.package(dist.name)
    if package is None:
        return {}
    family = _gpu_family_folder(matrix, dist) or next(iter(_gpus(matrix, dist, target)), "")
    return {name: value.replace("{family}", family) for name, value in package.sdist_variables.items()}


def _gpu_family_folder(matrix: Matrix, dist: Distribution) -> str:
    origin = matrix.locate(dist.index or dist.url)
    return origin.channel if origin and origin.source.is_by_gpu_family else ""


def _gpus(matrix: Matrix, dist: Distribution, target: Target) -> tuple[str, ...]:
    """The target's GPUs, then those that this release of the SDK is known to serve, or else all."""
    series = matrix.series.get(Release(dist.version.release[:2])) if dist.version else None
    served = series.gpus if series and series.gpus else matrix.gpus
    return tuple(dict.fromkeys((*target.gfx, *served)))
