"""Read a small part of a wheel without downloading it, and remember what was read."""

from __future__ import annotations

from collections.abc import Callable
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
            with open_wheel(local) as archive:
                return extract(archive)
        key = f"{subject} of {wheel.sha256}" if wheel.sha256 else self._downloader.key_by_url(subject, wheel)
        stored = self._cache.read("metadata", key)
        known = _Answer(*stored) if stored else None
        if known and (wheel.sha256 or self._transport.offline):
            return cast(T, known.value)
        if wheel.sha256:
            answer = self._from_cached_copy(wheel, extract) or self._by_ranges(wheel, extract, None)
        else:
            answer = self._by_ranges(wheel, extract, known) or self._from_cached_copy(wheel, extract)
        if answer and answer is not known:
            self._cache.write("metadata", key, answer)
        return cast(T, answer.value) if answer else None

    def _from_cached_copy(self, wheel: Artifact, extract: Callable[[ZipFile], object]) -> _Answer | None:
        copy = self._downloader.last_copy(wheel)
        if copy is None:
            return None
        with open_wheel(copy.path) as archive:
            return _Answer(extract(archive))

    def _by_ranges(
        self, wheel: Artifact, extract: Callable[[ZipFile], object], known: _Answer | None
    ) -> _Answer | None:
        """Read the wheel on its server. `known` itself is returned if the file is the one that it was read from."""
        if self._transport.offline:
            return None
        from rocmpin.network.lazy_wheel import RangesUnsupported, RemoteFile, Unchanged

        try:
            remote = RemoteFile(self._transport, wheel.url, wheel.size, known.validator if known else None)
            with open_wheel(cast(IO[bytes], remote)) as archive:
                return _Answer(extract(archive), remote.validator)
        except Unchanged:
            return known
        except (RangesUnsupported, BadWheel):
            return None  # a download is verified against its hash, so it will tell whose fault this is


class _Answer(NamedTuple):
    """What was read from a wheel. The cache stores the fields in this order."""

    value: Any
    validator: str | None = None
    """The ETag or date of the file that it was read from."""
