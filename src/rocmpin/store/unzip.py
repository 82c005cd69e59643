"""Write a wheel's members to files, on several cores."""

from __future__ import annotations

import hashlib
import os
import threading
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial
from pathlib import Path

from rocmpin.errors import InstallError
from rocmpin.store.contents import Member
from rocmpin.store.linker import usable_cores
from rocmpin.store.members import HUGE, LARGE, ReadAt, blocks_by_zipfile, blocks_of, is_plainly_packed, write_member
from rocmpin.wheels import BadWheel, open_wheel, parse_record, read_dist_info, record_hash


class Unzipper:
    """The threads that unpack all the wheels of a run."""

    def __init__(self) -> None:
        self._pool = ThreadPoolExecutor(usable_cores())
        # A huge library takes longest to unpack, so it must not queue behind the small files of all the others.
        self._pool_for_huge = ThreadPoolExecutor(usable_cores())
        self._stopped = threading.Event()

    def close(self) -> None:
        """Nothing is written once this has returned."""
        self._stopped.set()
        self._pool.shutdown()
        self._pool_for_huge.shutdown()

    def extract(self, wheel: Path, files: Mapping[Member, str], *, trust_record: bool) -> dict[str, str]:
        """Write each member to its path, whose folder must exist. Returns their hashes by name, as RECORD has them.

        With `trust_record`, a large file's hash is taken from the wheel's RECORD, and not computed.
        """
        try:
            stated = _stated_digests(wheel, list(files)) if trust_record else {}
            with open(wheel, "rb") as archive:
                writer = _Writer(wheel, partial(os.pread, archive.fileno()), self._stopped)
                return self._run(writer, files, stated)
        except BadWheel as error:
            raise InstallError(f"{wheel.name} cannot be unpacked: {error}", hint="nothing was changed") from None

    def _run(self, writer: _Writer, files: Mapping[Member, str], stated: Mapping[str, str]) -> dict[str, str]:
        def write(batch: Sequence[Member]) -> dict[str, str]:
            return {member.name: writer.write(member, files[member], stated.get(member.name)) for member in batch}

        tasks = [self._pool_for(batch).submit(write, batch) for batch in _batches(list(files))]
        try:
            return {name: digest for task in tasks for name, digest in task.result().items()}
        finally:
            writer.is_abandoned = True
            wait(tasks)  # they use the archive's descriptor

    def _pool_for(self, batch: Sequence[Member]) -> ThreadPoolExecutor:
        return self._pool_for_huge if any(member.size >= HUGE for member in batch) else self._pool


class _Writer:
    """The members of one wheel. Many threads can use it at once."""

    def __init__(self, wheel: Path, read_at: ReadAt, stopped: threading.Event) -> None:
        self._wheel, self._read_at, self._stopped = wheel, read_at, stopped
        self.is_abandoned = False

    def write(self, member: Member, path: str, digest: str | None) -> str:
        """Returns the file's hash, which is computed unless it is given."""
        self._check_still_wanted()
        hasher = hashlib.sha256()

        def on_block(block: bytes) -> None:
            self._check_still_wanted()
            if digest is None:
                hasher.update(block)

        write_member(member, self._blocks(member), path, on_block)
        return digest or record_hash(hasher.hexdigest())

    def _blocks(self, member: Member) -> Iterator[bytes]:
        return blocks_of(member, self._read_at) if is_plainly_packed(member) else blocks_by_zipfile(member, self._wheel)

    def _check_still_wanted(self) -> None:
        if self.is_abandoned or self._stopped.is_set():
            raise BadWheel("the install was stopped")


def _batches(members: Sequence[Member]) -> list[list[Member]]:
    """Each large file alone, the largest first. Small ones share a thread: more would only fight over the GIL."""
    large = sorted((member for member in members if member.size >= LARGE), key=lambda member: -member.size)
    small = [member for member in members if member.size < LARGE]
    return [small, *([member] for member in large)]


def _stated_digests(wheel: Path, members: Sequence[Member]) -> dict[str, str]:
    """A wrong one does no harm. The file would be taken for damaged, and be unpacked and hashed then."""
    large = [member for member in members if member.size >= LARGE]
    if not large:
        return {}
    try:
        with open_wheel(wheel) as archive:
            record = parse_record(read_dist_info(archive, "RECORD"))
    except BadWheel:
        return {}
    rows = {member.name: record[member.name] for member in large if member.name in record}
    return {name: row.digest for name, row in rows.items() if row.digest.startswith("sha256=")}
