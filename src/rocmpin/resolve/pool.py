"""The candidates of one search: one object for each build, and replacements for those that an index does not have."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache, cached_property
from typing import TYPE_CHECKING

from rocmpin.matrix import Matrix, Origin, PairedBy, Part
from rocmpin.model import Distribution, Finding, Requirement, Severity
from rocmpin.reasons.notes import TakenFromIndex
from rocmpin.resolve.catalog import Artifact, Catalog
from rocmpin.resolve.files import FileFinder, combined_specifier
from rocmpin.resolve.graph import Key, KeyKind, PackageCandidate
from rocmpin.resolve.request import Request
from rocmpin.resolve.sets import BuildSet, check_part
from rocmpin.resolve.state import SearchState
from rocmpin.rules import errors_in, finding_for

if TYPE_CHECKING:
    from rocmpin.resolve.unlisted_sets import PartnerFinder


_EVIDENCE = "measured: the index's listing and the files' metadata"


class CandidatePool:
    """Makes and remembers the candidates of one search, wherever they come from."""

    def __init__(self, matrix: Matrix, catalog: Catalog, request: Request, state: SearchState) -> None:
        self.matrix, self.catalog, self.request, self.state = matrix, catalog, request, state
        self.files = FileFinder(matrix, catalog, request, state.cutoffs)
        self._candidates: dict[Hashable, PackageCandidate] = {}
        self._listed: dict[tuple[str | None, str], PackageCandidate] = {}
        self._asked = set(request.requested)

    def check(self, dists: Sequence[Distribution]) -> list[Finding]:
        """The findings that hold against these distributions whatever else this search takes."""
        return check_part(self.matrix, self.request, dists, self.state.facts.absent)

    def candidate(self, dist: Distribution, artifact: Artifact | None = None) -> PackageCandidate:
        """Return the one object for a build, and give it this file if it has none."""
        present = dist is self.request.installed.get(dist.name) or dist is self.request.locked.get(dist.name)
        identity = (dist.name, str(dist.version), dist.index, dist.url, dist.tree, present)
        if identity not in self._candidates:
            key = Key(KeyKind.PACKAGE, self.matrix.slot(dist.name))
            self._candidates[identity] = PackageCandidate(key, dist, present=present)
        candidate = self._candidates[identity]
        if artifact:
            # Two dependencies may give one URL with different hashes, and both count.
            file = candidate.artifact or self._with_expected_hashes(artifact)
            candidate.artifact = file.verified_against(artifact.stated)
        return candidate

    def _with_expected_hashes(self, file: Artifact) -> Artifact:
        return file.verified_against(self.request.expected_hashes(file.name))

    def from_file(self, file: Artifact) -> PackageCandidate:
        return self.candidate(file.distribution, file)

    def _from_listing(self, file: Artifact) -> PackageCandidate:
        """The candidate for a listed file, remembered because a search that backtracks meets it many times."""
        place = (file.index, file.url)
        if place not in self._listed:
            self._listed[place] = self.from_file(file)
        return self._listed[place]

    def from_index(
        self, name: str, requirements: Sequence[Requirement], origin: Origin | None
    ) -> Iterator[PackageCandidate]:
        """Yield the installed copy if it may be kept, and then the index's matching files, best first."""
        installed = self.request.installed.get(name)
        if installed and _is_within(installed, requirements):
            if self.request.preferred.get(name) is installed and self.is_acceptable_copy(installed, origin):
                yield self.candidate(installed)
            is_users_own = installed.url and not installed.index
            is_tied = origin is not None or self.request.routing.tied_to(name)
            if is_users_own and not is_tied and name not in self._asked:
                return  # a source tree or a file of the user's own, which an index's namesake must not replace
        yield from map(self._from_listing, self.files.matching(name, requirements, origin))

    def is_acceptable_copy(self, installed: Distribution, origin: Origin | None) -> bool:
        """Whether an installed copy has the expected hash, and is from an index that it may come from."""
        if not self.request.expected_hashes(installed.name).confirmed_by(installed.sha256):
            return False
        if origin and origin.url != installed.index:
            return False
        return self.files.is_from_allowed_index(installed)

    def find_file(self, candidate: PackageCandidate) -> bool:
        """Give a build that the matrix names its file, or its installed copy.

        Return False if its source offers none.
        """
        if candidate.artifact or candidate.present:
            return True
        dist = candidate.dist
        if installed := self._installed_copy(dist):
            candidate.dist, candidate.present = installed, True
            return True
        file = self.files.file_of(dist)
        if file is None:
            return False
        candidate.artifact = self._with_expected_hashes(replace(file, sha256=file.sha256 or dist.sha256))
        candidate.dist = candidate.artifact.distribution
        return True

    def _installed_copy(self, dist: Distribution) -> Distribution | None:
        installed = self.request.installed.get(dist.name)
        if installed is None or dist.url or (installed.index, installed.version) != (dist.index, dist.version):
            return None
        return installed if self.is_acceptable_copy(installed, None) else None


def _is_within(dist: Distribution, requirements: Sequence[Requirement]) -> bool:
    return dist.version is not None and combined_specifier(requirements).contains(dist.version, prereleases=True)


class Replacements:
    """Replaces a set's companion, or the other half of its plugin, where the index disagrees with the set's row.

    The index wins. The set keeps its GPU code, and takes the partner from the same origin that fits it by their
    metadata.
    """

    def __init__(self, pool: CandidatePool) -> None:
        self._pool, self._matrix, self._request = pool, pool.matrix, pool.request
        self._found = cache(self._look_up)

    def find(self, build_set: BuildSet, role: str) -> PackageCandidate | None:
        """The set's replacement in this role. None if the listed build will do, or if the index has no other."""
        return self._found(build_set, role) if self._is_replaceable(build_set, role) else None

    def has_one(self, build_set: BuildSet, role: str) -> bool:
        return self.find(build_set, role) is not None

    def is_replacement(self, package: PackageCandidate, build_set: BuildSet) -> bool:
        """Whether the package is one of this set's replacements. No other index than the package's own is asked."""
        role = package.key.name
        return package.dist.index == _index_for(build_set, role) and self.find(build_set, role) is package

    def notes(self, build_set: BuildSet, packages: Iterable[PackageCandidate]) -> Iterator[Finding]:
        """Yield a note for each replacement that an answer newly takes."""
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
        """Whether the role may have a replacement.

        A set that was made of the user's pins, or of an add-on's, is to be had as it is or not at all.
        """
        if build_set.adapted or self._pool.state.stack:
            return False
        anchor_role = self._matrix.role(build_set.anchor.name)
        is_other_half = anchor_role is not None and role == anchor_role.partner_by(PairedBy.SAME_BUILD)
        return is_other_half or any(role == companion.name for companion in build_set.family.roles_of(Part.COMPANION))

    def _look_up(self, build_set: BuildSet, role: str) -> PackageCandidate | None:
        origin = self._matrix.locate(_index_for(build_set, role))
        if origin is None or not origin.has_pages or origin.lacks_directory or self._listed_will_do(build_set, role):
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
    """The index at which the set's row puts the role's build, or else that of the GPU code."""
    return build_set.members.get(role, build_set.anchor).index
