"""The editor for requirements files."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from rocmpin.audit.fixes.changes import (
    Add,
    Change,
    EditedFile,
    ReachIndex,
    Remove,
    Replace,
    check_not_shared,
    same_url,
    spelled,
)
from rocmpin.files import TextFile, read_text
from rocmpin.matrix import Matrix
from rocmpin.model import Location, Requirement

_OPTION = re.compile(
    r"\s*(?P<prefix>(?P<flag>--extra-index-url|--index(?:-url)?|--find-links|-i|-f)[\s=]*)(?P<url>\S+)"
)


class _IndexOption(NamedTuple):
    place: Location
    prefix: str
    """The flag and what follows it, as the file spells them."""
    is_main: bool
    url: str

    @property
    def is_listing(self) -> bool:
        return self.prefix.startswith(("-f", "--find-links"))


class RequirementsEditor:
    """For a file and those that it includes. Each is read once, so that every attempt starts from the same text."""

    def __init__(self, matrix: Matrix, file: TextFile, *, spares_shared: bool = False) -> None:
        """One that `spares_shared` edits no included file that another platform's may include too."""
        self._matrix, self._file, self._spares_shared = matrix, file, spares_shared
        self._originals = {file.name: file}
        self._drafts: dict[str, Lines] = {}

    def apply(self, changes: Sequence[Change]) -> list[EditedFile]:
        self._drafts = {}
        for change in changes:
            self._make(change)
        originals = map(self._original, self._drafts)
        return [EditedFile(file, file._replace(raw=self._drafts[file.name].joined())) for file in originals]

    def _make(self, change: Change) -> None:
        match change:
            case Replace(old, new):
                lines, number = self._at(_place_of(old))
                lines.rewrite(number, spelled(new))
            case Remove(old):
                lines, number = self._at(_place_of(old))
                lines.delete(number)
            case Add(new, beside):
                lines, number = self._at(_place_of(beside))
                lines.insert_below(number, f"{spelled(new)} ; {new.marker}" if new.marker else spelled(new))
            case ReachIndex():
                self._reach(change)

    def _reach(self, index: ReachIndex) -> None:
        first_use = _place_of(index.needed_by)
        options = [
            option for name in dict.fromkeys([first_use.file, self._file.name]) for option in self._options(name)
        ]
        live = _not_forgotten(options)
        if any(self._matrix.locate(option.url) == index.origin for option in live):
            return
        text = f"{index.flag} {index.url}"
        if former := next((option for option in live if same_url(option.url, index.instead_of)), None):
            lines, number = self._at(former.place)
            lines.rewrite(number, former.prefix + index.url if former.is_listing == index.is_listing else text)
            return
        if reset := _last_reset(options, first_use):
            lines, number = self._at(reset)
            lines.insert_below(number, text)
        else:
            lines, number = self._at(first_use)
            lines.insert_above(number, text)

    def _options(self, name: str) -> Iterator[_IndexOption]:
        for number, line in enumerate(self._original(name).text.split("\n"), 1):
            if found := _OPTION.match(line):
                is_main = found["flag"] in ("-i", "--index", "--index-url")
                yield _IndexOption(Location(name, number), found["prefix"], is_main, found["url"])

    def _at(self, place: Location) -> tuple[Lines, int]:
        if self._spares_shared and place.file != self._file.name:
            check_not_shared(self._original(place.file))
        if place.file not in self._drafts:
            self._drafts[place.file] = Lines(self._original(place.file).raw)
        return self._drafts[place.file], (place.line or 1) - 1

    def _original(self, name: str) -> TextFile:
        if name not in self._originals:
            self._originals[name] = read_text(name)
        return self._originals[name]


def _place_of(requirement: Requirement) -> Location:
    assert requirement.location, "all that is read from a requirements file has one"
    return requirement.location


def _not_forgotten(options: Sequence[_IndexOption]) -> list[_IndexOption]:
    """pip forgets the indexes above an `--index-url`, though not the listings."""
    live: list[_IndexOption] = []
    for option in options:
        if option.is_main:
            live = [earlier for earlier in live if earlier.is_listing]
        live.append(option)
    return live


def _last_reset(options: Sequence[_IndexOption], first_use: Location) -> Location | None:
    """An `--index-url` that may come after the first use, and below which a new index must therefore go."""
    resets = [option.place for option in options if option.is_main]
    if not resets:
        return None
    last = resets[-1]
    is_above = last.file == first_use.file and (last.line or 0) <= (first_use.line or 0)
    return None if is_above else last


# Changes to the lines of a requirements file, made so that all else stays byte for byte.


LINE = re.compile(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+")
NEWLINE = re.compile(r"\r\n|\r|\n")
_INDENTED_COMMENT = re.compile(r"[ \t]+#")
_MARKER = re.compile(r""";(?=\s|[(a-z_"'])""")
"""Where a requirement's marker begins. A URL can hold a semicolon too."""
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
            tail = f" {tail}"  # or the marker would be read as a part of the URL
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
