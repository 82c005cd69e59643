"""The debug log of `-vv`, which a user attaches to a bug report."""

from __future__ import annotations

import logging
import platform
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from rocmpin import __version__
from rocmpin.cli.console import Console
from rocmpin.matrix import load_matrix

logger = logging.getLogger(__name__)


@contextmanager
def debug_log(console: Console) -> Iterator[None]:
    """Send rocmpin's log to the console within the block.

    Logging is left as it was found, since `main` may be called many times in one process.
    """
    # Never the root logger: httpx logs whole URLs, and a token may be anywhere in one.
    package = logging.getLogger("rocmpin")
    handler = _ConsoleHandler(console)
    level, propagate = package.level, package.propagate
    package.addHandler(handler)
    package.setLevel(logging.DEBUG)
    package.propagate = False  # the root's handlers would mask nothing
    try:
        _log_versions()
        yield
    finally:
        package.removeHandler(handler)
        package.setLevel(level)
        package.propagate = propagate


class _ConsoleHandler(logging.Handler):
    """Writes through the console, which masks secrets and control characters."""

    def __init__(self, console: Console) -> None:
        super().__init__()
        self._console = console
        self._started = time.monotonic()

    def emit(self, record: logging.LogRecord) -> None:
        seconds = time.monotonic() - self._started
        module = record.name.removeprefix("rocmpin.")
        try:
            # Every line is marked, so that text from outside cannot pass for one of rocmpin's own messages.
            for line in self.format(record).split("\n"):
                self._console.tell(f"debug: {seconds:.3f} {module}: {line}")
        except Exception:  # a log that cannot be written must not stop an install half way
            self.handleError(record)


def _log_versions() -> None:
    python = f"{platform.python_implementation()} {platform.python_version()} on {sys.platform}"
    logger.debug("rocmpin %s, %s, shipped matrix of %s", __version__, python, load_matrix().date)
