"""Read a small part of a wheel without downloading it, and remember what was read."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, NamedTuple, TypeVar, cast

from rocmpin.network.download import Downloader
from rocmpin.resolve.catalog import Artifact
from rocmpin.wheels import BadWheel, open_wheel

if TYPE_CHECKING:
    from zipfile import ZipFile

T = TypeVar("T")


class WheelReader:
    """Reads from wheels where they are: in a directory, in the cache, or on a server that answers range requests."""

    def __init__(self, downloader: Downloader) -> None:
        self._downloader = downloader
        self._transport = downloader.transport
        self._cache = downloader.cache

    def read(self, wheel: Artifact, subject: str, extract: Callable[[ZipFile], T]) -> T | None:
        """Return what `extract` finds in the wheel, or None if only a download would tell.

        The answer must be fit for JSON. It is cached under `subject` and the wheel's hash. With no hash it is cached
        under the URL, and holds for as long as the server says that the file is the same.
        """
        if local := self._downloader.local_source(wheel):
            # It is not verified here: hashing gigabytes can wait until it is chosen.
            return extract_from(local, extract) if local.is_file() else None
        key = f"{subject} of {wheel.sha256}" if wheel.sha256 else self._downloader.key_by_url(subject, wheel)
        fields = self._cache.read("metadata", key)
        stored = _Answer(*fields) if fields else None
        if self._transport.offline and not wheel.sha256:
            answer = self._from_cached_copy(wheel, extract) or stored  # the copy is what would be installed
        else:
            answer = stored or self._from_cached_copy(wheel, extract)
        if not self._transport.offline and not (answer and wheel.sha256):
            answer = self._by_ranges(wheel, extract, answer)
        if answer and answer is not stored:
            self._cache.write("metadata", key, answer)
        return cast(T, answer.value) if answer else None

    def _from_cached_copy(self, wheel: Artifact, extract: Callable[[ZipFile], object]) -> _Answer | None:
        copy, validator = self._downloader.last_copy(wheel)
        return _Answer(extract_from(copy.path, extract), validator) if copy else None

    def _by_ranges(
        self, wheel: Artifact, extract: Callable[[ZipFile], object], known: _Answer | None
    ) -> _Answer | None:
        """Read the wheel on its server. `known` itself is returned if the file is the one that it was read from."""
        from rocmpin.network.lazy_wheel import RangesUnsupported, RemoteFile, Unchanged

        try:
            remote = RemoteFile(self._transport, wheel.url, wheel.size, known.validator if known else None)
            return _Answer(extract_from(cast(IO[bytes], remote), extract), remote.validator)
        except Unchanged:
            return known
        except (RangesUnsupported, BadWheel):
            return None  # a download is verified against its hash, so it will tell whose fault this is


def extract_from(wheel: Path | IO[bytes], extract: Callable[[ZipFile], T]) -> T:
    """Open a wheel, and return what `extract` finds in it. Raises `BadWheel`."""
    with open_wheel(wheel) as archive:
        return extract(archive)


class _Answer(NamedTuple):
    """What was read from a wheel. The cache stores the fields in this order."""

    value: Any
    validator: str | None
    """The ETag or date of the file that it was read from."""
