"""The terminal: results on standard output, and progress, diagnostics and questions on standard error."""

from __future__ import annotations

import json
import os
import re
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

from rocmpin.cli.render import RULES_ON_CODE, changes_text, findings_text, lines_text, one_line, shown_findings
from rocmpin.model import Finding, Report, Severity
from rocmpin.progress import Progress
from rocmpin.reasons.notes import TakenFromIndex
from rocmpin.reasons.pairing import RunsOnCpu
from rocmpin.text import format_size
from rocmpin.urls import without_secrets

if TYPE_CHECKING:
    import rich.progress

_FIRST_BUILD_REPORT_SECONDS = 10
_BUILD_REPORT_SECONDS = 60
_DOWNLOAD_REPORT_SECONDS = 60


# What could steer a terminal or reorder a line, and the surrogates that stand for undecodable bytes.
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
# What a CI runner obeys in a log: GitHub's `::name::` at the start of a line, and `##[name]` or `##vso[` anywhere.
_CI_COMMAND = re.compile(r"^([^\S\n]*:):|(#)#(?=(?:vso)?\[)", re.MULTILINE)
_LABEL = re.compile(r"(?:^|(?<=: ))(error|warning|unknown|note|hint|these work|this works):", re.MULTILINE)
_COLOURS = {"error": "1;31", "warning": "1;33", "unknown": "1;35", "note": "1;36", "hint": "1;36"}
_GREEN = "1;32"
# These say that the request was not taken as it was written, or did not get the best that there is.
_NOTES_ALWAYS_TOLD = (
    "cuda-replaced",
    "held-back",
    "library-age",
    "torchaudio-needs-torchcodec",
    "lock-followed",
    "lock-stale",
    "conda-left-out",
    "import-added",
    "name-needed",
    *RULES_ON_CODE,
)


