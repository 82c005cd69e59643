"""What to do under WSL about a build that `doctor` would fail, said before it is downloaded."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from rocmpin.matrix import Matrix, Part, Runtime, profile_of
from rocmpin.model import Distribution, Finding, Severity
from rocmpin.rules import finding_for


def remarks_on_wsl(matrix: Matrix, added: Sequence[Distribution]) -> Iterator[Finding]:
    for dist in added:
        family = matrix.family(dist.name)
        is_loaded_first = family and family.preloads_runtime and matrix.part(dist.name) is Part.CORE
        if is_loaded_first and profile_of(matrix, dist).runtime is Runtime.BUNDLED:
            message = f"this is WSL, and {dist} bundles an HSA runtime that cannot reach the GPU there"
            yield finding_for(matrix, "wsl-runtime", message, packages=[dist.name], severity=Severity.WARNING)
