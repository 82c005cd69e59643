"""Standard output for results, standard error for the rest. Text from outside stays text on both."""

from __future__ import annotations

import os
import re
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, TextIO

from rocmpin.addresses import without_secrets
from rocmpin.model import Report
from rocmpin.progress import Progress

if TYPE_CHECKING:
    import rich.progress

_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_LABEL = re.compile(r"(?:^|(?<=: ))(error|warning|unknown|note|hint|these work|this works):", re.MULTILINE)
_COLOURS = {"error": "1;31", "warning": "1;33", "unknown": "1;35", "note": "1;36", "hint": "1;36"}


class Console(Progress):
    def __init__(self, *, quiet: bool = False, verbose: bool = False, as_text: bool = True) -> None:
        self.quiet, self.verbose, self.as_text = quiet, verbose, as_text
        self._bars: rich.progress.Progress | None = None
        self._lock = threading.RLock()

    def document(self, text: str) -> None:
        """A result for another program, exactly as it is."""
        sys.stdout.write(text)
        sys.stdout.flush()

    def show(self, text: str) -> None:
        """A result for a person."""
        self._write(sys.stdout, text)

    def tell(self, text: str) -> None:
        self._write(sys.stderr, text)

    def _write(self, stream: TextIO, text: str) -> None:
        if not text:
            return
        text = _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], without_secrets(text))
        text = text.encode(stream.encoding or "utf-8", "backslashreplace").decode(stream.encoding or "utf-8")
        if stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb":
            text = _LABEL.sub(lambda found: f"\x1b[{_COLOURS.get(found[1], '1;32')}m{found[0]}\x1b[0m", text)
        with self._lock:
            print(text, file=stream, flush=True)

    def fail(self, message: str, hint: str) -> None:
        self._stop_bars()
        self.tell(f"error: {message}" + (f"\nhint: {hint}" if hint else ""))

    def say(self, message: str) -> None:
        if not self.quiet:
            self.tell(message)

    def warn(self, message: str) -> None:
        self.tell(f"warning: {message}")

    def planned(self, report: Report) -> None:
        from rocmpin.cli.text import plan_text

        if self.as_text and not self.quiet:
            self.show(plan_text(report))

    @contextmanager
    def transfer(self, filename: str, size: int | None) -> Iterator[Callable[[int, int | None], None]]:
        if self.quiet or not sys.stderr.isatty():
            if self.verbose:
                self.say(f"Downloading {filename}")
            yield lambda done, total: None
            return
        with self._lock:
            bars = self._bars = self._bars or _start_bars()
            task = bars.add_task(_CONTROLS.sub("?", " ".join(filename.split("-")[:2])), total=size)
        try:
            yield lambda done, total: bars.update(task, completed=done, total=total)
        finally:
            with self._lock:
                bars.remove_task(task)
                if not bars.tasks:
                    self._stop_bars()

    def _stop_bars(self) -> None:
        with self._lock:
            if self._bars:
                self._bars.stop()
                self._bars = None


def _start_bars() -> rich.progress.Progress:
    from rich import console, progress

    columns = (progress.BarColumn(), progress.DownloadColumn(), progress.TransferSpeedColumn())
    name = progress.TextColumn("{task.description}", markup=False)
    bars = progress.Progress(
        name, *columns, console=console.Console(stderr=True), transient=True, redirect_stdout=False
    )
    bars.start()
    return bars
