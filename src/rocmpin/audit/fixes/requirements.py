"""The editor for requirements files."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from rocmpin.audit.fixes.changes import (
    Add,
    Change,
    EditedFile,
    Remove,
    Replace,
    UseIndex,
    check_not_shared,
    format_requirement,
    same_url,
)
from rocmpin.files import TextFile, read_text
from rocmpin.matrix import Matrix
from rocmpin.model import Location, Requirement

_OPTION = re.compile(
    r"\s*(?P<prefix>(?P<flag>--extra-index-url|--index(?:-url)?|--find-links|-i|-f)[\s=]*)(?P<url>\S+)"
)

LINE = re.compile(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+")
NEWLINE = re.compile(r"\r\n|\r|\n")
_INDENTED_COMMENT = re.compile(r"[ \t]+#")
_MARKER = re.compile(r""";(?=\s|[(a-z_"'])""")
"""Where a requirement's marker begins. A URL can hold a semicolon too."""
_COMMENT_OR_OPTION = re.compile(r"\s(?:#|--[a-z])")


class RequirementsEditor:
    """Edits a requirements file and those that it includes.

    Each is read once, so that every attempt starts from the same text. With `protect_shared`, it edits no included file
    that another platform's may include too.
    """

    def __init__(self, matrix: Matrix, file: TextFile, *, protect_shared: bool = False) -> None:
        self._matrix, self._file, self._protect_shared = matrix, file, protect_shared
        self._originals = {file.name: file}
        self._drafts: dict[str, _EditableLines] = {}

    def apply(self, changes: Sequence[Change]) -> list[EditedFile]:
        self._drafts = {}
        for change in changes:
            self._apply_change(change)
        originals = map(self._original, self._drafts)
        return [EditedFile(file, file._replace(raw=self._drafts[file.name].joined())) for file in originals]

    def _apply_change(self, change: Change) -> None:
        match change:
            case Replace(old, new):
                lines, number = self._draft_at(_location_of(old))
                lines.rewrite(number, format_requirement(new))
            case Remove(old):
                lines, number = self._draft_at(_location_of(old))
                lines.delete(number)
            case Add(new, beside):
                lines, number = self._draft_at(_location_of(beside))
                lines.insert_below(
                    number, f"{format_requirement(new)} ; {new.marker}" if new.marker else format_requirement(new)
                )
            case UseIndex():
                self._use_index(change)

    def _use_index(self, index: UseIndex) -> None:
        first_use = _location_of(index.needed_by)
        options = [
            option for name in dict.fromkeys([first_use.file, self._file.name]) for option in self._options(name)
        ]
        in_effect = _options_in_effect(options)
        if any(self._matrix.locate(option.url) == index.origin for option in in_effect):
            return
        text = f"{index.flag} {index.url}"
        if replaced := next((option for option in in_effect if same_url(option.url, index.instead_of)), None):
            lines, number = self._draft_at(replaced.place)
            lines.rewrite(number, replaced.prefix + index.url if replaced.is_listing == index.is_listing else text)
            return
        if reset := _last_reset(options, first_use):
            lines, number = self._draft_at(reset)
            lines.insert_below(number, text)
        else:
            lines, number = self._draft_at(first_use)
            lines.insert_above(number, text)

    def _options(self, name: str) -> Iterator[_IndexOption]:
        for number, line in enumerate(self._original(name).text.split("\n"), 1):
            if found := _OPTION.match(line):
                is_main = found["flag"] in ("-i", "--index", "--index-url")
                yield _IndexOption(Location(name, number), found["prefix"], is_main, found["url"])

    def _draft_at(self, place: Location) -> tuple[_EditableLines, int]:
        if self._protect_shared and place.file != self._file.name:
            check_not_shared(self._original(place.file))
        if place.file not in self._drafts:
            self._drafts[place.file] = _EditableLines(self._original(place.file).raw)
        return self._drafts[place.file], (place.line or 1) - 1

    def _original(self, name: str) -> TextFile:
        if name not in self._originals:
            self._originals[name] = read_text(name)
        return self._originals[name]


def _location_of(requirement: Requirement) -> Location:
    assert requirement.location, "all that is read from a requirements file has one"
    return requirement.location


def _options_in_effect(options: Sequence[_IndexOption]) -> list[_IndexOption]:
    """Return the options that count. pip forgets the indexes above an `--index-url`, though not the listings."""
    in_effect: list[_IndexOption] = []
    for option in options:
        if option.is_main:
            in_effect = [earlier for earlier in in_effect if earlier.is_listing]
        in_effect.append(option)
    return in_effect


def _last_reset(options: Sequence[_IndexOption], first_use: Location) -> Location | None:
    """Return the place of an `--index-url` that may come after the first use. A new index must go below it."""
    resets = [option.place for option in options if option.is_main]
    if not resets:
        return None
    last = resets[-1]
    is_above = last.file == first_use.file and (last.line or 0) <= (first_use.line or 0)
    return None if is_above else last


class _IndexOption(NamedTuple):
    """A line that names an index or a flat listing."""

    place: Location
    prefix: str
    """The flag and what follows it, as the file spells them."""
    is_main: bool
    url: str

    @property
    def is_listing(self) -> bool:
        return self.prefix.startswith(("-f", "--find-links"))


def marker_of(text: str, new: Requirement) -> str:
    """Return the marker as a requirement's text has it, from its semicolon on, ready to follow `new`."""
    found = _MARKER.search(text)
    marker = text[len(text[: found.start()].rstrip()) :] if found else ""
    # Without a space it would be read as a part of the URL.
    return f" {marker}" if new.url and marker.startswith(";") else marker


# Editing lines


class _EditableLines:
    """A file being edited, so that all else stays byte for byte.

    No line ever moves, so every edit can go by the original's numbers, from 0.
    """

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
        """Replace an entry's requirement. The indentation, marker, options, comment and line end stay."""
        last = self._end_of_entry(first)
        continued = "".join(line.rstrip().removesuffix("\\") for line in self._lines[first:last])
        entry = continued + self._lines[last]
        start = len(entry) - len(entry.lstrip())
        tail = entry[_end_of_requirement(entry, start) :]
        if "@" in text and tail.startswith(";"):
            tail = f" {tail}"  # or the marker would be read as a part of the URL
        self._clear(first, last)
        self._lines[first] = entry[:start] + text + tail

    def _clear(self, first: int, last: int) -> None:
        for number in range(first, last + 1):
            self._lines[number] = ""

    def _end_of_entry(self, first: int) -> int:
        """Return an entry's last line. A backslash continues it on the next."""
        last = first
        while last + 1 < len(self._lines) and self._lines[last].rstrip().endswith("\\"):
            last += 1
        return last

    def _end_of_notes(self, first: int) -> int:
        """Return an entry's last line, counting the indented comments under it, such as `# via`."""
        last = self._end_of_entry(first)
        while last + 1 < len(self._lines) and _INDENTED_COMMENT.match(self._lines[last + 1]):
            last += 1
        return last

    def joined(self) -> str:
        raw = "".join(map("".join, zip(self._above, self._lines, self._below, strict=True)))
        return raw.removesuffix(self._newline) if self._is_unterminated else raw


def _end_of_requirement(entry: str, start: int) -> int:
    ends = [found.start() for pattern in (_MARKER, _COMMENT_OR_OPTION) if (found := pattern.search(entry, start))]
    return len(entry[: min(ends, default=len(entry))].rstrip())
