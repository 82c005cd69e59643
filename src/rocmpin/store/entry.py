"""A directory of files in the store, with a manifest that says what each must be.

An environment that has a hard link to a file can change it, and the cache can be cleared at any moment. So nothing
here is taken on trust or under a lock: each file is checked as it is handed out, and the caller makes up for any that
is missing or damaged.
"""

from __future__ import annotations

import contextlib
import errno
import logging
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from rocmpin.errors import InstallError
from rocmpin.files import Stamp, has_added_attributes, sha256_of, this_boot, trusted_before
from rocmpin.network.cache import discard, read_checked, write_checked
from rocmpin.network.workers import in_parallel
from rocmpin.store.linker import Linker, make_directories_for, usable_cores
from rocmpin.wheels import record_hash

logger = logging.getLogger(__name__)

_NEVER = -1
"""A ctime that no file has."""


class Placement(NamedTuple):
    """Where an environment wants one of an entry's files."""

    name: str
    destination: str
    is_private: bool = False
    """Whether it may be rewritten there, and so must not be a hard link."""


class StoreEntry:
    """One directory of the store: its files, their hashes, and the facts that were learned from them."""

    def __init__(self, directory: Path) -> None:
        """Make an entry that is empty until it is loaded or filled. The directory need not exist."""
        self.directory = directory
        self.digests: dict[str, str] = {}
        """Each file's hash, as RECORD writes it."""
        self.facts: dict[str, Any] = {}
        """What has been learned from its files, fit for JSON."""
        self._stamps: dict[str, Stamp] = {}
        """The stamp that each file had when it was last known to have its hash."""

    @classmethod
    def load(cls, directory: Path) -> StoreEntry:
        """Read an entry's manifest. If that is missing or damaged, the entry is empty."""
        entry, manifest = cls(directory), directory / "manifest"
        if stored := read_checked(manifest):
            entry.digests, entry.facts = stored["digests"], stored["facts"]
            limit = trusted_before(manifest, stored["boot"])
            for name, fields in stored["stamps"].items():
                stamp = Stamp._make(fields)
                entry._stamps[name] = stamp if stamp.changed < limit else stamp._replace(changed=_NEVER)
        return entry

    def save(self) -> None:
        """Write the manifest. If that fails, or another run's replaces it, the next run only has more files to hash."""
        manifest = {"boot": this_boot(), "digests": self.digests, "stamps": self._stamps, "facts": self.facts}
        path = self.directory / "manifest"
        if os.path.isdir(path):  # no file could replace it
            discard_damaged(path)
        write_checked(path, manifest)

    def moved_to(self, directory: Path) -> StoreEntry:
        """Return the same entry for its directory's new name. A rename leaves the files' stamps as they are."""
        moved = StoreEntry(directory)
        moved.digests, moved.facts, moved._stamps = self.digests, self.facts, self._stamps
        return moved

    def path_of(self, name: str) -> str:
        return f"{self.directory}/files/{name}"

    def record_files(self, digests: Mapping[str, str]) -> None:
        """Record the hashes and stamps of files that have just been written here."""
        self.digests.update(digests)
        self._stamps.update({name: Stamp.of(self.path_of(name)) for name in digests})

    def place_files(self, placements: Iterable[Placement], linker: Linker) -> list[Placement]:
        """Link or copy the files. Return those that are missing or damaged, which the caller has to write."""
        missing, to_verify = [], {}
        for placement in placements:
            try:
                placed = self._place(placement, linker)
            except _DamagedFile:
                missing.append(placement)
                continue
            if placed.is_unchanged:
                self._stamps[placement.name] = placed.stamp
            else:
                to_verify[placement] = placed.stamp
        for placement, is_intact in zip(to_verify, self._verify_hashes(list(to_verify)), strict=True):
            if is_intact:
                self._stamps[placement.name] = to_verify[placement]
            else:
                missing.append(placement)
        logger.debug("%s: hashed %d files, and lacks %d", self.directory, len(to_verify), len(missing))
        return missing

    def _place(self, placement: Placement, linker: Linker) -> _PlacedFile:
        name, destination, is_private = placement
        source, known = self.path_of(name), self._stamps.get(name)
        try:
            if known is None or not (before := Stamp.of(source)).looks_like(known):
                raise _DamagedFile
            is_link = linker.place(source, before, destination, is_private=is_private)
            after = Stamp.of(destination if is_link else source)
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise
            raise _DamagedFile from None
        if is_link:  # our own link has moved the ctime
            return _PlacedFile(after, is_unchanged=known == before and after.equals_but_for_ctime(before))
        return _PlacedFile(before, is_unchanged=known == before == after)

    def _verify_hashes(self, placements: Sequence[Placement]) -> list[bool]:
        """Tell for each placed file whether it has its hash.

        The destination is read, since the store's file may have been replaced by now.
        """

        def is_intact(placement: Placement) -> bool:
            path = Path(placement.destination)
            return record_hash(sha256_of(path)) == self.digests[placement.name] and not has_added_attributes(path)

        return in_parallel(is_intact, placements, usable_cores())

    def keep_files(self, placements: Sequence[Placement], digests: Mapping[str, str], linker: Linker) -> None:
        """Keep files that the caller had to write, if the cache can take them. Their `digests` are recorded anyway."""
        self.digests.update(digests)
        for placement in placements:
            self._stamps.pop(placement.name, None)
        if not os.path.isdir(self.directory):
            return
        try:
            self._keep(placements, linker)
        except (IsADirectoryError, NotADirectoryError):  # no file can repair that, so the next run starts afresh
            discard_damaged(self.directory)
        except OSError as error:
            logger.debug("%s cannot take files: %s", self.directory, error.strerror)

    def _keep(self, placements: Sequence[Placement], linker: Linker) -> None:
        make_directories_for(self.path_of(placement.name) for placement in placements)
        for name, written, is_private in placements:
            original = Stamp.of(written)
            linker.place(written, original, self.path_of(name), is_private=is_private)
            kept = Stamp.of(self.path_of(name))
            if kept.size == original.size:  # else another run is copying its own there
                self._stamps[name] = kept


class _PlacedFile(NamedTuple):
    """What linking or copying a file showed about the store's copy."""

    stamp: Stamp
    """The stamp to record for the store's file, once that is known to be intact."""
    is_unchanged: bool
    """Whether the stamp shows that it is intact, so that it need not be hashed."""


class _DamagedFile(Exception):
    """The store's file is gone, unreadable or plainly changed."""


def discard_damaged(directory: Path) -> None:
    """Remove a damaged directory from the store, if the cache is writable."""
    with contextlib.suppress(InstallError):  # a read-only cache stays as it is, which costs only the sharing
        discard(directory)


def is_linked(directory: Path) -> bool:
    """Whether some environment has a hard link to a file of the entry there."""
    for parent, _, names in os.walk(directory / "files"):
        for name in names:
            with contextlib.suppress(OSError):
                if os.lstat(os.path.join(parent, name)).st_nlink > 1:
                    return True
    return False
