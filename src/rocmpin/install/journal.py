"""A list of renames, written down before the first is made, so that any prefix of it can be undone.

A rename has been made exactly when its source is gone. That is why undoing needs no record of
progress, and can itself be cut off and run again.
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

logger = logging.getLogger(__name__)

FORMAT = 1
WORK_FOLDER = ".rocmpin-install"


class Move(NamedTuple):
    source: Path
    destination: Path


class Journal:
    def __init__(self, prefix: Path) -> None:
        self.prefix = Path(os.path.realpath(prefix))
        self.work = self.prefix / WORK_FOLDER
        self.path = self.work / "journal.json"

    @property
    def unfinished(self) -> bool:
        return os.path.exists(self.path)

    def apply(self, moves: Sequence[Move]) -> None:
        """Make every move, or on any failure or signal none."""
        # Relative paths, so that an environment that was moved or mounted elsewhere still recovers.
        listed = [[os.path.relpath(path, self.prefix) for path in move] for move in moves]
        try:
            write_atomically(self.path, json.dumps({"format": FORMAT, "moves": listed}).encode())
            _sync_folder(self.work)
            logger.debug("wrote %s with %d moves", self.path, len(moves))
            for source, destination in moves:
                logger.debug("moving %s to %s", source, destination)
                os.rename(source, destination)
        except BaseException:
            with signals_ignored():
                self.roll_back()
            raise

    def commit(self) -> None:
        """Make what has been done final."""
        os.unlink(self.path)
        _sync_folder(self.work)
        logger.debug("closed %s", self.path)

    def roll_back(self) -> None:
        """Undo the moves that were made, by this run or by one that was killed."""
        if not self.unfinished:
            return
        logger.debug("rolling back %s", self.path)
        try:
            for source, destination in reversed(self._moves()):
                if not os.path.lexists(source) and os.path.lexists(destination):
                    logger.debug("moving %s back to %s", destination, source)
                    os.rename(destination, source)
            self.commit()
        except OSError as error:
            hint = "mend that and run `rocmpin install` again: nothing has been lost"
            message = f"the old files cannot be put back: {error.filename}: {error.strerror}"
            raise InstallError(message, hint=hint) from None

    def _moves(self) -> list[Move]:
        try:
            document = json.loads(self.path.read_bytes())
            if document["format"] != FORMAT:
                raise InstallError(f"{self.path} is in format {document['format']}", hint="upgrade rocmpin to recover")
            moves = [Move(self.prefix / old, self.prefix / new) for old, new in document["moves"]]
        except (ValueError, KeyError, TypeError):
            raise InstallError(f"{self.path} is damaged", hint=f"the replaced files are in {self.work}") from None
        # All are checked before any is undone, so that a journal that is refused changes nothing.
        for move in moves:
            if not (self._is_inside(move.source) and self._is_inside(move.destination)):
                raise InstallError(f"{self.path} names a path outside the environment")
        return moves

    def _is_inside(self, path: Path) -> bool:
        return Path(os.path.normpath(path)).is_relative_to(self.prefix)

    def clean_up(self) -> None:
        """Drop the stage and the backup, unless the journal still needs them."""
        if not self.unfinished:
            shutil.rmtree(self.work, ignore_errors=True)


def _sync_folder(folder: Path) -> None:
    """So that the journal is on the disk, or gone from it, before the next step is."""
    with contextlib.suppress(OSError):  # not every file system can
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


@contextlib.contextmanager
def signals_ignored() -> Iterator[None]:
    """For the short steps that a second Ctrl-C must not cut."""
    if threading.current_thread() is not threading.main_thread():
        yield  # signals do not interrupt other threads, nor can those set handlers
        return
    numbers = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
    handlers = {number: signal.signal(number, signal.SIG_IGN) for number in numbers}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
