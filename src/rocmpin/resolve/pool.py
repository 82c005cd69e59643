"""The candidates of one search: one object for each build, with its file or its installed copy."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace

from rocmpin.matrix import Matrix, Origin
from rocmpin.model import Distribution, Finding, Requirement
from rocmpin.resolve.catalog import Artifact, Catalog
from rocmpin.resolve.files import FileFinder, combined_specifier
from rocmpin.resolve.graph import Key, Kind, PackageCandidate
from rocmpin.resolve.judging import check_part
from rocmpin.resolve.request import Request
from rocmpin.resolve.state import SearchState


class CandidatePool:
    """Makes and remembers the candidates of one search, wherever they come from."""

    def __init__(self, matrix: Matrix, catalog: Catalog, request: Request, state: SearchState) -> None:
        self.matrix, self.catalog, self.request, self.state = matrix, catalog, request, state
        self.files = FileFinder(matrix, catalog, request, state.holds)
        self._candidates: dict[Hashable, PackageCandidate] = {}
        self._listed: dict[tuple[str | None, str], PackageCandidate] = {}
        self._asked = set(request.requested)

    def check(self, dists: Sequence[Distribution]) -> list[Finding]:
        """The findings that hold against these distributions whatever else this search takes."""
        return check_part(self.matrix, self.request, dists, self.state.facts.absent)

    def candidate(self, dist: Distribution, artifact: Artifact | None = None) -> PackageCandidate:
        """The one object for a build."""
        present = dist is self.request.installed.get(dist.name) or dist is self.request.locked.get(dist.name)
        identity = (dist.name, str(dist.version), dist.index, dist.url, dist.tree, present)
        if identity not in self._candidates:
            key = Key(Kind.PACKAGE, self.matrix.slot(dist.name))
            self._candidates[identity] = PackageCandidate(key, dist, present=present)
        candidate = self._candidates[identity]
        if artifact:
            # Two dependencies may give one address with different hashes, and both count.
            candidate.artifact = (candidate.artifact or self._held_to_request(artifact)).held_to(artifact.stated)
        return candidate

    def _held_to_request(self, file: Artifact) -> Artifact:
        return file.held_to(self.request.stated_hashes(file.name))

    def from_file(self, file: Artifact) -> PackageCandidate:
        return self.candidate(file.distribution, file)

    def _from_listing(self, file: Artifact) -> PackageCandidate:
        """A search that steps back comes by the same files many times."""
        place = (file.index, file.url)
        if place not in self._listed:
            self._listed[place] = self.from_file(file)
        return self._listed[place]

    def from_index(
        self, name: str, requirements: Sequence[Requirement], origin: Origin | None
    ) -> Iterator[PackageCandidate]:
        installed = self.request.installed.get(name)
        if installed and _is_within(installed, requirements):
            if self.request.preferred.get(name) is installed and self.is_acceptable_copy(installed, origin):
                yield self.candidate(installed)
            is_users_own = installed.url and not installed.index
            is_tied = origin is not None or self.request.routing.tied_to(name)
            if is_users_own and not is_tied and name not in self._asked:
                return  # a checkout or a file of the user's own, which an index's namesake must not replace
        yield from map(self._from_listing, self.files.matching(name, requirements, origin))

    def is_acceptable_copy(self, installed: Distribution, origin: Origin | None) -> bool:
        if not self.request.stated_hashes(installed.name).confirmed_by(installed.sha256):
            return False
        if origin and origin.address != installed.index:
            return False
        return self.files.may_stand_for_its_source(installed)

    def find_file(self, candidate: PackageCandidate) -> bool:
        """Give a build that the matrix names its file, or its installed copy. False if its source offers none."""
        if candidate.artifact or candidate.present:
            return True
        dist = candidate.dist
        if installed := self._installed_copy(dist):
            candidate.dist, candidate.present = installed, True
            return True
        file = self.files.file_of(dist)
        if file is None:
            return False
        candidate.artifact = self._held_to_request(replace(file, sha256=file.sha256 or dist.sha256))
        candidate.dist = candidate.artifact.distribution
        return True

    def _installed_copy(self, dist: Distribution) -> Distribution | None:
        installed = self.request.installed.get(dist.name)
        if installed is None or dist.url or (installed.index, installed.version) != (dist.index, dist.version):
            return None
        return installed if self.is_acceptable_copy(installed, None) else None


def _is_within(dist: Distribution, requirements: Sequence[Requirement]) -> bool:
    return dist.version is not None and combined_specifier(requirements).contains(dist.version, prereleases=True)
