"""When a framework's release came out: by the matrix, or else by the index."""

from __future__ import annotations

import datetime
from collections.abc import Iterable
from functools import cached_property

from packaging.version import Version

from rocmpin.errors import RocmpinError
from rocmpin.matrix import Matrix, public
from rocmpin.resolve.catalog import Artifact, Catalog
from rocmpin.resolve.eras import Era
from rocmpin.target import Target


class FrameworkDates:
    def __init__(self, matrix: Matrix, catalog: Catalog, target: Target, name: str, version: Version) -> None:
        self._catalog, self._target, self._name = catalog, target, name
        self._version = public(version)  # a ROCm build is as old as the release that it was made from
        self._builds = matrix.builds(name)

    def era(self, window_days: int) -> Era | None:
        """None if it is the newest release there is, or if its date is not known."""
        known = [*(build.version for build in self._builds), *(file.version for file in self._files)]
        if all(public(other) <= self._version for other in known):
            return None
        listed = [build.row.released for build in self._builds if build.version == self._version]
        released = next(filter(None, listed), self._day_on_the_index)
        if released is None:
            return None
        days = min(window_days, (datetime.date.max - released).days)
        return Era(released, released + datetime.timedelta(days=days))

    def are_a_mirrors(self, era: Era, files: Iterable[Artifact]) -> bool:
        """Some mirrors date a file by when they copied it. By such dates, a library's very first release would win."""
        copied = self._day_on_the_index
        return copied is not None and copied > era.end and all(map(era.is_before, files))

    @cached_property
    def _day_on_the_index(self) -> datetime.date | None:
        return min((file.day for file in self._files if file.version == self._version and file.day), default=None)

    @cached_property
    def _files(self) -> list[Artifact]:
        try:
            files = self._catalog.listing(self._name, self._target, None).files
        except RocmpinError:
            return []  # the answer did not need this page
        return [file for file in files if not file.version.is_prerelease]
