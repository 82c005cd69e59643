"""Read an artifact's metadata in the cheapest way: from the cache, a PEP 658 file, ranges or the whole wheel."""

from __future__ import annotations

import hashlib
import logging
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from packaging.version import Version

from rocmpin.errors import NetworkError
from rocmpin.index.artifacts import ArtifactStore
from rocmpin.index.wheel_reader import WheelReader, extract_from
from rocmpin.matrix import public
from rocmpin.network.download import LocalFile
from rocmpin.network.transport import FatalError, describe_status, read_body
from rocmpin.network.workers import Workers
from rocmpin.resolve.catalog import Artifact
from rocmpin.target import Target
from rocmpin.urls import as_literal
from rocmpin.wheels import BadWheel, CoreMetadata, parse_metadata, read_dist_info

if TYPE_CHECKING:
    from zipfile import ZipFile

    import httpx

logger = logging.getLogger(__name__)


class MetadataReader:
    """Reads the core metadata of wheels and sdists, each at most once in a run."""

    def __init__(
        self,
        store: ArtifactStore,
        wheels: WheelReader,
        workers: Workers,
        build: Callable[[Artifact, Target], LocalFile],
    ) -> None:
        self._build = build
        self._store = store
        self._wheels = wheels
        self._downloader = store.downloader
        self._transport = store.downloader.transport
        self._cache = store.downloader.cache
        self._workers = workers

    def read(self, artifact: Artifact, target: Target) -> CoreMetadata:
        """Return an artifact's metadata. An sdist is built to get it."""
        if artifact.is_wheel:
            return self.of_wheel(artifact)
        return self._workers.once(
            ("metadata", artifact.url), lambda: _own_metadata(artifact, self._build(artifact, target).path)
        )

    def of_wheel(self, wheel: Artifact) -> CoreMetadata:
        """Return a wheel's metadata. The wheel is downloaded only if there is no other way."""
        return self.peek(wheel) or self._workers.once(("metadata", wheel.url), partial(self._from_download, wheel))

    def peek(self, wheel: Artifact) -> CoreMetadata | None:
        """Return a wheel's metadata, or None if only downloading the wheel would tell."""
        return self._workers.once(("peek", wheel.url), partial(self._peek, wheel))

    def read_dist_info(self, artifact: Artifact, target: Target, filename: str) -> bytes:
        """Return one file of the wheel's .dist-info directory. Downloading the wheel is the last resort."""
        extract = partial(read_dist_info, filename=filename)
        if not artifact.is_wheel:
            return extract_from(self._build(artifact, target).path, extract)
        # The cache holds JSON, and Latin-1 turns any bytes into text and back.
        text = self._wheels.read(artifact, filename, lambda archive: extract(archive).decode("latin-1"))
        return extract_from(self._download(artifact), extract) if text is None else text.encode("latin-1")

    def check_wheel(self, artifact: Artifact, path: Path, resolved_with: CoreMetadata | None) -> CoreMetadata:
        """Return the wheel's metadata, or raise unless it is the release and the requirements that were resolved."""
        own = _own_metadata(artifact, path)
        if resolved_with is None or _comparable_requirements(resolved_with) == _comparable_requirements(own):
            return own
        self._remember(artifact, own)
        hint = "run the command again: the wheel's own metadata is now in the cache" if _cache_key(artifact) else ""
        raise NetworkError(artifact.url, "the index's metadata disagrees with the wheel's own", hint=hint)

    def _peek(self, wheel: Artifact) -> CoreMetadata | None:
        key = _cache_key(wheel)
        if key and (stored := self._cache.read("metadata", key)):
            logger.debug("cache hit: metadata of %s", wheel.filename)
            return stored_metadata(stored)
        logger.debug("cache miss: metadata of %s", wheel.filename)
        with _as_network_error(wheel):
            data = self._metadata_file(wheel)
            fields = parse_metadata(data) if data else self._wheels.read(wheel, "metadata", _metadata_in)
            return self._remember(wheel, _checked(wheel, stored_metadata(fields))) if fields else None

    def _from_download(self, wheel: Artifact) -> CoreMetadata:
        return self._remember(wheel, _own_metadata(wheel, self._download(wheel)))

    def _download(self, wheel: Artifact) -> Path:
        why = "Downloading whole wheels to read their metadata, as their server gives no part of a file"
        return self._store.file(wheel, why).path

    def _remember(self, artifact: Artifact, metadata: CoreMetadata) -> CoreMetadata:
        if key := _cache_key(artifact):
            self._cache.write("metadata", key, metadata)
        return metadata

    def _metadata_file(self, artifact: Artifact) -> bytes | None:
        """Download the wheel's PEP 658 metadata file, if the index has one and it is worth asking for."""
        if artifact.metadata is None:
            return None
        if self._transport.offline or self._downloader.local_source(artifact):
            return None
        path, mark, query = artifact.url.partition("?")
        return self._transport.get(f"{path}.metadata{mark}{query}", partial(_verified_body, artifact.metadata), dict)


@contextmanager
def _as_network_error(artifact: Artifact) -> Iterator[None]:
    """Report a malformed wheel as a fault of the URL that it came from."""
    try:
        yield
    except BadWheel as error:
        raise NetworkError(artifact.url, str(error)) from None


def _own_metadata(artifact: Artifact, wheel: Path) -> CoreMetadata:
    """Return the metadata in the wheel that was downloaded or built for an artifact."""
    with _as_network_error(artifact):
        return _checked(artifact, extract_from(wheel, _metadata_in))


def _metadata_in(archive: ZipFile) -> CoreMetadata:
    return parse_metadata(read_dist_info(archive, "METADATA"))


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


def _checked(artifact: Artifact, metadata: CoreMetadata) -> CoreMetadata:
    """Return the metadata, or raise `BadWheel` if it is that of another release."""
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
