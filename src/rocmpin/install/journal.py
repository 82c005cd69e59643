"""A list of renames, written down before the first is made, so that any prefix of it can be undone.

A rename has been made exactly when its source is gone. That is why undoing needs no record of
progress, and can itself be cut off and run again.
"""

from __future__ import annotations

import contextlib
import json
import os
import shutil
import signal
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path

from rocmpin.errors import InstallError
from rocmpin.files import write_atomically

FORMAT = 1
WORK_FOLDER = ".rocmpin-install"
Move = tuple[Path, Path]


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
            for source, destination in moves:
                os.rename(source, destination)
        except BaseException:
            with signals_ignored():
                self.roll_back()
            raise

    def commit(self) -> None:
        os.unlink(self.path)
        _sync_folder(self.work)

    def roll_back(self) -> None:
        if not self.unfinished:
            return
        try:
            for source, destination in reversed(self._moves()):
                if not os.path.lexists(source) and os.path.lexists(destination):
                    os.rename(destination, source)
            self.commit()
        except OSError as error:
            hint = "mend that and run `rocmpin install` again: nothing has been lost"
            raise InstallError(
                f"the old files cannot be put back: {error.filename}: {error.strerror}", hint=hint
            ) from None

    def _moves(self) -> list[Move]:
        try:
            document = json.loads(self.path.read_bytes())
            if document["format"] != FORMAT:
                raise InstallError(f"{self.path} is in format {document['format']}", hint="upgrade rocmpin to recover")
            moves = [(self.prefix / source, self.prefix / destination) for source, destination in document["moves"]]
        except (ValueError, KeyError, TypeError):
            raise InstallError(f"{self.path} is damaged", hint=f"the replaced files are in {self.work}") from None
        if not all(Path(os.path.normpath(path)).is_relative_to(self.prefix) for move in moves for path in move):
            raise InstallError(f"{self.path} names a path outside the environment")
        return moves

    def clean_up(self) -> None:
        """Drop the stage and the backup, unless the journal still needs them."""
        if not self.unfinished:
            shutil.rmtree(self.work, ignore_errors=True)


def _sync_folder(folder: Path) -> None:
    with contextlib.suppress(OSError):  # not every file system can
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


@contextlib.contextmanager
def signals_ignored() -> Iterator[None]:
    """For the short steps that a second Ctrl-C must not cut."""
    numbers = (
        (signal.SIGINT, signal.SIGTERM, signal.SIGHUP) if threading.current_thread() is threading.main_thread() else ()
    )
    handlers = {number: signal.signal(number, signal.SIG_IGN) for number in numbers}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
