"""An override sets aside minimum versions too, and those are seldom idle: the package may not even import."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from rocmpin.matrix import Matrix
from rocmpin.model import Distribution, Finding
from rocmpin.reasons.translation import BelowMinimum
from rocmpin.resolve.metadata import MetadataReader
from rocmpin.rules import finding_for


def unmet_minimums(matrix: Matrix, reader: MetadataReader, dists: Sequence[Distribution]) -> Iterator[Finding]:
    """Only where a framework is one of the two. Between other packages, an override is the user's own affair."""
    chosen = {dist.name: dist for dist in dists}
    for dist in dists:
        for requirement in reader.before_overrides(dist):
            given = chosen.get(requirement.name)
            if given is None or given.version is None or not requirement.is_minimum:
                continue
            if not requirement.allows(given.version) and (matrix.family(dist.name) or matrix.family(given.name)):
                reason = BelowMinimum(dist.name, requirement, given.version)
                yield finding_for(matrix, "below-minimum", reason, subject=str(dist), packages=[dist.name, given.name])
