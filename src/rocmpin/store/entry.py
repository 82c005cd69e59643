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
    """It may be rewritten there, and so must not be a hard link."""


class _Placed(NamedTuple):
    stamp: Stamp
    """What to note of the store's file, once it is known to be intact."""
    is_unchanged: bool
    """Its stamp shows that already, so it need not be hashed."""


class Entry:
    def __init__(self, directory: Path) -> None:
        """It is empty until it is loaded or filled. The directory need not exist."""
        self.directory = directory
        self.digests: dict[str, str] = {}
        """Each file's hash, as RECORD writes it."""
        self.facts: dict[str, Any] = {}
        """What has been learned from its files, fit for JSON."""
        self._stamps: dict[str, Stamp] = {}
        """Each file as it was when it was last known to have its hash."""

    @classmethod
    def load(cls, directory: Path) -> Entry:
        entry, manifest = cls(directory), directory / "manifest"
        if stored := read_checked(manifest):
            entry.digests, entry.facts = stored["digests"], stored["facts"]
            limit = trusted_before(manifest, stored["boot"])
            for name, fields in stored["stamps"].items():
                stamp = Stamp._make(fields)
                entry._stamps[name] = stamp if stamp.changed < limit else stamp._replace(changed=_NEVER)
        return entry

    def save(self) -> None:
        """If it fails, or another run's manifest replaces this one, the next run has more files to hash."""
        manifest = {"boot": this_boot(), "digests": self.digests, "stamps": self._stamps, "facts": self.facts}
        path = self.directory / "manifest"
        if os.path.isdir(path):  # no file could replace it
            discard_damaged(path)
        write_checked(path, manifest)

    def moved_to(self, directory: Path) -> Entry:
        """The same entry, after its directory has been renamed. That leaves its files' stamps as they are."""
        moved = Entry(directory)
        moved.digests, moved.facts, moved._stamps = self.digests, self.facts, self._stamps
        return moved

    def path_of(self, name: str) -> str:
        return f"{self.directory}/files/{name}"

    def vouch_for(self, digests: Mapping[str, str]) -> None:
        """Note files that have just been written here."""
        self.digests.update(digests)
        self._stamps.update({name: Stamp.of(self.path_of(name)) for name in digests})

    def hand_out(self, placements: Iterable[Placement], linker: Linker) -> list[Placement]:
        """Link or copy the files. Returns those that are missing or damaged, which the caller has to write."""
        lacking, doubtful = [], {}
        for placement in placements:
            try:
                placed = self._place(placement, linker)
            except _Unusable:
                lacking.append(placement)
                continue
            if placed.is_unchanged:
                self._stamps[placement.name] = placed.stamp
            else:
                doubtful[placement] = placed.stamp
        for placement, is_intact in zip(doubtful, self._hash(list(doubtful)), strict=True):
            if is_intact:
                self._stamps[placement.name] = doubtful[placement]
            else:
                lacking.append(placement)
        logger.debug("%s: hashed %d files, and lacks %d", self.directory, len(doubtful), len(lacking))
        return lacking

    def _place(self, placement: Placement, linker: Linker) -> _Placed:
        name, destination, is_private = placement
        source, known = self.path_of(name), self._stamps.get(name)
        try:
            if known is None or not (before := Stamp.of(source)).looks_like(known):
                raise _Unusable
            is_link = linker.place(source, before, destination, is_private=is_private)
            after = Stamp.of(destination if is_link else source)
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise
            raise _Unusable from None
        if is_link:  # our own link has moved the ctime
            return _Placed(after, is_unchanged=known == before and after.equals_but_for_ctime(before))
        return _Placed(before, is_unchanged=known == before == after)

    def _hash(self, placements: Sequence[Placement]) -> list[bool]:
        """Whether each has its hash. What arrived is read, since the store's file may have been replaced by now."""

        def is_intact(placement: Placement) -> bool:
            path = Path(placement.destination)
            return record_hash(sha256_of(path)) == self.digests[placement.name] and not has_added_attributes(path)

        return in_parallel(is_intact, placements, usable_cores())

    def take_in(self, placements: Sequence[Placement], digests: Mapping[str, str], linker: Linker) -> None:
        """Keep files that the caller had to write, if the cache can take them. Their `digests` are noted anyway."""
        self.digests.update(digests)
        for placement in placements:
            self._stamps.pop(placement.name, None)
        if not os.path.isdir(self.directory):
            return
        try:
            self._keep(placements, linker)
        except (IsADirectoryError, NotADirectoryError):  # no file can mend that, so the next run starts afresh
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


class _Unusable(Exception):
    """The store's file is gone, unreadable or plainly changed."""


def discard_damaged(directory: Path) -> None:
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
