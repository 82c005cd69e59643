"""Where a file's installer would look for a package, and what the matrix knows to be there.

A *place* is an address that the file names, reduced to one spelling: `MAIN_INDEX` for pip's own index under any
of its addresses, and a source's address for a lock's `source:` note.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase

from rocmpin.audit.written import as_written
from rocmpin.lockfiles.document import Document
from rocmpin.matrix import Build, Matrix
from rocmpin.matrix.availability import never_listed
from rocmpin.model import MAIN_INDEX, Distribution, Requirement

IsMain = Callable[[str, bool], bool]
"""Whether an address is that of the main index, given whether the version sought there has a label."""


class Indexes:
    """The indexes and listings of one file."""

    def __init__(self, matrix: Matrix, document: Document, is_main: IsMain) -> None:
        self._matrix, self._document, self._is_main = matrix, document, is_main
        self.pool = _pooled_addresses(document)
        """Where any package is looked for, the main index last. Empty if the file names no source."""

    def addresses_for(self, requirement: Requirement) -> Sequence[str]:
        """The index that the file ties the package to, else the pool, else the fallbacks for what the pool lacks."""
        if tied := requirement.index or self._route_for(requirement.name):
            return [tied]
        fallbacks = self._document.fallback_index_urls
        if fallbacks and not any(self.may_hold(place, requirement) for place in self.places(self.pool, requirement)):
            return fallbacks
        return self.pool

    def _route_for(self, name: str) -> str | None:
        for pattern, index in self._document.routes:
            if fnmatchcase(name, pattern.lower()):
                return index
        return None

    def places(self, addresses: Iterable[str], requirement: Requirement) -> list[str]:
        return list(dict.fromkeys(self.place(address, requirement) for address in addresses))

    def place(self, address: str, requirement: Requirement) -> str:
        if origin := self._matrix.locate(address):
            return origin.address if address.startswith("source: ") else address
        # A site's own main index may well hold labelled builds, which pip's default never does.
        is_labelled = bool(requirement.pin and requirement.pin.local)
        return MAIN_INDEX if self._is_main(address, is_labelled) else address

    def first_to_have(self, name: str, places: Iterable[str]) -> str:
        """uv and Poetry stop at the first index that has the project, whether or not it has the version."""
        for place in places:
            if self.may_hold(place, Requirement(name)):
                return place
        return MAIN_INDEX

    def may_hold(self, place: str, requirement: Requirement) -> bool:
        """False only where the matrix is sure that nothing there matches."""
        origin = self._matrix.locate(place)
        return origin is None or not never_listed(self._matrix, origin, as_written(self._matrix, requirement))

    def known_candidates(self, requirement: Requirement, places: Iterable[str]) -> Iterator[Distribution]:
        """The matrix's builds that match, in the order of the places."""
        for place in places:
            origin = self._matrix.locate(place)
            if origin is None:
                continue
            for build in self._matrix.builds(requirement.name):
                if origin.holds(build) and _is_eligible(build, requirement):
                    yield replace(as_written(self._matrix, requirement, place), version=build.version)


def _pooled_addresses(document: Document) -> list[str]:
    addresses = [*document.extra_index_urls, *document.find_links]
    names_a_source = addresses or document.index_url or document.routes
    if names_a_source and not document.no_index:
        addresses.append(document.index_url or MAIN_INDEX)
    return addresses


def _is_eligible(build: Build, requirement: Requirement) -> bool:
    """An installer takes a yanked release or a pre-release only when it is pinned."""
    if not requirement.allows(build.version):
        return False
    return requirement.pin is not None or not (build.row.yanked or build.version.is_prerelease)
