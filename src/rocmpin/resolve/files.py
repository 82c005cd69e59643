"""The files that could meet a requirement, by pip's rules, and the file behind a build that the matrix names."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import reduce
from typing import NamedTuple

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from rocmpin.errors import UsageError
from rocmpin.hashes import Hashes
from rocmpin.matrix import Matrix, Origin, Runtime, profile_of, public
from rocmpin.model import MAIN_INDEX, Distribution, Requirement, SourceTree
from rocmpin.reasons.candidates import ForNewerGlibc, ForOtherPlatform
from rocmpin.resolve.catalog import Artifact, Catalog, Listing
from rocmpin.resolve.request import Request
from rocmpin.resolve.state import LibraryCutoffs
from rocmpin.resolve.versions import versions_matching
from rocmpin.target import Release, Target
from rocmpin.urls import filename_of, parse_filename, split_hash, without_credentials

_MANYLINUX = re.compile(r"manylinux_2_(\d{1,2})_x86_64")


class _ListingKey(NamedTuple):
    """One of the listings that a project is looked for in."""

    name: str
    origin: Origin | None
    tier: int
    """The listing's position among the fallbacks."""


class _Releases(NamedTuple):
    files: Mapping[Version, Artifact]
    """The best file of each version. A yanked one counts only if it is all there is."""
    newest_first: Sequence[Version]


