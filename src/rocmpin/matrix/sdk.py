"""What the matrix states about an sdist that it authorises, so that resolving it runs none of its code."""

from __future__ import annotations

from rocmpin.matrix.lookup import Matrix
from rocmpin.model import Distribution
from rocmpin.releases import Release
from rocmpin.target import Target


def stated_requirements(matrix: Matrix, dist: Distribution, target: Target) -> tuple[str, ...]:
    package = matrix.package(dist.name)
    family = _family_folder(matrix, dist)
    filled = (
        template.replace("{version}", str(dist.version)).replace("{-family}", f"-{family}" if family else "")
        for template in (package.sdist_requires if package else ())
    )
    gpus = () if family else _gpus(matrix, dist, target)
    return tuple(text.replace("{gfx}", gfx) for text in filled for gfx in (gpus if "{gfx}" in text else ("",)))


def build_variables(matrix: Matrix, dist: Distribution, target: Target) -> dict[str, str]:
    """What to set while building it. Left alone, it would look for a GPU on the machine that builds."""
    package = matrix.package(dist.name)
    family = _family_folder(matrix, dist) or next(iter(_gpus(matrix, dist, target)), "")
    return {
        name: value.replace("{family}", family) for name, value in (package.sdist_variables if package else {}).items()
    }


def _family_folder(matrix: Matrix, dist: Distribution) -> str:
    origin = matrix.locate(dist.index or dist.url or "")
    return origin.channel if origin and "{family}" in origin.source.url else ""


def _gpus(matrix: Matrix, dist: Distribution, target: Target) -> tuple[str, ...]:
    series = matrix.series.get(Release(dist.version.release[:2])) if dist.version else None
    return tuple(dict.fromkeys((*target.gfx, *(series.gpus if series and series.gpus else matrix.gpus))))
