"""Changes to the lines of a requirements file, made so that all else stays byte for byte."""

from __future__ import annotations

import re

from rocmpin.model import Requirement

LINE = re.compile(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+")
NEWLINE = re.compile(r"\r\n|\r|\n")
_INDENTED_COMMENT = re.compile(r"[ \t]+#")
_MARKER = re.compile(r""";(?=\s|[(a-z_"'])""")
"""Where a requirement's marker begins. An address can hold a semicolon too."""
_COMMENT_OR_OPTION = re.compile(r"\s(?:#|--[a-z])")


class Lines:
    """A file being edited. No line ever moves, so that every edit can go by the original's numbers, from 0."""

    def __init__(self, raw: str) -> None:
        found = NEWLINE.search(raw)
        self._newline = found[0] if found else "\n"
        # The last line is ended for the time being, so that another can follow it.
        self._is_unterminated = not raw.endswith(("\r", "\n"))
        self._lines: list[str] = LINE.findall(raw + self._newline if self._is_unterminated else raw)
        self._above = [""] * len(self._lines)
        self._below = [""] * len(self._lines)

    def insert_above(self, first: int, text: str) -> None:
        self._above[first] += text + self._newline

    def insert_below(self, first: int, text: str) -> None:
        self._below[self._end_of_notes(first)] += text + self._newline

    def delete(self, first: int) -> None:
        self._clear(first, self._end_of_notes(first))

    def rewrite(self, first: int, text: str) -> None:
        """The indentation, the marker, the options, the comment and the line end stay."""
        last = self._end_of_entry(first)
        continued = "".join(line.rstrip().removesuffix("\\") for line in self._lines[first:last])
        entry = continued + self._lines[last]
        start = len(entry) - len(entry.lstrip())
        tail = entry[_end_of_requirement(entry, start) :]
        if "@" in text and tail.startswith(";"):
            tail = f" {tail}"  # or the marker would be read as a part of the address
        self._clear(first, last)
        self._lines[first] = entry[:start] + text + tail

    def _clear(self, first: int, last: int) -> None:
        for number in range(first, last + 1):
            self._lines[number] = ""

    def _end_of_entry(self, first: int) -> int:
        """A backslash continues an entry on the next line."""
        last = first
        while last + 1 < len(self._lines) and self._lines[last].rstrip().endswith("\\"):
            last += 1
        return last

    def _end_of_notes(self, first: int) -> int:
        """The indented comments under an entry, such as `# via`, belong to it."""
        last = self._end_of_entry(first)
        while last + 1 < len(self._lines) and _INDENTED_COMMENT.match(self._lines[last + 1]):
            last += 1
        return last

    def joined(self) -> str:
        raw = "".join(map("".join, zip(self._above, self._lines, self._below, strict=True)))
        return raw.removesuffix(self._newline) if self._is_unterminated else raw


def marker_of(text: str, new: Requirement) -> str:
    """The marker as it is written in a requirement's text, from its semicolon on, to go after another requirement."""
    found = _MARKER.search(text)
    marker = text[len(text[: found.start()].rstrip()) :] if found else ""
    # Without a space it would be read as a part of the URL.
    return f" {marker}" if new.url and marker.startswith(";") else marker


def _end_of_requirement(entry: str, start: int) -> int:
    ends = [found.start() for pattern in (_MARKER, _COMMENT_OR_OPTION) if (found := pattern.search(entry, start))]
    return len(entry[: min(ends, default=len(entry))].rstrip())