class FileFinder:
    """Chooses among the files of the catalog's listings, for one request."""

    def __init__(
        self, matrix: Matrix, catalog: Catalog, request: Request, cutoffs: LibraryCutoffs | None = None
    ) -> None:
        self._matrix, self._catalog, self._request, self._target = matrix, catalog, request, request.target
        self._cutoffs = cutoffs
        # resolvelib asks the same questions again after each step back.
        self._listings: dict[tuple[str, Origin | None], Listing] = {}
        self._releases_seen: dict[_ListingKey, _Releases] = {}

    def _eligible(self, name: str, listing: Listing) -> list[Artifact]:
        files = list(listing.files)
        if self._matrix.has_fixed_source(name):  # the sdist of a framework is no ROCm build
            files = [file for file in files if not self._request.needs_build_permission(self._matrix, file)]
        if hashes := self._request.expected_hashes(name):
            # A file that its listing cannot rule out is checked when it is fetched.
            return [file for file in files if not hashes.refuted_by(file.sha256)]
        # A CUDA wheel of an add-on would hide the sdist that can be built for ROCm.
        role = self._matrix.role(name)
        return [file for file in files if not self._is_cuda_wheel(file)] or files if role and role.packages else files

    def _is_cuda_wheel(self, file: Artifact) -> bool:
        profile = profile_of(self._matrix, file.distribution)
        return profile.runtime is Runtime.CUDA and profile.verdict is None

    def matching(self, name: str, requirements: Sequence[Requirement], origin: Origin | None) -> Iterator[Artifact]:
        """Yield the best file of each matching release.

        The pin that is to be kept comes first, and then the others in pip's order and by its rules for pre-releases and
        yanks.
        """
        if (name, origin) not in self._listings:
            self._listings[name, origin] = self._catalog.listing(name, self._target, origin)
        for tier, listing in enumerate(self._listings[name, origin].in_turn()):
            yield from self._matching_at(_ListingKey(name, origin, tier), listing, requirements)

    def _matching_at(
        self, key: _ListingKey, listing: Listing, requirements: Sequence[Requirement]
    ) -> Iterator[Artifact]:
        specifier = combined_specifier(requirements)
        releases, newest_first = self._releases(key, listing)
        earlier = self._request.preferred.get(key.name)
        kept = releases.get(earlier.version) if earlier and earlier.version else None
        if kept and specifier.contains(kept.version, prereleases=True) and not self._is_for_others(kept, listing):
            yield kept
        # Every step is lazy, as the first file is mostly all that is wanted.
        versions = versions_matching(newest_first, specifier, pre=self._request.pre)
        files = _without_yanked(map(releases.__getitem__, versions), requirements)
        if not self._request.may_build(self._matrix, key.name):
            files = _wheels_first(files, listing)
        if self._cutoffs:
            matching = map(releases.__getitem__, versions_matching(newest_first, specifier, pre=self._request.pre))
            files = iter(self._cutoffs.ordered(key.name, list(files), matching))
        if earlier and earlier.version and key.name in self._request.followed:
            files = iter(_nearest_first(list(files), earlier.version))
        yield from files

    def _is_for_others(self, file: Artifact, listing: Listing) -> bool:
        """Whether a pin is an sdist here only because it was locked on another Python, for which it has wheels."""
        return self._request.needs_build_permission(self._matrix, file) and has_wheels_for_others(listing, file.version)

    def _releases(self, key: _ListingKey, listing: Listing) -> _Releases:
        if key not in self._releases_seen:
            best: dict[Version, Artifact] = {}
            for file in self._eligible(key.name, listing):
                if best.setdefault(file.version, file).yanked is not None and file.yanked is None:
                    best[file.version] = file
                if best[file.version].uploaded is None and file.uploaded:
                    # A copy in a local directory has no date, and is as old as its release all the same.
                    best[file.version] = replace(best[file.version], uploaded=file.uploaded)
            self._releases_seen[key] = _Releases(best, list(best))
        return self._releases_seen[key]

    def is_from_allowed_index(self, installed: Distribution) -> bool:
        """Whether an installed copy can be taken to be from an index that its package may come from.

        If not, it stays only if it proves to be the chosen file.
        """
        routing = self._request.routing
        if tied := routing.tied_to(installed.name):
            return installed.index != MAIN_INDEX and _comparable_url(installed.index or "") in map(
                _comparable_url, tied
            )
        is_users_own = installed.url and not installed.index
        if is_users_own or self._matrix.has_fixed_source(installed.name) or not self._request.names_own_indexes:
            return True
        return not any(self._catalog.listing(installed.name, self._target, None).files_in_turn())

    def file_of(self, dist: Distribution) -> Artifact | None:
        """The file of a build that is known by its name, version and source. None if that source has none."""
        if dist.url:
            return file_at(dist.name, dist.url)
        origin = self._matrix.locate(dist.index)
        if supplied := self._supplied_file(dist, origin):
            return supplied
        if origin and origin.source.kind == "files" and not self._request.routing.tied_to(dist.name):
            return self._fixed_file(dist, origin)
        listing = self._catalog.listing(dist.name, self._target, origin)
        if self._takes_any_label(dist):
            return self._best(dist.name, listing, lambda version: dist.version in (version, public(version)))
        return self._best(dist.name, listing, lambda version: version == dist.version)

    def _supplied_file(self, dist: Distribution, origin: Origin | None) -> Artifact | None:
        """The build's file in a --find-links directory.

        A label names a build wherever the file lies, and so does the main index's lack of one.
        """
        assert dist.version
        if not (dist.version.local or (origin and origin.source.is_main)):
            return None
        supplied = self._catalog.supplied(dist.name, self._target)
        return self._best(dist.name, supplied, lambda version: version == dist.version)

    def _takes_any_label(self, dist: Distribution) -> bool:
        """Whether it is a pin such as `torch==2.9.9`, which means whichever label the ROCm index gives that release."""
        family = self._matrix.family(dist.name)
        return family is not None and not family.has_plugins and profile_of(self._matrix, dist).build is None

    def _best(self, name: str, listing: Listing, matches: Callable[[Version], bool]) -> Artifact | None:
        files = []
        for tier in listing.in_turn():
            files += [file for file in self._eligible(name, tier) if matches(file.version)]
            for file in files:
                if file.yanked is None:
                    return file
        takes_yanked = name in self._request.preferred or _has_pin(self._request.lines_on(name))
        return files[0] if files and takes_yanked else None

    def _fixed_file(self, dist: Distribution, origin: Origin) -> Artifact | None:
        """The file of a build whose source has no index pages, at the URL that the matrix gives."""
        build = profile_of(self._matrix, dist).build
        url = self._matrix.fixed_url(build, self._target.python) if build else None
        if build is None or url is None or self._target.wheel_rank(url) is None:
            return None
        return Artifact(dist.name, build.version, filename_of(url), url, origin.url)

    def prefetch(self, dist: Distribution) -> None:
        origin = self._matrix.locate(dist.index)
        if not dist.url and not (origin and origin.source.kind == "files"):
            self._catalog.expect(Requirement.pinning(dist.name, dist.version), self._target, origin)


