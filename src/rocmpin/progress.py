"""How long work tells its caller what it is doing."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rocmpin.model import Report


class Progress:
    """Says nothing. Subclass it to listen; methods may be called from any thread."""

    def say(self, message: str) -> None:
        """A step that a person would want to see."""

    def warn(self, message: str) -> None:
        """Something odd that does not change the result."""

    def planned(self, report: Report) -> None:
        """What an install is about to do, before anything is downloaded."""

    @contextmanager
    def transfer(self, filename: str, size: int | None) -> Iterator[Callable[[int, int | None], None]]:
        """A download. The function is told how many bytes there are so far, and of how many."""
        yield lambda done, total: None
