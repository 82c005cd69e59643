"""Put right what tomlkit does not keep: line ends, and the comments above a table's header."""

from __future__ import annotations

import difflib

from rocmpin.audit.fixes.lines import LINE, NEWLINE
from rocmpin.files import TextFile


def laid_out_like(file: TextFile, text: str) -> str:
    """`text` is the file's after an edit. A line that stays has its own end, and a new one that of the first."""
    found = NEWLINE.search(file.raw)
    newline = found[0] if found else "\n"
    raw, before, after = map(LINE.findall, (file.raw, file.with_line_feeds, text))
    lines: list[str] = []
    for kind, start, end, new_start, new_end in difflib.SequenceMatcher(None, before, after, False).get_opcodes():
        new = [line.replace("\n", newline) for line in after[new_start:new_end]]
        if kind == "equal":
            lines += raw[start:end]
        elif kind == "insert" and start < len(before) and before[start].startswith("["):
            lines = _inserted_before_header(lines, new, newline)
        else:
            lines += new
    return "".join(lines)


def _inserted_before_header(lines: list[str], new: list[str], newline: str) -> list[str]:
    """tomlkit takes the comments above a header for the end of the table before, and adds to that below them."""
    end = len(lines)
    while end and lines[end - 1].strip()[:1] in ("", "#"):
        end -= 1
    if end == len(lines):
        return [*lines, *new]
    body = "".join(new).strip(newline) + newline
    return [*lines[:end], *([newline] if body.startswith("[") else []), *LINE.findall(body), *lines[end:]]
