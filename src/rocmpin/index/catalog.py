"""The resolver's catalog, over real indexes."""

from __future__ import annotations

import datetime
import hashlib
import re
import sys
from collections.abc import Iterable, Sequence
from functools import lru_cache, partial
from typing import IO, TYPE_CHECKING, cast

from packaging.version import InvalidVersion, Version

from rocmpin.addresses import parse_filename
from rocmpin.errors import NetworkError
from rocmpin.index.client import PageClient
from rocmpin.index.downloads import Downloader, LocalFile
from rocmpin.index.pages import Link
from rocmpin.index.remotezip import NoRanges, RemoteFile
from rocmpin.index.sources import Sources
from rocmpin.index.transport import Fatal, Transport, read_body, status_of
from rocmpin.index.workers import Workers
from rocmpin.matrix import Matrix, Origin, public
from rocmpin.matrix.sdk import build_variables
from rocmpin.model import MAIN_INDEX, Distribution, Requirement
from rocmpin.progress import Progress
from rocmpin.resolve.catalog import Artifact, Listing, Metadata
from rocmpin.target import Target
from rocmpin.wheels import BadWheel, CoreMetadata, open_wheel, parse_metadata, read_dist_info

if TYPE_CHECKING:
    import httpx

_Place = tuple[str, bool, tuple[int, ...]]  # an address, whether it is a flat listing, and what means "absent" there


