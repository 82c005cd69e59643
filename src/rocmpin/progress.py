"""How long work tells its caller what it is doing."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from rocmpin.model import Report


class Progress:
    """A listener for progress that ignores everything. Subclass it; its methods may be called from any thread."""

    def say(self, message: str) -> None:
        """Report a step that a person would want to see."""

    def warn(self, message: str) -> None:
        """Report something odd that does not change the result."""

    def planned(self, report: Report) -> None:
        """Report what an install is about to do, before anything is downloaded."""

    @contextmanager
    def transfer(self, filename: str, size: int | None) -> Iterator[Callable[[int, int | None], None]]:
        """Report a download. The yielded function is called with the bytes so far and the total."""
        yield lambda done, total: None

    @contextmanager
    def building(self, subject: str, log: Path) -> Iterator[Callable[[str], None]]:
        """Report a build from source. The yielded function is called with each line that it prints."""
        yield lambda line: None