class Console(Progress):
    """Prints a command's output. It masks secrets, and escapes whatever could steer a terminal or a CI runner."""

    def __init__(self, *, quiet: bool = False, verbose: bool = False, as_text: bool = True) -> None:
        self.quiet, self.verbose, self.as_text = quiet, verbose, as_text
        self._bars: rich.progress.Progress | None = None
        self._said: set[str] = set()
        self._told: list[Finding] = []
        self._downloads: dict[str, tuple[int, int]] = {}
        """The bytes received and expected of each file, where there is no terminal for bars."""
        self._next_download_report: float | None = None
        self._lock = threading.RLock()  # downloads report from several threads

    def document(self, text: str) -> None:
        """Print a result for another program, exactly as it is."""
        sys.stdout.write(text)
        sys.stdout.flush()

    def json(self, value: object) -> None:
        self.document(json.dumps(_sanitize_json(value), indent=2).replace("##", "#\\u0023") + "\n")

    def show(self, text: str) -> None:
        """Print a result for a person."""
        self._write(sys.stdout, text)

    def show_line(self, text: str) -> None:
        self.show(one_line(text))

    def annotate(self, commands: str) -> None:
        """Print workflow commands of our own, which are the only ones that are not escaped."""
        if commands:
            self.document(_printable(without_secrets(commands), sys.stdout.encoding or "utf-8") + "\n")

    def tell(self, text: str) -> None:
        """Print a diagnostic, which `--quiet` does not silence."""
        self._write(sys.stderr, text)

    def tell_findings(self, report: Report, *, notes: bool) -> None:
        untold = [finding for finding in shown_findings(report, notes=notes) if finding not in self._told]
        self.tell(findings_text(untold, verbose=self.verbose))
        for finding in () if notes else report.findings:
            if finding.severity is Severity.NOTE and _is_always_told(finding):
                self.say(f"note: {finding.message} [{finding.rule}]")

    @property
    def can_ask(self) -> bool:
        return self.as_text and sys.stdin is not None and sys.stdin.isatty() and sys.stderr.isatty()

    def confirm(self, question: str, reasons: Iterable[str]) -> bool:
        """Print the reasons and ask a question. Anything but a yes is a no."""
        self._stop_bars()
        self.tell(lines_text(reasons))
        print(_printable(question, sys.stderr.encoding or "utf-8"), end=" [y/N] ", file=sys.stderr, flush=True)
        return sys.stdin.readline().strip().lower() in ("y", "yes")

    def _write(self, stream: TextIO, text: str) -> None:
        if not text:
            return
        text = _printable(without_secrets(text), stream.encoding or "utf-8")
        text = _CI_COMMAND.sub(_escape_ci_command, text)
        if _takes_colour(stream):
            text = _LABEL.sub(_coloured, text)
        with self._lock:
            print(text, file=stream, flush=True)

    def fail(self, message: str, hint: str = "", *, has_lines: bool = False) -> None:
        """Print an error and its hint.

        The further lines of a message that `has_lines` are marked, so that none can pass for a message itself.
        """
        self._stop_bars()
        message = message.replace("\n", "\n  | ") if has_lines else one_line(message)
        self.tell(f"error: {message}\nhint: {one_line(hint)}" if hint else f"error: {message}")

    def say(self, message: str) -> None:
        # A plan may be tried on several Pythons, and each attempt takes the same steps.
        if not self.quiet and message not in self._said:
            self._said.add(message)
            self.tell(one_line(message))

    def warn(self, message: str) -> None:
        self.tell(f"warning: {one_line(message)}")

    def planned(self, report: Report) -> None:
        from rocmpin.install.changes import InstallReport

        assert isinstance(report, InstallReport)  # only `install` tells its plan
        if self.as_text and not self.quiet:
            self.show(changes_text(report))
        # The download is of gigabytes, and a warning may make the user stop it.
        self._told = [finding for finding in report.findings if finding.severity is Severity.WARNING]
        self.tell(findings_text(self._told, verbose=self.verbose))

    @contextmanager
    def transfer(self, filename: str, size: int | None) -> Iterator[Callable[[int, int | None], None]]:
        """Show all downloads in one display: bars on a terminal, and elsewhere their total once a minute."""
        if self.quiet or not sys.stderr.isatty():
            if self.verbose:
                self.say(f"Downloading {filename}")
            yield partial(self._count_download, filename)
            return
        with self._lock:
            bars = self._bars = self._bars or _start_bars()
            name_and_version = " ".join(filename.split("-")[:2])
            task = bars.add_task(_CONTROLS.sub("?", name_and_version), total=size)
        try:
            yield lambda done, total: bars.update(task, completed=done, total=total)
        finally:
            with self._lock:
                bars.remove_task(task)
                if not bars.tasks:
                    self._stop_bars()

    def _count_download(self, filename: str, done: int, total: int | None) -> None:
        with self._lock:
            self._downloads[filename] = (done, total or done)
            now = time.monotonic()
            if self._next_download_report is None:
                self._next_download_report = now + _DOWNLOAD_REPORT_SECONDS
            elif now >= self._next_download_report:
                self._next_download_report = now + _DOWNLOAD_REPORT_SECONDS
                received, expected = map(sum, zip(*self._downloads.values(), strict=True))
                self.say(f"Downloaded {format_size(received)} of {format_size(expected)} so far")

    @contextmanager
    def building(self, subject: str, log: Path) -> Iterator[Callable[[str], None]]:
        """Show a build's every line with `-v`. Otherwise say once a minute how far it is, which suits a CI log too."""
        started, last_line, done = time.monotonic(), "", threading.Event()

        def on_line(line: str) -> None:
            nonlocal last_line
            last_line = line.strip() or last_line
            if self.verbose:
                self.say(f"  | {line.rstrip()}")

        def report_until_done() -> None:
            if not done.wait(_FIRST_BUILD_REPORT_SECONDS):
                self.say(f"  its log is {log}")
            while not done.wait(_BUILD_REPORT_SECONDS):
                self.say(f"  {(time.monotonic() - started) / 60:.0f} min: {last_line[:100]}")

        threading.Thread(target=report_until_done, daemon=True).start()
        try:
            yield on_line
        finally:
            done.set()

    def _stop_bars(self) -> None:
        with self._lock:
            if self._bars:
                self._bars.stop()
                self._bars = None


def _is_always_told(note: Finding) -> bool:
    """Whether a note is shown even without `-v`."""
    return note.rule in _NOTES_ALWAYS_TOLD or isinstance(note.reason, RunsOnCpu | TakenFromIndex)


def _escape_ci_command(command: re.Match[str]) -> str:
    """Put a backslash into a CI runner's command, so that it is only text."""
    return f"{command[1] or command[2]}\\{command[0][-1]}"


def _sanitize_json(value: object) -> object:
    """Mask each string before it is quoted, and spell out undecodable bytes, which strict JSON readers refuse."""
    if isinstance(value, str):
        return without_secrets(value).encode(errors="backslashreplace").decode()
    if isinstance(value, dict):
        return {_sanitize_json(key): _sanitize_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_sanitize_json(item) for item in value]
    return value


def _printable(text: str, encoding: str) -> str:
    """Replace control characters, and those that the encoding lacks, with backslash escapes."""
    text = _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], text)
    return text.encode(encoding, "backslashreplace").decode(encoding)


def _takes_colour(stream: TextIO) -> bool:
    return stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def _coloured(label: re.Match[str]) -> str:
    return f"\x1b[{_COLOURS.get(label[1], _GREEN)}m{label[0]}\x1b[0m"


def _start_bars() -> rich.progress.Progress:
    from rich import console, progress

    columns = (progress.BarColumn(), progress.DownloadColumn(), progress.TransferSpeedColumn())
    name = progress.TextColumn("{task.description}", markup=False)
    bars = progress.Progress(
        name, *columns, console=console.Console(stderr=True), transient=True, redirect_stdout=False
    )
    bars.start()
    return bars