def file_at(name: str, url_with_hash: str) -> Artifact:
    """The file that a requirement gives by its URL."""
    url, sha256 = split_hash(url_with_hash)
    filename = filename_of(url)
    parsed = parse_filename(filename)
    if SourceTree.at(url):
        raise UsageError(
            f"{name} @ {url}: a framework's own packages are not built from a directory or a checkout",
            hint="build a wheel with `pip wheel --no-deps`, and name that",
        )
    if parsed is None:
        raise UsageError(
            f"{name} @ {url}: only a wheel or an sdist can be pinned by hash",
            hint="unpack it and name the directory, or give its git+ URL",
        )
    found_name, version = parsed
    if found_name != name:
        raise UsageError(f"{name} @ {url}: the file's name says that it is {found_name}")
    return Artifact(name, version, filename, url, sha256=sha256, stated=Hashes.in_url(url_with_hash))


def combined_specifier(requirements: Sequence[Requirement]) -> SpecifierSet:
    return reduce(SpecifierSet.__and__, (requirement.specifier for requirement in requirements))


def _comparable_url(index: str) -> str:
    return without_credentials(index).rstrip("/")


def _without_yanked(files: Iterable[Artifact], requirements: Sequence[Requirement]) -> Iterator[Artifact]:
    """Yield the files that are not yanked. Yanked ones are taken only for a pin that nothing else meets."""
    yanked, are_all_yanked = [], True
    for file in files:
        if file.yanked is None:
            are_all_yanked = False
            yield file
        else:
            yanked.append(file)
    if are_all_yanked and _has_pin(requirements):
        yield from yanked


def _nearest_first(files: Sequence[Artifact], pin: Version) -> list[Artifact]:
    """Put first the last wheel of each series from the pin's own on. The other pins were tried with none later."""
    later = [file for file in files if file.is_wheel and file.version > pin]
    last_of_series = {file.version.release[:2]: file for file in sorted(later, key=lambda file: file.version)}
    return list(dict.fromkeys([*last_of_series.values(), *files]))


def _has_pin(requirements: Sequence[Requirement]) -> bool:
    return any(requirement.pin for requirement in requirements)


# Sdists that the user has not allowed


def _wheels_first(files: Iterator[Artifact], listing: Listing) -> Iterator[Artifact]:
    """Place the sdists that may not be built among the wheels. `files` are the best of each release, newest first.

    An sdist stays ahead of the newest wheel unless that wheel is a fair stand-in. One that is older is never taken.

    Such sdists are candidates all the same. Leaving them out would lead to an old wheel, or to an old release of the
    package that needs them, without a word. An answer that holds some is refused, and so names them all at once.
    """
    newer: list[Artifact] = []
    for file in files:
        if file.is_wheel:
            yield from (sdist for sdist in newer if not _stands_in(file, sdist, listing))
            yield file
            yield from (older for older in files if older.is_wheel)
            return
        newer.append(file)
    yield from newer


def _stands_in(wheel: Artifact, sdist: Artifact, listing: Listing) -> bool:
    is_same_series = wheel.version.release[:2] == sdist.version.release[:2]
    return is_same_series or has_wheels_for_others(listing, sdist.version)


def has_wheels_for_others(listing: Listing, version: Version) -> bool:
    """Whether the release has wheels for other machines of the target's platform.

    If it has only those, it was not made for this one, and seldom compiles on it.
    """
    wheels = (parse_filename(name) for name in listing.skipped if "manylinux" in name or "win_" in name)
    return any(wheel and wheel[1] == version for wheel in wheels)


# Wheels that need a newer glibc


def for_newer_glibc(
    listing: Listing, target: Target, is_wanted: Callable[[Version], bool]
) -> tuple[Version, ForNewerGlibc] | None:
    """Find a wanted release that only the target's glibc keeps from having a wheel.

    The result is the newest release that has a wheel for the oldest such glibc, with that glibc as a reason.
    """
    wheels = [(version, glibc) for version, glibc in _wheels_out_of_reach(listing, target) if is_wanted(version)]
    if not wheels:
        return None
    oldest = min(glibc for _, glibc in wheels)
    return max(version for version, glibc in wheels if glibc == oldest), ForNewerGlibc(oldest, target.glibc)


def _wheels_out_of_reach(listing: Listing, target: Target) -> Iterator[tuple[Version, Release]]:
    """Each wheel that the target could install if it had the glibc in that wheel's tag."""
    with_glibc: dict[Release, Target] = {}  # a target works out its tags once
    for filename, why in listing.skipped.items():
        minors = _MANYLINUX.findall(filename)
        if minors and isinstance(why, ForOtherPlatform):
            glibc = Release((2, min(map(int, minors))))
            newer = with_glibc.setdefault(glibc, replace(target, glibc=glibc))
            if newer.wheel_rank(filename) is not None and (parsed := parse_filename(filename)):
                yield parsed[1], glibc
