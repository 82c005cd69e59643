"""Replace a set's companion, or the other half of its plugin, where the index disagrees with the set's row.

The index wins. The set keeps its GPU code, and takes the partner from the same place that fits it by their metadata.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import cache, cached_property
from typing import TYPE_CHECKING

from rocmpin.matrix import PairedBy, Part
from rocmpin.model import Distribution, Finding, Severity
from rocmpin.reasons.sets import TakenFromIndex
from rocmpin.resolve.catalog import Artifact
from rocmpin.resolve.graph import PackageCandidate
from rocmpin.resolve.pool import CandidatePool
from rocmpin.resolve.sets import BuildSet
from rocmpin.rules import errors_in, finding_for

if TYPE_CHECKING:
    from rocmpin.resolve.unlisted_sets import PartnerFinder

_EVIDENCE = "measured: the index's listing and the files' metadata"


class Replacements:
    def __init__(self, pool: CandidatePool) -> None:
        self._pool, self._matrix, self._request = pool, pool.matrix, pool.request
        self._found = cache(self._look_up)

    def find(self, build_set: BuildSet, role: str) -> PackageCandidate | None:
        """The set's replacement in this role. None if the listed build will do, or if the index has no other."""
        return self._found(build_set, role) if self._is_replaceable(build_set, role) else None

    def has_one(self, build_set: BuildSet, role: str) -> bool:
        return self.find(build_set, role) is not None

    def is_replacement(self, package: PackageCandidate, build_set: BuildSet) -> bool:
        """Whether the package is one of this set's. No other index than the package's own is asked."""
        role = package.key.name
        return package.dist.index == _index_for(build_set, role) and self.find(build_set, role) is package

    def notes(self, build_set: BuildSet, packages: Iterable[PackageCandidate]) -> Iterator[Finding]:
        """One for each replacement that an answer newly takes."""
        for package in packages:
            listed = build_set.members.get(package.key.name)
            is_listed = listed is not None and self._pool.candidate(listed) is package
            if is_listed or package.present or not self.is_replacement(package, build_set):
                continue
            is_absent = listed is not None and not self._pool.find_file(self._pool.candidate(listed))
            yield finding_for(
                self._matrix,
                "not-on-index" if is_absent else "build-unknown",
                TakenFromIndex(build_set.anchor, package.dist.index, listed, is_absent),
                subject=str(package.dist),
                packages=[package.dist.name, build_set.anchor.name],
                severity=Severity.NOTE,
                evidence=[_EVIDENCE],
            )

    def _is_replaceable(self, build_set: BuildSet, role: str) -> bool:
        """A set that was made of the user's pins, or of an add-on's, is to be had as it is or not at all."""
        if build_set.adapted or self._pool.state.stack:
            return False
        anchor_role = self._matrix.role(build_set.anchor.name)
        is_other_half = anchor_role is not None and role == anchor_role.partner_by(PairedBy.SAME_BUILD)
        return is_other_half or any(role == one.name for one in build_set.family.roles_of(Part.COMPANION))

    def _look_up(self, build_set: BuildSet, role: str) -> PackageCandidate | None:
        origin = self._matrix.locate(_index_for(build_set, role))
        if origin is None or not origin.has_pages or origin.lacks_folder or self._listed_will_do(build_set, role):
            return None
        anchor = self._pool.files.file_of(build_set.anchor)
        if anchor is None:
            return None
        for file in self._partners.fitting(self._matrix.roles[role], anchor, origin):
            if not self._breaks_a_rule(build_set, role, file):
                return self._pool.candidate(Distribution(file.name, file.version, file.index))
        return None

    def _listed_will_do(self, build_set: BuildSet, role: str) -> bool:
        if role not in build_set.members:
            return False
        listed = self._pool.candidate(build_set.members[role])
        if not self._pool.find_file(listed):
            return False
        if listed.artifact is None or self._matrix.roles[role].part is not Part.COMPANION:
            return True
        return not self._partners.rules_out(listed.artifact, build_set.anchor)

    def _breaks_a_rule(self, build_set: BuildSet, role: str, file: Artifact) -> bool:
        """Whether an audit, which reads no metadata, would turn the pair down."""
        others = [member for member in build_set.required if self._matrix.slot(member.name) != role]
        return bool(errors_in(self._pool.check([*others, file.distribution])))

    @cached_property
    def _partners(self) -> PartnerFinder:
        from rocmpin.resolve.unlisted_sets import PartnerFinder  # most runs have no use for that module

        return PartnerFinder(self._matrix, self._pool.catalog, self._request)


def _index_for(build_set: BuildSet, role: str) -> str | None:
    """Where the set's row puts the role's build, or else where the GPU code is."""
    return build_set.members.get(role, build_set.anchor).index
