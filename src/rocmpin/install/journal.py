"""A list of renames, written down before the first is made, so that any prefix of it can be undone.

A rename has been made exactly when its source is gone. That is why undoing needs no record of
progress, and can itself be cut off and run again. That holds while nothing else touches the
environment; `recovery` deals with a journal that another run has left.
"""

from __future__ import annotations

import contextlib
import json
import logging
import os
import shutil
import signal
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from rocmpin.errors import InstallError
from rocmpin.files import write_atomically
from rocmpin.host.disk import flush, flush_file_system
from rocmpin.install.lease import Lease
from rocmpin.install.paths import real

logger = logging.getLogger(__name__)

FORMAT = 1
WORK_FOLDER = ".rocmpin-install"


class Move(NamedTuple):
    source: Path
    destination: Path


class Journal:
    def __init__(self, prefix: Path, lease: Lease | None = None) -> None:
        """With a `lease`, nothing in the environment is changed once that has been lost."""
        self.prefix = real(prefix)
        self.work = self.prefix / WORK_FOLDER
        self.path = self.work / "journal.json"
        self.scratch = self.work / os.urandom(4).hex()
        """A directory for this run alone: a run that was killed or suspended may still write to its own."""
        self._lease = lease
        self._own_moves: Sequence[Move] = ()

    @property
    def has_lease(self) -> bool:
        return self._lease is None or self._lease.is_held()

    def check_lease(self) -> None:
        """Raise if another install has taken over. Call it just before each change to the environment."""
        if self._lease:
            self._lease.check()

    @property
    def unfinished(self) -> bool:
        return os.path.exists(self.path)

    def apply(self, moves: Sequence[Move]) -> None:
        """Make every move, or on any failure or signal none."""
        self._own_moves = moves
        # Relative paths, so that an environment that was moved or mounted elsewhere still recovers.
        listed = [[os.path.relpath(path, self.prefix) for path in move] for move in moves]
        flush_file_system(self.work)  # a rename can reach the disk long before the contents of what it moves
        self.check_lease()
        try:
            write_atomically(self.path, json.dumps({"format": FORMAT, "moves": listed}).encode())
            flush(self.work)
            logger.debug("wrote %s with %d moves", self.path, len(moves))
            for source, destination in moves:
                logger.debug("moving %s to %s", source, destination)
                self.check_lease()
                os.rename(source, destination)
            for directory in {path.parent for move in moves for path in move}:
                flush(directory)
        except BaseException:
            with signals_ignored():
                self.roll_back()
            raise

    def commit(self) -> None:
        """Make final what has been done, which must be on the disk by now."""
        self.check_lease()
        os.unlink(self.path)
        flush(self.work)
        logger.debug("closed %s", self.path)

    def roll_back(self) -> None:
        """Undo the moves that this run has made. If another install has taken over, that one undoes them."""
        if not (self.unfinished and self.has_lease):
            return
        logger.debug("rolling back %s", self.path)
        with putting_back():
            for source, destination in reversed(self._own_moves):
                if not os.path.lexists(source) and os.path.lexists(destination):
                    logger.debug("moving %s back to %s", destination, source)
                    self.check_lease()
                    os.rename(destination, source)
            flush_file_system(self.work)
            self.commit()

    def moves(self) -> list[Move]:
        """Those in the file. All are checked first, so that a journal that is refused changes nothing."""
        try:
            moves = [Move(self._absolute(old), self._absolute(new)) for old, new in self._listed()]
        except (ValueError, KeyError, TypeError, RecursionError):
            raise self._refusal("is damaged") from None
        for move in moves:
            self.check_inside(move.source)
            self.check_inside(move.destination)
        if any(source.is_relative_to(self.work) == target.is_relative_to(self.work) for source, target in moves):
            raise self._refusal("is damaged")  # each move leads into the work folder or out of it
        return moves

    def _listed(self) -> list[list[str]]:
        document = json.loads(self.path.read_bytes())
        version, listed = document["format"], document.get("moves")
        if isinstance(version, int) and version > FORMAT:
            raise InstallError(f"{self.path} is in format {version}", hint="upgrade rocmpin to recover")
        if version != FORMAT or not isinstance(listed, list) or not all(isinstance(move, list) for move in listed):
            raise ValueError("not a journal")
        return listed

    def _absolute(self, listed: str) -> Path:
        if b"\0" in os.fsencode(listed):
            raise ValueError("not a path")
        return Path(os.path.normpath(self.prefix / listed))

    def check_inside(self, path: Path) -> None:
        """A rename follows the links among a path's folders, though not the one that the path itself may be."""
        if not real(path.parent).is_relative_to(self.prefix):
            raise self._refusal(f"names a path outside the environment, {real(path.parent) / path.name}")

    def _refusal(self, fault: str) -> InstallError:
        hint = f"the replaced files are in {self.work}; remove that folder to keep the environment as it is"
        return InstallError(f"{self.path} {fault}", hint=hint)

    def clean_up(self) -> None:
        """Drop the stage and the backup, unless the journal still needs them."""
        if self.unfinished:
            return
        if self.has_lease:
            shutil.rmtree(self.work, ignore_errors=True)
            return
        # The rest belongs to the install that has taken over.
        shutil.rmtree(self.scratch, ignore_errors=True)
        with contextlib.suppress(OSError):
            self.work.rmdir()


@contextlib.contextmanager
def putting_back() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        hint = "fix that and run `rocmpin install` again: nothing has been lost"
        raise InstallError(f"the old files cannot be put back: {error.filename}: {error.strerror}", hint=hint) from None


@contextlib.contextmanager
def signals_ignored() -> Iterator[None]:
    """For the short steps that a second Ctrl-C must not cut, nor Ctrl-Z suspend until the lease has run out."""
    if threading.current_thread() is not threading.main_thread():
        yield  # signals do not interrupt other threads, nor can those set handlers
        return
    numbers = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGTSTP)
    handlers = {number: signal.signal(number, signal.SIG_IGN) for number in numbers}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
