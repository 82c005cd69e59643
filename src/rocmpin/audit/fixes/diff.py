"""A unified diff that `git apply` and `patch -p1` take, and that shows no secret.

A diff must match the file byte for byte. So lines end only at a line feed and keep all else that the file has, and
bytes that are not UTF-8 are carried as surrogates.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from itertools import takewhile
from typing import NamedTuple

from rocmpin.files import TextFile
from rocmpin.urls import without_secrets

_CONTEXT = 3
_LINE = re.compile(r"[^\n]*\n|[^\n]+")
# As in `HF_TOKEN=...`, `password: ...` and `--api-key ...`. A reference to a variable is no secret.
_SECRET_NAME = r"(?:token|secret|passw(?:or)?d|[_-]key|apikey|credentials?|authorization)"
_NAMED_SECRET = re.compile(
    rf"""((?:{_SECRET_NAME}\\?["']? *[=:]|(?:--|\bENV )[\w-]{{0,40}}?{_SECRET_NAME} ) *(?:Bearer |Basic )?)"""
    r"""(?:"[^"$][^"]*"|'[^'$][^']*'|(?!\\?["']?\$)[^\s=]\S*)""",
    re.IGNORECASE,
)
# What a terminal or a CI runner would obey: a control character, `::name::` and `##[name]`.
_CONTROL_SEQUENCE = re.compile(
    r"[\x01-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]|\r(?!\n)|^\s*:(?=:)|#(?=#(?:vso)?\[)"
)
_IS_MASKED = "the diff masks part of a changed line, so it does not apply: use --fix"
_LACKS_CONTEXT = "the diff leaves out a line beside a change, as it may hold a secret: give git apply --unidiff-zero"


class _Diff(NamedTuple):
    text: str
    caveat: str = ""
    """Why it does not apply as a diff usually does."""


class _LineChange(NamedTuple):
    """The replacement of the old text's lines from `start` up to `end` with those of the new."""

    start: int
    end: int
    new_start: int
    new_end: int


def unified_diff(before: TextFile, after: TextFile, path: str) -> _Diff:
    """Return the diff of one file, which it calls `path`."""
    old, new = _lines_of(before), _lines_of(after)
    lines, caveats = [f"--- {_quote_path(f'a/{path}')}\n", f"+++ {_quote_path(f'b/{path}')}\n"], set()
    for changes in _hunks(old, new):
        first, last = changes[0], changes[-1]
        above, below = _context_of(old, first.start, last.end)
        start, end = first.start - above, last.end + below
        lines.append(
            f"@@ -{_format_range(start, end)} +{_format_range(first.new_start - above, last.new_end + below)} @@\n"
        )
        for sign, line in _signed_lines(old, new, changes, start, end):
            shown = _mask(line)
            lines.append(sign + shown if shown.endswith("\n") else f"{sign}{shown}\n\\ No newline at end of file\n")
            if shown != line:
                caveats.add(_IS_MASKED)
        # git takes a hunk with no context below it to be at the end of the file.
        if start == end or (not below and end < len(old)):
            caveats.add(_LACKS_CONTEXT)
    return _Diff("".join(lines), _IS_MASKED if _IS_MASKED in caveats else next(iter(caveats), ""))


def _lines_of(file: TextFile) -> list[str]:
    return _LINE.findall(file.encode(file.raw).decode(errors="surrogateescape"))


def _mask(line: str) -> str:
    """Return a line with its secrets and control sequences hidden. For most, that is the line itself."""
    plain = line.replace("\0", "")  # UTF-16 has a zero byte beside each ASCII character
    shown = _CONTROL_SEQUENCE.sub("?", _NAMED_SECRET.sub(r"\1****", without_secrets(plain)))
    return line if shown == plain else shown


def _can_be_shown(line: str) -> bool:
    return _mask(line) == line


def _hunks(old: Sequence[str], new: Sequence[str]) -> list[list[_LineChange]]:
    """Group the changes. They share a hunk if their contexts would meet, unless a line between cannot be shown."""
    hunks: list[list[_LineChange]] = []
    for kind, start, end, new_start, new_end in SequenceMatcher(None, old, new).get_opcodes():
        if kind == "equal":
            continue
        between = old[hunks[-1][-1].end : start] if hunks else []
        if not between or len(between) > 2 * _CONTEXT or not all(map(_can_be_shown, between)):
            hunks.append([])
        hunks[-1].append(_LineChange(start, end, new_start, new_end))
    return hunks


def _context_of(old: Sequence[str], start: int, end: int) -> tuple[int, int]:
    """Return how many lines to show above and below. A masked line would not match, so the context stops there."""
    above = len(list(takewhile(_can_be_shown, reversed(old[max(start - _CONTEXT, 0) : start]))))
    below = len(list(takewhile(_can_be_shown, old[end : end + _CONTEXT])))
    # patch takes a hunk with less context below than above to be at the end of the file.
    return (above if end + below == len(old) else min(above, below)), below


def _signed_lines(
    old: Sequence[str], new: Sequence[str], changes: Sequence[_LineChange], start: int, end: int
) -> Iterator[tuple[str, str]]:
    for change in changes:
        yield from ((" ", line) for line in old[start : change.start])
        yield from (("-", line) for line in old[change.start : change.end])
        yield from (("+", line) for line in new[change.new_start : change.new_end])
        start = change.end
    yield from ((" ", line) for line in old[start:end])


def _format_range(start: int, end: int) -> str:
    """Format a hunk's range. Lines count from 1, and an empty range names the line above it."""
    if end - start == 1:
        return str(end)
    return f"{start + 1},{end - start}" if end > start else f"{start},0"


def _quote_path(path: str) -> str:
    """Quote an unusual path as git does, with octal escapes."""
    if re.fullmatch(r"[\w./+@,=~-]+", path):
        return path
    data = path.encode(errors="surrogateescape")
    return '"' + re.sub(rb'[^ -~]|["\\#]', lambda byte: b"\\%03o" % byte[0][0], data).decode() + '"'