class IndexCatalog:
    def __init__(
        self, matrix: Matrix, sources: Sources, transport: Transport, progress: Progress, *, refresh: bool = False
    ) -> None:
        self.matrix, self.sources, self.transport, self.progress = matrix, sources, transport, progress
        self.cache = sources.cache
        self.pages = PageClient(transport, self.cache, progress, refresh=refresh)
        self.downloader = Downloader(transport, self.cache, progress)
        self.pip_command = [sys.executable, "-m", "pip"]
        """How to run pip for a build; an install points it at its own interpreter."""
        self._workers = Workers()
        self._expected: set[object] = set()
        self._resolved_with: dict[str, CoreMetadata] = {}
        transport.on_request = self._workers.wake

    def close(self) -> None:
        self._workers.stop()
        self.transport.close()
        self.downloader.close()

    def listing(self, name: str, target: Target, origin: Origin | None) -> Listing:
        return self._listing(name, target, tuple(self._places(origin)))

    def supplied(self, name: str, target: Target) -> Listing:
        return self._listing(name, target, tuple((url, True, ()) for url in self._named_listings()))

    def _named_listings(self) -> Sequence[str]:
        return self.sources.find_links[: len(set(self.sources.options.find_links))]

    def _places(self, origin: Origin | None) -> Iterable[_Place]:
        sources = self.sources
        if origin is None or sources.no_index:
            indexes = [] if sources.no_index else [MAIN_INDEX, *sources.extra]
            return [*((url, False, (404,)) for url in indexes), *((url, True, ()) for url in sources.find_links)]
        return [(origin.address, origin.source.kind == "listing", origin.source.absent)]

    def _listing(self, name: str, target: Target, places: tuple[_Place, ...]) -> Listing:
        key = (name, target.python, target.glibc, target.free_threaded, places)
        return self._workers.once(key, lambda: self._select(name, target, places))

    def links(self, name: str, origin: Origin) -> list[Link]:
        """All that a source lists for a project, whatever the Python."""
        return [link for place in self._places(origin) for link in self._page(name, place)[1]]

    def _page(self, name: str, place: _Place) -> tuple[str, list[Link]]:
        address, flat, absent = place
        base = self.transport.credentials.take_from(self.sources.main if address == MAIN_INDEX else address)
        url = base if flat else f"{base.rstrip('/')}/{name}/"
        links = self._workers.once(url, partial(self.pages.links, url, None if flat else name, absent))
        return address if address == MAIN_INDEX else base, links

    def _select(self, name: str, target: Target, places: tuple[_Place, ...]) -> Listing:
        ranked, passed_over = [], {}
        no_wheel = f"has no wheel for Python {target.python.series} on this platform"
        for order, place in enumerate(places):
            (index, links), flat = self._page(name, place), place[1]
            for link in links:
                rank = target.wheel_rank(link.filename) if link.filename.endswith(".whl") else sys.maxsize
                if rank is None and not flat:
                    passed_over[link.filename] = no_wheel
                    continue
                parsed = parse_filename(link.filename)
                if parsed is None or parsed[0] != name or rank is None:
                    continue
                if reason := self._objection(link, target, index):
                    passed_over[link.filename] = reason
                    continue
                file = Artifact(
                    name, parsed[1], link.filename, link.url, index, link.sha256, link.size, link.yanked, link.metadata
                )
                ranked.append(((parsed[1], -rank, _build_number(link.filename), -order), file))
        ranked.sort(key=lambda entry: entry[0], reverse=True)
        return Listing(tuple(file for _, file in ranked), passed_over)

    def _objection(self, link: Link, target: Target, index: str) -> str:
        if link.requires_python and not target.accepts(link.requires_python):
            return f"requires Python {link.requires_python}"
        limit = self.sources.options.exclude_newer
        if limit is None:
            return ""
        uploaded = _moment(link.uploaded) if link.uploaded else None
        if uploaded is None:
            place = "the main index" if index == MAIN_INDEX else index
            self._workers.once(
                ("undated", index),
                lambda: self.progress.warn(f"{place} does not date its files, so --exclude-newer lets them through"),
            )
        return "was uploaded after the date of --exclude-newer" if uploaded and uploaded >= limit else ""

    def expect(self, need: Requirement, target: Target, origin: Origin | None, *, depth: int = 1) -> None:
        key = (need.name, need.specifier, origin and origin.address, target.python, depth)
        if key not in self._expected and not self.transport.offline:
            self._expected.add(key)
            self._workers.guess(lambda: self._fetch_ahead(need, target, origin, depth))

    def _fetch_ahead(self, need: Requirement, target: Target, origin: Origin | None, depth: int) -> None:
        if origin and any(need.allows(file.version) for file in self.supplied(need.name, target).files):
            return
        best: dict[Version, Artifact] = {}
        for file in self.listing(need.name, target, origin).files:
            if len(best) == depth:
                break
            if file.is_wheel and file.yanked is None and not file.version.is_prerelease and need.allows(file.version):
                best.setdefault(file.version, file)
        for file in best.values():
            if depth == 1:
                self._core_metadata(file, target)
            elif (
                file.metadata is not None or (file.size or sys.maxsize) < 1 << 25
            ):  # else it might mean a long download
                self._workers.guess(partial(self._core_metadata, file, target))

    def metadata(self, artifact: Artifact, target: Target) -> Metadata:
        core = self._resolved_with[artifact.url] = self._core_metadata(artifact, target)
        return Metadata(core.requires, frozenset(core.extras), core.requires_python)

    def _core_metadata(self, artifact: Artifact, target: Target) -> CoreMetadata:
        return self._workers.once(("metadata", artifact.url), lambda: self._load_metadata(artifact, target))

    def _load_metadata(self, artifact: Artifact, target: Target) -> CoreMetadata:
        key = artifact.sha256 or artifact.metadata if artifact.is_wheel else None
        if key and (known := self.cache.read("metadata", key)):
            return CoreMetadata(known[0], known[1], tuple(known[2]), tuple(known[3]), known[4])
        try:
            data = self._metadata_file(artifact) or self.read_dist_info(artifact, target, "METADATA")
            core = parse_metadata(data)
            _check_identity(artifact, core)
        except BadWheel as error:
            raise NetworkError(artifact.url, str(error)) from None
        if key:
            self.cache.write("metadata", key, core)
        return core

    def _metadata_file(self, artifact: Artifact) -> bytes | None:
        if (
            artifact.metadata is None
            or not artifact.is_wheel
            or self.transport.offline
            or self.downloader.local_source(artifact)
        ):
            return None

        def consume(response: httpx.Response) -> bytes | None:
            if response.status_code in (403, 404):
                return None  # promised but missing, as on mirrors that copy only the wheels
            if response.status_code != 200:
                raise Fatal(status_of(response))
            data = read_body(response)
            if artifact.metadata and hashlib.sha256(data).hexdigest() != artifact.metadata:
                raise Fatal("wrong hash: it is not the metadata file that the index describes")
            return data

        path, mark, query = artifact.url.partition("?")
        return self.transport.get(f"{path}.metadata{mark}{query}", consume, dict)

    def read_dist_info(self, artifact: Artifact, target: Target, filename: str) -> bytes:
        """By ranges if the wheel need not be downloaded anyway, as it must be to learn its hash."""
        if artifact.is_wheel and artifact.sha256 and not self.downloader.is_at_hand(artifact):
            try:
                with open_wheel(cast(IO[bytes], RemoteFile(self.transport, artifact.url, artifact.size))) as archive:
                    return read_dist_info(archive, filename)
            except (NoRanges, BadWheel):
                pass  # the download is hashed, so it will tell whose fault this is
        local = self.downloader.local_source(artifact) if artifact.is_wheel else None
        with open_wheel(local if local and local.is_file() else self.wheel(artifact, target).path) as archive:
            return read_dist_info(archive, filename)

    def file(self, artifact: Artifact) -> LocalFile:
        return self._workers.once(("file", artifact.url), lambda: self.downloader.fetch(artifact))

    def sha256(self, artifact: Artifact) -> str:
        return artifact.sha256 or self.file(artifact).sha256

    def wheel(self, artifact: Artifact, target: Target) -> LocalFile:
        """The wheel on disk: downloaded, or built from an sdist."""
        if artifact.is_wheel:
            return self.file(artifact)
        return self._workers.once(("built", artifact.url), lambda: self._build(artifact, target))

    def _build(self, artifact: Artifact, target: Target) -> LocalFile:
        from rocmpin.index.sdists import build_wheel

        sdist, sources = self.file(artifact), self.sources
        self.progress.say(f"Building {artifact.filename}")
        dist = Distribution(artifact.name, artifact.version, artifact.index, artifact.url)
        variables = build_variables(self.matrix, dist, target) | {"PIP_FIND_LINKS": " ".join(sources.find_links)}
        if sources.no_index or self.transport.offline:
            variables["PIP_NO_INDEX"] = "1"
        else:
            variables["PIP_INDEX_URL"] = self.transport.mirrors.actual(sources.main)
            variables["PIP_EXTRA_INDEX_URL"] = " ".join(sources.extra)
        return build_wheel(sdist, target, self.pip_command, variables, [self.cache, self.downloader.scratch()])

    def verified_wheel(self, artifact: Artifact, target: Target) -> LocalFile:
        """As `wheel`, and held against the metadata that the plan was made from, which no hash covered."""
        wheel = self.wheel(artifact, target)
        try:
            with open_wheel(wheel.path) as archive:
                own = parse_metadata(read_dist_info(archive, "METADATA"))
            _check_identity(artifact, own)
        except BadWheel as error:
            raise NetworkError(artifact.url, str(error)) from None
        used = self._resolved_with.get(artifact.url)
        if used and _requirements(used) != _requirements(own):
            if artifact.sha256:
                self.cache.write("metadata", artifact.sha256, own)
            hint = "run the command again: the wheel's own metadata is now in the cache"
            raise NetworkError(artifact.url, "the index's metadata disagrees with the wheel's own", hint=hint)
        return wheel


def _requirements(core: CoreMetadata) -> set[str]:
    return {re.sub(r"[\s()'\"]", "", text) for text in (*core.requires, core.requires_python)}


def _check_identity(artifact: Artifact, core: CoreMetadata) -> None:
    try:
        # Some builders put the label in the file's name only, or in the metadata only.
        same_release = public(Version(core.version)) == public(artifact.version)
    except InvalidVersion:
        same_release = False
    if core.name != artifact.name or not same_release:
        raise BadWheel(f"its metadata says that it is {core.name} {core.version}")


def _build_number(filename: str) -> int:
    found = re.match(r"\d{1,18}", filename.split("-")[2]) if filename.count("-") == 5 else None
    return int(found[0]) if found else -1


@lru_cache(maxsize=1024)
def _moment(text: str) -> datetime.datetime | None:
    try:
        moment = datetime.datetime.fromisoformat(re.sub(r"\.\d+", "", text).replace("Z", "+00:00"))
    except ValueError:
        return None
    return moment if moment.tzinfo else moment.replace(tzinfo=datetime.timezone.utc)
