"""Read an artifact's metadata in the cheapest way: from the cache, a PEP 658 file, ranges or the whole wheel."""

from __future__ import annotations

import hashlib
import logging
import re
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, cast

from packaging.version import Version

from rocmpin.errors import NetworkError
from rocmpin.index.artifacts import ArtifactStore
from rocmpin.matrix import public
from rocmpin.network.download import LocalFile
from rocmpin.network.transport import FatalError, describe_status, read_body
from rocmpin.network.workers import Workers
from rocmpin.resolve.catalog import Artifact
from rocmpin.target import Target
from rocmpin.urls import as_literal
from rocmpin.wheels import BadWheel, CoreMetadata, open_wheel, parse_metadata, read_dist_info

if TYPE_CHECKING:
    import httpx

logger = logging.getLogger(__name__)


class MetadataReader:
    """Reads the core metadata of wheels and sdists, each at most once in a run."""

    def __init__(self, store: ArtifactStore, workers: Workers, build: Callable[[Artifact, Target], LocalFile]) -> None:
        self._build = build
        self._store = store
        self._downloader = store.downloader
        self._transport = store.downloader.transport
        self._cache = store.downloader.cache
        self._workers = workers

    def read(self, artifact: Artifact, target: Target) -> CoreMetadata:
        """Return an artifact's metadata. An sdist is built to get it."""
        return self._workers.once(("metadata", artifact.url), partial(self._load, artifact, target))

    def peek(self, wheel: Artifact) -> CoreMetadata:
        """Return a wheel's metadata by range requests if possible, even if it has no hash.

        This is for a wheel that is not going to be hashed or installed, so that downloading it would be a waste.
        """
        return self._workers.once(("peek", wheel.url), partial(self._peek, wheel))

    def _peek(self, wheel: Artifact) -> CoreMetadata:
        try:
            data = None if self._transport.offline else self._read_by_ranges(wheel, "METADATA")
            return _parse_for(wheel, data or _read_from(self._whole_wheel(wheel), "METADATA"))
        except BadWheel as error:
            raise NetworkError(wheel.url, str(error)) from None

    def read_dist_info(self, artifact: Artifact, target: Target, filename: str) -> bytes:
        """Return one file of the wheel's .dist-info directory.

        It is read by range requests unless the wheel must be downloaded anyway, to learn its hash.
        """
        if not artifact.is_wheel:
            return _read_from(self._build(artifact, target).path, filename)
        data = self._read_by_ranges(artifact, filename) if artifact.sha256 else None
        return _read_from(self._whole_wheel(artifact), filename) if data is None else data

    def _read_by_ranges(self, wheel: Artifact, filename: str) -> bytes | None:
        """Read a .dist-info file by range requests. Return None if the wheel is better read whole."""
        if self._downloader.is_local_or_cached(wheel):
            return None
        from rocmpin.network.lazy_wheel import RangesUnsupported, RemoteFile

        try:
            with open_wheel(cast(IO[bytes], RemoteFile(self._transport, wheel.url, wheel.size))) as archive:
                return read_dist_info(archive, filename)
        except (RangesUnsupported, BadWheel):
            return None  # a download is verified against its hash, so it will tell whose fault this is

    def check_wheel(self, artifact: Artifact, path: Path, resolved_with: CoreMetadata | None) -> CoreMetadata:
        """Return the wheel's metadata, or raise unless it is the release and the requirements that were resolved."""
        try:
            own = _parse_for(artifact, _read_from(path, "METADATA"))
        except BadWheel as error:
            raise NetworkError(artifact.url, str(error)) from None
        if resolved_with is None or _comparable_requirements(resolved_with) == _comparable_requirements(own):
            return own
        if artifact.sha256:
            self._cache.write("metadata", artifact.sha256, own)
        hint = "run the command again: the wheel's own metadata is now in the cache"
        raise NetworkError(artifact.url, "the index's metadata disagrees with the wheel's own", hint=hint)

    def _load(self, artifact: Artifact, target: Target) -> CoreMetadata:
        key = _cache_key(artifact)
        if key and (stored := self._cache.read("metadata", key)):
            logger.debug("cache hit: metadata of %s", artifact.filename)
            return stored_metadata(stored)
        logger.debug("cache miss: metadata of %s", artifact.filename)
        try:
            data = self._metadata_file(artifact) or self.read_dist_info(artifact, target, "METADATA")
            metadata = _parse_for(artifact, data)
        except BadWheel as error:
            raise NetworkError(artifact.url, str(error)) from None
        if key:
            self._cache.write("metadata", key, metadata)
        return metadata

    def _metadata_file(self, artifact: Artifact) -> bytes | None:
        """Download the wheel's PEP 658 metadata file, if the index has one and it is worth asking for."""
        if artifact.metadata is None or not artifact.is_wheel:
            return None
        if self._transport.offline or self._downloader.local_source(artifact):
            return None
        path, mark, query = artifact.url.partition("?")
        return self._transport.get(f"{path}.metadata{mark}{query}", partial(_verified_body, artifact.metadata), dict)

    def _whole_wheel(self, wheel: Artifact) -> Path:
        """Return the wheel's path. A local one is not verified here: hashing gigabytes can wait until it is chosen."""
        local = self._downloader.local_source(wheel)
        return local if local and local.is_file() else self._store.file(wheel).path


def _read_from(wheel: Path, filename: str) -> bytes:
    with open_wheel(wheel) as archive:
        return read_dist_info(archive, filename)


def stored_metadata(stored: Sequence[Any]) -> CoreMetadata:
    """Return metadata from the list of its fields that the cache holds."""
    name, version, requires, extras, requires_python, *_ = stored
    return CoreMetadata(name, version, tuple(map(as_literal, requires)), tuple(extras), requires_python)


def _cache_key(artifact: Artifact) -> str | None:
    """Return a hash that determines the metadata. An sdist has none, since its metadata depends on the build."""
    if not artifact.is_wheel:
        return None
    return artifact.sha256 or artifact.metadata


def _verified_body(sha256: str, response: httpx.Response) -> bytes | None:
    """Return the body of a metadata file, verified against its hash, or None if it is missing."""
    if response.status_code in (403, 404):
        return None  # promised but missing, as on mirrors that copy only the wheels
    if response.status_code != 200:
        raise FatalError(describe_status(response))
    data = read_body(response)
    if sha256 and hashlib.sha256(data).hexdigest() != sha256:
        raise FatalError("wrong hash: it is not the metadata file that the index describes")
    return data


def _parse_for(artifact: Artifact, data: bytes) -> CoreMetadata:
    """Parse an artifact's metadata. Raises `BadWheel` if it is that of another release."""
    metadata = parse_metadata(data)
    try:
        # Some builders put the label in the file's name only, or in the metadata only.
        same_release = public(Version(metadata.version)) == public(artifact.version)
    except ValueError:
        same_release = False
    if metadata.name != artifact.name or not same_release:
        raise BadWheel(f"its metadata says that it is {metadata.name} {metadata.version}")
    return metadata


def _comparable_requirements(metadata: CoreMetadata) -> set[str]:
    """Return the requirements in a comparable form, without the spaces, brackets and quotes that indexes rewrite."""
    return {re.sub(r"[\s()'\"]", "", text) for text in (*metadata.requires, metadata.requires_python)}
